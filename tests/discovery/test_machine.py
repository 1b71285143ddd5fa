"""Discovery of the machine that runs the tests, through real ONNX Runtime."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest

import ortpolicy
from hardware import (
    ROOT,
    addresses,
    assembled,
    catalog,
    entry,
    fake_nvml,
    files,
    nvml_card,
    pci_device,
    without_gpu_settings,
)
from ortpolicy.discovery.assembly import assemble
from ortpolicy.discovery.machine import off_the_bus, probe_accelerators, refusals, survey_machine
from ortpolicy.discovery.survey import Barrier, Sighting, SourceReport
from ortpolicy.discovery.vendors import AMD, NVIDIA
from ortpolicy.engine.facts import FACTS, FAMILIES
from ortpolicy.engine.inventory import targets_of
from ortpolicy.engine.policy import ruleset_of
from ortpolicy.ort.listing import listed, listed_hardware
from support import model, policy, with_plugins, write

linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads `/proc`")


def discover(*stand_ins, models=()):
    return ortpolicy.discover(policy(with_plugins(*stand_ins)), models=models)


def test_this_machine_has_a_described_cpu_with_the_cpu_ep():
    import onnxruntime

    inventory = discover()
    assert inventory.host.ort_version == onnxruntime.__version__
    assert inventory.host.ort_package.startswith("onnxruntime")
    assert inventory.host.cache_root == os.environ["ORTPOLICY_CACHE"]
    assert (inventory.devices[0].id, inventory.devices[0].memory) == ("cpu", inventory.host.memory)
    assert all(device.name and device.vendor and device.virtual is not None for device in inventory.devices)
    assert ("CPUExecutionProvider", "cpu", False) in [
        (e.ep, e.device, e.plugin) for e in inventory.ep_devices
    ]


def test_an_inventory_is_the_same_again_and_after_saving():
    inventory = discover()
    assert discover() == inventory
    assert ortpolicy.load_inventory(write("saved.json", inventory.to_dict())).to_dict() == inventory.to_dict()


@linux
def test_a_second_start_imports_no_heavy_library():
    program = (
        "import json, sys, ortpolicy; found = ortpolicy.discover();"
        "print(json.dumps([[each.vendor for each in found.devices[1:]], list(sys.modules)]))"
    )
    for _ in range(2):
        vendors, modules = json.loads(subprocess.check_output([sys.executable, "-c", program]))
    assert {"archspec", "psutil", "pydantic"}.isdisjoint(modules)
    assert ("pynvml" in modules) == ("nvidia" in vendors)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems run other sources")
def test_a_source_that_fails_is_a_problem_and_hides_no_other():
    pci_device("0000:03:00.0", AMD, 0x744C, "amdgpu")
    files("", {"sys/class/kfd/kfd/topology/nodes": "not a folder", "opt/rocm/.info/version": "7.2.1-66"})
    probe_accelerators(ROOT, ROOT, Sighting("cpu"), [], report := SourceReport())
    assert [each.pci for each in report.sightings] == ["0000:03:00.0"]
    assert report.libraries == {"rocm": "7.2.1"}
    assert [problem.partition(":")[0] for problem in report.problems] == ["cannot read AMD's driver"]


@linux
@pytest.mark.parametrize("cache", [None, "/proc/no/such/folder"], ids=["no home", "nothing writable"])
def test_it_works_where_nothing_can_be_stored(monkeypatch, cache):
    import pwd

    usual = discover()
    for name in ("HOME", "XDG_CACHE_HOME", "ORTPOLICY_CACHE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    if cache:
        monkeypatch.setenv("ORTPOLICY_CACHE", cache)
    assert discover() == replace(usual, host=replace(usual.host, cache_root=cache))


@pytest.mark.parametrize(("ep", "vendor"), [("VSINPU", "verisilicon"), ("Rknpu", "rockchip")])
def test_an_npu_on_no_bus_is_found_by_its_device_file(ep, vendor):
    def inventory():
        return assembled(
            sightings=list(off_the_bus(ROOT, catalog(), [f"{ep}ExecutionProvider"])), providers=[ep]
        )

    assert addresses(inventory(), ep) == {}
    files("dev", {"galcore": ""})
    assert policy(default=True).decide(inventory(), model()).plan.device == f"npu:{vendor}"


@pytest.mark.isolated
def test_a_plugin_is_asked_why_it_does_not_list_a_device(stand_in):
    if not listed_hardware():
        pytest.skip("this ONNX Runtime cannot ask")
    silent, telling = stand_in(name="Silent"), stand_in(lacks="no libacme.so")
    plugins = [
        replace(status, stage="registered") for status in discover(silent, telling).plugins if status.library
    ]
    this_cpu = next(each for each in listed_hardware() if each.type == "cpu")
    assert list(refusals(plugins, listed(), [this_cpu])) == [
        (telling.name, this_cpu, Barrier("library", "the EP says that it lacks a library (no libacme.so)"))
    ]


@linux
def test_discovery_produces_every_fact_about_hosts_eps_and_devices(monkeypatch):
    without_gpu_settings(monkeypatch)
    monkeypatch.setenv("ORTPOLICY_LABELS", "ring=canary")
    fake_nvml(monkeypatch, nvml_card(1))
    pci_device("0000:c1:00.0", NVIDIA, 0x2684, "nvidia")
    files("sys/devices/system/cpu/cpu0/topology", {"thread_siblings_list": "0"})
    survey = survey_machine(ruleset_of(policy(with_plugins())).catalog, ROOT.absolute())
    plugin = entry("CUDA", NVIDIA, 0x2684, about={"version": "1.0"}, pci_bus_id="0000:c1:00.0")
    inventory = assemble(replace(survey, listing=[*survey.listing, plugin]), catalog())
    (target,) = (
        each for each in targets_of(inventory) if each.device.id == "gpu:0000:c1:00.0" and each.ep == "cuda"
    )
    declared = [name for name in (*FACTS, *FAMILIES) if name.startswith(("host.", "ep.", "device."))]
    produced = {*target.facts, *(name.rpartition(".")[0] + "." for name in target.facts)}
    assert [name for name in declared if name not in produced] == []
