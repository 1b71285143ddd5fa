"""A table holds rule rows, and its index finds the first matching row without a scan."""

from __future__ import annotations

import heapq
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from typing import Any

from .conditions import Condition, Context, Predicate, all_of, compile_condition, fact_of
from .facts import Facts
from .immutable import immutable
from .kinds import COMPARISONS

NO_ROW = 2**62  # It is behind every row, so that `min` finds the first real one.

_WILDCARD = re.compile(r"[*?\[]")

_USES = {"is": "key", "prefix": "key", "glob": "start", **dict.fromkeys(COMPARISONS, "bound")}

Keys = Callable[[Any], Iterable[Any]]


@immutable
class Column:
    fact: str
    operator: str
    cells: tuple[str | None, ...]  # They are canonical operands. None matches anything.


@immutable
class Table:
    """A table is stored by column, which loads and indexes several times faster than by row."""

    file: str
    columns: tuple[Column, ...]
    effects: tuple[str, ...]  # Each is `backend`, `deny`, `prefer`, `avoid` or `options`.
    values: tuple[str, ...]  # Each is a backend or a reason.
    notes: tuple[str, ...]
    lines: tuple[int, ...]

    def condition(self, row: int) -> Condition:
        cells = ((column, column.cells[row]) for column in self.columns)
        return all_of([Condition(c.operator, c.fact, (cell,)) for c, cell in cells if cell is not None])


class Index:
    """An index groups some rows of a table by which cells they fill, and hashes them on those cells.

    It covers plain values, prefixes, the literal start of a glob, and the ranges of one fact. Rows that
    differ only in other tests are tried one by one.
    """

    def __init__(self, table: Table, rows: Iterable[int], context: Context) -> None:
        uses = [_uses(column, context) for column in table.columns]
        by_shape: dict[tuple[str, ...], list[int]] = {}
        shapes = list(zip(*uses, strict=True))
        for row in rows:
            by_shape.setdefault(shapes[row], []).append(row)
        self._shapes = [_Shape(table, shape, members, context) for shape, members in by_shape.items()]

    def find(self, facts: Facts) -> tuple[int, int]:
        """Return the first row that is true, and the first that is true or unknown."""
        sure = possible = NO_ROW
        for shape in self._shapes:
            first_sure, first_possible = shape.find(facts)
            if first_sure < sure:
                sure = first_sure
            if first_possible < possible:
                possible = first_possible
        return sure, possible


def _uses(column: Column, context: Context) -> list[str]:
    """Say how each cell is looked up.

    `any` is a wildcard. A `key` is hashed. A `start`, of a glob, is hashed and then tested. A `bound`
    is one end of a range. A `test` can only be tested.
    """
    usual = _USES.get(column.operator, "test")

    def use(cell: str) -> str:
        return "test" if cell[0] == "$" or (usual == "start" and not _start(cell)) else usual

    return ["any" if cell is None else use(cell) for cell in column.cells]


def _start(glob: str) -> str:
    return _WILDCARD.split(glob, maxsplit=1)[0]


