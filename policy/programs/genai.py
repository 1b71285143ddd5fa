"""This module decides, configures and records each onnxruntime-genai `Model` that a program asks for."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..api.inventories import ask_eps
from ..api.models import load_model
from ..api.sessions import open_journal
from ..engine.catalog import CPU_EP, Catalog, Ep
from ..engine.errors import InputError
from ..engine.inventory import Hardware, Inventory
from ..engine.kinds import fold
from ..engine.plan import Plan
from ..engine.policy import Decision, evaluation_of, ruleset_of
from ..engine.request import AskedProvider
from ..export.genai import OWN_FIELDS, SAME_FIELDS, merge_plan, out_of_reach
from ..ort.genai import FILTER, AskedConfig, Genai
from ..ort.library import brief
from ..ort.patches import calling_package
from ..ort.session import PlanError
from ..sessions.attempts import MAX_ATTEMPTS, is_first_choice, why_unusable
from ..sessions.handover import with_folders
from ..sessions.outcomes import ApplyError, Attempt
from .governor import Governor


def build(governor: Governor, genai: Genai, target: Any, asked: AskedConfig) -> bool:
    """Load a program's `Model` on the best plan that works. If it cannot be decided, say why in `asked`."""
    if (decision := _decide(governor, asked)) is None:
        return False
    governor.explain(decision)
    settings, attempts, causes = governor.settings, list[Attempt](), list[Exception]()
    journal = open_journal(decision, settings.audit, best_effort=settings.audit_best_effort)
    journal.decided()
    for candidate in evaluation_of(decision).ranked[:MAX_ATTEMPTS]:
        plan, as_asked = with_folders(decision, candidate), is_first_choice(candidate)
        if why := why_unusable(decision, plan) or (not as_asked and out_of_reach(decision, plan)):
            attempts.append(Attempt(plan, "skipped", why))
            continue
        journal.attempting(plan, attempts)
        try:
            attempts.append(_load(genai, target, asked, decision, plan, as_asked=as_asked))
        except (InputError, PlanError, RuntimeError) as error:
            attempts.append(Attempt(plan, "failed", brief(error)))
            causes += [error] if as_asked and isinstance(error, RuntimeError) else []
        else:
            journal.applied(attempts)
            return True
    journal.failed(attempts, failure := ApplyError(decision, attempts))
    raise causes[0] if causes else failure  # The program may expect the error that it would get alone.


def _decide(governor: Governor, asked: AskedConfig) -> Decision | None:
    settings, machine = governor.settings, governor.decisions.machine()
    catalog, options = ruleset_of(settings.policy).catalog, asked.model()["decoder"]["session_options"]
    providers = [_provider(name, own, options, catalog, machine) for name, own in asked.providers.items()]
    if None in providers:
        asked.obstacle = f"ONNX Runtime lists no device for `{list(asked.providers)[providers.index(None)]}`"
        return None
    try:
        model = load_model(Path(asked.folder, "genai_config.json"))
    except InputError as error:
        asked.obstacle = error.diagnostics[0].message
        return None
    caller = {
        "package": calling_package(),
        "providers": [vars(provider) for provider in providers],
        "session": {name: value for name, value in options.items() if name in SAME_FIELDS},
        "config": {name: value for name, value in options.items() if name not in OWN_FIELDS},
    }
    return settings.decide(ask_eps(machine, settings.policy, [model], settings.context), model, caller)


def _provider(
    name: str,
    own: Mapping[str, Any],
    session_options: Mapping[str, Any],
    catalog: Catalog,
    machine: Inventory,
) -> AskedProvider | None:
    """Say in ONNX Runtime's words what GenAI is asked for. Return None if no device here fits that."""
    key, ep, wanted = catalog.key(name), catalog.find(name) or Ep(name), own.get(FILTER, {})
    entries = [
        each for each in machine.ep_devices if catalog.key(each.ep) == key and _fits(each.hardware, wanted)
    ]
    if not entries:
        return None
    options = {option: value for option, value in own.items() if option != FILTER}
    if ep.genai and ep.genai.address in options and (address := ep.form(entries[0].plugin).address):
        options[address.option] = options.pop(ep.genai.address)
    if (umbrella := ep.backends) and (mirrored := session_options.get(f"{umbrella.mirror}{umbrella.option}")):
        options.setdefault(umbrella.option, mirrored)
    return AskedProvider(
        entries[0].ep, options, (entries[0].device,) if wanted and entries[0].hardware else ()
    )


def _fits(hardware: Hardware | None, wanted: Mapping[str, Any]) -> bool:
    """GenAI filters the devices of a plugin, and not those of an EP that it attaches by name."""
    return hardware is None or (
        fold(wanted.get("hardware_device_type", hardware.type)) == hardware.type
        and wanted.get("hardware_vendor_id") in (None, hardware.vendor_id)
        and wanted.get("hardware_device_id") in (None, hardware.product_id)
    )


def _load(
    genai: Genai, target: Any, asked: AskedConfig, decision: Decision, plan: Plan, *, as_asked: bool
) -> Attempt:
    started, model = time.perf_counter(), asked.model()
    # `why_unusable` has seen to the variables, and the attempt says that it is not compared.
    unsaid = merge_plan(
        decision, replace(plan, env={}, guard=None), {"model": model}, Path(asked.folder).absolute()
    )
    if as_asked:  # It stays on the devices that GenAI finds by the program's own words.
        for entry in model["decoder"]["session_options"]["provider_options"]:
            for name, options in entry.items():
                options.pop(FILTER, None)
                entry[name] = asked.options_of(name) | options
    libraries = {provider.ort_name: provider.library for provider in plan.providers if provider.library}
    device_type = genai.load(target, asked, model["decoder"], libraries)
    return Attempt(
        plan,
        "applied",
        providers=tuple(dict.fromkeys([*(provider.name for provider in plan.providers), CPU_EP])),
        seconds=round(time.perf_counter() - started, 3),
        notes=(f"GenAI reports the device type {device_type}", *unsaid),
        unchecked="GenAI runs its sessions in native code" if plan.guard else None,
    )
