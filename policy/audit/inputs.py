"""Each of a decision's inputs is stored once, under the SHA-256 of its file.

That is not the policy's digest, which leaves out the file names and lines that an explanation needs.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import sys
import weakref
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, cast

from ..engine.errors import Diagnostic, InputError, bad_input
from ..engine.immutable import immutable
from ..engine.inventory import Inventory, targets_of
from ..engine.limits import AUDIT_INPUT_BYTES
from ..engine.model import Model, variant_facts_of
from ..engine.plain import from_plain, to_plain
from ..engine.policy import Decision, Policy, ruleset_of
from ..engine.redaction import redact_model, redact_ruleset
from ..engine.release import VERSION
from ..engine.request import Request
from ..engine.rules import Ruleset
from ..storage.changes import FileState, file_state
from ..storage.files import reading, write_atomically
from .disk import make_folder, sync_folder
from .records import Event, InputHashes

_NAME = re.compile(r"[0-9a-f]{64}")
_FILE = re.compile(r"([0-9a-f]{64})\.json|\..*\.tmp")  # A killed writer leaves a draft.
_REDACT: dict[str, Callable[[Any], Any]] = {
    "policy": redact_ruleset,
    "model": redact_model,
    "inventory": lambda inventory: inventory,
}
_WORK_OUT: dict[str, Callable[[Any], Any]] = {
    "policy": Policy,
    "model": variant_facts_of,
    "inventory": targets_of,
}

# A program may build a session for every query, so a decision that was stored before costs three `stat`s.
_encoded: dict[int, _Encoded] = {}  # Each goes by the `id` of its value.


@immutable
class StoredInput:
    """A file in an audit folder's `inputs/` holds one of `policy`, `inventory` and `model`."""

    version: Literal[1]
    kind: Literal["audit-input"]
    policy: Ruleset | None = None
    inventory: Inventory | None = None
    model: Model | None = None


class LostInputError(InputError):
    """A stored input is missing, or is not what was written."""


def store(folder: Path, decision: Decision) -> InputHashes:
    """Put the inputs on the disk, so that no record names one that is not there. It raises OSError."""
    return InputHashes(
        _encode("policy", ruleset_of(decision.policy)).keep(folder),
        _encode("inventory", decision.inventory).keep(folder),
        _encode("model", decision.model).keep(folder),
    )


def read(folder: Path, role: str, name: str) -> bytes:
    """Read a stored input. It raises LostInputError unless it is as it was written."""
    if not _NAME.fullmatch(name):
        raise LostInputError(Diagnostic(f"the name of the stored {role} is not a SHA-256"))
    path = _path(folder, name)
    with reading(path):
        if not path.is_file():
            raise LostInputError(Diagnostic(f"the stored {role} `{path}` is missing"))
        with path.open("rb") as file:
            too_large = os.fstat(file.fileno()).st_size > AUDIT_INPUT_BYTES
            if too_large or hashlib.sha256(content := file.read()).hexdigest() != name:
                raise LostInputError(Diagnostic(f"the stored {role} `{path}` was altered"))
    return content


def remove_others(folder: Path, named: Container[str]) -> int:
    """Remove the inputs that do not have one of these names, and return how many they were."""
    removed = 0
    for path in list(folder.glob("inputs/*")):
        if (match := _FILE.fullmatch(path.name)) and match[1] not in named:
            path.unlink()
            removed += bool(match[1])
    return removed


class Archive:
    """An archive makes past decisions again. It keeps the inputs that it read last, since hosts share many.

    Its methods raise InputError. Make and read a decision within `distrusting`.
    """

    def __init__(self) -> None:
        parse = lru_cache(maxsize=32)(_parse)
        self._load = lru_cache(maxsize=32)(lambda folder, role, name: parse(role, read(folder, role, name)))

    def policy(self, folder: Path, inputs: InputHashes) -> Policy:
        return cast(Policy, self._load(folder, "policy", inputs.policy))

    def inventory(self, folder: Path, inputs: InputHashes) -> Inventory:
        return cast(Inventory, self._load(folder, "inventory", inputs.inventory))

    def model(self, folder: Path, inputs: InputHashes) -> Model:
        return cast(Model, self._load(folder, "model", inputs.model))

    def file(self, folder: Path, inputs: InputHashes | None, variant: str | None) -> str | None:
        """Return the path of a variant's first file, or of the model's, unless that cannot be read."""
        with suppress(InputError, ValueError, IndexError):
            if inputs:
                variants = self.model(folder, inputs).variants
                return sys.intern(max(variants, key=lambda each: each.name == variant).files[0].path)
        return None

    def decision(self, folder: Path, inputs: InputHashes | None, request: Request) -> Decision:
        if inputs is None:
            raise bad_input("the record names no stored inputs")
        policy = self.policy(folder, inputs)
        return policy.decide(self.inventory(folder, inputs), self.model(folder, inputs), **to_plain(request))


@contextmanager
def distrusting(record: Event) -> Iterator[None]:
    """The engine trusts its input and works lazily, so a forged input can fail anywhere and in any way."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        message = f"the stored inputs of decision `{record.decision_id}` are not ones that ortpolicy can read"
        releases = f"ortpolicy {record.ortpolicy_version} is said to have written them, and this is {VERSION}"
        raise bad_input(message, releases) from error


class _Encoded:
    """An encoded value knows its file's content, and its state in each folder where it was found whole."""

    def __init__(self, role: str, value: Any) -> None:
        plain = to_plain(StoredInput(1, "audit-input", **{role: _REDACT[role](value)}), sparse=True)
        # No line break, which a copy through Windows or git could change.
        self._content = json.dumps(plain, separators=(",", ":")).encode()
        self._name = hashlib.sha256(self._content).hexdigest()
        self._states: dict[Path, FileState] = {}

    def keep(self, folder: Path) -> str:
        path = _path(folder, self._name)
        with suppress(FileNotFoundError):
            if self._states.get(folder) == file_state(path):
                return self._name
        make_folder(path.parent)
        try:
            read(folder, "input", self._name)
        except InputError:
            write_atomically(path, self._content, durable=True)
        sync_folder(path.parent)  # Whoever wrote the file may have died before this.
        self._states[folder] = file_state(path)
        return self._name


def _encode(role: str, value: object) -> _Encoded:
    if (encoded := _encoded.get(id(value))) is None:
        encoded = _encoded[id(value)] = _Encoded(role, value)
        weakref.finalize(value, _encoded.pop, id(value), None)
    return encoded


def _parse(role: str, content: bytes) -> Any:
    """Read a value, and work out its facts, since a forged one may fail only then."""
    try:
        stored = from_plain(StoredInput, json.loads(content))
        if stored.version != 1:
            raise ValueError(stored.version)
        held = getattr(stored, role)
        worked_out = _WORK_OUT[role](held)
    except Exception as error:
        help = f"it was forged, or written by a later release than {VERSION}"
        raise bad_input(f"the stored {role} is not one that ortpolicy can read", help) from error
    return worked_out if role == "policy" else held


def _path(folder: Path, name: str) -> Path:
    return folder / "inputs" / f"{name}.json"
