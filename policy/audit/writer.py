"""Many processes may append to one log.

The files are the only state. Under the folder's lock, a writer reads the end of the last file and
adds one line, so no crash leaves anything to rebuild and the cost does not grow with the log.

A writer that cannot add a record leaves an empty file whose name says whose record is missing, since a full
disk still takes that. The next good start of the same model removes it.
"""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import quote, unquote

from ..engine.errors import InputError, bad_input
from ..engine.kinds import show_size
from ..engine.limits import AUDIT_RECORD_BYTES
from ..engine.plain import to_plain
from ..engine.policy import Decision, Policy
from ..storage.files import reason, write_atomically
from ..storage.locks import locked
from . import chain
from .chain import CHECKPOINT, HEAD, SPARE, START, Link, Seal, anchor_line, read_anchor
from .disk import make_folder, overwrite, replace_file, sync_file, sync_folder
from .events import WARNING, AuditError, report
from .inputs import store
from .records import Event, NoticeName, new_event, shortened, timestamp
from .signing import KeyFile, configured_key_path, next_key, read_key_file

FILE_BYTES = 16 * 2**20  # A file that has reached this is followed by a new one.
LOCK_SECONDS = 30
# Records hold paths, options and context, so a new folder is closed to other users. On Windows, where only
# 0o700 means anything, it inherits its parent's rights.
FOLDER_MODE = 0o770

LOG_FILE = re.compile(r"audit-(\d{8})\.jsonl", re.ASCII)
_BLOCK = 2**13
_BEST_EFFORT = "to run without a record, pass `--audit-best-effort` or `audit_best_effort=True`"

_this_thread = threading.local()

_UNRECORDED, _LONGEST_NAME = "unrecorded,", 250


def record(folder: Path, event: Event, decision: Decision | None = None) -> Event:
    """Add an event to the log. A `decision` comes back with the names of its stored inputs.

    It raises AuditError, and then leaves no part of the record behind.
    """
    if (waiting := getattr(_this_thread, "waiting", None)) is not None:
        # A signal handler has interrupted a write, whose lock it would wait for in vain.
        waiting.append((folder, event, decision))
        return event
    try:
        _this_thread.waiting = waiting = []
        return _record(folder, event, decision)
    finally:
        _this_thread.waiting = None
        for each in waiting or ():
            with suppress(AuditError):  # Its caller has gone on; the gap is marked.
                record(*each)


def _record(folder: Path, event: Event, decision: Decision | None) -> Event:
    # Nothing is built before the record that follows these, whose sync takes them along.
    sync = event.event not in ("run", "decision") or event.decided_only
    try:
        with writing(folder, _BEST_EFFORT):
            make_folder(folder, FOLDER_MODE)
            with taking_turns(folder):  # Outside the turn, the key may be rotated and the inputs pruned.
                path = configured_key_path()
                end = LogEnd(folder, read_key_file(path, [folder]) if path else None)
                if decision and event.event == "decision":
                    event = replace(event, inputs=store(folder, decision))
                end.add(to_plain(event, sparse=True), sync=sync)
    except AuditError:
        if event.event != "usage":  # Its figures stay in the live file, and enter the log later.
            with suppress(OSError, ValueError):
                _unrecorded_file(folder, event).touch()
        raise
    if event.event in ("run", "applied") or event.decided_only:
        with suppress(OSError):
            _unrecorded_file(folder, event).unlink()
    return event


@contextmanager
def writing(folder: Path, help: str | None = None) -> Iterator[None]:
    """Turn whatever keeps a change from the folder into an AuditError."""
    try:
        yield
    except InputError as error:
        first = error.diagnostics[0]
        why = f"{first.place}: {first.message}" if first.file else first.message
        raise AuditError(str(folder), why, first.help) from None
    except (OSError, ValueError) as error:  # A NUL in the name is a ValueError.
        if isinstance(error, TimeoutError) and error.errno is None:
            raise AuditError(str(folder), f"another process has held its lock for {LOCK_SECONDS} s") from None
        why = "a file is in its place" if isinstance(error, FileExistsError) else reason(error)
        raise AuditError(str(folder), why, help) from error


