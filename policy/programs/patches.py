"""Changing ONNX Runtime's classes and functions in place, so that subclasses and early imports follow."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from types import FrameType, ModuleType
from typing import Any

from ..ort.library import ort

Around = Callable[..., Any]
"""Takes the original function, and then its arguments."""

_OURS = __name__.partition(".")[0]
_IN_BETWEEN = ("onnxruntime.capi.", f"{_OURS}.programs.")  # between a call and its patch
_NOT_CALLERS = frozenset({_OURS, None, *sys.stdlib_module_names})


class Patches(ExitStack):
    """Closing it takes them all off."""

    def method(self, owner: type, name: str, around: Around) -> None:
        if name in vars(owner):
            self.callback(setattr, owner, name, vars(owner)[name])
        else:
            self.callback(delattr, owner, name)
        setattr(owner, name, _wrapped(getattr(owner, name), around))

    def function(self, name: str, around: Around) -> None:
        """One of `onnxruntime`'s, also in the modules that have imported it by name."""
        original = getattr(ort(), name)
        patched = _wrapped(original, around)
        _rebind(name, original, patched)
        self.callback(_rebind, name, patched, original)


def called_by_ortpolicy() -> bool:
    """Whether the patch that asks was reached from ortpolicy's own code, which sees ONNX Runtime as it is."""
    return _package(_calling_frame()) == _OURS


def calling_package() -> str | None:
    """The top-level package that made the call. A thread pool or `functools` only passes one on."""
    frame = _calling_frame()
    while frame is not None and _package(frame) in _NOT_CALLERS:
        frame = frame.f_back
    return _package(frame)


def _calling_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame is not None and str(frame.f_globals.get("__name__")).startswith(_IN_BETWEEN):
        frame = frame.f_back
    return frame


def _package(frame: FrameType | None) -> str | None:
    if frame is None:
        return None
    name = frame.f_globals.get("__package__") or frame.f_globals.get("__name__")
    if name == "__mp_main__":  # the main script, in a spawned worker
        return "__main__"
    return name.partition(".")[0] if isinstance(name, str) else None


def _wrapped(original: Callable[..., Any], around: Around) -> Callable[..., Any]:
    @wraps(original)
    def patched(*arguments: Any, **keywords: Any) -> Any:
        return around(original, *arguments, **keywords)

    return patched


def _rebind(name: str, old: object, new: object) -> None:
    for module in list(sys.modules.values()):
        # A lazy module would load itself at any other touch.
        if issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")
            if names.get(name) is old:
                names[name] = new
