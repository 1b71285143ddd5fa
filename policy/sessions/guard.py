"""A guard holds a session's answers against the reference's, and has it moved if they are wrong."""

from __future__ import annotations

import copy
import os
import threading
import time
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from ..engine.errors import Error, InputError
from ..engine.lazy import lazy
from ..ort.library import brief
from ..ort.options import new_run_options
from ..ort.private import Wrapper, is_invalid_input, native_of
from ..ort.recorder import ConfigureError
from ..ort.session import PlanError
from ..storage.locks import Lock
from ..storage.threads import start_unlisted
from ..trials.inputs import breaks_signature, dtype_of
from ..trials.reference import open_reference, why_no_reference, why_no_room
from ..trials.verdict import Outputs, Verdict, could_show_fault, judge
from .background import background
from .calls import Call, Shapes, size_classes
from .content import why_gone
from .outcomes import RunFailure
from .placement import Placement, State
from .schedule import Schedule, Urgency

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from onnxruntime import InferenceSession

_IDLE_SECONDS = 30  # A reference that no call has needed for this long is freed within as long again.


class Moves(Protocol):
    """This is what a guard needs of its `Mover`."""

    def shell(self, role: str) -> InferenceSession | None: ...
    def leave(self, placement: Placement, failure: RunFailure, cause: Exception | None = None) -> None: ...
    def successor(self, placement: Placement, role: str) -> Any: ...
    def not_compared(self, placement: Placement, why: str) -> None: ...


class Guard(Wrapper):
    """Passes the calls of one role through a checker, and on to the next plan once this one is left."""

    def __init__(self, inner: Any, role: str, placement: Placement, mover: Moves) -> None:
        super().__init__(inner)
        self._role, self._placement, self._mover = role, placement, mover
        self._checker = _Checker(inner, role, placement, mover)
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
            except Exception as error:  # noqa: BLE001 (The callback is told.)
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
        """Never free what the parent built, even at exit: that waits for threads which do not exist here."""
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object((self.inner, self._checker.reference.release())))
        self._checker.drop_pending()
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
            self._checker.reference.release()
            self._mover.not_compared(self._placement, "its calls use IO binding")

    def _answer(self, call: Call) -> Any:
        placement = self._placement
        if placement.state is State.SERVING:
            due = self._checker.due_for(call)
            try:
                answer = call.on(self.inner)
            except Exception as error:
                if self._is_to_blame(call):
                    self._mover.leave(placement, RunFailure.of(error, call.shapes()), error)
                elif placement.state is State.SERVING:
                    raise
            else:
                answer = self._checker.vouch_for(call, answer, due)
                if placement.state is State.SERVING:  # This check, or another thread, may have ended that.
                    return answer
        return call.on(self._mover.successor(placement, self._role))

    def _is_to_blame(self, call: Call) -> bool:
        """Tell whether the plan is why a call raised. If the reference raises too, the inputs are."""
        if getattr(call.options, "terminate", False) or breaks_signature(self.inner.inputs_meta, call.feed):
            return False
        return self._checker.reference_takes(call)


class _Due(NamedTuple):
    """Says why a call may have to be checked."""

    shapes: Shapes
    bits: Mapping[str, int]  # The inputs that the EP narrows hold integers of these lengths.
    wide: bool  # One of them has more bits than the EP keeps.
    extent: Mapping[str, int]  # These are the bits, and the size classes of shapes that are new.
    urgency: Urgency


class _Answered(NamedTuple):
    """Holds a plain call and the answer that the plan gave."""

    number: int
    shapes: Shapes
    call: Call
    answer: Outputs


