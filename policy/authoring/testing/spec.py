"""Declare the format of a `*.test.yaml` file."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import ConfigDict, Field, PlainValidator

from ...language.inventories import InventorySpec
from ...language.policy_spec import PlanOptionsSpec
from ...language.specs import (
    AnchoredSpec,
    Boolean,
    FormatVersion,
    Integer,
    Name,
    OneOf,
    Several,
    Spec,
    Text,
    defined,
    found,
    mistake,
    short_for,
)
from ...models.manifests import ManifestSpec


class InlineInventory(InventorySpec):
    """An inventory describes a machine. A field left out is a missing fact."""

    version: FormatVersion = 1


class InlineModel(ManifestSpec):
    """A manifest lists a model's variants. A file with a `sha256` need not exist."""

    version: FormatVersion = 1


def _path_or_map(value: Any) -> Any:
    """A map is read later, by the parser of its own format."""
    if isinstance(value, dict) or (isinstance(value, str) and value.strip()):
        return value
    raise mistake(f"expected a path or a map, found {found(value)}")


class CandidateSpec(Spec):
    ep: Name | None = None
    device: Name | None = None
    """An id or a type."""
    variant: Name | None = None
    backend: Name | None = None


class DenialSpec(CandidateSpec):
    """The rule denies every candidate that the other keys describe; with none of them, at least one."""

    rule: Name


_Denial = Annotated[DenialSpec, short_for(DenialSpec, "rule")]


class ExpectSpec(PlanOptionsSpec, CandidateSpec):
    """All these keys must hold of the decision. An option that is `null` must not be set."""

    model_config = ConfigDict(json_schema_extra={"minProperties": 1})

    eligible: Boolean | None = None
    """False: no candidate is left."""
    denied: Several[_Denial] = Field(default=[])
    not_: Several[ExpectSpec] = Field(default=[], alias="not")
    """Expectations that must not hold. Each fails the case only if all its keys hold."""


class AskedProviderSpec(Spec):
    name: Name
    options: dict[str, Any] | None = None
    devices: Several[Name] = Field(default=[])
    """The ids of the devices that the program gave `add_provider_for_devices`."""


class CallerSpec(Spec):
    """A caller is a program under `ortpolicy run`, with what it asks ONNX Runtime for."""

    package: Name | None = None
    providers: Several[Annotated[AskedProviderSpec, short_for(AskedProviderSpec, "name")]] = Field(default=[])
    session: Annotated[dict[str, Any] | None, defined("Session")] = None
    config: dict[str, Text] | None = None


class CaseSpec(Spec):
    name: Name
    inventory: Annotated[Any, PlainValidator(_path_or_map, json_schema_input_type=str | InlineInventory)]
    """What `ortpolicy devices --json` saved, a folder of such files, or the same inline."""
    model: Annotated[Any, PlainValidator(_path_or_map, json_schema_input_type=str | InlineModel)]
    """The path of any model, or a manifest inline."""
    context: dict[str, Text | None] | None = None
    ep: Several[Name] = Field(default=[])
    """The caller's pin, like `device`, `variant` and `backend`. What should win goes under `expect`."""
    device: Several[Name] = Field(default=[])
    variant: Several[Name] = Field(default=[])
    backend: Name | None = None
    worker: Integer | None = None
    workers: Integer | None = None
    caller: CallerSpec | None = None
    expect: ExpectSpec


class SuiteSpec(AnchoredSpec):
    """A test file holds the tests of an ortpolicy policy. Paths are relative to this file."""

    version: FormatVersion
    kind: Annotated[str, OneOf("test")] = "test"
    description: Text | None = None
    policy: Several[Name]
    """A rule file, a folder or a `builtin:` policy; or several, the earlier winning."""
    cases: list[CaseSpec] = Field(min_length=1)
