"""This module makes, lists and prunes the cache's folders, each a `${cache_dir}` or a prepared model."""

from __future__ import annotations

import json
import math
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from . import locks
from .cache import NOTES
from .files import reading, write_atomically

_LABEL = "ortpolicy.json"  # It says what the folder is for, and its time is that of the last use.
_LOCK = "ortpolicy.lock"
_USERS = "ortpolicy.users"


class CacheDir(NamedTuple):
    path: Path
    size: int
    used: float
    label: Mapping[str, str]


class InUseError(OSError):
    """A live session has mapped the folder's files."""


def prepare(folders: Iterable[str], label: Mapping[str, str]) -> None:
    """Create a plan's folders, and note that they were used. Raises OSError if they cannot exist."""
    for folder in map(Path, folders):
        folder.mkdir(parents=True, exist_ok=True)
        if _is_ours(folder.name):
            with suppress(OSError):  # A read-only cache can still be read.
                write_label(folder, label)


def write_label(folder: Path, label: Mapping[str, str]) -> None:
    write_atomically(folder / _LABEL, json.dumps(label).encode())


def read_label(folder: Path) -> dict[str, str]:
    with suppress(OSError, ValueError, AttributeError):
        return {key: str(value) for key, value in json.loads((folder / _LABEL).read_bytes()).items()}
    return {}


def label_age(folder: Path) -> float:
    """Return the seconds since the label was written, which are endless if there is none."""
    with suppress(FileNotFoundError):
        return time.time() - (folder / _LABEL).stat().st_mtime
    return math.inf


def takes_writes(folder: str) -> bool:
    """Return False if the folder is read-only, or its disk full."""
    trial = Path(folder, f".{os.urandom(6).hex()}.trial")
    try:
        write_atomically(trial, bytes(2**20))
        trial.unlink()
    except OSError:
        return False
    return True


def locked(folder: Path, seconds: float = math.inf) -> AbstractContextManager[None]:
    """Hold the lock of a folder, as whoever writes there or removes it must."""
    return locks.locked(folder / _LOCK, seconds)


def was_locked(folder: Path) -> bool:
    """Tell whether any process has begun to write in a folder."""
    return os.path.exists(folder / _LOCK)  # noqa: PTH110 (it never raises)


def use(folder: Path) -> object:
    """Keep a folder's files from being removed, for as long as the result lives.

    On a network file system, a process would crash if another host removed a file that it has mapped.
    """
    return locks.share(folder / _USERS)


@contextmanager
def unused(folder: Path) -> Iterator[None]:
    """Run a block that removes files of a folder. Raises InUseError."""
    with locks.unshared(folder / _USERS) as free:
        if not free:
            raise InUseError("a live session uses it")
        yield


def list_cache(root: Path) -> list[CacheDir]:
    """List the most recently used first. The folder may be shared, so only what ortpolicy made is listed."""
    found = []
    with reading(root), suppress(FileNotFoundError):  # Nothing has been cached yet.
        for path in root.iterdir():
            with reading(path), suppress(FileNotFoundError, NotADirectoryError):  # It is not ours, or gone.
                if path.name == NOTES or (_is_ours(path.name) and (path / _LABEL).stat()):
                    found.append(_describe(path))
    return sorted(found, key=lambda entry: -entry.used)


def list_prepared(root: Path) -> list[CacheDir]:
    """List in the same order only the folders of prepared models, and only those that can be read."""
    found = []
    for path in root.iterdir():
        with suppress(OSError):
            if _is_ours(path.name) and "source" in read_label(path):
                found.append(_describe(path))
    return sorted(found, key=lambda entry: -entry.used)


def surplus(entries: Iterable[CacheDir], *, unused_for: float | None, max_size: int | None) -> list[CacheDir]:
    """Pick those that were last used too long ago, and the least recently used beyond a total size."""
    total, now, found = 0, time.time(), []
    for entry in entries:
        total += entry.size
        too_old = unused_for is not None and now - entry.used >= unused_for
        if too_old or (max_size is not None and total > max_size):
            found.append(entry)
    return found


def remove(folder: Path) -> None:
    """Remove a folder. Raises InUseError, or another OSError, as when a process is writing there."""
    import shutil

    with locked(folder, seconds=0), unused(folder):
        for path in folder.iterdir():
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            elif path.name not in (_LOCK, _LABEL, _USERS):
                path.unlink()
    # A process that has begun to write meanwhile keeps its subfolder.
    for name in (_USERS, _LOCK, _LABEL):
        (folder / name).unlink(missing_ok=True)
    folder.rmdir()


def _is_ours(name: str) -> bool:
    return len(name) == 32 and not name.strip("0123456789abcdef")


def _describe(path: Path) -> CacheDir:
    os.scandir(path).close()  # `rglob` would take a folder that it cannot read for an empty one.
    states = [file.lstat() for file in path.rglob("*") if file.is_file()]
    used = max((state.st_mtime for state in states), default=0)
    return CacheDir(path, sum(state.st_size for state in states), used, read_label(path))
