"""What the names of a folder's files say: which are sub-models, and which are variants of one."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from ..engine.kinds import fold
from .variants import DEFAULT

# The first word that exporters and quantisers add to a name. All that follows belongs to the variant.
_VARIANT = re.compile(
    r"(?:^|[_.-])((?:(?:fp|bf|f|float|q?u?int|bnb|nf)\d+|q\d(?:f16)?|w\d+a\d+|o[1-4]|half"
    r"|quant|quanti[sz]ed|qdq|opt|optimi[sz]ed|ctx|compiled)(?:[_.-].*)?)$"
)
_PLAIN = "model"
_ROLE = re.compile(r"code|embed|head|merged|past|prefill|text|vision|audio|tokeni|process")


def group_files(paths: Sequence[Path]) -> dict[str, dict[str, Path]]:
    """Each variant's file for each role. A role with no file of that variant lends its plainest."""
    stems = {fold(path.stem) for path in paths}
    roles: dict[str, dict[str, Path]] = {}
    for path in sorted(paths, key=lambda path: fold(path.stem)):
        role, variant = _split(fold(path.stem), _PLAIN in stems)
        files = roles.setdefault(role, {})
        while variant in files:  # `model_fp16` beside `model.fp16`
            variant += "+"
        files[variant] = path
    names = {name for files in roles.values() for name in files}
    return {
        name: {role: files.get(name) or files[min(files, key=_plain_first)] for role, files in roles.items()}
        for name in sorted(names, key=_plain_first)
    }


def _split(stem: str, beside_plain: bool) -> tuple[str, str]:
    start, _, rest = stem.partition("_")
    if beside_plain and start == _PLAIN and rest.strip() and not _ROLE.search(rest):
        return _PLAIN, rest.strip()
    if match := _VARIANT.search(stem):
        return stem[: match.start()].strip() or _PLAIN, match[1]
    return stem or _PLAIN, DEFAULT


def _plain_first(name: str) -> tuple[bool, str]:
    return name != DEFAULT, name
