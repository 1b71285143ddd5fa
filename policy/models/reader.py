"""From any kind of model path to a Model."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ..engine.errors import bad_input
from ..engine.model import Model, ModelFile, Variant
from .integrity import CHECKSUM, parse_checksum
from .variants import complete


def read_model(
    path: Path, *, arch: str | None = None, sha256: str | None = None, component: str | None = None
) -> Model:
    path = path.absolute()
    if path.suffix.lower() in (".json", ".yaml", ".yml"):
        from ..language.documents import Report, read_document
        from .manifests import parse_manifest

        report = Report()
        model = parse_manifest(read_document(path, report).root, path.parent)
        report.raise_any()
        assert model is not None
    else:
        try:
            checksum = None if sha256 is None else parse_checksum(sha256)
        except ValueError:
            raise bad_input(f"expected {CHECKSUM}, found `{sha256}`") from None
        model = Model(path.stem, (complete(Variant("default", (ModelFile(str(path), sha256=checksum),))),))
    return model if arch is None else replace(model, arch=arch)
