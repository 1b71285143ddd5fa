"""Measure the time and memory of `ortpolicy diff` on a made-up fleet, and on one ten times its size.

    python benchmarks/fleet_diff.py [--hosts 10000] [--models 100] [--keep DIR]

Each figure is of one whole process with an empty cache, which reads the files, prints its text and
writes both reports. A machine's speed drifts, so growth is measured with the small fleet running again
and again beside the large one. Needs two cores and `os.wait4`: Linux or macOS.
"""

import argparse
import hashlib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

GIB = 2**30
FLAGS = ["avx", "avx2", "f16c", "fma", *(f"flag{number}" for number in range(100))]  # Linux lists as many.
CPUS = [FLAGS, [*FLAGS, "avx_vnni"], [*FLAGS, "avx512_vnni", "avx512_bf16"]]

AMD = ["32.0.13031.3015", "32.0.21013.1000", "32.0.21025.1024", "32.0.22021.1009"]
INTEL = ["32.0.101.6325", "32.0.101.6881", "32.0.101.7076"]
NPU = ["32.0.100.3104", "32.0.100.3967", "32.0.100.4023", "32.0.100.4239"]
NVIDIA = ["535.183.01", "550.54.14", "570.86.15", "581.80"]

# Each has a type, vendor, name, architecture, GiB (None is half of the host's), drivers and EPs.
R890M = ("gpu", "amd", "Radeon 890M", "gfx1150", None, AMD, ["AMDGPU", "Dml"])
R780M = ("gpu", "amd", "Radeon 780M", "gfx1103", None, AMD, ["AMDGPU", "Dml"])
R8060S = ("gpu", "amd", "Radeon 8060S", "gfx1151", None, AMD, ["AMDGPU", "Dml"])
RX9070 = ("gpu", "amd", "Radeon RX 9070", "gfx1201", 16, AMD, ["AMDGPU", "Dml"])
MI300X = ("gpu", "amd", "Instinct MI300X", "gfx942", 192, ["6.10.5", "6.12.12"], ["MIGraphX"])
XDNA = ("npu", "amd", "Ryzen AI", "xdna2", None, ["32.0.203.280"], ["VitisAI"])
ARC = ("gpu", "intel", "Arc 140V", "v20.4.4", None, INTEL, ["OpenVINO", "Dml"])
BOOST = ("npu", "intel", "AI Boost", "4000", None, NPU, ["OpenVINO"])
RTX4060 = ("gpu", "nvidia", "RTX 4060", "sm_89", 8, NVIDIA, ["CUDA", "NvTensorRTRTX", "Dml"])
T4 = ("gpu", "nvidia", "Tesla T4", "sm_75", 16, NVIDIA, ["CUDA", "Tensorrt"])
A100 = ("gpu", "nvidia", "A100", "sm_80", 80, NVIDIA, ["CUDA", "Tensorrt"])
HEXAGON = ("npu", "qualcomm", "Hexagon", "v73", None, ["30.0.220.3000"], ["QNN"])

# Each has its share of the fleet, an operating system and devices.
MACHINES = [
    (25, "windows", [R890M, XDNA]),
    (10, "windows", [R780M]),
    (3, "windows", [R8060S, XDNA]),
    (4, "windows", [RX9070]),
    (20, "windows", [ARC, BOOST]),
    (6, "windows", [ARC, RTX4060, BOOST]),
    (4, "windows", [HEXAGON]),
    (5, "windows", []),
    (8, "linux", [T4]),
    (3, "linux", [A100, A100]),
    (2, "linux", [MI300X, MI300X]),
    (10, "linux", []),
]

OLD = """\
version: 1
include: [builtin:amdgpu-routing]
backends:
  - {id: measured, when: {ep.name: amdgpu, host.os: windows}, table: measured.csv}
devices:
  - id: old-npu-driver
    when: {device.type: npu, device.vendor: intel, device.driver: {lt: 32.0.100.3967}}
    deny: wrong results before this driver
  - {id: quarantine, when: {host.name: [host-000007, host-000420], device.type: gpu}, deny: faulty card}
# more devices
variants:
  - id: int8-needs-vnni
    when: {model.precision: int8, device.type: cpu, host.cpu_flags: {not: [avx512_vnni, avx_vnni]}}
    deny: saturates without VNNI
options:
  - {id: log-id, session: {logid: "${host.name}"}}
# more options
"""
MORE_DEVICES = """\
  - id: amd-driver-hang
    when: {device.arch: gfx1150, device.driver: {lt: 32.0.21013.1000}, model.arch: [llama, phi3]}
    deny: hangs on language models
  - id: canary-npu
    when: {host.bucket: {lt: 5}, device.type: npu, model.arch: whisper}
    prefer: trying speech on the NPU
  - {id: no-large-on-cpu, when: {device.type: cpu, model.size: {gt: 6GiB}}, deny: too slow to be of use}
"""
MORE_OPTIONS = """\
  - {id: cuda-graphs, when: {ep.name: cuda, model.arch: resnet}, provider_options: {enable_cuda_graph: true}}
"""


