"""Finding records in several folders, and putting those of one `apply` together."""

from __future__ import annotations

import heapq
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from ..engine.errors import bad_input
from ..engine.inventory import Inventory, targets_of
from ..engine.kinds import ep_key, fold
from ..storage.files import reading
from .inputs import Archive, distrusting
from .reader import BATCH, log_files, read_log
from .records import InputHashes, Record, timestamp
from .writer import LOG_FILE

CLOSING = ("applied", "failed", "moved")  # the events that end an attempt
WINDOW = 1000  # an `apply` counts as unfinished once so many others have begun behind it

_AGO = re.compile(r"(\d{1,6})\s*([mhdw])", re.ASCII)
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_SHORTEST_HASH = 8
_READ_AHEAD = 2**25  # bytes, over all the folders that are merged

OnDamage = Callable[[str], None]


class FoundRecord(NamedTuple):
    folder: Path
    record: Record
    text: bytes


@dataclass(frozen=True)
class Query:
    """A record matches if it has one of each field's values. Text is folded, and EPs are keys."""

    hosts: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    eps: tuple[str, ...] = ()
    rules: tuple[str, ...] = ()
    since: str | None = None
    until: str | None = None
    degraded: bool = False
    decision_id: str = ""  # its start

    def concerns(self, record: Record) -> bool:
        """The tests that come out the same for all records of one `apply`."""
        return (
            record.decision_id.startswith(self.decision_id)
            and (not self.hosts or _named(record.host, self.hosts))
            and (not self.rules or any(_named(rule, self.rules) for rule in record.rules))
        )

    def matches(self, record: Record, *, troubled: bool = False) -> bool:
        return (
            self.concerns(record)
            and (not self.models or self._has_model(record))
            and (not self.eps or ep_key(record.ep or "") in self.eps)
            and (self.since is None or record.time >= self.since)
            and (self.until is None or record.time <= self.until)
            and (not self.degraded or troubled or _is_degraded(record))
        )

    def _has_model(self, record: Record) -> bool:
        starts = tuple(model for model in self.models if len(model) >= _SHORTEST_HASH)
        hashed = any(each and each.startswith(starts) for each in (record.model_sha256, record.model_digest))
        return hashed or _named(record.model, self.models) or _named(f"{record.model}.onnx", self.models)


class ApplyRecords(NamedTuple):
    """The records of one `apply` in order, or those of a later move of its guard."""

    records: list[Record]

    @property
    def finished(self) -> bool:
        return self.records[-1].event in CLOSING or self.records[-1].decided_only

    def matches(self, query: Query) -> bool:
        # What went wrong is known only at the end, but belongs to the plans before it too.
        troubled = not self.finished or _is_degraded(self.records[-1])
        return any(query.matches(record, troubled=troubled) for record in self.records)


def find(folders: Sequence[Path], query: Query, on_damage: OnDamage) -> Iterator[FoundRecord]:
    """The matching records, by time. `on_damage` hears the place of each line that is left out."""
    return (found for found in _merged(folders, on_damage) if query.matches(found.record))


def find_applies(folders: Sequence[Path], query: Query, on_damage: OnDamage) -> Iterator[ApplyRecords]:
    """Each `apply` that has a matching record, in the order in which they began."""
    records = (found.record for found in _merged(folders, on_damage) if query.concerns(found.record))
    return (run for run in _grouped(records) if run.matches(query))


def is_audit_folder(path: Path) -> bool:
    with reading(path):
        return path.is_dir() and any(LOG_FILE.fullmatch(file.name) for file in path.iterdir())


def latest_inventories(folders: Sequence[Path], on_damage: OnDamage) -> Iterator[tuple[str, Inventory]]:
    """Each host by name, with the inventory of its latest decision in any of the folders."""
    latest: dict[str, tuple[str, Path, InputHashes, str, str]] = {}
    require_log(folders)
    for folder in distinct(folders):
        for _, record, _ in readable(folder, on_damage):
            if record.inputs and record.time >= latest.get(record.host, [""])[0]:
                origin = record.decision_id, record.ortpolicy_version
                latest[record.host] = record.time, folder, record.inputs, *origin
    archive = Archive()
    for host, (_, folder, inputs, decision_id, release) in sorted(latest.items()):
        with distrusting(decision_id, release):
            inventory = archive.inventory(folder, inputs)
            targets_of(inventory)
        yield host, inventory


def distinct(folders: Sequence[Path]) -> list[Path]:
    return list({os.path.realpath(folder): folder for folder in folders}.values())


def require_log(folders: Sequence[Path]) -> None:
    """Raises InputError unless all are folders, and one holds a log. A new host's may still be empty."""
    if not sum(len(log_files(folder)) for folder in folders):
        first = folders[0]
        help = f"for the folders in it, give `{first / '*'}`" if any(first.glob("*/*.jsonl")) else None
        raise bad_input(f"there is no audit log in `{first}`", help)


def readable(folder: Path, on_damage: OnDamage, batch: int = BATCH) -> Iterator[FoundRecord]:
    for line in read_log(folder, batch):
        if line.record is not None:
            yield FoundRecord(folder, line.record, line.text)
        elif not line.unfinished:
            on_damage(line.place)


def moment(text: str, *, end: bool = False) -> str:
    """A timestamp from an ISO date or time, UTC unless it says otherwise, or from an age such as `7d`.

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


def _merged(folders: Sequence[Path], on_damage: OnDamage) -> Iterator[FoundRecord]:
    require_log(logs := distinct(folders))
    batch = min(BATCH, _READ_AHEAD // len(logs) + 1)
    return heapq.merge(
        *(readable(each, on_damage, batch) for each in logs), key=lambda found: found.record.time
    )


def _grouped(records: Iterable[Record]) -> Iterator[ApplyRecords]:
    waiting: deque[ApplyRecords] = deque()
    unfinished: dict[str, ApplyRecords] = {}
    for record in (each for each in records if each.event in ("decision", "attempt", *CLOSING)):
        if (group := unfinished.pop(record.run, None)) is None:
            waiting.append(group := ApplyRecords([]))
        group.records.append(record)
        if not group.finished:
            unfinished[record.run] = group
        while waiting and (len(waiting) > WINDOW or waiting[0].finished):
            if not (first := waiting.popleft()).finished:
                del unfinished[first.records[0].run]
            yield first
    yield from waiting


def _is_degraded(record: Record) -> bool:
    return bool(record.degraded or record.warnings)


def _named(name: str, patterns: Iterable[str]) -> bool:
    name = fold(name)
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)
