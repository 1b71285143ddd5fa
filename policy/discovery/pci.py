"""This source lists the GPUs and NPUs on Linux's PCI bus, with what drivers and id databases add."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path

from ..storage.files import reason
from .products import is_npu
from .survey import Barrier, Sighting, SourceError, SourceReport
from .sysfs import access_barrier, children, number, read
from .vendors import AMD, INTEL, NVIDIA

_DISPLAY = 0x03
_ACCELERATOR = 0x12  # AMD's Instinct GPUs have this class, as NPUs do.
_OTHER_NPU_CLASSES = (0x0B, 0x11)  # These are for processors and signal processors.
_INTEL_INTEGRATED = "0000:00:02.0"
_PCI_IDS = ("usr/share/hwdata/pci.ids", "usr/share/misc/pci.ids")


def probe(root: Path, report: SourceReport) -> None:
    for folder in children(root / "sys/bus/pci/devices"):
        try:
            if sighting := _accelerator(root, folder):
                report.sightings.append(sighting)
        except (OSError, SourceError) as error:
            report.problems.append(f"PCI device {folder.name} is left out: {reason(error)}")


def _accelerator(root: Path, folder: Path) -> Sighting | None:
    kind = (number(folder / "class") or 0) >> 16
    if kind not in (_DISPLAY, _ACCELERATOR, *_OTHER_NPU_CLASSES):
        return None
    vendor_id, product_id = number(folder / "vendor"), number(folder / "device")
    if vendor_id is None or product_id is None:
        raise SourceError("sysfs does not give its ids")
    if is_npu(vendor_id, product_id) or (folder / "accel").is_dir():
        return _sighting(root, folder, "npu", vendor_id, product_id)
    if kind == _DISPLAY or (kind, vendor_id) == (_ACCELERATOR, AMD):
        return _sighting(root, folder, "gpu", vendor_id, product_id)
    return None


def _sighting(root: Path, folder: Path, type: str, vendor_id: int, product_id: int) -> Sighting:
    driver = (folder / "driver").resolve().name if (folder / "driver").exists() else None
    own, shared = number(folder / "mem_info_vram_total"), number(folder / "mem_info_gtt_total")
    used = number(folder / "mem_info_vram_used")
    return Sighting(
        type,
        vendor_id=vendor_id,
        product_id=product_id,
        name=read(folder / "product_name")
        or pci_name(root, vendor_id, product_id, number(folder / "revision")),
        discrete=folder.name != _INTEL_INTEGRATED if (type, vendor_id) == ("gpu", INTEL) else None,
        dedicated_memory=own,
        shared_memory=shared,
        free_memory=None if own is None or used is None else own - used,
        driver=_version(root, driver, vendor_id),
        pci=folder.name,
        barrier=_barrier(root, folder, driver, vendor_id),
    )


def _version(root: Path, driver: str | None, vendor_id: int) -> str | None:
    """Return the module's own version or, for one that is part of the kernel, the kernel's."""
    # NVIDIA's one form is NVML's, which nouveau's kernel version is not.
    if driver in (None, "vfio-pci") or vendor_id == NVIDIA:
        return None
    return read(root / f"sys/module/{driver}/version") or read(root / "proc/sys/kernel/osrelease")


def _barrier(root: Path, folder: Path, driver: str | None, vendor_id: int) -> Barrier | None:
    """A container's sysfs shows all of the host's devices, whichever it was given."""
    if driver is None:
        return Barrier("driver", "no driver is bound to it")
    if driver == "vfio-pci":
        return Barrier("access", "it is set aside for a virtual machine", wanted=True)
    if vendor_id == NVIDIA:
        return None  # CUDA has device files of its own, and NVML tells which are here.
    files = [root / "dev/dxg"] if driver == "dxgkrnl" else []  # That is WSL's driver.
    files += [root / "dev/dri" / node.name for node in folder.glob("drm/renderD*")]
    files += [root / "dev/accel" / node.name for node in folder.glob("accel/accel*")]
    return access_barrier(root, files)


@cache
def pci_name(root: Path, vendor_id: int, product_id: int, revision: int | None) -> str | None:
    """Look a product up in the system's databases, which are often absent or old."""
    # One id of AMD's covers several products, which only the revision tells apart.
    if vendor_id == AMD and revision is not None:
        row = rb"\n%04X,\t%02X,\t(.+)" % (product_id, revision)
        if match := re.search(row, _content(root / "usr/share/libdrm/amdgpu.ids")):
            return match[1].decode(errors="replace").strip()
    # This matches a vendor's line, any of its indented or comment lines, and then the product's.
    entry = rb"\n%04x  .*(?:\n[\t#].*)*?\n\t%04x  (.+)" % (vendor_id, product_id)
    for name in _PCI_IDS:
        if match := re.search(entry, _content(root / name)):
            return match[1].decode(errors="replace").strip()
    return None


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""
