"""A tuned folder holds three tables, and the rule file that reads them.

The folders of several machines can be merged, which needs neither ONNX Runtime nor the policy.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ..engine import limits
from ..engine.errors import InputError, bad_input
from ..engine.policy import Policy, ruleset_of
from ..language.documents import Document, Report
from ..language.tables import NOTE
from ..storage.files import read_text, reading, reason, require_regular, save
from ..storage.inputs import allow_update
from ..storage.locks import locked
from .report import Merged, show_options
from .tables import Cells, EditableTable, Tables, stamp_of

DEFAULT_RULES = "builtin:default"

_HEADERS = {
    "backends": "device.arch:prefix,model.signature,backend,note\n",
    "devices": "ep.name,device.type,model.digest,prefer,deny,note\n",
    "options": "ep.name,device.type,model.digest,session.intra_op_num_threads,note\n",
}
_SIBLING = re.compile(r"\ba sibling of 0x([0-9a-f]{64})\b")
# This finds the list of `models` rules, and how its items are indented.
_MODELS = re.compile(r"^models:.*\n(?=(?:\s*#.*\n|\s*\n)*( *)-)", re.MULTILINE)


def sibling_note(digest: str) -> str:
    """Return what the note of a row says if it needs a `models` rule, so that a merge knows that too."""
    return f"a sibling of 0x{digest}"


@dataclass(frozen=True)
class TunedFolder:
    """Reads and writes the folder at `path`. The ids of its rules start with `name`.

    A new rule file includes the default rules only `with_default`, since they would outrank a policy behind
    it that does without them.
    """

    path: Path
    name: str = "tuned"
    with_default: bool = True

    @property
    def rule_file(self) -> Path:
        return self.path / "rules.yaml"

    @property
    def siblings_id(self) -> str:
        """Return what the ids of its `models` rules start with."""
        return f"{self.name}-siblings"

    def lacks_default(self) -> bool:
        """Tell whether it has a rule file that does not include the default rules."""
        text = _text(self.rule_file)
        return bool(text) and not re.search(rf"^[^#\n]*{DEFAULT_RULES}", text, re.MULTILINE)

    def read(self) -> Tables:
        """Return the tables. One that is absent or empty has only a header."""
        paths = self._paths()
        return {
            name: EditableTable(str(path), _text(path) or _HEADERS[name], name)
            for name, path in paths.items()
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
        sections = [name for name, table in tables.items() if not any(map(table.is_read_by, rules))]
        lines = list(self._table_rules(self.path, sections))
        own_file = os.path.realpath(self.rule_file)
        if not any(os.path.realpath(rule.file) == own_file for rule in rules):
            ids = {rule.id for rule in rules}
            needed = [f"  - {text}" for id, text in self._models_rules(tables).items() if id not in ids]
            lines += ["models:", *needed] if needed else []
        return "\n".join(lines) or None

    def _paths(self) -> dict[str, Path]:
        return {section: self.path / f"{section}.csv" for section in _HEADERS}

    def _table_rules(self, folder: Path, sections: Iterable[str]) -> Iterator[str]:
        for section in sections:
            path = (folder / f"{section}.csv").as_posix()
            quoted = path if re.fullmatch(r"[\w./][\w./-]*", path) else json.dumps(path, ensure_ascii=False)
            yield f"{section}:\n  - id: {self.name}-{section}\n    table: {quoted}"

    def _models_rules(self, tables: Tables) -> Mapping[str, str]:
        """Return the rules that the rows need, by id."""
        digests = _SIBLING.findall("\n".join(row.get(NOTE, "") for row in tables["devices"].rows))
        named = {f"{self.siblings_id}-{digest[:8]}": digest for digest in digests}
        return {
            id: f"{{id: {id}, when: {{model.digest: 0x{digest}}}, variants_from: siblings}}"
            for id, digest in named.items()
        }

    def _rule_text(self, tables: Tables) -> str:
        """Return the rule file's text. One that is there may have been edited, so it only gains rules."""
        if not (text := _text(self.rule_file)):
            text = "# Reads what `ortpolicy tune` measured. Give it before your own policy.\nversion: 1\n"
            text += f"include: [{DEFAULT_RULES}]\n" * self.with_default
            text += "\n".join(self._table_rules(Path(), _HEADERS)) + "\n"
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
        texts = {Path(table.name): table.text for table in tables.values()}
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


