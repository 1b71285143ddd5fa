"""From any kind of model path to a Model."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from ..engine import limits
from ..engine.errors import bad_input
from ..engine.model import Model, ModelFile, Variant
from ..storage.files import read_text
from .integrity import CHECKSUM, parse_checksum
from .paths import is_file, is_folder
from .variants import DEFAULT, complete

_DOCUMENTS = (".json", ".yaml", ".yml")
_MANIFESTS = [stem + suffix for stem in ("manifest", "model") for suffix in _DOCUMENTS]
# Other tools write a `manifest.json` or a `model.json` too. These keys tell ours and ORT's from theirs.
_MANIFEST_KEY = re.compile(r"""\b(variants|schema_version|kind["']?\s*:\s*["']?model)\b""")


def read_model(
    path: Path, *, arch: str | None = None, sha256: str | None = None, component: str | None = None
) -> Model:
    """Read an ONNX file, a manifest, an ORT model package, or a folder of ONNX files."""
    path = path.absolute()
    if is_folder(path) or path.suffix.lower() in _DOCUMENTS:
        if sha256 is not None:
            help = "give each file its `sha256` in a manifest"
            raise bad_input(f"`sha256` is for one ONNX file, which `{path}` is not", help)
        model = _folder(path, component) if is_folder(path) else _document(path, component)
    else:
        model = _file(path, sha256, component)
    return model if arch is None else replace(model, arch=arch)


def _file(path: Path, sha256: str | None, component: str | None) -> Model:
    if component is not None:
        raise bad_input(f"`{path}` is one file, so it has no component `{component}`")
    try:
        checksum = None if sha256 is None else parse_checksum(sha256)
    except ValueError:
        raise bad_input(f"expected {CHECKSUM}, found `{sha256}`") from None
    variant = complete(Variant(DEFAULT, (ModelFile(str(path), sha256=checksum),)))
    return Model(path.stem.strip() or "model", (variant,))


def _folder(folder: Path, component: str | None) -> Model:
    from .folders import read_folder

    candidates = filter(is_file, (folder / name for name in _MANIFESTS))
    found = [path for path in candidates if _MANIFEST_KEY.search(read_text(path, limits.DOCUMENT_BYTES))]
    if len(found) > 1:
        names = " and ".join(f"`{path.name}`" for path in found)
        raise bad_input(f"`{folder}` holds {names}", "name the one that you mean")
    return _document(found[0], component) if found else read_folder(folder, component)


def _document(path: Path, component: str | None) -> Model:
    from ..language.documents import Report, read_document
    from .folders import GENAI_CONFIG, read_folder
    from .manifest_cache import read_manifest
    from .packages import is_package, read_package

    if path.name == GENAI_CONFIG and is_file(path):
        return read_folder(path.parent, component)
    if path.suffix.lower() == ".json" and is_package(root := read_document(path, Report()).root):
        return read_package(root, path, component)
    if component is not None:
        raise bad_input(f"`{path}` is a manifest, so it has no component `{component}`")
    return read_manifest(path)
