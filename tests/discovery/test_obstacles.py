"""What stands between a machine and its accelerators. A healthy machine has no obstacle."""

import pytest

from hardware import (
    ROOT,
    addresses,
    assembled,
    catalog,
    fake_nvml,
    files,
    nvml_card,
    nvml_error,
    pci_device,
    probed,
    radeon,
    without_gpu_settings,
)
from ortpolicy.discovery import nvidia as nvml
from ortpolicy.discovery import pci
from ortpolicy.discovery.assembly import assemble
from ortpolicy.discovery.obstacles import clashing_wheels, install_command
from ortpolicy.discovery.survey import Barrier, SourceReport, Survey
from ortpolicy.discovery.vendors import AMD, INTEL, NVIDIA
from ortpolicy.engine.inventory import Host, PluginStatus
from ortpolicy.engine.policy import ruleset_of
from ortpolicy.ort.listing import ListedDevice
from support import model, policy

pytestmark = pytest.mark.unix


@pytest.fixture(autouse=True)
def _no_gpu_settings(monkeypatch):
    without_gpu_settings(monkeypatch)


@pytest.fixture
def gpu_host(monkeypatch):
    """A machine with `onnxruntime-gpu`, and `cards` NVIDIA GPUs on its bus, of which NVML tells of `gpus`."""

    def discover(*gpus, cards=1, built_for="13.0", missing=(), providers=("CUDA", "Tensorrt"), **driver):
        for bus in range(1, cards + 1):
            pci_device(f"0000:c{bus}:00.0", NVIDIA, 0x2684, "nvidia")
        fake_nvml(monkeypatch, *gpus, **{"cuda": 13000, **driver})
        pci.probe(ROOT.absolute(), report := SourceReport())
        nvml.probe(ROOT.absolute(), report)
        libraries = {"ort_cuda": built_for} | ({} if "libcudnn.so.9" in missing else {"cudnn": "9"})
        wheel = {"wheel": "onnxruntime-gpu", "libraries": libraries, "missing_libraries": missing}
        return assembled(report=report, providers=providers, **wheel)

    return discover


def only(inventory):
    (obstacle,) = inventory.obstacles
    assert str(obstacle) in inventory.problems
    assert policy(default=True).decide(inventory, model()).warnings.count(str(obstacle)) == 1
    return obstacle


def plan(inventory):
    return policy(default=True).decide(inventory, model()).plan


@pytest.mark.parametrize(
    ("os", "type", "vendor_id", "packages"),
    [
        ("linux", "gpu", NVIDIA, ("onnxruntime-gpu", "onnxruntime-ep-nv-tensorrt-rtx")),
        ("linux", "gpu", AMD, ("onnxruntime-migraphx",)),
        ("windows", "gpu", AMD, ("onnxruntime-directml",)),
        ("linux", "npu", INTEL, ("onnxruntime-ep-openvino",)),
        ("windows", "npu", 0x1022, ()),  # VitisAI does not come from pip
        ("linux", "gpu", 0x1A03, ()),  # a server's display chip
        ("windows", "gpu", 0x1414, ()),
    ],
)
def test_idle_hardware_is_listed_with_what_to_install(os, type, vendor_id, packages):
    inventory = assembled(hardware=[ListedDevice(type, "", vendor_id, 1)], os=os)
    (idle,) = inventory.unclaimed
    assert (idle.packages, inventory.obstacles, inventory.problems) == (packages, (), ())


@pytest.mark.parametrize(
    ("package", "cuda", "command"),
    [
        (
            "onnxruntime-gpu",
            "13.1",
            'pip uninstall -y onnxruntime && pip install "onnxruntime-gpu[cuda,cudnn]"',
        ),
        (
            "onnxruntime-gpu",
            "12.4",
            'pip uninstall -y onnxruntime && pip install "onnxruntime-gpu[cuda,cudnn]<1.27"',
        ),
        ("onnxruntime-ep-openvino", "12.4", "pip install onnxruntime-ep-openvino"),
    ],
)
def test_the_command_replaces_a_wheel_and_suits_the_driver(package, cuda, command):
    assert (
        install_command(package, Host(ort_package="onnxruntime", libraries={"cuda": cuda}), catalog())
        == command
    )


@pytest.mark.parametrize(("built_for", "cuda"), [("13.0", 13000), ("12.8", 12040), ("12.8", 13010)])
def test_a_driver_of_the_wheels_major_version_or_later_is_no_obstacle(gpu_host, built_for, cuda):
    inventory = gpu_host(nvml_card(1), built_for=built_for, cuda=cuda)
    assert (inventory.obstacles, plan(inventory).ep, plan(inventory).probe) == (
        (),
        "CUDAExecutionProvider",
        None,
    )


@pytest.mark.parametrize(
    ("card", "machine", "kind", "cause", "fix"),
    [
        ({}, {"cuda": 12040}, "driver", "supports only CUDA 12.4", '"onnxruntime-gpu[cuda,cudnn]<1.27"'),
        ({}, {"cuda": 11080}, "driver", "supports only CUDA 11.8", "update the driver"),
        ({"CudaComputeCapability": (7, 0)}, {}, "wheels", "it has 7.0", '"onnxruntime-gpu[cuda,cudnn]<1.27"'),
        ({}, {"missing": ["libcudnn.so.9"]}, "library", "`libcudnn.so.9`", "[cuda,cudnn]==1.27.0"),
    ],
)
def test_a_cuda_wheel_that_does_not_suit_is_named_and_probed(gpu_host, card, machine, kind, cause, fix):
    inventory = gpu_host(nvml_card(1, **card), **machine)
    obstacle = only(inventory)
    assert (obstacle.kind, obstacle.ep, obstacle.device) == (
        kind,
        "CUDAExecutionProvider",
        "gpu:0000:c1:00.0",
    )
    assert cause in obstacle.cause
    assert fix in obstacle.fix
    assert plan(inventory).probe is not None


