"""examples/fastapi, with two workers, over loopback."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

import standin
from support import ROOT, onnx_file, policy, with_plugins, write

pytestmark = pytest.mark.slow

pytest.importorskip("fastapi")


@pytest.fixture
def plugin(stand_in):
    return stand_in(devices=[standin.gpu(metadata={"pci_bus_id": f"0000:4{n}:00.0"}) for n in "12"])


@pytest.fixture
def ask(plugin, tmp_path):
    policy(with_plugins(plugin), default=True)
    settings = {
        "MODEL": onnx_file(),
        "ORTPOLICY_POLICY": "site.yaml",
        "WEB_CONCURRENCY": 2,
        "RELOAD_SECONDS": 0.1,
        "TMPDIR": tmp_path,
    }
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(path, body=None):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}{path}"
        request = urllib.request.Request(
            url, body and json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        try:
            with direct.open(request, timeout=120) as response:
                return json.load(response)
        except urllib.error.HTTPError as refusal:
            with refusal:
                return json.load(refusal) | {"status": refusal.code}

    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [
            "-m",
            "uvicorn",
            "service:app",
            "--app-dir",
            ROOT / "examples/fastapi",
            "--fd",
            listener.fileno(),
            "--no-access-log",
            "--timeout-worker-healthcheck",
            120,
        ]
        env = os.environ | {name: str(value) for name, value in settings.items()}
        with subprocess.Popen(
            [sys.executable, *map(str, command)], env=env, pass_fds=[listener.fileno()]
        ) as server:
            yield ask
            server.terminate()


def both_workers(ask, until):
    """Each worker's health, once it is as expected. The system picks who answers, so ask in bursts."""
    seen, deadline = {}, time.monotonic() + 120
    with ThreadPoolExecutor(8) as pool:
        while len(seen) < 2 and time.monotonic() < deadline:
            seen |= {each["worker"]: each for each in pool.map(ask, ["/health"] * 16) if until(each)}
    return [seen[number]["device"] for number in sorted(seen)]


def test_workers_spread_over_the_gpus_and_follow_the_rules(ask, plugin):
    gpus = ["gpu:0000:41:00.0", "gpu:0000:42:00.0"]
    assert both_workers(ask, lambda health: not health["degraded"]) == gpus
    assert ask("/run", {"x": [-1, 2, -3, 4]}) == {"y": [0, 2, 0, 4]}

    write("site.yaml", "version: 1\ndevices: [{id: oops}]")
    assert both_workers(ask, lambda health: health["policy_broken"]) == gpus

    policy(
        with_plugins(plugin) + "devices: [{id: a, when: {device.type: gpu}, deny: maintenance}]", default=True
    )
    assert both_workers(ask, lambda health: health["ep"] == "CPUExecutionProvider") == ["cpu", "cpu"]
    assert ask("/run", {"x": [1, -2, 3, -4]}) == {"y": [1, 0, 3, 0]}

    policy(with_plugins(plugin) + "devices: [{id: a, deny: recalled}]", default=True)
    assert (
        len(both_workers(ask, lambda health: (health["healthy"], health.get("status")) == (False, 503))) == 2
    )
    assert ask("/run", {"x": [1, -2, 3, -4]})["status"] == 503

    policy(with_plugins(plugin), default=True)
    assert both_workers(ask, lambda health: health["healthy"] and health["device"] != "cpu") == gpus
