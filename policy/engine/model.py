"""A model is a value: its variants, their files, and what was read from them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

from .facts import Facts, family, normalise
from .immutable import immutable
from .kinds import fold
from .lazy import lazy
from .masking import mask
from .plain import digest, to_plain
from .plan import PlanFile

# The keys of a candidate in the plugin ABI.
COMPATIBILITY_KEY = "ep_compatibility_info"
COUNT_KEY = "num_models"

_BYTES = "<bytes>"
_HEADROOM = 256 * 2**20  # An accelerator's own context takes about this, whatever the model.


class InMemory(str):
    """A model that was given as bytes has this for its path. Saved as JSON, it is only this text."""

    content: bytes

    def __new__(cls, content: bytes) -> InMemory:
        self = super().__new__(cls, _BYTES)
        self.content = content
        return self

    def __reduce__(self) -> tuple[type[InMemory], tuple[bytes]]:
        return InMemory, (self.content,)


@immutable
class ModelFile:
    path: str
    role: str | None = None
    sha256: str | None = None
    compatibility_info: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)


@immutable
class Variant:
    name: str
    files: tuple[ModelFile, ...]
    precision: str | None = None
    ep: str | None = None
    device_type: str | None = None
    memory: int | None = None
    size: int | None = None
    ops: tuple[str, ...] | None = None
    opset: int | None = None
    domains: tuple[str, ...] | None = None
    dynamic: bool | None = None
    compiled: bool | None = None
    present: bool | None = None
    digest: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    provider_options: Mapping[str, str] = field(default_factory=dict)  # Rules outrank these.
    config: Mapping[str, str] = field(default_factory=dict)
    session: Mapping[str, Any] = field(default_factory=dict)  # These fields are already typed.
    samples: tuple[str, ...] = ()  # These are the paths of `.npz` files.
    misfit: str | None = None  # This says why it cannot stand in for the file that a program opened.
    no_zero_point: bool | None = None

    @property
    def stated(self) -> Facts:
        sha256 = self.files[0].sha256
        metadata: dict[str, str] = {}
        for file in self.files:
            role = f"{fold(file.role)}." if file.role else ""
            metadata |= family(f"model.metadata.{role}", file.metadata)
        memory = self.size if self.memory is None else self.memory
        return {
            "model.variant": self.name,
            "model.precision": self.precision,
            "model.ep": self.ep,
            "model.size": self.size,
            "model.memory": memory,
            "model.room": None if memory is None else memory + max(memory // 10, _HEADROOM),
            "model.opset": self.opset,
            "model.ops": self.ops,
            "model.domains": self.domains,
            "model.dynamic": self.dynamic,
            "model.roles": [file.role for file in self.files if file.role],
            "model.no_zero_point": self.no_zero_point,
            "model.compiled": self.compiled,
            "model.present": self.present,
            "model.in_memory": self.files[0].path == _BYTES,
            "model.sha256": sha256,
            "model.signature": sha256 and sha256[:16],
            "model.digest": self.digest,
            **metadata,
            **family("model.metadata.", self.metadata),
        }


class VariantFacts(NamedTuple):
    """A variant's facts are all that rules can know about it before they see a device."""

    variant: Variant
    position: int
    compatibility_strings: tuple[str | None, ...]  # Each file has one, unless none has any.
    stated: Facts
    facts: Facts
    content: str  # This hashes its files and its own options.
    masked_content: str  # This hashes the same without its secrets.
    files: tuple[PlanFile, ...]


@immutable
class Supplied:
    """A supplied model is one file, its first variant, and the variants that a `models` rule added."""

    opened: Model  # This is the file as the program opened it, which `models` rules read.
    source: str | None = None  # This is the `origin` of the rule's supply.
    problem: str | None = None  # This says why that gave no variants.


