"""Windows: the calls into the system behind `windows`."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from uuid import UUID

from .survey import SourceError
from .windows import Node

assert sys.platform == "win32"

import winreg  # noqa: E402 (type checkers for other systems stop at the assertion)

_CLASSES = {
    "gpu": "{4d36e968-e325-11ce-bfc1-08002be10318}",  # Display
    "npu": "{f01a9d53-3ff6-48d2-9f97-c8a7004be10c}",  # ComputeAccelerator
}
_PRESENT_OF_CLASS = 0x300  # CM_GETIDLIST_FILTER_PRESENT | CM_GETIDLIST_FILTER_CLASS
_STRING = 0x12  # DEVPROP_TYPE_STRING
_PROPERTIES = {
    "name": ("a45c254e-df1c-4efd-8020-67d146a850e0", 2),  # DEVPKEY_Device_DeviceDesc
    "bus": ("a45c254e-df1c-4efd-8020-67d146a850e0", 23),  # DEVPKEY_Device_BusNumber
    "address": ("a45c254e-df1c-4efd-8020-67d146a850e0", 30),  # DEVPKEY_Device_Address
    "driver": ("a8b865dd-2e3d-4094-ad97-e593a70c75d6", 3),  # DEVPKEY_Device_DriverVersion
    "problem": ("4340a6c5-93fa-4706-972c-7b648008a5a7", 3),  # DEVPKEY_Device_ProblemCode
    "luid": ("60b193cb-5276-4d0f-96fc-f173abad3ec6", 2),  # DEVPKEY_Gpu_Luid
}


def nodes() -> Iterator[Node]:
    manager = ctypes.WinDLL("cfgmgr32")
    for type, guid in _CLASSES.items():
        for id in _instances(manager, guid):
            node = ctypes.c_ulong()
            if manager.CM_Locate_DevNodeW(ctypes.byref(node), id, 0) == 0:
                yield Node(
                    type, id, **{name: _property(manager, node, *key) for name, key in _PROPERTIES.items()}
                )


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


def _instances(manager: Any, guid: str) -> list[str]:
    size = ctypes.c_ulong()
    if manager.CM_Get_Device_ID_List_SizeW(ctypes.byref(size), guid, _PRESENT_OF_CLASS):
        return []  # this version of Windows has no such class
    names = ctypes.create_unicode_buffer(size.value)
    if status := manager.CM_Get_Device_ID_ListW(guid, names, size, _PRESENT_OF_CLASS):
        raise SourceError(f"Windows does not list its devices: error {status}")
    return list(filter(None, ctypes.wstring_at(names, size.value).split("\0")))


def _property(manager: Any, node: ctypes.c_ulong, guid: str, number: int) -> Any:
    key = UUID(guid).bytes_le + number.to_bytes(4, "little")
    value = ctypes.create_string_buffer(1024)
    type, size = ctypes.c_ulong(), ctypes.c_ulong(len(value))
    if manager.CM_Get_DevNode_PropertyW(node, key, ctypes.byref(type), value, ctypes.byref(size), 0):
        return None
    data = value.raw[: size.value]
    return (
        data.decode("utf-16-le", "replace").rstrip("\0")
        if type.value == _STRING
        else int.from_bytes(data, "little")
    )
