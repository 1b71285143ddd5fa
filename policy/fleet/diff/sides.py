"""This loads the two policies of a comparison, and finds the scenarios in which they are compared."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ...engine.errors import InputError, bad_input, suggest
from ...engine.inventory import Inventory
from ...engine.kinds import fold
from ...engine.policy import Decision, Policy, ruleset_of
from ...engine.request import read_context
from ...engine.rules import Ruleset, Setting
from ...language.cached import load_ruleset
from ...storage.environment import pairs
from ..scenarios import MOST_COMBINATIONS, Scenario, Workload, accepts, scenarios


class Side(NamedTuple):
    source: str
    policy: Policy


class Sides:
    """Each policy gets the context keys that it declares: an edit may add or drop a declaration."""

    def __init__(self, old: str, new: str, context: Mapping[str, str]) -> None:
        given = {fold(key): value for key, value in (pairs("ORTPOLICY_CONTEXT") | dict(context)).items()}
        rulesets = [_as_if_here(load_ruleset([source])[0], source) for source in (old, new)]
        declared = [key for ruleset in rulesets for key in ruleset.context]
        for key in given:
            if key not in declared:
                raise bad_input(f"neither policy declares the context key `{key}`", suggest(key, declared))
        self.old, self.new = _side(old, rulesets[0], given), _side(new, rulesets[1], given)
        self.scenarios, self._all_combined = scenarios([self.old.policy, self.new.policy], given)

    def decide(
        self, workload: Workload, scenario: Scenario, inventory: Inventory, assumed: Inventory
    ) -> tuple[Decision, Decision]:
        old = workload.decide(self.old.policy, inventory, scenario)
        return old, workload.decide(self.new.policy, assumed, scenario)

    @property
    def warnings(self) -> Iterator[str]:
        declared = ruleset_of(self.new.policy).context
        for name, key in ruleset_of(self.old.policy).context.items():
            kept = declared.get(name)
            lost = [f"{name}={value}" for value in key.values if not accepts(kept, value)] if kept else [name]
            for text in lost:
                yield f"the new policy drops the context `{text}`; a program that passes it will fail"
        if not self._all_combined:
            yield (
                f"context values and callers have over {MOST_COMBINATIONS} combinations, so each was "
                "tried alone; `--set` fixes a key"
            )


def _side(source: str, ruleset: Ruleset, context: Mapping[str, str]) -> Side:
    own = {key: value for key, value in context.items() if key in ruleset.context}
    try:
        return Side(source, Policy(ruleset, read_context(own, ruleset.context)))
    except InputError as error:
        (mistake,) = error.diagnostics
        raise bad_input(mistake.message, mistake.help, file=source) from None


def _as_if_here(ruleset: Ruleset, source: str) -> Ruleset:
    """Make its libraries' folders relative to the policy, since the two sides are often two checkouts."""
    home = Path(source) if Path(source).is_dir() else Path(source).parent

    def relative(folder: str) -> str:
        try:
            return Path(os.path.relpath(folder, home)).as_posix()
        except ValueError:  # on another drive
            return folder

    def moved(settings: tuple[Setting, ...]) -> tuple[Setting, ...]:
        return tuple(
            replace(each, folder=relative(each.folder)) if each.folder else each for each in settings
        )

    options = (
        replace(rule, settings=moved(rule.settings), row_settings=tuple(map(moved, rule.row_settings)))
        for rule in ruleset.options
    )
    eps = (
        replace(ep, plugin=replace(ep.plugin, folder=relative(ep.plugin.folder)))
        if ep.plugin and ep.plugin.folder
        else ep
        for ep in ruleset.catalog.eps
    )
    return replace(ruleset, options=tuple(options), catalog=replace(ruleset.catalog, eps=tuple(eps)))
