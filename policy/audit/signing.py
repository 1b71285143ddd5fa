"""Key files say which key signs a log's next record, and which keys an auditor accepts."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from ..engine.errors import bad_input
from ..engine.lazy import lazy
from ..storage.environment import variable
from ..storage.files import expand_home, read_text, reading
from .chain import Seal

if TYPE_CHECKING:
    from ..storage.keys import PrivateKey, PublicKey

KEY_VARIABLE = "ORTPOLICY_AUDIT_KEY_FILE"

_SHORTEST_SECRET = 16
_FILE_BYTES = 2**22  # An auditor's file may hold a key for each host of a fleet.
_PRIVATE_KEY = r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?-----END [A-Z ]*PRIVATE KEY-----"


class KeyFile:
    """A key file holds an HMAC secret, Ed25519 private keys of which the last one signs, or public keys."""

    def __init__(self, path: Path, text: str) -> None:
        self.path, self._text, self._pem = path, text, "-----BEGIN " in text
        self._private = list(re.finditer(_PRIVATE_KEY, text))
        # These may have signed earlier records: the text before a key that was added to a secret's file, and
        # all of it, which release 0.1.0 took for a secret. What anyone may read must never be one.
        ends = [*(key.start() for key in self._private), len(text)] if self._private or not self._pem else []
        secrets = (text[:end].strip().encode(errors="replace") for end in ends)
        self.secrets = [secret for secret in secrets if len(secret) >= _SHORTEST_SECRET]
        if not self.secrets and not self._pem:
            message = f"the key in `{path}` is shorter than {_SHORTEST_SECRET} characters"
            raise bad_input(message, "make one with `openssl genpkey -algorithm ed25519`")

    @lazy
    def signer(self) -> bytes | PrivateKey:
        if not self._pem:
            return self.secrets[0]
        from ..storage.keys import parse_private_key

        return parse_private_key(self._private[-1][0] if self._private else self._text, self.path)

    @lazy
    def public(self) -> list[PublicKey]:
        from ..storage.keys import parse_private_key, parse_public_keys, pem_labels

        rest = re.sub(_PRIVATE_KEY, "", self._text)
        keys = [parse_private_key(block[0], self.path).public for block in self._private]
        return keys + list(parse_public_keys(rest, self.path) if pem_labels(rest) else ())


class Keyring:
    """A keyring has the keys that a log is checked with."""

    def __init__(self, files: Iterable[KeyFile] = ()) -> None:
        self.files = list(files)
        self._secrets = [each for file in self.files for each in file.secrets]
        self._public = {key.id: key for file in self.files if not file.secrets for key in file.public}

    def accepts(self, seal: Seal) -> bool:
        if seal.key is None:
            return any(map(seal.made_with, self._secrets))
        if seal.key not in self._public:  # A file that may be a secret is read as PEM only now.
            self._public |= {key.id: key for file in self.files for key in file.public}
        return seal.key in self._public and seal.made_with(self._public[seal.key])

    def file_to_follow(self, last: Seal | None) -> KeyFile | None:
        """Return the file whose key made this seal, else the first that can sign."""
        able = [file for file in self.files if file.secrets]
        own = (file for file in able if last and Keyring([file]).accepts(last))
        return next(chain(own, able), None)

    def objection(self, seal: Seal) -> str:
        """Say why a seal was not accepted."""
        if seal.key is None:
            return "not signed with this key" if seal.mac else "not signed"
        if seal.key in self._public:
            return f"not signed with key {seal.key}, as it claims"
        return f"signed with key {seal.key}, which was not given"


def read_key_file(path: Path, folders: Iterable[Path]) -> KeyFile:
    """Read the keys for these audit folders. Whoever can change a folder must not get to choose them."""
    file = _key_file(path, read_text(path, _FILE_BYTES))
    with reading(path):
        outer = path.resolve().parents
    for folder in folders:
        with reading(folder):
            if folder.resolve() in outer:
                help = "keep it apart from the log that it signs"
                raise bad_input(f"the key `{path}` is inside the audit folder", help)
    return file


def configured_key_path() -> Path | None:
    name = variable(KEY_VARIABLE)
    return None if name is None else expand_home(name, KEY_VARIABLE)


def next_key(file: KeyFile | None, last: Seal | None) -> bytes | PrivateKey | None:
    """Choose the key that signs behind `last`. One record of the wrong kind would fail `verify` for ever."""
    if file is None:
        if last and (last.mac or last.key):
            help = f"name the key's file in `{KEY_VARIABLE}`"
            raise bad_input("its log is signed, and there is no key", help)
        return None
    if last is None:
        return file.signer
    if last.key:  # Any Ed25519 key may follow another: the auditor says which ones count.
        if isinstance(file.signer, bytes):
            raise bad_input("its log is signed with an Ed25519 key, and this one is an HMAC secret")
        return file.signer
    if not last.mac:
        raise bad_input("its log is not signed", "start a new folder for a signed log")
    if any(map(last.made_with, file.secrets)):
        return file.signer
    help = (
        "a log keeps its HMAC secret; to go on with an Ed25519 key, add that to the end of the secret's file"
    )
    raise bad_input("its log is signed with another key", help)


_key_file = lru_cache(maxsize=8)(KeyFile)  # The file is read for each record, and parsed once.
