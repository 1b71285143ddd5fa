"""The facts about the machine as a whole, as this process may use it."""

from __future__ import annotations

import os
import platform
import sys
from collections.abc import Mapping
from pathlib import Path

from ..engine.inventory import Host
from ..runtime.library import ort
from ..storage.cache import cache_root
from ..storage.environment import pairs, variable
from . import cgroup

_SYSTEMS = {"win32": "windows", "darwin": "macos", "linux": "linux"}
_MACHINES = {"amd64": "x86_64", "aarch64": "arm64"}


def host_name() -> str:
    return variable("ORTPOLICY_HOST_NAME") or platform.node()


def host(root: Path, cpu_flags: tuple[str, ...] | None, libraries: Mapping[str, str]) -> Host:
    installed = os.cpu_count() or 1
    cpus = min(filter(None, (installed, _affinity(), cgroup.cpu_limit(root))))
    machine = platform.machine().lower()
    return Host(
        name=host_name() or None,
        os=_SYSTEMS.get(sys.platform),
        arch=_MACHINES.get(machine, machine) or None,
        cpus=cpus,
        cpus_limited=cpus < installed,
        memory=min(filter(None, (installed_memory(), cgroup.memory_limit(root))), default=None),
        cpu_flags=cpu_flags,
        ort_version=ort().__version__,
        ort_package=getattr(ort(), "package_name", None) or None,
        libraries=dict(sorted(libraries.items())),
        cache_root=str(cache_root()),
        labels=dict(sorted(pairs("ORTPOLICY_LABELS").items())),
    )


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
