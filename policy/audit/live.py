"""Each running process keeps its current figures in a folder's `live/`, outside the chain.

A process writes its file anew every few seconds, and holds the lock beside it for as long as it runs. Its
counters lie in shared memory meanwhile, so that the calls since its last file outlive a kill.

Each call is counted under one `run` id: here at first, and later in one `usage` record of the log. So read
this folder before the log, and where both have an id, take the log's figures.
"""

from __future__ import annotations

import json
import mmap
import os
import re
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, replace
from datetime import datetime, timedelta
from pathlib import Path

from ..engine.errors import InputError
from ..engine.immutable import immutable
from ..engine.plain import from_plain, to_plain
from ..sessions.usage import COUNTER_BYTES, Meter, Usage, calls_in_flight, counted_between
from ..storage.files import open_regular, write_atomically
from ..storage.locks import FileLock, is_locked
from .chain import START, seal_of, sealed
from .records import MARK_DIGITS, Event, ago
from .writer import LOG_FILE, record

LIVE = "live"
RECOVERED = "recovered from the file in `live/` of a process that was killed; no key vouches for that file"

_FILE = re.compile(r"[0-9a-f]{16}\.json")
_RUN = re.compile(rb'"run":"([0-9a-f]+)"')
_COUNTERS = "ortpolicy-counters-"
_SLOTS = 1024  # A kill loses the last seconds of any further meters.
_DAY = 86_400
_FILE_BYTES = 2**24
_SILENCE = timedelta(seconds=30)  # After this, a process whose lock cannot be seen has ended.
_LONG_SILENCE = timedelta(minutes=5)  # No program keeps its other threads waiting for so long.


@immutable
class LiveModel:
    """A live model has the figures of one model file on one plan, in one process.

    Attributes:
        record: The `usage` record that would enter the log now.
        sessions: How many sessions are open.
        running_seconds: How long the oldest call in flight has run.
        hung: Whether that is far longer than any call before it took.
        stale: Why its sessions could not follow the policy when that was reloaded.
        forked: Whether its sessions were built in the process that this one was forked from.
        slot: Which of the process's shared counters are its own.
        counts: What those counters read when `record` was made.
    """

    record: Event
    sessions: int = 0
    running_seconds: float | None = None
    hung: bool = False
    stale: str | None = None
    forked: bool = False
    slot: int | None = None
    counts: tuple[float, ...] = ()

    @property
    def usage(self) -> Usage:
        return self.record.usage or Usage()

    @property
    def has_news(self) -> bool:
        return bool(self.usage.calls or self.usage.builds or self.record.error)


@immutable
class Process:
    """A file in an audit folder's `live/` has the current figures of one process.

    Attributes:
        id: The file's name, without `.json`.
        time: When the file was written.
        policy_error: Why the policy did not load, if the process runs on the last one that did.
        handles_sigterm: Whether it catches or ignores SIGTERM, which therefore cannot end it at once.
        alive: Whether the process still runs. The reader works this out.
        silent: Whether it runs, but has not written this file for minutes. The reader works this out too.
    """

    _: KW_ONLY
    id: str
    host: str
    pid: int
    service: str | None = None
    started: str
    time: str
    policy_digest: str
    revision: str | None = None
    policy_error: str | None = None
    models: tuple[LiveModel, ...] = ()
    handles_sigterm: bool = False
    alive: bool = False
    silent: bool = False

    def wrote(self, step: Event) -> bool:
        return step.run.startswith(self.id[:MARK_DIGITS])


def read_live(folder: Path, *, to_the_moment: bool = False) -> list[Process]:
    """Return the processes that have a file in a folder, alive or not. A damaged file is left out.

    `to_the_moment` adds the calls since each file was written even if its process runs. That suits only a
    folder without a log, since the process may have begun another period meanwhile.
    """
    return list(filter(None, (_read_process(folder, name, to_the_moment) for name in _process_ids(folder))))


def _process_ids(folder: Path) -> list[str]:
    try:
        return sorted(path.stem for path in (folder / LIVE).iterdir() if _FILE.fullmatch(path.name))
    except (OSError, ValueError):
        return []


def _read_process(folder: Path, process_id: str, to_the_moment: bool = False) -> Process | None:
    """Return one process, with its last calls if it was killed, or None if its file is gone or damaged."""
    try:
        locked = is_locked(_lock_file(folder, process_id))  # Only a file that is read after this is the last.
        with open_regular(live_file(folder, process_id)) as file:
            process = _parse(file.read(_FILE_BYTES), process_id)
        if locked and not to_the_moment:
            return replace(process, alive=True, silent=process.time < ago(_LONG_SILENCE))
        with suppress(InputError), open_regular(counters_file(process_id)) as file:
            if is_locked(counters_file(process_id)) and not to_the_moment:  # This folder is a copy.
                return replace(process, alive=True)
            counters = file.read()
            return replace(process, models=tuple(_ended(process, each, counters) for each in process.models))
        # It ran on another machine, and this folder may be a copy, which has no locks.
        return replace(process, alive=process.time > ago(_SILENCE))
    except (InputError, OSError, ArithmeticError, LookupError, TypeError, ValueError):
        return None


def write_process(folder: Path, process: Process) -> None:
    """Replace a process's file, with a hash by which damage shows. It raises OSError."""
    line = sealed({"process": to_plain(process, sparse=True)}, START, None)
    write_atomically(live_file(folder, process.id), line)


def live_file(folder: Path, process_id: str) -> Path:
    return folder / LIVE / f"{process_id}.json"


