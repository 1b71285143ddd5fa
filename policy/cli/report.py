"""`ortpolicy report` shows where each model would run in a fleet."""

from __future__ import annotations

from pathlib import Path

import click

from ..api.policies import load_policy
from ..engine.plain import to_plain
from ..storage.environment import variable
from ..storage.files import save_report
from .diff import fleet_flags, read_hosts
from .flags import PATH, context_flag, json_flag, policy_flag
from .output import show, show_json, warn


@click.command("report")
@policy_flag
@fleet_flags
@context_flag
@click.option(
    "--by",
    multiple=True,
    metavar="FACT",
    help="Group by a fact, such as host.labels.pool or device.driver. May be repeated.",
)
@click.option("--csv", type=PATH, metavar="FILE", help="Also write the rows for a spreadsheet.")
@click.option("--html", type=PATH, metavar="FILE", help="Also write a self-contained page.")
@json_flag
def command(
    policies: tuple[str, ...],
    inventories: tuple[Path, ...],
    models: tuple[Path, ...],
    context: dict[str, str],
    by: tuple[str, ...],
    csv: Path | None,
    html: Path | None,
    as_json: bool,
) -> None:
    """Show where each model would run across a fleet, under one policy.

    \b
    Example:
      ortpolicy report --policy site.yaml --inventories hosts/ --models models/ --by host.labels.pool
    """
    from ..fleet.report import FleetUnderPolicy, as_csv, as_page, as_text, summarise
    from ..fleet.saved_files import SavedFleet

    policy = load_policy(*policies)
    saved = SavedFleet(inventories, models)
    source = ", ".join(policies) or variable("ORTPOLICY_POLICY") or "builtin:default"
    fleet = FleetUnderPolicy(source, policy, context, saved.workloads, by)
    read_hosts(fleet, saved)
    report = summarise(fleet, saved.warnings)
    if as_json:
        show_json(to_plain(report))
    else:
        show(as_text(report))
    warn(report.warnings)
    if csv is not None:
        save_report(csv, as_csv(report))
    if html is not None:
        save_report(html, as_page(report, fleet).encode())
