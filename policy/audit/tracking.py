"""A tracker follows one folder, and keeps where each service has run each model and at what cost."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, cast, get_args
from weakref import WeakValueDictionary

from ..engine.request import Request
from ..sessions.usage import Usage
from .live import LiveModel, Process, read_live
from .reader import Bookmarks, OnDamage, Query, readable
from .records import Event, InputHashes, Record
from .starts import WINDOW, Grouper, Outcome, PlanSummary, Start, Trouble, summary
from .writer import read_unrecorded

NO_CALLS = Usage()

_RECENT = 3  # So many of the latest streaks in one place are kept, to find what changed last.
_MOST_STREAKS = 2 * WINDOW  # A longer history is condensed while the log is still being read.

_requests: WeakValueDictionary[str, Request] = WeakValueDictionary()  # A fleet repeats few requests.


class Use(NamedTuple):
    """A use is one way in which a service runs a model. Another context or worker may rightly differ.

    `asked` holds the context, the pins and the calling package. It leaves out the providers, since a program
    often asks for whichever are there, and a loss must show.
    """

    host: str
    service: str
    model: str
    worker: int | None
    asked: str

    @staticmethod
    def of(record: Event) -> Use:
        request = record.request
        pins = request.ep, request.device, request.variant, request.backend
        asked = repr([sorted(request.context.items()), pins, record.package])
        return Use(record.host, record.service or "", record.model, request.worker, asked)


@dataclass(slots=True)
class Streak:
    """A streak is a row of starts of one decision that came to the same end.

    Attributes:
        plan: The plan in use, unless there is no session.
        wanted: The plan that gave trouble.
        inputs: With `folder` and `request`, they make the decision again, unless its record was pruned.
    """

    outcome: Outcome
    plan: PlanSummary | None
    wanted: PlanSummary | None
    reasons: tuple[str, ...]
    first: str
    last: str
    decision_id: str
    policy_digest: str
    revision: str | None
    release: str
    folder: Path
    inputs: InputHashes | None
    request: Request
    starts: int = 1
    usage: Usage = NO_CALLS

    @staticmethod
    def of(start: Start, outcome: Outcome, inputs: InputHashes | None) -> Streak:
        record, wanted = start.records[-1], None
        if outcome in ("fallback", "moved") and record.setbacks:
            wanted = summary(record.setbacks[0 if outcome == "fallback" else -1])
        elif outcome in ("failed", "crashed", "hung") and record.ep:
            wanted = summary(record)
        return Streak(
            outcome="ok" if outcome == "reloaded" else outcome,
            plan=None if outcome in ("failed", "crashed", "hung", "starting") else summary(record),
            wanted=wanted,
            reasons=tuple(start.reasons(outcome)),
            first=record.time,
            last=record.time,
            decision_id=record.decision_id,
            policy_digest=record.policy_digest,
            revision=record.revision,
            release=record.ortpolicy_version,
            folder=start.folder,
            inputs=inputs,
            request=_requests.setdefault(repr(record.request), record.request),
        )

    @property
    def trouble(self) -> Outcome | None:
        """This is the outcome if the winning plan is not in use."""
        return self.outcome if self.outcome in get_args(Trouble) else None

    @property
    def identity(self) -> tuple[str | None, ...] | None:
        return self.plan.identity if self.plan else None

    @property
    def target(self) -> tuple[str | None, str | None] | None:
        return self.plan.target if self.plan else None

    @property
    def key(self) -> tuple[str, str | None]:
        """A `usage` record names its streak by these."""
        return self.decision_id, self.plan.plan_id if self.plan else None


class Running(NamedTuple):
    """This process uses a model, under a policy's revision or digest. One of the past has no `live`."""

    process: str
    policy: str
    live: LiveModel | None