def recover(folder: Path) -> None:
    """Add to the log what killed processes left in `live/`. It raises AuditError or OSError."""
    names = [name for name in _process_ids(folder) if not is_locked(_lock_file(folder, name))]
    turn = FileLock(folder / LIVE / ".lock")
    if not names or not turn.acquire():
        return
    try:
        ended = [each for name in names if (each := _read_process(folder, name)) and not each.alive]
        models = (_ended(each, model) for each in ended for model in each.models)
        for event in _not_in_log(folder, [model.record for model in models if model.has_news]):
            record(folder, replace(event, notes=(RECOVERED,)))
        for process in ended:
            # Beside its file and its lock, it may have left a draft.
            _remove(*(folder / LIVE).glob(f"*{process.id}.*"), counters_file(process.id))
    finally:
        turn.release()


class SharedCounters:
    """Shared counters outlive their process, where such memory can be had. No method raises.

    They have a name for each of the process's live files, since each is recovered by itself.
    """

    def __init__(self) -> None:
        self._names: list[Path] = []
        self._memory: mmap.mmap | None = None
        self._lock: FileLock | None = None
        self._slots = iter(range(_SLOTS))

    def name_after(self, process_id: str) -> None:
        with suppress(OSError):
            path = counters_file(process_id)
            if self._names:
                os.link(self._names[0], path)
                self._names.append(path)
                return
            with open(path, "xb+", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                self._names.append(path)
                file.truncate(_SLOTS * COUNTER_BYTES)
                self._memory = mmap.mmap(file.fileno(), 0)
            if sys.platform != "win32":  # There, a lock would keep this process from writing too.
                self._lock = FileLock(path)
                self._lock.acquire()

    def share(self, meter: Meter) -> int | None:
        """Move a meter's counters here, and return their slot."""
        if self._memory is None or (slot := next(self._slots, None)) is None:
            return None
        try:
            with self._names[0].open("r+b") as file:
                file.seek(slot * COUNTER_BYTES)
                file.write(bytes(COUNTER_BYTES))  # With no room this fails, where a count would crash.
        except OSError:
            return None
        meter.move_counts(memoryview(self._memory)[slot * COUNTER_BYTES :][:COUNTER_BYTES])
        return slot

    def touch(self) -> None:
        """Show that the counters are still in use."""
        with suppress(OSError, IndexError):
            os.utime(self._names[0])

    def close(self) -> None:
        """Remove these counters, and any that were left a day ago and that nobody has recovered."""
        self._memory = None  # Windows cannot remove a mapped file.
        _remove(*self._names)
        if self._lock:
            self._lock.release()
        with suppress(OSError, IndexError):
            others = self._names[0].parent.glob(f"{_COUNTERS}*")
            _remove(*(path for path in others if path.stat().st_mtime < time.time() - _DAY))


def counters_file(process_id: str) -> Path:
    """Return where a process's counters are shared.

    That is never the audit folder: a write to a mapped file on a full or lost disk kills the process.
    """
    if sys.platform == "linux":
        return Path("/dev/shm", _COUNTERS + process_id)
    else:  # noqa: RET505 (mypy follows platforms only through `else`)
        import tempfile

        return Path(tempfile.gettempdir(), _COUNTERS + process_id)


def _lock_file(folder: Path, process_id: str) -> Path:
    return live_file(folder, process_id).with_suffix(".lock")


def _remove(*paths: Path) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()


def _not_in_log(folder: Path, events: Sequence[Event]) -> Iterable[Event]:
    """Leave out the records that a process added to the log just before it was killed."""
    missing = {event.run.encode(): event for event in events}
    if not missing:
        return []
    oldest = datetime.fromisoformat(min(event.time for event in events)).timestamp() - _DAY
    for path in folder.iterdir():
        if LOG_FILE.fullmatch(path.name) and path.stat().st_mtime > oldest:
            with open_regular(path) as file:
                for run in filter(None, map(_RUN.search, file)):
                    missing.pop(run[1], None)
    return missing.values()


def _parse(line: bytes, process_id: str) -> Process:
    """Read a file that is as it was written. This runs in users' programs, so it loads no pydantic."""
    if not ((seal := seal_of(line)) and seal.intact):
        raise ValueError(line)
    process = from_plain(Process, json.loads(line)["process"])
    if process.id != process_id or any(model.record.event != "usage" for model in process.models):
        raise ValueError(line)
    return process


def _ended(process: Process, model: LiveModel, counters: bytes = b"") -> LiveModel:
    """Add the calls that a process counted after it last wrote its file, and say how it ended.

    Only a parent learns which signal ended a process, and the program's signals are its own. So it counts as
    a death only if it cut a call short, and an ordinary SIGTERM does not explain that: the process handled
    that signal, or the call was hung, or it was the session's first, which is where a bad driver crashes.
    Between calls, even a server that handles SIGTERM may raise it again to end, as uvicorn does.
    """
    record, died = model.record, model.hung
    if not model.counts:  # The period had ended by itself.
        return model
    how = "was stopped, or died"
    if counters and model.slot is not None:
        counts = memoryview(counters)[model.slot * COUNTER_BYTES :][:COUNTER_BYTES].cast("d")
        record = replace(record, usage=model.usage + counted_between(model.counts, counts))
        total, in_a_call = counted_between((), counts), calls_in_flight(counts) > 0
        died = in_a_call and (died or process.handles_sigterm or (total.builds > 0 and total.calls == 0))
        how += ", in the middle of a call" if in_a_call else ", between calls"
    error = f"process {process.pid} {'died in the middle of a call' if died else how}"
    return LiveModel(replace(record, degraded=died, error=error), forked=model.forked)
