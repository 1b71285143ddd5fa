"""A plan holds all that a program, in any language, needs to build and check one session."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field, replace
from typing import Any

from .catalog import CPU_EP
from .immutable import immutable
from .inventory import Hardware
from .kinds import short_ep
from .lazy import lazy
from .masking import Pointer
from .plain import digest, to_plain

PROBE_TIMEOUT = 60.0
GUARD_COMPARISONS = 3
DEFAULT_VARIANT = "default"


@immutable
class CandidateId:
    """An id names a candidate: one EP on one device, with one variant and one backend."""

    ep: str
    device: str
    variant: str
    backend: str | None

    def __str__(self) -> str:
        return describe_candidate(self)


def candidate_id(named: Any) -> CandidateId:
    """Take the name alone from a plan, a standing or a record, so that they can be compared."""
    return CandidateId(named.ep, named.device, named.variant, named.backend)


def describe_candidate(name: CandidateId, device_name: str | None = None) -> str:
    """Name a candidate for people. The CPU EP's device and the default variant go without saying."""
    device = f"{device_name} ({name.device})" if device_name else name.device
    where = "" if name.ep == CPU_EP else f" on {device}"
    variant = "" if name.variant == DEFAULT_VARIANT else f", variant {name.variant}"
    return short_ep(name.ep) + where + variant + (f", backend {name.backend}" if name.backend else "")


@immutable
class Provider:
    """A provider is one EP to attach. With no `hardware` it is attached by name, as in `providers=[...]`."""

    name: str
    devices: tuple[str, ...]
    options: Mapping[str, str]
    ort_name: str  # `get_ep_devices()` and `get_providers()` call it this.
    library: str | None = None  # This plugin is registered under `ort_name`.
    hardware: tuple[Hardware, ...] = ()  # There is one for each of `devices`.
    optional: tuple[str, ...] = ()  # If the EP's error names these options, it is tried without them.


@immutable
class PlanFile:
    """Each file of a plan becomes one session."""

    path: str
    role: str | None
    sha256: str | None


@immutable
class ProbeSettings:
    """A probe's settings say how a plan is tried in a child process first."""

    timeout: float = PROBE_TIMEOUT


@immutable
class GuardSettings:
    """A guard's settings say how a session's answers are compared with the reference's."""

    compare: int  # This many calls of `run` are held against the reference.
    tolerance: float


def default_tolerance(precision: str | None, device_type: str | None = None) -> float:
    """Return the relative error that `devices --check`, probes, guards and `tune` all forgive.

    Each figure lies between what right models were seen to differ by, and the 0.3 of a wrong one.
    An accelerator may compute an fp32 model in a narrower type. A CPU does not, so there less is forgiven.
    """
    if (precision := (precision or "fp32").lower()) in ("fp32", "fp64"):
        return 0.001 if device_type == "cpu" else 0.03
    return 0.05 if precision == "fp16" else 0.15


@immutable
class Plan(CandidateId):
    """A plan says where a model runs, and how."""

    providers: tuple[Provider, ...]
    files: tuple[PlanFile, ...]
    model_digest: str | None = None
    session: Mapping[str, Any] = field(default_factory=dict)
    config: Mapping[str, str] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    hints: Mapping[str, Any] = field(default_factory=dict)
    folders: tuple[str, ...] = ()  # These are created first.
    cache_dir: str | None = None  # It is set only if the plan uses it.
    cpu_nodes: bool = True
    min_node_share: float | None = None  # Without it, the plan's EPs must take one node.
    probe: ProbeSettings | None = None
    compile: bool = False
    guard: GuardSettings | None = None
    run_options: Mapping[str, str] = field(default_factory=dict)
    never_prepare: bool = False  # A rule says `compile: false`, and the EP is the CPU EP.

    @lazy
    def id(self) -> str:
        """Return a hash that changes only when the plan does. Moving the model, or a reboot, is no change."""
        return digest(to_plain(self, sparse=True, masked=True, without={"path", "hardware"}))[:16]

    def to_dict(self) -> dict[str, Any]:
        return {"id": self.id, **to_plain(self)}


def without_refused(plan: Plan, error: str) -> Plan | None:
    """Return the plan less the optional options that an error names, or None if it names none."""
    refused = {name for provider in plan.providers for name in provider.optional if name in error}
    if not refused:
        return None

    def kept(values: Mapping[str, str]) -> dict[str, str]:
        # An umbrella EP's options are repeated as config entries, under a prefix.
        return {key: value for key, value in values.items() if key.rpartition(".")[2] not in refused}

    providers = tuple(replace(each, options=kept(each.options), optional=()) for each in plan.providers)
    return replace(plan, providers=providers, config=kept(plan.config))


def prepares(plan: Plan) -> bool | None:
    """Return whether the model is prepared: at once (True), never (False), or once that pays (None)."""
    if plan.ep != CPU_EP or plan.never_prepare:
        return False
    return plan.compile or None


def without_pointers(plan: Plan) -> Plan:
    """Return the plan for another process, to which this one's streams and allocators mean nothing."""

    def portable(options: Mapping[str, str]) -> dict[str, str]:
        return {name: value for name, value in options.items() if not isinstance(value, Pointer)}

    providers = tuple(replace(each, options=portable(each.options)) for each in plan.providers)
    return replace(plan, providers=providers, config=portable(plan.config))
