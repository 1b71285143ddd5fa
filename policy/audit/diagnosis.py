"""A diagnosis says why a model runs where it does, and which facts and settings have changed."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any, Literal

from ..engine.candidates import FIT, PIN
from ..engine.catalog import CPU_EP
from ..engine.errors import InputError
from ..engine.explain import cause
from ..engine.facts import Facts, find_fact, normalise
from ..engine.inventory import Inventory
from ..engine.kinds import short_ep
from ..engine.model import variant_facts_of
from ..engine.plain import digest, to_plain
from ..engine.plan import Plan
from ..engine.policy import Policy, ruleset_of
from ..engine.rules import Rule
from ..engine.standings import Standing
from .inputs import Archive, distrusting
from .records import InputHashes
from .starts import Outcome, PlanSummary
from .tracking import Streak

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
_SHORT_DIGITS, _MOST_RULES = 12, 5

Loss = Literal["lost", "denied"]


@dataclass(frozen=True, slots=True)
class Change:
    """A fact or a setting that changed. Its values are as a rule would write them, or None if unset."""

    fact: str
    before: str | None
    now: str | None

    def __str__(self) -> str:
        return f"{self.fact}: {short(self.before or 'unset')} -> {short(self.now or 'unset')}"


def changes(
    archive: Archive, then: Streak, now: Streak, plan: PlanSummary, *, only_news: bool = False
) -> list[Change]:
    """Compare what two streaks knew of one candidate, and how they would run it. It raises InputError."""
    found: list[Change] = []
    if then.inputs is None or now.inputs is None or then.decision_id == now.decision_id:
        return found
    is_swap = then.target == now.target and not (then.trouble or now.trouble)
    if is_swap and then.plan and now.plan and then.plan.variant != now.plan.variant:
        found.append(Change("variant", then.plan.variant, now.plan.variant))
    if (then.inputs.inventory, then.inputs.model) != (now.inputs.inventory, now.inputs.model):
        old_facts = _facts(archive, then.folder, then.inputs, plan)
        found += _fact_changes(old_facts, _facts(archive, now.folder, now.inputs, plan))
    if (then.wanted or then.plan) != (now.wanted or now.plan):
        old, new = _planned(archive, then, plan), _planned(archive, now, plan)
        found += setting_changes(old, new) if old and new else ()
    return [each for each in found if each.fact not in (_DERIVED | _RESTLESS if only_news else _DERIVED)]


def former_policy(then: Streak, now: Streak) -> str | None:
    """Return the revision or digest of the earlier policy, if it was another one."""
    same = (then.policy_digest, then.revision) == (now.policy_digest, now.revision)
    return None if same else then.revision or then.policy_digest


def policy_change(before: str, now: str, edits: Sequence[str]) -> str:
    more = [f"and {len(edits) - _MOST_RULES:,} more"] if len(edits) > _MOST_RULES else []
    listed = ", ".join([*edits[:_MOST_RULES], *more])
    return str(Change("policy", before, now)) + (f", which {listed}" if edits else "")


def rule_edits(archive: Archive, then: Streak, now: Streak) -> tuple[str, ...]:
    """Name the rules that the later policy adds, edits or removes. It raises InputError."""
    if then.inputs is None or now.inputs is None or then.policy_digest == now.policy_digest:
        return ()
    return _rule_edits(archive.policy(then.folder, then.inputs), archive.policy(now.folder, now.inputs))


@lru_cache(maxsize=16)
def _rule_edits(old: Policy, new: Policy) -> tuple[str, ...]:
    before, after = ({rule.id: content_of(rule) for rule in ruleset_of(each).rules} for each in (old, new))
    return tuple(
        f"{'adds' if name not in before else 'edits' if name in after else 'removes'} `{name}`"
        for name in after | before
        if before.get(name) != after.get(name)
    )


def content_of(rule: Rule) -> str:
    """Return a digest of what a rule says, wherever it is written."""
    return digest(to_plain(rule, sparse=True, without=("file", "line", "lines")))


def setting_changes(old: Plan, new: Plan) -> Iterator[Change]:
    before, after = _settings(old), _settings(new)
    for name in before | after:
        if before.get(name) != after.get(name):
            yield Change(name, before.get(name), after.get(name))


def short(name: str) -> str:
    """Shorten a digest or a commit's hash as git would. Any other name stays whole."""
    return name[:_SHORT_DIGITS] if len(name) >= 40 and not name.strip("0123456789abcdef") else name


