"""`ortpolicy export` writes a plan in another tool's format."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from ..api.sessions import open_journal
from ..export.exporters import EXPORTERS
from ..export.genai import genai_exporter
from ..programs.plan_environment import under_its_own_env
from ..sessions.handover import ready_plan
from ..sessions.outcomes import ApplyError
from ..storage.files import save
from .flags import PATH, asked_audit_flag, decided, decision_flags, inventory_flag
from .output import warn


@click.command("export")
@click.argument("model", type=PATH)
@click.option(
    "--format",
    type=click.Choice(list(EXPORTERS), case_sensitive=False),
    default="json",
    show_default=True,
    help=" ".join(f"{name}: {exporter.summary}." for name, exporter in EXPORTERS.items()),
)
@click.option("--json", is_flag=True, help="Short for --format json.")
@click.option("--genai-config", type=PATH, help="The file to merge into. [default: -o, or the model's own]")
@click.option("--output", "-o", type=PATH, help="Write this file, and keep what you wrote in it.")
@decision_flags
@inventory_flag
@asked_audit_flag
def command(
    model: Path,
    format: str,
    json: bool,
    genai_config: Path | None,
    output: Path | None,
    audit: Path | None,
    **flags: Any,
) -> None:
    """Write the plan in another tool's format.

    What the format cannot express is a warning, or an error if it is the EP. Exits 1 if nothing is eligible.

    \b
    Example:
      ortpolicy export phi/ --format genai -o phi/genai_config.json
    """
    if json and format != "json":
        raise click.UsageError(f"--json and --format {format} ask for different formats")
    if genai_config is not None and format != "genai":
        raise click.UsageError("--genai-config needs --format genai")
    exporter = EXPORTERS[format] if genai_config is None else genai_exporter(genai_config)
    decision = exporter.revise(decided(model, **flags), output)
    if (plan := decision.plan) is None:
        raise ApplyError(decision)
    if flags["inventory"] is None:  # The plan is for this machine, so its cache folders can be made.
        decision = under_its_own_env(decision)
        plan = ready_plan(decision)
    open_journal(decision, audit).decided(only=True)
    export = exporter.write(decision, plan, output)
    if output is None:
        click.echo(export.encoded(), nl=False)
    else:
        save(output, export.encoded())
    warn([*decision.warnings, *export.warnings])
