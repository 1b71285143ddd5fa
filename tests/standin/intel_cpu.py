"""Lets the real OpenVINO plugin run on a CPU that is not Intel's.

The plugin lists only devices with Intel's vendor id, though OpenVINO runs on any x86-64 CPU. So that
tests and benchmarks do the same on every machine, that one id is faked, for the plugin alone.
"""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

_MODULE = "onnxruntime_ep_openvino"
_LIBRARY = "libonnxruntime_providers_openvino_plugin.so"


def needed() -> bool:
    return sys.platform == "linux" and "GenuineIntel" not in Path("/proc/cpuinfo").read_text()


def install(folder: Path) -> None:
    """Where it is needed, shadow the plugin's module from `folder`, in this process and its children."""
    spec = find_spec(_MODULE)
    if spec is None or not needed() or Path(spec.origin).with_name("shadow").exists():
        return
    package = folder / _MODULE
    package.mkdir(parents=True)
    real = f"-DREAL_PLUGIN={json.dumps(str(Path(spec.origin).with_name(_LIBRARY)))}"
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-shared", "-fPIC", real, "-o", package / _LIBRARY, source, "-ldl"], check=True)
    (package / "__init__.py").write_text(f"def get_library_path():\n    return {str(package / _LIBRARY)!r}\n")
    (package / "shadow").touch()
    sys.path.insert(0, str(folder))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
