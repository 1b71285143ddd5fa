"""The `${cache_dir}` folders: creating, listing and pruning them."""

from __future__ import annotations

import json
import math
import os
import re
import shutil
import time
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path

from . import locks
from .cache import NOTES
from .files import reading, write_atomically

_NAME = re.compile(r"[0-9a-f]{32}")
_LABEL = "ortpolicy.json"  # says what the folder is for; its time is that of the last use
_LOCK = "ortpolicy.lock"


@dataclass(frozen=True)
class CacheDir:
    path: Path
    size: int
    used: float
    label: Mapping[str, str]


def prepare(folders: Iterable[str], label: Mapping[str, str]) -> None:
    """Create a plan's folders, and note that they were used. Raises OSError if they cannot exist."""
    for folder in map(Path, folders):
        folder.mkdir(parents=True, exist_ok=True)
        if _NAME.fullmatch(folder.name):
            with suppress(OSError):  # a read-only cache can still be read
                write_atomically(folder / _LABEL, json.dumps(label).encode())


def takes_writes(folder: str) -> bool:
    """False if the folder is read-only, or its disk full."""
    trial = Path(folder, f".{os.urandom(6).hex()}.trial")
    try:
        write_atomically(trial, bytes(2**20))
        trial.unlink()
    except OSError:
        return False
    return True


def locked(cache_dir: Path, seconds: float = math.inf) -> AbstractContextManager[None]:
    """Hold the lock of a folder, as whoever writes there or removes it must."""
    return locks.locked(cache_dir / _LOCK, seconds)


def list_cache(root: Path) -> list[CacheDir]:
    """Most recently used first. The folder may be shared: only what ortpolicy made is listed."""
    found = []
    with reading(root), suppress(FileNotFoundError):  # nothing has been cached yet
        for path in root.iterdir():
            with reading(path), suppress(FileNotFoundError, NotADirectoryError):  # not ours, or just pruned
                if path.name == NOTES or (_NAME.fullmatch(path.name) and (path / _LABEL).stat()):
                    found.append(_describe(path))
    return sorted(found, key=lambda entry: -entry.used)


def surplus(entries: Iterable[CacheDir], *, unused_for: float | None, max_size: int | None) -> list[CacheDir]:
    """Those that were last used too long ago, and the least recently used beyond a total size."""
    total, now, found = 0, time.time(), []
    for entry in entries:
        total += entry.size
        too_old = unused_for is not None and now - entry.used >= unused_for
        if too_old or (max_size is not None and total > max_size):
            found.append(entry)
    return found


def remove(entry: CacheDir) -> None:
    """Raises OSError, also if a process is compiling there."""
    with locked(entry.path, seconds=0):
        for path in entry.path.iterdir():
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            elif path.name not in (_LOCK, _LABEL):
                path.unlink()
    shutil.rmtree(entry.path)


def _describe(path: Path) -> CacheDir:
    os.scandir(path).close()  # `rglob` would take a folder that it cannot read for an empty one
    states = [file.lstat() for file in path.rglob("*") if file.is_file()]
    label: dict[str, str] = {}
    with suppress(OSError, ValueError, AttributeError):
        label = {key: str(value) for key, value in json.loads((path / _LABEL).read_bytes()).items()}
    used = max((state.st_mtime for state in states), default=0)
    return CacheDir(path, sum(state.st_size for state in states), used, label)
