"""Guards: holding a session's answers against the reference's, and moving it if they are wrong."""

from __future__ import annotations

import copy
import os
import time
import weakref
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from ..engine.errors import Error, InputError
from ..engine.lazy import lazy
from ..ort.library import brief
from ..ort.options import new_run_options
from ..ort.private import Wrapper, native_of
from ..ort.recorder import ConfigureError
from ..ort.session import PlanError
from ..storage.locks import Lock
from ..storage.threads import start_unlisted
from ..trials.inputs import breaks_signature, dtype_of
from ..trials.reference import open_reference, why_no_reference, why_no_room
from ..trials.verdict import Outputs, could_show_fault, judge
from .background import background
from .calls import Call
from .content import why_gone
from .outcomes import RunFailure
from .placement import Placement, State
from .schedule import Schedule, Urgency

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from onnxruntime import InferenceSession

_IDLE_SECONDS = 30  # A reference that no call has needed for this long is freed within as long again.


class Moves(Protocol):
    """What a guard needs of its `Mover`."""

    def shell(self, role: str) -> InferenceSession | None: ...
    def leave(self, placement: Placement, failure: RunFailure, cause: Exception | None = None) -> None: ...
    def successor(self, placement: Placement, role: str) -> Any: ...
    def not_compared(self, placement: Placement, why: str) -> None: ...


class _Answered(NamedTuple):
    """A plain call, with the answer that the plan gave."""

    number: int
    shapes: Hashable
    call: Call
    answer: Outputs


