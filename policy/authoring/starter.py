"""`ortpolicy init` writes a first policy, with this machine's inventory and tests that pass."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from ..engine.catalog import CPU_EP
from ..engine.errors import bad_input
from ..engine.inventory import Device, EpDevice, Host, Inventory
from ..engine.kinds import short_ep
from ..engine.model import Model, ModelFile, Variant
from ..engine.plan import Plan
from ..engine.policy import Policy
from ..language.loader import parse_policy
from ..language.sources import packaged
from ..storage.files import writing

STARTER = Path(__file__).with_name("starter.yaml")

CPU_ONLY = Inventory(Host(name="example"), (Device("cpu", "cpu"),), (EpDevice(CPU_EP, "cpu", "microsoft"),))
"""A made-up host stands in for the machine where it cannot be listed."""

_FILE = ModelFile("example.onnx", sha256=hashlib.sha256(b"example").hexdigest())
_MODEL = Model("example", (Variant("default", (_FILE,), precision="fp32", size=100 * 2**20),))

_MANIFEST = f"""\
# A made-up model. With its hash declared, its file need not exist.
# Save one of yours with `ortpolicy model model.onnx --json > models/NAME.json`.
version: 1
kind: model
name: {_MODEL.name}
variants:
  - name: default
    precision: fp32
    size: 100MiB
    files:
      - path: {_FILE.path}
        sha256: {_FILE.sha256}
"""

_TESTS = """\
# yaml-language-server: $schema=schemas/test.schema.json
#
# What site.yaml must do. Add a machine with `ortpolicy devices --json > inventories/NAME.json`.
version: 1
kind: test
policy: site.yaml

cases:
  - name: the first machine keeps its EP and device
    inventory: {inventory}
    model: models/example.yaml
    expect: {expect}

  - name: a machine with its accelerators off runs on the CPU
    inventory:
      host: {{labels: {{accelerators: "off"}}}}
      devices: [{{id: cpu, type: cpu}}, {{id: "gpu:0", type: gpu}}]
      ep_devices: [{{ep: CPUExecutionProvider, device: cpu}}, {{ep: CUDAExecutionProvider, device: "gpu:0"}}]
    model: models/example.yaml
    expect:
      ep: cpu
      denied: {{rule: accelerators-off, device: gpu}}
"""


def starter_policy() -> Policy:
    return Policy(parse_policy([str(STARTER)], honour_trust=False).ruleset)


def starter_files(policy: Policy, inventory: Inventory) -> dict[str, bytes]:
    """Return the files by name. The schemas are among them, so that an editor needs no network."""
    host = "-".join(re.findall(r"[A-Za-z0-9_]+", inventory.host.name or ""))[:100]
    saved = f"inventories/{host or 'host'}.json"
    expect = _expectation(policy.decide(inventory, _MODEL).plan)
    schemas = (packaged("schemas") / f"{kind}.schema.json" for kind in ("policy", "test"))
    return {
        "site.yaml": STARTER.read_text(encoding="utf-8").encode(),
        "site.test.yaml": _TESTS.format(inventory=saved, expect=expect).encode(),
        saved: json.dumps(inventory.to_dict(), indent=2).encode() + b"\n",
        "models/example.yaml": _MANIFEST.encode(),
        **{f"schemas/{schema.name}": schema.read_bytes() for schema in schemas},
    }


def _expectation(plan: Plan | None) -> str:
    if plan is None:
        return "{eligible: false}"
    return f"{{ep: {json.dumps(short_ep(plan.ep))}, device: {json.dumps(plan.device)}}}"


def create(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write all of these files or none of them, and replace nothing."""
    if taken := next(filter(os.path.lexists, (folder / name for name in files)), None):
        message = f"`{taken}` exists already, so nothing was written"
        raise bad_input(message, "name another folder: `ortpolicy init FOLDER`")
    with ExitStack() as undo:
        for name, data in files.items():
            with writing(folder / name):
                _write(folder / name, data, undo)
        undo.pop_all()


def _write(path: Path, data: bytes, undo: ExitStack) -> None:
    for parent in reversed(path.parents):
        if not parent.exists():
            parent.mkdir()
            undo.callback(_remove, parent)
    with path.open("xb") as file:
        undo.callback(_remove, path)
        file.write(data)


def _remove(path: Path) -> None:
    with suppress(OSError):  # Someone else has put a file into the folder.
        path.rmdir() if path.is_dir() else path.unlink()