@dataclass(slots=True)
class History:
    """A history is all that is known of one use.

    Attributes:
        began: The time of its first record.
        started: When its latest finished start began.
        seen: When it last started or served.
        other_calls: The calls that belong to no streak that is kept.
        held: A streak in trouble whose session still runs, whatever has started since.
        cut_short: The last records of processes that ended in the middle of a call.
    """

    began: str
    started: str = ""
    seen: str = ""
    streaks: list[Streak] = field(default_factory=list)
    other_calls: Usage = NO_CALLS
    running: tuple[Running, ...] = ()
    held: Streak | None = None
    cut_short: tuple[Event, ...] = ()

    @property
    def usage(self) -> Usage:
        return sum((streak.usage for streak in self.streaks), self.other_calls)

    def add(self, new: Streak) -> None:
        last = self.streaks[-1] if self.streaks else None
        # A crash shows only later, so two that are added in a row may have had good starts between them.
        if last and new.outcome != "crashed" and (last.key, last.outcome) == (new.key, new.outcome):
            new.first, new.starts, new.usage = self.streaks.pop().first, last.starts + 1, last.usage
        self.streaks.append(new)
        self.seen = max(self.seen, new.last)
        if len(self.streaks) > _MOST_STREAKS:
            self.condense()

    def find(self, decision_id: str, plan_id: str | None) -> Streak | None:
        return next((each for each in reversed(self.streaks) if each.key == (decision_id, plan_id)), None)

    def count(self, record: Event, calls: Usage) -> None:
        if streak := self.find(record.decision_id, record.plan_id):
            streak.usage += calls
        else:
            self.other_calls += calls
        self.seen = max(self.seen, record.time)
        if record.error:  # The latest sure death is kept, and the latest that may have been a stop.
            alike = [each for each in self.cut_short if each.degraded == record.degraded]
            others = [each for each in self.cut_short if each not in alike]
            self.cut_short = (*others, max([record, *alike], key=lambda each: each.time))

    def retract(self, verdict: Streak) -> None:
        """A start that its guard later found at fault is no sign that the plan worked with those facts."""
        streak = self.find(verdict.decision_id, verdict.wanted.plan_id) if verdict.wanted else None
        if streak and not streak.trouble:
            streak.starts -= 1
            self._keep([each for each in self.streaks if each.starts])

    def condense(self) -> None:
        """Drop the streaks that say nothing of where the model runs now, since when, and where before."""
        kept: list[Streak] = []
        for _, alike in groupby(_credible(self.streaks), lambda each: (each.identity, each.trouble)):
            first, *later = alike
            kept += [first, *later[-_RECENT:]]
        sound = [(index, each.target) for index, each in enumerate(kept) if each.plan and not each.trouble]
        self._keep(kept[max((index for index, target in sound if target != sound[-1][1]), default=0) :])

    def join(self, other: History) -> None:
        """Take in a copy of what is known elsewhere of the same use."""
        self.began, self.seen = min(self.began, other.began), max(self.seen, other.seen)
        self.started, self.held = max(self.started, other.started), self.held or other.held
        self.streaks += map(replace, other.streaks)
        self.other_calls += other.other_calls
        self.running += other.running
        self.cut_short += other.cut_short

    def _keep(self, kept: list[Streak]) -> None:
        ids = set(map(id, kept))
        self.other_calls = sum((each.usage for each in self.streaks if id(each) not in ids), self.other_calls)
        self.streaks = kept


def _credible(streaks: Iterable[Streak]) -> Iterator[Streak]:
    """Deciding on a plan again does not show that it works again, and nor does beginning to build it."""
    failing, any_yet = None, False
    for streak in sorted(streaks, key=lambda streak: streak.last):
        repeats = streak.outcome == "decided" and failing and streak.target == failing.target
        if not repeats and not (streak.outcome == "starting" and any_yet):
            failing, any_yet = streak.wanted, True
            yield streak


class Notice(NamedTuple):
    """A service said this under this policy. With `alive`, the process that said it still runs."""

    time: str
    message: str = ""
    policy_digest: str = ""
    revision: str | None = None
    alive: bool = False


