"""The hash chain: how a line is sealed, and how a seal is checked.

A line ends `,"seq":N,"prev":P,"hash":"H"}`, with `,"mac":"M"` before the brace if the log is signed.
H is the SHA-256 of the bytes before `,"hash"`, so checking it depends on no way of writing JSON.
"""

from __future__ import annotations

import hashlib
import hmac
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..engine.errors import bad_input
from ..storage.environment import variable
from ..storage.files import read_text
from .events import render

KEY_VARIABLE = "ORTPOLICY_AUDIT_KEY_FILE"

_SHORTEST_KEY, _LONGEST_KEY = 16, 4096
_SEAL_BYTES = 300  # no seal is longer
_SEAL = re.compile(
    rb',"seq":(\d{1,18}),"prev":(?:null|"[0-9a-f]{64}")(,"hash":")([0-9a-f]{64})"(?:,"mac":"([0-9a-f]{64})")?\}\Z'
)


class Seal(NamedTuple):
    """What the end of a line states. `intact`: the line still has that hash."""

    seq: int
    hash: str
    mac: str | None
    intact: bool

    def signed_with(self, key: bytes) -> bool:
        return hmac.compare_digest(self.mac or "", _mac(key, self.hash))


def sealed(fields: Mapping[str, Any], last: Seal | None, key: bytes | None) -> bytes:
    """The line that follows `last`."""
    link = {"seq": last.seq + 1, "prev": last.hash} if last else {"seq": 1, "prev": None}
    body = render({**fields, **link}).encode().removesuffix(b"}")
    own = hashlib.sha256(body).hexdigest()
    signature = f',"mac":"{_mac(key, own)}"' if key else ""
    return body + f',"hash":"{own}"{signature}}}\n'.encode()


def seal_of(line: bytes) -> Seal | None:
    """None if the line does not end as a record does."""
    line = bare(line)
    if (match := _SEAL.search(line, max(0, len(line) - _SEAL_BYTES))) is None:
        return None
    stated, actual = match[3].decode(), hashlib.sha256(line[: match.start(2)]).hexdigest()
    return Seal(int(match[1]), stated, match[4].decode() if match[4] else None, stated == actual)


def bare(line: bytes) -> bytes:
    """Without what a copy through Windows or git adds, which is no part of a record."""
    return line.removeprefix(b"\xef\xbb\xbf").strip()


def configured_key(folder: Path, key_file: Path | None = None) -> bytes | None:
    """The signing key from this file, else from the one that the variable names, else None."""
    if key_file is None:
        if (name := variable(KEY_VARIABLE)) is None:
            return None
        key_file = Path(name).expanduser()
    key = read_text(key_file, _LONGEST_KEY).strip().encode(errors="replace")
    if key_file.resolve().is_relative_to(folder.resolve()):
        raise bad_input(
            f"the key `{key_file}` is inside the audit folder", "keep it apart from the log that it signs"
        )
    if len(key) < _SHORTEST_KEY:
        message = f"the key in `{key_file}` is shorter than {_SHORTEST_KEY} characters"
        raise bad_input(message, "make one with `openssl rand -hex 32`")
    return key


def _mac(key: bytes, record_hash: str) -> str:
    return hmac.digest(key, record_hash.encode(), "sha256").hex()
