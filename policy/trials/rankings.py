"""A ranking is a list in order of score, as from TopK or NMS. Rounding may swap two entries that tie."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

_STEPS = 10  # Values that fall or rise this often, and never turn, are not in order by chance.


def with_ties_undone(
    actual: Mapping[str, Any], expected: Mapping[str, Any], tolerance: float
) -> Mapping[str, Any]:
    """Return outputs of the expected shapes, with neighbours whose scores tie in the expected order.

    An entry moves whole, with its box and its label, and no value changes. So this hides no other fault.
    """
    import numpy as np

    def distance(one: Any, other: Any) -> Any:
        return np.abs(one - other).sum(axis=-1)

    with np.errstate(all="ignore"):
        if (scores := _scores(expected)) is None:
            return actual
        names = [
            name
            for name, array in expected.items()
            if array.shape[: scores.ndim] == scores.shape and array.size and array.dtype.kind in "biuf"
        ]
        mine, theirs = (
            np.concatenate([each[name].reshape(*scores.shape, -1) for name in names], axis=-1, dtype=float)
            for each in (actual, expected)
        )
        this, following = np.s_[..., :-1, :], np.s_[..., 1:, :]
        straight = distance(mine[this], theirs[this]) + distance(mine[following], theirs[following])
        crossed = distance(mine[this], theirs[following]) + distance(mine[following], theirs[this])
        swapped = (crossed < straight / 2) & (np.abs(np.diff(scores)) <= tolerance * np.abs(scores[..., 1:]))
    swapped[..., 1:] &= ~swapped[..., :-1]  # No entry takes part in two swaps.
    *batch, place = np.indices(scores.shape)
    place += np.diff(swapped.astype(int), prepend=0, append=0)
    return {**actual, **{name: actual[name][(*batch, place)] for name in names}}


def _scores(outputs: Mapping[str, Any]) -> Any:
    """Return an output, or a column of one, that is in order along its last axis. There may be none."""
    import numpy as np

    for array in outputs.values():
        if array.dtype.kind != "f":
            continue
        for table in (array[..., None], array):
            if table.ndim < 2 or table.shape[-2] <= _STEPS:
                continue
            steps = np.diff(table, axis=-2)
            falls, rises = (each.sum(axis=tuple(range(table.ndim - 1))) for each in (steps < 0, steps > 0))
            if (ordered := (falls + rises >= _STEPS) & ((falls == 0) | (rises == 0))).any():
                return table[..., ordered.argmax()]
    return None
