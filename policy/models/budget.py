"""The budget limits what a model's description expands to.

A small file can repeat a large value very often: by a YAML alias, by metadata that every variant
inherits, or by naming one file many times. So each repetition is counted, before it is made.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any, TypeVar

from ..engine.errors import bad_input
from ..engine.kinds import show_size

T = TypeVar("T")

MODEL_TEXT = 64 * 2**20
_PER_VALUE = 64  # Python takes about this many bytes to hold the shortest one.


class Budget:
    """Each model that is loaded has one budget. Its methods raise InputError once it is spent."""

    def __init__(self) -> None:
        self._left = MODEL_TEXT

    @property
    def spent(self) -> bool:
        return self._left < 0

    def spend(self, size: int) -> None:
        self._left -= size
        if self.spent:
            help = "a value counts each time that an alias, a variant or a sub-model repeats it"
            limit = show_size(MODEL_TEXT)
            raise bad_input(f"the model's description expands past the limit of {limit}", help)

    def count(self, value: T) -> T:
        """Spend the size of some plain data or a dataclass, and return it."""
        pending: list[Any] = [value]
        while pending:
            size, level, pending = 0, pending, []
            for item in level:
                if isinstance(item, str):
                    size += len(item)
                elif isinstance(item, Mapping):
                    pending += (*item, *item.values())
                elif isinstance(item, list | tuple):
                    pending += item
                elif is_dataclass(item):
                    pending += filter(None, vars(item).values())
            self.spend(size + _PER_VALUE * len(pending))
        return value
