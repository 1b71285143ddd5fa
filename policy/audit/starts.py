"""A start is one try at giving a model its session, or at moving it. One word says how it ended."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from ..engine.plan import candidate_id
from ..engine.text import counted
from .live import Process
from .reader import FoundRecord
from .records import Event, InputHashes, Mismatch, Setback, ago

WINDOW = 1000  # A start is given up once so many others have begun behind it.

Trouble = Literal["fallback", "moved", "failed", "crashed", "hung"]
Outcome = Literal["ok", "decided", "starting", "reloaded", "warned", "unchecked", Trouble]
HEALTHY = ("ok", "decided", "starting", "reloaded", "idle")

_TROUBLES = get_args(Trouble)
_OPENING, _CLOSING = ("decision", "attempt"), ("applied", "failed", "moved")
_LONGEST_BUILD = timedelta(hours=1)  # TensorRT takes many minutes over a large model.


@dataclass(frozen=True)
class PlanSummary:
    """A summary names a plan and where it runs. With no `plan_id`, nothing is eligible."""

    plan_id: str | None
    ep: str | None
    device: str | None
    variant: str | None
    backend: str | None
    text: str

    @property
    def target(self) -> tuple[str | None, str | None]:
        return self.ep, self.device


class Use(NamedTuple):
    """A use is one way in which a service runs a model. Another context or worker may rightly differ.

    `asked` holds the context, the pins and the calling package. It leaves out the providers, since a program
    often asks for whichever are there, and a loss must show.
    """

    host: str
    service: str
    model: str
    worker: int | None
    asked: tuple[object, ...]

    @staticmethod
    def of(record: Event) -> Use:
        request = record.request
        pins = request.ep, request.device, request.variant, request.backend
        asked = frozenset(request.context.items()), pins, record.package
        return Use(record.host, record.service or "", record.model, request.worker, asked)


@dataclass(slots=True)
class Start:
    """A start is known by its last record. Its decision can be made again from `inputs`, in `folder`."""

    folder: Path
    inputs: InputHashes | None
    record: Event
    outcome: Outcome

    @staticmethod
    def of(steps: Sequence[FoundRecord], processes: Callable[[Path], Iterable[Process]]) -> Start:
        """Sum up a group of records. The folder's processes tell a build that is going on from a crash."""
        folder, last, _ = steps[-1]
        outcome: Outcome
        if last.event == "failed" or (last.event == "decision" and last.ep is None):
            outcome = "failed"
        elif _is_open(last) and not any(each.alive and each.wrote(last) for each in processes(folder)):
            outcome = "crashed"
        elif _is_open(last):
            outcome = "starting" if last.time > ago(_LONGEST_BUILD) else "hung"
        elif last.degraded and last.event in _CLOSING:
            outcome = "moved" if last.event == "moved" else "fallback"
        elif last.unchecked or last.warnings:
            outcome = "unchecked" if last.unchecked else "warned"
        else:
            outcome = "decided" if last.decided_only else "reloaded" if last.event == "moved" else "ok"
        return Start(folder, steps[0].record.inputs, last, outcome)

    @property
    def trouble(self) -> Outcome | None:
        """Return the outcome if the winning plan is not in use."""
        return self.outcome if self.outcome in _TROUBLES else None

    @property
    def plan(self) -> PlanSummary | None:
        """Return the plan in use, unless there is no session."""
        return None if self.outcome in ("failed", "crashed", "hung", "starting") else summary(self.record)

    @property
    def wanted(self) -> PlanSummary | None:
        """Return the plan that gave trouble."""
        if self.outcome in ("fallback", "moved") and (setbacks := self.record.setbacks):
            return summary(setbacks[0 if self.outcome == "fallback" else -1])
        return summary(self.record) if self.trouble and self.record.ep and not self.plan else None

    def reasons(self) -> Iterator[str]:
        """Say what went wrong: the plans that gave no session or were left, and then any warning."""
        last = self.record
        yield from (f"{each.outcome} {where(each)}: {each.error}" for each in last.setbacks if each.error)
        if last.evidence and (seen := ", ".join(_evidence(last.evidence))):
            yield f"the guard saw: {seen}"
        if self.outcome == "failed" and not last.setbacks:
            yield last.error or where(last)
        elif self.outcome in ("starting", "hung"):
            yield f"process {last.pid} is still building the session"
        elif self.outcome == "crashed":
            stage = "began to build this plan" if last.event == "attempt" else "decided"
            yield f"process {last.pid} {stage}, wrote no more, and is not seen running"
        if last.unchecked:
            yield f"its answers are not checked: {last.unchecked}"
        errors = tuple(each.error for each in last.setbacks if each.error)  # The warnings begin with these.
        yield from (each for each in last.warnings if not each.endswith(errors))


def grouped(records: Iterable[FoundRecord]) -> Iterator[list[FoundRecord]]:
    """Yield the records of each start together, in the order in which they began. Any other stands alone."""
    waiting: deque[list[FoundRecord]] = deque()
    unfinished: dict[str, list[FoundRecord]] = {}
    for found in records:
        record = found.record
        steps = unfinished.pop(record.run, []) if record.event in (*_OPENING, *_CLOSING) else []
        if not steps:
            waiting.append(steps)
        steps.append(found)
        if _is_open(record):
            unfinished[record.run] = steps
        while waiting and (len(waiting) > WINDOW or not _is_open(waiting[0][-1].record)):
            if _is_open(last := waiting[0][-1].record):
                del unfinished[last.run]
            yield waiting.popleft()
    yield from waiting


def summary(plan: Event | Setback) -> PlanSummary:
    return summary_of(plan.plan_id, plan.ep, plan.device, plan.variant, plan.backend)


@lru_cache(maxsize=4096)  # Hosts of a kind share their plans.
def summary_of(plan_id: str | None, *name: str | None) -> PlanSummary:
    ep, device, variant, backend = name or [None] * 4
    plan = PlanSummary(plan_id, ep, device, variant, backend, "nothing is eligible")
    return replace(plan, text=str(candidate_id(plan))) if ep else plan


def where(plan: Event | Setback) -> str:
    return summary(plan).text


def _is_open(record: Event) -> bool:
    return record.event in _OPENING and not record.decided_only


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
