"""The prover says whether any candidate can make a claim about conditions true.

Only a no is a proof. What the search cannot settle counts as possible, so it never causes a lint.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

from ...engine.conditions import Condition, Context, Predicate, Truth, compile_condition, fact_of, reference
from ...engine.facts import CONTEXT, Fact, Facts
from ...engine.kinds import BOOLEAN, VERSION, Version
from ...engine.rules import Rule
from ...engine.table import NO_ROW, Table

TRUE: frozenset[Truth] = frozenset({True})
NOT_FALSE: frozenset[Truth] = frozenset({True, None})

_TRUTHS: tuple[Truth, ...] = (False, True, None)
_BRANCHES = 200  # This bounds the work for one claim, and so the recursion.
_MISSING = object()
UNNAMED = "\U0010ffff"  # It is a noncharacter, so no rule names text that ends in it.
_ALWAYS_KNOWN = ("ep.name", "device.type")
_RANGES = {"host.bucket": range(100)}
_SET_MEMBERS = 8

Variable = str | Condition
"""A variable is a fact's name, or a test that is taken to have any truth, whatever the facts."""

OpenValues = Mapping[Variable, int]
"""Each variable has a bit for each of its values that is still open."""


@dataclass(frozen=True)
class TestClaim:
    """It is claimed that one test has one of these truths."""

    test: Condition
    truths: frozenset[Truth]


class GroupClaim(NamedTuple):
    """It is claimed that every part is true, or that some part is."""

    every: bool
    parts: tuple[Claim, ...]


Claim = TestClaim | GroupClaim


def every(*parts: Claim) -> Claim:
    return GroupClaim(True, parts)


def negated(claim: Claim) -> Claim:
    if isinstance(claim, TestClaim):
        return TestClaim(claim.test, frozenset(_TRUTHS) - claim.truths)
    return GroupClaim(not claim.every, tuple(map(negated, claim.parts)))


def holds(condition: Condition, truths: frozenset[Truth] = TRUE) -> Claim:
    """Return the two-valued claim that a three-valued condition is TRUE, or is NOT_FALSE."""
    if condition.fact is not None:
        return TestClaim(condition, truths)
    if condition.operator == "not":
        return negated(holds(condition.parts[0], NOT_FALSE if truths == TRUE else TRUE))
    return GroupClaim(condition.operator == "all", tuple(holds(part, truths) for part in condition.parts))


def table_of(rule: Rule) -> Table:
    assert rule.table is not None
    return rule.table


def matches(rule: Rule, row: int = NO_ROW) -> Claim:
    """Return the claim that a rule, and that row of its table, match a candidate: the engine's `Matcher`."""
    truths = NOT_FALSE if rule.if_unknown == "match" else TRUE
    conditions = [rule.when] if row == NO_ROW else [rule.when, table_of(rule).condition(row)]
    exempt = (negated(holds(condition)) for condition in rule.exempt)
    return every(*(holds(condition, truths) for condition in conditions), *exempt)


def fact_is(name: str, *values: str) -> Claim:
    return holds(Condition("is", name, values))


def is_opaque(test: Condition) -> bool:
    """Return whether no short list of values stands for all that a test can tell apart."""
    return test.operator == "glob" or any(map(reference, test.operands))


class Prover:
    def __init__(self, context: Context) -> None:
        self.context = context
        self._predicates: dict[Condition, Predicate] = {}

    def possible(self, *claims: Claim) -> bool:
        return self.example(*claims) is not None

    def example(self, *claims: Claim) -> Facts | None:
        """Return facts that may make the claims true, or None if there are none."""
        tested = set(_test_claims(every(*claims)))
        values = self._representatives(claim.test for claim in tested)
        search = _Search({claim: self._allowed(claim, values) for claim in tested})
        if (choices := search.run(list(claims), {})) is None:
            return None
        first = {name: own[_lowest_bit(choices.get(name, 1))] for name, own in values.items()}
        return {name: value for name, value in first.items() if value is not _MISSING}

    def _representatives(self, tests: Iterable[Condition]) -> dict[str, list[Any]]:
        by_fact: dict[str, list[Condition]] = {}
        for test in sorted(set(tests), key=lambda test: (test.operator, test.operands)):
            if test.fact is not None and not is_opaque(test):
                by_fact.setdefault(test.fact, []).append(test)
        found = {name: representatives(name, own, self.context) for name, own in by_fact.items()}
        return {name: values for name, values in found.items() if values}

    def _allowed(self, claim: TestClaim, values: Mapping[str, list[Any]]) -> tuple[Variable, int]:
        """Return the variable that a claim is about, and those of its values that make the claim true."""
        test, name = claim.test, claim.test.fact or ""
        if name not in values or is_opaque(test):
            return test, _bits(truth in claim.truths for truth in _TRUTHS)
        if test not in self._predicates:
            self._predicates[test] = compile_condition(test, self.context).holds
        predicate = self._predicates[test]
        truths = (predicate({} if value is _MISSING else {name: value}) for value in values[name])
        return name, _bits(truth in claim.truths for truth in truths)