class _Checker:
    """Checks the answers of one role on one plan.

    It does not hold the native session, so a program that drops that in mid-check gets its memory back.
    """

    def __init__(self, session: Any, role: str, placement: Placement, mover: Moves) -> None:
        assert placement.guard is not None
        self._placement, self._mover, self._tolerance = placement, mover, placement.guard.tolerance
        self.reference = _Reference(role, placement, mover)
        inputs = [*session.inputs_meta, *session.overridable_initializers]
        self._dtypes = {wire.name: dtype_of(wire) for wire in inputs}
        self._kept_bits = placement.integer_bits or 64
        integers = [wire.name for wire in inputs if "int64" in wire.type or "int32" in wire.type]
        self._narrowed = integers if placement.integer_bits else []
        # On a CPU the reference is about as quick as the plan, so a larger input can afford to wait for it.
        varies = any(not isinstance(size, int) for wire in inputs for size in wire.shape)
        self._sized = varies and placement.candidate.target.device.type == "cpu"
        self._takes_adapters = bool(session.overridable_initializers)
        self._check = f"guard of {role}, within {self._tolerance}"
        self._schedule = Schedule(placement.guard.compare, *placement.passes.recall(self._check) or ())
        self._comparing = why_no_reference(placement.plan, placement.source.variant) is None
        self._numbers, self._latest = count(1), 0
        self._pending: tuple[Urgency, _Answered | None] = Urgency.NONE, None

    def due_for(self, call: Call) -> _Due | None:
        """Return None if a call's answer will need no check.

        This comes before the run, after which the CPU's caches are cold and it would take twice as long.
        """
        try:
            shapes, bits = call.shapes(), call.bits(self._dtypes, self._narrowed)
        except Exception:  # noqa: BLE001 (An input may be any object, which is for ONNX Runtime to judge.)
            shapes, bits = (), dict.fromkeys(self._narrowed, 64)
        schedule, wide = self._schedule, bool(bits) and max(bits.values()) > self._kept_bits
        urgency = schedule.urgency(self._latest + 1, shapes, time.monotonic())
        extent = {**bits, **size_classes(shapes)} if self._sized and urgency is Urgency.NEW_SHAPES else bits
        wanted = (
            urgency > self._pending[0] or schedule.may_wait(call.names) or schedule.is_outgrown_by(extent)
        )
        return _Due(shapes, bits, wide, extent, urgency) if wide or (wanted and self._comparing) else None

    def vouch_for(self, call: Call, answer: Any, due: _Due | None) -> Any:
        """Return the answer that may go out, if the plan is still serving afterwards.

        A call with a wide integer gets the reference's answer, or its error. No comparison could vouch for
        it in a model that draws random numbers, and one wrong row of many would be within the tolerance.

        Raises:
            ApplyError: The answer is wrong, and no plan is left.
            AuditError: The move could not be recorded.
        """
        self._latest = number = next(self._numbers)
        if due is None:
            return answer
        grown = self._schedule.has_grown_to(due.bits)
        outcome, theirs = self._examine(number, call, answer, due) if self._comparing else (None, None)
        if not due.wide:
            if grown and outcome == "failed":
                self._raise_if_invalid(call)
            return answer
        agreed = theirs if outcome == "right" else None
        if agreed and call.ort_values:  # Its inputs may lie on a device that the reference cannot read.
            return _answer_if_any(self.reference.held(), call) or answer
        if agreed:
            return agreed
        if (reference := self.reference.held()) is None:
            return answer
        return _ask(reference, call if call.ort_values else call.plain(self._dtypes))

    def reference_takes(self, call: Call) -> bool:
        return _answer_if_any(self.reference.held(), call.plain(self._dtypes)) is not None

    def drop_pending(self) -> None:
        self._pending = Urgency.NONE, None

    def _raise_if_invalid(self, call: Call) -> None:
        """Refuse an index that is out of bounds, as the reference does. An EP may have read zeros for it."""
        if (reference := self.reference.held()) is not None:
            try:
                _ask(reference, call.plain(self._dtypes))
            except Exception as error:
                if is_invalid_input(error):  # Any other is the reference's own trouble.
                    raise

    def _examine(self, number: int, call: Call, answer: Any, due: _Due) -> tuple[str | None, Any]:
        """Compare a call now, later or never. If now, return the outcome and the reference's answer."""
        schedule, (shapes, _, wide, extent, urgency) = self._schedule, due
        try:
            answered = _Answered(number, shapes, call.plain(self._dtypes, answer), call.outputs(answer))
            unproven = schedule.must_wait(call.names, answered.call.fingerprint)
            if not (unproven or wide or schedule.is_outgrown_by(extent)):
                if urgency > self._pending[0]:
                    self._keep(urgency, answered)
                return None, None
            waited = schedule.waits
            verdict, theirs = self._compare_now(answered, due)
            # Where inputs can grow, more calls may soon wait, so the reference stays until it idles.
            if waited and not (schedule.waits or self._narrowed or self._sized):
                self.reference.release()
        except Exception as error:  # noqa: BLE001 (No trouble of ours may cost the program its answer.)
            schedule.compared_now(call.names, number, telling=False)
            self._pass_over(number, shapes, error)
            return None, None
        self._act_on(verdict, answered, last_out=number - 1)
        return verdict.outcome, theirs

    def _compare_now(self, answered: _Answered, due: _Due) -> tuple[Verdict, Any]:
        schedule, call = self._schedule, answered.call
        verdict, theirs = self._judge(answered, self.reference.held())
        telling = verdict.outcome == "right" and could_show_fault(call.outputs(theirs), self._tolerance)
        before = schedule.progress
        schedule.compared_now(call.names, call.fingerprint(), telling=telling and not call.is_all_zero())
        if verdict.outcome == "right" and not due.wide:
            schedule.grow(due.extent)
        if schedule.progress != before and self._placement.trusted:
            self._placement.passes.remember(self._check, schedule.progress)
        return verdict, theirs

    def _keep(self, urgency: Urgency, answered: _Answered) -> None:
        """Copy a call for the background thread.

        The program may end or use again its `RunOptions`, so they are kept only if they may hold an adapter.
        """
        names, feed, options, ort_values = answered.call
        call = Call(list(names), copy.deepcopy(feed), options if self._takes_adapters else None, ort_values)
        kept = answered._replace(call=call, answer=copy.deepcopy(answered.answer))
        (queued, _), self._pending = self._pending, (urgency, kept)
        if not queued and not background.submit(self._compare_later):
            self.drop_pending()

    def _compare_later(self) -> None:
        """Do a check on the background thread. What a move raises here, the next call raises again."""
        if (answered := self._pending[1]) is None:
            return
        if answered.call.options is None:
            background.options = new_run_options()
            answered = answered._replace(call=answered.call._replace(options=background.options))
        try:
            verdict, _ = self._judge(answered, self.reference.open(one_thread=True))
            with suppress(Error, ConfigureError):
                self._act_on(verdict, answered, last_out=self._latest)
        except Exception as error:  # noqa: BLE001 (It would only be printed on the program's stderr.)
            self._pass_over(answered.number, answered.shapes, error)
        self.drop_pending()

    def _pass_over(self, number: int, shapes: Shapes, error: Exception) -> None:
        self._schedule.done(number, shapes, time.monotonic())
        self._mover.not_compared(self._placement, f"a comparison failed: {brief(error)}")

    def _judge(self, answered: _Answered, reference: InferenceSession | None) -> tuple[Verdict, Any]:
        """Return the verdict on an answer, and the reference's own."""
        call = answered.call
        if (theirs := _answer_if_any(reference, call)) is None:
            return Verdict("failed"), None

        def again() -> Outputs:
            return call.outputs(_answer_if_any(reference, call) or theirs)

        return judge(answered.answer, call.outputs(theirs), self._tolerance, again), theirs

    def _act_on(self, verdict: Verdict, answered: _Answered, *, last_out: int) -> None:
        """Move the session if it is wrong. `last_out` is the number of the last answer that went out."""
        if verdict.outcome == "wrong":
            self.reference.release()  # The next plan needs the memory.
            served = max(0, last_out - self._schedule.checked)
            self._mover.leave(self._placement, self._failure(verdict, answered, served))
        elif verdict.outcome == "unknown":
            self._comparing = False
            self.reference.release()
            self._mover.not_compared(self._placement, str(verdict.reason))
        else:
            self._schedule.done(answered.number, answered.shapes, time.monotonic())

    def _failure(self, verdict: Verdict, answered: _Answered, served: int) -> RunFailure:
        since = f"; {served:,} of its answers went out since the last check" if served else ""
        return RunFailure(
            f"a wrong answer on call {answered.number}: {verdict.reason}{since}",
            wrong=True,
            call=answered.number,
            output=verdict.agreement.output,
            error=None if verdict.agreement.flaw else verdict.agreement.error,
            tolerance=self._tolerance,
            shapes=dict(answered.shapes),
            served=served,
        )


