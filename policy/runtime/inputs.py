"""Made-up inputs for a session, from its signature."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "str"}


class InputsError(Exception):
    """An input is of a type that cannot be made up."""


def made_up_inputs(session: Any, dimensions: Mapping[str, int]) -> dict[str, Any]:
    """The same on every call. A free dimension is 1 unless `dimensions` names it."""
    import numpy as np

    random, inputs = np.random.default_rng(0), {}
    for wire in session.get_inputs():
        element = wire.type.removeprefix("tensor(").removesuffix(")")
        try:
            dtype = np.dtype(_NUMPY_NAMES.get(element, element))
        except (TypeError, ValueError, SyntaxError):
            raise InputsError(f"no input can be made up for `{wire.name}`, a {wire.type}") from None
        shape = [size if isinstance(size, int) else dimensions.get(size, 1) for size in wire.shape]
        # Whole numbers are indices, masks and lengths, and 1 is valid as nearly all of them.
        inputs[wire.name] = (random.random(shape) if dtype.kind == "f" else np.ones(shape)).astype(dtype)
    return inputs
