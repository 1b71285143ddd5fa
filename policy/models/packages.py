"""Read ONNX Runtime's model packages without ONNX Runtime, so that they load on every release.

Unknown keys pass: a later minor version of the format may add some.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..engine import limits
from ..engine.errors import bad_input, suggest
from ..engine.facts import DEVICE_TYPES
from ..engine.kinds import fold
from ..engine.model import Model, ModelFile, Variant
from ..engine.settings import SESSION_FIELDS
from ..language.documents import Node, blaming, read_document
from ..storage.files import require_regular
from .budget import Budget
from .file_names import folder_name
from .folders import GENAI_CONFIG, GENAI_METADATA, GenaiConfig, choose_component, onnx_files, read_genai
from .paths import climbs, exists, inside, is_absolute, is_file, is_folder
from .variant_options import OptionChecker, session_value
from .variants import complete

ASSET_FOLDER = re.compile(r"sha256-[0-9a-f]{64}")
_ASSET = re.compile(r"sha256:([0-9a-f]{64})(?:/(.*))?", re.DOTALL)
_LAYOUTS = ("portable", "installed")
# ORT's C API turns these config entries into fields of SessionOptions; its Python API does not.
_FIELDS = {f"session.{name}": name for name in SESSION_FIELDS} | {"session.log_id": "logid"}


def is_package(root: Node) -> bool:
    return isinstance(root.value, dict) and not root.value.keys().isdisjoint({"schema_version", "components"})


def read_package(root: Node, manifest: Path, component: str | None, lenient: bool) -> Model:
    report, paths = root.document.report, PackagePaths(root, manifest)
    name = (_text(root, "package_name") or "").strip() or folder_name(manifest.parent)
    version, nodes = _text(root, "package_version"), _components(root.at("components"))
    report.raise_any()
    if component is not None:
        chosen = choose_component(component, nodes, manifest.parent)
        nodes = {chosen: nodes[chosen]}
    reader = _ComponentReader(paths)
    components = {key: variants for key, node in nodes.items() if (variants := reader.variants(node))}
    report.raise_any()
    if not components:
        raise bad_input(f"the package `{manifest.parent}` has no variant for ONNX Runtime")
    variants = next(iter(components.values())) if len(components) == 1 else _as_roles(components)
    variants = reader.inheriting(root, variants)
    completed = tuple(complete(each, reader.budget, lenient) for each in variants)
    return Model(name, completed, reader.arch, model_version=version)


def _components(node: Node) -> dict[str, Node]:
    """Return the components by name. Olive 0.13 lists only their names, and keeps each in `models/`."""
    if not isinstance(node.value, list):
        return dict(_mapping(node).items())
    names = node.each()
    return {each.text: Node(node.document, each.route, f"models/{each.text}/metadata.json") for each in names}


class PackagePaths:
    """Resolve the paths of a package. One that leads further than it may is an InputError."""

    def __init__(self, root: Node, manifest: Path) -> None:
        """Read the manifest's version, layout and shared assets, and report their mistakes."""
        version = _text(root, "schema_version")
        if version is None:
            root.at("schema_version").fail("`schema_version` is missing", 'add `"schema_version": "1.0"`')
        elif version.partition(".")[0] != "1":
            help = "this release reads version 1 of the format; a later one needs a later ortpolicy"
            root.at("schema_version").fail(f"unknown package version `{version}`", help)
        layout = _text(root, "layout") or "portable"
        if layout not in _LAYOUTS:
            root.at("layout").fail(f"unknown layout `{layout}`", suggest(layout, _LAYOUTS))
        self.root, self._portable = manifest.parent, layout != "installed"
        # In the Hugging Face cache, every file of the package is a link into one other folder.
        self._homes = [self.root, manifest.resolve().parent]
        self._assets: dict[str, Path] = {}
        for uri, node in _mapping(root.at("shared_assets")).items():
            with blaming(node):
                self._assets[uri.removeprefix("sha256:")] = self.resolve(self.root, node.text)

    def resolve(self, folder: Path, text: str) -> Path:
        path = self._asset(text) if text.startswith("sha256:") else folder / text
        if self._portable and (is_absolute(text) or climbs(text) or not inside(path, *self._homes)):
            help = "a portable package has only relative paths, with no `..` and no link that leads out"
            raise bad_input(f"the path `{text}` leaves the package", help)
        return path

    def holds(self, path: Path) -> bool:
        is_linked = is_file(path) and inside(path, *self._homes)
        return is_linked or inside(path, self.root, *self._assets.values())

    def _asset(self, text: str) -> Path:
        if (match := _ASSET.fullmatch(text)) is None:
            raise bad_input(f"`{text}` is not a shared asset", "write `sha256:` and 64 lower-case hex digits")
        checksum, rest = match.groups("")
        if is_absolute(rest) or climbs(rest):
            raise bad_input(f"the path `{text}` leaves its shared asset")
        return self._assets.get(checksum, self.root / "shared_assets" / f"sha256-{checksum}") / rest


