"""A file's state shows that it was written to or replaced, and takes no reading."""

from __future__ import annotations

import os
import sys
import time
from typing import NamedTuple

from .files import StrPath

_SECOND = 10**9
_FINE_TICK, _COARSE_TICK = _SECOND // 50, 2 * _SECOND  # A file system's clock ticks this often.


class FileState(NamedTuple):
    """A file has the same content for as long as it has the same state, if that state was `settled`."""

    size: int
    inode: int = 0
    modified_ns: int = 0
    changed_ns: int = 0  # It moves even when a tool puts the old modification time back.

    @property
    def distinctive(self) -> bool:
        """This is false where an image, such as SquashFS, may give another process's file this state."""
        return bool(self.modified_ns % _SECOND or self.changed_ns % _SECOND)

    @property
    def settled(self) -> bool:
        """This is false while a second write could fall in the last one's tick, and change nothing."""
        return abs(time.time_ns() - self.modified_ns) > (_FINE_TICK if self.distinctive else _COARSE_TICK)


def file_state(path: StrPath) -> FileState:
    """Return the state of the file that a path leads to. Raises OSError."""
    status = os.stat(path)  # noqa: PTH116 (a warm start asks often, and pathlib is slow)
    return FileState(status.st_size, status.st_ino, status.st_mtime_ns, _changed_ns(path, status))


def state_if_any(path: StrPath) -> FileState | None:
    """Return the file's state, or None if there is no such file or it is out of reach."""
    try:
        return file_state(path)
    except (OSError, ValueError):  # A NUL in the name gives a ValueError.
        return None


if sys.platform == "win32":
    import _winapi
    import ctypes

    _READ_ATTRIBUTES, _SHARE_ALL, _FOLDERS_TOO, _FILE_BASIC_INFO = 0x80, 0x7, 0x02000000, 0
    _information = ctypes.WinDLL("kernel32").GetFileInformationByHandleEx

    def _changed_ns(path: StrPath, status: os.stat_result) -> int:
        """Ask Windows for the time of the last change, since `st_ctime` is the creation time there."""
        name = os.fspath(path)
        handle = _winapi.CreateFile(
            name, _READ_ATTRIBUTES, _SHARE_ALL, 0, _winapi.OPEN_EXISTING, _FOLDERS_TOO, 0
        )
        try:
            times = (ctypes.c_int64 * 5)()  # The fourth is the time of the last change.
            _information(ctypes.c_void_p(handle), _FILE_BASIC_INFO, times, ctypes.sizeof(times))
        finally:
            _winapi.CloseHandle(handle)
        return 100 * int(times[3])  # It is zero where the file system keeps none.

else:

    def _changed_ns(path: StrPath, status: os.stat_result) -> int:
        return status.st_ctime_ns
