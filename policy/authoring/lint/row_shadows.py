"""This finds the rows of a table that another of its rows shadows.

The other row is looked up, so the time grows with the table and not with its square.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice, product
from typing import Any

from ...engine.conditions import Context, fact_of, reference
from ...engine.kinds import COMPARISONS
from ...engine.table import Column, Table

Cell = str | None

_LOOK_UPS = 64  # This bounds the work for one row.
_NEIGHBOURS = 16  # A row is held against this many earlier ones that differ only in their bounds.


def shadowed_rows(table: Table, context: Context) -> Iterator[tuple[int, int]]:
    """Yield each row with one that decides in its place, every cell of which takes all that the row's does.

    An unknown fact makes both cells unknown, so this holds whatever `if_unknown` says.
    """
    bounded = [column for column in table.columns if _is_bounded(column)]
    keyed = [column for column in table.columns if not _is_bounded(column)]
    keys = list(zip(*(column.cells for column in keyed), strict=True)) or [()] * len(table.lines)
    wider = [_wider_cells(column, context) for column in keyed]
    within = _bounds_check(bounded, context)
    seen: dict[tuple[Cell, ...], tuple[int, ...]] = {}
    # A `deny` row counts wherever it stands, so those go first.
    for row in sorted(range(len(keys)), key=lambda row: table.effects[row] != "deny"):
        key = keys[row]
        covering = [cells.get(cell, (cell,)) for cells, cell in zip(wider, key, strict=True)]
        others = (other for each in islice(product(*covering), _LOOK_UPS) for other in seen.get(each, ()))
        if earlier := [other for other in others if within(row, other)]:
            yield row, min(earlier)
        else:
            seen[key] = (*seen[key][-_NEIGHBOURS:], row) if key in seen else (row,)


def _is_bounded(column: Column) -> bool:
    return column.operator in COMPARISONS and not any(map(reference, filter(None, set(column.cells))))


def _wider_cells(column: Column, context: Context) -> dict[Cell, tuple[Cell, ...]]:
    """Map a cell to those of its column that take all it does. One that only has itself is left out."""
    cells = set(column.cells)
    wildcard = (None,) if None in cells else ()
    if column.operator != "prefix":
        return {cell: (cell, None) for cell in cells if cell} if wildcard else {}
    literal = {cell for cell in cells if cell and not reference(cell)}
    lengths, textual = sorted(set(map(len, literal))), fact_of(column.fact, context).kind.textual
    wider: dict[Cell, tuple[Cell, ...]] = {}
    for cell in filter(None, cells):
        starts = _starts(cell, literal, lengths, textual) if cell in literal else []
        if starts or wildcard:
            wider[cell] = (cell, *starts, *wildcard)
    return wider


def _starts(cell: str, cells: Collection[str], lengths: Sequence[int], textual: bool) -> list[str]:
    """Return the cells that this one starts with. A version starts with whole numbers only."""
    cuts = (length for length in lengths if length < len(cell) and (textual or cell[length] == "."))
    return [cell[:length] for length in cuts if cell[:length] in cells]


def _bounds_check(columns: Sequence[Column], context: Context) -> Callable[[int, int], bool]:
    """Return a function that says whether the bounds of a row lie within those of another."""
    checks: list[tuple[Sequence[Cell], dict[Cell, Any], Callable[[Any, Any], bool]]] = []
    for column in columns:
        parse = fact_of(column.fact, context).kind.parse
        bounds: dict[Cell, Any] = {cell: parse(cell) for cell in set(column.cells) if cell}
        inside = operator.le if column.operator in ("lt", "lte") else operator.ge
        checks.append((column.cells, bounds, inside))

    def within(row: int, other: int) -> bool:
        return all(
            cells[other] is None
            or (cells[row] is not None and inside(bounds[cells[row]], bounds[cells[other]]))
            for cells, bounds, inside in checks
        )

    return within
