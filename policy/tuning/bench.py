"""Carrying out the rounds that a search proposes. Each measurement is a child process of its own.

A machine's speed drifts within seconds, so the measurements of a round alternate in short time slices
wherever their processes can exist side by side.
"""

from __future__ import annotations

import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import psutil

from ..api.demo import DEMO_MODEL
from ..engine.catalog import CPU_EP
from ..engine.errors import bad_input
from ..engine.plan import Plan, PlanFile
from ..engine.redaction import redact_text
from ..models.integrity import verify
from ..ort.session import LeftOutError, PlanError
from ..trials.child import Child, CrashError, HangError, KilledError, in_child
from ..trials.compare import compare, worst
from ..trials.inputs import BadFeedError
from ..trials.verdict import Outputs, Verdict, judge
from .configurations import Configuration
from .job import Job
from .judging import Finding, Measurement
from .measuring import Answers, RunError, Timing, answer_twice, time_plan
from .workload import GivenInputsError, Reference, Workload, run_reference

Results = dict[Configuration, Measurement | Finding]

_ALLOWED_RUNS = 20  # of the reference, added to a time limit, so that a slow model is not a hung one
_ROOM = 4  # how many times the memory of the reference must be free for each process beside another
_MOMENT = 0.01  # seconds, the time limit of a child when no time is left


