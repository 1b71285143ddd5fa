"""Each key of a case's `expect` becomes a function that says how a decision differs."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from ...engine.candidates import FIT, PIN
from ...engine.errors import suggest
from ...engine.kinds import ep_key, fold, parse_boolean, parse_integer, parse_size, short_ep
from ...engine.plan import Plan
from ...engine.policy import Decision, ruleset_of
from ...engine.settings import CUSTOM_OPS_LIBRARIES, DISABLED_OPTIMIZERS, Key, session_kind
from ...engine.standings import Standing
from ...language.documents import Node
from ...language.option_rules import SESSION_KEYS
from ...language.policy_spec import is_off
from ...language.specs import as_text, found
from .names import CANDIDATE_KEYS, KnownNames

Expectation = Callable[[Decision], str | None]
"""An expectation returns what is wrong, or None."""

_OfPlan = Callable[[Decision, Plan], str | None]


def read_expectations(expect: Node, known: KnownNames) -> list[Expectation]:
    if not expect.value:
        help = "say what should win: `{ep: cpu}`"
        expect.fail("`expect` is empty, so the case cannot fail", help, key=True)
    expectations: list[Expectation] = []
    on_plan: list[_OfPlan] = []
    for key, node in expect.items():
        if node.value in (None, {}) or (node.value == [] and key != "with_providers"):
            node.fail(f"`{key}` is empty, so it expects nothing", key=True)
        elif key == "denied":
            expectations += [_denial(item, known) for item in node.each()]
        elif key == "not":
            expectations += [partial(_not_all, read_expectations(n, known), n.value) for n in node.each()]
        elif key != "eligible":
            on_plan += _of_plan(key, node, known)
    stated = expect.get("eligible")
    if stated and not parse_boolean(stated.text):
        if on_plan:
            stated.fail("the case expects a winner, and that nothing is eligible")
        on_plan.append(_unwanted)
    elif stated or on_plan:
        expectations.append(_has_winner)
    return [*map(_if_planned, on_plan), *expectations]


def _not_all(expectations: Sequence[Expectation], written: Any, decision: Decision) -> str | None:
    if any(expectation(decision) for expectation in expectations):
        return None
    shown = json.dumps(written, ensure_ascii=False).replace('"', "")
    return f"expected not {shown}, found {decision.plan or 'that nothing is eligible'}"


def _if_planned(expectation: _OfPlan) -> Expectation:
    return lambda decision: expectation(decision, decision.plan) if decision.plan else None


def _has_winner(decision: Decision) -> str | None:
    return None if decision.plan else "expected a winner, but nothing is eligible"


def _unwanted(_decision: Decision, plan: Plan) -> str:
    return f"expected nothing to be eligible, found {plan}"


def _of_plan(key: str, node: Node, known: KnownNames) -> Iterator[_OfPlan]:
    if key in CANDIDATE_KEYS:
        yield partial(_wins, key, known.read(key, node))
    elif key == "with_providers":
        yield partial(_behind, [known.read("ep", item) for item in node.each()])
    elif key in ("cpu_nodes", "compile"):
        yield partial(_option_differs, (key,), parse_boolean(node.text))
    elif key == "min_node_share":
        yield partial(_number_differs, (key,), float(node.text))
    elif key in ("guard", "probe"):
        yield partial(_switched, key, not is_off(node))
        for name, child in node.items():
            if child.value is None:
                child.fail(f"`{name}` is empty, so it expects nothing", key=True)
            else:
                number = parse_integer(child.text) if name == "compare" else float(child.text)
                yield partial(_number_differs, (key, name), number)
    else:
        yield from _options((key,), node, known)


def _options(parent: Key, node: Node, known: KnownNames) -> Iterator[_OfPlan]:
    for name, child in node.items():
        if parent == ("session",) and name not in SESSION_KEYS:
            child.fail(f"unknown session field `{name}`", suggest(name, SESSION_KEYS), key=True)
        elif child.value is None and name not in (settable := known.settable(parent)):
            message = f"nothing can set `{name}`, so this cannot fail"
            child.fail(message, suggest(name, sorted(settable), or_all=False), key=True)
        elif child.value == {}:
            child.fail(f"`{name}` is empty, so it expects nothing", key=True)
        elif (*parent, name) == ("session", CUSTOM_OPS_LIBRARIES):
            paths = [known.folder / item.text.strip().replace("\\", "/") for item in child.each()]
            yield partial(_libraries_differ, list(map(os.path.abspath, paths)))
        elif isinstance(child.value, dict):
            yield from _options((*parent, name), child, known)
        else:
            yield partial(_option_differs, (*parent, name), child.value)


def _denial(node: Node, known: KnownNames) -> Expectation:
    if node.scalar:
        return partial(_denied, known.read("rule", node), {})
    for key, child in node.items():
        if child.value is None:
            child.fail(f"`{key}` is empty, so it expects nothing", key=True)
    names = {key: known.read(key, child) for key, child in node.items()}
    return partial(_denied, names.pop("rule"), names)


def _names(decision: Decision, candidate: Plan | Standing, key: str) -> list[str]:
    """Return what a test may call this part of a plan or candidate."""
    if key == "device":
        types = (each.type for each in decision.inventory.devices if each.id == candidate.device)
        return [fold(candidate.device), *types]
    value = getattr(candidate, key)
    return [] if value is None else [ep_key(value) if key == "ep" else fold(value)]


def _wins(key: str, wanted: str, decision: Decision, plan: Plan) -> str | None:
    if wanted in (names := _names(decision, plan, key)):
        return None
    return f"expected {key} `{wanted}`, found {found(names[0] if names else None)}"


def _behind(wanted: list[str], _decision: Decision, plan: Plan) -> str | None:
    if (behind := [ep_key(provider.name) for provider in plan.providers[1:]]) == wanted:
        return None
    return f"expected [{', '.join(wanted)}] behind {short_ep(plan.ep)}, found [{', '.join(behind)}]"


def _denied(rule: str, names: Mapping[str, str], decision: Decision) -> str | None:
    meant = [each for each in decision.candidates if each.rule not in (PIN, FIT)]
    for key, name in names.items():
        meant = [each for each in meant if name in _names(decision, each, key)]
    others = [each for each in meant if each.rank is not None or each.rule != rule]
    if not names:
        return f"expected `{rule}` to deny a candidate, but it denies none" if others == meant else None
    if not meant:
        return f"expected `{rule}` to deny {', '.join(names.values())}, but that is no candidate"
    for each in others:
        instead = "it is eligible" if each.rank else f"`{each.rule}` denies it first"
        return f"expected `{rule}` to deny {each}, but {instead}"
    return None


def _switched(key: str, wanted: bool, _decision: Decision, plan: Plan) -> str | None:
    if (getattr(plan, key) is not None) is wanted:
        return None
    return f"expected {'a' if wanted else 'no'} `{key}`, but the plan has {'none' if wanted else 'one'}"


def _number_differs(key: Key, wanted: float, _decision: Decision, plan: Plan) -> str | None:
    actual = getattr(plan, key[0])
    if key[1:] and actual is None:
        return None  # `_switched` says so.
    actual = getattr(actual, key[1]) if key[1:] else actual
    return None if actual == wanted else _difference(key, wanted, actual)


def _libraries_differ(wanted: list[str], _decision: Decision, plan: Plan) -> str | None:
    actual = list(map(os.path.abspath, plan.session.get(CUSTOM_OPS_LIBRARIES, ())))
    return None if actual == wanted else _difference(("session", CUSTOM_OPS_LIBRARIES), wanted, actual)


def _option_differs(key: Key, wanted: Any, decision: Decision, plan: Plan) -> str | None:
    """Hold an option as a rule would write it against the same option as the plan has it."""
    actual: Any = plan.providers[0].options if key[0] == "provider_options" else getattr(plan, key[0])
    for step in key[1:]:
        inside = _unpacked(actual)
        actual = inside.get(step) if isinstance(inside, Mapping) else None
    same = _same(_as_planned(key, wanted, decision, plan), actual)
    return None if same else _difference(key, wanted, actual)


def _difference(key: Key, wanted: Any, actual: Any) -> str:
    return f"expected `{'.'.join(key)}` to be {_shown(wanted)}, found it {_shown(actual)}"


def _as_planned(key: Key, value: Any, decision: Decision, plan: Plan) -> Any:
    if key == ("session", DISABLED_OPTIMIZERS) and value is not None:
        return sorted(map(as_text, value if isinstance(value, list) else [value])) or None
    if not isinstance(value, str):
        return value
    ep = ruleset_of(decision.policy).catalog.find(plan.ep)
    forms = [ep.form(plugin) for plugin in (False, True)] if ep and key[0] == "provider_options" else []
    with suppress(ValueError):  # Then it is unlike any value that a plan has.
        if key[0] == "session" and (kind := session_kind(key)):
            return kind.parse(value)
        if any(key[1] in form.options and form.options[key[1]].type == "size" for form in forms):
            return parse_size(value)
    return value.replace("${cache_dir}", plan.cache_dir) if plan.cache_dir else value


def _same(wanted: Any, actual: Any) -> bool:
    if wanted is None or actual is None:
        return wanted is actual
    if isinstance(wanted, list):
        return bool(wanted == _unpacked(actual))
    if isinstance(wanted, bool):
        with suppress(ValueError):
            return parse_boolean(as_text(actual)) is wanted
    return as_text(wanted) == as_text(actual)


def _unpacked(value: Any) -> Any:
    """Maps and lists reach an EP as JSON text."""
    with suppress(TypeError, ValueError, RecursionError):
        return json.loads(value, parse_int=str, parse_float=str)
    return value


def _shown(value: Any) -> str:
    return "unset" if value is None else f"`{value if isinstance(value, str) else json.dumps(value)}`"
