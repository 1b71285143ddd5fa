"""What `tune` runs in a child process: the reference, and one turn of one plan.

A variant with sub-models runs each of them once, on inputs of its own, and that counts as one run.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

from ..building.plans import build
from ..engine.errors import suggest
from ..engine.kinds import parse_boolean
from ..engine.plan import Plan
from ..engine.settings import FREE_DIMENSIONS
from ..ort.library import brief, ort
from ..ort.options import ep_devices, writing_nothing
from ..ort.session import PlanError
from ..trials.child import give_way
from ..trials.compare import Agreement, arrays, compare, is_telling, worst
from ..trials.inputs import BadFeedError, fitted, made_up_inputs
from ..trials.samples import split

Sessions = Mapping[str, Any]  # by role
Feeds = Mapping[str, Mapping[str, Any]]  # by role, then by input

_FEWEST_RUNS, _MOST_RUNS = 3, 10_000
_STINTS = 10  # of a turn, between which other turns have the machine
_MOST_WARM_UPS = 3  # after the first run, while the process's memory still grows by:
_GROWTH = 1.02
_GLANCE, _MOST_GLANCES = 0.005, 40  # seconds, for which a process is watched to see whether it is at rest
_VOCABULARIES = (30_000, 1_000, 16, None)  # the CPU EP checks an index, so the first that it takes is safe


class RunError(PlanError):
    """The sessions were built, and did not run."""


class GivenInputsError(BadFeedError):
    """The model does not take the inputs at this `position` of those given."""

    position = 0


@dataclass(frozen=True)
class GivenInputs:
    """The arrays of one run. `weight` is how many of a program's runs they stand for."""

    arrays: Mapping[str, Any]
    weight: float = 1
    captured: bool = False  # from a program, not from a file


@dataclass(frozen=True)
class MadeUpInputs:
    """What the user said of the inputs to make up: sizes by dimension, shapes and values by input."""

    dimensions: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    values: Mapping[str, str] = field(default_factory=dict)


class ReferenceRun(NamedTuple):
    feeds: Feeds
    outputs: Mapping[str, Any]
    weight: float

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return _shapes(self.feeds)


@dataclass(frozen=True)
class ReferenceAnswers:
    runs: tuple[ReferenceRun, ...]
    spread: Agreement  # between two of its own runs, as of a model that draws random numbers
    stored: Agreement  # with the outputs that the samples hold
    seconds: float  # of all `runs`
    tensors: tuple[str, ...]  # the outputs that are plain arrays, as a sample may hold them
    guessed: Mapping[str, tuple[int, ...]]  # the inputs of which a free dimension was made 1
    peak_memory: int


@dataclass(frozen=True)
class Turn:
    """Times are in seconds. `latency` and `cpu` are of one run, averaged over the inputs by weight."""

    creation: float
    latency: float
    cpu: float  # of the whole process, the pause after the run included
    latencies: tuple[float, ...]
    peak_memory: int
    node_share: float | None
    agreement: Agreement
    same_shapes: bool  # whether the outputs had the reference's


def run_reference(plan: Plan, inputs: Sequence[GivenInputs] | MadeUpInputs) -> ReferenceAnswers:
    """Raises BadFeedError and PlanError."""
    sessions = build(writing_nothing(plan)).sessions
    guessed: dict[str, tuple[int, ...]] = {}
    if isinstance(inputs, MadeUpInputs):
        _check_description(plan, sessions, inputs)
        feeds = {role: _made_up(session, inputs) for role, session in sessions.items()}
        guessed = dict(_guessed(sessions, inputs, feeds))
        runs, stored = [_answered(sessions, feeds, 1)], Agreement()
    else:
        answered = [_answer_given(sessions, given, position) for position, given in enumerate(inputs)]
        runs, stored = [run for run, _ in answered], worst(agreement for _, agreement in answered)
    if not any(is_telling(output) for run in runs for output in run.outputs.values()):
        raise BadFeedError("on the CPU EP the inputs give no output but NaN, infinity or empty arrays")
    started = time.perf_counter()
    spread = worst([compare(_outputs(sessions, _run(sessions, run.feeds)), run.outputs) for run in runs])
    seconds = time.perf_counter() - started
    tensors = tuple(
        _qualified(sessions, role, wire.name)
        for role, session in sessions.items()
        for wire in session.get_outputs()
        if wire.type.startswith("tensor(")
    )
    return ReferenceAnswers(tuple(runs), spread, stored, seconds, tensors, guessed, _peak_memory())


