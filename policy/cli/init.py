"""`ortpolicy init` starts a policy, with tests that pass."""

from __future__ import annotations

from pathlib import Path

import click

from ..api.inventories import discover
from ..authoring.starter import CPU_ONLY, create, starter_files, starter_policy
from ..engine.errors import Diagnostic, InputError
from ..engine.inventory import Inventory
from ..engine.policy import Policy
from ..engine.text import printable
from ..language.sources import trust_file
from ..ort.library import require
from .flags import PATH
from .output import note, show, warn


@click.command("init")
@click.argument("folder", type=PATH, default=".")
def command(folder: Path) -> None:
    """Start a policy in FOLDER, with this machine's inventory and tests that pass.

    It overwrites nothing.

    \b
    Example:
      ortpolicy init policy
    """
    policy = starter_policy()
    inventory = _machine(policy)
    files = starter_files(policy, inventory)
    create(folder, files)
    show([printable(f"wrote {folder / name}") for name in files])
    warn(inventory.problems)
    note("\nhelp: edit site.yaml; then, in its folder, run `ortpolicy check site.yaml` and `ortpolicy test`")


def _machine(policy: Policy) -> Inventory:
    if trust_file() is not None:  # To list the machine would load plugins that no signed policy named.
        return _made_up(Diagnostic("`ORTPOLICY_TRUST` is set", "unset it while you write a policy"))
    try:
        require()
    except InputError as error:
        return _made_up(*error.diagnostics)
    return discover(policy)


def _made_up(why: Diagnostic) -> Inventory:
    note(Diagnostic(f"{why.message}, so the inventory is of a made-up machine", why.help).render("warning"))
    return CPU_ONLY
