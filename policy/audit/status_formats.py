"""A fleet's status is shown as a table for people, and as gauges for Prometheus."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from ..engine.kinds import short_ep
from ..engine.text import counted
from .changes import Change, short
from .history import pages_of, when
from .status import FleetStatus, ModelStatus

_HEADER = ("HOST", "SERVICE", "MODEL", "STATE", "SINCE (UTC)", "REVISION", "RUNS ON")
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

Labels = dict[str, str]


class Gauge(NamedTuple):
    name: str
    meaning: str
    samples: Iterable[tuple[Labels, float]]


def table(status: FleetStatus) -> Iterator[str]:
    """Yield the table a part at a time."""
    rows = status.rows
    yield from pages_of(_HEADER, ((_cells(row), list(_details(row))) for row in rows))
    hosts, degraded = len({row.host for row in rows}), sum(row.degraded for row in rows)
    yield f"\n{degraded:,} of {counted(len(rows), 'row')} degraded, on {counted(hosts, 'host')}"


def gauges(rows: Sequence[ModelStatus], unread: int) -> Iterator[Gauge]:
    def of_rows(
        name: str,
        meaning: str,
        value: Callable[[ModelStatus], float],
        labels: Callable[[ModelStatus], Labels] = lambda _: {},
    ) -> Gauge:
        return Gauge(f"ortpolicy_model_{name}", meaning, ((subject(r) | labels(r), value(r)) for r in rows))

    meaning = "1 if the model is not where it should be or once was."
    yield of_rows("degraded", meaning, lambda row: int(row.degraded), lambda row: {"state": row.state})
    yield of_rows("info", "Where the model runs, and under which policy.", lambda _: 1, _place)
    yield of_rows("processes", "The live processes that use it.", lambda row: row.processes)
    yield of_rows("since_timestamp_seconds", "Since when it runs there.", lambda row: _seconds(row.since))
    meaning = "When it last started or moved."
    yield of_rows("last_record_timestamp_seconds", meaning, lambda row: _seconds(row.last_time))
    yield Gauge("ortpolicy_audit_unread", "Damaged lines and unreadable folders.", [({}, unread)])
    yield Gauge("ortpolicy_audit_read_timestamp_seconds", "When the folders were read.", [({}, time.time())])


def metrics(status: FleetStatus) -> Iterator[str]:
    """Yield the gauges in Prometheus' text format, line by line, since a fleet has very many."""
    for name, meaning, samples in gauges(status.rows, status.unread):
        yield f"# HELP {name} {meaning}\n# TYPE {name} gauge"
        for labels, value in samples:
            pairs = ",".join(f'{key}="{text.translate(_ESCAPES)}"' for key, text in labels.items() if text)
            yield f"{name}{{{pairs}}} {value}" if pairs else f"{name} {value}"


def subject(row: ModelStatus) -> Labels:
    return {"host": row.host, "service": row.service or "", "model": row.model}


def _cells(row: ModelStatus) -> tuple[str, ...]:
    plan = row.now.text if row.now else "nothing" if row.decision_id else "-"
    return (
        row.host,
        row.service or "",
        row.model or "-",
        row.state,
        when(row.since),
        short(_policy(row)),
        plan,
    )


def _details(row: ModelStatus) -> Iterator[str]:
    changes = [
        *row.changed,
        *([Change("policy", row.policy_before, _policy(row))] if row.policy_before else []),
    ]
    sections = {
        "from": [", ".join(filter(None, [row.package, row.file]))] if row.package else [],
        "usage": _usage(row),
        "before": [row.before.text] if row.before else [],
        "plan": [row.wanted.text] if row.wanted and row.state == "crashed" and not row.before else [],
        "why": row.why,
        "changed": [*map(str, changes), *_effect(row)] if changes else [],
    }
    for title, lines in sections.items():
        yield from (f"{'' if index else title:9}{line}" for index, line in enumerate(lines))


def _usage(row: ModelStatus) -> list[str]:
    parts = [str(row.usage)] if row.usage and row.usage.calls else []
    if row.processes:
        alive = f"{row.processes:,} {'process' if row.processes == 1 else 'processes'}"
        parts.append(f"{alive} on {' and '.join(map(short, row.revisions))}")
    return ["; ".join(parts)] if parts else []


def _effect(row: ModelStatus) -> Iterator[str]:
    """Say when the change came, unless the row does, and what it did to the latency."""
    parts = [f"at {when(row.changed_at)}"] if row.changed_at and row.changed_at != row.since else []
    if (old := row.usage_before) and (new := row.usage_after) and old.p50_ms and new.p50_ms:
        parts.append(f"p50 {old.p50_ms:g} -> {new.p50_ms:g} ms, p95 {old.p95_ms:g} -> {new.p95_ms:g} ms")
    if parts:
        yield f"({'; '.join(parts)})"


def _policy(row: ModelStatus) -> str:
    return row.revision or row.policy_digest


def _place(row: ModelStatus) -> Labels:
    labels = {"package": row.package, "revision": row.revision}
    if plan := row.now:
        where = {"ep": short_ep(plan.ep or ""), "device": plan.device, "variant": plan.variant}
        labels = {**where, "backend": plan.backend, **labels}
    return {name: text for name, text in labels.items() if text}


def _seconds(timestamp: str) -> float:
    try:
        return datetime.fromisoformat(timestamp).timestamp()
    except ValueError:  # no writer of ours made the record
        return math.nan
