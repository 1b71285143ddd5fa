"""A describer turns a decision and its attempts into events."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from ..engine.candidates import FIT, PIN
from ..engine.errors import Error, InputError
from ..engine.plain import to_plain
from ..engine.plan import Plan, candidate_id
from ..engine.policy import Decision, ruleset_of, stored_request
from ..engine.redaction import redact_text
from ..engine.release import VERSION
from ..sessions.outcomes import ApplyError, Attempt, RunFailure, warnings_about
from ..storage.environment import host_name, service
from .records import Event, EventName, Mismatch, PassedOver, Setback, now, shortened

# These keep a record short. What a `decision` leaves out, its stored inputs still hold.
_RIVALS, _PROBLEMS, _SETBACKS, _WARNINGS, _SHAPES = 5, 10, 32, 16, 32

# Some programs build a session for every query, from one decision.
_summaries: WeakKeyDictionary[Decision, tuple[tuple[str, ...], tuple[PassedOver, ...]]] = WeakKeyDictionary()


class Describer:
    """This makes the events of one `apply`."""

    def __init__(self, decision: Decision) -> None:
        self._decision = decision
        self._run = os.urandom(8).hex()
        if decision not in _summaries:
            _summaries[decision] = _deciding_rules(decision), _passed_over(decision)
        self._rules, self._passed_over = _summaries[decision]

    def decision(self, *, only: bool) -> Event:
        decision = self._decision
        problems = tuple(map(shortened, decision.inventory.problems[:_PROBLEMS]))
        details = {"passed_over": self._passed_over, "problems": problems, "decided_only": only}
        return self._event("decision", decision.plan, **details)

    def attempt(self, plan: Plan, earlier: Sequence[Attempt]) -> Event:
        return self._event("attempt", plan, setbacks=_setbacks(earlier))

    def in_use(self, name: EventName, attempts: Sequence[Attempt]) -> Event:
        """Describe the start on the last of these attempts, or the move to it under a new policy."""
        return self._in_use(name, attempts, setbacks=_setbacks(attempts[:-1]), degraded=len(attempts) > 1)

    def unchecked(self, attempt: Attempt) -> Event:
        return self._event("unchecked", attempt.plan, unchecked=shortened(attempt.unchecked or ""))

    def usage(self, attempt: Attempt) -> Event:
        """Describe the plan whose calls a `usage` record counts."""
        return self._event("usage", attempt.plan, cpu_operators=attempt.cpu_operators)

    def moved(self, attempts: Sequence[Attempt], left: Attempt, failure: RunFailure) -> Event:
        return self._in_use("moved", attempts, **_guards_findings(attempts[:-1], left, failure))

    def stuck(self, attempts: Sequence[Attempt], left: Attempt, failure: RunFailure) -> Event:
        return self._event("failed", left.plan, **_guards_findings(attempts, left, failure))

    def failed(self, attempts: Sequence[Attempt], error: Error) -> Event:
        plan = self._decision.plan
        return self._event(
            "failed", plan, setbacks=_setbacks(attempts), degraded=plan is not None, error=_summary(error)
        )

    def _in_use(self, name: EventName, attempts: Sequence[Attempt], **details: Any) -> Event:
        last, warnings = attempts[-1], warnings_about(self._decision, attempts)
        return self._event(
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

    def _event(self, name: EventName, plan: Plan | None, **details: Any) -> Event:
        decision, host = self._decision, self._decision.inventory.host
        if plan is not None:
            hashes = {"model_sha256": plan.files[0].sha256, "model_digest": plan.model_digest}
            details |= _naming(plan) | hashes
            if decision.model.supplied is not None:
                asked = decision.model.variants[0].files[0]
                details.update(file=plan.files[0].path, asked_file=asked.path, asked_sha256=asked.sha256)
        return Event(
            version=1,
            kind="audit",
            event=name,
            time=now(),
            host=host.name or host_name(),
            service=service(),
            pid=os.getpid(),
            run=self._run,
            ortpolicy_version=VERSION,
            ort_version=host.ort_version,
            decision_id=decision.id,
            policy_digest=decision.policy.digest,
            revision=ruleset_of(decision.policy).revision,
            model=decision.model.name,
            request=stored_request(decision),
            rules=self._rules,
            **details,
        )


def fields(event: Event) -> dict[str, Any]:
    """Return the event as JSON data, without the fields that do not apply."""
    return dict(to_plain(event, sparse=True))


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
    # That one variant does not fit a target must not hide that a rule denied the others.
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
