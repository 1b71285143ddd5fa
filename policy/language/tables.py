"""Turn a sheet into a table of rule rows."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import compress
from operator import not_
from typing import TypeVar

from ..engine.conditions import reference
from ..engine.errors import InputError, bad_input, suggest
from ..engine.facts import CONTEXT, FACTS, Fact
from ..engine.kinds import INTEGER, SIZE, fold
from ..engine.rules import Setting
from ..engine.table import Column, Table
from .documents import Report
from .sheets import Sheet
from .vocabulary import Vocabulary
from .when import ANYWHERE, SCOPES

T = TypeVar("T")

RANK_EFFECTS = ("deny", "prefer", "avoid")
NOTE = "note"
WILDCARD = "*"

_WORDS = frozenset({*RANK_EFFECTS, "backend", NOTE})
_GROUPED = re.compile(r"([1-9]\d{0,2})\.(\d{3})(\s*[kmgt]i?b?)?", re.IGNORECASE)
_WHOLE = re.compile(r"(-?\d+)[.,]0{1,2}")  # With three zeros, the mark may group thousands.
# One comma or point might mark decimals, but no space or apostrophe does, and neither do two.
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(([\s'\u2019]\d{3})+|(,\d{3}){2,}|(\.\d{3}){2,})")
_CONTROL = re.compile("[\0-\x1f\u200b\ufeff]")
_SUBJECTS = (CONTEXT, *{name.partition(".")[0] + "." for name in FACTS})


def is_heading(cell: str) -> bool:
    name = fold(cell)
    return name in _WORDS or (name.startswith(_SUBJECTS) and not name.endswith((".csv", ".xlsx")))


def whole_number(cell: str) -> str:
    """Undo the `4.0` and the `2,000,000` that pandas and spreadsheets write for whole numbers."""
    if _THOUSANDS.fullmatch(cell):
        return re.sub(r"\D", "", cell)
    return number[1] if (number := _WHOLE.fullmatch(cell)) else cell


class TableParser:
    """Read the table of a rule in one section: `backends`, `devices` or `variants`.

    It works in two steps. `check_layout` needs no policy, so a tool that only edits a table stops there.
    `table` goes on to what the cells mean. Both send the mistakes that they find to the report.
    """

    row_settings: tuple[tuple[Setting, ...], ...] = ()  # Only the rows of an options table have any.

    def __init__(
        self,
        name: str,
        text: str,
        section: str,
        vocabulary: Vocabulary,
        report: Report,
        is_heading: Callable[[str], bool] = is_heading,
    ) -> None:
        self.sheet = Sheet(name, text, is_heading)
        self.headings: dict[tuple[str, str], int] = {}  # These are the columns, by name and operator.
        self.facts: dict[tuple[str, str], int] = {}
        self.effects: dict[str, int] = {}
        self._vocabulary, self._report = vocabulary, report
        self._known: dict[str, Fact] = {}
        self._effects: tuple[str, ...] = ("backend",) if section == "backends" else RANK_EFFECTS
        self._scope = SCOPES.get(section, ANYWHERE)

    def check_layout(self) -> bool:
        """Check the header, and that each row fills the right cells. Return whether the header is usable."""
        if not self._read_header():
            return False
        self._check_stray_cells(set(self.headings.values()))
        for (name, _), index in self.facts.items():
            for line in compress(self.sheet.lines, map(not_, self.sheet.column(index))):
                help = f"write `{WILDCARD}` to match anything"
                self._fail(line, index, f"the `{name}` cell is blank", help)
        self._check_effects()
        self._check_titles()
        return True

    def table(self) -> Table | None:
        """Return the table, or None after a mistake in its header."""
        sheet = self.sheet
        if not self.check_layout() or False in [self._is_declared(*each) for each in self.facts.items()]:
            return None
        columns = [
            Column(*heading, tuple(self._cells(index, partial(self._operand, *heading))))
            for heading, index in self.facts.items()
        ]
        note = self.headings.get((NOTE, "is"))
        notes = [""] * len(sheet.rows) if note is None else sheet.column(note)
        return Table(sheet.name, tuple(columns), *self._outcomes(), tuple(notes), tuple(sheet.lines))

    def _read_header(self) -> bool:
        sheet = self.sheet
        for index, cell in enumerate(sheet.header):
            with self._blaming(sheet.header_line, index):
                if cell and self.headings.setdefault(self._heading(cell), index) != index:
                    raise bad_input(f"the column `{cell}` is given twice")
        sound = len(self.headings) == len(list(filter(None, sheet.header)))
        self.effects = {name: index for (name, _), index in self.headings.items() if self._effect(name)}
        others = (*self.effects, NOTE)
        self.facts = {each: index for each, index in sorted(self.headings.items()) if each[0] not in others}
        if sound and not (self.facts and self.effects):
            help = f"a header names facts and {self._effects_help()}"
            lacking = "fact" if self.effects else "effect"
            self._fail(sheet.header_line, None, f"the table has no {lacking} column", help)
            return False
        return sound

    def _is_declared(self, heading: tuple[str, str], index: int) -> bool:
        with self._blaming(self.sheet.header_line, index):
            self._check_fact(*heading)
            return True
        return False

    def _check_fact(self, name: str, operator: str) -> None:
        _, fact = self._vocabulary.fact(name)
        self._scope.check(name)
        if operator != "is":
            self._vocabulary.operator(name, fact, operator)

    def _check_effects(self) -> None:
        columns = [self.sheet.column(index) for index in self.effects.values()]
        for line, *cells in zip(self.sheet.lines, *columns, strict=True):
            if (filled := len(cells) - cells.count("")) != 1:
                which = ", ".join(f"`{name}`" for name in self.effects)
                self._fail(line, None, f"the row fills {filled} effects", f"fill exactly one of {which}")

    def _effect(self, cell: str) -> str | None:
        """Return the effect that a cell of the header names, if it names one."""
        if (name := fold(cell)) in self._effects:
            return name
        if name in RANK_EFFECTS:
            raise bad_input(f"a `backends` table cannot `{name}`", "use it in a `devices` or `variants` rule")
        return None

    def _effects_help(self) -> str:
        return " or ".join(f"`{effect}`" for effect in self._effects)

    def _heading(self, cell: str) -> tuple[str, str]:
        if effect := self._effect(cell):
            return effect, "is"
        if (cell := fold(cell)) == NOTE:
            return NOTE, "is"
        name, _, operator = map(str.strip, cell.rpartition(":") if ":" in cell else (cell, "", ""))
        if "." not in name and name not in FACTS:
            near = suggest(name, [*self._effects, NOTE, *FACTS])
            raise bad_input(f"unknown column `{cell}`", near or f"remarks go in one column, `{NOTE}`")
        if not name.startswith(CONTEXT):  # Only a policy knows its context.
            self._check_fact(name, operator or "is")
        return name, operator or "is"

    def _check_stray_cells(self, named: set[int]) -> None:
        sheet = self.sheet
        gaps = len(named) < len(sheet.header)
        for line, row in zip(sheet.lines, sheet.rows, strict=True):
            if gaps or len(row) > len(named):
                for index in (index for index, cell in enumerate(row) if index not in named and cell.strip()):
                    help = f"put a cell in quotes if it holds `{sheet.separator}`"
                    self._fail(line, index, "this cell is under no column of the header", help)

    def _check_titles(self) -> None:
        """Sorting a sheet sorts its header in among the rows, and those above it would pass for titles."""
        for line, title in self.sheet.titles():
            cells = title + [""] * len(self.sheet.header)
            tests = [(*heading, cells[index]) for heading, index in self.facts.items() if cells[index]]
            has_effect = self._has_effect([cells[index] for index in self.effects.values()], len(tests))
            if any(test[2] == WILDCARD or (has_effect and self._is_operand(*test)) for test in tests):
                help = "if the rows were sorted, move the header back to the top; start a title with `#`"
                message = f"this row stands above the header, on line {self.sheet.header_line}"
                self._fail(line, None, message, help)

    def _has_effect(self, cells: list[str], facts_filled: int) -> bool:
        """Return whether a line with these cells in the effect columns could be a row."""
        with suppress(InputError):
            return any(map(self._backend, cells) if "backend" in self._effects else cells)
        return facts_filled > 1

    def _is_operand(self, name: str, operator: str, cell: str) -> bool:
        with suppress(InputError):
            return self._operand(name, operator, cell) is not None
        return False

    def _operand(self, name: str, operator: str, cell: str) -> str | None:
        if cell in (WILDCARD, ""):  # A blank one has been reported.
            return None
        if _CONTROL.search(cell):
            message = f"the `{name}` cell holds a control character, so it would never match"
            raise bad_input(message, "type it again")
        if name not in self._known:
            self._known[name] = self._vocabulary.fact(name)[1]
        if (fact := self._known[name]).kind is SIZE:
            self._check_number(cell)
        if fact.kind in (INTEGER, SIZE):
            cell = whole_number(cell)
        operand = self._vocabulary.operand(name, fact, operator, cell)
        self._scope.check(reference(operand) or name)
        return operand

    def _check_number(self, cell: str) -> None:
        """Where the comma marks decimals, and so cannot part cells, a point groups thousands."""
        if self.sheet.separator != "," and (number := _GROUPED.fullmatch(cell)):
            whole, rest, unit = number.groups("")
            fraction = f"{whole}.{rest}".rstrip("0").rstrip(".") if rest.endswith("0") else f"{whole}.{rest}0"
            message = f"`{cell}` is ambiguous: a spreadsheet may have grouped thousands with the point"
            raise bad_input(message, f"write `{whole}{rest}{unit}` or `{fraction}{unit}`")

    def _outcomes(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return each row's effect, and its backend or reason."""
        read = self._backend if "backend" in self.effects else _reason
        names, values = [""] * len(self.sheet.rows), [""] * len(self.sheet.rows)
        for name, index in self.effects.items():
            for row, value in enumerate(self._cells(index, read)):
                if value:
                    names[row], values[row] = name, value
        return tuple(names), tuple(values)

    def _backend(self, cell: str) -> str:
        return cell and self._vocabulary.backend(cell)

    def _cells(self, index: int, read: Callable[[str], T]) -> list[T | None]:
        """Return a column's values. Each distinct cell is read once, and its rows share the result."""
        seen: dict[str, T] = {}
        values: list[T | None] = []
        for line, cell in zip(self.sheet.lines, self.sheet.column(index), strict=True):
            if cell not in seen:
                try:
                    seen[cell] = read(cell)
                except InputError as error:  # `_blaming` would slow a table of a million hashes.
                    self._fail(line, index, error.diagnostics[0].message, error.diagnostics[0].help)
            values.append(seen.get(cell))
        return values

    @contextmanager
    def _blaming(self, line: int, index: int) -> Iterator[None]:
        """Report an error of the block at this cell, and go on."""
        try:
            yield
        except InputError as error:
            self._fail(line, index, error.diagnostics[0].message, error.diagnostics[0].help)

    def _fail(self, line: int, index: int | None, message: str, help: str | None) -> None:
        self._report.add(self.sheet.diagnostic(line, index, message, help))


def _reason(cell: str) -> str:
    if fold(cell) in ("false", "no"):
        help = "any text here applies the effect; leave the cell blank if it should not"
        raise bad_input(f"`{cell}` is no reason", help)
    return cell
