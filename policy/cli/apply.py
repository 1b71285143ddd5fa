"""`ortpolicy apply` builds one model's session, and reports how that went."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click

from ..api.demo import DEMO_MODEL, run_demo
from ..api.sessions import apply
from ..audit.events import INFO, WARNING, print_json, redirected
from ..engine.kinds import short_ep
from ..engine.text import counted, printable
from ..sessions.applied import Applied
from ..sessions.outcomes import ApplyError, describe_operators
from .flags import PATH, audit_flag, best_effort_flag, decided, decision_flags, json_flag
from .output import show, show_json, warn


@click.command("apply")
@click.argument("model", type=PATH, required=False)
@click.option("--demo", is_flag=True, help="Use a small embedded model, and run it.")
@decision_flags
@click.option("--no-fallback", is_flag=True, help="Fail if the winner does, instead of taking the next plan.")
@audit_flag
@best_effort_flag
@click.option("--log", is_flag=True, help="Print each event on stderr, as a line of JSON.")
@click.option("--why-not", metavar="EP", help="Show why this EP was not chosen.")
@json_flag
def command(
    model: Path | None,
    demo: bool,
    no_fallback: bool,
    audit: Path | None,
    audit_best_effort: bool,
    log: bool,
    why_not: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Decide, build the session, verify it and report.

    Exits 1 if nothing is eligible or every plan fails.

    \b
    Example:
      ortpolicy apply model.onnx --policy site.yaml --audit audit/
    """
    if demo == (model is not None):
        raise click.UsageError("give a MODEL or --demo")
    events = redirected(print_json, INFO) if log else redirected(_warn_of_lost_record, WARNING)
    click.get_current_context().with_resource(events)
    decision = decided(model or DEMO_MODEL, **flags)
    explanation = decision.explain(why_not=why_not, warnings=False)
    try:
        applied = apply(decision, fallback=not no_fallback, audit=audit, audit_best_effort=audit_best_effort)
    except ApplyError as error:
        if as_json:
            show_json(error.to_dict())
        raise
    ran = run_demo(applied) if demo else ""
    if as_json:
        show_json(applied.to_dict())
    else:
        show(explanation, _report(applied), ran)
        fell_back = ["the winner was not used"] if applied.degraded else []
        warn([*decision.warnings, *applied.attempts[-1].warnings, *fell_back])


def _warn_of_lost_record(level: int, event: Mapping[str, Any]) -> None:
    """Warn only of a record that was lost, since the report shows every other warning."""
    if (level, event["event"]) == (WARNING, "audit_failed"):
        warn([event["message"]])


def _report(applied: Applied) -> Iterator[str]:
    yield from map(str, applied.attempts)
    last = applied.attempts[-1]
    nodes = ", ".join(f"{short_ep(ep)} took {counted(count, 'node')}" for ep, count in last.nodes.items())
    built = "; ".join(filter(None, [f"built in {last.seconds:.2f} s", nodes]))
    left = [f"left to the CPU: {describe_operators(last.cpu_operators)}"] if last.cpu_operators else []
    yield from (printable(f"  {line}") for line in (built, *left, *last.notes))
