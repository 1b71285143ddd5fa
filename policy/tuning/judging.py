"""From turns to verdicts: who answers well enough to win, what counts as a lead, and who wins."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from statistics import median
from typing import NamedTuple

from ..engine.catalog import CPU_EP
from ..engine.plan import default_tolerance
from ..models.precision import widest_first
from ..ort.session import PlanError
from ..trials.child import CrashError, HangError, KilledError
from ..trials.compare import Agreement, worst
from ..trials.inputs import BadFeedError
from .comparing import Costs, cheapest_first, leads, ratio
from .configurations import Configuration
from .measuring import ReferenceAnswers, RunError, Turn
from .report import DENIED, CandidateReport, Figures, Goal, OptionsReport, Status, show_ms, show_options

DEFAULT_TOLERANCE = 0.01

_WRONG = 0.1  # an error that no EP's rounding of floats explains
_WRONG_UNSEEN = 0.5  # the same for a variant that was not seen on the CPU EP, and may be lossy itself
_MARGIN = 3  # how many times a known, innocent error an EP's may be


class UnsupportedModelError(PlanError):
    """The plan builds a session for another model, and none for this one."""


@dataclass(eq=False)
class Trial:
    """One configuration's turns so far. `base` is the trial of the same candidate with no options."""

    configuration: Configuration
    base: Trial | None = None
    turns: dict[int, Turn] = field(default_factory=dict)  # by round
    failure: PlanError | None = None

    def costs(self, goal: Goal) -> Costs:
        return {number: turn.cpu if goal == "cpu" else turn.latency for number, turn in self.turns.items()}


def is_random(answers: ReferenceAnswers) -> bool:
    """Whether the reference disagrees with itself too much to judge others by."""
    return answers.spread.flaw is not None or answers.spread.error > DEFAULT_TOLERANCE


class Judge:
    """Judges each trial beside the others of its variant, so that an EP is blamed only for its own part."""

    def __init__(
        self,
        trials: Sequence[Trial],
        reference: Configuration,
        answers: ReferenceAnswers,
        tolerance: float | None,
    ) -> None:
        self._trials, self._reference, self._answers, self._tolerance = trials, reference, answers, tolerance
        ran = [trial for trial in trials if trial.turns and trial.base is None]
        self._ran = {reference.variant.name, *(trial.configuration.variant.name for trial in ran)}
        self._own_errors = {
            trial.configuration.variant.name: _agreement(trial).error
            for trial in ran
            if trial.configuration.id.ep == CPU_EP
        } | {reference.variant.name: 0.0}

    def report(self, base: Trial, goal: Goal) -> CandidateReport:
        """A candidate, with the best of the options that lead the policy's own."""
        varied = [trial for trial in self._trials if trial.base is base]
        better = [t for t in varied if self.may_replace_base(t) and leads(t.costs(goal), base.costs(goal))]
        better = cheapest_first(better, lambda trial: trial.costs(goal))
        # An option stays only if it earns its place.
        as_good = (trial for trial in better if not leads(better[0].costs(goal), trial.costs(goal)))
        best = min(as_good, key=lambda trial: len(trial.configuration.options), default=base)
        tried = tuple(map(self._options_report, (base, *varied))) if varied else ()
        own = self._options_report(best)
        return CandidateReport(
            **asdict(base.configuration.id),
            status=own.status,
            reason=own.reason,
            figures=own.figures,
            options=own.options,
            tried=tried,
        )

    def status(self, trial: Trial) -> tuple[Status, str | None]:
        """With the reason for any but `ok`."""
        status, reason = self._of_answers(trial) if trial.failure is None else self._of_failure(trial)
        if self._answers.guessed and status in DENIED:
            excused: Status = "unjudged" if trial.failure is None else "failed"
            return excused, f"{reason}, on shapes that were guessed"
        return status, reason

    def may_replace_base(self, trial: Trial) -> bool:
        """Whether a candidate answers as well with these options as it does without."""
        assert trial.base is not None
        status, base = self.status(trial)[0], self.status(trial.base)[0]
        if status == "ok" or status != base or trial.failure is not None:
            return status == "ok" and base not in (*DENIED, "failed")
        added_error = _agreement(trial).error - _agreement(trial.base).error
        return status in ("unjudged", "inexact") and (is_random(self._answers) or added_error <= 1e-4)

    def _options_report(self, trial: Trial) -> OptionsReport:
        figures = _figures(trial) if trial.failure is None else None
        return OptionsReport(trial.configuration.options, *self.status(trial), figures)

    def _of_failure(self, trial: Trial) -> tuple[Status, str]:
        error, ran_elsewhere = trial.failure, trial.configuration.variant.name in self._ran
        match error:
            case BadFeedError():
                return "skipped", str(error)
            case KilledError():  # as when memory runs out, which says more of the moment than of the EP
                return "failed", str(error)
            case HangError():
                return "hung", str(error)
            case CrashError():
                return "crashed", str(error)
            case RunError() if ran_elsewhere:
                return "broken", f"failed to run: {error}"
            case RunError():
                return "skipped", f"no EP runs this variant on these inputs: {error}"
            case UnsupportedModelError() if ran_elsewhere:
                return "unsupported", str(error)
        return "failed", str(error)

    def _of_answers(self, trial: Trial) -> tuple[Status, str | None]:
        variant, agreement = trial.configuration.variant, _agreement(trial)
        is_reference = trial.configuration.id == self._reference.id
        if is_reference and (trial.base is None or is_random(self._answers)):
            return "ok", None
        if is_random(self._answers):
            return "unjudged", "the model gives other answers on each run"
        same_shapes = all(turn.same_shapes for turn in trial.turns.values())
        if variant.name != self._reference.variant.name and not same_shapes:
            return "unjudged", f"this variant's outputs cannot be compared: {agreement.flaw}"
        if agreement.flaw:
            return "wrong", agreement.flaw
        given = DEFAULT_TOLERANCE if self._tolerance is None else self._tolerance
        tolerance = max(given, _MARGIN * self._answers.spread.error)
        own = self._own_errors.get(variant.name)
        innocent = _WRONG_UNSEEN if own is None else _MARGIN * own
        if agreement.error > max(tolerance, innocent, _WRONG, 2 * default_tolerance(variant.precision)):
            return "wrong", f"its answers are off by {agreement.error:.3g}"
        if self._tolerance is None and self._narrower(variant.precision):
            return (
                "unjudged",
                f"{variant.precision} wins only under a `--tolerance`; its error is {agreement.error:.3g}",
            )
        if agreement.error > tolerance:
            return "inexact", f"its error of {agreement.error:.3g} is above the tolerance of {tolerance:.3g}"
        return "ok", None

    def _narrower(self, precision: str | None) -> bool:
        first = self._reference.variant.precision
        return bool(precision and first) and widest_first(precision) > widest_first(first)


