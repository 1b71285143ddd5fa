"""Every fact that a rule can name is one that the engine produces."""

from dataclasses import fields

import pytest

import ortpolicy
from ortpolicy.engine.facts import FACTS, FAMILIES
from ortpolicy.engine.inventory import Device, Host
from ortpolicy.engine.model import choice_key
from ortpolicy.engine.policy import evaluation_of
from support import CPU, gpu, machine, model, policy, variant

SHA256 = "0123456789abcdef" * 4
HOST = {
    "name": "Edge-7",
    "os": "linux",
    "arch": "x86_64",
    "cpus": 8,
    "cores": 6,
    "cpus_limited": False,
    "memory": 64,
    "cpu_flags": ["AVX2"],
    "ort_version": "1.27",
    "ort_package": "onnxruntime",
    "cache_root": "/cache",
    "libraries": {"k": "1.2"},
    "labels": {"K": "label"},
}
DEVICE = {
    "vendor": "amd",
    "vendor_id": 1,
    "product_id": 2,
    "name": "Radeon",
    "arch": "gfx1100",
    "driver": "3.4",
    "capability": "5.6",
    "discrete": True,
    "virtual": False,
    "memory": 32,
    "free_memory": 16,
    "pci": "0000:03:00.0",
    "uuid": "u",
    "metadata": {"k": "of the device"},
}
VARIANT = {
    "precision": "fp16",
    "ep": "amdgpu",
    "size": 10,
    "memory": 20,
    "opset": 17,
    "ops": ["Relu"],
    "domains": ["ai.onnx"],
    "dynamic": True,
    "compiled": False,
    "no_zero_point": True,
    "digest": "f" * 64,
    "files": [{"path": "m.onnx", "sha256": SHA256, "role": "Encoder"}],
    "metadata": {"k": "of the model"},
}


def facts_with_everything_stated():
    facts = model(
        variant("full", precision="fp32"), variant("half", **VARIANT), arch="llama", model_version="7.8"
    )
    entry = {"ep": "AMDGPU", "version": "9", "plugin": True, "metadata": {"k": "of the ep"}}
    entry |= {"options": {"device_id": "3"}, "choices": {choice_key(facts): 1}}
    caller = {"package": "app", "providers": ["cuda", {"name": "amdgpu", "options": {"device_id": "3"}}]}
    caller["session"] = {"graph_optimization_level": "ORT_ENABLE_ALL"}
    decision = policy().decide(
        machine(gpu(eps=[entry], **DEVICE), **HOST), facts, variant="half", caller=caller
    )
    return evaluation_of(decision).ranked[0].facts


def test_every_fact_is_produced_and_every_one_that_is_produced_is_declared():
    assert set(facts_with_everything_stated()) == {*FACTS, *(start + "k" for start in FAMILIES)}


def test_this_machine_states_every_field():
    assert set(HOST) == {field.name for field in fields(Host)}
    assert {"id", "type", *DEVICE} == {field.name for field in fields(Device)}


def test_each_fact_has_its_own_value():
    shown = {
        name: (FACTS[name].show if name in FACTS else str)(value)
        for name, value in facts_with_everything_stated().items()
    }
    stated = {f"host.{name}": HOST[name] for name in ("os", "arch", "cpus", "ort_version", "ort_package")}
    stated |= {
        f"device.{name}": DEVICE[name] for name in ("vendor", "arch", "driver", "capability", "pci", "uuid")
    }
    expected = {name: str(value) for name, value in stated.items()} | {
        "host.name": "edge-7",
        "host.cpu_flags": "avx2",
        "host.memory": "64 B",
        "host.cpus_per_worker": "8",
        "host.eps": "amdgpu",
        "host.accelerators": "gpu-0001-0002",
        "host.labels.k": "label",
        "ep.name": "amdgpu",
        "ep.vendor": "amd",
        "ep.version": "9",
        "ep.plugin": "true",
        "ep.primary": "true",
        "device.ordinal": "3",
        "device.free_memory": "16 B",
        "device.metadata.k": "of the device",
        "model.variant": "half",
        "model.precision_drop": "1",
        "model.ep": "amdgpu",
        "model.version": "7.8",
        "model.size": "10 B",
        "model.memory": "20 B",
        "model.room": "256 MiB",
        "model.roles": "encoder",
        "model.signature": SHA256[:16],
        "model.digest": "f" * 64,
        "model.present": "false",
        "model.compatibility": "not_applicable",
        "model.ep_choice": "true",
        "model.dynamic": "true",
        "caller.package": "app",
        "caller.rank": "1",
        "backend": "auto",
    }
    assert {name: shown[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("addresses", "ordinals"),
    [
        ([{"device_id": "1"}, {"device_id": "0"}], [1, 0]),
        ([{"device_type": "GPU.1"}, {"device_type": "GPU.0"}], [1, 0]),
        ([{"device_type": "GPU"}], [0]),
        ([{}, {}], [None, None]),
    ],
)
def test_the_ordinal_is_the_eps_own_number_for_the_device(addresses, ordinals):
    host = machine(
        *(gpu(index, eps=[{"ep": "CUDA", "options": each}]) for index, each in enumerate(addresses))
    )
    candidates = evaluation_of(policy().decide(host, model())).candidates
    assert [each.facts.get("device.ordinal") for each in candidates] == ordinals


def known(*devices, variants=(), **request):
    return evaluation_of(policy().decide(machine(*devices), model(*variants), **request)).candidates[-1].facts


@pytest.mark.parametrize(("workers", "limited", "each"), [(1, None, 8), (2, True, 4)])
def test_workers_limit_the_cpus_only_if_there_are_several(workers, limited, each):
    facts = known(CPU, workers=workers)
    assert (facts.get("host.cpus_limited"), facts["host.cpus_per_worker"]) == (limited, each)


def test_only_real_accelerators_count():
    assert known(CPU, gpu(virtual=True))["host.accelerators"] == "none"
    assert known(CPU, gpu())["host.accelerators"] == "gpu-0000-0000"


def test_an_unreadable_value_is_missing_and_hides_no_other():
    facts = known(gpu(driver="n/a", uuid="u"))
    assert ("device.driver" in facts, "backend" in facts, facts["device.uuid"]) == (False, False, "u")


def test_an_unknown_precision_is_no_drop():
    assert known(CPU, variants=[variant("a", precision="fp32"), variant("b")])["model.precision_drop"] == 0


@pytest.mark.parametrize(
    ("when", "words"), [("{context.a: z}", "is never `z`"), ("{context.b: x}", "not declared")]
)
def test_a_context_key_is_a_fact_as_it_was_declared(when, words):
    with pytest.raises(ortpolicy.InputError, match=words):
        policy(f"context: {{a: {{values: [x, y]}}}}\ndevices: [{{id: r, when: {when}, deny: why}}]")
