"""A governed program starts in this environment."""

from __future__ import annotations

import os
from collections.abc import Sequence

from ..engine.policy import Policy, ruleset_of
from .interpreters import expands_pythonpath
from .run_settings import RunSettings


def governed_environment(settings: RunSettings, command: Sequence[str]) -> dict[str, str]:
    """Return this process's variables, the `env` of the rules, and those that govern each Python."""
    env = dict(os.environ)
    if _sets_env(settings.policy):  # else there is no need to look at the machine, or to have ONNX Runtime
        from .plan_environment import variables_for_any_model

        env |= variables_for_any_model(settings)
    governing = settings.variables(env)
    # A script's `${PYTHONPATH:-src}` must find the variable as empty as it was. The `.pth` file then governs.
    if not env.get("PYTHONPATH") and expands_pythonpath(command):
        governing.pop("PYTHONPATH", None)
    return env | governing


def _sets_env(policy: Policy) -> bool:
    rows = (row for rule in ruleset_of(policy).options for row in (rule.settings, *rule.row_settings))
    return any(setting.key[0] == "env" for row in rows for setting in row)
