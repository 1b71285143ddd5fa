"""Audit logs boiled down to where each host has run each model, and for how long."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple
from weakref import WeakValueDictionary

from ..engine.request import Request
from .history import PlanSummary, setbacks, summary, unfinished
from .records import InputHashes, Record
from .search import CLOSING, WINDOW

Trouble = Literal["fallback", "moved", "failed", "crashed"]

# A fleet repeats its texts and its requests, so each is kept once.
_shared = sys.intern
_requests: WeakValueDictionary[str, Request] = WeakValueDictionary()


class Usage(NamedTuple):
    """One way in which a host uses a model. Another context or worker may rightly run it elsewhere."""

    host: str
    model: str
    worker: int | None
    asked: str  # the context, the pins and the calling package


@dataclass(slots=True)
class Stay:
    """Starts of one decision, one after another, that came to the same end."""

    plan: PlanSummary | None  # None: there is no session
    trouble: Trouble | None
    wanted: PlanSummary | None  # the plan that gave the trouble
    reasons: tuple[str, ...]  # of the trouble, or else the start's warnings
    built: bool  # False: it was only decided
    first: str
    last: str
    starts: int
    decision_id: str
    policy_digest: str
    revision: str | None
    release: str
    # To make the decision again. There are no inputs if its record was pruned.
    folder: Path
    inputs: InputHashes | None
    request: Request

    @property
    def identity(self) -> tuple[str | None, ...] | None:
        return self.plan.identity if self.plan else None


def read_stays(folder: Path, records: Iterable[Record], at: str | None) -> dict[Usage, list[Stay]]:
    """What one folder knew at a time."""
    stays: dict[Usage, list[Stay]] = {}
    inputs: dict[str, InputHashes] = {}
    for record in _outcomes(records, at, inputs):
        own = stays.setdefault(_usage(record), [])
        stay = _stay(folder, record, inputs.get(record.decision_id))
        if record.evidence:
            _retract(own, stay)
        _add(own, stay)
    return stays


def condensed(stays: Iterable[Stay]) -> list[Stay]:
    """In order, less those that say nothing of where the model runs now, since when, and where before."""
    kept: list[Stay] = []
    for _, alike in groupby(_credible(stays), lambda stay: (stay.identity, stay.trouble)):
        first, *later = alike
        kept += [first, *later[-1:]]
    sound = [(index, stay.plan.target) for index, stay in enumerate(kept) if stay.plan and not stay.trouble]
    start = max((index for index, target in sound if target != sound[-1][1]), default=0)
    return kept[start:]


def _credible(stays: Iterable[Stay]) -> Iterator[Stay]:
    """Deciding on a plan again does not show that it works again."""
    failing = None
    for stay in sorted(stays, key=lambda stay: stay.last):
        if stay.built or not (failing and stay.plan and stay.plan.target == failing.target):
            failing = stay.wanted
            yield stay


def _outcomes(records: Iterable[Record], at: str | None, inputs: dict[str, InputHashes]) -> Iterator[Record]:
    """The last record of each start and of each move. It fills `inputs`, by decision."""
    waiting: dict[str, Record] = {}
    for record in (each for each in records if each.event in ("decision", "attempt", *CLOSING)):
        waiting.pop(record.run, None)  # what goes on after `at` had not crashed by then
        if at is not None and record.time > at:
            continue
        if record.inputs:
            inputs[record.decision_id] = record.inputs
        if record.event in CLOSING or record.decided_only:
            yield record
        else:
            waiting[record.run] = record
            if len(waiting) > WINDOW:
                yield waiting.pop(next(iter(waiting)))
    yield from waiting.values()


def _add(stays: list[Stay], new: Stay) -> None:
    last = stays[-1] if stays else None
    # A crash shows only later, so two that are added in a row may have had good starts between them.
    if last and new.trouble != "crashed" and _outcome(last) == _outcome(new):
        new.first, new.starts = stays.pop().first, last.starts + 1
    stays.append(new)


def _outcome(stay: Stay) -> tuple[object, ...]:
    return stay.decision_id, stay.plan, stay.trouble, stay.built


def _retract(stays: list[Stay], verdict: Stay) -> None:
    """A start that its guard later found at fault is no sign that the plan worked with those facts."""
    for index in reversed(range(len(stays))):
        if _outcome(stay := stays[index]) == (verdict.decision_id, verdict.wanted, None, True):
            stay.starts -= 1
            if not stay.starts:
                del stays[index]
            return


def _usage(record: Record) -> Usage:
    request = record.request
    asked = [sorted(request.context.items()), request.ep, request.device, request.variant, request.backend]
    # Not the program's providers: it often asks for whichever are there, and one that goes must show.
    package = request.caller and request.caller.package
    return Usage(_shared(record.host), _shared(record.model), request.worker, _shared(repr([asked, package])))


def _stay(folder: Path, record: Record, inputs: InputHashes | None) -> Stay:
    trouble, wanted, reasons = _trouble(record)
    return Stay(
        plan=None if trouble in ("failed", "crashed") else summary(record),
        trouble=trouble,
        wanted=wanted,
        reasons=tuple(map(_shared, reasons)),
        built=not record.decided_only,
        first=record.time,
        last=record.time,
        starts=1,
        decision_id=record.decision_id,
        policy_digest=_shared(record.policy_digest),
        revision=record.revision and _shared(record.revision),
        release=_shared(record.ortpolicy_version),
        folder=folder,
        inputs=inputs,
        request=_requests.setdefault(repr(record.request), record.request),
    )


def _trouble(record: Record) -> tuple[Trouble | None, PlanSummary | None, Iterable[str]]:
    if record.event == "moved":
        return "moved", summary(record.setbacks[-1]) if record.setbacks else None, setbacks(record)
    if record.ep is None:
        return "failed", None, ["nothing is eligible"]
    if record.event == "failed":
        return "failed", summary(record), list(setbacks(record)) or filter(None, [record.error])
    if record.event != "applied" and not record.decided_only:
        return "crashed", summary(record), [*setbacks(record), unfinished(record)]
    if record.degraded:
        return "fallback", summary(record.setbacks[0]) if record.setbacks else None, setbacks(record)
    return None, None, record.warnings
