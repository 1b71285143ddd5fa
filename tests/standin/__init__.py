"""A plugin EP that real ORT loads, with whatever devices and faults a test asks for.

    ep = StandIn(build(folder), folder, name="AMDGPUExecutionProvider",
                 devices=[gpu(), gpu(fault="fail_create")])
    onnxruntime.register_execution_provider_library(ep.name, str(ep.path))
    ...
    assert ep.sessions()[-1].options == {"profile": "4"}

It runs float Relu, Neg and Abs nodes and leaves every other node to the next EP. It cannot write
compiled models. Its configuration and its records are files beside the library, so child
processes share them.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

AMD, INTEL, MICROSOFT, NVIDIA, QUALCOMM = 0x1002, 0x8086, 0x1414, 0x10DE, 0x4D4F4351

SOURCE = Path(__file__).with_name("standin.c")
SUFFIX = ".dll" if sys.platform == "win32" else ".so"
CRASHED = 0xC0000005 if sys.platform == "win32" else -signal.SIGSEGV  # A process ends with this status.
MAX_DEVICES = 8  # ORT's limit for one plugin.
RUN_FAULTS = ("fail_run", "crash_run", "hang_run", "wrong", "inexact", "slow")
PICK_FAULTS = ("fail_pick", "crash_pick", "hang_pick", "bad_pick")
FAULTS = ("fail_create", "crash_create", "hang_create", "no_nodes", *RUN_FAULTS, *PICK_FAULTS)
VERDICTS = ("optimal", "prefer_recompilation", "unsupported", "not_applicable", "error")


@dataclass(frozen=True)
class Fault:
    """A way to misbehave: always, or `when` a provider option has a value, as ("profile", "4").

    `inexact` makes each node's answer 0.5% too large.
    `ms` is what `slow` adds to each run. Of several `slow` faults, the first that applies counts.
    A fault of a run spares the first `after` runs of each session, whichever threads make them.
    """

    kind: str
    _: KW_ONLY
    when: tuple[str, str] | None = None
    ms: int = 0
    after: int = 0

    def __post_init__(self) -> None:
        if self.kind not in FAULTS:
            raise ValueError(f"unknown fault `{self.kind}`; choose from {FAULTS}")
        if self.after and self.kind not in RUN_FAULTS:
            raise ValueError(f"`after` counts runs, so it goes with one of {RUN_FAULTS}")


Faults = str | Fault | Sequence[str | Fault] | None


@dataclass(frozen=True)
class Device:
    """A device to advertise. Its `fault` and `verdicts` come before those of the whole EP.

    `memory` gives it a default and a host-accessible `OrtMemoryInfo`. ORT 1.24 refuses to bind
    such a device together with another.
    """

    type: str
    vendor_id: int = 0
    device_id: int = 0
    _: KW_ONLY
    vendor: str = ""
    metadata: Mapping[str, str] = field(default_factory=dict)
    ep_metadata: Mapping[str, str] = field(default_factory=dict)
    ep_options: Mapping[str, str] = field(default_factory=dict)
    memory: bool = False
    fault: Faults = None
    verdicts: Mapping[str, str] = field(default_factory=dict)


def gpu(vendor_id: int = AMD, device_id: int = 0x744C, **details: Any) -> Device:
    """A GPU; by default a Radeon RX 7900 (gfx1100)."""
    return Device("gpu", vendor_id, device_id, **details)


def npu(vendor_id: int = INTEL, device_id: int = 0x643E, **details: Any) -> Device:
    """An NPU; by default Lunar Lake's."""
    return Device("npu", vendor_id, device_id, **details)


def host_cpu(**details: Any) -> Device:
    """The CPU that ORT itself found, with its real vendor, ids and hardware metadata."""
    return Device("host_cpu", **details)


@dataclass(frozen=True)
class Bound:
    """A device as ORT handed it to the EP. `index` is its place in the stand-in's `devices`."""

    index: int
    type: str
    vendor: str
    vendor_id: int
    device_id: int
    metadata: dict[str, str]
    ep_metadata: dict[str, str]


@dataclass(frozen=True)
class Session:
    """One request to create the EP. `options` is the EP's own part of `config`, unprefixed."""

    ep: str
    pid: int
    devices: list[Bound]
    options: dict[str, str]
    config: dict[str, str]


