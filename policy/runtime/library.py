"""Importing ONNX Runtime, which is an extra: its wheels overwrite one another."""

from __future__ import annotations

import re
from typing import Any

from ..engine.errors import bad_input
from ..engine.kinds import Version

OLDEST = "1.24"
_INSTALL = "install one of the extras: `ortpolicy[cpu]`, `[gpu]`, `[directml]`, `[migraphx]` or `[openvino]`"


def ort() -> Any:
    """The `onnxruntime` module."""
    try:
        import onnxruntime

        version = onnxruntime.__version__
    except (ImportError, AttributeError) as error:  # AttributeError: what is left of an uninstalled wheel
        absent = isinstance(error, ModuleNotFoundError) and error.name == "onnxruntime"
        message = "ONNX Runtime is not installed" if absent else f"ONNX Runtime cannot be imported: {error}"
        raise bad_input(message, _INSTALL) from error
    if Version(version) < Version(OLDEST):
        raise bad_input(
            f"ONNX Runtime {version} is too old", f"ortpolicy needs {OLDEST} or later; {_INSTALL}"
        )
    return onnxruntime


def native() -> Any:
    """The extension module, where some functions live that the package does not export."""
    return ort().capi._pybind_state


def brief(error: BaseException) -> str:
    """One line of an error from ONNX Runtime, whose exceptions derive directly from Exception."""
    innermost = re.split(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", str(error))[-1]
    text = " ".join(innermost.split()) or type(error).__name__
    return text if len(text) <= 600 else f"{text[:200]} ... {text[-395:]}"
