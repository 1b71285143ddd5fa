"""Two starts of a model may differ in facts, which go by their names in rules, and in settings."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..engine.facts import Facts, find_fact, normalise
from ..engine.model import variant_facts_of
from ..engine.plain import to_plain
from ..engine.plan import Plan
from .inputs import Archive
from .records import InputHashes
from .starts import PlanSummary
from .stays import Stay

# These only repeat the change of another.
_DERIVED = {
    "host.cpus_per_worker",
    "host.threads",
    "host.bucket",
    "model.signature",
    "model.amd_route_key",
    "cache_dir",
}
RESTLESS = {"device.free_memory"}  # these differ from start to start, and so are no news while all is well
_DIGEST = 12  # the digits that stand for a hash


@dataclass(frozen=True, slots=True)
class Change:
    """A fact or a setting that changed. Its values are as a rule would write them, or None if unset."""

    fact: str
    before: str | None
    now: str | None

    def __str__(self) -> str:
        return f"{self.fact}: {short(self.before or 'unset')} -> {short(self.now or 'unset')}"


def changes(archive: Archive, then: Stay, now: Stay, plan: PlanSummary) -> list[Change]:
    """Compare what two stays knew of one candidate, and how they would run it. Raises InputError."""
    found: list[Change] = []
    if then.inputs is None or now.inputs is None or then.decision_id == now.decision_id:
        return found
    if (then.inputs.inventory, then.inputs.model) != (now.inputs.inventory, now.inputs.model):
        found += _fact_changes(
            _facts(archive, then, then.inputs, plan), _facts(archive, now, now.inputs, plan)
        )
    if (then.wanted or then.plan) != (now.wanted or now.plan):
        old, new = _planned(archive, then, plan), _planned(archive, now, plan)
        found += setting_changes(old, new) if old and new else ()
    return [each for each in found if each.fact not in _DERIVED]


def former_policy(then: Stay, now: Stay) -> str | None:
    """Return the revision or digest of the earlier policy, if it was another one."""
    same = (then.policy_digest, then.revision) == (now.policy_digest, now.revision)
    return None if same else then.revision or then.policy_digest


def setting_changes(old: Plan, new: Plan) -> Iterator[Change]:
    before, after = _settings(old), _settings(new)
    for name in before | after:
        if before.get(name) != after.get(name):
            yield Change(name, before.get(name), after.get(name))


def short(name: str) -> str:
    """Shorten a digest or a commit's hash as git would. Any other name stays whole."""
    return name[:_DIGEST] if len(name) >= 40 and not name.strip("0123456789abcdef") else name


def _planned(archive: Archive, stay: Stay, wanted: PlanSummary) -> Plan | None:
    def is_wanted(plan: Plan) -> bool:
        return (plan.ep, plan.device, plan.variant, plan.backend) == wanted.identity

    decision = archive.decision(stay.folder, stay.inputs, stay.request)
    if decision.plan and is_wanted(decision.plan):
        return decision.plan
    return next(filter(is_wanted, decision.fallbacks), None)


def _settings(plan: Plan) -> dict[str, str]:
    """Flatten a plan. The fields of `SessionOptions` go by their own names, as in a program."""
    plain = to_plain(plan, masked=True, without={"files", "model_digest", "folders", "hardware"})
    plain["providers"] = {each.pop("name"): each for each in plain["providers"]}
    settings = dict(_flattened("", plain.pop("session") | plain))
    if folder := plan.cache_dir:
        settings = {name: value.replace(folder, "${cache_dir}") for name, value in settings.items()}
        settings["cache_dir"] = folder
    return settings


def _flattened(prefix: str, values: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flattened(f"{prefix}{key}.", value)
        elif value is not None:
            yield prefix + key, value if isinstance(value, str) else json.dumps(value)


def _facts(archive: Archive, stay: Stay, inputs: InputHashes, plan: PlanSummary) -> dict[str, Facts]:
    """Group the facts by what they are about. A device, EP or variant that is not there has no entry."""
    inventory, model = archive.inventory(stay.folder, inputs), archive.model(stay.folder, inputs)
    found: dict[str, list[Facts]] = {
        "device": [each.stated for each in inventory.devices if each.id == plan.device],
        "ep": [each.stated for each in inventory.ep_devices if (each.ep, each.device) == plan.target],
        "host": [{**inventory.host.stated, "host.eps": [entry.ep for entry in inventory.ep_devices]}],
        "model": [each.stated for each in variant_facts_of(model) if each.variant.name == plan.variant],
    }
    return {subject: normalise(stated[0]) for subject, stated in found.items() if stated}


def _fact_changes(old: dict[str, Facts], new: dict[str, Facts]) -> Iterator[Change]:
    for subject in filter(new.__contains__, old):
        for name in sorted({*old[subject], *new[subject]}):
            values = [facts[subject].get(name) for facts in (old, new)]
            if values[0] != values[1] and (fact := find_fact(name, {})):
                yield Change(name, *(None if value is None else fact.show(value) for value in values))