class _Shape:
    """A shape holds the rows that fill the same columns in the same way."""

    def __init__(self, table: Table, shape: Sequence[str], rows: list[int], context: Context) -> None:
        self._table, self._rows, self._context = table, rows, context
        uses = list(zip(table.columns, shape, strict=True))
        self._exact = set(shape) <= {"any", "key"}  # A hit in the hash is then a match.
        self._keyed = [(column, self._values(column)) for column, use in uses if use in ("key", "start")]
        self._probes = [
            (column.fact, fact_of(column.fact, context).optional, self._keys(column, values))
            for column, values in self._keyed
        ]
        self._bounds = self._most_telling([column for column, use in uses if use == "bound"])
        # These fill on first use. Threads that race compute equal values, so no lock is needed.
        self._hashes: dict[tuple[str, ...], dict[tuple[Any, ...], Any]] = {}
        self._ranges: dict[object, Ranges] = {}
        self._predicates: dict[int, Predicate] = {}

    def find(self, facts: Facts) -> tuple[int, int]:
        keys = []
        unknown: tuple[str, ...] = ()
        for name, optional, keys_of in self._probes:
            if name in facts:
                keys.append(keys_of(facts[name]))
            elif optional:
                return NO_ROW, NO_ROW
            else:
                unknown += (name,)
        hashed = self._hashes.get(unknown) or self._hash(unknown)
        if not self._exact:
            hits = {(unknown, key): hashed[key] for key in product(*keys) if key in hashed}
            return self._search(hits, facts, bool(unknown))
        first = NO_ROW
        for key in product(*keys):
            if (row := hashed.get(key, NO_ROW)) < first:
                first = row
        return NO_ROW if unknown else first, first

    def _search(self, hits: Mapping[Any, list[int]], facts: Facts, unknown: bool) -> tuple[int, int]:
        """Test, in order, the rows that the hash and the ranges leave."""
        lists: Iterable[list[int]] = hits.values()
        if self._bounds and (name := self._bounds[0].fact) in facts:
            lists = [rows for hit in hits.items() for rows in self._ranges_of(*hit).around(facts[name])]
        elif self._bounds and fact_of(name, self._context).optional:
            return NO_ROW, NO_ROW
        elif self._bounds:
            unknown = True
        possible = NO_ROW
        for row in heapq.merge(*lists):
            if row not in self._predicates:
                self._predicates[row] = compile_condition(self._table.condition(row), self._context).holds
            truth = self._predicates[row](facts)
            if truth is not False:
                possible = min(possible, row)
            if truth or (unknown and truth is None):  # Where a fact is unknown, no later row is true.
                return row if truth else NO_ROW, possible
        return NO_ROW, possible

    def _most_telling(self, bounds: Sequence[Column]) -> list[Column]:
        """Return the bounds of the one fact that is indexed: that with the most different values."""
        best = max(bounds, key=lambda column: len({column.cells[row] for row in self._rows}), default=None)
        return [column for column in bounds if best and column.fact == best.fact]

    def _ranges_of(self, key: object, rows: list[int]) -> Ranges:
        if key not in self._ranges:
            parse = fact_of(self._bounds[0].fact, self._context).kind.parse
            bounds = {each.operator: [parse(each.cells[row] or "") for row in rows] for each in self._bounds}
            self._ranges[key] = Ranges(rows, bounds)
        return self._ranges[key]

    def _values(self, column: Column) -> list[Any]:
        """Return what each row's cell is hashed as."""
        kind = fact_of(column.fact, self._context).kind
        cells: list[Any] = [column.cells[row] for row in self._rows]
        if kind.textual:
            return list(map(_start, cells)) if column.operator == "glob" else cells
        values = list(map(kind.parse, cells))
        return [version.numbers for version in values] if column.operator == "prefix" else values

    def _keys(self, column: Column, values: Sequence[Any]) -> Keys:
        """Return a function from a fact's value to the keys of the cells that may match it."""
        fact = fact_of(column.fact, self._context)
        if column.operator == "is":
            return (lambda members: members) if fact.many else (lambda value: (value,))
        lengths = sorted(set(map(len, values)))
        if not fact.kind.textual:
            return lambda version: [version.start(length) for length in lengths]
        if fact.many:
            return lambda members: [member[:length] for member in members for length in lengths]
        return lambda value: [value[:length] for length in lengths]

    def _hash(self, unknown: tuple[str, ...]) -> dict[tuple[Any, ...], Any]:
        """Hash the rows on the facts that are known: to the first row if exact, else to all."""
        columns = [values for column, values in self._keyed if column.fact not in unknown]
        keys = list(zip(*columns, strict=True)) if columns else [()] * len(self._rows)
        hashed: dict[tuple[Any, ...], Any] = {}
        if self._exact:
            hashed.update(zip(reversed(keys), reversed(self._rows), strict=True))
        else:
            for key, row in zip(keys, self._rows, strict=True):
                hashed.setdefault(key, []).append(row)
        self._hashes[unknown] = hashed
        return hashed


class Ranges:
    """Find rows by the range of one fact that each covers. Ranges may overlap, so this is a segment tree.

    The bounds cut the fact's values into slots: below the first, the first itself, between it and
    the second, and so on. Those are the leaves, and a row is kept in the few nodes that span its slots.
    """

    def __init__(self, rows: Sequence[int], bounds: Mapping[str, Sequence[Any]]) -> None:
        self._cuts = sorted({value for values in bounds.values() for value in values})
        self._slots = slots = 2 * len(self._cuts) + 1
        self._nodes: dict[int, list[int]] = {}
        for index, row in enumerate(rows):
            start, stop = slots, 2 * slots
            for operator, values in bounds.items():
                edge = self._leaf(values[index]) + (operator in ("gt", "lte"))
                if operator in ("gt", "gte"):
                    start = max(start, edge)
                else:
                    stop = min(stop, edge)
            while start < stop:
                if start % 2:
                    self._nodes.setdefault(start, []).append(row)
                if stop % 2:
                    self._nodes.setdefault(stop - 1, []).append(row)
                start, stop = (start + 1) // 2, stop // 2

    def around(self, value: Any) -> list[list[int]]:
        """Return the rows whose range holds the value, as lists that are each in order."""
        leaf = self._leaf(value)
        return [rows for level in range(leaf.bit_length()) if (rows := self._nodes.get(leaf >> level))]

    def _leaf(self, value: Any) -> int:
        return self._slots + bisect_left(self._cuts, value) + bisect_right(self._cuts, value)
