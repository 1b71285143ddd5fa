"""The limits that a container, or systemd, puts on this process."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from .sysfs import read


def cpu_limit(root: Path) -> int | None:
    """In whole CPUs, rounded down: a thread more than the quota pays for gets them all throttled."""
    limits = []
    for group in _groups(root, "cpu"):
        both = (
            read(group / "cpu.max")
            or f"{read(group / 'cpu.cfs_quota_us')} {read(group / 'cpu.cfs_period_us')}"
        )
        quota, _, period = both.partition(" ")
        if quota.isdecimal() and period.isdecimal() and int(period):  # no limit is `max`, or -1
            limits.append(max(1, int(quota) // int(period)))
    return min(limits, default=None)


def memory_limit(root: Path) -> int | None:
    """Version 1 writes no limit as a number far above the machine's memory."""
    texts = (
        read(group / "memory.max") or read(group / "memory.limit_in_bytes")
        for group in _groups(root, "memory")
    )
    return min((int(text) for text in texts if text and text.isdecimal()), default=None)


def _groups(root: Path, controller: str) -> Iterator[Path]:
    """The process's group and its ancestors. A container may see its own group as the top one."""
    for line in (read(root / "proc/self/cgroup") or "").splitlines():
        controllers, _, name = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):  # version 2 names none
            group = PurePosixPath(name.lstrip("/"))
            mount = root / "sys/fs/cgroup" / (controllers and controller)
            yield from (mount / each for each in (group, *group.parents) if ".." not in each.parts)
