"""A lazy attribute is worked out when it is first read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class lazy(Generic[T]):  # noqa: N801 (It is a decorator.)
    """Do what `functools.cached_property` does, without the lock that in Python 3.11 hangs a forked worker.

    Threads that race each work the value out, and all get the first one.
    """

    def __init__(self, method: Callable[[Any], T]) -> None:
        self._method, self.__doc__ = method, method.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]  # `help` reads it from the class.
        value: T = vars(instance).setdefault(self._method.__name__, self._method(instance))
        return value
