"""The machine as a whole."""

import os
import sys
from pathlib import Path

import pytest

from hardware import GIB, ROOT, files
from ortpolicy.discovery.host import cpu, host
from ortpolicy.storage.limits import cpu_limit, memory_limit

linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads `/proc`")


def test_a_containers_limits_are_the_hosts():
    files("", {"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "100000 100000"})
    files("sys/fs/cgroup", {"memory.max": GIB // 2})
    found = host(ROOT, None, {})
    assert (found.cpus, found.cpus_limited, found.memory) == (1, os.cpu_count() > 1, GIB // 2)


@linux
@pytest.mark.isolated
def test_affinity_limits_the_cpus():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    found = host(ROOT, None, {})
    assert (found.cpus, found.cpus_limited) == (1, os.cpu_count() > 1)


@linux
def test_the_flags_are_the_cpus_own_whether_cached_or_not():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    flags = next(line for line in lines if line.startswith(("flags", "Features"))).partition(":")[2].split()
    assert cpu(Path("/")) == cpu(Path("/"))
    assert set(cpu(Path("/"))[1]) - {"sse3"} == set(flags)  # archspec adds what Linux calls `pni`


@pytest.mark.parametrize(
    ("groups", "limits", "cpus", "memory"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, None, None),
        ("0::/", {"cpu.max": "250000 100000", "memory.max": GIB}, 2, GIB),
        ("0::/", {"cpu.max": "50000 100000"}, 1, None),
        (
            "0::/a/b",
            {"a/cpu.max": "200000 100000", "a/b/cpu.max": "400000 100000", "a/b/memory.max": 7},
            2,
            7,
        ),
        ("0::/../other", {"cpu.max": "300000 100000", "../other/cpu.max": "100000 100000"}, 3, None),
        (
            "2:cpu,cpuacct:/docker/x",
            {"cpu/cpu.cfs_quota_us": 300000, "cpu/cpu.cfs_period_us": 100000},
            3,
            None,
        ),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, None, None),
        ("4:memory:/a\n0::/", {"memory/a/memory.limit_in_bytes": GIB}, None, GIB),
    ],
)
def test_the_tightest_cgroup_limit_holds(groups, limits, cpus, memory):
    files("proc/self", {"cgroup": groups})
    files("sys/fs/cgroup", limits)
    assert (cpu_limit(ROOT), memory_limit(ROOT)) == (cpus, memory)


def test_the_variables_name_and_label_the_host(monkeypatch):
    monkeypatch.setenv("ORTPOLICY_HOST_NAME", "edge-7")
    monkeypatch.setenv("ORTPOLICY_LABELS", "ring=canary, site=oslo")
    found = host(ROOT, None, {})
    assert (found.name, found.labels) == ("edge-7", {"ring": "canary", "site": "oslo"})


@linux
def test_two_threads_of_one_core_count_once():
    siblings = {
        f"cpu{cpu}/topology/thread_siblings_list": text for cpu, text in enumerate(["0-1", "0-1", "2"])
    }
    files("sys/devices/system/cpu", siblings)
    assert host(ROOT, None, {}).cores == 2
