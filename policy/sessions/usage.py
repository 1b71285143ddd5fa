"""A meter measures what a session costs while it serves. No value of a tensor is kept."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import field
from operator import attrgetter, itemgetter
from time import perf_counter
from typing import Any
from weakref import WeakSet

from ..engine.immutable import immutable
from ..storage.limits import private_memory

# The upper bounds of the latency buckets, in seconds, from 1 us to 9,000 s. These steps are Renard's
# R20 series: each is about 12% above the last, and 1, 2.5 and 5, which Prometheus favours, are among them.
_STEPS = (100, 112, 125, 140, 160, 180, 200, 224, 250, 280, 315, 355, 400, 450, 500, 560, 630, 710, 800, 900)
_BOUNDS = [float(f"{step}e{power}") for power in range(-8, 2) for step in _STEPS]
BUCKETS = [f"{bound:g}" for bound in _BOUNDS]  # `Usage.latency` names them so.
_INNER_BOUNDS = _BOUNDS[:-1]  # The last bucket takes any longer call too.
_HALF_STEP = 10 ** (1 / 40)

# A meter's counters are one for each bucket, and then these. They are doubles, which CPython adds fastest.
_BEGUN, _SECONDS, _ERRORS, _BUILDS, _BUILD_SECONDS, _COUNTERS = range(len(_BOUNDS), len(_BOUNDS) + 6)
COUNTER_BYTES = 8 * _COUNTERS

_TRACKED_SHAPES, _KEPT_SHAPES, _KEPT_INPUTS = 256, 5, 8

# Reading a call's shapes takes some microseconds, so quick calls are sampled: one stands for a fiftieth of
# those before it, up to a limit. That limit is prime, so as to fall in with no cycle of the program's.
_QUICK_SECONDS, _SAMPLE_SHARE, _LARGEST_SAMPLE = 0.001, 50, 503

# A call is hung once it has run for this long, and for this many times as long as any call before it.
HUNG_SECONDS, _HUNG_FACTOR = 30, 20

_ShapeKey = tuple[Any, ...]  # It holds the names of a call's inputs, and then their shapes.


@immutable
class Shape:
    """These are the shapes of a call's first eight inputs, by name, and how many calls had them."""

    inputs: Mapping[str, tuple[int, ...]]
    calls: int

    @property
    def elements(self) -> int:
        return sum(map(math.prod, self.inputs.values()))


@immutable
class Peak:
    """The process grew most during this call, of those with a far larger input than any before."""

    shape: Shape
    seconds: float
    grown_bytes: int


@immutable
class Usage:
    """This is what one model file cost in one period. Those of several periods or processes can be added.

    Attributes:
        since: When the period began.
        file: The model file, unless the model was given as bytes.
        calls: How many calls ended, those that failed included.
        errors: How many calls failed.
        seconds: How long the calls took together.
        latency: How many calls fell in each bucket, by its upper bound in seconds. The bounds are Renard's
            R20 series, about 12% apart. Empty buckets are left out, and the counts are not cumulative.
        shapes: The five commonest input shapes. With many quick calls or many shapes, they are estimated.
        builds: How many sessions were built.
        build_seconds: How long that took together.
        peak: The call that took the most new memory. It is measured on Linux only.
    """

    since: str = ""
    file: str | None = None
    calls: int = 0
    errors: int = 0
    seconds: float = 0
    latency: Mapping[str, int] = field(default_factory=dict)
    shapes: tuple[Shape, ...] = ()
    builds: int = 0
    build_seconds: float = 0
    peak: Peak | None = None

    def __add__(self, other: Usage) -> Usage:
        latency = dict(self.latency)
        for bound, count in other.latency.items():
            latency[bound] = latency.get(bound, 0) + count
        return Usage(
            since=min(self.since or other.since, other.since or self.since),
            file=other.file or self.file,
            calls=self.calls + other.calls,
            errors=self.errors + other.errors,
            seconds=round(self.seconds + other.seconds, 9),
            latency=latency,
            shapes=_commonest(self.shapes + other.shapes),
            builds=self.builds + other.builds,
            build_seconds=round(self.build_seconds + other.build_seconds, 9),
            peak=max(filter(None, [self.peak, other.peak]), key=attrgetter("grown_bytes"), default=None),
        )

    def percentile_ms(self, percent: float) -> float | None:
        """Return the time within which this percentage of the calls ended, to 7%, or None without calls."""
        behind = sum(self.latency.values()) * percent / 100
        for bound in filter(self.latency.__contains__, BUCKETS):
            if (behind := behind - self.latency[bound]) <= 0:
                return float(f"{1000 * float(bound) / _HALF_STEP:.3g}")
        return None


