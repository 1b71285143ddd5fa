"""Discovery merges ONNX Runtime's list with what the sources found, into one description of each device."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ..engine.inventory import Device, Host
from ..ort.listing import Listed, ListedDevice
from .products import product
from .survey import Sighting, Survey, pci_address
from .vendors import MICROSOFT, NVIDIA, vendor_name, vendor_title

_FLAGS = {"1": True, "0": False}
_WSL_ADAPTER = MICROSOFT, 0x008E
_LEAST_STEP = 256 << 20


@dataclass
class Card:
    """A card collects what is known of one GPU, NPU or CPU."""

    facts: Sighting
    listed: ListedDevice | None = None
    entries: list[Listed] = field(default_factory=list)
    found: bool = False  # A source saw it, so it is no double of another.


def gather(survey: Survey) -> list[Card]:
    """Return each device once, sorted by `_order` and then by its place in the listing."""
    cards = sorted(_listed(survey), key=_order)
    for sighting in _merged(survey.sightings):
        card = next((card for card in cards if not card.found and _same(card.facts, sighting)), None)
        if card is None:
            cards.append(Card(sighting, found=True))
        else:
            card.facts, card.found = sighting.over(card.facts), True
    kept: list[Card] = []
    for card in sorted(cards, key=lambda card: (not card.found, card.facts.discrete is None)):
        if original := next((other for other in kept if _doubles(card, other)), None):
            original.entries += card.entries
        else:
            kept.append(card)
    return sorted(_unmasked(kept, survey.orders.get("cuda", ())), key=_order)


def is_wsl_adapter(device: Device | Sighting) -> bool:
    """WSL shows each of the host's GPUs as such an adapter, at a PCI address of its own making."""
    return (device.vendor_id, device.product_id) == _WSL_ADAPTER


def _unmasked(cards: list[Card], cuda_order: Sequence[str]) -> list[Card]:
    """Each NVIDIA GPU takes over one of WSL's adapters, with the entries that ONNX Runtime lists on it.

    Nothing tells which is whose, and it does not matter: NVIDIA's EPs go by the CUDA ordinal. So those
    adapters come first to which an EP has given a number.
    """

    def number(card: Card) -> str:
        return min((entry.options.get("device_id", "~") for entry in card.entries), default="~")

    adapters = sorted((card for card in cards if is_wsl_adapter(card.facts)), key=number)
    gpus = [card for card in cards if card.facts.vendor_id == NVIDIA and card.facts.type == "gpu"]
    gpus.sort(key=lambda card: (card.facts.pci or card.facts.uuid) not in cuda_order)
    for gpu, adapter in zip(gpus, adapters, strict=False):
        gpu.entries += adapter.entries
        cards = [card for card in cards if card is not adapter]
    return cards


def _listed(survey: Survey) -> Iterable[Card]:
    cards: dict[Hashable, Card] = {}
    by_ep: dict[Hashable, list[Listed]] = {}
    for entry in survey.listing:
        by_ep.setdefault((entry.ep, entry.metadata.get("library_path")), []).append(entry)
    for key, device in _keyed(survey.hardware):
        cards.setdefault(key, Card(_listed_facts(device), device))
    for entries in by_ep.values():
        for entry, (key, device) in zip(entries, _keyed([each.device for each in entries]), strict=True):
            cards.setdefault(key, Card(_listed_facts(device), device)).entries.append(entry)
    return cards.values()


def _keyed(devices: Sequence[ListedDevice]) -> Iterator[tuple[Hashable, ListedDevice]]:
    """Devices that nothing tells apart go by their turn: each EP's second is the same one."""
    turns: Counter[Hashable] = Counter()
    for device in devices:
        facts = _listed_facts(device)
        if address := _address(facts):
            yield (facts.type, facts.virtual, address), device
        else:
            turns[kind := (facts.type, facts.virtual, facts.vendor_id, facts.product_id)] += 1
            yield (kind, turns[kind]), device


def _merged(sightings: Sequence[Sighting]) -> Iterable[Sighting]:
    merged: dict[Hashable, Sighting] = {}
    for turn, sighting in enumerate(sightings):
        key = _address(sighting) or turn
        merged[key] = merged[key].over(sighting) if key in merged else sighting
    return merged.values()


def _address(facts: Sighting) -> str | None:
    return "cpu" if facts.type == "cpu" else facts.pci or facts.luid


def _same(listed: Sighting, found: Sighting) -> bool:
    if listed.virtual or listed.type != found.type:
        return False
    if listed.pci and found.pci:
        return listed.pci == found.pci
    if listed.luid and found.luid:
        return listed.luid == found.luid
    return listed.type == "cpu" or _alike(listed, found)


def _alike(one: Sighting, other: Sighting) -> bool:
    return (one.type, one.vendor_id, one.product_id) == (other.type, other.vendor_id, other.product_id)


def _doubles(card: Card, other: Card) -> bool:
    """Windows lists a GPU again, under a new LUID, for each virtual display that it renders."""
    facts = card.facts
    if card.found or facts.pci or not facts.luid or not _alike(facts, other.facts):
        return False
    # The system has no list here. A machine has one integrated GPU, and a double may lack `Discrete`.
    known = other.facts.discrete
    return other.found or known is False or (known is True and facts.discrete is None)


