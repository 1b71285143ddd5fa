"""No command writes over a file that it has read, by any name or link.

`files.reading` notes each input, and `files.save` asks before it writes, so no command has to.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..engine.errors import bad_input

_commands: list[dict[int | str, bool]] = []  # Each running command has its inputs, true if it updates them.


@contextmanager
def sparing_inputs() -> Iterator[None]:
    """Run one command. Outside one, nothing is noted, so a service that runs for months does not grow."""
    _commands.append({})
    try:
        yield
    finally:
        _commands.pop()


def note_input(path: Path) -> None:
    if _commands and (file := _identity(path)):
        _commands[-1].setdefault(file, False)


def allow_update(path: Path) -> None:
    """Let the command replace a file whose content it has understood, and carries into the new one."""
    if _commands and (file := _identity(path)):
        _commands[-1][file] = True


def refuse_input(path: Path) -> None:
    """Raise InputError if the command has read this file, and is not updating it."""
    if _commands and (file := _identity(path)) and not _commands[-1].get(file, True):
        raise bad_input(f"`{path}` is one of this command's own inputs", "write the result to another file")


def _identity(path: Path) -> int | str | None:
    """Return what all names of one regular file share. A terminal or a pipe has no content to lose."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    # Some network drives on Windows do not number their files.
    return status.st_ino << 64 | status.st_dev if status.st_ino else os.path.normcase(path.resolve())
