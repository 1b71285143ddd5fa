"""Finding and registering plugins, through real ONNX Runtime."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import ortpolicy
from standin import StandIn, gpu
from support import onnx_file, policy, with_plugins, write

AMDGPU = "AMDGPUExecutionProvider"
LIBRARY = {"darwin": "libamdgpu-ep.dylib", "win32": "amdgpu-ep.dll"}.get(sys.platform, "libamdgpu-ep.so")


@pytest.fixture
def amdgpu(standin_library, monkeypatch):
    """Puts a stand-in for AMD's library in a folder."""
    monkeypatch.delenv("AMDGPU_EP_PATH", raising=False)
    return lambda folder: StandIn(standin_library, Path(folder), name=AMDGPU, file_name=LIBRARY).path


def discover(plugin="{}", name=AMDGPU):
    """The inventory, and the plugin's status in it, with some of its catalog entry overridden."""
    others = "OpenVINOExecutionProvider: {plugin: {search: []}}"
    inventory = ortpolicy.discover(policy(f"catalog: {{{name}: {{plugin: {plugin}}}, {others}}}"))
    return inventory, next((status for status in inventory.plugins if status.ep == name), None)


def entries(inventory, name=AMDGPU):
    return [entry for entry in inventory.ep_devices if entry.ep == name]


def problems(inventory):
    found = [str(obstacle) for obstacle in inventory.obstacles if obstacle.kind == "plugin"]
    assert set(found) <= set(inventory.problems)
    return found


def register(name, library):
    """As the host program would."""
    import onnxruntime

    onnxruntime.register_execution_provider_library(name, str(library))
    if not any("library_path" in entry.ep_metadata for entry in onnxruntime.get_ep_devices()):
        pytest.skip("this ONNX Runtime does not say which library an EP came from")


def module(monkeypatch, name, source):
    write(f"site/{name}/__init__.py", source)
    monkeypatch.syspath_prepend("site")


@pytest.mark.isolated
@pytest.mark.parametrize("first", range(4), ids=["variable", "module", "genai", "executable"])
def test_the_first_place_that_has_the_library_wins(amdgpu, monkeypatch, first):
    libraries = [amdgpu(folder) for folder in ("named", "pip", "site/onnxruntime_genai", "bin")[first:]]
    if first <= 0:
        monkeypatch.setenv("AMDGPU_EP_PATH", ' "named" ')
    if first <= 1:
        module(monkeypatch, "onnxruntime_ep_amdgpu", f"def get_library_path(): return 'pip/{LIBRARY}'")
    module(monkeypatch, "onnxruntime_genai", "raise SystemExit('GenAI is located, never imported')")
    monkeypatch.setattr(sys, "executable", str(Path("bin/python").absolute()))
    inventory, status = discover()
    assert (status.stage, status.library) == ("has_device", str(libraries[0]))
    assert [(each.plugin, each.library, each.vendor) for each in entries(inventory)] == [
        (True, str(libraries[0]), "amd")
    ]


@pytest.mark.isolated
def test_the_working_directory_is_searched_only_on_request(amdgpu):
    library = amdgpu(".")
    inventory, status = discover()
    assert (status.stage, problems(inventory)) == ("not_found", [])
    assert discover("{search: cwd}")[1].library == str(library)


@pytest.mark.isolated
def test_a_plugin_loads_only_on_the_hosts_that_it_is_meant_for(amdgpu, monkeypatch):
    amdgpu("lib")
    plugin = "{path: lib, when: {host.labels.ring: canary}}"
    inventory, status = discover(plugin)
    assert (status, entries(inventory)) == (None, [])
    monkeypatch.setenv("ORTPOLICY_LABELS", "ring=canary")
    assert discover(plugin)[1].stage == "has_device"


@pytest.mark.parametrize(
    ("value", "problem"),
    [("gone.so", "`gone.so`, which does not exist"), (".", f"`.`, which holds no `{LIBRARY}`")],
)
def test_a_variable_that_names_nothing_is_a_problem(monkeypatch, value, problem):
    monkeypatch.setenv("AMDGPU_EP_PATH", value)
    inventory, status = discover()
    assert (status.stage, problems(inventory)) == (
        "not_found",
        [f"the AMDGPU plugin: `AMDGPU_EP_PATH` names {problem}"],
    )


@pytest.mark.unix
def test_a_variable_with_the_home_of_no_user_is_a_problem(monkeypatch):
    monkeypatch.setenv("AMDGPU_EP_PATH", "~nosuchuser/lib")
    (problem,) = problems(discover()[0])
    assert "`AMDGPU_EP_PATH` is `~nosuchuser/lib`, but there is no home folder" in problem


def test_a_path_that_names_nothing_is_a_problem():
    inventory, _ = discover("{path: gone.so}", "AcmeExecutionProvider")
    assert problems(inventory) == [
        f"the Acme plugin: its `path` names `{Path.cwd() / 'gone.so'}`, which does not exist"
    ]


@pytest.mark.parametrize("source", ["import acme_runtime", "raise OSError('no driver')", ""])
def test_a_broken_module_is_a_problem(monkeypatch, source):
    module(monkeypatch, "acme_ep", source)
    inventory, _ = discover("{module: acme_ep}", "AcmeExecutionProvider")
    sys.modules.pop("acme_ep", None)
    (problem,) = problems(inventory)
    assert problem.startswith("the Acme plugin: the module `acme_ep` failed: ")


