"""This lists what `check` can say, and the JSON that it prints."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ...engine.errors import Diagnostic

Level = Literal["error", "warning", "note"]


class Lint(NamedTuple):
    level: Level
    summary: str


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
    """This is one error, warning or note. Lines and columns count from 1."""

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
    """This is what `ortpolicy check --json` prints."""

    version: Literal[1]
    kind: Literal["check"]
    findings: list[SavedFinding]
