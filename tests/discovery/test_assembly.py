"""Whole machines give sensible inventories, and `builtin:default` decides sensibly on them."""

import json
import random
from dataclasses import replace

import pytest

import ortpolicy
from hardware import (
    GIB,
    ROOT,
    adapter,
    addresses,
    assembled,
    catalog,
    entry,
    pci_device,
    radeon,
    without_gpu_settings,
)
from ortpolicy.discovery import amd, apple, pci
from ortpolicy.discovery.assembly import assemble
from ortpolicy.discovery.survey import Sighting, SourceReport, Survey
from ortpolicy.discovery.vendors import AMD, INTEL, NVIDIA
from ortpolicy.engine.inventory import Host
from ortpolicy.ort.listing import Listed, ListedDevice
from support import model, variant, write

pytestmark = pytest.mark.unix


@pytest.fixture(autouse=True)
def _no_gpu_settings(monkeypatch):
    without_gpu_settings(monkeypatch)


def gaming_laptop():
    """Windows lists the integrated GPU a second time, for a virtual display."""
    integrated = {"Discrete": "0", "DxgiVideoMemory": "128 MB"}
    return {"os": "windows"}, [
        adapter(0, INTEL, 0x46A6, **integrated),
        adapter(1, NVIDIA, 0x2860, Discrete="1", DxgiVideoMemory="7948 MB"),
        adapter(2, INTEL, 0x46A6, **integrated),
    ]


def ultrabook():
    devices = [
        (0, "cpu", {}),
        (0x7D55, "gpu", {"LUID": "5", "Discrete": "0"}),
        (0x7D1D, "npu", {"LUID": "6"}),
    ]
    plugin = [entry("OpenVINO", INTEL, id, type, **metadata) for id, type, metadata in devices]
    grouped = [replace(each, ep=f"{each.ep}.AUTO") for each in plugin]
    return {"os": "windows"}, [*plugin, *grouped, replace(plugin[1], ep="DmlExecutionProvider")]


def arm_laptop():
    return {"os": "windows"}, [entry("QNN", 0x4D4F4351, id, type) for id, type in ((1, "gpu"), (2, "npu"))]


def ryzen_ai_desktop():
    return {"os": "windows"}, [adapter(0, AMD, 0x1586, Discrete="0"), entry("VitisAI", 0x1022, 0x17F0, "npu")]


def mac():
    found = apple.sightings(Sighting("cpu", name="Apple M3", arch="m3"), 24 * GIB, "15.4")
    return {"os": "macos", "sightings": found}, [entry("CoreML", 0x106B, 0, type) for type in ("gpu", "npu")]


