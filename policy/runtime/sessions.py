"""Building the sessions of one plan: all of them, each verified, or none."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..engine.plan import Plan, PlanFile
from .arguments import session_arguments
from .library import brief, ort
from .verification import Observation, PlanError, check, observe

DEFAULT_ROLE = "default"  # of a variant's only file


class Built(NamedTuple):
    sessions: Mapping[str, Any]  # by role
    observed: Observation
    notes: tuple[str, ...]


def build(plan: Plan) -> Built:
    """Raises PlanError."""
    sessions, observed = {}, Observation()
    notes: list[str] = []
    for file in plan.files:
        try:
            session, seen = _from_cache(plan, file, notes) or _open(plan, file.path, compiled=False)
        except PlanError as error:
            raise PlanError(f"{file.role}: {error}" if file.role else str(error), error.observed) from error
        sessions[file.role or DEFAULT_ROLE] = session
        observed += seen
    return Built(sessions, observed, tuple(notes))


def _from_cache(plan: Plan, file: PlanFile, notes: list[str]) -> tuple[Any, Observation] | None:
    """A session on the compiled model. Whatever goes wrong here costs speed, never the session."""
    if not plan.compile:
        return None
    from .compiled import CompiledModel

    try:
        compiled = CompiledModel(plan, file)
        if not compiled.ensure():
            try:
                opened = _open(plan, compiled.path, compiled=True)
            except PlanError as error:
                notes.append(f"the compiled model did not load: {error}")
                compiled.ensure(again=True)
            else:
                notes.append(f"reused {compiled.path}")
                return opened
        opened = _open(plan, compiled.path, compiled=True)
    except PlanError as error:
        notes.append(f"loaded from source, since compiling failed: {error}")
        return None
    notes.append(f"compiled {compiled.path}")
    return opened


def _open(plan: Plan, path: str, *, compiled: bool) -> tuple[Any, Observation]:
    constructor = ort().InferenceSession
    try:
        session = constructor(**session_arguments(plan, path))
        observed = observe(session)
    except Exception as error:
        raise PlanError(brief(error)) from error
    check(plan, observed, compiled=compiled)
    return session, observed
