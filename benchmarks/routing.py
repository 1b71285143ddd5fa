"""This module makes up a routing table, and requests against it that never repeat."""

import hashlib
import json
import random
from typing import NamedTuple

import ortpolicy
from ortpolicy.engine.model import amd_route_key

ARCHES = ["gfx1100", "gfx1101", "gfx1150", "gfx1151", "gfx1170", "gfx1200", "gfx1201"]
AMD_ROWS = 4333

POLICY = """
version: 1
include: [builtin:amdgpu-routing]
backends:
  - id: measured
    when: {ep.name: amdgpu, context.framework: {not: webnn}}
    table: table.csv
"""


class Request(NamedTuple):
    inventory: ortpolicy.Inventory
    model: ortpolicy.Model
    framework: str
    flat: dict  # The other engines get this, with the route key worked out for them.


def sha256(number):
    return hashlib.sha256(b"%d" % number).hexdigest()


def rows(count):
    for number in range(count):
        backend = ("directx", "migraphx", "hip")[number % 3]
        yield ARCHES[number % len(ARCHES)], amd_route_key(sha256(number)[:16]), backend


def write_policies(folder, count):
    """Give the routing rules alone, as the other engines get them, and with all of `builtin:default` too."""
    folder.mkdir()
    with (folder / "table.csv").open("w") as table:
        table.write("device.arch:prefix,model.amd_route_key,backend\n")
        table.writelines(f"{arch},0x{key},{backend}\n" for arch, key, backend in rows(count))
    defaults = [rule.id for rule in ortpolicy.load_policy("builtin:default")._ruleset.rules]
    (folder / "routing.yaml").write_text(f"{POLICY}disable: {defaults}")
    (folder / "whole.yaml").write_text(POLICY)
    return folder / "routing.yaml", folder / "whole.yaml"


def requests(folder, table_rows, count):
    """Each has a model that no other has. Half of them hit a row, anywhere in the table."""
    rng, hosts = random.Random(0), {arch: _host(folder, arch) for arch in ARCHES}
    made = []
    for number in rng.sample(range(2 * table_rows), count):
        arch, framework = ARCHES[number % len(ARCHES)], "webnn" if number % 10 == 0 else "genai"
        files = [{"path": "m.onnx", "sha256": sha256(number)}]
        variant = {"name": "v", "size": "1GiB", "digest": sha256(-number), "files": files}
        model = ortpolicy.load_model(_saved(folder, {"name": "m", "variants": [variant]}))
        flat = {"arch": arch, "key": amd_route_key(sha256(number)[:16]), "framework": framework}
        made.append(Request(hosts[arch], model, framework, flat | {"os": "windows", "family": ""}))
    return made


def _host(folder, arch):
    gpu = {
        "id": "gpu:0",
        "type": "gpu",
        "vendor": "amd",
        "vendor_id": 0x1002,
        "arch": arch,
        "memory": "16GiB",
    }
    entry = {"ep": "AMDGPUExecutionProvider", "device": "gpu:0", "vendor": "amd"}
    document = {"host": {"os": "windows", "cache_root": "C:/cache"}, "devices": [gpu], "ep_devices": [entry]}
    return ortpolicy.load_inventory(_saved(folder, document))


def _saved(folder, document):
    (path := folder / "input.json").write_text(json.dumps({"version": 1, **document}))
    return path
