"""`apply --demo` runs a model that is small enough to ship: y = relu(x @ w + b)."""

from __future__ import annotations

from pathlib import Path

from ..engine.errors import Error
from ..ort.library import brief
from ..sessions.applied import Applied

DEMO_MODEL = Path(__file__).with_name("demo.onnx")

_X = [[1.0, 2.0, 3.0, 4.0]]


def run_demo(applied: Applied) -> str:
    """Run the session once, and say what came out."""
    try:
        (y,) = applied.session.run(None, {"x": _X})
    except Exception as error:
        raise Error(f"the session was built, but did not run: {brief(error)}") from error
    return f"ran it: x = {_X[0]}  ->  y = {y[0].tolist()}"
