"""What all exports of a plan share, and the two formats that are ortpolicy's own: `json` and `env`."""

from __future__ import annotations

import json
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING, fields
from typing import Any, NamedTuple

from ..engine.errors import bad_input
from ..engine.plan import Plan
from ..engine.policy import Decision
from ..engine.settings import Key

_NO_SETTINGS = ("model_digest", "folders", "cache_dir")  # fields of a plan that no rule sets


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
    """One format. `write` warns of what the format cannot express, or raises InputError.

    `revise` may decide again first, if the tool's own file has a say.
    """

    summary: str
    write: Callable[[Decision, Plan], Export]
    revise: Callable[[Decision], Decision] = lambda decision: decision


def settings_of(plan: Plan) -> dict[Key, Any]:
    """All that a plan sets beside its providers, such as `("session", "logid")` or `("probe",)`.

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
    """The warnings for what a format left."""
    names = dict.fromkeys(key[0] if key[0] in ("env", "hints") else ".".join(key) for key in keys)
    advice = {"env": "; start it with `ortpolicy exec`"}
    return [f"{tool} cannot express `{name}`{advice.get(name, '')}" for name in names]


def as_json(decision: Decision, plan: Plan) -> Export:
    """The winner's plan, whole, with the plans to try if it fails."""
    fallbacks = [each.to_dict() for each in decision.fallbacks]
    document = {
        "version": 1,
        "kind": "plan",
        "decision_id": decision.id,
        **plan.to_dict(),
        "fallbacks": fallbacks,
    }
    return Export(json.dumps(document, indent=2) + "\n")


def as_env(decision: Decision, plan: Plan) -> Export:
    """The plan's `env`, for a POSIX shell to source."""
    lines = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables(plan).items())
    addresses = {name for entry in decision.inventory.ep_devices for name in entry.options}
    has = {
        "provider_options": any(provider.options.keys() - addresses for provider in plan.providers),
        "with_devices": len(plan.providers[0].devices) > 1,
        "with_providers": len(plan.providers) > 1,
    }
    left = [name for name in has if has[name]]
    left += dict.fromkeys(key[0] for key in settings_of(plan) if key[0] != "env")
    rest = f", or set its {', '.join(f'`{name}`' for name in left)}" if left else ""
    warning = f"variables cannot select {plan}{rest}; `--format json` has the whole plan"
    return Export(lines, (warning,))


def variables(plan: Plan) -> dict[str, str]:
    for name, value in plan.env.items():
        if "\0" in value:
            raise bad_input(f"the value of `{name}` holds a NUL character, which no variable can")
    return dict(plan.env)
