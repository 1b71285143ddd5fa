"""Discovery says what stands between the machine and its accelerators, and what to do about it.

Idle hardware is `Unclaimed`, which is no fault. It is an `Obstacle` too only if an EP for it is installed
and nobody chose to keep the two apart, so a healthy machine has none.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from ..engine.catalog import Catalog, Ep
from ..engine.inventory import Device, EpDevice, Host, Obstacle, Unclaimed
from ..engine.kinds import Version, short_ep
from ..ort.listing import REMOTE_EP
from .devices import Card, is_wsl_adapter
from .entries import Described, drives, hidden
from .survey import Barrier, Survey
from .sysfs import read

_CUDA_WHEEL = "onnxruntime-gpu"
_CUDA_12 = "<1.27"  # These releases of that wheel are built for CUDA 12.
_CUDA_13_OLDEST_CARD = "7.5"


def unclaimed(card: Card, device: Device, survey: Survey, catalog: Catalog) -> Unclaimed:
    """Say why no EP drives a device, and what to install."""
    suited = _suited(device, survey, catalog)
    installed = [ep for ep in suited if _is_installed(ep, survey)]
    barriers = (_barrier(ep, card, device, survey) for ep in installed or suited)
    if barrier := card.facts.barrier or next(filter(None, barriers), None):
        return Unclaimed(device.id, str(barrier))
    if installed:
        return Unclaimed(device.id, f"{_names(installed)} is installed, but did not load")
    if is_wsl_adapter(device):
        return Unclaimed(device.id, "WSL does not say whose it is")
    if not (offered := [ep for ep in suited if ep.plugin or _package(ep)] or suited):
        return Unclaimed(device.id, "no EP in the catalog is made for it")
    packages = dict.fromkeys(filter(None, map(_package, offered)))
    return Unclaimed(device.id, f"it needs {_names(offered)}", tuple(packages))


def obstacles(
    described: Described, ep_devices: Sequence[EpDevice], survey: Survey, catalog: Catalog
) -> Iterator[Obstacle]:
    """Yield one obstacle for each EP and cause, however many devices it bears on."""
    entries = {(entry.ep, entry.device): entry for entry in ep_devices}
    blocked: dict[tuple[str, Barrier], list[Device]] = {}
    for card, device in described:
        if device.type == "cpu" or device.virtual:
            continue
        for ep in _suited(device, survey, catalog):
            # One that needs more than its wheel came with it for another EP, and nobody asked for it.
            if ep.needs or not _is_installed(ep, survey):
                continue
            if entry := entries.get((ep.name, device.id)):
                barrier = _wheel_barrier(ep, entry, device, survey)
            else:
                barrier = card.facts.barrier or _barrier(ep, card, device, survey)
                # Where an EP has some of the devices, a scheduler has given the others to someone else.
                shared = any(name == ep.name and id.startswith(device.type) for name, id in entries)
                if barrier and (barrier.wanted or (shared and barrier.kind == "access")):
                    continue
            if barrier:
                blocked.setdefault((ep.name, barrier), []).append(device)
    for (name, barrier), (first, *others) in blocked.items():
        what = f"{first.name} ({first.id})" + (f" and {len(others)} more" if others else "")
        cause = f"{short_ep(name)} cannot drive {what}: {barrier.cause}"
        yield Obstacle(barrier.kind, cause, name, None if others else first.id, barrier.fix)


def unknown_providers(survey: Survey, catalog: Catalog) -> Iterator[str]:
    """Name the wheel's EPs that can be no candidate, since nothing says what they drive."""
    known = {entry.ep for entry in survey.listing} | {REMOTE_EP}
    for name in survey.providers:
        if name not in known and catalog.find(name) is None:
            yield (
                f"ONNX Runtime has `{name}`, which the catalog lacks; to use it, say in a rule file what it "
                f"drives: `catalog: {{{name}: {{hardware: {{type: npu}}, builtin: {{}}}}}}`"
            )


def clashing_wheels(site: Path, loaded: str | None) -> Obstacle | None:
    """ONNX Runtime's wheels install the same files, and so overwrite one another in the folder `site`."""
    names = sorted(
        folder.name.partition("-")[0].replace("_", "-")
        for folder in site.glob("*onnxruntime*.dist-info")
        if "\nonnxruntime/__init__.py," in f"\n{read(folder / 'RECORD')}"
    )
    if len(names) < 2:
        return None
    cause = f"the wheels {' and '.join(f'`{name}`' for name in names)} overwrite each other"
    # A library's dependency brings in the plain wheel; a person chose the other.
    chosen = next((name for name in names if name != "onnxruntime"), names[0])
    fix = f"run `pip uninstall -y {' '.join(names)}`, then install one, as in `{_pip(chosen)}`"
    return Obstacle("wheels", f"{cause}, and `{loaded}` is the one in use" if loaded else cause, fix=fix)


