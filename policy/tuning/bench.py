"""The bench carries out the rounds that a search proposes. Each measurement is a child process of its own.

A machine's speed drifts within seconds, so the measurements of a round alternate in short time slices
wherever their processes can exist side by side.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Any, TypeVar

from ..api.demo import DEMO_MODEL
from ..engine.catalog import CPU_EP
from ..engine.errors import InputError, bad_input
from ..engine.plan import Plan, PlanFile
from ..engine.redaction import redact_text
from ..models.integrity import verify
from ..ort.session import LeftOutError, PlanError
from ..storage.limits import free_memory
from ..trials.child import Child, CrashError, HangError, KilledError, in_child
from ..trials.compare import compare, worst
from ..trials.inputs import BadFeedError
from ..trials.reference import reference_plan, why_no_reference
from ..trials.trial import RunError
from ..trials.verdict import Outputs, Verdict, judge
from .configurations import Configuration
from .job import Job
from .judging import Finding, Measurement
from .measuring import Answers, Reference, Timing, answer_twice, run_reference, time_plan
from .workload import Workload

T = TypeVar("T")
Results = dict[Configuration, Measurement | Finding]

_ALLOWED_RUNS = 20  # A time limit grows by this many runs of the reference, so that slow is not hung.
_STALL_SECONDS = 20  # A child that has answered once has hung if it takes this much longer than it did then.
_ROOM = 4  # For each process beside another, this many times the reference's memory must be free.
_MOMENT = 0.01  # A child has this many seconds when no time is left.


class Bench:
    """Measures the configurations of one model. Making it runs `first`, the reference.

    Raises:
        InputError: That failed, which says nothing about any candidate.
    """

    def __init__(self, first: Configuration, workload: Workload, job: Job) -> None:
        self._first, self._workload, self.job = first, workload, job
        started = time.monotonic()
        self.reference = self._run_reference()
        self.estimate = time.monotonic() - started + job.method.seconds  # A measurement takes about this.
        self._expected: dict[tuple[str, bool], Sequence[Answers]] = {_subject(first): self.reference.answers}

    def measure(self, configurations: Sequence[Configuration]) -> Results:
        """Measure one round, less what the budget cuts off. No child gets over half of the time left."""
        results: Results = {}
        for batch in self._batches(configurations):
            patience = self.job.seconds_left() / 2
            with ExitStack() as stack:
                slices = [stack.enter_context(closing(self._slices(c, patience, results))) for c in batch]
                while slices:
                    slices = [each for each in slices if self.job.seconds_left() and next(each, False)]
        return results

    def _run_reference(self) -> Reference:
        first = self._first
        verify(first.variant)
        try:
            result = self._in_child(run_reference, first.ready_plan(), self._workload.inputs)
        except PlanError as error:
            flag = "--timeout" if self.job.seconds_left() else "--budget"
            advice = f"raise `{flag}`" if isinstance(error, HangError) else None
            message = f"the reference, {first.id}, does not run: {error}"
            raise bad_input(redact_text(message, first.plan), advice) from None
        if isinstance(result, InputError):
            raise result
        return result

    def _in_child(self, function: Callable[..., T], plan: Plan, *arguments: Any) -> T:
        timeout = max(_MOMENT, min(self.job.method.timeout, self.job.seconds_left()))
        env = self.job.private_cache | dict(plan.env)
        return in_child(function, plan, *arguments, timeout=timeout, env=env)

    def _batches(self, configurations: Sequence[Configuration]) -> Iterator[Sequence[Configuration]]:
        """Yield those that exist side by side. An accelerator may have no room for a second session."""
        size = max(1, free_memory() // (_ROOM * self.reference.peak_memory))
        on_cpu = [each for each in configurations if each.is_on_cpu]
        yield from (on_cpu[start : start + size] for start in range(0, len(on_cpu), size))
        yield from ([each] for each in configurations if not each.is_on_cpu)

    def _slices(
        self, configuration: Configuration, patience: float, results: Results
    ) -> Generator[bool, None, None]:
        """Yield True after each time slice but the last, and then put down the result.

        The first slice builds and makes the first runs, in which an EP may compile for minutes. So silence
        there proves a hang only after `--timeout`, and in a later slice much sooner.
        """
        job, workload, inputs = self.job, self._workload, self.reference.inputs
        plan, seconds = configuration.ready_plan(), job.method.seconds
        running = seconds + _ALLOWED_RUNS * (self.reference.seconds + workload.pause * len(inputs))
        limit = allowed = round(job.method.timeout + running, 1)
        arguments, spent = (plan, inputs, seconds, workload.pause, workload.builds), 0.0
        try:
            with Child(time_plan, *arguments, timeout=limit, env=job.private_cache | dict(plan.env)) as child:
                while True:
                    allowed = max(_MOMENT, min(limit, patience, job.seconds_left()))
                    started = time.monotonic()
                    goes_on = child.resume(allowed)
                    spent += time.monotonic() - started
                    if not goes_on:
                        break
                    limit = min(limit, round(_STALL_SECONDS + 2 * spent + running, 1))
                    yield True
            results[configuration] = self._judged(configuration, *child.result(), spent)
        except PlanError as error:
            if not isinstance(error, HangError) or allowed == limit:
                status, reason = self._finding(configuration, error)
                results[configuration] = Finding(status, redact_text(reason or "", plan))
            elif allowed == patience:
                advice = "raise `--budget` if it is slow to start, or lower `--timeout` to deny it as hung"
                results[configuration] = Finding("skipped", f"it gave no answer in {allowed:.0f} s; {advice}")

    def _judged(
        self, configuration: Configuration, timing: Timing, answers: Sequence[Answers], seconds: float
    ) -> Measurement:
        pairs = [(mine, theirs.first) for mine, theirs in _pairs(answers, self.reference.answers)]
        same_shapes = all(k in a and a[k].shape == v.shape for a, b in pairs for k, v in b.items())
        verdicts = self._verdicts(configuration, answers)
        return Measurement(timing, seconds, verdicts, worst(compare(*pair) for pair in pairs), same_shapes)

    def _verdicts(self, configuration: Configuration, answers: Sequence[Answers]) -> list[Verdict]:
        """Judge an EP as its guard would. The CPU EP with other options is held against itself without."""
        on_cpu_ep = configuration.id.ep == CPU_EP
        if on_cpu_ep and not configuration.options:
            self._expected.setdefault(_subject(configuration), answers)
            return []
        why = None if on_cpu_ep else why_no_reference(configuration.plan, configuration.variant)
        if why or not (expected := self._expected_of(configuration)):
            # Any other variant is still held against the first.
            is_first = configuration.variant.name == self._first.variant.name
            return [Verdict("unknown", why or "the CPU EP gave nothing to compare with")] if is_first else []
        tolerance = configuration.tolerance(self.job.method.tolerance)
        return [_verdict(mine, theirs, tolerance) for mine, theirs in _pairs(answers, expected)]

    def _expected_of(self, configuration: Configuration) -> Sequence[Answers]:
        """Return the variant's answers on the CPU EP. There are none if it does not run there."""
        if (subject := _subject(configuration)) not in self._expected and configuration.id.ep != CPU_EP:
            self._expected[subject], plan = (), reference_plan(configuration.ready_plan())
            with suppress(PlanError):
                self._expected[subject] = self._in_child(answer_twice, plan, self.reference.inputs)
        return self._expected.get(subject, ())

    def _finding(self, configuration: Configuration, error: PlanError) -> Finding:
        """Name a fault. An EP is blamed only for what works on the CPU EP."""
        match error:
            case BadFeedError():
                return Finding("skipped", str(error))
            case KilledError():  # As a rule memory ran out, which says more of the moment than of the EP.
                return Finding("failed", str(error))
            case HangError():
                return Finding("hung", str(error))
            case CrashError():
                return Finding("crashed", str(error))
            case RunError() if self._expected_of(configuration):
                return Finding("broken", f"failed to run: {error}")
            case RunError():
                return Finding("skipped", f"the CPU EP does not run this variant on these inputs: {error}")
        # Subclasses are faults of other kinds, and `observed` means that a session was built.
        refused = type(error) is PlanError and not error.observed.providers and not configuration.options
        unsupported = refused and self._expected_of(configuration) and self._builds_demo(configuration)
        return Finding("unsupported" if unsupported else "failed", str(error))

    def _builds_demo(self, configuration: Configuration) -> bool:
        """Tell whether this installation of the EP is sound. It need not take the demo's nodes."""
        files = (PlanFile(str(DEMO_MODEL), None, None),)
        demo = replace(configuration.ready_plan(), files=files, compile=False, cpu_nodes=True)
        try:
            self._in_child(answer_twice, demo, ())
        except PlanError as error:
            return bool(error.observed.providers) and not isinstance(error, LeftOutError)
        return True


def _subject(configuration: Configuration) -> tuple[str, bool]:
    """Return what expected answers are kept by. Only other EPs get a reference whose int8 never saturates."""
    return configuration.variant.name, configuration.id.ep == CPU_EP


def _pairs(answers: Sequence[Answers], expected: Sequence[Answers]) -> list[tuple[Outputs, Answers]]:
    return [(one, theirs) for mine, theirs in zip(answers, expected, strict=True) for one in mine]


def _verdict(answer: Outputs, expected: Answers, tolerance: float) -> Verdict:
    return judge(answer, expected.first, tolerance, again=lambda: expected.last)
