"""A session needs its secrets and pointers, but no record, id or explanation may hold them.

A secret is known by the name of its option. Ids are made from the mask, not from the value. So a log that
holds only masks replays to the same plans, and no hash in it can be used to guess a secret.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

MASK = "<hidden>"

_SECRET = re.compile(
    r"secret|passw(or)?d|pwd$|passphrase|credential|authorization|connection_?string"
    r"|(?<!cache)(?<!cache_)key$|(?<!pad|[be]os)(?<!pad_|[be]os_)token$"
)


class Masked(str):
    """`to_plain(masked=True)` replaces such text in a plan with its `mask`."""

    mask = MASK


class Pointer(Masked):
    """A pointer is an address in the program's memory, which would crash any other process."""


@lru_cache(maxsize=4096)
def is_secret(name: str) -> bool:
    """Return whether an option of this name holds a secret, as `encryptionKey` and `model.key` do."""
    return _SECRET.search(name.lower()) is not None


def mask(name: str, value: Any) -> Any:
    """Return an option's value with its secrets replaced, also inside maps, lists and JSON text."""
    return _each_text(name, value, _masked_text)


def mask_at(key: tuple[str, ...], value: Any) -> Any:
    """Mask the value of a setting, whose key is a secret's if any part of it is."""
    return mask(next(filter(is_secret, key), key[-1]), value)


def are_ordinary(options: Mapping[str, Any], pointers: frozenset[str]) -> bool:
    """Return whether the options are all plain text with nothing to mark, as nearly all are."""
    for name, value in options.items():
        if type(value) is not str or "{" in value or _is_special(name, pointers):
            return False
    return True


def marked(options: Mapping[str, Any], pointers: frozenset[str]) -> Any:
    """Return the same options, with each secret and pointer in them marked as such."""
    return _each_text("", options, partial(_marked_text, pointers))


@lru_cache(maxsize=4096)
def _is_special(name: str, pointers: frozenset[str]) -> bool:
    return is_secret(name) or _is_pointer(name, pointers)


def _is_pointer(name: str, pointers: frozenset[str]) -> bool:
    return name.rpartition(".")[2] in pointers  # A config entry may spell a provider option, after a prefix.


def _each_text(name: str, value: Any, change: Callable[[str, str], str]) -> Any:
    """Change each text in a value, given its name. All that stands under a secret's name is secret."""
    if isinstance(value, Mapping):
        return {
            key: _each_text(name if is_secret(name) else key, each, change) for key, each in value.items()
        }
    if isinstance(value, list):
        return [_each_text(name, each, change) for each in value]
    return change(name, value) if isinstance(value, str) else value


def _masked_text(name: str, text: str) -> str:
    if is_secret(name):
        return MASK
    if text.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):
            if (masked := mask(name, parsed := json.loads(text))) != parsed:
                return json.dumps(masked, sort_keys=True)
    return text


def _marked_text(pointers: frozenset[str], name: str, text: str) -> str:
    if _is_pointer(name, pointers) and not isinstance(text, Masked):
        return Pointer(text)
    if isinstance(text, Masked) or (shown := _masked_text(name, text)) == text:
        return text
    secret = Masked(text)
    secret.mask = shown
    return secret
