"""Times one plan, in a child process.

A variant with sub-models runs each of them once, on inputs of its own, and that counts as one run.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

from ..building.plans import Built, build
from ..engine.plan import Plan
from ..ort.library import brief, require
from ..ort.options import ep_devices, writing_nothing
from ..ort.session import PlanError
from ..trials.child import give_way
from ..trials.compare import arrays
from ..trials.inputs import fitted
from ..trials.verdict import Outputs

Sessions = Mapping[str, Any]  # by role
Feeds = Mapping[str, Mapping[str, Any]]  # by role, then by input

_FEWEST_RUNS, _MOST_RUNS = 3, 10_000
_TIME_SLICES = 10  # of a measurement, between which the others of its round have the machine
_MOST_WARM_UPS, _GROWTH = 3, 1.02  # after the first run, while the process's memory grows by this much
_IDLE_CHECK, _MOST_IDLE_CHECKS = 0.005, 40  # seconds, for which a process is watched to see whether it rests
_REBUILDS = 2  # the first of them may prepare the model, which a program pays for only once


class RunError(PlanError):
    """The sessions were built, and did not run."""


class Inputs(NamedTuple):
    """The inputs of one run, and how many of a program's runs they stand for."""

    feeds: Feeds
    weight: float = 1
    captured: bool = False  # they are given as the program gave them


class Pace(NamedTuple):
    """Says what a program does between its runs."""

    pause: float = 0  # seconds after each
    builds: float = 0  # how many sessions it builds for each


class Answers(NamedTuple):
    """The outputs for one set of inputs. An EP that replays a graph may go wrong only after its first run."""

    first: Outputs
    last: Outputs


@dataclass(frozen=True)
class Timing:
    """Times are in seconds. `latency` and `cpu` are of one run, averaged over the inputs by weight."""

    creation: float
    latency: float
    cpu: float  # of the whole process, the pause after the run included
    latencies: tuple[float, ...]
    peak_memory: int
    node_share: float | None


def time_plan(
    plan: Plan, inputs: Sequence[Inputs], seconds: float, pace: Pace
) -> tuple[Timing, list[Answers]]:
    """Build, warm up, and run for about that long. Raises BadFeedError, RunError and PlanError."""
    require()  # loading libraries is no part of creating a session
    for provider in plan.providers:
        ep_devices(provider)
    started = time.perf_counter()
    built = _start(plan)
    creation = time.perf_counter() - started

    timers = [_Timer(built.sessions, each) for each in inputs]
    _warm_up(timers)
    _run_in_slices(timers, seconds, pace.pause)
    memory, weights = peak_memory(), [each.weight for each in inputs]
    latency = fmean([median(timer.latencies) for timer in timers], weights)
    cpu = fmean([timer.cpu / len(timer.latencies) for timer in timers], weights)
    answers = [Answers(timer.first, timer.outputs()) for timer in timers]
    latencies, share = [each for timer in timers for each in timer.latencies], built.observed.share(plan)

    added = added_cpu = 0.0
    if pace.builds:
        usual = median(timers[0].latencies)
        del built, timers  # a device may have no room for two sessions
        wall, spent = min(_time_rebuild(plan, inputs[0]) for _ in range(_REBUILDS))
        added, added_cpu = (pace.builds * max(0, each - usual) for each in (wall, spent))
    every = tuple(each + added for each in latencies)
    return Timing(creation, latency + added, cpu + added_cpu, every, memory, share), answers


def answer_twice(plan: Plan, inputs: Sequence[Inputs]) -> list[Answers]:
    """Run each set of inputs twice. Raises as `time_plan` does."""
    sessions = sessions_of(plan)
    return [Answers(_Timer(sessions, each).first, _Timer(sessions, each).first) for each in inputs]


def sessions_of(plan: Plan) -> Sessions:
    return build(writing_nothing(plan)).sessions


