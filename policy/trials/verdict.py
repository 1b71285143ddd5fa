"""How far one session's outputs are from another's. Guards, probes and `tune` all measure this way."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from ..engine.immutable import immutable
from ..engine.model import Variant

_SMALLEST = 1e-5  # outputs of a smaller mean size count as this size, so that zeros divide nothing
_HUGE = 65504  # the largest fp16: from here on, a number may stand for infinity
_BULK = 256  # values
_RANDOM_OPS = frozenset(
    {"bernoulli", "multinomial", "randomnormal", "randomnormallike", "randomuniform", "randomuniformlike"}
)


@immutable
class Agreement:
    """Of the worst output. A `flaw` is a difference that no tolerance covers."""

    error: float = 0.0  # the norm of the difference over that of the reference; for labels, the share changed
    cosine: float | None = None
    flaw: str | None = None
    output: str | None = None  # its name, if it differs at all

    def objection(self, tolerance: float) -> str | None:
        """Why the answer is wrong, if it is."""
        if self.flaw or self.error <= tolerance:
            return self.flaw
        return f"`{self.output}` is off by {self.error:.3g}, and the tolerance is {tolerance:g}"

    def is_noise(self, tolerance: float) -> bool:
        """Of two runs of the reference: whether they differ too much for it to judge another's answer."""
        return self.objection(tolerance / 10) is not None


def worst(agreements: Iterable[Agreement]) -> Agreement:
    each = list(agreements)
    first = max(each, key=lambda one: (one.flaw is not None, one.error), default=Agreement())
    return replace(
        first,
        error=max((one.error for one in each), default=0.0),
        cosine=min((one.cosine for one in each if one.cosine is not None), default=None),
    )


def draws_random(variant: Variant) -> bool:
    """Whether its operators show that no two runs need agree."""
    return any(op.lower() in _RANDOM_OPS for op in variant.ops or ())


def arrays(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """An output as named arrays. It may be a sequence, a map, a sparse tensor, or an absent optional."""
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
    """What one call of `run` returned, as `compare` takes it."""
    return dict(pair for name, value in zip(names, values, strict=True) for pair in arrays(name, value))


def is_telling(array: Any) -> bool:
    """Whether there is anything in it to compare with."""
    import numpy as np

    return bool(np.isfinite(array).any() if array.dtype.kind == "f" else array.size)


def compare(actual: Mapping[str, Any], expected: Mapping[str, Any]) -> Agreement:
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
    """Whole numbers, booleans and text. Rounding may tip a few of them, as when two scores nearly tie."""
    changed = actual != expected
    share = float(changed.mean())
    if not share or not {actual.dtype.kind, expected.dtype.kind} <= set("iu"):
        return Agreement(share)
    if (
        expected.dtype.itemsize <= 2 and expected.size >= _BULK
    ):  # pixels or audio: any of them may round apart
        return Agreement(min(share, _distance(actual.astype(float), expected.astype(float)).error))
    if abs(expected[changed].astype(float)).max() >= 2**31:  # an id or a time, which does not round
        return Agreement(share, flaw=f"`{name}` differs in a whole number that needs more than 31 bits")
    return Agreement(share)


def _distance(mine: Any, theirs: Any) -> Agreement:
    import numpy as np

    scale = max(np.abs(mine).max(), np.abs(theirs).max(), 1.0)  # so that no square overflows
    mine, theirs, floor = mine.ravel() / scale, theirs.ravel() / scale, _SMALLEST / scale * theirs.size**0.5
    size, product = np.linalg.norm(theirs), np.linalg.norm(mine) * np.linalg.norm(theirs)
    cosine = float(np.clip(mine @ theirs / product, -1, 1)) if product else None
    return Agreement(float(np.linalg.norm(mine - theirs) / max(size, floor)), cosine)
