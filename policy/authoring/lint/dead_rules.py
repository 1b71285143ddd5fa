"""Find rules and rows that never take effect: nothing matches them, or others always decide first.

What cannot be proved is not reported. A glob, or a comparison with `${fact}`, is known only to equal an
identical test, and within a table a row counts as shadowed only by one other row.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...engine.catalog import Catalog
from ...engine.kinds import ep_key
from ...engine.rules import Rule
from ...engine.table import NO_ROW, Table
from ...engine.text import counted
from .checked import LISTED_ROWS, CheckedPolicy, first_rows
from .findings import Finding
from .prover import every, fact_is, holds, matches, table_of
from .shadows import PriorRule, PriorRules, facts_of, shadowed_rows

_ROW_PROOFS = 5_000  # This bounds the work for one table. Rows that are alike share a proof.
_REORDER = "put the narrower one first, or remove this one"
_DENIED = "all that it would rank is denied; narrow the `deny`, or remove this one"


class _WhyDead(NamedTuple):
    code: str
    words: str  # These follow the name of the rule or row.
    help: str


def dead_rules(policy: CheckedPolicy) -> Iterator[Finding]:
    ruleset, prover = policy.ruleset, policy.prover
    models = PriorRules(prover, [PriorRule(rule) for rule in ruleset.models])
    for position, rule in enumerate(ruleset.models):
        yield from _RuleProof(policy, rule, models, position).findings()

    # A table gives way where its first matching row names a backend of another EP.
    owners = [_umbrellas(ruleset.catalog, rule, whole=bool(rule.table)) for rule in ruleset.backends]
    routes = [rule.rows("backend") for rule in ruleset.backends]
    backends = PriorRules(prover, list(map(PriorRule, ruleset.backends, routes, owners)))
    for position, rule in enumerate(ruleset.backends):
        yield from _RuleProof(policy, rule, backends, position, _umbrellas(ruleset.catalog, rule)).findings()

    # Every `deny` comes before every rule that ranks, wherever it stands.
    rules = ruleset.devices + ruleset.variants
    denying = [PriorRule(rule, rule.rows("deny")) for rule in rules if "deny" in rule.effects]
    denies, positions = PriorRules(prover, denying), {each.rule.id: n for n, each in enumerate(denying)}
    for rule in rules:
        count = positions.get(rule.id, 0 if rule.order else len(denying))
        yield from _RuleProof(policy, rule, denies, count).findings()

    for rule in ruleset.options:
        yield from _RuleProof(policy, rule, denies, 0).findings()


def _umbrellas(catalog: Catalog, rule: Rule, *, whole: bool = False) -> list[str]:
    """Return the EPs that have one of a rule's backends, or the whole of them."""
    named = set(rule.table.values if rule.table else rule.backends)
    enough = all if whole else any
    owners = (ep for ep in catalog.eps if ep.backends and enough(b in ep.backends.choices for b in named))
    return [ep_key(ep.name) for ep in owners]


@dataclass(frozen=True)
class _RuleProof:
    """Hold one rule against the first `count` of some others. With `eps`, it only counts for those."""

    policy: CheckedPolicy
    rule: Rule
    priors: PriorRules
    count: int
    eps: Sequence[str] | None = None

    def findings(self) -> Iterator[Finding]:
        rule = self.rule
        if not self.policy.owns(rule.file) or (rule.table is not None and not rule.table.lines):
            return
        if why := self._why_dead(NO_ROW):
            yield self.policy.at_rule(why.code, rule, f"rule `{rule.id}` {why.words}", why.help)
        elif rule.table is not None:
            yield from self._dead_rows(rule.table)

    def _why_dead(self, row: int) -> _WhyDead | None:
        rule, eps, possible = self.rule, self.eps, self.policy.prover.possible
        own = matches(rule, row)
        claim = own if eps is None else every(own, fact_is("ep.name", *eps))
        if possible(claim):
            if not (shadows := self.priors.shadowing(claim, rule.when, self.count)):
                return None
            effect = rule.effect if row == NO_ROW else table_of(rule).effects[row]
            words = f"is shadowed by {' and '.join(map(str, shadows))}"
            return _WhyDead("shadowed", words, _DENIED if effect in ("prefer", "avoid") else _REORDER)
        if possible(own):
            help = f"only {' and '.join(f'`{ep}`' for ep in eps or ())} can take the backend that it names"
        elif rule.exempt and possible(holds(rule.when)):
            help = "a `disable` entry exempts every candidate that it would match"
        else:
            also = "" if row == NO_ROW else f" and those of `{rule.id}`"
            help = f"no candidate passes all its tests{also}"
        return _WhyDead("never-matches", "can never match", help)

    def _dead_rows(self, table: Table) -> Iterator[Finding]:
        by_row = dict(shadowed_rows(table, self.policy.ruleset.context))
        by_rules = self._dead_by_rules(table)
        dead = sorted({*by_row, *by_rules})
        for number, row in enumerate(dead[:LISTED_ROWS], 1):
            why = by_rules.get(row) or _shadowed_by_row(table, row, by_row[row])
            message = f"the row {why.words}"
            if number == LISTED_ROWS < len(dead):
                message += f"; {counted(len(dead) - number, 'later row')} can take no effect either"
            yield self.policy.at_row(why.code, self.rule, row, message, why.help)

    def _dead_by_rules(self, table: Table) -> dict[int, _WhyDead]:
        """Prove rows dead by the few cells that matter, so that rows which agree in them share a proof."""
        # `ep.name` and `host.bucket` have few values, so rows still share proofs.
        others = {*self.priors.facts_read(self.count), "ep.name", "host.bucket"}
        own = Counter(facts_of(self.rule))
        columns = tuple(column for column in table.columns if column.fact in others or own[column.fact] > 1)
        outline = replace(self, rule=replace(self.rule, table=replace(table, columns=columns)))
        kinds = list(zip(table.effects, *(column.cells for column in columns), strict=True))
        dead = {kinds[row]: why for row in first_rows(kinds)[:_ROW_PROOFS] if (why := outline._why_dead(row))}
        return {row: dead[kind] for row, kind in enumerate(kinds) if kind in dead} if dead else {}


def _shadowed_by_row(table: Table, row: int, other: int) -> _WhyDead:
    denied = table.effects[other] == "deny" != table.effects[row]
    return _WhyDead("shadowed", f"is shadowed by line {table.lines[other]}", _DENIED if denied else _REORDER)