def radeon_workstation():
    radeon(1, 0x0C, mem_info_vram_total=24 * GIB)
    radeon(2, 0x7A, 0x164E, 100306, 16 * GIB, mem_info_vram_total=GIB // 2, mem_info_gtt_total=16 * GIB)
    cards = (0x744C, "0000:0c:00.0"), (0x164E, "0000:7a:00.0")
    return {"report": from_sysfs()}, [entry("WebGpu", AMD, id, pci_bus_id=address) for id, address in cards]


def instinct_server():
    for node, bus in enumerate((0x85, 0x25, 0xC5, 0x45), 2):
        radeon(node, bus, 0x740F, 90010, 64 * GIB)
    pci_device("0000:02:00.0", 0x1A03, 0x2000, "ast")
    return {"report": from_sysfs(), "providers": ["MIGraphX"]}, []


# The number of devices; then the EP and the device for `performance`, and for `efficiency`.
MACHINES = {
    gaming_laptop: (3, "Dml gpu:10de-2860", "Dml gpu:8086-46a6"),
    ultrabook: (3, "OpenVINO gpu:8086-7d55", "OpenVINO npu:8086-7d1d"),
    arm_laptop: (3, "QNN gpu:4d4f4351-0001", "QNN npu:4d4f4351-0002"),
    ryzen_ai_desktop: (3, "Dml gpu:1002-1586", "VitisAI npu:1022-17f0"),
    mac: (3, "CPU cpu", "CPU cpu"),
    radeon_workstation: (3, "WebGpu gpu:0000:0c:00.0", "WebGpu gpu:0000:7a:00.0"),
    instinct_server: (6, "MIGraphX gpu:0000:25:00.0", "MIGraphX gpu:0000:25:00.0"),
}


def from_sysfs():
    pci.probe(ROOT.absolute(), report := SourceReport())
    amd.probe(ROOT.absolute(), ROOT, report)
    return report


def inventory_of(machine):
    details, listing = machine()
    return assembled(*listing, **details)


def winner(inventory, *variants, **request):
    plan = ortpolicy.load_policy().decide(inventory, model(*variants), **request).plan
    return f"{plan.ep.removesuffix('ExecutionProvider')} {plan.device}"


@pytest.mark.parametrize("machine", MACHINES)
def test_the_default_policy_decides_sensibly(machine):
    inventory = inventory_of(machine)
    winners = [winner(inventory, context={"goal": goal}) for goal in ("performance", "efficiency")]
    assert (len(inventory.devices), *winners) == MACHINES[machine]
    assert all(device.name and device.vendor.isalpha() for device in inventory.devices)
    assert not [entry for entry in inventory.ep_devices if entry.ep.endswith(".AUTO")]
    assert (inventory.problems, inventory.obstacles) == ((), ())


@pytest.mark.parametrize("machine", MACHINES)
def test_the_order_of_the_listing_never_shows_and_saving_loses_nothing(machine):
    (details, listing), shuffler = machine(), random.Random(3)
    saved = assembled(*listing, **details).to_dict()
    for _ in range(5):
        shuffler.shuffle(listing)
        assert json.dumps(assembled(*listing, **details).to_dict()) == json.dumps(saved)
    assert ortpolicy.load_inventory(write("saved.json", saved)).to_dict() == saved


def test_a_gpu_that_windows_lists_twice_is_one_and_is_not_judged_by_its_dedicated_memory():
    inventory = inventory_of(gaming_laptop)
    assert addresses(inventory, "Dml") == {
        "gpu:10de-2860": {"device_id": "1"},
        "gpu:8086-46a6": {"device_id": "0"},
    }
    assert winner(inventory, variant(size="9GiB")) == "Dml gpu:8086-46a6"


def test_four_workers_get_four_gpus_by_their_hip_ordinals():
    inventory = inventory_of(instinct_server)
    plans = [ortpolicy.load_policy().decide(inventory, model(), worker=n, workers=4).plan for n in range(4)]
    ordinals = {plan.device[9:11]: plan.providers[0].options["device_id"] for plan in plans}
    assert ordinals == {"85": "0", "25": "1", "c5": "2", "45": "3"}


def test_webgpu_is_swayed_towards_the_chosen_gpu_and_gets_a_warning():
    efficient = {"goal": "efficiency"}
    decision = ortpolicy.load_policy().decide(inventory_of(radeon_workstation), model(), context=efficient)
    assert decision.plan.providers[0].options["powerPreference"] == "low-power"
    assert "WebGpu picks its own device, and may not run on gpu:0000:7a:00.0" in decision.warnings


def test_listings_from_the_field_give_an_ep_to_every_device(shared):
    def listed(ep_name, ep_vendor, ep_metadata, ep_options, device):
        ids = device["vendor_id"], device["device_id"]
        hardware = ListedDevice(device["type"].lower(), device["vendor"], *ids, device["metadata"])
        return Listed(ep_name, hardware, ep_vendor, ep_metadata, ep_options)

    for machine in json.loads((shared / "data/machines.json").read_bytes()):
        listing = [listed(**each) for each in machine["ep_devices"]]
        inventory = assemble(Survey(Host(machine["name"], machine["os"]), listing), catalog())
        assert (inventory.problems, inventory.unclaimed) == ((), ()), machine["name"]
        assert winner(inventory).endswith("cpu") == (len(inventory.devices) == 1), machine["name"]