def run_turn(plan: Plan, runs: Sequence[ReferenceRun], seconds: float, pause: float) -> Turn:
    """Build, warm up, and run for about that long, in stints. Raises BadFeedError, RunError and PlanError."""
    ort()
    for provider in plan.providers:
        ep_devices(provider)  # loading libraries is no part of creating a session
    started = time.perf_counter()
    sessions, observed, _ = build(writing_nothing(plan))
    creation = time.perf_counter() - started

    timers = [_Timer(sessions, run) for run in runs]
    _warm_up(timers)
    checks = [timer.first for timer in timers]
    _run_in_stints(timers, seconds, pause)
    peak_memory = _peak_memory()
    # An EP that replays a captured graph may go wrong only after its first run.
    checks += [timer.check() for timer in timers]

    weights = [run.weight for run in runs]
    return Turn(
        creation=creation,
        latency=fmean([median(timer.latencies) for timer in timers], weights),
        cpu=fmean([timer.cpu / len(timer.latencies) for timer in timers], weights),
        latencies=tuple(latency for timer in timers for latency in timer.latencies),
        peak_memory=peak_memory,
        node_share=observed.share(plan),
        agreement=worst(check.agreement for check in checks),
        same_shapes=all(check.same_shapes for check in checks),
    )


def check_builds(plan: Plan) -> None:
    """Raises PlanError."""
    build(writing_nothing(plan))


class _Check(NamedTuple):
    agreement: Agreement
    same_shapes: bool


class _Timer:
    """The runs of one turn on one set of inputs. Making it does the first."""

    def __init__(self, sessions: Sessions, run: ReferenceRun) -> None:
        self._sessions, self._expected = sessions, run.outputs
        self._feeds = {role: fitted(each, run.feeds[role], convert=True) for role, each in sessions.items()}
        self._latest = _run(sessions, self._feeds)
        self.first = self.check()
        self.latencies: list[float] = []
        self.cpu = 0.0

    def run(self) -> None:
        # Outputs that are kept pin the heap, which would hide the page faults that a program pays for.
        self._latest = []
        self._latest = _run(self._sessions, self._feeds)

    def time(self, pause: float) -> None:
        cpu, started = time.process_time(), time.perf_counter()
        self.run()
        self.latencies.append(time.perf_counter() - started)
        if pause:
            time.sleep(pause)
        self.cpu += time.process_time() - cpu

    def check(self) -> _Check:
        """The outputs of the latest run, against the reference's."""
        own, expected = _outputs(self._sessions, self._latest), self._expected
        same_shapes = all(name in own and own[name].shape == array.shape for name, array in expected.items())
        return _Check(compare(own, expected), same_shapes)


def _warm_up(timers: Sequence[_Timer]) -> None:
    """An arena grows in the first few runs of each shape, and only then shows what it saves."""
    for _ in range(_MOST_WARM_UPS):
        before = _peak_memory()
        for timer in timers:
            timer.run()
        if _peak_memory() < _GROWTH * before:
            return


def _run_in_stints(timers: Sequence[_Timer], seconds: float, pause: float) -> None:
    spent = stint_ends = 0.0
    for count, timer in enumerate(cycle(timers), 1):
        if spent >= stint_ends:
            _come_to_rest()
            give_way()
            stint_ends = spent + seconds / _STINTS
        started = time.perf_counter()
        timer.time(pause)
        spent += time.perf_counter() - started
        enough = count >= _MOST_RUNS or (count >= _FEWEST_RUNS and spent >= seconds)
        if enough and timer is timers[-1]:
            return


def _come_to_rest() -> None:
    """Threads that still spin would take their time from the next stint, which is another's."""
    for _ in range(_MOST_GLANCES):
        cpu = time.process_time()
        time.sleep(_GLANCE)
        if time.process_time() - cpu < _GLANCE / 5:
            return


def _run(sessions: Sessions, feeds: Feeds) -> list[list[Any]]:
    try:
        return [session.run(None, feeds[role]) for role, session in sessions.items()]
    except Exception as error:
        raise RunError(brief(error)) from error


