"""A governed program starts in this environment."""

from __future__ import annotations

import os

from ..engine.policy import Policy, ruleset_of
from .run_settings import RunSettings


def governed_environment(settings: RunSettings) -> dict[str, str]:
    """Return this process's variables, the `env` of the rules, and those that govern each Python."""
    env = dict(os.environ)
    if _sets_env(settings.policy):  # else there is no need to look at the machine, or to have ONNX Runtime
        from .plan_environment import variables_for_any_model

        env |= variables_for_any_model(settings)
    return env | settings.variables(env)


def _sets_env(policy: Policy) -> bool:
    rows = (row for rule in ruleset_of(policy).options for row in (rule.settings, *rule.row_settings))
    return any(setting.key[0] == "env" for row in rows for setting in row)
