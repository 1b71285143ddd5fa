"""A large file is hashed once for each of its states."""

from __future__ import annotations

import hashlib
import os
import sys
from pathlib import Path

from .cache import about_file
from .files import open_regular

_CACHED_FROM = 2**18  # Below this many bytes, hashing is as quick as looking it up.
_PROGRESS_FROM = 2**26


def file_sha256(path: Path) -> str:
    with open_regular(path) as file:
        size = os.fstat(file.fileno()).st_size
    if size < _CACHED_FROM:
        return _hash(path, size)
    return str(about_file(path, "sha256", lambda: _hash(path, size)))


def _hash(path: Path, size: int) -> str:
    sha256 = hashlib.sha256()
    with open_regular(path) as file:
        chunks = iter(lambda: file.read(2**20), b"")
        if size >= _PROGRESS_FROM and sys.stderr is not None and sys.stderr.isatty():
            from tqdm import tqdm

            chunks = iter(tqdm(chunks, f"hashing {path.name}", -(-size // 2**20), leave=False, unit="MiB"))
        for chunk in chunks:
            sha256.update(chunk)
    return sha256.hexdigest()
