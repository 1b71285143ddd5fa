"""A fleet's status says who is not where they should be, since when and why, and what models cost."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Literal

from ..engine.errors import InputError
from ..engine.text import counted
from .accounts import Account, Loss
from .changes import Change
from .inputs import Archive
from .search import OnDamage, Query, distinct, require_log
from .starts import HEALTHY, Outcome, PlanSummary
from .stays import History, Use
from .tally import NOTHING, Tally, UsageSummary
from .tracking import Findings, Notice, Service, Tracker

State = Literal[Outcome, Loss, "idle", "stale", "outdated", "ungoverned", "unrecorded"]

_NOTICES: dict[str, tuple[State, str]] = {
    "policy_failed": ("outdated", "its policy does not load, so it runs on the last one that did: {}"),
    "ungoverned": ("ungoverned", "{}"),
    "unrecorded": ("unrecorded", "a record could not be written; the program's own log says why"),
    "run": ("idle", "it is governed, and has built no session since it began"),
}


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


@dataclass(slots=True)
class Entry:
    """An entry is a row with all its calls and the time of its first record, which metrics need."""

    row: ModelStatus
    tally: Tally
    began: str


def fleet_status(
    folders: Sequence[Path], query: Query, on_damage: OnDamage, on_error: Callable[[InputError], None]
) -> FleetStatus:
    """Return the rows as they stood at the query's `until`, of what has started or served since its `since`.

    A folder that cannot be read goes to `on_error`, and does not hide the others.
    """
    status, found = FleetStatus(version=1, kind="audit-status", at=query.until), Findings()

    def damaged(place: str) -> None:
        status.unread += 1
        on_damage(place)

    for folder in distinct(folders):
        try:
            found.join(Tracker(folder, query).look(damaged))
        except InputError as error:
            status.unread += 1
            on_error(error)
    if not found.services and not found.histories and not status.unread:
        require_log(folders)
    status.rows = [each.row for each in entries(found, query) if each.row.degraded or not query.degraded]
    return status


def entries(found: Findings, query: Query) -> Iterator[Entry]:
    """Yield the rows by host, service and model. This empties the findings, to keep memory low."""
    archive = Archive()
    _adopt_unnamed(found.histories)
    uses: dict[tuple[str, str], list[Use]] = {name: [] for name in found.services}
    for use in found.histories:
        uses.setdefault((use.host, use.service), []).append(use)
    for name in sorted(uses):
        own = []
        for _, alike in groupby(sorted(uses.pop(name), key=lambda use: use.model), lambda use: use.model):
            histories = {use: found.histories.pop(use) for use in alike}
            if recent := {use: each for use, each in histories.items() if each.seen >= (query.since or "")}:
                own.append(_entry(archive, recent))
        _add_notices(own, *name, found.services.pop(name, Service()), query)
        yield from sorted(own, key=lambda entry: entry.row.model)


def _adopt_unnamed(histories: dict[Use, History]) -> None:
    """Make the records of release 0.1.0, which name no service, the past of each that now uses the model."""
    heirs: dict[tuple[str, str], set[str]] = {
        (use.host, use.model): set() for use in histories if not use.service
    }
    for use in histories:
        if use.service and (use.host, use.model) in heirs:
            heirs[use.host, use.model].add(use.service)
    for use in [use for use in histories if not use.service and heirs[use.host, use.model]]:
        past = histories.pop(use)
        for service in heirs[use.host, use.model]:
            histories.setdefault(use._replace(service=service), History(past.began)).join(past.copy())


def _entry(archive: Archive, histories: dict[Use, History]) -> Entry:
    """Make one row of the ways in which a service uses a model."""
    accounts = {use: Account(archive, history.stays) for use, history in histories.items()}
    use = _worst(accounts)
    account, stays = accounts[use], histories[use].stays
    if account.state in HEALTHY and (held := next(filter(None, (h.held for h in histories.values())), None)):
        stays = [*(stay for stay in stays if stay.last < held.first), held]
        account = Account(archive, stays)
    now, tally = account.now, sum((history.tally for history in histories.values()), NOTHING)
    running = [each for history in histories.values() for each in history.running]
    row = ModelStatus(
        host=use.host,
        service=use.service or None,
        model=use.model,
        package=now.request.caller.package if now.request.caller else None,
        file=archive.file(now.folder, now.inputs, now.plan.variant if now.plan else None),
        state=account.state,
        degraded=account.state not in HEALTHY,
        now=now.plan,
        since=account.since,
        before=account.before,
        wanted=account.wanted,
        why=account.why,
        changed=account.changed,
        revision=now.revision,
        policy_digest=now.policy_digest,
        policy_before=account.policy_before,
        decision_id=now.decision_id,
        last_time=now.last,
        usage=tally.summary(),
        processes=len({each.process for each in running}),
        revisions=tuple(sorted({each.policy for each in running})),
    )
    if account.turn:
        earlier, later = account.turn
        after = sum((stay.tally for stay in stays if stay.last >= later.last), NOTHING)
        row.changed_at = later.first
        if earlier.tally.calls and after.calls:
            row.usage_before, row.usage_after = earlier.tally.summary(), after.summary()
    for live in filter(None, (each.live for each in running)):
        process = f"process {live.record.pid}"
        if live.hung:
            seconds = counted(round(live.running_seconds or 0), "second")
            row.add_trouble("hung", f"a call in {process} has run for {seconds}, far longer than any before")
        if live.stale and live.sessions:
            row.add_trouble("stale", f"{process} could not move its session to the new plan: {live.stale}")
    return Entry(row, tally, min(history.began for history in histories.values()))


def _worst(accounts: dict[Use, Account]) -> Use:
    """Choose the latest use in trouble, or else the latest.

    A trouble is cleared when the same worker later starts well on the same device.
    """

    def is_cleared(use: Use, account: Account) -> bool:
        return any(
            (other.worker, later.state) == (use.worker, "ok")
            and later.now.last > account.now.last
            and (
                account.wanted is None or (later.now.plan and later.now.plan.target) == account.wanted.target
            )
            for other, later in accounts.items()
        )

    latest_first = sorted(accounts.items(), key=lambda each: each[1].now.last, reverse=True)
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
            own.append(Entry(row, NOTHING, notice.time))
        for row in rows if state not in HEALTHY else ():
            row.add_trouble(state, why.format(notice.message))


def _in_force(service: Service) -> Iterable[tuple[str, str, Notice]]:
    """Yield the notices that nothing has overtaken, the gravest first."""
    run, reload = (service.notices.get((event, ""), Notice("")).time for event in ("run", "policy_reloaded"))
    ends = {
        "ungoverned": run or service.sound,  # another process of the same run says nothing of this one
        "policy_failed": max(run, reload, service.sound),
        "unrecorded": "",  # the next good start removes its file
        "run": service.started,
    }
    for wanted, end in ends.items():
        for (event, model), notice in service.notices.items():
            if event == wanted and (notice.alive or notice.time > end):
                yield event, model, notice
