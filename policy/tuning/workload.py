"""Describes how a model is used, and runs the reference on that, in a child process."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..engine.errors import suggest
from ..engine.kinds import parse_boolean
from ..engine.plan import Plan
from ..engine.settings import FREE_DIMENSIONS
from ..programs.capture import shape_of
from ..trials.compare import Agreement, compare, is_telling, worst
from ..trials.inputs import BadFeedError, fitted, made_up_inputs
from ..trials.samples import split
from .measuring import (
    Answers,
    Feeds,
    Inputs,
    Pace,
    RunError,
    Sessions,
    named_outputs,
    peak_memory,
    qualified,
    run_all,
    sessions_of,
)

_VOCABULARIES = (30_000, 1_000, 16, None)  # the CPU EP checks an index, so the first that it takes is safe


class GivenInputsError(BadFeedError):
    """The model does not take the inputs of this `file`, or those of a program."""

    file: Path | None = None


@dataclass(frozen=True)
class GivenInputs:
    """The values of one run, from a `file` or else from a program, of whose runs they stand for `weight`."""

    values: Mapping[str, Any]
    weight: float = 1
    file: Path | None = None


@dataclass(frozen=True)
class MadeUpInputs:
    """Holds what the user said of the inputs to make up: sizes by dimension, shapes and values by input."""

    dimensions: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    values: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Workload:
    """Says how a model is used."""

    inputs: Sequence[GivenInputs] | MadeUpInputs
    pace: Pace = field(default_factory=Pace)
    overlaps: bool = False  # the program runs models at the same time
    has_company: bool = False  # the program has other models


@dataclass(frozen=True)
class Reference:
    """Holds what the reference was given, and what it answered."""

    inputs: Sequence[Inputs]
    answers: Sequence[Answers]
    spread: Agreement  # between two of its own runs, as of a model that draws random numbers
    stored: Agreement  # with the outputs that the samples hold
    seconds: float  # to run all the inputs once
    tensors: frozenset[str]  # the inputs and outputs that are plain arrays, as a sample may hold them
    guessed: Mapping[str, tuple[int, ...]]  # the inputs of which a free dimension was made 1
    peak_memory: int


def run_reference(plan: Plan, given: Sequence[GivenInputs] | MadeUpInputs) -> Reference:
    """Run the reference twice on each set of inputs. Raises BadFeedError and PlanError."""
    sessions = sessions_of(plan)
    guessed: dict[str, tuple[int, ...]] = {}
    if isinstance(given, MadeUpInputs):
        _check_description(plan, sessions, given)
        feeds = {role: _made_up(session, given) for role, session in sessions.items()}
        guessed = dict(_guessed(sessions, given, feeds))
        runs = [(Inputs(feeds), _answer(sessions, feeds), Agreement())]
    else:
        runs = [_answer_given(sessions, each) for each in given]
    if not any(is_telling(output) for _, outputs, _ in runs for output in outputs.values()):
        raise BadFeedError("on the CPU EP the inputs give no output but NaN, infinity or empty arrays")
    started = time.perf_counter()
    answers = [Answers(outputs, _answer(sessions, inputs.feeds)) for inputs, outputs, _ in runs]
    seconds = time.perf_counter() - started
    wires = [(role, w) for role, each in sessions.items() for w in (*each.get_inputs(), *each.get_outputs())]
    return Reference(
        inputs=[inputs for inputs, _, _ in runs],
        answers=answers,
        spread=worst(compare(each.last, each.first) for each in answers),
        stored=worst(agreement for _, _, agreement in runs),
        seconds=seconds,
        tensors=frozenset(qualified(sessions, r, w.name) for r, w in wires if w.type.startswith("tensor(")),
        guessed=guessed,
        peak_memory=peak_memory(),
    )


def shapes_of(feeds: Feeds) -> dict[str, tuple[int, ...]]:
    return {qualified(feeds, role, k): shape_of(v) for role, feed in feeds.items() for k, v in feed.items()}


def _answer(sessions: Sessions, feeds: Feeds) -> Mapping[str, Any]:
    try:
        return named_outputs(sessions, run_all(sessions, feeds))
    except RunError as error:
        tried = ", ".join(f"{name} {list(shape)}" for name, shape in shapes_of(feeds).items())
        raise BadFeedError(f"the model refuses the inputs on the CPU EP ({tried}): {error}") from None


def _answer_given(sessions: Sessions, given: GivenInputs) -> tuple[Inputs, Mapping[str, Any], Agreement]:
    """Also returns how far the answer is from the outputs that a file holds beside the inputs."""
    try:
        feeds, stored = dict.fromkeys(sessions, given.values), dict[str, Any]()
        if given.file is not None:
            samples = split(sessions, given.values)
            for role, session in sessions.items():
                sample = samples.get(role)
                feeds[role] = sample.inputs if sample else fitted(session, given.values, convert=True)
                stored |= (
                    {qualified(sessions, role, k): v for k, v in sample.outputs.items()} if sample else {}
                )
        outputs = _answer(sessions, feeds)
    except BadFeedError as error:
        located = GivenInputsError(str(error), error.help)
        located.file = given.file
        raise located from None
    return Inputs(feeds, given.weight, captured=given.file is None), outputs, compare(outputs, stored)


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
            run_all({"": session}, {"": feed})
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