def test_a_pod_with_one_of_four_gpus_gets_no_warning(gpu_host):
    inventory = gpu_host(nvml_card(3), cards=4)
    assert policy(default=True).decide(inventory, model()).warnings == ()
    assert ["`NVIDIA_VISIBLE_DEVICES`" in idle.reason for idle in inventory.unclaimed] == [True] * 3


def test_a_container_without_its_gpus_is_told_once_how_to_get_them(gpu_host):
    files("sys/module/nvidia", {"version": "580.1"})
    obstacle = only(gpu_host(cards=4, start=nvml_error("LIBRARY_NOT_FOUND")))
    assert (obstacle.kind, obstacle.device) == ("access", None)
    assert "and 3 more" in obstacle.cause
    assert "--gpus all" in obstacle.fix


def test_a_driver_that_was_updated_under_a_running_kernel(gpu_host):
    assert "restart" in only(gpu_host(start=nvml_error("LIB_RM_VERSION_MISMATCH"))).fix


def test_a_gpu_without_a_driver_is_no_obstacle_to_the_cpu_wheel(gpu_host):
    inventory = gpu_host(start=nvml_error("DRIVER_NOT_LOADED"), providers=())
    assert (inventory.obstacles, inventory.problems) == ((), ())
    assert "NVIDIA's driver does not answer" in inventory.unclaimed[0].reason


@pytest.mark.parametrize(("setting", "obstacles"), [("", 0), ("-1", 0), ("1", 0), ("2", 1)])
def test_hiding_gpus_is_an_obstacle_only_by_mistake(gpu_host, monkeypatch, setting, obstacles):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    inventory = gpu_host(nvml_card(1), nvml_card(2), cards=2)
    assert len(inventory.obstacles) == obstacles
    assert "`CUDA_VISIBLE_DEVICES`" in inventory.unclaimed[0].reason


@pytest.mark.parametrize("file", ["/dev/kfd", "/dev/dri/renderD128"])
def test_a_device_file_that_the_container_lacks(file):
    radeon(1, 3)
    (ROOT / file[1:]).unlink()
    assert only(probed("MIGraphX")).fix == f"pass it to the container with `--device {file}`"
    assert probed().obstacles == ()


def test_a_card_for_a_virtual_machine_or_for_another_container_is_no_obstacle():
    pci_device("0000:05:00.0", AMD, 0x744C, "vfio-pci")
    assert probed("MIGraphX").obstacles == ()
    radeon(1, 3)
    radeon(2, 4)
    (ROOT / "dev/dri/renderD128").unlink()
    assert probed("MIGraphX").obstacles == ()


def with_openvino(hardware, stage="registered", **rest):
    plugins = [PluginStatus("OpenVINOExecutionProvider", stage, "/plugin.so")]
    return assembled(hardware=[hardware], plugins=plugins, **rest)


def test_a_plugin_that_does_not_list_its_device_gives_its_own_reason_if_it_has_one():
    idle = ListedDevice("npu", "", INTEL, 0x643E)
    silent = with_openvino(idle)
    assert (only(silent).fix, silent.unclaimed[0].packages) == ("check the driver", ())
    told = with_openvino(idle, refusals=[("OpenVINOExecutionProvider", idle, Barrier("library", "no libze"))])
    assert str(only(told)) == "OpenVINO cannot drive Intel AI Boost (Lunar Lake) (npu:8086-643e): no libze"


def test_a_plugin_that_did_not_load_is_not_blamed_again_for_each_device():
    inventory = with_openvino(ListedDevice("npu", "", INTEL, 0x643E), "found")
    assert (inventory.obstacles, inventory.unclaimed[0].reason) == (
        (),
        "OpenVINO is installed, but did not load",
    )


def test_under_wsl_a_plugin_that_cannot_get_the_gpu_says_why():
    obstacle = only(with_openvino(ListedDevice("gpu", "", 0x1414, 0x8E)))
    assert "WSL hides the GPU's vendor" in obstacle.cause
    assert "`onnxruntime-openvino`" in obstacle.fix


def test_an_ep_that_the_catalog_lacks_is_named_with_an_entry_that_works():
    (problem,) = assembled(providers=["Acme", "Azure"]).problems
    added = ruleset_of(policy(problem.split("`")[-2])).catalog
    survey = Survey(Host(os="linux"), [], [ListedDevice("npu", "", 0xACE, 1)], ["AcmeExecutionProvider"])
    assert addresses(assemble(survey, added), "Acme") == {"npu:0ace-0001": {}}


def test_two_wheels_of_onnx_runtime():
    files("onnxruntime-1.27.0.dist-info", {"RECORD": "onnxruntime/__init__.py,sha256=a,1"})
    files("onnxruntime_ep_webgpu-0.4.0.dist-info", {"RECORD": "onnxruntime_ep_webgpu/__init__.py,,"})
    assert clashing_wheels(ROOT, "onnxruntime") is None
    files("onnxruntime_gpu-1.27.0.dist-info", {"RECORD": "a,,\r\nonnxruntime/__init__.py,sha256=b,1"})
    assert str(clashing_wheels(ROOT, "onnxruntime")) == (
        "the wheels `onnxruntime` and `onnxruntime-gpu` overwrite each other, and `onnxruntime` is the one "
        "in use; run `pip uninstall -y onnxruntime onnxruntime-gpu`, then install one, as in "
        '`pip install "onnxruntime-gpu[cuda,cudnn]"`'
    )
