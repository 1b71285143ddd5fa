"""What a governed program sees: ONNX Runtime without the plugins and settings that ortpolicy brought.

Libraries choose among the providers that ONNX Runtime lists, so a longer list would change what they ask for.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..engine.policy import Decision, evaluation_of
from ..engine.request import AskedProvider
from ..engine.settings import SESSION_FIELDS
from ..ort.library import ort
from ..ort.listing import LIBRARIES, available_providers, listed
from ..ort.plugins import same_file
from .asked import AskedOptions
from .patches import Patches, called_by_ortpolicy

INERT_EP = "AzureExecutionProvider"
"""Most wheels list it, so programs ask for it. It takes no node, and is in no plan."""


@dataclass
class _Registration:
    """A plugin that the program registered."""

    library: str
    eps: frozenset[str]
    withdrawn: bool = False


_registrations: dict[str, _Registration] = {}  # by the name that the program gave


class SessionView:
    """What a governed session tells the program about itself."""

    def __init__(
        self, package: str | None, asked: Sequence[AskedProvider], options: AskedOptions, decision: Decision
    ) -> None:
        self.package = package
        self._asked = [provider.name for provider in asked]
        self._options, self._decision = options, decision
        self._shown_options: Any = None

    @staticmethod
    def of(session: Any) -> SessionView | None:
        view: SessionView | None = vars(session).get("_ortpolicy_view")
        return view

    def attach(self, session: Any) -> None:
        session._ortpolicy_view = self

    def providers(self, held: Sequence[str]) -> list[str]:
        """Those that it holds. Programs bind memory by this list, so it names no other that runs nodes."""
        unseen = hidden().difference(self._asked)
        shown = [name for name in held if name not in unseen]
        if INERT_EP in self._asked and INERT_EP in available_providers():
            ahead = self._asked[: self._asked.index(INERT_EP)]
            shown.insert(sum(name in ahead for name in shown), INERT_EP)
        return shown

    def provider_options(self, held: dict[str, dict[str, str]]) -> dict[str, dict[str, str]]:
        return {name: held.get(name, {}) for name in self.providers(list(held))}

    def session_options(self, in_force: Any) -> Any:
        """The program's own, with what the user's rules changed. It may use them for its next session."""
        if self._shown_options is None:
            options = self._options.rebuilt()
            for section, name in _set_by_the_user(self._decision):
                if section == "session" and name in SESSION_FIELDS:
                    setattr(options, name, getattr(in_force, name))
                elif section == "config":
                    with suppress(RuntimeError):  # the session has moved to a plan without it
                        options.add_session_config_entry(name, in_force.get_session_config_entry(name))
            self._shown_options = options
        return self._shown_options


def _set_by_the_user(decision: Decision) -> list[tuple[str, ...]]:
    winner = evaluation_of(decision).winner
    assert winner is not None
    chosen = winner.stack[0].chosen.items()
    return [key for key, offer in chosen if len(key) == 2 and not offer.rule.builtin]


def hidden() -> set[str]:
    """The names of the EPs that the program would not have."""
    shown = {ep for each in _registrations.values() if not each.withdrawn for ep in each.eps}
    return {*LIBRARIES, *(ep for each in _registrations.values() for ep in each.eps)} - shown


def visible_devices() -> list[Any]:
    unseen = hidden()
    return [entry.handle for entry in listed() if entry.ep not in unseen]


def hide_plugins(patches: Patches, on_new_plugin: Callable[[], None]) -> None:
    """Let the program list, register and unregister plugins as if it were alone."""
    patches.function("get_available_providers", _providers)
    patches.function("get_ep_devices", _devices)
    patches.function("register_execution_provider_library", partial(_register, on_new_plugin))
    patches.function("unregister_execution_provider_library", _unregister)
    for answer in (SessionView.providers, SessionView.provider_options, SessionView.session_options):
        patches.method(ort().InferenceSession, f"get_{answer.__name__}", partial(_through_view, answer))


def _through_view(
    answer: Callable[[SessionView, Any], Any], original: Callable[[Any], Any], session: Any
) -> Any:
    view = SessionView.of(session)
    return answer(view, original(session)) if view else original(session)


def _providers(original: Callable[[], list[str]]) -> list[str]:
    unseen = set() if called_by_ortpolicy() else hidden()
    return [name for name in original() if name not in unseen]


def _devices(original: Callable[[], list[Any]]) -> list[Any]:
    return original() if called_by_ortpolicy() else visible_devices()


def _register(
    on_new: Callable[[], None], original: Callable[[str, str], None], name: str, library: str
) -> None:
    if called_by_ortpolicy():
        original(name, library)
    elif not _reveal(name, library):
        before = {entry.ep for entry in listed()}
        original(name, library)
        _registrations[name] = _Registration(library, frozenset({entry.ep for entry in listed()} - before))
        on_new()


def _unregister(original: Callable[[str], None], name: str) -> None:
    """The plugin is only hidden: the policy may have put another session on it, which would crash."""
    if (own := _registrations.get(name)) and not own.withdrawn:
        own.withdrawn = True
    elif own is None and name not in LIBRARIES:
        original(name)


def _reveal(name: str, library: str) -> bool:
    """If the plugin is there and only hidden, show it. ONNX Runtime would refuse it, or list it twice."""
    if not isinstance(library, str) or (name in _registrations and not _registrations[name].withdrawn):
        return False
    loaded = LIBRARIES | {ep: each.library for each in _registrations.values() for ep in each.eps}
    path = LIBRARIES.get(name, library)  # under a name that is taken, another copy cannot load
    eps = {ep for ep in hidden() if same_file(path, loaded[ep])}
    if eps:
        _registrations[name] = _Registration(path, frozenset(eps))
    return bool(eps)
