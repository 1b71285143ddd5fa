"""One of a program's calls, in the forms that a guard needs."""

from __future__ import annotations

import copy
import zlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ..trials.compare import arrays, named_arrays
from ..trials.verdict import Outputs

_SAMPLED = 4096  # This many of an input's values go into a fingerprint.


class Call(NamedTuple):
    """A call of `run`, or with `ort_values` one of `run_with_ort_values`."""

    names: Sequence[str]
    feed: Mapping[str, Any]
    options: Any
    ort_values: bool = False

    def on(self, native: Any) -> Any:
        if self.ort_values:
            return native.run_with_ort_values(self.feed, self.names, self.options)
        return native.run(self.names, self.feed, self.options)

    def outputs(self, answer: Iterable[Any]) -> Outputs:
        return named_arrays(self.names, map(_on_host, answer))

    def plain(self, dtypes: Mapping[str, Any], answer: Iterable[Any] | None = None) -> Call:
        """Return a call of `run` on arrays, for those outputs of the answer that the CPU can read."""
        names = self.names
        if self.ort_values and answer is not None:
            names = [name for name, value in zip(names, answer, strict=True) if _on_host(value) is not None]
        feed = {name: _as_array(value, dtypes.get(name)) for name, value in self.feed.items()}
        return Call(names, feed, self.options)

    def copy(self) -> Call:
        """Return a plain call that the program can no longer change."""
        return Call(list(self.names), copy.deepcopy(dict(self.feed)), self.options)

    def shapes(self) -> tuple[tuple[str, tuple[int, ...]], ...]:
        return tuple([(name, _shape(value)) for name, value in self.feed.items()])

    def has_wide_integer(self, dtypes: Mapping[str, Any], inputs: Iterable[str]) -> bool:
        """Tell whether one of these inputs holds an integer that needs more than 31 bits."""
        return any(
            array.size and array.dtype.kind in "iu" and (array.max() >= 2**31 or array.min() < -(2**31))
            for name in inputs
            for _, array in arrays(name, _as_array(self.feed.get(name), dtypes.get(name)))
        )

    def is_all_zero(self) -> bool:
        """Tell whether a plain call is a warm-up on zeros, which proves little."""
        inputs = named_arrays(self.feed, self.feed.values()).values()
        return bool(inputs) and all(array.dtype.kind in "biuf" and not array.any() for array in inputs)

    def fingerprint(self) -> Hashable:
        """Return a value that is equal for equal plain calls, and takes no longer for large inputs."""
        checksum = 0
        for array in named_arrays(self.feed, self.feed.values()).values():
            sample = array.flat[:: array.size // _SAMPLED | 1]
            content = ascii(sample.tolist()).encode() if sample.dtype.hasobject else sample.tobytes()
            checksum = zlib.crc32(content, checksum)
        return self.shapes(), checksum


def _as_array(value: Any, dtype: Any) -> Any:
    """Read nested lists as ONNX Runtime does. An input with no `dtype` is a real sequence, or a map."""
    import numpy as np

    if isinstance(value, list | tuple) and dtype is not None:
        with suppress(ValueError, TypeError, OverflowError):
            return np.asarray(value, dtype)
    return value if (readable := _on_host(value)) is None else readable


def _on_host(value: Any) -> Any:
    """Return an `OrtValue` as an array, or None if the CPU cannot read it. Anything else stays as it is."""
    if not hasattr(value, "is_tensor"):
        return value
    with suppress(Exception):
        return value.numpy()
    return None


def _shape(value: Any) -> tuple[int, ...]:
    if isinstance(shape := getattr(value, "shape", None), tuple):
        return shape
    if isinstance(value, list):
        return (len(value), *(_shape(value[0]) if value else ()))
    with suppress(Exception):  # An `OrtValue` has a method, which raises unless it is a tensor.
        return tuple(value.shape())
    return ()
