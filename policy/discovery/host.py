"""Discovery describes the machine as this process may use it: its name, its CPU and its limits."""

from __future__ import annotations

import os
import platform
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..engine.inventory import Host
from ..ort.library import version, wheel_name
from ..storage.cache import cache_root, recall, remember
from ..storage.environment import host_name, pairs
from ..storage.limits import cpu_limit, memory_limit
from .survey import Sighting
from .sysfs import read

_SYSTEMS = {"win32": "windows", "darwin": "macos", "linux": "linux"}
_MACHINES = {"amd64": "x86_64", "aarch64": "arm64"}
_CHANGING = ("cpu MHz", "bogomips", "BogoMIPS")


def host(root: Path, cpu_flags: tuple[str, ...] | None, libraries: Mapping[str, str]) -> Host:
    installed = os.cpu_count() or 1
    cpus = min(filter(None, (installed, _affinity(), cpu_limit(root))))
    machine = platform.machine().lower()
    return Host(
        name=host_name() or None,
        os=_SYSTEMS.get(sys.platform),
        arch=_MACHINES.get(machine, machine) or None,
        cpus=cpus,
        cores=_cores(root),
        cpus_limited=cpus < installed,
        memory=min(filter(None, (installed_memory(), memory_limit(root))), default=None),
        cpu_flags=cpu_flags,
        ort_version=version(),
        ort_package=wheel_name(),
        libraries=dict(sorted(libraries.items())),
        cache_root=str(cache) if (cache := cache_root()) else None,
        labels=dict(sorted(pairs("ORTPOLICY_LABELS").items())),
    )


def _cores(root: Path) -> int | None:
    """Count the physical cores of the whole machine, as ONNX Runtime does to size its pool of threads."""
    if sys.platform != "linux":
        import psutil

        return psutil.cpu_count(logical=False)
    # Loading psutil would take longer than this.
    lists = root.glob("sys/devices/system/cpu/cpu[0-9]*/topology/thread_siblings_list")
    return len(set(map(read, lists))) or None


if sys.platform == "win32":

    def installed_memory() -> int:
        import psutil

        return psutil.virtual_memory().total

    def _affinity() -> int | None:
        import psutil

        # The mask covers one group of 64 processors, and a process may run on all groups.
        return len(psutil.Process().cpu_affinity() or ()) if (os.cpu_count() or 1) <= 64 else None

else:

    def installed_memory() -> int:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    def _affinity() -> int | None:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None


def cpu(root: Path) -> tuple[Sighting, tuple[str, ...] | None]:
    """Return the CPU as a device, and its flags if they can be known."""
    described = _cpuinfo(root)
    # Loading archspec takes as long as all the rest of discovery. On Linux, its only input is this.
    key = ("cpu", described)
    if not described or (found := recall(*key)) is None:
        found = _detect()
        if described:
            remember(found, *key)
    name = described.get("model name") or found["name"]
    return Sighting("cpu", found["vendor"], name=name, arch=found["arch"]), tuple(found["flags"]) or None


def _cpuinfo(root: Path) -> dict[str, str]:
    """Return the first processor's fields. The kernel makes the file as it is read, so the rest is left."""
    fields = {}
    try:
        with (root / "proc/cpuinfo").open(errors="replace") as file:
            while (line := file.readline()).strip():
                key, _, value = line.partition(":")
                fields[key.strip()] = " ".join(value.split())
    except OSError:
        return {}
    return {key: value for key, value in fields.items() if key not in _CHANGING}


def _detect() -> dict[str, Any]:
    from archspec.cpu import detect

    detected, model = detect.detected_info(), detect.host()
    # The model's flags are those of the nearest known CPU, which is exact only for Apple's.
    flags = detected.features or (model.features if detected.vendor == "Apple" else ())
    return {
        "name": None if sys.platform == "linux" else detect.brand_string(),
        "vendor": None if detected.vendor in ("", "generic") else detected.vendor,
        "arch": model.name,
        "flags": sorted(flags),
    }
