"""Made-up hardware for the discovery tests: ONNX Runtime's listings, a Linux file tree, and NVML."""

from pathlib import Path
from types import SimpleNamespace

import ortpolicy
from ortpolicy.discovery import amd, pci
from ortpolicy.discovery.assembly import assemble
from ortpolicy.discovery.survey import Sighting, SourceReport, Survey
from ortpolicy.discovery.vendors import AMD, NVIDIA
from ortpolicy.engine.inventory import Host
from ortpolicy.engine.policy import ruleset_of
from ortpolicy.ort.listing import Listed, ListedDevice
from support import write

ROOT = Path("root")
GIB = 2**30
FIRST, SECOND = "0000:01:00.0", "0000:02:00.0"
CPU_ENTRY = Listed("CPUExecutionProvider", ListedDevice("cpu", "Intel", 0x8086), "Microsoft")


def entry(ep, vendor_id, product_id, type="gpu", *, about=None, options=None, **metadata):
    """An `OrtEpDevice`. `about` is the EP's metadata; the other keywords are the device's."""
    device = ListedDevice(type, "", vendor_id, product_id, metadata)
    return Listed(f"{ep}ExecutionProvider", device, "", about or {}, options or {})


def catalog():
    return ruleset_of(ortpolicy.load_policy()).catalog


def assembled(*listing, os="linux", providers=(), report=None, wheel="onnxruntime", libraries=(), **rest):
    """The inventory of a machine with the CPU EP, these entries, and what the sources reported."""
    if report is not None:
        rest |= {name: getattr(report, name) for name in ("sightings", "orders", "unseen", "problems")}
    installed = {"ort_version": "1.27.0", "ort_package": wheel, "cache_root": "/cache"}
    libraries = dict(libraries) | (report.libraries if report else {})
    host = Host("edge-7", os, cpus=8, memory=32 * GIB, libraries=libraries, **installed)
    names = [f"{name}ExecutionProvider" for name in providers]
    survey = Survey(host, [CPU_ENTRY, *listing], providers=names, **rest)
    return assemble(survey, catalog())


def device(inventory, id):
    return next(device for device in inventory.devices if device.id == id)


def addresses(inventory, ep):
    """The options of an EP's entries, by device."""
    return {each.device: each.options for each in inventory.ep_devices if each.ep == f"{ep}ExecutionProvider"}


def files(folder, contents):
    for name, content in contents.items():
        write(ROOT / folder / name, f"{content}\n")


def pci_device(address, vendor_id, product_id, driver, *, kind=0x030000, node=None, **attributes):
    """`node` is its device file, such as `dri/renderD128` or `accel/accel0`."""
    folder = f"sys/bus/pci/devices/{address}"
    ids = {"class": hex(kind), "vendor": hex(vendor_id), "device": hex(product_id)}
    files(folder, ids | attributes)
    if driver:
        target = (ROOT / "sys/bus/pci/drivers" / driver).absolute()
        target.mkdir(parents=True, exist_ok=True)
        (ROOT / folder / "driver").symlink_to(target)
    if node:
        (ROOT / folder / node.replace("dri/", "drm/")).mkdir(parents=True)
        files("dev", {node: ""})


def kfd_node(number, memory=None, **properties):
    folder = f"sys/class/kfd/kfd/topology/nodes/{number}"
    files(folder, {"properties": "\n".join(f"{name} {value}" for name, value in properties.items())})
    files("dev", {"kfd": ""})
    if memory:
        files(folder, {"mem_banks/0/properties": f"heap_type 1\nsize_in_bytes {memory}"})


def nvidia(pci, **facts):
    return Sighting("gpu", vendor_id=NVIDIA, product_id=0x2684, pci=pci, **facts)


def adapter(number, vendor_id=NVIDIA, product_id=0x2684, **metadata):
    return entry("Dml", vendor_id, product_id, LUID=f"7{number}", DxgiAdapterNumber=str(number), **metadata)


def radeon(node, bus, product_id=0x744C, version=110000, memory=24 * GIB, **attributes):
    minor = 127 + node
    pci_device(f"0000:{bus:02x}:00.0", AMD, product_id, "amdgpu", node=f"dri/renderD{minor}", **attributes)
    ids = {
        "device_id": product_id,
        "location_id": bus << 8,
        "drm_render_minor": minor,
        "unique_id": bus << 56,
    }
    kfd_node(node, memory, simd_count=192, gfx_target_version=version, **ids)


def probed(*providers):
    report = SourceReport()
    pci.probe(ROOT.absolute(), report)
    amd.probe(ROOT.absolute(), ROOT, report)
    return assembled(report=report, providers=providers)


def without_gpu_settings(monkeypatch):
    variables = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")
    for name in (*variables, "ROCM_PATH", "HIP_PATH"):
        monkeypatch.delenv(name, raising=False)


def nvml_error(name):
    import pynvml

    return pynvml.NVMLError(getattr(pynvml, f"NVML_ERROR_{name}"))


def nvml_card(bus, product_id=0x2684, memory=24 * GIB, free=None, **answers):
    """What NVML answers about a GPU at `0000:c<bus>:00.0`. An answer that is an error is raised."""
    return {
        "PciInfo": SimpleNamespace(busId=f"00000000:C{bus}:00.0", pciDeviceId=product_id << 16 | NVIDIA),
        "MemoryInfo": SimpleNamespace(total=memory, free=int(memory * 0.98 if free is None else free)),
        "CudaComputeCapability": (8, 9),
        "Name": "NVIDIA GeForce RTX 4090",
        "UUID": f"GPU-{bus}a7f",
        "MigMode": nvml_error("NOT_SUPPORTED"),
        "MaxMigDeviceCount": 0,
    } | answers


def fake_nvml(monkeypatch, *gpus, start=None, cuda=12040):
    """Put a made-up driver behind NVML's Python functions. `start` is the error that it starts with."""
    import pynvml

    def answer(value):
        if isinstance(value, pynvml.NVMLError):
            raise value
        return value

    functions = {
        "Init": lambda: answer(start),
        "Shutdown": lambda: None,
        "SystemGetDriverVersion": lambda: "550.54.14",
        "SystemGetCudaDriverVersion": lambda: cuda,
        "DeviceGetCount": lambda: len(gpus),
        "DeviceGetHandleByIndex": lambda index: answer(gpus[index]),
        "DeviceGetMigDeviceHandleByIndex": lambda gpu, index: answer(gpu["parts"][index]),
    }
    functions |= {f"DeviceGet{name}": lambda gpu, name=name: answer(gpu[name]) for name in nvml_card(1)}
    for name, function in functions.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", function)
