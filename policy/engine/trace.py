"""The trace shows every rule on every candidate. It is made by running the decision's closures again."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from .candidates import Candidate, choose_backends
from .conditions import Context
from .ep_settings import EpSettings
from .evaluation import Evaluation
from .evaluator import Evaluator, Matcher, SortKey
from .evidence import Evidence, describe, evidence, examine
from .facts import Facts
from .immutable import immutable
from .masking import mask_at
from .plain import read_only
from .settings import Offer


@immutable
class Step:
    """A step is one rule on one candidate, which is an index into the decision's `candidates`.

    `stage` is `models`, `fit`, `backend`, `deny`, `rank` or `options`. `outcome` is `matched`,
    `not_matched`, `unknown` or `exempt`; for an `option` it is `set`, `unset`, `overridden` or
    `left_out`.
    """

    candidate: int
    stage: str
    rule: str
    outcome: str
    file: str | None = None
    line: int | None = None
    reason: str | None = None
    tests: tuple[Evidence, ...] = ()
    option: str | None = None
    value: Any = None
    ep: str | None = None  # It is set for the options of an EP behind the candidate's own.


def trace(evaluation: Evaluation) -> Iterator[Step]:
    evaluator, facts = evaluation.evaluator, evaluation.opened_facts
    for matcher in evaluator.models if facts and evaluation.listed else ():
        yield _step(0, "models", matcher, facts or {}, evaluator.context)
        if matcher is evaluation.models_rule:
            break
    for index, candidate in enumerate(evaluation.listed):
        if candidate.unfit is not None:
            yield Step(index, "fit", candidate.unfit[0], "matched", reason=candidate.unfit[1])
            continue
        if candidate.backend is not None and evaluation.request.backend is None:
            yield from _backend_steps(index, evaluator, candidate)
        for matcher in evaluator.denies:
            yield _step(index, "deny", matcher, candidate.facts, evaluator.context)
            if matcher is candidate.denied_by:
                break
        else:
            yield from (_rank_step(index, key, candidate.facts, evaluator.context) for key in evaluator.keys)
    for options in evaluation.winner.stack if evaluation.winner else ():
        yield from _option_steps(evaluator, options)


def _step(index: int, stage: str, matcher: Matcher, facts: Facts, context: Context) -> Step:
    outcome, file, line, _, reason, tests = examine(matcher, facts, context)
    return Step(index, stage, matcher.rule.id, outcome, file, line, reason, tests)


def _backend_steps(index: int, evaluator: Evaluator, candidate: Candidate) -> Iterator[Step]:
    facts = {name: value for name, value in candidate.facts.items() if name != "backend"}
    umbrella = evaluator.catalog.by_key[candidate.target.ep].backends
    assert umbrella is not None
    chosen, backends = choose_backends(evaluator.about(candidate.target), facts, umbrella)
    for matcher in evaluator.backends:
        if matcher is chosen and candidate.backend not in backends:
            return  # The variant or the program named a backend itself.
        yield _step(index, "backend", matcher, facts, evaluator.context)
        if matcher is chosen:
            return


def _rank_step(index: int, key: SortKey, facts: Facts, context: Context) -> Step:
    rule = key.matcher.rule
    if rule.order is None or not key.matcher.match(facts):
        return _step(index, "rank", key.matcher, facts, context)
    if (name := rule.order.fact) is not None:
        reason, entries = f"{name} is {describe(name, facts, context)}", key.entries
    elif (position := key.value(facts)) is None:
        reason, entries = "in no position of the order", key.entries[:1]
    else:
        reason, entries = f"position {position + 1} of {len(key.entries)}", (key.entries[position],)
    tests = evidence(entries, facts, context)
    return Step(index, "rank", rule.id, "matched", rule.file, rule.line, reason, tests)


def _option_steps(evaluator: Evaluator, options: EpSettings) -> Iterator[Step]:
    ep = None if options.primary else options.candidate.target.entry.ep
    for rule in evaluator.options:
        step = _step(0, "options", rule.matcher, options.candidate.facts, evaluator.context)
        yield replace(step, ep=ep) if ep else step
    for offer in options.merge.offers:
        outcome, reason, value = _fate(options, offer)
        file, line, name = offer.file or None, offer.setting.line or None, ".".join(offer.key)
        yield Step(0, "options", offer.rule.id, outcome, file, line, reason, (), name, value, ep)


def _fate(options: EpSettings, offer: Offer) -> tuple[str, str | None, Any]:
    key = offer.key
    if (other := options.merge.yielded.get(offer)) is not None:
        return "overridden", f"it yields to `{'.'.join(other.key)}` of `{other.rule.id}`", None
    if options.chosen.get(key) is not offer:
        winners = filter(offer.overlaps, options.chosen.values())
        return "overridden", f"`{next(winners).rule.id}` comes first", None
    if why := options.left_out.get(key) or options.left_out.get(key[:2]):
        return "left_out", why, None
    if offer.setting.value is None:
        return "unset", None, None
    value: Any = options.values
    for part in key:
        value = value[part] if isinstance(value, dict) else True  # An optimizer is in a list by now.
    return "set", None, read_only(mask_at(key, value))
