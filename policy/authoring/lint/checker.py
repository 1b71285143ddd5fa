"""Run every lint on a policy. A lint takes a `CheckedPolicy`, and yields findings."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date

from ...engine.errors import Diagnostic, InputError
from .checked import CheckedPolicy
from .dead_rules import dead_rules
from .files import (
    behind_builtin_rules,
    bypassed_table,
    due_reviews,
    missing_defaults,
    missing_variants,
    schema_errors,
    unknown_disables,
)
from .findings import Finding
from .ineffective_options import misplaced_options, overridden_options, wrong_provider_options
from .odd_values import odd_values, unscoped_drivers
from .ranking import idle_sort_keys, text_orders

_LINTS = (
    schema_errors,
    dead_rules,
    idle_sort_keys,
    text_orders,
    wrong_provider_options,
    misplaced_options,
    overridden_options,
    odd_values,
    unscoped_drivers,
    unknown_disables,
    missing_defaults,
    behind_builtin_rules,
    bypassed_table,
    due_reviews,
    missing_variants,
)


def check(sources: Sequence[str], today: date) -> list[Finding]:
    """Return all that is wrong with the policy that these sources make together, by file and line."""
    try:
        policy = CheckedPolicy(sources, today)
        findings = [finding for lint in _LINTS for finding in lint(policy)]
    except InputError as error:
        return [Finding("invalid", diagnostic) for diagnostic in error.diagnostics]
    return sorted(findings, key=lambda each: _place(each.diagnostic))


def _place(at: Diagnostic) -> tuple[str, int, int]:
    return at.file or "", at.line or 0, at.column or 0