def build(folder: Path, source: Path = SOURCE) -> Path:
    """Compile a library into `folder`. One build of the stand-in serves any number of them.

    Windows needs MinGW's `gcc`. Wine cannot start a compiler, so there `TEST_DLLS` names finished ones.
    """
    library = folder / f"{source.stem}{SUFFIX}"
    if finished := os.environ.get("TEST_DLLS"):
        shutil.copy(Path(finished, library.name), library)
    elif sys.platform == "win32":
        subprocess.run(["gcc", "-shared", "-static", "-o", library, source], check=True)
    else:
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl", "-lm"], check=True)
    return library


class StandIn:
    """A configured copy of the built library, to be registered as `name` from `path`.

    The EP takes its name from the registration. `verdicts` maps compatibility strings to one of
    `VERDICTS`; any other string is not applicable. `lacks` is a library that it gives as its reason to
    refuse any device.

    One that `picks` has `SelectBestModelCandidate`, and takes the first candidate whose metadata has the
    wanted `goal`: its provider option `goal`, else the config entry `standin.goal`, else `goal` in the
    device's `ep_metadata`.
    """

    def __init__(
        self,
        library: Path,
        folder: Path,
        *,
        name: str = "StandInExecutionProvider",
        devices: Sequence[Device] = (gpu(),),
        vendor: str = "StandIn",
        vendor_id: int = 0,
        version: str = "1.0.0",
        fault: Faults = None,
        verdicts: Mapping[str, str] | None = None,
        file_name: str | None = None,
        picks: bool = False,
        lacks: str = "",
    ) -> None:
        if len(devices) > MAX_DEVICES:
            raise ValueError(f"ORT takes at most {MAX_DEVICES} devices from a plugin")
        rows: list[tuple[object, ...]] = [("ep", vendor, vendor_id, version, int(picks), lacks)]
        for device in devices:
            rows += _device_rows(device, fault, verdicts or {})
        config = "".join(map(_line, rows))

        self.name = name
        self._device_count = len(devices)
        self.path = folder.resolve() / (file_name or f"lib{name}{SUFFIX}")
        self._records = Path(f"{self.path}.jsonl")
        folder.mkdir(parents=True, exist_ok=True)
        # Writing over a library that is loaded would crash the process, so this comes first.
        self._records.touch(exist_ok=False)
        shutil.copy(library, self.path)
        Path(f"{self.path}.conf").write_bytes(config.encode())

    def sessions(self) -> list[Session]:
        """Every request to create the EP so far, from any process, failed ones included."""
        records = map(json.loads, self._records.read_bytes().splitlines())
        return [Session(**r | {"devices": [Bound(**d) for d in r["devices"]]}) for r in records]

    def times_asked(self) -> int:
        """How often it has been asked to pick a candidate, in any process."""
        log = Path(f"{self.path}.picks")
        return log.stat().st_size if log.exists() else 0

    def lose(self, *indexes: int) -> None:
        """From now on every run and every new session on these devices, or on all, fails in any process."""
        for index in indexes or range(self._device_count):
            Path(f"{self.path}.lost.{index}").touch()

    def recover(self) -> None:
        for index in range(self._device_count):
            Path(f"{self.path}.lost.{index}").unlink(missing_ok=True)


def _device_rows(
    device: Device, ep_fault: Faults, ep_verdicts: Mapping[str, str]
) -> Iterator[tuple[object, ...]]:
    if device.type not in ("cpu", "gpu", "npu", "host_cpu"):
        raise ValueError(f"unknown device type `{device.type}`")
    ids = device.vendor_id, device.device_id
    yield "device", device.type, device.vendor, *ids, int(device.memory)
    yield from (("metadata", *pair) for pair in device.metadata.items())
    yield from (("ep_metadata", *pair) for pair in device.ep_metadata.items())
    yield from (("ep_option", *pair) for pair in device.ep_options.items())
    for fault in _faults(device.fault) + _faults(ep_fault):
        yield "fault", fault.kind, fault.ms, fault.after, *(fault.when or ())
    for compatibility, verdict in {**ep_verdicts, **device.verdicts}.items():
        if verdict not in VERDICTS:
            raise ValueError(f"unknown verdict `{verdict}`; choose from {VERDICTS}")
        yield "verdict", compatibility, verdict


def _faults(faults: Faults) -> list[Fault]:
    listed = [faults] if isinstance(faults, str | Fault) else faults or []
    return [Fault(fault) if isinstance(fault, str) else fault for fault in listed]


def _line(row: tuple[object, ...]) -> str:
    fields = [str(value) for value in row]
    if set("".join(fields)) & set("\t\n\0"):
        raise ValueError(f"the stand-in's configuration cannot hold a tab or a line break: {row}")
    return "\t".join(fields) + "\n"
