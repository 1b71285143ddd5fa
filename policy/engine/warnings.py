"""Warnings are what a person should know about a decision, though it did not stop it."""

from __future__ import annotations

from collections.abc import Iterator

from .caller import asked_targets
from .candidates import Candidate
from .catalog import Ep
from .ep_settings import EpSettings
from .evaluation import Evaluation
from .inventory import Device, Inventory
from .kinds import fold, short_ep, show_size
from .ranking import deciding_key

_CPU_SPECIFIC = "com.microsoft.nchwc"  # Its weights are laid out for one width of vector registers.


def warnings(evaluation: Evaluation) -> Iterator[str]:
    inventory = evaluation.inventory
    yield from inventory.problems
    yield from alarms(evaluation)
    for idle in inventory.unclaimed:
        if idle.packages:
            yield f"no EP drives {idle.device}: {idle.reason}; install {' or '.join(idle.packages)}"
    yield from (text for text, _ in _unmet(evaluation))
    yield from _idle_pins(evaluation)
    if evaluation.winner is None:
        return
    yield from _skipped_denies(evaluation, evaluation.winner.stack[0])
    for options in evaluation.winner.stack:
        for key, why in options.left_out.items():
            offers = (offer for at, offer in options.chosen.items() if at[: len(key)] == key)
            origin = next((f"rule `{offer.rule.id}`" for offer in offers), "the variant")
            yield f"`{'.'.join(key)}` of {origin} is left out: {why}"
        yield from _steering(inventory, options)


def alarms(evaluation: Evaluation) -> Iterator[str]:
    """Yield those of the warnings that no healthy start has, and that nobody may miss."""
    yield from map(str, evaluation.inventory.obstacles)
    yield from _lost_variants(evaluation)
    if evaluation.winner is not None:
        yield from (text for text, had_hardware in _unmet(evaluation) if had_hardware)
        yield from _memory(evaluation, evaluation.winner.candidate)
        yield from _portability(evaluation.winner.candidate)


def _lost_variants(evaluation: Evaluation) -> Iterator[str]:
    if (supplied := evaluation.model.supplied) is None:
        return
    start = f"{evaluation.model.name} gets no variants from {supplied.source}"
    if supplied.problem is not None:
        yield f"{start}: {supplied.problem}"
    elif supplied.source is not None and len(evaluation.model.variants) == 1:
        yield f"{start}: there is none but its own file; download or make one, or narrow the `models` rule"
    for rule, misfits in evaluation.unmet_preferences():
        reasons = {each.name: each.misfit for each in misfits}
        yield from (f"rule `{rule.id}` cannot have variant `{name}`: {why}" for name, why in reasons.items())


def _idle_pins(evaluation: Evaluation) -> Iterator[str]:
    request, targets = evaluation.request, evaluation.inventory._targets
    devices = {fold(word) for target in targets for word in (target.device.id, target.device.type)}
    variants = {fold(variant.name) for variant in evaluation.model.variants}
    for absence, pins, present in (
        ("EP `{}` has no device here; those that have are", request.ep, {target.ep for target in targets}),
        ("there is no device `{}` here, only", request.device, devices),
        ("there is no variant `{}`, only", request.variant, variants),
    ):
        if pins and present.isdisjoint(pins):
            others = ", ".join(sorted(present)) or "none"
            yield f"{absence.format(' or '.join(pins))} {others}"


def _skipped_denies(evaluation: Evaluation, options: EpSettings) -> Iterator[str]:
    facts = options.candidate.facts
    for matcher in evaluation.evaluator.denies:
        if matcher.match(facts) is None:
            from .evidence import examine

            found = examine(matcher, facts, evaluation.evaluator.context)
            tests = "; ".join(test.text for test in found.tests)
            yield f"deny rule `{matcher.rule.id}` ({found.file}:{found.line}) could not be judged: {tests}"


