"""`ortpolicy test` runs a policy's tests."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

import click

from ..authoring.testing.cases import read_cases
from ..authoring.testing.results import CaseResult, Results, RuleCoverage, run, to_junit
from ..engine.errors import bad_input
from ..engine.plain import to_plain
from ..engine.text import columns, counted, printable
from ..storage.files import save_report
from .flags import PATH, json_flag
from .output import NO, show, show_json

_FAILURE_LINES, _RANKING_LINES = 6, 14  # With these, one failing case fits a screen of 24.


@click.command("test")
@click.argument("files", nargs=-1, type=PATH)
@click.option(
    "--policy",
    "sources",
    multiple=True,
    type=click.Path(readable=False),
    help="Test this policy, such as a bundle, in place of the one that each file names; repeat it to layer.",
)
@click.option("--coverage", is_flag=True, help="List your rules that no case made match.")
@click.option("--junit", type=PATH, metavar="FILE", help="Also write the results as JUnit XML.")
@json_flag
def command(
    files: tuple[Path, ...], sources: tuple[str, ...], coverage: bool, junit: Path | None, as_json: bool
) -> None:
    """Run a policy's tests: *.test.yaml files, or all below some folders (by default, this one).

    Exits 1 if a case fails, and 2 if one is written so that it could not.

    \b
    Example:
      ortpolicy test site.test.yaml --coverage --junit results.xml
    """
    # In `--junit a.test.yaml b.test.yaml`, the first name was not meant to be overwritten.
    if junit is not None and junit.suffix.lower() in (".yaml", ".yml"):
        raise bad_input(f"`--junit` would write XML to `{junit}`", "give it a name such as `results.xml`")
    results = run(read_cases(files or [Path()], sources), coverage=coverage)
    if as_json:
        show_json(to_plain(results))
    else:
        _show(results)
    if junit is not None:
        save_report(junit, to_junit(results))
    if results.failed:
        raise SystemExit(NO)


def _show(results: Results) -> None:
    """Show each failure with its ranking. If there are several, the last screen lists them again."""
    failed = [result for result in results.cases if not result.passed]
    show(
        *(block for result in failed for block in (_failure(result), _ranking(result))),
        [line for result in failed for line in _failure(result)] if len(failed) > 1 else [],
        [] if results.coverage is None else _coverage(results.coverage),
        f"{results.passed:,} passed" + (f", {results.failed:,} failed" if failed else ""),
    )


def _failure(result: CaseResult) -> list[str]:
    lines = [f"FAILED {result.name} ({result.file}:{result.line})", *(f"  {why}" for why in result.failures)]
    return _at_most(_FAILURE_LINES, list(map(printable, lines)))


def _ranking(result: CaseResult) -> list[str]:
    """Return the start of the explanation, up to the trace, whose blocks each have a heading."""
    headline, *blocks = (result.explanation or "").split("\n\n")
    shown = takewhile(lambda block: block.startswith(" "), blocks)
    return _at_most(_RANKING_LINES, [headline, *(line for block in shown for line in block.splitlines())])


def _at_most(count: int, lines: list[str]) -> list[str]:
    if len(lines) <= count:
        return lines
    return [*lines[: count - 1], f"  and {len(lines) - count + 1:,} more lines in `--json`"]


def _coverage(rules: Sequence[RuleCoverage]) -> list[str]:
    idle = columns([rule.rule, f"{rule.file}:{rule.line}"] for rule in rules if not rule.cases)
    matched = f"{len(rules) - len(idle):,} of {counted(len(rules), 'rule')} matched"
    return [f"{matched}; these never did:", *idle] if idle else [matched]
