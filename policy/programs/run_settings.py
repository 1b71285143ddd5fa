"""The settings under which a program runs, and the variables that carry them to its Python children."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..api.policies import PolicySource, as_policy, load_policy, sources_of
from ..engine.errors import bad_input
from ..engine.inventory import Inventory
from ..engine.model import Model, ModelFile, Variant
from ..engine.policy import Decision, Policy, evaluation_of
from ..engine.request import ContextValues
from ..engine.rules import BUILTIN
from ..storage.environment import variable
from ..storage.files import StrPath, as_name, expand_home
from .hook.sitecustomize import FOLDER, VARIABLE

NO_MODEL = Model("any model", (Variant("default", (ModelFile(""),)),))
"""Stands in where a program chooses its model itself: every fact about it is missing."""

_NAMING_FILES = ("ORTPOLICY_TRUST", "ORTPOLICY_CACHE", "ORTPOLICY_AUDIT_KEY_FILE")


@dataclass(frozen=True)
class RunSettings:
    """Checked, and with no relative path, since a program may change its working directory."""

    policy: Policy
    context: ContextValues
    worker: int | None
    workers: int | None
    audit: str | None
    audit_best_effort: bool
    explain: bool

    def decide(self, inventory: Inventory, model: Model, caller: Mapping[str, Any] | None = None) -> Decision:
        return self.policy.decide(
            inventory, model, context=self.context, worker=self.worker, workers=self.workers, caller=caller
        )

    def check_audit_folder(self) -> None:
        """Raises AuditError now, not from deep in a library that may swallow it."""
        if self.audit is not None and not self.audit_best_effort:
            from ..audit.writer import check_folder

            check_folder(Path(self.audit))

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """What to add to an environment, for each Python that starts in it to be governed."""
        if (sources := sources_of(self.policy)) is None:
            help = "pass its files, or what `load_policy` returned in this process"
            raise bad_input("worker processes could not load this policy, whose files are not known", help)
        for source in sources:
            if not source.startswith(BUILTIN) and not Path(source).is_dir() and not Path(source).is_file():
                raise bad_input(
                    f"`{source}` is not a file that each process can read", "save the policy first"
                )
        listed = environment.get("PYTHONPATH")
        others = [entry for entry in listed.split(os.pathsep) if entry != FOLDER] if listed else []
        variables = {
            VARIABLE: json.dumps(vars(self) | {"policy": sources}),
            "PYTHONPATH": os.pathsep.join([FOLDER, *others]),
            # These two are for a program that calls `create_session` itself.
            "ORTPOLICY_POLICY": os.pathsep.join(sources),
        }
        for name in _NAMING_FILES:
            if path := environment.get(name, "").strip():
                variables[name] = str(expand_home(path, name).absolute())
        return variables | ({"ORTPOLICY_AUDIT": self.audit} if self.audit else {})


def read_settings(
    policy: PolicySource = None,
    *,
    context: ContextValues | None = None,
    worker: int | None = None,
    workers: int | None = None,
    audit: StrPath | None = None,
    audit_best_effort: bool = False,
    explain: bool = False,
) -> RunSettings:
    """Raises InputError now, for whatever would otherwise fail at the program's first session."""
    policy = as_policy(policy)
    trial = policy.decide(Inventory(), NO_MODEL, context=context, worker=worker, workers=workers)
    context = evaluation_of(trial).request.context
    folder = audit or variable("ORTPOLICY_AUDIT")
    folder = str(expand_home(as_name("audit", folder), "audit").absolute()) if folder else None
    return RunSettings(policy, dict(context), worker, workers, folder, audit_best_effort, explain)


def inherited_settings(text: str) -> RunSettings:
    """From the variable. The policy is loaded as any other is, so `ORTPOLICY_TRUST` holds here too."""
    try:
        given = json.loads(text)
        return read_settings(load_policy(*given.pop("policy")), **given)
    except (ValueError, AttributeError, KeyError, TypeError):
        help = "only `ortpolicy run` and `install` set it; use one release of ortpolicy for all processes"
        raise bad_input(f"`{VARIABLE}` cannot be read", help) from None
