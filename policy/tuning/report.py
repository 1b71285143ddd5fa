"""A report holds what `tune` found, as `--json` prints it, and describes that in blocks of text."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Literal

from ..engine.immutable import immutable
from ..engine.kinds import short_ep, show_size
from ..engine.plan import CandidateId, candidate_id
from ..engine.text import columns, counted

Goal = Literal["latency", "cpu"]
Status = Literal[
    "ok", "unjudged", "inexact", "wrong", "crashed", "hung", "broken", "unsupported", "failed", "skipped"
]
Conclusion = Literal["changed", "confirmed", "within_noise", "overruled", "nothing_works", "shapes_guessed"]
InputsSource = Literal["program", "files", "made_up"]
ProgramConclusion = Literal["gained", "no_gain", "not_timed", "program_failed"]

RUNNING: tuple[Status, ...] = ("ok", "unjudged", "inexact")
DENIED: tuple[Status, ...] = ("wrong", "crashed", "hung", "broken", "unsupported")

_BAR = 20
_FIGURES = ("median", "", "p95", "CPU", "create", "memory", "nodes", "error", "cosine")
_HEADER = ("", "EP", "device", "variant", "backend", *_FIGURES, "", "options")


@dataclass(frozen=True)
class Figures:
    """Times are in milliseconds, and memory is the whole process's, in bytes.

    `median_ms`, `cpu_ms` and `creation_ms` are medians over the `rounds` that it was in, and `p95_ms` is
    that of all `runs`. CPU time is for one run and the pause after it. The first creation may have had to
    fill a cache. `error` and `cosine` are those of the output that is farthest from the reference.
    """

    median_ms: float
    p95_ms: float
    rounds_ms: tuple[float, ...]
    cpu_ms: float
    rounds_cpu_ms: tuple[float, ...]
    runs: int
    creation_ms: float
    first_creation_ms: float
    peak_memory: int
    node_share: float | None
    error: float | None
    cosine: float | None
    rounds: tuple[int, ...]


class _Costed:
    figures: Figures | None

    def cost(self, goal: Goal) -> float:
        """Return what the goal wants low. It is infinite for what was not measured."""
        if self.figures is None:
            return inf
        return self.figures.cpu_ms if goal == "cpu" else self.figures.median_ms

    def costs(self, goal: Goal) -> dict[int, float]:
        """Return that for each round."""
        assert self.figures is not None
        costs = self.figures.rounds_cpu_ms if goal == "cpu" else self.figures.rounds_ms
        return dict(zip(self.figures.rounds, costs, strict=True))


@dataclass(frozen=True)
class OptionsReport(_Costed):
    """Reports a candidate with some options over the policy's own or, with none, the policy's plan."""

    options: dict[str, str]
    status: Status
    reason: str | None = None
    figures: Figures | None = None


@immutable
class CandidateReport(CandidateId, _Costed):
    """Reports one candidate, with the best `options` of those `tried`, of which the policy's own come first.

    `reason` explains the status, and `tolerance` is that by which its answers were judged.
    """

    status: Status
    reason: str | None = None
    figures: Figures | None = None
    options: dict[str, str] = field(default_factory=dict)
    tried: tuple[OptionsReport, ...] = ()
    tolerance: float | None = None

    @property
    def id(self) -> CandidateId:
        return candidate_id(self)


@dataclass(frozen=True)
class TableChange:
    """Lists the rows that a table gained and lost, each as its cells by column, less the wildcards."""

    path: str
    added: tuple[dict[str, str], ...]
    removed: tuple[dict[str, str], ...]


@dataclass(frozen=True)
class SampleReport:
    """Reports one set of inputs, and the `share` of the runs that it stands for."""

    file: str | None
    shapes: dict[str, tuple[int, ...]]
    share: float


@dataclass(frozen=True)
class InputsReport:
    """Reports what every candidate was given. `file` and `shapes` are those of the first of `samples`.

    After each run comes a pause. All times include the sessions that the program `builds` for each run.
    """

    file: str | None
    shapes: dict[str, tuple[int, ...]]
    source: InputsSource
    samples: tuple[SampleReport, ...]
    pause_ms: float
    builds: float = 0


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """`ortpolicy tune MODEL --json` prints this.

    `before` is what the policy takes without this machine's rows, and `after` what it takes with them.
    `rule` is the YAML that the policy lacks to read the tables.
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
    rule: str | None
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class ProgramTimes:
    """Holds the seconds of each run of the program, from its start to its end."""

    wall: tuple[float, ...]
    cpu: tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class ProgramTuning:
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
class Merged:
    """`ortpolicy tune --merge --json` prints this."""

    version: Literal[1]
    kind: Literal["merged"]
    tables: tuple[TableChange, ...]
    written: bool
    rule: str
    warnings: tuple[str, ...]


