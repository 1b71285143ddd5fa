"""`audit status --listen` serves `/metrics`. It needs the extra `metrics`."""

from __future__ import annotations

import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from ..engine.errors import InputError, bad_input
from ..sessions.usage import BUCKETS, Usage
from ..storage.files import reason
from .history import UsageSummary
from .inputs import Archive
from .reader import OnDamage, Query, distinct
from .status import Entry, entries, gauges, subject
from .tracking import NO_CALLS, Findings, Tracker

MODELS = 100  # So many of a service's models get a label of their own.
OTHER_MODELS = "(other)"

# These run from 100 us to 500 s. Each is also a bound of the stored buckets, so the counts are exact.
_BOUNDS = [float(f"{step}e{power}") for power in range(-4, 3) for step in (1, 2.5, 5)]
_LABELS = ("host", "service", "model")


class StatusCollector(Collector):
    """This reads what is new in the folders at each scrape, and reports each damaged line and error once."""

    def __init__(
        self,
        folders: Sequence[Path],
        query: Query,
        on_damage: OnDamage,
        on_error: Callable[[InputError], None],
    ) -> None:
        self._trackers = [Tracker(folder, query) for folder in distinct(folders)]
        self._query, self._on_damage, self._on_error = query, on_damage, on_error
        self._damaged: set[str] = set()
        self._errors: set[str] = set()
        self._lock = threading.Lock()

    def collect(self) -> Iterator[Metric]:
        with self._lock:
            rows = list(_bounded(entries(Findings(*self._look()), self._query, Archive())))
            unread = len(self._damaged) + len(self._errors)
        for name, meaning, samples in gauges([each.row for each in rows], unread):
            gauge = GaugeMetricFamily(name, meaning)
            for labels, value in samples:
                gauge.add_sample(name, labels, value)
            yield gauge
        calls = CounterMetricFamily("ortpolicy_calls", "Calls that ended, well or not.", labels=_LABELS)
        errors = CounterMetricFamily("ortpolicy_call_errors", "Calls that raised.", labels=_LABELS)
        latency = HistogramMetricFamily(
            "ortpolicy_call_duration_seconds", "How long they took.", labels=_LABELS
        )
        for each in (each for each in rows if each.row.usage):
            names = list(subject(each.row).values())
            calls.add_metric(names, each.usage.calls)
            errors.add_metric(names, each.usage.errors)
            latency.add_metric(names, _cumulative(each.usage), each.usage.seconds)
        yield from (calls, errors, latency)

    def _look(self) -> Iterator[Findings]:
        known, self._errors = self._errors, set()
        for tracker in self._trackers:
            try:
                yield tracker.look(self._note_damage)
            except InputError as error:
                self._errors.add(str(error))
                if str(error) not in known:
                    self._on_error(error)

    def _note_damage(self, place: str) -> None:
        if place not in self._damaged:
            self._damaged.add(place)
            self._on_damage(place)


@contextmanager
def serving(collector: StatusCollector, host: str, port: int) -> Iterator[int]:
    """Answer on this address, and no other, for the block, which gets the port."""
    registry = CollectorRegistry()
    registry.register(collector)
    list(collector.collect())  # The first reading may take longer than Prometheus waits.
    try:
        server, _ = start_http_server(port, host, registry)
    except (OSError, UnicodeError) as error:
        help = None if isinstance(error, socket.gaierror) else "give a free port, and an address of this host"
        raise bad_input(f"cannot listen on `{host}:{port}`: {reason(error)}", help) from None
    try:
        yield server.server_port
    finally:
        server.shutdown()
        server.server_close()


def _bounded(every: Iterable[Entry]) -> Iterator[Entry]:
    """Put a service's newest models under one name, since a program may name each after a temporary file."""
    for _, own in groupby(every, lambda each: (each.row.host, each.row.service)):
        oldest_first = sorted(own, key=lambda each: each.began)
        yield from oldest_first[:MODELS]
        if rest := oldest_first[MODELS:]:
            worst = max(rest, key=lambda each: (each.row.degraded, each.began))
            usage = sum((each.usage for each in rest), NO_CALLS)
            yield Entry(
                replace(worst.row, model=OTHER_MODELS, usage=UsageSummary.of(usage)), usage, worst.began
            )


def _cumulative(usage: Usage) -> list[tuple[str, float]]:
    buckets = [(float(bound), count) for bound, count in usage.latency.items() if bound in BUCKETS]
    within = [(limit, sum(count for bound, count in buckets if bound <= limit)) for limit in _BOUNDS]
    return [*((floatToGoString(limit), count) for limit, count in within), ("+Inf", usage.calls)]  # type: ignore[no-untyped-call]
