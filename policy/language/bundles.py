"""A bundle is a whole policy in one file, which trusted keys may vouch for.

A bundle holds its ruleset ready to use, so a host needs neither the parser nor the cache, and runs exactly
what was signed. It also holds the text of its sources, for the tools that point into them.
"""

from __future__ import annotations

import json
import os
import re
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ..engine import limits
from ..engine.catalog import Catalog
from ..engine.errors import InputError, bad_input, prefixing
from ..engine.facts import find_fact
from ..engine.immutable import immutable
from ..engine.kinds import show_size
from ..engine.plain import from_plain, to_plain
from ..engine.release import VERSION
from ..engine.rules import BUILTIN, EDITION, Ruleset
from ..storage.keys import PrivateKey, PublicKey, read_public_keys
from ..storage.snapshots import Snapshot
from .envelopes import Envelope, read_envelope, write_envelope
from .sources import TRUST

SUFFIX = ".bundle"
PAYLOAD_TYPE = "application/vnd.ortpolicy.bundle.v1+json+gzip"
BUNDLE_BYTES = limits.TABLE_BYTES  # This bounds the file, and what it expands to.

_GZIP = 31  # This value of zlib's `wbits` means gzip's framing.
_ENVELOPE_START = re.compile(r'\s*\{\s*"(payloadType|payload|signatures)"')
_HOW = "make one with `ortpolicy bundle FILE --key KEY -o site.bundle`, and name it in ORTPOLICY_POLICY"


@immutable
class TableText:
    name: str
    text: str


@immutable
class SourceText:
    """A bundle keeps the text of each rule file. Its `tables` go by what its rules call them."""

    name: str
    text: str
    folder: str
    tables: Mapping[str, TableText]


@immutable
class Bundle:
    """A bundle's `files` are in the order of their rules, with includes already followed."""

    release: str
    ruleset: Ruleset
    files: tuple[SourceText, ...]


class Opened(NamedTuple):
    bundle: Bundle
    signer: PublicKey | None = None  # This is the trusted key that signed it.


def size_limit(path: Path) -> int:
    """Return the most bytes that a file may have, be it a rule file or a bundle."""
    return BUNDLE_BYTES if path.suffix.lower() == SUFFIX else limits.DOCUMENT_BYTES


def is_bundle(path: Path, text: str) -> bool:
    return path.suffix.lower() == SUFFIX or _ENVELOPE_START.match(text) is not None


def sole_bundle(sources: Sequence[str], snapshot: Snapshot, trust: Path | None) -> Opened | None:
    """Return the bundle, if the policy is that and nothing else. With `trust`, all else is an InputError.

    Every way of loading a policy starts here.
    """
    keys = None if trust is None else trusted_keys(trust)
    path = Path(sources[0]) if len(sources) == 1 else None
    if path and sources[0].strip() and not sources[0].startswith(BUILTIN) and not snapshot.is_folder(path):
        text = snapshot.text(path, size_limit(path))
        if is_bundle(path, text):
            return open_bundle(path, text, keys)
    if keys is None:
        return None
    if path is None:
        help = "bundle the sources together: a signature does not vouch for what stands beside it"
        raise _unsigned(f"{len(sources)} sources were given", help)
    raise _unsigned(f"`{sources[0]}` is not a bundle", _HOW)


def _unsigned(found: str, help: str, file: Path | None = None) -> InputError:
    help += f". Where you write policies, unset {TRUST}"
    return bad_input(f"`{TRUST}` allows only a signed bundle, and {found}", help, file=file)


def open_bundle(path: Path, text: str, keys: Sequence[PublicKey] | None = None) -> Opened:
    """Read a bundle. Given keys, one must have signed it, and no payload is read before that is known."""
    try:
        envelope = read_envelope(text)
        envelope.type.encode()  # JSON can hold half a character, which no signature could cover.
    except ValueError:
        raise _damaged(path) from None
    signer = None if keys is None else _signer(path, envelope, keys)
    if envelope.type != PAYLOAD_TYPE:
        message = f"the envelope holds `{envelope.type[:80]}`, which is no bundle that this release reads"
        raise bad_input(message, file=path)
    return Opened(_bundle(path, _expanded(path, envelope.payload)), signer)