@dataclass(slots=True)
class Service:
    """This is what is known of one service on one host.

    Attributes:
        notices: The latest of each event, for each model that it names.
        started: When it last built a session, or tried to.
        sound: When a process that reported no trouble last did so.
    """

    histories: dict[Use, History] = field(default_factory=dict)
    notices: dict[tuple[str, str], Notice] = field(default_factory=dict)
    started: str = ""
    sound: str = ""

    def history(self, use: Use, time: str) -> History:
        return self.histories.setdefault(use, History(time))

    def note(self, event: str, model: str, notice: Notice) -> None:
        known = self.notices.get((event, model), notice)
        self.notices[event, model] = max(known, notice, key=lambda each: (each.alive, each.time))


class Findings(defaultdict[tuple[str, str], Service]):
    """Findings are what some folders say of each service, by its host and its name."""

    def __init__(self, *parts: Findings) -> None:
        """Join copies of the parts."""
        super().__init__(Service)
        for name, other in (item for part in parts for item in part.items()):
            own = self[name]
            own.started, own.sound = max(own.started, other.started), max(own.sound, other.sound)
            for use, history in other.histories.items():
                own.history(use, history.began).join(history)
            for (event, model), notice in other.notices.items():
                own.note(event, model, notice)

    def of(self, source: Event | Process) -> Service:
        return self[source.host, source.service or ""]


