"""Each piece of advice beneath a summary rests on what was seen, and ends in something to copy.

A model that cost the program less than `_WORTH_SECONDS` gets no advice on its speed.
"""

from __future__ import annotations

import json
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..engine.candidates import Candidate
from ..engine.catalog import CPU_EP
from ..engine.conditions import compile_condition
from ..engine.errors import Error
from ..engine.evidence import evidence
from ..engine.inventory import Inventory
from ..engine.kinds import fold, short_ep
from ..engine.model import Variant
from ..engine.plain import to_plain
from ..engine.policy import Decision, Policy, evaluation_of, ruleset_of
from ..engine.ranking import deciding_key
from ..engine.rules import EDITION, SIBLINGS, Rule, Ruleset, Supply
from ..engine.table import Table
from ..models.supply import with_variants
from .costs import ModelCost, show_seconds, show_shape
from .governor import survives_fork

_WORTH_SECONDS = 0.5
_MANY_BUILDS_IN_A_PROCESS = 5
_LARGE_SHARE = 0.2  # It is a share of the time that all models took.
_SLOW_CALL_MS = 2  # An accelerator's own overhead would eat what it saved on a quicker call.
# An arena holds too much if one call, far larger and slower than the usual ones, made it grow by this.
_ARENA_BYTES, _OUTLIER, _ENOUGH_CALLS = 2**28, 4, 20
_ALIKE = 0.9  # Two names that have this share of their letters in common differ by a slip.
_SHRINK = "memory.enable_memory_arena_shrinkage"
_TUNED = "ortpolicy tune "  # The note of each row that `tune` writes begins with this.
_PLAIN_NAME = re.compile(r"[A-Za-z][\w.-]*[\w]", re.ASCII)


class Advice(NamedTuple):
    text: str
    to_copy: Sequence[str]  # It is a command, or the lines of a rule.


def advise(costs: Sequence[ModelCost], command: Sequence[str], policies: Sequence[str]) -> Iterator[Advice]:
    """Yield each kind of advice at most once, for the costliest model that it is true of."""
    words = ["ortpolicy", "tune", *(word for each in policies for word in ("--policy", each)), "--", *command]
    tune = subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
    least = max(_WORTH_SECONDS, _LARGE_SHARE * sum(cost.usage.seconds for cost in costs))
    known = [(cost, cost.decision) for cost in costs if cost.decision and cost.decision.plan]
    costly = [(cost, decision) for cost, decision in known if cost.usage.seconds >= least]
    busy = {cost.record.device for cost in costs}
    names = {fold(cost.name) for cost in costs}
    slips = {cost.name: _misspelt(cost, decision, names) for cost, decision in known}
    for pieces in (
        slips.values(),
        (_forked(*each) for each in known),
        (_rebuilt(*each) for each in known),
        (_untuned(*each, tune) for each in known),
        (_idle(*each, busy, tune) for each in costly),
        (_variants(cost, decision, tune) for cost, decision in costly if not slips[cost.name]),
        (_arena(*each) for each in known),
    ):
        with suppress(Error, OSError):  # The model's files may be gone by now.
            yield from islice(filter(None, pieces), 1)


def _forked(cost: ModelCost, decision: Decision) -> Advice | None:
    if not cost.forked or survives_fork(decision):
        return None
    text = f"A forked process called {cost.name}, whose session was built before the fork, and so may hang."
    if cost.record.ep != CPU_EP:
        spawn = 'multiprocessing.set_start_method("spawn")'
        return Advice(f"{text} Build sessions after the fork, or start workers afresh:", [spawn])
    setting = "session: {intra_op_num_threads: 1, execution_mode: sequential}"
    return Advice(
        f"{text} Build it after the fork, or give it no threads to lose:",
        _rule("options", cost, "fork-safe", setting),
    )


def _rebuilt(cost: ModelCost, decision: Decision) -> Advice | None:
    usage, builds = cost.usage, max(cost.builds.values())
    if builds < _MANY_BUILDS_IN_A_PROCESS or usage.build_seconds < max(
        _WORTH_SECONDS / 2, _LARGE_SHARE * usage.seconds
    ):
        return None
    text = (
        f"{cost.name} was built {usage.builds:,} times, which took {show_seconds(usage.build_seconds)}; "
        f"its calls took {show_seconds(usage.seconds)}. One session can serve all calls and threads."
    )
    owner = "Keep it"
    if cost.record.package not in (None, "__main__"):
        owner = f"{cost.record.package} builds it, and may have a class that keeps it. In code of your own"
    build = "onnxruntime.InferenceSession(path)  # Add your options and providers."
    return Advice(f"{text} {owner}:", ["@functools.cache", "def load(path):", f"    return {build}"])


