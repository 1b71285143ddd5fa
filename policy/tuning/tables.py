"""The folder of tuned tables: editing them as text, and deciding with rows that are not yet saved.

What is not added or removed stays as its owner saved it.
"""

from __future__ import annotations

import csv
import io
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ..engine import limits
from ..engine.errors import InputError, bad_input
from ..engine.kinds import fold
from ..engine.policy import Policy, context_of, ruleset_of
from ..engine.rules import Rule
from ..engine.table import Table
from ..language.cached import builtin_catalog
from ..language.documents import Report
from ..language.option_tables import is_options_heading, table_parser
from ..language.sheets import Sheet
from ..language.tables import NOTE, RANK_EFFECTS, WILDCARD, is_heading
from ..language.vocabulary import Vocabulary
from ..storage.files import read_text, reading, reason, require_regular, save
from ..storage.inputs import allow_update
from ..storage.locks import locked
from .report import TableChange

Cells = dict[str, str]
"""A row, by column. A fact that it leaves out matches anything."""

RULES_FILE = "rules.yaml"

_HEADERS = {
    "backends": "device.arch:prefix,model.signature,backend,note\n",
    "devices": "ep.name,device.type,model.digest,prefer,deny,note\n",
    "options": "ep.name,device.type,model.digest,session.intra_op_num_threads,note\n",
}
_EFFECTS = {"backends": ("backend",), "devices": RANK_EFFECTS, "options": ()}
_READ_IN = {"backends": ("backends",), "devices": ("devices", "variants"), "options": ("options",)}
_STAMP = re.compile(r"ortpolicy tune (\d{4}-\d\d-\d\dT[\d:.]+Z) (\w{8})/(\w{8})/(\w{8})\b")


class Stamp(NamedTuple):
    """How `tune` knows its own rows; one without a stamp in its note is never touched.

    It holds the time of the run, and hashes of the kind of machine, its software, and what was asked.
    """

    time: str
    machine: str
    software: str
    job: str

    def __str__(self) -> str:
        return f"ortpolicy tune {self.time} {self.machine}/{self.software}/{self.job}"


def stamp_of(row: Cells) -> Stamp | None:
    found = _STAMP.match(row.get(NOTE, ""))
    return Stamp(*found.groups()) if found else None


@dataclass
class _CsvRecord:
    cells: list[str]
    text: str
    row: Cells | None = None  # None for the header, its repeats, and empty lines


class EditableTable:
    """The text of the table of a rule in `section`."""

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
        *ended, last = (record.text for record in self._records)
        return (
            self._title + "".join(t if t.endswith(("\r", "\n")) else t + self._newline for t in ended) + last
        )

    def change(self, since: list[Cells] | None = None) -> TableChange:
        """Since it had those rows, or else since it was read."""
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

    def rule(self, policy: Policy) -> Rule:
        """The rule that reads it, as the loader would make it. Raises InputError."""
        report, ruleset = Report(), ruleset_of(policy)
        parser = table_parser(
            self.name, self.text, self.section, Vocabulary(ruleset.context, ruleset.catalog), report
        )
        effect = "options" if self.section == "options" else "table"
        rule = Rule(
            f"tuned-{self.section}",
            self.name,
            1,
            effect,
            table=parser.table(),
            row_settings=parser.row_settings,
        )
        report.raise_any()
        return rule

    def is_read_by(self, rule: Rule) -> bool:
        return rule.table is not None and os.path.realpath(rule.table.file) == os.path.realpath(self.name)

    def _is_effect(self, column: str) -> bool:
        if self.section == "options":
            return is_options_heading(column) and not is_heading(column)
        return column in _EFFECTS[self.section]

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
        csv.writer(line, delimiter=self._separator).writerow(cells)  # its own line end quotes CR and LF
        return line.getvalue().removesuffix("\r\n") + self._newline


Tables = Mapping[str, EditableTable]  # by section


