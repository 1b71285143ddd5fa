"""Running small programs with and without `ortpolicy run`."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from audit_support import records
from support import cli, policy, with_plugins, write

CPU_EP = "CPUExecutionProvider"
SITE = "--policy", "site.yaml"
PRELUDE = f"""\
import json, numpy as np, onnxruntime as ort
CPU, X = {CPU_EP!r}, {{"x": np.float32([-1, 2, -3, 4])}}
def say(*values): print(json.dumps(values), flush=True)
"""


def site(*stand_ins, rules=""):
    """`site.yaml`: these stand-ins and no other plugin, these rules, then the default ones."""
    return policy(with_plugins(*stand_ins) + textwrap.dedent(rules), default=True)


def adder(name="adder.onnx", **saving):
    """y = x + w, where w is all ones."""
    x, y = (helper.make_tensor_value_info(wire, TensorProto.FLOAT, ["n"]) for wire in "xy")
    weights = numpy_helper.from_array(np.ones(4, np.float32), "w")
    graph = helper.make_graph([helper.make_node("Add", ["x", "w"], ["y"])], "adder", [x], [y], [weights])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    Path(name).parent.mkdir(exist_ok=True)
    onnx.save(model, name, **saving)
    return Path(name)


def external(name):
    return adder(name, save_as_external_data=True, location="weights.bin", size_threshold=0)


def app(code):
    return write("app.py", PRELUDE + textwrap.dedent(code))


def governed(script, *flags, **options):
    """Run a script under `site.yaml`, with the audit folder `audit`."""
    return cli("run", *SITE, "--audit", "audit", *flags, "--", sys.executable, script, **options)


def plain(script, **options):
    return subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=600, **options)


def said(result):
    """What a program that succeeded passed to `say`, call by call."""
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines() if line.startswith("[")]


def applied(folder="audit"):
    return [record for record in records(Path(folder)) if record["event"] == "applied"]


def caller(record):
    return record["request"]["caller"]
