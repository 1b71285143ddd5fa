"""Where two decisions differ in their winners or their options, a cause names the rule that did it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from ...audit.changes import as_text, leaves
from ...engine import templates
from ...engine.candidates import Candidate, choose_backends
from ...engine.ep_settings import EpSettings
from ...engine.evaluator import Matcher, SortKey
from ...engine.inventory import Inventory
from ...engine.kinds import short_ep
from ...engine.masking import mask_at
from ...engine.plain import to_plain
from ...engine.plan import CandidateId, Provider
from ...engine.planner import Planner
from ...engine.policy import Decision, evaluation_of, ruleset_of
from ...engine.rules import Rule
from ...engine.settings import DISABLED_OPTIMIZERS, Key, Offer

Effect = Literal["deny", "rank", "backend", "options", "supply"]

_CACHE_DIR = "${cache_dir}"
_WITH_PROVIDERS, _WITH_DEVICES = ("with_providers",), ("with_devices",)
_THREADS = ("session", "intra_op_num_threads")
# Every other field of a plan is an option under its own name, so that a new one cannot be forgotten here.
_NOT_OPTIONS = {*CandidateId.__match_args__, "providers", "files", "model_digest", "folders", "cache_dir"}


@dataclass(frozen=True)
class Cause:
    """A cause is a rule that acts on the new side. If `side` is `old`, it acted there and no longer does.

    `@catalog`, `@assume` and `@context` stand for a change of the catalog, an assumed fact, and a change
    of a context key's default.
    """

    rule: str
    effect: Effect | None = None
    side: Literal["old", "new"] = "new"
    file: str | None = None
    line: int | None = None
    reason: str | None = None


CATALOG, ASSUMED, CONTEXT_DEFAULT = Cause("@catalog"), Cause("@assume"), Cause("@context")


def blame(rule: Rule, effect: Effect, side: Literal["old", "new"]) -> Cause:
    return Cause(rule.id, effect, side, rule.file, rule.line, rule.reason)


def _winner(decision: Decision) -> Candidate | None:
    planner = evaluation_of(decision).winner
    return planner.candidate if planner else None


def identity(candidate: Candidate) -> tuple[str, str, str]:
    """Return what makes a candidate the same on both sides, but for its backend.

    The first variant goes without its name, since a `models` rule may rename it.
    """
    variant = candidate.variant.name if candidate.variant_facts.position else ""
    return candidate.target.entry.ep, candidate.target.device.id, variant


def why_supplied(old: Decision, new: Decision) -> Cause | None:
    """Blame a `models` rule, if the two sides have different variants."""
    if old.model.variants == new.model.variants:
        return None
    if matcher := evaluation_of(new).models_rule:
        return blame(matcher.rule, "supply", "new")
    matcher = evaluation_of(old).models_rule
    return blame(matcher.rule, "supply", "old") if matcher else None


def why_moved(old: Decision, new: Decision) -> Cause:
    """Find what removed the old winner, else what kept the new one out, else what ranks them otherwise."""
    was, now = _winner(old), _winner(new)
    was_in_new, now_in_old = was and _twin(was, new), now and _twin(now, old)
    if was_in_new and was_in_new.denied_by:
        return blame(was_in_new.denied_by.rule, "deny", "new")
    if now_in_old and now_in_old.denied_by:
        return blame(now_in_old.denied_by.rule, "deny", "old")
    if now and was_in_new and not was_in_new.removed and why_supplied(old, new):
        key, known = _deciding(new, now, was_in_new), {rule.id for rule in ruleset_of(old.policy).rules}
        if key and key.matcher.rule.id not in known:  # A `models` rule only offers what this one chooses.
            return blame(key.matcher.rule, "rank", "new")
    for own, twin in ((was, was_in_new), (now, now_in_old)):
        if own and (twin is None or twin.removed):
            return why_supplied(old, new) or _backend_cause(own, old, new)
    assert was and now and was_in_new and now_in_old  # noqa: PT018 (one invariant: all four are eligible)
    gained, lost = _deciding(new, now, was_in_new), _deciding(old, was, now_in_old)
    # The key that now decides may always have been there, behind one that has gone.
    gained_is_news = gained and not _favours(old, gained, now_in_old, was)
    if lost and not gained_is_news and not _favours(new, lost, was_in_new, now):
        return blame(lost.matcher.rule, "rank", "old")
    if gained:
        return blame(gained.matcher.rule, "rank", "new")
    return why_supplied(old, new) or _backend_cause(was, old, new)


def _twin(candidate: Candidate, decision: Decision) -> Candidate | None:
    wanted = identity(candidate), candidate.backend
    candidates = evaluation_of(decision).candidates
    return next((each for each in candidates if (identity(each), each.backend) == wanted), None)


def _deciding(decision: Decision, first: Candidate, second: Candidate) -> SortKey | None:
    keys = evaluation_of(decision).evaluator.keys
    return next((key for key in keys if key.value(first.facts) != key.value(second.facts)), None)


def _favours(decision: Decision, like: SortKey, first: Candidate, second: Candidate) -> bool:
    """Tell whether this side's rule of that id puts one candidate before the other."""
    for key in evaluation_of(decision).evaluator.keys:
        if key.matcher.rule.id == like.matcher.rule.id:
            mine, theirs = key.value(first.facts), key.value(second.facts)
            if mine is None or theirs is None:
                return mine is not None
            return bool(mine > theirs if key.descending else mine < theirs)
    return False


