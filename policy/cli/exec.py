"""`ortpolicy exec` hands a plan to a program."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from ..api.sessions import open_journal
from ..programs.interpreters import is_python
from ..programs.plan_environment import NO_MODEL, environment, under_its_own_env
from .flags import PATH, audit_flag, decided, decision_flags
from .output import note, warn
from .program import TakesProgram, named_program, start


@click.command("exec", cls=TakesProgram)
@click.argument("model", type=PATH, required=False)
@decision_flags
@audit_flag
def command(model: Path | None, audit: Path | None, **flags: Any) -> None:
    """Run a program with the plan's environment.

    $ORTPOLICY_PLAN names the plan, as JSON, and following it is up to the program. To govern the
    sessions of a Python program, use `run`. Signals and the exit status are the program's own.
    Without MODEL, the model's facts are missing.

    \b
    Example:
      ortpolicy exec model.onnx --policy site.yaml -- ./server --port 8000
    """
    program = named_program()
    decision = under_its_own_env(decided(model or NO_MODEL, **flags))
    open_journal(decision, audit).decided(only=True)
    env = environment(decision)
    warn(decision.warnings)
    if is_python(program):
        note("note: `exec` only hands over the plan; to govern a Python program, use `ortpolicy run`")
    start(program, env)
