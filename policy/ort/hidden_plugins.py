"""This module hides the plugins that ortpolicy loaded from a governed program.

Libraries choose among the providers that ONNX Runtime lists, so a longer list would change what they ask for.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from .library import native
from .listing import ALSO_BUILT_IN, LIBRARIES, listed
from .patches import Patches
from .plugins import same_file


@dataclass
class _Registration:
    """The program registered this plugin."""

    library: str
    eps: frozenset[str]
    withdrawn: bool = False


class HiddenPlugins:
    """Lets a program list, register and unregister plugins as if it were alone."""

    def __init__(self, patches: Patches, on_new_plugin: Callable[[], None]) -> None:
        self._on_new_plugin = on_new_plugin
        self._registrations: dict[str, _Registration] = {}  # They are kept by the name that the program gave.
        self._shown: ContextVar[Collection[object]] = ContextVar("shown", default=())
        patches.function(native(), "get_available_providers", self._providers)
        patches.function(native(), "get_ep_devices", lambda _: self.visible_devices())
        patches.function(native(), "register_execution_provider_library", self._register)
        patches.function(native(), "unregister_execution_provider_library", self._unregister)

    def names(self) -> set[str]:
        """Name the EPs that the program would not have."""
        return self._plugins() - ALSO_BUILT_IN

    def _plugins(self) -> set[str]:
        own = self._registrations.values()
        visible = {ep for each in own if not each.withdrawn for ep in each.eps}
        return {*LIBRARIES, *(ep for each in own for ep in each.eps)} - visible

    def visible_devices(self) -> list[Any]:
        hidden = self._plugins()
        return [device for device in native().get_ep_devices() if device.ep_name not in hidden]

    @contextmanager
    def showing(self, names: Collection[object]) -> Iterator[None]:
        """Within this block, and in this thread, these EPs are among the available providers."""
        token = self._shown.set(names)
        try:
            yield
        finally:
            self._shown.reset(token)

    def _providers(self, original: Callable[[], list[str]]) -> list[str]:
        hidden = self.names()
        shown = [name for name in hidden if name in self._shown.get()]  # ONNX Runtime 1.24 lists no plugin.
        return [name for name in original() if name not in hidden] + shown

    def _register(self, original: Callable[[str, str], None], name: str, library: str) -> None:
        if not self._reveal(name, library):
            before = {entry.ep for entry in listed()}
            original(name, library)
            added = {entry.ep for entry in listed()} - before
            self._registrations[name] = _Registration(library, frozenset(added))
            self._on_new_plugin()

    def _unregister(self, original: Callable[[str], None], name: str) -> None:
        """The plugin is only hidden: the policy may have put another session on it, which would crash."""
        if (own := self._registrations.get(name)) and not own.withdrawn:
            own.withdrawn = True
        elif own is None and name not in LIBRARIES:
            original(name)

    def _reveal(self, name: str, library: str) -> bool:
        """If the plugin is there and only hidden, show it. ONNX Runtime would refuse it, or list it twice."""
        own = self._registrations
        if not isinstance(library, str) or (name in own and not own[name].withdrawn):
            return False
        loaded = LIBRARIES | {ep: each.library for each in own.values() for ep in each.eps}
        path = LIBRARIES.get(name, library)  # Under a name that is taken, another copy cannot load.
        if eps := {ep for ep in self._plugins() if same_file(path, loaded[ep])}:
            own[name] = _Registration(path, frozenset(eps))
        return bool(eps)
