"""Recording what a governed program gives its models, for `tune -- PROGRAM`.

Each process writes a folder for each model, and writes as it goes, since a worker may be killed at any
time. The folders lie in a private one that `tune` made, which is why their pickles can be trusted.
"""

from __future__ import annotations

import os
import pickle
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, wraps
from pathlib import Path
from typing import Any, NamedTuple

from ..engine.model import Model
from ..engine.plain import digest
from ..engine.policy import Decision, evaluation_of
from ..engine.request import Request
from ..ort.library import ort
from ..storage.files import write_atomically

VARIABLE = "ORTPOLICY_CAPTURE"

_DECISION = "_ortpolicy_captured_for"  # an attribute of each session that is recorded
_REQUEST, _CALLS = "request", "calls"
_MOST_SHAPES, _MOST_BYTES = 256, 2**30  # of one model's inputs in one process


class Call(NamedTuple):
    """One call of `run`. Times are in seconds."""

    shapes: str  # a hash of the shapes of its inputs
    started: float  # by the clock that all processes share
    seconds: float
    pause: float  # since the model's previous call ended; infinite for the first


@dataclass(frozen=True)
class Capture:
    """What one process did with one model."""

    folder: Path
    model: Model
    request: Request
    calls: tuple[Call, ...]

    def has_inputs(self, shapes: str) -> bool:
        return (self.folder / shapes).exists()

    def inputs(self, shapes: str) -> dict[str, Any]:
        """The arrays of one of the calls with these shapes."""
        return dict(pickle.loads((self.folder / shapes).read_bytes()))


def captures(folder: Path) -> Iterator[Capture]:
    for path in sorted(folder.glob(f"*/{_REQUEST}")):
        model, request = pickle.loads(path.read_bytes())
        *lines, _unfinished = path.with_name(_CALLS).read_text().split("\n")
        calls = (Call(shapes, *map(float, times)) for shapes, *times in map(str.split, lines))
        yield Capture(path.parent, model, request, tuple(calls))


def record(session: Any, decision: Decision, folder: str) -> None:
    """From now on, write down the session's calls of `run`."""
    _watch_runs(folder)
    setattr(session, _DECISION, decision)
    with suppress(OSError):
        _recorder(decision, folder)  # so that `tune` can name a model that was never run


@cache
def _watch_runs(folder: str) -> None:
    """On the class: a wrapper on a session would keep it alive, and hide a subclass's own `run`."""
    session_class = ort().InferenceSession
    run = session_class.run

    @wraps(run)
    def recorded(self: Any, output_names: Any, input_feed: Any, run_options: Any = None) -> Any:
        started, clock = time.time(), time.perf_counter()
        outputs = run(self, output_names, input_feed, run_options)
        seconds = time.perf_counter() - clock
        if decision := getattr(self, _DECISION, None):
            # A full disk, or an input that is no array, costs a sample and never the program's answer.
            with suppress(OSError, ValueError, RuntimeError):
                _recorder(decision, folder).add(input_feed, started, seconds)
        return outputs

    session_class.run = recorded


class _Recorder:
    def __init__(self, decision: Decision, root: str) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix=f"{time.time_ns()}-", dir=root))
        self._calls = (self._folder / _CALLS).open("ab", buffering=0)
        write_atomically(
            self._folder / _REQUEST, pickle.dumps((decision.model, evaluation_of(decision).request))
        )
        self._lock = threading.Lock()
        self._counts: Counter[str] = Counter()
        self._sizes: dict[str, int] = {}  # of the inputs that are kept
        self._ended = float("-inf")

    def add(self, feed: Mapping[str, Any], started: float, seconds: float) -> None:
        arrays = {name: _array(value) for name, value in feed.items() if value is not None}
        shapes = digest({name: array.shape for name, array in arrays.items()})[:16]
        with self._lock:
            self._calls.write(f"{shapes} {started} {seconds} {max(0, started - self._ended)}\n".encode())
            self._counts[shapes] += 1
            # Calls 1, 2, 4 and so on replace one another: a first call is often a warm-up on zeros.
            if self._counts[shapes].bit_count() == 1:
                self._keep(shapes, arrays)
            self._ended = time.time()

    def _keep(self, shapes: str, arrays: Mapping[str, Any]) -> None:
        if shapes in self._sizes or (
            len(self._sizes) < _MOST_SHAPES and sum(self._sizes.values()) < _MOST_BYTES
        ):
            write_atomically(self._folder / shapes, content := pickle.dumps(arrays))
            self._sizes[shapes] = len(content)


_recorders: dict[tuple[int, str], _Recorder] = {}


def _recorder(decision: Decision, root: str) -> _Recorder:
    """One for all sessions of an equal request, and a new one after a fork."""
    key = os.getpid(), decision.id
    return _recorders.get(key) or _recorders.setdefault(key, _Recorder(decision, root))


def _array(value: Any) -> Any:
    """`run` also takes lists, `OrtValue`s, and text as objects."""
    import numpy as np

    array = np.asarray(value.numpy() if hasattr(value, "numpy") else value)
    return array.astype(str) if array.dtype.kind == "O" else array
