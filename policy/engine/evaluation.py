"""An evaluation is the inside of a decision, which the other layers may read and users may not."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from .candidates import FIT, Candidate, list_candidates, request_facts
from .ep_settings import PlanInputs
from .evaluator import Evaluator, Matcher
from .facts import OF_THE_EP, Facts, normalise
from .inventory import Inventory
from .lazy import lazy
from .model import Model, Variant, as_opened
from .planner import Planner
from .ranking import deciding_key, rank
from .request import Request
from .rules import Rule

_OF_A_VARIANT = ("model.variant", "model.precision", "model.compiled", "model.ep", "model.as_asked")


class Evaluation:
    """An evaluation applies a policy to one machine, model and request. Only the winner is found at once."""

    def __init__(self, evaluator: Evaluator, inventory: Inventory, model: Model, request: Request) -> None:
        self.evaluator, self.inventory, self.model, self.request = evaluator, inventory, model, request
        self.candidates = list_candidates(evaluator, inventory, model, request)
        self.unchosen: Collection[Candidate] = ()  # These rank last, and are never tried.
        if model.supplied is not None:
            self._withdraw_unless_supplied(model.supplied.source)
            self.unchosen = self._unchosen()
        self._eligible = [each for each in self.candidates if not (each.removed or each in self.unchosen)]
        best = self._eligible
        if len(best) > 1:
            best = [next(rank(best, evaluator.keys, request.worker))]
        self.winner = self.planner(best[0]) if best else None

    @lazy
    def opened_facts(self) -> Facts | None:
        """Return what `models` rules read, or None unless there are some and a program opened one file."""
        evaluator, inventory, variants = self.evaluator, self.inventory, as_opened(self.model)._variant_facts
        if not evaluator.models or self.request.caller is None or [len(v.files) for v in variants] != [1]:
            return None
        host = inventory._targets[0].facts if inventory._targets else normalise(inventory.host.stated)
        return {**host, **variants[0].facts, **request_facts(evaluator, inventory, self.request)}

    @lazy
    def models_rule(self) -> Matcher | None:
        """Return the first `models` rule that matches the program's file."""
        facts = self.opened_facts
        return next((each for each in self.evaluator.models if facts and each.match(facts)), None)

    @lazy
    def ranked(self) -> list[Candidate]:
        """Return the eligible candidates, best first."""
        keys, last = self.evaluator.keys, [each for each in self.candidates if each in self.unchosen]
        return [*rank(self._eligible, keys, self.request.worker), *rank(last, keys, None)]

    @lazy
    def to_try(self) -> list[Candidate]:
        """Return the winner and its fallbacks. The file that a program opened is the last of them."""
        own = [index for index, each in enumerate(self.ranked) if not each.variant_facts.position]
        return self.ranked[: own[-1] + 1] if self.model.supplied and own else self.ranked

    @lazy
    def listed(self) -> list[Candidate]:
        """Return the ranked candidates, then the removed ones."""
        return self.ranked + [candidate for candidate in self.candidates if candidate.removed]

    def planner(self, candidate: Candidate, *, cache: bool = True) -> Planner:
        """Return any candidate's plan. Without `cache`, it is planned as on a host with no cache folder."""
        root, caller = self.inventory.host.cache_root if cache else None, self.request.caller
        return Planner(candidate, PlanInputs(self.evaluator, self.inventory, self.candidates, caller, root))

    def unmet_preferences(self) -> Iterator[tuple[Rule, list[Variant]]]:
        """Yield the user's rules that prefer a kind of variant of which none can run here.

        Each comes with the misfits of that kind or, if there are none, those that cannot be read and may be.
        """
        unread = [each for each in self.model.variants if each.misfit and not (each.digest or each.precision)]
        for key in self.evaluator.keys:
            rule = key.matcher.rule
            if rule.builtin or not any(map(key.reads, _OF_A_VARIANT)):
                continue
            if rule.effect == "prefer":
                preferred = key.matcher.when
            elif key.entries and self.candidates and key.matcher.match(self.candidates[0].facts):
                preferred = key.entries[0]
            else:
                continue
            left = (each.facts for each in self.candidates if not each.removed)
            truths = (preferred.given(facts, lambda name: name not in _OF_A_VARIANT) for facts in left)
            matching = [each.variant for each in self.candidates if preferred.holds(each.facts)]
            if any(truth is not False for truth in truths) and all(each.misfit for each in matching):
                yield rule, matching or unread

    def _withdraw_unless_supplied(self, source: str | None) -> None:
        """Remove the variants that were supplied under another policy, if this one would not supply them."""
        supply = self.models_rule and self.models_rule.rule.supply
        if self.request.caller is not None and source != (supply and supply.origin):
            for candidate in (each for each in self.candidates if each.variant_facts.position):
                candidate.unfit, candidate.denied_by = (FIT, "no `models` rule supplies it"), None

    def _unchosen(self) -> set[Candidate]:
        """Return the supplied variants that neither the user nor the EP puts before the program's own file.

        The built-in rules alone never change a model, not even for one that would fit a GPU.
        """
        own = {each.target: each for each in reversed(self.candidates) if not each.variant_facts.position}
        if all(each.removed for each in own.values()):
            return set()
        keys = self.evaluator.keys
        heeded = [key for key in keys if not key.matcher.rule.builtin or any(map(key.reads, OF_THE_EP))]

        def is_chosen(other: Candidate) -> bool:
            rival = own[other.target]
            if rival.removed:
                return rival.denied_by is None or not rival.denied_by.rule.builtin
            key = deciding_key(heeded, other, rival)
            return key is not None and next(rank([other, rival], [key], None)) is other

        supplied = (each for each in self.candidates if each.variant_facts.position and not each.removed)
        return {each for each in supplied if not is_chosen(each)}
