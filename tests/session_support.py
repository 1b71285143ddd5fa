"""What the tests of building, probing and guarding sessions share."""

import subprocess
import sys
import textwrap
import time

import numpy as np
import onnx

import standin
from support import write

CPU_EP = "CPUExecutionProvider"
NEVER_WAITS = "options: [{id: g, when: {device.type: gpu}, guard: {compare: 0}}]"
X = np.array([-1, 2, -3, 4], np.float32)


def feed(scale=1):
    return {"x": X * scale}


def answer(session, scale=1):
    return session.run(None, feed(scale))[0].tolist()


def relu(scale=1):
    """The right answer of `support.onnx_file()`."""
    return np.maximum(X * scale, 0).tolist()


def graph(text, name="model.onnx", opsets=""):
    """A model from ONNX's text form, less its header."""
    header = f'<ir_version: 9, opset_import: ["": 17{opsets}]> '
    return write(name, onnx.parser.parse_model(header + text).SerializeToString())


def manifest(**variants):
    """Each variant is a path, or paths by role."""

    def files(given):
        by_role = given if isinstance(given, dict) else {None: given}
        return [{"path": str(path)} | ({"role": role} if role else {}) for role, path in by_role.items()]

    listed = [{"name": name, "files": files(given)} for name, given in variants.items()]
    return write("m.json", {"version": 1, "name": "m", "variants": listed})


def card(bus, **details):
    return standin.gpu(metadata={"pci_bus_id": f"0000:{bus:02x}:00.0"}, **details)


def outcomes(attempts):
    return [(each.plan.ep.removesuffix("ExecutionProvider"), each.outcome) for each in attempts]


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def program(code, **options):
    """Run a program that has imported ortpolicy, and set up no logging."""
    command = [sys.executable, "-c", "import ortpolicy\n" + textwrap.dedent(code)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
