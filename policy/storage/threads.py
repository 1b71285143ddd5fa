"""ortpolicy's own threads, and its work in others, keep out of the way of the program."""

from __future__ import annotations

import _thread
import atexit
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_EXIT_SECONDS, _POLL_SECONDS = 30, 0.01

_unfinished: list[int] = []  # Each block has its process's id here, since a forked child lacks its thread.


def start_unlisted(work: Callable[[], None]) -> bool:
    """Start a thread that takes none of the program's signals, and that `threading` does not list.

    So a program that joins all of its threads still ends. Return whether it has started.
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
        return True
    return False


@contextmanager
def finished_before_exit() -> Iterator[None]:
    """Have the interpreter wait a while for this block before it ends.

    A daemon thread that is inside ONNX Runtime at that moment crashes the process, and ortpolicy may make a
    build last longer than the program allows for.
    """
    _unfinished.append(process := os.getpid())
    try:
        yield
    finally:
        _unfinished.remove(process)


@atexit.register
def _wait_for_unfinished() -> None:
    deadline = time.monotonic() + _EXIT_SECONDS
    while os.getpid() in _unfinished and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
