"""This writes findings as SARIF 2.1.0, which code hosts show beside the lines of a pull request."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import starmap
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ...engine.errors import Diagnostic
from ...engine.release import VERSION
from ...engine.rules import BUILTIN
from .findings import LINTS, Finding

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"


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
