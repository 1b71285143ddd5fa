"""A diff has two sides, each with its policy. The new one may assume facts, such as a new driver."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ...engine.catalog import Catalog
from ...engine.conditions import Condition, all_of, compile_condition
from ...engine.errors import InputError, bad_input, prefixing, suggest
from ...engine.inventory import Device, EpDevice, Host, Inventory, targets_of
from ...engine.kinds import BOOLEAN, INTEGER, SIZE, fold
from ...engine.policy import Decision, Policy, ruleset_of
from ...engine.request import read_context
from ...engine.rules import Ruleset, Setting
from ...language.cached import load_ruleset
from ...language.vocabulary import Vocabulary
from ...storage.environment import pairs
from ..scenarios import MOST_COMBINATIONS, Scenario, Workload, accepts, scenarios

Part = TypeVar("Part", Host, Device, EpDevice)

_FIELDS = {"host": Host.__match_args__, "device": Device.__match_args__, "ep": EpDevice.__match_args__}
_IDENTITY = ("host.name", "device.id", "device.type")
_OPERATORS = {"!=": "not", "<=": "lte", ">=": "gte", "<": "lt", ">": "gt", "=": "is"}
_SELECTOR = re.compile(rf"(.+?)({'|'.join(_OPERATORS)})(.+)")


class Side(NamedTuple):
    source: str
    policy: Policy


class Sides:
    """Each policy gets the context keys that it declares: an edit may add or drop a declaration."""

    def __init__(self, old: str, new: str, context: Mapping[str, str]) -> None:
        given = {fold(key): value for key, value in (pairs("ORTPOLICY_CONTEXT") | dict(context)).items()}
        rulesets = [_as_if_here(load_ruleset([source])[0], source) for source in (old, new)]
        declared = [key for ruleset in rulesets for key in ruleset.context]
        for key in given:
            if key not in declared:
                raise bad_input(f"neither policy declares the context key `{key}`", suggest(key, declared))
        self.old, self.new = _side(old, rulesets[0], given), _side(new, rulesets[1], given)
        self.scenarios, self._all_combined = scenarios([self.old.policy, self.new.policy], given)

    def decide(
        self, workload: Workload, scenario: Scenario, inventory: Inventory, assumed: Inventory
    ) -> tuple[Decision, Decision]:
        old = workload.decide(self.old.policy, inventory, scenario)
        return old, workload.decide(self.new.policy, assumed, scenario)

    @property
    def warnings(self) -> Iterator[str]:
        declared = ruleset_of(self.new.policy).context
        for name, key in ruleset_of(self.old.policy).context.items():
            kept = declared.get(name)
            lost = [f"{name}={value}" for value in key.values if not accepts(kept, value)] if kept else [name]
            for text in lost:
                yield f"the new policy drops the context `{text}`; a program that passes it will fail"
        if not self._all_combined:
            yield (
                f"context values and callers have over {MOST_COMBINATIONS} combinations, so each was "
                "tried alone; `--set` fixes a key"
            )


def _side(source: str, ruleset: Ruleset, context: Mapping[str, str]) -> Side:
    own = {key: value for key, value in context.items() if key in ruleset.context}
    try:
        return Side(source, Policy(ruleset, read_context(own, ruleset.context)))
    except InputError as error:
        (mistake,) = error.diagnostics
        raise bad_input(mistake.message, mistake.help, file=source) from None


def _as_if_here(ruleset: Ruleset, source: str) -> Ruleset:
    """Make its libraries' folders relative to the policy, since the two sides are often two checkouts."""
    home = Path(source) if Path(source).is_dir() else Path(source).parent

    def relative(folder: str) -> str:
        try:
            return Path(os.path.relpath(folder, home)).as_posix()
        except ValueError:  # It is on another drive.
            return folder

    def moved(settings: tuple[Setting, ...]) -> tuple[Setting, ...]:
        return tuple(
            replace(each, folder=relative(each.folder)) if each.folder else each for each in settings
        )

    options = (
        replace(rule, settings=moved(rule.settings), row_settings=tuple(map(moved, rule.row_settings)))
        for rule in ruleset.options
    )
    eps = (
        replace(ep, plugin=replace(ep.plugin, folder=relative(ep.plugin.folder)))
        if ep.plugin and ep.plugin.folder
        else ep
        for ep in ruleset.catalog.eps
    )
    return replace(ruleset, options=tuple(options), catalog=replace(ruleset.catalog, eps=tuple(eps)))


