"""Child processes make these calls, each on a trial of one plan: they run it on a workload, and time it.

A variant with sub-models runs each of them once, and that counts as one run. The parent judges the answers,
since comparing would disturb the heap that is being measured.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

from ..engine.errors import InputError, bad_input
from ..engine.plan import Plan
from ..ort.library import require
from ..ort.options import ep_devices
from ..trials.child import give_way
from ..trials.compare import Agreement, compare, is_telling, worst
from ..trials.inputs import BadFeedError
from ..trials.samples import split
from ..trials.trial import RunError, Trial, outputs_of, run_session
from ..trials.verdict import Outputs
from .workload import Inputs, MadeUpInputs, Sessions, joined

_FEWEST_RUNS, _MOST_RUNS = 3, 10_000
_TIME_SLICES = 10  # Between them, the other measurements of a round have the machine.
_MOST_WARM_UPS, _GROWTH = 3, 1.02
_IDLE_CHECK_SECONDS, _MOST_IDLE_CHECKS = 0.005, 40
_REBUILDS = 2  # The first may prepare the model, which a program pays for only once.
_HOW = "describe the inputs with `--shape` and `--value`, or give real ones with `--inputs`"


class Answers(NamedTuple):
    """Holds two answers to the same inputs. An EP that replays a graph may go wrong only after the first."""

    first: Outputs
    last: Outputs


@dataclass(frozen=True)
class Reference:
    """Holds what the first variant was given on the CPU EP, and what it answered.

    Attributes:
        stored: How far the answers are from the outputs that the samples hold.
        seconds: How long it takes to run all the inputs once.
        tensors: The inputs and outputs that are plain arrays, which a sample can hold.
        guessed: The inputs of which a free dimension was made 1, with their shapes.
    """

    inputs: Sequence[Inputs]
    answers: Sequence[Answers]
    stored: Agreement
    seconds: float
    tensors: frozenset[str]
    guessed: Mapping[str, tuple[int, ...]]
    peak_memory: int


@dataclass(frozen=True)
class Timing:
    """Times are in seconds. `latency` and `cpu` are those of one run, averaged over the inputs by weight."""

    creation: float
    latency: float
    cpu: float  # The whole process counts, through the pause after the run.
    latencies: tuple[float, ...]
    peak_memory: int
    node_share: float | None


class _Seconds(NamedTuple):
    wall: float
    cpu: float


def run_reference(plan: Plan, given: Sequence[Inputs] | MadeUpInputs) -> Reference | InputError:
    """Run each set of inputs twice. Return an InputError if they are to blame, and else raise PlanError."""
    sessions, file = Trial(plan).built.sessions, None
    inputs, firsts, stored = [], [], []
    try:
        for each in [given.make(plan, sessions)] if isinstance(given, MadeUpInputs) else given:
            file = each.file
            taken, outputs = _without_outputs(sessions, each) if file else (each, {})
            inputs.append(taken)
            firsts.append(_reference_answer(sessions, taken))
            stored.append(compare(firsts[-1], outputs))
    except BadFeedError as error:
        how = _HOW if isinstance(given, MadeUpInputs) else None
        return bad_input(str(error), error.help or how, file=file)
    if not any(is_telling(output) for outputs in firsts for output in outputs.values()):
        return bad_input("on the CPU EP the inputs give no output but NaN, infinity or empty arrays", _HOW)
    started = time.perf_counter()
    answers = [Answers(first, _answer(sessions, each)) for first, each in zip(firsts, inputs, strict=True)]
    seconds = time.perf_counter() - started
    types = {
        role: {w.name: w.type for w in (*s.get_inputs(), *s.get_outputs())} for role, s in sessions.items()
    }
    tensors = frozenset(name for name, type in joined(sessions, types).items() if type.startswith("tensor("))
    guessed = dict(given.guessed(sessions)) if isinstance(given, MadeUpInputs) else {}
    return Reference(inputs, answers, worst(stored), seconds, tensors, guessed, peak_memory())


def _without_outputs(sessions: Sessions, sample: Inputs) -> tuple[Inputs, Outputs]:
    """Part a file's inputs from the expected outputs that it may hold beside them."""
    parts = split(sessions, sample.values)
    inputs = joined(sessions, {role: part.inputs for role, part in parts.items()})
    outputs = joined(sessions, {role: part.outputs for role, part in parts.items()})
    return sample._replace(values=inputs), outputs


def _reference_answer(sessions: Sessions, inputs: Inputs) -> Outputs:
    try:
        return _answer(sessions, inputs)
    except RunError as error:
        tried = ", ".join(f"{name} {list(shape)}" for name, shape in inputs.shapes.items())
        raise BadFeedError(f"the model refuses the inputs on the CPU EP ({tried}): {error}") from None


