"""This module records what is done to `SessionOptions`, which can be neither listed, copied nor pickled.

A recording serves a governed program's own options, and carries a `configure` function into a child process
or a cache key.
"""

from __future__ import annotations

import hashlib
import io
import weakref
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from ..engine.lazy import lazy
from .library import native, ort

if TYPE_CHECKING:
    from onnxruntime import SessionOptions

    from .patches import Patches

Configure = Callable[["SessionOptions"], object]

_CHANGING = ("add_", "register_", "set_", "clear_")
_CANCEL = "set_load_cancellation_flag"


class Call(NamedTuple):
    method: str
    arguments: tuple[Any, ...]
    keywords: Mapping[str, Any]


class Recording(NamedTuple):
    """Holds `SessionOptions` at one moment: the fields that are not at their default, and the calls."""

    fields: Mapping[str, Any] = {}
    calls: tuple[Call, ...] = ()

    @classmethod
    def of(cls, options: SessionOptions) -> Recording:
        values = ((name, getattr(options, name), default) for name, default in _defaults().items())
        changed = {name: value for name, value, default in values if value != default}
        return cls(changed, tuple(_logs[id(options)].calls) if is_recorded(options) else ())

    def replay(self, options: SessionOptions) -> None:
        """Do the same to other options."""
        for name, value in self.fields.items():
            setattr(options, name, value)
        for method, arguments, keywords in self.calls:
            getattr(options, method)(*arguments, **keywords)

    def options(self) -> SessionOptions:
        self.replay(options := new_options())
        return options

    def arguments(self, method: str) -> list[tuple[Any, ...]]:
        """List the arguments of each call of one method."""
        return [call.arguments for call in self.calls if call.method == method]

    def without(self, *names: str) -> Recording:
        """Leave out these fields and methods."""
        fields = {name: value for name, value in self.fields.items() if name not in names}
        return Recording(fields, tuple(call for call in self.calls if call.method not in names))


class _Log(NamedTuple):
    options: weakref.ref[Any]
    calls: list[Call]
    stand_ins: weakref.WeakSet[Any]  # These options load a model in their place, and are cancelled with them.


_logs: dict[int, _Log] = {}
"""Each live object has a log under its `id`, since a program's subclass may not be hashable."""


def new_options() -> SessionOptions:
    """Make options of ortpolicy's own, which are recorded, and which no later patch of the class reaches."""
    return _own_class()()


def record_all_options(patches: Patches) -> None:
    """From now on, record each new `SessionOptions` of the process."""
    own = _own_class()  # It must take the methods before they are patched.
    for key, log in list(_logs.items()):
        if type(log.options()) is not own:  # It may have changed since the last patches came off.
            _logs.pop(key, None)
    for method, around in _recorders().items():
        patches.method(native().SessionOptions, method, around)


def is_recorded(options: SessionOptions) -> bool:
    return id(options) in _logs


@cache
def _own_class() -> Any:
    def method(original: Callable[..., Any], around: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments, **keywords: around(original, *arguments, **keywords)

    base = native().SessionOptions
    methods = {name: method(getattr(base, name), around) for name, around in _recorders().items()}
    return type(base.__name__, (base,), {"__module__": base.__module__, **methods})


def _recorders() -> dict[str, Callable[..., Any]]:
    changing = [name for name in vars(native().SessionOptions) if name.startswith(_CHANGING)]
    return {"__init__": _start} | {name: partial(_note, name) for name in changing}


def _start(original: Callable[..., None], options: Any, *arguments: Any, **keywords: Any) -> None:
    original(options, *arguments, **keywords)
    _logs[id(options)] = _Log(weakref.ref(options, partial(_logs.pop, id(options))), [], weakref.WeakSet())


def _note(method: str, original: Callable[..., Any], options: Any, *arguments: Any, **keywords: Any) -> Any:
    result = original(options, *arguments, **keywords)  # A call that ONNX Runtime refuses is not recorded.
    if is_recorded(options):
        # ONNX Runtime has taken its own copy of a list or a dict, so the program is free to change it.
        copies = tuple(each.copy() if isinstance(each, list | dict) else each for each in arguments)
        (log := _logs[id(options)]).calls.append(Call(method, copies, keywords))
        if method == _CANCEL:
            for stand_in in log.stand_ins.copy():
                stand_in.set_load_cancellation_flag(*arguments)
    return result


@cache
def _defaults() -> dict[str, Any]:
    members = vars(native().SessionOptions).items()
    options = new_options()
    return {name: getattr(options, name) for name, member in members if isinstance(member, property)}


class ConfigureError(Exception):
    """The program brought about its `__cause__`, which is no fault of a plan. The message says how."""


class Setup:
    """Makes the `SessionOptions` of one `apply`: fresh for each session, since they cannot be copied.

    Attributes:
        own_ep: The EP that a governed program put first. As in ONNX Runtime, it need not take any node.
        own_options: While this holds that program's options, to cancel their load is to cancel ours.
    """

    def __init__(self, configure: Configure | None = None, own_ep: str | None = None) -> None:
        self._configure, self.own_ep = configure, own_ep
        self.own_options: SessionOptions | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A child cannot import a lambda or a function of `__main__`, so it gets a recording instead."""
        return Setup, (self._pickled, self.own_ep)

    def options(self) -> SessionOptions:
        """The options keep alive what `configure` lent them, and must outlive their session."""
        options = new_options()
        if self._configure is not None:
            try:
                self._configure(options)
            except Exception as error:
                raise ConfigureError("`configure` raised") from error
        if log := _logs.get(id(self.own_options)):
            log.stand_ins.add(options)
            if Recording(calls=tuple(log.calls)).arguments(_CANCEL)[-1:] == [(True,)]:
                options.set_load_cancellation_flag(True)
        return options

    def recorded(self) -> Recording:
        """Return what `configure` does to fresh options."""
        return Recording() if self._configure is None else Recording.of(self.options())

    @lazy
    def digest(self) -> str | None:
        """Hash what `configure` does. It is empty without one, and None if only this process can do it."""
        if self._configure is None:
            return ""
        return self._pickled and hashlib.sha256(self._pickled.recording).hexdigest()

    @lazy
    def _pickled(self) -> _Pickled | None:
        if self._configure is None or isinstance(self._configure, _Pickled):
            return self._configure
        import pickle

        recording, pickler = self.recorded(), pickle.Pickler(file := io.BytesIO())
        pickler.dispatch_table = {ort().OrtValue: lambda value: (_tensor, (value.numpy(),))}
        try:
            pickler.dump(recording)
        except Exception:  # noqa: BLE001 (pickle and ONNX Runtime refuse in many ways)
            return None
        return _Pickled(file.getvalue())


PLAIN = Setup()


class _Pickled(NamedTuple):
    recording: bytes

    def __call__(self, options: SessionOptions) -> None:
        import pickle

        pickle.loads(self.recording).replay(options)


def _tensor(array: Any) -> Any:
    """Make an `OrtValue` again, since it was pickled as its array."""
    return ort().OrtValue.ortvalue_from_numpy(array)
