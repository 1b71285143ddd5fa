"""Showing a report as text. Each function gives blocks of lines."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..engine.kinds import short_ep, show_size
from ..engine.text import columns, counted, printable
from .folder import RULES_FILE
from .report import (
    DENIED,
    CandidateReport,
    Figures,
    Merged,
    OptionsReport,
    ProgramTuning,
    TableChange,
    Tuning,
    show_ms,
    show_options,
)

_BAR = 20
_FIGURES = ("median", "", "p95", "CPU", "create", "memory", "nodes", "error", "cosine")
_HEADER = ("", "EP", "device", "variant", "backend", *_FIGURES, "", "options")


def describe_tuning(tuning: Tuning, policies: Sequence[str]) -> list[list[str]]:
    return [*_model(tuning), *describe_tables(tuning, policies)]


def describe_program(tuning: ProgramTuning, policies: Sequence[str]) -> list[list[str]]:
    models = [block for model in tuning.models for block in _model(model)]
    verdict = [printable(tuning.summary)]
    changes, *advice = describe_tables(tuning, policies)
    if tuning.outcome == "no_gain" and not any(change.added for change in tuning.tables):
        advice = []
    elif tuning.outcome == "no_gain" and tuning.written:
        verdict.append("the rows were saved all the same; they change nothing until a policy reads them")
        if tuning.rule is None:
            verdict[-1] = "the rows were saved all the same, and your policy reads them"
    return [*models, verdict, changes, *advice]


def describe_tables(report: Tuning | ProgramTuning | Merged, policies: Sequence[str]) -> list[list[str]]:
    """Say what changed, and how to use it. The tables are to stand before `policies`."""
    changes = [printable(_change(change, report.written)) for change in report.tables]
    if not report.written:
        return [changes]
    if report.rule is None:
        return [changes, ["the policy reads these tables already"]]
    advice = "put these first in their sections; paths are relative to the rule file:"
    rules = [printable(line) for line in report.rule.split("\n")]
    if report.rule.count("table:") < len(report.tables):  # `rules.yaml` would repeat the policy's own rules
        return [changes, [f"to use all the tables, {advice}"], rules]
    sources = [str(Path(report.tables[0].path).with_name(RULES_FILE)), *policies]
    flags = [word for source in sources for word in ("--policy", source)]
    if isinstance(report, ProgramTuning):
        command = shlex.join(["ortpolicy", "run", *flags, "--", *report.program])
        return [changes, ["to use the tables:", printable(f"  {command}")]]
    return [changes, [printable(f"to use the tables, pass `{shlex.join(flags)}`,"), f"or {advice}"], rules]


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
    return [list(map(printable, block)) for block in (head, _table(tuning), reasons, [tuning.summary])]


def _table(tuning: Tuning) -> list[str]:
    """Give each candidate a line, and one more if it did better with other options."""
    lines: list[tuple[CandidateReport, CandidateReport | OptionsReport]] = []
    for candidate in tuning.candidates:
        lines += [(candidate, candidate)] + [
            (candidate, own) for own in candidate.tried[:1] if candidate.options
        ]
    lines.sort(key=lambda line: line[1].figures.cost(tuning.goal) if line[1].figures else float("inf"))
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
    yield from (
        "*" * won,
        short_ep(candidate.ep),
        candidate.device,
        candidate.variant,
        candidate.backend or "",
    )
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
    if not change.added and not change.removed:
        return f"{change.path}: no change"
    text = f"{change.path}: {counted(len(change.added), 'row')} added, {len(change.removed)} removed"
    return text if written else f"{text}, had the tables been written"
