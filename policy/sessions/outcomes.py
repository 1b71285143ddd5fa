"""What `apply` returns and raises."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ..engine.errors import Error
from ..engine.immutable import immutable
from ..engine.plain import ReadOnlyDict, to_plain
from ..engine.plan import Plan
from ..engine.policy import Decision, evaluation_of
from ..engine.text import printable
from ..engine.warnings import alarms
from ..ort.library import ort
from ..ort.options import ep_devices

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, OrtMemoryInfo


@immutable
class Attempt:
    """What came of one plan.

    Attributes:
        plan: The plan.
        outcome: `skipped` if this process could not use it. A plan that a guard left has `failed`.
        error: Why it was skipped or failed, with ONNX Runtime's own cause.
        providers: The EPs that its sessions held.
        nodes: How many nodes each EP took, over all its sessions.
        seconds: How long it took to probe and build.
        notes: What the probe, the cache and the guard did or could not do.
        warnings: What is amiss with its sessions, though they are in use.
    """

    plan: Plan
    outcome: Literal["applied", "failed", "skipped"]
    error: str | None = None
    providers: tuple[str, ...] = ()
    nodes: Mapping[str, int] = field(default_factory=dict)
    seconds: float = 0
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        vars(self)["nodes"] = ReadOnlyDict(self.nodes)

    def __str__(self) -> str:
        return printable(": ".join(filter(None, [f"{self.outcome} {self.plan}", self.error])))

    def to_dict(self) -> dict[str, Any]:
        plan = self.plan
        where = {"ep": plan.ep, "device": plan.device, "variant": plan.variant, "backend": plan.backend}
        return {"plan_id": plan.id, **where, **to_plain(self, without={"plan"})}


class RunFailure(NamedTuple):
    """What a guard saw, without the tensors. `wrong`: the plan gave a wrong answer, rather than none."""

    message: str
    wrong: bool = False
    call: int | None = None
    output: str | None = None
    error: float | None = None
    tolerance: float | None = None
    shapes: Mapping[str, tuple[int, ...]] = {}  # of the inputs


@immutable
class Applied:
    """Verified sessions, and how they came about. When a guard moves them, this follows.

    Attributes:
        decision: The decision that was applied.
        plan: The plan that the sessions run on.
        sessions: By role. A model without roles has the one role `default`.
        attempts: Every plan that was tried or skipped, in order.
        degraded: Whether the plan is another than the decision's winner.
    """

    decision: Decision
    plan: Plan
    sessions: Mapping[str, InferenceSession]
    attempts: tuple[Attempt, ...]
    degraded: bool

    def __post_init__(self) -> None:
        vars(self)["sessions"] = ReadOnlyDict(self.sessions)

    @property
    def warnings(self) -> tuple[str, ...]:
        """Why the sessions are not where they should be. Empty after a healthy start."""
        return warnings_about(self.decision, self.attempts)

    @property
    def session(self) -> InferenceSession:
        """The `InferenceSession`; of several, the first."""
        return next(iter(self.sessions.values()))

    @property
    def memory_info(self) -> OrtMemoryInfo | None:
        """The `OrtMemoryInfo` of the device's own memory, for IO binding; None if the EP offers none."""
        return self._memory(ort().OrtDeviceMemoryType.DEFAULT)

    @property
    def host_memory_info(self) -> OrtMemoryInfo | None:
        """The same for memory that both the device and the CPU can reach."""
        return self._memory(ort().OrtDeviceMemoryType.HOST_ACCESSIBLE)

    def to_dict(self) -> dict[str, Any]:
        """What `ortpolicy apply --json` prints."""
        return _report(self.decision, self.plan, self.attempts, self.degraded)

    def _memory(self, kind: Any) -> Any:
        return next((device.memory_info(kind) for device in ep_devices(self.plan.providers[0])), None)


class ApplyError(Error):
    """Nothing is eligible, or every plan failed, at the start or later under a guard.

    Attributes:
        decision: The decision.
        attempts: Every plan that was tried or skipped; none if nothing is eligible.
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
        """What `ortpolicy apply --json` prints: as for `Applied`, with no plan."""
        return _report(self.decision, None, self.attempts, bool(self.attempts))


def setback_of(attempt: Attempt) -> str:
    """A plan that failed or was skipped, as a clause."""
    verb = "was skipped" if attempt.outcome == "skipped" else "failed"
    return printable(f"{attempt.plan}, {verb}: {attempt.error}")


def warnings_about(decision: Decision, attempts: Sequence[Attempt]) -> tuple[str, ...]:
    """The plans that were passed over, what is amiss with the one in use, and the decision's own alarms."""
    tried = [each for position, each in enumerate(attempts) if not position or each.outcome != "skipped"]
    own = [
        text
        for each in tried
        for text in (each.warnings if each.outcome == "applied" else [setback_of(each)])
    ]
    return tuple(dict.fromkeys([*own, *alarms(evaluation_of(decision))]))


def _report(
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
