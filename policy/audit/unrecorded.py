"""A writer that cannot add a record leaves a trace, so that `audit status` knows of the gap.

It is an empty file whose name says everything, since a full disk still takes that. The next good start
of the same model removes it.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from .records import Event, timestamp

_PREFIX, _LONGEST_NAME = "unrecorded,", 250


class Unrecorded(NamedTuple):
    path: Path
    time: str
    host: str
    service: str
    model: str


def mark(folder: Path, event: Event) -> None:
    with suppress(OSError, ValueError):
        _path(folder, event).touch()


def clear(folder: Path, event: Event) -> None:
    with suppress(OSError):
        _path(folder, event).unlink()


def read_unrecorded(folder: Path) -> Iterator[Unrecorded]:
    for path in folder.glob(f"{_PREFIX}*"):
        with suppress(OSError):  # a writer has just cleared it
            time = timestamp(datetime.fromtimestamp(path.stat().st_mtime, UTC))
            _, host, service, model, *_ = map(unquote, f"{path.name},,,".split(","))
            yield Unrecorded(path, time, host, service, model)


def _path(folder: Path, event: Event) -> Path:
    """The name ends in a comma, so that a model called `x.jsonl` does not make it a file of the log."""
    names = (
        quote(each, safe="", errors="replace") for each in (event.host, event.service or "", event.model)
    )
    return folder / f"{(_PREFIX + ','.join(names))[:_LONGEST_NAME]},"
