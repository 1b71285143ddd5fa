"""This finds the rule behind a move to another EP, device, variant or backend."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from ...engine.candidates import Candidate, choose_backends
from ...engine.evaluator import Matcher, SortKey
from ...engine.policy import Decision, evaluation_of
from ...engine.rules import Rule

Effect = Literal["deny", "rank", "backend", "options", "supply"]


@dataclass(frozen=True)
class Cause:
    """A cause is a rule that acts on the new side. If `side` is `old`, it acted there and no longer does.

    `@catalog`, `@assume` and `@context` stand for a change of the catalog, an assumed fact, and a change
    of a context key's default.
    """

    rule: str
    effect: Effect | None = None
    side: Literal["old", "new"] = "new"
    file: str | None = None
    line: int | None = None
    reason: str | None = None


CATALOG, ASSUMED, CONTEXT_DEFAULT = Cause("@catalog"), Cause("@assume"), Cause("@context")


def blame(rule: Rule, effect: Effect, side: Literal["old", "new"]) -> Cause:
    return Cause(rule.id, effect, side, rule.file, rule.line, rule.reason)


def _winner(decision: Decision) -> Candidate | None:
    planner = evaluation_of(decision).winner
    return planner.candidate if planner else None


def identity(candidate: Candidate) -> tuple[str, str, str]:
    """Return what makes a candidate the same on both sides, but for its backend."""
    variant = (
        candidate.variant.name if candidate.variant_facts.position else ""
    )  # A rule may rename the first.
    return candidate.target.entry.ep, candidate.target.device.id, variant


def why_supplied(old: Decision, new: Decision) -> Cause | None:
    """Blame a `models` rule, if the two sides have different variants."""
    if old.model.variants == new.model.variants:
        return None
    if matcher := evaluation_of(new).models_rule:
        return blame(matcher.rule, "supply", "new")
    matcher = evaluation_of(old).models_rule
    return blame(matcher.rule, "supply", "old") if matcher else None


def why_moved(old: Decision, new: Decision) -> Cause:
    """Find what removed the old winner, else what kept the new one out, else what ranks them otherwise."""
    was, now = _winner(old), _winner(new)
    was_in_new, now_in_old = was and _twin(was, new), now and _twin(now, old)
    if was_in_new and was_in_new.denied_by:
        return blame(was_in_new.denied_by.rule, "deny", "new")
    if now_in_old and now_in_old.denied_by:
        return blame(now_in_old.denied_by.rule, "deny", "old")
    for own, twin in ((was, was_in_new), (now, now_in_old)):
        if own and (twin is None or twin.removed):
            return why_supplied(old, new) or _backend_cause(own, old, new)
    assert was and now and was_in_new and now_in_old  # noqa: PT018 (one invariant: all four are eligible)
    gained, lost = _deciding(new, now, was_in_new), _deciding(old, was, now_in_old)
    # The key that now decides may always have been there, behind one that has gone.
    gained_is_news = gained and not _favours(old, gained, now_in_old, was)
    if lost and not gained_is_news and not _favours(new, lost, was_in_new, now):
        return blame(lost.matcher.rule, "rank", "old")
    if gained:
        return blame(gained.matcher.rule, "rank", "new")
    return why_supplied(old, new) or _backend_cause(was, old, new)


def _twin(candidate: Candidate, decision: Decision) -> Candidate | None:
    wanted = identity(candidate), candidate.backend
    return next(
        (each for each in evaluation_of(decision).candidates if (identity(each), each.backend) == wanted),
        None,
    )


def _deciding(decision: Decision, first: Candidate, second: Candidate) -> SortKey | None:
    keys = evaluation_of(decision).evaluator.keys
    return next((key for key in keys if key.value(first.facts) != key.value(second.facts)), None)


def _favours(decision: Decision, like: SortKey, first: Candidate, second: Candidate) -> bool:
    """Tell whether this side's rule of that id puts one candidate before the other."""
    for key in evaluation_of(decision).evaluator.keys:
        if key.matcher.rule.id == like.matcher.rule.id:
            mine, theirs = key.value(first.facts), key.value(second.facts)
            if mine is None or theirs is None:
                return mine is not None
            return bool(mine > theirs if key.descending else mine < theirs)
    return False


def _backend_cause(candidate: Candidate, old: Decision, new: Decision) -> Cause:
    before, after = _BackendRule(candidate, old), _BackendRule(candidate, new)
    if before.matcher and not after.agrees_with(before) and (not after.matcher or before.agrees_with(after)):
        return blame(before.matcher.rule, "backend", "old")
    if after.matcher and after.backends != before.backends:
        return blame(after.matcher.rule, "backend", "new")
    return CATALOG


class _BackendRule:
    """This finds which rule chooses the backends of a candidate, on one side."""

    def __init__(self, candidate: Candidate, decision: Decision) -> None:
        self._evaluator = evaluator = evaluation_of(decision).evaluator
        there = next(
            (each for each in evaluation_of(decision).candidates if identity(each) == identity(candidate)),
            candidate,
        )
        self._facts = {name: value for name, value in there.facts.items() if name != "backend"}
        ep = evaluator.catalog.by_key.get(candidate.target.ep)
        self.matcher: Matcher | None = None
        self.backends: list[str] = []
        if ep is not None and ep.backends is not None and there.unfit is None:
            self.matcher, self.backends = choose_backends(
                evaluator.about(there.target), self._facts, ep.backends
            )

    def agrees_with(self, other: _BackendRule) -> bool:
        """Tell whether the rule that chose on the other side says the same here, first or not."""
        return (chosen := other.matcher) is not None and any(
            each.rule.id == chosen.rule.id and each.backends(self._facts) == chosen.backends(other._facts)
            for each in self._evaluator.backends
        )
