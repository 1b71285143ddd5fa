"""Logs are read and searched line by line, in little memory, with no lock and no write."""

from __future__ import annotations

import heapq
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from fnmatch import fnmatchcase
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from ..engine.errors import InputError, bad_input
from ..engine.kinds import ep_key, fold
from ..engine.limits import AUDIT_RECORD_BYTES
from ..storage.files import open_regular, reading
from .chain import Seal, bare, is_torn, seal_of
from .records import Event, Record, timestamp
from .writer import LOG_FILE

_BATCH = 2**16  # A file is closed after so many bytes, since a fleet has very many.

_parse = TypeAdapter(Record).validator.validate_json

_AGO = re.compile(r"(\d{1,6})\s*([mhdw])", re.ASCII)
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_SHORTEST_HASH = 8
_READ_AHEAD = 2**25  # The folders that are merged share so many bytes.

OnDamage = Callable[[str], None]


class LogLine(NamedTuple):
    """`record` is None if the line is damaged, or `unfinished`: cut short at the very end of the log."""

    path: Path
    number: int
    text: bytes
    seal: Seal | None
    record: Record | None
    unfinished: bool = False

    @property
    def place(self) -> str:
        return f"{self.path}:{self.number}"


@dataclass(slots=True)
class Bookmark:
    """A bookmark says how far one file has been read."""

    start: bytes = b""  # The file's first bytes change when it is pruned.
    offset: int = 0
    lines: int = 0
    seq: int = 0
    again: bool = False  # What follows the offset may have been read before.


Bookmarks = dict[str, Bookmark]  # Each goes by its file's name.


def log_files(folder: Path) -> list[Path]:
    """List every `*.jsonl` in order, even if hidden or in capitals, since a query would read it too."""
    with reading(folder):
        if not folder.is_dir():
            help = f"give the folder that holds it, `{folder.parent}`" if folder.is_file() else None
            raise bad_input(f"there is no folder `{folder}`", help)
        return sorted(path for path in folder.iterdir() if path.name.lower().endswith(".jsonl"))


def read_log(folder: Path, batch: int = _BATCH, bookmarks: Bookmarks | None = None) -> Iterator[LogLine]:
    """Yield every line that is not blank, behind the bookmarks. What is pruned meanwhile may be left out."""
    paths, bookmarks = log_files(folder), {} if bookmarks is None else bookmarks
    for gone in bookmarks.keys() - {path.name for path in paths}:
        del bookmarks[gone]
    for path in paths:
        hidden, bookmark = path.name.startswith("."), bookmarks.setdefault(path.name, Bookmark())
        for number, raw in _raw_lines(path, batch, bookmark):
            text = bare(raw)
            if not text or (hidden and not text.startswith(b"{")):  # The hidden `._NAME` of macOS is no log.
                continue
            if seal := seal_of(text):
                # A file that was pruned never begins with the first record, so that is a new log's.
                is_new_log = number == seal.seq == 1 and not _at_the_end(raw)
                if bookmark.again and seal.seq <= bookmark.seq and not is_new_log:
                    continue
                bookmark.seq = seal.seq
            unfinished = path is paths[-1] and _at_the_end(raw) and is_torn(raw)
            yield LogLine(
                path, number, text, seal, _record(text) if seal and seal.intact else None, unfinished
            )


def _record(text: bytes) -> Record | None:
    try:
        record: Record = _parse(text, strict=True)
    except ValidationError:
        return None
    return record


def _raw_lines(path: Path, batch: int, bookmark: Bookmark) -> Iterator[tuple[int, bytes]]:
    """Yield each line's number and bytes. One over the limit comes in pieces, which are no records."""
    while True:
        lines, size = [], 0
        try:
            with open_regular(path) as file:
                known, bookmark.start = bookmark.start, file.read(256)
                if not bookmark.start.startswith(known):
                    bookmark.lines, bookmark.offset, bookmark.again = 0, 0, True
                file.seek(bookmark.offset)
                while size < batch and (raw := file.readline(AUDIT_RECORD_BYTES + 8)):
                    lines.append(raw)
                    size += len(raw)
                    if _at_the_end(raw):  # A writer may be adding the rest of this line.
                        break
        except InputError:
            if _is_gone(path):
                return
            raise
        for raw in lines:
            yield bookmark.lines + 1, raw
            if _at_the_end(raw):
                bookmark.again = True
                return
            bookmark.lines, bookmark.offset = bookmark.lines + 1, bookmark.offset + len(raw)
        if size < batch:
            return


def _is_gone(path: Path) -> bool:
    with reading(path.parent):
        return path.name not in os.listdir(path.parent)  # noqa: PTH208 (names only)


