"""A log is written so that it survives a power cut."""

from __future__ import annotations

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

_PLAINLY = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)
_PUNCH_HOLE = 3  # This is FALLOC_FL_PUNCH_HOLE with FALLOC_FL_KEEP_SIZE.


def sync_file(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # There, `fsync` stops at the drive's own cache.
        import fcntl

        with suppress(OSError):  # Network shares lack it.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def sync_folder(folder: Path) -> None:
    """Make the names in a folder durable, where the system can: Windows and some mounts cannot."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def make_folder(folder: Path, mode: int = 0o777) -> None:
    if folder.is_dir():
        return
    missing = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(mode, parents=True, exist_ok=True)
    for each in missing:
        sync_folder(each.parent)


def replace_file(path: Path, data: bytes, like: Path) -> None:
    """Write a file in one durable step, under the folder's lock.

    It gets the owner and mode of `like`: root may prune a log that a service must go on writing.
    """
    model, draft = like.stat(), path.with_name(".new.tmp")
    draft.unlink(missing_ok=True)
    try:
        with draft.open("xb") as file:
            if sys.platform != "win32":
                os.fchmod(file.fileno(), stat.S_IMODE(model.st_mode))
                for owner in (-1, model.st_uid):  # Only root can change the owner.
                    with suppress(PermissionError):
                        os.fchown(file.fileno(), owner, model.st_gid)
            file.write(data)
            file.flush()
            sync_file(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)


def overwrite(path: Path, data: bytes, *, sync: bool = False) -> None:
    """Write less than a block in place, which needs no new room and which a kill cannot interrupt."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | _PLAINLY, 0o666)
    with os.fdopen(descriptor, "wb", buffering=0) as file:
        if file.write(data) < os.fstat(descriptor).st_size:
            file.truncate()
        if sync:
            sync_file(descriptor)


def punch_hole(path: Path, length: int) -> bool:
    """Turn the start of a file into zeros that take no room, in one step, if its file system can."""
    punched = False
    if sys.platform == "linux":
        from ctypes import CDLL, c_int64

        libc = CDLL(None)
        fallocate = getattr(libc, "fallocate64", None) or libc.fallocate
        with path.open("r+b") as file:
            punched = not fallocate(file.fileno(), _PUNCH_HOLE, c_int64(0), c_int64(length))
            sync_file(file.fileno())
    return punched
