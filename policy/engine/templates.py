"""Templates put `${fact}` and `${cache_dir}` inside the values of options."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

CACHE_DIR = "cache_dir"

LookUp = Callable[[str], str]

_PLACEHOLDER = re.compile(r"\$(?:(\$)|\{([^{}]*)\}|(\{))")


class MissingFactError(LookupError):
    """A template needs a fact that has no usable value. Its argument says which, and why."""


def names(value: Any) -> Iterator[str]:
    """Yield what the templates in a value ask for. Raises ValueError for a `${` that is not closed."""
    if isinstance(value, str):
        for _, name, unclosed in (match.groups() for match in _PLACEHOLDER.finditer(value)):
            if unclosed:
                raise ValueError(value)
            if name is not None:
                yield name.strip().lower()
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from names(item)


def is_placeholder(value: Any) -> bool:
    """Return whether a value is one `${name}` and nothing else."""
    return isinstance(value, str) and bool((whole := _PLACEHOLDER.fullmatch(value)) and whole[2])


def template(value: Any) -> Callable[[LookUp], Any]:
    """Return a function that copies a value and fills in its templates. Fillings are not expanded again."""
    if isinstance(value, list):
        items = [template(item) for item in value]
        return lambda look_up: [item(look_up) for item in items]
    if isinstance(value, dict):
        entries = {key: template(item) for key, item in value.items()}
        return lambda look_up: {key: item(look_up) for key, item in entries.items()}
    if not isinstance(value, str) or "$" not in value:
        return lambda _: value
    if is_placeholder(value):
        (name,) = names(value)
        return lambda look_up: look_up(name)
    return lambda look_up: _PLACEHOLDER.sub(lambda each: each[1] or look_up(each[2].strip().lower()), value)
