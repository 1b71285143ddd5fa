"""This source asks NVIDIA's management library (NVML), which describes GPUs without starting CUDA."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..storage.locks import Lock
from .devices import sm
from .ordinals import ask_runtime, hidden_by, hides_all, visible
from .survey import Barrier, Sighting, SourceReport, pci_address
from .vendors import NVIDIA

_lock = Lock()  # All threads share pynvml's table of functions.
_VISIBLE = "CUDA_VISIBLE_DEVICES"
_CHECK = "check the driver with `nvidia-smi`"


def probe(root: Path, report: SourceReport) -> None:
    import pynvml

    unseen = report.unseen.setdefault("cuda", {})
    with _lock:
        try:
            pynvml.nvmlInit()
            try:
                gpus, order = _describe(pynvml, report)
            finally:
                pynvml.nvmlShutdown()
        except pynvml.NVMLError as error:
            unseen[None] = _why_no_answer(root, pynvml, error)
            gpus, order = [], None
    report.sightings[:0] = gpus  # Users know NVML's name and driver version, so those hold.
    report.orders["cuda"] = order = ask_runtime("cuda", gpus) if order is None else order
    if order and not gpus:  # CUDA works without NVML, but nothing describes its GPUs.
        report.problems.append(unseen[None].cause)
    withheld = "this process was not given it, as by a container's `NVIDIA_VISIBLE_DEVICES`"
    unseen.setdefault(None, Barrier("access", withheld))
    for gpu in (gpu for gpu in gpus if (gpu.pci or gpu.uuid) not in order):
        unseen[gpu.pci or gpu.uuid] = (
            hidden_by(_VISIBLE, others_visible=bool(order))
            if _VISIBLE in os.environ
            else Barrier("driver", "CUDA does not start on it", _CHECK)
        )


def _why_no_answer(root: Path, nvml: Any, error: Any) -> Barrier:
    """A container sees the host's kernel module, even if it was given no GPU."""
    cause, wanted = f"NVIDIA's driver does not answer: {error}", hides_all(_VISIBLE)
    if error.value == nvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH:
        return Barrier("driver", cause, "restart the machine, whose driver was updated", wanted)
    if os.access(root / "sys/module/nvidia", os.F_OK) and not os.access(root / "dev/nvidiactl", os.F_OK):
        fix = "start the container with `--gpus all`, or give its pod an `nvidia.com/gpu`"
        return Barrier("access", "there is no `/dev/nvidiactl` here", fix, wanted)
    return Barrier("driver", cause, _CHECK, wanted)


def _describe(nvml: Any, report: SourceReport) -> tuple[list[Sighting], list[str] | None]:
    driver = _supported(nvml, nvml.nvmlSystemGetDriverVersion)
    if cuda := _supported(nvml, nvml.nvmlSystemGetCudaDriverVersion):
        report.libraries["cuda"] = f"{cuda // 1000}.{cuda % 1000 // 10}"
    gpus, order_is_known = [], True  # It is unknown once a GPU is withheld or divided.
    for index in range(nvml.nvmlDeviceGetCount()):
        try:
            handle = nvml.nvmlDeviceGetHandleByIndex(index)
        except nvml.NVMLError as error:
            if error.value != nvml.NVML_ERROR_NO_PERMISSION:  # That is how a scheduler withholds a GPU.
                report.problems.append(f"NVIDIA GPU {index} does not answer: {error}")
                report.unseen["cuda"][None] = Barrier("driver", f"it does not answer: {error}", _CHECK)
            order_is_known = False
            continue
        instance = _instance(nvml, handle)
        gpus.append(_sighting(nvml, handle, instance or handle, driver))
        order_is_known = order_is_known and instance is None
    return gpus, _order(gpus) if order_is_known else None


def _sighting(nvml: Any, handle: Any, part: Any, driver: str | None) -> Sighting:
    pci = _supported(nvml, nvml.nvmlDeviceGetPciInfo, handle)
    memory = _supported(nvml, nvml.nvmlDeviceGetMemoryInfo, part)
    numbers = _supported(nvml, nvml.nvmlDeviceGetCudaComputeCapability, handle)
    capability = numbers and f"{numbers[0]}.{numbers[1]}"
    return Sighting(
        "gpu",
        vendor_id=NVIDIA,
        product_id=pci and pci.pciDeviceId >> 16,
        name=_supported(nvml, nvml.nvmlDeviceGetName, part),
        arch=capability and sm(capability),
        capability=capability,
        discrete=True if memory else None,  # A GPU that shares the host's memory reports none.
        memory=memory and memory.total,
        free_memory=memory and memory.free,
        driver=driver,
        pci=pci and pci_address(pci.busId),
        uuid=_supported(nvml, nvml.nvmlDeviceGetUUID, handle),
    )


def _instance(nvml: Any, handle: Any) -> Any:
    """Of a GPU that MIG has divided, a process gets one part: the one that it names, else the first."""
    mode = _supported(nvml, nvml.nvmlDeviceGetMigMode, handle)
    if not mode or not mode[0]:
        return None
    positions = range(_supported(nvml, nvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0)
    parts = [
        _supported(nvml, nvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, position) for position in positions
    ]
    by_uuid = {_supported(nvml, nvml.nvmlDeviceGetUUID, part): part for part in parts if part is not None}
    named = map(str.strip, os.environ.get(_VISIBLE, "").split(","))
    return next((by_uuid[uuid] for uuid in (*named, *by_uuid) if uuid in by_uuid), handle)


def _order(gpus: Sequence[Sighting]) -> list[str] | None:
    """CUDA puts the fastest first, by a measure that only it knows, and equals in the order of the bus."""
    if len({gpu.product_id for gpu in gpus}) > 1 and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        return None
    gpus = sorted(gpus, key=lambda gpu: gpu.pci or "")
    positions = visible(os.environ.get(_VISIBLE), [gpu.uuid for gpu in gpus])
    if len(set(positions)) < len(positions):
        return []  # CUDA refuses to start.
    return [gpus[position].pci or gpus[position].uuid or "" for position in positions]


def _supported(nvml: Any, query: Callable[..., Any], *arguments: object) -> Any:
    """Old drivers, WSL and Jetson each lack some queries."""
    try:
        return query(*arguments)
    except nvml.NVMLError:
        return None
