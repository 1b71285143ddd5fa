"""`install`, `run` and `exec` put a program that builds its own sessions under a policy."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # The launcher must not wait for these.
    from contextlib import AbstractContextManager

    from ..api.policies import PolicySource
    from ..engine.request import ContextValues
    from ..storage.files import StrPath


def install(
    policy: PolicySource = None,
    *,
    audit: StrPath | None = None,
    audit_best_effort: bool = False,
    context: ContextValues | None = None,
    worker: int | None = None,
    workers: int | None = None,
    reload: float | None = None,
) -> AbstractContextManager[object]:
    """From now on, decide, verify and audit each `InferenceSession` of this process and its Python children.

    Args:
        policy: Rule files, folders, bundles or `builtin:` names, or what `load_policy` returned. By default
            `ORTPOLICY_POLICY`, else `builtin:default`.
        audit: A folder to record each session in. By default `ORTPOLICY_AUDIT`.
        audit_best_effort: Carry on with a warning if a record cannot be written.
        context: Values for the context keys that the policy declares.
        worker: This worker's number, from 0, which spreads workers over equal devices.
        workers: How many workers share the CPUs. Without `worker`, each takes the lowest free number.
        reload: Read the policy again every so many seconds, and move each live session whose plan changes.

    Returns:
        A context manager that undoes it. The policy is in force whether or not you enter it.

    Raises:
        InputError: The policy or an argument is wrong, or ONNX Runtime is not installed.
        AuditError: The audit folder takes no writes.
    """
    from .installation import put_in_force
    from .run_settings import read_settings

    return put_in_force(
        read_settings(
            policy,
            context=context,
            worker=worker,
            workers=workers,
            reload=reload,
            audit=audit,
            audit_best_effort=audit_best_effort,
        )
    )
