"""`ortpolicy run` starts a program under the policy."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

import click

from ..engine.errors import InputError
from ..programs.interpreters import check_command, program_name
from ..programs.run_settings import read_settings, record_refusal
from ..storage.environment import variable
from .flags import audit_flag, best_effort_flag, context_flag, policy_flag, worker_flag
from .output import note, warn
from .program import TakesProgram, named_program, start


@click.command("run", cls=TakesProgram, context_settings={"allow_extra_args": True})
@policy_flag
@context_flag
@worker_flag
@click.option(
    "--workers",
    type=int,
    metavar="N",
    help="How many workers there are. Without --worker, each takes the lowest free number.",
)
@audit_flag
@best_effort_flag
@click.option(
    "--reload",
    type=float,
    metavar="SECONDS",
    help="Read the policy again this often, and move live sessions.",
)
@click.option("--summary", is_flag=True, help="When the program ends, show what each model cost, on stderr.")
@click.option("--explain", is_flag=True, help="Print each decision on stderr, as it is made.")
def command(policies: tuple[str, ...], summary: bool, **flags: Any) -> None:
    """Run a Python program, unchanged, under the policy.

    Each InferenceSession that it or its Python children build is decided, verified and audited.
    With no rules of yours, it runs where it asks to. Signals and the exit status are the program's own.

    \b
    Examples:
      ortpolicy run --summary -- python app.py
      ortpolicy run --policy site.yaml --audit audit/ -- python app.py
    """
    program = named_program()
    warn(check_command(program))
    os.environ["ORTPOLICY_SERVICE"] = variable("ORTPOLICY_SERVICE") or program_name(program)
    try:
        settings = read_settings(policies, **flags)
        env = settings.environment(program)
    except InputError as error:
        record_refusal(flags["audit"], error)
        raise
    settings.record_start()
    if summary:
        from ..programs.summary import run_with_summary

        start(program, env, partial(run_with_summary, policies=policies, show=note))
    start(program, env)
