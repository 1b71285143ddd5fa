"""Two files say where a log begins and ends, so that a cut at either end shows.

Each is one line, sealed and signed as if it were the record behind the one that it marks.
"""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..storage.files import open_regular
from .chain import Link, Seal, bare, seal_of, sealed

if TYPE_CHECKING:
    from ..storage.keys import PrivateKey

# A copy that goes by name takes the head before the records, and so never holds a head that is too new.
HEAD = "HEAD.json"  # marks the last record that was synced
CHECKPOINT = "checkpoint.json"  # marks the last record that was pruned

_KINDS = {HEAD: "audit-head", CHECKPOINT: "audit-checkpoint"}
_LONGEST = 1024


class Mark(NamedTuple):
    link: Link
    file: int  # the number of the log's newest file at the time
    time: str
    seal: Seal
    text: str


def mark_line(name: str, link: Link, file: int, time: str, key: bytes | PrivateKey | None) -> bytes:
    return sealed({"version": 1, "kind": _KINDS[name], "file": file, "time": time}, link, key)


def read_mark(folder: Path, name: str) -> Mark | None:
    """Return None if the mark is missing or damaged."""
    if not os.path.lexists(folder / name):
        return None
    for _ in range(2):  # the head is written in place, so a reader may meet half of each
        with open_regular(folder / name) as file:
            if mark := parse_mark(name, file.readline(_LONGEST)):
                return mark
    return None


def parse_mark(name: str, line: bytes) -> Mark | None:
    if (seal := seal_of(line)) and seal.intact:
        with suppress(ValueError, RecursionError):
            match json.loads(text := bare(line).decode()):
                case {"kind": kind, "file": int(number), "time": str(time), "prev": marked}:
                    if kind == _KINDS[name] and 0 <= number < 10**8 - 1:
                        return Mark(Link(seal.seq - 1, marked), number, time, seal, text)
    return None