def _start(plan: Plan) -> Built:
    """Build as a real start does, with a prepared model. This process has a private cache."""
    return build(replace(writing_nothing(plan), never_prepare=plan.never_prepare))


def _time_rebuild(plan: Plan, inputs: Inputs) -> tuple[float, float]:
    """Return the wall and CPU seconds of a new session and its first run, which is slower than the rest."""
    give_way()
    cpu, started = time.process_time(), time.perf_counter()
    run_all(_start(plan).sessions, inputs.feeds)
    return time.perf_counter() - started, time.process_time() - cpu


class _Timer:
    """Times the runs on one set of inputs. Making it does the first."""

    def __init__(self, sessions: Sessions, inputs: Inputs) -> None:
        self._sessions, self._feeds = sessions, inputs.feeds
        if not inputs.captured:  # an fp16 variant gets them in its own width
            self._feeds = {role: fitted(s, inputs.feeds[role], convert=True) for role, s in sessions.items()}
        self.run()
        self.first = self.outputs()
        self.latencies: list[float] = []
        self.cpu = 0.0

    def run(self) -> None:
        # Outputs that are kept pin the heap, which would hide the page faults that a program pays for.
        self._latest: list[list[Any]] = []
        self._latest = run_all(self._sessions, self._feeds)

    def time(self, pause: float) -> None:
        cpu, started = time.process_time(), time.perf_counter()
        self.run()
        self.latencies.append(time.perf_counter() - started)
        if pause:
            time.sleep(pause)
        self.cpu += time.process_time() - cpu

    def outputs(self) -> Outputs:
        return named_outputs(self._sessions, self._latest)


def _warm_up(timers: Sequence[_Timer]) -> None:
    """An arena grows in the first few runs of each shape, and only then shows what it saves."""
    for _ in range(_MOST_WARM_UPS):
        before = peak_memory()
        for timer in timers:
            timer.run()
        if peak_memory() < _GROWTH * before:
            return


def _run_in_slices(timers: Sequence[_Timer], seconds: float, pause: float) -> None:
    spent = slice_ends = 0.0
    for count, timer in enumerate(cycle(timers), 1):
        if spent >= slice_ends:
            _wait_until_idle()
            give_way()
            slice_ends = spent + seconds / _TIME_SLICES
        started = time.perf_counter()
        timer.time(pause)
        spent += time.perf_counter() - started
        enough = count >= _MOST_RUNS or (count >= _FEWEST_RUNS and spent >= seconds)
        if enough and timer is timers[-1]:
            return


def _wait_until_idle() -> None:
    """Threads that still spin would take their time from the next slice, which is another's."""
    for _ in range(_MOST_IDLE_CHECKS):
        cpu = time.process_time()
        time.sleep(_IDLE_CHECK)
        if time.process_time() - cpu < _IDLE_CHECK / 5:
            return


def run_all(sessions: Sessions, feeds: Feeds) -> list[list[Any]]:
    try:
        return [session.run(None, feeds[role]) for role, session in sessions.items()]
    except Exception as error:
        raise RunError(brief(error)) from error


def named_outputs(sessions: Sessions, results: Sequence[list[Any]]) -> Outputs:
    outputs: dict[str, Any] = {}
    for (role, session), values in zip(sessions.items(), results, strict=True):
        for wire, value in zip(session.get_outputs(), values, strict=True):
            outputs.update(arrays(qualified(sessions, role, wire.name), value))
    return outputs


def qualified(roles: Mapping[str, Any], role: str, name: str) -> str:
    return f"{role}/{name}" if len(roles) > 1 else name


def peak_memory() -> int:
    """Return the most that this process has held, in bytes. A device's own memory is not in it."""
    if sys.platform == "win32":
        import psutil

        peak = int(psutil.Process().memory_info().peak_wset)
    elif sys.platform == "linux":  # there, `getrusage` starts from the parent's peak
        peak = int(Path("/proc/self/status").read_bytes().partition(b"VmHWM:")[2].split()[0]) * 1024
    else:
        import resource

        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak
