"""A function is called in a child process, so that a crash or a hang in native code is only an error.

`multiprocessing` would import the host program's main module again, or fork its threads. All goes through
pipes: there may be no folder to write in, and a model that was given as bytes must reach no disk.
"""

from __future__ import annotations

import faulthandler
import os
import pickle
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from threading import TIMEOUT_MAX, Event, Thread
from typing import IO, Any, Generic, Self, TypeVar

from ..ort.library import brief
from ..ort.session import PlanError
from ..storage.imports import standard_first
from ..storage.processes import start_process

T = TypeVar("T")

_GOVERNED = "ORTPOLICY_RUN"  # By this variable, `ortpolicy run` reaches a program's children.
_ANSWER = b"\0ortpolicy answers\0"  # What precedes it on stdout was printed while Python started.
_STEP = b"\0ortpolicy begins\0"
_GIVING_WAY = b"\0ortpolicy gives way\0"
_GO_ON = b"."
_LAST_CHUNKS = 256  # Only the end of what the child prints is kept.
_GRACE_SECONDS = 2  # A process that an EP started may keep a pipe open after the child has gone.
_POLL_SECONDS = 0.05

_PR_SET_PDEATHSIG = 1

# These two are set in a child.
_to_parent: IO[bytes] | None = None
_patience = 0.0


class SilenceError(PlanError):
    """The child gave no answer. `step` is the last that it began."""

    step = ""


class CrashError(SilenceError):
    """The child died."""


class KilledError(CrashError):
    """The child was killed from outside, as a rule for want of memory."""


class HangError(SilenceError):
    """The child passed its time limit."""


