"""NVIDIA's libraries from pip."""

import subprocess
import sys
from pathlib import Path

import pytest

from ortpolicy.ort import library
from support import onnx_file, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the libraries have Linux's names")

BUILD = """
import sys
from ortpolicy.engine.plan import Plan, PlanFile, Provider
from ortpolicy.building.plans import build

name = "CUDAExecutionProvider"
provider = Provider(name, ("gpu",), {"device_id": "0"}, name)
build(Plan(name, "gpu", "default", None, (provider,), (PlanFile(sys.argv[1], None, None),)))
"""


def test_a_wheel_lacks_the_libraries_of_its_own_cuda_that_pip_has_not_brought(monkeypatch):
    monkeypatch.setattr(library, "site_folder", Path.cwd)
    monkeypatch.setattr(library, "wheel_cuda", lambda: "99.1")
    for name in ("cu99/lib/libcublas.so.99", "cublas/lib/libcublasLt.so.98", "cudnn/lib/libcudnn.so.9"):
        write(f"nvidia/{name}", "")
    write("nvidia/curand/lib/libcurand.so.10", "")
    assert library.missing_cuda_libraries.__wrapped__() == ("libcublasLt.so.99", "libcudart.so.99")


@pytest.mark.slow
def test_the_cuda_ep_loads_from_pips_libraries_and_reaches_the_driver():
    if library.wheel_cuda() is None:
        pytest.skip("it needs `ortpolicy[gpu]`")
    done = subprocess.run([sys.executable, "-c", BUILD, onnx_file()], capture_output=True, text=True)
    reached = "libcuda.so.1: cannot open" in done.stderr or "CUDA failure" in done.stderr
    assert (done.returncode == 0 or reached, done.stdout) == (True, ""), done.stderr
