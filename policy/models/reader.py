"""Turn any kind of model path, or bytes, into a `Model`."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..engine import limits
from ..engine.errors import InputError, bad_input
from ..engine.model import InMemory, Model, ModelFile, Variant
from ..engine.plain import digest, from_plain, to_plain
from ..engine.plan import DEFAULT_VARIANT
from ..storage.cache import recall, remember
from ..storage.files import read_text
from .budget import Budget
from .file_names import PLAIN, identify
from .integrity import CHECKSUM, parse_checksum
from .paths import is_file, is_folder
from .variant_options import WEIGHTS_FOLDER
from .variants import complete, complete_opened

_DOCUMENTS = (".json", ".yaml", ".yml")
_MANIFESTS = [stem + suffix for stem in ("manifest", "model") for suffix in _DOCUMENTS]
# Other tools write a `manifest.json` or a `model.json` too. These keys tell ours and ORT's from theirs.
_MANIFEST_KEY = r"""\b(variants|schema_version|kind["']?\s*:\s*["']?model)\b"""


def read_model(
    source: Path | bytes,
    *,
    name: str | None = None,
    arch: str | None = None,
    sha256: str | None = None,
    component: str | None = None,
    lenient: bool = False,
) -> Model:
    """Read an ONNX file or its bytes, a manifest, an ORT model package, or a folder of ONNX files.

    If `lenient`, a variant whose files cannot be read is a misfit, and does not keep the others from loading.
    """
    if isinstance(source, bytes):
        model = _file(InMemory(source), sha256, component)
    elif is_folder(path := source.absolute()) or path.suffix.lower() in _DOCUMENTS:
        if sha256 is not None:
            help = "give each file its `sha256` in a manifest"
            raise bad_input(f"`sha256` is for one ONNX file, which `{path}` is not", help)
        model = (_folder if is_folder(path) else _document)(path, component, lenient)
    else:
        model = _file(str(path), sha256, component)
    return replace(model, name=name or model.name, arch=model.arch if arch is None else arch)


def read_opened(source: Path | bytes, weights_folder: str | None = None) -> Model:
    """Read whatever a program gave to `InferenceSession`. Facts that cannot be read are unknown.

    `weights_folder` is the program's own setting for external weights. Raises InputError only if the
    file cannot be opened.
    """
    path = InMemory(source) if isinstance(source, bytes) else str(source.absolute())
    name, variant_name = None, DEFAULT_VARIANT
    if not isinstance(source, bytes):
        name, variant_name = identify(Path(os.path.normpath(path)))
    config = {WEIGHTS_FOLDER: str(Path(weights_folder).absolute())} if weights_folder else {}
    variant = complete_opened(Variant(variant_name, (ModelFile(path),), config=config))
    return Model(name or _own_name(variant.files[0]), (variant,))


def _file(path: str, sha256: str | None, component: str | None) -> Model:
    if component is not None:
        raise bad_input(f"`{path}` is one file, so it has no component `{component}`")
    try:
        checksum = None if sha256 is None else parse_checksum(sha256)
    except ValueError:
        raise bad_input(f"expected {CHECKSUM}, found `{sha256}`") from None
    variant = complete(Variant(DEFAULT_VARIANT, (ModelFile(path, sha256=checksum),)), Budget())
    return Model(_own_name(variant.files[0]), (variant,))


def _own_name(file: ModelFile) -> str:
    if isinstance(file.path, InMemory):  # Two models in one program must not share a name.
        return f"{PLAIN}-{(file.sha256 or '')[:8]}"
    return Path(file.path).stem.strip() or PLAIN


def _folder(folder: Path, component: str | None, lenient: bool) -> Model:
    from .folders import read_folder

    candidates = filter(is_file, (folder / name for name in _MANIFESTS))
    found = [path for path in candidates if re.search(_MANIFEST_KEY, read_text(path, limits.DOCUMENT_BYTES))]
    if len(found) > 1:
        names = " and ".join(f"`{path.name}`" for path in found)
        raise bad_input(f"`{folder}` holds {names}", "name the one that you mean")
    return _document(found[0], component, lenient) if found else read_folder(folder, component, lenient)


def _document(path: Path, component: str | None, lenient: bool) -> Model:
    from ..language.documents import Document, Report
    from .folders import GENAI_CONFIG, read_folder
    from .packages import is_package, read_package

    if path.name == GENAI_CONFIG and is_file(path):
        return read_folder(path.parent, component, lenient)
    text = read_text(path, limits.DOCUMENT_BYTES)
    if path.suffix.lower() == ".json":
        root = Document(str(path), text, Report()).root
        if is_package(root):
            return read_package(root, path, component, lenient)
    if component is not None:
        raise bad_input(f"`{path}` is a manifest, so it has no component `{component}`")
    return _manifest(path, text, lenient)


def _manifest(path: Path, text: str, lenient: bool) -> Model:
    """Read a manifest, and look at the files that it names.

    What its text declares is cached, which spares a warm start pydantic and the YAML parser.
    """
    from ..language.documents import Document, Report
    from .declared import complete_declared

    key, content = ("manifest", str(path)), digest(text)
    if (entry := recall(*key)) and entry["content"] == content:
        with suppress(InputError):  # It is then read again, for every mistake and its place.
            return complete_declared(from_plain(Model, entry["declared"]), path.parent, None, lenient)

    from .manifests import parse_declared

    report = Report()
    root = Document(str(path), text, report).root
    declared = parse_declared(root)
    model = declared and complete_declared(declared, path.parent, root, lenient)
    report.raise_any()
    assert model is not None
    remember({"content": content, "declared": to_plain(declared, sparse=True)}, *key)
    return model