@contextmanager
def taking_turns(folder: Path) -> Iterator[None]:
    with locked(folder / ".lock", LOCK_SECONDS):
        yield


class LogEnd:
    """The end of a log says where the next record goes and which key signs it, for one turn."""

    def __init__(self, folder: Path, key_file: KeyFile | None) -> None:
        self._folder, self._secrets = folder, key_file.secrets if key_file else []
        names = os.listdir(folder)  # noqa: PTH208 (names only)
        numbers = sorted(int(match[1]) for match in map(LOG_FILE.fullmatch, names) if match)
        self._needs_spare = SPARE not in names and CHECKPOINT not in names
        self.number = numbers[-1] if numbers else 1
        self.head = read_anchor(folder, HEAD)
        self._seal = next(filter(None, (_last_seal(self._path(each)) for each in reversed(numbers))), None)
        self._last = self._seal.link if self._seal else START
        anchors = filter(None, [self.head, None if self._seal else read_anchor(folder, CHECKPOINT)])
        self._anchor = max(anchors, key=lambda anchor: anchor.link.seq, default=None)
        if self._seal is None and self._anchor and self._anchor.link != START:
            self._seal = self._anchor.seal
        self.key = next_key(key_file, self._seal)

    def add(self, fields: Mapping[str, Any], *, sync: bool = True) -> None:
        torn = self._make_room()
        notes = {"torn_bytes": torn, **self._begin_signing(fields["time"])}
        notes = {name: note for name, note in notes.items() if note}
        line = chain.sealed({**fields, **notes}, self._last, self.key)
        if len(line) > AUDIT_RECORD_BYTES:
            raise bad_input(f"the record is larger than the limit of {show_size(AUDIT_RECORD_BYTES)}")
        with self._path(self.number).open("ab", buffering=0) as file:
            _add(file, line, self._folder, sync)
        if sync and (seal := chain.seal_of(line)):
            with suppress(OSError):  # The record is kept, and a head may lag behind.
                self.move_head(seal.link, fields["time"])
        if self._needs_spare:
            with suppress(OSError):
                write_atomically(self._folder / SPARE, b" " * 1024)

    def _make_room(self) -> int:
        """Settle the file and the link, and return how many bytes of an unfinished line were cut off."""
        torn, full = 0, False
        with suppress(FileNotFoundError), self._path(self.number).open("r+b", buffering=0) as file:
            torn = _mend(file)
            if full := file.seek(0, os.SEEK_END) >= FILE_BYTES:
                sync_file(file.fileno())
        # `torn_bytes` accounts for one lost record, except where an auditor relies on the head.
        excused = 1 if torn and not (self._seal and self._seal.key) else 0
        if self._anchor and self._anchor.link.seq > self._last.seq + excused:
            # Records were pruned, archived or cut. The chain goes on behind them, under a new file name.
            self._last, self.number = self._anchor.link, max(self.number, self._anchor.file) + 1
            if self._seal is not self._anchor.seal:
                self._seal = None  # The key was held against another link than this one.
        elif full:
            self.number += 1
        return torn

    def _begin_signing(self, time: str) -> dict[str, Any]:
        """An Ed25519 record never stands without a signed head. Return what an auditor should know."""
        if self.key is None or isinstance(self.key, bytes):
            return {}
        last, head, public = self._seal, self.head, self.key.public
        notes: dict[str, Any] = {"hmac_checked": bool(last and last.mac)}
        if notes["hmac_checked"]:
            self._hand_over_checkpoint()
        if not (head and head.seal.made_with(public)):
            self.move_head(self._last, time, sync=True)
            # A writer cannot check an earlier key's signatures, so it hands the head on to the auditor.
            notes["new_key"] = bool(head and head.seal.key and last and last.key not in (None, public.id))
            notes["head_missing"] = self._last != START and not any(notes.values())
            notes["former_head"] = head.text if head and notes["new_key"] else None
        return notes

    def _hand_over_checkpoint(self) -> None:
        """An auditor with only the public key could not check one that was made with the HMAC secret."""
        path, anchor = self._folder / CHECKPOINT, read_anchor(self._folder, CHECKPOINT)
        if anchor and any(map(anchor.seal.made_with, self._secrets)):
            replace_file(path, anchor_line(CHECKPOINT, anchor.link, anchor.file, anchor.time, self.key), path)

    def move_head(self, link: Link, time: str, *, sync: bool = False) -> None:
        """Write in place, since file systems wait for the disk before they rename one file over another."""
        overwrite(self._folder / HEAD, anchor_line(HEAD, link, self.number, time, self.key), sync=sync)

    def _path(self, number: int) -> Path:
        return self._folder / f"audit-{number:08}.jsonl"


