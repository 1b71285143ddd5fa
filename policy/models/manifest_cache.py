"""Reading a manifest through the cache, which spares a warm start pydantic and the YAML parser."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..engine.errors import InputError
from ..engine.model import Model
from ..engine.plain import from_plain, to_plain
from ..language.documents import Report, read_document
from ..storage.cache import about_file, code_stamp
from .declared import realise


def read_manifest(path: Path) -> Model:
    """Only what the manifest declares is cached here. The files that it names are looked at each time."""
    with suppress(InputError):
        model = from_plain(Model, about_file(path, f"manifest {code_stamp()}", lambda: _declared(path)))
        return replace(model, variants=tuple(realise(each, path.parent) for each in model.variants))

    # Something is wrong: go through it again, for every mistake and its place.
    from .manifests import parse_manifest

    report = Report()
    found = parse_manifest(read_document(path, report).root, path.parent)
    report.raise_any()
    assert found is not None
    return found


def _declared(path: Path) -> Any:
    from .manifests import parse_declared

    report = Report()
    model = parse_declared(read_document(path, report).root)
    report.raise_any()
    return to_plain(model, sparse=True)
