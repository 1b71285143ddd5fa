"""This module builds the sessions of one plan: all of them, each verified, or none."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from ..engine.catalog import CPU_EP
from ..engine.model import InMemory
from ..engine.plan import Plan, PlanFile, prepares
from ..ort.recorder import PLAIN, Setup
from ..ort.session import Observation, PlanError, open_session

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

DEFAULT_ROLE = "default"  # This is the role of a variant's only file.


class Built(NamedTuple):
    sessions: Mapping[str, InferenceSession]
    observed: Observation
    notes: tuple[str, ...]


def build(plan: Plan, setup: Setup = PLAIN) -> Built:
    """Build and check a session for each of the plan's files. Raises PlanError."""
    sessions, observed = {}, Observation()
    notes: list[str] = []
    for file in plan.files:
        own = plan
        if plan.cache_dir is not None:
            from .subfolders import for_role

            own = for_role(plan, file)
        try:
            session, seen = _open(own, file, setup, notes)
        except PlanError as error:
            raise error.about(file.role) from error.__cause__
        sessions[file.role or DEFAULT_ROLE] = session
        observed += seen
    if not observed.nodes and plan.ep != CPU_EP:
        notes.append("ONNX Runtime does not say which EP took the nodes, as for any `.ort` file")
    return Built(sessions, observed, tuple(notes))


def _open(plan: Plan, file: PlanFile, setup: Setup, notes: list[str]) -> tuple[InferenceSession, Observation]:
    if prepares(plan) is not False:
        from .prepared import open_on_cpu

        return open_on_cpu(plan, file, setup, notes)
    compiled = _from_cache(plan, file, setup, notes) if plan.compile and plan.ep != CPU_EP else None
    return compiled or open_session(plan, file.path, setup)


def why_not_compiled(file: PlanFile, setup: Setup) -> str | None:
    if isinstance(file.path, InMemory):
        return "compiling would write the weights of a model that was given as bytes"
    if setup.digest is None:
        return "what `configure` sets cannot be part of a cache key"
    return None


def _from_cache(
    plan: Plan, file: PlanFile, setup: Setup, notes: list[str]
) -> tuple[InferenceSession, Observation] | None:
    """Build a session on the compiled model. Whatever goes wrong here costs speed, never the session."""
    from .compiled import CompiledModel

    if why := why_not_compiled(file, setup):
        notes.append(f"loaded from source, since {why}")
        return None
    try:
        compiled = CompiledModel(plan, file, setup)
        if not compiled.ensure():
            try:
                opened = open_session(plan, compiled.path, setup, compiled=True)
            except PlanError as error:
                notes.append(f"the compiled model did not load: {error}")
                compiled.ensure(again=True)
            else:
                notes.append(f"reused {compiled.path}")
                return opened
        opened = open_session(plan, compiled.path, setup, compiled=True)
    except PlanError as error:
        notes.append(f"loaded from source, since compiling failed: {error}")
        return None
    notes.append(f"compiled {compiled.path}")
    return opened
