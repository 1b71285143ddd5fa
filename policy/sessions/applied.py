"""`apply` returns an `Applied`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..engine.plain import ReadOnlyDict
from ..engine.plan import Plan
from ..engine.policy import Decision
from ..ort.options import memory_info
from .moving import Mover
from .outcomes import Attempt, report, warnings_about
from .usage import Usage

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, OrtMemoryInfo


class Applied:
    """Holds verified sessions, and says how they came about. When they move, it follows."""

    def __init__(self, mover: Mover, sessions: Mapping[str, InferenceSession]) -> None:
        self._mover, self._sessions = mover, ReadOnlyDict(sessions)

    def __repr__(self) -> str:
        return f"<Applied {self.decision.model.name} on {self.plan}>"

    @property
    def decision(self) -> Decision:
        """This is the decision that was applied."""
        return self._mover.attempts.decision

    @property
    def plan(self) -> Plan:
        """This is the plan that the sessions now run on."""
        return self._mover.placement.plan

    @property
    def sessions(self) -> Mapping[str, InferenceSession]:
        """There is one session for each role. A model without roles has the one role `default`."""
        return self._sessions

    @property
    def session(self) -> InferenceSession:
        """This is the only session, or the first of several."""
        return next(iter(self._sessions.values()))

    @property
    def attempts(self) -> tuple[Attempt, ...]:
        """These are all the plans that were tried or skipped, in order."""
        return tuple(self._mover.attempts.latest)

    @property
    def degraded(self) -> bool:
        """It is true if the plan is another than the decision's winner."""
        return self._mover.degraded

    @property
    def warnings(self) -> tuple[str, ...]:
        """These say why the sessions are not where they should be. A healthy start has none."""
        return warnings_about(self.decision, self.attempts)

    @property
    def usage(self) -> Mapping[str, Usage]:
        """This is what each role has cost on the plan in use.

        With an audit folder, the sessions of equal decisions in one process share their figures.
        """
        return {role: meter.usage() for role, meter in self._mover.meters.items()}

    @property
    def memory_info(self) -> OrtMemoryInfo | None:
        """This describes the device's own memory, for IO binding. It is None if the EP offers none."""
        return memory_info(self.plan.providers[0], "DEFAULT")

    @property
    def host_memory_info(self) -> OrtMemoryInfo | None:
        """This is the same for memory that both the device and the CPU can reach."""
        return memory_info(self.plan.providers[0], "HOST_ACCESSIBLE")

    def to_dict(self) -> dict[str, Any]:
        """Return what `ortpolicy apply --json` prints."""
        return report(self.decision, self.plan, self.attempts, self.degraded)