class _Reference:
    """Builds one role's reference, and holds it for as long as answers wait for it."""

    def __init__(self, role: str, placement: Placement, mover: Moves) -> None:
        self._role, self._placement, self._mover = role, placement, mover
        self._lock = Lock()
        self._held: InferenceSession | None = None
        self._used = False
        self._loadable = not placement.source.variant.compiled

    def held(self) -> InferenceSession | None:
        """Return the one that all of the program's threads share."""
        with self._lock:
            self._used = True
            if (held := self._held) is None and (held := self.open()) is not None:
                self._held = held
                (alive := threading.Lock()).acquire()
                weakref.finalize(held, alive.release)
                start_unlisted(partial(_release_when_idle, weakref.ref(self), alive))
            return held

    def release(self) -> InferenceSession | None:
        held, self._held = self._held, None
        return held

    def release_if_idle(self) -> None:
        """Free the reference, unless it was used since this was last called."""
        if not self._used:
            self.release()
        self._used = False

    def open(self, *, one_thread: bool = False) -> InferenceSession | None:
        """Build a reference, or else record why the session is unchecked. A plan that was left gets none."""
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
            except ConfigureError as error:
                why = f"`configure` raised {error.__cause__!r}"
            self._loadable = False
        self._mover.not_compared(placement, why)
        return None


def _release_when_idle(owner: weakref.ref[_Reference], alive: threading.Lock) -> None:
    """Watch a held reference until it is freed, which releases `alive`."""
    while not alive.acquire(timeout=_IDLE_SECONDS):
        if (reference := owner()) is not None:
            reference.release_if_idle()
        del reference


def _ask(reference: InferenceSession, call: Call) -> Any:
    """Return the reference's answer. `RunOptions` may add an adapter, or name a device that it lacks."""
    try:
        return call.on(native_of(reference))
    except Exception:
        if call.options is None or call.options.terminate:
            raise
    return call._replace(options=None).on(native_of(reference))


def _answer_if_any(reference: InferenceSession | None, call: Call) -> Any:
    with suppress(Exception):
        return None if reference is None else _ask(reference, call)
    return None


_guards: weakref.WeakSet[Guard] = weakref.WeakSet()


def _after_fork() -> None:
    for guard in _guards:
        guard.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
