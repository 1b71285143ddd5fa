"""A history says where one service has run one model, and what the calls cost there."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise

from ..engine.plan import CandidateId, candidate_id
from ..engine.text import counted
from ..sessions.usage import Usage
from .records import Event
from .starts import HEALTHY, PlanSummary, Start, summary

_RECENT = 3  # So many of the latest streaks in one place are kept, to find what changed last.
_MOST_STREAKS = 200  # A longer history is condensed while the log is still being read.


@dataclass(slots=True)
class Calls:
    """Calls are totalled in place, which is far quicker for a long log than adding up `Usage` values."""

    calls: int = 0
    errors: int = 0
    seconds: float = 0
    latency: dict[str, int] = field(default_factory=dict)

    @staticmethod
    def total(parts: Iterable[Calls | Usage]) -> Calls:
        whole = Calls()
        for part in parts:
            whole.add(part)
        return whole

    def add(self, other: Calls | Usage, times: int = 1) -> None:
        self.calls += times * other.calls
        self.errors += times * other.errors
        self.seconds += times * other.seconds
        latency = self.latency
        for bound, count in other.latency.items():
            latency[bound] = latency.get(bound, 0) + times * count


@dataclass(frozen=True, slots=True)
class UsageSummary:
    """A summary counts the calls of a period, those that failed included. The percentiles are right to 7%."""

    calls: int
    errors: int
    p50_ms: float | None
    p95_ms: float | None

    @staticmethod
    def of(calls: Calls | Usage) -> UsageSummary:
        percentile = Usage(latency=calls.latency).percentile_ms
        return UsageSummary(calls.calls, calls.errors, percentile(50), percentile(95))

    def __str__(self) -> str:
        latency = f", p50 {self.p50_ms:g} ms, p95 {self.p95_ms:g} ms" if self.p50_ms else ""
        return f"{counted(self.calls, 'call')}, {counted(self.errors, 'error')}{latency}"


@dataclass(slots=True)
class Streak(Start):
    """A streak is the latest of a row of starts that had one decision and came to the same end."""

    since: str
    starts: int = 1
    calls: Calls = field(default_factory=Calls)

    @property
    def place(self) -> CandidateId | None:
        return candidate_id(self.record) if self.plan else None

    @property
    def target(self) -> tuple[str | None, str | None] | None:
        return self.plan.target if self.plan else None

    @property
    def result(self) -> tuple[PlanSummary | None, str | None]:
        """Return the plan in use, and what is wrong, if anything is."""
        return self.plan, None if self.outcome in HEALTHY else self.outcome

    @property
    def footing(self) -> tuple[object, ...]:
        """Return all that bears on its calls. Streaks that differ in the policy alone have one footing."""
        return self.result, self.inputs and self.inputs.inventory, self.inputs and self.inputs.model


@dataclass(slots=True)
class History:
    """A history holds all that is known of one use.

    Attributes:
        began: The time of its first record.
        seen: When it last started or served.
        calls: All its calls, whether or not their streak is kept.
        troubles: The streaks whose sessions serve in spite of a trouble, by their decision and plan.
        held: One of those whose session still runs, whatever has started since.
        processes: The policy of each process that is alive, by the process's id.
    """

    began: str
    seen: str = ""
    streaks: list[Streak] = field(default_factory=list)
    calls: Calls = field(default_factory=Calls)
    troubles: dict[tuple[str, str | None], Streak] = field(default_factory=dict)
    held: Streak | None = None
    processes: dict[str, str] = field(default_factory=dict)

    def add(self, start: Start) -> None:
        record = start.record
        inputs = start.inputs or next((each.inputs for each in self._of_decision(record)), None)
        outcome = "ok" if start.outcome == "reloaded" else start.outcome
        new = Streak(start.folder, inputs, record, outcome, record.time)
        # A start that its guard later found at fault is no sign that the plan worked with those facts.
        if record.evidence and new.wanted and (left := self.find(record, new.wanted)) and not left.trouble:
            left.starts -= 1
            self.streaks = [each for each in self.streaks if each.starts]
        if record.event == "unchecked" and (known := self.find(record)) and known.trouble:
            known.record = replace(known.record, unchecked=record.unchecked)
            return
        if self.streaks and _repeats(new, last := self.streaks[-1]):
            new.since, new.starts, new.calls = self.streaks.pop().since, last.starts + 1, last.calls
        self.streaks.append(new)
        self.seen = max(self.seen, record.time)
        if new.outcome in ("fallback", "moved", "unchecked"):
            self.troubles[record.decision_id, record.plan_id] = new
        if len(self.streaks) > _MOST_STREAKS:
            self.condense()

    def find(self, record: Event, plan: PlanSummary | None = None) -> Streak | None:
        """Return the latest streak of a record's decision that ran on its plan, or on this one."""
        wanted = plan or summary(record)
        return next((each for each in self._of_decision(record) if each.plan == wanted), None)

    def condense(self) -> None:
        """Sort the streaks, and keep those that say where the model runs, since when, and where before."""
        kept: list[Streak] = []
        for _, alike in groupby(_credible(self.streaks), lambda each: (each.place, each.trouble)):
            kept += _telling(list(alike))
        sound = [(index, each.target) for index, each in enumerate(kept) if each.plan and not each.trouble]
        self.streaks = kept[max((index for index, target in sound if target != sound[-1][1]), default=0) :]

    def _of_decision(self, record: Event) -> Iterator[Streak]:
        return (each for each in reversed(self.streaks) if each.record.decision_id == record.decision_id)


def _repeats(new: Streak, last: Streak) -> bool:
    """Streaks of different folders stay apart, since those are not read in the order of time."""
    one, other = new.record, last.record
    is_same_plan = (one.decision_id, one.plan_id) == (other.decision_id, other.plan_id)
    is_same_end = (new.outcome, new.folder) == (last.outcome, last.folder)
    return is_same_plan and is_same_end and one.revision == other.revision


def _telling(streaks: Sequence[Streak]) -> Iterator[Streak]:
    """Yield the first, the latest few, and the two around the latest change of each part of the footing.

    One that stays takes over the calls of its neighbours with the same footing.
    """
    footings, positions = [each.footing for each in streaks], range(len(streaks))
    wanted = {0, *positions[-_RECENT:]}
    for values in zip(*footings, strict=True):
        wanted.update(max(((a, b) for a, b in pairwise(positions) if values[a] != values[b]), default=()))
    for _, group in groupby(positions, footings.__getitem__):
        alike = set(group)
        if kept := [streaks[at] for at in sorted(alike & wanted)]:
            kept[0].calls.add(Calls.total(streaks[at].calls for at in alike - wanted))
            yield from kept


def _credible(streaks: Iterable[Streak]) -> Iterator[Streak]:
    """Deciding on a plan again does not show that it works again."""
    failing = None
    for streak in sorted(streaks, key=lambda streak: streak.record.time):
        if not (streak.outcome == "decided" and failing and streak.target == failing.target):
            failing = streak.wanted
            yield streak
