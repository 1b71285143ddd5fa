"""`ortpolicy bundle` turns a policy's sources into the one file that hosts get."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..engine.errors import bad_input
from ..engine.kinds import show_size
from ..engine.rules import BUILTIN, SIBLINGS, Rule, Ruleset
from ..language.bundles import SUFFIX, is_bundle, size_limit, write_bundle
from ..language.documents import Node, blaming
from ..language.loader import parse_policy
from ..models.supply import portable
from ..storage.files import save
from ..storage.inputs import allow_update
from ..storage.keys import PrivateKey


def make_bundle(
    sources: Sequence[str], output: Path, revision: str | None, keys: Sequence[PrivateKey]
) -> Ruleset:
    """Write the bundle, and return its rules. Raises InputError, and then writes nothing."""
    parsed = parse_policy(sources, honour_trust=False)
    snapshot = parsed.inputs.snapshot
    read = {snapshot.resolve(Path(name)) for name in parsed.inputs.files}
    if snapshot.resolve(output) in read and is_bundle(output, snapshot.text(output, size_limit(output))):
        allow_update(output)  # It is signed again in place.
    bundle = parsed.bundled(revision)
    rules = tuple(_with_its_variants(rule, parsed.nodes[rule.id]) for rule in bundle.ruleset.models)
    bundle = replace(bundle, ruleset=replace(bundle.ruleset, models=rules))
    content = write_bundle(bundle, str(_home(sources)), keys).encode()
    if len(content) > (limit := size_limit(output)):
        help = None if output.suffix == SUFFIX else f"a file whose name ends in `{SUFFIX}` may be larger"
        raise bad_input(f"the bundle would pass the limit of {show_size(limit)}", help)
    save(output, content)
    return bundle.ruleset


def lack_of_defaults(ruleset: Ruleset) -> str | None:
    """Say what a policy loses if it has no built-in rule."""
    if any(rule.builtin for rule in ruleset.rules):
        return None
    return "the policy lacks `include: [builtin:default]`, so it has no built-in guard or thread limit"


def _with_its_variants(rule: Rule, node: Node) -> Rule:
    """Put a `models` rule's manifest and its files' hashes into it, so that the signature covers them."""
    supply = rule.supply
    if supply is None or supply.source in (None, SIBLINGS) or supply.bundled is not None:
        return rule
    with blaming(node.at("variants_from")):
        return replace(rule, supply=replace(supply, bundled=portable(supply)))
    node.document.report.raise_any()
    return rule


def _home(sources: Sequence[str]) -> Path:
    """Return the folder of the first source. On a host, the bundle's own folder stands in for it."""
    first = Path(next((source for source in sources if not source.startswith(BUILTIN)), ".")).absolute()
    return first if first.is_dir() else first.parent
