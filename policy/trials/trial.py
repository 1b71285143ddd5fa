"""In a trial, a plan is built apart from any program, and each set of inputs gets a verdict."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ..building.plans import DEFAULT_ROLE, build
from ..engine.plan import Plan
from ..ort.library import brief
from ..ort.options import writing_nothing
from ..ort.recorder import PLAIN, Setup
from .compare import named_arrays
from .samples import Sample
from .verdict import Outputs, Verdict, judge

if TYPE_CHECKING:
    from onnxruntime import InferenceSession


class Trial:
    """Holds the sessions of one plan. A plan may crash or hang, so trials belong in a child process.

    Raises:
        PlanError: The plan gave no sessions.
    """

    def __init__(self, plan: Plan, tolerance: float, setup: Setup = PLAIN) -> None:
        self.built = build(writing_nothing(plan), setup)
        self.tolerance = tolerance

    def run(
        self, sample: Sample, role: str = DEFAULT_ROLE, again: Callable[[], Outputs] | None = None
    ) -> Verdict:
        """Run one session on the sample's inputs, and `judge` its answer by the sample's outputs."""
        try:
            answer = outputs_of(self.built.sessions[role], sample.inputs)
        except Exception as error:  # noqa: BLE001 (ONNX Runtime's exceptions have no common base.)
            return Verdict("failed", brief(error))
        if not sample.outputs:
            return Verdict("unknown", "there is nothing to compare with")
        return judge(answer, sample.outputs, self.tolerance, again)


def outputs_of(session: InferenceSession, inputs: Mapping[str, Any]) -> Outputs:
    return named_arrays((wire.name for wire in session.get_outputs()), session.run(None, inputs))
