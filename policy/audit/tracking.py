"""A tracker follows audit folders, and keeps where each service has run each model and at what cost."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from ..engine.errors import InputError
from ..engine.text import counted
from ..sessions.usage import Usage
from .history import History
from .live import LiveModel, Process, read_live
from .reader import Bookmarks, FoundRecord, OnDamage, Query, read_log
from .records import Event, ago, when
from .starts import WINDOW, Start, Use, grouped
from .writer import read_unrecorded

# The gravest comes first. `ok` is a process that may only have been stopped.
NoticeState = Literal[
    "hung", "refused", "stale", "died", "ungoverned", "outdated", "unrecorded", "ok", "starting", "idle"
]

_NO_CALLS = Usage()
_DEATH_SHOWS_FOR = timedelta(hours=1)  # A restart cures nothing, so it hides no death sooner than this.
_UNRECORDED = "a record could not be written; the program's own log says why"
_OUTDATED = "its policy does not load, so it runs on the last one that did: "


class Notice(NamedTuple):
    """A notice is news that is no start. `source` names the policy, and the plan of a `stale` session."""

    state: NoticeState
    model: str
    time: str
    why: str
    source: Event | Process | None = None

    def concerns(self, model: str) -> bool:
        return self.model == model or self.state in ("refused", "outdated")


@dataclass(slots=True)
class Service:
    """A service is one program on one host.

    Attributes:
        logged: The log's latest notice of each state and model, which may since have been overtaken.
        current: The notices that hold at this look.
        cleared: When the notices of a state and model were last overtaken.
        complainers: The ids of the processes that have found its policy broken, since it was last run.
    """

    histories: dict[Use, History] = field(default_factory=dict)
    logged: dict[tuple[NoticeState, str], Notice] = field(default_factory=dict)
    current: list[Notice] = field(default_factory=list)
    cleared: dict[tuple[str, str], str] = field(default_factory=dict)
    complainers: set[int] = field(default_factory=set)

    def history(self, record: Event) -> History:
        use = Use.of(record)
        return self.histories.get(use) or self.histories.setdefault(use, History(record.time))

    def note(self, notice: Notice) -> None:
        if notice.time >= self.logged.get(key := notice[:2], notice).time:
            self.logged[key] = notice

    def clear(self, time: str, *states: NoticeState, model: str = "") -> None:
        """Note that what happened at this time overtakes the earlier notices of these states."""
        for state in states:
            self.cleared[state, model] = max(time, self.cleared.get((state, model), ""))

    def notices(self, query: Query) -> list[Notice]:
        """Return one notice of each state and model that nothing has overtaken, the gravest first."""
        holding = {notice[:2]: notice for notice in self.current}
        for (state, model), notice in self.logged.items():
            cleared = self.cleared.get((state, model), "")
            if state == "died":
                cleared = min(cleared, ago(_DEATH_SHOWS_FOR, query.until))
            if notice.time > cleared and query.is_recent(notice.time):
                holding.setdefault((state, model), notice)
        return sorted(holding.values(), key=lambda notice: get_args(NoticeState).index(notice.state))


@dataclass(slots=True)
class _Folder:
    """A tracker remembers how far it has read each folder.

    Attributes:
        building: The records of the starts that are still going on.
        counted: What has been counted of each recent period, by its `run`. None means that it is in the log.
        damaged: The file of each damaged line, by the line's place.
        error: Why the last reading stopped short.
    """

    path: Path
    bookmarks: Bookmarks = field(default_factory=dict)
    building: list[FoundRecord] = field(default_factory=list)
    counted: dict[str, Usage | None] = field(default_factory=dict)
    damaged: dict[str, str] = field(default_factory=dict)
    error: str | None = None


class Tracker:
    """Each look reads only what is new, and reports each damaged line and each error once.

    The query's `until` is the time to look from, and calls are counted from its `since`.
    """

    def __init__(
        self,
        folders: Sequence[Path],
        query: Query,
        on_damage: OnDamage,
        on_error: Callable[[InputError], object],
    ) -> None:
        self.services: dict[tuple[str, str], Service] = defaultdict(Service)  # Each goes by host and name.
        self.query, self._on_damage, self._on_error = query, on_damage, on_error
        self._folders = list(map(_Folder, folders))

    @property
    def unread(self) -> int:
        """Count the damaged lines that are still there, and the folders that cannot be read."""
        damaged = sum(name in each.bookmarks for each in self._folders for name in each.damaged.values())
        return damaged + sum(each.error is not None for each in self._folders)

    def look(self) -> None:
        for service in self.services.values():
            service.current.clear()
            for history in service.histories.values():
                history.held, history.processes = None, {}
        for folder in self._folders:
            self._look_at(folder)
        self._adopt_unnamed()

    def _look_at(self, folder: _Folder) -> None:
        processes = [
            each for each in read_live(folder.path) if self.query.has_service(each.host, each.service)
        ]
        running = {model.record.run for each in processes for model in each.models}
        building, folder.building = folder.building, []
        read_again = cache(read_live)  # A process may have begun while the log was being read.
        for steps in grouped(chain(building, self._new_records(folder))):
            record = steps[-1].record
            if record.event == "usage":
                self._count(folder, record, is_final=True)
                _forget_old_periods(folder, running)
            elif self._is_later(record.time):
                pass
            elif not record.decision_id:
                self._add_notice(record)
            elif (start := Start.of(steps, read_again)).outcome in ("starting", "hung"):
                folder.building += steps
                self._add_build(start)
            else:
                self._add_start(start, steps[0].record.time)
        for process in processes:
            self._add_process(folder, process)
        for gap in read_unrecorded(folder.path):
            if self._overlaps(gap.time, gap.time) and self.query.has_service(gap.host, gap.service):
                notice = Notice("unrecorded", gap.model, gap.time, _UNRECORDED)
                self.services[gap.host, gap.service].current.append(notice)

    def _new_records(self, folder: _Folder) -> Iterator[FoundRecord]:
        known, folder.error = folder.error, None
        try:
            for line in read_log(folder.path, bookmarks=folder.bookmarks):
                if line.record and self.query.has_subject(line.record):
                    yield FoundRecord(folder.path, line.record, line.text)
                elif not (line.record or line.unfinished or line.place in folder.damaged):
                    folder.damaged[line.place] = line.path.name
                    self._on_damage(line.place)
        except InputError as error:
            folder.error = str(error)
            if folder.error != known:
                self._on_error(error)

    def _is_later(self, time: str) -> bool:
        return self.query.until is not None and time > self.query.until

    def _overlaps(self, first: str, last: str) -> bool:
        return not self._is_later(first) and self.query.is_recent(last)

    def _service(self, source: Event | Process) -> Service:
        return self.services[source.host, source.service or ""]

    def _add_notice(self, record: Event) -> None:
        service, time = self._service(record), record.time
        if record.event == "run":
            service.note(Notice("idle", "", time, "it is governed, and has built no session", record))
            service.clear(time, "refused", "ungoverned", "outdated")
            service.complainers.clear()  # Its process ids may be those of the last run, as in a container.
        elif record.event == "policy_reloaded":
            service.clear(time, "outdated")
            service.complainers.discard(record.pid)
        elif record.event == "policy_failed":
            service.note(Notice("outdated", "", time, f"{_OUTDATED}{record.error}", record))
            service.complainers.add(record.pid)
        elif record.event == "refused":
            service.note(Notice("refused", "", time, f"`run` did not start it: {record.error}", record))
        elif record.event == "ungoverned":
            service.note(Notice("ungoverned", "", time, record.error or "", record))

    def _add_build(self, start: Start) -> None:
        record, service = start.record, self._service(start.record)
        state: NoticeState = "hung" if start.outcome == "hung" else "starting"
        service.note(Notice(state, record.model, record.time, ", ".join(start.reasons()), record))
        service.clear(record.time, "idle")

    def _add_start(self, start: Start, began: str) -> None:
        record, service = start.record, self._service(start.record)
        service.history(record).add(start)
        service.clear(record.time, "starting", "hung", model=record.model)
        service.clear(record.time, "idle")
        if record.event == "applied":
            service.clear(began, "died", "ok", model=record.model)
        if start.outcome != "crashed" and record.pid not in service.complainers:
            service.clear(record.time, "outdated")

    def _count(self, folder: _Folder, record: Event, *, is_final: bool) -> None:
        """Count what is new of a period, which is in a live file at first and then in the log.

        It counts whole if any of it lies in the query's period.
        """
        usage, known = record.usage, folder.counted.get(record.run, _NO_CALLS)
        if usage is None or known is None or not self._overlaps(usage.since, record.time):
            return
        if usage.calls < known.calls:  # A killed process's last counters have gone, and a count never falls.
            usage = known
        folder.counted[record.run] = None if is_final else usage
        service = self._service(record)
        history = service.history(record)
        if not history.streaks:  # It has served for so long that its start was pruned.
            began = replace(record, time=usage.since, error=None)
            history.add(Start(folder.path, None, began, "fallback" if record.setbacks else "ok"))
        streak = history.find(record)
        for calls in (history.calls, streak.calls) if streak else (history.calls,):
            calls.add(usage)
            calls.add(known, times=-1)
        history.seen = max(history.seen, record.time)
        if self._is_later(record.time):
            history.processes[f"{folder.path} {record.pid}"] = record.policy_name
            last = history.streaks[-1]
            is_reloaded = last.record.pid == record.pid and last.record.policy_name != record.policy_name
            if is_reloaded and last.outcome == "failed":
                service.current.append(_stale(record, "the reloaded policy gave no session"))
        elif record.error:
            why = f"{record.error} (last seen {when(record.time)})"
            service.note(Notice("died" if record.degraded else "ok", record.model, record.time, why, record))
        elif is_final:
            service.clear(record.time, "ok", model=record.model)

    def _add_process(self, folder: _Folder, process: Process) -> None:
        service = self._service(process)
        models = [each for each in process.models if self.query.has_subject(each.record)]
        for model in models:
            self._count(folder, model.record, is_final=False)
        if self._is_later(process.time) or not (process.alive or self.query.is_recent(process.time)):
            return
        if any(process.wrote(each.record) for each in folder.building):
            process = replace(process, silent=False)  # A build may keep Python's other threads waiting.
        service.current += filter(None, (_alarm(process, each) for each in models))
        if not process.alive:
            return
        if process.policy_error:
            since = service.logged.get(("outdated", ""), process).time
            service.current.append(Notice("outdated", "", since, _OUTDATED + process.policy_error, process))
        in_force = process.revision or process.policy_digest
        for model in sorted(models, key=lambda each: bool(each.stale)):
            record = model.record
            if history := service.histories.get(Use.of(record)):
                history.seen = max(history.seen, process.time)
                history.processes[process.id] = record.policy_name if model.stale else in_force
                streak = history.troubles.get((record.decision_id, record.plan_id))
                # A fallback's plan is never the winner's, but checked sessions share an unchecked one's.
                if streak and model.sessions and (streak.trouble or process.started <= streak.record.time):
                    history.held = history.held or streak

    def _adopt_unnamed(self) -> None:
        """Make the records of release 0.1.0, which name no service, the past of one that uses the model."""
        for (host, name), service in self.services.items():
            if name and (unnamed := self.services.get((host, ""))):
                models = {use.model for use in service.histories}
                for use in [use for use in unnamed.histories if use.model in models]:
                    past = unnamed.histories.pop(use)
                    own = service.histories.setdefault(use._replace(service=name), History(past.began))
                    own.streaks, own.seen = past.streaks + own.streaks, max(own.seen, past.seen)


def _forget_old_periods(folder: _Folder, running: set[str]) -> None:
    """A period that is in the log matters only while a live file may still have it too."""
    if len(folder.counted) > 2 * WINDOW + len(running):
        for run, usage in list(folder.counted.items())[:-WINDOW]:
            if usage is None and run not in running:
                del folder.counted[run]


def _stale(record: Event, cause: str) -> Notice:
    why = f"process {record.pid} could not move its session to the new plan: {cause}"
    return Notice("stale", record.model, "", why, record)


def _alarm(process: Process, model: LiveModel) -> Notice | None:
    """Return what is wrong with a live session. A copy of a folder says so too, until it is next copied."""
    record, seen = model.record, "" if process.alive else f" (last seen {when(process.time)})"
    if model.hung:
        seconds = round(model.running_seconds or 0)
        why = f"a call in process {record.pid} has run for {counted(seconds, 'second')}"
        began = ago(timedelta(seconds=seconds), process.time)
        return Notice("hung", record.model, began, f"{why}, far longer than any before{seen}", record)
    if model.stale and process.alive:
        return _stale(record, model.stale)
    if process.silent:
        why = f"process {record.pid} no longer writes its figures; it is frozen, or the disk is full"
        return Notice("unrecorded", record.model, process.time, why, record)
    return None
