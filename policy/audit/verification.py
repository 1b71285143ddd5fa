"""Verifying checks a log's chain, signatures and stored inputs, and names the first fault."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Literal

from . import inputs
from .chain import CHECKPOINT, HEAD, START, Link, Seal, parse_anchor, read_anchor
from .reader import LogLine, log_files, read_log
from .records import Record
from .signing import KEY_VARIABLE, Keyring

LogFaultKind = Literal[
    "edited", "removed", "inserted", "reordered", "input", "signature", "head", "checkpoint"
]

_TRIES = 5  # A log may be pruned while it is being checked.
_HEAD_LAG = 1000  # Not all records are synced, so a head may lag behind by this many.


@dataclass(frozen=True)
class LogFault:
    kind: LogFaultKind
    message: str
    help: str | None = None
    file: str | None = None
    line: int | None = None


@dataclass
class KeyUse:
    """An Ed25519 key signed the records from `first` to `last`."""

    key: str
    first: int
    last: int


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint names the last record that was pruned, and says when that was done."""

    seq: int
    hash: str | None
    time: str


@dataclass(kw_only=True)
class Verification:
    """`ortpolicy audit verify --json` prints this for a folder. `records` and `head` stop at a fault."""

    version: Literal[1]
    kind: Literal["audit-verification"]
    folder: str = ""
    intact: bool = False
    records: int = 0
    head: str | None = None
    signed: bool = False  # Every record is covered by a signature that was checked.
    keys: list[KeyUse] = field(default_factory=list)
    checkpoint: Checkpoint | None = None
    fault: LogFault | None = None
    warnings: list[str] = field(default_factory=list)


def verify(
    folder: Path, keyring: Keyring | None = None, *, head: str | None = None, after: str | None = None
) -> Verification:
    """`head` is a hash that the log must hold. `after` is the last hash of files that were archived.

    It raises InputError if the folder cannot be read, which says nothing of the log.
    """
    for _ in range(_TRIES):
        layout = _layout(folder)
        result = Inspection(folder, keyring or Keyring(), head, after).run()
        if result.intact or _layout(folder) == layout:
            break
    return result