def _planned(archive: Archive, streak: Streak, wanted: PlanSummary) -> Plan | None:
    decision = archive.decision(streak.folder, streak.inputs, streak.request)
    if decision.plan and _identity(decision.plan) == wanted.identity:
        return decision.plan
    return next((plan for plan in decision.fallbacks if _identity(plan) == wanted.identity), None)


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


def _facts(archive: Archive, folder: Path, inputs: InputHashes, plan: PlanSummary) -> dict[str, Facts]:
    """Group the facts by what they are about. A device, EP or variant that is not there has no entry."""
    inventory, model = archive.inventory(folder, inputs), archive.model(folder, inputs)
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


class Diagnosis:
    """A diagnosis is made from one use's streaks, which are in order.

    Attributes:
        now: The latest streak.
        since: When it came to its EP, device and variant.
        before: Where it ran until then.
        wanted: The plan that failed, or that was lost or denied.
        compared: The streaks on either side of the change that `changed` and `policy_before` describe.
    """

    def __init__(self, archive: Archive, streaks: list[Streak]) -> None:
        self._archive, self._streaks = archive, streaks
        self.now = now = streaks[-1]
        here = list(takewhile(lambda streak: streak.identity == now.identity, reversed(streaks)))
        # What changed is read from the first start that went as the latest did.
        *_, self._arrival = takewhile(lambda streak: streak.trouble == now.trouble, here)
        self._worked = [streak for streak in reversed(streaks) if streak.plan and not streak.trouble]
        self._left = next(
            (streak for streak in reversed(streaks) if streak.identity not in (None, now.identity)), None
        )

        self.state: Outcome | Loss = now.outcome
        self.since, self.why = here[-1].first, now.reasons
        self.before, self.wanted = self._left.plan if self._left else None, now.wanted
        self.changed: tuple[Change, ...] = ()
        self.policy_before: str | None = None
        self.rule_edits: tuple[str, ...] = ()
        self.compared: tuple[Streak, Streak] | None = None
        try:
            with distrusting(now.decision_id, now.release):
                if now.trouble:
                    self._explain_trouble()
                elif not self._explain_loss():
                    self._explain_move()
                    self._find_latest_change()
                if self.compared:
                    self.rule_edits = rule_edits(archive, *self.compared)
        except InputError as error:
            self.why += (f"the log cannot say more: {error.diagnostics[0].message}",)
            if not now.trouble and now.plan and now.plan.ep == CPU_EP and self._former():
                self.state = "lost"

    def _explain_trouble(self) -> None:
        if self.state == "moved":
            self.before = self.wanted
        wanted = self.wanted and self.wanted.target
        same = (streak for streak in self._worked if streak.target == wanted)
        if (baseline := next(same, self._worked[0] if self._worked else None)) and baseline.plan:
            if self.wanted is None:
                self.wanted = baseline.plan
                self.why += self._fate(baseline, baseline.plan)[1]
            self._compare(baseline, self.wanted)

    def _explain_loss(self) -> bool:
        if (former := self._former()) and former.plan:
            state, why = self._fate(former, former.plan)
            if state and self._is_loss(former):
                self.state, self.before, self.wanted = state, former.plan, former.plan
                self.why = tuple(dict.fromkeys(why + self.why))
                self._compare(former, former.plan)
                return True
        return False

    def _explain_move(self) -> None:
        left, plan = self._left, self.now.plan
        if left is None or left.plan is None or plan is None:
            return
        if left.wanted and left.wanted.target == plan.target:
            self.why = (f"{plan.text} works again", *self.why)
            self._compare(left, plan)
        else:
            self.why = self._fate(left, left.plan)[1] + self.why
            self._compare(left, left.plan)

    def _find_latest_change(self) -> None:
        """A change since it came here is more recent news than the move."""
        streaks = (streak for streak in reversed(self._streaks) if streak.plan)
        for later, earlier in pairwise(
            takewhile(lambda streak: streak.identity == self.now.identity, streaks)
        ):
            assert later.plan is not None
            news = changes(self._archive, earlier, later, later.plan, only_news=True)
            policy = former_policy(earlier, later)
            if news or policy:
                self.changed, self.policy_before, self.compared = tuple(news), policy, (earlier, later)
                return

    def _former(self) -> Streak | None:
        """Return its last good streak on another EP or device, unless that was the CPU EP."""
        target = self.now.target
        former = next((streak for streak in self._worked if streak.target != target), None)
        return former if target and former and former.plan and former.plan.ep != CPU_EP else None

    def _is_loss(self, former: Streak) -> bool:
        """A move from the CPU to an accelerator is no loss, and nor is one to another card of the same EP."""
        was, now = self._hardware(former), self._hardware(self.now)
        return was != now and not (was[1] == "cpu" and now[1] != "cpu")

    def _hardware(self, streak: Streak) -> tuple[str | None, str | None]:
        """Return the EP, and the type of its device."""
        assert streak.plan is not None
        types = {device.id: device.type for device in self._inventory(streak).devices}
        return streak.plan.ep, types.get(streak.plan.device or "")

    def _fate(self, then: Streak, plan: PlanSummary) -> tuple[Loss | None, tuple[str, ...]]:
        """Say what the latest decision makes of a plan that was used before."""
        now = self.now
        decision = self._archive.decision(now.folder, now.inputs, now.request)
        rivals = [each for each in decision.candidates if (each.ep, each.device) == plan.target]
        if not rivals:
            causes = _causes_of_absence(plan, self._inventory(then), decision.inventory)
            return "lost", (f"{short_ep(str(plan.ep))} on {plan.device} is gone", *causes)
        standing = next((each for each in rivals if _identity(each) == plan.identity), None)
        if standing is None and now.target == plan.target:
            return None, (f"{plan.text} is no longer a candidate",)
        standing = standing or rivals[0]
        why = (f"{standing}: {cause(standing)}",) if standing.rule else ()
        if standing.rank is not None or standing.rule == PIN:
            return None, why
        return "lost" if standing.rule == FIT else "denied", why

    def _compare(self, then: Streak, plan: PlanSummary) -> None:
        self.policy_before, self.compared = former_policy(then, self._arrival), (then, self._arrival)
        self.changed = tuple(changes(self._archive, then, self._arrival, plan))

    def _inventory(self, streak: Streak) -> Inventory:
        return self._archive.inventory(streak.folder, streak.inputs) if streak.inputs else Inventory()


def _identity(candidate: Plan | Standing) -> tuple[str | None, ...]:
    return candidate.ep, candidate.device, candidate.variant, candidate.backend


def _causes_of_absence(plan: PlanSummary, then: Inventory, now: Inventory) -> list[str]:
    causes = [
        *(str(each) for each in now.obstacles if each.ep in (None, plan.ep)),
        *(each.reason for each in now.unclaimed if each.device == plan.device),
        *(problem for problem in now.problems if problem not in then.problems),
    ]
    if any((plugin.ep, plugin.stage) == (plan.ep, "not_found") for plugin in now.plugins):
        return ["its plugin is not found", *causes]
    # A device that only its EP knows of goes when the EP does, so this comes last.
    return causes or ["the device is not found"] * all(device.id != plan.device for device in now.devices)
