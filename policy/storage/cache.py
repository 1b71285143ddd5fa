"""The user's cache folder. Nothing in it is needed: what is missing or damaged is made again."""

from __future__ import annotations

import json
import os
import sys
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from ..engine.plain import digest
from .files import reading, write_atomically

NOTES = "notes"  # the folder of small entries, beside the `${cache_dir}` folders


def cache_root() -> Path:
    if chosen := os.environ.get("ORTPOLICY_CACHE"):
        return Path(chosen).expanduser().absolute()
    from platformdirs import user_cache_path

    return user_cache_path("ortpolicy", appauthor=False)


def recall(*key: Any) -> Any:
    """What `remember` stored under this key, or None."""
    try:
        with _path(key).open("rb") as file:
            # A cached policy can load plugins, so another user's entry is not to be trusted.
            if sys.platform != "win32" and os.fstat(file.fileno()).st_uid not in (0, os.geteuid()):
                return None
            checksum, body = file.readline(16), file.read()
    except OSError:
        return None
    return json.loads(body) if checksum == _checksum(body) else None


def remember(value: Any, *key: Any) -> None:
    path, body = _path(key), json.dumps(value, separators=(",", ":")).encode()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, _checksum(body) + body, mode=0o644)


def about_file(path: Path, question: str, answer: Callable[[], Any]) -> Any:
    """Work something out from a file's content, once for each state of the file."""
    started = time.time_ns()
    with reading(path):
        key, state = (question, str(path.resolve())), _state(path)
    if (entry := recall(*key)) and entry["state"] == state:
        return entry["answer"]
    found = answer()
    # A second write within the same tick of the file system's clock would leave the state as it is.
    changed = state[0]
    tick = 2 * 10**9 if changed % 10**9 == 0 else 2 * 10**7
    with reading(path):
        if abs(started - changed) > tick and _state(path) == state:
            remember({"state": state, "answer": found}, *key)
    return found


@cache
def code_stamp() -> int:
    """Changes with each installation, so that new code never trusts what old code worked out."""
    package = Path(__file__).parent.parent
    layers = ("engine", "language", "models")
    return max(
        file.stat().st_mtime_ns for layer in layers for file in os.scandir(package / layer) if file.is_file()
    )


def _state(path: Path) -> list[int]:
    # ctime moves even when a tool puts the old mtime back.
    status = path.stat()
    return [status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino]


def _path(key: tuple[Any, ...]) -> Path:
    return cache_root() / NOTES / digest(key)[:32]


def _checksum(body: bytes) -> bytes:
    return b"%08x\n" % zlib.crc32(body)
