"""The search for the best configuration proposes steps and is told results. It has no clock.

A machine's speed drifts, so configurations are compared only within a round, which measures each of them
once. Clear losers drop out of later rounds. The phases come in the order of what they can gain, so that a
search that runs out of time has found the most that it could.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import accumulate
from statistics import median

from ..engine.catalog import CPU_EP
from .configurations import Configuration, Leeway, options_to_try
from .judging import (
    CLEAR_LEAD,
    FEWEST_ROUNDS,
    SMALLEST_LEAD,
    Costs,
    Entry,
    Finding,
    Judge,
    Measurement,
    Method,
    cheapest_first,
    is_ahead,
    ratio,
    ratios,
)
from .report import RUNNING, CandidateReport

_FINALISTS = 3  # The options of this many candidates are searched.
_BEHIND = (2, CLEAR_LEAD, 1.1)  # At these times the leader's cost, one drops out after 1, 2 and more rounds.
_NO_BETTER = 1.1  # An option drops out after one round at this many times its candidate's cost without it.
_WORTH_PROVING = 1.05  # Such a lead gets further rounds if it is still within the noise.


class Phase(StrEnum):
    """A search has these phases, in this order. The values are what a progress line says."""

    CANDIDATES = "comparing candidates"
    CHECK = "running the check"
    OPTIONS = "trying options"
    COMBINATIONS = "combining options"
    CONFIRMATION = "confirming the lead"


@dataclass(frozen=True)
class Step:
    """Measure these configurations side by side or, in `Phase.CHECK`, run the user's check on the one."""

    phase: Phase
    configurations: tuple[Configuration, ...]


