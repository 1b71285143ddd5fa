"""This module lists what can be measured: the candidates, their reference, and the options to try."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ..engine.candidates import Candidate
from ..engine.catalog import CPU_EP, Ep
from ..engine.conditions import Condition
from ..engine.errors import bad_input
from ..engine.inventory import targets_of
from ..engine.kinds import fold
from ..engine.model import InMemory, Variant
from ..engine.plan import CandidateId, Plan, without_pointers
from ..engine.policy import Decision, Policy, context_of, evaluation_of, ruleset_of
from ..engine.rules import Rule, Setting
from ..language.option_tables import option_key
from ..sessions.attempts import roles
from ..sessions.handover import with_folders
from ..trials.verdict import tolerance_of

OptionCells = dict[str, str]
"""Options are kept by column, as a row of `options.csv` has them."""

_THREADS = "session.intra_op_num_threads"
_ARENA = "session.enable_cpu_mem_arena"
_SPIN = "config.session.intra_op.allow_spinning"
_SPIN_FOR = "config.session.intra_op.spin_duration_us"
_STOP_SPINNING = "config.session.force_spinning_stop"
_ORT_DEFAULTS = {_THREADS: "0", _ARENA: "true", _SPIN: "1", _SPIN_FOR: "-1", _STOP_SPINNING: "0"}


@dataclass(frozen=True, eq=False)
class Configuration:
    """Holds a candidate with some `options` over the policy's own, and the decision that plans it so."""

    decision: Decision
    candidate: Candidate
    options: OptionCells = field(default_factory=dict)

    @property
    def id(self) -> CandidateId:
        return id_of(self.candidate)

    @property
    def variant(self) -> Variant:
        return self.candidate.variant

    @cached_property
    def plan(self) -> Plan:
        return evaluation_of(self.decision).planner(self.candidate).plan

    @property
    def is_on_cpu(self) -> bool:
        return self.candidate.target.device.type == "cpu" and len(self.plan.providers[0].devices) == 1

    def tolerance(self, given: float | None) -> float:
        """Return the user's tolerance, else the one that a guard on this plan would have."""
        own = tolerance_of(self.plan, self.variant.precision, self.candidate.target.device.type)
        return own if given is None else given

    def ready_plan(self) -> Plan:
        """Return the plan for a child process, with its cache folders made."""
        return without_pointers(with_folders(self.decision, self.candidate))

    def obstacle(self, reference: Configuration) -> str | None:
        """Return why it cannot be measured, if that shows without trying it."""
        if not _present(self.variant):
            return "its files are not on this machine"
        if roles(self.variant.files) != roles(reference.variant.files):
            return f"its sub-models are not those of variant `{reference.variant.name}`"
        return None

    def varied(self, options: OptionCells) -> Configuration | None:
        """Return it with these options, or None if the user's own rules set one of them otherwise."""
        policy = self.decision.policy
        rules = ruleset_of(policy).options
        settings = tuple(Setting(option_key(column), value) for column, value in options.items())
        own_ep = Condition("is", "ep.name", (self.candidate.target.ep,))
        tried = Rule("tried-options", "options.csv", 1, "options", own_ep, settings=settings)
        # It outranks the program's options and the built-in rules, but not what the user has settled.
        ordered = sorted((*rules, tried), key=lambda rule: rule.builtin)
        ruleset = replace(ruleset_of(policy), options=tuple(ordered))
        decision = decide_again(self.decision, Policy(ruleset, context_of(policy)))
        candidate = next(each for each in evaluation_of(decision).ranked if id_of(each) == self.id)
        varied = Configuration(decision, candidate, options)
        return varied if in_force(options, varied.plan) else None


def id_of(candidate: Candidate) -> CandidateId:
    target = candidate.target
    return CandidateId(target.entry.ep, target.device.id, candidate.variant.name, candidate.backend)


def decide_again(decision: Decision, policy: Policy | None = None, **request: Any) -> Decision:
    """Put the same question to another policy, or with other fields in its request."""
    asked = replace(evaluation_of(decision).request, **request)
    return Decision(policy or decision.policy, decision.inventory, decision.model, asked)


def without_pins(decision: Decision) -> Decision:
    return decide_again(decision, ep=(), device=(), variant=(), backend=None)