def _untuned(cost: ModelCost, decision: Decision, tune: str) -> Advice | None:
    """Advise if `tune` wrote rows for this model, and none of them matches any more."""
    evaluation, digests = evaluation_of(decision), {variant.digest for variant in decision.model.variants}
    context = evaluation.evaluator.context
    misses = [
        (table, row, [each.text for each in evidence([check], candidate.facts, context) if not each.holds])
        for table, row in _tuned_rows(decision, cost.name, digests)
        for check in [compile_condition(table.condition(row), context)]
        for candidate in evaluation.candidates
    ]
    table, row, failed = min(misses, key=lambda miss: len(miss[2]), default=(None, 0, []))
    if table is None or not failed:
        return None
    why = "it was measured on another file" if failed[0].startswith("model.digest") else failed[0]
    place = f"{Path(table.file).name}:{table.lines[row]}"
    return Advice(
        f"{cost.name} was tuned, but its row ({place}) no longer matches: {why}. Tune again:", [tune]
    )


def _tuned_rows(decision: Decision, name: str, digests: set[str | None]) -> Iterator[tuple[Table, int]]:
    for table in filter(None, (rule.table for rule in ruleset_of(decision.policy).rules)):
        cells = next((each.cells for each in table.columns if each.fact == "model.digest"), None)
        for row, note in enumerate(table.notes if cells else ()):
            is_its_own = (cells and cells[row] in digests) or f" {name}:" in f"{note}:"
            if note.startswith(_TUNED) and table.effects[row] != "deny" and is_its_own:
                yield table, row


def _idle(cost: ModelCost, decision: Decision, busy: set[str | None], tune: str) -> Advice | None:
    """Advise if a model ran on the CPU beside an accelerator that nothing used and no rule turned down."""
    evaluation = evaluation_of(decision)
    winner = evaluation.ranked[0]
    if winner.target.device.type != "cpu" or (cost.usage.percentile_ms(50) or 0) < _SLOW_CALL_MS:
        return None

    def was_only_not_asked_for(other: Candidate) -> bool:
        key = deciding_key(evaluation.evaluator.keys, other, winner)
        return key is not None and key.reads("caller.rank")

    ran = f"{cost.name} ran for {show_seconds(cost.usage.seconds)} on the CPU"
    names = {device.id: device.name or device.id for device in decision.inventory.devices}
    for other in evaluation.ranked:
        device, ep = other.target.device, short_ep(other.target.entry.ep)
        if device.type != "cpu" and device.id not in busy and was_only_not_asked_for(other):
            return Advice(
                f"{ran}, and no model used {names[device.id]}. See whether {ep} is right and faster there:",
                [tune],
            )
    for each in decision.inventory.unclaimed:
        if each.packages:
            text = f"{ran}, and no EP drives {names.get(each.device, each.device)}. See what it needs:"
            return Advice(text, ["ortpolicy devices"])
    return None


def _misspelt(cost: ModelCost, decision: Decision, names: set[str]) -> Advice | None:
    """Advise if a rule names no model of the program, but very nearly this one.

    A policy may serve many programs, and names whose digits differ are as a rule those of other models.
    """

    def is_near(name: str) -> bool:
        same_digits = re.sub(r"\D", "", name) == re.sub(r"\D", "", cost.name)
        return same_digits and SequenceMatcher(None, name, fold(cost.name)).ratio() >= _ALIKE

    for rule in ruleset_of(decision.policy).rules:
        for test in rule.when.tests():
            named = test.operands if (test.fact, test.operator) == ("model.name", "is") else ()
            if typed := next(
                (name for name in named if fold(name) not in names and is_near(fold(name))), None
            ):
                text = (
                    f"Rule `{rule.id}` ({Path(rule.file).name}:{rule.line}) names {typed}, which matches no "
                    f"model of this program. If you meant {cost.name}, write:"
                )
                return Advice(text, [_is_model(cost)])
    return None


