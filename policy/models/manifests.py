"""Declare the format of a model manifest, and read one."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import Field, WithJsonSchema

from ..engine import limits
from ..engine.facts import DEVICE_TYPES
from ..engine.kinds import fold
from ..engine.model import Model
from ..engine.plain import from_plain
from ..language.documents import Node, blaming
from ..language.specs import (
    SCALAR,
    Boolean,
    FormatVersion,
    Integer,
    Name,
    OneOf,
    Sample,
    Size,
    Spec,
    Text,
    TextMap,
    is_kind,
    parsed,
    validate,
)
from .budget import Budget
from .declared import complete_declared
from .integrity import CHECKSUM, parse_checksum

_Checksum = Annotated[str, parsed(parse_checksum, CHECKSUM), WithJsonSchema(SCALAR)]


class FileSpec(Spec):
    path: Name
    """An ONNX file, relative to the manifest. Its external weights are found from it."""
    role: Name | None = None
    """What this sub-model does, such as `prefill`. Needed if the variant has several files."""
    sha256: _Checksum | None = None
    """Hex or base64. With it, the file is not hashed for a decision, and need not exist."""
    compatibility_info: Text | None = None
    """What the EP is asked about; by default the file's own `ep_compatibility_info`."""
    metadata: TextMap | None = None


class VariantSpec(Spec):
    name: Name
    files: list[FileSpec] = Field(min_length=1)
    """One session each, all with the same plan."""
    precision: Text | None = None
    ep: Name | None = None
    """Only this EP can run the variant."""
    device_type: Annotated[str, OneOf(*DEVICE_TYPES)] | None = None
    """Only this type of device can run the variant."""
    memory: Size | None = None
    """What the variant needs on its device; by default its size."""
    size: Size | None = None
    ops: list[Text] | None = None
    opset: Integer | None = None
    domains: list[Text] | None = None
    dynamic: Boolean | None = None
    compiled: Boolean | None = None
    no_zero_point: Boolean | None = None
    present: Boolean | None = None
    digest: _Checksum | None = None
    """Covers every file, external weights included. With it, they are not hashed for a decision."""
    metadata: TextMap | None = None
    provider_options: TextMap | None = None
    """The variant's own options for its EP. Rules outrank them."""
    session: TextMap | None = None
    """The variant's own `SessionOptions` fields. Rules outrank them."""
    config: TextMap | None = None
    """The variant's own session config entries. Rules outrank them."""
    samples: list[Sample] | None = None
    """`.npz` files with inputs and, optionally, expected outputs, by name; relative to the manifest."""


class ManifestSpec(Spec):
    """A manifest lists a model's variants, as `ortpolicy model --json` does. What it declares stands."""

    version: FormatVersion
    kind: Annotated[str, OneOf("model")] = "model"
    name: Name
    arch: Text | None = None
    """The model's family, such as `llama`."""
    model_version: Text | None = None
    samples: list[Sample] | None = None
    """Samples for every variant, which come before its own."""
    variants: list[VariantSpec] = Field(min_length=1)
    """In order of preference."""


def parse_manifest(node: Node, folder: Path) -> Model | None:
    """Read a manifest at any place of a document. If it has mistakes, report them and return None."""
    if (model := parse_declared(node)) is None:
        return None
    model = complete_declared(model, folder.absolute(), node)
    return model if node.flawless else None


def parse_declared(node: Node) -> Model | None:
    """Return what the manifest says, with no look at the files that it names."""
    if not is_kind(node, "model", "a model manifest") or not _samples_fit(node):
        return None
    if (spec := validate(ManifestSpec, node)) is None:
        return None
    variants = node.at("variants")
    if len(spec.variants) > limits.VARIANTS:
        variants.fail(f"there are more variants than the limit of {limits.VARIANTS:,}", key=True)
        return None
    _check_unique(variants.each(), "name", "two variants are named")
    for variant in variants.each():
        files = list(variant.at("files").each())
        _check_unique(files, "role", "two files have the role")
        for file in files if len(files) > 1 else ():
            if file.at("role").value is None:
                help = "each file of a variant is a sub-model; external weights need not be listed"
                file.fail("`role` is missing", help)
    model = from_plain(Model, spec.model_dump(exclude_none=True, exclude={"version", "kind", "samples"}))
    common = spec.samples or ()
    return replace(model, variants=tuple(replace(v, samples=(*common, *v.samples)) for v in model.variants))


def _samples_fit(node: Node) -> bool:
    """Return whether the model's samples fit the budget, given that every variant gets them."""
    budget = Budget()
    with blaming(node.at("samples"), key=True):
        for _ in node.at("variants").each():
            budget.count(node.at("samples").value)
    return not budget.spent


def _check_unique(items: Iterable[Node], key: str, complaint: str) -> None:
    seen = set()
    for node in filter(None, (item.get(key) for item in items)):
        if fold(node.text) in seen:
            node.fail(f"{complaint} `{node.text}`")
        seen.add(fold(node.text))
