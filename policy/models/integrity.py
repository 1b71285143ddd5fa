"""Read the checksums that users declare, make a variant's digest, and hold files to both."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..engine.errors import InputError, bad_input
from ..engine.kinds import parse_hex
from ..engine.model import Variant
from ..engine.plain import digest
from ..storage.hashing import file_sha256
from .onnx_files import OnnxFile, read_onnx, sha256_of
from .variant_options import WEIGHTS_FOLDER

CHECKSUM = "a SHA-256, as 64 hex digits or as base64"
_CHANGED = "the model has changed since it was described; restore it, or update its checksum and load it anew"


def parse_checksum(text: str) -> str:
    """Return hex digits for a checksum in hex or base64, or raise ValueError."""
    text = text.strip()
    if text[:7].lower() in ("sha256:", "sha256-"):  # Registries and web pages write these prefixes.
        text = text[7:]
    if len(text) in (43, 44):
        text = base64.b64decode(text.ljust(44, "="), altchars=b"-_", validate=True).hex()
    return parse_hex(text, 64)


def open_files(variant: Variant) -> Iterator[OnnxFile]:
    folder = variant.config.get(WEIGHTS_FOLDER)
    return (read_onnx(file.path, Path(folder) if folder else None) for file in variant.files)


def variant_digest(files: Sequence[OnnxFile], checksums: Sequence[str]) -> str:
    """Return one hash of the ONNX files, whose checksums are given, and of all the files that they need."""
    hashes = {path: file_sha256(path) for file in files for path in file.companions.values()}
    companions = ({name: hashes[path] for name, path in file.companions.items()} for file in files)
    return digest(list(zip(checksums, companions, strict=True)))


def verify(variant: Variant) -> str:
    """Return the digest of the variant's files on disk, or raise if they are not the ones described."""
    checksums = [sha256_of(file.path) for file in variant.files]
    for file, actual in zip(variant.files, checksums, strict=True):
        if file.sha256 not in (None, actual):
            raise bad_input(f"the sha256 of `{file.path}` is `{actual}`, not `{file.sha256}`", _CHANGED)
    try:
        files = list(open_files(variant))
    except InputError:
        if variant.present and variant.digest is None:  # No more was claimed of a program's own file.
            return digest(checksums)
        raise
    actual = variant_digest(files, checksums)
    if variant.digest not in (None, actual):
        what = f"variant `{variant.name}` and its weights"
        raise bad_input(f"the digest of {what} is `{actual}`, not `{variant.digest}`", _CHANGED)
    # With no digest, `${cache_dir}` is named by the ONNX files' checksums, which must then cover everything.
    covered = all(file.sha256 for file in variant.files) and not any(file.companions for file in files)
    if variant.digest is None and not covered:
        message = f"variant `{variant.name}` was loaded as not present, so no checksum covers all its files"
        raise bad_input(message, "load the model again, without `present: false`, or declare its `digest`")
    return actual