class Tracker:
    """A tracker keeps what a folder's log has said, so that each look reads only what is new.

    The query's `until` is the time to look from, and calls are counted from its `since`.
    """

    def __init__(self, folder: Path, query: Query) -> None:
        self._folder, self._query = folder, query
        self._bookmarks: Bookmarks = {}
        self._grouper, self._found = Grouper(), Findings()
        self._inputs_by_decision: dict[str, InputHashes] = {}
        self._troubles: dict[tuple[Use, str, str | None], Streak] = {}
        self._complaints_by_process: dict[tuple[str, str | None, int], dict[str, Event]] = defaultdict(dict)
        # Calls are counted under one `run`, in a live file at first, then in both, and then in the log.
        self._only_live: dict[str, Event] = {}
        self._in_both: set[str] = set()
        self._lately_logged: deque[str] = deque(maxlen=WINDOW)

    def look(self, on_damage: OnDamage) -> Findings:
        """Read on, and return all that is known. It raises InputError, and may be called again after that."""
        is_wanted = self._query.has_service
        processes = [each for each in read_live(self._folder) if is_wanted(each.host, each.service)]
        self._take_live_calls(processes)
        for _, record, _ in readable(self._folder, on_damage, bookmarks=self._bookmarks):
            if self._query.has_subject(record):
                self._read(record)

        found = Findings(self._found)  # What follows holds only for now, so it goes into a copy.
        for start in self._grouper.open.values():
            self._add_start(found, start, processes)
        for event in self._only_live.values():
            self._add_calls(found, event)
        for process in processes:
            if process.alive and not self._is_later(process.time):  # Else `usage` records say who ran then.
                self._add_process(found.of(process), process)
        for gap in read_unrecorded(self._folder):
            if is_wanted(gap.host, gap.service) and not self._is_later(gap.time):
                found[gap.host, gap.service].note("unrecorded", gap.model, Notice(gap.time))
        return found

    def _is_later(self, time: str) -> bool:
        return self._query.until is not None and time > self._query.until

    def _take_live_calls(self, processes: list[Process]) -> None:
        events = {model.record.run: model.record for each in processes for model in each.models}
        self._in_both = self._in_both.union(self._lately_logged).intersection(events)
        for run, event in events.items():
            if run not in self._in_both and self._query.has_subject(event):
                # A count never falls, even if a killed process's last counters are gone at the next look.
                readings = event, self._only_live.get(run, event)
                self._only_live[run] = max(readings, key=lambda each: (each.usage or NO_CALLS).calls)

    def _read(self, record: Record) -> None:
        if record.event == "usage":
            self._lately_logged.append(record.run)
            if self._only_live.pop(record.run, None):
                self._in_both.add(record.run)
            self._add_calls(self._found, record)
        elif self._is_later(record.time):
            self._grouper.open.pop(record.run, None)  # What goes on later had not crashed by then.
        elif not record.decision_id:
            self._add_notice(record)
        else:
            if record.inputs:
                self._inputs_by_decision[record.decision_id] = record.inputs
            for start in self._grouper.add(self._folder, record):
                self._add_start(self._found, start, [] if start.finished else read_live(self._folder))

    def _add_notice(self, record: Record) -> None:
        complaints, process = self._complaints_by_process, _process(record)
        self._found.of(record).note(record.event, record.model, _notice(record))
        if record.event == "run":  # Its process ids may be those of the last run, as in a container.
            for other in [other for other in complaints if other[:2] == process[:2]]:
                del complaints[other]
        elif record.event == "policy_reloaded":
            complaints[process].pop("policy_failed", None)
        else:
            complaints[process][record.event] = record

    def _add_start(self, found: Findings, start: Start, processes: list[Process]) -> None:
        record = start.records[-1]
        service, use = found.of(record), Use.of(record)
        history = service.history(use, record.time)
        streak = Streak.of(start, start.outcome(processes), self._inputs_by_decision.get(record.decision_id))
        if record.evidence:
            history.retract(streak)
        if record.event == "unchecked" and (known := history.find(*streak.key)) and known.trouble:
            known.reasons = tuple(dict.fromkeys(known.reasons + streak.reasons))
            return
        history.add(streak)
        if streak.plan and (streak.trouble or streak.outcome == "unchecked"):
            self._troubles[use, *streak.key] = streak
        if record.event == "applied":
            history.started = max(history.started, start.records[0].time)
        service.started = max(service.started, record.time)
        if start.finished and not self._complaints_by_process.get(_process(record)):
            service.sound = max(service.sound, record.time)

    def _add_calls(self, found: Findings, event: Event) -> None:
        """Count a period whole if any of it lies in the query's."""
        usage = event.usage
        if usage is None or self._is_later(usage.since) or event.time < (self._query.since or ""):
            return
        history = found.of(event).history(Use.of(event), event.time)
        if not history.streaks:  # It has served for so long that its start was pruned.
            streak = Streak.of(Start(0, self._folder, [cast(Record, event)]), "ok", None)
            history.add(replace(streak, first=usage.since, last=usage.since))
        if self._is_later(event.time):
            history.running += (Running(f"{self._folder} {event.pid}", _policy(event), None),)
            event = replace(event, error=None)
        history.count(event, replace(usage, shapes=(), peak=None))

    def _add_process(self, service: Service, process: Process) -> None:
        for event in self._complaints_by_process.get(_process(process), {}).values():
            service.note(event.event, event.model, _notice(event)._replace(alive=True))
        if process.policy_error:
            since = service.notices.get(("policy_failed", ""), process).time
            notice = Notice(since, process.policy_error, process.policy_digest, process.revision, alive=True)
            service.note("policy_failed", "", notice)
        for model in process.models:
            event = model.record
            if history := service.histories.get(use := Use.of(event)):
                history.seen = max(history.seen, process.time)
                history.running += (Running(process.id, _policy(event if model.stale else process), model),)
                streak = self._troubles.get((use, event.decision_id, event.plan_id))
                # A fallback's plan is never the winner's, but checked sessions share an unchecked one's.
                if streak and model.sessions and (streak.trouble or process.started <= streak.last):
                    history.held = history.held or streak


def _process(source: Event | Process) -> tuple[str, str | None, int]:
    return source.host, source.service, source.pid


def _policy(source: Event | Process) -> str:
    return source.revision or source.policy_digest


def _notice(event: Event) -> Notice:
    return Notice(event.time, event.error or "", event.policy_digest, event.revision)