class Assumptions:
    """Assumptions give facts new values, on the hosts, devices and EPs that pass every test of `where`."""

    def __init__(self, facts: Mapping[str, str], where: Sequence[str], catalog: Catalog) -> None:
        if where and not facts:
            raise bad_input("`--where` limits `--assume`, which is not given")
        vocabulary = Vocabulary({}, catalog)
        self.stated, self.where = dict(facts), tuple(where)
        with prefixing("`--assume`: "):
            self.values = dict(_value(vocabulary, name, text) for name, text in facts.items())
        with prefixing("`--where`: "):
            self._holds = compile_condition(all_of([_test(vocabulary, each) for each in where]), {}).holds

    def selects(self, inventory: Inventory) -> bool:
        return bool(self.values) and any(self._holds(target.facts) for target in targets_of(inventory))

    def apply(self, inventory: Inventory) -> Inventory:
        """Return the machine as it would be, or the same object if nothing of it is selected."""
        if not self.selects(inventory):
            return inventory
        entries = [target.entry for target in targets_of(inventory) if self._holds(target.facts)]
        ids = {entry.device for entry in entries}
        return replace(
            inventory,
            host=self._changed("host", inventory.host),
            devices=tuple(self._changed("device", d) if d.id in ids else d for d in inventory.devices),
            ep_devices=tuple(self._changed("ep", e) if e in entries else e for e in inventory.ep_devices),
        )

    def _changed(self, scope: str, part: Part) -> Part:
        for name, value in self.values.items():
            owner, field, *key = name.split(".", 2)
            if owner == scope:
                held: Any = _with(getattr(part, field), key[0], value) if key else value
                part = replace(part, **{field: held})
        return part


def _with(pairs: Mapping[str, str], key: str, value: str | None) -> dict[str, str]:
    spelling = next((each for each in pairs if fold(each) == key), key)
    others = {each: text for each, text in pairs.items() if fold(each) != key}
    return others if value is None else others | {spelling: value}


def _value(vocabulary: Vocabulary, name: str, text: str) -> tuple[str, Any]:
    """Return a fact's value as an inventory holds it. Empty text makes the fact missing."""
    name, fact = vocabulary.fact(name)
    owner, _, field = name.partition(".")
    if field.partition(".")[0] not in _FIELDS.get(owner, ()) or name in _IDENTITY:
        help = (
            "it takes what an inventory states, such as `device.driver`, `ep.version` or `host.labels.ring`"
        )
        raise bad_input(f"`{name}` cannot be changed", help)
    if not text:
        return name, None
    if text.startswith("${"):
        raise bad_input(f"`{name}` takes a value here, not another fact")
    if fact.many:
        return name, tuple(member.strip() for member in text.split(","))
    canonical = vocabulary.operand(name, fact, "is", text)
    return name, fact.kind.parse(canonical) if fact.values or fact.kind in (INTEGER, SIZE, BOOLEAN) else text


def _test(vocabulary: Vocabulary, selector: str) -> Condition:
    if (match := _SELECTOR.fullmatch(selector.replace("==", "=", 1))) is None:
        raise bad_input(f"`{selector}` is not a test", "for example `device.vendor=intel` or `host.bucket<5`")
    name, fact = vocabulary.fact(match[1].strip())
    if name.partition(".")[0] not in _FIELDS:
        raise bad_input(f"`{name}` is no fact of a host, a device or an EP")
    operator, texts = _OPERATORS[match[2]], match[3].split(",")
    negated = operator == "not"
    if operator in ("is", "not"):
        operator = "glob" if "*" in match[3] and "glob" in fact.operators else "is"
    else:
        operator, texts = vocabulary.operator(name, fact, operator), [match[3]]
    test = Condition(operator, name, tuple(vocabulary.operand(name, fact, operator, text) for text in texts))
    return Condition("not", parts=(test,)) if negated else test