def _last_seal(path: Path) -> Seal | None:
    """Damage is for `verify` to report. It must not stop the host, so the chain goes on behind it."""
    with path.open("rb") as file:
        return next(filter(None, map(chain.seal_of, _lines_backwards(file))), None)


def _mend(file: BinaryIO) -> int:
    """Make the file end with a whole line. Returns how many bytes of an unfinished one were cut off."""
    rest = next(_lines_backwards(file))
    if not rest:
        return 0
    size = file.seek(0, os.SEEK_END)
    if not chain.is_torn(rest):
        file.write(b"\n")
        return 0
    # Its writer died before it was told that the record was kept, so nothing that counted is lost.
    file.truncate(size - len(rest))
    return len(rest)


def _add(file: BinaryIO, line: bytes, folder: Path, sync: bool) -> None:
    size = file.seek(0, os.SEEK_END)
    try:
        while line:  # A disk that fills up takes a part first.
            line = line[file.write(line) :]
        if sync:
            sync_file(file.fileno())
    except OSError:
        with suppress(OSError):  # Else the next writer does it.
            file.truncate(size)
        raise
    if size == 0:
        sync_folder(folder)


def _lines_backwards(file: BinaryIO) -> Iterator[bytes]:
    """Yield the lines from the last, beginning with what follows the last line break."""
    position, start = file.seek(0, os.SEEK_END), b""
    while position:
        step = min(position, max(_BLOCK, len(start)))
        position = file.seek(position - step)
        start, *whole = (file.read(step) + start).split(b"\n")
        yield from reversed(whole)
    yield start


def record_notice(
    folder: Path,
    name: NoticeName,
    policy: Policy | None,
    message: str | None = None,
    *,
    best_effort: bool = False,
) -> None:
    """Record what happened to this process under the policy in force, or else warn or raise AuditError."""
    notice = new_event(name, policy, None, os.urandom(8).hex(), "", "", error=message and shortened(message))
    try:
        record(folder, notice)
    except AuditError as error:
        if not best_effort:
            raise
        report_failure(error, WARNING)


def report_failure(error: AuditError, level: int, **fields: str) -> None:
    message = f"the audit record is not in `{error.folder}`: {error.reason}"
    report("audit_failed", level, folder=error.folder, error=error.reason, **fields, message=message)


class Unrecorded(NamedTuple):
    path: Path
    time: str
    host: str
    service: str
    model: str


def read_unrecorded(folder: Path) -> Iterator[Unrecorded]:
    for path in folder.glob(f"{_UNRECORDED}*"):
        with suppress(OSError):  # A writer has just cleared it.
            time = timestamp(datetime.fromtimestamp(path.stat().st_mtime, UTC))
            _, host, service, model, *_ = map(unquote, f"{path.name},,,".split(","))
            yield Unrecorded(path, time, host, service, model)


def _unrecorded_file(folder: Path, event: Event) -> Path:
    """The name ends in a comma, so that a model called `x.jsonl` does not make it a file of the log."""
    names = (
        quote(each, safe="", errors="replace") for each in (event.host, event.service or "", event.model)
    )
    return folder / f"{(_UNRECORDED + ','.join(names))[:_LONGEST_NAME]},"
