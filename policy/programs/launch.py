"""The launcher starts a program in its own place, under a policy."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn

from ..engine.policy import Policy, ruleset_of
from .run_settings import RunSettings


def governed_environment(settings: RunSettings) -> dict[str, str]:
    """Return this process's variables, the `env` of the rules, and those that govern each Python."""
    env = dict(os.environ)
    if _sets_env(settings.policy):  # else there is no need to look at the machine, or to have ONNX Runtime
        from .plan_environment import variables_for_any_model

        env |= variables_for_any_model(settings)
    return env | settings.variables(env)


def _sets_env(policy: Policy) -> bool:
    rows = (row for rule in ruleset_of(policy).options for row in (rule.settings, *rule.row_settings))
    return any(setting.key[0] == "env" for row in rows for setting in row)


def exec_program(command: Sequence[str], env: Mapping[str, str]) -> NoReturn:
    """Replace this process, so that signals and the exit status are the program's own. Raises OSError."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    if sys.platform == "win32":  # it has no exec; the console sends Ctrl+C to both processes
        import subprocess

        with subprocess.Popen(command, env=env) as program:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            signal.signal(signal.SIGBREAK, signal.SIG_IGN)
        raise SystemExit(program.returncode)
    else:  # noqa: RET506 (mypy follows platforms only through `else`)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execvpe(command[0], list(command), env)
