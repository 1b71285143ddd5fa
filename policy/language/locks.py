"""Keep a `locked` rule in force, whatever the policy's other files say.

The loader refuses to `disable` one. Another file could also change what the rule's words mean, or outrank it.
Files are told apart by their documents, since a file may have the name of one inside a bundle.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

from ..engine.catalog import Catalog, Ep
from ..engine.conditions import ALWAYS, Condition, compile_condition, reference
from ..engine.facts import CONTEXT, normalise
from ..engine.kinds import ep_key, fold
from ..engine.rules import BUILTIN, SIBLINGS, Rule
from ..engine.settings import Key
from .declarations import context_key
from .documents import Node
from .includes import RuleFile

Sections = Mapping[str, Sequence[Rule]]
Changes = Iterator[tuple[Node, str]]  # Each is a place in a file, and what the file does there.

# Each field of a catalog entry has the starts of the facts and options whose meaning rests on it.
_MEANINGS = {
    "vendor": ("ep.vendor",),
    "backends": ("backend",),
    "address": ("device.", "provider_options."),
    "default_device": ("device.", "caller.rank", "caller.first_choice"),
    "group_name": ("device.",),
    "booleans": ("provider_options.",),
    "integer_bits": ("guard",),
}
_IDENTITY = frozenset({"ep.name", "ep.vendor"})
_NOT_DECLARABLE = frozenset({"model.name", "model.as_asked", "model.sha256", "model.signature"})
_ONE_NAME = ("model.name", "caller.package", "ep.name", "device.type")  # These are never unknown.


def locked_first(rules: Sequence[Rule], nodes: Mapping[str, Node]) -> list[Rule]:
    """Move locked rules ahead of other files' rules. What comes before one in its own file moves with it.

    Nothing outranks a `deny`, so that stays where it is.
    """
    placed = [(rule, nodes[rule.id].document, position) for position, rule in enumerate(rules)]
    last = {file: position for rule, file, position in placed if rule.locked and rule.effects - {"deny"}}
    placed.sort(key=lambda each: each[2] > last.get(each[1], -1))
    return [rule for rule, _, _ in placed]


def check_locks(
    sections: Sections, files: Sequence[RuleFile], catalog: Catalog, nodes: Mapping[str, Node]
) -> None:
    """Report each place where a file could lift another file's locked rule, and each only once."""
    for rule in (rule for rules in sections.values() for rule in rules if rule.locked):
        for node, what in _Lock(rule, sections, files, catalog, nodes).changes():
            if node.sound:
                help = f"remove this, or make the change in {rule.file}"
                node.fail(f"this {what}, and so could lift the locked rule `{rule.id}`", help, key=True)


class _Lock:
    """Hold one locked rule against the rest of the policy."""

    def __init__(
        self,
        rule: Rule,
        sections: Sections,
        files: Sequence[RuleFile],
        catalog: Catalog,
        nodes: Mapping[str, Node],
    ) -> None:
        self._rule, self._sections, self._catalog, self._nodes = rule, sections, catalog, nodes
        self._home = nodes[rule.id].document
        self._context = [entry for file in files for entry in file.root.at("context").items()]
        self._entries = [entry for file in files for entry in file.root.at("catalog").items()]
        self._words = rule.facts() | {".".join(key[:2]) for key in _decides(rule)}

    def changes(self) -> Changes:
        yield from self._redeclared_context()
        yield from self._taken_aliases()
        yield from self._redefined_eps()
        yield from self._renamed_plugins()
        yield from self._own_variables()
        yield from self._declared_facts()
        yield from self._earlier_rules()

    def _is_foreign(self, node: Node) -> bool:
        return node.document is not self._home and not node.document.name.startswith(BUILTIN)

    def _foreign_rules(self, rules: Iterable[Rule]) -> list[tuple[Rule, Node]]:
        return [(rule, self._nodes[rule.id]) for rule in rules if self._is_foreign(self._nodes[rule.id])]

    def _redeclared_context(self) -> Changes:
        for fact in sorted(word for word in self._words if word.startswith(CONTEXT)):
            winner, *others = (node for name, node in self._context if CONTEXT + fold(name) == fact)
            for other in (each for each in others if _meaning(each) != _meaning(winner)):
                if self._is_foreign(winner):
                    yield winner, f"declares `{fact}` anew"
                elif other.document is self._home is not winner.document:
                    yield other, f"comes behind `{winner.document.name}`, which its file does not include"

    def _taken_aliases(self) -> Changes:
        """Yield the aliases that another EP goes by too."""
        claims = [(each, ep_key(name)) for name, node in self._entries for each in node.at("aliases").each()]
        names = {ep_key(name) for name, _ in self._entries if name.strip().endswith("ExecutionProvider")}
        for alias, owner in claims:
            word = ep_key(alias.text)
            owners = {self._catalog.key(name) for other, name in claims if ep_key(other.text) == word}
            if self._is_foreign(alias) and (len(owners) > 1 or word in names - {owner}):
                yield alias, f"takes the name `{alias.text}` from another EP"

    def _redefined_eps(self) -> Changes:
        entries = [(self._catalog.key(name), node) for name, node in self._entries]
        known = {key for key, node in entries if not self._is_foreign(node)}
        for key, node in (entry for entry in entries if self._is_foreign(entry[1])):
            for holder in (node, node.at("builtin"), node.at("plugin")):
                for field, child in holder.items():
                    # A new EP is no change, but its backends share their names with those of all others.
                    bears = any(word.startswith(_MEANINGS.get(field, ())) for word in self._words)
                    if bears and (key in known or field == "backends"):
                        yield child, f"changes the `{field}` of `{key}`"
                for name, child in holder.at("options").items():
                    if key in known and f"provider_options.{name}" in self._words:
                        yield child, f"changes the option `{name}` of `{key}`"

    def _renamed_plugins(self) -> Changes:
        """Yield the libraries that are given to an EP which the rule may spare.

        A plugin can take the name that it is registered under, and any file may be a copy of any plugin.
        """
        for name, node in self._entries:
            if self._is_foreign(node) and (ep := self._catalog.find(name)) and _may_spare(self._rule, ep):
                for field in map(node.at("plugin").get, ("path", "module", "library", "variable")):
                    if field is not None:
                        yield field, f"can load any plugin under the name `{name}`"

    def _own_variables(self) -> Changes:
        """Yield `ORTPOLICY_` variables. Under `run`, one could relabel the host or name a policy."""
        for rule, node in self._foreign_rules(self._sections["options"]):
            for section, *rest in sorted({each.key for each in rule.all_settings()}):
                if section == "env" and rest and rest[0].upper().startswith("ORTPOLICY_"):
                    yield node.at("env").at(rest[0]), f"sets `{rest[0]}`"

    def _declared_facts(self) -> Changes:
        """Yield the manifests and packages of `models` rules, which may say what they like of a variant."""
        facts = sorted(word for word in self._words - _NOT_DECLARABLE if word.startswith("model."))
        if facts and self._rule.supply is None:
            for rule, node in self._foreign_rules(self._sections["models"]):
                if rule.supply and rule.supply.source not in (None, SIBLINGS) and _may_meet(rule, self._rule):
                    yield node.at("variants_from"), f"can declare any `{facts[0]}`"

    def _earlier_rules(self) -> Changes:
        """Yield the rules that take its place, because their own file has locked them ahead of it."""
        own = _decides(self._rule)
        rules = (rule for rules in self._sections.values() for rule in rules)
        for rule, node in self._foreign_rules(takewhile(lambda each: each is not self._rule, rules)):
            overlaps = any(a[: len(b)] == b[: len(a)] for a in _decides(rule) for b in own)
            if overlaps and _may_meet(rule, self._rule):
                yield node.at("id"), "rule decides the same thing first"


def _meaning(declaration: Node) -> object:
    return replace(context_key(declaration), description=None)


def _decides(rule: Rule) -> set[Key]:
    """Return the keys that a rule sets. A `models` or `backends` rule sets one, named for its effect."""
    first_match = {(effect,) for effect in rule.effects & {"supply", "backend"}}
    return first_match | {each.key for each in rule.all_settings()}


def _required(rule: Rule) -> Sequence[Condition]:
    """Return the parts of a rule's `when` that must all hold."""
    return rule.when.parts if rule.when.operator == "all" else (rule.when,)


def _may_meet(one: Rule, other: Rule) -> bool:
    """Return False if two rules are plainly about different models, programs, EPs or types of device."""
    mine, theirs = _names(one), _names(other)
    return all(mine[fact] & theirs[fact] for fact in mine.keys() & theirs.keys())


def _names(rule: Rule) -> dict[str | None, set[str]]:
    tests = (each for each in _required(rule) if each.fact in _ONE_NAME and each.operator == "is")
    return {test.fact: set(test.operands) for test in tests if not any(map(reference, test.operands))}


def _may_spare(rule: Rule, ep: Ep) -> bool:
    """Return whether a candidate could escape a rule by having this EP's name and vendor."""
    if not _IDENTITY.isdisjoint(replace(rule, when=ALWAYS).facts()):
        return True
    facts = normalise({"ep.name": ep.name, "ep.vendor": ep.vendor})
    return not all(
        part.facts() <= _IDENTITY and compile_condition(part, {}).holds(facts)
        for part in _required(rule)
        if part.facts() & _IDENTITY
    )
