"""A fleet falls into cohorts that are decided once, and are named as their operators would name them."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import ceil
from typing import Any, Generic, NamedTuple, TypeVar

from ..engine.errors import InputError
from ..engine.inventory import Device, Inventory
from ..engine.kinds import fold
from ..engine.plan import DEFAULT_VARIANT, CandidateId
from ..engine.policy import Decision, evaluation_of
from ..engine.text import counted, some
from .equivalence import device_ids
from .scenarios import Workload

R = TypeVar("R")

_SYSTEMS = {"linux": "Linux", "windows": "Windows", "macos": "macOS"}
_TRADEMARKS = re.compile(r" ?(?:\((?:R|TM)\)|[®™])", re.IGNORECASE)
_MIB, _GIB = 2**20, 2**30


class Assignment(NamedTuple):
    """An assignment is the winner of a decision, in terms that hold for every equivalent host."""

    ep: str
    device: int  # It is a position in the host's `device_ids`.
    device_type: str
    variant: str
    backend: str | None


@dataclass(frozen=True)
class Destination:
    """A destination is where a model runs. `device` is the product and its memory, and None for the CPU."""

    ep: str
    device_type: str
    device: str | None
    variant: str | None
    backend: str | None

    def __str__(self) -> str:
        device = typed_device(self, self.device) if self.device else "the CPU"
        return str(CandidateId(self.ep, device, self.variant or DEFAULT_VARIANT, self.backend))


class Equipment(NamedTuple):
    """People know a host by its system and its devices."""

    os: str | None
    devices: tuple[str, ...]  # Each of the host's `device_ids` has a name, which is empty for a CPU.

    def __str__(self) -> str:
        counts = sorted(Counter(filter(None, self.devices)).items())
        listed = " + ".join(name if n == 1 else f"{n} x {name}" for name, n in counts) or "CPU only"
        return f"{listed}, {_SYSTEMS.get(self.os, self.os)}" if self.os else listed

    def destination(self, assigned: Assignment | None) -> Destination | None:
        if assigned is None:
            return None
        device = self.devices[assigned.device] or None
        return Destination(assigned.ep, assigned.device_type, device, assigned.variant, assigned.backend)


@dataclass(eq=False)
class Cohort(Generic[R]):
    """A cohort holds hosts that neither the policies nor a reader of the results can tell apart."""

    equipment: Equipment
    results: Mapping[str, R]  # Each goes by the name of a workload that its hosts have.
    unjudged: set[str]  # These deny rules might apply to a winner, but a fact is unknown.
    example: Inventory  # It is the first host's, and came from `source`.
    source: str
    least_memory: list[int | None]  # Each of the `device_ids` has the least that any host states.
    hosts: list[str] = field(default_factory=list)


class Fleet(ABC, Generic[R]):
    """A fleet has a result for each host and workload. It keeps one inventory for each cohort.

    A recorded request is decided on the hosts that made it, and on those of which the logs know nothing.
    A host is in several cohorts if its programs saw different inventories, as with different wheels.
    """

    def __init__(self, workloads: Mapping[str, Workload]) -> None:
        self.workloads = workloads
        self.cohorts: list[Cohort[R]] = []
        self.hosts = 0
        self._logged_hosts = {host for each in workloads.values() for host in each.hosts}
        self._classes: dict[Hashable, tuple[dict[str, R], set[str], dict[Hashable, Cohort[R]]]] = {}
        self._results: dict[R, R] = {}  # Equal results are stored once.
        self._names: Counter[str] = Counter()
        self._nameless: list[str] = []

    @abstractmethod
    def class_of(self, inventory: Inventory) -> Hashable:
        """Return a key that hosts share only if their results are equal."""

    @abstractmethod
    def results_of(
        self, inventory: Inventory, workloads: Iterable[Workload], unjudged: set[str]
    ) -> Iterable[R]:
        """Return one result for each workload, and add to `unjudged` the deny rules to warn of."""

    def shown_of(self, inventory: Inventory) -> Hashable:
        """Return what a reader is to see of a host, beside its equipment."""
        return None

    def read(self, inventories: Iterable[tuple[str, Inventory]]) -> None:
        for source, inventory in inventories:
            try:
                self.add(inventory, source)
            except InputError as error:
                placed = (replace(each, file=each.file or source) for each in error.diagnostics)
                raise InputError(*placed) from None

    def add(self, inventory: Inventory, source: str) -> list[Cohort[R]]:
        """Put a host in its cohorts, and return those."""
        self.hosts += 1
        label, host = self._label(inventory, source), fold(inventory.host.name or "")
        if not self._logged_hosts:
            return [self._join(self.class_of(inventory), inventory, self.workloads, source, label)]
        seen: dict[int, tuple[Inventory, dict[str, Workload]]] = {}
        for name, workload in self.workloads.items():
            if workload.request is None or host in workload.hosts or host not in self._logged_hosts:
                own = read() if (read := workload.hosts.get(host)) else inventory
                seen.setdefault(id(own), (own, {}))[1][name] = workload
        # A request may name devices and share out CPUs, which no class covers.
        return [self._join(object(), *each, source, label) for each in seen.values()]

    def _join(
        self, key: Hashable, inventory: Inventory, workloads: Mapping[str, Workload], source: str, label: str
    ) -> Cohort[R]:
        if key not in self._classes:
            unjudged = set[str]()
            found = (
                self._results.setdefault(each, each)
                for each in self.results_of(inventory, workloads.values(), unjudged)
            )
            self._classes[key] = dict(zip(workloads, found, strict=True)), unjudged, {}
        results, unjudged, cohorts = self._classes[key]
        by_id = {device.id: device for device in inventory.devices}
        devices = [by_id[each] for each in device_ids(inventory)]
        equipment = Equipment(inventory.host.os, tuple(map(device_name, devices)))
        if (cohort := cohorts.get(key := (equipment, self.shown_of(inventory)))) is None:
            # `replace` leaves behind the facts that the inventory has worked out, which are most of its size.
            cohort = cohorts[key] = Cohort(
                equipment, results, unjudged, replace(inventory), source, [None] * len(devices)
            )
            self.cohorts.append(cohort)
        cohort.least_memory = [
            least((a, b.memory)) for a, b in zip(cohort.least_memory, devices, strict=True)
        ]
        cohort.hosts.append(label)
        return cohort

    @property
    def pairs(self) -> int:
        return sum(len(cohort.hosts) * len(cohort.results) for cohort in self.cohorts)

    @property
    def unjudged(self) -> dict[str, tuple[str, ...]]:
        """Return the hosts that may have escaped each deny rule."""
        hosts = defaultdict[str, set[str]](set)
        for cohort in self.cohorts:
            for rule in cohort.unjudged:
                hosts[rule].update(cohort.hosts)
        return {rule: tuple(sorted(hosts[rule])) for rule in sorted(hosts)}

    @property
    def warnings(self) -> list[str]:
        found = [
            f"deny rule `{rule}` could not be judged on {counted(len(hosts), 'host')}, since a fact is "
            f"unknown; add `if_unknown: match` to deny there too, or narrow it by `device.type`; "
            f"hosts: {some(hosts)}"
            for rule, hosts in self.unjudged.items()
        ]
        if absent := [f"`{name}`" for name in sorted(self._logged_hosts - self._names.keys())]:
            found.append(f"no inventory is given for {some(absent)}, whose requests the audit logs hold")
        if repeated := [f"`{name}`" for name, count in self._names.items() if count > 1]:
            found.append(f"more than one inventory has the host name {some(repeated)}; each counts as a host")
        if nameless := [f"`{source}`" for source in self._nameless]:
            hosts = counted(len(nameless), "host")
            found.append(f"`host.name` and `host.bucket` are unknown for {hosts}: {some(nameless)}")
        return found

    def _label(self, inventory: Inventory, source: str) -> str:
        if not (name := (inventory.host.name or "").strip()):
            self._nameless.append(source)
            return source
        self._names[fold(name)] += 1
        return name if self._names[fold(name)] == 1 else f"{name} ({source})"


def count_hosts(cohorts: Iterable[Cohort[Any]]) -> int:
    return len({host for cohort in set(cohorts) for host in cohort.hosts})


@lru_cache(maxsize=64)
def working_copy(cohort: Cohort[Any]) -> Inventory:
    """Return its example to decide on. An inventory keeps the facts that it works out, so few are kept."""
    return replace(cohort.example)


def assignment(decision: Decision) -> Assignment | None:
    if (planner := evaluation_of(decision).winner) is None:
        return None
    winner = planner.candidate
    device = winner.target.device
    position = device_ids(decision.inventory).index(device.id)
    return Assignment(winner.target.entry.ep, position, device.type, winner.variant.name, winner.backend)


def unjudged_denies(decision: Decision) -> Iterator[str]:
    """Yield the site's own deny rules that the winner may have escaped, of which `decide` warns."""
    evaluation = evaluation_of(decision)
    if evaluation.winner is not None:
        winner = evaluation.winner.candidate
        denies = evaluation.evaluator.about(winner.target).denies
        yield from (
            each.rule.id for each in denies if not each.rule.builtin and each.match(winner.facts) is None
        )


def device_name(device: Device) -> str:
    """Name a device, as in `Tesla T4 15 GiB`. The memory tells a card's slices and sizes apart."""
    if device.type == "cpu":
        return ""
    name = _TRADEMARKS.sub("", device.name or "").strip()
    arch = device.arch or ""
    telling = arch[:2].isalpha()  # Intel's, like an NPU's, is a bare number.
    if not name:
        name = arch if telling else " ".join(filter(None, (device.vendor, arch))) or "unnamed"
    elif telling and name.endswith("Graphics"):  # Drivers call any unknown integrated GPU that.
        name += f" {arch}"
    if device.memory and device.type == "gpu" and device.discrete is not False:
        # A card reports a little less than it was sold with.
        large = device.memory >= _GIB
        name += f" {ceil(device.memory / _GIB - 0.1)} GiB" if large else f" {device.memory // _MIB} MiB"
    return name


def typed_device(destination: Destination, name: str) -> str:
    """Add a device's type to its name, as in `Tesla T4 15 GiB GPU`."""
    kind = destination.device_type.upper()
    return name if kind in (destination.device or "").split() else f"{name} {kind}"


def least(sizes: Iterable[int | None]) -> int | None:
    return min((size for size in sizes if size is not None), default=None)
