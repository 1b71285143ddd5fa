"""A decision's plans are tried in turn, at the start and for each move."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

from ..engine.candidates import Candidate
from ..engine.catalog import CPU_EP
from ..engine.errors import InputError
from ..engine.kinds import fold
from ..engine.model import InMemory, ModelFile, Variant
from ..engine.plan import GuardSettings, Plan, PlanFile, default_tolerance
from ..engine.policy import Decision, evaluation_of
from ..ort.private import native_of
from ..ort.recorder import PLAIN, Setup
from ..ort.session import PlanError
from .content import Content, why_gone
from .outcomes import ApplyError, Attempt, RunFailure
from .placement import Placement, Sessions

Before = Callable[[Plan, Sequence[Attempt]], None]

MAX_ATTEMPTS = 8  # Plans that are skipped do not count.


class Attempts:
    """Holds the plans of one decision that are still to be tried, and what came of the others.

    If `insists` is true of a plan's error at the start, only a program's own first choice is tried further.

    Attributes:
        log: Every outcome so far, in order. It only grows: news of a plan is a further entry.
        first_error: What ONNX Runtime raised for the winner, if it did.
    """

    def __init__(
        self,
        decision: Decision,
        setup: Setup = PLAIN,
        *,
        fallback: bool = True,
        check_hashes: bool = False,
        insists: Callable[[PlanError], bool] | None = None,
    ) -> None:
        self.decision, self._insists = decision, insists
        self.log: list[Attempt] = []
        self.first_error: BaseException | None = None
        self._setup, self._fallback, self._check_hashes = setup, fallback, check_hashes
        self._waiting = evaluation_of(decision).to_try[: None if fallback else 1]
        self._plans = {self._waiting[0]: decision.plan} if decision.plan else {}
        self._contents: dict[str, Content] = {}
        self._signatures: Mapping[str, Any] | None = None  # These are known once the program has sessions.
        self._guard: GuardSettings | None = None  # A guard that leaves a plan goes along to the next.

    @property
    def latest(self) -> list[Attempt]:
        """Return what is now known of each plan that was tried or skipped."""
        return list({id(attempt.plan): attempt for attempt in self.log}.values())

    def content(self, variant: Variant) -> Content:
        """Return a variant's files, which all of its plans share."""
        key = repr([variant.digest, *((file.path, file.sha256) for file in variant.files)])
        return self._contents.setdefault(key, Content(variant))

    def following(self, decision: Decision) -> Attempts:
        """Return the attempts of another decision for the same sessions. What has failed stays failed."""
        attempts = Attempts(decision, self._setup, fallback=self._fallback)
        attempts._contents, attempts._signatures = self._contents, self._signatures
        failed = {attempt.plan.id: attempt for attempt in self.latest if attempt.outcome == "failed"}
        while (plan := attempts.upcoming()) and plan.id in failed:
            attempts.log.append(failed[plan.id])
            del attempts._waiting[0]
        return attempts

    def upcoming(self) -> Plan | None:
        return self._plan(self._waiting[0]) if self._waiting else None

    def next(self, before: Before, first: Collection[str] = ()) -> tuple[Placement, Sessions]:
        """Build the best plan that works. It stays the upcoming one until `settle` hears that it is in use.

        Args:
            before: Hears of each plan just before it is built, and of the attempts so far.
            first: The EPs whose plans go ahead of all others.

        Raises:
            ApplyError: No plan is left.
            InputError: At the start, a model file has changed or a sample does not fit.
        """
        self._waiting.sort(key=lambda candidate: candidate.target.entry.ep not in first)
        causes: dict[bool, BaseException | None] = {}  # The CPU EP's is what plain ONNX Runtime would raise.
        while (plan := self.upcoming()) and len(self._tried()) < MAX_ATTEMPTS:
            placement = self._placement(self._waiting[0], plan)
            if not self._gives_way_to_cpu(plan):
                try:
                    if built := self._build(placement, lambda plan: before(plan, self.latest)):
                        return placement, built
                except PlanError as error:
                    # The error's own frames would hold this one, and with it the next plan's sessions.
                    causes[plan.ep == CPU_EP] = cause = copy(error.__cause__)
                    if not self.log:
                        self.first_error = cause
                    if self._insists and is_first_choice(placement.candidate) and self._insists(error):
                        self._waiting = list(filter(is_first_choice, self._waiting))
                self.log.append(placement.attempt)
            self._waiting = [each for each in self._waiting if each is not placement.candidate]
        raise ApplyError(self.decision, self.latest) from causes.get(True, causes.get(False))

    def settle(self, placement: Placement, sessions: Sessions) -> None:
        """Note that the upcoming plan is in use."""
        self.log.append(placement.attempt)
        self._signatures, self._insists = self._signatures or _signatures(sessions), None
        del self._waiting[0]
        if placement.guard is None:  # Only a guard is likely to need the files again.
            for content in self._contents.values():
                content.close()

    def give_up(self, placement: Placement, failure: RunFailure) -> Attempt:
        """Note that the plan in use has failed, and return its attempt as it now stands."""
        known, failed = placement.attempt, replace(placement.attempt, outcome="failed", error=failure.message)
        if known.outcome == "applied" or (failure.wrong and failed != known):
            self.log.append(failed)
            placement.attempt = failed
        if known.outcome == "applied" and placement.guard is not None:
            self._guard = placement.guard
            if known.plan.ep == CPU_EP and self._fallback:
                self._try_unoptimised(placement)
        return failed

    def _try_unoptimised(self, left: Placement) -> None:
        """Put the CPU EP's own reference next, since it answered where the optimised graph did not."""
        from ..trials.reference import unoptimised

        plan = replace(unoptimised(left.plan), guard=None, probe=None, compile=False, never_prepare=True)
        self._plans[left.candidate] = plan
        self._waiting.insert(0, left.candidate)

    def _plan(self, candidate: Candidate) -> Plan:
        if candidate not in self._plans:
            self._plans[candidate] = evaluation_of(self.decision).planner(candidate).plan
        return self._plans[candidate]

    def _tried(self) -> list[Plan]:
        return [attempt.plan for attempt in self.latest if attempt.outcome != "skipped"]

    def _gives_way_to_cpu(self, plan: Plan) -> bool:
        """Keep the last attempt for the CPU EP, which is the likeliest to work."""
        tried = self._tried()
        if len(tried) < MAX_ATTEMPTS - 1 or any(each.ep == CPU_EP for each in (plan, *tried)):
            return False
        on_cpu = (each for each in self._waiting if each.target.entry.ep == CPU_EP)
        return any(not self._why_unusable(self._plan(each)) for each in on_cpu)

    def _why_unusable(self, plan: Plan) -> str | None:
        return why_unusable(self.decision, plan, files=self._signatures is None)  # A move may have them open.

    def _placement(self, candidate: Candidate, plan: Plan) -> Placement:
        guard = plan.guard
        if guard is None and self._guard is not None and plan.ep != CPU_EP:
            usual = default_tolerance(candidate.variant.precision, candidate.target.device.type)
            guard = replace(self._guard, tolerance=max(self._guard.tolerance, usual))
        return Placement(self.decision, candidate, plan, guard, self.content, self._setup)

    def _build(self, placement: Placement, before: Callable[[Plan], None]) -> Sessions | None:
        """Return the placement's sessions, or None if it is skipped. Raises PlanError if it fails."""
        plan = placement.plan
        if (why := self._why_unusable(plan)) is None:
            if self._signatures is None:
                return placement.build(before, check_hashes=self._check_hashes)
            try:
                if _signatures(sessions := placement.build(before, check_hashes=True)) == self._signatures:
                    return sessions
                why = "its inputs or outputs are not those of the session"
            except InputError as error:
                why = why_gone(error)
        placement.attempt = Attempt(plan, "skipped", why)
        return None


def is_first_choice(candidate: Candidate) -> bool:
    """Tell whether a governed program would run there by itself."""
    return bool(candidate.facts.get("caller.first_choice"))


def why_unusable(decision: Decision, plan: Plan, *, files: bool = True) -> str | None:
    """Return why this process cannot use a plan, if that shows without trying it."""
    assert decision.plan is not None
    if unset := [f"{name}={value}" for name, value in plan.env.items() if os.environ.get(name) != value]:
        how = "start the program with `ortpolicy exec` or `ortpolicy run`"
        return f"its `env` is not in force ({', '.join(unset)}); {how}"
    if roles(plan.files) != roles(decision.plan.files):
        return "its variant has other roles than the winner's"
    if files and (absent := absent_files(plan)):
        return f"there is no file `{absent[0]}`"
    return None


def roles(files: Iterable[PlanFile | ModelFile]) -> set[str]:
    return {fold(file.role or "") for file in files}


def absent_files(plan: Plan) -> list[str]:
    paths = (file.path for file in plan.files if not isinstance(file.path, InMemory))
    return [path for path in paths if not os.path.isfile(path)]  # noqa: PTH113 (It never raises.)


def _signatures(sessions: Sessions) -> dict[str, Any]:
    """Return what a program relies on. EPs know more or less of an output's shape, so that is left out."""

    def fixed(shape: Iterable[Any]) -> list[int | None]:
        return [size if isinstance(size, int) else None for size in shape]

    return {
        fold(role): (
            {wire.name: (wire.type, fixed(wire.shape)) for wire in native_of(session).inputs_meta},
            [(wire.name, wire.type) for wire in native_of(session).outputs_meta],
        )
        for role, session in sessions.items()
    }
