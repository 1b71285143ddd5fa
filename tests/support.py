"""Small builders for rule files, machines and models."""

import hashlib
import json
import subprocess
import sys
import textwrap
from pathlib import Path

import ortpolicy

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"

CPU = {"id": "cpu", "type": "cpu", "vendor": "intel", "eps": ["CPU"]}
HOST = {"name": "edge-7", "os": "linux", "cpus": 8, "ort_version": "1.27.0", "cache_root": "/cache"}


def write(name, content):
    """A file in the test's folder: text (dedented), bytes, or anything else as JSON."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    path.write_bytes(textwrap.dedent(content).lstrip("\n").encode() if isinstance(content, str) else content)
    return path


def policy(rules="", *, default=False):
    """A policy from the text of `site.yaml`, less its first line."""
    head = "version: 1\n" + ("include: [builtin:default]\n" if default else "")
    return ortpolicy.load_policy(write("site.yaml", head + textwrap.dedent(rules).lstrip("\n")))


def gpu(number=0, eps=("CUDA",), **facts):
    return {"id": f"gpu:{number}", "type": "gpu", "vendor": "nvidia", "eps": eps, **facts}


def npu(number=0, eps=("OpenVINO",), **facts):
    return {"id": f"npu:{number}", "type": "npu", "vendor": "intel", "eps": eps, **facts}


def inventory_data(*devices, **host):
    """Each device lists its `eps`: short names, or maps with `ep` and other fields of the entry."""
    entries = []
    for device in devices:
        for ep in device["eps"]:
            entry = {"ep": ep} if isinstance(ep, str) else ep
            vendor = "microsoft" if entry["ep"] in ("CPU", "Dml", "WebGpu") else device.get("vendor")
            entries.append(
                {"vendor": vendor, **entry, "ep": f"{entry['ep']}ExecutionProvider", "device": device["id"]}
            )
    listed = [{key: value for key, value in device.items() if key != "eps"} for device in devices]
    return {"version": 1, "host": HOST | host, "devices": listed, "ep_devices": entries}


def machine(*devices, **host):
    return ortpolicy.load_inventory(write("inventory.json", inventory_data(*devices, **host)))


def variant(name="default", **facts):
    sha256 = hashlib.sha256(name.encode()).hexdigest()
    return {"name": name, "size": "100MiB", "files": [{"path": f"{name}.onnx", "sha256": sha256}], **facts}


def model_data(*variants, **facts):
    return {"version": 1, "name": "m", "variants": list(variants or [variant()]), **facts}


def model(*variants, **facts):
    """A model from a manifest whose files do not exist."""
    return ortpolicy.load_model(write("model.json", model_data(*variants, **facts)))


def onnx_file(name="model.onnx", ops=("Relu",), metadata=None):
    """A real model from `x` to `y`, four floats each. The stand-in EP takes Relu, Neg and Abs."""
    from onnx import TensorProto, helper

    wires = ["x", *(f"t{index}" for index in range(len(ops) - 1)), "y"]
    nodes = [helper.make_node(op, [wires[index]], [wires[index + 1]]) for index, op in enumerate(ops)]
    x, y = (helper.make_tensor_value_info(wire, TensorProto.FLOAT, [4]) for wire in "xy")
    graph = helper.make_graph(nodes, "chain", [x], [y])
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    helper.set_model_props(proto, metadata or {})
    return write(name, proto.SerializeToString())


def with_plugins(*stand_ins):
    """Rule-file text that loads these stand-ins, and no plugin that happens to be installed."""
    catalog = {
        name: {"plugin": {"search": []}} for name in ("OpenVINOExecutionProvider", "WebGpuExecutionProvider")
    }
    if sys.platform == "win32":  # The DirectML wheel would offer its EP for every made-up GPU.
        catalog["DmlExecutionProvider"] = {"hardware": []}
    catalog |= {ep.name: {"plugin": {"path": str(ep.path), "search": ["path"]}} for ep in stand_ins}
    return f"catalog: {json.dumps(catalog)}\n"


def cli(*arguments, **options):
    """Run the command in a process of its own."""
    command = [sys.executable, "-m", "ortpolicy", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def schema_errors(kind, data):
    """What the published schema of that kind finds wrong with some data."""
    import jsonschema

    schema = json.loads((ROOT / "schemas" / f"{kind}.schema.json").read_text(encoding="utf-8"))
    return [error.message for error in jsonschema.Draft202012Validator(schema).iter_errors(data)]


def decide_here(*stand_ins, rules="", path=None, **request):
    """A decision for this machine with these stand-ins on it, under some rules and then the default ones."""
    loaded = policy(with_plugins(*stand_ins) + textwrap.dedent(rules), default=True)
    facts = ortpolicy.load_model(path or onnx_file())
    return loaded.decide(ortpolicy.discover(loaded, [facts]), facts, **request)
