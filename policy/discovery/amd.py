"""This source reads ROCm's version, and AMD's compute driver (KFD) for architectures and HIP's order."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Container, Mapping, Sequence
from pathlib import Path, PureWindowsPath

from ..storage.environment import variable
from .ordinals import ask_runtime, hidden_by, visible
from .survey import Barrier, Sighting, SourceReport
from .sysfs import access_barrier, children, read
from .vendors import AMD


def probe(root: Path, site: Path, report: SourceReport) -> None:
    if version := rocm_version(root, site):
        report.libraries["rocm"] = version
    if sys.platform != "win32":
        _probe_kfd(root, report)
    # The only GPU is the EPs' default, and the umbrella EP can run on it without HIP.
    elif len(gpus := report.gpus(AMD)) > 1 and (order := ask_runtime("hip", gpus)):
        report.orders["hip"] = order


def _probe_kfd(root: Path, report: SourceReport) -> None:
    cards = {card.pci: card for card in report.gpus(AMD)}
    found, usable, complete = [], [], True
    for node in sorted(children(root / "sys/class/kfd/kfd/topology/nodes"), key=lambda n: n.name.zfill(9)):
        # In a container, the kernel refuses to describe a GPU that was not passed in.
        properties = _properties(node / "properties")
        if not properties.get("simd_count"):
            continue
        if "location_id" not in properties:
            report.problems.append(f"KFD node {node.name} gives no PCI address, so HIP's order is unknown")
            complete = False
            continue
        found.append(sighting := _sighting(node, properties, cards))
        if not access_barrier(root, [root / f"dev/dri/renderD{properties.get('drm_render_minor')}"]):
            usable.append(sighting)
    report.sightings[:0] = found  # They go first, so that the memory that they state holds.
    if not complete:
        return
    if barrier := access_barrier(root, [root / "dev/kfd"]):
        report.orders["hip"], report.unseen["hip"] = [], {None: barrier}
    else:
        report.orders["hip"] = _order(usable, report.unseen.setdefault("hip", {}))


def _sighting(node: Path, properties: Mapping[str, int], cards: Mapping[str | None, Sighting]) -> Sighting:
    pci = _address(properties, cards)
    # A partition's bank is less than the card's memory. An APU's may be its shared memory instead.
    bank = _properties(node / "mem_banks/0/properties").get("size_in_bytes")
    sizes = bank, cards[pci].dedicated_memory if pci in cards else None
    version, unique = properties.get("gfx_target_version"), properties.get("unique_id")
    return Sighting(
        "gpu",
        vendor_id=AMD,
        product_id=properties.get("device_id"),
        arch=f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}" if version else None,
        dedicated_memory=min(filter(None, sizes), default=None),
        pci=pci,
        uuid=f"GPU-{unique:016x}" if unique else None,
    )


def _address(properties: Mapping[str, int], known: Container[str | None]) -> str:
    """The function bits number a card's partitions, unless the bus has a device at that very function."""
    location = properties["location_id"]
    slot = f"{properties.get('domain', 0):04x}:{location >> 8 & 0xFF:02x}:{location >> 3 & 0x1F:02x}"
    exact = f"{slot}.{location & 7}"
    return exact if exact in known else f"{slot}.0"


def _order(gpus: Sequence[Sighting], unseen: dict[str | None, Barrier]) -> list[str]:
    """The runtime under HIP filters first. HIP then filters what is left, by CUDA's variable if need be."""
    hip = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in os.environ else "CUDA_VISIBLE_DEVICES"
    for name in ("ROCR_VISIBLE_DEVICES", hip):
        positions = dict.fromkeys(visible(os.environ.get(name), [gpu.uuid for gpu in gpus]))
        for gpu in (gpu for position, gpu in enumerate(gpus) if position not in positions):
            unseen[gpu.pci] = hidden_by(name, others_visible=bool(positions))
        gpus = [gpus[position] for position in positions]
    return [gpu.pci or "" for gpu in gpus]


def _properties(path: Path) -> dict[str, int]:
    lines = (line.partition(" ") for line in (read(path) or "").splitlines())
    return {name: int(value) for name, _, value in lines if value.isdecimal()}


def rocm_version(root: Path, site: Path) -> str | None:
    """Return ROCm's version, from pip's package in `site` or else from the system's installation."""
    texts = [folder.name.partition("-")[2] for folder in site.glob("rocm_sdk_core-*.dist-info")]
    texts.append(read(Path(variable("ROCM_PATH") or root / "opt/rocm") / ".info/version") or "")
    texts.append(PureWindowsPath(variable("HIP_PATH") or "").name)  # C:\Program Files\AMD\ROCm\6.4\
    return next((match[0] for text in texts if (match := re.match(r"\d+(\.\d+)+", text))), None)
