"""The `ORTPOLICY_*` variables give defaults to the command and the library alike."""

from __future__ import annotations

import os
import platform
import sys
from collections.abc import Iterable
from pathlib import Path

from ..engine.errors import bad_input

SUMMARY_VARIABLE = "ORTPOLICY_SUMMARY"
"""`run --summary` sets this to the folder in which each process leaves its figures."""


def variable(name: str) -> str | None:
    """Return a variable's value. An empty one, as deployment templates often leave, counts as unset."""
    return os.environ.get(name, "").strip() or None


def host_name() -> str:
    return variable("ORTPOLICY_HOST_NAME") or platform.node()


def service() -> str:
    """Return the name that tells this program's records from those of others on its host."""
    program = Path(next(iter(getattr(sys, "argv", ())), ""))
    name = program.parent.name if program.stem == "__main__" else program.stem
    return variable("ORTPOLICY_SERVICE") or ("python" if name[:1] in ("", "-") else name)


def pairs(name: str) -> dict[str, str]:
    """Read a variable of the form `key=value,key=value`."""
    return split_pairs(filter(str.strip, (variable(name) or "").split(",")), name)


def split_pairs(items: Iterable[str], origin: str) -> dict[str, str]:
    found = {}
    for item in items:
        key, equals, value = map(str.strip, item.partition("="))
        if not key or not equals:
            raise bad_input(f"`{origin}` takes KEY=VALUE, not `{item.strip()}`")
        found[key] = value
    return found
