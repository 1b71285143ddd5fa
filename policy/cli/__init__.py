"""This is the `ortpolicy` command. Each module here is one command, and only parses and prints."""

from __future__ import annotations

import errno
import io
import sys
from importlib import import_module
from typing import Any

import click

from ..engine.errors import Error
from ..engine.release import VERSION
from ..storage.files import reason
from ..storage.inputs import sparing_inputs
from .output import BAD_INPUT, NO, complain

_SECTIONS = {
    "Run a program, and see what it does": ("run", "audit", "tune", "devices"),
    "Write rules, and try them": ("init", "decide", "check", "test", "diff"),
    "Look at one model": ("model", "apply", "cache"),
    "Manage a fleet": ("bundle", "report"),
    "Work with other tools": ("exec", "export", "table"),
}
_COMMANDS = [name for names in _SECTIONS.values() for name in names]


class _Commands(click.Group):
    """Imports a command only to run it, and turns ortpolicy's errors into messages and exit statuses."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f".{cmd_name}", __name__).command
        for each in (command, *getattr(command, "commands", {}).values()):
            # click would cut the first paragraph to one line.
            each.short_help = " ".join((each.help or "").partition("\n\n")[0].split())
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] in ("status", "show", "verify", "prune", "replay"):
            ctx.fail(f"No such command '{args[0]}'. Did you mean `ortpolicy audit {args[0]}`?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        commands = {name: self.get_command(ctx, name) for name in _COMMANDS}
        summaries = {name: command.get_short_help_str() for name, command in commands.items() if command}
        for title, names in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(name.ljust(max(map(len, _COMMANDS))), summaries[name]) for name in names]
                )

    def invoke(self, ctx: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):  # A console's code page may lack a name's letters.
                stream.reconfigure(errors="backslashreplace")
        try:
            with sparing_inputs():
                return super().invoke(ctx)
        except Error as error:
            from ..sessions.outcomes import ApplyError

            complain(error)
            ctx.exit(NO if isinstance(error, ApplyError) else BAD_INPUT)
        except OSError as error:  # Files have messages of their own, so this is stdout.
            if error.errno == errno.EPIPE:  # click then ends quietly, as `| head` expects.
                raise
            complain(Error(f"cannot write the result: {reason(error)}"))
            sys.stdout = None  # Python would try again as it exits.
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
      ortpolicy run --summary -- python app.py
    """
