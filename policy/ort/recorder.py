"""A program's `configure` function, and its calls as data that a child process or a cache key can take."""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from ..engine.lazy import lazy
from .library import ort

if TYPE_CHECKING:
    from onnxruntime import SessionOptions

Configure = Callable[["SessionOptions"], object]


class ConfigureError(Exception):
    """The program's function raised its `__cause__`, which is no fault of a plan."""


class Setup:
    """Makes the `SessionOptions` of one `apply`: fresh for each session, since they cannot be copied."""

    def __init__(self, configure: Configure | None = None) -> None:
        self._configure = configure

    def __reduce__(self) -> tuple[Any, ...]:
        """A child cannot import a lambda or a function of `__main__`, so it gets the calls instead."""
        return Setup, (self._recording,)

    def options(self) -> SessionOptions:
        """They keep alive what `configure` lent them, and must outlive their session."""
        if self._configure is None:
            return ort().SessionOptions()
        options = _recorder()()
        try:
            self._configure(options)
        except Exception as error:
            raise ConfigureError from error
        return options

    @lazy
    def digest(self) -> str | None:
        """Of the calls; empty if there are none, and None if one holds what only this process can use."""
        if self._configure is None:
            return ""
        return self._recording and hashlib.sha256(self._recording.calls).hexdigest()

    @lazy
    def _recording(self) -> _Recording | None:
        if self._configure is None or isinstance(self._configure, _Recording):
            return self._configure
        calls = self.options().calls
        try:
            return _Recording(pickle.dumps(_swapped(calls, ort().OrtValue, _Tensor.of)))
        except Exception:  # noqa: BLE001 (pickle and ONNX Runtime refuse in many ways)
            return None


PLAIN = Setup()


class _Recording(NamedTuple):
    calls: bytes

    def __call__(self, options: SessionOptions) -> None:
        for name, arguments, keywords in _swapped(pickle.loads(self.calls), _Tensor, _Tensor.restored):
            getattr(options, name)(*arguments, **keywords)


class _Tensor(NamedTuple):
    """An `OrtValue`, which cannot be pickled."""

    array: Any

    @classmethod
    def of(cls, value: Any) -> _Tensor:
        return cls(value.numpy())

    def restored(self) -> Any:
        return ort().OrtValue.ortvalue_from_numpy(self.array)


def _swapped(value: Any, kind: type, swap: Callable[[Any], Any]) -> Any:
    if isinstance(value, kind):
        return swap(value)
    if isinstance(value, dict):
        return {key: _swapped(item, kind, swap) for key, item in value.items()}
    return [_swapped(item, kind, swap) for item in value] if isinstance(value, list | tuple) else value


@cache
def _recorder() -> Any:
    """A subclass of `SessionOptions` that lists what is done to it."""
    base = ort().SessionOptions

    def start(self: Any) -> None:
        base.__init__(self)
        vars(self)["calls"] = []

    def recorded(name: str) -> Callable[..., Any]:
        def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
            self.calls.append((name, arguments, keywords))
            return getattr(base, name)(self, *arguments, **keywords)

        return method

    changes = ["__setattr__", *(name for name in dir(base) if name.startswith(("add_", "register_", "set_")))]
    return type(base.__name__, (base,), {"__init__": start} | {name: recorded(name) for name in changes})
