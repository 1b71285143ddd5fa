"""The hash chain seals each line of a log, and ties it to the one before.

A line ends `,"seq":N,"prev":P,"hash":"H"}`. H is the SHA-256 of the bytes before `,"hash"`, so checking it
depends on no way of writing JSON. In a signed log, `,"mac":"M"` or `,"key":"K","signature":"S"` follows H.

Two anchors, the head and the checkpoint, say where the log ends and begins, so that a cut at either end
shows. Each is a file of one line, sealed as if it were the record behind the one that it names.
"""

from __future__ import annotations

import hashlib
import hmac
import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ..storage.files import open_regular
from .events import render

if TYPE_CHECKING:
    from ..storage.keys import PrivateKey, PublicKey

_SEAL = re.compile(
    rb',"seq":(\d{1,18}),"prev":(?:null|"[0-9a-f]{64}")(,"hash":")([0-9a-f]{64})"'
    rb'(?:,"mac":"([0-9a-f]{64})"|,"key":"([0-9a-f]{16})","signature":"([0-9a-f]{128})")?\}\Z'
)
_PURPOSE = b"ortpolicy audit 1 "  # A key that also signs other things signs no record by that.

# A copy that goes by name takes the head before the records, and so never holds a head that is too new.
HEAD = "HEAD.json"  # It names the last record that was synced.
CHECKPOINT = "checkpoint.json"  # It names the last record that was pruned.
SPARE = ".spare"  # This keeps room for the first checkpoint, which a full disk would not have.

_KINDS = {HEAD: "audit-head", CHECKPOINT: "audit-checkpoint"}
_LONGEST = 1024


class Link(NamedTuple):
    """A link is how a record is named by the next one."""

    seq: int
    hash: str | None


START = Link(0, None)


class Seal(NamedTuple):
    """A seal is what the end of a line states. It is `intact` if the line still has that hash."""

    seq: int
    hash: str
    intact: bool
    mac: str | None
    key: str | None  # This Ed25519 key is said to have made `signature`.
    signature: str | None

    @property
    def link(self) -> Link:
        return Link(self.seq, self.hash)

    def made_with(self, key: bytes | PublicKey) -> bool:
        if isinstance(key, bytes):
            return hmac.compare_digest(self.mac or "", _mac(key, self.hash))
        return self.key == key.id and key.verifies(bytes.fromhex(self.signature or ""), _message(self.hash))


def sealed(fields: Mapping[str, Any], last: Link, key: bytes | PrivateKey | None) -> bytes:
    """Return the line that follows `last`. A key that is bytes is an HMAC secret."""
    body = render({**fields, "seq": last.seq + 1, "prev": last.hash}).encode().removesuffix(b"}")
    own = hashlib.sha256(body).hexdigest()
    if key is None:
        proof = ""
    elif isinstance(key, bytes):
        proof = f',"mac":"{_mac(key, own)}"'
    else:
        proof = f',"key":"{key.public.id}","signature":"{key.sign(_message(own)).hex()}"'
    return body + f',"hash":"{own}"{proof}}}\n'.encode()


def seal_of(line: bytes) -> Seal | None:
    """Return None if the line does not end as a record does."""
    line = bare(line)
    if (match := _SEAL.match(line, line.rfind(b',"seq":'))) is None:
        return None
    mac, key, signature = [part.decode() if part else None for part in match.group(4, 5, 6)]
    stated, actual = match[3].decode(), hashlib.sha256(line[: match.start(2)]).hexdigest()
    return Seal(int(match[1]), stated, stated == actual, mac, key, signature)


def is_torn(rest: bytes) -> bool:
    """Tell whether what follows the last line break can be the work of a writer that died in mid-line.

    Such a line closes no object, so no reader of JSON counts it. A power cut may leave zeros behind it.
    """
    rest = bare(rest).rstrip(b"\0")
    if re.search(rb"[^ -\x7f]", rest):
        return False
    depth = 0
    for brace in re.findall(rb'"(?:[^"\\]|\\.?)*+"?|([{}])', rest):
        depth += (brace == b"{") - (brace == b"}")
        if brace and depth <= 0:
            return False
    return True


def bare(line: bytes) -> bytes:
    """Strip what a copy through Windows or git adds, and the zeros that a prune leaves on a full disk."""
    return line.lstrip(b"\0").removeprefix(b"\xef\xbb\xbf").strip()


def _mac(secret: bytes, record_hash: str) -> str:
    return hmac.digest(secret, record_hash.encode(), "sha256").hex()


def _message(record_hash: str) -> bytes:
    return _PURPOSE + record_hash.encode()


class Anchor(NamedTuple):
    link: Link
    file: int  # The log's newest file had this number.
    time: str
    seal: Seal
    text: str


def anchor_line(name: str, link: Link, file: int, time: str, key: bytes | PrivateKey | None) -> bytes:
    return sealed({"version": 1, "kind": _KINDS[name], "file": file, "time": time}, link, key)


def read_anchor(folder: Path, name: str) -> Anchor | None:
    """Return None if the anchor is missing or damaged."""
    if not os.path.lexists(folder / name):
        return None
    for _ in range(2):  # The head is written in place, so a reader may meet half of each.
        with open_regular(folder / name) as file:
            if anchor := parse_anchor(name, file.readline(_LONGEST)):
                return anchor
    return None


def parse_anchor(name: str, line: bytes) -> Anchor | None:
    if (seal := seal_of(line)) and seal.intact:
        with suppress(ValueError, RecursionError):
            match json.loads(text := bare(line).decode()):
                case {"kind": kind, "file": int(number), "time": str(time), "prev": marked}:
                    if kind == _KINDS[name] and 0 <= number < 10**8 - 1:
                        return Anchor(Link(seal.seq - 1, marked), number, time, seal, text)
    return None
