"""Judge cases, and write the results as JSON and as JUnit XML."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree

from ...engine.policy import ruleset_of
from ...engine.text import printable, some
from .cases import Case

_NAMED = 3  # One failure names at most this many machines.


@dataclass(frozen=True)
class CaseResult:
    """Each case has a result. A failed one has `failures`, and an `explanation` with the trace."""

    name: str
    file: str
    line: int
    passed: bool
    failures: list[str]
    explanation: str | None


@dataclass(frozen=True)
class RuleCoverage:
    """Coverage counts the cases in which a rule that is not built in matched a candidate."""

    rule: str
    file: str
    line: int
    cases: int


@dataclass(frozen=True)
class Results:
    """`ortpolicy test --json` prints this. `coverage` is null without `--coverage`."""

    version: Literal[1]
    kind: Literal["test-results"]
    passed: int
    failed: int
    cases: list[CaseResult]
    coverage: list[RuleCoverage] | None


def run(cases: Sequence[Case], *, coverage: bool) -> Results:
    results = list(map(_judged, cases))
    passed = sum(result.passed for result in results)
    covered = _coverage(cases) if coverage else None
    return Results(1, "test-results", passed, len(results) - passed, results, covered)


def _judged(case: Case) -> CaseResult:
    failing: dict[str, list[str]] = {}  # Each failure has the machines on which it shows.
    for name, decision in case.decisions.items():
        for failure in filter(None, (expectation(decision) for expectation in case.expectations)):
            failing.setdefault(failure, []).append(name)
    failures = [_on(names) + failure for failure, names in failing.items()]
    explanation = next((case.decisions[names[0]].explain(full=True) for names in failing.values()), None)
    return CaseResult(case.name, case.file, case.line, not failures, failures, explanation)


def _on(machines: Sequence[str]) -> str:
    return f"on {some(machines, most=_NAMED)}: " if any(machines) else ""


def _coverage(cases: Sequence[Case]) -> list[RuleCoverage]:
    """Count the cases that match each rule. It counts once, by whichever paths the test files reach it."""
    rules: dict[tuple[str, str], RuleCoverage] = {}
    for decisions in (list(case.decisions.values()) for case in cases):
        matched = {step.rule for each in decisions for step in each.trace if step.outcome == "matched"}
        for rule in (rule for rule in ruleset_of(decisions[0].policy).rules if not rule.builtin):
            key = os.path.realpath(rule.file), rule.id
            before = rules.get(key) or RuleCoverage(rule.id, rule.file, rule.line, 0)
            rules[key] = RuleCoverage(rule.id, before.file, rule.line, before.cases + (rule.id in matched))
    return list(rules.values())


def to_junit(results: Results) -> bytes:
    """Return a suite for each file. XML cannot hold control characters, so those are spelt out."""
    root = ElementTree.Element("testsuites", _counts(results.cases), name="ortpolicy")
    files: dict[str, list[CaseResult]] = {}
    for result in results.cases:
        files.setdefault(printable(result.file), []).append(result)
    for file, own in files.items():
        suite = ElementTree.SubElement(root, "testsuite", _counts(own), name=file)
        for result in own:
            place = {"classname": file, "file": file, "line": str(result.line)}
            case = ElementTree.SubElement(suite, "testcase", place, name=printable(result.name))
            if not result.passed:
                message = printable("; ".join(result.failures))
                ElementTree.SubElement(case, "failure", message=message).text = result.explanation
    ElementTree.indent(root)
    xml: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return xml + b"\n"


def _counts(results: Sequence[CaseResult]) -> dict[str, str]:
    failures = sum(not each.passed for each in results)
    return {"tests": str(len(results)), "failures": str(failures), "errors": "0"}
