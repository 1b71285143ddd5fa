"""`ortpolicy check` validates policies, and lints them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import date

import click

from ..api.policies import policy_sources
from ..authoring.lint.checker import check
from ..authoring.lint.findings import LINTS, Finding, SavedCheck, to_sarif
from ..engine.errors import bad_input
from ..engine.plain import to_plain
from ..engine.text import counted, printable
from ..language.sources import TEST_SUFFIXES
from ..storage.environment import variable
from .output import BAD_INPUT, NO, note, show, show_json


@click.command("check")
@click.argument("policies", metavar="POLICY...", nargs=-1, type=click.Path(readable=False))
@click.option(
    "--policy",
    "layers",
    multiple=True,
    type=click.Path(readable=False),
    help="Repeat it to check several sources as one policy, as `decide` would load them.",
)
@click.option("--strict", is_flag=True, help="Exit 1 if there is a warning.")
@click.option("--format", "form", type=click.Choice(["text", "json", "sarif"]), help="[default: text]")
@click.option("--json", "as_json", is_flag=True, help="Short for --format json.")
def command(
    policies: tuple[str, ...], layers: tuple[str, ...], strict: bool, form: str | None, as_json: bool
) -> None:
    """Validate policies, and warn of rules that cannot do what they say.

    Each POLICY is a rule file, a folder of them, a bundle or builtin:NAME, and is checked by itself. Exits 2
    for an error, and with --strict 1 for a warning.

    \b
    Example:
      ortpolicy check --strict site.yaml
    """
    if as_json and form not in (None, "json"):
        raise click.UsageError(f"--json and --format {form} ask for different formats")
    checked = _sources(policies, layers)
    # Two policies may include one file, whose mistakes count once.
    findings = {finding: sources[0] for sources in checked for finding in check(sources, date.today())}
    hints = [finding for finding in findings if LINTS[finding.code].is_hint]
    findings = {finding: source for finding, source in findings.items() if finding not in hints}
    if as_json or form == "json":
        show_json(to_plain(SavedCheck(1, "check", [finding.saved() for finding in findings])))
    elif form == "sarif":
        show_json(to_sarif(findings))
    else:
        for hint in hints:
            note(hint.render() + "\n")
        _show(findings, " + ".join(checked[0]) if len(checked) == 1 else f"{len(checked):,} policies")
    levels = {finding.level for finding in findings}
    if "error" in levels:
        raise SystemExit(BAD_INPUT)
    if strict and "warning" in levels:
        raise SystemExit(NO)


def _sources(policies: Sequence[str], layers: Sequence[str]) -> list[list[str]]:
    """Return the sources of each policy. Test files are passed over, so that `check *.yaml` works."""
    checked = [[policy] for policy in policies if not policy.lower().endswith(TEST_SUFFIXES)]
    if layers or (not policies and variable("ORTPOLICY_POLICY")):
        checked.append(policy_sources(layers))
    if not checked:
        help = "`ortpolicy test` runs test files" if policies else "for example `ortpolicy check site.yaml`"
        raise bad_input("name a policy to check", help)
    return checked


def _show(findings: Collection[Finding], names: str) -> None:
    for finding in findings:
        (note if finding.level == "error" else show)(finding.render() + "\n")
    counts = Counter(finding.level for finding in findings)
    summary = ", ".join(counted(count, level) for level, count in counts.items())
    (note if counts["error"] else show)(printable(f"{names}: {summary or 'ok'}"))
