"""Discovery asks the EPs for a verdict on each compiled variant, and plugins for their own pick of one."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..engine.inventory import EpDevice, Inventory, targets_of
from ..engine.kinds import short_ep
from ..engine.model import Model, choice_key
from ..engine.plain import to_plain
from ..engine.plan import Provider
from ..engine.policy import Policy, evaluation_of, ruleset_of
from ..engine.request import ContextValues
from ..ort.compatibility import VerdictError, verdict
from ..ort.library import site_folder
from ..ort.listing import find, listed
from ..storage.cache import recall, remember
from ..storage.changes import file_state

if TYPE_CHECKING:
    from ..ort.selection import Question

TIMEOUT = 20.0
_RETRY_AFTER = 3600  # A crash or a hang is remembered for so many seconds, so that no start waits for it.


def with_verdicts(
    inventory: Inventory, policy: Policy, models: Sequence[Model], context: ContextValues | None
) -> Inventory:
    """Ask each EP about the compiled variants, for the devices that the policy would bind it to.

    ONNX Runtime can only ask an EP that it lists. The verdicts of any other stay unknown.
    """
    catalog = (ruleset := ruleset_of(policy)).catalog
    strings = {
        (variant.ep and catalog.key(variant.ep), file.compatibility_info)
        for model in models
        for variant in model.variants
        for file in variant.files
        if file.compatibility_info
    }
    if not strings:
        return inventory
    listing, problems, entries = listed(), set(), list(inventory.ep_devices)
    grouping = any(each.key == ("with_devices",) for rule in ruleset.options for each in rule.settings)

    def judged(entry: EpDevice, bound: Mapping[str | None, Provider]) -> EpDevice:
        verdicts = {}
        for text in sorted({text for ep, text in strings if ep in (None, catalog.key(entry.ep))}):
            group = bound.get(text)
            name = group.ort_name if group else entry.ort_name or entry.ep
            hardware = group.hardware if group else [entry.hardware]
            if asked := [found for each in hardware if each and (found := find(name, each, listing))]:
                try:
                    verdicts[text] = verdict(asked, text)
                except VerdictError as error:
                    problems.add(f"{_name(entry)} gave no verdict on a compiled model: {error}")
        return replace(entry, verdicts=verdicts)

    # A device that is found unsuitable leaves the groups of the others, so those are asked again.
    for _ in range(2 if grouping else 1):
        for position, entry in enumerate(entries):
            entries[position] = replace(entry, verdicts={})
            so_far = _amended(inventory, entries, set())
            entries[position] = judged(
                entry, _bound(entry, so_far, policy, models, context) if grouping else {}
            )
    return _amended(inventory, entries, problems)


def _bound(
    entry: EpDevice,
    inventory: Inventory,
    policy: Policy,
    models: Sequence[Model],
    context: ContextValues | None,
) -> dict[str | None, Provider]:
    """Return how the policy would attach an entry's EP, for each compatibility string of the models."""
    bound: dict[str | None, Provider] = {}
    for model in models:
        decision = policy.decide(inventory, model, context=context)
        files = {variant.name: variant.files for variant in model.variants}
        for plan in (decision.plan, *decision.fallbacks):
            if plan and (plan.ep, plan.device) == (entry.ep, entry.device):
                bound |= {file.compatibility_info: plan.providers[0] for file in files[plan.variant]}
    return bound


def with_choices(
    inventory: Inventory, policy: Policy, models: Sequence[Model], context: ContextValues | None
) -> Inventory:
    """Each plugin picks among the variants that the policy allows it, and sees the policy's options."""
    models = [model for model in models if len(model.variants) > 1]
    plugins: dict[tuple[str, str], list[EpDevice]] = {}
    for entry in inventory.ep_devices:
        if models and entry.library and entry.hardware:
            plugins.setdefault((entry.ort_name or entry.ep, entry.library), []).append(entry)
    choices: dict[tuple[str, str], dict[str, int]] = {}
    problems = set()
    for (name, library), entries in plugins.items():
        plugin = _Plugin(name, library, inventory)
        if plugin.lacks_the_call():
            continue
        asked = list(_questions(inventory, policy, entries, models, context))
        answers = plugin.answers([question for *_, question in asked])
        for (entry, model, positions, _), answer in zip(asked, answers, strict=True):
            if isinstance(answer, int) and answer < len(positions):
                choices.setdefault((entry.ep, entry.device), {})[choice_key(model)] = positions[answer]
            elif answer is not None:
                why = answer if isinstance(answer, str) else f"it gave index {answer} of {len(positions)}"
                problems.add(f"{_name(entry)} picked no variant of {model.name}, so verdicts decide: {why}")
    if not choices and not problems:
        return inventory
    amended = [
        replace(each, choices=choices.get((each.ep, each.device), {})) for each in inventory.ep_devices
    ]
    return _amended(inventory, amended, problems)


def _questions(
    inventory: Inventory,
    policy: Policy,
    entries: Sequence[EpDevice],
    models: Sequence[Model],
    context: ContextValues | None,
) -> Iterator[tuple[EpDevice, Model, list[int], Question]]:
    """Yield each question with the positions that its candidates have in the model."""
    from ..ort.selection import Question

    for model in models:
        candidates = model.to_candidates()
        for entry in entries:
            decision = policy.decide(inventory, model, context=context, ep=entry.ep, device=entry.device)
            positions = sorted({each.variant_facts.position for each in evaluation_of(decision).ranked})
            if (plan := decision.plan) and entry.hardware and len(positions) > 1:
                offered = [candidates[position] for position in positions]
                options = dict(plan.providers[0].options), dict(plan.config)
                yield entry, model, positions, Question(entry.hardware, offered, *options)


class _Plugin:
    """Asks a plugin, and remembers each answer while its file, the drivers and the question stay the same."""

    def __init__(self, name: str, library: str, inventory: Inventory) -> None:
        self._name, self._library = name, library
        try:
            state = list(file_state(library))
        except OSError:  # It was removed after it was loaded.
            state = []
        own = sorted({each.toolchain for each in targets_of(inventory) if each.entry.library == library})
        self._key = ("selection", name, library, state, own)

    def lacks_the_call(self) -> bool:
        return bool(recall(*self._key) == "absent")

    def answers(self, questions: Sequence[Question]) -> list[Any]:
        keys = [(*self._key, to_plain(question)) for question in questions]
        notes = [recall(*key) for key in keys]
        if not all(note and note.get("until", math.inf) > time.time() for note in notes):
            notes = self._ask(questions)
            for note, key in zip(notes, keys, strict=True):
                remember(note, *key)
        return [note["answer"] for note in notes]

    def _ask(self, questions: Sequence[Question]) -> list[dict[str, Any]]:
        from ..ort.selection import c_library, select
        from ..ort.session import PlanError
        from ..trials.child import in_child

        runtime = c_library(site_folder() / "onnxruntime")
        try:
            answers = runtime and in_child(
                select, runtime, self._name, self._library, questions, timeout=TIMEOUT
            )
        except PlanError as error:
            return [{"answer": str(error), "until": time.time() + _RETRY_AFTER}] * len(questions)
        if answers is None:
            remember("absent", *self._key)
        return [{"answer": answer} for answer in answers or [None] * len(questions)]


def _amended(inventory: Inventory, entries: Sequence[EpDevice], problems: set[str]) -> Inventory:
    return replace(
        inventory, ep_devices=tuple(entries), problems=tuple(sorted({*inventory.problems, *problems}))
    )


def _name(entry: EpDevice) -> str:
    return f"{short_ep(entry.ep)} on {entry.device}"
