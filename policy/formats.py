"""`python -m ortpolicy.formats` makes the published JSON Schemas from the types, and writes them."""

from __future__ import annotations

import json
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from pydantic import TypeAdapter

from .api.device_check import DeviceCheck
from .audit.inputs import StoredInput
from .audit.pruning import Pruning
from .audit.records import Record
from .audit.replay import Replay
from .audit.status import FleetStatus
from .audit.verification import Verification
from .authoring.lint.findings import SavedCheck
from .authoring.testing.results import Results
from .authoring.testing.spec import SuiteSpec
from .engine.immutable import immutable
from .engine.plan import CandidateId, Plan
from .engine.standings import Standing
from .engine.trace import Step
from .fleet.diff.changes import Diff
from .fleet.report import FleetReport
from .language.inventories import InventorySpec
from .language.policy_spec import PolicySpec
from .language.sources import packaged
from .language.when_schema import definitions, reference
from .models.manifests import ManifestSpec
from .tuning.report import Merged, ProgramTuning, Tuning


@immutable
class SavedPlan(Plan):
    """A plan holds all that a program needs to build and check the sessions."""

    _: KW_ONLY
    id: str = field()


@immutable
class ExportedPlan(SavedPlan):
    """`ortpolicy export --format json` prints this, and `ortpolicy exec` hands it to its program."""

    _: KW_ONLY
    version: Literal[1]
    kind: Literal["plan"]
    decision_id: str
    fallbacks: list[SavedPlan]


@dataclass
class SavedDecision:
    """`ortpolicy decide --json` prints this."""

    version: Literal[1]
    kind: Literal["decision"]
    id: str
    policy_digest: str
    plan: SavedPlan | None
    fallbacks: list[SavedPlan]
    candidates: list[Standing]
    warnings: list[str]
    trace: list[Step]


@immutable
class SavedAttempt(CandidateId):
    """This is what came of one plan."""

    plan_id: str
    outcome: Literal["applied", "failed", "skipped"]
    error: str | None
    providers: list[str]
    nodes: dict[str, int]
    cpu_operators: dict[str, int]
    seconds: float
    notes: list[str]
    unchecked: str | None = None


@dataclass
class SavedApplied:
    """`ortpolicy apply --json` prints this."""

    version: Literal[1]
    kind: Literal["applied"]
    decision_id: str
    plan: SavedPlan | None
    degraded: bool
    attempts: list[SavedAttempt]
    warnings: list[str]


FORMATS: dict[str, Any] = {
    "policy": PolicySpec,
    "inventory": InventorySpec,
    "device-check": DeviceCheck,
    "model": ManifestSpec,
    "decision": SavedDecision,
    "applied": SavedApplied,
    "tuning": Tuning,
    "program-tuning": ProgramTuning,
    "merged": Merged,
    "check": SavedCheck,
    "test": SuiteSpec,
    "test-results": Results,
    "diff": Diff,
    "report": FleetReport,
    "audit": Record,
    "audit-input": StoredInput,
    "audit-verification": Verification,
    "audit-status": FleetStatus,
    "audit-pruning": Pruning,
    "audit-replay": Replay,
    "plan": ExportedPlan,
}
"""Each `kind` of file has one of these types."""


def generate(kind: str) -> str:
    """Return the text of `schemas/<kind>.schema.json`."""
    schema = TypeAdapter(FORMATS[kind]).json_schema()
    tidied = _tidied(schema)
    if "x-defined" in json.dumps(schema):
        tidied["$defs"] |= definitions()
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": f"ortpolicy {kind}"}
    return json.dumps(head | tidied, indent=1) + "\n"


def _tidied(schema: Any) -> Any:
    """Drop the titles that pydantic makes of field names, and resolve `specs.defined`."""
    if isinstance(schema, list):
        return [_tidied(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    defined = reference(schema["x-defined"]) if "x-defined" in schema else {}
    noise = {"x-defined", "title"} if isinstance(schema.get("title"), str) else {"x-defined"}
    return defined | {key: _tidied(value) for key, value in schema.items() if key not in noise}


if __name__ == "__main__":
    for name in FORMATS:
        (packaged("schemas") / f"{name}.schema.json").write_text(
            generate(name), encoding="utf-8", newline="\n"
        )
