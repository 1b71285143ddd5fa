"""The `ortpolicy` command. Each module here is one command, and only parses and prints."""

from __future__ import annotations

import errno
import io
import sys
from importlib import import_module
from typing import Any

import click

from ..engine.errors import Error
from ..engine.release import VERSION
from ..sessions.outcomes import ApplyError
from ..storage.files import reason
from ..storage.inputs import sparing_inputs
from .output import BAD_INPUT, NO, complain

_COMMANDS = (
    "init",
    "devices",
    "model",
    "decide",
    "apply",
    "run",
    "exec",
    "export",
    "check",
    "test",
    "diff",
    "report",
    "bundle",
    "tune",
    "table",
    "audit",
    "cache",
)


class _Commands(click.Group):
    """Imports a command only to run it, and turns ortpolicy's errors into messages and exit statuses."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f".{cmd_name}", __name__).command if cmd_name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):  # a console's code page may lack a name's letters
                stream.reconfigure(errors="backslashreplace")
        try:
            with sparing_inputs():
                return super().invoke(ctx)
        except Error as error:
            complain(error)
            ctx.exit(NO if isinstance(error, ApplyError) else BAD_INPUT)
        except OSError as error:  # files have messages of their own, so this is stdout
            if error.errno == errno.EPIPE:  # click ends quietly, as `| head` expects
                raise
            complain(Error(f"cannot write the result: {reason(error)}"))
            sys.stdout = None  # or Python tries again as it exits
            ctx.exit(BAD_INPUT)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(VERSION, message="ortpolicy %(version)s")
def main() -> None:
    """Decide, explain and verify where an ONNX Runtime model runs.

    Exit status: 0 success, 1 the answer is no, 2 bad usage or input.

    \b
    Example:
      ortpolicy apply --demo
    """
