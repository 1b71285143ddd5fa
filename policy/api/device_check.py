"""`ortpolicy devices --check` runs one small model on every EP and device, each in a process of its own."""

from __future__ import annotations

import platform
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from ..engine.inventory import EpDevice, Inventory
from ..engine.plan import Plan
from ..engine.policy import Decision, Policy, evaluation_of, ruleset_of
from ..engine.release import VERSION
from ..engine.request import ContextValues
from ..ort.library import is_installed
from ..ort.session import LeftOutError, Observation, PlanError
from ..trials.causes import why_left_out
from ..trials.child import CrashError, HangError, in_child
from ..trials.samples import Sample
from ..trials.trial import Trial
from ..trials.verdict import Verdict, tolerance_of
from .models import load_model

CHECK_MODEL = Path(__file__).with_name("check.onnx")
"""It computes y = flatten(relu(conv(x, kernel))) @ matrix, where each of the three is `wave` of its shape."""
X, KERNEL, MATRIX = (1, 3, 8, 8), (4, 3, 3, 3), (144, 8)
TIMEOUT = 120.0

Outcome = Literal["passed", "wrong", "failed", "crashed", "hung", "unavailable", "skipped"]
_FAULTS = ("wrong", "failed", "crashed", "hung")
_OUTCOMES: dict[str, Outcome] = {"right": "passed", "wrong": "wrong", "failed": "failed"}


@dataclass(frozen=True)
class TargetCheck:
    """Says what came of one EP on one device. It is `unavailable` if a library that it needs is absent."""

    ep: str
    device: str
    outcome: Outcome
    reason: str | None = None
    error: float | None = None  # This is the norm of the difference over that of the right answer.
    nodes: Mapping[str, int] = field(default_factory=dict)  # Each EP took this many.


@dataclass(frozen=True, kw_only=True)
class DeviceCheck:
    """This is what `ortpolicy devices --check --json` prints."""

    version: Literal[1] = 1
    kind: Literal["device-check"] = "device-check"
    ok: bool  # No EP went wrong, and the inventory has no obstacle.
    ortpolicy: str
    python: str
    system: str
    results: tuple[TargetCheck, ...]
    inventory: Mapping[str, Any]  # It is as `ortpolicy devices --json` prints it.


def check_devices(
    policy: Policy, inventory: Inventory, context: ContextValues | None = None, timeout: float = TIMEOUT
) -> DeviceCheck:
    model = load_model(CHECK_MODEL)
    uncached = replace(inventory, host=replace(inventory.host, cache_root=None))  # Each EP compiles anew.
    results = tuple(
        _check(policy.decide(uncached, model, context=context, ep=each.ep, device=each.device), each, timeout)
        for each in inventory.ep_devices
    )
    return DeviceCheck(
        ok=not inventory.obstacles and not any(result.outcome in _FAULTS for result in results),
        ortpolicy=VERSION,
        python=platform.python_version(),
        system=platform.platform(),
        results=results,
        inventory=inventory.to_dict(),
    )


def _check(decision: Decision, entry: EpDevice, timeout: float) -> TargetCheck:
    target = entry.ep, entry.device
    if decision.plan is None:
        own = next(each for each in decision.candidates if (each.ep, each.device) == target)
        return TargetCheck(*target, "skipped", f"denied by `{own.rule}`: {own.reason}")
    # The EP stands alone, or one behind it could answer in its place.
    plan = replace(decision.plan, providers=decision.plan.providers[:1], compile=False, min_node_share=None)
    device_type = evaluation_of(decision).ranked[0].target.device.type
    tolerance = tolerance_of(plan, "fp32", device_type)
    try:
        verdict, observed = in_child(_run, plan, tolerance, timeout=timeout, env=plan.env)
    except CrashError as error:
        return TargetCheck(*target, "crashed", str(error))
    except HangError as error:
        return TargetCheck(*target, "hung", str(error))
    except PlanError as error:
        ep = ruleset_of(decision.policy).catalog.find(entry.ep)
        if ep and (library := ep.needs.get(decision.inventory.host.os or "")) and not is_installed(library):
            return TargetCheck(*target, "unavailable", f"there is no `{library}` here")
        cause = why_left_out(plan) if isinstance(error, LeftOutError) else None
        return TargetCheck(*target, "failed", cause or str(error), nodes=error.observed.nodes)
    distance = None if verdict.outcome == "failed" or verdict.agreement.flaw else verdict.agreement.error
    return TargetCheck(*target, _OUTCOMES[verdict.outcome], verdict.reason, distance, observed.nodes)


def _run(plan: Plan, tolerance: float) -> tuple[Verdict, Observation]:
    """NumPy gives the right answer, so that the CPU EP is checked too."""
    import numpy as np

    patches = np.lib.stride_tricks.sliding_window_view(wave(X), KERNEL[2:], axis=(2, 3))  # type: ignore[call-overload,unused-ignore]
    convolved = np.einsum("nchwij,ocij->nohw", patches, wave(KERNEL))
    right = np.maximum(convolved, 0).reshape(1, -1) @ wave(MATRIX)
    trial = Trial(plan)
    return trial.run(Sample({"x": wave(X)}, {"y": right}), tolerance), trial.built.observed


def wave(shape: tuple[int, ...]) -> Any:
    """Return numbers from -1 to 1 that are the same everywhere, in no pattern that could hide a mistake."""
    import numpy as np

    return np.sin(np.arange(np.prod(shape)) ** 2).reshape(shape).astype(np.float32)
