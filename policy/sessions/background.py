"""All of a process's guards share one thread, on which they check calls that have already answered."""

from __future__ import annotations

import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakMethod

from ..storage.threads import start_unlisted

_Check = Callable[[], None]

_SHARE = 0.005  # Checks may take 1% of a core. Half of that is left for the caches that they turn cold.
_GRACE = 1  # An exit or a fork waits this many seconds for a check, and then cuts it short.


class _Background:
    """Does checks in turn, and rests after each for long enough to keep to its share of a core.

    Attributes:
        options: The `RunOptions` of the check that is running, through which it can be cut short.
    """

    def __init__(self) -> None:
        self.options: Any = None
        self._rests_until = 0.0
        self.reset()

    def reset(self) -> None:
        self._waiting: deque[Callable[[], _Check | None]] = deque()
        self._working = threading.Lock()  # It is held for as long as there is a thread.
        self._checking = threading.RLock()

    def submit(self, check: _Check) -> bool:
        """Call a method. If it has to wait for its turn, it is dropped together with its object.

        One that need not wait is always called, or a program with a session for every query would get none.
        Return False if no thread can start now, and the check must be submitted again.
        """
        idle = not self._working.locked() and time.monotonic() >= self._rests_until
        self._waiting.append(waiting := (lambda: check) if idle else WeakMethod(check))
        if not (started := self._start()):
            with suppress(ValueError):  # A later thread has taken it meanwhile.
                self._waiting.remove(waiting)
        return started

    def pause(self) -> None:
        """Let no check be under way: a fork would copy its locks, and an exit would free what it uses."""
        acquired = self._checking.acquire(timeout=_GRACE)
        while not acquired:
            if (options := self.options) is not None:
                options.terminate = True
            acquired = self._checking.acquire(timeout=0.05)

    def resume(self) -> None:
        self._checking.release()

    def _start(self) -> bool:
        """Return False if a thread is needed and cannot start, as when a container allows no more."""
        if self._waiting and self._working.acquire(blocking=False) and not start_unlisted(self._work):
            self._working.release()
            return False
        return True

    def _work(self) -> None:
        try:
            while self._waiting:
                time.sleep(max(0, self._rests_until - time.monotonic()))
                with self._checking:
                    started = time.thread_time()
                    _call(self._waiting.popleft())
                    self.options = None
                    self._rests_until = time.monotonic() + (time.thread_time() - started) / _SHARE
        finally:
            self._working.release()
        self._start()  # A check may have come in while this thread was ending.


def _call(waiting: Callable[[], _Check | None]) -> None:
    """Hold a check only for as long as it runs."""
    if check := waiting():
        check()


background = _Background()

atexit.register(background.pause)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=background.pause, after_in_parent=background.resume, after_in_child=background.reset
    )
