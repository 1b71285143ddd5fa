"""Remembering that a plan passed its probe, for as long as nothing shows otherwise."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from ..engine.plain import digest
from ..storage.cache import NOTES, cache_root, recall, remember


class Pass:
    """Of one plan, under all that `key` says of the model, the host and the versions."""

    def __init__(self, *key: Any) -> None:
        self._key = ("probe and comparison", *key)

    def recall(self) -> str | None:
        """Its note, unless it was forgotten, or a process has died while it built the plan."""
        with suppress(OSError):
            if dead := [mark for mark in self._marks() if _is_abandoned(mark)]:
                self.forget()
                for mark in dead:
                    mark.unlink(missing_ok=True)
        note: str | None = recall(*self._key)
        return note

    def remember(self, note: str) -> None:
        remember(note, *self._key)

    def forget(self) -> None:
        remember(None, *self._key)

    @contextmanager
    def at_stake(self) -> Iterator[None]:
        """Keeps a mark while the plan is built, which a process that dies leaves behind."""
        with ExitStack() as stack:
            with suppress(OSError):  # where nothing can be written, no pass was remembered
                if root := cache_root():
                    mark = root / NOTES / f"{self._prefix}{os.urandom(6).hex()}"
                    if sys.platform == "win32":  # where an open file cannot be removed
                        stack.callback(mark.unlink, missing_ok=True)
                    _hold(stack.enter_context(mark.open("xb")))
                    if sys.platform != "win32":
                        stack.callback(mark.unlink, missing_ok=True)
            yield

    @property
    def _prefix(self) -> str:
        return f"building-{digest(self._key)[:32]}-"

    def _marks(self) -> list[Path]:
        root = cache_root()
        return list((root / NOTES).glob(f"{self._prefix}*")) if root else []


def _hold(file: IO[bytes]) -> None:
    """Raises OSError if another process holds the file. The system lets go for a process that dies."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _is_abandoned(mark: Path) -> bool:
    try:
        with mark.open("r+b") as file:
            _hold(file)
    except OSError:
        return False
    return True
