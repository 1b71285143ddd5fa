"""This module imports ONNX Runtime, which is an extra because its wheels overwrite one another."""

from __future__ import annotations

import re
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from ..engine.errors import bad_input
from ..engine.kinds import Version

OLDEST = "1.24"
_INSTALL = "install one of the extras: `ortpolicy[cpu]`, `[gpu]`, `[directml]`, `[migraphx]` or `[openvino]`"

_CUDA_EPS = ("CUDAExecutionProvider", "TensorrtExecutionProvider")
CUDNN = "cudnn64_9.dll" if sys.platform == "win32" else "libcudnn.so.9"
# Without these the CUDA EP does not load. Without cuDNN it may load, and then fail on a convolution.
_CUDA_LIBRARIES = (
    ("cublasLt64_{}.dll", "cublas64_{}.dll", "cudart64_{}.dll")
    if sys.platform == "win32"
    else ("libcublasLt.so.{}", "libcublas.so.{}", "libcurand.so.10", "libcudart.so.{}")
)


def ort() -> Any:
    """Return the `onnxruntime` module. Raises InputError if it is absent or too old."""
    try:
        import onnxruntime

        installed = onnxruntime.__version__
    except (ImportError, AttributeError) as error:  # An uninstalled wheel may leave an empty package.
        absent = isinstance(error, ModuleNotFoundError) and error.name == "onnxruntime"
        message = "ONNX Runtime is not installed" if absent else f"ONNX Runtime cannot be imported: {error}"
        raise bad_input(message, _INSTALL) from error
    _require_recent(installed)
    return onnxruntime


@cache
def _require_recent(installed: str) -> None:
    if Version(installed) < Version(OLDEST):
        help = f"ortpolicy needs {OLDEST} or later; {_INSTALL}"
        raise bad_input(f"ONNX Runtime {installed} is too old", help)


@cache
def native() -> Any:
    """Return the extension module. Programs patch the package's names, and so do our hooks, but not these."""
    return import_module(f"{ort().__name__}.capi.onnxruntime_pybind11_state")


def require() -> None:
    """Import ONNX Runtime, or raise InputError."""
    ort()


def version() -> str:
    return str(ort().__version__)


def wheel_name() -> str | None:
    return getattr(ort(), "package_name", None) or None


def package_folder() -> Path:
    return Path(ort().__file__).parent


def site_folder() -> Path:
    """Return the folder where pip put ONNX Runtime, and so the packages that it looks for."""
    return package_folder().parent


def wheel_cuda() -> str | None:
    """Return the version of CUDA that the wheel was built for."""
    return getattr(ort(), "cuda_version", None) or None


def preload(ep: str) -> None:
    """Load what an EP of the wheel needs from NVIDIA's pip packages, where the system does not look."""
    # ONNX Runtime would complain on the program's stdout, and names what is missing anyway when it is used.
    if ep in _CUDA_EPS and wheel_cuda() and set(missing_cuda_libraries()) <= {CUDNN}:
        _preload_cuda(cudnn=not missing_cuda_libraries())


@cache
def _preload_cuda(*, cudnn: bool) -> None:
    ort().preload_dlls(cudnn=cudnn)


@cache
def missing_cuda_libraries() -> tuple[str, ...]:
    """List the files that a CUDA wheel needs, and that neither pip's packages nor the system have."""
    if (cuda := wheel_cuda()) is None:
        return ()
    names = [*(name.format(cuda.partition(".")[0]) for name in _CUDA_LIBRARIES), CUDNN]
    return tuple(name for name in names if not is_installed(name))


def is_installed(library: str) -> bool:
    """Say whether NVIDIA's pip packages or the system have a shared library."""
    import ctypes

    if sys.platform == "win32":
        from ctypes.util import find_library

        folders = "nvidia/*/bin", "nvidia/*/bin/*", "torch/lib"
        from_pip = any(any(site_folder().glob(f"{folder}/{library}")) for folder in folders)
        return from_pip or find_library(library) is not None
    try:
        # Loading one of these does not start CUDA.
        return any(site_folder().glob(f"nvidia/*/lib/{library}")) or bool(ctypes.CDLL(library))
    except OSError:
        return False


def brief(error: BaseException) -> str:
    """Cut an error from ONNX Runtime down to one line that has its cause."""
    innermost = re.split(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", str(error))[-1]
    text = " ".join(innermost.split()) or type(error).__name__
    return text if len(text) <= 600 else f"{text[:200]} ... {text[-395:]}"
