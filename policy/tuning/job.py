"""A job holds what was asked of `tune`, and runs the user's commands so that nothing outlives them."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, NamedTuple
from uuid import uuid4

import psutil

from ..audit.reader import read_log
from ..engine.errors import InputError, bad_input
from ..engine.plan import Plan
from ..programs.run_settings import read_settings
from ..storage.files import reason
from ..storage.processes import start_process
from .folder import TunedFolder
from .judging import Finding, Method

GRACE = 1  # A command has this many seconds between SIGTERM and SIGKILL.


@dataclass(frozen=True)
class Job:
    """A job is one use of `tune`.

    Attributes:
        policies: The sources of the policy, as `--policy` names them.
        request: The keywords of `Policy.decide`.
        deadline: When the last child must have ended, by `time.monotonic`.
        scratch: A private folder, which is deleted afterwards.
        key: More facts for the rows to test.
        progress: Hears of each step as it starts.
    """

    method: Method
    folder: TunedFolder
    policies: Sequence[str]
    request: Mapping[str, Any]
    deadline: float
    scratch: Path
    key: Sequence[str] = ()
    write: bool = True
    progress: Callable[[str], None] = lambda _step: None

    def seconds_left(self) -> float:
        return max(0, self.deadline - time.monotonic())

    def within(self, seconds: float) -> Job:
        """Return the same job, with at most so much time."""
        return replace(self, deadline=min(self.deadline, time.monotonic() + seconds))

    def require_writable(self) -> None:
        """Refuse a folder that takes no writes now, and not after the measurements."""
        if self.write:
            with self.folder.locked():
                pass

    @property
    def private_cache(self) -> dict[str, str]:
        """Return the variable under which trials prepare models, but not in the user's cache."""
        return {"ORTPOLICY_CACHE": str(self.scratch / "cache")}

    def environment(self, command: Sequence[str], first: TunedFolder | None = None) -> dict[str, str]:
        """Return the variables of `ortpolicy run`, with that folder's rules in front. Raises InputError."""
        policies = [str(first.rule_file), *self.policies] if first else self.policies
        settings = read_settings(policies, **{k: self.request[k] for k in ("context", "worker", "workers")})
        env = replace(settings, audit=None).environment(command)
        env.pop("ORTPOLICY_AUDIT", None)  # Trials are no part of a service's record.
        return env

    def trial_folder(self) -> TunedFolder:
        """Name a folder for rows on trial, since the policy may read the folder that they finally go to."""
        return TunedFolder(self.scratch / uuid4().hex, "on-trial", with_default=False)

    def require_check_passes(self) -> None:
        """Refuse a check that fails as things are, since it would fail every variant."""
        if self.method.check is None:
            return
        self.progress("running the check")
        status, said = self.within(self.seconds_left() / 3)._run_check(self.environment(self.method.check))
        if status is None:
            raise bad_input("the check takes over a third of the budget", "raise `--budget`")
        if status:
            help = "it must exit 0 under your policy as it is"
            raise bad_input(f"the check exited with status {status} before anything was tuned{said}", help)

    def check(self, rules: TunedFolder, plan: Plan) -> Finding:
        """Run the check under rules that pick the plan. It counts only if its audit log shows that plan."""
        (log := rules.path / "audit").mkdir()
        env = self.environment(self.method.check or (), rules) | {"ORTPOLICY_AUDIT": str(log)}
        status, said = self._run_check(env)
        if status is None:
            return Finding("unjudged", "the budget left no time for the check")
        records = (line.record for line in read_log(log))
        starts = [each for each in records if each and each.event in ("applied", "moved")]
        names = {each.model for each in starts if each.model_digest == plan.model_digest}
        ran_on = {(each.ep, each.model_digest) for each in starts if each.model in names}
        if ran_on != {(plan.ep, plan.model_digest)}:
            return Finding("unjudged", "the check did not run on it, so it shows nothing")
        if status:
            return Finding("inexact", f"the check exited with status {status}{said}")
        return Finding("ok", "the check passed")

    def _run_check(self, env: dict[str, str]) -> tuple[int | None, str]:
        """Return its exit status, and its last words behind a colon."""
        assert self.method.check is not None
        with tempfile.TemporaryFile(dir=self.scratch) as output:
            ended = run(self.method.check, env | self.private_cache, self.seconds_left(), output)
            output.seek(max(0, output.tell() - 300))
            last = output.read().decode(errors="replace").strip().splitlines()[-1:]
        return ended.status, "".join(f": {line}" for line in last)


@contextmanager
def private_folder() -> Iterator[Path]:
    """Make a folder that only this user can read, since a program's inputs are the user's data."""
    try:
        folder = tempfile.TemporaryDirectory(prefix="ortpolicy-", ignore_cleanup_errors=True)
    except OSError as error:
        raise no_room(reason(error)) from None
    with folder as name:
        yield Path(name)


def no_room(why: str) -> InputError:
    message = f"cannot write to the temporary folder: {why}"
    return bad_input(message, "set `TMPDIR` to a folder that has room and takes writes")


class Ended(NamedTuple):
    """Says how a command ended, and its wall and CPU seconds, with those of its children."""

    status: int | None  # It has none if it was stopped.
    wall: float
    cpu: float


def run(
    command: Sequence[str] | str,
    env: Mapping[str, str],
    limit: float,
    output: IO[Any] | int = subprocess.DEVNULL,
    *,
    attended: bool = False,
) -> Ended:
    """Run a program, or a line for the shell, for at most `limit` seconds. Raises InputError.

    An `attended` one gets our input, and Ctrl+C then ends it and not us, which is how one ends a server.
    """
    cpu, started, stopped = os.times(), time.perf_counter(), False
    stdin, shell = None if attended else subprocess.DEVNULL, isinstance(command, str)
    try:
        process = start_process(
            command, env, shell=shell, start_new_session=True, stdin=stdin, stdout=output, stderr=output
        )
    except (OSError, ValueError) as error:  # An empty name is a ValueError.
        raise bad_input(f"cannot run `{command[0]}`: {reason(error)}") from None
    alarm = threading.Timer(limit, _end, [process])  # With a timeout, `wait` would poll, and blur the time.
    try:
        alarm.start()
        try:
            process.wait()
        except KeyboardInterrupt:
            if not attended:
                raise
            _signal_group(process, signal.SIGINT)
            process.wait()
            stopped = True
        wall, now = time.perf_counter() - started, os.times()
    finally:
        alarm.cancel()
        _end(process)
    spent = now.children_user + now.children_system - cpu.children_user - cpu.children_system
    return Ended(None if stopped or wall >= limit else process.returncode, round(wall, 3), round(spent, 3))


def _end(process: subprocess.Popen[bytes]) -> None:
    """End all that it started. Its group has the orphans, and its descendants those that left the group."""
    family: list[psutil.Process] = []
    if process.returncode is None:
        with suppress(psutil.Error):
            family = [psutil.Process(process.pid)]
            family += family[0].children(recursive=True)
    try:
        _signal_group(process, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE)
    finally:
        for each in family:
            with suppress(psutil.Error):
                each.kill()
        _signal_group(process, getattr(signal, "SIGKILL", signal.SIGTERM))


def _signal_group(process: subprocess.Popen[bytes], number: int) -> None:
    if sys.platform != "win32":  # There, the console tells every process of Ctrl+C.
        with suppress(OSError):
            os.killpg(process.pid, number)
