"""A workload says how a model is used: on which inputs, and at what pace."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..engine.errors import suggest
from ..engine.kinds import parse_boolean
from ..engine.plan import Plan
from ..engine.settings import FREE_DIMENSIONS
from ..sessions.usage import shape_of
from ..trials.inputs import BadFeedError, fitted, made_up_inputs
from ..trials.trial import RunError, run_session
from .report import InputsSource

Sessions = Mapping[str, Any]  # The keys are the roles of a variant's files.

_VOCABULARIES = (30_000, 1_000, 16, None)  # The CPU EP checks an index, so the first that it takes is safe.


class Inputs(NamedTuple):
    """Holds the values of one run, which stands for `weight` of a program's runs.

    A value that is named `role/name` is for one sub-model, and one named `name` for all that take it.
    """

    values: Mapping[str, Any]
    source: InputsSource
    weight: float = 1
    file: Path | None = None

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: shape_of(value) for name, value in self.values.items()}

    def feeds(self, sessions: Sessions) -> dict[str, Mapping[str, Any]]:
        """Return each session's part, in its own width. A program's values stay as it gave them."""
        if self.source == "program":
            return dict.fromkeys(sessions, self.values)
        return {role: fitted(session, self._for(role), convert=True) for role, session in sessions.items()}

    def _for(self, role: str) -> dict[str, Any]:
        own = {k.removeprefix(f"{role}/"): v for k, v in self.values.items() if k.startswith(f"{role}/")}
        return {**self.values, **own}


def joined(sessions: Sessions, parts: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Put the values of several roles into one map, under the names that `Inputs` reads."""
    return {
        f"{role}/{name}" if len(sessions) > 1 else name: value
        for role, values in parts.items()
        for name, value in values.items()
    }


@dataclass(frozen=True)
class MadeUpInputs:
    """Holds what the user said of the inputs to make up: sizes by dimension, shapes and values by input."""

    dimensions: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    values: Mapping[str, str] = field(default_factory=dict)

    def make(self, plan: Plan, sessions: Sessions) -> Inputs:
        """Make up the inputs, or raise BadFeedError if the description does not suit the model."""
        self._check(plan, [wire for session in sessions.values() for wire in session.get_inputs()])
        feeds = {role: self._feed(session) for role, session in sessions.items()}
        return Inputs(joined(sessions, feeds), "made_up")

    def guessed(self, sessions: Sessions) -> Iterator[tuple[str, tuple[int, ...]]]:
        """Yield the inputs of which a free dimension was not described, each with the shape that it gets."""
        for wire in (wire for session in sessions.values() for wire in session.get_inputs()):
            sizes = [size if isinstance(size, int) else self.dimensions.get(size) for size in wire.shape]
            if None in sizes and wire.name not in self.shapes:
                yield wire.name, tuple(1 if size is None else size for size in sizes)

    def _check(self, plan: Plan, wires: Sequence[Any]) -> None:
        names = [wire.name for wire in wires]
        for name in {*self.shapes, *self.values}.difference(names):
            raise BadFeedError(f"the model has no input `{name}`", suggest(name, names))
        free = dict.fromkeys(size for wire in wires for size in wire.shape if isinstance(size, str))
        fixed = plan.session.get(FREE_DIMENSIONS, {})
        for name, size in self.dimensions.items():
            if fixed.get(name, size) != size:
                message = f"the policy fixes the dimension `{name}` at {fixed[name]}"
                raise BadFeedError(message, "leave out its `--dim`")
            if name not in free and name not in fixed:
                help = suggest(name, free) or "its dimensions have no names; use `--shape`"
                raise BadFeedError(f"the model has no free dimension `{name}`", help)

    def _feed(self, session: Any) -> dict[str, Any]:
        for vocabulary in _VOCABULARIES:
            feed = made_up_inputs(session, self.dimensions, vocabulary, self.shapes)
            for name in feed.keys() & self.values.keys():
                feed[name] = _filled(name, feed[name], self.values[name])
            with suppress(RunError):
                run_session(session, fitted(session, feed, convert=False))
                break
        return feed


def _filled(name: str, like: Any, text: str) -> Any:
    import numpy as np

    read: Any = {"b": parse_boolean, "i": int, "u": int, "f": float}.get(like.dtype.kind, str)
    try:
        return np.full(like.shape, np.array(read(text), None if read is str else like.dtype))
    except (ValueError, OverflowError):
        raise BadFeedError(f"`{name}` is {like.dtype.name}, and cannot be `{text}`") from None


class Workload(NamedTuple):
    """Says how a model is used.

    Attributes:
        pause: The idle seconds after each run.
        builds: How many sessions the program builds for each run.
        overlaps: Whether the program runs models at the same time.
        has_company: Whether the program has other models.
    """

    inputs: Sequence[Inputs] | MadeUpInputs
    pause: float = 0
    builds: float = 0
    overlaps: bool = False
    has_company: bool = False
