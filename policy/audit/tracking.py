"""A tracker follows one folder: its log, its live processes, and the records that it lacks."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, cast

from .live import LiveModel, Process, read_live
from .reader import Bookmarks
from .records import Event, InputHashes, Record
from .search import OnDamage, Query, readable
from .starts import WINDOW, Grouper, Start
from .stays import History, Running, Stay, Use
from .tally import Tally
from .unrecorded import read_unrecorded

_LONGEST_HISTORY = 2 * WINDOW  # stays of one use, beyond which they are condensed while the log is read


class Notice(NamedTuple):
    """This is what a service last said of one kind, and under which policy."""

    time: str
    message: str = ""
    policy_digest: str = ""
    revision: str | None = None
    alive: bool = False  # a process that said so is still running


@dataclass(slots=True)
class Service:
    """This is what is known of one service on one host, apart from its models' starts.

    Attributes:
        notices: The latest of each event, for each model that it names.
        started: When it last built a session, or tried to.
        sound: When a process that reported no trouble last did so, or the policy loaded again.
    """

    notices: dict[tuple[str, str], Notice] = field(default_factory=dict)
    started: str = ""
    sound: str = ""

    def note(self, event: str, model: str, notice: Notice) -> None:
        known = self.notices.get((event, model), notice)
        self.notices[event, model] = max(known, notice, key=lambda each: (each.alive, each.time))

    def join(self, other: Service) -> None:
        self.started, self.sound = max(self.started, other.started), max(self.sound, other.sound)
        for (event, model), notice in other.notices.items():
            self.note(event, model, notice)


@dataclass
class Findings:
    """Findings are what one or more folders say. Services go by their host and name."""

    histories: dict[Use, History] = field(default_factory=dict)
    services: dict[tuple[str, str], Service] = field(default_factory=dict)

    def service(self, host: str, name: str | None) -> Service:
        return self.services.setdefault((host, name or ""), Service())

    def history(self, record: Event) -> History:
        return self.histories.setdefault(Use.of(record), History(record.time))

    def join(self, other: Findings) -> None:
        for use, history in other.histories.items():
            if (known := self.histories.setdefault(use, history)) is not history:
                known.join(history)
        for name, service in other.services.items():
            self.service(*name).join(service)


class Tracker:
    """A tracker keeps what a folder's log has said, so that each look reads only what is new.

    The query's `until` is the time to look from, and calls are counted from its `since`.
    """

    def __init__(self, folder: Path, query: Query) -> None:
        self._folder, self._query = folder, query
        self._bookmarks: Bookmarks = {}
        self._grouper, self._found = Grouper(), Findings()
        self._inputs: dict[str, InputHashes] = {}  # by decision
        self._troubles: dict[tuple[Use, str, str | None], Stay] = {}  # by use, decision and plan
        self._complaints: dict[tuple[str, str | None, int], dict[str, Event]] = {}  # by process and event
        # Calls are counted under one `run`, in a live file at first and then in the log.
        self._uncommitted: dict[str, Event] = {}
        self._committed: set[str] = set()  # those that a live file still has
        self._latest_commits: deque[str] = deque(maxlen=WINDOW)

    def look(self, on_damage: OnDamage) -> Findings:
        """Read on, and return all that is known. Raises InputError, and may be called again after that."""
        processes = [
            each for each in read_live(self._folder) if self._query.has_service(each.host, each.service)
        ]
        self._take_live_calls(processes)
        for _, record, _ in readable(self._folder, on_damage, bookmarks=self._bookmarks):
            if self._query.has_subject(record):
                self._read(record)

        # What follows holds only for now, so it goes into a copy.
        found = Findings({use: history.copy() for use, history in self._found.histories.items()})
        found.join(Findings(services=self._found.services))
        for start in self._grouper.open.values():
            self._add_start(found, start, processes)
        for event in self._uncommitted.values():
            self._add_calls(found, event)
        for process in processes:
            if process.alive:
                self._add_process(found, process)
        for gap in read_unrecorded(self._folder):
            if self._query.has_service(gap.host, gap.service) and not self._is_later(gap.time):
                found.service(gap.host, gap.service).note("unrecorded", gap.model, Notice(gap.time))
        for history in found.histories.values():
            history.condense()
        return found

    def _is_later(self, time: str) -> bool:
        return self._query.until is not None and time > self._query.until

    def _take_live_calls(self, processes: list[Process]) -> None:
        events = {model.record.run: model.record for each in processes for model in each.models}
        self._committed = self._committed.union(self._latest_commits).intersection(events)
        for run, event in events.items():
            if run not in self._committed and self._query.has_subject(event):
                # A count never falls, even if a killed process's last counters are gone at the next look.
                self._uncommitted[run] = max(event, self._uncommitted.get(run, event), key=_calls)

    def _read(self, record: Record) -> None:
        if record.event == "usage":
            self._latest_commits.append(record.run)
            if self._uncommitted.pop(record.run, None):
                self._committed.add(record.run)
            self._add_calls(self._found, record)
        elif self._is_later(record.time):
            self._grouper.open.pop(record.run, None)  # what goes on later had not crashed by then
        elif not record.decision_id:
            self._add_notice(record)
        else:
            if record.inputs:
                self._inputs[record.decision_id] = record.inputs
            for start in self._grouper.add(self._folder, record):
                self._add_start(self._found, start, [] if start.finished else read_live(self._folder))

    def _add_notice(self, record: Record) -> None:
        service, process = self._found.service(record.host, record.service), _process(record)
        service.note(record.event, record.model, _notice(record))
        if record.event == "run":  # its process ids may be those of the last run, as in a container
            self._complaints = {key: each for key, each in self._complaints.items() if key[:2] != process[:2]}
        elif record.event == "policy_reloaded":
            self._complaints.get(process, {}).pop("policy_failed", None)
        else:
            self._complaints.setdefault(process, {})[record.event] = record

    def _add_start(self, found: Findings, start: Start, processes: list[Process]) -> None:
        record = start.records[-1]
        history, service = found.history(record), found.service(record.host, record.service)
        stay = Stay.of(start, start.outcome(processes), self._inputs.get(record.decision_id))
        if record.evidence:
            history.retract(stay)
        if record.event == "unchecked" and (known := history.find(*stay.key)) and known.trouble:
            known.reasons = tuple(dict.fromkeys(known.reasons + stay.reasons))
            return
        history.add(stay)
        if len(history.stays) > _LONGEST_HISTORY:
            history.condense()
        if stay.plan and (stay.trouble or stay.outcome == "unchecked"):
            self._troubles[Use.of(record), *stay.key] = stay
        service.started = max(service.started, record.time)
        if start.finished and not self._complaints.get(_process(record)):
            service.sound = max(service.sound, record.time)

    def _add_calls(self, found: Findings, event: Event) -> None:
        """Count a period whole if any of it lies in the query's."""
        if event.usage is None or self._is_later(event.usage.since) or event.time < (self._query.since or ""):
            return
        history = found.history(event)
        if not history.stays:  # it has served for so long that its start was pruned
            stay = Stay.of(Start(0, self._folder, [cast(Record, event)]), "ok", None)
            history.add(replace(stay, first=event.usage.since, last=event.usage.since))
        history.count(event, Tally.of(event.usage))
        if self._is_later(event.time):
            history.running += (Running(f"{self._folder} {event.pid}", _policy(event), None),)

    def _add_process(self, found: Findings, process: Process) -> None:
        if self._is_later(process.time):  # its `usage` records say whether it ran then
            return
        service = found.service(process.host, process.service)
        for event in self._complaints.get(_process(process), {}).values():
            service.note(event.event, event.model, _notice(event)._replace(alive=True))
        if process.policy_error:
            since = service.notices.get(("policy_failed", ""), process).time
            notice = Notice(since, process.policy_error, process.policy_digest, process.revision, alive=True)
            service.note("policy_failed", "", notice)
        for model in process.models:
            if history := found.histories.get(Use.of(model.record)):
                history.seen = max(history.seen, process.time)
                policy = _policy(model.record if model.stale else process)
                history.running += (Running(process.id, policy, model),)
                history.held = history.held or self._trouble_of(process, model)

    def _trouble_of(self, process: Process, model: LiveModel) -> Stay | None:
        """Find the start or move that put a live session in trouble."""
        event = model.record
        stay = self._troubles.get((Use.of(event), event.decision_id, event.plan_id))
        # A fallback's plan is never the winner's, but an unchecked session's is also that of checked ones.
        return stay if stay and model.sessions and (stay.trouble or process.started <= stay.last) else None


def _calls(event: Event) -> int:
    return event.usage.calls if event.usage else 0


def _process(source: Event | Process) -> tuple[str, str | None, int]:
    return source.host, source.service, source.pid


def _policy(source: Event | Process) -> str:
    return source.revision or source.policy_digest


def _notice(event: Event) -> Notice:
    return Notice(event.time, event.error or "", event.policy_digest, event.revision)
