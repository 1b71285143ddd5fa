"""This module writes a plan's `env` for a POSIX shell to source."""

from __future__ import annotations

import re
import shlex
from pathlib import Path

from ..engine.errors import bad_input
from ..engine.plan import Plan
from ..engine.policy import Decision
from .plans import Export, old_text, settings_of

_BEGIN, _END = "# Each `ortpolicy export` writes these lines again.", "# End of ortpolicy's lines."
_BLOCK = re.compile(f"^{re.escape(_BEGIN)}.*^{re.escape(_END)}", re.MULTILINE | re.DOTALL)


def as_env(decision: Decision, plan: Plan, path: Path | None) -> Export:
    """Return `export` lines. In a file they are a block, which replaces the last export's or goes last."""
    text = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables(plan).items())
    if path is not None:  # Printed lines have no comments, which would end an unquoted `eval`.
        old, block = old_text(path), f"{_BEGIN}\n{text}{_END}"
        text, replaced = _BLOCK.subn(lambda _: block, old)
        if not replaced:
            text += f"{block}\n" if old.endswith("\n") or not old else f"\n{block}\n"
    return Export(text, (_warning(decision, plan),))


def _warning(decision: Decision, plan: Plan) -> str:
    addresses = {name for entry in decision.inventory.ep_devices for name in entry.options}
    has = {
        "provider_options": any(provider.options.keys() - addresses for provider in plan.providers),
        "with_devices": len(plan.providers[0].devices) > 1,
        "with_providers": len(plan.providers) > 1,
    }
    left = [name for name in has if has[name]]
    left += dict.fromkeys(key[0] for key in settings_of(plan) if key[0] != "env")
    rest = f", or set its {', '.join(f'`{name}`' for name in left)}" if left else ""
    return f"variables cannot select {plan}{rest}; `--format json` has the whole plan"


def variables(plan: Plan) -> dict[str, str]:
    for name, value in plan.env.items():
        if "\0" in value:
            raise bad_input(f"the value of `{name}` holds a NUL character, which no variable can")
    return dict(plan.env)
