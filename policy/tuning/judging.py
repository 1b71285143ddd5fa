"""Decides who answers well enough to win, and who wins. Nothing here runs a model.

Two questions are kept apart. Whether an EP is right is asked as a guard asks it: against the same variant on
the CPU EP, by the same comparison and tolerance. Whether another variant is good enough is for the user to
say, with `--tolerance` or `--check`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from ..engine.catalog import CPU_EP
from ..engine.model import precision_bits
from ..trials.compare import Agreement, worst
from ..trials.verdict import Verdict
from .comparing import Costs, cheapest_first, leads, ratio
from .configurations import Configuration
from .measuring import Timing
from .report import DENIED, CandidateReport, Figures, Goal, OptionsReport, Status, show_ms, show_options


class Finding(NamedTuple):
    """A status, and the reason for it."""

    status: Status
    reason: str | None = None


@dataclass(frozen=True)
class Measurement:
    """Holds what one process found out about one configuration."""

    timing: Timing
    seconds: float  # that the measurement took in all
    verdicts: Sequence[Verdict] = ()  # against the same variant on the CPU EP, if that runs it
    agreement: Agreement = field(default_factory=Agreement)  # with the reference
    same_shapes: bool = True  # as the reference's outputs


@dataclass(eq=False)
class Entry:
    """A configuration in the search. `base` is the entry of the same candidate with no options."""

    configuration: Configuration
    base: Entry | None = None
    measurements: dict[int, Measurement] = field(default_factory=dict)  # by round
    failure: Finding | None = None
    checked: Finding | None = None  # by the user's `--check`

    def costs(self, goal: Goal) -> Costs:
        timings = {number: each.timing for number, each in self.measurements.items()}
        return {number: each.cpu if goal == "cpu" else each.latency for number, each in timings.items()}

    @property
    def agreement(self) -> Agreement:
        return worst(each.agreement for each in self.measurements.values())


@dataclass(frozen=True)
class Judge:
    """Gives each entry its status."""

    reference: Configuration
    tolerance: float | None = None  # the user's
    random: bool = False  # two runs of the reference differ too much to hold another variant against it
    guessed: bool = False  # the inputs have shapes that nobody asked for

    def finding(self, entry: Entry) -> Finding:
        found = entry.failure or self._about_ep(entry) or self._about_variant(entry)
        if self.guessed and found.status in DENIED:
            status: Status = "failed" if entry.failure else "unjudged"
            return Finding(status, f"{found.reason}, on shapes that were guessed")
        return found

    def awaits_check(self, entry: Entry) -> bool:
        """Tell whether only doubt about its variant keeps a candidate from winning."""
        if entry.base or entry.checked or entry.failure or self._about_ep(entry):
            return False
        return self._about_variant(entry).status in ("unjudged", "inexact")

    def may_replace_base(self, entry: Entry) -> bool:
        """Tell whether a candidate answers as well with these options as it does without."""
        assert entry.base is not None
        status, base = self.finding(entry).status, self.finding(entry.base).status
        return status in ("ok", base) and not {status, base} & {*DENIED, "failed", "skipped"}

    def report(self, base: Entry, varied: Sequence[Entry], goal: Goal) -> CandidateReport:
        """Report a candidate with the best of the options that lead the policy's own."""
        better = [e for e in varied if self.may_replace_base(e) and leads(e.costs(goal), base.costs(goal))]
        better = cheapest_first(better, lambda entry: entry.costs(goal))
        # An option stays only if it earns its place.
        as_good = (entry for entry in better if not leads(better[0].costs(goal), entry.costs(goal)))
        best = min(as_good, key=lambda entry: len(entry.configuration.options), default=base)
        reports = {
            entry: OptionsReport(entry.configuration.options, *self.finding(entry), _figures(entry))
            for entry in (base, *varied)
        }
        return CandidateReport(
            **vars(base.configuration.id),
            **vars(reports[best]),
            tried=tuple(reports.values()) if varied else (),
            tolerance=best.configuration.tolerance(self.tolerance),
        )

    def _about_ep(self, entry: Entry) -> Finding | None:
        if not entry.measurements:
            return Finding("skipped", "the budget left no time to measure it")
        verdicts = (verdict for each in entry.measurements.values() for verdict in each.verdicts)
        reasons = {verdict.outcome: verdict.reason for verdict in verdicts}
        if "wrong" in reasons:
            return Finding("wrong", reasons["wrong"])
        if "unknown" in reasons and entry.configuration.id.ep != CPU_EP:
            return Finding("unjudged", reasons["unknown"])
        return None

    def _about_variant(self, entry: Entry) -> Finding:
        variant, first, agreement = entry.configuration.variant, self.reference.variant, entry.agreement
        if variant.name == first.name:
            return Finding("ok")
        comparable = not self.random and all(each.same_shapes for each in entry.measurements.values())
        if comparable and agreement.flaw:
            return Finding("wrong", agreement.flaw)
        if checked := (entry.base or entry).checked:
            return checked
        if not comparable:
            return Finding("unjudged", "its outputs cannot be compared, so it wins only by a `--check`")
        known = variant.precision and first.precision
        if (
            self.tolerance is None
            and known
            and precision_bits(variant.precision) < precision_bits(first.precision)
        ):
            why = f"{variant.precision} wins only by a `--check` or a `--tolerance`"
            return Finding("unjudged", f"{why}; its error is {agreement.error:.3g}")
        objection = agreement.objection(entry.configuration.tolerance(self.tolerance))
        return Finding("inexact" if objection else "ok", objection)