class Inspection:
    """An inspection is one walk along a log."""

    def __init__(self, folder: Path, keyring: Keyring, head: str | None, after: str | None) -> None:
        self._folder, self._head, self._after = folder, head, after
        self._result = Verification(version=1, kind="audit-verification", folder=str(folder))
        # Writers move the head behind a record, and pruning leaves the checkpoint ahead of a cut.
        self._end, self._checkpoint = read_anchor(folder, HEAD), read_anchor(folder, CHECKPOINT)
        self._signatures = _Signatures(keyring, self._result)
        self._lines = self._finished(read_log(folder))
        self._check_input = lru_cache(maxsize=4096)(lambda role, name: len(inputs.read(folder, role, name)))
        self._last: LogLine | None = None
        self._link = self._checkpoint.link if self._checkpoint else START
        self._unseen = {head, after, self._link.hash, self._end and self._end.link.hash}

    def run(self, hear: Callable[[LogLine], object] = id) -> Verification:
        """`hear` gets each line that passes. The first `records` of those are sound."""
        result = self._result
        result.fault = self._in_checkpoint() or self._in_lines(hear)
        result.fault = self._signatures.conclude() or result.fault or self._in_ends()
        result.intact = result.fault is None
        result.signed = result.intact and self._signatures.checked
        return result

    def _in_checkpoint(self) -> LogFault | None:
        path = self._folder / CHECKPOINT
        if (anchor := self._checkpoint) is None:
            damaged = os.path.lexists(path)
            return LogFault("checkpoint", "the checkpoint is damaged", file=str(path)) if damaged else None
        if objection := self._signatures.objection(anchor.seal):
            return LogFault("checkpoint", f"the checkpoint is {objection}", file=str(path))
        self._result.checkpoint = Checkpoint(anchor.link.seq, anchor.link.hash, anchor.time)
        return None

    def _in_lines(self, hear: Callable[[LogLine], object]) -> LogFault | None:
        for line in self._lines:
            if fault := self._in_chain(line) or self._signatures.check(line) or self._in_inputs(line):
                return fault
            assert line.record is not None
            if self._last is None:
                self._unseen.discard(line.record.prev)
            self._unseen.discard(line.record.hash)
            self._last, self._link = line, Link(line.record.seq, line.record.hash)
            self._result.records += 1
            self._result.head = line.record.hash
            hear(line)
        return None

    def _in_ends(self) -> LogFault | None:
        """The hashes that were given, or that the folder keeps, must all be in the chain."""
        checkpoint, last = self._checkpoint, self._last
        if (seal := last.seal if last else checkpoint and checkpoint.seal) is None:
            help = "give the folder that holds the `*.jsonl` files"
            return LogFault("removed", "the folder holds no record", help)
        if last is None:
            self._result.head = self._link.hash
            self._unseen.discard(self._link.hash)
        if (seal.mac or seal.key) and not self._signatures.checked:
            help = f"give `--key-file` or `{KEY_VARIABLE}`"
            self._warn(f"{self._folder}: the signatures were not checked; {help}")
        if self._lacks(self._after):
            message = f"the log does not go on from `{self._after}`: it was begun anew, or is another one"
            return LogFault("head", message, checkpoint and "or that record was pruned since")
        archived = self._link.seq - self._result.records if self._after else 0
        if checkpoint and self._lacks(checkpoint.link.hash) and checkpoint.link.seq >= archived:
            message = f"the checkpoint is not this log's: record {checkpoint.link.seq} does not have its hash"
            return LogFault("checkpoint", message, file=str(self._folder / CHECKPOINT))
        if self._lacks(self._head):
            message = f"no record has the hash `{self._head}`: the log was cut short or rewritten"
            return LogFault("head", message, checkpoint and "or that record was pruned since")
        return self._in_own_head(binding=bool(seal.key) and self._signatures.checked)

    def _in_own_head(self, *, binding: bool) -> LogFault | None:
        """Only a log with Ed25519 signatures is sure to have one. In any other, it is a hint."""
        end, due = self._end, self._link.seq + 1
        help = f"a copy of the log must hold its `{HEAD}`, unchanged"
        if end and end.link.seq >= due:
            help = f"if this is a copy of a log in use, copy `{HEAD}` before the records"
            message = f"the log is cut short: {_records(due, end.link.seq)} removed from its end"
        elif not binding:
            return None
        elif end is None:
            message = f"`{HEAD}` is missing or damaged, so the log may be cut short"
        elif objection := self._signatures.objection(end.seal):
            message = f"`{HEAD}` is {objection}, so the log may be cut short"
        elif self._lacks(end.link.hash):
            message = f"`{HEAD}` is not this log's, so the log may be cut short"
        else:
            return None
        if binding:
            return LogFault("head", message, help, str(self._folder / HEAD))
        self._warn(f"{self._folder}: {message}; {help}")
        return None

    def _lacks(self, wanted: str | None) -> bool:
        return wanted is not None and wanted in self._unseen

    def _warn(self, warning: str) -> None:
        self._result.warnings.append(warning)

    def _finished(self, lines: Iterator[LogLine]) -> Iterator[LogLine]:
        for line in lines:
            if line.unfinished:
                self._warn(f"{line.place} is unfinished: its writer died, or is still at work")
            else:
                yield line

    def _follows(self, line: LogLine) -> bool:
        if (record := line.record) is None:
            return False
        archived = self._after is not None and record.prev == self._after
        # A prune that was killed leaves records from before its checkpoint, which must lead up to it.
        if self._last is None and (archived or record.seq <= self._link.seq):
            return True
        return Link(record.seq - 1, record.prev) == self._link

    def _in_chain(self, line: LogLine) -> LogFault | None:
        if self._follows(line):
            return None
        record, due, last = line.record, self._link.seq + 1, self._last
        # Whether the record that is due comes later tells an insertion from an edit, and a move from a loss.
        later = next(filter(self._follows, self._lines), None)
        if record is None:
            return _at(line, "inserted", "a line was inserted") if later else _unreadable(line, due)
        if record.seq > due and later:
            message = f"record {record.seq} comes before record {due}, which is at {later.place}"
            return _at(line, "reordered", message)
        if record.seq > due:
            return _at(line, "removed", f"{_records(due, record.seq - 1)} removed", self._gap_help(record))
        if last and last.record and _is_twin(record, last.record):
            message = f"record {record.seq} was inserted: {line.place} has the same number"
            return _at(last, "inserted", message)
        if record.seq < due or later:
            return _at(line, "inserted", f"a record with the number {record.seq} was inserted")
        message = (
            f"record {max(1, due - 1)} was edited and hashed again, or the one behind it is from another log"
        )
        return _at(last or line, "edited", message)

    def _gap_help(self, behind: Record) -> str | None:
        if self._last is None:
            return "if they were archived, give the hash of the last of them as `--after`"
        if self._checkpoint and self._checkpoint.link.hash == behind.prev:
            return "they were pruned, and this copy of the log kept files from before them"
        return None

    def _in_inputs(self, line: LogLine) -> LogFault | None:
        assert line.record is not None
        try:
            for role, name in vars(line.record.inputs).items() if line.record.inputs else ():
                self._check_input(role, name)
        except inputs.LostInputError as error:
            return _at(line, "input", error.diagnostics[0].message)
        return None


