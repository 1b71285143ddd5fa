"""Write a decision as text for people."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence

from .caller import CALLER
from .candidates import PIN
from .evaluation import Evaluation
from .inventory import Inventory
from .kinds import short_ep
from .plan import describe_candidate
from .request import read_eps
from .rules import BUILTIN
from .standings import Standing
from .text import columns, counted, printable
from .trace import Step


class Explanation:
    def __init__(self, evaluation: Evaluation, standings: Sequence[Standing], trace: Sequence[Step]) -> None:
        self._evaluation, self._standings, self._trace = evaluation, standings, trace
        self._deciding = {each.rule for each in standings}

    def whole(self, *, full: bool, warnings: Iterable[str]) -> str:
        listed = [each for each in self._standings if full or each.rule != PIN] or self._standings
        ranking = ranking_lines(self._evaluation.inventory, listed)
        if hidden := len(self._standings) - len(listed):
            ranking.append(f"  -  {counted(hidden, 'other')}, not what the caller asked for")
        variants = list(map(printable, _variants(self._evaluation)))
        blocks = [[headline(self._evaluation)], ranking, variants, self._options(), self._disabled()]
        if full:
            blocks += map(self._steps, range(len(self._standings)))
        return _joined([*blocks, [printable(f"warning: {warning}") for warning in warnings]])

    def why_not(self, name: str) -> str:
        evaluation = self._evaluation
        catalog, head = evaluation.evaluator.catalog, [headline(evaluation)]
        (key,) = read_eps(name, catalog, evaluation.inventory)
        own = [index for index, each in enumerate(self._standings) if catalog.key(each.ep) == key]
        if not own:
            return _joined([head, list(map(printable, _absence(evaluation, key)))])
        ranking = ranking_lines(evaluation.inventory, [self._standings[index] for index in own])
        return _joined([head, ranking, *map(self._steps, own)])

    def _options(self) -> list[str]:
        rows = [[_setting(step), f"set by {_origin(step)}"] for step in self._trace if step.outcome == "set"]
        # One long value, such as a path, should not push every other row's rule off the screen.
        return [line for row in rows for line in columns([row])]

    def _disabled(self) -> list[str]:
        verbs, disabled = ("is disabled by", "has an exemption at"), self._evaluation.evaluator.disabled
        return columns([f"`{each.id}`", f"{verbs[each.partly]} {each.file}:{each.line}"] for each in disabled)

    def _steps(self, index: int) -> list[str]:
        steps = [step for step in self._trace if step.candidate == index]
        rows = []
        for step in filter(self._bears, steps):
            said = [_option(step) if step.option else None, step.reason, *(test.text for test in step.tests)]
            place = f"{step.file}:{step.line}" if step.file else ""
            outcome = step.outcome.replace("_", " ")
            rows.append([step.stage, step.rule, place, outcome, "; ".join(filter(None, said))])
        idle = len(steps) - len(rows)
        folded = [f"  {counted(idle, 'rule')} with no bearing on it; `--json` has each"] if idle else []
        return [printable(str(self._standings[index])), *columns(rows), *folded] if steps else []

    def _bears(self, step: Step) -> bool:
        """Return whether a step is worth a line. A user's own rule is, unless it is about another EP."""
        if step.outcome == "not_matched" and any(test.fact == "ep.name" for test in step.tests):
            return False
        if step.file is None or not step.file.startswith(BUILTIN):
            return True
        return step.outcome != "not_matched" and (step.stage != "rank" or step.rule in self._deciding)


def headline(evaluation: Evaluation) -> str:
    if evaluation.winner is None:
        why = "" if evaluation.candidates else ": no EP has a device"
        return printable(f"{evaluation.model.name}  ->  nothing is eligible{why}")
    plan = evaluation.winner.plan
    name = _device_names(evaluation.inventory).get(plan.device)
    return printable(f"{evaluation.model.name}  ->  {describe_candidate(plan, name)}")


