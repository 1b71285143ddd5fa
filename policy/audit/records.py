"""A log holds records of format 1. Every later release reads them, so a new field needs a default."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, field
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from ..engine.immutable import immutable
from ..engine.plan import CandidateId
from ..engine.policy import Policy
from ..engine.release import VERSION
from ..engine.request import Request
from ..sessions.usage import Usage
from ..storage.environment import host_name, service

NoticeName = Literal["run", "refused", "policy_failed", "policy_reloaded", "ungoverned"]
EventName = Literal["decision", "attempt", "applied", "failed", "moved", "unchecked", "usage", NoticeName]

_TEXT = 1000  # A record keeps so many characters of an error or a note.
MARK_DIGITS = 8

_marks: dict[int, str] = {}


@immutable
class InputHashes:
    """Each stored input goes by its SHA-256, which is also its name in `inputs/`."""

    policy: str
    inventory: str
    model: str


@immutable
class PassedOver:
    """`rule` removed this EP on this device, or else ranked it behind the winner."""

    ep: str
    device: str
    rule: str
    removed: bool


@immutable
class Setback(CandidateId):
    """A setback is a plan that gave no session, or that a session left."""

    plan_id: str
    outcome: str
    error: str | None
    providers: tuple[str, ...] = ()
    nodes: Mapping[str, int] = field(default_factory=dict)


@immutable
class Mismatch:
    """A mismatch is what a guard saw. It never holds a tensor."""

    call: int | None = None  # Calls count from 1.
    output: str | None = None
    error: float | None = None  # It is relative to the reference's answer.
    tolerance: float | None = None
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # Each goes by its input's name.
    served: int | None = None  # So many answers went out since the last one that was checked.


@immutable
class Event:
    """An event is a step in a session's life, or a notice about a process.

    Each step names its host, model and plan, so that it can be read alone. A notice has an empty
    `decision_id` and an empty `model`.
    """

    _: KW_ONLY
    version: Literal[1]
    kind: Literal["audit"]
    event: EventName
    time: str
    host: str
    service: str | None = None  # It is `ORTPOLICY_SERVICE`, or else the program's name.
    pid: int
    run: str  # The records of one `apply` share it.
    ortpolicy_version: str
    ort_version: str | None = None
    decision_id: str
    policy_digest: str
    revision: str | None = None  # Only a bundle has one.
    model: str
    request: Request = field(default_factory=Request)
    rules: tuple[str, ...] = ()
    # These name the plan that won, is about to be built, or is in use.
    plan_id: str | None = None
    ep: str | None = None
    device: str | None = None
    variant: str | None = None
    backend: str | None = None
    model_sha256: str | None = None
    model_digest: str | None = None
    # Under a `models` rule, these name the plan's file, and the one that the program opened.
    file: str | None = None
    asked_file: str | None = None
    asked_sha256: str | None = None
    # These belong to a `decision`.
    passed_over: tuple[PassedOver, ...] = ()
    problems: tuple[str, ...] = ()
    inputs: InputHashes | None = None
    decided_only: bool = False  # No record follows one from `decide`, `exec` or `export`.
    # These belong to the later steps.
    setbacks: tuple[Setback, ...] = ()
    degraded: bool | None = None
    providers: tuple[str, ...] = ()
    nodes: Mapping[str, int] = field(default_factory=dict)
    seconds: float | None = None
    notes: tuple[str, ...] = ()
    error: str | None = None
    warnings: tuple[str, ...] = ()  # They say why the session is not where it should be.
    evidence: Mismatch | None = None
    usage: Usage | None = None
    cpu_operators: Mapping[str, int] = field(default_factory=dict)
    unchecked: str | None = None  # It says why the session's guard compares nothing.

    @property
    def policy_name(self) -> str:
        return self.revision or self.policy_digest

    @property
    def package(self) -> str | None:
        """Return the package that built the session, in a governed program."""
        return self.request.caller.package if self.request.caller else None


@immutable
class Record(Event):
    """One line of an audit log is an event with its link in the hash chain.

    A start writes a `decision`, an `attempt` for each plan that it tries, and then `applied` or `failed`.
    Its session may later add attempts, `moved`, `failed` or `unchecked`. All those share one `run`. A `usage`
    record has the calls of up to an hour, under a `run` of its own. It has an `error` if its process ended
    without exiting, and is `degraded` if that was no ordinary stop. The events `run`, `refused`,
    `policy_failed`, `policy_reloaded` and `ungoverned` are about a process, and have an empty `decision_id`.

    A key with nothing to say is left out, and times are UTC. `request` has the context, the pins, the worker
    and a governed program's wishes. `rules` are those that removed or outranked a candidate, or gave the
    winner its backend or an option. `plan_id`, `ep`, `device`, `variant` and `backend` name the plan that is
    tried or in use, and otherwise the winner's. A `decision` names its stored `inputs`, up to five EPs or
    devices that were `passed_over`, and up to ten `problems` of discovery; with `decided_only`, no session
    was asked for. `setbacks` are the plans that failed so far, and one that a session left comes last.
    `providers`, `nodes` and `seconds` are the session's EPs, the nodes that each took, and the time to build
    it. `degraded` says that there was a winner and it is not in use, and `evidence` is what a guard saw.

    `hash` is the SHA-256 of the line's bytes before `,"hash"`, and `prev` is that of the record before.
    `mac` is the HMAC-SHA-256 of the hex digits of `hash`. `signature` is, in hex, the Ed25519 signature of
    `ortpolicy audit 1 ` followed by those digits, and `key` is the first 16 hex digits of the SHA-256 of the
    public key in DER. `HEAD.json` and `checkpoint.json` are each one line with the same ending, whose `prev`
    is the last record that was synced, or pruned.

    A writer also notes what it found. `torn_bytes` is the length of an unfinished line that it cut off.
    `hmac_checked` marks the first Ed25519 record of a log that began with HMAC, whose writer had the secret.
    `head_missing` says that there was no signed head, so records may have been cut. `new_key` marks the
    first record after a key rotation, and `former_head` is the head that the old key had signed.
    """

    _: KW_ONLY
    torn_bytes: int = 0
    hmac_checked: bool = False
    head_missing: bool = False
    new_key: bool = False
    former_head: str | None = None
    seq: int
    prev: str | None
    hash: str
    mac: str | None = None
    key: str | None = None
    signature: str | None = None


def new_event(
    name: EventName,
    policy: Policy | None,
    host: str | None,
    run: str,
    decision_id: str,
    model: str,
    **details: Any,
) -> Event:
    """Return what has just happened in this process."""
    return Event(
        version=1,
        kind="audit",
        event=name,
        time=now(),
        host=host or host_name(),
        service=service(),
        pid=os.getpid(),
        run=run,
        ortpolicy_version=VERSION,
        decision_id=decision_id,
        policy_digest=policy.digest if policy else "",
        revision=policy.revision if policy else None,
        model=model,
        **details,
    )


def process_mark() -> str:
    """Return how the `run` of this process's starts, and the names of its live files, begin.

    Its id would not do, since the containers that share a folder often have the same one.
    """
    return _marks.setdefault(os.getpid(), os.urandom(MARK_DIGITS // 2).hex())


def shortened(text: str) -> str:
    """Drop the middle of a long text, since ORT's errors begin with a place and end with the cause."""
    return text if len(text) <= _TEXT else f"{text[: _TEXT // 2]} ... {text[-_TEXT // 2 :]}"


def timestamp(moment: datetime) -> str:
    """Write a time at a fixed length, so that text order is time order."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def now() -> str:
    return timestamp(datetime.now(UTC))


def ago(span: timedelta, time: str | None = None) -> str:
    """Return the timestamp of so long before a time, or before now."""
    return timestamp((datetime.fromisoformat(time) if time else datetime.now(UTC)) - span)


def when(time: str) -> str:
    """Show a timestamp to the second."""
    return time[:19].replace("T", " ")
