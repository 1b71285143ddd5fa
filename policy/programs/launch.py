"""The launcher starts a program in its own place, under a policy. It imports nothing of the engine."""

from __future__ import annotations

import json
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from .hook.sitecustomize import FOLDER, VARIABLE
from .interpreters import is_plain_python, program_name


def start_without_rules(command: Sequence[str]) -> None:
    """Do `run -- COMMAND` at once if there is nothing to check, and else return, for `run` to do it in full.

    With no flag and no setting there is only the default policy, so neither click nor the engine need load.
    Both would take as long as a prepared model saves.
    """
    given = {name for name in os.environ if name.startswith("ORTPOLICY_")}
    if os.path.isabs(os.environ.get("ORTPOLICY_CACHE", "")):  # noqa: PTH117 (the text is what counts)
        given.remove("ORTPOLICY_CACHE")
    if command and not given and is_plain_python(command):
        settings = {"sources": ["builtin:default"], "service": program_name(command)}
        with suppress(OSError, ValueError):
            exec_program(command, os.environ | hook_variables(settings, os.environ))


def hook_variables(settings: Mapping[str, Any], inherited: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that take these fields of `RunSettings` to the start-up hook of each Python."""
    variables = {VARIABLE: json.dumps(settings), "ORTPOLICY_SERVICE": settings["service"]}
    if os.pathsep not in FOLDER:
        listed = inherited.get("PYTHONPATH")
        others = [entry for entry in listed.split(os.pathsep) if entry != FOLDER] if listed else []
        variables["PYTHONPATH"] = os.pathsep.join([FOLDER, *others])
    return variables


def exec_program(command: Sequence[str], env: Mapping[str, str]) -> NoReturn:
    """Replace this process, so that signals and the exit status are the program's own. Raises OSError."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    if sys.platform == "win32":  # It has no exec.
        raise SystemExit(wait_on_windows(command, env))
    else:  # noqa: RET506 (mypy follows platforms only through `else`)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execvpe(command[0], list(command), env)


if sys.platform == "win32":

    def wait_on_windows(command: Sequence[str], env: Mapping[str, str]) -> int:
        """Run a program to its end, and return its status. The console sends Ctrl+C to both processes."""
        from ..storage.processes import start_process

        with start_process(command, env, with_descendants=False) as program:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            signal.signal(signal.SIGBREAK, signal.SIG_IGN)
        return program.returncode
