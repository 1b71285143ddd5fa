"""These functions say who answers well enough to win, and who wins. Nothing here runs a model.

Two questions are kept apart. Whether an EP is right is asked as a guard asks it: against the same variant on
the CPU EP, by the same comparison and tolerance. Whether another variant is good enough is for the user to
say, with `--tolerance` or `--check`.

A machine's speed drifts, so costs are kept by the number of their round, and compared only within one.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cmp_to_key
from statistics import fmean, median, stdev
from typing import NamedTuple, TypeVar

from ..engine.catalog import CPU_EP
from ..engine.model import precision_bits
from ..trials.compare import Agreement, worst
from ..trials.verdict import Verdict
from .configurations import Configuration
from .measuring import Timing
from .report import DENIED, CandidateReport, Figures, Goal, OptionsReport, Status, show_ms, show_options

Costs = Mapping[int, float]
Measured = TypeVar("Measured", "Entry", CandidateReport)

SMALLEST_LEAD = 0.03
FEWEST_ROUNDS = 3  # Fewer show no lead.
CLEAR_LEAD = 1.25  # If a rival always cost this many times as much, no statistics are needed.

_STUDENT = (2.92, 2.35, 2.13, 2.02, 1.94, 1.89, 1.86, 1.83)  # It is one-sided, at 5%, from three rounds up.
_TINY = 1e-9  # This stands for a cost that was too small for the clock.


@dataclass(frozen=True)
class Method:
    """Says how to measure and to judge. Each field is the flag of its name."""

    goal: Goal = "latency"
    tolerance: float | None = None
    check: str | None = None
    rounds: int = 5
    seconds: float = 1.0
    timeout: float = 300.0


class Finding(NamedTuple):
    """A finding is a status, with the reason for it."""

    status: Status
    reason: str | None = None


@dataclass(frozen=True)
class Measurement:
    """Holds what one process found out about one configuration.

    Attributes:
        seconds: How long the measurement took in all.
        verdicts: Those on its EP, against the same variant on the CPU EP.
        agreement: How far its answers are from the first variant's.
        same_shapes: Whether its outputs have the shapes of the first variant's.
    """

    timing: Timing
    seconds: float
    verdicts: Sequence[Verdict] = ()
    agreement: Agreement = field(default_factory=Agreement)
    same_shapes: bool = True


@dataclass(eq=False)
class Entry:
    """An entry is a configuration in the search. `base` is that of its candidate with no options."""

    configuration: Configuration
    base: Entry | None = None
    measurements: dict[int, Measurement] = field(default_factory=dict)  # The keys number the rounds.
    failure: Finding | None = None
    checked: Finding | None = None  # This is what the user's `--check` found.

    def costs(self, goal: Goal) -> Costs:
        timings = {number: each.timing for number, each in self.measurements.items()}
        return {number: each.cpu if goal == "cpu" else each.latency for number, each in timings.items()}

    @property
    def agreement(self) -> Agreement:
        return worst(each.agreement for each in self.measurements.values())


@dataclass(frozen=True)
class Judge:
    """Gives each entry its status.

    Attributes:
        tolerance: The user's own.
        random: Two runs of the reference differ too much to hold another variant against it.
        guessed: The inputs have shapes that nobody asked for.
    """

    reference: Configuration
    tolerance: float | None = None
    random: bool = False
    guessed: bool = False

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
        better = [each for each in varied if self.may_replace_base(each) and is_ahead(each, base, goal)]
        better = cheapest_first(better, goal)
        # An option stays only if it earns its place.
        as_good = (entry for entry in better if not is_ahead(better[0], entry, goal))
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
        lower = known and precision_bits(variant.precision) < precision_bits(first.precision)
        if lower and self.tolerance is None:
            why = f"{variant.precision} wins only by a `--check` or a `--tolerance`"
            return Finding("unjudged", f"{why}; its error is {agreement.error:.3g}")
        objection = agreement.objection(entry.configuration.tolerance(self.tolerance))
        return Finding("inexact" if objection else "ok", objection)


class Winner(NamedTuple):
    """Holds the best candidate, and the policy's own choice among those that run and are not denied."""

    report: CandidateReport
    incumbent: CandidateReport | None

    def evidence(self, goal: Goal) -> str:
        """Say by how much it won, and why its answers are trusted."""
        report, incumbent, figures = self.report, self.incumbent, self.report.figures
        assert figures is not None
        text = f"{'CPU time' if goal == 'cpu' else 'median'} {show_ms(report.cost(goal))}"
        text += f" in {len(figures.rounds)} rounds"
        if incumbent is not None and incumbent is not report and incumbent.status == "inexact":
            text += f", in place of {incumbent.id}, which is inexact"
        elif incumbent is not None and (incumbent is not report or report.options):
            theirs = incumbent.tried[0] if incumbent.tried else incumbent
            gain = ratio(theirs.costs(goal), report.costs(goal))
            rival = "with the policy's options" if incumbent is report else incumbent.id
            text += f", {gain:.3g} times {'less than' if goal == 'cpu' else 'as fast as'} {rival}"
            text += f" ({show_ms(theirs.cost(goal))})"
        if report.status == "ok":
            text += "" if figures.error is None else f"; error {figures.error:.2g}"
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
    best = next(iter(cheapest_first(fit, goal)), incumbent)
    return Winner(best, incumbent) if best else None


def ratios(one: Costs, other: Costs) -> list[float]:
    """Return the ratio in each round that both were in or, if there is none, that of their medians."""
    pairs = [(one[number], other[number]) for number in one if number in other]
    pairs = pairs or [(median(one.values()), median(other.values()))]
    return [max(mine, _TINY) / max(theirs, _TINY) for mine, theirs in pairs]


def ratio(one: Costs, other: Costs) -> float:
    return median(ratios(one, other))


def leads(one: Costs, other: Costs) -> bool:
    """Tell whether `one` is lower beyond the noise: clearly in every round, or by a paired t-test."""
    logs = list(map(math.log, ratios(one, other)))
    if len(one) < FEWEST_ROUNDS or ratio(one, other) > 1 - SMALLEST_LEAD:
        return False
    if max(logs) < -math.log(CLEAR_LEAD):
        return True
    if len(logs) < FEWEST_ROUNDS:
        return False
    student = _STUDENT[min(len(logs) - FEWEST_ROUNDS, len(_STUDENT) - 1)]
    return fmean(logs) + student * stdev(logs) / math.sqrt(len(logs)) < 0


def is_ahead(one: Measured, other: Measured, goal: Goal) -> bool:
    return leads(one.costs(goal), other.costs(goal))


def cheapest_first(items: Iterable[Measured], goal: Goal) -> list[Measured]:
    def order(one: Measured, other: Measured) -> int:
        behind = ratio(one.costs(goal), other.costs(goal))
        return (behind > 1) - (behind < 1)

    return sorted(items, key=cmp_to_key(order))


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
