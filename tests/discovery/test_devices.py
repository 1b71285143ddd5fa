"""Telling devices apart, and putting their facts together."""

from hardware import FIRST, GIB, SECOND, adapter, addresses, assembled, entry, nvidia
from ortpolicy.discovery.survey import Sighting
from ortpolicy.discovery.vendors import AMD, INTEL, NVIDIA
from ortpolicy.ort.listing import ListedDevice
from support import model, policy


def ids(inventory):
    return [device.id for device in inventory.devices if device.id != "cpu"]


def test_identical_cards_that_nothing_tells_apart_stay_two():
    inventory = assembled(*(entry(ep, AMD, 0x744C) for ep in ("AMDGPU", "AMDGPU", "WebGpu", "WebGpu")))
    assert ids(inventory) == ["gpu:1002-744c", "gpu:1002-744c-2"]
    assert [each.hardware.index for each in inventory.ep_devices[1:]] == [0, 0, 1, 1]


def test_two_discrete_cards_on_windows_stay_two():
    inventory = assembled(adapter(1, Discrete="1"), adapter(0, Discrete="1"), os="windows")
    assert addresses(inventory, "Dml") == {
        "gpu:10de-2684": {"device_id": "0"},
        "gpu:10de-2684-2": {"device_id": "1"},
    }


def test_a_double_without_discrete_is_the_same_card():
    inventory = assembled(adapter(0), adapter(1, Discrete="1"), os="windows")
    assert addresses(inventory, "Dml") == {"gpu:10de-2684": {"device_id": "1"}}


def test_windows_own_list_tells_a_double_from_a_second_card():
    found = [nvidia(FIRST, luid="72"), nvidia(SECOND, luid="70")]
    inventory = assembled(
        *(adapter(number, Discrete="1") for number in range(3)), sightings=found, os="windows"
    )
    assert addresses(inventory, "Dml") == {
        f"gpu:{FIRST}": {"device_id": "2"},
        f"gpu:{SECOND}": {"device_id": "0"},
    }


def test_a_virtual_device_never_takes_a_real_ones_facts():
    real = Sighting("npu", vendor_id=INTEL, product_id=0x643E, pci="0000:00:0b.0", driver="1.0")
    inventory = assembled(entry("OpenVINO", INTEL, 0x643E, "npu", is_virtual="1"), sightings=[real])
    assert [(each.id, each.virtual, each.driver) for each in inventory.devices[1:]] == [
        ("npu:0000:00:0b.0", False, "1.0"),
        ("npu:virtual-8086-643e", True, None),
    ]


def test_an_eps_metadata_fills_what_no_source_gave():
    cuda = {"cuda_device_name": "NVIDIA L4", "cuda_compute_capability": "8.9"}
    arc = {"DEVICE_ARCHITECTURE": "GPU: vendor=0x8086 arch=v20.4.4", "GPU_DEVICE_TOTAL_MEM_SIZE": str(GIB)}
    listing = [
        entry("CUDA", NVIDIA, 1, about=cuda),
        entry("OpenVINO", INTEL, 1, about=arc),
        entry("MIGraphX", AMD, 0xFFFF, about={"arch": "gfx1201:xnack-"}),
    ]
    assert [
        (each.name, each.arch, each.memory, each.discrete) for each in assembled(*listing).devices[1:]
    ] == [
        ("AMD GPU ffff", "gfx1201", None, True),
        ("NVIDIA L4", "sm_89", None, None),
        ("Intel GPU 0001", "v20.4.4", GIB, None),
    ]


def test_under_wsl_an_nvidia_gpu_takes_over_the_adapter_that_stands_for_it():
    rtx = entry("NvTensorRTRTX", 0x1414, 0x8E, options={"device_id": "0"}, pci_bus_id="c5f4:00:00.0")
    other = ListedDevice("gpu", "", 0x1414, 0x8E, {"pci_bus_id": "1a2b:00:00.0"})
    inventory = assembled(
        rtx, hardware=[other, rtx.device], sightings=[nvidia(FIRST)], orders={"cuda": [FIRST]}
    )
    assert ids(inventory) == [f"gpu:{FIRST}", "gpu:1a2b:00:00.0"]
    (provider,) = policy(default=True).decide(inventory, model()).plan.providers
    assert (provider.devices, provider.options["device_id"]) == ((f"gpu:{FIRST}",), "0")
    assert provider.hardware[0].metadata == {"pci_bus_id": "c5f4:00:00.0"}
    assert inventory.obstacles == ()
