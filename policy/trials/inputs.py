"""A session's inputs are made up from its signature, or held against it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..engine.kinds import show_size
from ..ort.session import PlanError

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

MAX_BYTES = 4 * 2**30

_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "str"}
_TOKENS = re.compile(r"(input|token)_?(word_)?ids|tokens$", re.IGNORECASE)
_POSITIONS = re.compile(r"position_?ids", re.IGNORECASE)


class BadFeedError(PlanError):
    """The inputs are to blame, not the plan."""

    def __init__(self, message: str, help: str | None = None) -> None:
        super().__init__(message)
        self.help = help


def made_up_inputs(
    session: InferenceSession,
    dimensions: Mapping[str, int],
    vocabulary: int | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
) -> dict[str, Any]:
    """Make up the same inputs each time. A free dimension is 1, unless `dimensions` or `shapes` has it.

    With a `vocabulary`, token ids are random below it and positions count up.
    """
    import numpy as np

    random, inputs, size = np.random.default_rng(0), {}, 0
    for wire in session.get_inputs():
        if (dtype := dtype_of(wire)) is None:
            raise BadFeedError(f"no input can be made up for `{wire.name}`, a {wire.type}")
        shape = [each if isinstance(each, int) else dimensions.get(each, 1) for each in wire.shape]
        shape = list((shapes or {}).get(wire.name, shape))
        if (size := size + math.prod(shape) * dtype.itemsize) > MAX_BYTES:
            raise BadFeedError(f"made-up inputs would pass the limit of {show_size(MAX_BYTES)}")
        values: Any
        if dtype.kind == "f":
            values = np.asarray(random.random(shape))
        elif vocabulary and dtype.kind in "iu" and _TOKENS.search(wire.name):
            values = random.integers(1, vocabulary, shape)
        elif vocabulary and dtype.kind in "iu" and shape and _POSITIONS.search(wire.name):
            values = np.zeros(shape) + np.arange(shape[-1])
        else:  # Whole numbers are indices, masks and lengths, and 1 is valid as nearly all of them.
            values = np.ones(shape)
        inputs[wire.name] = values.astype(dtype)
    return inputs


def fitted(session: InferenceSession, arrays: Mapping[str, Any], *, convert: bool) -> dict[str, Any]:
    """Return the arrays that the session takes. `convert` lets it have another width, as in fp16."""
    inputs = {}
    for wire in session.get_inputs():
        if wire.name in arrays:
            _check_shape(wire, arrays[wire.name].shape)
            inputs[wire.name] = _typed(wire, arrays[wire.name], convert)
        elif not wire.type.startswith("optional("):
            raise BadFeedError(
                f"there is no array for the input `{wire.name}`, {_shown(wire.shape)} {wire.type}"
            )
    return inputs


def breaks_signature(inputs: Iterable[Any], feed: Mapping[str, Any]) -> bool:
    """Tell whether an array of numbers has a type or a shape that the model declares it does not take."""
    import numpy as np

    try:
        for wire in inputs:
            if isinstance(array := feed.get(wire.name), np.ndarray) and array.dtype.kind in "biuf":
                _check_shape(wire, array.shape)
                _typed(wire, array, convert=False)
    except BadFeedError:
        return True
    return False


def _check_shape(wire: Any, shape: tuple[int, ...]) -> None:
    if not wire.shape:  # ONNX Runtime reports an unknown rank as it does a scalar.
        return
    if len(shape) != len(wire.shape) or any(
        isinstance(wanted, int) and wanted != size for wanted, size in zip(wire.shape, shape, strict=True)
    ):
        raise BadFeedError(
            f"`{wire.name}` has the shape {_shown(shape)}, and the model takes {_shown(wire.shape)}"
        )


def _typed(wire: Any, array: Any, convert: bool) -> Any:
    if (dtype := dtype_of(wire)) is None:
        return array
    if array.dtype.kind != dtype.kind or not (convert or dtype.itemsize in (0, array.dtype.itemsize)):
        message = f"`{wire.name}` is {array.dtype.name}, and the model takes {dtype.name}"
        raise BadFeedError(message, f'save it with `.astype("{dtype.name}")`')
    return array.astype(dtype, order="C", copy=False)  # This also gives it this machine's byte order.


def dtype_of(wire: Any) -> Any:
    """Return the NumPy type of an input, or None if it has none, as a sequence or a map."""
    import numpy as np

    element = wire.type.removeprefix("optional(").removeprefix("tensor(").rstrip(")")
    try:
        return np.dtype(_NUMPY_NAMES.get(element, element))
    except (TypeError, ValueError, SyntaxError):
        return None


def _shown(shape: Any) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"