def _at_the_end(raw: bytes) -> bool:
    return not raw.endswith(b"\n") and len(raw) <= AUDIT_RECORD_BYTES


class FoundRecord(NamedTuple):
    folder: Path
    record: Record
    text: bytes


@dataclass(frozen=True)
class Query:
    """A record matches if it has one of each field's values. Text is folded, and EPs are keys."""

    hosts: tuple[str, ...] = ()
    services: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    eps: tuple[str, ...] = ()
    rules: tuple[str, ...] = ()
    since: str | None = None
    until: str | None = None
    degraded: bool = False
    decision_id: str = ""  # Its first digits are enough.

    def has_service(self, host: str, service: str | None) -> bool:
        return (not self.hosts or _named(host, self.hosts)) and (
            not self.services or _named(service or "", self.services)
        )

    def is_recent(self, time: str) -> bool:
        return self.since is None or time >= self.since

    def has_model_name(self, name: str) -> bool:
        return not self.models or _named(name, self.models) or _named(f"{name}.onnx", self.models)

    def has_subject(self, record: Event) -> bool:
        """Test the host, service and model. A notice that names no model concerns them all."""
        return self.has_service(record.host, record.service) and (not record.model or self._has_model(record))

    def matches(self, record: Record, *, troubled: bool = False) -> bool:
        return (
            self.has_service(record.host, record.service)
            and self._has_model(record)
            and record.decision_id.startswith(self.decision_id)
            and (not self.rules or any(_named(rule, self.rules) for rule in record.rules))
            and (not self.eps or ep_key(record.ep or "") in self.eps)
            and self.is_recent(record.time)
            and (self.until is None or record.time <= self.until)
            and (not self.degraded or troubled or _is_degraded(record))
        )

    def _has_model(self, record: Event) -> bool:
        if self.has_model_name(record.model):
            return True
        starts = tuple(model for model in self.models if len(model) >= _SHORTEST_HASH)
        return any(each and each.startswith(starts) for each in (record.model_sha256, record.model_digest))


def find(folders: Sequence[Path], query: Query, on_damage: OnDamage) -> Iterator[FoundRecord]:
    """Yield the matching records, by time. `on_damage` hears the place of each line that is left out."""
    require_log(logs := distinct(folders))
    batch = min(_BATCH, _READ_AHEAD // len(logs) + 1)
    merged = heapq.merge(*(readable(log, on_damage, batch) for log in logs), key=attrgetter("record.time"))
    return (found for found in merged if query.matches(found.record))


def is_audit_folder(path: Path) -> bool:
    with reading(path):
        return path.is_dir() and any(LOG_FILE.fullmatch(file.name) for file in path.iterdir())


def ignore(_problem: object) -> None:
    """A second reading reports no problem, since the first has."""


def distinct(folders: Sequence[Path]) -> list[Path]:
    return list({os.path.realpath(folder): folder for folder in folders}.values())


def require_log(folders: Sequence[Path]) -> None:
    """Raise InputError unless all are folders, and one holds a log. A new host's may still be empty."""
    if not sum(len(log_files(folder)) for folder in folders):
        first = folders[0]
        help = f"for the folders in it, give `{first / '*'}`" if any(first.glob("*/*.jsonl")) else None
        raise bad_input(f"there is no audit log in `{first}`", help)


def readable(folder: Path, on_damage: OnDamage, batch: int = _BATCH) -> Iterator[FoundRecord]:
    for line in read_log(folder, batch):
        if line.record is not None:
            yield FoundRecord(folder, line.record, line.text)
        elif not line.unfinished:
            on_damage(line.place)


def moment(text: str, *, end: bool = False) -> str:
    """Read an ISO date or time, which is UTC unless it says otherwise, or an age such as `7d`.

    With `end`, a date stands for the end of that day.
    """
    typed = text.strip().upper()
    try:
        if ago := _AGO.fullmatch(fold(text)):
            return timestamp(datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: int(ago[1])}))
        if len(typed) <= len("2027-01-31"):
            parsed = datetime.combine(date.fromisoformat(typed), time.max if end else time.min)
        else:
            parsed = datetime.fromisoformat(typed)
        return timestamp(parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        help = "write `2026-01-31`, `2026-01-31T09:30+01:00`, or an age such as `90m`, `12h`, `7d` or `2w`"
        raise bad_input(f"`{text}` is not a time", help) from None


def _is_degraded(record: Record) -> bool:
    is_complaint = record.event in ("refused", "policy_failed", "ungoverned")
    return bool(record.degraded or record.warnings or record.unchecked or is_complaint)


def _named(name: str, patterns: Iterable[str]) -> bool:
    name = fold(name)
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)
