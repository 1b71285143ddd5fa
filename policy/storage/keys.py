"""Ed25519 keys are read from PEM files, as `openssl genpkey` and `openssl pkey -pubout` write them."""

from __future__ import annotations

import base64
import hashlib
import re
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..engine.errors import Diagnostic, InputError, bad_input
from .files import read_text

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

KEY_FILE_BYTES = 2**20

_BEGIN = re.compile(r"-----BEGIN ([A-Z0-9 ]+)-----")
# RFC 8410 leaves an Ed25519 public key one encoding: these bytes, then its own 32. Reading it here spares
# a warm start the import of every other algorithm, which costs more than the rest of loading a policy.
_PUBLIC_START = bytes.fromhex("302a300506032b6570032100")
_MAKE = "make one with `openssl genpkey -algorithm ed25519 -out key.pem`"
_PUBLISH = "write the public one with `openssl pkey -in key.pem -pubout -out key.pub`"


class PublicKey(NamedTuple):
    raw: bytes

    @property
    def id(self) -> str:
        """This is the start of what `openssl pkey -pubin -outform DER | sha256sum` prints."""
        return hashlib.sha256(_PUBLIC_START + self.raw).hexdigest()[:16]

    def verifies(self, signature: bytes, message: bytes) -> bool:
        from cryptography.exceptions import InvalidSignature
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

        try:
            Ed25519PublicKey.from_public_bytes(self.raw).verify(signature, message)
        except InvalidSignature:
            return False
        return True


class PrivateKey:
    def __init__(self, key: Ed25519PrivateKey) -> None:
        self._key = key
        self.public = PublicKey(key.public_key().public_bytes_raw())

    def sign(self, message: bytes) -> bytes:
        return self._key.sign(message)


def pem_labels(text: str) -> list[str]:
    """Say what each block of a PEM file holds, such as `PRIVATE KEY` or `PUBLIC KEY`. Other text has none."""
    return _BEGIN.findall(text)


def read_private_key(path: Path) -> PrivateKey:
    return parse_private_key(read_text(path, KEY_FILE_BYTES), path)


def read_public_keys(path: Path) -> tuple[PublicKey, ...]:
    return parse_public_keys(read_text(path, KEY_FILE_BYTES), path)


def parse_private_key(text: str, path: Path) -> PrivateKey:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    labels = pem_labels(text)
    if (count := sum(label.endswith("PRIVATE KEY") for label in labels)) > 1:
        raise bad_input(f"the file holds {count} private keys", "keep one in a file", file=path)
    if not count and "PUBLIC KEY" in labels:
        raise bad_input("this is a public key, and signing takes the private one", file=path)
    try:
        key = load_pem_private_key(text.encode(errors="replace"), password=None)
    except TypeError:
        help = "pass it decrypted through a pipe: `<(openssl pkey -in key.pem)`"
        raise bad_input("the private key is encrypted", help, file=path) from None
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise bad_input("this is not an Ed25519 private key in PEM", _MAKE, file=path)
    return PrivateKey(key)


def parse_public_keys(text: str, path: Path) -> tuple[PublicKey, ...]:
    """Read one key or more. Text between them is a remark, and lines that start with `#` are withdrawn."""
    text = re.sub(r"(?m)^[ \t]*#.*", "", text)
    keys = tuple(_public_key(begin, path) for begin in _BEGIN.finditer(text))
    if not keys:
        raise bad_input("the file holds no public key in PEM", _PUBLISH, file=path)
    return keys


def _public_key(begin: re.Match[str], path: Path) -> PublicKey:
    body, ended, _ = begin.string[begin.end() :].partition("-----END PUBLIC KEY-----")
    try:
        data = base64.b64decode("".join(body.split()), validate=True)
    except ValueError:
        data = b""
    raw = data.removeprefix(_PUBLIC_START)
    if begin[1] == "PUBLIC KEY" and ended and raw != data and len(raw) == 32:
        return PublicKey(raw)
    private = begin[1].endswith("PRIVATE KEY")
    message = "this is a private key" if private else "this is not an Ed25519 public key"
    line = begin.string.count("\n", 0, begin.start()) + 1
    raise InputError(Diagnostic(message, _PUBLISH if private else _MAKE, str(path), line))
