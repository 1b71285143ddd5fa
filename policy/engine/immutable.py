"""`@immutable` makes a frozen dataclass that is quick to define.

`dataclass` compiles six methods for each class, and a start defines some fifty classes, which took longer
than all else that ortpolicy does before a session. These classes share one set of methods.
"""

from __future__ import annotations

from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def immutable(cls: type[T]) -> type[T]:
    """Do what `dataclass(frozen=True)` does. Fields after a `_: KW_ONLY` are given by name."""
    doc, cls.__doc__ = cls.__doc__, "."  # Without one, `dataclass` would work out a signature.
    dataclass(init=False, repr=False, eq=False)(cls)
    cls.__doc__, every = doc, fields(cls)  # type: ignore[arg-type]
    positional = [each.name for each in every if not each.kw_only]
    defaults = {each.name: each.default for each in every}
    required = {each.name for each in every if each.default is MISSING and each.default_factory is MISSING}
    factories = [(each.name, each.default_factory) for each in every if each.default_factory is not MISSING]
    compared = [each.name for each in every if each.compare]
    finish, set_state = getattr(cls, "__post_init__", None), object.__setattr__

    def start(self: Any, /, *values: Any, **named: Any) -> None:
        given = dict(zip(positional, values, strict=False), **named) if values else named
        state = defaults | given
        if len(given) != len(values) + len(named) or len(state) != len(every) or not required <= given.keys():
            raise TypeError(f"{cls.__name__} takes {', '.join(defaults)}; it was given {', '.join(given)}")
        for name, make in factories:
            if name not in given:
                state[name] = make()
        set_state(self, "__dict__", state)
        if finish is not None:
            finish(self)

    def key(self: Any) -> list[Any]:
        return [getattr(self, name) for name in compared]

    def show(self: Any) -> str:
        shown = (f"{each.name}={getattr(self, each.name)!r}" for each in every if each.repr)
        return f"{cls.__qualname__}({', '.join(shown)})"

    methods = {
        "__init__": start,
        "__eq__": lambda self, it: key(self) == key(it) if type(it) is type(self) else NotImplemented,
        "__hash__": lambda self: hash(tuple(key(self))),
        "__repr__": show,
        "__setattr__": _refuse,
        "__delattr__": _refuse,
    }
    for name, method in methods.items():
        if name not in vars(cls):
            setattr(cls, name, method)
    return cls


def _refuse(self: Any, name: str, *_: Any) -> None:
    raise FrozenInstanceError(f"cannot change `{name}` of a {type(self).__name__}")