class _Signatures:
    """Each record needs a signature by one of the keys, but for the HMAC records that a log began with.

    An auditor with public keys cannot check those. The first Ed25519 record holds their last hash, and says
    that its writer did.
    """

    def __init__(self, keyring: Keyring, result: Verification) -> None:
        self._keyring, self._result = keyring, result
        self.checked = bool(keyring.files)
        # The first HMAC record that no key vouches for yet, and the result's `records` and `head` there.
        self._owed: tuple[LogFault, int, str | None] | None = None
        self._uses: dict[str, KeyUse] = {}
        self._current: str | None = None
        self._returned: set[str] = set()
        self._recent: deque[str | None] = deque(maxlen=_HEAD_LAG)

    def objection(self, seal: Seal) -> str | None:
        return self._keyring.objection(seal) if self.checked and not self._keyring.accepts(seal) else None

    def check(self, line: LogLine) -> LogFault | None:
        seal, record, result = line.seal, line.record, self._result
        assert seal is not None
        assert record is not None
        if objection := self.objection(seal):
            help = None if result.records else "the log was rewritten, or its writers had another key or none"
            fault = _at(line, "signature", f"record {seal.seq} is {objection}", help)
            if not seal.mac or self._current:
                return fault
            self._owed = self._owed or (fault, result.records, result.head)
        elif self.checked and seal.key:
            if self._owed and record.hmac_checked:
                self._owed = None
                result.warnings.append(
                    f"{line.place}: the records before this one were signed with HMAC; "
                    "they have not changed since, but whoever had that secret could forge them until then"
                )
            self._note(line, record, seal.key)
        return None

    def conclude(self) -> LogFault | None:
        self._result.keys = list(self._uses.values())
        if self._owed is None:
            return None
        fault, self._result.records, self._result.head = self._owed
        return fault

    def _note(self, line: LogLine, record: Record, key: str) -> None:
        warnings = self._result.warnings
        if key != self._current and key in self._uses and key not in self._returned:
            self._returned.add(key)
            warnings.append(f"{line.place}: key {key} signs again, after key {self._current} took over")
        self._recent.append(record.prev)
        if record.head_missing or (record.new_key and not self._was_whole(record, key)):
            warnings.append(
                f"{line.place}: its writer found no signed `{HEAD}`; records may have been cut here"
            )
        self._current = key
        self._uses.setdefault(key, KeyUse(key, record.seq, record.seq)).last = record.seq

    def _was_whole(self, record: Record, key: str) -> bool:
        """Tell whether the old key had signed the head at which a new key took the log over."""
        if self._current is None or record.former_head is None:  # It was pruned, or is from release 0.1.0.
            return key != self._current
        head = parse_anchor(HEAD, record.former_head.encode())
        return bool(head and head.link.hash in self._recent and self._keyring.accepts(head.seal))


def _layout(folder: Path) -> list[object]:
    """Return what changes when a log is pruned, or gets a new key."""
    head = read_anchor(folder, HEAD)
    layout: list[object] = [read_anchor(folder, CHECKPOINT), head and head.seal.key]
    for path in log_files(folder):
        with suppress(OSError):
            layout.append((path, path.stat().st_ino))
    return layout


def _is_twin(record: Record, other: Record) -> bool:
    return (record.seq, record.prev) == (other.seq, other.prev) and record != other


def _unreadable(line: LogLine, due: int) -> LogFault:
    if line.seal is None:
        return _at(line, "edited", f"record {due} was edited, or a line was inserted: this is no record")
    if line.seal.intact:
        help = "it was forged, or written by a later release of ortpolicy"
        return _at(line, "edited", f"record {due} is not in format 1", help)
    return _at(line, "edited", f"record {due} was edited: it does not have its hash")


def _records(first: int, last: int) -> str:
    return f"record {first} was" if first == last else f"records {first} to {last} were"


def _at(line: LogLine, kind: LogFaultKind, message: str, help: str | None = None) -> LogFault:
    return LogFault(kind, message, help, str(line.path), line.number)
