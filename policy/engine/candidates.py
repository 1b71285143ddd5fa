"""List the candidates, and remove those that a pin, the fit or a `deny` rules out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import inf
from typing import Any

from . import limits
from .caller import asked_provider, ranks
from .catalog import Catalog, Umbrella
from .errors import bad_input
from .evaluator import Evaluator, Matcher, TargetRules
from .facts import Facts, context_facts
from .inventory import Inventory, Target
from .kinds import Written, fold, short_ep
from .model import Model, Variant, VariantFacts, choice_key
from .request import Caller, Request

PIN, FIT, ASKED, TIE = "@pin", "@fit", "@asked", "@tie"

Unfit = tuple[str, str]  # This holds `@pin` or `@fit`, and the reason.
_WORST_FIRST = ("unsupported", None, "not_applicable", "prefer_recompilation", "optimal")


class Candidate:
    """A candidate is one EP on one device with one variant and one backend."""

    backend: str | None = None
    backend_position = 0
    caller_rank = inf  # This is the fact of that name, as it breaks ties.
    unfit: Unfit | None = None
    denied_by: Matcher | None = None

    def __init__(self, target: Target, variant: VariantFacts, facts: Facts) -> None:
        self.target, self.variant_facts, self.facts = target, variant, facts

    @property
    def variant(self) -> Variant:
        return self.variant_facts.variant

    @property
    def removed(self) -> bool:
        return self.unfit is not None or self.denied_by is not None


def list_candidates(
    evaluator: Evaluator, inventory: Inventory, model: Model, request: Request
) -> list[Candidate]:
    targets, variants = inventory._targets, model._variant_facts
    if len(targets) * len(variants) > limits.CANDIDATES:
        pairs = f"{len(targets):,} EP devices with {len(variants):,} variants"
        raise bad_input(f"{pairs} pass the limit of {limits.CANDIDATES:,} candidates")
    asked = request_facts(evaluator, inventory, request)
    pinned = bool(request.ep or request.device or request.variant or request.backend)
    caller_ranks = ranks(request, targets, evaluator)
    candidates: list[Candidate] = []
    for target in targets:
        if target.ep in evaluator.catalog.group_keys:
            continue
        ep = evaluator.catalog.entry(target.ep)
        if target.ep in ep.aliases:  # No rule about the EP would match it.
            help = f"write its exact name, `{ep.name}`"
            raise bad_input(f"the inventory calls an EP `{target.entry.ep}`", help)
        picked = target.entry.choices.get(choice_key(model)) if target.entry.choices else None
        for variant in variants:
            facts = {**target.facts, **variant.facts, **asked}
            verdict = _verdict(target, variant) if variant.compatibility_strings else "not_applicable"
            if verdict is not None:
                facts["model.compatibility"] = verdict
            if picked is not None:
                facts["model.ep_choice"] = variant.position == picked
            if target in caller_ranks:
                facts["caller.rank"] = caller_ranks[target]
                is_first = caller_ranks[target] == min(caller_ranks.values())
                facts["caller.first_choice"] = is_first and not (model.supplied and variant.position)
            unfit = _pinned_out(request, facts, ep.backends) if pinned else None
            if unfit := unfit or _misfit(evaluator.catalog, target, variant.variant, verdict):
                candidates.append(removed := Candidate(target, variant, facts))
                removed.unfit = unfit
            else:
                candidates += candidates_of(evaluator, target, variant, facts, request)
    return candidates


def candidates_of(
    evaluator: Evaluator, target: Target, variant: VariantFacts, facts: Facts, request: Request
) -> Iterator[Candidate]:
    """Yield a candidate for each chosen backend, each marked with the first rule that denies it."""
    rules, umbrella = evaluator.about(target), evaluator.catalog.entry(target.ep).backends
    backends: Sequence[str | None] = (None,)
    named = None
    if umbrella is not None:
        named = _named_backend(umbrella, variant, request.caller, target, evaluator.catalog)
        matcher, backends = choose_backends(rules, facts, umbrella)
        if request.backend:
            backends = (request.backend,)
        elif named != umbrella.default and (matcher is None or matcher.rule.builtin):
            backends = (named,)  # As in the EP itself, routing is only for those who did not name a backend.
    for position, backend in enumerate(backends):
        own = facts if backend is None else {**facts, "backend": backend}
        if backend != named and "caller.first_choice" in facts:
            own = {**own, "caller.first_choice": False}
        candidate = Candidate(target, variant, own)
        candidate.backend, candidate.backend_position = backend, position
        if not evaluator.first_edition:
            candidate.caller_rank = facts.get("caller.rank", inf)
        for deny in rules.denies:
            if deny.match(own):
                candidate.denied_by = deny
                break
        yield candidate


def _named_backend(
    umbrella: Umbrella, variant: VariantFacts, caller: Caller | None, target: Target, catalog: Catalog
) -> str:
    """Return the backend that the program names, or else the variant, or else the EP's default."""
    text = variant.variant.provider_options.get(umbrella.option)
    if caller is not None:
        text = asked_provider(caller, target, catalog).options.get(umbrella.option, text)
    return (text and umbrella_choice(umbrella, text)) or umbrella.default


