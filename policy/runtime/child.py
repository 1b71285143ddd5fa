"""Calling a function in a child process, so that a crash or a hang in native code is only an error.

`multiprocessing` would import the host program's main module again, or fork its threads.
"""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from .library import brief
from .verification import PlanError

T = TypeVar("T")


class CrashError(PlanError):
    """The child died."""


class HangError(PlanError):
    """The child passed its time limit."""


def in_child(
    function: Callable[..., T], *arguments: Any, timeout: float, env: Mapping[str, str] | None = None
) -> T:
    """The function's result. Raises PlanError if it raises anything, crashes or hangs."""
    path = os.pathsep.join(filter(None, sys.path))
    try:
        # Files, not pipes: an EP may print anything, and a process that it starts would keep a pipe open.
        with tempfile.TemporaryDirectory(prefix="ortpolicy-", ignore_cleanup_errors=True) as name:
            call, answer, output = (Path(name, part) for part in ("call", "answer", "output"))
            call.write_bytes(pickle.dumps((function, arguments)))
            with output.open("wb") as log:
                status = subprocess.run(
                    [sys.executable, "-P", "-c", f"import {__name__} as child; child.serve()", call, answer],
                    env={**os.environ, **(env or {}), "PYTHONPATH": path},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    timeout=timeout,
                ).returncode
            if status or not answer.exists():
                raise CrashError(_death(status, output))
            result: T | PlanError = pickle.loads(answer.read_bytes())
    except subprocess.TimeoutExpired:
        raise HangError(f"no answer within {timeout:g} s") from None
    except OSError as error:
        raise PlanError(f"cannot start a child process: {brief(error)}") from error
    if isinstance(result, PlanError):
        raise result
    return result


def serve() -> None:
    """The child's side."""
    call, answer = map(Path, sys.argv[1:])
    function, arguments = pickle.loads(call.read_bytes())
    try:
        result = function(*arguments)
    except Exception as error:  # noqa: BLE001 (ONNX Runtime's exceptions have no common base)
        result = error if isinstance(error, PlanError) else PlanError(brief(error))
    answer.write_bytes(pickle.dumps(result))
    os._exit(0)  # the question is answered, whatever an EP would do while it unloads


def _death(status: int, output: Path) -> str:
    names = {-number: number.name for number in signal.Signals}
    last_words = output.read_text(errors="replace").strip().splitlines()[-1:]
    return ": ".join([f"crashed with {names.get(status) or f'status {status:#x}'}", *last_words])[:400]
