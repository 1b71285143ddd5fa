"""This module changes classes and functions in place, so that subclasses and early imports follow."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import wraps
from types import FrameType, ModuleType
from typing import Any

Around = Callable[..., Any]
"""A patch takes the original function, and then that function's arguments."""

_NOT_CALLERS = frozenset({__name__.partition(".")[0], *sys.stdlib_module_names})


class Patches:
    """Holds patches that come off together."""

    def __init__(self) -> None:
        self._undo: list[Callable[[], None]] = []
        self._bindings: list[Callable[[], None]] = []
        self._removed = False

    def method(self, subclass: type, name: str, around: Around) -> None:
        """Patch a method in the class that defines it."""
        owner = next(each for each in subclass.__mro__ if name in vars(each))
        original, patched = vars(owner)[name], self._wrapped(getattr(owner, name), around)

        def undo() -> None:
            if vars(owner).get(name) is patched:
                setattr(owner, name, original)

        setattr(owner, name, patched)
        self.on_removal(undo)

    def function(self, extension: ModuleType, name: str, around: Around) -> None:
        """Patch a function in each module that has imported it. ortpolicy's own calls go to `extension`."""
        original = getattr(extension, name)
        patched = self._wrapped(original, around)
        # `pickle` finds a function by these names, as when a task that uses it is sent to a worker.
        patched.__module__, patched.__qualname__ = extension.__name__.partition(".")[0], name
        _rebind(name, original, patched, extension)
        self._bindings.append(lambda: _rebind(name, original, patched, extension))
        self.on_removal(lambda: _rebind(name, patched, original, extension))

    def reach_new_modules(self) -> None:
        """Patch the functions again, for modules that have since taken them from their extension."""
        for bind in self._bindings:
            bind()

    def on_removal(self, undo: Callable[[], None]) -> None:
        self._undo.append(undo)

    def remove(self) -> None:
        """Take the patches off. One that the program has wrapped stays there, but does nothing any more."""
        self._removed = True
        while self._undo:
            self._undo.pop()()

    def _wrapped(self, original: Callable[..., Any], around: Around) -> Callable[..., Any]:
        @wraps(original)
        def patched(*arguments: Any, **keywords: Any) -> Any:
            if self._removed:
                return original(*arguments, **keywords)
            return around(original, *arguments, **keywords)

        return patched


def calling_package() -> str | None:
    """Name the top-level package that called a patch. A thread pool or `functools` only passes a call on."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        module = frame.f_globals.get("__package__") or frame.f_globals.get("__name__")
        if module == "__mp_main__":  # This is the main script, in a spawned worker.
            return "__main__"
        package = module.partition(".")[0] if isinstance(module, str) else None
        if package and package not in _NOT_CALLERS and module != "onnxruntime.capi":
            return package
        frame = frame.f_back
    return None


def _rebind(name: str, old: object, new: object, extension: ModuleType) -> None:
    for module in list(sys.modules.values()):
        # A lazy module would load itself at any other touch.
        if issubclass(type(module), ModuleType) and module is not extension:
            names = object.__getattribute__(module, "__dict__")
            if names.get(name) is old:
                names[name] = new
