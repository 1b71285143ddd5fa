"""Who is not where they should be, since when, and why: a row for each host and model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, takewhile
from pathlib import Path
from typing import Literal

from ..engine.candidates import FIT, PIN
from ..engine.catalog import CPU_EP
from ..engine.errors import InputError
from ..engine.explain import cause
from ..engine.facts import Facts, find_fact, normalise
from ..engine.inventory import Inventory
from ..engine.kinds import short_ep
from ..engine.model import Model, variant_facts_of
from ..engine.standings import Standing
from .history import PlanSummary
from .inputs import Archive, distrusting
from .search import OnDamage, Query, distinct, readable, require_log
from .stays import Stay, Trouble, Usage, condensed, read_stays

State = Literal["ok", "decided", "warned", "lost", "denied", Trouble]

# These only repeat the change of another fact.
_DERIVED = {"host.cpus_per_worker", "host.bucket", "model.signature", "model.amd_route_key"}


@dataclass(frozen=True, slots=True)
class FactChange:
    """Values as a rule would write them. None: the fact is missing."""

    fact: str
    before: str | None
    now: str | None


@dataclass(kw_only=True, slots=True)
class ModelStatus:
    """One model on one host. With no `now`, it has no session."""

    host: str
    model: str
    state: State
    degraded: bool = False
    now: PlanSummary | None
    since: str
    before: PlanSummary | None = None
    wanted: PlanSummary | None = None  # the plan that failed, or that was lost or denied
    why: tuple[str, ...] = ()
    changed: tuple[FactChange, ...] = ()  # of that plan's host, device, EP and model, since it last worked
    revision: str | None
    policy_digest: str
    policy_before: str | None = None  # its revision or digest then, if that was another policy
    decision_id: str
    last_time: str


@dataclass(kw_only=True)
class FleetStatus:
    """What `ortpolicy audit status --json` prints. `unread` counts damaged lines and unreadable folders."""

    version: Literal[1]
    kind: Literal["audit-status"]
    at: str | None = None
    unread: int = 0
    rows: list[ModelStatus] = field(default_factory=list)


def fleet_status(
    folders: Sequence[Path], query: Query, on_damage: OnDamage, on_error: Callable[[InputError], None]
) -> FleetStatus:
    """The rows as they stood at the query's `until`, of what has started since its `since`.

    A folder that cannot be read goes to `on_error`, and does not hide the others.
    """
    status = FleetStatus(version=1, kind="audit-status", at=query.until)

    def damaged(place: str) -> None:
        status.unread += 1
        on_damage(place)

    stays: dict[Usage, list[Stay]] = {}
    subject = Query(hosts=query.hosts, models=query.models)
    for folder in distinct(folders):
        records = (found.record for found in readable(folder, damaged))
        try:
            found = read_stays(folder, filter(subject.matches, records), query.until)
        except InputError as error:
            status.unread += 1
            on_error(error)
            continue
        for usage, new in found.items():
            stays[usage] = condensed([*stays.get(usage, ()), *new])
    if not stays and not status.unread:
        require_log(folders)

    archive = Archive()
    recent = sorted((usage for usage in stays if stays[usage][-1].last >= (query.since or "")), key=_subject)
    for _, usages in groupby(recent, _subject):
        row = _worst({usage: _Account(archive, usage, stays.pop(usage)).row() for usage in usages})
        if row.degraded or not query.degraded:
            status.rows.append(row)
    return status


def _subject(usage: Usage) -> tuple[str, str]:
    return usage.host, usage.model


def _worst(rows: dict[Usage, ModelStatus]) -> ModelStatus:
    """The latest in trouble, else the latest. Trouble is over once its worker has had a good start there."""

    def is_over(usage: Usage, row: ModelStatus) -> bool:
        return any(
            (other.worker, later.state) == (usage.worker, "ok")
            and later.last_time > row.last_time
            and (row.wanted is None or (later.now and later.now.target) == row.wanted.target)
            for other, later in rows.items()
        )

    latest_first = sorted(rows.items(), key=lambda each: each[1].last_time, reverse=True)
    troubled = (row for usage, row in latest_first if row.degraded and not is_over(usage, row))
    return next(troubled, latest_first[0][1])


class _Account:
    """The row that one usage's stays give."""

    def __init__(self, archive: Archive, usage: Usage, stays: list[Stay]) -> None:
        self._archive, self._now = archive, stays[-1]
        now = self._now
        here = list(takewhile(lambda stay: stay.identity == now.identity, reversed(stays)))
        # What changed is read from the first start that went as the latest did.
        *_, self._arrival = takewhile(lambda stay: stay.trouble == now.trouble, here)
        self._worked = [stay for stay in reversed(stays) if stay.plan and not stay.trouble]
        self._before = next(
            (stay for stay in reversed(stays) if stay.identity not in (None, now.identity)), None
        )
        self._row = ModelStatus(
            host=usage.host,
            model=usage.model,
            state=now.trouble or ("warned" if now.reasons else "ok" if now.built else "decided"),
            now=now.plan,
            since=here[-1].first,
            before=self._before.plan if self._before else None,
            wanted=now.wanted,
            why=now.reasons,
            revision=now.revision,
            policy_digest=now.policy_digest,
            decision_id=now.decision_id,
            last_time=now.last,
        )

    def row(self) -> ModelStatus:
        row, now = self._row, self._now
        try:
            with distrusting(now.decision_id, now.release):
                if now.trouble:
                    self._explain_trouble()
                else:
                    self._explain_move()
        except InputError as error:
            row.why += (f"the log cannot say more: {error.diagnostics[0].message}",)
            if not now.trouble and row.now and row.now.ep == CPU_EP and self._former():
                row.state = "lost"
        row.degraded = row.state not in ("ok", "decided")
        return row

    def _explain_trouble(self) -> None:
        row = self._row
        if row.state == "moved":
            row.before = row.wanted
        wanted = row.wanted and row.wanted.target
        same = (stay for stay in self._worked if stay.plan and stay.plan.target == wanted)
        if (baseline := next(same, self._worked[0] if self._worked else None)) and baseline.plan:
            if row.wanted is None:
                row.wanted = baseline.plan
                row.why += self._fate(baseline, baseline.plan)[1]
            self._compare(baseline, row.wanted)

    def _explain_move(self) -> None:
        row, before = self._row, self._before
        if (former := self._former()) and former.plan:
            state, why = self._fate(former, former.plan)
            if state and self._is_loss(former):
                row.state, row.before, row.wanted = state, former.plan, former.plan
                row.why = tuple(dict.fromkeys(why + row.why))
                self._compare(former, former.plan)
                return
        if before is None or before.plan is None or row.now is None:
            return
        if before.wanted and before.wanted.target == row.now.target:
            row.why = (f"{row.now.text} works again", *row.why)
            self._compare(before, row.now)
        else:
            row.why = self._fate(before, before.plan)[1] + row.why
            self._compare(before, before.plan)

    def _former(self) -> Stay | None:
        """Its last good stay on another EP or device, unless that was the CPU EP."""
        target = self._now.plan and self._now.plan.target
        former = next((stay for stay in self._worked if stay.plan and stay.plan.target != target), None)
        return former if former and former.plan and former.plan.ep != CPU_EP else None

    def _is_loss(self, former: Stay) -> bool:
        """Not so a move from the CPU to an accelerator, or to another card of the same EP."""
        was, now = self._hardware(former), self._hardware(self._now)
        return was != now and not (was[1] == "cpu" and now[1] != "cpu")

    def _hardware(self, stay: Stay) -> tuple[str | None, str | None]:
        """The EP, and the type of its device."""
        assert stay.plan is not None
        types = {device.id: device.type for device in self._inventory(stay).devices}
        return stay.plan.ep, types.get(stay.plan.device or "")

    def _fate(
        self, then: Stay, plan: PlanSummary
    ) -> tuple[Literal["lost", "denied"] | None, tuple[str, ...]]:
        """What the latest decision makes of a plan that was used before."""
        now = self._now
        decision = self._archive.decision(now.folder, now.inputs, now.request)
        rivals = [each for each in decision.candidates if (each.ep, each.device) == plan.target]
        if not rivals:
            causes = _causes_of_absence(plan, self._inventory(then), decision.inventory)
            return "lost", (f"{short_ep(str(plan.ep))} on {plan.device} is gone", *causes)
        standing = next((each for each in rivals if _identity(each) == plan.identity), None)
        if standing is None and (now.plan and now.plan.target) == plan.target:
            return None, (f"{plan.text} is no longer a candidate",)
        standing = standing or rivals[0]
        why = (f"{standing}: {cause(standing)}",) if standing.rule else ()
        if standing.rank is not None or standing.rule == PIN:
            return None, why
        return "lost" if standing.rule == FIT else "denied", why

    def _compare(self, then: Stay, plan: PlanSummary) -> None:
        row, arrival = self._row, self._arrival
        if (then.policy_digest, then.revision) != (arrival.policy_digest, arrival.revision):
            row.policy_before = then.revision or then.policy_digest
        if then.inputs and arrival.inputs:
            old, new = (
                _facts(self._inventory(stay), self._archive.model(stay.folder, inputs), plan)
                for stay, inputs in ((then, then.inputs), (arrival, arrival.inputs))
            )
            row.changed = tuple(_changes(old, new))

    def _inventory(self, stay: Stay) -> Inventory:
        return self._archive.inventory(stay.folder, stay.inputs) if stay.inputs else Inventory()


