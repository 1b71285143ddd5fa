"""Prove that other rules or rows take every candidate that a rule or a row matches.

The others are looked up, so the time grows with the policy and not with its square.
"""

from __future__ import annotations

import heapq
import math
import operator
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product, takewhile
from typing import Any, NamedTuple

from ...engine.conditions import Condition, Context, fact_of, reference
from ...engine.evaluator import Matcher
from ...engine.facts import Facts
from ...engine.kinds import COMPARISONS, Version
from ...engine.rules import Rule
from ...engine.table import NO_ROW, Column, Ranges, Table
from .prover import UNNAMED, Claim, Prover, every, fact_is, is_opaque, matches, negated, representatives

_ROUNDS = 12  # This many rules and rows may together shadow one.
Cell = str | None

_LOOK_UPS = 64  # This bounds the work for one row.
_NEIGHBOURS = 16  # A row is held against this many earlier ones that differ only in their bounds.


@dataclass(frozen=True, eq=False)
class PriorRule:
    """A prior rule may decide first, with those `rows` of its table, and only for `eps` if given."""

    rule: Rule
    rows: Sequence[int] = ()
    eps: Sequence[str] | None = None


class Shadow(NamedTuple):
    """A shadow is a prior rule, or one row of its table, that takes some of the candidates."""

    prior: PriorRule
    row: int

    @property
    def claim(self) -> Claim:
        own, eps = matches(self.prior.rule, self.row), self.prior.eps
        return own if eps is None else every(own, fact_is("ep.name", *eps))

    def __str__(self) -> str:
        rule = self.prior.rule
        if rule.table is None:
            return f"`{rule.id}` ({rule.file}:{rule.line})"
        return f"`{rule.id}` ({rule.table.file}:{rule.table.lines[self.row]})"


class PriorRules:
    """Keep rules in the order in which they decide, and find those that shadow another."""

    def __init__(self, prover: Prover, priors: Sequence[PriorRule]) -> None:
        self.priors, self._prover = priors, prover
        self._index = _RuleIndex([prior.rule for prior in priors], prover.context)
        self._matchers: dict[PriorRule, tuple[Matcher, Facts]] = {}
        self._by_opaque_test: dict[Condition, list[int]] = defaultdict(list)
        self._first_readers: dict[str, int] = {}
        for position, prior in enumerate(priors):
            for fact in facts_of(prior.rule):
                self._first_readers.setdefault(fact, position)
            for test in _opaque_tests(prior.rule.when) if prior.rule.table is None else ():
                self._by_opaque_test[test].append(position)

    def facts_read(self, count: int) -> set[str]:
        """Return the facts that the first `count` rules read."""
        return {fact for fact, position in self._first_readers.items() if position < count}

    def shadowing(self, claim: Claim, when: Condition, count: int) -> list[Shadow]:
        """Return those of the first `count` that together match wherever a possible claim holds, or none.

        It takes an example that escapes the shadows found so far, and asks the engine who would match it.
        So only the few rules and rows that matter enter the proof.
        """
        if not count:
            return []

        def escapee(shadows: Iterable[Shadow]) -> Facts | None:
            return self._prover.example(claim, *(negated(shadow.claim) for shadow in shadows))

        # An example says nothing true of an opaque test, so a rule that shares one would be overlooked.
        sharing = {each for test in _opaque_tests(when) for each in self._by_opaque_test[test][:_ROUNDS]}
        found = [Shadow(self.priors[each], NO_ROW) for each in sorted(sharing)[:_ROUNDS] if each < count]
        while (facts := escapee(found)) is not None:
            taker = next((each for each in self._takers(facts, count) if each not in found), None)
            if taker is None or len(found) > _ROUNDS:
                return []
            found.append(taker)
        for shadow in list(found):
            if escapee(other for other in found if other != shadow) is None:
                found.remove(shadow)
        return found

    def _takers(self, facts: Facts, count: int) -> Iterator[Shadow]:
        for position in takewhile(lambda each: each < count, self._index.might_match(facts)):
            prior = self.priors[position]
            matcher, fillers = self._matchers.get(prior) or self._compile(prior)
            matched, row = matcher.row({**fillers, **facts})
            if matched:
                yield Shadow(prior, row)

    def _compile(self, prior: PriorRule) -> tuple[Matcher, Facts]:
        """Compile a rule, with a value for each column that few rows name. An unknown one forces a scan."""
        context, table = self._prover.context, prior.rule.table
        names = [column.fact for column in table.columns] if table else []
        fillers = {name: values[0] for name in names if (values := representatives(name, [], context))}
        self._matchers[prior] = compiled = Matcher(prior.rule, context, prior.rows), fillers
        return compiled


