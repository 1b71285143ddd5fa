"""This module asks an EP whether it can drive a device, and whether a compiled model suits one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from .library import brief, native
from .listing import Listed, ListedDevice

_VERDICTS = {
    "EP_SUPPORTED_OPTIMAL": "optimal",
    "EP_SUPPORTED_PREFER_RECOMPILATION": "prefer_recompilation",
    "EP_NOT_APPLICABLE": "not_applicable",
    "EP_UNSUPPORTED": "unsupported",
}
# These are the bits of `OrtDeviceEpIncompatibilityReason`.
_REASONS = {1: "the driver does not suit it", 2: "it does not support the device", 4: "it lacks a library"}
_MISSING_DEPENDENCY = 4


class VerdictError(Exception):
    """The EP did not answer."""


def verdict(entries: Sequence[Listed], compatibility_info: str) -> str:
    handles = [entry.handle for entry in entries]
    try:
        answer = native().get_model_compatibility_for_ep_devices(handles, compatibility_info)
        return _VERDICTS[answer.name]
    except Exception as error:
        raise VerdictError(brief(error)) from error


def refusal(ep: str, device: ListedDevice) -> tuple[Literal["driver", "library"], str] | None:
    """Return the kind of an EP's objection to a device, and its words. Most EPs have none to give."""
    try:
        details = native().get_hardware_device_ep_incompatibility_details(ep, device.handle)
    except Exception:  # noqa: BLE001 (before 1.27 there is no such function, and an EP may raise anything)
        return None
    if not (bits := details["reasons_bitmask"]):
        return None
    reasons = " and ".join(text for bit, text in _REASONS.items() if bits & bit) or "it cannot"
    notes = " ".join((details["notes"] or "").split())
    kind: Literal["driver", "library"] = "library" if bits & _MISSING_DEPENDENCY else "driver"
    return kind, f"the EP says that {reasons}" + (f" ({notes})" if notes else "")
