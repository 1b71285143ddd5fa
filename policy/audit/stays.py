"""Stays say where each service has run each model, for how long, and at what cost."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, get_args
from weakref import WeakValueDictionary

from ..engine.request import Request
from .live import LiveModel
from .records import Event, InputHashes
from .starts import Outcome, PlanSummary, Start, Trouble, summary
from .tally import NOTHING, Tally

_TROUBLES = get_args(Trouble)
_RECENT = 3  # stays that are kept at the end of a row of alike ones, to find what changed last

# A fleet repeats its texts and its requests, so each is kept once.
_shared = sys.intern
_requests: WeakValueDictionary[str, Request] = WeakValueDictionary()


class Use(NamedTuple):
    """A use is one way in which a service runs a model. Another context or worker may rightly differ."""

    host: str
    service: str  # empty in the records of release 0.1.0
    model: str
    worker: int | None
    asked: str  # the context, the pins and the calling package

    @staticmethod
    def of(record: Event) -> Use:
        request = record.request
        asked = [
            sorted(request.context.items()),
            request.ep,
            request.device,
            request.variant,
            request.backend,
        ]
        # The providers are left out: a program often asks for whichever are there, and a loss must show.
        package = request.caller and request.caller.package
        host, service, model = map(_shared, (record.host, record.service or "", record.model))
        return Use(host, service, model, request.worker, _shared(repr([asked, package])))


@dataclass(slots=True)
class Stay:
    """A stay is a row of starts of one decision that came to the same end."""

    outcome: Outcome
    plan: PlanSummary | None  # None if there is no session
    wanted: PlanSummary | None  # the plan that gave trouble
    reasons: tuple[str, ...]
    first: str
    last: str
    decision_id: str
    policy_digest: str
    revision: str | None
    release: str
    # These make the decision again. There are no hashes of inputs if its record was pruned.
    folder: Path
    hashes: tuple[str, ...]
    request: Request
    starts: int = 1
    tally: Tally = NOTHING

    @staticmethod
    def of(start: Start, outcome: Outcome, inputs: InputHashes | None) -> Stay:
        record, wanted = start.records[-1], None
        if outcome in ("fallback", "moved") and record.setbacks:
            wanted = summary(record.setbacks[0 if outcome == "fallback" else -1])
        elif outcome in ("failed", "crashed", "hung") and record.ep:
            wanted = summary(record)
        return Stay(
            outcome="ok" if outcome == "reloaded" else outcome,
            plan=None if outcome in ("failed", "crashed", "hung", "starting") else summary(record),
            wanted=wanted,
            reasons=tuple(map(_shared, start.reasons(outcome))),
            first=record.time,
            last=record.time,
            decision_id=record.decision_id,
            policy_digest=_shared(record.policy_digest),
            revision=record.revision and _shared(record.revision),
            release=_shared(record.ortpolicy_version),
            folder=start.folder,
            hashes=tuple(map(_shared, vars(inputs).values())) if inputs else (),
            request=_requests.setdefault(repr(record.request), record.request),
        )

    @property
    def inputs(self) -> InputHashes | None:
        return InputHashes(*self.hashes) if self.hashes else None

    @property
    def trouble(self) -> Outcome | None:
        """This is the outcome if the winning plan is not in use."""
        return self.outcome if self.outcome in _TROUBLES else None

    @property
    def identity(self) -> tuple[str | None, ...] | None:
        return self.plan.identity if self.plan else None

    @property
    def key(self) -> tuple[str, str | None]:
        """A `usage` record names its stay by these."""
        return self.decision_id, self.plan.plan_id if self.plan else None


class Running(NamedTuple):
    """This process uses a model. `live` is None for one of the past."""

    process: str
    policy: str  # its revision, or else its digest
    live: LiveModel | None


@dataclass(slots=True)
class History:
    """A history is all that is known of one use.

    Attributes:
        began: The time of its first record.
        seen: When it last started or served.
        other_calls: The calls that belong to no stay that is kept.
        held: A stay in trouble whose session still runs, whatever has started since.
    """

    began: str
    seen: str = ""
    stays: list[Stay] = field(default_factory=list)
    other_calls: Tally = NOTHING
    running: tuple[Running, ...] = ()
    held: Stay | None = None

    @property
    def tally(self) -> Tally:
        return sum((stay.tally for stay in self.stays), self.other_calls)

    def add(self, new: Stay) -> None:
        last = self.stays[-1] if self.stays else None
        # A crash shows only later, so two that are added in a row may have had good starts between them.
        if last and new.outcome != "crashed" and (last.key, last.outcome) == (new.key, new.outcome):
            new.first, new.starts, new.tally = self.stays.pop().first, last.starts + 1, last.tally
        self.stays.append(new)
        self.seen = max(self.seen, new.last)

    def find(self, decision_id: str, plan_id: str | None) -> Stay | None:
        return next((stay for stay in reversed(self.stays) if stay.key == (decision_id, plan_id)), None)

    def count(self, record: Event, calls: Tally) -> None:
        if stay := self.find(record.decision_id, record.plan_id):
            stay.tally += calls
        else:
            self.other_calls += calls
        self.seen = max(self.seen, record.time)

    def retract(self, verdict: Stay) -> None:
        """A start that its guard later found at fault is no sign that the plan worked with those facts."""
        stay = self.find(verdict.decision_id, verdict.wanted.plan_id) if verdict.wanted else None
        if stay and not stay.trouble:
            stay.starts -= 1
            self._keep([each for each in self.stays if each.starts])

    def condense(self) -> None:
        """Drop the stays that say nothing of where the model runs now, since when, and where before."""
        kept: list[Stay] = []
        for _, alike in groupby(_credible(self.stays), lambda stay: (stay.identity, stay.trouble)):
            first, *later = alike
            kept += [first, *later[-_RECENT:]]
        sound = [
            (index, each.plan.target) for index, each in enumerate(kept) if each.plan and not each.trouble
        ]
        self._keep(kept[max((index for index, target in sound if target != sound[-1][1]), default=0) :])

    def copy(self) -> History:
        return replace(self, stays=list(map(replace, self.stays)))

    def join(self, other: History) -> None:
        """Take in what another folder knows of the same use."""
        self.began, self.seen = min(self.began, other.began), max(self.seen, other.seen)
        self.stays += other.stays
        self.other_calls += other.other_calls
        self.running += other.running
        self.held = self.held or other.held
        self.condense()

    def _keep(self, kept: list[Stay]) -> None:
        ids = set(map(id, kept))
        self.other_calls = sum((each.tally for each in self.stays if id(each) not in ids), self.other_calls)
        self.stays = kept


def _credible(stays: Iterable[Stay]) -> Iterator[Stay]:
    """Deciding on a plan again does not show that it works again, and nor does beginning to build it."""
    failing, any_yet = None, False
    for stay in sorted(stays, key=lambda stay: stay.last):
        repeats = stay.outcome == "decided" and failing and stay.plan and stay.plan.target == failing.target
        if not repeats and not (stay.outcome == "starting" and any_yet):
            failing, any_yet = stay.wanted, True
            yield stay
