"""This finds faults between files: a `disable` of nothing, and built-in rules that come too early."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...engine.errors import suggest
from ...engine.rules import Rule
from ...engine.settings import Key
from .checked import CheckedPolicy, keys_of
from .findings import Finding
from .prover import fact_is, matches
from .ranking import ranks

_ROUTING = "builtin:amdgpu-routing"


def unknown_disables(policy: CheckedPolicy) -> Iterator[Finding]:
    for id, node in policy.parsed.disables:
        if id not in policy.parsed.nodes:
            near = suggest(id, policy.parsed.nodes, or_all=False)
            help = near or "remove the entry, or include the rule's file"
            place = node if node.scalar else node.at("id")
            yield Finding("unknown-disable", place.diagnostic(f"there is no rule `{id}` to disable", help))


def behind_builtin_rules(policy: CheckedPolicy) -> Iterator[Finding]:
    """Find rules that built-in ones outrank. Each file is named once, since to move it mends them all."""
    ruleset, warned = policy.ruleset, set()
    for rule, builtin in (
        *_outranked(list(filter(ranks, ruleset.devices))),
        *_outranked(list(filter(ranks, ruleset.variants))),
        *_outranked(ruleset.backends),
        *_overridden(policy, ruleset.options),
    ):
        if rule.file not in warned:
            warned.add(rule.file)
            message = f"rule `{rule.id}` comes after `{builtin.id}` of `{builtin.file}`, which outranks it"
            help = f"include `{builtin.file}` in this file too; it then counts only behind this file"
            yield policy.at_rule("behind-builtin", rule, message, help)


def _outranked(rules: Sequence[Rule]) -> Iterator[tuple[Rule, Rule]]:
    """Yield each of the user's rules that stands behind a built-in one, with the first of those."""
    first = None
    for rule in rules:
        if rule.builtin:
            first = first or rule
        elif first is not None:
            yield rule, first


def _overridden(policy: CheckedPolicy, rules: Sequence[Rule]) -> Iterator[tuple[Rule, Rule]]:
    """Yield each of the user's `options` rules that stands behind a built-in one for the same key."""
    builtin: dict[Key, list[Rule]] = {}
    for rule in rules:
        for key in keys_of(rule):
            if rule.builtin:
                builtin.setdefault(key, []).append(rule)
            else:
                setters = builtin.get(key, ())
                yield from ((rule, b) for b in setters if policy.prover.possible(matches(rule), matches(b)))


def bypassed_table(policy: CheckedPolicy) -> Iterator[Finding]:
    """Note that AMD's EP reads its own table of models only while no rule chooses its backend."""
    for rule in policy.ruleset.backends:
        if rule.table is not None and policy.prover.possible(matches(rule), fact_is("ep.name", "amdgpu")):
            return
        if rule.file == _ROUTING:
            bypassed = "the EP's own table of measured models"
            message = f"`{_ROUTING}` chooses every backend, which bypasses {bypassed}"
            help = "put a `backends` rule with a table in front; `ortpolicy table import` reads AMD's header"
            includes = (each for file in policy.parsed.files for each in file.root.at("include").each())
            named = (each for each in includes if each.text.strip() == _ROUTING)
            yield Finding("bypassed-table", next(named, policy.node(rule).at("id")).diagnostic(message, help))
            return
