"""Reading the small files of `/sys` and `/proc`, any of which a kernel or a sandbox may leave out."""

from __future__ import annotations

from pathlib import Path


def read(path: Path) -> str | None:
    try:
        return path.read_bytes().decode(errors="replace").strip() or None
    except OSError:
        return None


def number(path: Path) -> int | None:
    """Decimal, or hex after `0x`."""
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
