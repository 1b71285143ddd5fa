"""Apple silicon: one chip, whose GPU and Neural Engine share the host's memory."""

from __future__ import annotations

from .survey import Finding
from .vendors import APPLE


def findings(chip: Finding, memory: int, macos: str | None) -> list[Finding]:
    """The drivers are part of macOS, and have its version."""
    name = chip.name or "Apple"
    shared = Finding("gpu", vendor_id=APPLE, product_id=0, arch=chip.arch, discrete=False, driver=macos)
    return [
        Finding("gpu", name=f"{name} GPU", memory=memory).over(shared),
        Finding("npu", name=f"{name} Neural Engine").over(shared),
    ]