def answer_twice(plan: Plan, inputs: Sequence[Inputs]) -> list[Answers]:
    """Run each set of inputs twice. Raises as `time_plan` does."""
    sessions = Trial(plan).built.sessions
    return [Answers(_answer(sessions, each), _answer(sessions, each)) for each in inputs]


def time_plan(
    plan: Plan, inputs: Sequence[Inputs], seconds: float, pause: float, builds: float
) -> tuple[Timing, list[Answers]]:
    """Build as a real start does, warm up, and run for about that long. The rest is as in `Workload`.

    Raises:
        BadFeedError: The plan's variant takes other inputs.
        RunError: Its sessions did not run.
        PlanError: It gave no sessions.
    """
    require()  # Loading libraries is no part of creating a session.
    for provider in plan.providers:
        ep_devices(provider)
    started = time.perf_counter()
    built = Trial(plan, may_prepare=True).built
    creation = time.perf_counter() - started

    firsts = [_answer(built.sessions, each) for each in inputs]
    runs = [partial(_run, built.sessions, each.feeds(built.sessions)) for each in inputs]
    _warm_up(runs)
    timed = _time_in_slices(runs, seconds, pause)
    memory, share = peak_memory(), built.observed.share(plan)
    answers = [Answers(one, _answer(built.sessions, each)) for one, each in zip(firsts, inputs, strict=True)]

    medians = [median(run.wall for run in each) for each in timed]
    added = added_cpu = 0.0
    if builds:
        del built, runs  # A device may have no room for two sessions.
        rebuild = min(_time_rebuild(plan, inputs[0]) for _ in range(_REBUILDS))
        added, added_cpu = (builds * max(0, each - medians[0]) for each in rebuild)
    weights = [each.weight for each in inputs]
    latency = added + fmean(medians, weights)
    cpu = added_cpu + fmean([fmean(run.cpu for run in each) for each in timed], weights)
    latencies = tuple(added + run.wall for each in timed for run in each)
    return Timing(creation, latency, cpu, latencies, memory, share), answers


def _answer(sessions: Sessions, inputs: Inputs) -> Outputs:
    feeds = inputs.feeds(sessions)
    return joined(sessions, {role: outputs_of(session, feeds[role]) for role, session in sessions.items()})


def _run(sessions: Sessions, feeds: Mapping[str, Mapping[str, Any]]) -> None:
    """Keep no output: it would pin the heap, and so hide the page faults that a program pays for."""
    for role, session in sessions.items():
        run_session(session, feeds[role])


def _time(call: Callable[[], None], pause: float = 0) -> _Seconds:
    cpu, started = time.process_time(), time.perf_counter()
    call()
    wall = time.perf_counter() - started
    if pause:
        time.sleep(pause)
    return _Seconds(wall, time.process_time() - cpu)


def _time_rebuild(plan: Plan, inputs: Inputs) -> _Seconds:
    """Time a new session with its first run, which is slower than the rest."""

    def rebuild() -> None:
        sessions = Trial(plan, may_prepare=True).built.sessions
        _run(sessions, inputs.feeds(sessions))

    give_way()
    return _time(rebuild)


def _warm_up(runs: Sequence[Callable[[], None]]) -> None:
    """Run while the memory grows. An arena does so for a few runs, and only then shows what it saves."""
    for _ in range(_MOST_WARM_UPS):
        before = peak_memory()
        for run in runs:
            run()
        if peak_memory() < _GROWTH * before:
            return


def _time_in_slices(runs: Sequence[Callable[[], None]], seconds: float, pause: float) -> list[list[_Seconds]]:
    """Make the runs in turn, and return the times of each."""
    timed: list[list[_Seconds]] = [[] for _ in runs]
    spent = slice_ends = 0.0
    for count, (run, own) in enumerate(cycle(zip(runs, timed, strict=True)), 1):
        if spent >= slice_ends:
            _wait_until_idle()
            give_way()
            slice_ends = spent + seconds / _TIME_SLICES
        own.append(_time(run, pause))
        spent += own[-1].wall + pause
        enough = count >= _MOST_RUNS or (count >= _FEWEST_RUNS and spent >= seconds)
        if enough and own is timed[-1]:
            break
    return timed


def _wait_until_idle() -> None:
    """Threads that still spin would take their time from the next slice, which is another's."""
    for _ in range(_MOST_IDLE_CHECKS):
        if _time(lambda: None, _IDLE_CHECK_SECONDS).cpu < _IDLE_CHECK_SECONDS / 5:
            return


def peak_memory() -> int:
    """Return the most that this process has held, in bytes. A device's own memory is not in it."""
    if sys.platform == "win32":
        import psutil

        peak = int(psutil.Process().memory_info().peak_wset)
    elif sys.platform == "linux":  # There, `getrusage` starts from the parent's peak.
        peak = int(Path("/proc/self/status").read_bytes().partition(b"VmHWM:")[2].split()[0]) * 1024
    else:
        import resource

        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak
