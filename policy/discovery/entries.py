"""Discovery lists each EP on each device, with the EP's own address for that device."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ..engine.catalog import Address, Catalog, Ep
from ..engine.inventory import Device, EpDevice
from ..engine.kinds import ep_key
from ..ort.listing import Listed, identify
from .devices import Card, is_wsl_adapter
from .plugins import is_plugin, owner
from .survey import Survey
from .vendors import vendor_name

Described = Sequence[tuple[Card, Device]]


def entries(survey: Survey, catalog: Catalog, described: Described) -> list[EpDevice]:
    """Return the entries that ONNX Runtime lists, and those of the EPs that it only names."""
    found = [entry for card, device in described for entry in _listed(survey, catalog, card, device)]
    unlisted = set(map(catalog.key, survey.providers)) - {ep_key(entry.ep) for entry in found}
    found += [
        EpDevice(ep.name, device.id, vendor_name(ep.vendor), survey.host.ort_version, plugin=False)
        for ep in catalog.eps
        if ep_key(ep.name) in unlisted
        for card, device in described
        if drives(ep, device, survey.host.os) and not device.virtual and card.facts.barrier is None
    ]
    devices = {device.id: device for _, device in described}
    addressed = []
    for entry in found:
        ep, device = catalog.find(entry.ep), devices[entry.device]
        address = ep.form(entry.plugin).address if ep else None
        if address is None:
            addressed.append(entry)
        elif not hidden(device, address, survey.orders):
            peers = [devices[other.device] for other in found if other.ep == entry.ep]
            addressed.append(_addressed(entry, device, peers, address, survey.orders))
    return sorted(addressed, key=lambda entry: (entry.device, entry.ep))


def drives(ep: Ep, device: Device, os: str | None) -> bool:
    # Under WSL, NVML finds NVIDIA's GPUs. Any other may be AMD's or Intel's, which only trying can tell.
    vendors = (None, "amd", "intel") if is_wsl_adapter(device) else (None, device.vendor)
    return any(
        kind.type == device.type and vendor_name(kind.vendor) in vendors and kind.os in (None, os)
        for kind in ep.hardware
    )


def hidden(device: Device, address: Address, orders: Mapping[str, Sequence[str]]) -> bool:
    """Tell whether the runtime under an EP is known not to see a device. ONNX Runtime may still list it."""
    order, key = orders.get(address.ordinal or ""), device.pci or device.uuid
    return order is not None and not device.virtual and (key not in order if key else not order)


def _listed(survey: Survey, catalog: Catalog, card: Card, device: Device) -> Iterator[EpDevice]:
    """Keep one entry for each EP, since a library that was registered twice lists its devices twice."""
    by_ep: dict[str, EpDevice] = {}
    for listed in sorted(card.entries, key=lambda listed: catalog.find(listed.ep) is None):
        if ep_key(listed.ep) not in catalog.group_keys:
            entry = _entry(listed, device, owner(listed, catalog, survey.plugins), survey)
            by_ep.setdefault(entry.ep, entry)
    yield from by_ep.values()


def _entry(listed: Listed, device: Device, ep: Ep | None, survey: Survey) -> EpDevice:
    metadata = dict(sorted(listed.metadata.items()))
    library = metadata.pop("library_path", None)
    return EpDevice(
        ep.name if ep else listed.ep,
        device.id,
        # The catalog comes first: ONNX Runtime credits Microsoft with every EP that it ships.
        vendor=vendor_name(ep.vendor if ep and ep.vendor else listed.vendor),
        version=metadata.get("version") or None,
        plugin=is_plugin(listed, ep),
        library=library,
        ort_name=listed.ep if ep and ep.name != listed.ep else None,
        hardware=identify(listed, survey.listing),
        metadata=metadata,
        options=dict(sorted(listed.options.items())),
    )


def _addressed(
    entry: EpDevice,
    device: Device,
    peers: Sequence[Device],
    address: Address,
    orders: Mapping[str, Sequence[str]],
) -> EpDevice:
    """Where the address is not known, the EP's own default stands."""
    order, key = orders.get(address.ordinal or "", ()), device.pci or device.uuid
    value = None
    if address.ordinal == "dxgi":
        value = device.metadata.get("DxgiAdapterNumber")
    elif key in order:
        value = str(order.index(key))
    elif entry.hardware is None and (value := address.by_type.get(device.type)):
        # Several of a type are numbered as OpenVINO does it: `GPU.0` is the integrated one.
        alike = sorted((peer for peer in peers if peer.type == device.type), key=lambda d: bool(d.discrete))
        value += f".{alike.index(device)}" if len(alike) > 1 else ""
    return entry if value is None else replace(entry, options={**entry.options, address.option: value})