def facts_of(rule: Rule) -> Iterator[str]:
    """Yield the facts that a rule reads, once for each condition or column."""
    for condition in (rule.when, *rule.exempt):
        yield from condition.facts()
    yield from (column.fact for column in (rule.table.columns if rule.table else ()))


def _opaque_tests(condition: Condition) -> set[Condition]:
    return set(filter(is_opaque, condition.tests()))


class _Range(NamedTuple):
    """A range is some values of a fact. `bounds` has the value of `gte`, of `lte` and so on."""

    fact: str
    bounds: Mapping[str, Any]


class _RuleIndex:
    """File each rule under ranges of values outside of which it cannot match.

    A rule that it overlooked would cost a finding, but could never cause a false one.
    """

    def __init__(self, rules: Sequence[Rule], context: Context) -> None:
        self._context, self._count = context, len(rules)
        self._uses = Counter(test for rule in rules for test in rule.when.tests())
        self._unfiled: list[int] = []
        self._if_unknown: dict[str, list[int]] = defaultdict(list)
        filed: dict[tuple[str, ...], list[tuple[int, _Range]]] = defaultdict(list)
        for position, rule in enumerate(rules):
            cost, ranges = self._narrowest(rule.when)
            if cost == math.inf:
                self._unfiled.append(position)
                continue
            for each in ranges:
                filed[(each.fact, *each.bounds)].append((position, each))
                if rule.if_unknown == "match":
                    self._if_unknown[each.fact].append(position)
        self._trees: dict[str, list[Ranges]] = defaultdict(list)
        for (fact, *operators), own in filed.items():
            bounds = {name: [each.bounds[name] for _, each in own] for name in operators}
            self._trees[fact].append(Ranges([position for position, _ in own], bounds))

    def might_match(self, facts: Facts) -> Iterator[int]:
        """Yield the rules' positions, in order."""
        lists = [self._unfiled, *(own for fact, own in self._if_unknown.items() if fact not in facts)]
        for fact in facts.keys() & self._trees.keys():
            for value in facts[fact] if isinstance(facts[fact], frozenset) else [facts[fact]]:
                lists += (each for tree in self._trees[fact] for each in tree.around(value))
        return heapq.merge(*lists)

    def _narrowest(self, condition: Condition) -> tuple[float, list[_Range]]:
        """Return ranges of which one must hold, and about how many rules share them, or infinity."""
        if condition.operator == "any":
            parts = list(map(self._narrowest, condition.parts))
            return sum(cost for cost, _ in parts), [each for _, ranges in parts for each in ranges]
        needed = condition.parts if condition.operator == "all" else (condition,)
        groups = [part for part in needed if part.operator in ("all", "any")]
        tests = [part for part in needed if part.operator not in ("all", "any", "not", "known")]
        options = [*map(self._narrowest, groups), *(self._of_test(test, tests) for test in tests)]
        return min(options, key=lambda option: option[0], default=(math.inf, []))

    def _of_test(self, test: Condition, beside: Sequence[Condition]) -> tuple[float, list[_Range]]:
        name = test.fact or ""
        if any(map(reference, test.operands)):
            return math.inf, []
        parse = fact_of(name, self._context).kind.operand
        if test.operator in COMPARISONS:
            own = (each for each in beside if each.fact == name and not is_opaque(each))
            bounds = {e.operator: parse(e.operator, e.operands[0]) for e in own if e.operator in COMPARISONS}
            return self._uses[test] + (self._count / 2 if len(bounds) < 2 else 0), [_Range(name, bounds)]
        values = [parse(test.operator, operand) for operand in test.operands]
        if test.operator == "glob":
            values = [re.split(r"[*?\[]", pattern)[0] for pattern in values]
        last = _last_with_start if test.operator in ("prefix", "glob") else lambda value: value
        cost = self._uses[test] + (self._count / 2 if "" in values else 0)
        return cost, [_Range(name, {"gte": value, "lte": last(value)}) for value in values]


