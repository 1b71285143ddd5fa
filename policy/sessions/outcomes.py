"""These values say what came of trying plans."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field, replace
from typing import Any, Literal, NamedTuple

from ..engine.errors import Error
from ..engine.immutable import immutable
from ..engine.plain import ReadOnlyDict, to_plain
from ..engine.plan import Plan
from ..engine.policy import Decision, evaluation_of
from ..engine.redaction import redact_text
from ..engine.text import printable, some
from ..engine.warnings import alarms
from ..ort.library import brief


@immutable
class Attempt:
    """Says what came of one plan.

    Attributes:
        plan: The plan that was tried or skipped.
        outcome: `skipped` if this process could not use it. A plan that a guard left has `failed`.
        error: Why it was skipped or failed, with ONNX Runtime's own cause.
        providers: The EPs that its sessions held.
        nodes: How many nodes each EP took, over all its sessions.
        seconds: How long it took to probe and build.
        notes: What the probe, the cache and the guard did or could not do.
        warnings: What is amiss with its sessions, though they are in use.
        unchecked: Why its guard compares nothing, if that is so.
        cpu_operators: How many nodes of each operator its EPs left to the CPU EP, the commonest first.
    """

    plan: Plan
    outcome: Literal["applied", "failed", "skipped"]
    error: str | None = None
    providers: tuple[str, ...] = ()
    nodes: Mapping[str, int] = field(default_factory=dict)
    seconds: float = 0
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    unchecked: str | None = None
    cpu_operators: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        vars(self).update(
            nodes=ReadOnlyDict(self.nodes),
            cpu_operators=ReadOnlyDict(self.cpu_operators),
            error=self.error and redact_text(self.error, self.plan),
        )

    def __str__(self) -> str:
        return printable(": ".join(filter(None, [f"{self.outcome} {self.plan}", self.error])))

    def to_dict(self) -> dict[str, Any]:
        plan = self.plan
        where = {"ep": plan.ep, "device": plan.device, "variant": plan.variant, "backend": plan.backend}
        return {"plan_id": plan.id, **where, **to_plain(self, without={"plan"})}


class RunFailure(NamedTuple):
    """Says why a plan is left, without the tensors. It is `wrong` if it gave a wrong answer, not none."""

    message: str
    wrong: bool = False
    call: int | None = None
    output: str | None = None
    error: float | None = None
    tolerance: float | None = None
    shapes: Mapping[str, tuple[int, ...]] = {}  # These are the inputs'.
    served: int | None = None  # This many answers went out since the last one that was checked.

    @classmethod
    def of(cls, error: Exception, shapes: Iterable[tuple[str, tuple[int, ...]]] = ()) -> RunFailure:
        return cls(f"a run failed: {brief(error)}", shapes=dict(shapes))


class ApplyError(Error):
    """Nothing is eligible, or every plan failed, at the start or later under a guard.

    Attributes:
        decision: The decision that was applied.
        attempts: Every plan that was tried or skipped. There is none if nothing is eligible.
    """

    def __init__(self, decision: Decision, attempts: Sequence[Attempt] = ()) -> None:
        super().__init__(decision, attempts)
        self.decision, self.attempts = decision, tuple(attempts)

    def __str__(self) -> str:
        if not self.attempts:
            return self.decision.explain()
        head = printable(f"no plan for {self.decision.model.name} gave a session")
        return "\n".join([head, *(f"  {attempt}" for attempt in self.attempts)])

    def to_dict(self) -> dict[str, Any]:
        """Return what `ortpolicy apply --json` prints: the same as for `Applied`, with no plan."""
        return report(self.decision, None, self.attempts, bool(self.attempts))


def as_unchecked(attempt: Attempt, why: str) -> Attempt:
    return replace(attempt, notes=(*attempt.notes, f"not compared: {why}"), unchecked=why)


def describe_operators(operators: Mapping[str, int], most: int = 6) -> str:
    """List operators with their numbers of nodes, as in `12 Gather, 1 Shape`."""
    return some([f"{count:,} {name}" for name, count in operators.items()], most=most)


def setback_of(attempt: Attempt) -> str:
    """Say in a clause that a plan failed or was skipped."""
    verb = "was skipped" if attempt.outcome == "skipped" else "failed"
    return printable(f"{attempt.plan}, {verb}: {attempt.error}")


def warnings_about(decision: Decision, attempts: Sequence[Attempt]) -> tuple[str, ...]:
    """List the plans that were passed over, what is amiss with the one in use, and the decision's alarms."""
    tried = [each for position, each in enumerate(attempts) if not position or each.outcome != "skipped"]
    own = [
        text
        for each in tried
        for text in (each.warnings if each.outcome == "applied" else [setback_of(each)])
    ]
    return tuple(dict.fromkeys([*own, *alarms(evaluation_of(decision))]))


def report(
    decision: Decision, plan: Plan | None, attempts: Sequence[Attempt], degraded: bool
) -> dict[str, Any]:
    return {
        "version": 1,
        "kind": "applied",
        "decision_id": decision.id,
        "plan": plan and plan.to_dict(),
        "degraded": degraded,
        "attempts": [attempt.to_dict() for attempt in attempts],
        "warnings": list(decision.warnings),
    }
