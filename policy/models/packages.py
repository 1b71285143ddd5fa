"""ONNX Runtime's model packages, read without ONNX Runtime, so that they load on every release of it.

Unknown keys pass: a later minor version of the format may add some.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ..engine import limits
from ..engine.errors import bad_input, suggest
from ..engine.kinds import fold
from ..engine.model import Model, Variant
from ..language.documents import Node, blaming
from .folders import choose_component, folder_name
from .package_paths import PackagePaths
from .package_variants import linked, mapping, metadata, read_variant, text
from .paths import is_folder
from .variants import complete

_LAYOUTS = ("portable", "installed")


def is_package(root: Node) -> bool:
    return isinstance(root.value, dict) and not root.value.keys().isdisjoint({"schema_version", "components"})


def read_package(root: Node, manifest: Path, component: str | None) -> Model:
    report = root.document.report
    paths = package_paths(root, manifest)
    name = (text(root, "package_name") or "").strip() or folder_name(manifest.parent)
    version, nodes = text(root, "package_version"), dict(mapping(root.at("components")).items())
    report.raise_any()
    if component is not None:
        chosen = choose_component(component, nodes, manifest.parent)
        nodes = {chosen: nodes[chosen]}
    components = {key: variants for key, node in nodes.items() if (variants := _component(node, paths))}
    report.raise_any()
    if not components:
        raise bad_input(f"the package `{manifest.parent}` has no variant for ONNX Runtime")
    variants = next(iter(components.values())) if len(components) == 1 else _as_roles(components)
    common = metadata(root)
    completed = (complete(replace(each, metadata={**common, **each.metadata})) for each in variants)
    return Model(name, tuple(completed), model_version=version)


def package_paths(root: Node, manifest: Path) -> PackagePaths:
    version = text(root, "schema_version")
    if version is None:
        root.at("schema_version").fail("`schema_version` is missing", 'add `"schema_version": "1.0"`')
    elif version.partition(".")[0] != "1":
        help = "this release reads version 1 of the format; a later one needs a later ortpolicy"
        root.at("schema_version").fail(f"unknown package version `{version}`", help)
    layout = text(root, "layout") or "portable"
    if layout not in _LAYOUTS:
        root.at("layout").fail(f"unknown layout `{layout}`", suggest(layout, _LAYOUTS))
    paths = PackagePaths(manifest, portable=layout != "installed")
    for uri, node in mapping(root.at("shared_assets")).items():
        with blaming(node):
            paths.move_asset(uri, node.text)
    return paths


def _component(node: Node, paths: PackagePaths) -> list[Variant]:
    folder = paths.root
    with blaming(node):
        if isinstance(node.value, str):
            path = paths.resolve(folder, node.value)
            path = paths.resolve(path, "component.json") if is_folder(path) else path
            node, folder = linked(node, path), path.parent
        bodies = dict(mapping(mapping(node).at("variants")).items())
        if len(bodies) > limits.VARIANTS:
            raise bad_input(f"there are more variants than the limit of {limits.VARIANTS:,}")
        if len(set(map(fold, bodies)) - {""}) < len(bodies):
            raise bad_input("the variants' names are blank, or differ only in case")
        variants = [read_variant(name, mapping(body), folder, paths) for name, body in bodies.items()]
        return [replace(each, metadata={**metadata(node), **each.metadata}) for each in variants if each]
    return []


def _as_roles(components: Mapping[str, Sequence[Variant]]) -> list[Variant]:
    """Components as the sub-models of one model. They then share a plan, so they must ask for the same."""
    by_name = [{variant.name: variant for variant in variants} for variants in components.values()]
    first, *others = ({name: _demands(variant) for name, variant in each.items()} for each in by_name)
    if any(other != first for other in others) or len(set(map(fold, components)) - {""}) < len(components):
        names = ", ".join(f"`{name}`" for name in components)
        raise bad_input(
            "the package's components differ in their variants or options, so each needs its own decision",
            f"choose one as the `component`: {names}",
        )
    merged = []
    for name in first:
        parts = {role.strip(): each[name] for role, each in zip(components, by_name, strict=True)}
        files = tuple(
            replace(part.files[0], role=role, metadata=part.metadata) for role, part in parts.items()
        )
        absent = any(part.present is False for part in parts.values())
        merged.append(replace(first[name], files=files, present=False if absent else None))
    return merged


def _demands(variant: Variant) -> Variant:
    return replace(variant, files=(), metadata={}, present=None)