def _last_with_start(start: str | Version) -> Any:
    return start + UNNAMED * 2 if isinstance(start, str) else (*start.numbers[:-1], start.numbers[-1] + 1)


def shadowed_rows(table: Table, context: Context) -> Iterator[tuple[int, int]]:
    """Yield each row with one that decides in its place, every cell of which takes all that the row's does.

    An unknown fact makes both cells unknown, so this holds whatever `if_unknown` says.
    """
    bounded = [column for column in table.columns if _is_bounded(column)]
    keyed = [column for column in table.columns if not _is_bounded(column)]
    keys = list(zip(*(column.cells for column in keyed), strict=True)) or [()] * len(table.lines)
    wider = [_wider_cells(column, context) for column in keyed]
    within = _bounds_check(bounded, context)
    seen: dict[tuple[Cell, ...], tuple[int, ...]] = {}
    # A `deny` row counts wherever it stands, so those go first.
    for row in sorted(range(len(keys)), key=lambda row: table.effects[row] != "deny"):
        key = keys[row]
        covering = [cells.get(cell, (cell,)) for cells, cell in zip(wider, key, strict=True)]
        others = (other for each in islice(product(*covering), _LOOK_UPS) for other in seen.get(each, ()))
        if earlier := [other for other in others if within(row, other)]:
            yield row, min(earlier)
        else:
            seen[key] = (*seen[key][-_NEIGHBOURS:], row) if key in seen else (row,)


def _is_bounded(column: Column) -> bool:
    return column.operator in COMPARISONS and not any(map(reference, filter(None, set(column.cells))))


def _wider_cells(column: Column, context: Context) -> dict[Cell, tuple[Cell, ...]]:
    """Map a cell to those of its column that take all it does. One that only has itself is left out."""
    cells = set(column.cells)
    wildcard = (None,) if None in cells else ()
    if column.operator != "prefix":
        return {cell: (cell, None) for cell in cells if cell} if wildcard else {}
    literal = {cell for cell in cells if cell and not reference(cell)}
    lengths, textual = sorted(set(map(len, literal))), fact_of(column.fact, context).kind.textual
    wider: dict[Cell, tuple[Cell, ...]] = {}
    for cell in filter(None, cells):
        starts = _starts(cell, literal, lengths, textual) if cell in literal else []
        if starts or wildcard:
            wider[cell] = (cell, *starts, *wildcard)
    return wider


def _starts(cell: str, cells: Collection[str], lengths: Sequence[int], textual: bool) -> list[str]:
    """Return the cells that this one starts with. A version starts with whole numbers only."""
    cuts = (length for length in lengths if length < len(cell) and (textual or cell[length] == "."))
    return [cell[:length] for length in cuts if cell[:length] in cells]


def _bounds_check(columns: Sequence[Column], context: Context) -> Callable[[int, int], bool]:
    """Return a function that says whether the bounds of a row lie within those of another."""
    checks: list[tuple[Sequence[Cell], dict[Cell, Any], Callable[[Any, Any], bool]]] = []
    for column in columns:
        parse = fact_of(column.fact, context).kind.parse
        bounds: dict[Cell, Any] = {cell: parse(cell) for cell in set(column.cells) if cell}
        inside = operator.le if column.operator in ("lt", "lte") else operator.ge
        checks.append((column.cells, bounds, inside))

    def within(row: int, other: int) -> bool:
        return all(
            cells[other] is None
            or (cells[row] is not None and inside(bounds[cells[row]], bounds[cells[other]]))
            for cells, bounds, inside in checks
        )

    return within
