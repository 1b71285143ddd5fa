"""Turn the engine's values into plain JSON data, and back.

`from_plain` trusts its input. It serves data that ortpolicy wrote or has already validated, where
importing pydantic would cost more than the rest of a warm start.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Callable, Collection, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from .masking import Masked

T = TypeVar("T")

_SCALARS = frozenset({str, int, float, bool, NoneType})
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def to_plain(value: Any, *, sparse: bool = False, masked: bool = False, without: Collection[str] = ()) -> Any:
    """Turn dataclasses into maps and tuples into lists.

    `sparse` leaves out fields that hold their default, so a field added in a later release changes
    no digest. `without` names fields to leave out, at any depth. `masked` hides a plan's secrets.
    """

    def convert(item: Any) -> Any:
        if type(item) in _SCALARS:
            return item
        if isinstance(item, tuple | list):
            return [each if type(each) in _SCALARS else convert(each) for each in item]
        if isinstance(item, str):  # A subclass holds more than is saved.
            return item.mask if masked and isinstance(item, Masked) else str(item)
        if isinstance(item, Mapping):
            return {key: convert(each) for key, each in item.items()}
        return {
            name: convert(held)
            for name, default in _defaults(item.__class__).items()
            if name not in without and ((held := getattr(item, name)) != default or not sparse)
        }

    return convert(value)


def from_plain(cls: type[T], data: Any) -> T:
    return cast(T, _build(cls, data))


def _refuse(*_: Any, **__: Any) -> Any:
    raise TypeError("this value cannot change; `to_dict()` gives a copy that can")


class ReadOnlyDict(dict[str, Any]):
    """This dict cannot change. Unlike a `MappingProxyType`, it can be pickled and written as JSON."""

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return ReadOnlyDict, (dict(self),)


class _ReadOnlyList(list[Any]):
    """This list cannot change. Unlike a tuple, it equals the list that a program compares it with."""

    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return _ReadOnlyList, (list(self),)


EMPTY: Mapping[str, Any] = ReadOnlyDict()


def read_only(data: Any) -> Any:
    """Return a copy of plain data that cannot change, at any depth."""
    if type(data) is dict:
        return ReadOnlyDict({key: read_only(item) for key, item in data.items()})
    return _ReadOnlyList(map(read_only, data)) if type(data) is list else data


def frozen(value: T) -> T:
    """Lock the maps in a dataclass. Facts are worked out once, so a later edit would be half seen."""
    for field in dataclasses.fields(cast(Any, value)):
        held = getattr(value, field.name)
        if type(held) is dict:
            object.__setattr__(value, field.name, read_only(held))
        for item in held if isinstance(held, tuple) else (held,):
            if type(item) not in _SCALARS and dataclasses.is_dataclass(item):
                frozen(item)
    return value


def digest(data: Any) -> str:
    """Return the SHA-256 of plain data, whatever the order of its keys."""
    return hashlib.sha256(_canonical(data).encode()).hexdigest()


@cache
def _builder(hint: Any) -> Callable[[Any], Any]:
    """Return a function that makes a value of this type from data that is no scalar."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (UnionType, Union):
        return _builder(arguments[0])  # Every union is `X | None`.
    if origin is tuple:
        inner = arguments[0]
        return lambda data: tuple([item if type(item) in _SCALARS else _build(inner, item) for item in data])
    if origin is Mapping:
        return lambda data: {key: _build(arguments[1], item) for key, item in data.items()}
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        hints = get_type_hints(hint)
        return lambda data: hint(**{name: _build(hints[name], item) for name, item in data.items()})
    return lambda data: data


def _build(hint: Any, data: Any) -> Any:
    return data if type(data) in _SCALARS else _builder(hint)(data)


@cache
def _defaults(cls: Any) -> dict[str, Any]:
    return {
        field.name: field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        for field in dataclasses.fields(cls)
    }
