"""A fleet's status says who is not where they should be, since when and why, and what models cost."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from operator import attrgetter
from pathlib import Path
from typing import Literal, NamedTuple

from ..engine.errors import InputError
from ..engine.kinds import short_ep
from ..engine.text import counted
from ..sessions.usage import Usage
from .diagnosis import Change, Diagnosis, Loss, policy_change, short
from .history import UsageSummary, pages_of, when
from .inputs import Archive
from .reader import OnDamage, Query, distinct, ignore_damage, require_log
from .records import now, timestamp
from .starts import HEALTHY, Outcome, PlanSummary
from .tracking import NO_CALLS, Findings, History, Notice, Service, Tracker, Use

State = Literal[Outcome, Loss, "idle", "died", "stale", "outdated", "ungoverned", "unrecorded"]

_NOTICES: dict[str, tuple[State, str]] = {
    "policy_failed": ("outdated", "its policy does not load, so it runs on the last one that did: {}"),
    "ungoverned": ("ungoverned", "{}"),
    "unrecorded": ("unrecorded", "a record could not be written; the program's own log says why"),
    "run": ("idle", "it is governed, and has built no session since it began"),
}

_DEATH_SHOWS_FOR = timedelta(hours=1)  # A restart cures nothing, so it hides no death sooner than this.

_HEADER = ("HOST", "SERVICE", "MODEL", "STATE", "SINCE (UTC)", "REVISION", "RUNS ON")
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

Labels = dict[str, str]


@dataclass(kw_only=True, slots=True)
class ModelStatus:
    """A row describes one model of one service on one host, or with an empty `model` the service itself.

    Folders with the same host name count as one host. Each worker, context, set of pins and calling package
    is followed apart, and the row shows the latest of them that is degraded, or else the latest.

    Attributes:
        service: It is null for the records of release 0.1.0.
        package: The package that built the session, in a governed program.
        file: The model's file.
        now: Where it runs. With none, it has no session.
        wanted: The plan that failed, or that was lost or denied.
        changed: What differs from the last start that worked there or, on a healthy row, what changed last.
        changed_at: When it first started with those changes.
        policy_before: The policy's revision or digest until then, if that was another one.
        rule_edits: The rules that the policy has since added, edited or removed.
        usage: The calls of the period, in all its processes.
        usage_before: The part of those that the sessions from before the change served.
        usage_after: The part that sessions have served since.
        processes: How many are alive.
        revisions: The revisions that those run, with a digest for a policy that has none.
    """

    host: str
    service: str | None
    model: str
    package: str | None = None
    file: str | None = None
    state: State
    degraded: bool = False
    now: PlanSummary | None = None
    since: str
    before: PlanSummary | None = None
    wanted: PlanSummary | None = None
    why: tuple[str, ...] = ()
    changed: tuple[Change, ...] = ()
    changed_at: str | None = None
    revision: str | None
    policy_digest: str
    policy_before: str | None = None
    rule_edits: tuple[str, ...] = ()
    decision_id: str = ""
    last_time: str
    usage: UsageSummary | None = None
    usage_before: UsageSummary | None = None
    usage_after: UsageSummary | None = None
    processes: int = 0
    revisions: tuple[str, ...] = ()

    def add_trouble(self, state: State, why: str) -> None:
        """An earlier trouble keeps its name, unless the session no longer answers."""
        if not self.degraded or state == "hung":
            self.state, self.degraded = state, True
        self.why += (why,)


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
    usage: Usage
    began: str


def fleet_status(
    folders: Sequence[Path], query: Query, on_damage: OnDamage, on_error: Callable[[InputError], None]
) -> FleetStatus:
    """Return the rows as they stood at the query's `until`, of what has started or served since its `since`.

    Only the rows of each folder are kept, so the folders that share a host are read again, together. One
    that cannot be read goes to `on_error`, and does not hide the others.
    """
    status, archive = FleetStatus(version=1, kind="audit-status", at=query.until), Archive()

    def damaged(place: str) -> None:
        status.unread += 1
        on_damage(place)

    def look(folder: Path, on_damage: OnDamage) -> Findings:
        try:
            return Tracker(folder, query).look(on_damage)
        except InputError as error:
            status.unread += 1
            on_error(error)
            return Findings()

    def rows_of(found: Findings) -> list[ModelStatus]:
        return [row for row, _, _ in entries(found, query, archive) if row.degraded or not query.degraded]

    rows, first_folders, shared = {}, dict[str, Path](), set()
    for folder in distinct(folders):
        found = look(folder, damaged)
        for host, _ in found:
            if first_folders.setdefault(host, folder) != folder:
                shared |= {first_folders[host], folder}
        rows[folder] = [] if folder in shared else rows_of(found)
    if not first_folders and not status.unread:
        require_log(folders)
    status.rows = rows_of(Findings(*(look(folder, ignore_damage) for folder in rows if folder in shared)))
    status.rows += (row for folder in rows if folder not in shared for row in rows[folder])
    status.rows.sort(key=attrgetter("host"))
    return status


def entries(found: Findings, query: Query, archive: Archive) -> Iterator[Entry]:
    """Yield the rows by host, service and model."""
    _adopt_unnamed(found)
    for name, service in sorted(found.items()):
        models: dict[str, dict[Use, History]] = defaultdict(dict)
        for use, history in service.histories.items():
            if history.seen >= (query.since or ""):
                history.condense()
                models[use.model][use] = history
        own = [_entry(archive, histories, query) for histories in models.values()]
        _add_notices(own, *name, service, query)
        yield from sorted(own, key=lambda entry: entry.row.model)


def _adopt_unnamed(found: Findings) -> None:
    """Make the records of release 0.1.0, which name no service, the past of each that now uses the model."""
    adopted = set()
    for (host, name), service in found.items():
        if name and (unnamed := found.get((host, ""))):
            models = {use.model for use in service.histories}
            for use, past in unnamed.histories.items():
                if use.model in models:
                    service.history(use._replace(service=name), past.began).join(past)
                    adopted.add(use)
    for use in adopted:
        del found[use.host, ""].histories[use]


def _entry(archive: Archive, histories: dict[Use, History], query: Query) -> Entry:
    """Make one row of the ways in which a service uses a model."""
    diagnoses = {use: Diagnosis(archive, history.streaks) for use, history in histories.items()}
    use = _worst(diagnoses)
    diagnosis, streaks = diagnoses[use], histories[use].streaks
    held = next((history.held for history in histories.values() if history.held), None)
    if held and diagnosis.state in HEALTHY:
        streaks = [*(streak for streak in streaks if streak.last < held.first), held]
        diagnosis = Diagnosis(archive, streaks)
    latest, usage = diagnosis.now, sum((history.usage for history in histories.values()), NO_CALLS)
    running = [each for history in histories.values() for each in history.running]
    row = ModelStatus(
        host=use.host,
        service=use.service or None,
        model=use.model,
        package=latest.request.caller.package if latest.request.caller else None,
        file=archive.file(latest.folder, latest.inputs, latest.plan.variant if latest.plan else None),
        state=diagnosis.state,
        degraded=diagnosis.state not in HEALTHY,
        now=latest.plan,
        since=diagnosis.since,
        before=diagnosis.before,
        wanted=diagnosis.wanted,
        why=diagnosis.why,
        changed=diagnosis.changed,
        revision=latest.revision,
        policy_digest=latest.policy_digest,
        policy_before=diagnosis.policy_before,
        rule_edits=diagnosis.rule_edits,
        decision_id=latest.decision_id,
        last_time=latest.last,
        usage=UsageSummary.of(usage),
        processes=len({each.process for each in running}),
        revisions=tuple(sorted({each.policy for each in running})),
    )
    if diagnosis.compared:
        earlier, later = diagnosis.compared
        after = sum((streak.usage for streak in streaks if streak.last >= later.last), NO_CALLS)
        row.changed_at = later.first
        if earlier.usage.calls and after.calls:
            row.usage_before, row.usage_after = UsageSummary.of(earlier.usage), UsageSummary.of(after)
    for live in filter(None, (each.live for each in running)):
        process = f"process {live.record.pid}"
        if live.hung:
            seconds = counted(round(live.running_seconds or 0), "second")
            row.add_trouble("hung", f"a call in {process} has run for {seconds}, far longer than any before")
        if live.stale and live.sessions:
            row.add_trouble("stale", f"{process} could not move its session to the new plan: {live.stale}")
    _add_deaths(row, histories.values(), query)
    return Entry(row, usage, min(history.began for history in histories.values()))


def _add_deaths(row: ModelStatus, histories: Collection[History], query: Query) -> None:
    """Name the processes that ended in the middle of a call, until the model has started again."""
    restarted = max(history.started for history in histories)
    for record in (record for history in histories for record in history.cut_short):
        why = f"{record.error} (last seen {when(record.time)})"
        lately = timestamp(datetime.fromisoformat(query.until or now()) - _DEATH_SHOWS_FOR)
        if record.degraded and record.time >= min(restarted, lately):
            row.add_trouble("died", why)
        elif record.time >= restarted:
            row.why += (why,)


def _worst(diagnoses: dict[Use, Diagnosis]) -> Use:
    """Choose the latest use in trouble, or else the latest.

    A trouble is cleared when the same worker later starts well on the same device.
    """

    def is_cleared(use: Use, diagnosis: Diagnosis) -> bool:
        return any(
            (other.worker, later.state) == (use.worker, "ok")
            and later.now.last > diagnosis.now.last
            and (diagnosis.wanted is None or later.now.target == diagnosis.wanted.target)
            for other, later in diagnoses.items()
        )

    latest_first = sorted(diagnoses.items(), key=lambda each: each[1].now.last, reverse=True)
    troubled = (use for use, each in latest_first if each.state not in HEALTHY and not is_cleared(use, each))
    return next(troubled, latest_first[0][0])


def _add_notices(own: list[Entry], host: str, name: str, service: Service, query: Query) -> None:
    """Put each notice that still holds on the rows that it concerns, or else on a row of its own."""
    for event, model, notice in _in_force(service):
        state, why = _NOTICES[event]
        rows = [each.row for each in own if each.row.model == model or event == "policy_failed"]
        is_recent = notice.alive or notice.time >= (query.since or "")
        if not rows and is_recent and query.has_model_name(model):
            row = ModelStatus(
                host=host,
                service=name or None,
                model=model,
                state=state,
                degraded=state not in HEALTHY,
                since=notice.time,
                why=(why.format(notice.message),),
                revision=notice.revision,
                policy_digest=notice.policy_digest,
                last_time=notice.time,
            )
            own.append(Entry(row, NO_CALLS, notice.time))
        for row in rows if state not in HEALTHY else ():
            row.add_trouble(state, why.format(notice.message))


def _in_force(service: Service) -> Iterable[tuple[str, str, Notice]]:
    """Yield the notices that nothing has overtaken, the gravest first."""
    run, reload = (service.notices.get((event, ""), Notice("")).time for event in ("run", "policy_reloaded"))
    ends = {
        "ungoverned": run or service.sound,  # Another process of the same run says nothing of this one.
        "policy_failed": max(run, reload, service.sound),
        "unrecorded": "",  # The next good start removes its file.
        "run": service.started,
    }
    for wanted, end in ends.items():
        for (event, model), notice in service.notices.items():
            if event == wanted and (notice.alive or notice.time > end):
                yield event, model, notice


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


def _cells(row: ModelStatus) -> list[str]:
    names = row.host, row.service or "", row.model or "-"
    plan = row.now.text if row.now else "nothing" if row.decision_id else "-"
    return [*names, row.state, when(max(row.since, row.changed_at or "")), short(_policy(row)), plan]


def _details(row: ModelStatus) -> Iterator[str]:
    changes = list(map(str, row.changed))
    if row.policy_before:
        changes.append(policy_change(row.policy_before, _policy(row), row.rule_edits))
    sections = {
        "from": [", ".join(filter(None, [row.package, row.file]))] if row.package else [],
        "usage": _usage(row),
        "before": [row.before.text] if row.before else [],
        "plan": [row.wanted.text] if row.wanted and row.state == "crashed" and not row.before else [],
        "why": row.why,
        "changed": [*changes, *_effect(row)] if changes or row.usage_after else [],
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


def _effect(row: ModelStatus) -> Iterator[str]:
    if (old := row.usage_before) and (new := row.usage_after) and old.p50_ms and new.p50_ms:
        yield f"(p50 {old.p50_ms:g} -> {new.p50_ms:g} ms, p95 {old.p95_ms:g} -> {new.p95_ms:g} ms)"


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
    except ValueError:  # No writer of ours made the record.
        return math.nan
