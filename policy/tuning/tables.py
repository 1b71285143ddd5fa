"""A table is edited as text, so that what is not added or removed stays as its owner saved it.

A policy can decide with such a table before it is saved.
"""

from __future__ import annotations

import csv
import io
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

from ..engine.kinds import fold
from ..engine.plain import digest
from ..engine.policy import Policy, context_of, ruleset_of
from ..engine.rules import Rule, Ruleset
from ..engine.table import Table
from ..language.cached import builtin_catalog
from ..language.documents import Report
from ..language.option_tables import is_options_heading, table_parser
from ..language.sheets import Sheet
from ..language.tables import NOTE, RANK_EFFECTS, WILDCARD, is_heading
from ..language.vocabulary import Vocabulary
from .report import TableChange

Cells = dict[str, str]
"""A row is its cells by column. A fact that it leaves out matches anything."""

_SECTIONS = ("backends", "devices", "variants", "options")  # Rules of these can read a table.
_STAMP = re.compile(r"ortpolicy tune (\d{4}-\d\d-\d\dT[\d:.]+Z) (\w{8})/(\w{8})/(\w{8})(?:/(\w{8}))?\b")


class Stamp(NamedTuple):
    """A stamp is the start of a note, by which `tune` knows its own rows.

    It holds the time of the run, and hashes of the kind of machine, its software, what was asked, and the
    rest of the row.
    """

    time: str
    machine: str
    software: str
    job: str
    content: str | None = None  # Rows from earlier releases have none.

    def on(self, row: Cells) -> Cells:
        """Return the row with this stamp at the start of its note."""
        hashes = "/".join((self.machine, self.software, self.job, _content(row)))
        return row | {NOTE: f"ortpolicy tune {self.time} {hashes} {row.get(NOTE, '')}".strip()}


def stamp_in(note: str) -> Stamp | None:
    return Stamp(*found.groups()) if (found := _STAMP.match(note)) else None


def stamp_of(row: Cells) -> Stamp | None:
    """Return the stamp of a row that is as `tune` wrote it. Any other row is a person's, and always stays."""
    stamp = stamp_in(note := row.get(NOTE, ""))
    unedited = stamp and stamp.content in (None, _content(row | {NOTE: _STAMP.sub("", note, count=1)}))
    return stamp if unedited else None


def _content(row: Cells) -> str:
    """Hash a row, less what a spreadsheet changes by itself: letter case, and how numbers are written."""

    def plain(cell: str) -> str:
        with suppress(ValueError):
            return repr(float(cell.replace(",", ".")))
        return fold(cell)

    return digest(sorted((fold(column), plain(cell)) for column, cell in row.items() if cell.strip()))[:8]


@dataclass
class _CsvRecord:
    cells: list[str]
    text: str
    row: Cells | None = None  # The header, its repeats and empty lines have none.