class _ComponentReader:
    """Read variants as the package declares them, and report mistakes at their places."""

    def __init__(self, paths: PackagePaths) -> None:
        self._paths, self.budget = paths, Budget()
        self.arch: str | None = None  # The first configuration for GenAI gives it.

    def variants(self, component: Node) -> list[Variant]:
        paths, folder = self._paths, self._paths.root
        if self.budget.spent:
            return []
        with blaming(component):
            if isinstance(component.value, str):
                path = paths.resolve(folder, component.value)
                path = paths.resolve(path, "component.json") if is_folder(path) else path
                component, folder = self._linked(component, path), path.parent
            bodies = dict(_mapping(_mapping(component).at("variants")).items())
            if len(bodies) > limits.VARIANTS:
                raise bad_input(f"there are more variants than the limit of {limits.VARIANTS:,}")
            if len(set(map(fold, bodies)) - {""}) < len(bodies):
                raise bad_input("the variants' names are blank, or differ only in case")
            found = [self._variant(name, _mapping(body), folder) for name, body in bodies.items()]
            return [] if self.budget.spent else self.inheriting(component, list(filter(None, found)))
        return []

    def inheriting(self, node: Node, variants: Sequence[Variant]) -> list[Variant]:
        """Return the variants with this node's metadata under their own."""
        common = self._metadata(node)
        return [replace(each, metadata={**self.budget.count(common), **each.metadata}) for each in variants]

    def _variant(self, name: str, node: Node, folder: Path) -> Variant | None:
        """Read a variant, or return None if it has mistakes or is only for another runtime."""
        if self.budget.spent:
            return None
        with blaming(node, key=True):
            directory = self._paths.resolve(folder, _text(node, "variant_directory") or name)
            executors = _mapping(node.at("executor_info"))
            info = executors.at("ort")
            if info.value is None and executors.value:
                return None
            if isinstance(info.value, str):
                info = self._linked(info, self._paths.resolve(directory, info.value))
            genai = None if _text(info := _mapping(info), "model_file") else self._genai(directory)
            paths = self._files(info, genai, directory)
            path, compatibility = next(iter(paths.values())), _text(node, "compatibility_string")
            variant = Variant(
                name.strip(),
                tuple(ModelFile(str(paths[role]), role, compatibility_info=compatibility) for role in paths),
                ep=(genai and genai.only_ep(genai.files)) or (_text(node, "ep") or "").strip() or None,
                device_type=_device_type(node),
                # A package may be installed with only some of its variants.
                present=None if exists(path.parent) else False,
                metadata=(GENAI_METADATA if genai else {}) | self._metadata(node),
                **self._options(info, directory, path),
            )
            return self.budget.count(variant)
        return None

    def _linked(self, node: Node, path: Path) -> Node:
        """Return the part of the package that is kept in another file."""
        require_regular(path)
        document = read_document(path, node.document.report)
        self.budget.spend(len(document.text))
        return document.root

    def _genai(self, directory: Path) -> GenaiConfig | None:
        """Read the configuration that Olive puts in each variant, in place of `executor_info`."""
        for name in (GENAI_CONFIG, "genai_config_overlay.json"):
            if is_file(path := directory / name):
                self.budget.spend(path.stat().st_size)
                config = read_genai(self._paths.resolve(directory, name))
                self.arch = self.arch or config.arch
                return config
        return None

    def _files(self, info: Node, genai: GenaiConfig | None, directory: Path) -> dict[str | None, Path]:
        """Return a variant's ONNX files by role. A single one has none."""
        names: dict[str | None, str]
        if genai is not None:
            names = {role if len(genai.files) > 1 else None: node.text for role, node in genai.files.items()}
        elif named := _text(info, "model_file"):
            names = {None: named}
        elif len(found := onnx_files(directory)) == 1:
            names = {None: found[0].name}
        else:
            help = "set `executor_info.ort.model_file`"
            raise bad_input("the variant does not say which file to load", help)
        return {role: self._paths.resolve(directory, name) for role, name in names.items()}

    def _options(self, info: Node, directory: Path, model_file: Path) -> dict[str, Any]:
        def locate(text: str) -> str:
            if not self._paths.holds(path := self._paths.resolve(directory, text)):
                raise bad_input(f"the path `{text}` is outside the package and its shared assets")
            return str(path)

        checker = OptionChecker(locate, self._paths.root, [model_file])
        options: dict[str, dict[str, Any]] = {"provider_options": {}, "config": {}, "session": {}}
        for source, target in (("provider_options", "provider_options"), ("session_options", "config")):
            section = _mapping(info.at(source))
            for name, node in section.items():
                with blaming(node, key=True):
                    value = checker.value(name, _text(section, name) or "")
                    if target == "provider_options" or name not in _FIELDS:
                        options[target][name] = value
                    elif value:
                        options["session"][_FIELDS[name]] = session_value(_FIELDS[name], value)
        return options

    def _metadata(self, node: Node) -> dict[str, str]:
        """Read `additional_metadata`, which may be any JSON. Nested keys are joined with dots."""
        value = self.budget.count(node.at("additional_metadata").value)
        return dict(self._flattened(value if isinstance(value, dict) else {"additional_metadata": value}))

    def _flattened(self, values: Any, start: str = "", depth: int = 0) -> Iterator[tuple[str, str]]:
        self.budget.spend(len(start) * len(values))
        for key, value in values.items():
            if isinstance(value, dict) and depth < limits.NESTING:
                yield from self._flattened(value, f"{start}{key}.", depth + 1)
            elif value is not None:
                yield start + key, value if isinstance(value, str) else json.dumps(value)


