"""The search for the best configuration: interleaved rounds, from which clear losers drop out.

The first round tries the candidates as the policy plans them. The second adds each option, alone, to the
best few. The options that still look better after two turns are then tried together. A lead that noise hides
gets further rounds. A machine's speed drifts within seconds, so the turns of a round alternate in short
stints wherever their processes can exist side by side.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import psutil

from ..api.demo import DEMO_MODEL
from ..engine.catalog import CPU_EP
from ..engine.errors import bad_input
from ..engine.plan import Plan, PlanFile
from ..models.integrity import verify
from ..ort.session import LeftOutError, PlanError
from ..trials.child import Child, HangError, in_child
from ..trials.inputs import BadFeedError
from .comparing import CLEAR_LEAD, FEWEST_ROUNDS, SMALLEST_LEAD, Costs, cheapest_first, leads, ratio, ratios
from .configurations import Configuration, options_to_try
from .judging import Judge, Trial, UnsupportedModelError, is_random
from .measuring import (
    GivenInputs,
    GivenInputsError,
    MadeUpInputs,
    ReferenceAnswers,
    check_builds,
    run_reference,
    run_turn,
)
from .report import RUNNING, CandidateReport, Goal, show_options

Progress = Callable[[str], None]
"""Hears of each step as it starts."""

_ALLOWED_RUNS = 20  # of the reference, added to a turn's time limit, so that a slow model is not a hung one
_FINALISTS = 3  # how many candidates have their options searched
_BEHIND = (2, CLEAR_LEAD, 1.1)  # how far behind the leader a trial drops out, after one, two and more turns
_NO_BETTER = 1.1  # the same for an option after one turn, against its candidate without it
_WORTH_PROVING = 1.05  # a lead that gets further rounds if it is still within the noise
_ROOM = 4  # how many times the memory of the reference must be free for each process beside another


@dataclass(frozen=True)
class Method:
    """How to measure."""

    goal: Goal = "latency"
    tolerance: float | None = None
    rounds: int = 5
    seconds: float = 1.0  # of timed runs in each turn
    timeout: float = 300.0  # for the rest of a turn


@dataclass(frozen=True)
class Workload:
    """How a model is used. `files` are where the `inputs` were read from, if they were."""

    inputs: Sequence[GivenInputs] | MadeUpInputs
    files: Sequence[Path] = ()
    pause: float = 0  # seconds after each run
    # A turn has the machine to itself, so it cannot show what more threads or spinning would take from:
    overlaps: bool = False  # runs at the same time
    has_company: bool = False  # other models of the program


def ask_reference(reference: Configuration, workload: Workload, method: Method) -> ReferenceAnswers:
    """Raises InputError: what the reference cannot run says nothing about any candidate."""
    verify(reference.variant)
    plan = reference.ready_plan()
    try:
        return in_child(run_reference, plan, workload.inputs, timeout=method.timeout, env=plan.env)
    except BadFeedError as error:
        help, file = error.help, None
        if isinstance(workload.inputs, MadeUpInputs):
            help = (
                help or "describe the inputs with `--shape` and `--value`, or give real ones with `--inputs`"
            )
        elif workload.files and isinstance(error, GivenInputsError):
            file = workload.files[error.position]
        raise bad_input(str(error), help, file=file) from None
    except PlanError as error:
        help = "raise `--timeout`" if isinstance(error, HangError) else None
        raise bad_input(f"the reference, {reference.id}, does not run: {error}", help) from None


class Search:
    """`candidates` are in the policy's order. Each turn is a process of its own."""

    def __init__(
        self,
        candidates: Sequence[Configuration],
        reference: Configuration,
        answers: ReferenceAnswers,
        workload: Workload,
        method: Method,
    ) -> None:
        self._reference, self._answers, self._workload, self._method = reference, answers, workload, method
        self._bases = [
            Trial(each, failure=BadFeedError(why) if (why := each.obstacle(reference)) else None)
            for each in candidates
        ]
        self._trials = list(self._bases)
        self._racing = [trial for trial in self._bases if trial.failure is None]
        self._settings: dict[Trial, list[list[Trial]]] = {}  # a finalist's trials, by the setting they vary

    def run(self, progress: Progress) -> list[CandidateReport]:
        for trial in self._racing:
            verify(trial.configuration.variant)  # no row may carry a hash that is not the file's
        number = 0
        while self._is_open():
            self._round(self._racing, number, progress)
            number += 1
            if number == 1 and not self._answers.guessed:
                self._add_options()
            self._racing = list(self._survivors(combined=number > 3))
            if number == 3:
                self._combine_options()
        for further in range(self._method.rounds):
            if undecided := self._undecided():
                self._round(undecided, number + further, progress)
        return [self._judge().report(base, self._method.goal) for base in self._bases]

    def _round(self, trials: list[Trial], number: int, progress: Progress) -> None:
        """Each round starts one trial later, so that none is always first."""
        start = number % len(trials)
        for heat in self._heats(trials[start:] + trials[:start]):
            with ExitStack() as stack:
                turns = [stack.enter_context(closing(self._turn(each, number, progress))) for each in heat]
                while turns:
                    turns = [turn for turn in turns if next(turn, False)]

    def _heats(self, trials: list[Trial]) -> list[list[Trial]]:
        """Those that exist side by side. An accelerator may have no room for a second session."""
        free = psutil.virtual_memory().available
        free = min(free, self._reference.decision.inventory.host.memory or free)
        size = max(1, free // (_ROOM * self._answers.peak_memory))
        on_cpu = [trial for trial in trials if trial.configuration.is_on_cpu]
        together = [on_cpu[start : start + size] for start in range(0, len(on_cpu), size)]
        return together + [[trial] for trial in trials if trial not in on_cpu]

    def _undecided(self) -> list[Trial]:
        """The leader and those that it must beat to win, if it seems to and the rounds do not yet show it."""
        incumbent, contenders = self._contenders()
        if not contenders:
            return []
        leader = contenders[0]
        rivals = [
            trial
            for trial in contenders
            if trial in (incumbent, leader.base)
            and ratio(self._costs(trial), self._costs(leader)) > _WORTH_PROVING
            and not leads(self._costs(leader), self._costs(trial))
        ]
        return [leader, *rivals] if rivals else []

    def _is_open(self) -> bool:
        wanted = self._method.rounds if len(self._racing) > 1 else FEWEST_ROUNDS
        return any(len(trial.turns) < wanted for trial in self._racing)

    def _judge(self) -> Judge:
        return Judge(self._trials, self._reference, self._answers, self._method.tolerance)

    def _costs(self, trial: Trial) -> Costs:
        return trial.costs(self._method.goal)

    def _turn(self, trial: Trial, number: int, progress: Progress) -> Generator[bool, None, None]:
        """Gives True after each stint but the last."""
        progress(f"{trial.configuration.id} {show_options(trial.configuration.options)}")
        method, answers, pause = self._method, self._answers, self._workload.pause
        runs = _ALLOWED_RUNS * (answers.seconds + pause * len(answers.runs))
        limit = round(method.timeout + method.seconds + runs, 1)
        plan = trial.configuration.ready_plan()
        try:
            child = Child(run_turn, plan, answers.runs, method.seconds, pause, timeout=limit, env=plan.env)
            with child:
                while child.resume():
                    yield True
            trial.turns[number] = child.result()
        except PlanError as error:
            # Its subclasses are faults of other kinds, and `observed` means that a session was built.
            refused = type(error) is PlanError and not error.observed.providers
            blames_model = refused and not trial.turns and trial.base is None and self._builds_demo(plan)
            trial.failure = UnsupportedModelError(str(error)) if blames_model else error

    def _builds_demo(self, plan: Plan) -> bool:
        """If it does, this installation of the EP is sound."""
        demo = replace(plan, files=(PlanFile(str(DEMO_MODEL), None, None),), compile=False, cpu_nodes=True)
        try:
            in_child(check_builds, demo, timeout=self._method.timeout, env=plan.env)
        except PlanError as error:  # it need not take the demo's nodes
            return bool(error.observed.providers) and not isinstance(error, LeftOutError)
        return True

    def _contenders(self) -> tuple[Trial | None, list[Trial]]:
        """The policy's own choice, and the trials that could win, best first."""
        judge = self._judge()
        statuses = {base: judge.status(base)[0] for base in self._bases}
        incumbent = next((base for base in self._bases if statuses[base] in RUNNING), None)

        def may_win(trial: Trial) -> bool:
            status = statuses[base := trial.base or trial]
            fit = status == "ok" or (status == "unjudged" and base is incumbent)
            return fit and (trial is base or judge.may_replace_base(trial))

        entered = dict.fromkeys(self._bases + self._racing)
        measured = (trial for trial in entered if trial.turns and trial.failure is None)
        return incumbent, cheapest_first(filter(may_win, measured), self._costs)

    def _add_options(self) -> None:
        workload, goal = self._workload, self._method.goal
        _, contenders = self._contenders()
        for base in contenders[:_FINALISTS]:
            # Spinning alone can cost forty times the CPU time of the runs, so that goal rules out nobody yet.
            if goal == "latency" and ratio(self._costs(base), self._costs(contenders[0])) > _BEHIND[0]:
                break
            settings = options_to_try(
                base.configuration,
                uses_cpu_ep=base.configuration.id.ep == CPU_EP or base.turns[0].node_share != 1,
                more_threads=not workload.overlaps,
                more_spinning=goal == "latency"
                and not (workload.pause or workload.overlaps or workload.has_company),
                ep_options=not is_random(self._answers),  # they may change answers that nobody can check
                lossy=self._method.tolerance is not None,
            )
            self._settings[base] = [
                [trial for options in setting if (trial := self._enter(base, options))]
                for setting in settings
            ]

    def _combine_options(self) -> None:
        for base, settings in self._settings.items():
            surviving = ([trial for trial in setting if trial in self._racing] for setting in settings)
            best = [cheapest_first(trials, self._costs)[0] for trials in surviving if trials]
            if len(best) > 1:
                self._enter(base, {k: v for each in best for k, v in each.configuration.options.items()})

    def _enter(self, base: Trial, options: dict[str, str]) -> Trial | None:
        if (varied := base.configuration.varied(options)) is None:
            return None
        self._trials.append(trial := Trial(varied, base))
        self._racing.append(trial)
        return trial

    def _survivors(self, *, combined: bool) -> Iterator[Trial]:
        """Until options are `combined`, one that gains stays, however far behind the leader it is.

        A candidate that dropped out comes back if the leader has since failed, or proved slower.
        """
        judge, (incumbent, contenders) = self._judge(), self._contenders()
        varied = [
            trial
            for trial in self._racing
            if trial.base is not None
            and trial.base.failure is None
            and trial.failure is None
            and (not trial.turns or (trial in contenders and self._gains(trial, trial.base)))
            and not (combined and self._is_behind(trial, contenders))
        ]
        for base in self._bases:
            if judge.status(base)[0] not in RUNNING:
                continue
            young = len(base.turns) < FEWEST_ROUNDS
            needed = (young and base is incumbent) or any(trial.base is base for trial in varied)
            if needed or ((young or base in contenders) and not self._is_behind(base, contenders)):
                yield base
        yield from varied

    def _gains(self, trial: Trial, base: Trial) -> bool:
        to_base = ratios(self._costs(trial), self._costs(base))
        if len(to_base) == 1:
            return to_base[0] <= _NO_BETTER
        # While there are few rounds, the best one counts.
        return (min if len(to_base) <= FEWEST_ROUNDS else median)(to_base) <= 1 - SMALLEST_LEAD

    def _is_behind(self, trial: Trial, contenders: Sequence[Trial]) -> bool:
        """A backend races only the others of its EP and device, since a row chooses among those."""
        own = trial.configuration.id
        if own.backend is not None:
            contenders = [t for t in contenders if replace(t.configuration.id, backend=own.backend) == own]
        if not trial.turns or not contenders:
            return False
        to_leader = ratios(self._costs(trial), self._costs(contenders[0]))
        return min(to_leader) > _BEHIND[min(len(to_leader), len(_BEHIND)) - 1]
