"""Conditions are compiled to closures, with three-valued logic."""

from __future__ import annotations

import fnmatch
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple

from .facts import ContextKey, Fact, Facts, find_fact
from .immutable import immutable

Truth = bool | None
"""None is unknown."""

Predicate = Callable[[Facts], Truth]
Context = Mapping[str, ContextKey]

_BROADEST_FIRST = ("ep.name", "host.os", "host.arch", "device.vendor", "device.vendor_id", "device.type")
_RELATIONS: Mapping[str, Callable[[Any, Any], bool]] = {
    "is": operator.eq,
    "prefix": lambda value, start: value.startswith(start),
    "glob": fnmatch.fnmatchcase,
    "lt": operator.lt,
    "lte": operator.le,
    "gt": operator.gt,
    "gte": operator.ge,
}


@immutable
class Condition:
    """A condition tests one fact. With no fact, it is a group: `all`, `any` or `not` of its parts.

    A test's operator is `is` or one of the language's. Operands are canonical text, or `${fact}`.
    """

    operator: str
    fact: str | None = None
    operands: tuple[str, ...] = ()
    parts: tuple[Condition, ...] = ()

    def tests(self) -> Iterator[Condition]:
        if self.fact is not None:
            yield self
        for part in self.parts:
            yield from part.tests()

    def facts(self) -> set[str]:
        """Return the names of all facts that it reads."""
        names = (name for test in self.tests() for name in (test.fact, *map(reference, test.operands)))
        return {name for name in names if name is not None}


ALWAYS = Condition("all")


def all_of(parts: Sequence[Condition]) -> Condition:
    return parts[0] if len(parts) == 1 else Condition("all", parts=tuple(parts))


def reference(operand: str) -> str | None:
    """Return the fact that an operand stands for, if it is `${fact}`."""
    return operand[2:-1] if operand.startswith("${") and operand.endswith("}") else None


def fact_of(name: str, context: Context) -> Fact:
    """Return the fact behind a name that the loader has accepted."""
    fact = find_fact(name, context)
    assert fact is not None, name
    return fact


class Check(NamedTuple):
    """A check is a compiled condition. The trace runs the same closures as the decision did."""

    condition: Condition
    holds: Predicate
    parts: tuple[Check, ...] = ()

    def given(self, facts: Facts, is_settled: Callable[[str], bool]) -> Truth:
        """Return the value that the settled facts give it whatever the others are, or else None."""
        if self.condition.fact is not None:
            return self.holds(facts) if all(map(is_settled, self.condition.facts())) else None
        truths = [part.given(facts, is_settled) for part in self.parts]
        if self.condition.operator == "not":
            return None if truths[0] is None else not truths[0]
        settles = self.condition.operator == "any"
        if settles in truths:
            return settles
        return None if None in truths else not settles

    def remainder(self, facts: Facts, is_settled: Callable[[str], bool]) -> Predicate:
        """Return the same condition, less the parts that the settled facts make true."""
        parts = self.parts if self.condition.operator == "all" else (self,)
        return _group("all", [part.holds for part in parts if not part.given(facts, is_settled)])

    def decisive(self, facts: Facts) -> list[Check]:
        """Return the tests that gave the condition its value, or the broadest part that settles it."""
        if self.condition.fact is not None:
            return [self]
        group, truth = self.condition.operator, self.holds(facts)
        parts = [part.decisive(facts) for part in self.parts if group == "not" or part.holds(facts) is truth]
        if parts and truth is (group == "any"):
            return min(parts, key=lambda tests: max(map(_narrowness, tests), default=0))
        return [test for tests in parts for test in tests]


def _narrowness(test: Check) -> int:
    """A person says "it is not Windows" before "the driver is too new"."""
    if test.condition.fact in _BROADEST_FIRST:
        return _BROADEST_FIRST.index(test.condition.fact)
    return len(_BROADEST_FIRST) + (test.condition.operator not in ("is", "not"))


def compile_condition(condition: Condition, context: Context) -> Check:
    if condition.fact is not None:
        return Check(condition, _test(condition.fact, condition.operator, condition.operands, context))
    parts = tuple(compile_condition(part, context) for part in condition.parts)
    predicates = [part.holds for part in parts]
    if condition.operator == "not":
        return Check(condition, _negation(predicates[0]), parts)
    return Check(condition, _group(condition.operator, predicates), parts)


def _group(group: str, predicates: Sequence[Predicate]) -> Predicate:
    if len(predicates) == 1:
        return predicates[0]
    settles = group == "any"  # A part with this value settles the whole.
    otherwise = not settles

    def holds(facts: Facts) -> Truth:
        result: Truth = otherwise
        for predicate in predicates:
            truth = predicate(facts)
            if truth is settles:
                return settles
            if truth is None:
                result = None
        return result

    return holds


def _negation(predicate: Predicate) -> Predicate:
    return lambda facts: None if (truth := predicate(facts)) is None else not truth


def _test(name: str, op: str, operands: Sequence[str], context: Context) -> Predicate:
    if op == "known":
        wanted = operands[0] == "true"
        return lambda facts: (name in facts) is wanted
    if op == "not":
        return _negation(_test(name, "is", operands, context))
    if op == "has_all":
        return _group("all", [_test(name, "is", [operand], context) for operand in operands])

    fact = fact_of(name, context)
    others = [other for other in map(reference, operands) if other is not None]
    values = [fact.kind.operand(op, operand) for operand in operands if reference(operand) is None]
    predicates = [_against_fact(name, fact, op, other, fact_of(other, context)) for other in others]
    return _group("any", [_against_values(name, fact, op, values), *predicates] if values else predicates)


def _against_values(name: str, fact: Fact, op: str, values: Sequence[Any]) -> Predicate:
    missing = False if fact.optional else None
    if op == "is":
        wanted = frozenset(values)
        if fact.many:
            return lambda facts: not wanted.isdisjoint(facts[name]) if name in facts else missing
        return lambda facts: facts[name] in wanted if name in facts else missing
    accepts = _acceptor(fact, op, values)
    if fact.many:
        return lambda facts: any(map(accepts, facts[name])) if name in facts else missing
    return lambda facts: accepts(facts[name]) if name in facts else missing


def _acceptor(fact: Fact, op: str, values: Sequence[Any]) -> Callable[[Any], bool]:
    if op == "prefix" and fact.kind.textual:
        return operator.methodcaller("startswith", tuple(values))
    if op == "glob":
        pattern = re.compile("|".join(map(fnmatch.translate, values)))
        return lambda value: pattern.match(value) is not None
    relation = _RELATIONS[op]
    return lambda value: any(map(relation, repeat(value), values))


def _against_fact(name: str, fact: Fact, op: str, other_name: str, other: Fact) -> Predicate:
    relation = _RELATIONS[op]

    def holds(facts: Facts) -> Truth:
        value, operand = facts.get(name), facts.get(other_name)
        if value is None or operand is None:
            absent = (value is None and fact.optional) or (operand is None and other.optional)
            return False if absent else None
        return any(relation(member, operand) for member in value) if fact.many else relation(value, operand)

    return holds