class Guard(Wrapper):
    """Checks the answers of one role on one plan, for as long as the session lives."""

    def __init__(
        self, inner: Any, inputs: Sequence[Any], role: str, placement: Placement, mover: Moves
    ) -> None:
        super().__init__(inner)
        assert placement.guard is not None
        self._role, self._placement, self._mover = role, placement, mover
        self._inputs, self._dtypes = inputs, {wire.name: dtype_of(wire) for wire in inputs}
        self._narrowed = [wire.name for wire in inputs if placement.narrows_int64 and _may_be_wide(wire.type)]
        self._tolerance, self._passes = placement.guard.tolerance, placement.passes
        self._check = f"guard of {role}, within {self._tolerance}"
        self._schedule = Schedule(placement.guard.compare, self._passes.recall(self._check) or ())
        self._references = _References(role, placement, mover)
        self._comparing = why_no_reference(placement.plan, placement.source.variant) is None
        self._numbers, self._latest = count(1), 0
        self._pending: tuple[Urgency, _Answered | None] = Urgency.NONE, None
        _guards.add(self)

    def run(self, names: Sequence[str], feed: Mapping[str, Any], options: Any) -> Any:
        return self._answer(Call(names, feed, options))

    def run_with_ort_values(self, feed: Mapping[str, Any], names: Sequence[str], options: Any) -> Any:
        return self._answer(Call(names, feed, options, ort_values=True))

    def run_async(
        self, names: Sequence[str], feed: Mapping[str, Any], callback: Any, user_data: Any, options: Any
    ) -> None:
        """Run on a thread of ours: a move frees the native session, which none of its own threads can do."""

        def work(_keep_alive: object, call: Call) -> None:
            try:
                answer, problem = self._answer(call), ""
            except Exception as error:  # noqa: BLE001 (the callback is told)
                answer, problem = [], str(error)
            callback(answer, user_data, problem)

        self._threads.submit(work, self._mover.shell(self._role), Call(names, dict(feed), options))

    def run_with_iobinding(self, *arguments: Any) -> None:
        self._before_bound_run()
        self.inner.run_with_iobinding(*arguments)

    def run_with_ortvaluevector(self, *arguments: Any) -> None:
        self._before_bound_run()
        self.inner.run_with_ortvaluevector(*arguments)

    def after_fork(self) -> None:
        """Never free what the parent built: that waits for its threads, which do not exist here."""
        _inherited.append((self.inner, self._references.release()))
        self._pending = Urgency.NONE, None
        vars(self).pop("_threads", None)

    @lazy
    def _threads(self) -> Executor:
        from concurrent.futures import ThreadPoolExecutor

        return ThreadPoolExecutor(thread_name_prefix="ortpolicy")

    def _before_bound_run(self) -> None:
        """The buffers belong to this native session, so such a run is neither compared nor repeated."""
        if self._placement.state is State.CONDEMNED:
            self._mover.successor(self._placement, self._role)
            raise Error("the session has moved to another plan; bind its inputs and outputs again")
        if not self._placement.attempt.unchecked:
            self._references.release()
            self._mover.not_compared(self._placement, "its calls use IO binding")

    def _answer(self, call: Call) -> Any:
        placement = self._placement
        if placement.state is not State.CONDEMNED:
            try:
                answer = call.on(self.inner)
            except Exception as error:
                if not self._is_to_blame(call):
                    raise
                failure = RunFailure(f"a run failed: {brief(error)}", shapes=dict(call.shapes()))
                self._mover.leave(placement, failure, error)
            else:
                if self._comparing:
                    self._examine(call, answer)
                if placement.failure is None:  # Another thread may have caught the plan out meanwhile.
                    return answer
        return call.on(self._mover.successor(placement, self._role))

    def _is_to_blame(self, call: Call) -> bool:
        """Tell whether the plan is why a call raised. If the reference raises too, the inputs are."""
        if (call.options and call.options.terminate) or breaks_signature(self._inputs, call.feed):
            return False
        reference = self._references.shared()
        if reference is None:  # None is built for a plan that another thread has already left.
            return self._placement.state is not State.SERVING
        return _expected(reference, call.plain(self._dtypes)) is not None

    def _examine(self, call: Call, answer: Any) -> None:
        """Compare a call now, or keep a copy for later, or let it go."""
        schedule, shapes = self._schedule, call.shapes()
        self._latest = number = next(self._numbers)
        first = schedule.is_due_now(call.names, lambda: call.plain(self._dtypes).fingerprint())
        wide = self._narrowed and call.has_wide_integer(self._dtypes, self._narrowed)
        if first or wide:
            plain = call.plain(self._dtypes, answer)
            self._compare_now(_Answered(number, shapes, plain, call.outputs(answer)), call.names)
            if not wide and not schedule.waits:
                self._references.release()
        elif (urgency := schedule.urgency(number, shapes, time.monotonic())) > self._pending[0]:
            with suppress(TypeError):  # An input that is not on the CPU cannot be copied.
                plain = call.plain(self._dtypes, answer).copy()
                answered = _Answered(number, shapes, plain, copy.deepcopy(call.outputs(answer)))
                (queued, _), self._pending = self._pending, (urgency, answered)
                if not queued:
                    background.submit(self._compare_later)

    def _compare_now(self, answered: _Answered, fetched: Sequence[str]) -> None:
        schedule, call = self._schedule, answered.call
        reference = self._references.shared()
        expected = None if reference is None else self._compare(answered, reference, waiting=True)
        telling = bool(expected and could_show_fault(expected, self._tolerance) and not call.is_all_zero())
        known = schedule.passed, len(schedule.proven)
        schedule.compared_now(fetched, call.fingerprint(), telling=telling)
        if schedule.passed and known != (True, len(schedule.proven)) and not self._placement.troubles:
            self._passes.remember(self._check, sorted(schedule.proven))

    def _compare_later(self) -> None:
        """Do a check on the background thread. What a move raises here, the next call raises again."""
        try:
            _, answered = self._pending
            if answered is None or self._placement.state is not State.SERVING:
                return
            background.options = options = answered.call.options or new_run_options()
            with suppress(Error, ConfigureError):
                if (reference := self._references.open(one_thread=True)) is not None:
                    answered = answered._replace(call=answered.call._replace(options=options))
                    self._compare(answered, reference, waiting=False)
        finally:
            self._pending = Urgency.NONE, None

    def _compare(self, answered: _Answered, reference: InferenceSession, *, waiting: bool) -> Outputs | None:
        """Act on the verdict on one call, and return the reference's outputs if the plan agreed with them."""
        number, shapes, call, answer = answered
        last_checked = self._schedule.checked
        if (expected := _expected(reference, call)) is None:
            self._schedule.done(number, shapes, time.monotonic())
            return None
        verdict = judge(answer, expected, self._tolerance, lambda: _expected(reference, call) or expected)
        if verdict.outcome == "right":
            self._schedule.done(number, shapes, time.monotonic())
            return expected
        if verdict.outcome == "unknown":
            self._comparing = False
            self._references.release()
            self._mover.not_compared(self._placement, str(verdict.reason))
            return None
        found = verdict.agreement
        served = max(0, (number - 1 if waiting else self._latest) - last_checked)
        since = f"; {served:,} of its answers went out since the last check" if served else ""
        failure = RunFailure(
            f"a wrong answer on call {number}: {verdict.reason}{since}",
            wrong=True,
            call=number,
            output=found.output,
            error=None if found.flaw else found.error,
            tolerance=self._tolerance,
            shapes=dict(call.shapes()),
            served=served,
        )
        self._references.release()  # The next plan needs the memory.
        self._mover.leave(self._placement, failure)
        return None


