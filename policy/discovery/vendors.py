"""Each vendor gets one name, however ONNX Runtime, a driver or an EP spells it."""

from __future__ import annotations

import re

AMD, APPLE, HUAWEI, INTEL, MICROSOFT, NVIDIA = 0x1002, 0x106B, 0x19E5, 0x8086, 0x1414, 0x10DE

_BY_ID = {
    AMD: "AMD",
    0x1022: "AMD",  # AMD's CPUs and NPUs have this id.
    APPLE: "Apple",
    HUAWEI: "Huawei",
    INTEL: "Intel",
    MICROSOFT: "Microsoft",
    NVIDIA: "NVIDIA",
    0x1014: "IBM",
    0x102B: "Matrox",
    0x1234: "QEMU",
    0x13B5: "Arm",
    0x15AD: "VMware",
    0x17CB: "Qualcomm",
    0x5143: "Qualcomm",
    0x4D4F4351: "Qualcomm",  # This is the ACPI id `QCOM`.
    0x1A03: "ASPEED",
    0x1AF4: "Virtio",
    0x1D0F: "Amazon",
    0x1DA3: "Habana",
}
_TITLES = {title.lower(): title for title in (*_BY_ID.values(), "Google", "Rockchip", "VeriSilicon")}
VENDORS = tuple(_TITLES)
_SPELLINGS = {"advanced micro devices": "amd", "authenticamd": "amd", "genuineintel": "intel"}


def vendor_name(text: str | None = None, vendor_id: int | None = None) -> str | None:
    """Name a vendor by its id if that is known, else by the text: `Intel(R) Corporation` is `intel`."""
    if vendor_id in _BY_ID:
        return _BY_ID[vendor_id].lower()
    folded = (text or "").strip().lower()
    if (word := re.split(r"\W", folded)[0]) in _TITLES:
        return word
    spelt = next((name for start, name in _SPELLINGS.items() if folded.startswith(start)), folded)
    return spelt or (f"{vendor_id:#06x}" if vendor_id else None)


def vendor_title(name: str) -> str:
    return _TITLES.get(name, name)
