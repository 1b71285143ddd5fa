"""A process publishes its meters to `live/` every few seconds, and to the log each hour and at exit.

Nothing here raises into the program. What cannot be written now is kept, and is tried again.
"""

from __future__ import annotations

import atexit
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

from ..engine.errors import InputError
from ..engine.policy import Decision, Policy
from ..sessions.usage import Meter, Usage, counted_between
from ..storage.files import reason
from ..storage.locks import FileLock
from ..storage.threads import start_unlisted
from .events import WARNING, AuditError, report
from .inputs import store
from .live import LIVE, LiveModel, Process, SharedCounters, live_file, recover, write_process
from .records import Event, now, process_mark
from .writer import record

LIVE_SECONDS, RECORD_SECONDS = 10.0, 3600.0

_FIRST_SECONDS = 0.25  # The wait doubles from this, so a short-lived worker reports its shapes too.
_BEING_READ = (PermissionError,) if sys.platform == "win32" else ()  # Windows cannot replace an open file.
_KEPT_FOLDERS = 8  # A program may give each job an audit folder of its own.
_CROWD = 100  # With more meters than this, the period ends early for those that have no session.


class Destination(NamedTuple):
    """A destination is a folder that gets figures. A summary's has no log, so its one period never ends."""

    folder: Path
    has_log: bool


_meters: WeakValueDictionary[object, Meter] = WeakValueDictionary()
_events: WeakKeyDictionary[Meter, dict[Destination, Event]] = WeakKeyDictionary()
_publishers: dict[int, _Publisher] = {}  # Each goes by its process's id.
_policy: dict[str, Any] = {}  # `note_policy` sets these fields of `Process`.


def published_meter(
    decision: Decision, event: Event, file: str | None, audit: Path | None, summary: Path | None
) -> Meter:
    """Return the meter that this process's sessions of one plan and file share. `event` names the plan."""
    key = event.decision_id, event.plan_id, file, audit, summary
    if (meter := _meters.get(key)) is None:
        meter = Meter(file)
        meter.wake, _events[meter] = _publish, {Destination(audit, True): event} if audit else {}
        if summary:
            with suppress(OSError):  # Its advice is worked out from the decision.
                _events[meter][Destination(summary, False)] = replace(event, inputs=store(summary, decision))
        meter = _meters.setdefault(key, meter)
    return meter


def note_policy(policy: Policy, error: InputError | None) -> None:
    """Say which policy is in force now, and with `error`, why a newer one did not load."""
    _policy.update(
        policy_digest=policy.digest, revision=policy.revision, policy_error=error and error.summary
    )


def announce(folder: Path, event: Event) -> None:
    """Show in an audit folder that this process is alive, so that a slow build is not taken for a crash."""
    with _publisher() as publisher:
        publisher.announce(Destination(folder, True), event)


def _publish(meter: Meter) -> None:
    """Publish a meter, unless a `__del__` uses it after its weak references or the exit handlers are gone."""
    if meter in _events and not sys.is_finalizing():
        with _publisher() as publisher:
            publisher.add(meter)


@contextmanager
def _publisher() -> Iterator[_Publisher]:
    """Hold this process's publisher. A new one follows one that has closed, for a program's exit handlers."""
    while True:
        publisher = _publishers.get(os.getpid()) or _publishers.setdefault(os.getpid(), _Publisher())
        with publisher.lock:
            if publisher.is_current:
                yield publisher
                return


class _Publisher:
    """A publisher keeps one process's live files current, from a thread that begins with the first."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # A signal handler may build a session while another is being added.
        self._turn = threading.Lock()  # It is held through a round, which may wait for a log.
        self._slots: dict[Meter, int | None] = {}
        self._files: dict[Destination, _LiveFile] = {}
        self._counters = SharedCounters()

    @property
    def is_current(self) -> bool:
        """Tell whether it is still open, and is not a copy in a forked child."""
        return _publishers.get(os.getpid()) is self

    def announce(self, destination: Destination, event: Event) -> None:
        if destination not in self._files:
            file = self._open(destination, event)
            file.may_warn = True
            file.write(self._slots)

    def add(self, meter: Meter) -> None:
        """Publish a meter before it counts, so that a kill loses nothing."""
        for destination, event in _events[meter].items():
            file = self._files.get(destination) or self._open(destination, event)
            file.periods[meter], file.latest = _Period(event), event
        self._slots[meter] = self._counters.share(meter)
        self._write()

    def close(self) -> None:
        """End every period, and leave nothing behind but what a log did not take."""
        if not self.is_current:
            return
        with self._turn:
            with self.lock:
                del _publishers[os.getpid()]
                for meter in list(self._slots):
                    self._retire(meter)
                self._write()
            for file in self._files.values():
                file.close()
            self._counters.close()

    def _open(self, destination: Destination, event: Event) -> _LiveFile:
        if not self._files:
            self._start()
        file = self._files[destination] = _LiveFile(destination, event)
        self._counters.name_after(file.id)
        return file

    def _start(self) -> None:
        atexit.register(self.close)
        if (process := sys.modules.get("multiprocessing.process")) and process.parent_process():
            from multiprocessing.util import Finalize

            Finalize(None, self.close, exitpriority=0)  # A forked worker ends without `atexit`.
        start_unlisted(self._serve)

    def _serve(self) -> None:
        wait, began = _FIRST_SECONDS, time.monotonic()
        while True:
            time.sleep(wait := min(2 * wait, LIVE_SECONDS))
            with self._turn:
                if not self.is_current:
                    return
                if due := time.monotonic() - began >= RECORD_SECONDS:
                    began += (time.monotonic() - began) // RECORD_SECONDS * RECORD_SECONDS
                self._round(due)

    def _round(self, due: bool) -> None:
        with self.lock:
            crowded = len(self._slots) > _CROWD
            for meter in list(self._slots):
                if (due or crowded) and not meter.sessions:
                    self._retire(meter)
                elif due:
                    self._end_period(meter)
            self._write()
            self._counters.touch()
        for file in list(self._files.values()):
            file.tend_log()
        with self.lock:
            for destination, file in list(self._files.items())[:-_KEPT_FOLDERS]:
                if file.has_log and not (file.periods or file.ended):
                    self._files.pop(destination).close()

    def _end_period(self, meter: Meter) -> None:
        counts = tuple(meter.counts)
        for file in self._take_details(meter):
            if file.has_log:
                period = file.periods[meter]
                file.ended.append(LiveModel(period.record(counts), forked=meter.forked))
                file.periods[meter] = _Period(period.event, counts)

    def _retire(self, meter: Meter) -> None:
        """Publish a meter no longer, until it is next used."""
        meter.wake, counts = _publish, meter.take_counts()
        for file in self._take_details(meter):
            model = LiveModel(file.periods.pop(meter).record(counts), forked=meter.forked)
            if model.has_news:
                file.ended.append(model)
        del self._slots[meter]

    def _take_details(self, meter: Meter) -> list[_LiveFile]:
        """Add a meter's shapes and peak to its open periods, and return the files that have those."""
        details = meter.take_details()
        files = [file for file in self._files.values() if meter in file.periods]
        for file in files:
            file.periods[meter].details += details
        return files

    def _write(self) -> None:
        for meter in list(self._slots):
            self._take_details(meter)
        for file in list(self._files.values()):
            file.write(self._slots)