class Child(Generic[T]):
    """Makes a call in a child process, which works only during `resume`. Leaving the `with` block kills it.

    It has hung once it says nothing for `timeout` seconds. Raises PlanError if it cannot start.
    """

    def __init__(
        self,
        function: Callable[..., T],
        *arguments: Any,
        timeout: float,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self._message, self._timeout = pickle.dumps((function, arguments, timeout)), timeout
        self._process = _start(env or {})
        self._said: deque[bytes] = deque()
        self._printed: deque[bytes] = deque(maxlen=_LAST_CHUNKS)
        self._news = Event()
        self._status: int | None = None  # It has one only if it ended by itself.
        self._threads = [
            _in_thread(_receive, self._process.stdout, self._said, self._news),
            _in_thread(_receive, self._process.stderr, self._printed, Event()),
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):  # No signal reaches one that is stuck in a driver.
            self._process.wait(_GRACE_SECONDS)
        for thread in self._threads:
            thread.join(_GRACE_SECONDS)
        assert self._process.stdin is not None
        self._process.stdin.close()

    def resume(self, timeout: float | None = None) -> bool:
        """Let it work until it calls `give_way`, which gives True, or until it ends or hangs.

        A shorter `timeout` than the child began with holds from now on.
        """
        self._timeout = min(self._timeout, timeout or self._timeout)
        self._threads.append(_in_thread(_send, self._process.stdin, self._message))
        self._message, deadline = _GO_ON, time.monotonic() + self._timeout
        while time.monotonic() < deadline:
            if self._news.wait(min(_POLL_SECONDS, self._timeout)):
                self._news.clear()
                if self._said and self._said[-1].endswith(_GIVING_WAY):
                    self._said[-1] = self._said[-1].removesuffix(_GIVING_WAY)
                    return True
                deadline = time.monotonic() + self._timeout
            elif (status := self._process.poll()) is not None:
                self._status = status
                break
        return False

    def result(self) -> T:
        """Return the result, after the `with` block. Raises PlanError if the call raised, crashed or hung."""
        steps, _, answer = b"".join(self._said.copy()).partition(_ANSWER)
        if self._status != 0 or not answer:
            hang = HangError(f"no answer within {self._timeout:g} s")
            error = hang if self._status is None else _death(self._status, self.printed())
            error.step = steps.rpartition(_STEP)[2].decode(errors="replace")
            raise error
        result: T | PlanError = pickle.loads(answer)
        if isinstance(result, PlanError):
            raise result
        return result

    def printed(self) -> str:
        """Return the end of what it printed, native code included, after the `with` block."""
        printed = b"".join(self._printed.copy()).replace(b"\0", b"")  # On Windows, ORT logs in UTF-16.
        return printed.decode(errors="replace")


def in_child(
    function: Callable[..., T], *arguments: Any, timeout: float, env: Mapping[str, str] | None = None
) -> T:
    """Return the function's result. Raises PlanError if it raises anything, crashes or hangs."""
    with Child(function, *arguments, timeout=timeout, env=env) as child:
        child.resume()
    return child.result()


def printed_by(function: Callable[..., object], *arguments: Any, timeout: float) -> str:
    """Return what the function prints in a child, native code included, however it ends."""
    with Child(function, *arguments, timeout=timeout) as child:
        child.resume()
    return child.printed()


def begin(step: str) -> None:
    """Tell the parent what this child does next, which then has the whole time limit to itself."""
    if _to_parent is not None:
        _wind_watchdog()
        _to_parent.write(_STEP + step.encode())
        _to_parent.flush()


def give_way() -> None:
    """Do nothing until the parent resumes this child."""
    if _to_parent is not None:
        faulthandler.cancel_dump_traceback_later()
        _to_parent.write(_GIVING_WAY)
        _to_parent.flush()
        if not sys.stdin.buffer.read(len(_GO_ON)):
            os._exit(1)  # The parent has gone.
        _wind_watchdog()


def serve() -> None:
    """Do the child's side of the call."""
    global _to_parent, _patience
    if sys.platform == "linux":  # There the system can end it with its parent, at once.
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    _to_parent = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # An EP may print anything.
    try:
        function, arguments, timeout = pickle.load(sys.stdin.buffer)
        _patience = min(2 * timeout + _GRACE_SECONDS, TIMEOUT_MAX / 2)
        _wind_watchdog()
        result = function(*arguments)
    except Exception as error:  # noqa: BLE001 (ONNX Runtime's exceptions have no common base.)
        result = error if isinstance(error, PlanError) else PlanError(brief(error))
    _to_parent.write(_ANSWER + pickle.dumps(result))
    _to_parent.close()
    os._exit(0)  # The question is answered, whatever an EP would do while it unloads.


def _wind_watchdog() -> None:
    """End a child that hangs after its parent was killed. This timer does not need the GIL."""
    faulthandler.dump_traceback_later(_patience, exit=True)


def _start(env: Mapping[str, str]) -> subprocess.Popen[bytes]:
    env = {**os.environ, **env, "PYTHONPATH": os.pathsep.join(filter(None, standard_first(sys.path)))}
    env.pop(_GOVERNED, None)
    command = [sys.executable, "-P", "-c", f"import {__name__} as child; child.serve()"]
    try:
        pipe = subprocess.PIPE
        return start_process(command, env, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe)
    except OSError as error:
        raise PlanError(f"cannot start a child process: {brief(error)}") from error


def _in_thread(function: Callable[..., None], *arguments: object) -> Thread:
    (thread := Thread(target=function, args=arguments, daemon=True)).start()
    return thread


def _send(pipe: IO[bytes], data: bytes) -> None:
    rest = memoryview(data)
    with suppress(OSError, ValueError):  # The child died first, which its status tells.
        while rest:
            rest = rest[pipe.write(rest) :]


def _receive(pipe: IO[bytes], chunks: deque[bytes], news: Event) -> None:
    with pipe:
        while chunk := pipe.read(2**16):
            chunks.append(chunk)
            news.set()


def _death(status: int, printed: str) -> CrashError:
    name = {-number: number.name for number in signal.Signals}.get(status)
    last_words = printed.strip().splitlines()[-1:]
    message = ": ".join([f"crashed with {name or f'status {status:#x}'}", *last_words])[:400]
    return KilledError(message) if name == "SIGKILL" else CrashError(message)
