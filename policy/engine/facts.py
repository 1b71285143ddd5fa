"""Declare every fact that a rule can read."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal

from .immutable import immutable
from .kinds import BOOLEAN, EP_NAME, HEX16, HEX64, INTEGER, SIZE, TEXT, VERSION, Kind, Written, fold
from .lazy import lazy

Facts = Mapping[str, Any]
"""Facts are values by name. A missing fact has no key."""

OPERATING_SYSTEMS = ("linux", "windows", "macos")
DEVICE_TYPES = ("gpu", "npu", "cpu")  # This order breaks ties.
OF_THE_EP = ("model.compatibility", "model.ep_choice")  # These say what an EP makes of a variant.
VERDICTS = ("optimal", "prefer_recompilation", "not_applicable", "unsupported")  # The best is first.


@immutable
class Fact:
    kind: Kind
    summary: str
    many: bool = False  # It is a set of values.
    optional: bool = False  # When it is missing, it is absent and not unknown.
    values: tuple[str, ...] = ()  # If there are any, it can have no other.

    @property
    def operators(self) -> tuple[str, ...]:
        return ("not", *(("has_all",) if self.many else ()), *self.kind.operators, "known")

    def show(self, value: Any) -> str:
        return ", ".join(sorted(value)) if self.many else self.kind.show(value)


FACTS: Mapping[str, Fact] = {
    "host.name": Fact(TEXT, "The machine's name"),
    "host.os": Fact(TEXT, "The operating system", values=OPERATING_SYSTEMS),
    "host.arch": Fact(TEXT, "The processor family, such as x86_64 or arm64"),
    "host.cpus": Fact(INTEGER, "CPUs that the process may use, after affinity and cgroup limits"),
    "host.cpus_per_worker": Fact(INTEGER, "host.cpus divided by `workers`, rounded down, at least 1"),
    "host.cores": Fact(INTEGER, "The machine's physical cores; ONNX Runtime starts a thread for each"),
    "host.threads": Fact(INTEGER, "host.cpus_per_worker, but at most host.cores"),
    "host.cpus_limited": Fact(BOOLEAN, "Whether affinity, a cgroup or `workers` limits the CPUs"),
    "host.cpu_flags": Fact(TEXT, "Instruction sets, such as avx2 or avx512_vnni", many=True),
    "host.memory": Fact(SIZE, "Memory, within a container's limit"),
    "host.bucket": Fact(INTEGER, "0 to 99, from a hash of the name; for staged roll-outs"),
    "host.ort_package": Fact(TEXT, "The installed ONNX Runtime wheel, such as onnxruntime-gpu"),
    "host.ort_version": Fact(VERSION, "ONNX Runtime's version"),
    "host.eps": Fact(EP_NAME, "Every EP that has a device here", many=True),
    "host.accelerators": Fact(TEXT, "The GPUs and NPUs that EPs drive, as gpu-10de-2684+npu-..., or none"),
    "ep.name": Fact(EP_NAME, "The execution provider, with or without `ExecutionProvider`"),
    "ep.vendor": Fact(TEXT, "Who makes the EP"),
    "ep.version": Fact(VERSION, "The EP's version"),
    "ep.plugin": Fact(BOOLEAN, "Whether the EP is a plugin library, not built into the wheel"),
    "ep.primary": Fact(BOOLEAN, "False while the EP stands behind another, by `with_providers`"),
    "device.id": Fact(TEXT, "`cpu`, `gpu:<PCI address>`, or another id that survives a reboot"),
    "device.type": Fact(TEXT, "The kind of device", values=DEVICE_TYPES),
    "device.vendor": Fact(TEXT, "amd, intel, nvidia, qualcomm, apple, microsoft, ..."),
    "device.vendor_id": Fact(INTEGER, "The PCI or ACPI vendor id, such as 0x1002"),
    "device.product_id": Fact(INTEGER, "The PCI or ACPI device id; not an ordinal"),
    "device.name": Fact(TEXT, "The product name"),
    "device.arch": Fact(TEXT, "The architecture, such as gfx1151, sm_89 or skylake"),
    "device.capability": Fact(VERSION, "NVIDIA's compute capability, such as 8.9"),
    "device.driver": Fact(VERSION, "The driver's version; its form depends on vendor and OS"),
    "device.memory": Fact(SIZE, "What a model can use, shared memory included"),
    "device.free_memory": Fact(SIZE, "What was free at discovery, coarsely rounded"),
    "device.ordinal": Fact(INTEGER, "The number by which this EP addresses this device"),
    "device.discrete": Fact(BOOLEAN, "Whether the device has memory of its own"),
    "device.virtual": Fact(BOOLEAN, "Whether the device can only compile, not run"),
    "device.pci": Fact(TEXT, "The PCI address, such as 0000:65:00.0"),
    "device.uuid": Fact(TEXT, "The vendor's unique id of the card"),
    "model.name": Fact(TEXT, "The model's name"),
    "model.arch": Fact(TEXT, "The model's family, such as llama", optional=True),
    "model.version": Fact(VERSION, "The model's version", optional=True),
    "model.variant": Fact(TEXT, "The variant's name"),
    "model.as_asked": Fact(BOOLEAN, "Whether the variant is the one file that the program named"),
    "model.precision": Fact(TEXT, "fp32, fp16, bf16, int8, int4, ...", optional=True),
    "model.precision_drop": Fact(INTEGER, "How many higher precisions the model lists before this variant"),
    "model.ep": Fact(EP_NAME, "The one EP that the variant is made for", optional=True),
    "model.size": Fact(SIZE, "The variant's files together"),
    "model.memory": Fact(SIZE, "The declared need, else the size"),
    "model.room": Fact(SIZE, "model.memory with headroom: a tenth more, and at least 256 MiB more"),
    "model.opset": Fact(INTEGER, "The ONNX operator set"),
    "model.ops": Fact(TEXT, "The operators in the graph and its subgraphs", many=True),
    "model.domains": Fact(TEXT, "The operator domains that the graph uses", many=True),
    "model.dynamic": Fact(BOOLEAN, "Whether an input has a free dimension"),
    "model.no_zero_point": Fact(BOOLEAN, "True if some int8 weights have no zero point", optional=True),
    "model.roles": Fact(TEXT, "The roles of the variant's sub-models", many=True),
    "model.compiled": Fact(BOOLEAN, "Whether the variant is compiled for one EP"),
    "model.present": Fact(BOOLEAN, "Whether the variant's files are on this machine"),
    "model.in_memory": Fact(BOOLEAN, "Whether the model was given as bytes, and not as a file"),
    "model.compatibility": Fact(TEXT, "The EP's verdict on the variant", values=VERDICTS),
    "model.ep_choice": Fact(BOOLEAN, "Whether the EP itself picked this variant", optional=True),
    "model.sha256": Fact(HEX64, "Of the variant's first ONNX file, as sha256sum prints it"),
    "model.signature": Fact(HEX16, "The first 16 digits of model.sha256"),
    "model.digest": Fact(HEX64, "Covers every file of the variant, external weights included"),
    "model.amd_route_key": Fact(HEX16, "AMD's routing keys of the signature and the family", many=True),
    "caller.package": Fact(TEXT, "The top-level package whose code built the session", optional=True),
    "caller.rank": Fact(INTEGER, "The position, from 0, in the program's `providers`", optional=True),
    "caller.first_choice": Fact(BOOLEAN, "Whether the program would run here by itself", optional=True),
    "caller.optimization": Fact(TEXT, "The program's own `graph_optimization_level`", optional=True),
    "backend": Fact(TEXT, "The backend of an umbrella EP; not in `backends` rules", optional=True),
}

FAMILIES: Mapping[str, Fact] = {
    "host.labels.": Fact(TEXT, "A label of the host", optional=True),
    "host.libraries.": Fact(VERSION, "The version of cuda, rocm, ...; the wheel is built for ort_cuda"),
    "ep.metadata.": Fact(TEXT, "What ONNX Runtime reports about the EP on this device", optional=True),
    "device.metadata.": Fact(TEXT, "What ONNX Runtime reports about the device", optional=True),
    "model.metadata.": Fact(TEXT, "The variant's metadata; a sub-model's is under its role", optional=True),
}

CONTEXT = "context."
_CONTEXT_KINDS = {"text": TEXT, "integer": INTEGER, "boolean": BOOLEAN}


@immutable
class ContextKey:
    """A context key is something that callers may pass. `values` and `default` are text, as it was typed."""

    type: Literal["text", "integer", "boolean"] = "text"
    values: tuple[str, ...] = ()
    default: str | None = None
    description: str | None = None

    @property
    def kind(self) -> Kind:
        return _CONTEXT_KINDS[self.type]

    @lazy
    def spellings(self) -> Mapping[str, str]:
        """Return each of `values`, by the form that tests compare."""
        return {fold(value): value for value in self.values}

    def read(self, text: str) -> str | int | bool:
        """Read a value, or raise ValueError. Text keeps its case, since a template may make a path of it."""
        return text.strip() if self.type == "text" else self.kind.parse(text)


def context_facts(values: Mapping[str, Any]) -> dict[str, Any]:
    """Turn the values that `ContextKey.read` gave into facts."""
    return {
        CONTEXT + name: Written(value) if isinstance(value, str) and not value.islower() else value
        for name, value in values.items()
    }


def find_fact(name: str, context: Mapping[str, ContextKey]) -> Fact | None:
    """Return the fact of that (lower-case) name, among the fixed ones and a policy's context."""
    if not name.startswith(CONTEXT):
        return _fixed(name)
    key = context.get(name.removeprefix(CONTEXT))
    return Fact(key.kind, key.description or "", optional=True, values=tuple(key.spellings)) if key else None


@lru_cache(maxsize=4096)
def _fixed(name: str) -> Fact | None:
    families = (fact for start, fact in FAMILIES.items() if name.startswith(start) and name != start)
    return FACTS.get(name) or next(families, None)


def family(start: str, values: Mapping[str, str]) -> dict[str, str]:
    """Turn a map into facts. Its keys compare without regard to case, like all text."""
    return {start + key.strip().lower(): value for key, value in values.items()}


def normalise(stated: Facts) -> dict[str, Any]:
    """Bring facts into the form that tests compare. One that cannot be read becomes missing."""
    facts: dict[str, Any] = {}
    for name, value in stated.items():
        if isinstance(value, int):
            facts[name] = value
        elif value is not None and (fact := _fixed(name)):
            try:
                facts[name] = frozenset(map(fact.kind.parse, value)) if fact.many else fact.kind.parse(value)
            except ValueError:
                continue
    return facts
