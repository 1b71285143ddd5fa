"""These functions load a model's facts."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from ..engine.errors import InputError, bad_input, wrong_type
from ..engine.model import Model, variant_facts_of
from ..engine.plain import frozen
from ..models.reader import read_model, read_opened
from ..storage.changes import state_if_any
from ..storage.files import StrPath, as_path

ModelSource = StrPath | bytes | bytearray | memoryview
T = TypeVar("T")

_MOST_REPLACEMENTS = 20


def load_model(
    path: ModelSource,
    *,
    name: str | None = None,
    arch: str | None = None,
    sha256: str | None = None,
    component: str | None = None,
) -> Model:
    """Read a model's facts, without loading its weights and without ONNX Runtime.

    Args:
        path: An ONNX or `.ort` file, a manifest, a model package or a folder. Or the bytes of one file,
            which stay in memory: no copy of them is written.
        name: Sets `model.name`. By default it is what the manifest says, the name of the file or folder,
            or for bytes `model-` and the first 8 digits of their SHA-256.
        arch: Sets `model.arch`, the model's family, such as `llama`.
        sha256: The checksum of a single file, as hex or base64. The file is then not hashed for a decision.
        component: Loads only this component of a package, or this role of a folder.

    Raises:
        InputError: The model is missing, damaged, or asks for something that a model may not do.
    """
    for argument, value in {"name": name, "arch": arch, "sha256": sha256, "component": component}.items():
        if not isinstance(value, str | None):
            raise wrong_type(argument, "text", value)
    if name is not None and not (name := name.strip()):
        raise bad_input("`name` is empty")
    return _ready(read_model(_source(path), name=name, arch=arch, sha256=sha256, component=component))


def load_opened_model(path: ModelSource, *, weights_folder: str | None = None) -> Model:
    """Read the model that a governed program gave to `InferenceSession`."""
    return _ready(read_opened(_source(path), weights_folder))


def again_if_replaced(source: object, start: Callable[[], T]) -> T:
    """Call `start`, and again if it fails because a deployment replaced the model's file under it."""
    if isinstance(source, str | os.PathLike):
        for _ in range(_MOST_REPLACEMENTS):
            before = state_if_any(source)
            try:
                return start()
            except InputError:
                if state_if_any(source) == before:
                    raise
    return start()


def load_as_opened(path: Path, *, arch: str | None = None, component: str | None = None) -> Model:
    """Read any model as `load_model` does, but name a single ONNX file as `run` would."""
    model = load_model(path, arch=arch, component=component)
    if [file.path for variant in model.variants for file in variant.files] != [str(path.absolute())]:
        return model
    return _ready(replace(read_opened(path), arch=model.arch))


def _source(path: ModelSource) -> Path | bytes:
    # A buffer that can change is copied, so that its hash stays true.
    return bytes(path) if isinstance(path, bytes | bytearray | memoryview) else as_path("path", path)


def _ready(model: Model) -> Model:
    variant_facts_of(frozen(model))  # Its facts are normalised now, so that no decision waits for that.
    return model
