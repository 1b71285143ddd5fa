"""Load a policy from a bundle or the cache. Both spare a warm start pydantic and the YAML parser."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..engine.catalog import Catalog
from ..engine.errors import bad_input
from ..engine.plain import from_plain, to_plain
from ..engine.rules import BUILTIN, Ruleset
from ..storage.cache import recall, remember
from ..storage.snapshots import Snapshot, consistently
from .sources import TRUST, anchored, packaged, trust_file, unchanged

_DEFAULT = [BUILTIN + "default"]
_PREBUILT = "default.json"  # A wheel has it beside the built-in rules.

Note = dict[str, Any]
"""A note is a loaded policy as plain data: its bundle's text, or its ruleset and the files behind it."""


class Loaded(NamedTuple):
    ruleset: Ruleset
    note: Note
    signer: str | None = None  # This is the id of the trusted key that signed its bundle.


def load_ruleset(sources: Sequence[str], trust: Path | None = None, earlier: Note | None = None) -> Loaded:
    """Load the sources, from the `earlier` note or the cache if the files have not changed since.

    Under `trust`, or else `ORTPOLICY_TRUST`, only a signed bundle loads, and neither is read.
    """
    return _load(sources, trust or trust_file(), earlier)


def restore_ruleset(sources: Sequence[str], trust: Path | None, note: Note) -> Loaded:
    """Load the sources as they once were. Under `trust`, only a bundle that is still trusted loads."""
    if "bundle" in note:
        from .bundles import open_bundle, trusted_keys

        opened = open_bundle(Path(sources[0]), note["bundle"], None if trust is None else trusted_keys(trust))
        return Loaded(opened.bundle.ruleset, note, opened.signer and opened.signer.id)
    if trust is not None:
        raise bad_input(f"`{TRUST}` allows only a signed bundle")
    return Loaded(from_plain(Ruleset, note["ruleset"]), note)


def builtin_catalog() -> Catalog:
    """Return the EPs that ortpolicy knows, for a command that loads no policy."""
    return _load(_DEFAULT, None).ruleset.catalog


def prebuild_default() -> None:
    """Save the default policy beside its files, ready to use, as a wheel is built.

    A program with no rules of its user's then never waits for the parser, even in a new container.
    """
    rules, note = packaged("rules"), _read(_DEFAULT, Snapshot(), None).note
    relative = _with_paths(note, lambda path: Path(path).relative_to(rules).as_posix())
    (rules / _PREBUILT).write_text(json.dumps(relative, separators=(",", ":")), encoding="ascii")


def _prebuilt(sources: Sequence[str]) -> Note | None:
    """Return the wheel's default policy. An editable install has none, since its code may change."""
    if list(sources) != _DEFAULT or not (file := packaged("rules") / _PREBUILT).exists():
        return None
    return _with_paths(json.loads(file.read_bytes()), lambda path: str(file.parent / path))


def _with_paths(note: Note, change: Callable[[str], str]) -> Note:
    return note | {
        part: {change(path): value for path, value in note[part].items()} for part in ("files", "folders")
    }


def _load(sources: Sequence[str], trust: Path | None, earlier: Note | None = None) -> Loaded:
    # Rules name their files as the caller did, so the same file by another name is another entry.
    key = "policy", list(sources), anchored(sources)
    if trust is None:
        note = _if_current(earlier) or _if_current(_prebuilt(sources)) or _if_current(recall(*key))
        if note is not None:
            return restore_ruleset(sources, None, note)

    loaded = consistently(lambda snapshot: _read(sources, snapshot, trust))
    if "ruleset" in loaded.note:
        remember(loaded.note, *key)
    return loaded


def _if_current(note: Note | None) -> Note | None:
    return note if note and "ruleset" in note and unchanged(note["files"], note["folders"]) else None


def _read(sources: Sequence[str], snapshot: Snapshot, trust: Path | None) -> Loaded:
    from .bundles import size_limit, sole_bundle

    if opened := sole_bundle(sources, snapshot, trust):
        note = {"bundle": snapshot.text(path := Path(sources[0]), size_limit(path))}
        return Loaded(opened.bundle.ruleset, note, opened.signer and opened.signer.id)

    try:
        from .loader import parse_files
    except ImportError as error:
        help = "ortpolicy needs pydantic 2 and ruamel.yaml to read rule files, but neither to read a bundle"
        raise bad_input(f"this Python cannot read rule files: {error}", help) from None

    parsed = parse_files(sources, snapshot)
    ruleset, inputs = to_plain(parsed.ruleset, sparse=True), parsed.inputs
    return Loaded(parsed.ruleset, {"ruleset": ruleset, "files": inputs.files, "folders": inputs.folders})
