"""Discovery probes each source, registers the plugins, and assembles what they found."""

from __future__ import annotations

import os
import platform
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..engine.catalog import Catalog
from ..engine.inventory import Inventory, PluginStatus
from ..ort.compatibility import refusal
from ..ort.library import CUDNN, brief, missing_cuda_libraries, site_folder, wheel_cuda
from ..ort.listing import Listed, ListedDevice, available_providers, listed, listed_hardware
from .assembly import assemble
from .host import cpu, host, installed_memory
from .obstacles import clashing_wheels
from .plugins import load_plugins
from .survey import Barrier, Sighting, SourceError, SourceReport, Survey
from .sysfs import access_barrier
from .vendors import AMD, NVIDIA, vendor_name

# These show NVIDIA's driver where no PCI bus shows the GPU, as in a sandbox, on Jetson or under WSL.
_NVIDIA_FILES = ("dev/nvidiactl", "etc/nv_tegra_release", "usr/lib/wsl/lib/libnvidia-ml.so.1")


def discover_inventory(catalog: Catalog) -> Inventory:
    return assemble(survey_machine(catalog, Path("/")), catalog)


def survey_machine(catalog: Catalog, root: Path) -> Survey:
    """Probe the machine whose `sys`, `proc` and `dev` are in `root`."""
    site, hardware = site_folder(), listed_hardware()
    report, chip, flags = SourceReport(), Sighting("cpu"), None
    with _guarded("the CPU's description", report):
        chip, flags = cpu(root)
    report.sightings.append(chip)
    probe_accelerators(root, site, chip, hardware, report)
    missing = _cuda_wheel(report)
    this = host(root, flags, report.libraries)
    obstacles = [clash] if (clash := clashing_wheels(site, this.ort_package)) else []
    plugins = load_plugins(catalog, this, obstacles)
    listing, providers = listed(), available_providers()
    return Survey(
        this,
        listing,
        hardware,
        providers,
        sightings=[*report.sightings, *off_the_bus(root, catalog, providers)],
        orders=report.orders,
        unseen=report.unseen,
        plugins=plugins,
        refusals=list(refusals(plugins, listing, [each for each in hardware if each.type != "cpu"])),
        missing_libraries=missing,
        problems=report.problems,
        obstacles=obstacles,
    )


def probe_accelerators(
    root: Path, site: Path, chip: Sighting, hardware: Sequence[ListedDevice], report: SourceReport
) -> None:
    """A vendor's source is imported only where there is its hardware: this is on the path of each start."""
    with _guarded("the system's list of devices", report):
        _system(root, chip, report)
    vendors = {device.vendor_id for device in hardware if device.type == "gpu"}
    vendors |= {each.vendor_id or 0 for each in report.sightings if each.type == "gpu"}
    if AMD in vendors:
        with _guarded("AMD's driver", report):
            from . import amd

            amd.probe(root, site, report)
    if NVIDIA in vendors or any(os.access(root / name, os.F_OK) for name in _NVIDIA_FILES):
        with _guarded("NVIDIA's driver", report):
            from . import nvidia

            nvidia.probe(root, report)


def off_the_bus(root: Path, catalog: Catalog, providers: Sequence[str]) -> Iterator[Sighting]:
    """Find the accelerators that show only as a device file. The installed EP tells whose they are."""
    for ep in (ep for ep in catalog.eps if ep.name in providers):
        for kind in ep.hardware:
            if kind.file and os.access(file := root / kind.file.lstrip("/"), os.F_OK):
                yield Sighting(kind.type, kind.vendor, barrier=access_barrier(root, [file]))


def refusals(
    plugins: Sequence[PluginStatus], listing: Sequence[Listed], hardware: Sequence[ListedDevice]
) -> Iterator[tuple[str, ListedDevice, Barrier]]:
    """Ask each plugin why it does not list the other devices."""
    for status in (status for status in plugins if status.stage == "registered"):
        own = [entry.device for entry in listing if entry.ep == status.ep]
        for device in hardware:
            if device not in own and (answer := refusal(status.ep, device)):
                yield status.ep, device, Barrier(*answer)


def _cuda_wheel(report: SourceReport) -> tuple[str, ...]:
    """Note what a CUDA wheel was built for, and give the libraries that it lacks, if a GPU needs them."""
    if (version := wheel_cuda()) is None:
        return ()
    report.libraries["ort_cuda"] = version
    if not report.orders.get("cuda"):
        return ()
    if CUDNN not in (missing := missing_cuda_libraries()):
        report.libraries["cudnn"] = "9"
    return missing


@contextmanager
def _guarded(source: str, report: SourceReport) -> Iterator[None]:
    """A source that fails is a problem, and hides no other."""
    try:
        yield
    except SourceError as error:
        report.problems.append(str(error))
    except Exception as error:  # noqa: BLE001 (Drivers and their bindings can raise anything.)
        report.problems.append(f"cannot read {source}: {brief(error)}")


def _system(root: Path, chip: Sighting, report: SourceReport) -> None:
    if sys.platform == "win32":
        from . import win32, windows

        report.sightings += windows.sightings(win32.nodes(), win32.memories())
    elif vendor_name(chip.vendor) == "apple" and sys.platform == "darwin":
        from . import apple

        report.sightings += apple.sightings(chip, installed_memory(), platform.mac_ver()[0] or None)
    else:
        from . import pci

        pci.probe(root, report)