def write_bundle(bundle: Bundle, home: str, keys: Iterable[PrivateKey]) -> str:
    """Return a bundle's text, the same for the same sources and keys. It stands in for the folder `home`."""
    portable = _moved(bundle, lambda folder: _relative(folder, home))
    content = json.dumps(to_plain(portable, sparse=True), separators=(",", ":")).encode()
    if len(content) > BUNDLE_BYTES:
        raise bad_input(f"the bundle would pass the limit of {show_size(BUNDLE_BYTES)}")
    return write_envelope(PAYLOAD_TYPE, zlib.compress(content, wbits=_GZIP), keys)


def trusted_keys(trust: Path) -> Sequence[PublicKey]:
    with prefixing(f"`{TRUST}`: "):
        return read_public_keys(trust)


def _signer(path: Path, envelope: Envelope, keys: Sequence[PublicKey]) -> PublicKey:
    if not envelope.signatures:
        raise _unsigned("this one is not signed", "make it again with `--key`", path)
    if (signer := envelope.signer(keys)) is None:
        trusted = ", ".join(key.id for key in keys)
        help = f"it was changed after signing, or another key signed it; the trusted ones are {trusted}"
        raise bad_input(f"no key in `{TRUST}` signed this bundle", help, file=path)
    return signer


def _expanded(path: Path, payload: bytes) -> bytes:
    reader = zlib.decompressobj(_GZIP)
    try:
        content = reader.decompress(payload, BUNDLE_BYTES + 1)
    except zlib.error:
        raise _damaged(path) from None
    if len(content) > BUNDLE_BYTES:
        raise bad_input(f"the bundle expands past the limit of {show_size(BUNDLE_BYTES)}", file=path)
    if not reader.eof:
        raise _damaged(path)
    return content


def _bundle(path: Path, content: bytes) -> Bundle:
    release, home = VERSION, path.absolute().parent
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        data = json.loads(content)
        release, data["ruleset"]["edition"] = data["release"], EDITION
        bundle = _moved(from_plain(Bundle, data), lambda folder: str(home / folder))
        if release == VERSION or _understood(bundle.ruleset):
            return bundle
    if release == VERSION:
        raise _damaged(path)
    message = f"the bundle was made by ortpolicy {release}, and holds something that {VERSION} does not know"
    raise bad_input(message, "upgrade this host, or bundle with the oldest release in the fleet", file=path)


def _understood(ruleset: Ruleset) -> bool:
    """Return whether this release has every fact and operator that another one wrote."""
    uses = [(name, "is") for rule in ruleset.rules for name in rule.facts()]
    uses += [(test.fact or "", test.operator) for rule in ruleset.rules for test in rule.tests()]
    return all(
        (fact := find_fact(name, ruleset.context)) is not None and operator in ("is", *fact.operators)
        for name, operator in uses
    )


def _damaged(path: Path) -> InputError:
    return bad_input("the bundle is damaged, or is no bundle", "copy it again, or make it again", file=path)


def _moved(bundle: Bundle, move: Callable[[str], str]) -> Bundle:
    """Return the same bundle, with its relative paths starting from other folders."""

    def moved(holder: Any) -> Any:
        return replace(holder, folder=move(holder.folder)) if holder and holder.folder else holder

    ruleset = bundle.ruleset
    models = tuple(replace(rule, supply=moved(rule.supply)) for rule in ruleset.models)
    options = tuple(rule.with_settings(moved) for rule in ruleset.options)
    catalog = Catalog(tuple(replace(ep, plugin=moved(ep.plugin)) for ep in ruleset.catalog.eps))
    ruleset = replace(ruleset, models=models, options=options, catalog=catalog)
    return Bundle(bundle.release, ruleset, tuple(map(moved, bundle.files)))


def _relative(folder: str, home: str) -> str:
    try:
        return Path(os.path.relpath(folder, home)).as_posix()
    except ValueError:  # It is on another drive.
        return folder