def counted_between(before: Sequence[float], after: Sequence[float]) -> Usage:
    """Return what a meter counted between two readings. An empty `before` stands for its start."""
    counts = [new - old for old, new in zip(before or [0] * _COUNTERS, after, strict=True)]
    latency = {bound: int(count) for bound, count in zip(BUCKETS, counts, strict=False) if count}
    return Usage(
        calls=sum(latency.values()),
        errors=int(counts[_ERRORS]),
        seconds=round(counts[_SECONDS], 9),
        latency=latency,
        builds=int(counts[_BUILDS]),
        build_seconds=round(counts[_BUILD_SECONDS], 9),
    )


def calls_in_flight(counts: Sequence[float]) -> int:
    """Return how many calls had begun and not ended when a meter's counters read this."""
    return max(0, int(counts[_BEGUN] - sum(counts[:_BEGUN])))


def _commonest(shapes: Iterable[Shape]) -> tuple[Shape, ...]:
    """Add up the calls of equal shapes, and return those with the most."""
    calls: Counter[tuple[tuple[str, tuple[int, ...]], ...]] = Counter()
    for shape in shapes:
        calls[tuple(sorted(shape.inputs.items()))] += shape.calls
    return tuple(Shape(dict(inputs), count) for inputs, count in calls.most_common(_KEPT_SHAPES))


