"""Results go to stdout, and all else goes to stderr."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable
from typing import Any

import click

from ..engine.errors import Error, InputError
from ..engine.text import printable

NO, BAD_INPUT = 1, 2  # These are exit statuses.

_LABEL = re.compile(r"^(error|warning|help)(?=[:\[])", re.MULTILINE)
_COLOURS = {"error": "red", "warning": "yellow", "help": "cyan"}


def show(*blocks: str | Iterable[str]) -> None:
    """Print texts, or lists of lines, with an empty line between them."""
    texts = (block if isinstance(block, str) else "\n".join(block) for block in blocks)
    click.echo(_coloured("\n\n".join(filter(None, texts))))


def show_json(data: Any) -> None:
    click.echo(json.dumps(data, indent=2))


def note(text: str) -> None:
    click.echo(_coloured(text), err=True)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        note(printable(f"warning: {warning}"))


def complain(error: Error) -> None:
    note(str(error) if isinstance(error, InputError) else f"error: {error}")


def _coloured(text: str) -> str:
    """click takes the colours out again where the stream is no terminal."""
    if os.environ.get("NO_COLOR"):
        return text
    return _LABEL.sub(lambda label: click.style(label[0], _COLOURS[label[0]], bold=True), text)