def _variants(cost: ModelCost, decision: Decision, tune: str) -> Advice | None:
    """Advise if the program ran its own file, though others fit that no rule has turned down."""
    if cost.record.package is None or cost.usage.file is None:
        return None
    is_supplied = decision.model.supplied is not None
    if not (others := _overlooked(decision) if is_supplied else _siblings(decision)):
        return None
    names = [Path(each.files[0].path).name for each in others]
    int8 = next((name for name, each in zip(names, others, strict=True) if each.precision == "int8"), None)
    start = ""
    if is_supplied:
        start = "A `models` rule finds variants, but no `variants` rule picks one. "
    elif ruleset_of(decision.policy).models:
        start = "No `models` rule matches this model. "
    if int8 is None or decision.model.variants[0].precision != "fp32" or cost.record.ep != CPU_EP:
        return Advice(f"{start}{cost.name} has other variants: {', '.join(names[:3])}. Measure them:", [tune])
    text = (
        f"{start}{cost.name} has an int8 variant, {int8}, which is less exact but often faster "
        "on a CPU. `ortpolicy tune --check` judges it by a test of yours. Or put this in a rule file:"
    )
    finding = _rule("models", cost, "siblings", "variants_from: siblings")
    picking = _rule("variants", cost, "int8", "prefer: faster, and exact enough", "model.precision: int8")
    return Advice(text, picking if is_supplied else finding + picking)


def _siblings(decision: Decision) -> list[Variant]:
    """Return the files beside the program's that could stand in for it."""
    rule = Rule("siblings", "", 0, "supply", supply=Supply(SIBLINGS))
    caller = to_plain(evaluation_of(decision).request.caller)
    model = with_variants(
        Policy(Ruleset(models=(rule,), edition=EDITION)), Inventory(), decision.model, caller=caller
    )
    return [each for each in model.variants[1:] if not each.misfit]


def _overlooked(decision: Decision) -> list[Variant]:
    """Return the supplied variants that lost to the program's file with no rule of the user's deciding it."""
    evaluation = evaluation_of(decision)
    winner = evaluation.ranked[0]
    if winner.variant_facts.position:
        return []
    keys = [key for key in evaluation.evaluator.keys if not key.matcher.rule.builtin]
    rivals = (each for each in evaluation.ranked[1:] if each.target == winner.target)
    return [each.variant for each in rivals if deciding_key(keys, each, winner) is None]


def _arena(cost: ModelCost, decision: Decision) -> Advice | None:
    usage, plan = cost.usage, decision.plan
    assert plan is not None
    has_arena = cost.record.ep == plan.ep == CPU_EP and plan.session.get("enable_cpu_mem_arena", True)
    if not (has_arena and usage.peak and usage.shapes) or _SHRINK in plan.run_options:
        return None
    peak, usual = usage.peak, usage.shapes[0]
    if (
        usage.calls < _ENOUGH_CALLS
        or peak.grown_bytes < _ARENA_BYTES
        or peak.shape.elements < _OUTLIER * usual.elements
        or 1000 * peak.seconds < _OUTLIER * (usage.percentile_ms(90) or 0)
    ):
        return None
    text = (
        f"One call of {cost.name}, with input {show_shape(peak.shape)}, took {peak.grown_bytes >> 20:,} MiB "
        f"more memory, which its arena keeps. The usual input is {show_shape(usual)}. Give memory back "
        "after each call:"
    )
    return Advice(text, _rule("options", cost, "shrink", f'run_options: {{{_SHRINK}: "cpu:0"}}'))


def _rule(section: str, cost: ModelCost, purpose: str, effect: str, *tests: str) -> list[str]:
    id = "-".join([purpose, *re.findall("[a-z0-9]+", cost.name.lower())])[:48].rstrip("-")
    return [
        f"{section}:",
        f"  - id: {id}",
        f"    when: {{{', '.join([_is_model(cost), *tests])}}}",
        f"    {effect}",
    ]


def _is_model(cost: ModelCost) -> str:
    is_plain = _PLAIN_NAME.fullmatch(cost.name) and cost.name.lower() != "null"
    return f"model.name: {cost.name if is_plain else json.dumps(cost.name)}"
