"""Linux's PCI bus, on small file trees."""

import pytest

from hardware import addresses, device, files, kfd_node, pci_device, probed, radeon, without_gpu_settings
from ortpolicy.discovery.vendors import INTEL, NVIDIA
from support import model, policy

pytestmark = pytest.mark.unix


@pytest.fixture(autouse=True)
def _no_gpu_settings(monkeypatch):
    without_gpu_settings(monkeypatch)


def test_npus_are_found_with_or_without_a_driver():
    pci_device("0000:00:0b.0", INTEL, 0xFFFF, "intel_vpu", kind=0x120000, node="accel/accel0")
    pci_device("0000:c4:00.1", 0x1022, 0x17F0, None, kind=0x118000)
    pci_device("0000:00:04.0", INTEL, 0x7D03, "proc_thermal", kind=0x118000)
    pci_device("0000:00:1f.3", INTEL, 0x7E28, "snd_hda_intel", kind=0x040300)
    files("sys/module/intel_vpu", {"version": "1.0.0"})
    inventory = probed("OpenVINO", "VitisAI")
    assert [(npu.id, npu.vendor, npu.driver) for npu in inventory.devices[1:]] == [
        ("npu:0000:00:0b.0", "intel", "1.0.0"),
        ("npu:0000:c4:00.1", "amd", None),
    ]
    assert [(idle.device, idle.reason) for idle in inventory.unclaimed] == [
        ("npu:0000:c4:00.1", "no driver is bound to it")
    ]


def test_a_name_is_looked_up_under_its_own_vendor():
    ids = "#\n10de  NVIDIA\n\t2684  AD102\n8086  Intel\n#\n\t0001  A\n\t\t1028 56a0  B\n\t56a0  Arc A770"
    files("usr/share/misc", {"pci.ids": ids})
    pci_device("0000:03:00.0", INTEL, 0x56A0, "i915")
    pci_device("0000:04:00.0", NVIDIA, 0x56A0, "vfio-pci")
    inventory = probed()
    assert [gpu.name for gpu in inventory.devices[1:]] == ["Arc A770", "NVIDIA GPU 56a0"]
    assert device(inventory, "gpu:0000:03:00.0").discrete is True
    assert inventory.unclaimed[1].reason == "it is set aside for a virtual machine"


def test_an_incomplete_entry_is_a_problem_and_hides_nothing_else():
    files("sys/bus/pci/devices/0000:01:00.0", {"class": "0x030000"})
    kfd_node(1, simd_count=4)
    radeon(2, 3)
    inventory = probed("MIGraphX")
    assert addresses(inventory, "MIGraphX") == {"gpu:0000:03:00.0": {}}
    assert inventory.problems == (
        "KFD node 1 gives no PCI address, so HIP's order is unknown",
        "PCI device 0000:01:00.0 is left out: sysfs does not give its ids",
    )


def test_huaweis_ascend_is_an_npu_for_cann_and_its_other_chips_are_not():
    pci_device("0000:81:00.0", 0x19E5, 0xD802, "devdrv_device_driver", kind=0x120000)
    pci_device("0000:05:00.0", 0x19E5, 0x1711, "hibmc-drm")
    pci_device("0000:75:00.0", 0x19E5, 0xA250, "hisi_zip", kind=0x120000)
    plan = policy(default=True).decide(probed("CANN"), model(), ep="cann").plan
    assert (plan.ep, plan.device) == ("CANNExecutionProvider", "npu:0000:81:00.0")
