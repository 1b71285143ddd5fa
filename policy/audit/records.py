"""Format 1 of the log's records. Every later release reads it: a new field needs a default."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, field
from datetime import UTC, datetime
from typing import Literal

from ..engine.immutable import immutable
from ..engine.plan import CandidateId
from ..engine.request import Request
from ..sessions.usage import Usage

EventName = Literal["decision", "attempt", "applied", "failed", "moved", "usage"]


@immutable
class InputHashes:
    """The SHA-256 of each stored input, which is also its name in `inputs/`."""

    policy: str
    inventory: str
    model: str


@immutable
class PassedOver:
    """An EP on a device that `rule` removed, or else ranked behind the winner."""

    ep: str
    device: str
    rule: str
    removed: bool


@immutable
class Setback(CandidateId):
    """A plan that gave no session."""

    plan_id: str
    outcome: str
    error: str | None
    providers: tuple[str, ...] = ()
    nodes: Mapping[str, int] = field(default_factory=dict)


@immutable
class Mismatch:
    """What a guard saw. Never the tensors."""

    call: int | None = None  # which call of `run`, from 1, while the guard still compared
    output: str | None = None
    error: float | None = None  # relative to the reference's answer
    tolerance: float | None = None
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # of the inputs


@immutable
class Event:
    """One step of one `apply`. Each names its host, model and plan, so that it can be read alone."""

    _: KW_ONLY
    version: Literal[1]
    kind: Literal["audit"]
    event: EventName
    time: str
    host: str
    pid: int
    run: str  # shared by the records of one `apply`
    ortpolicy_version: str
    ort_version: str | None = None
    decision_id: str
    policy_digest: str
    revision: str | None = None  # of the policy's bundle
    model: str
    request: Request = field(default_factory=Request)
    rules: tuple[str, ...] = ()
    # The plan that won, is about to be built, or was applied.
    plan_id: str | None = None
    ep: str | None = None
    device: str | None = None
    variant: str | None = None
    backend: str | None = None
    model_sha256: str | None = None
    model_digest: str | None = None
    # Of a `decision`.
    passed_over: tuple[PassedOver, ...] = ()
    problems: tuple[str, ...] = ()
    inputs: InputHashes | None = None
    decided_only: bool = False  # from `decide`, `exec` or `export`: no other record follows
    # Of the others.
    setbacks: tuple[Setback, ...] = ()
    degraded: bool | None = None
    providers: tuple[str, ...] = ()
    nodes: Mapping[str, int] = field(default_factory=dict)
    seconds: float | None = None
    notes: tuple[str, ...] = ()
    error: str | None = None
    warnings: tuple[str, ...] = ()  # why the session is not where it should be
    evidence: Mismatch | None = None  # of a guard's `moved` or `failed`
    usage: Usage | None = None  # of a `usage` record, whose `run` is its own


@immutable
class Record(Event):
    """One line of an audit log: an event, and its link in the hash chain."""

    _: KW_ONLY
    torn_bytes: int = 0  # of an unfinished line that was cut off to write this one
    hmac_checked: bool = False  # the first Ed25519 record of a log begun with HMAC: its writer had the secret
    head_missing: bool = False  # its writer found no signed head, so records may have been cut before it
    new_key: bool = False  # its writer took the record before it, and the head, for another key's
    seq: int
    prev: str | None
    hash: str
    mac: str | None = None
    key: str | None = None  # the id of the Ed25519 key that made `signature`
    signature: str | None = None


def timestamp(moment: datetime) -> str:
    """Of one length, so that text order is time order."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
