"""Models are not trusted, and may come from another system, so the paths that they name need care."""

from __future__ import annotations

import os
from pathlib import Path, PureWindowsPath

# Unlike Path's methods, these are false for a name that no file can have, such as one that is too long.
exists, is_file, is_folder = os.path.exists, os.path.isfile, os.path.isdir


def is_absolute(text: str) -> bool:
    """Return whether any system would take the text as a path from a root, a drive or a share."""
    return bool(PureWindowsPath(text).anchor)


def climbs(text: str) -> bool:
    return ".." in PureWindowsPath(text).parts


def inside(path: Path, *folders: Path) -> bool:
    """Return whether a path, with its links followed, is one of the folders or below one."""
    try:
        real = Path(os.path.realpath(path))
        return any(real.is_relative_to(os.path.realpath(folder)) for folder in folders)
    except ValueError:  # It holds a NUL, or half of a surrogate pair.
        return False


def below(folder: Path, text: str) -> str:
    """Resolve a manifest's path. An absolute one stays as it is, for it may be another system's."""
    return text if is_absolute(text) else str(folder / text.replace("\\", "/"))