def list_candidates(decision: Decision) -> list[Configuration]:
    """List the eligible candidates in the policy's order, then this system's other backends."""
    decisions = [decision]
    if evaluation_of(decision).request.backend is None:
        catalog = evaluation_of(decision).evaluator.catalog
        eps = (catalog.by_key.get(target.ep) for target in targets_of(decision.inventory))
        backends = {k: v for ep in eps if ep and ep.backends for k, v in ep.backends.choices.items()}
        here = (name for name, each in backends.items() if each.os in (None, decision.inventory.host.os))
        decisions += [decide_again(decision, backend=backend) for backend in here]
    listed: dict[CandidateId, Configuration] = {}
    for each in decisions:
        for candidate in evaluation_of(each).ranked:
            listed.setdefault(id_of(candidate), Configuration(each, candidate))
    return list(listed.values())


def find_reference(decision: Decision) -> Configuration:
    """Find the first variant that the CPU EP can run, whatever pins and rules say of that."""
    unpinned = without_pins(decision)
    for candidate in evaluation_of(unpinned).candidates:
        if candidate.target.entry.ep == CPU_EP and candidate.unfit is None and _present(candidate.variant):
            return Configuration(unpinned, candidate)
    raise bad_input(
        f"`{decision.model.name}` has no variant here for the CPU EP to give the reference answers",
        "list the model that the others were made from in the manifest, and put its files here",
    )


@dataclass(frozen=True)
class Leeway:
    """Limits the options to try. One measurement cannot show what threads take from other work."""

    more_threads: bool = True
    more_spinning: bool = True
    ep_options: bool = True
    lossy: bool = False
    smt: bool = False  # A core runs several threads, which the CPU's flags do not tell.


def options_to_try(base: Configuration, leeway: Leeway, *, uses_cpu_ep: bool) -> Iterator[list[OptionCells]]:
    """For each setting, yield the values that differ from the plan's. Different settings combine."""
    plan, target, facts = base.plan, base.candidate.target, base.candidate.facts
    ep = evaluation_of(base.decision).evaluator.catalog.by_key.get(target.ep) or Ep(target.entry.ep)
    form = ep.form(target.entry.plugin)
    cpus = facts.get("host.cpus_per_worker", 1)
    threads = int(_value(plan, _THREADS) or 0) or facts.get("host.threads", cpus)
    settings = []
    if uses_cpu_ep or form.threads:
        counts = sorted({1, cpus // 4, cpus // 2, cpus} - {0, threads})
        settings.append([{_THREADS: str(n)} for n in counts if leeway.more_threads or n < threads])
    if uses_cpu_ep and threads > 1:  # One thread has no pool to spin.
        fully = {_SPIN: "1", _SPIN_FOR: "-1", _STOP_SPINNING: "0"}
        settings.append([{_STOP_SPINNING: "1"}, {_SPIN: "0"}] + [fully] * leeway.more_spinning)
    if uses_cpu_ep:
        settings.append([{_ARENA: "true"}, {_ARENA: "false"}])
    features = {*facts.get("host.cpu_flags", ()), *["smt"] * leeway.smt}
    for tunable in form.tune if leeway.ep_options else ():
        usable = not tunable.needs or features.intersection(tunable.needs)
        allowed = leeway.lossy or not tunable.lossy
        if usable and allowed and tunable.device_type in (None, target.device.type):
            option, values = form.options.get(tunable.option), tunable.values
            if option is not None and option.type == "boolean":
                values = tuple(ep.booleans[fold(value) != "true"] for value in values)
            settings.append([{f"provider_options.{tunable.option}": value} for value in values])
    for setting in settings:
        yield [options for options in setting if not in_force(options, plan)]


def in_force(options: Mapping[str, str], plan: Plan) -> bool:
    return all(fold(_value(plan, column) or "") == fold(value) for column, value in options.items())


def _value(plan: Plan, column: str) -> str | None:
    section, name, *inside = option_key(column)
    sections = {"session": plan.session, "config": plan.config, "provider_options": plan.providers[0].options}
    try:
        value = sections[section][name]
        value = json.loads(value) if inside else value
        for part in inside:
            value = value[part]
    except (LookupError, TypeError, ValueError):
        return _ORT_DEFAULTS.get(column)
    return str(value)


def _present(variant: Variant) -> bool:
    return variant.present is not False and all(
        isinstance(file.path, InMemory) or Path(file.path).exists() for file in variant.files
    )
