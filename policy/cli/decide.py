"""`ortpolicy decide` says where a model would run, and why."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from ..api.sessions import open_journal
from .flags import PATH, asked_audit_flag, decided, decision_flags, inventory_flag, json_flag
from .output import NO, show, show_json, warn


@click.command("decide")
@click.argument("model", type=PATH)
@decision_flags
@inventory_flag
@click.option(
    "--caller",
    "package",
    metavar="PACKAGE",
    help="Decide as `run` would for a program in this package that names no provider.",
)
@click.option("--explain", is_flag=True, help="Show what every rule made of every candidate.")
@click.option("--why-not", metavar="EP", help="Show why this EP was not chosen.")
@asked_audit_flag
@json_flag
def command(
    model: Path, explain: bool, why_not: str | None, audit: Path | None, as_json: bool, **flags: Any
) -> None:
    """Say where a model would run, and why.

    Exits 1 if nothing is eligible.

    \b
    Example:
      ortpolicy decide model.onnx --policy site.yaml --why-not cuda
    """
    decision = decided(model, **flags)
    open_journal(decision, audit).decided(only=True)
    if as_json:
        show_json(decision.to_dict())
    else:
        show(decision.explain(full=explain, why_not=why_not, warnings=False))
        warn(decision.warnings)
    if decision.plan is None:
        raise SystemExit(NO)