def install_command(package: str, host: Host, catalog: Catalog) -> str:
    """A wheel of ONNX Runtime must take the place of the one that is there; a plugin need not."""
    command = _pip(package, _CUDA_12 if package == _CUDA_WHEEL and _major(host, "cuda") == 12 else "")
    if any(ep.builtin and ep.builtin.package == package for ep in catalog.eps):
        return f"pip uninstall -y {host.ort_package or 'onnxruntime'} && {command}"
    return command


def _pip(package: str, releases: str = "") -> str:
    """With its extras, the CUDA wheel needs nothing of the system but the driver."""
    return (
        f'pip install "{package}[cuda,cudnn]{releases}"'
        if package == _CUDA_WHEEL
        else f"pip install {package}"
    )


def _barrier(ep: Ep, card: Card, device: Device, survey: Survey) -> Barrier | None:
    """Say why an EP that is made for a device has no entry on it, unless the EP itself is missing."""
    address = ep.form(None).address
    if address and address.ordinal and hidden(device, address, survey.orders):
        unseen = survey.unseen.get(address.ordinal, {})
        unknown = Barrier("driver", f"{address.ordinal.upper()} does not see it", "check the driver")
        return unseen.get(device.pci or device.uuid) or unseen.get(None, unknown)
    if not _is_loaded(ep, survey):
        return None
    if is_wsl_adapter(device):
        wheel = ep.builtin and ep.builtin.package
        fix = f"use the wheel `{wheel}` in place of the plugin" if wheel else None
        return Barrier("driver", "WSL hides the GPU's vendor, so the plugin does not list it", fix)
    for name, hardware, barrier in survey.refusals:
        if name == ep.name and hardware == card.listed:
            return barrier
    return Barrier("driver", f"{short_ep(ep.name)} is installed, but does not list it", "check the driver")


def _wheel_barrier(ep: Ep, entry: EpDevice, device: Device, survey: Survey) -> Barrier | None:
    """Say why an EP of a CUDA wheel will fail on a GPU that it sees."""
    host, address = survey.host, ep.form(plugin=False).address
    built_for = _major(host, "ort_cuda")
    if entry.plugin or built_for is None or address is None or address.ordinal != "cuda":
        return None
    wheel = f"{host.ort_package} {host.ort_version} is built for CUDA {built_for}"
    if built_for >= 13 and device.capability and Version(device.capability) < Version(_CUDA_13_OLDEST_CARD):
        cause = f"{wheel}, which needs capability {_CUDA_13_OLDEST_CARD}, and it has {device.capability}"
        return Barrier("wheels", cause, f"run `{_pip(_CUDA_WHEEL, _CUDA_12)}`")
    # A driver runs what was built for any release of its own major version.
    if (supported := _major(host, "cuda")) is not None and supported < built_for:
        cause = f"{wheel}, and driver {device.driver} supports only CUDA {host.libraries['cuda']}"
        other_wheel = f"run `{_pip(_CUDA_WHEEL, _CUDA_12)}`, or " if supported == 12 else ""
        return Barrier("driver", cause, f"{other_wheel}update the driver")
    if survey.missing_libraries:
        cause = f"there is no {', '.join(f'`{name}`' for name in survey.missing_libraries)} here"
        same_release = _pip(_CUDA_WHEEL, f"=={host.ort_version}")
        return Barrier("library", cause, f"run `{same_release}`")
    return None


def _major(host: Host, library: str) -> int | None:
    text = host.libraries.get(library, "").partition(".")[0]
    return int(text) if text.isdecimal() else None


def _suited(device: Device, survey: Survey, catalog: Catalog) -> list[Ep]:
    """An EP for any GPU is left out: it is no advice for a server's display chip."""
    return [
        ep
        for ep in catalog.eps
        if drives(ep, device, survey.host.os) and any(kind.vendor for kind in ep.hardware)
    ]


def _package(ep: Ep) -> str | None:
    """Prefer the plugin's package, which spares the user a change of ONNX Runtime's wheel."""
    return ep.form(plugin=True).package or ep.form(plugin=False).package


def _is_installed(ep: Ep, survey: Survey) -> bool:
    return ep.name in survey.providers or _stage(ep, survey) != "not_found"


def _is_loaded(ep: Ep, survey: Survey) -> bool:
    return ep.name in survey.providers or _stage(ep, survey) == "registered"


def _stage(ep: Ep, survey: Survey) -> str:
    return next((status.stage for status in survey.plugins if status.ep == ep.name), "not_found")


def _names(eps: list[Ep]) -> str:
    return " or ".join(short_ep(ep.name) for ep in eps)
