"""A probe is a trial of a plan in a child process, before a program depends on it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..engine.errors import InputError, bad_input
from ..engine.model import Variant
from ..engine.plan import Plan, without_pointers
from ..ort.recorder import Setup
from ..ort.session import PlanError
from ..trials.child import SilenceError, begin, in_child
from ..trials.inputs import BadFeedError, made_up_inputs
from ..trials.reference import open_reference, why_no_reference
from ..trials.samples import Sample, read_arrays, split
from ..trials.trial import RunError, Trial, outputs_of
from ..trials.verdict import Outputs, tolerance_of

# The free dimensions get these sizes in turn. Nobody asked for these shapes, so one failure proves nothing.
_SIZES = (1, 48, 64)
_VOCABULARY = 16  # Made-up tokens vary, since inputs of 1 hide many wrong answers.
_REFERENCE = "reference"  # This is a step of the child, as each size is.


def probe(plan: Plan, variant: Variant, device_type: str, setup: Setup) -> tuple[str, ...]:
    """Return a note on the pass, followed by notes on what else the child did.

    Raises:
        PlanError: The plan crashed, hung, failed or answered wrongly.
        InputError: A sample does not fit the model.
    """
    assert plan.probe is not None
    tolerance = tolerance_of(plan, variant.precision, device_type)
    sizes, compared = list(_SIZES), True
    while True:
        try:
            arguments = without_pointers(plan), variant, tolerance, setup, sizes, compared
            result = in_child(_examine, *arguments, timeout=plan.probe.timeout)
            break
        except PlanError as error:
            step = error.step if isinstance(error, SilenceError) else ""
            if step == _REFERENCE:  # A model that is too much for the CPU is not the plan's fault.
                compared = False
            elif step.isdecimal() and len(sizes) == len(_SIZES):
                sizes.remove(int(step))
            else:
                raise error.about("probe") from None
    if isinstance(result, InputError):
        raise result
    return result


def _examine(
    plan: Plan, variant: Variant, tolerance: float, setup: Setup, sizes: Sequence[int], compared: bool
) -> tuple[str, ...] | InputError:
    """Do the child's side of a probe."""
    trial, why_not_compared = Trial(plan, setup), why_no_reference(plan, variant)
    probes = {role: _RoleProbe(trial, role, tolerance, why_not_compared) for role in trial.built.sessions}
    for role, each in probes.items() if compared else ():
        begin(_REFERENCE)
        with suppress(PlanError):
            each.reference = open_reference(plan, role, setup)
    unsampled = dict(probes)
    for path in map(Path, variant.samples):
        try:
            for role, sample in split(trial.built.sessions, read_arrays(path)).items():
                unsampled.pop(role, None)
                probes[role].on_sample(sample, path.name)
        except BadFeedError as error:
            return bad_input(str(error), error.help, file=path)
        except InputError as error:
            return error
    for each in unsampled.values():
        each.on_made_up_inputs(sizes)
    caveat = next((f" {each.caveat}" for each in probes.values() if each.caveat), "")
    done = (f"the probe {note}" for note in trial.built.notes if note.startswith("compiled"))
    return f"passed its probe{caveat}", *done


class _RoleProbe:
    """Probes one of a trial's sessions. `caveat` says what a pass did not show."""

    def __init__(self, trial: Trial, role: str, tolerance: float, why_not_compared: str | None) -> None:
        self._trial, self._role, self._why_not_compared = trial, role, why_not_compared
        self._session, self._tolerance = trial.built.sessions[role], tolerance
        self.reference: Any = None
        self.caveat: str | None = None

    def on_sample(self, sample: Sample, name: str) -> None:
        expected = self._expected(sample.inputs)  # This also shows that the model takes these inputs.
        begin("sample")
        if fault := self._fault(sample, expected, f"on `{name}`"):
            raise self._failure(fault)

    def on_made_up_inputs(self, sizes: Sequence[int]) -> None:
        """Pass on the first shape that works. Fail on the model's only shape, or on two."""
        wires, faults, refusal = self._session.get_inputs(), [], None
        free = any(not isinstance(size, int) for wire in wires for size in wire.shape)
        for size in sizes if free else sizes[:1]:
            try:
                inputs, expected = self._made_up({wire.name: _shape(wire.shape, size) for wire in wires})
            except BadFeedError as error:
                refusal = error
                continue
            begin(str(size) if free else "its only shape")
            if (fault := self._fault(Sample(inputs, {}), expected, "on made-up inputs")) is None:
                return
            faults.append(fault)
            if len(faults) > free:
                raise self._failure(faults[0])
        if faults:
            self.caveat = f"unproven: it fails on the one made-up shape that was tried ({faults[0]})"
        else:
            self.caveat = f"without a run: {refusal}"

    def _made_up(self, shapes: Mapping[str, Sequence[int]]) -> tuple[Mapping[str, Any], Outputs]:
        """Make up inputs that the reference takes, so that the EP sees no invalid ones."""
        for vocabulary in (_VOCABULARY, None):
            inputs = made_up_inputs(self._session, {}, vocabulary, shapes)
            with suppress(BadFeedError):
                return inputs, self._expected(inputs)
        raise BadFeedError("the model refuses made-up inputs, on the CPU EP too")

    def _fault(self, sample: Sample, expected: Outputs, where: str) -> str | None:
        if not sample.outputs and not self._why_not_compared:
            sample = sample._replace(outputs=expected)
        again = (lambda: self._expected(sample.inputs)) if sample.outputs is expected else None
        verdict = self._trial.run(sample, self._tolerance, self._role, again)
        if verdict.outcome == "failed":
            return f"the first run failed {where}: {verdict.reason}"
        if verdict.outcome == "wrong":
            return f"a wrong answer {where}: {verdict.reason}"
        if verdict.outcome == "unknown":
            why = verdict.reason if expected else "the CPU EP cannot run the model"
            self.caveat = f"without comparing: {self._why_not_compared or why}"
        return None

    def _expected(self, inputs: Mapping[str, Any]) -> Outputs:
        if self.reference is None:
            return {}
        begin(_REFERENCE)
        try:
            return outputs_of(self.reference, inputs)
        except RunError as error:
            raise BadFeedError(f"the model refuses these inputs on the CPU EP: {error}") from error

    def _failure(self, fault: str) -> PlanError:
        return PlanError(fault).about(self._role if len(self._trial.built.sessions) > 1 else None)


def _shape(declared: Sequence[int | str | None], size: int) -> list[int]:
    """Give the free dimensions a size. A free first one, beside other free ones, is a batch and stays 1."""
    shape = [each if isinstance(each, int) else size for each in declared]
    if any(not isinstance(each, int) for each in declared[1:]) and not isinstance(declared[0], int):
        shape[0] = 1
    return shape
