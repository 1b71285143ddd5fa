"""Lay out text for people."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """Escape control characters, so that a name from a file cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def columns(rows: Iterable[Sequence[str]], indent: str = "  ") -> list[str]:
    """Return lines of left-aligned cells. A column that is empty in every row takes no room."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        (indent + "  ".join(c.ljust(w) for c, w in zip(row, widths, strict=True) if w)).rstrip()
        for row in cells
    ]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], total: int | None = None, most: int = 4) -> str:
    """List the first few names. `total` is how many there are, if `names` holds only the first."""
    more = (total or len(names)) - most
    return ", ".join(names[:most]) + f" and {more:,} more" * (more > 0)
