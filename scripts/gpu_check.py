"""Try discovery and `devices --check` on a Linux GPU machine that has Python, a driver and no network.

    python scripts/gpu_check.py pack build/gpu-check      # here; then copy that folder over
    python3 gpu-check/gpu_check.py run results            # there

The WebGPU plugin stands for an EP, since it needs only the driver's Vulkan. Nothing is installed.
"""

import argparse
import csv
import ctypes.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
LOADER = "libvulkan.so.1"
WEBGPU = "WebGpuExecutionProvider"
SMI_FIELDS = "uuid,name,driver_version,compute_cap,memory.total"


def pack(folder: Path, python_version: str, loader: Path | None) -> int:
    wheels, pip = folder / "wheels", [sys.executable, "-m", "pip", "--quiet"]
    wheels.mkdir(parents=True)  # A folder that exists might hold the wheels of an older release.
    with tempfile.TemporaryDirectory() as scratch:  # The checkout's `build/` may hold files that are gone.
        source = shutil.copytree(
            HERE.parent, f"{scratch}/source", ignore=shutil.ignore_patterns(".*", "build")
        )
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", wheels, source], check=True)
    (own,) = wheels.iterdir()
    download = ["download", "--dest", wheels, "--only-binary", ":all:", "--python-version", python_version]
    subprocess.run([*pip, *download, f"{own}[cpu]", "onnxruntime-ep-webgpu"], check=True)
    shutil.copy(__file__, folder)
    if loader := loader or next(Path("/usr/lib").glob(f"*/{LOADER}"), None):
        shutil.copy(loader, folder / LOADER)
    else:
        print(f"warning: no `{LOADER}` is packed, so the other machine must have it", file=sys.stderr)
    print(f"{folder}: {sum(file.stat().st_size for file in folder.rglob('*')) >> 20} MiB")
    return 0


def run(results: Path) -> int:
    results.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as site:
        for wheel in HERE.glob("wheels/*.whl"):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(site)
        env = os.environ | {
            "PYTHONPATH": site,
            "ORTPOLICY_CACHE": f"{site}/cache",
            "ORT_DISABLE_TELEMETRY": "1",
        }
        if not ctypes.util.find_library("vulkan"):
            env["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, [env.get("LD_LIBRARY_PATH"), str(HERE)]))
        devices = [sys.executable, "-S", "-m", "ortpolicy", "devices"]
        subprocess.run(devices, env=env, check=True)
        report = subprocess.run([*devices, "--check", "--json"], env=env, stdout=subprocess.PIPE).stdout
    (results / "check.json").write_bytes(report)
    checked = json.loads(report)
    for each in checked["results"]:
        print(each["ep"], each["device"], each["outcome"], each["reason"] or each["error"])
    faults = nvml_faults(checked["inventory"]["devices"])
    if not any(each["ep"] == WEBGPU and each["outcome"] == "passed" for each in checked["results"]):
        faults.append("WebGPU passed on no device")
    if not checked["ok"]:
        faults.append("`devices --check` failed")
    print("\n".join(f"fault: {fault}" for fault in faults) or "all passed")
    return int(bool(faults))


def nvml_faults(devices: list[dict]) -> list[str]:
    """List where discovery differs from `nvidia-smi`."""
    if not shutil.which("nvidia-smi"):
        print("there is no `nvidia-smi` here, so NVML was not tried")
        return []
    query = ["nvidia-smi", f"--query-gpu={SMI_FIELDS}", "--format=csv,noheader,nounits"]
    rows = csv.reader(subprocess.check_output(query, text=True).splitlines(), skipinitialspace=True)
    found = [
        [*map(each.get, ("uuid", "name", "driver", "capability")), str(each.get("memory", 0) >> 20)]
        for each in devices
    ]
    return [f"`nvidia-smi` has {row}, and discovery {found}" for row in rows if row not in found]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    packing = commands.add_parser("pack", help="gather the wheels and the Vulkan loader in a new folder")
    packing.add_argument("folder", type=Path)
    this_python = "{}.{}".format(*sys.version_info)
    packing.add_argument("--python-version", default=this_python, help="of the other machine")
    packing.add_argument("--vulkan-loader", type=Path, help=f"a `{LOADER}`, if not this system's")
    commands.add_parser("run", help="check this machine").add_argument("results", type=Path)
    given = parser.parse_args()
    if given.command == "pack":
        return pack(given.folder, given.python_version, given.vulkan_loader)
    return run(given.results)


if __name__ == "__main__":
    sys.exit(main())
