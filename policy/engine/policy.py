"""Users hold a policy and its decisions. The functions at the end open them to the other layers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .errors import wrong_type
from .evaluation import Evaluation
from .evaluator import Evaluator
from .inventory import Inventory
from .lazy import lazy
from .model import Model
from .plain import digest, to_plain
from .plan import Plan
from .redaction import redact_request
from .request import (
    ContextValues,
    Pin,
    Request,
    read_backend,
    read_caller,
    read_context,
    read_count,
    read_eps,
    read_pin,
)
from .rules import Ruleset

if TYPE_CHECKING:
    from .standings import Standing
    from .trace import Step

# These say where rules came from, and are no part of their digest.
_ORIGINS = frozenset({"file", "line", "lines", "folder", "disabled", "revision", "edition"})


class _Unchanging:
    def __setattr__(self, name: str, value: object = None) -> None:
        raise AttributeError(f"a {type(self).__name__.lower()} cannot change")

    __delattr__ = __setattr__


class Policy(_Unchanging):
    """A policy is what `load_policy` returns. It never changes, so threads may share it."""

    _ruleset: Ruleset
    _context: ContextValues

    def __init__(self, ruleset: Ruleset, context: ContextValues | None = None) -> None:
        vars(self).update(_ruleset=ruleset, _context=context or {})

    def __reduce__(self) -> tuple[type[Policy], tuple[Any, ...]]:
        return Policy, (self._ruleset, self._context)

    def __repr__(self) -> str:
        return f"<Policy {self.digest[:16]}, {len(self._ruleset.rules)} rules>"

    @lazy
    def digest(self) -> str:
        """Return a hash of the rules, tables and catalog, without their comments, layout and file names."""
        return digest(to_plain(self._ruleset, sparse=True, without=_ORIGINS))

    @property
    def revision(self) -> str | None:
        """Return what `ortpolicy bundle --revision` was given, or None if the policy is no bundle."""
        return self._ruleset.revision

    @lazy
    def _evaluator(self) -> Evaluator:
        return Evaluator(self._ruleset)

    def decide(
        self,
        inventory: Inventory,
        model: Model,
        *,
        context: ContextValues | None = None,
        ep: Pin = None,
        device: Pin = None,
        variant: Pin = None,
        backend: str | None = None,
        worker: int | None = None,
        workers: int | None = None,
        caller: Mapping[str, Any] | None = None,
    ) -> Decision:
        """Decide where a model runs. This reads no file, clock or environment.

        If nothing is eligible, the decision's `plan` is None and its trace says why.

        Args:
            inventory: The machine, from `discover` or `load_inventory`.
            model: From `load_model`.
            context: Values for the keys that the policy declares under `context`.
            ep: Only this EP, or these.
            device: Only this device or these, by id or by type.
            variant: Only this variant of the model, or these.
            backend: Only this backend of an umbrella EP.
            worker: This worker's number, from 0. Workers take turns on equal devices.
            workers: How many workers share the CPUs.
            caller: To decide as `ortpolicy run` would for a program: its `package`, the `providers`
                that it asks for (names, or maps with `name` and `options`), its `session` fields
                and its `config` entries.

        Raises:
            InputError: An argument is wrong, such as an EP or a context key that the policy lacks.
        """
        if not isinstance(inventory, Inventory):
            raise wrong_type("inventory", "what `discover` or `load_inventory` returns", inventory)
        if not isinstance(model, Model):
            raise wrong_type("model", "what `load_model` returns", model)
        if context is not None and not hasattr(context, "items"):
            raise wrong_type("context", "a dict", context)
        evaluator = self._evaluator
        given = {**self._context, **context} if context else self._context
        request = Request(
            read_context(given, evaluator.context),
            () if ep is None else read_eps(ep, evaluator.catalog, inventory),
            () if device is None else read_pin("device", device),
            () if variant is None else read_pin("variant", variant),
            None if backend is None else read_backend(backend, evaluator.catalog),
            None if worker is None else read_count("worker", worker, 0),
            None if workers is None else read_count("workers", workers, 1),
            None if caller is None else read_caller(caller, evaluator.first_edition),
        )
        return Decision(self, inventory, model, request)


class Decision(_Unchanging):
    """A decision is what `Policy.decide` returns. Its `plan` is None if nothing is eligible."""

    policy: Policy
    inventory: Inventory
    model: Model
    plan: Plan | None
    _evaluation: Evaluation

    def __init__(self, policy: Policy, inventory: Inventory, model: Model, request: Request) -> None:
        evaluation = Evaluation(policy._evaluator, inventory, model, request)
        plan = evaluation.winner.plan if evaluation.winner else None
        vars(self).update(policy=policy, inventory=inventory, model=model, plan=plan, _evaluation=evaluation)

    def __reduce__(self) -> tuple[type[Decision], tuple[Any, ...]]:
        return Decision, (self.policy, self.inventory, self.model, self._evaluation.request)

    def __repr__(self) -> str:
        return f"<Decision for {self.model.name}: {self.plan or 'nothing is eligible'}>"

    @lazy
    def id(self) -> str:
        """Return a hash of the policy, inventory, model facts and request, without file locations."""
        request = self._evaluation.request if self.policy._evaluator.first_edition else stored_request(self)
        parts = [self.policy.digest, self.inventory._digest, self.model._digest]
        return digest([*parts, to_plain(request, sparse=True)])[:16]

    @lazy
    def fallbacks(self) -> tuple[Plan, ...]:
        """Return the plans of the ranked candidates behind the winner, in order."""
        return tuple(self._evaluation.planner(candidate).plan for candidate in self._evaluation.to_try[1:])

    @lazy
    def candidates(self) -> tuple[Standing, ...]:
        """Return the ranked candidates, then the removed ones, each with the rule that put it there."""
        from .standings import standings

        return standings(self._evaluation)

    @lazy
    def warnings(self) -> tuple[str, ...]:
        """Return what a person should know about the decision, though it did not stop it."""
        from .warnings import warnings

        return tuple(dict.fromkeys(warnings(self._evaluation)))

    @lazy
    def trace(self) -> tuple[Step, ...]:
        """Return what each rule made of each candidate, and which rule set each option."""
        from .trace import trace

        return tuple(trace(self._evaluation))

    def explain(self, *, full: bool = False, why_not: str | None = None, warnings: bool = True) -> str:
        """Return the ranking with its reasons, the plan's options and the warnings, as text.

        Args:
            full: Add what each rule made of each candidate.
            why_not: Say instead why this EP did not win.
            warnings: Whether to end with the warnings.
        """
        from .explain import Explanation

        explanation = Explanation(self._evaluation, self.candidates, self.trace)
        if why_not is not None:
            return explanation.why_not(why_not)
        return explanation.whole(full=full, warnings=self.warnings if warnings else ())

    def to_dict(self) -> dict[str, Any]:
        """Return what `ortpolicy decide --json` prints."""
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


def ruleset_of(policy: Policy) -> Ruleset:
    return policy._ruleset


def context_of(policy: Policy) -> ContextValues:
    """Return what every caller passes, unless it says otherwise."""
    return policy._context


def evaluator_of(policy: Policy) -> Evaluator:
    return policy._evaluator


def evaluation_of(decision: Decision) -> Evaluation:
    return decision._evaluation


def stored_request(decision: Decision) -> Request:
    """Return the request as a record holds it, without its secrets."""
    return redact_request(decision._evaluation.request, decision.policy._ruleset)
