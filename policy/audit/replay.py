"""A replay decides again from stored inputs, under the policy of the time or under a new one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from ..engine.errors import InputError
from ..engine.explain import cause
from ..engine.plain import to_plain
from ..engine.plan import candidate_id
from ..engine.policy import Decision, Policy, ruleset_of
from ..models.supply import decide_as_run
from .changes import setting_changes
from .inputs import Archive, distrusting
from .reader import FoundRecord
from .records import Record
from .starts import PlanSummary, summary, summary_of


@dataclass(kw_only=True)
class Difference:
    """A decision comes out otherwise. With no `now`, it cannot be made again and `details` say why."""

    decision_id: str
    host: str
    model: str
    caller: str | None = None  # It is the package of a governed program.
    times: int = 0
    last_time: str = ""
    was: PlanSummary
    now: PlanSummary | None
    details: list[str]


@dataclass(kw_only=True)
class Replay:
    """`ortpolicy audit replay --json` prints this. `decisions` counts the different ones among `records`."""

    version: Literal[1]
    kind: Literal["audit-replay"]
    records: int = 0
    decisions: int = 0
    differences: list[Difference] = field(default_factory=list)


def replay(records: Iterable[FoundRecord], policy: Policy | None = None) -> Replay:
    """Compare each recorded plan with what its inputs give now. `policy` replaces the stored one."""
    policy = policy and Policy(ruleset_of(policy))  # This drops this machine's `ORTPOLICY_CONTEXT`.
    result, archive = Replay(version=1, kind="audit-replay"), Archive()
    seen: dict[tuple[object, ...], Difference | None] = {}
    for found in (found for found in records if found.record.event == "decision"):
        record = found.record
        if (key := (found.folder, record.decision_id, record.plan_id, record.inputs)) not in seen:
            seen[key] = _compare(archive, found, policy)
        if difference := seen[key]:
            difference.times, difference.last_time = difference.times + 1, record.time
        result.records += 1
    result.decisions, result.differences = len(seen), list(filter(None, seen.values()))
    return result


def _compare(archive: Archive, found: FoundRecord, policy: Policy | None) -> Difference | None:
    record = found.record
    try:
        with distrusting(record):
            old = archive.decision(found.folder, record.inputs, record.request)
            request = to_plain(record.request)
            new = decide_as_run(policy, old.inventory, old.model, **request) if policy else old
            if (new.plan and new.plan.id) == record.plan_id:
                return None
            plan, details = new.plan, list(_reasons(record, old, new))
            now = summary_of(plan.id, *vars(candidate_id(plan)).values()) if plan else summary_of(None)
    except InputError as error:
        now = None
        details = [text for each in error.diagnostics for text in (each.message, each.help) if text]
    return Difference(
        decision_id=record.decision_id,
        host=record.host,
        model=record.model,
        caller=record.package,
        was=summary(record),
        now=now,
        details=details,
    )


def _reasons(record: Record, old: Decision, new: Decision) -> Iterator[str]:
    """Say what now keeps the old winner from winning or, if it still wins, which settings differ."""
    if old is new:
        now = new.plan.id if new.plan else "none"
        yield f"ortpolicy {record.ortpolicy_version} recorded plan {record.plan_id}; its inputs give {now}"
    if new.plan is None or candidate_id(new.plan) != candidate_id(record):
        lost = (each for each in new.candidates if candidate_id(each) == candidate_id(record))
        yield from (f"{each}: {cause(each)}" for each in lost)
    elif old.plan is not None:
        yield from map(str, setting_changes(old.plan, new.plan))
