"""Findings are what `check` can say. They print as text, as JSON, or as SARIF 2.1.0 for code hosts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

from ...engine.errors import Diagnostic
from ...engine.release import VERSION
from ...engine.rules import BUILTIN

Level = Literal["error", "warning", "note"]
_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"


class Lint(NamedTuple):
    level: Level
    summary: str
    is_hint: bool = False  # A sound file may get it for good, so it is no part of the result.


LINTS: Mapping[str, Lint] = {
    "invalid": Lint("error", "The policy does not load"),
    "schema": Lint("error", "A rule file does not fit the published schema"),
    "never-matches": Lint("warning", "No candidate can match a rule or a row"),
    "shadowed": Lint("warning", "Others always decide in place of a rule, a row or an option"),
    "unknown-option": Lint("warning", "The EP has no such provider option"),
    "mistyped-option": Lint("warning", "A provider option has a value of the wrong type"),
    "ignored-option": Lint("warning", "The EP accepts a provider option and then ignores it"),
    "reserved-option": Lint("warning", "A rule sets the option that carries the device or the backend"),
    "misplaced-option": Lint("warning", "An option stands in a section where nothing reads it"),
    "text-order": Lint("warning", "An order sorts text by the alphabet, where 9 is above 10"),
    "behind-builtin": Lint("warning", "Built-in rules come before a file's own, and outrank them"),
    "odd-value": Lint("warning", "A value is valid, but looks like a slip"),
    "unscoped-driver": Lint("warning", "Driver versions are compared across vendors or operating systems"),
    "review-due": Lint("warning", "A rule's review_by date has passed"),
    "unreadable": Lint("warning", "The variants or samples that a models rule names cannot be read"),
    "unknown-disable": Lint("warning", "A disable entry names no rule"),
    "ranks-nothing": Lint("warning", "A policy, or a prefer or avoid rule, puts no candidate before another"),
    "no-defaults": Lint("note", "A policy has none of the built-in guards and thread limits", is_hint=True),
    "bypassed-table": Lint("note", "builtin:amdgpu-routing stands in for the EP's own table of models"),
}


class Finding(NamedTuple):
    """A finding's `code` is a key of LINTS, and its `rule` is the id of the rule that it is about."""

    code: str
    diagnostic: Diagnostic
    rule: str | None = None

    @property
    def level(self) -> Level:
        return LINTS[self.code].level

    def render(self) -> str:
        """Write it for people. A policy that does not load reads as it does in every other command."""
        return self.diagnostic.render(self.level if self.code == "invalid" else f"{self.level}[{self.code}]")

    def saved(self) -> SavedFinding:
        at = self.diagnostic
        place = at.file, at.line, at.column
        return SavedFinding(self.level, self.code, at.message, at.help, *place, self.rule)


@dataclass(frozen=True)
class SavedFinding:
    """A finding is one error, warning or note. Lines and columns count from 1."""

    level: Level
    code: str
    message: str
    help: str | None
    file: str | None
    line: int | None
    column: int | None
    rule: str | None


@dataclass(frozen=True)
class SavedCheck:
    """`ortpolicy check --json` prints this."""

    version: Literal[1]
    kind: Literal["check"]
    findings: list[SavedFinding]


def to_sarif(findings: Mapping[Finding, str]) -> dict[str, Any]:
    """Write the findings, each of which comes with the source of the policy that it was found in."""
    rules = [
        {
            "id": code,
            "shortDescription": {"text": lint.summary},
            "fullDescription": {"text": lint.summary},
            "help": {"text": f"{lint.summary}. The manual's page on testing describes each lint."},
            "defaultConfiguration": {"level": lint.level},
        }
        for code, lint in LINTS.items()
        if not lint.is_hint
    ]
    run = {
        "tool": {"driver": {"name": "ortpolicy", "version": VERSION, "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "results": list(starmap(_result, findings.items())),
    }
    return {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}


def _result(finding: Finding, source: str) -> dict[str, Any]:
    at = finding.diagnostic
    text = at.message if at.help is None else f"{at.message}\n{at.help}"
    return {
        "ruleId": finding.code,
        "level": finding.level,
        "message": {"text": text.replace("[", r"\[").replace("]", r"\]")},  # Brackets would make a link.
        "locations": [_location(at, source)],
    }


def _location(at: Diagnostic, source: str) -> dict[str, Any]:
    """Locate a finding. One that stands in no file of the user's stands at the start of the source.

    GitHub refuses the whole file for one result with no physical location.
    """
    if at.file is None or at.file.startswith(BUILTIN):
        logical = {"logicalLocations": [{"name": at.place}]} if at.file else {}
        return _location(Diagnostic(at.message, file=_as_file(source)), source) | logical
    region = {"startLine": at.line or 1}
    if at.column is not None:
        region |= {"startColumn": at.column, "endColumn": at.column + max(1, at.width)}
    return {"physicalLocation": {"artifactLocation": {"uri": _uri(at.file)}, "region": region}}


def _as_file(source: str) -> str:
    """A built-in policy goes by the name of its file in ortpolicy's own repository."""
    return f"rules/{source.removeprefix(BUILTIN)}.yaml" if source.startswith(BUILTIN) else source


def _uri(file: str) -> str:
    """Return a path from the working folder, which in CI is the repository's root."""
    path, here = Path(file).resolve(), Path.cwd().resolve()
    if not path.is_relative_to(here):
        return path.as_uri()
    return quote(path.relative_to(here).as_posix(), errors="surrogateescape")