def _order(card: Card) -> tuple[object, ...]:
    facts, metadata = card.facts, card.listed.metadata if card.listed else {}
    adapter = metadata.get("DxgiAdapterNumber", "~")
    ids = facts.vendor_id or 0, facts.product_id or 0
    return facts.type, bool(facts.virtual), facts.pci or "~", ids, adapter.zfill(4), facts.luid or ""


def describe(cards: Sequence[Card], host: Host) -> list[Device]:
    taken: Counter[str] = Counter()
    devices = []
    for card in cards:
        facts = _facts(card)
        taken[id := _id(facts)] += 1
        devices.append(_device(id if taken[id] == 1 else f"{id}-{taken[id]}", facts, card, host))
    return devices


def _facts(card: Card) -> Sighting:
    facts = card.facts
    for entry in sorted(card.entries, key=lambda entry: entry.ep):
        facts = facts.over(_reported_facts(entry))
    return facts.over(product(facts))


def _id(facts: Sighting) -> str:
    ids = f"{facts.vendor_id or 0:04x}-{facts.product_id or 0:04x}"
    address = facts.pci or facts.uuid or (facts.product_id is None and vendor_name(facts.vendor)) or ids
    if facts.virtual:
        return f"{facts.type}:virtual-{address}"
    return "cpu" if facts.type == "cpu" else f"{facts.type}:{address}"


def _device(id: str, facts: Sighting, card: Card, host: Host) -> Device:
    vendor = vendor_name(facts.vendor, facts.vendor_id) or "unknown"
    number = f" {facts.product_id:04x}" if facts.product_id else ""
    return Device(
        id,
        facts.type,
        vendor=vendor,
        vendor_id=facts.vendor_id,
        product_id=facts.product_id,
        name=facts.name or f"{vendor_title(vendor)} {facts.type.upper()}{number}",
        arch=facts.arch,
        capability=facts.capability,
        discrete=facts.discrete,
        virtual=bool(facts.virtual),
        memory=host.memory if id == "cpu" else _memory(facts),
        free_memory=_free_memory(facts),
        driver=facts.driver,
        pci=facts.pci,
        uuid=facts.uuid,
        metadata=dict(sorted(card.listed.metadata.items())) if card.listed else {},
    )


def _memory(facts: Sighting) -> int | None:
    """An integrated GPU's dedicated memory can be a sliver of what it uses, and would get it denied."""
    if facts.discrete:
        return facts.memory or facts.dedicated_memory or None
    if facts.dedicated_memory is None or facts.shared_memory is None:
        return facts.memory
    return facts.memory or facts.dedicated_memory + facts.shared_memory or None


def _free_memory(facts: Sighting) -> int | None:
    """Return a discrete card's free memory, rounded up to a quarter of a power of two.

    So an inventory rarely changes, and nothing that would fit is kept off. An idle card has all of its
    memory free, whatever its driver holds back.
    """
    if not facts.discrete or facts.free_memory is None or (total := _memory(facts)) is None:
        return None
    if facts.free_memory >= total * 0.9:
        return total
    step = max((1 << facts.free_memory.bit_length()) // 8, _LEAST_STEP)
    return min(-(-facts.free_memory // step) * step, total)


def _listed_facts(device: ListedDevice) -> Sighting:
    metadata = device.metadata
    mebibytes = re.fullmatch(r"(\d+) MB", metadata.get("DxgiVideoMemory", ""))
    return Sighting(
        device.type,
        vendor=device.vendor or None,
        vendor_id=device.vendor_id or None,
        product_id=device.product_id if device.type != "cpu" else None,  # A CPU's means nothing.
        name=_tidy(metadata.get("Description")),
        discrete=_FLAGS.get(metadata.get("Discrete", "")),
        virtual=metadata.get("is_virtual") == "1",
        dedicated_memory=int(mebibytes[1]) << 20 if mebibytes else None,
        pci=pci_address(address) if (address := metadata.get("pci_bus_id")) else None,
        luid=metadata.get("LUID"),
    )


def _reported_facts(entry: Listed) -> Sighting:
    """The keys are those of the OpenVINO, CUDA and MIGraphX plugins."""
    metadata, type = entry.metadata, entry.device.type
    name = _tidy(metadata.get("FULL_DEVICE_NAME") or metadata.get("cuda_device_name"))
    if type == "cpu":
        return Sighting(type, name=name)
    capability = metadata.get("cuda_compute_capability")
    memory = metadata.get(f"{type.upper()}_DEVICE_TOTAL_MEM_SIZE", "")
    # It may be `gfx90a:sramecc+:xnack-`, `GPU: vendor=0x8086 arch=v20.4.4` or `4000`.
    arch = metadata.get("arch", "").partition(":")[0] or metadata.get("DEVICE_ARCHITECTURE", "")
    return Sighting(
        type,
        name=name,
        arch=sm(capability) if capability else arch.rpartition("arch=")[2] or None,
        capability=capability,
        discrete={"discrete": True, "integrated": False}.get(metadata.get("DEVICE_TYPE", "")),
        memory=int(memory) or None if memory.isdecimal() else None,
    )


def sm(capability: str) -> str:
    """Return NVIDIA's name for the architecture of a compute capability."""
    return "sm_" + capability.replace(".", "")


def _tidy(name: str | None) -> str | None:
    return " ".join((name or "").split()) or None
