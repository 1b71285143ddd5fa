"""A real service from end to end: gunicorn, two published models, `--listen` and Prometheus itself."""

import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import pytest

from audit_support import LOG, audit
from ortpolicy.audit.reader import moment
from support import write

pytestmark = [
    pytest.mark.slow,
    pytest.mark.unix,
    pytest.mark.skipif(not shutil.which("prometheus"), reason="needs Prometheus"),
]

ORTPOLICY = [sys.executable, "-m", "ortpolicy"]
TEXT, VOICE = "all-MiniLM-L6-v2", "en_US-ljspeech-medium"
APP = """
import os, numpy as np, onnxruntime
sessions = {{name: onnxruntime.InferenceSession(path) for name, path in {files}.items()}}
ids = np.ones((1, 32), np.int64)
feeds = {{
    "text": dict(input_ids=ids, attention_mask=ids, token_type_ids=0 * ids),
    "voice": dict(input=ids[:, :4], input_lengths=np.int64([4]), scales=np.float32([0.6, 1, 0.8])),
    "bad": dict(input_ids=ids * 10**9, attention_mask=ids, token_type_ids=0 * ids),
}}
def app(environ, respond):
    name = environ["PATH_INFO"][1:]
    try:
        if name:
            sessions["voice" if name == "voice" else "text"].run(None, feeds[name])
        respond("200 OK", [])
    except Exception:
        respond("400 Bad Request", [])
    return [str(os.getpid()).encode()]
"""


@contextmanager
def running(*command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def get(port, path):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    try:
        connection.request("GET", path)
        return connection.getresponse().read().decode()
    finally:
        connection.close()


def until(read, expected):
    """Wait for a value: processes publish their figures every ten seconds."""
    deadline, seen = time.monotonic() + 90, None
    while seen != expected and time.monotonic() < deadline:
        time.sleep(0.3)
        with suppress(ConnectionError, json.JSONDecodeError):  # the server is starting
            seen = read()
    assert seen == expected


@contextmanager
def gunicorn(rules=""):
    """Gives the port of two governed workers, once both have their sessions."""
    write("site.yaml", f"version: 1\ninclude: [builtin:default]\n{rules}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port, workers = server.getsockname()[1], set()
        flags = "--workers", 2, "--timeout", 120, "--bind", f"fd://{server.fileno()}", "app:app"
        run = *ORTPOLICY, "run", "--policy", "site.yaml", "--audit", LOG, "--"
        with running(*run, sys.executable, "-m", "gunicorn", *flags, pass_fds=[server.fileno()]):
            until(lambda: workers.add(get(port, "/")) or len(workers), 2)
            yield port


@pytest.fixture
def ask_prometheus():
    """Gives a function from a query to its values by model."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]

    def ask(query):
        found = json.loads(get(port, f"/api/v1/query?query={quote(query)}"))["data"]["result"]
        return {each["metric"].get("model"): float(each["value"][1]) for each in found}

    LOG.mkdir()
    with ExitStack() as stack:
        listen = *ORTPOLICY, "audit", "status", LOG, "--listen", "127.0.0.1:0"
        exporter = stack.enter_context(running(*listen, stderr=subprocess.PIPE, text=True))
        target = re.search(r"//(\S+)/metrics", exporter.stderr.readline())[1]
        job = {"job_name": "ortpolicy", "scrape_interval": "1s", "static_configs": [{"targets": [target]}]}
        config = write("prometheus.yml", {"scrape_configs": [job]})
        flags = (
            f"--config.file={config}",
            f"--web.listen-address=127.0.0.1:{port}",
            "--storage.tsdb.path=tsdb",
        )
        stack.enter_context(running("prometheus", *flags, stderr=subprocess.DEVNULL))
        yield ask
    assert exporter.returncode == 0


def status(*flags):
    return {row["model"]: row for row in json.loads(audit("status", LOG, "--json", *flags).stdout)["rows"]}


@pytest.mark.unix
def test_prometheus_counts_each_request_and_the_log_says_what_changed(ask_prometheus, monkeypatch):
    from huggingface_hub import hf_hub_download

    files = {
        "text": hf_hub_download(f"Xenova/{TEXT}", "onnx/model.onnx"),
        "voice": hf_hub_download("rhasspy/piper-voices", f"en/en_US/ljspeech/medium/{VOICE}.onnx"),
    }
    monkeypatch.setenv("HOME", str(Path.cwd()))  # for gunicorn's own files
    write("app.py", APP.format(files=files))
    sent = Counter()

    def send(port, **requests):
        for name, count in requests.items():
            sent[VOICE if name == "voice" else TEXT] += count
            workers = [get(port, f"/{name}") for _ in range(count)]
        return int(workers[-1])

    with gunicorn() as port:
        os.kill(send(port, bad=3, voice=6, text=40), signal.SIGKILL)
        time.sleep(0.5)  # so that the dying worker takes no request
        send(port, voice=2, text=20)
        until(lambda: ask_prometheus("ortpolicy_calls_total"), sent)
        until(lambda: ask_prometheus("ortpolicy_model_processes"), {TEXT: 2, VOICE: 2})
        assert ask_prometheus("ortpolicy_call_errors_total") == {TEXT: 3, VOICE: 0}
    before_the_rule = moment("0m")

    with gunicorn("options: [{id: one, session: {intra_op_num_threads: 1}}]") as port:
        send(port, voice=2, text=30)
    until(lambda: ask_prometheus("ortpolicy_call_duration_seconds_count"), sent)
    assert ask_prometheus("resets(ortpolicy_calls_total[1h])") == {TEXT: 0, VOICE: 0}

    then, now = status("--at", before_the_rule)[TEXT], status()[TEXT]
    assert (then["service"], then["usage"]["calls"], then["changed"]) == ("gunicorn", 63, [])
    assert [(each["fact"], each["now"]) for each in now["changed"]] == [("intra_op_num_threads", "1")]
    assert (now["usage_before"], now["usage_after"]["calls"]) == (then["usage"], 30)
    assert (now["state"], now["changed_at"] > before_the_rule) == ("ok", True)
    shown = audit("show", LOG, "--model", TEXT).stdout
    earlier, later = re.split(r"changed intra_op_num_threads: \w+ -> 1\n", shown)
    counts = [sum(map(int, re.findall(r"(\d+) calls?, .* p50 ", part))) for part in (earlier, later)]
    assert counts == [63, 30]
    assert audit("verify", LOG).exit_code == 0
