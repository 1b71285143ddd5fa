"""In a trial, a plan is built apart from any program, and each set of inputs gets a verdict."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..building.plans import DEFAULT_ROLE, build
from ..engine.plan import Plan
from ..ort.library import brief
from ..ort.options import writing_nothing
from ..ort.recorder import PLAIN, Setup
from ..ort.session import PlanError
from .compare import named_arrays
from .samples import Sample
from .verdict import Outputs, Verdict, judge

if TYPE_CHECKING:
    from onnxruntime import InferenceSession


class RunError(PlanError):
    """A session was built, and did not run."""


class Trial:
    """A trial holds the sessions of one plan. A plan may crash or hang, so trials belong in a child process.

    It prepares no model unless it `may_prepare`, which suits a process with a cache of its own.

    Raises:
        PlanError: The plan gave no sessions.
    """

    def __init__(self, plan: Plan, setup: Setup = PLAIN, *, may_prepare: bool = False) -> None:
        never_prepare = plan.never_prepare or not may_prepare
        self.built = build(replace(writing_nothing(plan), never_prepare=never_prepare), setup)

    def run(
        self,
        sample: Sample,
        tolerance: float,
        role: str = DEFAULT_ROLE,
        again: Callable[[], Outputs] | None = None,
    ) -> Verdict:
        """Run one session on the sample's inputs, and `judge` its answer by the sample's outputs."""
        try:
            answer = outputs_of(self.built.sessions[role], sample.inputs)
        except RunError as error:
            return Verdict("failed", str(error))
        if not sample.outputs:
            return Verdict("unknown", "there is nothing to compare with")
        return judge(answer, sample.outputs, tolerance, again)


def run_session(session: InferenceSession, inputs: Mapping[str, Any]) -> Sequence[Any]:
    """Return all outputs as ONNX Runtime gives them, or raise RunError."""
    try:
        outputs: Sequence[Any] = session.run(None, inputs)
    except Exception as error:  # ONNX Runtime's exceptions have no common base.
        raise RunError(brief(error)) from error
    return outputs


def outputs_of(session: InferenceSession, inputs: Mapping[str, Any]) -> Outputs:
    """Return all outputs in the form that `judge` takes, or raise RunError."""
    return named_arrays((wire.name for wire in session.get_outputs()), run_session(session, inputs))