class Winner(NamedTuple):
    report: CandidateReport
    incumbent: CandidateReport | None  # the policy's choice, of those that run and are not denied

    def evidence(self, goal: Goal) -> str:
        """Why it won, for a row's cell."""
        mine, incumbent = figures_of(self.report), self.incumbent
        text = f"{'CPU time' if goal == 'cpu' else 'median'} {show_ms(mine.cost(goal))}"
        text += f" in {len(mine.rounds_ms)} rounds"
        if mine.error is not None and self.report.status == "ok":
            text += f", error {mine.error:.2g}"
        if incumbent is None or (incumbent is self.report and not incumbent.options):
            return text
        if incumbent is not self.report and incumbent.status == "inexact":
            return f"{text}, in place of {incumbent.id}: {incumbent.reason}"
        theirs = figures_of(incumbent.tried[0] if incumbent.tried else incumbent)
        gain = ratio(theirs.costs(goal), mine.costs(goal))
        lead = f"{gain:.3g} times {'less than' if goal == 'cpu' else 'as fast as'}"
        rival = "with the policy's options" if incumbent is self.report else incumbent.id
        return f"{text}, {lead} {rival} ({show_ms(theirs.cost(goal))})"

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


def _agreement(trial: Trial) -> Agreement:
    return worst(turn.agreement for turn in trial.turns.values())


def _figures(trial: Trial) -> Figures:
    turns, agreement = list(trial.turns.values()), _agreement(trial)
    latencies = sorted(latency for turn in turns for latency in turn.latencies)
    return Figures(
        median_ms=_ms(median(turn.latency for turn in turns)),
        p95_ms=_ms(latencies[math.ceil(0.95 * len(latencies)) - 1]),
        rounds_ms=tuple(_ms(turn.latency) for turn in turns),
        cpu_ms=_ms(median(turn.cpu for turn in turns)),
        rounds_cpu_ms=tuple(_ms(turn.cpu) for turn in turns),
        runs=len(latencies),
        creation_ms=_ms(median(turn.creation for turn in turns)),
        first_creation_ms=_ms(turns[0].creation),
        peak_memory=max(turn.peak_memory for turn in turns),
        node_share=turns[0].node_share,
        error=None if agreement.flaw else agreement.error,
        cosine=None if agreement.flaw else agreement.cosine,
        rounds=tuple(trial.turns),
    )


def _ms(seconds: float) -> float:
    return round(seconds * 1000, 6)
