"""These tables say what a PCI id means, for a device that no driver describes.

AMD's GPU ids are those that AMD publishes in GPUOpen-Tools/device_info, ROCm/ROCT-Thunk-Interface
and libdrm's `amdgpu.ids`. The NPUs' are those of Linux's `ivpu` and `amdxdna` drivers, and those that
Huawei's own tools look for.
"""

from __future__ import annotations

from .survey import Sighting
from .vendors import AMD, HUAWEI, INTEL

_AMD_INTEGRATED = {
    "gfx902": "15d8 15d9 15dd",
    "gfx90c": "15e7 1636 1638 164c",
    "gfx942": "74a0",
    "gfx1013": "13f9 13fa 13fb 13fc 13fe 143f",
    "gfx1033": "163f",
    "gfx1035": "164d 1681",
    "gfx1036": "13c0 1506 164e",
    "gfx1103": "15bf 15c8 1900 1901",
    "gfx1150": "150e",
    "gfx1151": "1586",
    "gfx1152": "1114",
    "gfx1153": "1902",
}
_AMD_DISCRETE = {
    "gfx900": "6860 6861 6862 6863 6864 6867 6868 6869 686a 686b 686c 686d 686e 687f",
    "gfx904": "69a0 69a1 69a2 69a3 69af",
    "gfx906": "66a0 66a1 66a2 66a3 66a4 66a7 66af",
    "gfx908": "7388 738c 738e 7390",
    "gfx90a": "7408 740c 740f 7410",
    "gfx942": "74a1 74a2 74a5 74a8 74a9 74b5 74b6 74bd",
    "gfx950": "75a0 75a1 75a3 75b0 75b3",
    "gfx1010": "7310 7312 7318 7319 731a 731b 731e 731f",
    "gfx1011": "7360 7362",
    "gfx1012": "7340 7341 7343 7347 734f",
    "gfx1030": "73a0 73a1 73a2 73a3 73a5 73a9 73ab 73ac 73ad 73ae 73af 73bf",
    "gfx1031": "73c0 73c1 73c3 73ce 73da 73db 73dc 73dd 73de 73df",
    "gfx1032": "73e0 73e1 73e2 73e3 73e8 73e9 73ea 73eb 73ec 73ed 73ef 73ff",
    "gfx1034": "7420 7421 7422 7423 743f",
    "gfx1100": "7448 7449 744a 744b 744c 745e",
    "gfx1101": "73c4 73c5 73c8 7460 7461 7470 7478 747e",
    "gfx1102": "73f0 7480 7481 7483 7487 7489 748b 7499",
    "gfx1200": "7590",
    "gfx1201": "7550 7551",
}
_NPUS = {
    (INTEL, 0x7D1D): ("Intel AI Boost (Meteor Lake)", "3720"),
    (INTEL, 0xAD1D): ("Intel AI Boost (Arrow Lake)", "3720"),
    (INTEL, 0x643E): ("Intel AI Boost (Lunar Lake)", "4000"),
    (INTEL, 0xB03E): ("Intel AI Boost (Panther Lake)", "5010"),
    (0x1022, 0x1502): ("AMD Ryzen AI NPU", "xdna"),
    (0x1022, 0x17F0): ("AMD Ryzen AI NPU", "xdna2"),
}
# Their PCI class does not tell: the compression engine in Huawei's Kunpeng CPUs has the same one.
_ASCEND_NPUS = (0xD100, 0xD500, 0xD801, 0xD802, 0xD803, 0xD806)


def product(known: Sighting) -> Sighting:
    if known.type == "npu" and (npu := _NPUS.get((known.vendor_id or 0, known.product_id or 0))):
        return Sighting("npu", name=npu[0], arch=npu[1], discrete=False)
    if known.type != "gpu" or known.vendor_id != AMD:
        return Sighting(known.type)
    for discrete, table in ((False, _AMD_INTEGRATED), (True, _AMD_DISCRETE)):
        for arch, ids in table.items():
            if f"{known.product_id or 0:04x}" in ids.split():
                return Sighting("gpu", arch=arch, discrete=discrete)
    # The product is newer than this file. Its architecture tells, unless that comes in both forms.
    discrete, integrated = known.arch in _AMD_DISCRETE, known.arch in _AMD_INTEGRATED
    return Sighting("gpu", discrete=None if discrete == integrated else discrete)


def is_npu(vendor_id: int, product_id: int) -> bool:
    return (vendor_id, product_id) in _NPUS or (vendor_id == HUAWEI and product_id in _ASCEND_NPUS)