@immutable
class Model:
    """A model has a name and variants, as `load_model` read them."""

    name: str
    variants: tuple[Variant, ...]
    arch: str | None = None
    model_version: str | None = None
    _: KW_ONLY
    supplied: Supplied | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return what `ortpolicy model --json` prints: a manifest."""
        return {"version": 1, "kind": "model", **to_plain(self, sparse=True)}

    def to_candidates(self) -> list[dict[str, str]]:
        """Return the variants as the key-value candidates of ONNX Runtime's plugin ABI."""
        return [_key_values(variant) for variant in self.variants]

    @lazy
    def _variant_facts(self) -> tuple[VariantFacts, ...]:
        return tuple(self._facts_of(position, variant) for position, variant in enumerate(self.variants))

    def _facts_of(self, position: int, variant: Variant) -> VariantFacts:
        stated = {
            "model.name": self.name,
            "model.arch": self.arch,
            "model.version": self.model_version,
            "model.precision_drop": _precision_drop(variant, self.variants[:position]),
            "model.as_asked": position == 0 and (self.supplied is not None or len(self.variants) == 1),
            **variant.stated,
        }
        if sources := [text for text in (stated["model.signature"], self.arch) if text]:
            stated["model.amd_route_key"] = [amd_route_key(text) for text in sources]
        strings = tuple(file.compatibility_info for file in variant.files)
        return VariantFacts(
            variant,
            position,
            strings if any(strings) else (),
            stated,
            normalise(stated),
            _content_hash(variant),
            _content_hash(redact_variant(variant)),
            tuple(PlanFile(file.path, file.role, file.sha256) for file in variant.files),
        )

    @lazy
    def _digest(self) -> str:
        return digest(to_plain(self, sparse=True, without={"path", "samples"}))

    @lazy
    def _choice_key(self) -> str:
        return digest(self.to_candidates())[:16]


def variant_facts_of(model: Model) -> tuple[VariantFacts, ...]:
    return model._variant_facts


def as_opened(model: Model) -> Model:
    """Return the model without the variants that a `models` rule added."""
    return model.supplied.opened if model.supplied else model


def redact_variant(variant: Variant) -> Variant:
    options, config = variant.provider_options, variant.config
    if options or config:
        return replace(variant, provider_options=mask("", options), config=mask("", config))
    return variant


def _content_hash(variant: Variant) -> str:
    """Hash a variant's files and its own options."""
    hashes = variant.digest or [file.sha256 or file.path for file in variant.files]
    return digest([hashes, variant.provider_options, variant.config, variant.session])


def choice_key(model: Model) -> str:
    """Return the key under which an inventory keeps an EP's pick. It hashes all that the EP sees."""
    return model._choice_key


def _precision_drop(variant: Variant, earlier: Iterable[Variant]) -> int:
    own = precision_bits(variant.precision)
    return len({bits for each in earlier if (bits := precision_bits(each.precision)) > own}) if own else 0


@lru_cache
def precision_bits(precision: str | None) -> int:
    """Return a precision's width, such as 16 for `fp16` and `bf16`, or 0 if it is not known."""
    number = re.search(r"\d{1,2}", precision or "")
    return int(number[0]) if number else 0


def _key_values(variant: Variant) -> dict[str, str]:
    first, *others = variant.files
    if not others and first.role is None:
        return {**first.metadata, **variant.metadata, COMPATIBILITY_KEY: first.compatibility_info or ""}
    pairs = {**variant.metadata, COUNT_KEY: str(len(variant.files))}
    for index, file in enumerate(variant.files):
        own = {**file.metadata, COMPATIBILITY_KEY: file.compatibility_info or ""}
        if file.role is not None:
            own["role"] = file.role
        pairs |= {f"{index}.{key}": value for key, value in own.items()}
    return pairs


def amd_route_key(text: str) -> str:
    """Return the 64-bit FNV-1a hash by which AMD's routing table knows a signature or a family."""
    value = 0xCBF29CE484222325
    for byte in fold(text).encode(errors="replace"):
        value = (value ^ byte) * 0x100000001B3 & 0xFFFFFFFFFFFFFFFF
    return f"{value:016x}"
