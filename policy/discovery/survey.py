"""A survey holds all that was probed on a machine, as plain values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from ..engine.immutable import immutable
from ..engine.inventory import Host, Obstacle, PluginStatus
from ..ort.listing import Listed, ListedDevice


class SourceError(Exception):
    """A source could not answer. The message is the entry for `problems`."""


@immutable
class Barrier:
    """A barrier says why a device cannot be used. It is an `Obstacle` once an EP for it is installed."""

    kind: Literal["wheels", "driver", "library", "access"]
    cause: str
    fix: str | None = None
    wanted: bool = False  # Someone has chosen it, so it is no fault.

    def __str__(self) -> str:
        return f"{self.cause}: {self.fix}" if self.fix else self.cause


@immutable
class Sighting:
    """A sighting is what one source knows of one device. Most fields become the `Device`'s of that name."""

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
    dedicated_memory: int | None = None
    shared_memory: int | None = None  # It counts only for a device that is not discrete.
    free_memory: int | None = None  # So many bytes of the dedicated memory are free.
    driver: str | None = None
    pci: str | None = None
    uuid: str | None = None
    luid: str | None = None  # Windows calls an adapter this until it restarts.
    barrier: Barrier | None = None  # It keeps every EP from the device.

    def over(self, other: Sighting) -> Sighting:
        """Return these facts, with the other's where they are missing."""
        return replace(other, **{name: value for name, value in vars(self).items() if value is not None})


@dataclass
class SourceReport:
    """The sources add what they find to this report. Where two state a fact, the earlier holds.

    `orders` has, for `cuda` and `hip`, the GPUs that the runtime sees, by ordinal. Each is a PCI
    address or, for want of one, a UUID. A runtime whose order is not known is left out.
    `unseen` says, for each runtime, why it does not see a GPU; under None, any that is not named.
    """

    sightings: list[Sighting] = field(default_factory=list)
    orders: dict[str, Sequence[str]] = field(default_factory=dict)
    unseen: dict[str, dict[str | None, Barrier]] = field(default_factory=dict)
    libraries: dict[str, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def gpus(self, vendor_id: int) -> list[Sighting]:
        return [each for each in self.sightings if each.type == "gpu" and each.vendor_id == vendor_id]


@immutable
class Survey:
    """A survey holds ONNX Runtime's lists, and what the sources found.

    Attributes:
        listing: What `get_ep_devices` gives.
        hardware: What `get_hardware_devices` gives.
        providers: What `get_available_providers` gives.
        refusals: Each EP's own reason not to list a device.
        missing_libraries: Those that a CUDA wheel needs and lacks.
        obstacles: Those that bear on no one device.
    """

    host: Host
    listing: Sequence[Listed]
    hardware: Sequence[ListedDevice] = ()
    providers: Sequence[str] = ()
    sightings: Sequence[Sighting] = ()
    orders: Mapping[str, Sequence[str]] = field(default_factory=dict)
    unseen: Mapping[str, Mapping[str | None, Barrier]] = field(default_factory=dict)
    plugins: Sequence[PluginStatus] = ()
    refusals: Sequence[tuple[str, ListedDevice, Barrier]] = ()
    missing_libraries: Sequence[str] = ()
    problems: Sequence[str] = ()
    obstacles: Sequence[Obstacle] = ()


def pci_address(text: str) -> str:
    """Write an address as Linux does: `0000:c1:00.0`. NVML and CUDA pad the domain, and write capitals."""
    domain, _, rest = text.strip().lower().partition(":")
    return f"{domain.lstrip('0'):0>4}:{rest}" if ":" in rest else f"0000:{domain}:{rest}"
