"""What a program asks of ONNX Runtime, in the words of a plan.

`SessionOptions` can be neither listed nor copied, so each call that adds to one is noted as it is made.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from ..engine.settings import CUSTOM_OPS_LIBRARIES, DISABLED_OPTIMIZERS, FREE_DIMENSIONS, SESSION_FIELDS
from ..ort.library import ort
from .patches import Patches

ADD_PROVIDER, ADD_DEVICES = "add_provider", "add_provider_for_devices"
SELECT, DELEGATE = "set_provider_selection_policy", "set_provider_selection_policy_delegate"
_PROVIDERS = (ADD_PROVIDER, ADD_DEVICES, SELECT, DELEGATE)
_CONFIG, _DIMENSION = "add_session_config_entry", "add_free_dimension_override_by_name"
_OPERATORS = "register_custom_ops_library"
_IN_PLANS = (*_PROVIDERS, _CONFIG, _DIMENSION, _OPERATORS)
_CHANGING = ("add_", "register_", "set_", "clear_")


class OptionsCall(NamedTuple):
    method: str
    arguments: tuple[Any, ...]
    keywords: Mapping[str, Any]


_calls: WeakKeyDictionary[Any, list[OptionsCall]] = WeakKeyDictionary()


def note_options(patches: Patches) -> None:
    """From now on, note the calls on each new `SessionOptions`."""

    def create(original: Callable[..., None], options: Any) -> None:
        original(options)
        _calls[options] = []

    def call(
        method: str, original: Callable[..., Any], options: Any, *arguments: Any, **keywords: Any
    ) -> Any:
        result = original(options, *arguments, **keywords)  # first, so that its errors are ONNX Runtime's
        if options in _calls:
            _calls[options].append(OptionsCall(method, tuple(map(_copy, arguments)), keywords))
        return result

    options = ort().SessionOptions
    patches.method(options, "__init__", create)
    for method in [name for name in vars(options) if name.startswith(_CHANGING)]:
        patches.method(options, method, partial(call, method))


def were_noted(options: Any) -> bool:
    return options is None or options in _calls


@dataclass(frozen=True)
class AskedOptions:
    """A program's `SessionOptions` at one moment. It may go on to change them, and use them again."""

    fields: Mapping[str, Any] = field(default_factory=dict)  # those that are not at their default
    calls: tuple[OptionsCall, ...] = ()

    @classmethod
    def of(cls, options: Any) -> AskedOptions:
        if options is None:
            return cls()
        values = {name: getattr(options, name) for name in _defaults()}
        changed = {name: value for name, value in values.items() if value != _defaults()[name]}
        return cls(changed, tuple(_calls.get(options, ())))

    @property
    def config(self) -> dict[str, str]:
        return dict(self._arguments(_CONFIG))

    @property
    def provider_calls(self) -> list[OptionsCall]:
        return [call for call in self.calls if call.method in _PROVIDERS]

    def session(self, disabled_optimizers: Iterable[str] | None) -> dict[str, Any]:
        """As a plan's `session`."""
        fields = {name: getattr(value, "name", value) for name, value in self.fields.items()}
        collections = {
            FREE_DIMENSIONS: {name: int(size) for name, size in self._arguments(_DIMENSION)},
            DISABLED_OPTIMIZERS: sorted(disabled_optimizers or ()),
            CUSTOM_OPS_LIBRARIES: [_located(path) for (path,) in self._arguments(_OPERATORS)],
        }
        return fields | {name: values for name, values in collections.items() if values}

    def configure(self) -> Callable[[Any], None] | None:
        """Makes the calls that no plan can say, such as those that hand over weights, if there are any."""
        calls = [call for call in self.calls if call.method not in _IN_PLANS]
        return partial(_repeat, calls) if calls else None

    def rebuilt(self) -> Any:
        """Fresh `SessionOptions` that equal the program's, less their providers."""
        options = ort().SessionOptions()
        for name, value in self.fields.items():
            setattr(options, name, value)
        _repeat([call for call in self.calls if call.method not in _PROVIDERS], options)
        return options

    def _arguments(self, method: str) -> list[tuple[Any, ...]]:
        return [call.arguments for call in self.calls if call.method == method]


@cache
def _defaults() -> dict[str, Any]:
    options = ort().SessionOptions()
    return {name: getattr(options, name) for name in SESSION_FIELDS if hasattr(options, name)}


def _repeat(calls: Sequence[OptionsCall], options: Any) -> None:
    for method, arguments, keywords in calls:
        getattr(options, method)(*arguments, **keywords)


def _copy(argument: Any) -> Any:
    """ONNX Runtime has taken its own copy of a list or a dict, so the program is free to change it."""
    return argument.copy() if isinstance(argument, list | dict) else argument


def _located(library: str) -> str:
    """A bare name is for the system's loader to find."""
    return os.path.abspath(library) if os.path.exists(library) else library  # noqa: PTH100, PTH110 (text stays text)
