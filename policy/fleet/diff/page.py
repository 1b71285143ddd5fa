"""This shows a diff as an HTML page."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from ...engine.policy import Decision
from ..cohorts import Cohort, working_copy
from ..grid import MOST_LISTED, GridEntry, grid_page
from ..scenarios import Scenario, Workload
from .changes import Diff, change_of
from .comparison import FleetComparison, Transitions
from .wording import HEADINGS, Wording

_WORDS = Wording()


def as_page(diff: Diff, fleet: FleetComparison) -> str:
    kinds: dict[str, list[Cohort[Transitions]]] = defaultdict(list)
    for cohort in fleet.cohorts:
        kinds[str(cohort.equipment)].append(cohort)
    listed = diff.changes[:MOST_LISTED]
    around = {
        "command": "diff",
        "subject": _WORDS.compared(diff),
        "verdict": _WORDS.verdict(diff),
        "warnings": diff.warnings,
        "tiles": [
            *([impact, HEADINGS[impact], pairs] for impact, pairs in diff.worst.items()),
            [None, "Unchanged", diff.pairs - diff.changed],
        ],
        "catalog": list(map(_WORDS.catalog, diff.catalog)),
        "changes": [
            [each.impact, _WORDS.headline(each), _WORDS.details(each), each.models] for each in listed
        ],
        "leftOut": len(diff.changes) - len(listed),
    }
    return grid_page(fleet.workloads, {kind: list(_row(fleet, each)) for kind, each in kinds.items()}, around)


def _row(fleet: FleetComparison, cohorts: Sequence[Cohort[Transitions]]) -> Iterator[list[GridEntry]]:
    for name, workload in fleet.workloads.items():
        alike = defaultdict(list)
        for cohort in cohorts:
            for at, transition in cohort.results.get(name, ()):
                before, after = map(cohort.equipment.destination, (transition.old, transition.new))
                alike[at, change_of(transition, cohort.equipment), before, after].append(cohort)
        cell = []
        for (at, change, before, after), members in alike.items():
            scenario = fleet.sides.scenarios[at]
            decisions = partial(_decisions, fleet, scenario, members[0], workload, change is not None)
            if change is None:
                title = f"no change: {_WORDS.destination(after, None)}"
                cell.append(GridEntry(members, None, before, after, title, (), decisions))
            else:
                title, given = _WORDS.move(change), _WORDS.given(scenario.given)
                title = f"{given}: {title}" if given else title
                reasons = _WORDS.reasons(change)
                cell.append(
                    GridEntry(members, change.impact, before, after, title, reasons, decisions, given)
                )
        yield cell


def _decisions(
    fleet: FleetComparison, scenario: Scenario, cohort: Cohort[Transitions], workload: Workload, both: bool
) -> Sequence[Decision]:
    inventory = working_copy(cohort)
    assumed = fleet.assumptions.apply(inventory)
    if both:
        return fleet.sides.decide(workload, scenario, inventory, assumed)
    return [workload.decide(fleet.sides.new.policy, assumed, scenario)]
