"""A lock for threads that stays usable in a forked worker."""

from __future__ import annotations

import os
import threading


class Lock:
    """Each process has its own, since the thread that held the parent's does not exist in a child."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.Lock] = {}

    def __enter__(self) -> None:
        self._by_process.setdefault(os.getpid(), threading.Lock()).acquire()

    def __exit__(self, *_: object) -> None:
        self._by_process[os.getpid()].release()
