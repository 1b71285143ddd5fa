"""Fixtures that all tests share."""

import hashlib
import os
import signal
import sys
import tempfile
from pathlib import Path

import pytest

import ortpolicy
import standin
from isolation import Isolation, forget_stand_ins
from standin import intel_cpu
from support import ROOT, SHARED

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Its threads would spin in every process that imports NumPy.

ORT_FOLDERS = {"api", "building", "discovery", "models", "ort", "programs", "sessions", "standin", "trials"}


def pytest_configure(config):
    heed_signals()
    config.pluginmanager.register(Isolation(warm_up))
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    intel_cpu.install(Path(folder.name))


def heed_signals():
    """A shell's `&` and `nohup` have signals ignored. The programs that tests signal would inherit that."""
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, signal.SIG_DFL)


def warm_up():
    """Import what reads rule files, so that the isolated tests do not each spend half a second on that."""
    with tempfile.TemporaryDirectory() as cache, pytest.MonkeyPatch.context() as patch:
        patch.setenv("ORTPOLICY_CACHE", cache)
        patch.delenv("ORTPOLICY_TRUST", raising=False)
        ortpolicy.load_policy("builtin:default")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark a quick test `each_ort` if it loads a plugin, or if its layer reaches ONNX Runtime.

    One that loads the real OpenVINO plugin is also `isolated`.
    """
    for item in items:
        loads_plugin = not {"standin_library", "openvino"}.isdisjoint(item.fixturenames)
        if (loads_plugin or item.path.parent.name in ORT_FOLDERS) and not item.get_closest_marker("slow"):
            item.add_marker("each_ort")
        if "openvino" in item.fixturenames and not item.get_closest_marker("slow"):
            item.add_marker("isolated")


def pytest_runtest_setup(item):
    if sys.platform == "win32" and item.get_closest_marker("unix"):
        pytest.skip("needs Unix")


@pytest.fixture(autouse=True)
def _own_surroundings(tmp_path, monkeypatch):
    """Each test starts in an empty folder, with an empty cache and none of the user's settings."""
    for name in os.environ:
        if name.startswith("ORTPOLICY_"):
            monkeypatch.delenv(name)
    cache = tmp_path.parent / "caches" / tmp_path.name
    cache.mkdir(mode=0o700, parents=True)
    monkeypatch.setenv("ORTPOLICY_CACHE", str(cache))
    monkeypatch.chdir(tmp_path)
    yield
    if module := sys.modules.get("ortpolicy.audit.publisher"):  # End its thread and files, as an exit would.
        for publisher in list(module._publishers.values()):
            publisher.close()


@pytest.fixture(autouse=True)
def _no_plugin_for_later_tests(request, monkeypatch):
    """A quick test that shares its process does not find OpenVINO, which would stay for later tests."""
    if not any(map(request.node.get_closest_marker, ("isolated", "slow"))):
        monkeypatch.setitem(sys.modules, "onnxruntime_ep_openvino", None)


@pytest.fixture(scope="session")
def standin_library():
    """The stand-in's library, which is compiled again only when its source has changed."""
    sources = sorted(Path(standin.__file__).parent.glob("*.[ch]"))
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    library = ROOT / ".pytest_cache" / "standin" / f"{sys.platform}-{digest[:16]}"
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=library.parent) as folder:
            standin.build(Path(folder)).replace(library)
    return library


@pytest.fixture
def stand_in(standin_library, tmp_path):
    """Makes stand-in plugin EPs, which `support.with_plugins` turns into a policy."""
    folder = tmp_path / "plugins"
    folder.mkdir()
    names = []

    def make(**details):
        ep = standin.StandIn(standin_library, folder, **details)
        names.append(ep.name)
        return ep

    yield make
    forget_stand_ins(names)


@pytest.fixture(scope="session")
def openvino():
    return pytest.importorskip("onnxruntime_ep_openvino")


@pytest.fixture(scope="session")
def minilm():
    """The folder with MiniLM's `model.onnx` and `model_quantized.onnx`."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    def fetch(name):
        try:
            return hf_hub_download("Xenova/all-MiniLM-L6-v2", name, local_files_only=True)
        except LocalEntryNotFoundError:
            return hf_hub_download("Xenova/all-MiniLM-L6-v2", name)

    fetch("onnx/model_quantized.onnx")
    return Path(fetch("onnx/model.onnx")).parent


@pytest.fixture(scope="session")
def shared():
    """Reference data that is kept beside the checkout, not in it."""
    if not SHARED.is_dir():
        pytest.skip("there is no ../shared")
    return SHARED
