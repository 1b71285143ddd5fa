"""Control groups and resource limits say how much of the machine this process may use."""

from __future__ import annotations

import math
import mmap
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

# Versions 2 and 1 of `memory.stat` have these names for what the system cannot take back.
_UNRECLAIMABLE = ("anon", "shmem"), ("total_rss", "total_shmem")


def cpu_limit(root: Path) -> int | None:
    """Return whole CPUs, rounded down: a thread more than the quota pays for gets them all throttled."""
    limits = []
    for group in _cgroups(root, "cpu"):
        both = _read(group / "cpu.max")
        both = both or f"{_read(group / 'cpu.cfs_quota_us')} {_read(group / 'cpu.cfs_period_us')}"
        quota, _, period = both.partition(" ")
        if quota.isdecimal() and period.isdecimal() and int(period):  # No limit is `max`, or -1.
            limits.append(max(1, int(quota) // int(period)))
    return min(limits, default=None)


def memory_limit(root: Path) -> int | None:
    return min((limit for _, limit in _memory_limits(root)), default=None)


def free_memory(root: Path = Path("/")) -> int:
    """Return how many more bytes this process could take. Cached files do not count as taken."""
    import psutil

    free = [psutil.virtual_memory().available]
    for group, limit in _memory_limits(root):
        words = _read(group / "memory.stat").split()
        stated = dict(zip(words[::2], words[1::2], strict=False))
        free.append(limit - max(sum(int(stated.get(key, 0)) for key in keys) for keys in _UNRECLAIMABLE))
    return max(0, min(free))


def private_memory() -> int:
    """Return the resident bytes that no file backs, or 0 where there is no `/proc`."""
    try:
        with open("/proc/self/statm", "rb") as file:  # noqa: PTH123 (it is in a call's way)
            _, resident, shared, *_ = map(int, file.read().split())
    except (OSError, ValueError, NameError):  # At the interpreter's exit, even `open` may be gone.
        return 0
    return (resident - shared) * mmap.PAGESIZE


def mapping_count() -> int:
    """Return how many memory mappings this process has, or 0 where there is no `/proc`."""
    return len(_read(Path("/proc/self/maps")).splitlines())


def resource_limit(name: str) -> float:
    """Return one of the limits that `ulimit` sets, by a name such as `RLIMIT_AS`."""
    if sys.platform == "win32":
        return math.inf
    import resource

    soft, _ = resource.getrlimit(getattr(resource, name))
    return math.inf if soft == resource.RLIM_INFINITY else soft


def give_back_memory() -> None:
    """Return what native code has freed to the system. glibc would keep most of a dropped session's."""
    if sys.platform == "linux":
        import ctypes

        with suppress(AttributeError):  # musl has no such function, and no need of one.
            ctypes.CDLL(None).malloc_trim(0)


def _memory_limits(root: Path) -> Iterator[tuple[Path, int]]:
    """Version 1 writes no limit as a number far above the machine's memory."""
    for group in _cgroups(root, "memory"):
        if (text := _read(group / "memory.max") or _read(group / "memory.limit_in_bytes")).isdecimal():
            yield group, int(text)


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """Yield the process's group and its ancestors. A container may see its own group as the top one."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        controllers, _, name = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):  # Version 2 names none.
            group = PurePosixPath(name.lstrip("/"))
            mount = root / "sys/fs/cgroup" / (controllers and controller)
            yield from (mount / each for each in (group, *group.parents) if ".." not in each.parts)


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace").strip()
    return ""
