"""`ORTPOLICY_TRUST` names the file of the keys that may sign a policy."""

from __future__ import annotations

import os
from pathlib import Path

from ..engine.errors import bad_input
from ..storage.files import expand_home

TRUST = "ORTPOLICY_TRUST"


def trust_file() -> Path | None:
    """Unlike other variables, it may not be empty: a template's slip must not switch checking off."""
    if (name := os.environ.get(TRUST)) is None:
        return None
    if not name.strip():
        raise bad_input(f"`{TRUST}` is set, but empty", "name a file of public keys, or unset it")
    return expand_home(name.strip(), TRUST).absolute()
