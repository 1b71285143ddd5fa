"""This module asks a plugin which of a model's variants it would run, by `SelectBestModelCandidate`.

ONNX Runtime's Python package has no binding for that call, so this goes through its C API. It is for a
child process that has not imported `onnxruntime`: the wheel's shared library is a second copy of it.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Mapping, Sequence
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_size_t, c_uint32, c_void_p, cast
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..engine.inventory import Hardware
from ..engine.model import COMPATIBILITY_KEY, COUNT_KEY
from .listing import Listed, ListedDevice, find

_API_VERSION = 24
# This is each function's position in `OrtApi`, which only ever grows at its end.
_FUNCTIONS = {
    "GetErrorCode": 1,
    "GetErrorMessage": 2,
    "CreateEnv": 3,
    "DisableTelemetryEvents": 6,
    "CreateSessionOptions": 10,
    "AddSessionConfigEntry": 130,
    "CreateKeyValuePairs": 295,
    "AddKeyValuePair": 296,
    "GetKeyValuePairs": 298,
    "RegisterExecutionProviderLibrary": 301,
    "GetEpDevices": 303,
    "SessionOptionsAppendExecutionProvider_V2": 304,
    "HardwareDevice_Type": 307,
    "HardwareDevice_VendorId": 308,
    "HardwareDevice_DeviceId": 310,
    "HardwareDevice_Metadata": 311,
    "EpDevice_EpName": 312,
    "EpDevice_Device": 316,
    "GetEpApi": 317,
}
_CREATE_EP_DEVICE = 0  # It is in `OrtEpApi`.
_GET_NAME, _GET_VENDOR, _GET_VERSION, _SELECT = 1, 2, 7, 20  # They are in `OrtEpFactory`.
_SELECT_SINCE = 28
_NOT_IMPLEMENTED = 9
_LOG_ERRORS = 3
_NO_INDEX = c_size_t(-1).value
_ENTRY_WORDS = 128  # An `OrtEpDevice` has fewer.


@dataclass(frozen=True)
class Question:
    """Which of these candidates is best on this device, for a session with these options?"""

    hardware: Hardware
    candidates: Sequence[Mapping[str, str]]
    provider_options: Mapping[str, str]
    config: Mapping[str, str]


class _StatusError(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


def c_library(package: Path) -> Path | None:
    """Find ONNX Runtime's shared library in the folder of the `onnxruntime` package."""
    patterns = "libonnxruntime.so*", "libonnxruntime.*dylib", "onnxruntime.dll"
    return next((path for pattern in patterns for path in (package / "capi").glob(pattern)), None)


def select(
    runtime: Path, ep: str, library: str, questions: Sequence[Question]
) -> list[int | str | None] | None:
    """Answer each question with an index, an error, or None for no opinion. Return None if it cannot ask."""
    api = _Api(runtime)
    env = api.made("CreateEnv", _LOG_ERRORS, b"ortpolicy")
    api.check("DisableTelemetryEvents", env)
    path = library if sys.platform == "win32" else library.encode(errors="surrogateescape")
    api.check("RegisterExecutionProviderLibrary", env, ep.encode(), path)
    listing = api.listing(env)
    answers: list[int | str | None] = []
    for question in questions:
        if (entry := find(ep, question.hardware, listing)) is None:
            answers.append("a new process does not find the device")
            continue
        factory = api.factory_of(entry)
        if cast(factory, POINTER(c_uint32))[0] < _SELECT_SINCE or not _words(factory)[_SELECT]:
            return None
        try:
            answers.append(_ask(api, env, factory, entry, question))
        except _StatusError as error:
            answers.append(None if error.code == _NOT_IMPLEMENTED else str(error))
    return answers


def _ask(api: _Api, env: c_void_p, factory: c_void_p, entry: Listed, question: Question) -> int | None:
    options = api.made("CreateSessionOptions")
    for key, value in question.config.items():
        api.check("AddSessionConfigEntry", options, key.encode(), value.encode())
    own = question.provider_options
    keys, values, count = _strings(list(own)), _strings(list(own.values())), c_size_t(len(own))
    append = "SessionOptionsAppendExecutionProvider_V2"
    api.check(append, options, env, byref(entry.handle), c_size_t(1), keys, values, count)

    candidates = [api.pairs(_in_both_forms(candidate)) for candidate in question.candidates]
    offered, index = (c_void_p * len(candidates))(*candidates), c_size_t(_NO_INDEX)
    arguments = entry.device.handle, offered, c_size_t(len(offered)), options, byref(index)
    api.raise_for(_call(factory, _SELECT, factory, *arguments))
    return None if index.value == _NO_INDEX else index.value


