"""This module keeps the prepared models in the cache within bounds."""

from __future__ import annotations

import shutil
import time
from contextlib import suppress
from pathlib import Path

from ..engine.errors import Error
from ..storage.cache_dirs import CacheDir, list_prepared, remove
from ..storage.environment import host_name
from ..storage.hashing import file_sha256

MOST_BYTES = 16 * 2**30  # All prepared models together also take at most a quarter of the disk.
LEAST_FREE_BYTES = 4 * 2**30  # A smaller disk keeps a tenth free.

_USUAL, _WORST = 2, 4  # An entry is this many times its source. The worst is fp16, widened and packed.
_RECENT_SECONDS = 3600  # Evicting what is in daily use would have each start prepare it again.


def make_room(folder: Path, source_size: int) -> bool:
    """Tell whether the model of a source of this size fits into `folder`, after evicting others for it.

    Entries whose source is gone go first, and then the least recently used. Raises OSError.
    """
    entries = [
        each for each in list_prepared(folder.parent) if not (is_orphan(each) and _removed(each, folder))
    ]
    disk = shutil.disk_usage(folder)
    excess = max(
        sum(entry.size for entry in entries) + _USUAL * source_size - min(MOST_BYTES, disk.total // 4),
        _WORST * source_size + min(LEAST_FREE_BYTES, disk.total // 10) - disk.free,
    )
    idle = [entry for entry in entries if time.time() - entry.used > _RECENT_SECONDS]
    if excess > sum(entry.size for entry in idle):
        return False
    while idle and excess > 0:
        if _removed(entry := idle.pop(), folder):
            excess -= entry.size
    return excess <= 0


def is_orphan(entry: CacheDir) -> bool:
    """Tell whether a prepared model's source is gone or replaced. Only the host that used it last can."""
    if "source" not in entry.label or entry.label.get("host") != host_name():
        return False
    source, sha256 = Path(entry.label["source"]), entry.label.get("sha256")
    with suppress(OSError, Error):
        return not source.exists() or (sha256 is not None and file_sha256(source) != sha256)
    return False


def _removed(entry: CacheDir, spared: Path) -> bool:
    with suppress(OSError):  # It is in use, or another user's.
        if entry.path != spared:
            remove(entry.path)
            return True
    return False