class Meter:
    """A meter counts the builds and calls of the sessions that run one model file on one plan.

    It takes no lock, so it is safe in a signal handler and across a fork. No count is lost all the same,
    since CPython does not switch threads within `counts[index] += 1`.

    Attributes:
        file: The model file, unless the model was given as bytes.
        counts: The counters, which may lie in shared memory.
        sessions: Whatever stands for each open session. One that is dropped leaves by itself.
        wake: Called once, before the next build or call is counted.
        stale: Why its sessions could not follow the policy when that was reloaded.
        forked: Whether its sessions were built in the process that this one was forked from.
    """

    def __init__(self, file: str | None = None) -> None:
        self.file = file
        self.sessions: WeakSet[Any] = WeakSet()
        self.wake: Callable[[Meter], None] | None = None
        self.stale: str | None = None
        self.forked = False
        self._running: list[float] = []  # Each call in flight began at one of these times.
        self.reset()

    def reset(self) -> None:
        """Start from nothing, in this process's own memory."""
        self.counts = _new_counters()
        self._shapes: dict[_ShapeKey, int] = {}
        self._running.clear()
        self._calls = 0  # The samples so far stand for this many.
        self._unsampled, self._weight = 0, 1  # These are the calls before the next sample, and its worth.
        # When the sampled call began, its shapes if they are unusually large, and then the memory in use.
        self._sampled: tuple[float, _ShapeKey | None, int] | None = None
        self._largest = 0  # The last unusually large input had this many elements.
        self._peak: Peak | None = None
        self._taken = Usage()  # This is all that `take_details` has returned.

    def move_counts(self, memory: memoryview) -> None:
        """Go on counting in other memory, of `COUNTER_BYTES`."""
        counts = memory.cast("d")
        counts[:], self.counts = self.counts, counts

    def take_counts(self) -> Sequence[float]:
        """Return the counters, and go on from zero in this process's own memory."""
        fresh = _new_counters()
        counts, self.counts, self._unsampled, self._weight = self.counts, fresh, 0, 1
        return tuple(counts)

    def built(self, seconds: float) -> None:
        self._wake()
        self.counts[_BUILDS] += 1
        self.counts[_BUILD_SECONDS] += seconds

    def begin(self, feed: Any = None) -> float:
        """Note that a call begins with these inputs, and return what `end` takes."""
        if self._unsampled > 0:
            self._unsampled -= 1
            self.counts[_BEGUN] += 1.0
            self._running.append(started := perf_counter())
            return started
        self._wake()
        weight, self._weight = self._weight, 1
        self._calls += weight
        unusual = self._note_shapes(feed, weight) if feed else None
        memory = private_memory() if unusual else 0
        self.counts[_BEGUN] += 1.0
        self._running.append(started := perf_counter())
        self._sampled = started, unusual, memory
        return started

    def end(self, started: float, failed: bool = False) -> None:
        took = perf_counter() - started
        try:
            self._running.remove(started)
        except ValueError:  # It began before a fork, and is the parent's.
            return
        bucket = bisect_left(_INNER_BOUNDS, took)
        counts = self.counts
        counts[bucket] += 1.0
        counts[_SECONDS] += took
        if failed:
            counts[_ERRORS] += 1
        if self._sampled:
            self._end_sampled(started, took)

    def timed_run(self, session: Any, failed: Callable[[float, BaseException], None]) -> Callable[..., Any]:
        """Return a session's `run`, measured. For a call that raises, `failed` must `end` or `cancel` it.

        Most calls take this way, so what `begin` and `end` do for an unsampled call is written out here,
        which saves a third of the cost.
        """
        running, unmeasured = self._running, session.run

        def run(names: Any, feed: Any, options: Any) -> Any:
            if sampled := self._unsampled <= 0:
                started = self.begin(feed)
            else:
                self._unsampled -= 1
                self.counts[_BEGUN] += 1.0
                running.append(started := perf_counter())
            try:
                answer = unmeasured(names, feed, options)
            except BaseException as error:
                failed(started, error)
                raise
            if sampled:
                self.end(started)
                return answer
            took = perf_counter() - started
            try:
                running.remove(started)
            except ValueError:
                return answer
            bucket = bisect_left(_INNER_BOUNDS, took)
            counts = self.counts
            counts[bucket] += 1.0
            counts[_SECONDS] += took
            return answer

        return run

    def cancel(self, started: float) -> None:
        """Do not count a call that has begun."""
        with suppress(ValueError):
            self._running.remove(started)
            self.counts[_BEGUN] -= 1.0

    def usage(self) -> Usage:
        """Return the figures so far."""
        return self._taken + self._details(self._shapes, self._peak) + counted_between((), self.counts)

    def take_details(self) -> Usage:
        """Return the shapes and the peak that were seen since this was last called."""
        shapes, peak, self._shapes, self._peak = self._shapes, self._peak, {}, None
        self._taken += (details := self._details(shapes, peak))
        return details

    def running_seconds(self) -> float | None:
        """Return how long the oldest call in flight has run."""
        oldest = min(self._running.copy(), default=None)
        return None if oldest is None else round(perf_counter() - oldest, 3)

    def is_hung(self) -> bool:
        """Tell whether a call has run for far longer than any before it. A first call may take any time."""
        earlier = [bound for bound, count in zip(_BOUNDS, self.counts, strict=False) if count]
        return bool(earlier) and (self.running_seconds() or 0) > max(HUNG_SECONDS, _HUNG_FACTOR * earlier[-1])

    def _details(self, shapes: dict[_ShapeKey, int], peak: Peak | None) -> Usage:
        seen = _commonest(_as_shape(key, calls) for key, calls in shapes.copy().items())
        return Usage(file=self.file, shapes=seen, peak=peak)

    def _wake(self) -> None:
        wake, self.wake = self.wake, None
        if wake:
            wake(self)

    def _note_shapes(self, feed: Any, calls: int) -> _ShapeKey | None:
        """Count a call's shapes, and return them if its input is twice as large as the last such one."""
        shapes = self._shapes
        try:
            key = (*feed, *map(shape_of, feed.values()))
            elements = 0 if key in shapes else sum(map(math.prod, key[len(feed) :]))
        except Exception:  # noqa: BLE001 (an input may be any object, which is for ONNX Runtime to judge)
            return None
        shapes[key] = shapes.get(key, 0) + calls
        if len(shapes) > _TRACKED_SHAPES:
            self._shapes = dict(sorted(shapes.copy().items(), key=itemgetter(1))[-4 * _KEPT_SHAPES :])
        if elements <= 2 * self._largest:
            return None
        self._largest = elements
        return key

    def _end_sampled(self, started: float, took: float) -> None:
        if not (sampled := self._sampled) or sampled[0] is not started:
            return
        self._sampled, (_, unusual, memory) = None, sampled
        if took < _QUICK_SECONDS and not self.wake:
            self._weight = min(self._calls // _SAMPLE_SHARE | 1, _LARGEST_SAMPLE)
            self._unsampled = self._weight - 1
        if unusual and (grown := private_memory() - memory) > (self._peak.grown_bytes if self._peak else 0):
            self._peak = Peak(_as_shape(unusual, 1), round(took, 9), grown)


def _new_counters() -> memoryview[float]:
    return memoryview(bytearray(COUNTER_BYTES)).cast("d")


def shape_of(value: Any) -> tuple[int, ...]:
    """Return the shape of an array, an `OrtValue` or nested lists."""
    if isinstance(value, list):
        return (len(value), *(shape_of(value[0]) if value else ()))
    if type(shape := getattr(value, "shape", ())) is tuple:
        return shape
    with suppress(Exception):  # An `OrtValue` has a method, which raises unless it is a tensor.
        return tuple(map(int, shape() if callable(shape) else shape))
    return ()


def _as_shape(key: _ShapeKey, calls: int) -> Shape:
    inputs = list(zip(key, key[len(key) // 2 :], strict=False))[:_KEPT_INPUTS]
    return Shape({str(name): tuple(map(int, shape)) for name, shape in inputs}, calls)
