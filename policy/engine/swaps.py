"""This says when another variant may run in place of the file that a program opened."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .candidates import FIT, Candidate, request_facts
from .evaluator import Evaluator, Matcher, SortKey
from .facts import Facts, normalise
from .inventory import Inventory
from .model import Model, as_opened, variant_facts_of
from .ranking import deciding_key, rank
from .request import Request

_OF_THE_EP = ("model.compatibility", "model.ep_choice")
_OF_A_VARIANT = ("model.variant", "model.precision", "model.compiled", "model.ep", "model.as_asked")


def opened_facts(evaluator: Evaluator, inventory: Inventory, model: Model, request: Request) -> Facts | None:
    """Return what `models` rules read, or None unless a program opened one file and there are such rules."""
    variants = variant_facts_of(as_opened(model))
    if not evaluator.models or request.caller is None or [len(each.files) for each in variants] != [1]:
        return None
    host = inventory._targets[0].facts if inventory._targets else normalise(inventory.host.stated)
    return {**host, **variants[0].facts, **request_facts(evaluator, inventory, request)}


def models_rule(evaluator: Evaluator, inventory: Inventory, model: Model, request: Request) -> Matcher | None:
    """Return the first `models` rule that matches the program's file."""
    facts = opened_facts(evaluator, inventory, model, request)
    return None if facts is None else next((each for each in evaluator.models if each.match(facts)), None)


def withdraw(candidates: Sequence[Candidate], model: Model, matcher: Matcher | None) -> None:
    """Remove the variants that were supplied under another policy, if this one would not supply them."""
    supply = matcher and matcher.rule.supply
    if model.supplied and model.supplied.source != (supply and supply.source):
        for candidate in (each for each in candidates if each.variant_facts.position):
            candidate.unfit, candidate.denied_by = (FIT, "no `models` rule supplies it"), None


def unchosen(candidates: Sequence[Candidate], keys: Sequence[SortKey]) -> set[Candidate]:
    """Return the supplied variants that neither the user nor the EP puts before the program's own file.

    The built-in rules alone never change a model. That a smaller one would fit a GPU is not reason enough.
    """
    own = {each.target: each for each in reversed(candidates) if not each.variant_facts.position}
    if all(each.removed for each in own.values()):
        return set()
    heeded = [key for key in keys if not key.matcher.rule.builtin or any(map(key.reads, _OF_THE_EP))]

    def is_chosen(other: Candidate) -> bool:
        rival = own[other.target]
        if rival.removed:
            return rival.denied_by is None or not rival.denied_by.rule.builtin
        key = deciding_key(heeded, other, rival)
        return key is not None and next(rank([other, rival], [key], None)) is other

    return {
        each
        for each in candidates
        if each.variant_facts.position and not each.removed and not is_chosen(each)
    }


def unmet_wishes(
    candidates: Sequence[Candidate], keys: Sequence[SortKey]
) -> Iterator[tuple[SortKey, Candidate | None]]:
    """Yield the user's rules that prefer a kind of variant of which none can run here.

    Each comes with a variant of that kind that does not fit, if there is one.
    """
    for key in keys:
        rule = key.matcher.rule
        if rule.builtin or not any(map(key.reads, _OF_A_VARIANT)):
            continue
        if rule.effect == "prefer":
            wish = key.matcher.when
        elif key.entries and candidates and key.matcher.match(candidates[0].facts):
            wish = key.entries[0]
        else:
            continue
        matching = [each for each in candidates if wish.holds(each.facts)]
        bears = any(
            wish.given(each.facts, _is_settled) is not False for each in candidates if not each.removed
        )
        if bears and all(each.variant.misfit for each in matching):
            yield key, next(iter(matching), None)


def _is_settled(fact: str) -> bool:
    return fact not in _OF_A_VARIANT