class _Period:
    """A period holds those calls of one meter that will make one record."""

    def __init__(self, event: Event, start: Sequence[float] = ()) -> None:
        self.event, self.run = event, os.urandom(8).hex()
        self.start = start  # The counters read this when it began.
        self.details = Usage(since=now())

    def record(self, counts: Sequence[float]) -> Event:
        usage = self.details + counted_between(self.start, counts)
        return replace(self.event, time=now(), pid=os.getpid(), run=self.run, usage=usage)


class _LiveFile:
    """A process's file in one folder has its open periods, and those that the log has not yet taken."""

    def __init__(self, destination: Destination, latest: Event) -> None:
        self._folder, self.has_log = destination
        self.periods: dict[Meter, _Period] = {}
        self.ended: list[LiveModel] = []
        self.id, self._started = process_mark() + os.urandom(4).hex(), now()
        self._lock = FileLock(live_file(self._folder, self.id).with_suffix(".lock"))
        self.latest = latest  # It names the host, the service and the policy.
        self.may_warn = False  # Only a folder that took a record gets a warning here, and only one.

    def write(self, slots: Mapping[Meter, int | None]) -> None:
        models = (*self.ended, *(_live_model(*each, slots) for each in list(self.periods.items())))
        latest = self.latest
        policy: dict[str, Any] = {"policy_digest": latest.policy_digest, "revision": latest.revision}
        process = Process(
            id=self.id,
            host=latest.host,
            pid=os.getpid(),
            service=latest.service,
            started=self._started,
            time=now(),
            models=models,
            handles_sigterm=_handles_sigterm(),
            **policy | _policy,
        )
        with self._harmlessly():
            if not self._lock.path.exists():  # It is missing at first, and if the folder was emptied.
                self._lock.release()
                (self._folder / LIVE).mkdir(exist_ok=True)
                self._lock.acquire(seconds=1)
            with suppress(*_BEING_READ):
                write_process(self._folder, process)

    def tend_log(self) -> None:
        """Add the periods that have ended to the log, and those that killed processes left."""
        with self._harmlessly():
            if self.has_log and self._folder.exists():  # One that was removed is not made again at exit.
                while self.ended:
                    record(self._folder, self.ended[0].record)
                    del self.ended[0]
                recover(self._folder)

    def close(self) -> None:
        self.tend_log()
        if self.has_log and not self.ended:
            with suppress(OSError):
                live_file(self._folder, self.id).unlink()
        self._lock.release(remove=True)

    @contextmanager
    def _harmlessly(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 (another process's file may hold anything)
            if self.may_warn and not isinstance(error, FileNotFoundError):
                self.may_warn, why = False, error.reason if isinstance(error, AuditError) else reason(error)
                message = f"usage figures are not reaching `{self._folder}`: {why}"
                report("audit_failed", WARNING, folder=str(self._folder), error=why, message=message)


def _live_model(meter: Meter, period: _Period, slots: Mapping[Meter, int | None]) -> LiveModel:
    counts = tuple(meter.counts)
    return LiveModel(
        period.record(counts),
        sessions=len(meter.sessions),
        running_seconds=meter.running_seconds(),
        hung=meter.is_hung(),
        stale=meter.stale if meter.sessions else None,
        forked=meter.forked,
        slot=slots.get(meter),
        counts=counts,
    )


def _handles_sigterm() -> bool:
    """Windows ends a process without a signal, and a program that is exiting abandons its threads."""
    is_serving = sys.platform != "win32" and threading.main_thread().is_alive()
    return is_serving and signal.getsignal(signal.SIGTERM) != signal.SIG_DFL


def _leave_to_parent() -> None:
    """Make a forked child count only its own calls. It publishes them once it makes one."""
    _publishers.clear()
    for meter in list(_events):
        meter.reset()
        meter.wake, meter.forked = _publish, bool(meter.sessions)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_leave_to_parent)
