"""`${fact}` and `${cache_dir}` inside the values of options."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

CACHE_DIR = "cache_dir"

_PLACEHOLDER = re.compile(r"\$(?:(\$)|\{([^{}]*)\}|(\{))")


class MissingFactError(LookupError):
    """A template needs a fact that has no usable value. Its argument says which, and why."""


def names(value: Any) -> Iterator[str]:
    """What the templates in a value ask for. Raises ValueError for a `${` that is not closed."""
    if isinstance(value, str):
        for _, name, unclosed in (match.groups() for match in _PLACEHOLDER.finditer(value)):
            if unclosed:
                raise ValueError(value)
            if name is not None:
                yield name.strip().lower()
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from names(item)


def expand(value: Any, look_up: Callable[[str], str]) -> Any:
    """A copy of a value with its templates filled in. What they expand to is not expanded again."""
    if isinstance(value, str):
        if "$" not in value:
            return value
        return _PLACEHOLDER.sub(lambda match: match[1] or look_up(match[2].strip().lower()), value)
    if isinstance(value, list):
        return [expand(item, look_up) for item in value]
    if isinstance(value, dict):
        return {key: expand(item, look_up) for key, item in value.items()}
    return value
