"""These are the calls into Windows that the source `windows` needs."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from uuid import UUID

from .windows import DeviceNode

assert sys.platform == "win32"

import winreg  # noqa: E402 (Type checkers for other systems stop at the assertion.)

_CLASSES = {
    "gpu": "4d36e968-e325-11ce-bfc1-08002be10318",  # Display
    "npu": "f01a9d53-3ff6-48d2-9f97-c8a7004be10c",  # ComputeAccelerator
}
_PRESENT = 2  # DIGCF_PRESENT
_STRING = 0x12  # DEVPROP_TYPE_STRING
_PROPERTIES = {
    "name": ("a45c254e-df1c-4efd-8020-67d146a850e0", 2),  # DEVPKEY_Device_DeviceDesc
    "bus": ("a45c254e-df1c-4efd-8020-67d146a850e0", 23),  # DEVPKEY_Device_BusNumber
    "address": ("a45c254e-df1c-4efd-8020-67d146a850e0", 30),  # DEVPKEY_Device_Address
    "driver": ("a8b865dd-2e3d-4094-ad97-e593a70c75d6", 3),  # DEVPKEY_Device_DriverVersion
    "problem": ("4340a6c5-93fa-4706-972c-7b648008a5a7", 3),  # DEVPKEY_Device_ProblemCode
    "luid": ("60b193cb-5276-4d0f-96fc-f173abad3ec6", 2),  # DEVPKEY_Gpu_Luid
}


class _NodeHandle(ctypes.Structure):
    """This is Windows' SP_DEVINFO_DATA."""

    _fields_ = (("size", ctypes.c_ulong), ("opaque", ctypes.c_ulong * 5), ("reserved", ctypes.c_void_p))


def nodes() -> Iterator[DeviceNode]:
    setup = ctypes.WinDLL("setupapi", use_last_error=True)
    setup.SetupDiGetClassDevsW.restype = ctypes.c_ssize_t
    for type, guid in _CLASSES.items():
        handle = setup.SetupDiGetClassDevsW(UUID(guid).bytes_le, None, None, _PRESENT)
        if handle == -1:
            raise ctypes.WinError(ctypes.get_last_error())
        devices, node = ctypes.c_void_p(handle), ctypes.pointer(_NodeHandle(ctypes.sizeof(_NodeHandle)))
        try:
            index = 0
            while setup.SetupDiEnumDeviceInfo(devices, index, node):
                index += 1
                id = ctypes.create_unicode_buffer(256)
                setup.SetupDiGetDeviceInstanceIdW(devices, node, id, len(id), None)
                properties = {
                    name: _property(setup, devices, node, *key) for name, key in _PROPERTIES.items()
                }
                yield DeviceNode(type, id.value, **properties)
        finally:
            setup.SetupDiDestroyDeviceInfoList(devices)


def memories() -> dict[int, tuple[int, int]]:
    """DirectX keeps a copy of each adapter's description in the registry."""
    found = {}
    with (
        suppress(FileNotFoundError),
        winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"SOFTWARE\Microsoft\DirectX") as top,
    ):
        for index in range(winreg.QueryInfoKey(top)[0]):
            with suppress(OSError), winreg.OpenKey(top, winreg.EnumKey(top, index)) as adapter:
                names = ("AdapterLuid", "DedicatedVideoMemory", "SharedSystemMemory")
                luid, dedicated, shared = (winreg.QueryValueEx(adapter, name)[0] for name in names)
                found[luid] = dedicated, shared
    return found


def _property(setup: Any, devices: object, node: object, guid: str, number: int) -> Any:
    key = UUID(guid).bytes_le + number.to_bytes(4, "little")
    value, type, size = ctypes.create_string_buffer(1024), ctypes.c_ulong(), ctypes.c_ulong()
    if not setup.SetupDiGetDevicePropertyW(
        devices, node, key, ctypes.byref(type), value, len(value), ctypes.byref(size), 0
    ):
        return None
    data = value.raw[: size.value]
    if type.value == _STRING:
        return data.decode("utf-16-le", "replace").rstrip("\0")
    return int.from_bytes(data, "little")
