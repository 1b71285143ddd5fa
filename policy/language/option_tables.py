"""Read the tables of `options` rules, whose effect columns are option keys."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

from ..engine import limits
from ..engine.catalog import Catalog, Option
from ..engine.errors import Diagnostic, bad_input, suggest
from ..engine.kinds import fold
from ..engine.rules import Setting
from ..engine.settings import FREE_DIMENSIONS, Key, session_kind
from .documents import Document, Report
from .option_rules import OPTION_KEYS, SESSION_KEYS, OptionsParser
from .places import Span
from .policy_spec import GuardSpec, OptionsRuleSpec, ProbeSpec
from .sheets import Sheet
from .specs import validate
from .tables import RANK_EFFECTS, WILDCARD, TableParser, is_heading, whole_number
from .vocabulary import Vocabulary

_MAPS = ("config", "run_options", "env", "hints")  # A dot in one of their keys is part of the key.
_FIELDS = {
    "session": SESSION_KEYS,
    "probe": tuple(ProbeSpec.model_fields),
    "guard": tuple(GuardSpec.model_fields),
}
_FORMATTED = re.compile(r"[1-9]\d{0,2}([,\s']\d{3})+(\.\d+)?|[1-9]\d{0,2}(\.\d{3}){2,}|\d([.,]\d+)?E\+\d\d")

_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")
_FRACTIONS = (("min_node_share",), ("guard", "tolerance"), ("probe", "timeout"))
_TYPED = {"true": True, "false": False, "null": None, "~": None}


def is_options_heading(cell: str) -> bool:
    """Tell a cell of an options table's header from any other."""
    return is_heading(cell) or _is_option(cell)


def option_key(heading: str, catalog: Catalog = Catalog()) -> Key:  # noqa: B008 (It is immutable.)
    """Return the key that a column sets, such as `("config", "session.use_env_allocators")`.

    A header that was put in capitals as a whole has lost the case of its keys. They get it back from the
    catalog and from ONNX Runtime's conventions. Raises InputError if those cannot tell.
    """
    section, *rest = key = _key(heading)
    if heading.strip().startswith(section) or len(key) <= (2 if section in _FIELDS else 1):
        return key
    spellings = {fold(name): name for name, _ in _provider_options(catalog)}
    if section == "env":
        return section, rest[0].upper()
    if section in ("config", "run_options"):  # A key may end in a provider option's name.
        return section, ".".join(spellings.get(word, word) for word in fold(rest[0]).split("."))
    if section == "provider_options" and fold(rest[0]) in spellings:
        return section, spellings[fold(rest[0])], *map(str.upper, rest[1:])  # OpenVINO wants capitals.
    help = f"write `{section}` in lower case, and the key exactly as it is spelt"
    raise bad_input(f"the case of the column `{heading}` matters", help)


def _provider_options(catalog: Catalog) -> Iterator[tuple[str, Option]]:
    for ep in catalog.eps:
        yield from (*ep.form(False).options.items(), *ep.form(True).options.items())


def _key(heading: str) -> Key:
    section, _, rest = (part.strip() for part in heading.partition("."))
    section = fold(section)
    if section == "with_devices":
        raise bad_input("a table cannot set `with_devices`", "give it a rule of its own")
    if not rest and section in (*_MAPS, "session", "provider_options"):
        raise bad_input(f"the column `{heading}` names no key", f"write `{section}.KEY`")
    if not rest:
        return (section,)
    if section in _MAPS:
        return section, rest
    if section == "provider_options":
        if not all(names := [name.strip() for name in rest.split(".")]):
            raise bad_input(f"the column `{heading}` has an empty key")
        if len(names) > limits.NESTING:
            raise bad_input(f"the column nests deeper than the limit of {limits.NESTING} levels")
        return section, *names
    field, _, name = rest.partition(".")
    field, fields = fold(field), _FIELDS.get(section, ())
    if field not in fields or (name and field != FREE_DIMENSIONS):
        known = [f"{section}.{each}" for each in fields] or [section]
        raise bad_input(f"unknown column `{heading}`", suggest(heading, known))
    return (section, field, name) if name else (section, field)


def _is_option(cell: str) -> bool:
    name = fold(cell)
    return name.partition(".")[0].strip() in OPTION_KEYS and not name.endswith((".csv", ".xlsx"))


