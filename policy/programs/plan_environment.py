"""A plan reaches a program through the environment: its `env`, and the plan itself as a file."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..api.inventories import discover
from ..engine.errors import bad_input
from ..engine.model import Model, ModelFile, Variant
from ..engine.plain import digest
from ..engine.policy import Decision, Policy, evaluation_of
from ..export.env import variables
from ..export.plans import as_json
from ..ort.session import PlanError
from ..sessions.handover import ready_plan
from ..sessions.outcomes import ApplyError, Attempt
from ..storage.cache import NOTES, cache_root
from ..storage.files import reason, write_atomically
from ..trials.child import in_child

NO_MODEL = Model("any model", (Variant("default", (ModelFile(""),)),))
"""This stands in where a program chooses its model itself: every fact about it is missing."""

_DISCOVERY_TIMEOUT = 120


def under_its_own_env(decision: Decision) -> Decision:
    """Decide again with the plan's `env` in force, since `CUDA_VISIBLE_DEVICES` renumbers the devices."""
    plan = decision.plan
    if plan is None or variables(plan).items() <= os.environ.items():
        return decision
    try:
        machine = in_child(
            discover, decision.policy, [decision.model], timeout=_DISCOVERY_TIMEOUT, env=plan.env
        )
    except PlanError as error:
        raise ApplyError(decision, [Attempt(plan, "failed", f"discovery under its `env`: {error}")]) from None
    again = Decision(decision.policy, machine, decision.model, evaluation_of(decision).request)
    return again if again.plan is not None and again.plan.env == plan.env else decision


def environment(decision: Decision) -> dict[str, str]:
    """Return this process's variables, the plan's, and `ORTPOLICY_PLAN`: the path of the plan as JSON."""
    plan = ready_plan(decision)
    text = as_json(decision, replace(plan, files=()) if decision.model is NO_MODEL else plan).text
    return {**os.environ, **variables(plan), "ORTPOLICY_PLAN": _saved(text)}


def variables_for_any_model(policy: Policy, **request: Any) -> Mapping[str, str]:
    """Return the `env` of the plan for a program that chooses its models itself."""
    plan = under_its_own_env(policy.decide(discover(policy), NO_MODEL, **request)).plan
    return variables(plan) if plan else {}


def _saved(text: str) -> str:
    """No process is left to delete the file, so equal plans share one in the cache."""
    content = text.encode()
    with suppress(OSError):
        if root := cache_root():
            path = root / NOTES / f"plan-{digest(text)[:32]}.json"
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)
            return str(path)
    try:
        path = Path(tempfile.mkdtemp(prefix="ortpolicy-"), "plan.json")
        path.write_bytes(content)
    except OSError as error:
        if sys.platform == "linux":
            return _in_memory(content)
        help = "set `ORTPOLICY_CACHE` to a folder that takes writes"
        raise bad_input(f"there is nowhere to save the plan: {reason(error)}", help) from None
    return str(path)


if sys.platform == "linux":

    def _in_memory(content: bytes) -> str:
        """Make a file in no folder. The program inherits it and this process id, so its children find it."""
        descriptor = os.memfd_create("plan.json", flags=0)
        with open(descriptor, "wb", closefd=False) as file:
            file.write(content)
        return f"/proc/{os.getpid()}/fd/{descriptor}"
