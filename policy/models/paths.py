"""Paths that a model names. Models are not trusted, and may have been written on another system."""

from __future__ import annotations

import os
from pathlib import Path, PureWindowsPath


def is_absolute(text: str) -> bool:
    """Whether any system would take the text as a path from a root, a drive or a share."""
    return bool(PureWindowsPath(text).anchor)


def climbs(text: str) -> bool:
    return ".." in PureWindowsPath(text).parts


def inside(path: Path, *folders: Path) -> bool:
    """Whether a path, with its links followed, is one of the folders or below one."""
    real = Path(os.path.realpath(path))
    return any(real.is_relative_to(os.path.realpath(folder)) for folder in folders)


def exists(path: Path) -> bool:
    """False too for a name that no file can have."""
    return os.path.exists(path)  # noqa: PTH110 (Path.exists raises if the name is too long)
