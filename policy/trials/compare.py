"""A comparison measures how far one session's outputs are from another's."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from ..engine.immutable import immutable

# An output whose values are all smaller is measured against this size. At a tolerance of 0.001 that forgives
# a difference of 0.00001, so a score of 3.17e-7 may stand for 2.68e-7.
_SMALL = 0.01
_HUGE = 65504  # This is the largest fp16. From here on, a number may stand for infinity.
_BULK = 256  # This many small whole numbers are taken for pixels or audio.


@immutable
class Agreement:
    """Says how far the worst output is from the reference's.

    Attributes:
        error: The norm of the difference over that of the reference. For labels, it is the share that differ.
        flaw: A difference that no tolerance covers.
        output: The name of that output, if it differs at all.
    """

    error: float = 0.0
    cosine: float | None = None
    flaw: str | None = None
    output: str | None = None

    def objection(self, tolerance: float) -> str | None:
        """Return why the answer is wrong, or None if it is not."""
        if self.flaw or self.error <= tolerance:
            return self.flaw
        return f"`{self.output}` is off by {self.error:.3g}, and the tolerance is {tolerance:g}"

    def is_noise(self, tolerance: float) -> bool:
        """Tell whether two runs of the reference that are this far apart leave it unfit to judge."""
        return self.objection(tolerance / 10) is not None


def worst(agreements: Iterable[Agreement]) -> Agreement:
    each = list(agreements)
    first = max(each, key=lambda one: (one.flaw is not None, one.error), default=Agreement())
    return replace(
        first,
        error=max((one.error for one in each), default=0.0),
        cosine=min((one.cosine for one in each if one.cosine is not None), default=None),
    )


def arrays(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield an output as named arrays. It may be a sequence, a map, a sparse tensor or absent."""
    import numpy as np

    if isinstance(value, list):
        yield f"{name}.length", np.zeros(len(value), dtype=bool)
        for index, item in enumerate(value):
            yield from arrays(f"{name}[{index}]", item)
    elif isinstance(value, dict):
        yield name, np.array([value[key] for key in sorted(value)])
    elif hasattr(value, "dense_shape"):
        yield name, value.values()
    elif value is not None:
        yield name, np.asarray(value)


def named_arrays(names: Iterable[str], values: Iterable[Any]) -> dict[str, Any]:
    """Return the outputs of one call of `run` in the form that `compare` takes."""
    return dict(pair for name, value in zip(names, values, strict=True) for pair in arrays(name, value))


def is_telling(array: Any) -> bool:
    """Tell whether there is anything in an array to compare with."""
    import numpy as np

    return bool(np.isfinite(array).any() if array.dtype.kind == "f" else array.size)


def compare(actual: Mapping[str, Any], expected: Mapping[str, Any]) -> Agreement:
    import numpy as np

    with np.errstate(all="ignore"):  # The program may have told NumPy to raise.
        found = {name: _compare(name, actual.get(name), array) for name, array in expected.items()}
    return worst(replace(one, output=name) if one.flaw or one.error else one for name, one in found.items())


def _compare(name: str, actual: Any, expected: Any) -> Agreement:
    if actual is None:
        return Agreement(flaw=f"there is no output `{name}`")
    if actual.shape != expected.shape:
        return Agreement(flaw=f"`{name}` has the shape {list(actual.shape)}, not {list(expected.shape)}")
    if not expected.size:
        return Agreement()
    kinds = {actual.dtype.kind, expected.dtype.kind}
    if "f" in kinds and kinds <= set("fiu"):
        return _compare_floats(name, actual, expected)
    return _compare_labels(name, actual, expected)


def _compare_floats(name: str, actual: Any, expected: Any) -> Agreement:
    """Where the reference has NaN, any answer will do."""
    import numpy as np

    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    if not np.isfinite(actual[np.isfinite(expected)]).all():
        return Agreement(flaw=f"`{name}` holds NaN or infinity")
    # A mask holds infinity or the lowest float. Either means the same, and would drown all else in a norm.
    masked = np.isinf(expected) | (np.abs(expected) == np.finfo(np.float32).max)
    if not (actual[masked] * np.sign(expected[masked]) >= _HUGE).all():
        return Agreement(flaw=f"`{name}` has another value where the reference has infinity")
    numbers = ~(masked | np.isnan(expected))
    return _distance(actual[numbers], expected[numbers]) if numbers.any() else Agreement()


def _compare_labels(name: str, actual: Any, expected: Any) -> Agreement:
    """Compare whole numbers, booleans or text. Rounding may tip a few, as when two scores nearly tie."""
    changed = actual != expected
    share = float(changed.mean())
    if not share or not {actual.dtype.kind, expected.dtype.kind} <= set("iu"):
        return Agreement(share)
    if expected.dtype.itemsize <= 2 and expected.size >= _BULK:  # These may all round apart.
        return Agreement(min(share, _distance(actual.astype(float), expected.astype(float)).error))
    if abs(expected[changed].astype(float)).max() >= 2**31:  # An id or a time does not round.
        return Agreement(share, flaw=f"`{name}` differs in a whole number that needs more than 31 bits")
    return Agreement(share)


def _distance(mine: Any, theirs: Any) -> Agreement:
    import numpy as np

    def norm(values: Any) -> float:
        """NumPy's own would wake the threads of its BLAS, which then spin on the program's cores."""
        return float(np.sqrt(np.square(values).sum()))

    peak = float(np.abs(theirs).max())
    scale = max(float(np.abs(mine).max()), peak, 1.0)  # No square may overflow.
    mine, theirs = mine / scale, theirs / scale
    size = norm(theirs) if peak >= _SMALL else _SMALL / scale * theirs.size**0.5
    product = norm(mine) * norm(theirs)
    cosine = float(np.clip((mine * theirs).sum() / product, -1, 1)) if product else None
    return Agreement(norm(mine - theirs) / max(size, sys.float_info.min), cosine)