class Winner(NamedTuple):
    """The best candidate, and the policy's own choice among those that run and are not denied."""

    report: CandidateReport
    incumbent: CandidateReport | None

    def evidence(self, goal: Goal) -> str:
        """Say by how much it won, and why its answers are trusted."""
        report, incumbent, mine = self.report, self.incumbent, figures_of(self.report)
        text = f"{'CPU time' if goal == 'cpu' else 'median'} {show_ms(mine.cost(goal))}"
        text += f" in {len(mine.rounds_ms)} rounds"
        if incumbent is not None and incumbent is not report and incumbent.status == "inexact":
            text += f", in place of {incumbent.id}, which is inexact"
        elif incumbent is not None and (incumbent is not report or report.options):
            theirs = figures_of(incumbent.tried[0] if incumbent.tried else incumbent)
            gain = ratio(theirs.costs(goal), mine.costs(goal))
            rival = "with the policy's options" if incumbent is report else incumbent.id
            text += f", {gain:.3g} times {'less than' if goal == 'cpu' else 'as fast as'} {rival}"
            text += f" ({show_ms(theirs.cost(goal))})"
        if report.status == "ok":
            text += "" if mine.error is None else f"; error {mine.error:.2g}"
            text += f"; {report.reason}" if report.reason else ""
        return text

    def __str__(self) -> str:
        options = self.report.options
        return f"{self.report.id} with {show_options(options)}" if options else str(self.report.id)


def choose(incumbent: CandidateReport | None, rivals: Sequence[CandidateReport], goal: Goal) -> Winner | None:
    """The policy's own choice stands until it is clearly beaten. What is unjudged cannot win anew."""
    fit = [rival for rival in rivals if rival.status == "ok"]
    if incumbent is not None and incumbent.status != "inexact":
        fit = [rival for rival in fit if is_ahead(rival, incumbent, goal)]
    best = next(iter(cheapest_first(fit, lambda rival: figures_of(rival).costs(goal))), incumbent)
    return Winner(best, incumbent) if best else None


def is_ahead(one: CandidateReport, other: CandidateReport, goal: Goal) -> bool:
    return leads(figures_of(one).costs(goal), figures_of(other).costs(goal))


def figures_of(report: CandidateReport | OptionsReport) -> Figures:
    assert report.figures is not None
    return report.figures


def _figures(entry: Entry) -> Figures | None:
    if entry.failure or not entry.measurements:
        return None
    timings, agreement = [each.timing for each in entry.measurements.values()], entry.agreement
    latencies = sorted(latency for each in timings for latency in each.latencies)
    return Figures(
        median_ms=_ms(median(each.latency for each in timings)),
        p95_ms=_ms(latencies[math.ceil(0.95 * len(latencies)) - 1]),
        rounds_ms=tuple(_ms(each.latency) for each in timings),
        cpu_ms=_ms(median(each.cpu for each in timings)),
        rounds_cpu_ms=tuple(_ms(each.cpu) for each in timings),
        runs=len(latencies),
        creation_ms=_ms(median(each.creation for each in timings)),
        first_creation_ms=_ms(timings[0].creation),
        peak_memory=max(each.peak_memory for each in timings),
        node_share=timings[0].node_share,
        error=None if agreement.flaw else agreement.error,
        cosine=None if agreement.flaw else agreement.cosine,
        rounds=tuple(entry.measurements),
    )


def _ms(seconds: float) -> float:
    return round(seconds * 1000, 6)