class OptionsTableParser(TableParser):
    """Read the table of an `options` rule. After `table()`, `row_settings` holds what each row sets."""

    def __init__(
        self, name: str, text: str, vocabulary: Vocabulary, report: Report, folder: str = ""
    ) -> None:
        super().__init__(name, text, "options", vocabulary, report, is_options_heading)
        self._options = OptionsParser(vocabulary, folder)
        self._effects = OPTION_KEYS
        self._keys: dict[str, Key] = {}
        self._types = {name: option.type for name, option in _provider_options(vocabulary.catalog)}

    def _check_effects(self) -> None:
        """A row may fill any number of options, but no column may set a part of another."""
        for (outer, one), (inner, other) in pairwise(sorted(self._keys.items(), key=lambda each: each[1])):
            if other[: len(one)] == one:
                message = f"the column `{inner}` sets a part of the column `{outer}`"
                self._fail(self.sheet.header_line, None, message, "keep one of them")

    def _effect(self, cell: str) -> str | None:
        if fold(cell) in RANK_EFFECTS:
            help = "use it in a `devices` or `variants` rule"
            raise bad_input(f"an `options` table cannot `{fold(cell)}`", help)
        if not _is_option(cell):
            return None
        name = ".".join(key := option_key(cell, self._vocabulary.catalog))
        self._keys[name] = key
        return name

    def _effects_help(self) -> str:
        return "option keys, such as `session.intra_op_num_threads`"

    def _has_effect(self, cells: list[str], facts_filled: int) -> bool:
        return any(cells) or facts_filled > 1  # A row may set nothing.

    def _outcomes(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        sheet = self.sheet
        indexes = {self._keys[name]: index for name, index in self.effects.items()}
        read: dict[tuple[str, ...], tuple[Setting, ...]] = {}
        rows = []
        columns = map(sheet.column, indexes.values())
        for line, cells in zip(sheet.lines, zip(*columns, strict=True), strict=True):
            if cells not in read:
                read[cells] = self._settings(_Row(sheet, line, indexes, self._report), cells)
            rows.append(tuple(replace(setting, line=line) for setting in read[cells]))
        self.row_settings = tuple(rows)
        return ("options",) * len(rows), ("",) * len(rows)

    def _settings(self, row: _Row, cells: tuple[str, ...]) -> tuple[Setting, ...]:
        for key, cell in zip(row.indexes, cells, strict=True):
            with self._blaming(row.line, row.indexes[key]):
                self._check_number(cell)
                if cell:
                    row.put(key, _value(self._plain(key, cell)))
        validate(OptionsRuleSpec, row.root)
        return self._options.settings(row.root)

    def _plain(self, key: Key, cell: str) -> str:
        """Undo a spreadsheet's formatting of a number, or refuse it: an EP reads only the first digits."""
        expected = self._expected(key)
        if expected in ("integer", "size") and (whole := whole_number(cell)) != cell:
            return whole
        if not _FORMATTED.fullmatch(cell):
            if expected in ("text", "file", "folder"):
                return cell
            if expected == "number":
                return cell.replace(",", ".")
            if expected is not None or not _DECIMAL_COMMA.fullmatch(cell):
                return whole_number(cell)
            if self.sheet.separator == ",":  # It is then a list, such as `0,1`.
                return cell
        help = f"write it plainly, as in 2000000 or 0.25; if it is text, write `'{cell}'`"
        raise bad_input(f"`{cell}` looks like a number that a spreadsheet has formatted", help)

    def _expected(self, key: Key) -> str | None:
        """Return an option's type in the catalog's words, or None for an option that the catalog lacks."""
        if key[0] == "provider_options":
            return self._types.get(key[1])
        if key in _FRACTIONS:
            return "number"
        if key[0] in ("config", "run_options"):  # The session's own entries are mostly counts and switches.
            return "integer" if key[1].startswith("session.") and "affinities" not in key[1] else None
        kind = session_kind(key) if key[0] == "session" else None
        return "text" if key[0] in ("env", "hints") or (kind and kind.parse is str) else "integer"


class _Row(Document):
    """A row is held as the `options` rule that would say the same, so that one parser reads both."""

    def __init__(self, sheet: Sheet, line: int, indexes: dict[Key, int], report: Report) -> None:
        super().__init__(sheet.name, '{"id": "row"}', report)
        self.indexes, self._sheet, self.line = indexes, sheet, line
        self.spans = {key: ((line, index, 0),) * 2 for key, index in indexes.items()}

    def put(self, key: Key, value: Any) -> None:
        holder = self.data
        for name in key[:-1]:
            if not isinstance(holder := holder.setdefault(name, {}), dict):
                return  # The header is wrong, and `table` says so.
        holder[key[-1]] = value

    def diagnostic(self, span: Span | None, message: str, help: str | None = None) -> Diagnostic:
        return self._sheet.diagnostic(self.line, span[1] if span else None, message, help)


def _value(cell: str) -> Any:
    """Return what the same text means in a rule file. A spreadsheet writes `TRUE`."""
    if cell == WILDCARD:
        raise bad_input(f"`{WILDCARD}` is no value for an option", "leave the cell blank to set nothing")
    if not cell.startswith(("[", "{", "'")):
        return _TYPED.get(cell.lower(), cell)
    document = Document("", cell, report := Report())
    report.raise_any()
    if max(document.size.values, document.size.characters) > 2 * len(cell):
        raise bad_input("a cell cannot use YAML's aliases")
    return document.data


def table_parser(
    name: str, text: str, section: str, vocabulary: Vocabulary, report: Report, folder: str = ""
) -> TableParser:
    """Return the parser for the table of a rule in this section. Its relative paths start from `folder`."""
    if section == "options":
        return OptionsTableParser(name, text, vocabulary, report, folder)
    return TableParser(name, text, section, vocabulary, report)
