"""Discovery works out how CUDA and HIP number the GPUs, from their variables or by asking the runtime."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from ..storage.cache import recall, remember
from .survey import Barrier, Sighting, SourceError, pci_address

_TIMEOUT = 30
# Each has the libraries to try, then the functions that start it, count GPUs and give an address.
_RUNTIMES = {
    "cuda": ("libcuda.so.1,nvcuda.dll", "cuInit", "cuDeviceGetCount", "cuDeviceGetPCIBusId"),
    "hip": (
        "amdhip64_7.dll,amdhip64_6.dll,amdhip64.dll",
        "hipInit",
        "hipGetDeviceCount",
        "hipDeviceGetPCIBusId",
    ),
}
_VARIABLES = ("CUDA_DEVICE_ORDER", "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
_PROGRAM = """
import ctypes, sys
libraries, start, count, address = sys.argv[1:]
for name in libraries.split(","):
    try:
        runtime = ctypes.CDLL(name)
        break
    except OSError:
        pass
else:
    sys.exit()
gpus, text = ctypes.c_int(), ctypes.create_string_buffer(64)
if runtime[start](0) == 0 and runtime[count](ctypes.byref(gpus)) == 0:
    for ordinal in range(gpus.value):
        if runtime[address](text, len(text), ordinal) != 0:
            sys.exit("GPU %d has no PCI address" % ordinal)
        print("gpu", text.value.decode())
"""


def ask_runtime(runtime: str, gpus: Sequence[Sighting]) -> list[str]:
    """Ask a runtime for its GPUs, if it is installed. The answer is kept while they and their drivers stay.

    A child process asks: once CUDA has started in a process, none that is forked from it can use a GPU.
    """
    key = (runtime, [[gpu.pci, gpu.uuid, gpu.product_id, gpu.driver] for gpu in gpus])
    settings = [os.environ.get(name) for name in _VARIABLES]
    if order := recall(*key, settings):
        return list(order)
    order = _ask(runtime)
    if order and gpus:
        remember(order, *key, settings)
    return order


def _ask(runtime: str) -> list[str]:
    import subprocess

    failure = f"the order of {runtime.upper()}'s GPUs is unknown"
    if getattr(sys, "frozen", False) or not sys.executable:
        raise SourceError(f"{failure}: there is no Python interpreter to ask it with")
    command = [sys.executable, "-I", "-S", "-c", _PROGRAM, *_RUNTIMES[runtime]]
    try:
        child = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=_TIMEOUT
        )
    except subprocess.TimeoutExpired:
        raise SourceError(f"{failure}: it gave no answer in {_TIMEOUT} seconds") from None
    if child.returncode:
        last = child.stderr.strip().rpartition("\n")[2]
        raise SourceError(f"{failure}: {last or f'asking it ended with status {child.returncode}'}")
    return [pci_address(line[4:]) for line in child.stdout.splitlines() if line.startswith("gpu ")]


def visible(setting: str | None, uuids: Sequence[str | None]) -> list[int]:
    """Return the GPUs that a variable leaves, in its order, as positions in `uuids`.

    An item is a position or the start of one UUID. The list ends at the first that is neither.
    """
    if setting is None:
        return list(range(len(uuids)))
    positions = []
    for item in setting.lower().split(","):
        item = item.strip()
        if item.isdecimal():
            named = [int(item)] if int(item) < len(uuids) else []
        else:
            named = [
                position for position, uuid in enumerate(uuids) if uuid and uuid.lower().startswith(item)
            ]
        if len(named) != 1 or "gpu-".startswith(item):
            break
        positions += named
    return positions


def hidden_by(name: str, *, others_visible: bool) -> Barrier:
    """A variable that hides every GPU is a slip, unless it names none at all."""
    setting = os.environ[name]
    if others_visible or hides_all(name):
        return Barrier("access", f"`{name}` hides it", wanted=True)
    return Barrier("access", f"`{name}` is `{setting}`, which names no GPU here", "correct or unset it")


def hides_all(name: str) -> bool:
    return os.environ.get(name, "0").strip().lower() in ("", "-1", "none", "nodevfiles")