def merge(sources: Sequence[Path], out: Path, *, write: bool = True) -> Merged:
    """Merge folders into `out`. Of two runs on one model and kind of machine, the later one stays."""
    folders = list(map(TunedFolder, sources))
    for each in folders:
        if not any(map(_exists, each._paths().values())):
            message = f"`{each.path}` is not a folder with `backends.csv`, `devices.csv` or `options.csv`"
            raise bad_input(message, "name what `--out` was on each machine")
    others = [each.read() for each in folders]
    folder = TunedFolder(out, with_default=not any(each.lacks_default() for each in folders))
    with folder.editing(write=write) as tables:
        every = (table for each in (tables, *others) for table in each.values())
        outdated, warnings = _outdated(row for table in every for row in table.rows), list[str]()
        for section, table in tables.items():
            table.remove(outdated)
            fresh = [row for each in others for row in each[section].rows if not outdated(row)]
            warnings += _absorb(table, fresh)
    changes = tuple(table.change() for table in tables.values())
    rule = folder.lacking_rules(tables) or ""
    return Merged(
        version=1, kind="merged", tables=changes, written=write, rule=rule, warnings=tuple(warnings)
    )


def _outdated(rows: Iterable[Cells]) -> Callable[[Cells], bool]:
    """Return a test for rows that a later run replaces. A table may hold old copies of others' rows."""
    stamps = sorted(filter(None, map(stamp_of, rows)), key=lambda each: each.time)
    latest = {(each.machine, each.job): each.time for each in stamps}
    # A fault stays on record for the machines that still have the software that it was found in.
    latest_on = {(each.machine, each.job, each.software): each.time for each in stamps}

    def outdated(row: Cells) -> bool:
        if (own := stamp_of(row)) is None:
            return False
        job = own.machine, own.job
        return own.time < (latest_on[*job, own.software] if "deny" in row else latest[job])

    return outdated


def _absorb(table: EditableTable, rows: Sequence[Cells]) -> Iterator[str]:
    """Add the rows. Where two test the same and differ in effect, a person's stands, else the later one."""
    held: dict[object, Cells] = {}
    for row in table.rows:
        held.setdefault(_slot(table, row), row)
    for row in rows:
        other = held.setdefault(slot := _slot(table, row), row)
        if other is row:
            table.add(row)
        elif other != row:
            theirs, mine = stamp_of(other), stamp_of(row)
            if theirs and (mine is None or mine.time > theirs.time):
                table.remove(other.__eq__)
                table.add(row)
                held[slot] = row
            if _effect(table, row) != _effect(table, other):
                tests = ", ".join(f"{name} {cell}" for name, cell in sorted(table.tests(row)))
                effects = " and ".join(f"`{_effect(table, each)}`" for each in (other, row))
                yield f"rows for {tests} say {effects}; `{_effect(table, held[slot])}` is kept"


def _slot(table: EditableTable, row: Cells) -> object:
    """A `deny` holds wherever it stands, so it competes with no row of another effect."""
    return table.tests(row), "deny" in row


def _effect(table: EditableTable, row: Cells) -> str:
    """Return a row's effect without its reason."""
    effects = {name: cell.lower() for name, cell in sorted(table.effects(row).items())}
    return show_options(effects) if table.section == "options" else effects.get("backend") or min(effects)


def _exists(path: Path) -> bool:
    """Raise InputError for a folder that cannot be searched, since its tables need not be absent."""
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
