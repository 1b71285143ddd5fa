"""Sessions can move to another plan while a program holds them.

The program holds an `InferenceSession` for each role, here called its shell. A `Runner` stands in each shell
for the native session, and a move puts new runners into the same shells. The `Mover` refers to the shells
only weakly, so a session is freed as soon as the program drops it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol
from weakref import WeakValueDictionary

from ..engine.catalog import CPU_EP
from ..engine.errors import Error
from ..engine.kinds import fold
from ..engine.plan import Plan, PlanFile
from ..engine.policy import Decision
from ..ort.private import Wrapper, adopt, is_ep_failure, native_of, will_retry
from ..storage.locks import Lock
from .attempts import Attempts
from .outcomes import ApplyError, Attempt, RunFailure, as_unchecked
from .placement import Placement, Sessions, State
from .usage import Meter

if TYPE_CHECKING:
    from onnxruntime import InferenceSession


class MoveListener(Protocol):
    """Hears what happens to the sessions of one decision. If it raises, they do not start or move.

    `stuck` and `unchecked` never raise.
    """

    def decided(self) -> None: ...
    def attempting(self, plan: Plan, earlier: Sequence[Attempt]) -> None: ...
    def applied(self, attempts: Sequence[Attempt]) -> None: ...
    def failed(self, attempts: Sequence[Attempt], error: Error) -> None: ...
    def moving(self) -> None: ...
    def moved(self, attempts: Sequence[Attempt], left: Attempt, failure: RunFailure) -> None: ...
    def stuck(self, attempts: Sequence[Attempt], left: Attempt, failure: RunFailure) -> None: ...
    def unchecked(self, attempt: Attempt) -> None: ...
    def following(self, decision: Decision) -> MoveListener: ...
    def followed(self, attempts: Sequence[Attempt]) -> None: ...
    def meter(self, attempt: Attempt, file: PlanFile) -> Meter: ...


class Mover:
    """Starts the sessions of one `apply`, and moves them all together. Its lock is held for a whole move.

    A guard, ONNX Runtime's own retry and a reloaded policy are the three reasons to move.

    Attributes:
        attempts: These belong to the decision in force.
        placement: The plan in use.
        meters: They count the calls of the plan in use, by role.
        tied: Why the program depends on the present native sessions, so that only a failure may move them.
        wrap: It is put around what each new `Runner` calls, for whoever must see the runs after a move too.
    """

    def __init__(
        self,
        attempts: Attempts,
        listener: MoveListener,
        placement: Placement,
        shells: Sessions,
        *,
        programs_own: bool,
    ) -> None:
        self.attempts, self.placement = attempts, placement
        self.meters: dict[str, Meter] = {}
        self.tied: str | None = None
        self.wrap: Callable[[Any], Any] = lambda inner: inner
        self._listener, self._lock = listener, Lock()
        self._shells = WeakValueDictionary({fold(role): shell for role, shell in shells.items()})
        self._programs_own = programs_own

    @classmethod
    def start(
        cls, attempts: Attempts, listener: MoveListener, shell: InferenceSession | None = None
    ) -> tuple[Mover, Sessions]:
        """Build the first plan that works. With `shell`, the session lives in that object of a program's."""
        placement, built = _first_that_works(attempts, listener)
        listener.applied([*attempts.latest, placement.attempt])
        shells = built if shell is None else dict.fromkeys(built, shell)
        mover = cls(attempts, listener, placement, shells, programs_own=shell is not None)
        mover._settle(placement, built)
        return mover, shells

    @property
    def degraded(self) -> bool:
        """Tell whether the plan in use is another than the decision's winner."""
        return self.attempts.log[0].plan is not self.placement.plan

    @property
    def stale(self) -> str | None:
        """This is why the sessions could not follow a reloaded policy. It shows in the live figures."""
        return next(iter(self.meters.values())).stale

    @stale.setter
    def stale(self, why: str | None) -> None:
        for meter in self.meters.values():
            meter.stale = why

    @staticmethod
    def of(session: InferenceSession) -> Mover | None:
        """Return the session's mover, if ortpolicy built it."""
        runner = native_of(session)
        return runner.mover if isinstance(runner, Runner) else None

    def shell(self, role: str) -> InferenceSession | None:
        return self._shells.get(fold(role))

    def leave(self, placement: Placement, failure: RunFailure, cause: Exception | None = None) -> None:
        """Move away from a plan that failed, unless another thread has. Raises ApplyError or AuditError."""
        if failure.wrong:  # A reload may hold the lock for a whole build, and no answer may go out meanwhile.
            placement.failure, placement.state = placement.failure or failure, State.CONDEMNED
            placement.distrust()
        with self._lock:
            if placement is self.placement:
                self._move(placement.failure or failure, cause)

    def successor(self, placement: Placement, role: str) -> Any:
        """Wait for the move away from a plan, or take it up again, and return what now runs the role."""
        with self._lock:
            if placement.failure:
                self.leave(placement, placement.failure)
            if (shell := self.shell(role)) is None:  # The program kept only a shallow copy of it.
                raise ApplyError(self.attempts.decision, self.attempts.latest)
            runner = native_of(shell)
        return runner.inner if isinstance(runner, Runner) else runner

    def retry_after(self, error: Exception, eps: Collection[str] = (CPU_EP,)) -> None:
        """Do what ONNX Runtime does after an EP failed in a run: go to these EPs, if the rules allow them."""
        with self._lock:  # Of the threads that met the failure, the first moves the session.
            if self.placement.ep_failed and self.placement.plan.ep != CPU_EP:
                self._move(RunFailure.of(error), error, eps)

    def follow(self, decision: Decision) -> str | None:
        """Take up a new decision about the same model. The old plan serves until the new one is built.

        Returns:
            Why the sessions stay on a plan that the decision does not want, or None if they do not.
        """
        with self._lock:
            attempts, listener = self.attempts.following(decision), self._listener.following(decision)
            old, wanted = self.placement, attempts.upcoming()
            if wanted is not None and wanted.id == old.plan.id:
                listener.decided()
                listener.applied([*attempts.latest, replace(old.attempt, seconds=0)])
                attempts.settle(old, {})
                self.attempts, self._listener = attempts, listener
                return None
            if self.tied is not None:
                return self.tied
            try:
                placement, built = _first_that_works(attempts, listener)
            except ApplyError as error:
                return "no plan of the new policy gave a session" if error.attempts else "nothing is eligible"
            if tied := self.tied:  # The program has tied itself to the old sessions during the build.
                listener.failed(attempts.latest, Error(f"the session stays on its old plan, since {tied}"))
                return tied
            if old.failure:  # A guard has condemned the old plan during the build.
                self._say_stuck(old.failure)
            listener.followed([*attempts.latest, placement.attempt])
            self.attempts, self._listener = attempts, listener
            self._settle(placement, built)
            if old.state is State.SERVING:
                old.state = State.RETIRED
            return None

    def not_compared(self, placement: Placement, why: str) -> None:
        """Record, once, that a guard cannot check the plan in use."""
        with self._lock:
            if placement is self.placement and not placement.attempt.unchecked:
                placement.attempt = as_unchecked(placement.attempt, why)
                self.attempts.log.append(placement.attempt)
                self._listener.unchecked(placement.attempt)

    def run_failed(self, placement: Placement, error: Exception, *, retried: bool) -> None:
        """Hear of an error that no guard has dealt with, before it reaches ONNX Runtime's wrapper."""
        if placement.guard is None:  # Nothing can tell whether the inputs or the device are to blame.
            placement.distrust()
        if is_ep_failure(error):
            placement.ep_failed = True
            with self._lock:
                if placement is self.placement and not retried:
                    self._say_stuck(RunFailure.of(error))

    def _move(self, failure: RunFailure, cause: Exception | None, first: Collection[str] = ()) -> None:
        old, attempts, listener = self.placement, self.attempts, self._listener
        old.failure, old.state = failure, State.CONDEMNED
        try:
            old.distrust()
            left = attempts.give_up(old, failure)
            if not any(Mover.of(shell) is self for shell in self._shells.values()):
                self._say_stuck(failure)  # The program has dropped its sessions, or set other providers.
                return
            listener.moving()
            placement, built = attempts.next(listener.attempting, first)
            if old is not self.placement:  # A call from a signal handler has made the move meanwhile.
                return
            listener.moved([*attempts.latest, placement.attempt], left, failure)
        except BaseException as error:
            if not failure.wrong:  # A plan that only raised may yet serve other calls.
                old.state, old.failure = State.SERVING, None
            if isinstance(error, ApplyError):
                self._say_stuck(failure)
                raise error from cause
            raise
        self._settle(placement, built)

    def _say_stuck(self, failure: RunFailure) -> None:
        """Record a failure that moves nothing. It may recur on every call, so each kind gets one record."""
        placement = self.placement
        if failure.wrong not in placement.recorded:
            placement.recorded.add(failure.wrong)
            left = replace(placement.attempt, outcome="failed", error=failure.message)
            others = [each for each in self.attempts.latest if each.plan is not left.plan]
            self._listener.stuck(others, left, failure)

    def _settle(self, placement: Placement, built: Sessions) -> None:
        """Put new runners into the shells. They are made first, since a signal may interrupt that."""
        meters, runners = {}, {}
        for (role, session), file in zip(built.items(), placement.plan.files, strict=True):
            meters[role] = self._listener.meter(placement.attempt, file)
            meters[role].built(placement.attempt.seconds / len(built))
            runners[role] = Runner(native_of(session), role, placement, self, meters[role])
        self.attempts.settle(placement, built)
        first = placement is self.placement
        self.placement, self.meters, self.tied = placement, meters, None
        for role, session in built.items():
            shell = self.shell(role)
            if shell is not None and (first or Mover.of(shell) is self):  # `set_providers` may have taken it.
                adopt(shell, session, runners[role], programs_own=self._programs_own)


