"""A reloader follows the policy's files while a program runs, and takes its live sessions along."""

from __future__ import annotations

import atexit
import os
import sys
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from threading import Event, RLock, Thread
from typing import Any
from weakref import WeakKeyDictionary

from ..audit.events import WARNING, report
from ..engine.errors import Error
from ..engine.policy import Policy
from ..ort.library import brief
from ..ort.private import native_of
from ..sessions.moving import Mover
from ..storage.threads import start_unlisted
from .run_settings import RunSettings

_WAIT_SECONDS = 60  # A fork or an exit waits this long for a move that is under way.


class Reloader:
    """Reads the policy again at intervals, in each process that has built a session.

    Args:
        settings: Whose policy to follow.
        sessions: Returns the program's live sessions.
        follow: Decides a session again by the policy in force, unless it was decided by that, and moves it.
            Returns why it stays on a plan that the policy no longer wants, or None.
    """

    def __init__(
        self,
        settings: RunSettings,
        sessions: Callable[[], Collection[Any]],
        follow: Callable[[Any, Mover], str | None],
    ) -> None:
        assert settings.reload is not None
        self._settings, self._seconds = settings, settings.reload
        self._sessions, self._follow = sessions, follow
        self._round, self._last_read = RLock(), time.monotonic()
        self._thread_in: int | None = None  # This process has the thread.
        self._stopped = False
        self._stale: WeakKeyDictionary[Mover, Policy] = WeakKeyDictionary()  # Each cannot follow its policy.
        self._inherited: list[object] = []
        atexit.register(self.stop)
        if sys.platform != "win32":
            os.register_at_fork(before=self._pause, after_in_parent=self._resume, after_in_child=self._forked)

    def before_build(self) -> None:
        """Start at a process's first session. It may be a new worker of a parent that started long ago."""
        if self._thread_in != os.getpid():
            with self._round:
                if time.monotonic() - self._last_read >= self._seconds:
                    self._read()
                self._start()

    def stop(self) -> None:
        """Let a move end first: a thread that is inside ONNX Runtime as Python exits crashes the process."""
        self._stopped = True
        self._pause()
        self._resume()

    def reload(self) -> None:
        """Read the files, and take along each session that is behind, such as one built during a change."""
        with self._round:
            if not self._stopped:
                self._read()
                for session in self._sessions():
                    self._take_along(session)

    def _read(self) -> None:
        live, self._last_read = self._settings.live, time.monotonic()
        before = str(live.error)
        if live.reload() or str(live.error) != before:
            self._settings.record_policy()

    def _take_along(self, session: Any) -> None:
        policy, mover = self._settings.policy, Mover.of(session)
        if mover is None or self._stale.get(mover) is policy:
            return
        said = mover.stale
        try:
            if why := self._follow(session, mover):
                self._stale[mover] = policy
        except Error as error:  # It may pass, as a full disk does, so the next round tries again.
            why = brief(error)
        mover.stale = why
        if why not in (None, said):
            model = mover.attempts.decision.model.name
            message = f"{model} stays on {mover.placement.plan} under the new policy, since {why}"
            report("stale", WARNING, model=model, message=message)

    def _start(self) -> None:
        if self._thread_in != os.getpid():
            self._thread_in = os.getpid()
            start_unlisted(self._serve)

    def _serve(self) -> None:
        """Give each round an ordinary thread, which ends.

        A library that asks `threading` about this one, as `logging` does, would get it listed for good.
        """
        while not self._stopped:
            time.sleep(self._seconds)
            done = Event()
            with suppress(RuntimeError):  # Python is exiting, or may have no more threads.
                Thread(target=self._try_reload, args=[done], name="ortpolicy-reload", daemon=True).start()
                done.wait()

    def _try_reload(self, done: Event) -> None:
        try:
            self.reload()
        except Exception as error:  # noqa: BLE001 (one bad round must not end the following)
            report("reload_failed", WARNING, error=brief(error))
        finally:
            done.set()

    def _pause(self) -> None:
        """Let no round be under way, since a fork would copy the locks that it holds."""
        self._round.acquire(timeout=_WAIT_SECONDS)

    def _resume(self) -> None:
        with suppress(RuntimeError):  # The wait ran out.
            self._round.release()

    def _forked(self) -> None:
        self._round = RLock()
        if not self._stopped and (sessions := self._sessions()):
            # To free a native session is to wait for its threads, which a forked child does not have.
            self._inherited += map(native_of, sessions)
            self._start()
