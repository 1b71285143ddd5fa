"""How far one session's outputs are from another's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

_SMALLEST = 1e-5  # outputs of a smaller mean size count as this size, so that zeros divide nothing


@dataclass(frozen=True)
class Agreement:
    """Of the worst output. A `flaw` is a difference that no tolerance covers."""

    error: float = 0.0  # the norm of the difference over that of the reference; for labels, the share changed
    cosine: float | None = None
    flaw: str | None = None


def worst(agreements: Iterable[Agreement]) -> Agreement:
    each = list(agreements)
    return Agreement(
        max((one.error for one in each), default=0.0),
        min((one.cosine for one in each if one.cosine is not None), default=None),
        next((one.flaw for one in each if one.flaw), None),
    )


def arrays(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """An output as named arrays. It may be a sequence, a map, or an optional that is absent."""
    import numpy as np

    if isinstance(value, list):
        yield f"{name}.length", np.zeros(len(value), dtype=bool)
        for index, item in enumerate(value):
            yield from arrays(f"{name}[{index}]", item)
    elif isinstance(value, dict):
        yield name, np.array([value[key] for key in sorted(value)])
    elif value is not None:
        yield name, np.asarray(value)


def is_telling(array: Any) -> bool:
    """Whether there is anything in it to compare with."""
    import numpy as np

    return bool(np.isfinite(array).any() if array.dtype.kind == "f" else array.size)


def compare(actual: Mapping[str, Any], expected: Mapping[str, Any]) -> Agreement:
    return worst(_compare(name, actual.get(name), array) for name, array in expected.items())


def _compare(name: str, actual: Any, expected: Any) -> Agreement:
    import numpy as np

    if actual is None:
        return Agreement(flaw=f"there is no output `{name}`")
    if actual.shape != expected.shape:
        return Agreement(flaw=f"`{name}` has the shape {list(actual.shape)}, not {list(expected.shape)}")
    if not is_telling(expected):
        return Agreement()
    if expected.dtype.kind != "f" or actual.dtype.kind != "f":
        return Agreement(float(np.mean(actual != expected)))
    known = np.isfinite(expected)  # where the reference has no number, any answer will do
    mine, theirs = actual[known].astype(np.float64), expected[known].astype(np.float64)
    if not np.isfinite(mine).all():
        return Agreement(flaw=f"`{name}` holds NaN or infinity")
    scale = max(np.abs(mine).max(), np.abs(theirs).max(), 1.0)  # so that no square overflows
    mine, theirs, floor = mine / scale, theirs / scale, _SMALLEST / scale * theirs.size**0.5
    size, product = np.linalg.norm(theirs), np.linalg.norm(mine) * np.linalg.norm(theirs)
    cosine = float(np.clip(mine @ theirs / product, -1, 1)) if product else None
    return Agreement(float(np.linalg.norm(mine - theirs) / max(size, floor)), cosine)