def _backend_cause(candidate: Candidate, old: Decision, new: Decision) -> Cause:
    before, after = _BackendRule(candidate, old), _BackendRule(candidate, new)
    if before.matcher and not after.agrees_with(before) and (not after.matcher or before.agrees_with(after)):
        return blame(before.matcher.rule, "backend", "old")
    if after.matcher and after.backends != before.backends:
        return blame(after.matcher.rule, "backend", "new")
    return CATALOG


class _BackendRule:
    """On each side, at most one rule chooses the backends of a candidate."""

    def __init__(self, candidate: Candidate, decision: Decision) -> None:
        self._evaluator = evaluator = evaluation_of(decision).evaluator
        alike = (each for each in evaluation_of(decision).candidates if identity(each) == identity(candidate))
        there = next(alike, candidate)
        self._facts = {name: value for name, value in there.facts.items() if name != "backend"}
        ep = evaluator.catalog.by_key.get(candidate.target.ep)
        self.matcher: Matcher | None = None
        self.backends: list[str] = []
        if ep is not None and ep.backends is not None and there.unfit is None:
            self.matcher, self.backends = choose_backends(
                evaluator.about(there.target), self._facts, ep.backends
            )

    def agrees_with(self, other: _BackendRule) -> bool:
        """Tell whether the rule that chose on the other side says the same here, first or not."""
        return (chosen := other.matcher) is not None and any(
            each.rule.id == chosen.rule.id and each.backends(self._facts) == chosen.backends(other._facts)
            for each in self._evaluator.backends
        )


@dataclass(frozen=True)
class OptionChange:
    """Values are as the EP gets them, but that templates stay as written. None is not set."""

    option: str
    old: str | None
    new: str | None
    cause: Cause


class _Entry(NamedTuple):
    value: Any
    shown: str


def option_changes(old: Decision, new: Decision) -> tuple[OptionChange, ...]:
    first, second = evaluation_of(old).winner, evaluation_of(new).winner
    assert first and second  # noqa: PT018 (one invariant: both sides have a plan)
    stacks = [{each.candidate.target.entry.ep: each for each in side.stack} for side in (first, second)]
    before, after = _entries(first, old.inventory), _entries(second, new.inventory)
    changes = []
    for ep, key in sorted(before.keys() | after.keys()):
        was, now = before.get((ep, key)), after.get((ep, key))
        # The options of an EP that comes or goes are part of that change.
        if (was and was.value) == (now and now.value) or not all(ep in stack for stack in stacks):
            continue
        pair = stacks[0][ep], stacks[1][ep]
        cause = _denial(old, new) if key in (_WITH_PROVIDERS, _WITH_DEVICES) else None
        cause = cause or _cause(key, *pair) or _derived_cause(key, pair, (first.stack[0], second.stack[0]))
        cause = cause or _outside_cause(old, new)
        name = ".".join(key) if pair[0].primary else f"{short_ep(ep)} {'.'.join(key)}"
        changes.append(OptionChange(name, was.shown if was else None, now.shown if now else None, cause))
    return (*changes, *_cache_change(stacks, old, new))


def _entries(planner: Planner, inventory: Inventory) -> dict[tuple[str, Key], _Entry]:
    entries = {}
    for options, provider in zip(planner.stack, planner.plan.providers, strict=True):
        tree = {"provider_options": _provider_options(options, provider)}
        tree |= _plan_options(planner) if options.primary else {}
        for key, value in leaves(tree, lambda key, _: key[:-1] == ("hints",)):  # A hint is one value.
            text = as_text(value)
            masked = text.replace(options.cache_dir, _CACHE_DIR) if options.cache_dir else text
            offer = options.chosen.get(key)
            if offer is None and key == _threads_option(options):
                offer = planner.stack[0].chosen.get(_THREADS)
            entries[provider.name, key] = _Entry(masked, mask_at(key, _template(offer) or masked))
    if others := planner.plan.providers[0].devices[1:]:
        types = sorted(device.type for device in inventory.devices if device.id in others)
        entries[planner.plan.ep, _WITH_DEVICES] = _Entry(others, ", ".join(types))
    return entries


def _provider_options(options: EpSettings, provider: Provider) -> dict[str, Any]:
    """Turn the maps that became JSON into maps again, so that a change names the key inside."""
    given = options.values.get("provider_options", {})
    maps = {name for name, value in given.items() if isinstance(value, dict)}
    if len(threads := _threads_option(options)) > 2 and threads[1] not in given:
        maps.add(threads[1])
    own = options.candidate.variant.provider_options  # These are text, even if they look like JSON.
    return {
        name: json.loads(text) if name in maps and text.startswith("{") and text != own.get(name) else text
        for name, text in provider.options.items()
    }


