"""These types hold what `tune` found, as `--json` prints it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from ..engine.immutable import immutable
from ..engine.plain import to_plain
from ..engine.plan import CandidateId, candidate_id
from .comparing import Costs

Goal = Literal["latency", "cpu"]
Status = Literal[
    "ok", "unjudged", "inexact", "wrong", "crashed", "hung", "broken", "unsupported", "failed", "skipped"
]
Conclusion = Literal["changed", "confirmed", "within_noise", "overruled", "nothing_works", "shapes_guessed"]
InputsSource = Literal["program", "files", "made_up"]
ProgramConclusion = Literal["gained", "no_gain", "not_timed", "program_failed"]

RUNNING: tuple[Status, ...] = ("ok", "unjudged", "inexact")
DENIED: tuple[Status, ...] = ("wrong", "crashed", "hung", "broken", "unsupported")


@dataclass(frozen=True)
class Figures:
    """Times are in milliseconds. `error` and `cosine` are those of the output farthest from the reference."""

    median_ms: float  # of `rounds_ms`
    p95_ms: float  # of all runs
    rounds_ms: tuple[float, ...]  # each round's median
    cpu_ms: float  # the median of `rounds_cpu_ms`
    rounds_cpu_ms: tuple[float, ...]  # CPU time for each run, the pause after it included
    runs: int
    creation_ms: float  # the median of the rounds
    first_creation_ms: float  # which may have had to fill a cache
    peak_memory: int  # bytes, of the whole process
    node_share: float | None
    error: float | None
    cosine: float | None
    rounds: tuple[int, ...]  # the numbers of those that it was in

    def costs(self, goal: Goal) -> Costs:
        """Return what the goal wants low, by round."""
        return dict(zip(self.rounds, self.rounds_cpu_ms if goal == "cpu" else self.rounds_ms, strict=True))

    def cost(self, goal: Goal) -> float:
        return self.cpu_ms if goal == "cpu" else self.median_ms


@dataclass(frozen=True)
class OptionsReport:
    """Reports a candidate with some options over the policy's own or, with none, the policy's plan."""

    options: dict[str, str]
    status: Status
    reason: str | None = None
    figures: Figures | None = None


@immutable
class CandidateReport(CandidateId):
    """Reports one candidate, with the best `options` of those `tried`. `reason` explains a status."""

    status: Status
    reason: str | None = None
    figures: Figures | None = None
    options: dict[str, str] = field(default_factory=dict)
    tried: tuple[OptionsReport, ...] = ()  # the policy's own plan first
    tolerance: float | None = None  # by which its answers were judged

    @property
    def id(self) -> CandidateId:
        return candidate_id(self)


@dataclass(frozen=True)
class TableChange:
    """The rows that a table gained and lost, each as its cells by column, less the wildcards."""

    path: str
    added: tuple[dict[str, str], ...]
    removed: tuple[dict[str, str], ...]


@dataclass(frozen=True)
class SampleReport:
    """One set of inputs, and the `share` of the runs that it stands for."""

    file: str | None
    shapes: dict[str, tuple[int, ...]]
    share: float


@dataclass(frozen=True)
class InputsReport:
    """Reports what every candidate was given. `file` and `shapes` are those of the first of `samples`."""

    file: str | None
    shapes: dict[str, tuple[int, ...]]
    source: InputsSource
    samples: tuple[SampleReport, ...]
    pause_ms: float  # after each run
    builds: float = 0  # sessions that the program builds for each run; all times include them


class _Printed:
    def to_dict(self) -> dict[str, Any]:
        return dict(to_plain(self))


@dataclass(frozen=True, kw_only=True)
class Tuning(_Printed):
    """`ortpolicy tune MODEL --json` prints this.

    `before` is what the policy takes without this machine's rows, and `after` what it takes with them.
    """

    version: Literal[1]
    kind: Literal["tuning"]
    model: str
    goal: Goal
    inputs: InputsReport
    reference: CandidateId
    tolerance: float | None
    candidates: tuple[CandidateReport, ...]
    outcome: Conclusion
    summary: str
    winner: CandidateId | None
    before: CandidateId | None
    after: CandidateId | None
    tables: tuple[TableChange, ...]
    written: bool
    rule: str | None  # what the policy lacks to read the tables, as YAML
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class ProgramTimes:
    """Holds the seconds of each run of the program, from its start to its end."""

    wall: tuple[float, ...]
    cpu: tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class ProgramTuning(_Printed):
    """`ortpolicy tune --json -- PROGRAM` prints this. `before` and `after` are the program's times."""

    version: Literal[1]
    kind: Literal["program-tuning"]
    program: tuple[str, ...]
    models: tuple[Tuning, ...]
    before: ProgramTimes | None
    after: ProgramTimes | None
    outcome: ProgramConclusion
    summary: str
    tables: tuple[TableChange, ...]
    written: bool
    rule: str | None
    warnings: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Merged(_Printed):
    """`ortpolicy tune --merge --json` prints this."""

    version: Literal[1]
    kind: Literal["merged"]
    tables: tuple[TableChange, ...]
    written: bool
    rule: str
    warnings: tuple[str, ...]


def show_ms(ms: float) -> str:
    return f"{ms:,.0f} ms" if ms >= 100 else f"{ms:.3g} ms"


def show_options(options: dict[str, str]) -> str:
    return ", ".join(f"{column}={value}" for column, value in options.items())
