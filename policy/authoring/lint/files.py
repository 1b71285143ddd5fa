"""Find faults in how a policy's files fit together: their schema, order, paths and dates of review."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from datetime import date
from functools import cache
from pathlib import Path

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from ...engine.errors import Diagnostic, InputError, suggest
from ...engine.rules import SIBLINGS, Rule
from ...engine.settings import Key
from ...language.sources import packaged
from ...models.paths import below, exists, is_absolute
from ...models.supply import read_supply
from ..bundling import lack_of_defaults
from .checked import CheckedPolicy, keys_of
from .findings import Finding
from .prover import fact_is, matches
from .ranking import ranks

_ROUTING = "builtin:amdgpu-routing"
_SCHEMA = "policy.schema.json"


def unknown_disables(policy: CheckedPolicy) -> Iterator[Finding]:
    for id, node in policy.parsed.disables:
        if id not in policy.parsed.nodes:
            near = suggest(id, policy.parsed.nodes, or_all=False)
            help = near or "remove the entry, or include the rule's file"
            place = node if node.scalar else node.at("id")
            yield Finding("unknown-disable", place.diagnostic(f"there is no rule `{id}` to disable", help))


def missing_defaults(policy: CheckedPolicy) -> Iterator[Finding]:
    """This is only a note, since a policy may do without them, and a file may be a part of another."""
    if lack := lack_of_defaults(policy.ruleset):
        help = "add that line, unless you want none of them or this file is only a part of a policy"
        version = policy.parsed.files[0].root.at("version")
        yield Finding("no-defaults", version.diagnostic(lack, help, key=True))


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


def schema_errors(policy: CheckedPolicy) -> Iterator[Finding]:
    for root in (file.root for file in policy.parsed.files if policy.owns(file.root.document.name)):
        for whole in _validator().iter_errors(root.value):
            error, node = best_match([whole]) or whole, root
            for step in error.absolute_path:
                node = node.at(step)
            yield Finding("schema", node.diagnostic(f"this does not fit `{_SCHEMA}`", error.message[:200]))


@cache
def _validator() -> Draft202012Validator:
    return Draft202012Validator(json.loads((packaged("schemas") / _SCHEMA).read_bytes()))


def due_reviews(policy: CheckedPolicy) -> Iterator[Finding]:
    for rule in policy.own(policy.ruleset.rules):
        if rule.review_by is not None and date.fromisoformat(rule.review_by) < policy.today:
            message = f"rule `{rule.id}` was to be reviewed by {rule.review_by}"
            see = f"; see {rule.link}" if rule.link else ""
            help = f"it still applies; remove it, or move the date{see}"
            yield policy.at_rule("review-due", rule, message, help, ("review_by",))


def missing_variants(policy: CheckedPolicy) -> Iterator[Finding]:
    """Read what `models` rules name. An absolute path that is not here may well be there on the hosts."""
    for rule in policy.own(policy.ruleset.models):
        supply = rule.supply
        assert supply is not None
        if supply.bundled is not None:
            continue
        source = supply.source or SIBLINGS
        if source != SIBLINGS and (exists(source) or not is_absolute(source)):
            try:
                read_supply(supply)
            except InputError as error:
                yield from (_unreadable(policy, rule, each) for each in error.diagnostics)
        for position, sample in enumerate(supply.samples):
            if not is_absolute(sample) and not exists(below(Path(supply.folder), sample)):
                message = f"there is no sample `{sample}`"
                yield policy.at_rule("unreadable", rule, message, None, ("samples", position))


def _unreadable(policy: CheckedPolicy, rule: Rule, mistake: Diagnostic) -> Finding:
    """Point at a mistake in a manifest, and at the rule for one that has no place."""
    if mistake.file is not None:
        return Finding("unreadable", mistake, rule.id)
    help = mistake.help or suggest(policy.node(rule).at("variants_from").text, [SIBLINGS], or_all=False)
    return policy.at_rule("unreadable", rule, mistake.message, help, ("variants_from",))