def _threads_option(options: EpSettings) -> Key:
    """Return the key to which the planner passes the session's limit, if the EP has one."""
    return ("provider_options", *options.form.threads.split(".")) if options.form.threads else ()


def _plan_options(planner: Planner) -> dict[str, Any]:
    plan = planner.plan
    mirrored = {
        umbrella.mirror + name
        for options, provider in zip(planner.stack, plan.providers, strict=True)
        if (umbrella := options.ep.backends) and umbrella.mirror
        for name in provider.options
    }
    optimizers = dict.fromkeys(plan.session.get(DISABLED_OPTIMIZERS, ()), True)
    return {
        **{name: value for name, value in to_plain(plan, sparse=True).items() if name not in _NOT_OPTIONS},
        "session": {**plan.session, DISABLED_OPTIMIZERS: optimizers},
        "config": {name: value for name, value in plan.config.items() if name not in mirrored},
        "with_providers": ", ".join(short_ep(provider.name) for provider in plan.providers[1:]) or None,
        "probe": plan.probe and plan.probe.timeout,
    }


def _template(offer: Offer | None) -> str | None:
    value = offer and offer.setting.value
    return as_text(value) if any(templates.names(value)) else None


def _cause(key: Key, before: EpSettings, after: EpSettings) -> Cause | None:
    """Blame a rule, or return None if the same rule says the same on both sides."""
    was, now = _offer(key, before), _offer(key, after)
    if was and not _offers(after, was) and (now is None or _offers(before, now)):
        return _blame(was, "old")
    if now and not (was and _says(was) == _says(now)):
        return _blame(now, "new")
    return None


def _derived_cause(
    key: Key, pair: tuple[EpSettings, EpSettings], primaries: tuple[EpSettings, EpSettings]
) -> Cause | None:
    """Find the cause of an option that the planner works out from another."""
    if key == _threads_option(pair[1]):
        return _cause(_THREADS, *primaries)
    switches = (name for name, option in pair[1].form.options.items() if ("config", option.config) == key)
    return next((_cause(("provider_options", name), *pair) for name in switches), None)


def _blame(offer: Offer, side: Literal["old", "new"]) -> Cause:
    cause = blame(offer.rule, "options", side)
    return replace(cause, file=offer.file, line=offer.setting.line) if offer.rule.table else cause


def _offer(key: Key, options: EpSettings) -> Offer | None:
    above = (options.chosen.get(key[:length]) for length in range(len(key), 0, -1))
    return next(filter(None, above), None)


def _says(offer: Offer) -> object:
    return offer.rule.id, offer.key, offer.setting.value, offer.setting.condition


def _offers(options: EpSettings, offer: Offer) -> bool:
    return any(_says(each) == _says(offer) for each in options.merge.offers)


def _denial(old: Decision, new: Decision) -> Cause | None:
    """Find a rule that denies, on one side only, an EP or a device that the other side's plan binds."""
    for bound, other in ((old, new), (new, old)):
        winner = evaluation_of(bound).winner
        assert winner
        pairs = {(each.name, device) for each in winner.plan.providers for device in each.devices}
        first = winner.candidate
        for each in evaluation_of(other).candidates:
            if identity(each)[:2] in pairs and identity(each)[2] == identity(first)[2]:
                facts = {**each.facts, "ep.primary": each.target.ep == first.target.ep}
                for deny in evaluation_of(other).evaluator.denies:
                    if deny.match(facts):
                        return blame(deny.rule, "deny", "new" if other is new else "old")
    return None


def _outside_cause(old: Decision, new: Decision) -> Cause:
    """Return the cause that is left when the same rule says the same on both sides."""
    if supplied := why_supplied(old, new):
        return supplied
    before, after = evaluation_of(old).evaluator, evaluation_of(new).evaluator
    if before.catalog != after.catalog:
        return CATALOG
    return CONTEXT_DEFAULT if before.defaults != after.defaults else ASSUMED


def _cache_change(
    stacks: list[dict[str, EpSettings]], old: Decision, new: Decision
) -> Iterator[OptionChange]:
    """Report another cache folder, in which models are compiled again."""
    for ep, before in stacks[0].items():
        after = stacks[1].get(ep)
        if after and before.cache_dir and after.cache_dir and before.cache_dir != after.cache_dir:
            keys = sorted(before.chosen.keys() | after.chosen.keys())
            edited = (key for key in keys if _written(before, key) != _written(after, key))
            cause = next(filter(None, (_cause(key, before, after) for key in edited)), None)
            cause = cause or _denial(old, new) or ASSUMED
            yield OptionChange(templates.CACHE_DIR, _CACHE_DIR, _CACHE_DIR, cause)
            return


def _written(options: EpSettings, key: Key) -> object:
    offer = options.chosen.get(key)
    return offer and (offer.setting.value, offer.setting.condition)
