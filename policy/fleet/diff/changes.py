"""A comparison is grouped into the changes that a reviewer reads, which `diff --json` prints."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal

from ...audit.changes import as_text, leaves
from ...engine.catalog import Ep
from ...engine.plain import to_plain
from ...engine.policy import ruleset_of
from ..cohorts import Cohort, Destination, Equipment, count_hosts
from .causes import Cause, OptionChange
from .comparison import IMPACTS, FleetComparison, Impact, Transition, Transitions
from .sides import Sides

CATALOG_IMPACT = "catalog"


@dataclass(frozen=True)
class Change:
    """A change happens to each of `models` on each of `hosts`.

    `old` or `new` is None if nothing is eligible. Their `variant` and `backend` are None unless they are
    part of the change.
    """

    impact: Impact
    old: Destination | None
    new: Destination | None
    other_device: bool  # The devices differ, even if they have one name.
    cause: Cause | None  # With `options`, each has its own instead.
    options: tuple[OptionChange, ...]
    pairs: int = 0
    models: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    given: dict[str, str] = field(default_factory=dict, hash=False)  # Only callers with these facts see it.


@dataclass(frozen=True)
class CatalogChange:
    """`key` is None for an EP that comes or goes as a whole. A value of None is not set."""

    ep: str
    key: str | None
    old: str | None
    new: str | None


@dataclass(frozen=True)
class Compared:
    source: str
    policy_digest: str
    revision: str | None = None


@dataclass(frozen=True)
class Assumed:
    facts: dict[str, str]
    where: tuple[str, ...]
    hosts: int


@dataclass(frozen=True)
class Diff:
    """`ortpolicy diff --json` prints this.

    `pairs`, `changed`, `impacts` and `worst` count host-model pairs. A pair may have several impacts, for
    different callers: `impacts` counts it under each, and `worst` under the worst alone. `unjudged` has the
    hosts on which each deny rule might apply to a new winner, but a fact is unknown. It leaves out a rule
    that has not changed and could not be judged there before.
    """

    version: Literal[1]
    kind: Literal["diff"]
    old: Compared
    new: Compared
    assumed: Assumed | None
    hosts: int
    models: int
    pairs: int
    changed: int
    changed_hosts: int
    impacts: dict[Impact, int]
    worst: dict[Impact, int]
    changes: tuple[Change, ...]
    warnings: tuple[str, ...]
    also_tried: tuple[dict[str, str], ...] = ()
    catalog: tuple[CatalogChange, ...] = ()
    unjudged: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def has(self, impacts: Iterable[str]) -> bool:
        found: set[str] = {impact for impact, pairs in self.impacts.items() if pairs}
        return not found.union([CATALOG_IMPACT] if self.catalog else []).isdisjoint(impacts)


def summarise(fleet: FleetComparison, warnings: Iterable[str] = ()) -> Diff:
    sides, assumptions = fleet.sides, fleet.assumptions
    old, new = (
        Compared(side.source, side.policy.digest, ruleset_of(side.policy).revision)
        for side in (sides.old, sides.new)
    )
    impacts, worst, changed = dict.fromkeys(IMPACTS, 0), dict.fromkeys(IMPACTS, 0), []
    for cohort in fleet.cohorts:
        found = [{each.impact for _, each in result if each.impact} for result in cohort.results.values()]
        changed += [cohort] * any(found)
        for own in filter(None, found):
            worst[min(own, key=IMPACTS.index)] += len(cohort.hosts)
            for impact in own:
                impacts[impact] += len(cohort.hosts)
    assumed = Assumed(assumptions.stated, assumptions.where, fleet.assumed_hosts)
    from_files = any(each.request is None for each in fleet.workloads.values())
    return Diff(
        version=1,
        kind="diff",
        old=old,
        new=new,
        assumed=assumed if assumptions.stated else None,
        hosts=fleet.hosts,
        models=len(fleet.workloads),
        pairs=fleet.pairs,
        changed=sum(worst.values()),
        changed_hosts=count_hosts(changed),
        impacts=impacts,
        worst=worst,
        changes=tuple(_grouped(fleet)),
        warnings=(*warnings, *fleet.warnings, *sides.warnings),
        also_tried=tuple(dict(scenario.given) for scenario in sides.scenarios[1:] if from_files),
        catalog=tuple(_catalog_changes(sides)),
        unjudged=fleet.unjudged,
    )


def change_of(transition: Transition, equipment: Equipment) -> Change | None:
    """Return a transition as a change, without its hosts, models and scenario."""
    old, new = transition.old, transition.new
    if transition.impact is None:
        return None
    other_device = bool(old and new and old.device != new.device)
    was, now = equipment.destination(old), equipment.destination(new)
    destinations = _against(was, now), _against(now, was)
    return Change(transition.impact, *destinations, other_device, transition.cause, transition.options)


def _against(own: Destination | None, other: Destination | None) -> Destination | None:
    """Leave out what would only split one change into several that read the same."""
    if own is None:
        return None
    variant = own.variant if other and other.variant != own.variant else None
    backend = own.backend if other and other.ep == own.ep and other.backend != own.backend else None
    return replace(own, variant=variant, backend=backend)


def _grouped(fleet: FleetComparison) -> list[Change]:
    """Hosts with the same change of a model are joined, and then models with the same hosts."""
    by_hosts: dict[tuple[int, Change, tuple[str, ...]], list[str]] = defaultdict(list)
    hosts_of = cache(lambda *cohorts: tuple(sorted(host for cohort in cohorts for host in cohort.hosts)))
    for model in fleet.workloads:
        by_change: dict[tuple[int, Change], list[Cohort[Transitions]]] = defaultdict(list)
        for cohort in fleet.cohorts:
            for scenario, transition in cohort.results.get(model, ()):
                if change := change_of(transition, cohort.equipment):
                    by_change[scenario, change].append(cohort)
        for key, alike in by_change.items():
            by_hosts[*key, hosts_of(*alike)].append(model)
    changes = []
    for (scenario, change, hosts), models in by_hosts.items():
        given, pairs = dict(fleet.sides.scenarios[scenario].given), len(hosts) * len(models)
        changes.append(replace(change, pairs=pairs, models=tuple(models), hosts=hosts, given=given))
    return sorted(
        changes, key=lambda change: (IMPACTS.index(change.impact), len(change.given), -change.pairs)
    )


def _catalog_changes(sides: Sides) -> Iterator[CatalogChange]:
    """List them all: they bear on discovery and on which libraries load, which no saved inventory shows."""
    old, new = (
        {ep.name: _entries(ep) for ep in ruleset_of(side.policy).catalog.eps}
        for side in (sides.old, sides.new)
    )
    for ep in sorted(old.keys() | new.keys()):
        before, after = old.get(ep, {}), new.get(ep, {})
        if not (before and after):
            yield CatalogChange(ep, None, before.get("name"), after.get("name"))
        for key in sorted(before.keys() | after.keys()) if after else ():
            if key != "name" and before.get(key) != after.get(key):
                yield CatalogChange(ep, key, before.get(key), after.get(key))


def _entries(ep: Ep) -> dict[str, str]:
    found = leaves(to_plain(ep, sparse=True), lambda key, value: not value or key[-1:] == ("when",))
    return {
        ".".join(key): as_text(value) for key, value in found if (key, value) != (("plugin", "folder"), ".")
    }
