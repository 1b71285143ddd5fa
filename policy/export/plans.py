"""This module has what all exports of a plan share, and ortpolicy's own format, `json`."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any, NamedTuple

from ..engine import limits
from ..engine.errors import Diagnostic, InputError, bad_input
from ..engine.plan import Plan
from ..engine.policy import Decision
from ..engine.settings import Key
from ..models.paths import is_file
from ..storage.files import read_text
from ..storage.inputs import allow_update, refuse_input

_NO_SETTINGS = ("model_digest", "folders", "cache_dir")  # No rule sets these fields of a plan.


class Export(NamedTuple):
    text: str
    warnings: tuple[str, ...] = ()

    def encoded(self) -> bytes:
        try:
            return self.text.encode()
        except UnicodeEncodeError as error:
            line = self.text[self.text.rfind("\n", 0, error.start) + 1 :].partition("\n")[0].strip()
            help = "it holds half of a surrogate pair, or a file name that is not UTF-8"
            raise bad_input(f"`{line[:200]}` cannot be written as text", help) from None


class Exporter(NamedTuple):
    """An exporter writes one format. `write` warns of what the format cannot express, or raises InputError.

    `revise` may decide again first, if the tool's own file has a say. Both get the path that the export
    goes to, unless it is printed. What a user wrote in that file must stay.
    """

    summary: str
    write: Callable[[Decision, Plan, Path | None], Export]
    revise: Callable[[Decision, Path | None], Decision] = lambda decision, path: decision


def has_content(path: Path | None) -> bool:
    """Return whether writing here would replace something. A pipe or a terminal has nothing to lose."""
    return path is not None and is_file(path) and path.stat().st_size > 0


def old_text(path: Path | None) -> str:
    """Return the text that an export must carry into the file that it writes, which may not be an input."""
    if path is None or not has_content(path):
        return ""
    refuse_input(path)
    text = read_text(path, limits.DOCUMENT_BYTES)
    allow_update(path)
    return text


def error_at(text: str, offset: int, file: object, message: str, help: str | None = None) -> InputError:
    """Make an error that shows the line of another tool's file, and the place in it."""
    start = text.rfind("\n", 0, offset) + 1
    line, source = text.count("\n", 0, offset) + 1, text[start:].partition("\n")[0].rstrip()
    return InputError(Diagnostic(message, help, str(file), line, offset - start + 1, source))


def settings_of(plan: Plan) -> dict[Key, Any]:
    """Return all that a plan sets beside its providers, such as `("session", "logid")` or `("probe",)`.

    A format removes what it can express and warns of the rest, so no new field of a plan is lost in silence.
    """
    settings: dict[Key, Any] = {}
    for field in fields(plan):
        value = getattr(plan, field.name)
        if isinstance(value, Mapping):
            settings |= {(field.name, name): item for name, item in value.items()}
        elif field.default is not MISSING and value != field.default and field.name not in _NO_SETTINGS:
            settings[field.name,] = value
    return settings


def take_section(settings: dict[Key, Any], section: str) -> dict[str, Any]:
    """Remove a whole map, such as `config`, and return it."""
    return {key[1]: settings.pop(key) for key in list(settings) if key[0] == section}


def inexpressible(tool: str, keys: Iterable[Key]) -> list[str]:
    """Return the warnings for the settings that a format left out."""
    names = dict.fromkeys(key[0] if key[0] in ("env", "hints") else ".".join(key) for key in keys)
    advice = {"env": "; start it with `ortpolicy exec`"}
    return [f"{tool} cannot express `{name}`{advice.get(name, '')}" for name in names]


def as_json(decision: Decision, plan: Plan, path: Path | None = None) -> Export:
    """Return the winner's whole plan, with the plans to try if it fails. Keys that a user added stay."""
    fallbacks = [each.to_dict() for each in decision.fallbacks]
    document = {
        "version": 1,
        "kind": "plan",
        "decision_id": decision.id,
        **plan.to_dict(),
        "fallbacks": fallbacks,
    }
    return Export(json.dumps(_old_plan(path) | document, indent=2) + "\n")


def _old_plan(path: Path | None) -> dict[str, Any]:
    """Refuse any other file: this is the default format, so a forgotten `--format` would destroy it."""
    if not (text := old_text(path)).strip():
        return {}
    with suppress(ValueError, RecursionError):
        if isinstance(old := json.loads(text), dict) and old.get("kind") == "plan":
            return old
    help = "name its format with `--format`, or write to another file"
    raise bad_input("this file is not an exported plan, so it is left as it is", help, file=path)