class _Search:
    """Narrow the choices by all that must hold, then try each part of the shortest alternative."""

    def __init__(self, allowed: Mapping[TestClaim, tuple[Variable, int]]) -> None:
        self._allowed = allowed
        self._branches = _BRANCHES

    def run(self, pending: list[Claim], given: OpenValues) -> OpenValues | None:
        choices, alternatives = dict(given), []
        while pending:
            claim = pending.pop()
            if isinstance(claim, TestClaim):
                if not (left := self._left(claim, choices)):
                    return None
                choices[self._allowed[claim][0]] = left
            elif claim.every:
                pending += claim.parts
            else:
                alternatives.append(claim)
        still_open = ([part for part in each.parts if self._open(part, choices)] for each in alternatives)
        if not (lists := sorted(still_open, key=len)):
            return choices
        for part in lists[0]:
            self._branches -= 1
            if self._branches < 0:
                return choices
            rest: list[Claim] = [GroupClaim(False, tuple(parts)) for parts in lists[1:]]
            if (found := self.run([*rest, part], choices)) is not None:
                return found
        return None

    def _left(self, claim: TestClaim, choices: OpenValues) -> int:
        variable, allowed = self._allowed[claim]
        return choices.get(variable, allowed) & allowed

    def _open(self, claim: Claim, choices: OpenValues) -> bool:
        return not isinstance(claim, TestClaim) or self._left(claim, choices) != 0


def _test_claims(claim: Claim) -> Iterator[TestClaim]:
    if isinstance(claim, TestClaim):
        yield claim
    else:
        for part in claim.parts:
            yield from _test_claims(part)


def _bits(flags: Iterable[bool]) -> int:
    return int("".join("01"[flag] for flag in flags)[::-1], 2)


def _lowest_bit(bits: int) -> int:
    return (bits & -bits).bit_length() - 1


def representatives(name: str, tests: Sequence[Condition], context: Context) -> list[Any] | None:
    """Return a few values of a fact that stand for all: any other passes the same tests as one of them.

    Return None if there are too many. The tests hold no glob and no `${fact}`. Values that no test names
    come first, so that a search finds the least special candidate.
    """
    fact = fact_of(name, context)
    values = _values(fact, [test for test in tests if test.operator != "known"])
    if name in _RANGES:
        values = [value for value in values if value in _RANGES[name]] + [_RANGES[name][0]]
    if fact.many:
        if len(values) > _SET_MEMBERS:
            return None
        values = [frozenset(some) for size in range(len(values) + 1) for some in combinations(values, size)]
    has_default = name.startswith(CONTEXT) and context[name.removeprefix(CONTEXT)].default is not None
    return values if has_default or name in _ALWAYS_KNOWN else [*values, _MISSING]


def _values(fact: Fact, tests: Sequence[Condition]) -> list[Any]:
    if fact.values:
        return [fact.kind.parse(value) for value in fact.values]
    if fact.kind is BOOLEAN:
        return [False, True]
    named = [fact.kind.operand(test.operator, text) for test in tests for text in test.operands]
    prefixes = (text for test in tests if test.operator == "prefix" for text in test.operands)
    starts = [fact.kind.operand("prefix", text) for text in prefixes]
    if fact.kind.textual:
        return _distinct([UNNAMED, *(start + UNNAMED for start in starts), *named])
    if fact.kind is VERSION:
        return _versions(named, starts)
    return _distinct([0, *(number + step for number in named for step in (-1, 1, 0))])


def _versions(named: Sequence[Version], starts: Sequence[Version]) -> list[Any]:
    """Return each point at which a test changes its answer, and a version just above it."""
    ends = [(*start.numbers[:-1], start.numbers[-1] + 1) for start in starts]
    points = [(0,), *(version.numbers for version in named), *ends]
    longest = max(map(len, points))
    above = [(*point, *[0] * (longest - len(point)), 1) for point in points]
    return _distinct(Version(".".join(map(str, numbers))) for numbers in above + points)


def _distinct(values: Iterable[Any]) -> list[Any]:
    return list(dict.fromkeys(values))
