"""A job holds what was asked of `tune`, and the time and the room that it has for that."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..engine.errors import InputError, bad_input
from ..storage.files import reason
from .folder import TunedFolder
from .report import Goal


@dataclass(frozen=True)
class Method:
    """Says how to measure and to judge."""

    goal: Goal = "latency"
    tolerance: float | None = None
    check: str | None = None  # a command line
    rounds: int = 5
    seconds: float = 1.0  # of timed runs in each measurement
    timeout: float = 300.0  # for the rest of a measurement


@dataclass(frozen=True)
class Job:
    """One use of `tune`.

    Attributes:
        policies: The sources of the policy, as `--policy` names them.
        request: The keywords of `Policy.decide`.
        deadline: When the last child must have ended, by `time.monotonic`.
        scratch: A private folder, which is deleted afterwards.
        key: More facts for the rows to test.
        progress: Hears of each step as it starts.
    """

    method: Method
    folder: TunedFolder
    policies: Sequence[str]
    request: Mapping[str, Any]
    deadline: float
    scratch: Path
    key: Sequence[str] = ()
    write: bool = True
    progress: Callable[[str], None] = lambda _step: None

    def seconds_left(self) -> float:
        return max(0, self.deadline - time.monotonic())

    def within(self, seconds: float) -> Job:
        """Return the same job, with at most so much time."""
        return replace(self, deadline=min(self.deadline, time.monotonic() + seconds))

    def check_folder(self) -> None:
        """A folder that takes no writes shows now, not after the measurements."""
        if self.write:
            with self.folder.locked():
                pass

    @property
    def private_cache(self) -> dict[str, str]:
        """Return the variable under which trials prepare models, but not in the user's cache."""
        return {"ORTPOLICY_CACHE": str(self.scratch / "cache")}


@contextmanager
def private_folder() -> Iterator[Path]:
    """Make a folder that only this user can read, since a program's inputs are the user's data."""
    try:
        folder = tempfile.TemporaryDirectory(prefix="ortpolicy-", ignore_cleanup_errors=True)
    except OSError as error:
        raise no_room(reason(error)) from None
    with folder as name:
        yield Path(name)


def no_room(why: str) -> InputError:
    message = f"cannot write to the temporary folder: {why}"
    return bad_input(message, "set `TMPDIR` to a folder that has room and takes writes")
