"""ortpolicy's own threads keep out of the way of the program whose process they are in."""

from __future__ import annotations

import _thread
import sys
from collections.abc import Callable
from contextlib import suppress


def start_unlisted(work: Callable[[], None]) -> None:
    """Start a thread that takes none of the program's signals, and that `threading` does not list.

    So a program that joins all of its threads still ends.
    """
    starter = _thread.get_native_id()

    def run() -> None:
        # gevent and eventlet start a greenlet instead, and its mask would be the program's.
        if sys.platform != "win32" and _thread.get_native_id() != starter:
            import signal

            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        work()

    with suppress(RuntimeError):  # The interpreter is ending, or no more threads are allowed.
        _thread.start_new_thread(run, ())
