"""The workers of a service number themselves, unless they were given numbers."""

from __future__ import annotations

import os
from contextlib import suppress
from itertools import count

from ..api.shared_policy import private_name, temporary_folder
from ..audit.events import WARNING, report
from ..storage.locks import FileLock

_numbers: dict[tuple[int, str], int | None] = {}  # A forked child needs a number of its own.


def worker_number(service: str) -> int | None:
    """Return this process's number: the lowest that no other live process of the service had when it asked.

    A number is the lock on a file, so the system gives it back however the process ends. It may pass
    `--workers` for a while, as when a server starts new workers before it stops the old ones.
    """
    if (key := (os.getpid(), service)) not in _numbers:
        number, lock = _take_lowest(service)
        if _numbers.setdefault(key, number) != number and lock is not None:  # Another thread was quicker.
            lock.release()
    return _numbers[key]


def _take_lowest(service: str) -> tuple[int | None, FileLock | None]:
    if folder := temporary_folder():
        with suppress(OSError):
            for number in count():
                if (lock := FileLock(folder / f"ortpolicy-{private_name(service)}.{number}.lock")).acquire():
                    return number, lock
    message = "the workers cannot be numbered, or spread over devices: `TMPDIR` names no writable folder"
    report("ungoverned", WARNING, message=message)
    return None, None
