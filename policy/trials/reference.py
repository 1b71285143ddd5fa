"""A plan's answers are held against its reference, which is the same files on the CPU EP."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from ..building.plans import DEFAULT_ROLE
from ..engine.catalog import CPU_EP
from ..engine.kinds import Version, show_size
from ..engine.model import Variant
from ..engine.plan import Plan, Provider
from ..ort.library import version
from ..ort.options import writing_nothing
from ..ort.recorder import Setup
from ..ort.session import PlanError, open_session
from ..storage.limits import free_memory
from .verdict import RANDOM

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

_UNSATURATED = "session.x64quantprecision"  # Without it, int8 overflows on an x86 CPU that lacks VNNI.
_RANDOM_OPS = frozenset(
    {"bernoulli", "multinomial", "randomnormal", "randomnormallike", "randomuniform", "randomuniformlike"}
)


def reference_plan(plan: Plan) -> Plan:
    """Return the plan's files on the CPU EP, with the settings that bear on what they compute."""
    config = {
        key: value
        for key, value in plan.config.items()
        if not key.startswith("ep.") and key != "session.disable_cpu_ep_fallback"
    }
    if plan.ep != CPU_EP:
        config[_UNSATURATED] = "1"
    cpu = Provider(CPU_EP, ("cpu",), {}, CPU_EP)
    session = writing_nothing(plan).session
    return Plan(CPU_EP, "cpu", plan.variant, None, (cpu,), plan.files, plan.model_digest, session, config)


def unoptimised(plan: Plan) -> Plan:
    return replace(plan, session={**plan.session, "graph_optimization_level": "ORT_DISABLE_ALL"})


def why_no_reference(plan: Plan, variant: Variant) -> str | None:
    """Return why no reference can judge the plan's answers, if that shows without building one."""
    if any(op.lower() in _RANDOM_OPS for op in variant.ops or ()):
        return RANDOM
    if variant.compiled:
        return "the CPU EP cannot load a compiled model"
    if variant.no_zero_point and plan.ep != CPU_EP and Version(version()) < Version("1.30"):
        return "before ONNX Runtime 1.30, the reference may overflow or crash on weights with no zero point"
    if plan.ep == CPU_EP and plan.config.get(_UNSATURATED) == "1":
        return "without graph optimisations, the reference's own int8 arithmetic may overflow"
    return None


def why_no_room(variant: Variant) -> str | None:
    """Return why a reference must not be built beside the program now, if it must not."""
    needed, free = max(variant.size or 0, variant.memory or 0), free_memory()
    if 2 * needed <= free:
        return None
    return f"the reference would take {show_size(needed)}, and only {show_size(free)} of memory is free"


def open_reference(plan: Plan, role: str, setup: Setup, *, one_thread: bool = False) -> InferenceSession:
    """Build the reference of one role. The CPU EP's own is built without graph optimisations.

    Raises:
        PlanError: The CPU EP cannot load the model.
    """
    (file,) = (file for file in plan.files if (file.role or DEFAULT_ROLE) == role)
    reference = reference_plan(unoptimised(plan) if plan.ep == CPU_EP else plan)
    threads = {"intra_op_num_threads": 1, "execution_mode": "ORT_SEQUENTIAL"} if one_thread else {}
    reference = replace(
        reference,
        session={**reference.session, **threads},
        config={**reference.config, "session.intra_op.allow_spinning": "0"},  # The cores are the program's.
    )
    try:
        return open_session(reference, file.path, setup, quiet=True)[0]
    except PlanError as error:
        raise error.about("the CPU EP cannot load the model") from error.__cause__
