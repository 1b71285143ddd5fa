"""What `tune` runs in a child process: the reference, and one round of one plan.

A variant with sub-models runs each of them once, on inputs of its own, and that counts as one run.
"""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..engine.errors import suggest
from ..engine.plan import Plan
from ..engine.settings import FREE_DIMENSIONS
from .agreement import Agreement, arrays, compare, is_telling, worst
from .arguments import ep_devices
from .inputs import InputsError, fitted, made_up_inputs
from .library import brief, ort
from .sessions import build
from .verification import PlanError

Sessions = Mapping[str, Any]  # by role
Feeds = Mapping[str, Mapping[str, Any]]  # by role, then by input

_FEWEST_RUNS, _MOST_RUNS = 3, 1000
_VOCABULARIES = (30_000, 1_000, 16, None)  # the CPU EP checks an index, so the first that it takes is safe


class RunError(PlanError):
    """The sessions were built, and did not run."""


@dataclass(frozen=True)
class Reference:
    feeds: Feeds
    outputs: Mapping[str, Any]
    spread: float  # the error between two of its own runs, as of a model that draws random numbers
    seconds: float  # of one run
    unset: tuple[str, ...] = ()  # the free dimensions that were made 1


@dataclass(frozen=True)
class Round:
    creation: float  # seconds, like `latencies`
    latencies: tuple[float, ...]
    peak_memory: int
    node_share: float
    agreement: Agreement


def run_reference(plan: Plan, given: Mapping[str, Any] | None, dimensions: Mapping[str, int]) -> Reference:
    """The outputs for the `given` arrays, or else for made-up ones. Raises InputsError and PlanError."""
    sessions = build(plan).sessions
    unset = () if given is not None else _unset_dimensions(plan, sessions, dimensions)
    try:
        feeds = _made_up(sessions, dimensions) if given is None else _given(sessions, given)
        outputs = _outputs(sessions, feeds)
        started = time.perf_counter()
        spread = compare(_outputs(sessions, feeds), outputs)
        seconds = time.perf_counter() - started
    except RunError as error:
        raise InputsError(f"the model refuses the inputs on the CPU EP: {error}") from None
    if not any(map(is_telling, outputs.values())):
        raise InputsError("on the CPU EP the inputs give no output but NaN, infinity or empty arrays")
    if spread.flaw:
        raise InputsError(f"the model disagrees with itself from run to run: {spread.flaw}")
    return Reference(feeds, outputs, spread.error, seconds, unset)


def run_round(plan: Plan, reference: Reference, seconds: float) -> Round:
    """Build, warm up, and run for about that long. Raises InputsError, RunError and PlanError."""
    ort()
    for provider in plan.providers:
        ep_devices(provider)  # loading libraries is no part of creating a session
    started = time.perf_counter()
    sessions, observed, _ = build(plan)
    creation = time.perf_counter() - started

    feeds = {role: fitted(session, reference.feeds[role], convert=True) for role, session in sessions.items()}
    first = _outputs(sessions, feeds)
    latencies: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(latencies) < _FEWEST_RUNS or (time.perf_counter() < deadline and len(latencies) < _MOST_RUNS):
        started = time.perf_counter()
        _run(sessions, feeds)
        latencies.append(time.perf_counter() - started)
    peak_memory = _peak_memory()
    # The last run too: an EP that replays a captured graph may go wrong only after its first.
    agreement = worst(compare(each, reference.outputs) for each in (first, _outputs(sessions, feeds)))
    return Round(creation, tuple(latencies), peak_memory, observed.share(plan), agreement)


def _run(sessions: Sessions, feeds: Feeds) -> list[list[Any]]:
    try:
        return [session.run(None, feeds[role]) for role, session in sessions.items()]
    except Exception as error:
        raise RunError(brief(error)) from error


def _outputs(sessions: Sessions, feeds: Feeds) -> dict[str, Any]:
    outputs: dict[str, Any] = {}
    for (role, session), values in zip(sessions.items(), _run(sessions, feeds), strict=True):
        for wire, value in zip(session.get_outputs(), values, strict=True):
            outputs.update(arrays(f"{role}/{wire.name}" if len(sessions) > 1 else wire.name, value))
    return outputs


def _given(sessions: Sessions, given: Mapping[str, Any]) -> Feeds:
    """An array named `role/input` is for one sub-model, and one named `input` for all that have it."""
    wires = [(role, wire.name) for role, session in sessions.items() for wire in session.get_inputs()]
    names = [name for _, name in wires]
    for name in given.keys() - {*names, *map("/".join, wires)}:
        unnamed = re.fullmatch(r"arr_\d+", name) and names
        help = f"name each array: `numpy.savez(file, {names[0]}=...)`" if unnamed else suggest(name, names)
        raise InputsError(f"the model has no input `{name}`", help)
    own = {
        role: {name.removeprefix(f"{role}/"): given[name] for name in given if "/" in name}
        for role in sessions
    }
    return {role: fitted(each, {**given, **own[role]}, convert=False) for role, each in sessions.items()}


def _made_up(sessions: Sessions, dimensions: Mapping[str, int]) -> Feeds:
    feeds = {}
    for role, session in sessions.items():
        for vocabulary in _VOCABULARIES:
            feeds[role] = made_up_inputs(session, dimensions, vocabulary)
            try:
                _run({role: session}, feeds)
            except RunError:
                continue
            break
    return feeds


def _unset_dimensions(plan: Plan, sessions: Sessions, dimensions: Mapping[str, int]) -> tuple[str, ...]:
    sizes = (size for session in sessions.values() for wire in session.get_inputs() for size in wire.shape)
    free = dict.fromkeys(size for size in sizes if isinstance(size, str))
    fixed = plan.session.get(FREE_DIMENSIONS, {})
    for name, size in dimensions.items():
        if fixed.get(name, size) != size:
            raise InputsError(
                f"the policy fixes the dimension `{name}` at {fixed[name]}", "leave out its `--dim`"
            )
        if name not in free and name not in fixed:
            help = suggest(name, free) or "none of its inputs has a named dimension"
            raise InputsError(f"the model has no free dimension `{name}`", help)
    return tuple(name for name in free if name not in dimensions)


def _peak_memory() -> int:
    """The most that this process has held, in bytes; a device's own memory is not in it."""
    if sys.platform == "win32":
        import psutil

        peak = int(psutil.Process().memory_info().peak_wset)
    elif sys.platform == "linux":  # there, `getrusage` starts from the parent's peak
        peak = int(Path("/proc/self/status").read_bytes().partition(b"VmHWM:")[2].split()[0]) * 1024
    else:
        import resource

        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak
