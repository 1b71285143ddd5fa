"""A journal tells the audit folder, and the program's own logging, what one `apply` does."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from ..engine.candidates import FIT, PIN
from ..engine.errors import Error, InputError
from ..engine.lazy import lazy
from ..engine.model import InMemory
from ..engine.plain import to_plain
from ..engine.plan import Plan, PlanFile, candidate_id
from ..engine.policy import Decision, stored_request
from ..engine.redaction import redact_text
from ..sessions.outcomes import ApplyError, Attempt, RunFailure, setback_of, warnings_about
from ..sessions.usage import Meter
from ..storage.environment import SUMMARY_VARIABLE, variable
from ..storage.files import expand_home
from .events import ERROR, INFO, WARNING, AuditError, listener
from .records import Event, EventName, Mismatch, PassedOver, Setback, new_event, process_mark, shortened

# These keep a record short. The stored inputs still hold what a `decision` leaves out.
_RIVALS, _PROBLEMS, _SETBACKS, _WARNINGS, _SHAPES = 5, 10, 32, 16, 32
_SERVED_ON = "this was a reload, so the old session went on serving"

# Some programs build a session for every query, from one decision.
_reasons: WeakKeyDictionary[Decision, tuple[tuple[str, ...], tuple[PassedOver, ...]]] = WeakKeyDictionary()


class Journal:
    """A journal listens to one `Mover`. With no folder and no logging, it works out nothing."""

    def __init__(self, decision: Decision, folder: Path | None, *, best_effort: bool = False) -> None:
        self._decision, self._best_effort, self._id = decision, best_effort, os.urandom(4).hex()
        self._folder = folder and expand_home(str(folder), "audit").absolute()
        self._unwritable = False  # One start or move waits for a stuck folder once, not for each record.
        self._setbacks: tuple[Setback, ...] = ()  # `usage` records repeat them, since they outlive a prune.
        self._is_reload = False

    def decided(self, *, only: bool = False) -> None:
        def describe() -> Event:
            problems = tuple(map(shortened, self._decision.inventory.problems[:_PROBLEMS]))
            details = {"passed_over": self._reasons[1], "problems": problems, "decided_only": only}
            return self.event("decision", self._decision.plan, **details)

        self._tell(INFO, describe)

    def attempting(self, plan: Plan, earlier: Sequence[Attempt] = ()) -> None:
        self._tell(INFO, lambda: self.event("attempt", plan, setbacks=_setbacks(earlier)))

    def meter(self, attempt: Attempt, file: PlanFile) -> Meter:
        """Return what counts the calls of one of a plan's files, for the audit folder and for a summary."""
        path, summary = None if isinstance(file.path, InMemory) else file.path, variable(SUMMARY_VARIABLE)
        if not (self._folder or summary):
            return Meter(path)
        from .publisher import published_meter

        event = self.event(
            "usage", attempt.plan, cpu_operators=attempt.cpu_operators, setbacks=self._setbacks
        )
        return published_meter(self._decision, event, path, self._folder, Path(summary) if summary else None)

    def applied(self, attempts: Sequence[Attempt]) -> None:
        self._took("applied", "fell back to" if attempts[:-1] else "runs on", attempts)

    def following(self, decision: Decision) -> Journal:
        """Return the journal of the same sessions under a reloaded policy."""
        journal = Journal(decision, self._folder, best_effort=self._best_effort)
        journal._is_reload = True
        return journal

    def followed(self, attempts: Sequence[Attempt]) -> None:
        self._took("moved", "moved to", attempts)

    def unchecked(self, attempt: Attempt) -> None:
        why = shortened(attempt.unchecked or "")
        with suppress(AuditError):  # It has been reported, and the call goes on.
            self._tell(INFO, lambda: self.event("unchecked", attempt.plan, unchecked=why))

    def failed(self, attempts: Sequence[Attempt], error: Error) -> None:
        plan, warnings = self._decision.plan, (_SERVED_ON,) if self._is_reload else ()
        details = {"setbacks": _setbacks(attempts), "degraded": plan is not None, "error": _summary(error)}
        self._tell(ERROR, lambda: self.event("failed", plan, warnings=warnings, **details))

    def moving(self) -> None:
        self._unwritable = False

    def moved(self, attempts: Sequence[Attempt], left: Attempt, failure: RunFailure) -> None:
        line = self._line("moved to", attempts[-1].plan, [setback_of(left)])
        findings = _guards_findings(attempts[:-1], left, failure)
        self._tell(WARNING, lambda: self._in_use("moved", attempts, **findings), line)

    def stuck(self, attempts: Sequence[Attempt], left: Attempt, failure: RunFailure) -> None:
        """Record that a run failed, and that its session cannot move."""
        findings = _guards_findings(attempts, left, failure)
        with suppress(AuditError):  # It has been reported, and the call's own error matters more.
            self._tell(ERROR, lambda: self.event("failed", left.plan, **findings))

    def event(self, name: EventName, plan: Plan | None, **details: Any) -> Event:
        decision, host = self._decision, self._decision.inventory.host
        if plan is not None:
            hashes = {"model_sha256": plan.files[0].sha256, "model_digest": plan.model_digest}
            details |= _naming(plan) | hashes
            if decision.model.supplied is not None:
                asked = decision.model.variants[0].files[0]
                details.update(file=plan.files[0].path, asked_file=asked.path, asked_sha256=asked.sha256)
        details |= {
            "ort_version": host.ort_version,
            "request": stored_request(decision),
            "rules": self._reasons[0],
        }
        return new_event(
            name,
            decision.policy,
            host.name,
            process_mark() + self._id,
            decision.id,
            decision.model.name,
            **details,
        )

    @lazy
    def _reasons(self) -> tuple[tuple[str, ...], tuple[PassedOver, ...]]:
        if (decision := self._decision) not in _reasons:
            _reasons[decision] = _deciding_rules(decision), _passed_over(decision)
        return _reasons[decision]

    def _took(self, name: EventName, verb: str, attempts: Sequence[Attempt]) -> None:
        """Tell of the start on the last of these attempts, or of the move to it under a new policy."""
        warnings, setbacks = warnings_about(self._decision, attempts), set(map(setback_of, attempts[:-1]))
        causes = [each for each in warnings if each in setbacks]
        line = self._line(
            verb, attempts[-1].plan, causes, [each for each in warnings if each not in setbacks]
        )
        details = {"setbacks": _setbacks(attempts[:-1]), "degraded": len(attempts) > 1}
        self._tell(WARNING if line else INFO, lambda: self._in_use(name, attempts, **details), line)

    def _in_use(self, name: EventName, attempts: Sequence[Attempt], **details: Any) -> Event:
        last, warnings = attempts[-1], warnings_about(self._decision, attempts)
        self._setbacks = details["setbacks"]
        return self.event(
            name,
            last.plan,
            providers=last.providers,
            nodes=last.nodes,
            cpu_operators=last.cpu_operators,
            seconds=last.seconds,
            unchecked=last.unchecked and shortened(last.unchecked),
            notes=tuple(map(shortened, last.notes)),
            warnings=tuple(map(shortened, warnings[:_WARNINGS])),
            **details,
        )

    def _line(self, verb: str, plan: Plan, causes: Sequence[str], notes: Sequence[str] = ()) -> str | None:
        """Only the failure of another plan is called a cause. Another warning need not be the reason."""
        said = [
            f"{label}: {'; '.join(texts)}" for label, texts in (("Cause", causes), ("Note", notes)) if texts
        ]
        return ". ".join([f"{self._decision.model.name} {verb} {plan}", *said]) if said else None

    def _tell(self, level: int, describe: Callable[[], Event], line: str | None = None) -> None:
        """`line` is for a program that has set up no logging. An error needs none, since it is raised."""
        listen, folder = listener(level, line), None if self._unwritable else self._folder
        if folder is None and listen is None:
            return
        event = describe()
        if folder is not None:
            event = self._record(folder, event)
        if listen is not None:
            listen(to_plain(event, sparse=True))

    def _record(self, folder: Path, event: Event) -> Event:
        """Return the event with the names of its stored inputs."""
        from .writer import record, report_failure

        try:
            event = record(folder, event, self._decision)
        except AuditError as error:
            self._unwritable = True
            report_failure(error, WARNING if self._best_effort else ERROR, run=event.run)
            if not self._best_effort:
                raise
        else:
            if event.event == "decision" and not event.decided_only:
                from .publisher import announce

                announce(folder, event)
        return event


def _deciding_rules(decision: Decision) -> tuple[str, ...]:
    """List the rules that removed or outranked a candidate, or gave the winner its backend or an option."""
    ranking = [standing.rule for standing in decision.candidates if standing.rule]
    shaping = [
        step.rule
        for step in decision.trace
        if step.outcome in ("set", "unset")
        or (step.candidate, step.stage, step.outcome) == (0, "backend", "matched")
        or (step.stage, step.outcome) == ("models", "matched")
    ]
    return tuple(dict.fromkeys(ranking + shaping))


def _passed_over(decision: Decision) -> tuple[PassedOver, ...]:
    """Denials come first, since they are what an auditor asks about."""
    winner = decision.plan and (decision.plan.ep, decision.plan.device)
    others = [each for each in decision.candidates if (each.ep, each.device) != winner]
    best: dict[tuple[str, str], PassedOver] = {}
    # A variant that does not fit must not hide the rule that denied the others.
    for each in sorted(others, key=lambda each: each.rule in (FIT, PIN)):
        best.setdefault(
            (each.ep, each.device), PassedOver(each.ep, each.device, each.rule or "", not each.rank)
        )
    return tuple(sorted(best.values(), key=lambda each: (each.rule == PIN, not each.removed))[:_RIVALS])


def _guards_findings(attempts: Sequence[Attempt], left: Attempt, failure: RunFailure) -> dict[str, Any]:
    shapes = dict(list(failure.shapes.items())[:_SHAPES])
    return {
        "setbacks": _setbacks([*(each for each in attempts if each.plan is not left.plan), left]),
        "degraded": True,
        "error": shortened(redact_text(failure.message, left.plan)),
        "evidence": Mismatch(
            failure.call, failure.output, failure.error, failure.tolerance, shapes, failure.served
        ),
    }


def _setbacks(attempts: Sequence[Attempt]) -> tuple[Setback, ...]:
    """Any number of plans can be skipped; of those, the first are kept."""
    return tuple(
        Setback(
            **_naming(each.plan),
            outcome=each.outcome,
            error=each.error and shortened(each.error),
            providers=each.providers,
            nodes=each.nodes,
        )
        for position, each in enumerate(attempts)
        if position < _SETBACKS or each.outcome != "skipped"
    )


def _naming(plan: Plan) -> dict[str, Any]:
    return {"plan_id": plan.id, **to_plain(candidate_id(plan))}


def _summary(error: Error) -> str:
    if isinstance(error, ApplyError):
        return "no plan gave a session" if error.attempts else "nothing is eligible"
    message = error.diagnostics[0].message if isinstance(error, InputError) else str(error).partition("\n")[0]
    return shortened(message)
