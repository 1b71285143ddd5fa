"""Evidence says why a rule did or did not match: the deciding tests, with expected and actual values."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, cast

from .conditions import Check, Context, Truth, compile_condition, fact_of, reference
from .evaluator import Matcher
from .facts import Fact, Facts
from .immutable import immutable
from .table import NO_ROW

_JUDGEMENTS_KEPT = 256  # Each rule keeps this many.
_OUTCOMES = {True: "matched", False: "not_matched", None: "unknown"}
_PHRASES = {  # Each operator has words for when its test holds, and for when it does not.
    "prefix": ("which starts with", "which does not start with"),
    "glob": ("which matches", "which does not match"),
    "lt": ("below", "not below"),
    "lte": ("at most", "above"),
    "gt": ("above", "not above"),
    "gte": ("at least", "below"),
}


@immutable
class Evidence:
    """Evidence shows one test. A missing fact has no `actual`, and an unknown test has no `holds`."""

    fact: str
    operator: str
    expected: tuple[str, ...]
    actual: str | None
    holds: bool | None
    text: str


class Judgement(NamedTuple):
    """A judgement is what one rule makes of one candidate. For a table, its place is the row's."""

    outcome: str  # It is `matched`, `not_matched`, `unknown` or `exempt`.
    file: str
    line: int
    effect: str
    reason: str | None
    tests: tuple[Evidence, ...]


def examine(matcher: Matcher, facts: Facts, context: Context) -> Judgement:
    """Judge a candidate by one rule. Few candidates differ in what a rule reads, so judgements are kept."""
    if matcher.rule.table is not None:
        return _examine(matcher, facts, context)
    # By their text, since a judgement shows `1.2` and `1.2.0` as they were written.
    seen = tuple([f"={facts[name]!s}" if name in facts else "" for name in matcher.reads])
    if (judgement := matcher.judgements.get(seen)) is None:
        judgement = _examine(matcher, facts, context)
        if len(matcher.judgements) < _JUDGEMENTS_KEPT:
            matcher.judgements[seen] = judgement
    return cast(Judgement, judgement)


def _examine(matcher: Matcher, facts: Facts, context: Context) -> Judgement:
    rule = matcher.rule
    matched, row = matcher.row(facts)
    outcome = _OUTCOMES[matched]
    file, line, effect, reason = rule.file, rule.line, rule.effect, rule.reason or ", ".join(rule.backends)
    checks = [matcher.when]
    if rule.exempt and matcher.when.holds(facts) is not False and (exemption := matcher.exemption(facts)):
        outcome, checks = "exempt", [exemption]
    elif rule.table is not None and row != NO_ROW:
        table = rule.table
        file, line, effect, reason = table.file, table.lines[row], table.effects[row], table.values[row]
        if note := table.notes[row]:
            reason = f"{reason} ({note})" if reason else note
        checks.append(compile_condition(table.condition(row), context))
    elif rule.table is not None and matcher.when.holds(facts) is not False:
        return Judgement(outcome, file, line, effect, f"no row of {rule.table.file} matches", ())
    if matched is None:
        checks = [check for check in checks if check.holds(facts) is None]
    shown = reason if matched is not False else None
    return Judgement(outcome, file, line, effect, shown or None, evidence(checks, facts, context))


def evidence(checks: Iterable[Check], facts: Facts, context: Context) -> tuple[Evidence, ...]:
    return tuple([_evidence(test, facts, context) for check in checks for test in check.decisive(facts)])


def describe(name: str, facts: Facts, context: Context) -> str:
    """Return a fact's value, as words that follow `is`."""
    fact = fact_of(name, context)
    if name in facts:
        return _show(name, fact, facts[name])
    return "not set" if fact.optional else "unknown"


def _evidence(test: Check, facts: Facts, context: Context) -> Evidence:
    name, op, holds = test.condition.fact or "", test.condition.operator, test.holds(facts)
    fact = fact_of(name, context)
    expected = test.condition.operands
    if not fact.kind.textual or "${" in "".join(expected):
        expected = tuple([_operand(name, op, operand, facts, context) for operand in expected])
    actual = _show(name, fact, facts[name]) if name in facts else None
    if actual is None or op == "known":
        text = f"{name} is {'known' if fact.many and actual is not None else describe(name, facts, context)}"
    elif fact.many:
        text = _about_set(name, op, expected, holds, facts[name])
    else:
        text = _about_value(f"{name} is {actual}", op, " or ".join(expected), holds)
    return Evidence(name, op, expected, actual, holds, text)


def _about_value(start: str, op: str, expected: str, holds: Truth) -> str:
    if holds is None:
        return f"{start}, to compare with {expected}"
    if op in _PHRASES:
        return f"{start}, {_PHRASES[op][not holds]} {expected}"
    return start if holds is (op == "is") else f"{start}, not {expected}"


def _about_set(name: str, op: str, expected: tuple[str, ...], holds: Truth, members: frozenset[str]) -> str:
    if holds is None:
        return f"{name} is to compare with {' or '.join(expected)}"
    if op in _PHRASES:
        return f"{name} has {'a' if holds else 'no'} member {_PHRASES[op][0]} {' or '.join(expected)}"
    if holds is (op != "not"):
        return f"{name} has {' and '.join([value for value in expected if value in members] or expected)}"
    return f"{name} lacks {' and '.join(value for value in expected if value not in members)}"


def _operand(name: str, op: str, operand: str, facts: Facts, context: Context) -> str:
    if (other := reference(operand)) is not None:
        return f"{other} ({describe(other, facts, context)})"
    fact = fact_of(name, context)
    return operand if op == "known" or fact.kind.textual else _show(name, fact, fact.kind.parse(operand))


def _show(name: str, fact: Fact, value: object) -> str:
    return f"{value:#06x}" if name in ("device.vendor_id", "device.product_id") else fact.show(value)