def test_a_library_that_does_not_load_is_found_and_a_problem():
    write("broken.so", "not a library")
    inventory, status = discover("{path: broken.so}", "AcmeExecutionProvider")
    (problem,) = problems(inventory)
    assert (status.stage, "cannot load" in problem) == ("found", True)
    assert entries(inventory, "CPUExecutionProvider")


@pytest.mark.isolated
def test_a_plugin_without_a_device_stays_registered(stand_in):
    ep = stand_in(devices=[])
    for _ in range(2):
        inventory, status = discover(f"{{path: {ep.path}}}", ep.name)
        assert (status.stage, problems(inventory)) == ("registered", [])


@pytest.mark.isolated
@pytest.mark.parametrize("names", [["mine"], ["amdgpu"], [AMDGPU], ["mine", AMDGPU]], ids="+".join)
def test_a_library_that_the_program_registered_is_listed_once_and_runs(amdgpu, monkeypatch, names):
    own = amdgpu("own")
    monkeypatch.setenv("AMDGPU_EP_PATH", str(amdgpu("another")))
    for name in names:
        register(name, own)
    inventory, status = discover()
    (entry,) = entries(inventory)
    assert (entry.ort_name or entry.ep, status.library, problems(inventory)) == (names[-1], str(own), [])
    assert [device.id for device in inventory.devices].count("gpu:1002-744c-2") == 0
    session = ortpolicy.create_session(onnx_file(), policy="site.yaml", ep="amdgpu", fallback=False)
    assert session.get_providers()[0] == names[-1]


@pytest.mark.unix
@pytest.mark.isolated
def test_a_library_is_known_by_its_file_through_a_link(stand_in):
    ep = stand_in()
    register("mine", ep.path)
    Path("link.so").symlink_to(ep.path)
    inventory, _ = discover("{path: link.so}", ep.name)
    assert [(entry.ep, entry.ort_name) for entry in inventory.ep_devices if entry.plugin] == [
        (ep.name, "mine")
    ]


@pytest.mark.isolated
def test_an_ep_that_the_catalog_lacks_is_listed(stand_in):
    ep = stand_in(vendor="Acme Inc", devices=[gpu(ep_options={"slot": "3"})])
    register(ep.name, ep.path)
    (entry,) = entries(discover()[0], ep.name)
    assert (entry.vendor, entry.version, entry.options) == ("acme inc", "1.0.0", {"slot": "3"})


@pytest.mark.isolated
def test_threads_that_discover_at_once_agree(stand_in):
    ep = stand_in(devices=[gpu(), gpu()])
    rules = policy(with_plugins(ep))
    with ThreadPoolExecutor(8) as pool:
        inventories = list(pool.map(ortpolicy.discover, [rules] * 8))
    assert all(inventory == inventories[0] for inventory in inventories)
    assert (len(entries(inventories[0], ep.name)), problems(inventories[0])) == (2, [])


@pytest.mark.isolated
def test_the_openvino_plugin_is_found_by_its_module_and_listed_once(openvino):
    found = [
        entry for entry in ortpolicy.discover().ep_devices if "OpenVINO" in entry.ep and entry.device == "cpu"
    ]
    assert [(entry.ep, entry.vendor, entry.library) for entry in found] == [
        ("OpenVINOExecutionProvider", "intel", openvino.get_library_path())
    ]


WINDOWS_ML = """
    import contextlib, types

    class EpReadyState:
        Ready, NotReady, NotPresent = range(3)

    readied = []

    def provider(name, state, path):
        ready = lambda: readied.append(name)
        return types.SimpleNamespace(name=name, ready_state=state, library_path=path, ensure_ready=ready)

    def EpCatalog():
        return contextlib.nullcontext(types.SimpleNamespace(find_all_providers=lambda: {}))
"""


@pytest.fixture
def windows_ml(monkeypatch):
    """Installs a `windowsml` whose catalog holds what an expression gives."""
    yield lambda providers: module(monkeypatch, "windowsml", WINDOWS_ML.format(providers))
    sys.modules.pop("windowsml", None)


@pytest.mark.isolated
def test_windows_ml_supplies_the_plugins_that_it_has_installed_and_fetches_none(stand_in, windows_ml):
    ep = stand_in(name="NvTensorRTRTXExecutionProvider")
    offered = f"provider('NvTensorRtRtxExecutionProvider', 1, {str(ep.path)!r})"
    windows_ml(f"[provider('QNNExecutionProvider', 2, ''), {offered}]")
    inventory = ortpolicy.discover(policy(with_plugins()))
    assert [each.library for each in inventory.ep_devices if each.ep == ep.name] == [str(ep.path)]
    assert sys.modules["windowsml"].readied == ["NvTensorRtRtxExecutionProvider"]


def test_a_broken_windows_ml_is_a_problem_and_no_crash(windows_ml):
    windows_ml("1 / 0")
    problems = ortpolicy.discover(policy(with_plugins())).problems
    assert any("Windows ML's catalog failed: division by zero" in each for each in problems)
