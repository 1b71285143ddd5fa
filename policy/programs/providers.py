"""The providers that a program asks for, in whichever of ONNX Runtime's four ways."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

from ..engine.catalog import CPU_EP
from ..engine.inventory import Inventory
from ..engine.model import Model
from ..engine.request import AskedProvider
from ..ort.library import ort
from ..ort.listing import available_providers, find, listed
from .asked import ADD_DEVICES, ADD_PROVIDER, DELEGATE, OptionsCall
from .sight import hidden, visible_devices

_MOST_SELECTED = 8  # what ONNX Runtime tells a delegate
_WANTED_TYPE = {
    "PREFER_NPU": "NPU",
    "MAX_EFFICIENCY": "NPU",
    "MIN_OVERALL_POWER": "NPU",
    "PREFER_GPU": "GPU",
    "MAX_PERFORMANCE": "GPU",
}


def named_providers(providers: Any, provider_options: Any) -> list[AskedProvider]:
    """From the constructor's arguments, with ONNX Runtime's own errors and warnings."""
    named = {each[0] if isinstance(each, tuple) else each for each in providers or () if each}
    unseen = hidden()
    available = [name for name in available_providers() if name not in unseen] + sorted(unseen & named)
    check = ort().capi.onnxruntime_inference_collection.check_and_normalize_provider_args
    names, options = check(providers, provider_options, available)
    for name in names:
        if name not in available and name not in ort().get_all_providers():
            raise RuntimeError(f"Unknown Provider Type: {name}")  # its constructor then asks for the CPU EP
    return list(map(AskedProvider, names, options))


def added_providers(calls: Sequence[OptionsCall], inventory: Inventory, model: Model) -> list[AskedProvider]:
    """From the `SessionOptions`. The last selection policy counts only if no provider was added."""
    added = []
    for method, arguments, _ in calls:
        if method == ADD_PROVIDER:
            added.append(AskedProvider(*arguments))
        elif method == ADD_DEVICES:
            added.append(_on_devices(*arguments, inventory=inventory))
    if added or not calls:
        return added
    method, (selector,), _ = calls[-1]
    devices = sorted(visible_devices(), key=_selection_order)
    if method == DELEGATE:
        selected = selector(devices, dict(model.variants[0].files[0].metadata), {}, _MOST_SELECTED)
    else:
        types = _WANTED_TYPE.get(selector.name), "CPU"
        selected = [each for type in types for each in devices if each.device.type.name == type][:1]
    groups = groupby(selected, lambda each: each.ep_name)
    return [_on_devices(group, {}, inventory=inventory) for _, group in groups]


def _on_devices(devices: Iterable[Any], options: Mapping[str, str], *, inventory: Inventory) -> AskedProvider:
    """`devices` are the `OrtEpDevice`s of one EP."""
    devices, listing = list(devices), listed()
    name = devices[0].ep_name
    ids = [
        entry.device
        for device in devices
        for entry in inventory.ep_devices
        if entry.hardware is not None
        and (entry.ort_name or entry.ep) in (name, name.partition(".")[0])
        and getattr(find(name, entry.hardware, listing), "handle", None) is device
    ]
    # An EP that the inventory attaches by name finds its device in its options.
    address = {} if ids else dict(devices[0].ep_options)
    return AskedProvider(name, address | dict(options), tuple(ids))


def _selection_order(entry: Any) -> tuple[Any, ...]:
    """How ONNX Runtime sorts devices for a selection policy."""
    device = entry.device
    return (
        ("NPU", "GPU", "CPU").index(device.type.name),
        device.metadata.get("Discrete") != "1",
        entry.ep_vendor != device.vendor,
        entry.ep_name == CPU_EP,
        entry.ep_name,
    )
