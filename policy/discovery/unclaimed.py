"""Why no EP drives a device, and what to install."""

from __future__ import annotations

from ..engine.catalog import Catalog, Ep
from ..engine.inventory import Device, Unclaimed
from ..engine.kinds import short_ep
from .entries import drives, hidden
from .survey import Survey

_UNSEEN = {
    "cuda": "CUDA does not see it: check the driver and `CUDA_VISIBLE_DEVICES`",
    "hip": "HIP does not see it: check `/dev/kfd`, `ROCR_VISIBLE_DEVICES` and `HIP_VISIBLE_DEVICES`",
}


def unclaimed(device: Device, obstacle: str | None, survey: Survey, catalog: Catalog) -> Unclaimed:
    if obstacle is not None:
        return Unclaimed(device.id, obstacle)
    # An EP for any GPU is no advice for a server's display chip.
    suited = [
        ep
        for ep in catalog.eps
        if drives(ep, device, survey.host.os) and any(kind.vendor for kind in ep.hardware)
    ]
    if not suited:
        return Unclaimed(device.id, "no EP in the catalog is made for it")
    for ep in suited:
        address = ep.form(None).address
        if address and hidden(device, address, survey.orders):
            return Unclaimed(device.id, _UNSEEN[address.ordinal or ""])
    if installed := [ep for ep in suited if _installed(ep, survey)]:
        return Unclaimed(
            device.id, f"{_names(installed)} is installed, but does not list it: check the driver"
        )
    packages = dict.fromkeys(filter(None, map(_package, suited)))
    return Unclaimed(device.id, f"it needs {_names(suited)}", tuple(packages))


def _package(ep: Ep) -> str | None:
    """A plugin if there is one: it spares the user a change of ONNX Runtime's wheel."""
    return ep.form(plugin=True).package or ep.form(plugin=False).package


def _installed(ep: Ep, survey: Survey) -> bool:
    found = (status.ep for status in survey.plugins if status.stage != "not_found")
    return ep.name in (*survey.providers, *found)


def _names(eps: list[Ep]) -> str:
    return " or ".join(short_ep(ep.name) for ep in eps)
