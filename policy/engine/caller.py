"""Turn what a governed program asked for into facts and settings."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from math import inf
from typing import Any

from .catalog import CPU_EP, Catalog, Form
from .conditions import Condition
from .evaluator import Evaluator
from .facts import DEVICE_TYPES
from .inventory import Target
from .kinds import ep_key, fold
from .request import AskedProvider, Caller, Request
from .rules import Rule, Setting
from .settings import DISABLED_OPTIMIZERS, Key, Offer

CALLER = "@caller"

_MICROSOFT = 0x1414  # Its Basic Render Driver is no GPU, and an EP never takes it by default.
_UNASKED = AskedProvider("")
_RULE = Rule(CALLER, "", 0, "options")


def ranks(request: Request, targets: Sequence[Target], evaluator: Evaluator) -> dict[Target, int]:
    """Return `caller.rank` for each target that the program asked for."""
    if request.caller is None:
        return {}
    found: dict[Target, int] = {}
    for rank, asked, named in asked_targets(request.caller, targets, evaluator.catalog):
        found |= dict.fromkeys(named, rank)
        spread = request.worker is not None and not evaluator.first_edition
        if spread and named and not _names_device(asked, _form(named[0], evaluator.catalog)):
            found |= {target: rank for target in targets if _kind(target) == _kind(named[0])}
    return found


def asked_targets(
    caller: Caller, targets: Sequence[Target], catalog: Catalog
) -> Iterator[tuple[int, AskedProvider, list[Target]]]:
    """Yield each provider whose EP is here, with its rank and the devices that it names.

    As in ONNX Runtime, an EP counts where it is first listed, and the CPU EP ends a list that lacks it.
    """
    seen: set[str] = set()
    for rank, asked in enumerate((*caller.providers, AskedProvider(CPU_EP)) if caller.providers else ()):
        if own := [target for target in targets if target.ep not in seen and _is_for(asked, target, catalog)]:
            seen.add(own[0].ep)
            yield rank, asked, _named(asked, own, _form(own[0], catalog))


def leaves_device_to_ep(caller: Caller, target: Target, catalog: Catalog) -> bool:
    """Return whether the program lets the EP choose, and the target's address would narrow that choice.

    An ordinal names the very device that the EP would take. A word such as Core ML's `CPUAndGPU` does not.
    """
    asked, form = asked_provider(caller, target, catalog), _form(target, catalog)
    if asked.devices or not form.default_device or form.address is None or target.entry.plugin:
        return False
    if form.address.ordinal is None:
        return True
    takes = _takes(asked.options, form)
    return not _names_device(asked, form) and takes in DEVICE_TYPES and takes != target.device.type


def steered_to(options: Mapping[str, str], own: Sequence[Target], form: Form) -> Target:
    """Return which of an EP's devices it takes under these options, if none of them is its address."""
    return min(own, key=partial(_preference, _takes(options, form)))


def offers(caller: Caller, target: Target, facts: Mapping[str, Any], catalog: Catalog) -> list[Offer]:
    """Return the program's options, as if a rule had set them."""
    form, options = _form(target, catalog), asked_provider(caller, target, catalog).options
    if "caller.rank" not in facts:  # These would steer the EP back to the device that it was moved from.
        options = {name: value for name, value in options.items() if name not in form.steering}
    settings = list(option_settings(options, form))
    if facts["ep.primary"]:
        settings += _session(caller.session)
        settings += _leaves(("config",), caller.config)
        settings += _companions(caller.providers[facts.get("caller.rank", len(caller.providers)) :], catalog)
    return [Offer(_RULE, setting, {}, literal=True) for setting in settings]


def asked_provider(caller: Caller, target: Target, catalog: Catalog) -> AskedProvider:
    return next((each for each in caller.providers if _is_for(each, target, catalog)), _UNASKED)


def _kind(target: Target) -> tuple[object, ...]:
    """Return what equal devices of one EP have in common."""
    return target.toolchain, target.device.discrete, target.device.memory


