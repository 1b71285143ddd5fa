"""This module turns what ONNX Runtime lists into plain values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any

from ..engine.immutable import immutable
from ..engine.inventory import Hardware
from .library import native

_IDENTIFYING = ("pci_bus_id", "LUID", "is_virtual")

REMOTE_EP = "AzureExecutionProvider"  # Most wheels have it. It calls endpoints, and drives no device.

LIBRARIES: dict[str, str] = {}
"""`register` notes here what it loaded, by EP name. ONNX Runtime 1.24.1 leaves that out of its entries."""
ALSO_BUILT_IN: set[str] = set()
"""The wheel has EPs of its own under these names of `LIBRARIES`."""


@immutable
class ListedDevice:
    """Describes an `OrtHardwareDevice`. `handle` is the object itself; a recorded listing has none."""

    type: str  # It is `cpu`, `gpu` or `npu`.
    vendor: str = ""
    vendor_id: int = 0
    product_id: int = 0
    metadata: Mapping[str, str] = field(default_factory=dict)
    handle: Any = field(default=None, repr=False, compare=False)

    def fits(self, hardware: Hardware) -> bool:
        return (
            self.type == hardware.type
            and hardware.vendor_id in (None, self.vendor_id)
            and hardware.product_id in (None, self.product_id)
            and all(self.metadata.get(key) == value for key, value in hardware.metadata.items())
        )


@immutable
class Listed:
    """Describes an `OrtEpDevice` in the same way."""

    ep: str
    device: ListedDevice
    vendor: str = ""
    metadata: Mapping[str, str] = field(default_factory=dict)
    options: Mapping[str, str] = field(default_factory=dict)
    handle: Any = field(default=None, repr=False, compare=False)


def listed() -> list[Listed]:
    """List each EP on each of its devices."""
    return [snapshot(entry) for entry in native().get_ep_devices()]


def snapshot(entry: Any) -> Listed:
    name, metadata = entry.ep_name, dict(entry.ep_metadata)
    if name in LIBRARIES:
        metadata.setdefault("library_path", LIBRARIES[name])
    return Listed(name, _device(entry.device), entry.ep_vendor, metadata, dict(entry.ep_options), entry)


def listed_hardware() -> list[ListedDevice]:
    """List all hardware, claimed by an EP or not. ONNX Runtime before 1.27 does not say."""
    return [_device(device) for device in getattr(native(), "get_hardware_devices", list)()]


def available_providers() -> list[str]:
    return list(native().get_available_providers())


def wheel_providers() -> list[str]:
    """List the available EPs whose devices ONNX Runtime does not say."""
    others = {entry.ep_name for entry in native().get_ep_devices()}
    return [name for name in available_providers() if name not in others and name != REMOTE_EP]


def identify(entry: Listed, listing: Sequence[Listed]) -> Hardware:
    """Return what `find` needs to get from a plan back to this entry, in this process or another."""
    device = entry.device
    metadata = {key: device.metadata[key] for key in _IDENTIFYING if key in device.metadata}
    hardware = Hardware(device.type, device.vendor_id, device.product_id, metadata)
    alike = [other for other in listing if other.ep == entry.ep and other.device.fits(hardware)]
    index = next(index for index, other in enumerate(alike) if other is entry)
    return Hardware(device.type, device.vendor_id, device.product_id, metadata, index)


def find(ep: str, hardware: Hardware, listing: Sequence[Listed]) -> Listed | None:
    alike = [entry for entry in listing if entry.ep == ep and entry.device.fits(hardware)]
    return alike[hardware.index] if 0 <= hardware.index < len(alike) else None


def _device(device: Any) -> ListedDevice:
    type = device.type.name.lower()
    ids = device.vendor_id, device.device_id
    return ListedDevice(type, device.vendor, *ids, dict(device.metadata), device)
