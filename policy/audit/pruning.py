"""A prune removes a log's oldest records while others write to it.

Every step leaves a log that verifies, so a prune may be killed at any point and run again: first the
checkpoint, then the old files from the oldest on, then the inputs that no record names any more. Only
on a full disk must the records go first, to make room.
"""

from __future__ import annotations

import errno
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, Literal

from ..engine.errors import Diagnostic, InputError, bad_input
from ..engine.plain import to_plain
from ..storage.files import open_regular
from ..storage.locks import locked
from . import writer
from .chain import Link, Seal, seal_of
from .disk import replace_file, sync_file, sync_folder
from .inputs import remove_others
from .marks import CHECKPOINT, HEAD, mark_line, read_mark
from .reader import LogLine, log_files
from .records import timestamp
from .search import require_log
from .signing import KEY_VARIABLE, KeyFile, Keyring
from .unrecorded import read_unrecorded
from .verification import Inspection

# Inputs are found without parsing, so that a damaged record keeps its inputs too.
_INPUT_NAME = re.compile(rb'"(?:policy|inventory|model)":"([0-9a-f]{64})"')
_FULL = (errno.ENOSPC, errno.EDQUOT)
_ROOM_FOR_MARKS = 2**14  # bytes; a cut that frees less might leave no room for the checkpoint
_SET_ASIDE = "move the damaged files away, and give the hash before the rest as `--after`"


@dataclass(kw_only=True)
class Pruning:
    """`ortpolicy audit prune --json` prints how many records and inputs it removed from a folder."""

    version: Literal[1]
    kind: Literal["audit-pruning"]
    folder: str
    records: int = 0
    inputs: int = 0
    warnings: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        return dict(to_plain(self))


def prune(folder: Path, before: str, keyring: Keyring, *, after: str | None = None) -> Pruning:
    """Remove the records up to the first whose time is not before this timestamp.

    They must verify, or pruning would hide a forgery.
    """
    if before > timestamp(datetime.now(UTC)):
        raise bad_input(f"{before} is in the future", "to remove every record, give `--before 0m`")
    require_log([folder])
    with _alone(folder):
        old = _OldRecords(folder, before)
        verification = Inspection(folder, keyring, None, after).run(old.hear)
        key_file, warnings = _signing_file(folder, keyring, old.newest), verification.warnings
        if fault := verification.fault:
            if not old.ended or verification.records <= old.count or fault.kind == "checkpoint":
                message = f"nothing is pruned: {fault.message}"
                raise InputError(Diagnostic(message, fault.help or _SET_ASIDE, fault.file, fault.line))
            warnings.append(f"{fault.file or folder}: {fault.message}")
        with writer.writing(folder):
            with writer.taking_turns(folder):
                if old.link:
                    _remove(folder, old.link, old.last, writer.LogEnd(folder, key_file), keyring)
            for gap in read_unrecorded(folder):
                if gap.time < before:
                    gap.path.unlink(missing_ok=True)
            inputs = _sweep(folder)
    return Pruning(
        version=1,
        kind="audit-pruning",
        folder=str(folder),
        records=old.count,
        inputs=inputs,
        warnings=warnings,
    )


class _OldRecords:
    """This hears a log's lines, and finds the last one to go."""

    def __init__(self, folder: Path, before: str) -> None:
        checkpoint = read_mark(folder, CHECKPOINT)
        self._before, self._pruned = before, checkpoint.link.seq if checkpoint else 0
        self.link = checkpoint and checkpoint.link
        self.last: LogLine | None = None
        self.newest = checkpoint and checkpoint.seal  # of all that were heard, old or not
        self.count, self.ended = 0, False

    def hear(self, line: LogLine) -> None:
        assert line.record is not None
        self.newest = line.seal
        self.ended |= line.record.time >= self._before and line.record.seq > self._pruned
        if not self.ended:
            self.count, self.last, self.link = self.count + 1, line, Link(line.record.seq, line.record.hash)


