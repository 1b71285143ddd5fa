"""This module reads users' text, and writes files so that a reader never sees half of one."""

from __future__ import annotations

import errno
import json
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from ..engine.errors import Diagnostic, InputError, bad_input, suggest, wrong_type
from ..engine.kinds import show_size
from .inputs import note_input, refuse_input
from .limits import resource_limit

StrPath = str | os.PathLike[str]

_WRITER_SECONDS = 2  # A program that was started at the same time needs this to open its end of a pipe.


class Descriptor:
    """Holds a file open. A program that becomes a daemon may close it, and use its number again."""

    def __init__(self, path: StrPath, flags: int) -> None:
        self.number = os.open(path, flags, 0o666)
        self.status = os.fstat(self.number)

    @property
    def is_open(self) -> bool:
        with suppress(OSError):
            return os.path.samestat(os.fstat(self.number), self.status)
        return False

    def close(self) -> None:
        if self.is_open:
            os.close(self.number)


def as_name(argument: str, path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise wrong_type(argument, "a path", path)
    return os.fsdecode(path)


def as_path(argument: str, path: object) -> Path:
    if not (name := as_name(argument, path)):  # As a Path, it would be the working directory.
        raise bad_input(f"`{argument}` is empty")
    return Path(name)


def expand_home(name: StrPath, origin: str) -> Path:
    """Replace `~` or `~user` in a path with that home folder. `origin` says who gave it."""
    try:
        return Path(name).expanduser()
    except RuntimeError:
        home = Path(name).parts[0]
        message = f"`{origin}` is `{name}`, but there is no home folder `{home}`"
        raise bad_input(message, "write the whole path") from None


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the system's refusal to read a file into an error for its user, and note it as an input."""
    note_input(path)
    try:
        yield
    except FileNotFoundError:
        raise bad_input(f"there is no file `{path}`", _instead_of(path)) from None
    except (OSError, ValueError) as error:  # A NUL in the name gives a ValueError.
        raise bad_input(f"cannot read `{path}`: {reason(error)}") from None


def _instead_of(missing: Path) -> str | None:
    with suppress(OSError):
        if missing.is_symlink():
            return f"it is a link to `{missing.readlink()}`, which is not there"
        names = [path.name for path in islice(missing.parent.iterdir(), 5000)]
        return suggest(missing.name, names, or_all=False)
    return None


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's refusal to write a file into an error for its user."""
    try:
        yield
    except (OSError, ValueError) as error:
        raise bad_input(f"cannot write `{path}`: {reason(error)}") from None


@contextmanager
def open_regular(path: Path) -> Iterator[BinaryIO]:
    """Open a file that no person named. A pipe or a device there would never end."""
    with reading(path):
        require_regular(path)
        with path.open("rb") as file:
            yield file


def require_regular(path: Path) -> None:
    with reading(path):
        mode = path.stat().st_mode
    if not stat.S_ISREG(mode):
        raise bad_input(f"`{path}` is {'a folder, not a' if stat.S_ISDIR(mode) else 'not a regular'} file")


def reason(error: Exception) -> str:
    return (getattr(error, "strerror", None) or str(error)).lower()


def read_text(path: Path, limit: int, *, resolved: Path | None = None) -> str:
    """Read UTF-8, or UTF-16 as PowerShell and Notepad save it, with or without a byte order mark.

    `resolved` is the file to open, for a caller that has already followed the links of `path`.
    """
    with reading(path), open(resolved or path, "rb", opener=_open_without_hanging) as file:
        # `read` sets aside as much memory as it is asked for.
        size = os.fstat(file.fileno()).st_size
        data = file.read(size + 1) if size <= limit else b""
        if len(data) > size:  # It is a pipe, or a file that is growing.
            data += file.read(limit + 1 - len(data))
    if not data and path.is_fifo():
        raise bad_input(f"`{path}` is a pipe, and nothing was written to it")
    if max(size, len(data)) > limit:
        raise bad_input(f"the file is larger than the limit of {show_size(limit)}", file=path)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        help = "save it as UTF-8; in a spreadsheet, choose CSV UTF-8"
        raise InputError(Diagnostic("the file is not UTF-8 text", help, str(path), line)) from None


def _open_without_hanging(name: str, flags: int) -> int:
    """A pipe may be read, as in `<(git show ...)`. One that nothing writes to is refused, not waited for."""
    if sys.platform == "win32" or not stat.S_ISFIFO(os.stat(name).st_mode):  # noqa: PTH116 (a name)
        return os.open(name, flags)
    import selectors

    pipe = os.open(name, flags | os.O_NONBLOCK)
    with selectors.DefaultSelector() as selector:
        selector.register(pipe, selectors.EVENT_READ)
        selector.select(_WRITER_SECONDS)
    os.set_blocking(pipe, True)  # A read now waits for a writer that is there, and ends if none is.
    return pipe


def write_atomically(path: Path, data: bytes, *, durable: bool = False, mode: int = 0o666) -> None:
    """Replace a file in one step. `durable` waits until its bytes are on the disk."""
    with _replacing(path, data, durable=durable, mode=mode):
        pass


@contextmanager
def _replacing(path: Path, data: bytes, *, durable: bool, mode: int) -> Iterator[Path]:
    """The block gets the new file, which takes the old one's name after it."""
    if len(data) > resource_limit("RLIMIT_FSIZE"):  # The system would answer with a signal that may kill.
        raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
    new = path.with_name(f".{path.name[:50]}.{os.urandom(6).hex()}.tmp")
    try:
        with open(new, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        yield new
        new.replace(path)
    finally:
        with suppress(OSError):
            new.unlink()


def save(path: Path, data: bytes) -> None:
    """Write a file that the user named. An old one keeps its links, owner and mode, and survives errors."""
    refuse_input(path)
    with writing(path):
        target = Path(os.path.realpath(path))
        if not target.exists() and not path.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(target, data, durable=True)
        elif not _replaced(target, data):
            save_report(path, data)


def _replaced(path: Path, data: bytes) -> bool:
    """Return False where no new file can stand in for the old: a pipe, a hard link or a mounted file."""
    if not path.is_file() or (old := path.stat()).st_nlink > 1:
        return False
    try:
        with _replacing(path, data, durable=True, mode=0o600) as new:
            if sys.platform != "win32":
                os.chown(new, old.st_uid, old.st_gid)
            new.chmod(stat.S_IMODE(old.st_mode))
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EBUSY, errno.EROFS, errno.EINVAL):
            raise
        return False
    return True


def save_report(path: Path, data: bytes) -> None:
    """Write in place: it may be a pipe, or a file that a CI system already holds open."""
    refuse_input(path)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
