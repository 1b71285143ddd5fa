"""For `tune -- PROGRAM`, a governed program records what it gives its models.

Each process writes a folder for each model, and writes as it goes, since a worker may be killed at any
time. The folders lie in a private one that `tune` made, which is why their pickles can be trusted.
"""

from __future__ import annotations

import os
import pickle
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..engine.model import Model
from ..engine.plain import digest
from ..engine.policy import Decision, evaluation_of
from ..engine.request import Request
from ..ort.private import Wrapper, native_of
from ..sessions.usage import shape_of
from ..storage.files import reason, write_atomically
from ..storage.locks import Lock

VARIABLE = "ORTPOLICY_CAPTURE"

_REQUEST, _CALLS, _TROUBLE = "request", "calls", "trouble"
_TROUBLE_BYTES = 256
_MOST_SHAPES, _MOST_BYTES = 256, 2**30  # A process keeps at most this much of one model's inputs.


class Call(NamedTuple):
    """Describes one call of `run`. Times are in seconds.

    Attributes:
        shapes: A hash of the shapes of its inputs.
        started: The time, by the clock that all processes share.
        pause: The time since the model's previous call ended. For the first it is infinite.
        builds: How many sessions of the model were built in that pause. For the first it is 0.
    """

    shapes: str
    started: float
    seconds: float
    pause: float
    builds: float


@dataclass(frozen=True)
class Capture:
    """Holds what one process did with one model."""

    folder: Path
    model: Model
    request: Request
    calls: tuple[Call, ...]

    def has_inputs(self, shapes: str) -> bool:
        return (self.folder / shapes).exists()

    def inputs(self, shapes: str) -> dict[str, Any]:
        """Return the inputs of one of the calls with these shapes."""
        return dict(pickle.loads((self.folder / shapes).read_bytes()))


def prepare(folder: Path) -> None:
    """Make the folder, with room set aside to say that the disk is full. Raises OSError."""
    folder.mkdir()
    (folder / _TROUBLE).write_bytes(b" " * _TROUBLE_BYTES)


def trouble(folder: Path) -> str | None:
    """Return why a process could not write down a call, if one could not."""
    return (folder / _TROUBLE).read_text(errors="replace").strip() or None


def captures(folder: Path) -> Iterator[Capture]:
    for path in sorted(folder.glob(f"*/{_REQUEST}")):
        model, request = pickle.loads(path.read_bytes())
        *lines, _unfinished = path.with_name(_CALLS).read_text().split("\n")
        calls = (Call(shapes, *map(float, numbers)) for shapes, *numbers in map(str.split, lines))
        yield Capture(path.parent, model, request, tuple(calls))


def record(session: Any, decision: Decision, folder: str) -> None:
    """Write down the calls of this new session from now on, wherever it moves."""
    runner = native_of(session)
    runner.mover.wrap = lambda inner: _Recorded(inner, decision, folder)
    runner.call_through(runner.mover.wrap(runner.inner))
    with _harmless(folder):
        _recorder(decision, folder).builds += 1


class _Recorded(Wrapper):
    def __init__(self, inner: Any, decision: Decision, folder: str) -> None:
        super().__init__(inner)
        self._decision, self._folder = decision, folder

    def run(self, names: Any, feed: Any, options: Any) -> Any:
        started, clock = time.time(), time.perf_counter()
        outputs = self.inner.run(names, feed, options)
        seconds = time.perf_counter() - clock
        with _harmless(self._folder):
            _recorder(self._decision, self._folder).add(feed, started, seconds)
        return outputs


@contextmanager
def _harmless(folder: str) -> Iterator[None]:
    """A failure to record is for `tune` to report, and never costs the program its answer."""
    try:
        yield
    except Exception as error:  # noqa: BLE001 (An input may be any object, and raise anything when pickled.)
        with suppress(OSError), Path(folder, _TROUBLE).open("r+b") as file:
            file.write(reason(error).encode(errors="replace").ljust(_TROUBLE_BYTES)[:_TROUBLE_BYTES])


class _Recorder:
    """Writes the folder of one model in one process."""

    def __init__(self, decision: Decision, root: str) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix=f"{time.time_ns()}-", dir=root))
        self._calls = (self._folder / _CALLS).open("ab", buffering=0)
        request = decision.model, evaluation_of(decision).request
        write_atomically(self._folder / _REQUEST, pickle.dumps(request))
        self._lock = Lock()
        self._counts: Counter[str] = Counter()
        self._sizes: dict[str, int] = {}  # These are the bytes of the inputs that are kept.
        self._ended = float("-inf")
        self.builds = 0  # It counts those since the last call.

    def add(self, feed: Mapping[str, Any], started: float, seconds: float) -> None:
        values = {name: each.numpy() if hasattr(each, "numpy") else each for name, each in feed.items()}
        shapes = digest({name: shape_of(value) for name, value in values.items()})[:16]
        with self._lock:
            pause, builds = max(0, started - self._ended), self.builds if self._counts else 0
            self._calls.write(f"{shapes} {started} {seconds} {pause} {builds}\n".encode())
            self._counts[shapes] += 1
            # Calls 1, 2, 4 and so on replace one another: a first call is often a warm-up on zeros.
            if self._counts[shapes].bit_count() == 1:
                self._keep(shapes, values)
            self._ended, self.builds = time.time(), 0

    def _keep(self, shapes: str, values: Mapping[str, Any]) -> None:
        has_room = len(self._sizes) < _MOST_SHAPES and sum(self._sizes.values()) < _MOST_BYTES
        if has_room or shapes in self._sizes:
            write_atomically(self._folder / shapes, content := pickle.dumps(values))
            self._sizes[shapes] = len(content)


_recorders: dict[tuple[int, str], _Recorder] = {}


def _recorder(decision: Decision, root: str) -> _Recorder:
    """Return the one recorder for all sessions of an equal request, or a new one after a fork."""
    key = os.getpid(), decision.id
    return _recorders.get(key) or _recorders.setdefault(key, _Recorder(decision, root))
