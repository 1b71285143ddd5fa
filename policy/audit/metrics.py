"""Prometheus gets the status as metrics. Only serving them needs the extra `metrics`."""

from __future__ import annotations

import math
import socket
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from ..engine.errors import bad_input
from ..engine.kinds import short_ep
from ..sessions.usage import BUCKETS
from ..storage.files import reason
from .diagnosis import ModelStatus
from .history import Calls, UsageSummary
from .inputs import Archive
from .status import Entry, entries
from .tracking import Tracker

if TYPE_CHECKING:
    from prometheus_client import Metric

MODELS = 100  # So many of a service's models get a label of their own.
OTHER_MODELS = "(other)"

# These run from 100 us to 500 s. Each is also a bound of the stored buckets, so the counts are exact.
_BOUNDS = [float(f"{step}e{power}") for power in range(-4, 3) for step in (1, 2.5, 5)]
_SECONDS = {bound: float(bound) for bound in BUCKETS}
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

Labels = dict[str, str]


class Family(NamedTuple):
    """Each of a metric's samples has a suffix for its name, its labels and its value."""

    name: str
    meaning: str
    samples: Iterable[tuple[str, Labels, float]]
    type: str = "gauge"


def as_text(rows: Sequence[ModelStatus], unread: int) -> Iterator[str]:
    """Yield the gauges in Prometheus' text format, line by line, since a fleet has very many."""
    for name, meaning, samples, _ in _gauges(rows, unread):
        yield f"# HELP ortpolicy_{name} {meaning}\n# TYPE ortpolicy_{name} gauge"
        for _, labels, value in samples:
            pairs = ",".join(f'{key}="{text.translate(_ESCAPES)}"' for key, text in labels.items() if text)
            yield f"ortpolicy_{name}{{{pairs}}} {value}" if pairs else f"ortpolicy_{name} {value}"


@contextmanager
def serving(tracker: Tracker, host: str, port: int) -> Iterator[int]:
    """Answer on this address, and no other, for the block, which gets the port."""
    try:
        from prometheus_client import CollectorRegistry, start_http_server
    except ImportError:
        how = 'install it with `pip install "ortpolicy[metrics]"`'
        raise bad_input("`--listen` needs prometheus_client", how) from None
    registry = CollectorRegistry()
    registry.register(_Collector(tracker))
    tracker.look()  # The first reading may take longer than Prometheus waits.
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


class _Collector:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker, self._lock = tracker, threading.Lock()

    def collect(self) -> Iterator[Metric]:
        from prometheus_client import Metric

        with self._lock:
            found, unread = list(_bounded(entries(self._tracker, Archive()))), self._tracker.unread
        for name, meaning, samples, kind in (
            *_gauges([each.row for each in found], unread),
            *_counters(found),
        ):
            metric = Metric(f"ortpolicy_{name}", meaning, kind)
            for suffix, labels, value in samples:
                metric.add_sample(metric.name + suffix, labels, value)
            yield metric


def _gauges(rows: Sequence[ModelStatus], unread: int) -> Iterator[Family]:
    degraded = (("", _subject(row) | {"state": row.state}, int(row.degraded)) for row in rows)
    yield Family("model_degraded", "1 if the model is not where it should be or once was.", degraded)
    places = (("", _subject(row) | _place(row), 1) for row in rows)
    yield Family("model_info", "Where the model runs, and under which policy.", places)
    processes = (("", _subject(row), row.processes) for row in rows)
    yield Family("model_processes", "The live processes that use it.", processes)
    since = (("", _subject(row), _seconds(row.since)) for row in rows)
    yield Family("model_since_timestamp_seconds", "When it came there, or into its trouble.", since)
    last = (("", _subject(row), _seconds(row.last_time)) for row in rows)
    yield Family("model_last_record_timestamp_seconds", "When it last started or moved.", last)
    yield Family("audit_unread", "Damaged lines and unreadable folders.", [("", {}, unread)])
    yield Family("audit_read_timestamp_seconds", "When the folders were read.", [("", {}, time.time())])


def _counters(found: Iterable[Entry]) -> Iterator[Family]:
    used = [(_subject(each.row), each.calls) for each in found if each.row.usage]
    calls = (("_total", labels, each.calls) for labels, each in used)
    yield Family("calls", "Calls that ended, well or not.", calls, "counter")
    errors = (("_total", labels, each.errors) for labels, each in used)
    yield Family("call_errors", "Calls that raised.", errors, "counter")
    latency = (sample for labels, each in used for sample in _histogram(labels, each))
    yield Family("call_duration_seconds", "How long they took.", latency, "histogram")


def _histogram(labels: Labels, calls: Calls) -> Iterator[tuple[str, Labels, float]]:
    for limit in _BOUNDS:
        within = sum(
            count for bound, count in calls.latency.items() if _SECONDS.get(bound, math.inf) <= limit
        )
        yield "_bucket", labels | {"le": str(limit)}, within
    yield "_bucket", labels | {"le": "+Inf"}, calls.calls
    yield "_count", labels, calls.calls
    yield "_sum", labels, calls.seconds


def _bounded(every: Iterable[Entry]) -> Iterator[Entry]:
    """Put a service's newest models under one name, since a program may name each after a temporary file."""
    for _, own in groupby(every, lambda each: (each.row.host, each.row.service)):
        oldest_first = sorted(own, key=lambda each: each.began)
        yield from oldest_first[:MODELS]
        if rest := oldest_first[MODELS:]:
            row, _, began = max(rest, key=lambda each: (each.row.degraded, each.began))
            calls = Calls.total(each.calls for each in rest)
            yield Entry(replace(row, model=OTHER_MODELS, usage=UsageSummary.of(calls)), calls, began)


def _subject(row: ModelStatus) -> Labels:
    return {"host": row.host, "service": row.service or "", "model": row.model}


def _place(row: ModelStatus) -> Labels:
    labels = {"package": row.package, "revision": row.revision}
    if plan := row.now:
        where = {"ep": short_ep(plan.ep or ""), "device": plan.device, "variant": plan.variant}
        labels = {**where, "backend": plan.backend, **labels}
    return {name: text for name, text in labels.items() if text}


def _seconds(timestamp: str) -> float:
    try:
        return datetime.fromisoformat(timestamp).timestamp()
    except ValueError:  # No writer of ours made the record.
        return math.nan