def _in_both_forms(candidate: Mapping[str, str]) -> dict[str, str]:
    """The ABI's header numbers the keys even of a single model; ONNX Runtime's example EP wants them bare."""
    if COUNT_KEY not in candidate:
        return {**candidate, COUNT_KEY: "1", **{f"0.{key}": value for key, value in candidate.items()}}
    bare = {COMPATIBILITY_KEY: candidate[f"0.{COMPATIBILITY_KEY}"]} if candidate[COUNT_KEY] == "1" else {}
    return {**bare, **candidate}


class _Api:
    """Calls `OrtApi`. Nothing is released: the process ends with its answers."""

    def __init__(self, runtime: Path) -> None:
        get_base = ctypes.CDLL(str(runtime)).OrtGetApiBase
        get_base.restype = c_void_p
        self._table = _call(c_void_p(get_base()), 0, _API_VERSION)

    def call(self, name: str, *arguments: Any, result: Any = c_void_p) -> Any:
        return _call(self._table, _FUNCTIONS[name], *arguments, result=result)

    def check(self, name: str, *arguments: Any) -> None:
        self.raise_for(self.call(name, *arguments))

    def made(self, name: str, *arguments: Any) -> c_void_p:
        self.check(name, *arguments, byref(made := c_void_p()))
        return made

    def raise_for(self, status: c_void_p) -> None:
        if status:
            message = self.call("GetErrorMessage", status, result=c_char_p).decode(errors="replace")
            raise _StatusError(self.call("GetErrorCode", status, result=c_int), " ".join(message.split()))

    def pairs(self, values: Mapping[str, str]) -> c_void_p:
        self.call("CreateKeyValuePairs", byref(made := c_void_p()))
        for key, value in values.items():
            self.call("AddKeyValuePair", made, key.encode(), value.encode())
        return made

    def listing(self, env: c_void_p) -> list[Listed]:
        self.check("GetEpDevices", env, byref(entries := POINTER(c_void_p)()), byref(count := c_size_t()))
        return [self._entry(c_void_p(address)) for address in entries[: count.value]]

    def factory_of(self, entry: Listed) -> c_void_p:
        """No function gives an entry's factory. An entry of our own making shows which word holds it."""
        text = ctypes.create_string_buffer(b"1.0.0")  # It serves as name, vendor and version.
        get_text = CFUNCTYPE(c_void_p, c_void_p)(lambda _: ctypes.addressof(text))
        marker = (c_void_p * (_SELECT + 1))(_API_VERSION)
        for position in (_GET_NAME, _GET_VENDOR, _GET_VERSION):
            marker[position] = cast(get_text, c_void_p)
        own, ep_api = c_void_p(), self.call("GetEpApi")
        self.raise_for(_call(ep_api, _CREATE_EP_DEVICE, marker, entry.device.handle, None, None, byref(own)))
        for position in range(_ENTRY_WORDS):
            if _words(own)[position] == ctypes.addressof(marker):
                return c_void_p(_words(entry.handle)[position])
        raise LookupError("this ONNX Runtime does not keep an entry's factory in the entry")

    def _entry(self, handle: c_void_p) -> Listed:
        hardware = self.call("EpDevice_Device", handle)
        keys, values, count = POINTER(c_char_p)(), POINTER(c_char_p)(), c_size_t()
        metadata = self.call("HardwareDevice_Metadata", hardware)
        self.call("GetKeyValuePairs", metadata, byref(keys), byref(values), byref(count))
        device = ListedDevice(
            ("cpu", "gpu", "npu")[self.call("HardwareDevice_Type", hardware, result=c_int)],
            vendor_id=self.call("HardwareDevice_VendorId", hardware, result=c_uint32),
            product_id=self.call("HardwareDevice_DeviceId", hardware, result=c_uint32),
            metadata={keys[i].decode(): values[i].decode(errors="replace") for i in range(count.value)},
            handle=hardware,
        )
        return Listed(self.call("EpDevice_EpName", handle, result=c_char_p).decode(), device, handle=handle)


def _call(table: c_void_p, position: int, *arguments: Any, result: Any = c_void_p) -> Any:
    """Call the function at a position of a table. A pointer stays wrapped, or it would be cut to an int."""
    value = CFUNCTYPE(result)(_words(table)[position])(*arguments)
    return c_void_p(value) if result is c_void_p else value


def _words(address: c_void_p) -> Any:
    return cast(address, POINTER(c_void_p))


def _strings(texts: Sequence[str]) -> Any:
    return (c_char_p * len(texts))(*(text.encode() for text in texts))
