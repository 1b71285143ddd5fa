"""A call is one of a program's runs, in the forms that a guard needs."""

from __future__ import annotations

import zlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..trials.compare import arrays, named_arrays
from ..trials.verdict import Outputs
from .usage import shape_of

Shapes = tuple[tuple[str, tuple[int, ...]], ...]  # Each input has its name and its shape.

_SAMPLED = 4096  # This many of an input's values go into a fingerprint.


class Call(NamedTuple):
    """Holds a call of `run`, or with `ort_values` one of `run_with_ort_values`."""

    names: Sequence[str]
    feed: Mapping[str, Any]
    options: Any
    ort_values: bool = False

    def on(self, native: Any) -> Any:
        if self.ort_values:
            return native.run_with_ort_values(self.feed, self.names, self.options)
        return native.run(self.names, self.feed, self.options)

    def outputs(self, answer: Iterable[Any]) -> Outputs:
        """Return those of an answer's outputs that NumPy can read. Raises TypeError if there is none."""
        readable = list(map(_on_host, answer))
        if self.ort_values and all(value is None for value in readable):
            raise TypeError("NumPy cannot read the outputs")
        return named_arrays(self.names, readable)

    def plain(self, dtypes: Mapping[str, Any], answer: Iterable[Any] = ()) -> Call:
        """Return a call of `run` on arrays, unless NumPy cannot read an `OrtValue` that goes in or out."""
        if self.ort_values and any(_on_host(value) is None for value in (*self.feed.values(), *answer)):
            return self
        feed = {name: _as_array(value, dtypes.get(name)) for name, value in self.feed.items()}
        return Call(self.names, feed, self.options)

    def shapes(self) -> Shapes:
        return tuple([(name, shape_of(value)) for name, value in self.feed.items()])

    def bits(self, dtypes: Mapping[str, Any], inputs: Iterable[str]) -> dict[str, int]:
        """Return how many bits the largest integer in each of these inputs needs, beside its sign."""
        bits = {}
        for name in inputs:
            if type(value := self.feed.get(name)) is np.ndarray:  # The usual input takes the short way.
                bits[name] = _bits(value)
            else:
                parts = arrays(name, _on_host(_as_array(value, dtypes[name])))
                bits[name] = max((_bits(array) for _, array in parts), default=0)
        return bits

    def is_all_zero(self) -> bool:
        """Tell whether a plain call is a warm-up on zeros, which proves little."""
        inputs = self._arrays()
        return bool(inputs) and all(array.dtype.kind in "biuf" and not array.any() for array in inputs)

    def fingerprint(self) -> Hashable:
        """Return a value that is equal for equal plain calls, and takes no longer for large inputs."""
        checksum = 0
        for array in self._arrays():
            sample = array.flat[:: array.size // _SAMPLED | 1]
            content = ascii(sample.tolist()).encode() if sample.dtype.hasobject else sample.tobytes()
            checksum = zlib.crc32(content, checksum)
        return self.shapes(), checksum

    def _arrays(self) -> list[Any]:
        return list(named_arrays(self.feed, map(_on_host, self.feed.values())).values())


@lru_cache(maxsize=256)
def size_classes(shapes: Shapes) -> Mapping[str, int]:
    """Return a number for each axis that steps up wherever an EP is likely to change its kernel.

    That is at each power of two, and one short of it, since a model adds an entry to the cache that it gets.
    """
    return {
        f"{name}[{axis}]": size.bit_length() + (size + 1).bit_length()
        for name, shape in shapes
        for axis, size in enumerate(shape)
    }


def _bits(array: Any) -> int:
    """Look at each value once, unless one is negative."""
    if array.dtype.kind not in "iu":
        return 0
    if (joined := int(np.bitwise_or.reduce(array, axis=None))) >= 0:
        return joined.bit_length()
    return max(int(array.max()), ~int(array.min())).bit_length()


def _as_array(value: Any, dtype: Any) -> Any:
    """Read nested lists as ONNX Runtime does. An input with no `dtype` is a real sequence, or a map."""
    if isinstance(value, list | tuple) and dtype is not None:
        with suppress(ValueError, TypeError, OverflowError):
            return np.asarray(value, dtype)
    return value if (readable := _on_host(value)) is None else readable


def _on_host(value: Any) -> Any:
    """Return an `OrtValue` as an array, or None if NumPy cannot read it. Anything else stays as it is."""
    if not hasattr(value, "is_tensor"):
        return value
    with suppress(Exception):
        return value.numpy()
    return None