def _outputs(sessions: Sessions, results: Sequence[list[Any]]) -> dict[str, Any]:
    outputs: dict[str, Any] = {}
    for (role, session), values in zip(sessions.items(), results, strict=True):
        for wire, value in zip(session.get_outputs(), values, strict=True):
            outputs.update(arrays(_qualified(sessions, role, wire.name), value))
    return outputs


def _qualified(roles: Mapping[str, Any], role: str, name: str) -> str:
    return f"{role}/{name}" if len(roles) > 1 else name


def _shapes(feeds: Feeds) -> dict[str, tuple[int, ...]]:
    return {
        _qualified(feeds, role, name): array.shape
        for role, feed in feeds.items()
        for name, array in feed.items()
    }


def _answered(sessions: Sessions, feeds: Feeds, weight: float) -> ReferenceRun:
    try:
        return ReferenceRun(feeds, _outputs(sessions, _run(sessions, feeds)), weight)
    except RunError as error:
        tried = ", ".join(f"{name} {list(shape)}" for name, shape in _shapes(feeds).items())
        raise BadFeedError(f"the model refuses the inputs on the CPU EP ({tried}): {error}") from None


def _answer_given(sessions: Sessions, given: GivenInputs, position: int) -> tuple[ReferenceRun, Agreement]:
    """With how far the answers are from the outputs that were given beside the inputs."""
    try:
        # A program may also feed initializers, which a user's file must not name.
        samples = {} if given.captured else split(sessions, given.arrays)
        feeds = {
            role: samples[role].inputs if role in samples else fitted(session, given.arrays, convert=True)
            for role, session in sessions.items()
        }
        run = _answered(sessions, feeds, given.weight)
    except BadFeedError as error:
        located = GivenInputsError(str(error), error.help)
        located.position = position
        raise located from None
    stored = {
        _qualified(sessions, role, name): array
        for role, sample in samples.items()
        for name, array in sample.outputs.items()
    }
    return run, compare(run.outputs, stored)


def _check_description(plan: Plan, sessions: Sessions, described: MadeUpInputs) -> None:
    wires = [wire for session in sessions.values() for wire in session.get_inputs()]
    names = [wire.name for wire in wires]
    for name in {*described.shapes, *described.values}.difference(names):
        raise BadFeedError(f"the model has no input `{name}`", suggest(name, names))
    free = dict.fromkeys(size for wire in wires for size in wire.shape if isinstance(size, str))
    fixed = plan.session.get(FREE_DIMENSIONS, {})
    for name, size in described.dimensions.items():
        if fixed.get(name, size) != size:
            raise BadFeedError(
                f"the policy fixes the dimension `{name}` at {fixed[name]}", "leave out its `--dim`"
            )
        if name not in free and name not in fixed:
            help = suggest(name, free) or "its dimensions have no names; use `--shape`"
            raise BadFeedError(f"the model has no free dimension `{name}`", help)


def _made_up(session: Any, described: MadeUpInputs) -> dict[str, Any]:
    for vocabulary in _VOCABULARIES:
        feed = made_up_inputs(session, described.dimensions, vocabulary, shapes=described.shapes)
        for name in feed.keys() & described.values.keys():
            feed[name] = _filled(name, feed[name], described.values[name])
        feed = fitted(session, feed, convert=False)  # a `--shape` may contradict the model
        try:
            _run({"": session}, {"": feed})
        except RunError:
            continue
        break
    return feed


def _filled(name: str, like: Any, text: str) -> Any:
    import numpy as np

    read: Any = {"b": parse_boolean, "i": int, "u": int, "f": float}.get(like.dtype.kind, str)
    try:
        return np.full(like.shape, np.array(read(text), None if read is str else like.dtype))
    except (ValueError, OverflowError):
        raise BadFeedError(f"`{name}` is {like.dtype.name}, and cannot be `{text}`") from None


def _guessed(
    sessions: Sessions, described: MadeUpInputs, feeds: Feeds
) -> Iterator[tuple[str, tuple[int, ...]]]:
    for role, session in sessions.items():
        for wire in session.get_inputs():
            known = all(isinstance(size, int) or size in described.dimensions for size in wire.shape)
            if not known and wire.name not in described.shapes:
                yield wire.name, feeds[role][wire.name].shape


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
