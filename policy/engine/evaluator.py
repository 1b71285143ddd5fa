"""The evaluator compiles a ruleset to closures, once, for all the decisions that it will make."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from .conditions import Check, Context, Predicate, Truth, compile_condition
from .facts import Facts, context_facts
from .inventory import Target
from .kinds import Version
from .lazy import lazy
from .rules import Rule, Ruleset
from .settings import Merge, Offer
from .table import NO_ROW, Index

_POSITIONS = {"prefer": 0, "avoid": 2}  # What matches neither is 1.
_MERGES_KEPT = 1024
_SET_BY_REQUEST = ("host.cpus_limited", "host.cpus_per_worker", "host.threads", "ep.primary")


class Matcher:
    """A matcher says whether a rule applies to a candidate.

    `match` is True if it does, and None if it was passed over only because a fact is unknown.
    """

    def __init__(self, rule: Rule, context: Context, rows: Iterable[int] = ()) -> None:
        self.rule = rule
        self.when = compile_condition(rule.when, context)
        self.exemptions = [compile_condition(condition, context) for condition in rule.exempt]
        self._lenient = rule.if_unknown == "match"
        self._applies: Predicate = self._adjusted if self._lenient or rule.exempt else self.when.holds
        self._index = Index(rule.table, rows, context) if rule.table else None
        self.match: Predicate = (lambda facts: self.row(facts)[0]) if self._index else self._applies
        self.judgements: dict[tuple[str, ...], Any] = {}  # `evidence.examine` keeps these.

    @lazy
    def reads(self) -> tuple[str, ...]:
        """Return the facts of its `when` and its exemptions."""
        return tuple({name for each in (self.rule.when, *self.rule.exempt) for name in each.facts()})

    def exemption(self, facts: Facts) -> Check | None:
        return next((check for check in self.exemptions if check.holds(facts)), None)

    def row(self, facts: Facts) -> tuple[Truth, int]:
        """Return what `match` would, and the table's row that matched or might have."""
        applies = self._applies(facts)
        if applies is False or self._index is None:
            return applies, NO_ROW
        sure, possible = self._index.find(facts)
        if possible == NO_ROW:
            return False, NO_ROW
        if self._lenient:
            return True, possible
        return (True, sure) if applies and sure != NO_ROW else (None, possible)

    def backends(self, facts: Facts) -> tuple[str, ...]:
        """Return what a `backends` rule chooses, or nothing if it does not match."""
        if self.rule.table is None:
            return self.rule.backends if self.match(facts) else ()
        matched, row = self.row(facts)
        return (self.rule.table.values[row],) if matched else ()

    def _adjusted(self, facts: Facts) -> Truth:
        truth = self.when.holds(facts)
        if truth is False or self.exemption(facts):
            return False
        return True if self._lenient else truth


class SortKey(NamedTuple):
    """A sort key is one ranking rule. Candidates sort by its `value`, and None comes last."""

    matcher: Matcher
    value: Callable[[Facts], Any]
    descending: bool = False
    entries: tuple[Check, ...] = ()

    def reads(self, name: str) -> bool:
        rule = self.matcher.rule
        return (
            name in self.matcher.reads
            or any(name in entry.condition.facts() for entry in self.entries)
            or (rule.order is not None and rule.order.fact == name)
            or (rule.table is not None and any(column.fact == name for column in rule.table.columns))
        )


class OptionsRule:
    """An `options` rule offers the same settings every time, or those of the matching row of its table."""

    def __init__(self, rule: Rule, context: Context) -> None:
        self.matcher, self._context = Matcher(rule, context, rule.rows("options")), context
        self._offers: dict[int, list[Offer]] = {}

    def finder(self, target: Target) -> Callable[[Facts], int | None]:
        """Return a function that gives the row by which it matches a candidate on this target, or None."""
        matcher, rule = self.matcher, self.matcher.rule
        if rule.table or rule.exempt or rule.if_unknown == "match":
            return lambda facts: found[1] if (found := matcher.row(facts))[0] else None
        holds = matcher.when.remainder(target.facts, _is_of_target)
        return lambda facts: NO_ROW if holds(facts) else None

    def offers(self, row: int) -> list[Offer]:
        if row not in self._offers:
            rule = self.matcher.rule
            settings = rule.settings if row == NO_ROW else rule.row_settings[row]
            self._offers[row] = [Offer(rule, setting, self._context) for setting in settings]
        return self._offers[row]


class TargetRules:
    """Few rules can match a given target, and the target alone rules out the others, whatever the model."""

    def __init__(self, evaluator: Evaluator, target: Target) -> None:
        def can_match(matcher: Matcher) -> bool:
            return matcher.when.given(target.facts, _is_of_target) is not False

        self.backends = list(filter(can_match, evaluator.backends))
        self.denies = list(filter(can_match, evaluator.denies))
        self._options = [(rule, rule.finder(target)) for rule in evaluator.options if can_match(rule.matcher)]
        self._merges = evaluator.merges

    def options(self, facts: Facts) -> Merge:
        """Merge the `options` rules that match. An EP behind another gets only provider options."""
        primary = facts["ep.primary"]
        matched = tuple([(rule, row) for rule, find in self._options if (row := find(facts)) is not None])
        if (merge := self._merges.get((primary, matched))) is None:
            offers = (offer for rule, row in matched for offer in rule.offers(row))
            merge = Merge([offer for offer in offers if primary or offer.key[0] == "provider_options"])
            if len(self._merges) < _MERGES_KEPT:
                self._merges[primary, matched] = merge
        return merge


class Evaluator:
    def __init__(self, ruleset: Ruleset) -> None:
        self.context, self.disabled = ruleset.context, ruleset.disabled
        self.catalog, self.first_edition = ruleset.catalog, ruleset.edition == 1
        given = {name: key.read(key.default) for name, key in self.context.items() if key.default is not None}
        self.defaults = context_facts(given)
        self.models = [Matcher(rule, self.context) for rule in ruleset.models]
        self.backends = [Matcher(rule, self.context, rule.rows("backend")) for rule in ruleset.backends]
        self.denies: list[Matcher] = []
        self.keys: list[SortKey] = []
        for rule in ruleset.devices + ruleset.variants:
            if "deny" in rule.effects:
                self.denies.append(Matcher(rule, self.context, rule.rows("deny")))
            if rule.effects - {"deny"}:
                self.keys.append(_sort_key(Matcher(rule, self.context, rule.rows(*_POSITIONS)), self.context))
        self.options = [OptionsRule(rule, self.context) for rule in ruleset.options]
        # Threads that race put equal values in these.
        self.merges: dict[object, Merge] = {}
        self._by_target: WeakKeyDictionary[Target, TargetRules] = WeakKeyDictionary()

    def about(self, target: Target) -> TargetRules:
        if (rules := self._by_target.get(target)) is None:
            rules = self._by_target[target] = TargetRules(self, target)
        return rules


def _is_of_target(name: str) -> bool:
    return name.startswith(("host.", "ep.", "device.")) and name not in _SET_BY_REQUEST


def _sort_key(matcher: Matcher, context: Context) -> SortKey:
    rule, match = matcher.rule, matcher.match
    if (table := rule.table) is not None:

        def by_row(facts: Facts) -> int:
            matched, row = matcher.row(facts)
            return _POSITIONS[table.effects[row]] if matched else 1

        return SortKey(matcher, by_row)
    if rule.order is None:
        position = _POSITIONS[rule.effect]
        return SortKey(matcher, lambda facts: position if match(facts) else 1)
    name, highest = rule.order.fact, rule.order.highest
    if name is not None and rule.order.as_version:
        return SortKey(matcher, lambda facts: _version(facts.get(name)) if match(facts) else None, highest)
    if name is not None:
        return SortKey(matcher, lambda facts: facts.get(name) if match(facts) else None, highest)
    entries = tuple(compile_condition(entry, context) for entry in rule.order.entries)
    numbered = [(position, entry.holds) for position, entry in enumerate(entries)]

    def by_entry(facts: Facts) -> int | None:
        if match(facts):
            for position, holds in numbered:
                if holds(facts):
                    return position
        return None

    return SortKey(matcher, by_entry, entries=entries)


def _version(value: object) -> Version | None:
    try:
        return Version(str(value))
    except ValueError:  # It comes last, as a missing fact does.
        return None
