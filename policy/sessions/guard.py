"""Guards: holding a session's answers against the CPU EP's, and moving it to the next plan if they are wrong.

A `GuardedSession` stands in for the native session of one role on one plan. The `Guardian` of an `apply`
moves all roles together, by putting new native sessions into the objects that the program holds. It refers
to those only weakly, so that a session is freed as soon as the program drops it.
"""

from __future__ import annotations

import hashlib
import os
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from ..engine.catalog import CPU_EP
from ..engine.errors import Error
from ..engine.lazy import lazy
from ..engine.plan import GuardSettings, Plan, default_tolerance
from ..ort.library import brief
from ..ort.private import LENT, Wrapper, adopt
from ..ort.session import PlanError
from ..storage.locks import Lock
from ..trials.compare import compare, named_arrays
from ..trials.inputs import breaks_signature
from ..trials.reference import open_reference, why_no_reference
from .attempts import Attempts, Success
from .outcomes import Applied, ApplyError, Attempt, RunFailure

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from onnxruntime import InferenceSession

_RANDOM = "not compared: the model draws random numbers"


class Witness(Protocol):
    """Hears what a guard does. If it raises during a move, the next run takes the move up again."""

    def moving(self) -> None: ...
    def attempting(self, plan: Plan, earlier: Sequence[Attempt]) -> None: ...
    def moved(self, attempts: Sequence[Attempt], left: Attempt, failure: RunFailure) -> None: ...
    def stuck(self, attempts: Sequence[Attempt], left: Attempt, failure: RunFailure) -> None: ...


class _Call(NamedTuple):
    """Of `run`, or with `ort_values` of `run_with_ort_values`."""

    names: Sequence[str]
    feed: Mapping[str, Any]
    options: Any
    ort_values: bool = False

    def on(self, native: Any) -> Any:
        if self.ort_values:
            return native.run_with_ort_values(self.feed, self.names, self.options)
        return native.run(self.names, self.feed, self.options)

    def inputs(self) -> dict[str, Any]:
        return named_arrays(self.feed, map(_readable, self.feed.values()))

    def outputs(self, answer: Any) -> dict[str, Any]:
        return named_arrays(self.names, map(_readable, answer))

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: array.shape for name, array in self.inputs().items() if name in self.feed}


