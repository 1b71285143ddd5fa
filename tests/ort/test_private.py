"""An ONNX Runtime that has renamed something private is refused whole."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from support import onnx_file, write

pytestmark = [pytest.mark.unix, pytest.mark.each_ort]

PROGRAM = """
    import onnxruntime, ortpolicy
    before = dict(vars(onnxruntime.SessionOptions)), onnxruntime.get_ep_devices
    for start in (ortpolicy.install, lambda: ortpolicy.create_session("model.onnx")):
        try:
            start()
        except ortpolicy.InputError as error:
            print(error)
    print(before == (dict(vars(onnxruntime.SessionOptions)), onnxruntime.get_ep_devices))
    print(onnxruntime.InferenceSession("model.onnx").get_providers())
"""


@pytest.mark.parametrize("name", ["_sess", "_reset_session"])
def test_a_missing_name_is_an_error_that_leaves_onnx_runtime_as_it_was(name):
    package = Path(find_spec("onnxruntime").origin).parent
    wrapper = package / "capi/onnxruntime_inference_collection.py"
    write(f"other/onnxruntime/capi/{wrapper.name}", re.sub(rf"\b{name}\b", "_renamed", wrapper.read_text()))
    for path in [*package.iterdir(), *wrapper.parent.iterdir()]:
        if path.name not in ("capi", "__pycache__", wrapper.name):
            Path("other", path.relative_to(package.parent)).symlink_to(path)
    onnx_file()
    command = [sys.executable, write("app.py", PROGRAM)]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": "other"}, text=True)
    assert output.count(f"which has no `{name}`") == 2
    assert output.endswith("True\n['CPUExecutionProvider']\n")
