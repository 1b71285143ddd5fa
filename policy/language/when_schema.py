"""Make the JSON Schema of the parts of a rule file that ortpolicy's own parsers read."""

from __future__ import annotations

import re
from typing import Any

from ..engine.facts import CONTEXT, FACTS, FAMILIES, Fact
from ..engine.kinds import BOOLEAN, COMPARISONS, OPERATORS
from ..engine.settings import CUSTOM_OPS_LIBRARIES, DISABLED_OPTIMIZERS, FREE_DIMENSIONS, SESSION_FIELDS
from .rules import DIRECTIONS
from .specs import SCALAR

Schema = dict[str, Any]


def reference(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def definitions() -> dict[str, Schema]:
    """Return what `specs.defined` refers to."""
    facts = {**FACTS, **FAMILIES}
    tests = {_test_name(fact): _test(fact.operators) for fact in facts.values()}
    return {
        "When": _when(),
        "Order": _order(),
        "Session": _session(),
        "Values": {"anyOf": [SCALAR, {"type": "array", "items": SCALAR}]},
        "Test": _test(OPERATORS),
        **tests,
    }


def _test_name(fact: Fact) -> str:
    """Facts that take the same operators share a definition."""
    return "Test." + ".".join(fact.operators)


def _test(operators: tuple[str, ...]) -> Schema:
    operands = {
        name: SCALAR if name in (*COMPARISONS, "known") else reference("Values") for name in operators
    }
    return {"anyOf": [reference("Values"), _map(operands) | {"minProperties": 1}]}


def _when() -> Schema:
    def entry(fact: Fact) -> Schema:
        # Editors offer `examples` as completions; an `enum` would refuse other spellings and `${fact}`.
        examples = [True, False] if fact.kind is BOOLEAN else list(fact.values)
        hint = {"examples": examples} if examples else {}
        return {"description": fact.summary, **hint, **reference(_test_name(fact))}

    groups = {"type": "array", "items": reference("When")}
    return _map(
        {name: entry(fact) for name, fact in FACTS.items()}
        | {"any": groups, "all": groups, "not": reference("When")},
        {_family(start): entry(fact) for start, fact in FAMILIES.items()}
        | {_family(CONTEXT): reference("Test")},
    )


def _order() -> Schema:
    how = {"anyOf": [{"type": "array", "items": SCALAR}, {"type": "string", "examples": list(DIRECTIONS)}]}
    by_fact = _map(dict.fromkeys(FACTS, how), {_family(start): how for start in (*FAMILIES, CONTEXT)})
    one_fact = {"minProperties": 1, "maxProperties": 1}
    return {"anyOf": [by_fact | one_fact, {"type": "array", "items": reference("When")}]}


def _session() -> Schema:
    value = {"type": [*SCALAR["type"], "null"]}
    fields: Schema = {name: {"description": kind.noun, **value} for name, kind in SESSION_FIELDS.items()}
    fields[FREE_DIMENSIONS] = {"type": ["object", "null"], "additionalProperties": value}
    for name in (DISABLED_OPTIMIZERS, CUSTOM_OPS_LIBRARIES):
        fields[name] = {"anyOf": [reference("Values"), {"type": "null"}]}
    return _map(fields) | {"type": ["object", "null"]}


def _family(start: str) -> str:
    return f"^{re.escape(start)}."


def _map(keys: Schema, patterns: Schema | None = None) -> Schema:
    by_pattern = {"patternProperties": patterns} if patterns else {}
    return {"type": "object", "properties": keys, **by_pattern, "additionalProperties": False}
