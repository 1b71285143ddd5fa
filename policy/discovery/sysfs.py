"""Discovery reads the small files of `/sys`, `/proc` and `/dev`, any of which a sandbox may leave out."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from .survey import Barrier


def read(path: Path) -> str | None:
    try:
        return path.read_bytes().decode(errors="replace").strip() or None
    except OSError:
        return None


def number(path: Path) -> int | None:
    """Read a decimal number, or a hexadecimal one after `0x`."""
    try:
        return int(read(path) or "", 0)
    except ValueError:
        return None


def children(folder: Path) -> list[Path]:
    """A folder that is not there is empty. One that is there and cannot be read is an error."""
    try:
        return sorted(folder.iterdir())
    except FileNotFoundError:
        return []


def access_barrier(root: Path, files: Sequence[Path]) -> Barrier | None:
    """Say what keeps this process from a device that it could use through any one of these files."""
    if not files or any(os.access(file, os.R_OK | os.W_OK) for file in files):
        return None
    name = "/" + min(files).relative_to(root).as_posix()
    if not os.access(min(files), os.F_OK):
        return Barrier(
            "access", f"there is no `{name}` here", f"pass it to the container with `--device {name}`"
        )
    group = min(files).stat().st_gid
    fix = f"join its group with `sudo usermod -aG {group} $USER`, or `--group-add {group}` for a container"
    return Barrier("access", f"this user may not open `{name}`", fix if group else "make it accessible")
