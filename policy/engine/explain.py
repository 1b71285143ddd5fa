"""A decision as text for people."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from .candidates import FIT, PIN, TIE
from .kinds import short_ep
from .plan import Plan
from .request import read_eps
from .standings import Standing
from .text import columns, counted, printable
from .trace import Step

if TYPE_CHECKING:
    from .decision import Decision


def explain(decision: Decision, *, full: bool, warnings: bool) -> str:
    listed = [each for each in decision.candidates if full or each.rule != PIN] or decision.candidates
    ranking = ranking_lines(decision, listed)
    if hidden := len(decision.candidates) - len(listed):
        ranking.append(f"  -  {counted(hidden, 'other')}, not what the caller asked for")
    blocks = [[headline(decision)], ranking, _options(decision)]
    if full:
        blocks += [_steps(decision, index) for index in range(len(decision.candidates))]
    if warnings:
        blocks.append([printable(f"warning: {warning}") for warning in decision.warnings])
    return _joined(blocks)


def why_not(decision: Decision, name: str) -> str:
    catalog = decision._program.catalog
    (key,) = read_eps(name, catalog, decision.inventory)
    own = [index for index, each in enumerate(decision.candidates) if catalog.key(each.ep) == key]
    if not own:
        return _joined([[headline(decision)], list(map(printable, _absence(decision, key)))])
    ranking = ranking_lines(decision, [decision.candidates[index] for index in own])
    return _joined([[headline(decision)], ranking, *(_steps(decision, index) for index in own)])


def headline(decision: Decision) -> str:
    plan = decision.plan
    if plan is None:
        why = "" if decision.candidates else ": no EP has a device"
        return printable(f"{decision.model.name}  ->  nothing is eligible{why}")
    name = _device_names(decision).get(plan.device)
    return printable(f"{decision.model.name}  ->  {describe_plan(plan, name)}")


def describe_plan(plan: Plan | Standing, device_name: str | None = None) -> str:
    device = f"{device_name} ({plan.device})" if device_name else plan.device
    backend = f", backend {plan.backend}" if plan.backend else ""
    return f"{short_ep(plan.ep)} on {device}, variant {plan.variant}{backend}"


def cause(standing: Standing) -> str:
    """Why a candidate did not win, in one line."""
    if standing.rule is None or standing.rule in (PIN, FIT, TIE):
        return standing.reason or ""
    verb = "denied by" if standing.rank is None else "behind on"
    return f"{verb} `{standing.rule}` ({standing.file}:{standing.line}): {standing.reason}"


def _joined(blocks: Iterable[list[str]]) -> str:
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _device_names(decision: Decision) -> dict[str, str]:
    return {device.id: device.name for device in decision.inventory.devices if device.name}


def ranking_lines(decision: Decision, standings: Iterable[Standing]) -> list[str]:
    names = _device_names(decision)
    repeated = {name for name in names.values() if list(names.values()).count(name) > 1}
    rows = []
    for each in standings:
        name = names.get(each.device)
        device = each.device if name is None or name in repeated else name
        rows.append(
            [str(each.rank or "-"), short_ep(each.ep), device, each.variant, each.backend or "", cause(each)]
        )
        rows += [["", "", "", "", "", more] for more in (each.detail, each.link) if more]
    return columns(rows)


def _options(decision: Decision) -> list[str]:
    rows = [
        [f"{_option(step)} = {_value(step.value)}", f"set by `{step.rule}` ({step.file}:{step.line})"]
        for step in decision.trace
        if step.outcome == "set"
    ]
    # One long value, such as a path, should not push every other row's rule off the screen.
    return [line for row in rows for line in columns([row])]


def _option(step: Step) -> str:
    return f"{short_ep(step.ep)} {step.option}" if step.ep else str(step.option)


def _value(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _steps(decision: Decision, index: int) -> list[str]:
    rows = []
    for step in decision.trace:
        if step.candidate == index:
            said = [_option(step) if step.option else None, step.reason, *(test.text for test in step.tests)]
            place = f"{step.file}:{step.line}" if step.file else ""
            outcome = step.outcome.replace("_", " ")
            rows.append([step.stage, step.rule, place, outcome, "; ".join(filter(None, said))])
    return [printable(describe_plan(decision.candidates[index])), *columns(rows)] if rows else []


def _absence(decision: Decision, key: str) -> Iterator[str]:
    """Why an EP of the catalog is no candidate at all."""
    ep = decision._program.catalog.by_key[key]
    yield f"{short_ep(ep.name)} has no device on this machine"
    stages = {plugin.stage for plugin in decision.inventory.plugins if plugin.ep == ep.name}
    yield from (f"  {problem}" for problem in decision.inventory.problems if short_ep(ep.name) in problem)
    if "registered" in stages:
        yield "  its plugin is registered, but found no hardware that it can drive"
        if ep.builtin is not None and ep.builtin.package is not None:
            yield f"  the wheel {ep.builtin.package} has it built in, and may drive more"
    elif "found" not in stages:
        packages = [form.package for form in (ep.plugin, ep.builtin) if form and form.package]
        yield from (f"  it comes with the package {package}" for package in packages)
