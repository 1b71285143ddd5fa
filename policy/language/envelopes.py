"""A DSSE envelope, in which Sigstore and in-toto sign too, holds a payload, its type and signatures."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ..storage.keys import PrivateKey, PublicKey

_SIGNATURES = 64  # Each is tried with every trusted key.


class Envelope(NamedTuple):
    type: str
    payload: bytes
    signatures: Sequence[bytes]

    def signer(self, keys: Iterable[PublicKey]) -> PublicKey | None:
        """Return the first of these keys that signed it. `keyid` is not signed, so it is never read."""
        message = _message(self.type, self.payload)
        signers = (key for key in keys if any(key.verifies(each, message) for each in self.signatures))
        return next(signers, None)


def write_envelope(type: str, payload: bytes, keys: Iterable[PrivateKey]) -> str:
    message = _message(type, payload)
    signatures = [{"keyid": key.public.id, "sig": _encoded(key.sign(message))} for key in keys]
    envelope = {"payloadType": type, "signatures": signatures, "payload": _encoded(payload)}
    return json.dumps(envelope, indent=2) + "\n"


def read_envelope(text: str) -> Envelope:
    """Parse an envelope, or raise ValueError."""
    try:
        data = json.loads(text)
        signatures = [_decoded(each["sig"]) for each in data.get("signatures") or ()]
        envelope = Envelope(str(data["payloadType"]), _decoded(data["payload"]), signatures)
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(error) from None
    if len(signatures) > _SIGNATURES:
        raise ValueError(len(signatures))
    return envelope


def _message(type: str, payload: bytes) -> bytes:
    """Return what is signed: the specification's pre-authentication encoding."""
    return b"DSSEv1 %d %b %d %b" % (len(type.encode()), type.encode(), len(payload), payload)


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _decoded(text: Any) -> bytes:
    """Decode base64. The specification allows both of its alphabets."""
    return base64.b64decode(text.replace("-", "+").replace("_", "/"), validate=True)
