"""A comparison decides a fleet under two policies, and works out what each pair of decisions comes to."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Literal, NamedTuple, get_args

from ...audit.changes import content_of
from ...engine.conditions import compile_condition
from ...engine.errors import bad_input
from ...engine.inventory import Inventory, targets_of
from ...engine.model import Model, variant_facts_of
from ...engine.policy import Decision, evaluation_of, ruleset_of
from ...engine.rules import Rule, Ruleset
from ...engine.text import some
from ..cohorts import Assignment, Cohort, Fleet, assignment, unjudged_denies
from ..equivalence import Equivalence, of_target, of_variant
from ..scenarios import PLAIN, Workload
from .causes import CATALOG, Cause, OptionChange, option_changes, why_moved, why_supplied
from .sides import Assumptions, Sides

Impact = Literal["to_nothing", "to_cpu", "moved", "options"]
IMPACTS: tuple[Impact, ...] = get_args(Impact)  # The worst comes first.


class Transition(NamedTuple):
    """With no `impact`, the plan stays the same. An assignment is None where nothing is eligible."""

    old: Assignment | None
    new: Assignment | None
    impact: Impact | None = None
    cause: Cause | None = None
    options: tuple[OptionChange, ...] = ()

    def repeats(self, other: Transition) -> bool:
        """Tell whether it says nothing new. The same change of options is no news on another device."""
        return self.options == other.options if self.options else self == other


Transitions = tuple[tuple[int, Transition], ...]
"""A host and a model have a transition for the first scenario, and for each later one that shows a change
that no plainer one does. Each comes with its scenario's position."""


class FleetComparison(Fleet[Transitions]):
    def __init__(self, sides: Sides, workloads: Mapping[str, Workload], assumptions: Assumptions) -> None:
        super().__init__(workloads)
        self.sides, self.assumptions, self.assumed_hosts = sides, assumptions, 0
        policies = [sides.old.policy, sides.new.policy]
        self._edits = Edits(*map(ruleset_of, policies))
        models = [each.model for each in workloads.values()]
        self._equivalence = Equivalence(policies, models, sides.scenarios, assumptions.values)

    def read(self, inventories: Iterable[tuple[str, Inventory]]) -> None:
        super().read(inventories)
        if self.assumptions.values and not self.assumed_hosts:
            help = "every `--where` must hold for one EP on one device"
            raise bad_input("`--assume` applies to no host of the fleet", help)

    @property
    def warnings(self) -> list[str]:
        names = some([f"`{name}`" for name in self._edits.unmatched])
        idle = [f"these new or edited rules match none of these hosts and models: {names}"] if names else []
        return super().warnings + idle

    def add(self, inventory: Inventory, source: str) -> list[Cohort[Transitions]]:
        self.assumed_hosts += self.assumptions.selects(inventory)
        return super().add(inventory, source)

    def class_of(self, inventory: Inventory) -> Hashable:
        return self._equivalence.key(inventory, self.assumptions.apply(inventory))

    def results_of(
        self, inventory: Inventory, workloads: Iterable[Workload], unjudged: set[str]
    ) -> Iterator[Transitions]:
        assumed, reach = self.assumptions.apply(inventory), self._edits.reach(inventory)
        for workload in workloads:
            if workload.request or assumed is not inventory or reach(workload.model):
                yield self.transitions(inventory, assumed, workload, unjudged)
            else:
                stays = assignment(workload.decide(self.sides.old.policy, inventory))
                yield ((0, Transition(stays, stays)),)

    def transitions(
        self, inventory: Inventory, assumed: Inventory, workload: Workload, unjudged: set[str]
    ) -> Transitions:
        """Decide a workload on both sides, with no shortcut. A recorded one has only its own request."""
        scenarios = [PLAIN] if workload.request else self.sides.scenarios
        found: list[tuple[int, Transition]] = []
        for position, scenario in enumerate(scenarios):
            old, new = self.sides.decide(workload, scenario, inventory, assumed)
            self._edits.note_matches(new)
            unjudged.update(self._edits.newly_unjudged(old, new))
            own = compare(old, new)
            seen = any(own.repeats(each) and scenario.includes(scenarios[at]) for at, each in found)
            if not found or (own.impact and not seen):
                found.append((position, own))
        return tuple(found)


def compare(old: Decision, new: Decision) -> Transition:
    was = assignment(old)
    if old.plan == new.plan:
        return Transition(was, was)
    now = assignment(new)
    if was == now:
        options = option_changes(old, new)
        return Transition(
            was, now, "options", None if options else why_supplied(old, new) or CATALOG, options
        )
    return Transition(was, now, _impact(was, now), why_moved(old, new))


def _impact(was: Assignment | None, now: Assignment | None) -> Impact:
    if now is None:
        return "to_nothing"
    return "to_cpu" if was and was.device_type != "cpu" and now.device_type == "cpu" else "moved"


class Edits:
    """A rule whose `when` is false for every candidate has no effect, on either side."""

    def __init__(self, old: Ruleset, new: Ruleset) -> None:
        before, after = _by_content(old), _by_content(new)
        same_order = [key for key in before if key in after] == [key for key in after if key in before]
        # A `models` rule brings variants, whose facts are not among those of the model.
        self._reach_all = (
            not same_order
            or (old.context, old.catalog) != (new.context, new.catalog)
            or bool(old.models or new.models)
        )
        rules = before | after
        edited = () if self._reach_all else {rules[key].when for key in before.keys() ^ after.keys()}
        self._conditions = [compile_condition(when, new.context) for when in edited]
        own = (rule for key, rule in after.items() if key not in before and not rule.builtin)
        self._unchanged = {rule.id for key, rule in after.items() if key in before}
        self.unmatched = {rule.id: compile_condition(rule.when, new.context) for rule in own}

    def note_matches(self, decision: Decision) -> None:
        """Take the rules that may match one of a decision's candidates out of `unmatched`."""
        for name, condition in list(self.unmatched.items()):
            candidates = evaluation_of(decision).candidates
            if any(condition.given(each.facts, "ep.primary".__ne__) is not False for each in candidates):
                del self.unmatched[name]

    def newly_unjudged(self, old: Decision, new: Decision) -> set[str]:
        """Return the deny rules that the new winner may have escaped, unless that is no news."""
        found = set(unjudged_denies(new))
        return found and found - self._unchanged.intersection(unjudged_denies(old))

    def reach(self, inventory: Inventory) -> Callable[[Model], bool]:
        """Return a test that is false for a model whose plan is sure to stay the same on this host."""
        open_for_targets = [
            (condition, target.facts)
            for condition in self._conditions
            for target in targets_of(inventory)
            if condition.given(target.facts, of_target) is not False
        ]
        return lambda model: (
            self._reach_all
            or any(
                condition.given({**facts, **variant.facts}, _is_settled) is not False
                for condition, facts in open_for_targets
                for variant in variant_facts_of(model)
            )
        )


def _is_settled(fact: str) -> bool:
    return of_target(fact) or of_variant(fact)


def _by_content(ruleset: Ruleset) -> dict[object, Rule]:
    sections = ruleset.models, ruleset.backends, ruleset.devices, ruleset.variants, ruleset.options
    return {
        (section, rule.builtin, content_of(rule)): rule
        for section, rules in enumerate(sections)
        for rule in rules
    }