def describe(report: Tuning | ProgramTuning | Merged, policies: Sequence[str]) -> Iterator[list[str]]:
    """Yield the report in blocks of lines. `policies` are those to use the tables with, theirs first."""
    if isinstance(report, Tuning):
        yield from _model(report)
    elif isinstance(report, ProgramTuning):
        yield from (block for model in report.models for block in _model(model))
        yield [report.summary]
    changes = [_change(each, report.written) for each in report.tables if each.added or each.removed]
    yield changes or ["no row changes"]
    if report.written and any(each.added for each in report.tables):
        if isinstance(report, ProgramTuning) and report.outcome == "no_gain":
            yield ["the rows were saved all the same"]
        yield from _advice(report, policies)


def _advice(report: Tuning | ProgramTuning | Merged, policies: Sequence[str]) -> list[list[str]]:
    if report.rule is None:
        return [["the policy reads these tables already"]]
    by_hand = "put these first in their sections; paths are relative to the rule file:"
    rules = report.rule.split("\n")
    if report.rule.count("table:") < len(report.tables):  # `rules.yaml` would repeat the policy's own rules.
        return [[f"to use all the tables, {by_hand}"], rules]
    flags = [word for source in policies for word in ("--policy", source)]
    if isinstance(report, ProgramTuning):
        command = shlex.join(["ortpolicy", "run", *flags, "--", *report.program])
        return [["to use the tables:", f"  {command}"]]
    return [[f"to use the tables, pass `{shlex.join(flags)}`,", f"or {by_hand}"], rules]


def _model(tuning: Tuning) -> list[list[str]]:
    inputs = tuning.inputs
    head = [f"{tuning.model}: compared with {tuning.reference}"]
    for sample in inputs.samples:
        source = "made up" if inputs.source == "made_up" else f"from {sample.file or 'the program'}"
        shapes = ", ".join(f"{name} {list(shape)}" for name, shape in sample.shapes.items())
        share = f" ({sample.share:.0%} of the runs)" * (len(inputs.samples) > 1)
        head.append(f"inputs {source}: {shapes or 'none'}{share}")
    if inputs.pause_ms:
        head.append(f"with a pause of {show_ms(inputs.pause_ms)} after each run")
    if inputs.builds:
        head.append(f"times include building {inputs.builds:.2g} sessions for each run, as the program does")
    reasons = [f"{each.status} {each.id}: {each.reason}" for each in tuning.candidates if each.reason]
    return [head, _table(tuning), reasons, [tuning.summary]]


def _table(tuning: Tuning) -> list[str]:
    """Give each candidate a line, and one more if it did better with other options."""
    lines: list[tuple[CandidateReport, CandidateReport | OptionsReport]] = []
    for candidate in tuning.candidates:
        lines.append((candidate, candidate))
        if candidate.options:
            lines.append((candidate, candidate.tried[0]))
    lines.sort(key=lambda line: line[1].cost(tuning.goal))
    slowest = max((report.figures.median_ms for _, report in lines if report.figures), default=0)
    rows = [
        list(_row(candidate, report, report is candidate and candidate.id == tuning.winner, slowest))
        for candidate, report in lines
    ]
    used = [any(row[index] for row in rows) for index in range(len(_HEADER))]
    return columns([[name * kept for name, kept in zip(_HEADER, used, strict=True)], *rows])


def _row(
    candidate: CandidateReport, report: CandidateReport | OptionsReport, won: bool, slowest: float
) -> Iterator[str]:
    yield "*" * won
    yield from (short_ep(candidate.ep), candidate.device, candidate.variant, candidate.backend or "")
    yield from _figures(report.figures, slowest) if report.figures else [""] * len(_FIGURES)
    yield "" if report.status == "ok" else report.status + ", denied" * (report.status in DENIED)
    yield show_options(report.options)


def _figures(figures: Figures, slowest: float) -> list[str]:
    return [
        show_ms(figures.median_ms),
        "#" * max(1, round(_BAR * figures.median_ms / slowest)),
        show_ms(figures.p95_ms),
        show_ms(figures.cpu_ms),
        show_ms(figures.creation_ms),
        show_size(figures.peak_memory // 2**20 * 2**20),
        "" if figures.node_share is None else f"{figures.node_share:.0%}",
        "" if figures.error is None else f"{figures.error:.2g}",
        "" if figures.cosine is None else f"{figures.cosine:.4f}",
    ]


def _change(change: TableChange, written: bool) -> str:
    text = f"{change.path}: {counted(len(change.added), 'row')} added, {len(change.removed)} removed"
    return text if written else f"{text}, had the tables been written"


def show_ms(ms: float) -> str:
    return f"{ms:,.0f} ms" if ms >= 100 else f"{ms:.3g} ms"


def show_options(options: dict[str, str]) -> str:
    return ", ".join(f"{column}={value}" for column, value in options.items())
