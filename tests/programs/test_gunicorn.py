"""A real gunicorn under `run`, with two stand-in GPUs."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from threading import Event

import pytest

import standin
from audit_support import records
from program_support import CPU_EP, SITE, app, applied, site
from support import cli, onnx_file, write

pytestmark = [pytest.mark.slow, pytest.mark.unix]

RELU = [0, 2, 0, 4]


@pytest.fixture
def cards(stand_in):
    site(ep := stand_in(devices=[standin.gpu(metadata={"pci_bus_id": f"0000:4{n}:00.0"}) for n in "12"]))
    onnx_file()
    app(f"""
        session = ort.InferenceSession("model.onnx", providers=[{ep.name!r}])

        def application(environ, start_response):
            answer = json.dumps(session.run(None, X)[0].tolist()).encode()
            start_response("200 OK", [])
            return [answer]
    """)
    return ep


@contextmanager
def gunicorn(flags, own_flags):
    """Yields a function that sends one request. What the server prints goes to `stderr.txt`."""
    with socket.create_server(("127.0.0.1", 0)) as listener, Path("stderr.txt").open("w") as stderr:
        run = [sys.executable, "-m", "ortpolicy", "run", *SITE, "--audit", "audit", *flags, "--"]
        server = [sys.executable, "-m", "gunicorn", "--bind", f"fd://{listener.fileno()}", *own_flags, "app"]
        env = os.environ | {"TMPDIR": str(Path.cwd()), "HOME": str(Path.cwd())}

        def ask():
            connection = HTTPConnection(*listener.getsockname(), timeout=60)
            try:
                connection.request("GET", "/")
                return json.load(connection.getresponse())
            finally:
                connection.close()

        with subprocess.Popen(
            [*run, *server], pass_fds=[listener.fileno()], env=env, stderr=stderr
        ) as process:
            try:
                yield ask
            finally:
                process.terminate()
        assert process.returncode == 0


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline, Path("stderr.txt").read_text()
        time.sleep(0.1)
    return found


def started(count):
    return wait_for(lambda: Path("audit").is_dir() and len(found := applied()) >= count and found)


def test_workers_spread_over_equal_gpus_and_outlive_a_typo_in_the_policy(cards):
    with gunicorn(["--workers", "4"], ["-w", "4"]) as ask:
        first = started(4)
        assert sorted(Counter(record["device"] for record in first).values()) == [2, 2]

        Path("site.yaml").write_text(Path("site.yaml").read_text() + "\ndevcies: []\n")
        (third,) = (record for record in first if record["request"]["worker"] == 2)
        os.kill(third["pid"], signal.SIGKILL)
        new = started(5)[-1]
        assert [new[key] for key in ("request", "device", "policy_digest")] == [
            third[key] for key in ("request", "device", "policy_digest")
        ]
        assert [ask() for _ in range(8)] == [RELU] * 8
        status = cli("audit", "status", "audit", "--fail-on-degraded")
    assert (status.returncode, "devcies" in status.stdout) == (1, True), status.stdout + status.stderr
    assert Path("stderr.txt").read_text().count("the last one that did stays in force") == 1
    assert {record["service"] for record in applied()} == {"gunicorn"}


@pytest.mark.parametrize("preload", [[], ["--preload"]])
def test_a_new_deny_moves_live_sessions_under_load_and_no_request_is_lost(cards, preload):
    done = Event()

    def load():
        answers = []
        while len(answers) < 20_000 and not done.wait(0.005):
            answers.append(ask())
        return answers

    def moved():
        return {record["pid"]: record["ep"] for record in records() if record["event"] == "moved"}

    with (
        gunicorn(["--reload", "0.2"], ["-w", "2", "--threads", "2", *preload]) as ask,
        ThreadPoolExecutor() as pool,
    ):
        processes = len(started(1 if preload else 2)) + 2 * bool(preload)
        wait_for(lambda: Path("stderr.txt").read_text().count("Booting worker") == 2 and ask())
        clients = [pool.submit(load) for _ in range(4)]
        try:
            denied = "devices: [{id: no-gpu, when: {device.type: gpu}, deny: it overheats}]"
            write("next.yaml", Path("site.yaml").read_text() + denied).replace("site.yaml")
            wait_for(lambda: len(moved()) == processes)
        finally:
            done.set()
        answers = [answer for client in clients for answer in client.result()]
        assert answers == [RELU] * len(answers) != []
        cards.lose(0, 1)  # a run on either GPU would now fail, and be recorded
        assert [ask() for _ in range(20)] == [RELU] * 20
        status = cli("audit", "status", "audit").stdout
    assert (set(moved().values()), "denied by `no-gpu`" in status) == ({CPU_EP}, True)
    assert sum(record["event"] == "moved" for record in records()) == processes
    assert Path("stderr.txt").read_text().count("Booting worker") == 2
