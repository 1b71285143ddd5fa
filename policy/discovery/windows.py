"""This source lists the GPUs and NPUs of Windows' Plug and Play, with their drivers and shared memory."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from ..engine.immutable import immutable
from .survey import Barrier, Sighting
from .vendors import NVIDIA

_PCI = re.compile(r"PCI\\VEN_([0-9A-F]{4})&DEV_([0-9A-F]{4})", re.IGNORECASE)
_ACPI = re.compile(r"ACPI\\(?:VEN_)?([0-9A-Z]{4})(?:&DEV_)?([0-9A-F]{4})", re.IGNORECASE)
_DISABLED = 22  # CM_PROB_DISABLED means that a person disabled it.


@immutable
class DeviceNode:
    """These are a device node's properties, as `win32` reads them."""

    type: str
    id: str
    name: str | None = None
    driver: str | None = None
    bus: int | None = None
    address: int | None = None  # The high word has the PCI device, and the low word the function.
    luid: int | None = None
    problem: int | None = None  # Device Manager shows this code.


def sightings(nodes: Iterable[DeviceNode], memories: Mapping[int, tuple[int, int]]) -> list[Sighting]:
    """`memories` has each adapter's dedicated and shared bytes, by its LUID."""
    found = []
    for node in nodes:
        if (ids := _ids(node.id)) is None:
            continue  # A remote or virtual display sits on neither bus.
        dedicated, shared = memories.get(node.luid or 0, (None, None))
        found.append(
            Sighting(
                node.type,
                vendor_id=ids[0],
                product_id=ids[1],
                name=node.name,
                dedicated_memory=dedicated,
                shared_memory=shared,
                driver=_nvidia_form(node.driver) if ids[0] == NVIDIA else node.driver,
                pci=_address(node),
                luid=str(node.luid) if node.luid else None,
                barrier=_barrier(node.problem) if node.problem else None,
            )
        )
    return sorted(found, key=lambda sighting: sighting.pci or "")


def _barrier(code: int) -> Barrier:
    return Barrier("driver", f"Device Manager gives it problem code {code}", wanted=code == _DISABLED)


def _ids(instance: str) -> tuple[int, int] | None:
    if match := _PCI.match(instance):
        return int(match[1], 16), int(match[2], 16)
    if match := _ACPI.match(instance):  # As in DXGI and ONNX Runtime, four letters make a number.
        vendor, product = (int.from_bytes(part.upper().encode(), "little") for part in match.groups())
        return vendor, product
    return None


def _address(node: DeviceNode) -> str | None:
    if not _PCI.match(node.id) or node.bus is None or node.address is None:
        return None
    return f"{node.bus >> 8:04x}:{node.bus & 0xFF:02x}:{node.address >> 16:02x}.{node.address & 0xFFFF:x}"


def _nvidia_form(driver: str | None) -> str | None:
    """Windows' `32.0.15.8160` is NVIDIA's `581.60`. Any other form is that of Windows' basic driver."""
    match = re.fullmatch(r"\d+\.\d+\.1(\d)\.(\d{1,4})", driver or "")
    digits = match and match[1] + match[2].zfill(4)
    return f"{digits[:3]}.{digits[3:]}" if digits else None