class GuardedSession(Wrapper):
    """Once comparing is over, a run costs one more Python call."""

    def __init__(self, guardian: Guardian, role: str, built: InferenceSession, guard: GuardSettings) -> None:
        super().__init__(built._sess)
        self.role, self.reference = role, None
        self.failure: RunFailure | None = None  # once its plan is to be left
        self._guardian, self._guard, self._lent = guardian, guard, getattr(built, LENT)
        self._trusted = True  # neither comparing nor to be left
        self._calls = 0
        self._counted: set[bytes] = set()
        self._lock = Lock()

    def run(self, names: Sequence[str], feed: Mapping[str, Any], options: Any) -> Any:
        if self._trusted:
            try:
                answer = self.inner.run(names, feed, options)
            except Exception as error:  # noqa: BLE001 (ONNX Runtime's exceptions have no common base)
                return self._guardian.recover(self, _Call(names, feed, options), error)
            if self._trusted:
                return answer
        return self._answer(_Call(names, feed, options))

    def run_with_ort_values(self, feed: Mapping[str, Any], names: Sequence[str], options: Any) -> Any:
        return self._answer(_Call(names, feed, options, ort_values=True))

    def run_async(
        self, names: Sequence[str], feed: Mapping[str, Any], callback: Any, user_data: Any, options: Any
    ) -> None:
        """On a thread of ours: a move frees the native session, which one of its own threads cannot do."""

        def work(shell: InferenceSession, feed: Mapping[str, Any]) -> None:
            try:
                answer, problem = shell._sess.run(names, feed, options), ""
            except Exception as error:  # noqa: BLE001 (the callback is told)
                answer, problem = [], str(error)
            callback(answer, user_data, problem)

        self._guardian.threads.submit(work, self._guardian.shell(self), dict(feed))

    def run_with_iobinding(self, binding: Any, options: Any) -> None:
        with self._bound(options):
            self.inner.run_with_iobinding(binding, options)

    def run_with_ortvaluevector(self, options: Any, *vectors: Any) -> None:
        with self._bound(options):
            self.inner.run_with_ortvaluevector(options, *vectors)

    def compare_with(self, reference: InferenceSession | None) -> None:
        with self._lock:
            self.reference, self._trusted = reference, reference is None and self.failure is None

    def condemn(self, failure: RunFailure | None) -> None:
        with self._lock:
            self.failure, self._trusted = failure, failure is None and self.reference is None

    @contextmanager
    def _bound(self, options: Any) -> Iterator[None]:
        """The buffers belong to this native session, so such a run is neither compared nor moved."""
        if self.failure is not None and self.failure.wrong:
            self._guardian.successor(self)
            raise Error("the session has moved to another plan; bind its inputs and outputs again")
        try:
            yield
        except Exception as error:
            if not (options and options.terminate):
                self._guardian.record(self, RunFailure(f"a run with IO binding failed: {brief(error)}"))
            raise

    def _answer(self, call: _Call) -> Any:
        if self.failure is not None:
            return call.on(self._guardian.successor(self))
        reference = self.reference
        try:
            answer = call.on(self.inner)
        except Exception as error:  # noqa: BLE001 (as above)
            return self._guardian.recover(self, call, error)
        if reference is not None:
            try:
                expected = call.on(reference._sess)
            except Exception:  # noqa: BLE001 (then there is nothing to hold the answer against)
                pass
            else:
                if failure := self._judge(call, answer, expected, reference):
                    self._guardian.leave(self, failure)
                    return expected
        # Another thread may have caught this plan out meanwhile.
        return answer if self.failure is None else self._answer(call)

    def _judge(
        self, call: _Call, answer: Any, expected: Any, reference: InferenceSession
    ) -> RunFailure | None:
        with self._lock:
            self._calls = number = self._calls + 1
        wanted, tolerance = call.outputs(expected), self._guard.tolerance
        found = compare(call.outputs(answer), wanted)
        if (objection := found.objection(tolerance)) is None:
            self._count(call)
            return None
        if compare(call.outputs(call.on(reference._sess)), wanted).is_noise(tolerance):
            self.compare_with(None)
            self._guardian.note(self, _RANDOM)
            return None
        error = None if found.flaw else found.error
        message = f"a wrong answer on call {number}: {objection}"
        return RunFailure(message, True, number, found.output, error, tolerance, call.shapes())

    def _count(self, call: _Call) -> None:
        """Warm-up calls, on zeros or on the same inputs again, prove little."""
        inputs, fingerprint = call.inputs(), hashlib.sha256()
        if inputs and all(array.dtype.kind in "biuf" and not array.any() for array in inputs.values()):
            return
        for name, array in sorted(inputs.items()):
            fingerprint.update(ascii((name, array.shape)).encode())
            fingerprint.update(ascii(array.tolist()).encode() if array.dtype.hasobject else array.tobytes())
        self._counted.add(fingerprint.digest())
        if len(self._counted) >= self._guard.compare or not inputs:
            self.compare_with(None)


