"""A decision. Only the winner is found at once; all else is worked out when it is first read."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .candidates import Candidate, list_candidates
from .inventory import Inventory
from .lazy import lazy
from .model import Model
from .plain import digest, to_plain
from .plan import Plan
from .planner import Draft
from .ranking import rank
from .request import Request

if TYPE_CHECKING:
    from .policy import Policy
    from .standings import Standing
    from .trace import Step


class Decision:
    """What `Policy.decide` returns. `plan` is None if nothing is eligible."""

    def __init__(self, policy: Policy, inventory: Inventory, model: Model, request: Request) -> None:
        self.policy, self.inventory, self.model = policy, inventory, model
        self._request = request
        self._program = program = policy._program
        self._candidates = list_candidates(program, inventory, model, request)
        self._eligible = [c for c in self._candidates if c.unfit is None and c.denied_by is None]
        best = self._eligible
        if len(best) > 1:
            best = [next(rank(best, program.keys, request.worker))]
        self._winner = self._draft(best[0]) if best else None
        self.plan: Plan | None = self._winner.plan if self._winner else None

    def __reduce__(self) -> tuple[type[Decision], tuple[Any, ...]]:
        return Decision, (self.policy, self.inventory, self.model, self._request)

    def __repr__(self) -> str:
        plan = self.plan
        outcome = f"{plan.ep} on {plan.device}, variant {plan.variant}" if plan else "nothing is eligible"
        return f"<Decision for {self.model.name}: {outcome}>"

    @lazy
    def id(self) -> str:
        """A hash of the policy, inventory, model facts, context and pins; not of file locations."""
        request = to_plain(self._request, sparse=True)
        return digest([self.policy.digest, self.inventory._digest, self.model._digest, request])[:16]

    @lazy
    def fallbacks(self) -> tuple[Plan, ...]:
        """The plans of the ranked candidates behind the winner, in order."""
        return tuple(self._draft(candidate).plan for candidate in self._ranked[1:])

    @lazy
    def candidates(self) -> tuple[Standing, ...]:
        """The ranked candidates in order, then the removed ones, each with the rule that put it there."""
        from .standings import standings

        return standings(self)

    @lazy
    def warnings(self) -> tuple[str, ...]:
        from .warnings import warnings

        return tuple(dict.fromkeys(warnings(self)))

    @lazy
    def trace(self) -> tuple[Step, ...]:
        """What each rule made of each candidate, and which rule set each option."""
        from .trace import trace

        return tuple(trace(self))

    def explain(self, *, full: bool = False, why_not: str | None = None, warnings: bool = True) -> str:
        """The ranking with its reasons, the plan's options and the warnings, as text.

        `full` adds every rule's outcome on every candidate. `why_not` answers for one EP instead.
        """
        from . import explain

        if why_not is not None:
            return explain.why_not(self, why_not)
        return explain.explain(self, full=full, warnings=warnings)

    def to_dict(self) -> dict[str, Any]:
        """What `ortpolicy decide --json` prints."""
        return {
            "version": 1,
            "kind": "decision",
            "id": self.id,
            "policy_digest": self.policy.digest,
            "plan": self.plan and self.plan.to_dict(),
            "fallbacks": [plan.to_dict() for plan in self.fallbacks],
            "candidates": to_plain(self.candidates),
            "warnings": list(self.warnings),
            "trace": to_plain(self.trace, sparse=True),
        }

    @lazy
    def _ranked(self) -> list[Candidate]:
        return list(rank(self._eligible, self._program.keys, self._request.worker))

    @lazy
    def _listed(self) -> list[Candidate]:
        """In the order of `candidates`."""
        return self._ranked + [candidate for candidate in self._candidates if candidate.removed]

    def _draft(self, candidate: Candidate, *, cache: bool = True) -> Draft:
        cache_root = self.inventory.host.cache_root if cache else None
        return Draft(self._program, self.inventory, self._candidates, candidate, cache_root)