class Runner(Wrapper):
    """Stands in a shell for the native session of one role on one plan. Every run passes through it."""

    def __init__(self, inner: Any, role: str, placement: Placement, mover: Mover, meter: Meter) -> None:
        if placement.plan.probe is not None:
            from .passes import FirstRunAtRisk

            inner = FirstRunAtRisk(inner, placement.passes)
        if placement.guard is not None:
            from .guard import Guard

            inner = Guard(inner, role, placement, mover)

        def failed(started: float, error: BaseException, may_retry: bool = True) -> None:
            """Count a call that raised, unless ONNX Runtime is about to make it again for the program."""
            retried = may_retry and is_ep_failure(error) and will_retry(mover.shell(role))
            if retried:
                meter.cancel(started)
            else:  # What a signal raises, such as KeyboardInterrupt, is no failure.
                meter.end(started, failed=isinstance(error, Exception))
            if isinstance(error, Exception):
                mover.run_failed(placement, error, retried=retried)

        self.mover, self._meter, self._failed = mover, meter, failed
        self._guarded = placement.guard is not None
        meter.sessions.add(self)
        self.call_through(mover.wrap(inner))

    def call_through(self, inner: Any) -> None:
        self.inner, self.run = inner, self._meter.timed_run(inner, self._failed)

    def run_with_ort_values(self, feed: Any, names: Any, options: Any) -> Any:
        return self._call(feed, self.inner.run_with_ort_values, feed, names, options)

    def run_async(self, names: Any, feed: Any, callback: Any, user_data: Any, options: Any) -> Any:
        if not self._guarded:  # Freeing a native session under its own threads would deadlock.
            self.mover.tied = "it is called with `run_async`"
        meter = self._meter

        def done(outputs: Any, data: Any, problem: str) -> None:
            meter.end(started, failed=bool(problem))
            callback(outputs, data, problem)

        started = meter.begin(feed)
        try:
            return self.inner.run_async(
                names, feed, done if callable(callback) else callback, user_data, options
            )
        except BaseException:
            meter.end(started, failed=True)
            raise

    def bound(self) -> None:
        self.mover.tied = "it uses IO binding"

    def run_with_iobinding(self, *arguments: Any) -> Any:
        return self._call(None, self.inner.run_with_iobinding, *arguments)

    def run_with_ortvaluevector(self, *arguments: Any) -> Any:
        self.bound()
        return self._call(None, self.inner.run_with_ortvaluevector, *arguments)

    def _call(self, feed: Any, run: Any, *arguments: Any) -> Any:
        started = self._meter.begin(feed)
        try:
            answer = run(*arguments)
        except BaseException as error:
            self._failed(started, error, may_retry=feed is not None)
            raise
        self._meter.end(started)
        return answer


def _first_that_works(attempts: Attempts, listener: MoveListener) -> tuple[Placement, Sessions]:
    listener.decided()
    try:
        return attempts.next(listener.attempting)
    except Error as error:
        listener.failed(attempts.latest, error)
        raise
