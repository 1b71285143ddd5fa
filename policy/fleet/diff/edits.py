"""This finds the rules in which two policies differ. Most hosts and models are out of their reach."""

from __future__ import annotations

from collections.abc import Callable

from ...engine.conditions import compile_condition
from ...engine.inventory import Inventory, targets_of
from ...engine.model import Model, variant_facts_of
from ...engine.plain import digest, to_plain
from ...engine.rules import Rule, Ruleset
from ..equivalence import of_target, of_variant

_PLACES = ("file", "line", "lines")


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
        (section, rule.builtin, digest(to_plain(rule, sparse=True, without=_PLACES))): rule
        for section, rules in enumerate(sections)
        for rule in rules
    }
