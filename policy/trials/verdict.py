"""`devices --check`, probes, guards and `tune` all go by this one verdict on an answer."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import field
from typing import Any, Literal

from ..engine.immutable import immutable
from ..engine.plan import Plan, default_tolerance
from .compare import Agreement, compare
from .rankings import with_ties_undone

Outputs = Mapping[str, Any]  # The values are arrays.

RANDOM = "the model draws random numbers"


@immutable
class Verdict:
    """Says what came of one call.

    Attributes:
        outcome: `failed` means that there was no answer, and `unknown` that nothing could judge it.
        reason: Why the outcome is not `right`.
        agreement: How far the answer was from the expected one.
    """

    outcome: Literal["right", "wrong", "failed", "unknown"]
    reason: str | None = None
    agreement: Agreement = field(default_factory=Agreement)


def tolerance_of(plan: Plan, precision: str | None, device_type: str) -> float:
    """Return the error that the plan's guard forgives, or would if it had one."""
    return plan.guard.tolerance if plan.guard else default_tolerance(precision, device_type)


def judge(
    answer: Outputs, expected: Outputs, tolerance: float, again: Callable[[], Outputs] | None = None
) -> Verdict:
    """Hold an answer against the expected one.

    Before an answer is called wrong, `again` runs the reference once more. A reference that does not agree
    with itself cannot judge another.
    """
    agreement = compare(answer, expected)
    if agreement.flaw is None and agreement.error > tolerance:
        agreement = compare(with_ties_undone(answer, expected, tolerance), expected)
    if (objection := agreement.objection(tolerance)) is None:
        return Verdict("right", None, agreement)
    if again is not None and compare(again(), expected).is_noise(tolerance):
        return Verdict("unknown", RANDOM, agreement)
    return Verdict("wrong", objection, agreement)


def could_show_fault(expected: Outputs, tolerance: float) -> bool:
    """Tell whether agreeing with these outputs proves anything. It does not if zeros would agree too."""
    import numpy as np

    floats = {name: array for name, array in expected.items() if array.dtype.kind == "f"}
    if any(array.size for name, array in expected.items() if name not in floats):
        return True
    zeros = {name: np.zeros_like(array) for name, array in floats.items()}
    return compare(zeros, floats).objection(min(tolerance, 0.5)) is not None
