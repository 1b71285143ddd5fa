"""`audit status` says who is not where they should be, since when and why, and what each model costs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Literal, NamedTuple

from ..engine.errors import InputError
from ..engine.text import counted
from .changes import policy_change, short
from .diagnosis import ModelStatus, diagnose
from .history import Calls, History, UsageSummary
from .inputs import Archive
from .reader import OnDamage, Query, ignore, require_log
from .records import Event, when
from .show import pages_of
from .starts import HEALTHY, Use, summary
from .tracking import Notice, Tracker

_HEADER = ("HOST", "SERVICE", "MODEL", "STATE", "SINCE (UTC)", "REVISION", "RUNS ON")


@dataclass(kw_only=True)
class FleetStatus:
    """`ortpolicy audit status --json` prints this. `unread` counts damaged lines and unreadable folders."""

    version: Literal[1]
    kind: Literal["audit-status"]
    at: str | None = None
    unread: int = 0
    rows: list[ModelStatus] = field(default_factory=list)


class Entry(NamedTuple):
    """An entry is a row with all its calls and the time of its first record, which metrics need."""

    row: ModelStatus
    calls: Calls
    began: str


def fleet_status(
    folders: Sequence[Path], query: Query, on_damage: OnDamage, on_error: Callable[[InputError], object]
) -> FleetStatus:
    """Return the rows as they stood at the query's `until`, of what has started or served since its `since`.

    Only the rows of each folder are kept, so the folders that share a host are read again, together. One
    that cannot be read goes to `on_error`, and does not hide the others.
    """
    status, archive = FleetStatus(version=1, kind="audit-status", at=query.until), Archive()
    rows, homes = dict[Path, list[ModelStatus]](), defaultdict[str, list[Path]](list)
    for folder in folders:
        tracker = Tracker([folder], query, on_damage, on_error)
        rows[folder] = [each.row for each in entries(tracker, archive)]
        status.unread += tracker.unread
        for host in {host for host, _ in tracker.services}:
            homes[host].append(folder)
    if not homes and not status.unread:
        require_log(folders)
    shared = dict.fromkeys(folder for own in homes.values() if len(own) > 1 for folder in own)
    found = [each.row for each in entries(Tracker(list(shared), query, ignore, ignore), archive)]
    found += (row for folder in rows if folder not in shared for row in rows[folder])
    status.rows = sorted(found, key=attrgetter("host"))
    return status


def entries(tracker: Tracker, archive: Archive) -> Iterator[Entry]:
    """Read what is new, and yield the rows by host, service and model."""
    tracker.look()
    query = tracker.query
    for (host, name), service in sorted(tracker.services.items()):
        models: dict[str, dict[Use, History]] = defaultdict(dict)
        for use, history in service.histories.items():
            if query.is_recent(history.seen):
                models[use.model][use] = history
        own = {model: _entry(archive, histories) for model, histories in models.items()}
        for notice in service.notices(query):
            concerned = [each.row for each in own.values() if notice.concerns(each.row.model)]
            if not concerned and query.has_model_name(notice.model):
                concerned = [_empty_row(host, name, notice)]
                own[notice.model] = Entry(concerned[0], Calls(), notice.time)
            for row in concerned:
                _add_notice(row, notice)
        yield from (own[model] for model in sorted(own))


def _entry(archive: Archive, histories: dict[Use, History]) -> Entry:
    """Make one row of the ways in which a service uses a model."""
    every = histories.values()
    for history in every:
        history.condense()
    use, row = _worst({use: diagnose(archive, history.streaks) for use, history in histories.items()})
    if not row.degraded and (held := next((each.held for each in every if each.held), None)):
        earlier = [each for each in histories[use].streaks if each.record.time < held.since]
        row = diagnose(archive, [*earlier, held])
    calls = Calls.total(each.calls for each in every)
    policies = {process: policy for each in every for process, policy in each.processes.items()}
    row.service, row.usage = use.service or None, UsageSummary.of(calls)
    row.processes, row.revisions = len(policies), tuple(sorted(set(policies.values())))
    return Entry(row, calls, min(each.began for each in every))


def _worst(rows: dict[Use, ModelStatus]) -> tuple[Use, ModelStatus]:
    """Choose the latest use in trouble, or else the latest.

    A trouble is cleared when the same worker later starts well on the same device.
    """

    def is_cleared(use: Use, row: ModelStatus) -> bool:
        return any(
            (other.worker, later.state) == (use.worker, "ok")
            and later.last_time > row.last_time
            and (row.wanted is None or (later.now and later.now.target == row.wanted.target))
            for other, later in rows.items()
        )

    latest_first = sorted(rows.items(), key=lambda each: each[1].last_time, reverse=True)
    troubled = ((use, row) for use, row in latest_first if row.degraded and not is_cleared(use, row))
    return next(troubled, latest_first[0])


def _empty_row(host: str, service: str, notice: Notice) -> ModelStatus:
    return ModelStatus(
        host=host,
        service=service or None,
        model=notice.model,
        state=notice.state,
        since=notice.time,
        why=(notice.why,),
        revision=notice.source.revision if notice.source else None,
        policy_digest=notice.source.policy_digest if notice.source else "",
        last_time=notice.time,
    )


def _add_notice(row: ModelStatus, notice: Notice) -> None:
    """An earlier trouble keeps its name, unless the notice knows better whether the session answers."""
    if notice.state in ("idle", "starting"):
        return
    row.why = tuple(dict.fromkeys((*row.why, notice.why)))
    # The log says that a reloaded policy gave no session, but the old one goes on serving.
    if notice.state == "stale" and row.state == "failed" and isinstance(notice.source, Event):
        row.state, row.now, row.before = "stale", summary(notice.source), None
    elif notice.state == "hung" or not (row.degraded or notice.state in HEALTHY):
        row.state, row.degraded, row.since = notice.state, True, max(row.since, notice.time)


def table(status: FleetStatus) -> Iterator[str]:
    """Yield the table a part at a time."""
    rows = status.rows
    yield from pages_of(_HEADER, ((_cells(row), list(_details(row))) for row in rows))
    hosts, degraded = len({row.host for row in rows}), sum(row.degraded for row in rows)
    yield f"\n{degraded:,} of {counted(len(rows), 'row')} degraded, on {counted(hosts, 'host')}"


def _cells(row: ModelStatus) -> list[str]:
    names = row.host, row.service or "", row.model or "-"
    since, policy = max(row.since, row.changed_at or ""), short(row.revision or row.policy_digest) or "-"
    return [
        *names,
        row.state,
        when(since),
        policy,
        row.now.text if row.now else "nothing" if row.decision_id else "-",
    ]


def _details(row: ModelStatus) -> Iterator[str]:
    changes = list(map(str, row.changed))
    if row.policy_before and row.policy_after:
        changes.append(policy_change(row.policy_before, row.policy_after, row.rule_edits))
    if (old := row.usage_before) and (new := row.usage_after) and old.p50_ms and new.p50_ms:
        changes.append(f"(p50 {old.p50_ms:g} -> {new.p50_ms:g} ms, p95 {old.p95_ms:g} -> {new.p95_ms:g} ms)")
    sections = {
        "from": [", ".join(filter(None, [row.package, row.file]))] if row.package else [],
        "usage": _usage(row),
        "before": [row.before.text] if row.before else [],
        "plan": [row.wanted.text] if row.wanted and row.state == "crashed" and not row.before else [],
        "why": row.why,
        "changed": changes,
    }
    for title, lines in sections.items():
        yield from (f"{'' if index else title:9}{line}" for index, line in enumerate(lines))


def _usage(row: ModelStatus) -> list[str]:
    parts = [str(row.usage)] if row.usage and row.usage.calls else []
    if row.usage and row.before and row.usage_after:  # The calls that ran elsewhere would blur its latency.
        in_all = f"{counted(row.usage.calls, 'call')} and {counted(row.usage.errors, 'error')} in all"
        parts = [f"{row.usage_after} since the change", in_all]
    if row.processes:
        alive = f"{row.processes:,} {'process' if row.processes == 1 else 'processes'}"
        parts.append(f"{alive} on {' and '.join(map(short, row.revisions))}")
    return ["; ".join(parts)] if parts else []
