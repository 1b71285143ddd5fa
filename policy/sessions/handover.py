"""The winner is made ready here for a program that builds the session itself."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from ..building.compiled import CompiledModel
from ..building.plans import why_not_compiled
from ..building.subfolders import for_role
from ..engine.candidates import Candidate
from ..engine.catalog import CPU_EP
from ..engine.plan import Plan
from ..engine.policy import Decision, evaluation_of
from ..models.integrity import verify
from ..ort.library import brief, require
from ..ort.options import session_arguments
from ..ort.recorder import PLAIN
from ..ort.session import PlanError
from .attempts import absent_files, why_unusable
from .outcomes import ApplyError, Attempt
from .placement import in_its_folders


def ready_plan(decision: Decision) -> Plan:
    """Return the winner's plan, with a cache that belongs to the files as they are."""
    if decision.plan is None:
        raise ApplyError(decision)
    winner = evaluation_of(decision).ranked[0]
    if decision.plan.cache_dir is not None and not absent_files(decision.plan):
        verify(winner.variant)
    return with_folders(decision, winner)


def with_folders(decision: Decision, candidate: Candidate) -> Plan:
    """Return a candidate's plan with its cache folders made, or without the cache if they cannot be."""
    plan = evaluation_of(decision).planner(candidate).plan
    try:
        return in_its_folders(decision, plan)
    except OSError:
        return evaluation_of(decision).planner(candidate, cache=False).plan


def arguments_for(decision: Decision, index: int) -> dict[str, Any]:
    """Return the arguments of `InferenceSession` for the winner's file of that index."""
    require()  # The absence of ONNX Runtime is the caller's mistake, not the plan's failure.
    assert decision.plan is not None
    if why := why_unusable(decision, decision.plan):
        raise ApplyError(decision, [Attempt(decision.plan, "skipped", why)])
    plan = ready_plan(decision)
    file = plan.files[index]
    plan, path = for_role(plan, file), file.path
    if plan.compile and plan.ep != CPU_EP and not why_not_compiled(file, PLAIN):
        with suppress(PlanError):  # The program then loads the source.
            compiled = CompiledModel(plan, file)
            compiled.ensure()
            path = compiled.path
    try:
        return session_arguments(plan, path)
    except Exception as error:
        raise ApplyError(decision, [Attempt(plan, "failed", brief(error))]) from error