class EditableTable:
    """Holds the text of the table of a rule in `section`. Making it raises InputError."""

    def __init__(self, name: str, text: str, section: str) -> None:
        self.name, self.section = name, section
        report = Report()
        parser = table_parser(name, text, section, Vocabulary({}, builtin_catalog()), report)
        parser.check_layout()
        report.raise_any()
        sheet = parser.sheet
        lines = io.StringIO(text, newline="").readlines()
        self._title, lines = "".join(lines[: sheet.header_line - 1]), lines[sheet.header_line - 1 :]
        self._separator = sheet.separator
        self._newline = lines[0][len(lines[0].rstrip("\r\n")) :] or "\n"
        names = {index: ":".join(each).removesuffix(":is") for each, index in parser.headings.items()}
        self._columns = [names.get(index, "") for index in range(len(sheet.header))]
        self._records = list(self._read(sheet, lines))
        self._first = self.rows

    @property
    def rows(self) -> list[Cells]:
        return [record.row for record in self._records if record.row is not None]

    @property
    def text(self) -> str:
        *earlier, last = (record.text for record in self._records)
        ended = (each if each.endswith(("\r", "\n")) else each + self._newline for each in earlier)
        return "".join([self._title, *ended, last])

    def change(self, since: list[Cells] | None = None) -> TableChange:
        """Return what changed since it had those rows, or else since it was read."""
        earlier = self._first if since is None else since
        before, now = ({frozenset(row.items()) for row in rows} for rows in (earlier, self.rows))
        added = tuple(row for row in self.rows if frozenset(row.items()) not in before)
        return TableChange(self.name, added, tuple(r for r in earlier if frozenset(r.items()) not in now))

    def tests(self, row: Cells) -> frozenset[tuple[str, str]]:
        return frozenset((name, fold(cell)) for name, cell in row.items() if self._filler(name))

    def effects(self, row: Cells) -> Cells:
        return {name: cell for name, cell in row.items() if self._is_effect(name)}

    def remove(self, unwanted: Callable[[Cells], bool]) -> None:
        self._records = [record for record in self._records if record.row is None or not unwanted(record.row)]

    def add(self, row: Cells) -> None:
        for column in row:
            if column not in self._columns:
                self._widen(column)
        cells = [row.get(column, self._filler(column)) for column in self._columns]
        self._records.append(_CsvRecord(cells, self._line(cells), row))

    def rule(self, ruleset: Ruleset) -> Rule:
        """Return the rule that reads it, as the loader would make it. Raises InputError."""
        report, vocabulary = Report(), Vocabulary(ruleset.context, ruleset.catalog)
        parser = table_parser(self.name, self.text, self.section, vocabulary, report)
        table = parser.table()
        report.raise_any()
        id, effect = f"tuned-{self.section}", "options" if self.section == "options" else "table"
        return Rule(id, self.name, 1, effect, table=table, row_settings=parser.row_settings)

    def is_read_by(self, rule: Rule) -> bool:
        return rule.table is not None and os.path.realpath(rule.table.file) == os.path.realpath(self.name)

    def _is_effect(self, column: str) -> bool:
        if self.section == "options":
            return is_options_heading(column) and not is_heading(column)
        return column in (("backend",) if self.section == "backends" else RANK_EFFECTS)

    def _filler(self, column: str) -> str:
        return "" if column in ("", NOTE) or self._is_effect(column) else WILDCARD

    def _read(self, sheet: Sheet, lines: list[str]) -> Iterator[_CsvRecord]:
        reader, start = csv.reader(lines, delimiter=self._separator, skipinitialspace=True), 0
        row_lines = set(sheet.lines)
        for cells in reader:
            line = sheet.header_line + start
            row = self._row(cells) if line in row_lines else None
            yield _CsvRecord(cells, "".join(lines[start : reader.line_num]), row)
            start = reader.line_num

    def _row(self, cells: list[str]) -> Cells:
        named = zip(self._columns, map(str.strip, cells), strict=False)
        return {column: cell for column, cell in named if cell != self._filler(column)}

    def _widen(self, column: str) -> None:
        """A new fact goes in front of the effects and the note, if they end the header."""
        width = position = len(self._columns)
        while self._filler(column) and position and not self._filler(self._columns[position - 1]):
            position -= 1
        if self.section == "options" and self._columns[position - 1] == NOTE:
            position -= 1
        self._columns.insert(position, column)
        for record in self._records:
            if "".join(record.cells).strip():
                record.cells = (record.cells + [""] * width)[:width]
                record.cells.insert(position, column if record.row is None else self._filler(column))
                record.text = self._line(record.cells)

    def _line(self, cells: list[str]) -> str:
        line = io.StringIO()
        csv.writer(line, delimiter=self._separator).writerow(cells)  # Its own line end quotes CR and LF.
        return line.getvalue().removesuffix("\r\n") + self._newline


Tables = Mapping[str, EditableTable]  # The keys are their sections.


def with_tables(policy: Policy, tables: Tables) -> Policy:
    """Let each table stand in for its file. One that no rule reads gets a rule, in front."""
    ruleset = ruleset_of(policy)
    for section, table in tables.items():
        if any(map(table.is_read_by, ruleset.rules)):
            ruleset = _changing_tables(ruleset, partial(_reading, table, table.rule(ruleset)))
        else:
            first: dict[str, Any] = {section: (table.rule(ruleset), *getattr(ruleset, section))}
            ruleset = replace(ruleset, **first)
    return Policy(ruleset, context_of(policy))


def without_rows_of(machine: str, policy: Policy) -> Policy:
    """Take out all that `tune` has found on this kind of machine, in whichever table it now stands."""
    return Policy(_changing_tables(ruleset_of(policy), partial(_without, machine)), context_of(policy))


def _changing_tables(ruleset: Ruleset, change: Callable[[Rule], Rule]) -> Ruleset:
    sections: dict[str, Any] = {name: tuple(map(change, getattr(ruleset, name))) for name in _SECTIONS}
    return replace(ruleset, **sections)


def _reading(table: EditableTable, own: Rule, rule: Rule) -> Rule:
    return replace(rule, table=own.table, row_settings=own.row_settings) if table.is_read_by(rule) else rule


def _without(machine: str, rule: Rule) -> Rule:
    if (table := rule.table) is None:
        return rule
    keep = [stamp is None or stamp.machine != machine for stamp in map(stamp_in, table.notes)]
    columns = tuple(replace(each, cells=tuple(compress(each.cells, keep))) for each in table.columns)
    by_row = table.effects, table.values, table.notes, table.lines
    rest: list[Any] = [tuple(compress(each, keep)) for each in by_row]
    settings = rule.row_settings and tuple(compress(rule.row_settings, keep))
    return replace(rule, table=Table(table.file, columns, *rest), row_settings=settings)