def cause(standing: Standing) -> str:
    """Say why a candidate did not win, in one line."""
    if standing.rule is None or standing.rule.startswith("@"):
        return standing.reason or ""
    verb = "denied by" if standing.rank is None else "behind on"
    return f"{verb} `{standing.rule}` ({standing.file}:{standing.line}): {standing.reason}"


def _joined(blocks: Iterable[list[str]]) -> str:
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _device_names(inventory: Inventory) -> dict[str, str]:
    return {device.id: device.name for device in inventory.devices if device.name}


def ranking_lines(inventory: Inventory, standings: Iterable[Standing]) -> list[str]:
    names = _device_names(inventory)
    repeated = {name for name in names.values() if list(names.values()).count(name) > 1}
    rows = []
    for each in standings:
        name = names.get(each.device)
        device = each.device if name is None or name in repeated else name
        rank = str(each.rank or "-")
        rows.append([rank, short_ep(each.ep), device, each.variant, each.backend or "", cause(each)])
        rows += [["", "", "", "", "", more] for more in (each.detail, each.link) if more]
    return columns(rows)


def _variants(evaluation: Evaluation) -> Iterator[str]:
    """Say where a program's variants come from, and which rules prefer one that it does not have."""
    model, matcher = evaluation.model, evaluation.models_rule
    source = model.supplied and model.supplied.source
    if source and matcher:
        yield f"  variants from {source}, by `{matcher.rule.id}` ({matcher.rule.file}:{matcher.rule.line})"
        asked, runs = model.variants[0], evaluation.winner and evaluation.winner.candidate.variant
        if runs and runs is not asked:
            yield f"  the program opens {asked.files[0].path}"
            yield f"  and gets {runs.files[0].path}"
    elif len(model.variants) > 1:
        return
    for rule, misfits in evaluation.unmet_preferences():
        start = f"  `{rule.id}` ({rule.file}:{rule.line}) prefers a variant that"
        if not source:
            yield f"{start} only a `models` rule could supply{_why_unsupplied(evaluation)}"
        elif not misfits and len(model.variants) > 1:  # Otherwise a warning says that it has none.
            yield f"{start} is not among them"


def _why_unsupplied(evaluation: Evaluation) -> str:
    if not evaluation.evaluator.models or evaluation.models_rule:
        return ", such as one with `variants_from: siblings`"
    if evaluation.request.caller is None:
        return "; those apply only to programs, so pass `--caller __main__`, or the program's package"
    return f", and none matches `{evaluation.model.name}`"


def _origin(step: Step) -> str:
    return "the program" if step.rule == CALLER else f"`{step.rule}` ({step.file}:{step.line})"


def _option(step: Step) -> str:
    return f"{short_ep(step.ep)} {step.option}" if step.ep else str(step.option)


def _setting(step: Step) -> str:
    """Write a setting as a rule would."""
    match step.option, step.value:
        case "probe", float(timeout):
            return f"probe.timeout = {timeout:g}"
        case "guard", given if not given:
            return "guard = true"
    return f"{_option(step)} = {step.value if isinstance(step.value, str) else json.dumps(step.value)}"


def _absence(evaluation: Evaluation, key: str) -> Iterator[str]:
    """Say why an EP of the catalog is no candidate at all."""
    ep, inventory = evaluation.evaluator.catalog.by_key[key], evaluation.inventory
    yield f"{short_ep(ep.name)} has no device on this machine"
    stages = {plugin.stage for plugin in inventory.plugins if plugin.ep == ep.name}
    yield from (f"  {obstacle}" for obstacle in inventory.obstacles if obstacle.ep in (None, ep.name))
    yield from (f"  {problem}" for problem in inventory.problems if short_ep(ep.name) in problem)
    if "registered" in stages:
        yield "  its plugin is registered, but found no hardware that it can drive"
        if ep.builtin is not None and ep.builtin.package is not None:
            yield f"  the wheel {ep.builtin.package} has it built in, and may drive more"
    elif "found" not in stages:
        packages = [form.package for form in (ep.plugin, ep.builtin) if form and form.package]
        yield from (f"  it comes with the package {package}" for package in packages)
