"""The commands that take `-- PROGRAM` share these parts."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

import click

from ..engine.text import printable
from ..programs.launch import exec_program
from ..storage.files import reason
from .output import note

_NOT_FOUND, _CANNOT_RUN = 127, 126  # Shells report these statuses.


class TakesProgram(click.Command):
    """Keeps what follows `--` from the parser, which could not tell it from the command's own arguments."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta["program"] = args[split + 1 :]
        return super().parse_args(ctx, args[:split])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "-- PROGRAM [ARGS]..."]


def named_program() -> list[str]:
    """Return the program and its arguments. Raises UsageError if there is none."""
    context = click.get_current_context()
    if context.args or not context.meta["program"]:
        raise click.UsageError("name the program to run after `--`")
    return list(context.meta["program"])


def start(
    program: Sequence[str],
    env: Mapping[str, str],
    how: Callable[[Sequence[str], Mapping[str, str]], NoReturn] = exec_program,
) -> NoReturn:
    try:
        how(program, env)
    except (OSError, ValueError) as error:  # An empty name gives a ValueError.
        note(printable(f"error: cannot run `{program[0]}`: {reason(error)}"))
        if program[0].endswith(".py") and Path(program[0]).is_file():
            note(printable(f"help: start it with its Python: `-- python {program[0]}`"))
        raise SystemExit(_NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN) from None