def _unmet(evaluation: Evaluation) -> Iterator[tuple[str, bool]]:
    """Yield the providers that a program put first and did not get, and whether each had hardware."""
    caller, inventory, catalog = evaluation.request.caller, evaluation.inventory, evaluation.evaluator.catalog
    if caller is None or evaluation.winner is None:
        return
    present = {entry.ep for entry in inventory.ep_devices}
    here = {rank: named for rank, _, named in asked_targets(caller, inventory._targets, catalog)}
    for rank, asked in enumerate(caller.providers[: evaluation.winner.candidate.facts.get("caller.rank", 0)]):
        start = f"the program asks for {short_ep(asked.name)}"
        if here.get(rank) == []:
            yield f"{start} on a device that is not here", True
        elif rank not in here and (ep := catalog.find(asked.name)) and ep.name not in present:
            if idle := next((each for each in inventory.devices if _is_made_for(ep, each, inventory)), None):
                yield f"{start}, which could run on {idle.id} but does not; see `ortpolicy devices`", True
            else:
                yield f"{start}, which has no device here", False


def _is_made_for(ep: Ep, device: Device, inventory: Inventory) -> bool:
    return device.type != "cpu" and any(
        (kind.type, kind.vendor) == (device.type, device.vendor) and kind.os in (None, inventory.host.os)
        for kind in ep.hardware
    )


def _memory(evaluation: Evaluation, winner: Candidate) -> Iterator[str]:
    if lack := _lack(winner):
        yield f"{evaluation.model.name} may not fit: {lack}"
    elif winner.target.device.type == "cpu":
        crowded = (each for each in evaluation.listed if _lack(each))
        if first := next((each for each in crowded if _was_wanted(evaluation, each, winner)), None):
            yield f"{evaluation.model.name} runs on the CPU: {_lack(first)}"


def _was_wanted(evaluation: Evaluation, other: Candidate, winner: Candidate) -> bool:
    """Return whether built-in rules alone kept the model off an accelerator, and no pin, user or program."""
    if other.target.device.type == "cpu" or other.unfit is not None:
        return False
    if (rank := winner.facts.get("caller.rank")) is not None and other.facts.get("caller.rank", rank) >= rank:
        return False
    if other.denied_by is not None:
        return other.denied_by.rule.builtin
    key = deciding_key(evaluation.evaluator.keys, other, winner)
    return key is not None and key.matcher.rule.builtin


def _lack(candidate: Candidate) -> str | None:
    facts, device = candidate.facts, candidate.target.device
    there: tuple[str, ...]
    if device.type == "cpu":
        needed, there, owner = "model.memory", ("host.memory",), "the host"
    else:
        needed, there, owner = "model.room", ("device.memory", "device.free_memory"), device.id
    for name in there:
        if needed in facts and name in facts and facts[name] < facts[needed]:
            has = show_size(facts[name]) + (" free" if name == "device.free_memory" else "")
            return f"it needs {show_size(facts[needed])}, and {owner} has {has}"
    return None


def _portability(winner: Candidate) -> Iterator[str]:
    if _CPU_SPECIFIC in winner.facts.get("model.domains", ()):
        yield (
            f"variant `{winner.variant.name}` was optimised for one kind of CPU, and may answer wrongly on "
            f"another: it has `{_CPU_SPECIFIC}` nodes; ship it as it was before `optimized_model_filepath`"
        )


def _steering(inventory: Inventory, options: EpSettings) -> Iterator[str]:
    """Warn where choosing an entry does not choose the device, if there is another."""
    target, address = options.candidate.target, options.form.address
    name, steerable = short_ep(target.entry.ep), options.ep.steerable
    if options.ep.backends is not None and (chosen := options.candidate.backend) is not None:
        backend, os = options.ep.backends.choices[chosen], inventory.host.os
        if backend.os is not None and os not in (None, backend.os):
            yield f"{name} has the backend `{chosen}` only on {backend.os}, and will run another in its place"
        elif not backend.steerable:
            name, steerable = f"{name}'s backend `{chosen}`", False
    if sum((each.ep, each.type_rank) == (target.ep, target.type_rank) for each in inventory._targets) < 2:
        return
    if not steerable:
        yield f"{name} picks its own device, and may not run on {target.device.id}"
    elif address is not None and address.option not in target.entry.options:
        option = f"{name}'s `{address.option}` for {target.device.id}"
        yield f"{option} is unknown, so it may run on another device"
