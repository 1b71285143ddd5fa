"""A fleet's status as a table for people, and as metrics for Prometheus."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime

from ..engine.kinds import short_ep
from ..engine.text import counted
from .history import pages_of, when
from .status import FleetStatus, ModelStatus

_HEADER = ("HOST", "MODEL", "STATE", "SINCE (UTC)", "REVISION", "RUNS ON")
_DIGEST = 12  # digits that stand for a policy with no revision
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def table(status: FleetStatus) -> Iterator[str]:
    """A part at a time."""
    yield from pages_of(_HEADER, ((_cells(row), list(_details(row))) for row in status.rows))
    hosts, degraded = {row.host for row in status.rows}, {row.host for row in status.rows if row.degraded}
    yield f"\n{counted(len(hosts), 'host')}, {len(degraded):,} degraded"


def metrics(status: FleetStatus) -> Iterator[str]:
    """The lines of Prometheus' text format."""
    gauges: dict[str, tuple[str, Callable[[ModelStatus], tuple[Mapping[str, str | None], object]]]] = {
        "model_degraded": (
            "1 if the model is not where it should be or once was.",
            lambda row: ({"state": row.state}, int(row.degraded)),
        ),
        "model_info": ("Where the model runs, and under which policy.", lambda row: (_labels(row), 1)),
        "model_since_timestamp_seconds": ("Since when it runs there.", lambda row: ({}, _seconds(row.since))),
        "model_last_record_timestamp_seconds": (
            "When it last started or moved.",
            lambda row: ({}, _seconds(row.last_time)),
        ),
    }
    for name, (meaning, sample) in gauges.items():
        yield from _introduction(name, meaning)
        for row in status.rows:
            own, value = sample(row)
            labels = {"host": row.host, "model": row.model, **own}
            pairs = ",".join(f'{key}="{text.translate(_ESCAPES)}"' for key, text in labels.items() if text)
            yield f"ortpolicy_{name}{{{pairs}}} {value}"
    yield from _introduction("audit_unread", "Damaged lines and unreadable folders that were left out.")
    yield f"ortpolicy_audit_unread {status.unread}"


def _cells(row: ModelStatus) -> tuple[str, ...]:
    plan = row.now.text if row.now else "nothing"
    return row.host, row.model, row.state, when(row.since), _policy(row), plan


def _details(row: ModelStatus) -> Iterator[str]:
    if row.before:
        yield f"before   {row.before.text}"
    elif row.state == "crashed" and row.wanted:
        yield f"plan     {row.wanted.text}"
    for index, reason in enumerate(row.why):
        yield f"{'' if index else 'why':9}{reason}"
    changes = [f"{each.fact}: {each.before or 'none'} -> {each.now or 'none'}" for each in row.changed]
    if row.policy_before:
        changes.append(f"policy: {_short(row.policy_before)} -> {_policy(row)}")
    for index, change in enumerate(changes):
        yield f"{'' if index else 'changed':9}{change}"


def _policy(row: ModelStatus) -> str:
    return _short(row.revision or row.policy_digest)


def _short(name: str) -> str:
    """A digest or a commit's hash, as git would shorten it. Any other revision stays whole."""
    return name[:_DIGEST] if len(name) >= 40 and not name.strip("0123456789abcdef") else name


def _labels(row: ModelStatus) -> dict[str, str | None]:
    if (plan := row.now) is None:
        return {"revision": row.revision}
    where = {"ep": short_ep(plan.ep or ""), "device": plan.device, "variant": plan.variant}
    return {**where, "backend": plan.backend, "revision": row.revision}


def _introduction(name: str, meaning: str) -> Iterator[str]:
    yield f"# HELP ortpolicy_{name} {meaning}"
    yield f"# TYPE ortpolicy_{name} gauge"


def _seconds(timestamp: str) -> str:
    try:
        return f"{datetime.fromisoformat(timestamp).timestamp():.3f}"
    except ValueError:  # no writer of ours made the record
        return "NaN"
