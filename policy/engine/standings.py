"""A standing says where a candidate ended, and which one rule put it there."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .candidates import ASKED, TIE, Candidate
from .conditions import Context
from .evaluation import Evaluation
from .evaluator import SortKey
from .evidence import Evidence, Judgement, describe, evidence, examine
from .facts import Facts
from .immutable import immutable
from .plan import CandidateId
from .ranking import TIE_BREAKERS, deciding_key, tie_breakers


@immutable
class Standing(CandidateId):
    """`rule` removed this candidate (`rank` is None), or is the first on which it lost to the winner."""

    rank: int | None
    rule: str | None = None
    reason: str | None = None
    detail: str | None = None  # These are the tests behind the reason.
    file: str | None = None
    line: int | None = None
    link: str | None = None


def standings(evaluation: Evaluation) -> tuple[Standing, ...]:
    found = []
    for rank, each in enumerate(evaluation.listed, 1):
        name = each.target.entry.ep, each.target.device.id, each.variant.name, each.backend
        found.append(Standing(*name, None if each.removed else rank, **_cause(evaluation, each)))
    return tuple(found)


def _cause(evaluation: Evaluation, candidate: Candidate) -> dict[str, Any]:
    context = evaluation.evaluator.context
    if candidate.unfit is not None:
        return {"rule": candidate.unfit[0], "reason": candidate.unfit[1]}
    if (matcher := candidate.denied_by) is not None:
        judgement = examine(matcher, candidate.facts, context)
    elif candidate in evaluation.unchosen:
        return {"rule": ASKED, "reason": "no rule of yours puts it before the file that the program opened"}
    elif candidate is (winner := evaluation.ranked[0]):
        return {}
    elif (key := deciding_key(evaluation.evaluator.keys, candidate, winner)) is None:
        return {"rule": TIE, "reason": _tie(candidate, winner, evaluation.request.worker)}
    else:
        matcher, judgement = key.matcher, _loss(key, candidate.facts, winner.facts, context)
    detail = _summary(judgement.tests)
    return {
        "rule": matcher.rule.id,
        "reason": judgement.reason or detail,
        "detail": detail if judgement.reason else None,
        "file": judgement.file,
        "line": judgement.line,
        "link": matcher.rule.link,
    }


def _loss(key: SortKey, facts: Facts, winner: Facts, context: Context) -> Judgement:
    own = examine(key.matcher, facts, context)
    rule, order = key.matcher.rule, key.matcher.rule.order
    if order is None:
        if own.outcome == "matched" and own.effect == "avoid":
            return own
        preferred = examine(key.matcher, winner, context)
        return preferred._replace(reason=f"that rule prefers the winner: {preferred.reason}", tests=own.tests)
    if own.outcome != "matched":
        return own._replace(reason="exempt from the rule")
    if order.fact is not None:
        mine, theirs = (describe(order.fact, each, context) for each in (facts, winner))
        return own._replace(reason=f"{order.fact} is {mine}, the winner's is {theirs}", tests=())
    if rule.builtin and rule.description:  # Its facts would mean little to one who has not read it.
        return own._replace(reason=rule.description, tests=())
    return own._replace(tests=evidence([key.entries[key.value(winner)]], facts, context))


def _tie(candidate: Candidate, winner: Candidate, worker: int | None) -> str:
    pairs = list(zip(TIE_BREAKERS, tie_breakers(candidate), tie_breakers(winner), strict=True))
    name, mine, theirs = next(pair for pair in pairs if pair[1] != pair[2])
    if worker is not None and (name == "device id" or mine < theirs):  # type: ignore[operator]
        return f"tied on every rule; worker {worker} takes {winner.target.device.id}"
    return f"tied on every rule; behind on {name}"


def _summary(tests: Sequence[Evidence]) -> str | None:
    """Sum up some tests. Beside a comparison, those of equality only say whom a rule is about."""
    telling = [test for test in tests if test.operator != "is" or not test.holds] or tests
    return "; ".join(test.text for test in telling) or None
