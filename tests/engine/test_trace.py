"""One decision that uses every stage, whole: as text, as JSON, and by its ids.

After a change that is meant, `UPDATE_EXPECTED=1 pytest tests/engine/test_trace.py` writes the files again.
"""

import json
import os
from pathlib import Path

import pytest

from engine_support import first_edition
from ortpolicy.engine.plain import to_plain
from ortpolicy.engine.policy import evaluation_of
from support import CPU, gpu, machine, model, npu, policy, variant, write

EXPECTED = Path(__file__).with_name("expected")
RULES = """
    disable: [{id: old-driver, when: {device.name: spared}}, {id: by-kind, when: {device.name: spared}}]
    context: {ring: {values: [Canary, stable], default: stable}, batch: {type: integer, default: 4}}
    backends:
      - {id: elsewhere, when: {device.arch: gfx9}, backend: hip}
      - {id: measured, table: backends.csv}
      - {id: never-reached, backend: eager}
    devices:
      - {id: old-driver, when: {device.type: npu, device.driver: {lt: 2}}, deny: wrong, link: "https://example.com"}
      - {id: doubtful, when: {device.capability: {lt: 7}, device.type: gpu}, deny: old}
      - {id: listed, table: devices.csv, when: {device.type: [gpu, npu]}}
      - {id: by-kind, order: {device.type: [gpu, npu]}}
      - {id: larger, order: {device.memory: highest}}
      - {id: ours, when: {ep.name: amdgpu}, prefer: tested here}
    options:
      - id: first
        when: {ep.primary: true}
        with_providers: [dml, cuda]
        session: {intra_op_num_threads: "${context.batch}", disabled_optimizers: [A], logid: "${device.uuid}"}
        config: {gone: null, ring: "${context.ring}/${device.name}/${device.discrete}/$$"}
        provider_options: {cache_dir: "${cache_dir}/engines", device_id: 7}
        env: {A: true}
        hints: {sizes: [1, "${model.name}"]}
        probe: {timeout: 5}
        compile: true
        cpu_nodes: false
        min_node_share: 0.5
        run_options: {k: true}
      - {id: second, config: {gone: late}, provider_options: {disable_metacommands: true}}
      - {id: idle, when: {ep.name: qnn}, config: {k: v}}
"""


@pytest.fixture
def decision():
    write("backends.csv", "device.arch:prefix,backend,note\ngfx12,hip,\ngfx11,migraphx,twice as fast\n")
    write("devices.csv", "device.name,deny,avoid,prefer\nbroken,it hangs,,\nhot,,it throttles,\n")
    amd = {
        "ep": "AMDGPU",
        "version": "1",
        "plugin": True,
        "library": "/amd.so",
        "options": {"device_id": "0"},
    }
    amd["hardware"] = {"type": "gpu", "vendor_id": 4098}
    host = machine(
        CPU,
        gpu(0, eps=[amd, "Dml"], name="Radeon", arch="gfx1100", memory="24GiB", discrete=True),
        gpu(1, eps=["Dml"], name="twin", memory="8GiB", capability="8"),
        gpu(2, eps=["Dml"], name="twin", capability="8"),
        gpu(3, name="broken", capability="8"),
        gpu(4, name="hot", capability="8"),
        npu(0, driver="1"),
        npu(1, driver="1", name="spared"),
    )
    facts = model(variant("any"), variant("for-qnn", ep="QNNExecutionProvider"))
    return policy(RULES).decide(host, facts, context={"Ring": "canary"}, variant=["any", "for-qnn"])


def check(name, text):
    if os.environ.get("UPDATE_EXPECTED"):
        write(EXPECTED / name, text.encode())
    assert text == (EXPECTED / name).read_text(encoding="utf-8")


def test_the_whole_explanation(decision):
    check("explanation.txt", decision.explain(full=True) + "\n")


def test_the_whole_json(decision):
    data = decision.to_dict()
    assert (data.pop("id"), data.pop("policy_digest")) == (decision.id, decision.policy.digest)
    entries = [
        (key, each) for key, value in data.items() for each in (value if type(value) is list else [value])
    ]
    text = "".join(json.dumps({key: each}, sort_keys=True) + "\n" for key, each in entries)
    check("decision.jsonl", text.replace(json.dumps(f"{Path.cwd()}{os.sep}")[1:-1], "./"))


def test_rules_that_an_earlier_release_stored_give_the_plan_id_that_it_recorded(decision):
    request = to_plain(evaluation_of(decision).request)
    again = first_edition(decision.policy).decide(decision.inventory, decision.model, **request)
    assert again.plan.id == "26f98714693f003d"
