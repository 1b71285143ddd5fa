"""These locks keep threads and processes apart. A forked child holds none of its parent's."""

from __future__ import annotations

import math
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakValueDictionary, finalize

from .files import Descriptor

_POLL_SECONDS = 0.002


class Lock:
    """Each process has its own lock for threads, since a child lacks the thread that held its parent's.

    Its holder may take it again, as happens when a signal handler builds a session in the middle of another.
    """

    def __init__(self) -> None:
        self._by_process: dict[int, threading.RLock] = {}

    def __enter__(self) -> None:
        self._by_process.setdefault(os.getpid(), threading.RLock()).acquire()

    def __exit__(self, *_: object) -> None:
        self._by_process[os.getpid()].release()


class FileLock:
    """A lock on a file keeps processes and threads apart, and ends when its process does.

    The file is made if it is missing. Keep no content in it, since Windows lets no one read a locked file.
    This is the lock that `filelock` takes; importing that would cost a warm start more than all else.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._thread = path, 0

    @property
    def held(self) -> bool:
        return self in _held

    def acquire(self, seconds: float = 0) -> bool:
        """Take the lock, or return False if another holds it for this long. Raises OSError.

        A signal handler does not wait for a lock that the code which it has interrupted holds.
        """
        deadline = time.monotonic() + seconds
        while not self._try():
            if time.monotonic() >= deadline or self._held_by_this_thread():
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def release(self, *, remove: bool = False) -> None:
        """Give the lock back if it is held, and with `remove` delete its file."""
        if (file := _held.pop(self, None)) is None:
            return
        if remove and sys.platform != "win32":
            self._remove()
        _unlock_and_close(file)
        if remove and sys.platform == "win32":  # Windows cannot delete an open file.
            self._remove()

    def _try(self) -> bool:
        file = _open(self.path, os.O_CREAT)
        try:
            with suppress(FileNotFoundError):  # The last holder removed the file that was opened.
                if _lock(file.number) and os.path.samestat(file.status, self.path.stat()):
                    _held[self], self._thread = file, threading.get_ident()
                    return True
            return False
        finally:
            if _held.get(self) is not file:
                file.close()

    def _held_by_this_thread(self) -> bool:
        return any((lock.path, lock._thread) == (self.path, threading.get_ident()) for lock in list(_held))

    def _remove(self) -> None:
        with suppress(OSError):
            self.path.unlink()


_held: dict[FileLock, Descriptor] = {}


def _open(path: Path, flags: int = 0) -> Descriptor:
    flags |= getattr(os, "O_NOFOLLOW", 0)
    try:
        return Descriptor(path, flags | os.O_RDWR)
    except OSError:  # It may be another user's. Only network file systems need it open for writing.
        return Descriptor(path, flags | os.O_RDONLY)


def _unlock_and_close(file: Descriptor) -> None:
    with suppress(OSError):
        if file.is_open:
            _unlock(file.number)
    file.close()


@contextmanager
def locked(path: Path, seconds: float = math.inf) -> Iterator[None]:
    """Hold a file's lock for the block. Raises TimeoutError after waiting this long, or another OSError."""
    lock = FileLock(path)
    if not lock.acquire(seconds):
        raise TimeoutError("another process holds its lock")
    try:
        yield
    finally:
        lock.release()


def is_locked(path: Path) -> bool:
    """Tell whether a live process holds a file's lock. This makes no file, and needs no right to write.

    Asking takes the lock for an instant, so whoever may be asked about should `acquire` with a short wait.
    """
    try:
        file = _open(path)
    except FileNotFoundError:
        return False
    try:
        return not _lock(file.number, shared=True)
    finally:
        _unlock_and_close(file)


class _Share:
    def __init__(self, path: Path) -> None:
        file = _open(path, os.O_CREAT)
        finalize(self, file.close)
        if sys.platform != "win32":  # On Windows, being open keeps the file from being removed.
            _lock(file.number, shared=True)


_shares: WeakValueDictionary[Path, _Share] = WeakValueDictionary()


def share(path: Path) -> object:
    """Hold a share of a file, if that can be done, while the result lives here or in a forked child."""
    with suppress(OSError):
        return _shares.get(path) or _shares.setdefault(path, _Share(path))
    return None


def share_count() -> int:
    """Return how many files this process holds a share of. Each takes a descriptor."""
    return len(_shares)


@contextmanager
def unshared(path: Path) -> Iterator[bool]:
    """Tell the block whether no process holds a share of a file. Raises OSError."""
    if sys.platform == "win32":
        with suppress(PermissionError):
            path.unlink(missing_ok=True)
        yield not path.exists()
    else:
        lock = FileLock(path)
        try:
            yield lock.acquire()
        finally:
            lock.release()


if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int, *, shared: bool = False) -> bool:
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except PermissionError:
            return False
        return True

    def _unlock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _lock(descriptor: int, *, shared: bool = False) -> bool:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def _unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)

    def _leave_to_parent() -> None:
        """Close a child's copies, which would keep the locks held after its parent died."""
        while _held:
            _held.popitem()[1].close()

    os.register_at_fork(after_in_child=_leave_to_parent)
