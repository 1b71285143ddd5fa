"""A sealed folder in the cache holds one model, and counts only while it matches its seal.

The seal is written last and in one step, and lists every file with its hash. A folder that a killed process
left has no seal, and a damaged one does not match it. No file is ever written twice under one name, so a
live session keeps what it has opened.
"""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..engine.errors import Error
from ..storage.changes import FileState, file_state
from ..storage.files import write_atomically
from ..storage.hashing import file_sha256

_SEAL = "seal.json"


class Sealed(NamedTuple):
    """This is the path of a sound model, and what its writer noted about it."""

    model: str
    facts: Mapping[str, Any]


def read_seal(folder: Path) -> Sealed | None:
    """Return the folder's model, or None if it is absent, unfinished or damaged."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, Error):
        seal = json.loads((folder / _SEAL).read_bytes())
        files, states = seal["files"], seal.get("states", {})
        if seal["model"] in files and all(_intact(folder / n, files[n], states.get(n)) for n in files):
            return Sealed(str(folder / seal["model"]), seal.get("facts", {}))
    return None


def write_sealed(folder: Path, write: Callable[[str], Mapping[str, Any] | None]) -> Sealed:
    """Have `write` make a model at a new path in the folder, and seal it with the facts that it returns.

    The caller holds the folder's lock. After an error, as on a full disk, the space is given back.
    """
    folder.mkdir(exist_ok=True)
    (folder / _SEAL).unlink(missing_ok=True)
    older, model = _files(folder), folder / f"model-{os.urandom(4).hex()}.onnx"
    try:
        facts = write(str(model)) or {}
        files = {path.relative_to(folder).as_posix(): _finished(path) for path in _files(folder) - older}
        states = {name: file_state(folder / name) for name in files}
        seal = {"model": model.name, "files": files, "states": states, "facts": facts}
        write_atomically(folder / _SEAL, json.dumps(seal).encode(), durable=True, mode=0o644)
    except BaseException:
        _remove(_files(folder) - older)
        with suppress(OSError):
            folder.rmdir()
        raise
    return Sealed(str(model), facts)


def empty(folder: Path) -> None:
    """Remove a folder's files, but for those that Windows keeps for a live session."""
    _remove(_files(folder))


def _intact(path: Path, sha256: str, stated: list[int] | None) -> bool:
    """Hashing would cost more than the model saves, so only a file that may have been written to is read."""
    if stated is not None:
        now, then = file_state(path), FileState(*stated)
        # An image's layer is a copy that keeps only the size and the time. Archivers finish a folder last,
        # so a file that changed after its folder was written to after the copy.
        copied = now.inode != then.inode and (now.size, now.modified_ns) == (then.size, then.modified_ns)
        if now == then or (copied and now.changed_ns <= file_state(path.parent).changed_ns):
            return True
    return file_sha256(path) == sha256


def _finished(path: Path) -> str:
    """Put a file on the disk, and return its hash.

    Its time is set back to an even second, which any archive keeps, and which no later write can repeat. It
    becomes read-only, since a write would reach the sessions that have mapped it.
    """
    earlier = int(time.time()) // 2 * 2 - 2
    os.utime(path, (earlier, earlier))
    with path.open("r+b") as file:
        os.fsync(file.fileno())
    if sys.platform != "win32":  # Windows guards a mapped file itself, and would not delete a read-only one.
        with suppress(OSError):  # The file system may have no modes.
            path.chmod(path.stat().st_mode & 0o555)
    return file_sha256(path)


def _files(folder: Path) -> set[Path]:
    return {path for path in folder.rglob("*") if path.is_file()}


def _remove(files: Iterable[Path]) -> None:
    for path in files:
        with suppress(OSError):
            path.unlink()