class Search:
    """Searches among `candidates`, which are in the policy's order.

    `estimate` is how many seconds a measurement is taken to last until one has shown it. Afterwards,
    `cut_short` tells whether more time would have led to more steps.
    """

    def __init__(
        self,
        candidates: Sequence[Configuration],
        judge: Judge,
        leeway: Leeway,
        method: Method,
        estimate: float,
    ) -> None:
        self._judge, self._leeway, self._goal, self._rounds = judge, leeway, method.goal, method.rounds
        self._estimate, self._has_check = estimate, method.check is not None and not judge.guessed
        self._may_check = self._has_check
        self._bases = [
            Entry(each, failure=Finding("skipped", why) if (why := each.obstacle(judge.reference)) else None)
            for each in candidates
        ]
        self._entries = {entry.configuration: entry for entry in self._bases}
        self._retired: set[Entry] = set()  # There is no time to measure these.
        self._round, self._seconds_left, self._with_options = 0, 0.0, True
        self._steps = self._phases()
        self.cut_short = False

    def propose(self, seconds_left: float, *, with_options: bool = True) -> Step | None:
        """Return the next step that fits into the time left, or None if there is none.

        Each phase takes only a share of the time, and more time may be given later. So a search that was cut
        short goes through its phases again, for what they left out. Without `with_options`, it is cut
        short once the candidates are compared and checked.
        """
        self._seconds_left, self._with_options = seconds_left, with_options
        if (step := next(self._steps, None)) is None and self.cut_short:
            self._steps, self._may_check, self.cut_short = self._phases(), self._has_check, False
            step = next(self._steps, None)
        return step

    def tell(self, configuration: Configuration, result: Measurement | Finding) -> None:
        """Take the result of the current step. One that is never told counts as out of time."""
        entry = self._entries[configuration]
        if isinstance(result, Measurement):
            entry.measurements[self._round] = result
        elif result.status != "skipped" or not entry.measurements:  # Lack of time undoes no earlier round.
            entry.failure = result

    def tell_check(self, configuration: Configuration, result: Finding) -> None:
        self._entries[configuration].checked = result

    def reports(self) -> list[CandidateReport]:
        entries = self._entries.values()
        return [
            self._judge.report(base, [entry for entry in entries if entry.base is base], self._goal)
            for base in self._bases
        ]

    def _phases(self) -> Iterator[Step]:
        untried = [base for base in self._bases if not (base.failure or base.measurements)]
        rivals = self._decisive() if untried else []
        admitted = self._affordable(rivals + untried, share=0.5, at_least=0 if self._round else 2)
        self._retired = set(untried).difference(admitted)
        if len(admitted) > len(rivals):
            yield from self._measure(Phase.CANDIDATES, admitted)
        if self._contenders() != [self._incumbent()]:  # With no rival, it has nothing to prove.
            yield from self._race(Phase.CANDIDATES, FEWEST_ROUNDS)
        yield from self._check_variants()
        if not self._with_options:
            self.cut_short = True
            return
        settings = [] if self._judge.guessed else self._enter_options()
        yield from self._race(Phase.OPTIONS, FEWEST_ROUNDS)
        self._enter_combinations(settings)
        yield from self._race(Phase.COMBINATIONS, FEWEST_ROUNDS)
        yield from self._race(Phase.CONFIRMATION, self._rounds)
        while (undecided := self._undecided()) and undecided == self._affordable(undecided):
            yield from self._measure(Phase.CONFIRMATION, undecided)

    def _measure(self, phase: Phase, entries: list[Entry]) -> Iterator[Step]:
        """Propose one round. Each starts one entry later, so that none is always first."""
        if entries:
            start = self._round % len(entries)
            yield Step(phase, tuple(entry.configuration for entry in entries[start:] + entries[:start]))
            late = {each for each in entries if not each.failure and self._round not in each.measurements}
            self._retired |= late
            self.cut_short |= bool(late)
            self._round += 1

    def _race(self, phase: Phase, rounds: int) -> Iterator[Step]:
        """Propose rounds until all that stay in have had so many. When time is short, few stay in."""
        while True:
            racing = self._racing(phase)
            if racing != self._affordable(racing, share=1 / 2):
                racing = [entry for entry in racing if entry in self._decisive()]
            wanted = rounds if len(racing) > 1 else FEWEST_ROUNDS
            done = all(len(entry.measurements) >= wanted for entry in racing)
            if done or racing != self._affordable(racing):
                return
            yield from self._measure(phase, racing)

    def _check_variants(self) -> Iterator[Step]:
        """A check may take long, so only a variant that would win by it gets one."""
        while self._may_check and (contenders := self._contenders()):
            if not self._judge.awaits_check(leader := contenders[0]):
                break
            leader.checked = Finding("unjudged", "the budget left no time for the check")
            yield Step(Phase.CHECK, (leader.configuration,))
            yield from self._race(Phase.CANDIDATES, FEWEST_ROUNDS)
        self._may_check = False

    def _enter_options(self) -> list[list[Entry]]:
        """Enter each option of the best candidates alone. Returns the entries by the setting they vary."""
        contenders, settings = [each for each in self._contenders() if each.base is None], []
        for base in contenders[:_FINALISTS]:
            # Spinning alone can cost forty times the CPU time of the runs, so that goal rules out nobody yet.
            if self._goal == "latency" and ratio(self._costs(base), self._costs(contenders[0])) > _BEHIND[0]:
                break
            share = next(iter(base.measurements.values())).timing.node_share
            uses_cpu_ep = base.configuration.id.ep == CPU_EP or share != 1
            # The check passed without the loss.
            leeway = replace(self._leeway, lossy=False) if base.checked else self._leeway
            for values in options_to_try(base.configuration, leeway, uses_cpu_ep=uses_cpu_ep):
                varied = filter(None, map(base.configuration.varied, values))
                settings.append([self._entries.get(each) or Entry(each, base) for each in varied])
        self._enter(entry for setting in settings for entry in setting)
        return settings

    def _enter_combinations(self, settings: Sequence[Sequence[Entry]]) -> None:
        """Enter the options of one candidate that each gained, together."""
        gaining = self._racing(Phase.OPTIONS)
        ranked = (cheapest_first((e for e in each if e in gaining), self._goal) for each in settings)
        best = [entries[0] for entries in ranked if entries]
        for base in self._bases:
            parts = [entry.configuration.options for entry in best if entry.base is base]
            options = {column: value for part in parts for column, value in part.items()}
            if len(parts) > 1 and (combined := base.configuration.varied(options)):
                self._enter([Entry(combined, base)])

    def _enter(self, entries: Iterable[Entry]) -> None:
        new = [entry for entry in entries if entry.configuration not in self._entries]
        admitted = self._affordable(new, share=1 / (FEWEST_ROUNDS + 2))
        self._entries |= {entry.configuration: entry for entry in admitted}

    def _affordable(self, entries: list[Entry], share: float = 1, at_least: int = 0) -> list[Entry]:
        """Return the first entries, as many as that share of the time left can measure once."""

        def seconds(entry: Entry) -> float:
            known = entry.measurements or (entry.base.measurements if entry.base else {})
            return known[max(known)].seconds if known else self._estimate

        fitting = sum(total <= share * self._seconds_left for total in accumulate(map(seconds, entries)))
        self.cut_short |= max(fitting, at_least) < len(entries)
        return entries[: max(fitting, at_least)]

    def _costs(self, entry: Entry) -> Costs:
        return entry.costs(self._goal)

    def _incumbent(self) -> Entry | None:
        """Return the policy's own choice."""
        return next((base for base in self._bases if self._judge.finding(base).status in RUNNING), None)

    def _contenders(self) -> list[Entry]:
        """Return the entries that could win, best first."""
        judge, incumbent = self._judge, self._incumbent()

        def may_win(entry: Entry) -> bool:
            if entry.base is not None:
                return may_win(entry.base) and judge.may_replace_base(entry)
            status = judge.finding(entry).status
            stays = status == "unjudged" and entry is incumbent
            return status == "ok" or stays or (self._may_check and judge.awaits_check(entry))

        return cheapest_first(filter(may_win, self._entries.values()), self._goal)

    def _decisive(self) -> list[Entry]:
        """Return the leader, and those that it must beat to win."""
        leader = next(iter(self._contenders()), None)
        return list(dict.fromkeys(filter(None, (leader, leader and leader.base, self._incumbent()))))

    def _undecided(self) -> list[Entry]:
        """Return the leader and the rivals that it seems to beat, where more rounds may yet show it."""
        if not self._contenders():
            return []
        leader, *rivals = self._decisive()
        if len(leader.measurements) >= 2 * self._rounds:
            return []
        slower = (each for each in rivals if ratio(self._costs(each), self._costs(leader)) > _WORTH_PROVING)
        rivals = [each for each in slower if not is_ahead(leader, each, self._goal)]
        return [leader, *rivals] if rivals and self._retired.isdisjoint([leader, *rivals]) else []

    def _racing(self, phase: Phase) -> list[Entry]:
        """Return who is in the next round. One that dropped out comes back if the leader has since failed.

        Until options are combined, one that gains stays in, however far behind the leader it is.
        """
        contenders, incumbent = self._contenders(), self._incumbent()

        def stays(entry: Entry) -> bool:
            if entry.failure or entry in self._retired:
                return False
            if entry.base is None:
                needed = entry is incumbent and len(entry.measurements) < FEWEST_ROUNDS
                return needed or (entry in contenders and not self._is_behind(entry, contenders))
            if not entry.measurements:
                return entry.base in contenders
            gains = entry in contenders and _gains(self._costs(entry), self._costs(entry.base))
            return gains and (phase is Phase.OPTIONS or not self._is_behind(entry, contenders))

        staying = list(filter(stays, self._entries.values()))
        wanted = {*staying, *(entry.base for entry in staying)} - self._retired
        return [entry for entry in self._entries.values() if entry in wanted]

    def _is_behind(self, entry: Entry, contenders: Sequence[Entry]) -> bool:
        """A backend races only the others of its EP and device, since a row chooses among those."""
        own = entry.configuration.id
        if own.backend is not None:
            contenders = [e for e in contenders if replace(e.configuration.id, backend=own.backend) == own]
        mine, best = self._costs(entry), self._costs(contenders[0])
        return min(ratios(mine, best)) > _BEHIND[min(len(mine), len(best), len(_BEHIND)) - 1]


def _gains(option: Costs, base: Costs) -> bool:
    """Tell whether an option may yet prove better. While there are few rounds, its best one counts."""
    to_base = ratios(option, base)
    if len(to_base) == 1:
        return to_base[0] <= _NO_BETTER
    return (min if len(to_base) <= FEWEST_ROUNDS else median)(to_base) <= 1 - SMALLEST_LEAD
