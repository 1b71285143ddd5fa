"""This lists the candidates, and removes those that a pin, the fit or a `deny` rules out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import inf
from typing import Any

from . import limits
from .caller import asked_options, ranks
from .catalog import Umbrella
from .errors import bad_input
from .evaluator import Evaluator, Matcher, Relevant
from .facts import Facts, context_facts
from .inventory import Inventory, Target
from .kinds import Written, fold, short_ep
from .model import Model, Variant, VariantFacts, choice_key
from .request import Request

PIN, FIT, ASKED, TIE = "@pin", "@fit", "@asked", "@tie"

_WORST_FIRST = ("unsupported", None, "not_applicable", "prefer_recompilation", "optimal")


class Candidate:
    """A candidate is one EP on one device with one variant and one backend."""

    __slots__ = (
        "backend",
        "backend_position",
        "caller_rank",
        "denied_by",
        "facts",
        "target",
        "unfit",
        "variant_facts",
    )

    def __init__(
        self, target: Target, variant: VariantFacts, facts: Facts, backend: str | None, position: int
    ) -> None:
        self.target, self.variant_facts, self.facts = target, variant, facts
        self.backend, self.backend_position = backend, position
        self.caller_rank = inf  # as it breaks ties
        self.unfit: tuple[str, str] | None = None  # `@pin` or `@fit`, and why
        self.denied_by: Matcher | None = None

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
        ep = evaluator.catalog.by_key.get(target.ep)
        if ep is not None and target.ep in ep.aliases:  # no rule about the EP would match it
            raise bad_input(
                f"the inventory calls an EP `{target.entry.ep}`", f"write its exact name, `{ep.name}`"
            )
        umbrella = ep.backends if ep else None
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
            unfit = _pinned_out(request, facts, umbrella) if pinned else None
            if unfit := unfit or _misfit(evaluator, target, variant, verdict):
                candidates.append(Candidate(target, variant, facts, None, 0))
                candidates[-1].unfit = unfit
            else:
                candidates += judged(evaluator, target, variant, facts, umbrella, request)
    return candidates


def judged(
    evaluator: Evaluator,
    target: Target,
    variant: VariantFacts,
    facts: Facts,
    umbrella: Umbrella | None,
    request: Request,
) -> Iterator[Candidate]:
    """Yield a candidate for each chosen backend, each marked with the first rule that denies it."""
    rules = evaluator.about(target)
    backends: Sequence[str | None] = (None,)
    if umbrella is not None and request.backend:
        backends = (request.backend,)
    elif umbrella is not None:
        matcher, backends = choose_backends(rules, facts, umbrella)
        if (variant.variant.provider_options or request.caller) and (matcher is None or matcher.rule.builtin):
            # As in the EP itself, routing is only for those who did not name a backend.
            given = {
                **variant.variant.provider_options,
                **asked_options(request.caller, target, evaluator.catalog),
            }
            explicit = umbrella_choice(umbrella, given.get(umbrella.option, ""))
            backends = backends if explicit in (None, umbrella.default) else (explicit,)
    for position, backend in enumerate(backends):
        own = facts if backend is None else {**facts, "backend": backend}
        candidate = Candidate(target, variant, own, backend, position)
        if not evaluator.first_edition:
            candidate.caller_rank = facts.get("caller.rank", inf)
        for deny in rules.denies:
            if deny.match(own):
                candidate.denied_by = deny
                break
        yield candidate


def choose_backends(rules: Relevant, facts: Facts, umbrella: Umbrella) -> tuple[Matcher | None, list[str]]:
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


def _pinned_out(request: Request, facts: Facts, umbrella: Umbrella | None) -> tuple[str, str] | None:
    for name, pins, values in (
        ("EP", request.ep, [facts["ep.name"]]),
        ("device", request.device, [facts["device.id"], facts["device.type"]]),
        ("variant", request.variant, [facts["model.variant"]]),
        ("backend", [request.backend] if request.backend else [], umbrella.choices if umbrella else []),
    ):
        if pins and not any(value in pins for value in values):
            return PIN, f"the caller asked for {name} {' or '.join(pins)}"
    return None


def _misfit(
    evaluator: Evaluator, target: Target, variant: VariantFacts, verdict: str | None
) -> tuple[str, str] | None:
    declared = variant.variant
    if declared.misfit is not None:
        return FIT, declared.misfit
    if declared.ep is not None and evaluator.catalog.key(declared.ep) != target.ep:
        return FIT, f"the variant is for {short_ep(declared.ep)}"
    if declared.device_type is not None and fold(declared.device_type) != target.device.type:
        return FIT, f"the variant is for device type {declared.device_type}"
    if verdict == "unsupported":
        return FIT, f"{short_ep(target.entry.ep)} calls the compiled variant unsupported on this device"
    return None
