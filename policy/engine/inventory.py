"""An inventory is a machine as a value: its host, its devices, and the EPs that can drive them."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from .facts import DEVICE_TYPES, Facts, family, normalise
from .immutable import immutable
from .kinds import ep_key, fold
from .lazy import lazy
from .plain import digest, to_plain


@immutable
class Host:
    name: str | None = None
    os: str | None = None
    arch: str | None = None
    cpus: int | None = None
    cpus_limited: bool | None = None
    memory: int | None = None
    cpu_flags: tuple[str, ...] | None = None
    ort_version: str | None = None
    ort_package: str | None = None
    libraries: Mapping[str, str] = field(default_factory=dict)
    cache_root: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    cores: int | None = None

    @property
    def bucket(self) -> int | None:
        """Return the first 8 hex digits of the SHA-256 of the lower-case name, modulo 100."""
        if self.name is None:
            return None
        name = fold(self.name).encode(errors="replace")
        return int(hashlib.sha256(name).hexdigest()[:8], 16) % 100

    @property
    def stated(self) -> Facts:
        return {
            "host.name": self.name,
            "host.os": self.os,
            "host.arch": self.arch,
            "host.cpus": self.cpus,
            "host.cpus_per_worker": self.cpus,
            "host.cores": self.cores,
            "host.threads": self.cpus and min(self.cpus, self.cores or self.cpus),
            "host.cpus_limited": self.cpus_limited,
            "host.cpu_flags": self.cpu_flags,
            "host.memory": self.memory,
            "host.bucket": self.bucket,
            "host.ort_package": self.ort_package,
            "host.ort_version": self.ort_version,
            **family("host.libraries.", self.libraries),
            **family("host.labels.", self.labels),
        }


@immutable
class Device:
    id: str
    type: str
    vendor: str | None = None
    vendor_id: int | None = None
    product_id: int | None = None
    name: str | None = None
    arch: str | None = None
    capability: str | None = None
    discrete: bool | None = None
    virtual: bool | None = None
    memory: int | None = None
    free_memory: int | None = None
    driver: str | None = None
    pci: str | None = None
    uuid: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)

    @property
    def stated(self) -> Facts:
        own = {f"device.{name}": value for name, value in vars(self).items() if name != "metadata"}
        return own | family("device.metadata.", self.metadata)


@immutable
class Hardware:
    """By these fields a program finds a device among an EP's entries of `get_ep_devices()`.

    Of the entries with this type and these ids whose metadata holds these pairs, it is the `index`th.
    """

    type: str
    vendor_id: int | None = None
    product_id: int | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    index: int = 0


@immutable
class EpDevice:
    """An entry of the inventory describes one EP on one device."""

    ep: str
    device: str
    vendor: str | None = None
    version: str | None = None
    plugin: bool | None = None
    library: str | None = None  # This is the plugin's file.
    ort_name: str | None = None  # A program may have registered the EP under another name.
    hardware: Hardware | None = None  # Without it, ORT attaches the EP by name.
    metadata: Mapping[str, str] = field(default_factory=dict)
    options: Mapping[str, str] = field(default_factory=dict)  # These address the device.
    verdicts: Mapping[str, str] = field(default_factory=dict)  # They go by compatibility string.
    choices: Mapping[str, int] = field(default_factory=dict)  # It picked these variants, by `choice_key`.

    @property
    def stated(self) -> Facts:
        return {
            "ep.name": self.ep,
            "ep.vendor": self.vendor,
            "ep.version": self.version,
            "ep.plugin": self.plugin,
            "ep.primary": True,
            **family("ep.metadata.", self.metadata),
        }


@immutable
class PluginStatus:
    """A status says how far a plugin of the catalog got on this machine."""

    ep: str
    stage: Literal["not_found", "found", "registered", "has_device"]
    library: str | None = None


@immutable
class Unclaimed:
    """Hardware is unclaimed if no EP drives it. The entry says why, and what to install."""

    device: str
    reason: str
    packages: tuple[str, ...] = ()


@immutable
class Obstacle:
    """An obstacle keeps an EP that is installed here from the hardware that it is for."""

    kind: Literal["plugin", "wheels", "driver", "library", "access"]
    cause: str
    ep: str | None = None  # Without one, it bears on every EP.
    device: str | None = None
    fix: str | None = None  # It is a command if there is one, and else advice.

    def __str__(self) -> str:
        return f"{self.cause}; {self.fix}" if self.fix else self.cause


@dataclass(frozen=True, eq=False)
class Target:
    """A target is an EP on a device, with all that rules can know about it before they see a model."""

    entry: EpDevice
    device: Device
    ep: str  # This is the EP's key.
    type_rank: int
    stated: Facts
    facts: Facts
    toolchain: str  # This holds all about it that can make a compiled model stale.


@immutable
class Inventory:
    """An inventory is what `discover` found, or `load_inventory` read."""

    host: Host = Host()
    devices: tuple[Device, ...] = ()
    ep_devices: tuple[EpDevice, ...] = ()
    plugins: tuple[PluginStatus, ...] = ()
    unclaimed: tuple[Unclaimed, ...] = ()
    problems: tuple[str, ...] = ()
    obstacles: tuple[Obstacle, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Return what `ortpolicy devices --json` prints."""
        always: dict[str, Any] = {"host": {}, "devices": [], "ep_devices": [], "problems": []}
        return {"version": 1, "kind": "inventory", **always, **to_plain(self, sparse=True)}

    @lazy
    def _targets(self) -> tuple[Target, ...]:
        """List the targets in a fixed order, so that the order of discovery never shows."""
        devices = {device.id: device for device in self.devices}
        host = {
            **self.host.stated,
            "host.eps": [entry.ep for entry in self.ep_devices],
            "host.accelerators": _accelerators(devices[entry.device] for entry in self.ep_devices),
        }
        host_facts = normalise(host)
        libraries = self.host.ort_version, sorted(self.host.libraries.items())
        kinds = Counter((entry.ep, devices[entry.device].type) for entry in self.ep_devices)
        targets = []
        for entry in sorted(self.ep_devices, key=_entry_order):
            device = devices[entry.device]
            ordinal = _ordinal(entry, kinds[entry.ep, device.type])
            own = {**device.stated, **entry.stated, "device.ordinal": ordinal}
            rank = DEVICE_TYPES.index(device.type)
            product = device.type, device.vendor_id, device.product_id, device.arch, device.driver
            toolchain = ascii((entry.ep, entry.version, product, libraries))
            facts = host_facts | normalise(own)
            targets.append(Target(entry, device, ep_key(entry.ep), rank, host | own, facts, toolchain))
        return tuple(targets)

    @lazy
    def _digest(self) -> str:
        devices = tuple(sorted(self.devices, key=lambda device: device.id))
        ordered = replace(self, devices=devices, ep_devices=tuple(sorted(self.ep_devices, key=_entry_order)))
        plain = to_plain(ordered, sparse=True, without={"library", "cache_root"})  # Those are locations.
        return digest([plain, self.host.cache_root is None])


def targets_of(inventory: Inventory) -> tuple[Target, ...]:
    return inventory._targets


def _ordinal(entry: EpDevice, of_its_type: int) -> int | None:
    """Return the number in its address (`1`, `GPU.1`). An EP's only device of a type needs none, and is 0."""
    numbers = (re.fullmatch(r"(?:\w+\.)?([0-9]{1,9})", address) for address in entry.options.values())
    return next((int(number[1]) for number in numbers if number), 0 if of_its_type == 1 else None)


def _accelerators(devices: Iterable[Device]) -> str:
    """Name each product once, so that machines with one such card and with eight are of a kind."""
    real = (device for device in devices if device.type != "cpu" and not device.virtual)
    products = {f"{each.type}-{each.vendor_id or 0:04x}-{each.product_id or 0:04x}" for each in real}
    return "+".join(sorted(products)) or "none"


def _entry_order(entry: EpDevice) -> tuple[str, str]:
    return entry.device, entry.ep
