"""Make a model usable as its manifest declares it, with its paths, options, samples and facts."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import Any

from ..engine.errors import bad_input
from ..engine.model import Model, Variant
from ..language.documents import Node, Report, blaming, read_document
from ..storage.files import require_regular
from .budget import Budget
from .packages import ASSET_FOLDER, PackagePaths, is_package
from .paths import below, exists, inside, is_absolute
from .variant_options import OptionChecker, session_value
from .variants import complete, is_saved


def complete_declared(
    model: Model, folder: Path, manifest: Node | None = None, lenient: bool = False
) -> Model:
    """Complete a declared model. Report mistakes at their places in the `manifest`, or raise the first."""
    budget, variants = Budget(), []
    common = list(manifest.at("samples").each()) if manifest else []
    for position, variant in enumerate(model.variants):
        if not budget.spent:
            node = manifest and manifest.at("variants").at(position)
            usable = _usable(variant, folder, node, budget, lenient)
            listed = [*common, *node.at("samples").each()] if node else []
            variants.append(replace(usable, samples=_samples(usable, is_saved(variant), folder, listed)))
    return replace(model, variants=tuple(variants))


def _usable(variant: Variant, folder: Path, node: Node | None, budget: Budget, lenient: bool) -> Variant:
    def at(*route: str) -> AbstractContextManager[None]:
        return blaming(reduce(Node.at, route, node), key=True) if node else nullcontext()

    files = tuple(replace(file, path=below(folder, file.path)) for file in variant.files)
    paths = [Path(file.path) for file in files]
    checker = OptionChecker(partial(_locate, folder, paths), folder, paths)
    options: dict[str, Any] = {"provider_options": {}, "config": {}, "session": {}}
    for section, values in options.items():
        for name, value in getattr(variant, section).items():
            with at(section, name):
                values[name] = (session_value if section == "session" else checker.value)(name, value)
    variant = replace(variant, files=files, **options)
    if node is None or node.flawless:
        with at("files"):
            return complete(variant, budget, lenient)
    return variant


def _samples(variant: Variant, saved: bool, folder: Path, listed: Sequence[Node]) -> tuple[str, ...]:
    """Locate the samples. A saved manifest may be kept anywhere, and names them where they were."""
    files, found = [Path(file.path) for file in variant.files], []
    for position, text in enumerate(variant.samples):
        with blaming(listed[position]) if listed else nullcontext():
            path = text if saved and is_absolute(text) else _locate(folder, files, text)
            if variant.present and not saved:
                require_regular(Path(path))
            found.append(path)
    return tuple(dict.fromkeys(found))


def _locate(folder: Path, files: Sequence[Path], text: str) -> str:
    """Resolve a path that must stay with the manifest or with one of its ONNX files."""
    path, here = Path(located := below(folder, text)), list(filter(exists, files))
    # A manifest saved on another machine has that machine's paths, which lead nowhere here.
    elsewhere = is_absolute(text) and not here and not exists(path)
    if not (elsewhere or inside(path, folder) or any(_near(path, model) for model in here)):
        raise bad_input(f"the path `{text}` is outside the model's folder")
    return located


def _near(path: Path, model: Path) -> bool:
    """Return whether a path is in an ONNX file's folder or the package around it, or is a shared asset."""
    if inside(path, model.parent) or (exists(path) and ASSET_FOLDER.fullmatch(path.resolve().name)):
        return True
    manifest = next(filter(exists, (folder / "manifest.json" for folder in model.parents)), None)
    if manifest is None:
        return False
    require_regular(manifest)
    root = read_document(manifest, Report()).root
    return is_package(root) and PackagePaths(root, manifest).holds(path)