def _names_device(asked: AskedProvider, form: Form) -> bool:
    return bool(asked.devices or (form.address and asked.options.get(form.address.option)))


def _is_for(asked: AskedProvider, target: Target, catalog: Catalog) -> bool:
    own_names = target.entry.ort_name, catalog.entry(target.ep).group_name
    return asked.name in own_names or catalog.key(asked.name) == target.ep


def _form(target: Target, catalog: Catalog) -> Form:
    return catalog.entry(target.ep).form(target.entry.plugin)


def _named(asked: AskedProvider, own: Sequence[Target], form: Form) -> list[Target]:
    """Return those of an EP's devices that the program named, else the one that the EP takes by default."""
    if asked.devices:
        return [target for target in own if target.device.id in asked.devices]
    address = form.address
    if form.default_device and not (address and address.ordinal and _names_device(asked, form)):
        return [steered_to(asked.options, own, form)]
    if address is None:
        return [min(own, key=_default_first)]
    given = fold(asked.options.get(address.option, ""))
    by_address = {fold(target.entry.options.get(address.option, "")): target for target in reversed(own)}
    if address.ordinal is not None:  # A device whose number is unknown may be the one.
        return [by_address[number] for number in (given.lstrip("0") or "0", "") if number in by_address][:1]
    words = re.findall(r"[\w.]+", given)  # It may be a list, as in `AUTO:GPU,CPU`.
    if named := [by_address[each] for word in words for each in (word, f"{word}.0") if each in by_address]:
        return named[:1]
    if any(word.partition(".")[0] in map(fold, address.by_type.values()) for word in words):
        return []  # It names a device that is not here.
    return [min(own, key=lambda target: (target.device.type != "cpu", *_default_first(target)))]


def _takes(options: Mapping[str, str], form: Form) -> str | None:
    for each in form.default_device:
        given = "" if each.option is None else options.get(each.option)
        if given is not None and fnmatchcase(fold(given), fold(each.matches)):
            return each.takes
    return None


def _preference(takes: str | None, target: Target) -> tuple[object, ...]:
    """Sort first the device that the catalog's word stands for."""
    device = target.device
    if takes not in ("high-performance", "low-power"):
        return device.type != takes, *_default_first(target)
    # Windows states its own order. Elsewhere a discrete GPU is the faster one.
    index = device.metadata.get("DxgiHighPerformanceIndex", "")
    speed = int(index) if index.isdecimal() else inf, not device.discrete
    software = bool(device.virtual) or device.vendor_id == _MICROSOFT
    order = speed if takes == "high-performance" else tuple(-each for each in speed)
    return software, target.type_rank, order, _default_first(target)


def _default_first(target: Target) -> tuple[int, int]:
    return target.type_rank, target.facts.get("device.ordinal", 0)


def option_settings(options: Mapping[str, str], form: Form) -> Iterator[Setting]:
    """Yield provider options with their JSON taken apart, so that it merges with the rules' key by key."""
    for name, text in options.items():
        value: Any = text
        if name in form.options and form.options[name].type == "json":
            with suppress(ValueError):
                value = parsed if isinstance(parsed := json.loads(text), dict) else text
        yield from _leaves(("provider_options", name), value)


def _companions(providers: Sequence[AskedProvider], catalog: Catalog) -> Iterator[Setting]:
    """Yield the settings that bind the first provider's other devices, and put the other EPs behind it."""
    if providers and len(devices := providers[0].devices) > 1:
        yield Setting(("with_devices",), True, Condition("is", "device.id", devices))
    if behind := [key for asked in providers[1:] if (key := catalog.key(asked.name)) != ep_key(CPU_EP)]:
        yield Setting(("with_providers",), list(dict.fromkeys(behind)))


def _session(fields: Mapping[str, Any]) -> Iterator[Setting]:
    for name, value in fields.items():
        held = dict.fromkeys(value, True) if name == DISABLED_OPTIMIZERS else value
        yield from _leaves(("session", name), held)


def _leaves(key: Key, value: Any) -> Iterator[Setting]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _leaves((*key, name), item)
    else:
        yield Setting(key, value)
