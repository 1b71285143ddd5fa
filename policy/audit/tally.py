"""A tally adds up the calls of many periods and processes, in little memory."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from dataclasses import dataclass

from ..engine.text import counted
from ..sessions.usage import BUCKETS, Usage

_POSITIONS = {bound: position for position, bound in enumerate(BUCKETS)}


@dataclass(frozen=True, slots=True)
class UsageSummary:
    """These are the calls of a period, those that failed included. The percentiles are right to 7%."""

    calls: int
    errors: int
    p50_ms: float | None
    p95_ms: float | None

    def __str__(self) -> str:
        latency = f", p50 {self.p50_ms:g} ms, p95 {self.p95_ms:g} ms" if self.p50_ms else ""
        return f"{counted(self.calls, 'call')}, {counted(self.errors, 'error')}{latency}"


@dataclass(frozen=True, slots=True)
class Tally:
    """This is the part of a `Usage` that a status needs. A map of buckets would take far more memory."""

    calls: int = 0
    errors: int = 0
    seconds: float = 0
    first: int = 0  # the position of the bucket at which `counts` begins
    counts: array[float] | tuple[()] = ()

    @staticmethod
    def of(usage: Usage) -> Tally:
        counts = {_POSITIONS[bound]: count for bound, count in usage.latency.items() if bound in _POSITIONS}
        return Tally(usage.calls, usage.errors, usage.seconds, *_packed(dict(counts)))

    def __add__(self, other: Tally) -> Tally:
        if self is NOTHING or other is NOTHING:
            return other if self is NOTHING else self
        counts = dict(enumerate(self.counts, self.first))
        for position, count in enumerate(other.counts, other.first):
            counts[position] = counts.get(position, 0) + count
        totals = self.calls + other.calls, self.errors + other.errors, self.seconds + other.seconds
        return Tally(*totals, *_packed(counts))

    def buckets(self) -> Iterator[tuple[str, int]]:
        """Yield each upper bound in seconds, with the calls of that bucket alone."""
        return zip(BUCKETS[self.first :], map(int, self.counts), strict=False)

    def summary(self) -> UsageSummary:
        usage = Usage(latency={bound: count for bound, count in self.buckets() if count})
        return UsageSummary(self.calls, self.errors, usage.percentile_ms(50), usage.percentile_ms(95))


NOTHING = Tally()


def _packed(counts: dict[int, float]) -> tuple[int, array[float]]:
    span = range(min(counts, default=0), max(counts, default=-1) + 1)
    # Single precision takes half the room, and holds a count exactly up to 2**24.
    kind = "f" if max(counts.values(), default=0) <= 2**24 else "d"
    return span.start, array(kind, [counts.get(position, 0) for position in span])
