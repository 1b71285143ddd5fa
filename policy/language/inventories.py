"""Declare the format of a saved inventory, and read one."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from pydantic import Field

from ..engine.errors import suggest
from ..engine.facts import DEVICE_TYPES, OPERATING_SYSTEMS, VERDICTS
from ..engine.inventory import Inventory
from ..engine.kinds import ep_key, fold
from ..engine.plain import from_plain
from .documents import Node, Report, read_document
from .specs import Boolean, FormatVersion, Integer, Name, OneOf, Size, Spec, Text, TextMap, is_kind, validate

_DeviceType = Annotated[str, OneOf(*DEVICE_TYPES)]


class HostSpec(Spec):
    name: Text | None = None
    os: Annotated[str, OneOf(*OPERATING_SYSTEMS)] | None = None
    arch: Text | None = None
    cpus: Integer | None = None
    cores: Integer | None = None
    cpus_limited: Boolean | None = None
    memory: Size | None = None
    cpu_flags: list[Text] | None = None
    ort_version: Text | None = None
    ort_package: Text | None = None
    libraries: TextMap | None = None
    cache_root: Name | None = None
    labels: TextMap | None = None


class DeviceSpec(Spec):
    id: Name
    type: _DeviceType
    vendor: Text | None = None
    vendor_id: Integer | None = None
    product_id: Integer | None = None
    name: Text | None = None
    arch: Text | None = None
    capability: Text | None = None
    discrete: Boolean | None = None
    virtual: Boolean | None = None
    memory: Size | None = None
    free_memory: Size | None = None
    driver: Text | None = None
    pci: Text | None = None
    uuid: Text | None = None
    metadata: TextMap | None = None


class HardwareSpec(Spec):
    type: _DeviceType
    vendor_id: Integer | None = None
    product_id: Integer | None = None
    metadata: TextMap | None = None
    index: Integer | None = None


class EpDeviceSpec(Spec):
    ep: Name
    device: Name
    """The id of one of `devices`."""
    vendor: Text | None = None
    version: Text | None = None
    plugin: Boolean | None = None
    library: Name | None = None
    """The plugin's file."""
    ort_name: Name | None = None
    """What ONNX Runtime calls the EP, if a program registered it under another name."""
    hardware: HardwareSpec | None = None
    """How to find the entry in `get_ep_devices()`."""
    metadata: TextMap | None = None
    options: TextMap | None = None
    """How this EP addresses this device; copied into the plan."""
    verdicts: dict[str, Annotated[str, OneOf(*VERDICTS)]] | None = None
    """The EP's answer for each compatibility string."""
    choices: dict[str, Integer] | None = None
    """The index of the variant that the EP itself picked, by a hash of the model's variants."""


class PluginStatusSpec(Spec):
    ep: Name
    stage: Annotated[str, OneOf("not_found", "found", "registered", "has_device")]
    """A plugin that is only `found` did not load, and one that is only `registered` sees no hardware."""
    library: Name | None = None


class UnclaimedSpec(Spec):
    device: Name
    reason: Text
    packages: list[Name] | None = None


class ObstacleSpec(Spec):
    kind: Annotated[str, OneOf("plugin", "wheels", "driver", "library", "access")]
    """A `plugin` does not load; `wheels` clash or do not suit the card; the `driver` is absent,
    silent or too old; a `library` is missing; or the process lacks `access` to the device's file."""
    cause: Text
    ep: Name | None = None
    device: Name | None = None
    fix: Text | None = None
    """A command if there is one, else what to do."""


class InventorySpec(Spec):
    """An inventory is a machine, as `ortpolicy devices --json` saves it. What it leaves out is missing."""

    version: FormatVersion
    kind: Annotated[str, OneOf("inventory")] = "inventory"
    host: HostSpec | None = None
    devices: list[DeviceSpec] = Field(default=[])
    ep_devices: list[EpDeviceSpec] = Field(default=[])
    """One entry for each EP on each device."""
    plugins: list[PluginStatusSpec] | None = None
    """How far each plugin of the catalog got."""
    unclaimed: list[UnclaimedSpec] | None = None
    """Hardware that no EP drives."""
    problems: list[Text] | None = None
    """What discovery could not find out, and why."""
    obstacles: list[ObstacleSpec] | None = None
    """What keeps an installed EP from the hardware that it is for."""


def read_inventory(path: Path) -> Inventory:
    report = Report()
    inventory = parse_inventory(read_document(path, report).root)
    report.raise_any()
    assert inventory is not None
    return inventory


def parse_inventory(node: Node) -> Inventory | None:
    """Read an inventory at any place of a document. If it has mistakes, report them and return None."""
    if not is_kind(node, "inventory", "an inventory") or (spec := validate(InventorySpec, node)) is None:
        return None
    _check_references(spec, node)
    data = spec.model_dump(exclude_none=True, exclude={"version", "kind"})
    return from_plain(Inventory, data) if node.flawless else None


def _check_references(spec: InventorySpec, node: Node) -> None:
    ids: dict[str, str] = {}
    for index, device in enumerate(spec.devices):
        if fold(device.id) in ids:
            node.at("devices").at(index).at("id").fail(f"two devices have the id `{device.id}`")
        ids[fold(device.id)] = device.id
    pairs = set()
    for index, entry in enumerate(spec.ep_devices):
        place, pair = node.at("ep_devices").at(index), (ep_key(entry.ep), fold(entry.device))
        if pair[1] not in ids:
            help = suggest(entry.device, ids.values())
            place.at("device").fail(f"no device has the id `{entry.device}`", help)
        elif pair in pairs:
            place.fail(f"`{entry.ep}` is listed twice on `{entry.device}`")
        entry.device = ids.get(pair[1], entry.device)
        pairs.add(pair)
