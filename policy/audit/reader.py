"""A log is read line by line, in little memory, with no lock and no write."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from ..engine.errors import InputError, bad_input
from ..engine.limits import AUDIT_RECORD_BYTES
from ..storage.files import open_regular, reading
from .chain import Seal, bare, is_torn, seal_of
from .records import Record

BATCH = 2**16  # bytes read at one opening; a fleet has more folders than a process may have open files

_parse = TypeAdapter(Record).validator.validate_json


class LogLine(NamedTuple):
    """`record` is None if the line is damaged, or `unfinished`: cut short at the very end of the log."""

    path: Path
    number: int
    text: bytes
    seal: Seal | None
    record: Record | None
    unfinished: bool = False

    @property
    def place(self) -> str:
        return f"{self.path}:{self.number}"


@dataclass(slots=True)
class Bookmark:
    """A bookmark says how far one file has been read."""

    start: bytes = b""  # its first bytes, which change when it is pruned
    offset: int = 0
    lines: int = 0
    seq: int = 0
    again: bool = False  # what follows the offset may have been read before


Bookmarks = dict[str, Bookmark]  # by the file's name


def log_files(folder: Path) -> list[Path]:
    """List every `*.jsonl` in order, even if hidden or in capitals, since a query would read it too."""
    with reading(folder):
        if not folder.is_dir():
            help = f"give the folder that holds it, `{folder.parent}`" if folder.is_file() else None
            raise bad_input(f"there is no folder `{folder}`", help)
        return sorted(path for path in folder.iterdir() if path.name.lower().endswith(".jsonl"))


def read_log(folder: Path, batch: int = BATCH, bookmarks: Bookmarks | None = None) -> Iterator[LogLine]:
    """Yield every line that is not blank, behind the bookmarks. What is pruned meanwhile may be left out."""
    paths, bookmarks = log_files(folder), {} if bookmarks is None else bookmarks
    for gone in bookmarks.keys() - {path.name for path in paths}:
        del bookmarks[gone]
    for path in paths:
        hidden, mark = path.name.startswith("."), bookmarks.setdefault(path.name, Bookmark())
        for number, raw in _raw_lines(path, batch, mark):
            text = bare(raw)
            if not text or (hidden and not text.startswith(b"{")):  # macOS keeps attributes in `._NAME`
                continue
            if seal := seal_of(text):
                # A file that was pruned never begins with the first record, so that is a new log's.
                is_new_log = number == seal.seq == 1 and not _at_the_end(raw)
                if mark.again and seal.seq <= mark.seq and not is_new_log:
                    continue
                mark.seq = seal.seq
            unfinished = path is paths[-1] and _at_the_end(raw) and is_torn(raw)
            yield LogLine(
                path, number, text, seal, _record(text) if seal and seal.intact else None, unfinished
            )


def _record(text: bytes) -> Record | None:
    try:
        record: Record = _parse(text, strict=True)
    except ValidationError:
        return None
    return record


def _raw_lines(path: Path, batch: int, mark: Bookmark) -> Iterator[tuple[int, bytes]]:
    """Yield each line's number and bytes. One over the limit comes in pieces, which are no records."""
    while True:
        lines, size = [], 0
        try:
            with open_regular(path) as file:
                known, mark.start = mark.start, file.read(256)
                if not mark.start.startswith(known):
                    mark.lines, mark.offset, mark.again = 0, 0, True
                file.seek(mark.offset)
                while size < batch and (raw := file.readline(AUDIT_RECORD_BYTES + 8)):
                    lines.append(raw)
                    size += len(raw)
                    if _at_the_end(raw):  # a writer may be adding the rest, which is then no line of its own
                        break
        except InputError:
            if _is_gone(path):
                return
            raise
        for raw in lines:
            yield mark.lines + 1, raw
            if _at_the_end(raw):
                mark.again = True
                return
            mark.lines, mark.offset = mark.lines + 1, mark.offset + len(raw)
        if size < batch:
            return


def _is_gone(path: Path) -> bool:
    with reading(path.parent):
        return path.name not in os.listdir(path.parent)  # noqa: PTH208 (names only)


def _at_the_end(raw: bytes) -> bool:
    return not raw.endswith(b"\n") and len(raw) <= AUDIT_RECORD_BYTES
