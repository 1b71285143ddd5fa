"""AMD's GPUs, on small file trees."""

import pytest

from hardware import GIB, ROOT, addresses, files, kfd_node, pci_device, probed, radeon, without_gpu_settings
from ortpolicy.discovery.amd import rocm_version
from ortpolicy.discovery.vendors import AMD
from support import model, policy

pytestmark = pytest.mark.unix


@pytest.fixture(autouse=True)
def _no_gpu_settings(monkeypatch):
    without_gpu_settings(monkeypatch)


def ordinals(inventory):
    """Each GPU's HIP ordinal, by its bus."""
    return {int(id[9:11], 16): int(own["device_id"]) for id, own in addresses(inventory, "MIGraphX").items()}


def test_a_card_and_an_apu():
    files("", {"proc/sys/kernel/osrelease": "6.14.0-27-generic"})
    files(
        "usr/share/libdrm",
        {"amdgpu.ids": "1.0.0\n744C,\tC8,\tRadeon RX 7900 XTX\n744C,\tCC,\tRadeon RX 7900 XT"},
    )
    kfd_node(0, simd_count=0, gfx_target_version=0)
    radeon(1, 3, revision="0xcc", mem_info_vram_total=24 * GIB, mem_info_gtt_total=30 * GIB)
    radeon(2, 0x69, 0x15BF, 110003, memory=30 * GIB, mem_info_vram_total=GIB, mem_info_gtt_total=30 * GIB)
    assert [(gpu.name, gpu.arch, gpu.discrete, gpu.memory, gpu.driver) for gpu in probed().devices[1:]] == [
        ("Radeon RX 7900 XT", "gfx1100", True, 24 * GIB, "6.14.0-27-generic"),
        ("AMD GPU 15bf", "gfx1103", False, 31 * GIB, "6.14.0-27-generic"),
    ]


@pytest.mark.parametrize(("version", "arch"), [(90010, "gfx90a"), (90402, "gfx942"), (110501, "gfx1151")])
def test_the_architecture_comes_from_kfd(version, arch):
    radeon(1, 3, 0xFFFF, version)
    assert probed().devices[1].arch == arch


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {0x63: 0, 0x43: 1, 0x03: 2}),
        ({"HIP_VISIBLE_DEVICES": "2,0"}, {0x03: 0, 0x63: 1}),
        ({"CUDA_VISIBLE_DEVICES": "1"}, {0x43: 0}),
        ({"CUDA_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "2"}, {0x03: 0}),
        ({"ROCR_VISIBLE_DEVICES": "2,1", "HIP_VISIBLE_DEVICES": "1"}, {0x43: 0}),
        ({"ROCR_VISIBLE_DEVICES": "GPU-4300000000000000,0"}, {0x43: 0, 0x63: 1}),
        ({"HIP_VISIBLE_DEVICES": "1,7,0"}, {0x43: 0}),
        ({"HIP_VISIBLE_DEVICES": ""}, {}),
    ],
)
def test_hip_counts_in_kfds_order_after_its_variables(monkeypatch, settings, expected):
    for node, bus in ((2, 0x63), (9, 0x43), (10, 0x03)):
        radeon(node, bus)
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    assert ordinals(probed("MIGraphX")) == expected


def test_a_container_counts_only_the_gpus_that_it_was_given():
    radeon(1, 3)
    radeon(2, 4)
    (ROOT / "dev/dri/renderD128").unlink()
    inventory = probed("MIGraphX")
    assert ordinals(inventory) == {4: 0}
    (idle,) = inventory.unclaimed
    assert (idle.reason.partition(":")[0], idle.packages) == ("there is no `/dev/dri/renderD128` here", ())


def test_without_kfd_a_gpu_is_no_candidate_for_hip():
    radeon(1, 3)
    (ROOT / "dev/kfd").unlink()
    inventory = probed("MIGraphX")
    assert ordinals(inventory) == {}
    assert "/dev/kfd" in inventory.unclaimed[0].reason


def test_a_partitioned_card_is_one_device_with_a_partitions_memory():
    for node, bus in ((1, 5), (3, 6)):
        pci_device(
            f"0000:{bus:02x}:00.0", AMD, 0x74A1, "amdgpu", kind=0x120000, mem_info_vram_total=192 * GIB
        )
        for part in (0, 1):
            kfd_node(node + part, 96 * GIB, simd_count=8, location_id=bus << 8 | part, drm_render_minor=128)
    files("dev", {"dri/renderD128": ""})
    inventory = probed("MIGraphX")
    assert ordinals(inventory) == {5: 0, 6: 2}
    assert [gpu.memory for gpu in inventory.devices[1:]] == [96 * GIB] * 2


def test_rocms_version_comes_from_pip_or_the_hip_sdk(monkeypatch):
    assert rocm_version(ROOT, ROOT) is None
    monkeypatch.setenv("HIP_PATH", "C:\\Program Files\\AMD\\ROCm\\6.4\\")
    assert rocm_version(ROOT, ROOT) == "6.4"
    files("rocm_sdk_core-7.9.0.dist-info", {"RECORD": ""})
    assert rocm_version(ROOT, ROOT) == "7.9.0"


def test_free_memory_is_known_for_a_card_and_not_for_an_apu():
    radeon(1, 3, mem_info_vram_total=24 * GIB, mem_info_vram_used=20 * GIB)
    radeon(
        2, 0x69, 0x15BF, 110003, mem_info_vram_total=GIB, mem_info_vram_used=GIB, mem_info_gtt_total=8 * GIB
    )
    assert [gpu.free_memory for gpu in probed().devices[1:]] == [4 * GIB, None]


def test_a_build_with_the_rocm_ep_uses_it_by_hips_ordinal():
    radeon(1, 4)
    radeon(2, 3)
    (provider,) = policy(default=True).decide(probed("ROCM"), model()).plan.providers
    assert (provider.name, provider.options) == ("ROCMExecutionProvider", {"device_id": "1"})