def _as_roles(components: Mapping[str, Sequence[Variant]]) -> list[Variant]:
    """Make components the sub-models of one model. They then share a plan, so they must ask for the same."""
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
            replace(file, role=f"{role}.{file.role}" if file.role else role, metadata=part.metadata)
            for role, part in parts.items()
            for file in part.files
        )
        absent = any(part.present is False for part in parts.values())
        for_genai = all(GENAI_METADATA.items() <= part.metadata.items() for part in parts.values())
        metadata = {**GENAI_METADATA} if for_genai else {}
        merged.append(replace(first[name], files=files, present=False if absent else None, metadata=metadata))
    return merged


def _demands(variant: Variant) -> Variant:
    return replace(variant, files=(), metadata={}, present=None)


def _device_type(node: Node) -> str | None:
    device = _text(node, "device")
    if device and fold(device) not in DEVICE_TYPES:
        node.at("device").fail(f"unknown device `{device}`", suggest(device, DEVICE_TYPES))
    return device and fold(device)


def _mapping(node: Node) -> Node:
    if node.value is not None and not isinstance(node.value, dict):
        node.fail("expected a map")
        return Node(node.document, node.route, None)
    return node


def _text(node: Node, key: str) -> str | None:
    child = node.at(key)
    if child.value is not None and not child.scalar:
        child.fail("expected text")
    return node.text_of(key) or None
