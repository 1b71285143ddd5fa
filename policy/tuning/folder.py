"""The folder of tuned tables with its rule file, and deciding with rows that are not yet saved."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ..engine import limits
from ..engine.errors import InputError, bad_input
from ..engine.policy import Policy, context_of, ruleset_of
from ..engine.rules import Rule
from ..engine.table import Table
from ..language.documents import Document, Report
from ..language.tables import NOTE
from ..storage.files import read_text, reading, reason, require_regular, save
from ..storage.inputs import allow_update
from ..storage.locks import locked
from .tables import EditableTable, Tables, stamp_in

RULES_FILE = "rules.yaml"
DEFAULT_RULES = "builtin:default"

_HEADERS = {
    "backends": "device.arch:prefix,model.signature,backend,note\n",
    "devices": "ep.name,device.type,model.digest,prefer,deny,note\n",
    "options": "ep.name,device.type,model.digest,session.intra_op_num_threads,note\n",
}
_READ_IN = {"backends": ("backends",), "devices": ("devices", "variants"), "options": ("options",)}
_SIBLING = re.compile(r"\ba sibling of 0x([0-9a-f]{64})\b")
_MODELS = re.compile(
    r"^models:.*\n(?=(?:\s*#.*\n|\s*\n)*( *)-)", re.MULTILINE
)  # and how its items are indented


def sibling_note(digest: str) -> str:
    """Return what the note of a row says if it needs a `models` rule, so that a merge knows that too."""
    return f"a sibling of 0x{digest}"


@dataclass(frozen=True)
class TunedFolder:
    """Three tables, and the rule file that reads them by rules whose ids start with `name`.

    A new rule file includes the default rules only `with_default`, since they would outrank a policy behind
    it that does without them.
    """

    path: Path
    name: str = "tuned"
    with_default: bool = True

    @property
    def rule_file(self) -> Path:
        return self.path / RULES_FILE

    @property
    def siblings_id(self) -> str:
        """Return what the ids of its `models` rules start with."""
        return f"{self.name}-siblings"

    def has_tables(self) -> bool:
        return any(_exists(self._table(section)) for section in _HEADERS)

    def lacks_default(self) -> bool:
        """Tell whether it has a rule file that does not include the default rules."""
        text = _text(self.rule_file)
        return bool(text) and not re.search(rf"^[^#\n]*{DEFAULT_RULES}", text, re.MULTILINE)

    def read(self) -> Tables:
        """A table that is absent or empty has only a header."""
        return {
            section: EditableTable(str(self._table(section)), _text(self._table(section)) or header, section)
            for section, header in _HEADERS.items()
        }

    @contextmanager
    def editing(self, *, write: bool) -> Iterator[Tables]:
        """Yield the tables, to be written after the block: all or none. Other runs wait meanwhile."""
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

    def lacking_rules(self, tables: Tables, policy: Policy | None = None) -> str | None:
        """Return the YAML that a rule file in the working directory needs to use the tables."""
        rules = ruleset_of(policy).rules if policy else ()
        sections = [name for name, table in tables.items() if not (policy and _reads(policy, table))]
        lines = [self._table_rules(sections)] if sections else []
        own_file = os.path.realpath(self.rule_file)
        if not any(os.path.realpath(rule.file) == own_file for rule in rules):
            ids = {rule.id for rule in rules}
            needed = [f"  - {text}" for id, text in self._models_rules(tables).items() if id not in ids]
            lines += ["models:", *needed] if needed else []
        return "\n".join(lines) or None

    def _table(self, section: str) -> Path:
        return self.path / f"{section}.csv"

    def _table_rules(self, sections: Iterable[str]) -> str:
        lines = []
        for section in sections:
            path = self._table(section).as_posix()
            quoted = path if re.fullmatch(r"[\w./][\w./-]*", path) else json.dumps(path, ensure_ascii=False)
            lines += [f"{section}:", f"  - id: {self.name}-{section}", f"    table: {quoted}"]
        return "\n".join(lines)

    def _models_rules(self, tables: Tables) -> Mapping[str, str]:
        """Return the rules that the rows need, by id."""
        digests = (
            found[1] for row in tables["devices"].rows if (found := _SIBLING.search(row.get(NOTE, "")))
        )
        named = {f"{self.siblings_id}-{digest[:8]}": digest for digest in digests}
        return {
            id: f"{{id: {id}, when: {{model.digest: 0x{digest}}}, variants_from: siblings}}"
            for id, digest in named.items()
        }

    def _rule_text(self, tables: Tables) -> str:
        """A rule file that is there may have been edited, so it only ever gains `models` rules."""
        if not (text := _text(self.rule_file)):
            text = "# Reads what `ortpolicy tune` measured. Give it before your own policy.\nversion: 1\n"
            text += f"include: [{DEFAULT_RULES}]\n" * self.with_default
            text += replace(self, path=Path())._table_rules(_HEADERS) + "\n"
        newline = "\r\n" if "\r\n" in text else "\n"
        for id, rule in self._models_rules(tables).items():
            if id in text:
                continue
            if found := _MODELS.search(text):
                text = f"{text[: found.end()]}{found[1]}- {rule}{newline}{text[found.end() :]}"
            else:
                text += newline * (not text.endswith("\n")) + f"models:{newline}  - {rule}{newline}"
            try:
                Document(str(self.rule_file), text, report := Report())
                report.raise_any()
            except InputError:
                help = f"add `{rule}` to its `models`, and run this again"
                raise bad_input(f"cannot add a rule to `{self.rule_file}`", help) from None
        return text

    def _write(self, tables: Tables) -> None:
        texts = {self._table(section): table.text for section, table in tables.items()}
        replaced: dict[Path, bytes] = {}
        try:
            for path, text in (texts | {self.rule_file: self._rule_text(tables)}).items():
                old = path.read_bytes() if path.exists() else b""
                if text != _text(path):
                    allow_update(path)
                    save(path, text.encode(json.detect_encoding(old)))
                    replaced[path] = old
        except BaseException:
            for path, old in replaced.items():
                with suppress(OSError, InputError):
                    save(path, old) if old else path.unlink()
            raise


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
    """Take out all that `tune` has found on this kind of machine, in whichever table it now stands."""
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
    stamps = map(stamp_in, table.notes)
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


def _text(path: Path) -> str:
    """A file that is absent or blank has no text."""
    if not _exists(path):
        return ""
    require_regular(path)
    text = read_text(path, limits.TABLE_BYTES)
    return text if text.strip() else ""
