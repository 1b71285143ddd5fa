"""`ortpolicy diff` shows what an edit of the policy would change."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..engine.errors import bad_input, suggest
from ..engine.plain import to_plain
from ..engine.policy import ruleset_of
from ..storage.environment import split_pairs
from ..storage.files import save_report
from .flags import PATH, context_flag, json_flag, together
from .output import NO, show, show_json, warn

if TYPE_CHECKING:
    from ..fleet.cohorts import Fleet
    from ..fleet.saved_files import SavedFleet

fleet_flags = together(
    click.option(
        "--inventories",
        type=PATH,
        metavar="DIR",
        multiple=True,
        help="A folder of what `devices --json` saved for each host, or of audit logs; or one file. "
        "May be repeated. [default: the audit logs of --models]",
    ),
    click.option(
        "--models",
        type=PATH,
        metavar="DIR",
        required=True,
        multiple=True,
        help="A folder of manifests, ONNX files and model folders, or one of those; or audit logs, for the "
        "requests that programs made. May be repeated.",
    ),
)


def read_hosts(fleet: Fleet[Any], saved: SavedFleet) -> None:
    """Decide each host. The bar is drawn only on a terminal."""
    from tqdm import tqdm

    with tqdm(saved.hosts(), "deciding", saved.count, unit=" hosts", leave=False, disable=None) as hosts:
        fleet.read(hosts)


@click.command("diff")
@click.argument("old", type=click.Path(readable=False))
@click.argument("new", type=click.Path(readable=False))
@fleet_flags
@context_flag
@click.option(
    "--assume",
    multiple=True,
    metavar="FACT=VALUE",
    callback=lambda _context, _flag, items: split_pairs(items, "--assume"),
    help="Change a fact on the NEW side, such as device.driver or host.ort_version.",
)
@click.option(
    "--where",
    multiple=True,
    metavar="TEST",
    help="Assume only where this holds, such as device.vendor=intel or 'host.bucket<5'; all must.",
)
@click.option(
    "--fail-on",
    multiple=True,
    metavar="IMPACT,...",
    help="Exit 1 only for these: to_nothing, to_cpu, moved, options, catalog; or none. [default: all]",
)
@click.option("--markdown", type=PATH, metavar="FILE", help="Also write a comment for a pull request.")
@click.option("--html", type=PATH, metavar="FILE", help="Also write a self-contained page.")
@json_flag
def command(
    old: str,
    new: str,
    inventories: tuple[Path, ...],
    models: tuple[Path, ...],
    context: dict[str, str],
    assume: dict[str, str],
    where: tuple[str, ...],
    fail_on: tuple[str, ...],
    markdown: Path | None,
    html: Path | None,
    as_json: bool,
) -> None:
    """Show which hosts and models a change of policy would move.

    OLD and NEW are each a rule file, a folder of them or builtin:NAME. Exits 1 if any plan changes, or
    the catalog does. Context keys that --set does not fix are tried with each of their declared values.

    \b
    Examples:
      ortpolicy diff site.yaml next.yaml --models audit/
      ortpolicy diff site.yaml next.yaml --inventories hosts/ --models models/ --html diff.html
      ortpolicy diff site.yaml site.yaml --inventories hosts/ --models models/ \\
          --assume device.driver=32.0.101.7076 --where device.vendor=intel --where device.type=gpu
    """
    from ..fleet.diff.changes import summarise
    from ..fleet.diff.comparison import FleetComparison
    from ..fleet.diff.output import as_markdown, as_page, as_text
    from ..fleet.diff.sides import Assumptions, Sides
    from ..fleet.saved_files import SavedFleet

    failing, sides = _failing(fail_on), Sides(old, new, context)
    assumptions = Assumptions(assume, where, ruleset_of(sides.new.policy).catalog)
    saved = SavedFleet(inventories, models)
    fleet = FleetComparison(sides, saved.workloads, assumptions)
    read_hosts(fleet, saved)
    diff = summarise(fleet, saved.warnings)
    if as_json:
        show_json(to_plain(diff))
    else:
        show(as_text(diff))
    warn(diff.warnings)
    if markdown is not None:
        save_report(markdown, as_markdown(diff).encode())
    if html is not None:
        save_report(html, as_page(diff, fleet).encode())
    if diff.has(failing):
        raise SystemExit(NO)


def _failing(flags: tuple[str, ...]) -> list[str]:
    from ..fleet.diff.changes import CATALOG_IMPACT
    from ..fleet.diff.comparison import IMPACTS

    known = (*IMPACTS, CATALOG_IMPACT)
    words = [word.strip().lower().replace("-", "_") for flag in flags for word in flag.split(",")]
    for word in words:
        if word not in (*known, "none"):
            raise bad_input(f"`--fail-on`: unknown impact `{word}`", suggest(word, (*known, "none")))
    return [impact for impact in known if impact in words or not words]
