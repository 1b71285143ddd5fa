"""Appending to a log that many processes share.

The files are the only state. Under the folder's lock, a writer reads the end of the last file and
adds one line, so no crash leaves anything to rebuild and the cost does not grow with the log.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from ..engine.errors import InputError, bad_input
from ..engine.kinds import show_size
from ..engine.limits import AUDIT_RECORD_BYTES
from ..storage.files import reason
from .chain import KEY_VARIABLE, Seal, seal_of, sealed
from .disk import make_folder, sync_file, sync_folder
from .errors import AuditError

FILE_BYTES = 16 * 2**20  # a file that has reached this is followed by a new one
LOCK_SECONDS = 30

_FILE = re.compile(r"audit-(\d{8})\.jsonl", re.ASCII)
_BLOCK = 2**13


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Turn whatever keeps a record from the folder into an AuditError."""
    try:
        yield
    except Timeout:
        raise AuditError(str(folder), f"another process has held its lock for {LOCK_SECONDS} s") from None
    except InputError as error:
        raise AuditError(str(folder), error.diagnostics[0].message, error.diagnostics[0].help) from None
    except (OSError, ValueError) as error:  # ValueError: a NUL in the name
        why = "a file is in its place" if isinstance(error, FileExistsError) else reason(error)
        help = "to run without a record, pass `--audit-best-effort` or `audit_best_effort=True`"
        raise AuditError(str(folder), why, help) from error


def append(folder: Path, fields: Mapping[str, Any], key: bytes | None = None) -> None:
    """Add a record, and return once it is on the disk. A failure leaves no part of it behind."""
    make_folder(folder)
    # The system frees the lock of a process that dies. Each call has its own, so it keeps threads apart too.
    with FileLock(folder / ".lock").acquire(timeout=LOCK_SECONDS, poll_interval=0.002):
        numbers = sorted(int(match[1]) for match in map(_FILE.fullmatch, os.listdir(folder)) if match)  # noqa: PTH208 (names only)
        last = next(filter(None, (_last_seal(_path(folder, number)) for number in reversed(numbers))), None)
        _check_key(last, key)
        number = numbers[-1] if numbers else 1
        with _path(folder, number).open("a+b", buffering=0) as file:
            torn = _mend(file)
            line = sealed({**fields, "torn_bytes": torn} if torn else fields, last, key)
            if len(line) > AUDIT_RECORD_BYTES:
                raise bad_input(f"the record is larger than the limit of {show_size(AUDIT_RECORD_BYTES)}")
            if file.seek(0, os.SEEK_END) < FILE_BYTES:
                _add(file, line, folder)
                return
            sync_file(file.fileno())
        with _path(folder, number + 1).open("ab", buffering=0) as file:
            _add(file, line, folder)


def _path(folder: Path, number: int) -> Path:
    return folder / f"audit-{number:08}.jsonl"


def _check_key(last: Seal | None, key: bytes | None) -> None:
    """One record with the wrong signature, or with none, would fail `verify` for ever."""
    if last is None or (last.signed_with(key) if key else last.mac is None):
        return
    if key is None:
        raise bad_input("its log is signed, and there is no key", f"name the key's file in `{KEY_VARIABLE}`")
    state = "signed with another key" if last.mac else "not signed"
    raise bad_input(f"its log is {state}", "a folder has one key for life; start a new folder for a new key")


def _last_seal(path: Path) -> Seal | None:
    """Damage is for `verify` to report. It must not stop the host, so the chain goes on behind it."""
    with path.open("rb") as file:
        return next(filter(None, map(seal_of, _lines_backwards(file))), None)


def _mend(file: BinaryIO) -> int:
    """Make the file end with a whole line. Returns how many bytes of an unfinished one were cut off."""
    rest = next(_lines_backwards(file))
    if not rest:
        return 0
    if seal_of(rest):
        file.write(b"\n")
        return 0
    # Its writer died before it was told that the record was kept, so nothing that counted is lost.
    file.truncate(file.seek(0, os.SEEK_END) - len(rest))
    return len(rest)


def _add(file: BinaryIO, line: bytes, folder: Path) -> None:
    size = file.seek(0, os.SEEK_END)
    try:
        while line:  # a disk that fills up takes a part first
            line = line[file.write(line) :]
        sync_file(file.fileno())
    except OSError:
        with suppress(OSError):  # else the next writer does it
            file.truncate(size)
        raise
    if size == 0:
        sync_folder(folder)


def _lines_backwards(file: BinaryIO) -> Iterator[bytes]:
    """The first is what follows the last line break: as a rule, nothing."""
    position, start = file.seek(0, os.SEEK_END), b""
    while position:
        step = min(position, max(_BLOCK, len(start)))
        position = file.seek(position - step)
        start, *whole = (file.read(step) + start).split(b"\n")
        yield from reversed(whole)
    yield start