class _References:
    """Builds one guard's references, and holds the one that answers wait for while they do."""

    def __init__(self, role: str, placement: Placement, mover: Moves) -> None:
        self._role, self._placement, self._mover = role, placement, mover
        self._lock = Lock()
        self._held: InferenceSession | None = None
        self._used = False
        self._loadable = not placement.source.variant.compiled

    def shared(self) -> InferenceSession | None:
        with self._lock:
            self._used = True
            if self._held is None and (built := self.open()) is not None:
                self._held = built
                start_unlisted(partial(_release_when_idle, weakref.ref(self), weakref.ref(built)))
            return self._held

    def release(self) -> InferenceSession | None:
        held, self._held = self._held, None
        return held

    def open(self, *, one_thread: bool = False) -> InferenceSession | None:
        """Build a reference, or else record why the session is unchecked."""
        placement = self._placement
        if not self._loadable or placement.state is not State.SERVING:
            return None
        if (why := why_no_room(placement.source.variant)) is None:
            build = partial(open_reference, role=self._role, setup=placement.setup, one_thread=one_thread)
            try:
                return placement.source.load(placement.source_plan, build)
            except PlanError as error:
                why = str(error)
            except InputError as error:
                why = why_gone(error)
            self._loadable = False
        self._mover.not_compared(placement, why)
        return None

    def release_if_idle(self) -> None:
        """Free the reference, unless it was used since this was last called."""
        if not self._used:
            self.release()
        self._used = False


def _release_when_idle(owner: weakref.ref[_References], reference: weakref.ref[InferenceSession]) -> None:
    while reference() is not None:
        if (references := owner()) is not None:
            references.release_if_idle()
        del references
        time.sleep(_IDLE_SECONDS)


def _expected(reference: InferenceSession, call: Call) -> Outputs | None:
    """Return the reference's outputs, or None if it refuses the call.

    A call's `RunOptions` may add an adapter, but may also name a device that the reference lacks.
    """
    for options in dict.fromkeys([call.options, None]):
        with suppress(Exception):
            return call.outputs(call._replace(options=options).on(native_of(reference)))
        if options is not None and options.terminate:
            break
    return None


def _may_be_wide(input_type: str) -> bool:
    return "int64" in input_type or "uint32" in input_type


_guards: weakref.WeakSet[Guard] = weakref.WeakSet()
_inherited: list[Any] = []


def _after_fork() -> None:
    for guard in _guards:
        guard.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
