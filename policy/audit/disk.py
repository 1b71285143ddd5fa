"""These functions write so that the result survives a power cut."""

from __future__ import annotations

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path


def sync_file(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # where `fsync` stops at the drive's own cache
        import fcntl

        with suppress(OSError):  # network shares lack it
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
                for owner in (-1, model.st_uid):  # only root can give a file away, but any member to a group
                    with suppress(PermissionError):
                        os.fchown(file.fileno(), owner, model.st_gid)
            file.write(data)
            file.flush()
            sync_file(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)