class Bench:
    """Measures the configurations of one model. `references` has each variant on the CPU EP.

    Making it runs the first of those.

    Raises:
        InputError: That failed, which says nothing about any candidate.
    """

    def __init__(self, references: Mapping[str, Configuration], workload: Workload, job: Job) -> None:
        self._references, self._pace, self._job = references, workload.pace, job
        first, started = next(iter(references.values())), time.monotonic()
        self.reference = self._run_reference(first, workload)
        self.estimate = time.monotonic() - started + job.method.seconds  # of a measurement
        self._memory_limit = first.decision.inventory.host.memory
        self._expected: dict[str, Sequence[Answers] | None] = {first.variant.name: self.reference.answers}

    def measure(self, configurations: Sequence[Configuration]) -> Results:
        """Measure one round. What the budget cuts off is left out; no one child may take over half of it."""
        results: Results = {}
        patience = self._job.seconds_left() / 2
        for batch in self._batches(configurations):
            with ExitStack() as stack:
                slices = [stack.enter_context(closing(self._slices(c, patience, results))) for c in batch]
                while slices:
                    slices = [each for each in slices if self._job.seconds_left() and next(each, False)]
        return results

    def _run_reference(self, reference: Configuration, workload: Workload) -> Reference:
        verify(reference.variant)
        try:
            reference_run: Reference = self._in_child(run_reference, reference.ready_plan(), workload.inputs)
        except GivenInputsError as error:
            raise bad_input(str(error), error.help, file=error.file) from None
        except BadFeedError as error:
            help = "describe the inputs with `--shape` and `--value`, or give real ones with `--inputs`"
            raise bad_input(str(error), error.help or help) from None
        except PlanError as error:
            flag = "--timeout" if self._job.seconds_left() else "--budget"
            advice = f"raise `{flag}`" if isinstance(error, HangError) else None
            message = f"the reference, {reference.id}, does not run: {error}"
            raise bad_input(redact_text(message, reference.plan), advice) from None
        return reference_run

    def _in_child(self, function: Any, plan: Plan, *arguments: Any) -> Any:
        timeout = max(_MOMENT, min(self._job.method.timeout, self._job.seconds_left()))
        return in_child(
            function, plan, *arguments, timeout=timeout, env=self._job.private_cache | dict(plan.env)
        )

    def _batches(self, configurations: Sequence[Configuration]) -> Iterator[Sequence[Configuration]]:
        """Yield those that exist side by side. An accelerator may have no room for a second session."""
        free = psutil.virtual_memory().available
        size = max(1, min(free, self._memory_limit or free) // (_ROOM * self.reference.peak_memory))
        on_cpu = [each for each in configurations if each.is_on_cpu]
        yield from (on_cpu[start : start + size] for start in range(0, len(on_cpu), size))
        yield from ([each] for each in configurations if not each.is_on_cpu)

    def _slices(
        self, configuration: Configuration, patience: float, results: Results
    ) -> Generator[bool, None, None]:
        """Yield True after each time slice but the last, and then put down the result."""
        job, reference, plan = self._job, self.reference, configuration.ready_plan()
        runs = _ALLOWED_RUNS * (reference.seconds + self._pace.pause * len(reference.inputs))
        limit = round(job.method.timeout + job.method.seconds + runs, 1)
        arguments = plan, reference.inputs, job.method.seconds, self._pace
        spent, allowed = 0.0, limit
        try:
            with Child(time_plan, *arguments, timeout=limit, env=job.private_cache | dict(plan.env)) as child:
                while True:
                    started, allowed = time.monotonic(), max(_MOMENT, min(patience, job.seconds_left()))
                    goes_on = child.resume(allowed)
                    spent += time.monotonic() - started
                    if not goes_on:
                        break
                    yield True
            results[configuration] = self._judged(configuration, *child.result(), spent)
        except PlanError as error:
            if not isinstance(error, HangError) or limit <= allowed:
                status, reason = self._finding(configuration, error)
                results[configuration] = Finding(status, redact_text(reason or "", plan))

    def _judged(
        self, configuration: Configuration, timing: Timing, answers: Sequence[Answers], seconds: float
    ) -> Measurement:
        def pairs(expected: Sequence[Answers]) -> list[tuple[Any, Answers]]:
            return [(one, theirs) for mine, theirs in zip(answers, expected, strict=True) for one in mine]

        tolerance, verdicts = configuration.tolerance(self._job.method.tolerance), []
        if configuration.id.ep == CPU_EP and not configuration.options:  # it is its variant's reference
            self._expected.setdefault(configuration.variant.name, answers)
        elif expected := self._expected_of(configuration.variant.name):
            verdicts = [_verdict(one, theirs, tolerance) for one, theirs in pairs(expected)]
        overall = [(one, theirs.first) for one, theirs in pairs(self.reference.answers)]
        same_shapes = all(
            k in one and one[k].shape == v.shape for one, first in overall for k, v in first.items()
        )
        return Measurement(timing, seconds, verdicts, worst(compare(*pair) for pair in overall), same_shapes)

    def _expected_of(self, variant: str) -> Sequence[Answers] | None:
        """Return the variant's answers on the CPU EP, or None if it does not run there."""
        if variant not in self._expected:
            self._expected[variant] = None
            if reference := self._references.get(variant):
                try:
                    arguments = reference.ready_plan(), self.reference.inputs
                    self._expected[variant] = self._in_child(answer_twice, *arguments)
                except PlanError:
                    return None
        return self._expected[variant]

    def _finding(self, configuration: Configuration, error: PlanError) -> Finding:
        """An EP is blamed only for what works on the CPU EP."""
        match error:
            case BadFeedError():
                return Finding("skipped", str(error))
            case KilledError():  # as when memory runs out, which says more of the moment than of the EP
                return Finding("failed", str(error))
            case HangError():
                return Finding("hung", str(error))
            case CrashError():
                return Finding("crashed", str(error))
        runs_elsewhere = self._expected_of(configuration.variant.name) is not None
        if isinstance(error, RunError):
            if runs_elsewhere:
                return Finding("broken", f"failed to run: {error}")
            return Finding("skipped", f"the CPU EP does not run this variant on these inputs either: {error}")
        # Subclasses are faults of other kinds, and `observed` means that a session was built.
        refused = type(error) is PlanError and not error.observed.providers and not configuration.options
        unsupported = refused and runs_elsewhere and self._builds_demo(configuration.ready_plan())
        return Finding("unsupported" if unsupported else "failed", str(error))

    def _builds_demo(self, plan: Plan) -> bool:
        """Tell whether this installation of the EP is sound. It need not take the demo's nodes."""
        demo = replace(plan, files=(PlanFile(str(DEMO_MODEL), None, None),), compile=False, cpu_nodes=True)
        try:
            self._in_child(answer_twice, demo, ())
        except PlanError as error:
            return bool(error.observed.providers) and not isinstance(error, LeftOutError)
        return True


def _verdict(answer: Outputs, expected: Answers, tolerance: float) -> Verdict:
    return judge(answer, expected.first, tolerance, again=lambda: expected.last)