def _identity(standing: Standing) -> tuple[str | None, ...]:
    return standing.ep, standing.device, standing.variant, standing.backend


def _causes_of_absence(plan: PlanSummary, then: Inventory, now: Inventory) -> list[str]:
    causes = [
        *(str(each) for each in now.obstacles if each.ep in (None, plan.ep)),
        *(each.reason for each in now.unclaimed if each.device == plan.device),
        *(problem for problem in now.problems if problem not in then.problems),
    ]
    if any((plugin.ep, plugin.stage) == (plan.ep, "not_found") for plugin in now.plugins):
        return ["its plugin is not found", *causes]
    # A device that only its EP knows of goes when the EP does, so this comes last.
    return causes or ["the device is not found"] * all(device.id != plan.device for device in now.devices)


def _facts(inventory: Inventory, model: Model, plan: PlanSummary) -> dict[str, Facts]:
    """By what they are about. A device, EP or variant that is not there has no entry."""
    found: dict[str, list[Facts]] = {
        "device": [each.stated for each in inventory.devices if each.id == plan.device],
        "ep": [each.stated for each in inventory.ep_devices if (each.ep, each.device) == plan.target],
        "host": [{**inventory.host.stated, "host.eps": [entry.ep for entry in inventory.ep_devices]}],
        "model": [each.stated for each in variant_facts_of(model) if each.variant.name == plan.variant],
    }
    return {subject: normalise(stated[0]) for subject, stated in found.items() if stated}


def _changes(old: dict[str, Facts], new: dict[str, Facts]) -> Iterator[FactChange]:
    for subject in filter(new.__contains__, old):
        for name in sorted({*old[subject], *new[subject]} - _DERIVED):
            values = [facts[subject].get(name) for facts in (old, new)]
            if values[0] != values[1] and (fact := find_fact(name, {})):
                yield FactChange(name, *(None if value is None else fact.show(value) for value in values))