class Guardian:
    """Of one `apply`. Its lock is held for a whole move, and runs on the plan being left wait for it."""

    def __init__(self, attempts: Attempts, witness: Witness, *, programs_own: bool) -> None:
        self._attempts, self._witness, self._programs_own = attempts, witness, programs_own
        self._lock = Lock()
        self._sessions: Mapping[str, GuardedSession] = {}  # on the present plan
        self._shells: Mapping[str, InferenceSession] = {}
        self._next: tuple[Success, Mapping[str, GuardedSession]] | None = None  # built, and not yet recorded
        self._recorded: set[str] = set()  # why the present plan was said to be stuck

    def start(self, success: Success, shells: Mapping[str, InferenceSession]) -> None:
        """Guard the sessions of a plan that has a `guard`. `shells` are the objects that will hold them."""
        assert success.plan.guard is not None
        self._first_guard = success.plan.guard
        self._signatures = {role.lower(): _signature(each) for role, each in success.sessions.items()}
        self._shells = weakref.WeakValueDictionary({role.lower(): each for role, each in shells.items()})
        self._settle(success, self._guarded(success))

    def report_to(self, applied: Applied) -> None:
        self._applied = weakref.ref(applied)

    @lazy
    def threads(self) -> Executor:
        from concurrent.futures import ThreadPoolExecutor

        return ThreadPoolExecutor(thread_name_prefix="ortpolicy")

    def shell(self, session: GuardedSession) -> InferenceSession:
        return self._shells[session.role.lower()]

    def recover(self, session: GuardedSession, call: _Call, error: Exception) -> Any:
        """The answer to a call that raised. If the reference has none either, the inputs are to blame."""
        if breaks_signature(self.shell(session), call.feed):  # which spares building a reference
            raise error
        with self._lock:
            if self._is_current(session) and session.failure is None:
                try:
                    reference = session.reference or self._reference(self._plan, session.role)
                    expected = call.on(reference._sess)
                except Exception:  # noqa: BLE001 (ONNX Runtime's exceptions have no common base)
                    raise error from None
                self._move(RunFailure(f"a run failed: {brief(error)}", shapes=call.shapes()), error)
                return expected
        return call.on(self.successor(session))

    def leave(self, session: GuardedSession, failure: RunFailure | None) -> None:
        """Move, unless another thread has. Raises ApplyError if there is nowhere to go."""
        with self._lock:
            if self._is_current(session) and (failure := session.failure or failure):
                self._move(failure)

    def successor(self, session: GuardedSession) -> Any:
        """The native session to use instead of one that was condemned."""
        self.leave(session, None)
        return self.shell(session)._sess

    def record(self, session: GuardedSession, failure: RunFailure) -> None:
        with self._lock:
            if self._is_current(session):
                self._attempts.distrust_last()
                self._say_stuck("bound", self._left(failure), failure)

    def note(self, session: GuardedSession, note: str) -> None:
        with self._lock:
            if self._is_current(session):
                self._add_notes(self._position, [note])
                self._update()

    def _is_current(self, session: GuardedSession) -> bool:
        return self._sessions.get(session.role) is session

    def _move(self, failure: RunFailure, cause: Exception | None = None) -> None:
        sessions, attempts = list(self._sessions.values()), self._attempts
        for session in sessions:
            session.condemn(failure)
        if attempts.made[self._position].outcome == "applied":
            attempts.distrust_last()
        left = attempts.made[self._position] = self._left(failure)
        try:
            self._witness.moving()
            self._next = self._next or self._build_next()
            self._witness.moved(attempts.made, left, failure)
        except BaseException as error:
            for session in sessions:  # a plan that only raised may yet serve other calls
                session.condemn(failure if failure.wrong else None)
            self._update()
            if isinstance(error, ApplyError):
                self._say_stuck("wrong" if failure.wrong else "raised", left, failure)
                raise error from cause
            raise
        (success, guarded), self._next = self._next, None
        self._settle(success, guarded)
        for session in sessions:
            shell = self._shells.get(session.role.lower())
            if shell is not None and shell._sess is session:  # else `set_providers` has replaced it
                (built,) = (
                    each for role, each in success.sessions.items() if role.lower() == session.role.lower()
                )
                adopt(shell, built, programs_own=self._programs_own)
            session.compare_with(None)
        self._update(plan=success.plan, degraded=True)

    def _build_next(self) -> tuple[Success, Mapping[str, GuardedSession]]:
        attempts = self._attempts
        attempts.resume()
        while True:
            success = attempts.next(lambda plan: self._witness.attempting(plan, attempts.made))
            if {
                role.lower(): _signature(each) for role, each in success.sessions.items()
            } == self._signatures:
                return success, self._guarded(success)
            why = "its inputs or outputs are not those of the session"
            attempts.made[-1] = replace(attempts.made[-1], outcome="skipped", error=why, warnings=())

    def _guarded(self, success: Success) -> dict[str, GuardedSession]:
        """The CPU EP is the reference, and needs no guard. Any other plan that a guard moves to gets one."""
        plan, variant = success.plan, success.candidate.variant
        if plan.ep == CPU_EP:
            return {}
        usual = default_tolerance(variant.precision, success.candidate.target.device.type)
        tolerance = max(self._first_guard.tolerance, usual)
        guard = plan.guard or replace(self._first_guard, tolerance=tolerance)
        guarded, notes = {}, []
        for role, built in success.sessions.items():
            built._sess = guarded[role] = GuardedSession(self, role, built, guard)
            if guard.compare and why_no_reference(plan, variant):
                notes.append(_RANDOM)
            elif guard.compare:
                try:
                    guarded[role].compare_with(self._reference(plan, role))
                except PlanError as error:
                    notes.append(f"not compared: the CPU EP cannot load the model: {error}")
        self._add_notes(-1, notes)
        _live.update(guarded.values())
        return guarded

    def _settle(self, success: Success, guarded: Mapping[str, GuardedSession]) -> None:
        self._plan, self._position = success.plan, len(self._attempts.made) - 1
        self._sessions = weakref.WeakValueDictionary(guarded)
        self._recorded.clear()

    def _reference(self, plan: Plan, role: str) -> InferenceSession:
        return open_reference(plan, role, self._attempts.setup)

    def _left(self, failure: RunFailure) -> Attempt:
        return replace(self._attempts.made[self._position], outcome="failed", error=failure.message)

    def _say_stuck(self, why: str, left: Attempt, failure: RunFailure) -> None:
        """Once, since every later run may fail in the same way."""
        if why not in self._recorded:
            self._recorded.add(why)
            made = self._attempts.made
            self._witness.stuck([*made[: self._position], left, *made[self._position + 1 :]], left, failure)

    def _add_notes(self, position: int, notes: Sequence[str]) -> None:
        attempt = self._attempts.made[position]
        self._attempts.made[position] = replace(attempt, notes=tuple(dict.fromkeys([*attempt.notes, *notes])))

    def _update(self, **fields: Any) -> None:
        if applied := self._applied():
            vars(applied).update(attempts=tuple(self._attempts.made), **fields)


def _signature(session: InferenceSession) -> Any:
    """What a program relies on. EPs know more or less of an output's shape, so that is no part of it."""
    inputs = {
        wire.name: (wire.type, [size if isinstance(size, int) else None for size in wire.shape])
        for wire in session.get_inputs()
    }
    return inputs, [(wire.name, wire.type) for wire in session.get_outputs()]


def _readable(value: Any) -> Any:
    """An `OrtValue` as an array, or None if it is not one that the CPU can read. Anything else as it is."""
    if not hasattr(value, "is_tensor"):
        return value
    with suppress(Exception):
        return value.numpy()
    return None


_live: weakref.WeakSet[GuardedSession] = weakref.WeakSet()
_inherited: list[Any] = []


def _keep_inherited() -> None:
    """Freeing a session waits for its threads, and in a forked child they do not exist."""
    _inherited.extend((session.inner, session.reference) for session in _live)


_register_at_fork: Callable[..., None] = getattr(os, "register_at_fork", lambda **_: None)  # Windows has none
_register_at_fork(after_in_child=_keep_inherited)
