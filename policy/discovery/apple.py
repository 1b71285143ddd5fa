"""This source describes Apple silicon, whose GPU and Neural Engine share the host's memory."""

from __future__ import annotations

from .survey import Sighting
from .vendors import APPLE


def sightings(chip: Sighting, memory: int, macos: str | None) -> list[Sighting]:
    """The drivers are part of macOS, and have its version."""
    name = chip.name or "Apple"
    shared = Sighting("gpu", vendor_id=APPLE, product_id=0, arch=chip.arch, discrete=False, driver=macos)
    return [
        Sighting("gpu", name=f"{name} GPU", memory=memory).over(shared),
        Sighting("npu", name=f"{name} Neural Engine").over(shared),
    ]
