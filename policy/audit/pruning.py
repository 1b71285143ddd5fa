"""A prune removes a log's oldest records while others write to it.

Every step leaves a log that verifies, so a prune may be killed at any point and run again: first the
checkpoint, then the old files from the oldest on, then the inputs that no record names any more. On a
full disk, the checkpoint takes the room of the last one or of a spare file, and old records become a hole.
"""

from __future__ import annotations

import errno
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ..engine.errors import Diagnostic, InputError, bad_input
from ..storage.files import open_regular
from ..storage.locks import locked
from . import writer
from .chain import CHECKPOINT, HEAD, SPARE, Link, Seal, anchor_line, read_anchor, seal_of
from .disk import overwrite, punch_hole, replace_file, sync_file, sync_folder
from .inputs import remove_others
from .reader import LogLine, log_files, require_log
from .records import now
from .signing import KEY_VARIABLE, KeyFile, Keyring
from .verification import Inspection
from .writer import read_unrecorded

# Inputs are found without parsing, so that a damaged record keeps its inputs too.
_INPUT_NAME = re.compile(rb'"(?:policy|inventory|model)":"([0-9a-f]{64})"')
_FULL = (errno.ENOSPC, errno.EDQUOT)
_SET_ASIDE = "move the damaged files away, and give the hash before the rest as `--after`"


@dataclass
class Pruning:
    """`ortpolicy audit prune --json` prints how many records and inputs it removed from a folder."""

    version: Literal[1]
    kind: Literal["audit-pruning"]
    folder: str
    records: int = 0
    inputs: int = 0
    warnings: list[str] = field(default_factory=list)


def prune(folder: Path, before: str, keyring: Keyring, *, after: str | None = None) -> Pruning:
    """Remove the records up to the first whose time is not before this timestamp.

    They must verify, or pruning would hide a forgery.
    """
    if before > now():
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
                    _leave_checkpoint(folder, old.link, writer.LogEnd(folder, key_file), keyring)
                if old.last and not _cut(folder, old.last):
                    warnings.append(f"`{old.last.path}` has no room to shrink; free some, and prune again")
            for gap in read_unrecorded(folder):
                if gap.time < before:
                    gap.path.unlink(missing_ok=True)
            inputs = _sweep(folder)
    return Pruning(1, "audit-pruning", str(folder), old.count, inputs, warnings)


class _OldRecords:
    """The old records are counted as a log is verified, up to the last one that is to go."""

    def __init__(self, folder: Path, before: str) -> None:
        checkpoint = read_anchor(folder, CHECKPOINT)
        self._before, self._pruned = before, checkpoint.link.seq if checkpoint else 0
        self.link = checkpoint and checkpoint.link
        self.last: LogLine | None = None
        self.newest = checkpoint and checkpoint.seal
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


def _leave_checkpoint(folder: Path, link: Link, end: writer.LogEnd, keyring: Keyring) -> None:
    """An old checkpoint is signed anew, so that it does not keep a retired key in use."""
    like = log_files(folder)[-1]
    with like.open("r+b") as file:  # No anchor may name a record that a power cut could still take.
        sync_file(file.fileno())
    head = end.head  # One that nobody signed may hide a cut, and gets no signature here.
    if head and head.link.seq <= link.seq and (end.key is None or keyring.accepts(head.seal)):
        end.move_head(link, now(), sync=True)
    path, line = folder / CHECKPOINT, anchor_line(CHECKPOINT, link, end.number, now(), end.key)
    if not _replaced(path, line, like):
        # A log of release 0.1.0 has no spare file, but without Ed25519 it can spare its head.
        names = [CHECKPOINT, SPARE] + [HEAD] * (end.key is None or isinstance(end.key, bytes))
        if (room := next(filter(Path.exists, map(folder.joinpath, names)), None)) is None:
            raise bad_input("there is no room for a checkpoint", "free a few KiB, and prune again")
        overwrite(room, line, sync=True)
        room.replace(path)
        sync_folder(folder)


def _cut(folder: Path, last: LogLine) -> bool:
    """Remove the records up to this one, and tell whether there was room to."""
    paths = log_files(folder)
    with open_regular(last.path) as file:
        if last.seal not in map(seal_of, file):
            raise bad_input(f"`{last.path}` changed while it was being pruned")
        old_bytes, rest = file.tell(), file.read()
    for path in paths[: paths.index(last.path)]:
        path.unlink()
        sync_folder(folder)
    if not rest and last.path != paths[-1]:  # By its newest file, a folder is still known for a log.
        last.path.unlink()
        sync_folder(folder)
        return True
    if _replaced(last.path, rest, last.path):
        return True
    # The last line break stays, so that the next record keeps its own line.
    is_hole = punch_hole(last.path, old_bytes - 1)
    return _replaced(last.path, rest, last.path) or is_hole


def _replaced(path: Path, data: bytes, like: Path) -> bool:
    """Replace a file in one step, unless the disk is too full for that."""
    try:
        replace_file(path, data, like)
    except OSError as error:
        if error.errno not in _FULL:
            raise
        return False
    return True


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
