"""Nothing in the user's cache folder is needed: what is missing or damaged is made again."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from ..engine.plain import digest
from .changes import file_state
from .environment import variable
from .files import expand_home, reading, write_atomically
from .privacy import is_trusted

NOTES = "notes"  # This folder holds the small entries, beside the `${cache_dir}` folders.

_STAMPED = ("engine", "language", "models")  # The engine holds the release's number.
_KEPT_ANSWERS = 256

_answers: dict[object, Any] = {}  # These spare a process whose cache is read-only the second hashing.


def cache_root() -> Path | None:
    """Return the cache folder, or None for a user who has no home folder and has not named another."""
    if chosen := variable("ORTPOLICY_CACHE"):
        return expand_home(chosen, "ORTPOLICY_CACHE").absolute()
    from platformdirs import user_cache_path

    try:
        root = user_cache_path("ortpolicy", appauthor=False)
    except RuntimeError:
        return None
    return root if root.is_absolute() else None  # Older releases of platformdirs leave the `~`.


def recall(*key: Any) -> Any:
    """Return what `remember` stored under this key, or None. Notes that other code wrote are never seen."""
    if (path := _path(key)) is None:
        return None
    try:
        with path.open("rb") as file:
            # A cached policy can load plugins, so another user's entry is not to be trusted.
            if not is_trusted(os.fstat(file.fileno())):
                return None
            checksum, body = file.readline(16), file.read()
    except OSError:
        return None
    return json.loads(body) if checksum == _checksum(body) else None


def remember(value: Any, *key: Any) -> None:
    if (path := _path(key)) is None:
        return
    body = json.dumps(value, separators=(",", ":")).encode()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, _checksum(body) + body, mode=0o644)


def about_file(path: Path, question: str, answer: Callable[[], Any]) -> Any:
    """Work something out from a file's content, once for each state of the file."""
    with reading(path):
        key, state = (question, str(path.resolve())), file_state(path)
    if (key, state) in _answers:
        return _answers[key, state]
    settled = state.settled
    if (entry := recall(*key)) and entry["state"] == list(state):
        found = entry["answer"]
    else:
        found = answer()
        with reading(path):
            if not settled or file_state(path) != state:
                return found
        if state.distinctive:
            remember({"state": state, "answer": found}, *key)
    if len(_answers) >= _KEPT_ANSWERS:
        _answers.clear()
    _answers[key, state] = found
    return found


@cache
def code_stamp() -> str:
    """Return a value that changes with each installation, so that no code trusts another's notes."""
    package = Path(__file__).parent.parent
    files = [file for layer in _STAMPED for file in os.scandir(package / layer) if file.is_file()]
    return digest({file.path: _stamp(file) for file in files})


def _stamp(file: os.DirEntry[str]) -> object:
    """An image's files have times in whole seconds, and often the same in every release."""
    state = file_state(file)
    return list(state) if state.modified_ns % 10**9 else zlib.crc32(Path(file).read_bytes())


def _path(key: tuple[Any, ...]) -> Path | None:
    root = cache_root()
    return root and root / NOTES / digest([code_stamp(), key])[:32]


def _checksum(body: bytes) -> bytes:
    return b"%08x\n" % zlib.crc32(body)
