"""The records of one start are put together here, and one word says how it ended."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Literal, NamedTuple

from ..engine.plan import candidate_id
from ..engine.text import counted
from .live import Process
from .records import Mismatch, Record, Setback, timestamp

WINDOW = 1000  # A start is given up once so many others have begun behind it.

Trouble = Literal["fallback", "moved", "failed", "crashed", "hung"]
Outcome = Literal["ok", "decided", "starting", "reloaded", "warned", "unchecked", Trouble]
HEALTHY = ("ok", "decided", "starting", "reloaded", "idle")

_OPENING, _CLOSING = ("decision", "attempt"), ("applied", "failed", "moved")
_LONGEST_BUILD = timedelta(hours=1)  # TensorRT takes many minutes over a large model.


@dataclass(frozen=True)
class PlanSummary:
    """This is a plan in brief. With no `plan_id`, nothing is eligible."""

    plan_id: str | None
    ep: str | None
    device: str | None
    variant: str | None
    backend: str | None
    text: str

    @property
    def target(self) -> tuple[str | None, str | None]:
        return self.ep, self.device

    @property
    def identity(self) -> tuple[str | None, ...]:
        """This says which candidate it is, whatever its options."""
        return self.ep, self.device, self.variant, self.backend


class Start(NamedTuple):
    """This holds the records of one start, or of one later move. Any other record stands by itself."""

    number: int
    folder: Path
    records: list[Record]

    @property
    def finished(self) -> bool:
        return self.records[-1].event not in _OPENING or self.records[-1].decided_only

    def outcome(self, processes: Iterable[Process] = ()) -> Outcome:
        """Say how it ended. The folder's processes tell a build that is going on from a crash."""
        last = self.records[-1]
        if last.event == "failed" or (last.event == "decision" and last.ep is None):
            return "failed"
        if not self.finished:
            if not any(_wrote(each, last) for each in processes if each.alive):
                return "crashed"
            return "starting" if last.time > timestamp(datetime.now(UTC) - _LONGEST_BUILD) else "hung"
        if last.degraded and last.event in _CLOSING:
            return "moved" if last.event == "moved" else "fallback"
        if last.unchecked or last.warnings:
            return "unchecked" if last.unchecked else "warned"
        return "decided" if last.decided_only else "reloaded" if last.event == "moved" else "ok"

    def reasons(self, outcome: Outcome) -> Iterator[str]:
        """Say what went wrong: the plans that gave no session or were left, and then any warning."""
        last = self.records[-1]
        yield from (f"{each.outcome} {where(each)}: {each.error}" for each in last.setbacks if each.error)
        if last.evidence and (seen := ", ".join(_evidence(last.evidence))):
            yield f"the guard saw: {seen}"
        if outcome == "failed" and not last.setbacks:
            yield last.error or where(last)
        elif outcome in ("starting", "hung"):
            yield f"process {last.pid} is still building the session"
        elif outcome == "crashed":
            stage = "began to build this plan" if last.event == "attempt" else "decided"
            yield f"process {last.pid} {stage}, wrote no more, and is not seen running"
        if last.unchecked:
            yield f"its answers are not checked: {last.unchecked}"
        errors = tuple(each.error for each in last.setbacks if each.error)  # The warnings begin with these.
        yield from (each for each in last.warnings if not each.endswith(errors))


class Grouper:
    """A grouper takes records in order, and holds the starts that have not ended, by their `run`."""

    def __init__(self) -> None:
        self.open: dict[str, Start] = {}
        self._numbers = count()

    def add(self, folder: Path, record: Record) -> list[Start]:
        """Return the starts that this record ends, or that are now given up."""
        is_step = record.event in _OPENING or record.event in _CLOSING
        ended = []
        if not (is_step and (start := self.open.get(record.run))):
            start = Start(next(self._numbers), folder, [])
            while (oldest := self.oldest()) and start.number - oldest.number >= WINDOW:
                ended.append(self.open.pop(oldest.records[0].run))
        start.records.append(record)
        if not start.finished:
            self.open[record.run] = start
            return ended
        if is_step:
            self.open.pop(record.run, None)
        return [*ended, start]

    def oldest(self) -> Start | None:
        return next(iter(self.open.values()), None)


def in_order(records: Iterable[tuple[Path, Record]]) -> Iterator[Start]:
    """Yield the starts in the order in which they began."""
    grouper = Grouper()
    ended: list[Start] = []
    for folder, record in records:
        for start in grouper.add(folder, record):
            heapq.heappush(ended, start)
        while ended and not ((oldest := grouper.oldest()) and oldest.number < ended[0].number):
            yield heapq.heappop(ended)
    yield from sorted([*ended, *grouper.open.values()])


def summary(plan: Record | Setback) -> PlanSummary:
    return _summary(plan.plan_id, plan.ep, plan.device, plan.variant, plan.backend, where(plan))


_summary = lru_cache(maxsize=4096)(PlanSummary)  # Hosts of a kind share their plans.


def where(plan: Record | Setback) -> str:
    return str(candidate_id(plan)) if plan.ep else "nothing is eligible"


def _wrote(process: Process, record: Record) -> bool:
    """A restarted container has the same process id. A live file begins just after the first decision."""
    in_time = process.started <= record.time or record.event == "decision"
    return in_time and (process.host, process.pid) == (record.host, record.pid)


def _evidence(seen: Mismatch) -> Iterator[str]:
    if seen.call is not None:
        yield f"call {seen.call}"
    if seen.output is not None:
        yield f"output `{seen.output}`"
    if seen.error is not None:
        yield f"error {seen.error:.3g}"
    if seen.tolerance is not None:
        yield f"tolerance {seen.tolerance:g}"
    if seen.served:
        yield f"{counted(seen.served, 'answer')} since the last check"
    for name, shape in seen.shapes.items():
        yield f"input `{name}` of shape {'x'.join(map(str, shape)) or '()'}"
