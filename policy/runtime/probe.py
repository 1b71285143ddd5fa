"""`probe`: building and running a plan in a child process before the service depends on it."""

from __future__ import annotations

from typing import Any

from ..engine.catalog import CPU_EP
from ..engine.plan import Plan
from ..storage.cache import recall, remember
from .child import in_child
from .inputs import InputsError, made_up_inputs
from .library import brief, ort
from .sessions import build
from .verification import PlanError


def probe(plan: Plan, timeout: float, versions: Any) -> tuple[str, ...]:
    """Notes on the pass, which is remembered for this plan and these versions. Raises PlanError."""
    key = ("probe", plan.id, versions)
    if (note := recall(*key)) is not None:
        return (f"{note}, on an earlier start",)
    try:
        note, done = in_child(_try, plan, timeout=timeout)
    except PlanError as error:
        raise PlanError(f"probe: {error}", error.observed) from error
    remember(note, *key)
    return (note, *(f"the probe {each}" for each in done if each.startswith("compiled")))


def _try(plan: Plan) -> tuple[str, tuple[str, ...]]:
    note, built = "passed its probe", build(plan)
    for file, session in zip(plan.files, built.sessions.values(), strict=True):
        try:
            inputs = made_up_inputs(session, {})
        except InputsError as error:
            note = f"passed its probe without a run: {error}"
            continue
        try:
            session.run(None, inputs)
        except Exception as error:
            if not _cpu_refuses(file.path, inputs):
                raise PlanError(f"the first run failed: {brief(error)}") from error
            note = "passed its probe without a run: the model refuses made-up inputs, on the CPU EP too"
    return note, built.notes


def _cpu_refuses(path: str, inputs: dict[str, Any]) -> bool:
    """Whether the inputs are to blame, not the plan."""
    session = None
    try:
        session = ort().InferenceSession(path, providers=[CPU_EP])
        session.run(None, inputs)
    except Exception:  # noqa: BLE001 (ONNX Runtime's exceptions have no common base)
        return session is not None  # a compiled model does not load there, which proves nothing
    return False
