"""A notice is a record about a process, and belongs to no decision."""

from __future__ import annotations

import os
from datetime import UTC, datetime
from pathlib import Path

from ..engine.policy import Policy
from ..engine.release import VERSION
from ..storage.environment import host_name, service
from .errors import AuditError
from .events import WARNING, report
from .records import Event, NoticeName, shortened, timestamp
from .writer import record


def record_notice(
    folder: Path,
    event: NoticeName,
    policy: Policy,
    message: str | None = None,
    model: str = "",
    *,
    best_effort: bool = False,
) -> None:
    """Record what happened to this process under the policy in force. Raises AuditError, or else warns."""
    notice = Event(
        version=1,
        kind="audit",
        event=event,
        time=timestamp(datetime.now(UTC)),
        host=host_name(),
        service=service(),
        pid=os.getpid(),
        run=os.urandom(8).hex(),
        ortpolicy_version=VERSION,
        decision_id="",
        policy_digest=policy.digest,
        revision=policy.revision,
        model=model,
        error=message and shortened(message),
    )
    try:
        record(folder, notice)
    except AuditError as error:
        if not best_effort:
            raise
        message = f"the audit record is not in `{folder}`: {error.reason}"
        report("audit_failed", WARNING, folder=str(folder), error=error.reason, message=message)
