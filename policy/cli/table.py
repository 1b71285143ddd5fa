"""`ortpolicy table` converts a routing table from and to AMD's header."""

from __future__ import annotations

from pathlib import Path

import click

from ..export.amd_header import export_header, import_header
from ..language.cached import builtin_catalog
from .flags import PATH


@click.group("table")
def command() -> None:
    """Convert a routing table from and to AMD's C++ header.

    \b
    Example:
      ortpolicy table import gpu_routing_tables.h > amd.csv
    """


@command.command("import")
@click.argument("file", type=PATH)
def import_(file: Path) -> None:
    """Print the rows of AMD's header as a `backends` table.

    \b
    Example:
      ortpolicy table import gpu_routing_tables.h > amd.csv
    """
    click.echo(import_header(file), nl=False)


@command.command()
@click.argument("file", type=PATH)
def export(file: Path) -> None:
    """Print a `backends` table as AMD's header.

    The table is keyed by `device.arch:prefix` and by route key, signature, SHA-256 or family.

    \b
    Example:
      ortpolicy table export amd.csv > gpu_routing_tables.h
    """
    click.echo(export_header(file, builtin_catalog()), nl=False)