@contextmanager
def _alone(folder: Path) -> Iterator[None]:
    """Keep two prunes apart. Writers wait only for the short steps that take the log's own lock."""
    with ExitStack() as stack:
        with writer.writing(folder):
            stack.enter_context(locked(folder / ".prune-lock", writer.LOCK_SECONDS))
        yield


def _signing_file(folder: Path, keyring: Keyring, newest: Seal | None) -> KeyFile | None:
    file = keyring.file_to_follow(newest)
    if file is None and newest and (newest.key or newest.mac):
        needed = "the private key" if newest.key else "its HMAC secret"
        help = f"give it as `--key-file`, or in `{KEY_VARIABLE}`"
        raise bad_input(f"the log in `{folder}` is signed, so pruning needs {needed}", help)
    return file


def _remove(folder: Path, link: Link, last: LogLine | None, end: writer.LogEnd, keyring: Keyring) -> None:
    """Leave the checkpoint and then cut, or cut first if the disk has no room for a checkpoint."""
    try:
        _leave_checkpoint(folder, link, end, keyring)
    except OSError as error:
        if error.errno not in _FULL or last is None or _bytes_up_to(folder, last) < _ROOM_FOR_MARKS:
            raise
        _cut(folder, last)
        with writer.writing(
            folder, f"the records are removed; give `verify` and `prune` `--after {link.hash}`"
        ):
            _leave_checkpoint(folder, link, end, keyring)
    else:
        if last:
            _cut(folder, last)


def _bytes_up_to(folder: Path, last: LogLine) -> int:
    older = sum(path.stat().st_size for path in takewhile(last.path.__ne__, log_files(folder)))
    with open_regular(last.path) as file:
        return older + sum(map(len, islice(file, last.number)))


def _leave_checkpoint(folder: Path, link: Link, end: writer.LogEnd, keyring: Keyring) -> None:
    """An old checkpoint is signed anew, so that it does not keep a retired key in use."""
    like = log_files(folder)[-1]
    with like.open("r+b") as file:  # no mark may name a record that a power cut could still take
        sync_file(file.fileno())
    head = end.head  # one that nobody signed may hide a cut, and must not get a signature here
    lagging = head and head.link.seq <= link.seq and (end.key is None or keyring.accepts(head.seal))
    for name in (HEAD, CHECKPOINT) if lagging else (CHECKPOINT,):
        line = mark_line(name, link, end.number, timestamp(datetime.now(UTC)), end.key)
        replace_file(folder / name, line, like)


def _cut(folder: Path, last: LogLine) -> None:
    paths = log_files(folder)
    with open_regular(last.path) as file:
        if last.seal not in map(seal_of, file):
            raise bad_input(f"`{last.path}` changed while it was being pruned")
        rest = file.read()
    for path in takewhile(last.path.__ne__, paths):
        path.unlink()
        sync_folder(folder)
    if rest or last.path == paths[-1]:  # the newest file stays, so that the folder is still known for a log
        _shrink(last.path, rest)
    else:
        last.path.unlink()
        sync_folder(folder)


def _shrink(path: Path, rest: bytes) -> None:
    """Keep only the end of a file. With no room for a copy, move that end up in place."""
    try:
        replace_file(path, rest, path)
    except OSError as error:
        if error.errno not in _FULL:
            raise
        with path.open("r+b") as file:
            file.write(rest)
            file.truncate()
            sync_file(file.fileno())


def _sweep(folder: Path) -> int:
    """Only the newest file grows, so the others are read while writers go on."""
    settled = [path for path in log_files(folder) if writer.LOG_FILE.fullmatch(path.name)][:-1]
    named = set(_named_inputs(settled))
    with writer.taking_turns(folder):
        named.update(_named_inputs(set(log_files(folder)).difference(settled)))
        return remove_others(folder, named)


def _named_inputs(paths: Iterable[Path]) -> Iterator[str]:
    for path in paths:
        with open_regular(path) as file:
            yield from (name.decode() for line in file for name in _INPUT_NAME.findall(line))
