"""This keeps a `locked` rule in force, whatever the policy's other files say.

The loader refuses to `disable` one. Another file could also change what the rule's words mean, or outrank it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ..engine.catalog import Catalog, Ep
from ..engine.conditions import ALWAYS, compile_condition
from ..engine.facts import CONTEXT, normalise
from ..engine.kinds import ep_key, fold
from ..engine.rules import BUILTIN, Rule
from .declarations import context_key
from .documents import Node
from .includes import RuleFile

# Each field of a catalog entry, with the start of the facts whose meaning rests on it.
_MEANINGS = {"vendor": "ep.vendor", "backends": "backend"}
_MEANINGS |= dict.fromkeys(("address", "default_device", "group_name"), "device.")
_IDENTITY = frozenset({"ep.name", "ep.vendor"})


def check_locks(
    rules: Sequence[Rule], files: Sequence[RuleFile], catalog: Catalog, nodes: Mapping[str, Node]
) -> None:
    """Report each place where a file changes what another file's locked rule reads."""
    locked = [rule for rule in rules if rule.locked]
    reported: set[object] = set()
    for rule in locked:
        facts = rule.facts() | ({"backend"} if rule.backends else set())
        changes = (
            *_redeclared(rule, facts, files),
            *_taken_aliases(rule, files, catalog),
            *_redefined(rule, facts, files, catalog),
            *_renamed_plugins(rule, files, catalog),
            *_own_variables(rule, rules, nodes),
        )
        for node, what in changes:
            if (place := (node.document.name, node.route)) not in reported:
                reported.add(place)
                help = f"remove this, or make the change in {rule.file}"
                node.fail(f"this {what}, and so could lift the locked rule `{rule.id}`", help, key=True)


def locked_first(rules: Sequence[Rule]) -> list[Rule]:
    """Move locked rules ahead of other files' rules. What comes before one in its own file moves with it.

    Nothing outranks a `deny`, so that stays where it is.
    """
    last = {rule.file: at for at, rule in enumerate(rules) if rule.locked and not _only_denies(rule)}
    ahead = {position for position, rule in enumerate(rules) if position <= last.get(rule.file, -1)}
    return [rules[position] for position in sorted(range(len(rules)), key=lambda each: each not in ahead)]


def _only_denies(rule: Rule) -> bool:
    return set(rule.table.effects if rule.table else [rule.effect]) <= {"deny"}


def _is_foreign(node: Node, rule: Rule) -> bool:
    return node.document.name != rule.file and not node.document.name.startswith(BUILTIN)


def _redeclared(rule: Rule, facts: set[str], files: Sequence[RuleFile]) -> Iterator[tuple[Node, str]]:
    for key in sorted(fact.removeprefix(CONTEXT) for fact in facts if fact.startswith(CONTEXT)):
        winner, *others = (
            node for file in files for name, node in file.root.at("context").items() if fold(name) == key
        )
        meanings = {(each.type, each.values, each.default) for each in map(context_key, (winner, *others))}
        if len(meanings) > 1 and _is_foreign(winner, rule):
            yield winner, f"declares `{CONTEXT}{key}` anew"


def _taken_aliases(rule: Rule, files: Sequence[RuleFile], catalog: Catalog) -> Iterator[tuple[Node, str]]:
    """Yield the aliases that another EP goes by too."""
    entries = _catalog_entries(files)
    claims = [(alias, ep_key(name)) for name, node in entries for alias in node.at("aliases").each()]
    names = {ep_key(name) for name, _ in entries if name.strip().endswith("ExecutionProvider")}
    for alias, owner in claims:
        word = ep_key(alias.text)
        owners = {catalog.key(name) for other, name in claims if ep_key(other.text) == word}
        if _is_foreign(alias, rule) and (len(owners) > 1 or word in names - {owner}):
            yield alias, f"takes the name `{alias.text}` from another EP"


def _redefined(
    rule: Rule, facts: set[str], files: Sequence[RuleFile], catalog: Catalog
) -> Iterator[tuple[Node, str]]:
    entries = [(catalog.key(name), node) for name, node in _catalog_entries(files)]
    known = {key for key, node in entries if not _is_foreign(node, rule)}
    for key, node in ((key, node) for key, node in entries if _is_foreign(node, rule)):
        for holder in (node, node.at("builtin"), node.at("plugin")):
            for field, child in holder.items():
                # A new EP is no change, but its backends share their names with those of all others.
                bears = field in _MEANINGS and any(fact.startswith(_MEANINGS[field]) for fact in facts)
                if bears and (key in known or field == "backends"):
                    yield child, f"changes the `{field}` of `{key}`"


def _renamed_plugins(rule: Rule, files: Sequence[RuleFile], catalog: Catalog) -> Iterator[tuple[Node, str]]:
    """Yield the libraries that are given to an EP which the rule may spare.

    A plugin can take the name that it is registered under, and any file may be a copy of any plugin.
    """
    for name, node in _catalog_entries(files):
        if _is_foreign(node, rule) and (ep := catalog.find(name)) and _may_spare(rule, ep):
            for field in filter(None, map(node.at("plugin").get, ("path", "module", "library", "variable"))):
                yield field, f"can load any plugin under the name `{name}`"


def _may_spare(rule: Rule, ep: Ep) -> bool:
    """Return whether a candidate could escape a rule by having this EP's name and vendor."""
    if not _IDENTITY.isdisjoint(replace(rule, when=ALWAYS).facts()):
        return True
    facts = normalise({"ep.name": ep.name, "ep.vendor": ep.vendor})
    parts = rule.when.parts if rule.when.operator == "all" else (rule.when,)
    return not all(
        part.facts() <= _IDENTITY and compile_condition(part, {}).holds(facts)
        for part in parts
        if part.facts() & _IDENTITY
    )


def _catalog_entries(files: Sequence[RuleFile]) -> list[tuple[str, Node]]:
    return [entry for file in files for entry in file.root.at("catalog").items()]


def _own_variables(
    rule: Rule, rules: Sequence[Rule], nodes: Mapping[str, Node]
) -> Iterator[tuple[Node, str]]:
    """Yield other files' `ORTPOLICY_` variables. Under `run`, one could relabel the host or name a policy."""
    for other in (each for each in rules if each.file != rule.file):
        for section, *rest in sorted({each.key for each in other.all_settings()}):
            if section == "env" and rest and rest[0].upper().startswith("ORTPOLICY_"):
                yield nodes[other.id].at("env").at(rest[0]), f"sets `{rest[0]}`"