def choose_backends(rules: TargetRules, facts: Facts, umbrella: Umbrella) -> tuple[Matcher | None, list[str]]:
    """Return the first rule that names backends of this EP, and those backends, or the catalog's default."""
    for matcher in rules.backends:
        if (named := matcher.backends(facts)) and (own := [b for b in named if b in umbrella.choices]):
            return matcher, own
    return None, [umbrella.default]


def umbrella_choice(umbrella: Umbrella, text: str) -> str | None:
    """Return the backend that a value of the EP's own option stands for."""
    names = ((name, (name, backend.value, *backend.aliases)) for name, backend in umbrella.choices.items())
    return next((name for name, words in names if fold(text) in words), None)


def request_facts(evaluator: Evaluator, inventory: Inventory, request: Request) -> dict[str, Any]:
    facts = evaluator.defaults | context_facts(request.context)
    if (caller := request.caller) is not None:
        if caller.package is not None:
            facts["caller.package"] = Written(caller.package)
        if level := caller.session.get("graph_optimization_level"):
            facts["caller.optimization"] = Written(str(level))
    if request.workers is not None and request.workers > 1:
        facts["host.cpus_limited"] = True
        if inventory.host.cpus is not None:
            facts["host.cpus_per_worker"] = share = max(1, inventory.host.cpus // request.workers)
            facts["host.threads"] = min(share, inventory.host.cores or share)
    return facts


def _verdict(target: Target, variant: VariantFacts) -> str | None:
    saved = target.entry.verdicts
    verdicts = (saved.get(text) if text else "not_applicable" for text in variant.compatibility_strings)
    return min(verdicts, key=_WORST_FIRST.index)


def _pinned_out(request: Request, facts: Facts, umbrella: Umbrella | None) -> Unfit | None:
    for name, pins, values in (
        ("EP", request.ep, [facts["ep.name"]]),
        ("device", request.device, [facts["device.id"], facts["device.type"]]),
        ("variant", request.variant, [facts["model.variant"]]),
        ("backend", [request.backend] if request.backend else [], umbrella.choices if umbrella else []),
    ):
        if pins and not any(value in pins for value in values):
            return PIN, f"the caller asked for {name} {' or '.join(pins)}"
    return None


def _misfit(catalog: Catalog, target: Target, variant: Variant, verdict: str | None) -> Unfit | None:
    if variant.misfit is not None:
        return FIT, variant.misfit
    if variant.ep is not None and catalog.key(variant.ep) != target.ep:
        return FIT, f"the variant is for {short_ep(variant.ep)}"
    if variant.device_type is not None and fold(variant.device_type) != target.device.type:
        return FIT, f"the variant is for device type {variant.device_type}"
    if verdict == "unsupported":
        return FIT, f"{short_ep(target.entry.ep)} calls the compiled variant unsupported on this device"
    return None
