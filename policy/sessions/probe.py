"""`probe`: building a plan in a child process, and checking its answers, before a program depends on it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..building.plans import build, open_reference
from ..engine.catalog import CPU_EP
from ..engine.errors import InputError, bad_input
from ..engine.model import Variant
from ..engine.plan import Plan, default_tolerance
from ..ort.library import brief
from ..ort.options import writing_nothing
from ..ort.recorder import Setup
from ..ort.session import PlanError
from ..trials.child import SilenceError, begin, in_child
from ..trials.inputs import InputsError, made_up_inputs
from ..trials.samples import Sample, read_arrays, split
from ..trials.verdict import compare, draws_random, named_arrays

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

# Given in turn to the free dimensions. Nobody asked for these shapes, so one that fails proves nothing.
_SIZES = (1, 48, 64)
_VOCABULARY = 16  # made-up tokens vary, since inputs of 1 hide many wrong answers
_REFERENCE = "reference"  # a step of the child

_Outputs = Mapping[str, Any]


def probe(plan: Plan, variant: Variant, device_type: str, setup: Setup) -> tuple[str, tuple[str, ...]]:
    """A note on the pass, and others on what the child did. Raises PlanError, or InputError on a sample."""
    assert plan.probe is not None
    tolerance = plan.guard.tolerance if plan.guard else default_tolerance(variant.precision, device_type)
    sizes, referee = list(_SIZES), True
    while True:
        try:
            result = in_child(
                _examine, plan, variant, tolerance, setup, sizes, referee, timeout=plan.probe.timeout
            )
            break
        except PlanError as error:
            step = error.step if isinstance(error, SilenceError) else ""
            if step == _REFERENCE:  # too large or too slow for the CPU, which is no fault of the plan
                referee = False
            elif step.isdecimal() and len(sizes) == len(_SIZES):
                sizes.remove(int(step))
            else:
                raise error.about("probe") from None
    if isinstance(result, InputError):
        raise result
    return result


def _examine(
    plan: Plan, variant: Variant, tolerance: float, setup: Setup, sizes: Sequence[int], referee: bool
) -> tuple[str, tuple[str, ...]] | InputError:
    """The child's side."""
    built, trials = build(writing_nothing(plan), setup), {}
    for role, session in built.sessions.items():
        reference = session if plan.ep == CPU_EP else None
        if reference is None and referee:
            begin(_REFERENCE)
            with suppress(PlanError):
                reference = open_reference(plan, role, setup)
        trials[role] = _Trial(plan, variant, role, session, reference)
    for path in map(Path, variant.samples):
        try:
            for role, sample in split(built.sessions, read_arrays(path)).items():
                trials[role].on_sample(sample, path.name, tolerance)
        except InputsError as error:
            return bad_input(str(error), error.help, file=path)
        except InputError as error:
            return error
    for trial in trials.values():
        if not trial.sampled:
            # On noise, models that are right differ more than on real inputs.
            trial.on_made_up_inputs(sizes, max(tolerance, default_tolerance(variant.precision)))
    caveat = next((trial.caveat for trial in trials.values() if trial.caveat), None)
    done = tuple(f"the probe {note}" for note in built.notes if note.startswith("compiled"))
    return " ".join(filter(None, ["passed its probe", caveat])), done


class _Trial:
    """Of one session. `caveat` says what a pass did not show."""

    def __init__(
        self,
        plan: Plan,
        variant: Variant,
        role: str,
        session: InferenceSession,
        reference: InferenceSession | None,
    ) -> None:
        self._session, self._reference, self._role = session, reference, role if len(plan.files) > 1 else None
        self._random = draws_random(variant)
        self.sampled = False
        self.caveat: str | None = None

    def on_sample(self, sample: Sample, name: str, tolerance: float) -> None:
        """Raises InputsError and PlanError."""
        self.sampled = True
        expected = self._expected(sample.inputs)
        begin("sample")
        if fault := self._fault(sample, expected, tolerance, f"on `{name}`"):
            raise PlanError(fault).about(self._role)

    def on_made_up_inputs(self, sizes: Sequence[int], tolerance: float) -> None:
        """One shape that works is a pass. A plan fails on the model's only shape, or on two."""
        wires, faults, refusal = self._session.get_inputs(), [], None
        free = any(not isinstance(size, int) for wire in wires for size in wire.shape)
        for size in sizes if free else sizes[:1]:
            try:
                inputs, expected = self._made_up({wire.name: _shape(wire.shape, size) for wire in wires})
            except InputsError as error:
                refusal = error
                continue
            begin(str(size) if free else "its only shape")
            if (fault := self._fault(Sample(inputs, {}), expected, tolerance, "on made-up inputs")) is None:
                return
            faults.append(fault)
            if len(faults) > free:
                raise PlanError(faults[0]).about(self._role)
        if faults:
            self.caveat = f"unproven: it fails on the one made-up shape that was tried ({faults[0]})"
        else:
            self.caveat = f"without a run: {refusal}"

    def _made_up(self, shapes: Mapping[str, Sequence[int]]) -> tuple[Mapping[str, Any], _Outputs | None]:
        """Inputs that the reference takes, so that the EP sees no invalid ones. Raises InputsError."""
        for vocabulary in (_VOCABULARY, None):
            inputs = made_up_inputs(self._session, {}, vocabulary, shapes)
            with suppress(InputsError):
                return inputs, self._expected(inputs)
        raise InputsError("the model refuses made-up inputs, on the CPU EP too")

    def _fault(self, sample: Sample, expected: _Outputs | None, tolerance: float, where: str) -> str | None:
        try:
            actual = _outputs(self._session, sample.inputs)
        except Exception as error:  # noqa: BLE001 (ONNX Runtime's exceptions have no common base)
            return f"the first run failed {where}: {brief(error)}"
        objection = compare(actual, sample.outputs or expected or {}).objection(tolerance)
        if expected is None and not sample.outputs:
            self.caveat = "without comparing: the CPU EP cannot run the model"
        elif self._random or (objection and expected and self._is_noise(sample.inputs, expected, tolerance)):
            self.caveat = "without comparing: the model draws random numbers"
        elif objection:
            return f"a wrong answer {where}: {objection}"
        return None

    def _is_noise(self, inputs: Mapping[str, Any], expected: _Outputs, tolerance: float) -> bool:
        return compare(self._expected(inputs) or {}, expected).is_noise(tolerance)

    def _expected(self, inputs: Mapping[str, Any]) -> _Outputs | None:
        if self._reference is None:
            return None
        begin("run" if self._reference is self._session else _REFERENCE)
        try:
            return _outputs(self._reference, inputs)
        except Exception as error:
            raise InputsError(f"the model refuses these inputs on the CPU EP: {brief(error)}") from error


def _shape(declared: Sequence[int | str | None], size: int) -> list[int]:
    """A free first dimension, beside other free ones, is a batch and stays 1."""
    shape = [each if isinstance(each, int) else size for each in declared]
    if any(not isinstance(each, int) for each in declared[1:]) and not isinstance(declared[0], int):
        shape[0] = 1
    return shape


def _outputs(session: InferenceSession, inputs: Mapping[str, Any]) -> dict[str, Any]:
    return named_arrays((wire.name for wire in session.get_outputs()), session.run(None, inputs))
