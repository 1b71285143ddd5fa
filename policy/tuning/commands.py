"""Running the user's program and the user's check under the policy, so that nothing outlives them."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

import psutil

from ..audit.reader import read_log
from ..engine.errors import bad_input
from ..engine.plan import Plan
from ..programs.run_environment import governed_environment
from ..programs.run_settings import read_settings
from ..storage.files import reason
from ..storage.processes import start_process
from .folder import TunedFolder
from .job import Job
from .judging import Finding

GRACE = 1  # seconds between SIGTERM and SIGKILL


class Ended(NamedTuple):
    """Says how a command ended, and its wall and CPU seconds, with those of its children."""

    status: int | None  # None if it was stopped
    wall: float
    cpu: float


def environment(job: Job, command: Sequence[str], first: TunedFolder | None = None) -> dict[str, str]:
    """Return the variables of `ortpolicy run`, with that folder's rules in front. Raises InputError."""
    policies = [str(first.rule_file), *job.policies] if first else job.policies
    settings = read_settings(policies, **{key: job.request[key] for key in ("context", "worker", "workers")})
    env = governed_environment(replace(settings, audit=None), command)  # Trials are not a service's record.
    env.pop("ORTPOLICY_AUDIT", None)
    return env


@contextmanager
def trial_rules(job: Job) -> Iterator[TunedFolder]:
    """Make a folder for rows on trial, since the policy may read the folder that they finally go to."""
    with tempfile.TemporaryDirectory(dir=job.scratch, ignore_cleanup_errors=True) as name:
        yield TunedFolder(Path(name), "on-trial", with_default=False)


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
    streams: dict[str, Any] = {
        "stdin": None if attended else subprocess.DEVNULL,
        "stdout": output,
        "stderr": output,
    }
    try:
        process = start_process(
            command, env, shell=isinstance(command, str), start_new_session=True, **streams
        )
    except (OSError, ValueError) as error:  # ValueError: an empty name
        raise bad_input(f"cannot run `{command[0]}`: {reason(error)}") from None
    alarm = threading.Timer(limit, _end, [process])  # with a timeout, `wait` would poll, and blur the time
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
    if sys.platform != "win32":  # there, the console tells every process of Ctrl+C
        with suppress(OSError):
            os.killpg(process.pid, number)


def require_check_passes(job: Job) -> None:
    """A check that fails as things are would refuse every variant, so say that first. Raises InputError."""
    if job.method.check is not None:
        job.progress("running the check")
        status, said = _run_check(job.within(job.seconds_left() / 3), environment(job, job.method.check))
        if status is None:
            raise bad_input("the check takes over a third of the budget", "raise `--budget`")
        if status:
            help = "it must exit 0 under your policy as it is"
            raise bad_input(f"the check exited with status {status} before anything was tuned{said}", help)


def check(job: Job, rules: TunedFolder, plan: Plan) -> Finding:
    """Run the check under rules that pick the plan. It counts only if its audit log shows that plan."""
    (log := rules.path / "audit").mkdir()
    env = environment(job, job.method.check or (), rules)
    status, said = _run_check(job, env | {"ORTPOLICY_AUDIT": str(log)})
    if status is None:
        return Finding("unjudged", "the budget left no time for the check")
    records = [
        line.record for line in read_log(log) if line.record and line.record.event in ("applied", "moved")
    ]
    names = {record.model for record in records if record.model_digest == plan.model_digest}
    if {(each.ep, each.model_digest) for each in records if each.model in names} != {
        (plan.ep, plan.model_digest)
    }:
        return Finding("unjudged", "the check did not run on it, so it shows nothing")
    if status:
        return Finding("inexact", f"the check exited with status {status}{said}")
    return Finding("ok", "the check passed")


def _run_check(job: Job, env: dict[str, str]) -> tuple[int | None, str]:
    """Return its exit status, and its last words behind a colon."""
    assert job.method.check is not None
    with tempfile.TemporaryFile(dir=job.scratch) as output:
        ended = run(job.method.check, env | job.private_cache, job.seconds_left(), output)
        output.seek(max(0, output.tell() - 300))
        last = output.read().decode(errors="replace").strip().splitlines()[-1:]
    return ended.status, "".join(f": {line}" for line in last)
