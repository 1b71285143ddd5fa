"""A comparison of two starts names the facts, settings and rules that changed between them."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from ..engine.facts import Facts, find_fact, normalise
from ..engine.model import variant_facts_of
from ..engine.plain import digest, to_plain
from ..engine.plan import Plan, candidate_id
from ..engine.policy import Policy, ruleset_of
from ..engine.rules import Rule
from ..engine.settings import Key
from ..engine.text import some
from .inputs import Archive
from .starts import PlanSummary, Start

# These only repeat the change of another.
_DERIVED = {
    "host.cpus_per_worker",
    "host.threads",
    "host.bucket",
    "model.signature",
    "model.amd_route_key",
    "cache_dir",
}
_RESTLESS = {"device.free_memory"}  # These differ from start to start, and are no news while all is well.


@dataclass(frozen=True, slots=True)
class Change:
    """A fact or a setting changed. Its values are as a rule would write them, or None if unset."""

    fact: str
    before: str | None
    now: str | None

    def __str__(self) -> str:
        return f"{self.fact}: {short(self.before or 'unset')} -> {short(self.now or 'unset')}"


class Comparison(NamedTuple):
    """The two policies are named only if they differ, and `rule_edits` say how."""

    changed: tuple[Change, ...]
    policy_before: str | None
    policy_after: str | None
    rule_edits: tuple[str, ...]


def compare(
    archive: Archive, then: Start, now: Start, plan: PlanSummary | None, *, only_news: bool = False
) -> Comparison:
    """Compare what two starts knew of one candidate, and how they would run it. It raises InputError."""
    old, new = then.record, now.record
    is_same_policy = (old.policy_digest, old.revision) == (new.policy_digest, new.revision)
    changed: list[Change] = []
    edits: tuple[str, ...] = ()
    if then.inputs and now.inputs and old.decision_id != new.decision_id:
        if old.policy_digest != new.policy_digest:
            policies = archive.policy(then.folder, then.inputs), archive.policy(now.folder, now.inputs)
            edits = _rule_edits(*policies)
        is_in_place = (old.ep, old.device) == (new.ep, new.device) and not (then.trouble or now.trouble)
        if is_in_place and old.variant != new.variant:
            changed.append(Change("variant", old.variant, new.variant))
        if plan and (then.inputs.inventory, then.inputs.model) != (now.inputs.inventory, now.inputs.model):
            changed += _fact_changes(_facts(archive, then, plan), _facts(archive, now, plan))
        if (then.wanted or then.plan) != (now.wanted or now.plan):
            # The settings of two EPs or devices are not comparable, so each is held against its own past.
            pairs = [(then.plan, now.plan)] if is_in_place else [(each, each) for each in (plan, now.plan)]
            for one, other in dict.fromkeys(pairs):
                if one and other and (before := _planned(archive, then, one)):
                    changed += setting_changes(before, _planned(archive, now, other) or before)
    hidden = _DERIVED | _RESTLESS if only_news else _DERIVED
    shown = tuple(each for each in dict.fromkeys(changed) if each.fact not in hidden)
    if is_same_policy:
        return Comparison(shown, None, None, edits)
    return Comparison(shown, old.policy_name, new.policy_name, edits)


def policy_change(before: str, now: str, edits: Sequence[str]) -> str:
    return str(Change("policy", before, now)) + (f", which {some(edits, most=5)}" if edits else "")


def setting_changes(old: Plan, new: Plan) -> Iterator[Change]:
    before, after = _settings(old), _settings(new)
    for name in before | after:
        if before.get(name) != after.get(name):
            yield Change(name, before.get(name), after.get(name))


def content_of(rule: Rule) -> str:
    """Return a digest of what a rule says, wherever it is written."""
    return digest(to_plain(rule, sparse=True, without=("file", "line", "lines")))


def leaves(
    value: Any, is_whole: Callable[[Key, Any], bool] = lambda *_: False, key: Key = ()
) -> Iterator[tuple[Key, Any]]:
    """Yield each value that is set in nested maps, with its keys. `is_whole` names the maps to keep whole."""
    if isinstance(value, Mapping) and not is_whole(key, value):
        for name, child in value.items():
            yield from leaves(child, is_whole, (*key, name))
    elif value is not None:
        yield key, value


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def short(name: str) -> str:
    """Shorten a digest or a commit's hash as git would. Any other name stays whole."""
    return name[:12] if len(name) >= 40 and not name.strip("0123456789abcdef") else name


@lru_cache(maxsize=16)
def _rule_edits(old: Policy, new: Policy) -> tuple[str, ...]:
    before, after = ({rule.id: content_of(rule) for rule in ruleset_of(each).rules} for each in (old, new))
    return tuple(
        f"{'adds' if name not in before else 'edits' if name in after else 'removes'} `{name}`"
        for name in after | before
        if before.get(name) != after.get(name)
    )


def _planned(archive: Archive, start: Start, wanted: PlanSummary) -> Plan | None:
    decision = archive.decision(start.folder, start.inputs, start.record.request)
    if decision.plan and candidate_id(decision.plan) == candidate_id(wanted):
        return decision.plan
    return next((plan for plan in decision.fallbacks if candidate_id(plan) == candidate_id(wanted)), None)


def _settings(plan: Plan) -> dict[str, str]:
    """Flatten a plan. The fields of `SessionOptions` go by their own names, as in a program."""
    plain = to_plain(plan, masked=True, without={"files", "model_digest", "folders", "hardware"})
    plain["providers"] = {each.pop("name"): each for each in plain["providers"]}
    settings = {".".join(key): as_text(value) for key, value in leaves(plain.pop("session") | plain)}
    if folder := plan.cache_dir:
        settings = {name: value.replace(folder, "${cache_dir}") for name, value in settings.items()}
        settings["cache_dir"] = folder
    return settings


def _facts(archive: Archive, start: Start, plan: PlanSummary) -> dict[str, Facts]:
    """Group the facts by what they are about. A device, EP or variant that is not there has no entry."""
    assert start.inputs is not None
    inventory = archive.inventory(start.folder, start.inputs)
    variants = variant_facts_of(archive.model(start.folder, start.inputs))
    found: dict[str, list[Facts]] = {
        "device": [each.stated for each in inventory.devices if each.id == plan.device],
        "ep": [each.stated for each in inventory.ep_devices if (each.ep, each.device) == plan.target],
        "host": [{**inventory.host.stated, "host.eps": [entry.ep for entry in inventory.ep_devices]}],
        "model": [each.stated for each in variants if each.variant.name == plan.variant],
    }
    return {subject: normalise(stated[0]) for subject, stated in found.items() if stated}


def _fact_changes(old: dict[str, Facts], new: dict[str, Facts]) -> Iterator[Change]:
    for subject in filter(new.__contains__, old):
        for name in sorted({*old[subject], *new[subject]}):
            values = [facts[subject].get(name) for facts in (old, new)]
            if values[0] != values[1] and (fact := find_fact(name, {})):
                yield Change(name, *(None if value is None else fact.show(value) for value in values))
