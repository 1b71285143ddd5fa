"""An evaluation is the inside of a decision, which the other layers may read and users may not."""

from __future__ import annotations

from collections.abc import Collection

from .candidates import Candidate, list_candidates
from .ep_settings import Surroundings
from .evaluator import Evaluator, Matcher
from .inventory import Inventory
from .lazy import lazy
from .model import Model
from .planner import Planner
from .ranking import rank
from .request import Request
from .swaps import models_rule, unchosen, withdraw


class Evaluation:
    """This applies one policy to one machine, model and request. Only the winner is found at once."""

    def __init__(self, evaluator: Evaluator, inventory: Inventory, model: Model, request: Request) -> None:
        self.evaluator, self.inventory, self.model, self.request = evaluator, inventory, model, request
        self.candidates = list_candidates(evaluator, inventory, model, request)
        self.unchosen: Collection[Candidate] = ()  # these rank last, and are never tried
        best = [each for each in self.candidates if each.unfit is None and each.denied_by is None]
        if model.supplied is not None:
            if request.caller is not None:
                withdraw(self.candidates, model, self.models_rule)
            self.unchosen = unchosen(self.candidates, evaluator.keys)
            best = [each for each in best if not each.removed and each not in self.unchosen]
        self._eligible = best
        if len(best) > 1:
            best = [next(rank(best, evaluator.keys, request.worker))]
        self.winner = self.planner(best[0]) if best else None

    @lazy
    def models_rule(self) -> Matcher | None:
        return models_rule(self.evaluator, self.inventory, self.model, self.request)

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
        cache_root = self.inventory.host.cache_root if cache else None
        surroundings = Surroundings(
            self.evaluator, self.inventory, self.candidates, self.request.caller, cache_root
        )
        return Planner(candidate, surroundings)