class TunedFolder:
    """What `--out` names: the three tables, and the rule file that reads them."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def has_tables(self) -> bool:
        return any(_exists(self._table(section)) for section in _HEADERS)

    def read(self) -> Tables:
        """A table that is absent or empty has only a header."""
        tables = {}
        for section, header in _HEADERS.items():
            text = ""
            if _exists(path := self._table(section)):
                require_regular(path)
                text = read_text(path, limits.TABLE_BYTES)
            tables[section] = EditableTable(str(path), text if text.strip() else header, section)
        return tables

    @contextmanager
    def editing(self, *, write: bool) -> Iterator[Tables]:
        """The tables, to be written after the block: all or none. Other runs wait meanwhile."""
        if not write:
            yield self.read()
            return
        with self.locked():
            tables = self.read()
            yield tables
            self._write(tables)

    @contextmanager
    def locked(self) -> Iterator[None]:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with locked(self.path / ".lock"):
                yield
        except OSError as error:
            help = "`--out` names a folder for the tables"
            raise bad_input(f"cannot write to `{self.path}`: {reason(error)}", help) from None

    def rules(self, sections: Iterable[str] = _HEADERS, name: str = "tuned") -> str:
        """The YAML that reads the tables, for a rule file in the working directory."""
        lines = []
        for section in sections:
            path = self._table(section).as_posix()
            quoted = path if re.fullmatch(r"[\w./][\w./-]*", path) else json.dumps(path, ensure_ascii=False)
            lines += [f"{section}:", f"  - id: {name}-{section}", f"    table: {quoted}"]
        return "\n".join(lines)

    def lacking_rules(self, policy: Policy, tables: Tables) -> str | None:
        return self.rules(section for section, table in tables.items() if not _reads(policy, table)) or None

    def _table(self, section: str) -> Path:
        return self.path / f"{section}.csv"

    def _write(self, tables: Tables) -> None:
        replaced: dict[Path, bytes] = {}
        try:
            for section, table in tables.items():
                path = self._table(section)
                old = path.read_bytes() if path.exists() else b""
                change = table.change()
                if change.added or change.removed or not old.strip():
                    allow_update(path)
                    save(path, table.text.encode(json.detect_encoding(old)))
                    replaced[path] = old
            if not _exists(path := self.path / RULES_FILE):  # one that is there may have been edited
                save(path, rule_file("tuned").encode())
        except BaseException:
            for path, old in replaced.items():
                with suppress(OSError, InputError):
                    save(path, old) if old else path.unlink()
            raise


def rule_file(name: str) -> str:
    """The text of a rule file that reads the tables beside it, by rules whose ids start with `name`."""
    comment = "# Reads what `ortpolicy tune` measured. Give it before your own policy, or `builtin:default`."
    return f"{comment}\nversion: 1\n{TunedFolder(Path()).rules(name=name)}\n"


def with_tables(policy: Policy, tables: Tables) -> Policy:
    """Each table stands in for its file. One that no rule reads gets a rule, in front."""
    sections: dict[str, tuple[Rule, ...]] = {}
    for name, table in tables.items():
        own = table.rule(policy)
        for section in _READ_IN[name]:
            sections[section] = tuple(
                replace(rule, table=own.table, row_settings=own.row_settings)
                if table.is_read_by(rule)
                else rule
                for rule in getattr(ruleset_of(policy), section)
            )
        if not _reads(policy, table):
            sections[name] = (own, *sections[name])
    return _with_rules(policy, sections)


def without_rows_of(machine: str, policy: Policy) -> Policy:
    """Less all that `tune` has found on this kind of machine, in whichever table it now stands."""
    sections = {
        section: tuple(_without(machine, rule) for rule in getattr(ruleset_of(policy), section))
        for sections in _READ_IN.values()
        for section in sections
    }
    return _with_rules(policy, sections)


def _reads(policy: Policy, table: EditableTable) -> bool:
    rules = (rule for section in _READ_IN[table.section] for rule in getattr(ruleset_of(policy), section))
    return any(map(table.is_read_by, rules))


def _with_rules(policy: Policy, sections: dict[str, tuple[Rule, ...]]) -> Policy:
    return Policy(replace(ruleset_of(policy), **sections), context_of(policy))  # type: ignore[arg-type]  # sections only


def _without(machine: str, rule: Rule) -> Rule:
    if (table := rule.table) is None:
        return rule
    stamps = (stamp_of({NOTE: note}) for note in table.notes)
    kept = [row for row, stamp in enumerate(stamps) if stamp is None or stamp.machine != machine]
    columns = tuple(replace(each, cells=tuple(each.cells[row] for row in kept)) for each in table.columns)
    effects, values, notes = (
        tuple(each[row] for row in kept) for each in (table.effects, table.values, table.notes)
    )
    return replace(
        rule,
        table=Table(table.file, columns, effects, values, notes, tuple(table.lines[row] for row in kept)),
        row_settings=rule.row_settings and tuple(rule.row_settings[row] for row in kept),
    )


def _exists(path: Path) -> bool:
    """Raises InputError for a folder that cannot be searched, whose tables are not absent."""
    with reading(path), suppress(FileNotFoundError, NotADirectoryError):
        return bool(path.lstat())
    return False