def inventory(number, rng):
    _, system, parts = rng.choices(MACHINES, [share for share, _, _ in MACHINES])[0]
    name = f"host-{number:06}"
    memory = rng.choice([16, 32, 64]) * GIB - rng.randrange(2**18) * 1024  # Firmware keeps some.
    ort = rng.choice(["1.24.4", "1.27.0", "1.32.0"])
    host = {
        "name": name,
        "os": system,
        "arch": "x86_64",
        "cpus": rng.choice([8, 16, 24]),
        "cpus_limited": system == "linux" and rng.random() < 0.5,
        "memory": memory,
        "cpu_flags": rng.choice(CPUS),
        "ort_version": ort,
        "cache_root": f"C:\\Users\\user{number}\\cache" if system == "windows" else "/var/cache/ortpolicy",
        "labels": {"site": f"site-{rng.randrange(40)}", "asset": f"{rng.getrandbits(32):08x}"},
    }
    devices = [{"id": "cpu", "type": "cpu", "vendor": "amd", "name": "Processor", "memory": memory}]
    entries = [{"ep": "CPUExecutionProvider", "device": "cpu", "vendor": "microsoft", "version": ort}]
    for part, bus in zip(parts, rng.sample(range(256), len(parts)), strict=True):
        kind, vendor, product, arch, gib, drivers, eps = part
        pci, metadata = f"0000:{bus:02x}:00.0", {"LUID": str(rng.getrandbits(40)), "Description": product}
        device = {"id": f"{kind}:{pci}", "type": kind, "vendor": vendor, "name": product, "arch": arch}
        device |= {"discrete": bool(gib), "memory": gib * GIB if gib else memory // 2, "pci": pci}
        device |= {"driver": rng.choice(drivers), "uuid": str(uuid.UUID(int=rng.getrandbits(128)))}
        devices.append(device | {"metadata": metadata})
        for ep in eps:
            entry = {"ep": f"{ep}ExecutionProvider", "device": device["id"], "version": ort}
            entry |= {"vendor": "microsoft" if ep == "Dml" else vendor, "plugin": ep != "Dml"}
            entries.append(entry | {"hardware": {"type": kind, "metadata": metadata}})
    return {"version": 1, "kind": "inventory", "host": host, "devices": devices, "ep_devices": entries}


def manifest(number, rng):
    arch = rng.choice(["llama", "phi3", "whisper", "resnet", "bert", "yolo"])
    size = int(2 ** rng.uniform(30, 33.5) if arch in ("llama", "phi3") else 2 ** rng.uniform(23, 30))
    variants = []
    for precision, divisor in [("fp16", 1), ("int8", 2)][: rng.choice([1, 2, 2])]:
        sha256 = hashlib.sha256(f"{number}{precision}".encode()).hexdigest()
        files = [{"path": f"{precision}.onnx", "sha256": sha256}]
        variants.append({"name": precision, "precision": precision, "size": size // divisor, "files": files})
    return {"version": 1, "kind": "model", "name": f"{arch}-{number}", "arch": arch, "variants": variants}


def build(folder, hosts, models):
    rng = random.Random(1)
    manifests = [manifest(number, rng) for number in range(models)]
    for each in manifests:
        save(folder / "models" / f"{each['name']}.json", json.dumps(each, indent=2))
    for number in range(hosts):
        path = folder / "hosts" / f"{number // 1000:03}" / f"host-{number:06}.json"
        save(path, json.dumps(inventory(number, rng), indent=2))
    signatures = [each["variants"][0]["files"][0]["sha256"][:16] for each in manifests[::7]]
    signatures += [f"{rng.getrandbits(64):016x}" for _ in range(2000)]
    rows = [f"{arch},0x{signature},directx" for arch in ("gfx1150", "gfx1201") for signature in signatures]
    save(folder / "measured.csv", "\n".join(["device.arch:prefix,model.signature,backend", *rows]))
    save(folder / "old.yaml", OLD)
    new = OLD.replace("# more devices\n", MORE_DEVICES).replace("# more options\n", MORE_OPTIONS)
    save(folder / "new.yaml", new)


def save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def measure(folder):
    """Return seconds on the clock and on the CPU, peak megabytes, and the last line printed."""
    command = [sys.executable, "-m", "ortpolicy", "diff", "old.yaml", "new.yaml"]
    command += [
        "--inventories",
        "hosts",
        "--models",
        "models",
        "--markdown",
        "diff.md",
        "--html",
        "diff.html",
    ]
    with tempfile.TemporaryDirectory() as cache, (folder / "diff.txt").open("w") as output:
        start = time.perf_counter()
        child = subprocess.Popen(
            command, cwd=folder, stdout=output, env=os.environ | {"ORTPOLICY_CACHE": cache}
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
    child.returncode = os.waitstatus_to_exitcode(status)
    lines = (folder / "diff.txt").read_text().splitlines()
    if child.returncode != 1 or not lines:
        sys.exit(f"diff should have found changes, but its exit status is {child.returncode}")
    megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return seconds, usage.ru_utime + usage.ru_stime, megabytes, lines[-1].split()[0]


def report(title, hosts, folder, runs):
    """Return one row, of the runs' means."""
    seconds, cpu, megabytes = (statistics.mean(run[column] for run in runs) for column in range(3))
    page = (folder / "diff.html").stat().st_size / 1e6
    figures = f"{seconds:.1f} s | {cpu:.1f} s | {seconds / hosts * 1000:.2f} ms | {megabytes:.0f} MB"
    print(f"| {hosts:,}, {title} | {len(runs)} | {runs[0][3]} | {figures} | {page:.1f} MB |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--hosts", type=int, default=10_000)
    parser.add_argument("--models", type=int, default=100)
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="leave the fleets and reports in this folder"
    )
    arguments = parser.parse_args()
    few, many = arguments.hosts, 10 * arguments.hosts
    print("| Hosts | Runs | Pairs that change | Time | CPU time | Time a host | Peak memory | Page |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(1) as pool:
        small, large = ((arguments.keep or Path(scratch)) / str(hosts) for hosts in (few, many))
        build(small, few, arguments.models)
        report("alone", few, small, [measure(small) for _ in range(3)])
        build(large, many, arguments.models)
        running, beside = pool.submit(measure, large), [measure(small)]
        while not running.done():
            beside.append(measure(small))
        report("beside the large fleet", few, small, beside)
        report("beside the small fleet", many, large, [running.result()])


if __name__ == "__main__":
    main()
