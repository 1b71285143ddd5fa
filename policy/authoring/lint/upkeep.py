"""This keeps a policy maintainable: files fit the schema, paths lead somewhere, and reviews are timely."""

from __future__ import annotations

import json
from collections.abc import Iterator
from datetime import date
from functools import cache
from pathlib import Path

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from ...engine.errors import Diagnostic, InputError, suggest
from ...engine.rules import SIBLINGS, Rule
from ...language.sources import packaged
from ...models.paths import below, exists, is_absolute
from ...models.supply import read_supply
from .checked import CheckedPolicy
from .findings import Finding

_SCHEMA = "policy.schema.json"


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
