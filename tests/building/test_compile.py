"""Compiled models and the cache, with the real OpenVINO plugin."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import ortpolicy
from ortpolicy.storage.cache_dirs import locked
from ortpolicy.storage.hashing import file_sha256
from support import cli, decide_here, onnx_file, policy, write

COMPILE = "disable: [builtin.cpu-ep]\noptions: [{id: once, compile: true%s}]"
X = np.array([-1, 2, -3, 4], np.float32)

pytestmark = pytest.mark.usefixtures("openvino")


def start(path=None, more=""):
    """One start of a service. Returns what it did about compiling, and the compiled model's path."""
    rules, facts = policy(COMPILE % more, default=True), ortpolicy.load_model(path or onnx_file())
    applied = ortpolicy.apply(rules.decide(ortpolicy.discover(rules), facts), fallback=False)
    assert applied.session.get_providers()[0] == "OpenVINOExecutionProvider"
    assert applied.session.run(None, {"x": X})[0].shape == (4,)
    did, _, compiled = applied.attempts[0].notes[-1].partition(" ")
    return did, Path(compiled)


def cache():
    return Path(os.environ["ORTPOLICY_CACHE"])


def test_of_three_variants_the_compiled_one_runs_and_the_trace_says_why():
    _, compiled = start()
    foreign = onnx.load(compiled)
    (entry,) = (each for each in foreign.metadata_props if each.key.startswith("ep_compatibility_info."))
    entry.value, changed = re.subn(r"20\d\d\.\d+", "2019.1", entry.value)
    assert changed
    onnx.save(foreign, compiled.with_name("foreign.onnx"))
    files = {"source": "model.onnx", "foreign": compiled.with_name("foreign.onnx"), "compiled": compiled}
    variants = [{"name": name, "files": [{"path": str(path)}]} for name, path in files.items()]
    facts = ortpolicy.load_model(write("m.json", {"version": 1, "name": "m", "variants": variants}))

    decision = ortpolicy.load_policy().decide(ortpolicy.discover(models=[facts]), facts)
    assert ortpolicy.apply(decision, fallback=False).session.run(None, {"x": X})[0].tolist() == [0, 2, 0, 4]
    why = {(each.ep[:3], each.variant): (each.rule, each.reason) for each in decision.candidates}
    assert why["Ope", "compiled"] == (None, None)
    assert why["Ope", "source"] == ("builtin.verdict", "model.compatibility is not_applicable, not optimal")
    assert why["Ope", "foreign"] == ("@fit", "OpenVINO calls the compiled variant unsupported on this device")
    assert why["CPU", "compiled"] == ("@fit", "the variant is for OpenVINO")


def test_it_compiles_once_and_again_for_other_weights():
    (first, path), (second, same) = start(), start()
    assert (first, second, same) == ("compiled", "reused", path)
    did, other = start(onnx_file(ops=["Neg"]))
    assert did == "compiled"
    assert other.parent.parent != path.parent.parent


def test_an_entry_is_keyed_on_expanded_options_and_the_files_that_they_name(monkeypatch):
    more = ", config: {my.file: settings.txt, my.host: '${host.name}'}"
    write("settings.txt", "one")
    _, first = start(more=more)
    write("settings.txt", "two")
    _, second = start(more=more)
    monkeypatch.setenv("ORTPOLICY_HOST_NAME", "another")
    _, third = start(more=more)
    assert len({first, second, third}) == 3
    assert len({path.parent.parent for path in (first, second, third)}) == 1


@pytest.mark.parametrize("pattern", ["*.bin", "*.onnx", "seal.json"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[::-1])])
def test_a_damaged_entry_is_rebuilt_once(pattern, damage):
    _, path = start()
    (file := next(path.parent.glob(pattern))).chmod(0o644)
    damage(file)
    (first, rebuilt), (second, same) = start(), start()
    assert (first, second, same, rebuilt.parent) == ("compiled", "reused", rebuilt, path.parent)


def test_a_sealed_entry_that_does_not_load_is_rebuilt_once():
    _, path = start()
    path.chmod(0o644)
    path.write_bytes(b"written by another release")
    seal = path.with_name("seal.json")
    sealed = json.loads(seal.read_text())
    write(seal, sealed | {"files": sealed["files"] | {path.name: file_sha256(path)}})
    (first, rebuilt), (second, same) = start(), start()
    assert (first, second, same, rebuilt.parent) == ("compiled", "reused", rebuilt, path.parent)


def test_a_service_can_compile_again_beside_its_live_session():
    rules = policy(COMPILE % "", default=True)
    live = ortpolicy.create_session(onnx_file(), policy=rules)
    assert cli("cache", "prune", "--all").returncode == 0
    assert [start()[0], start()[0]] == ["compiled", "reused"]
    assert live.run(None, {"x": X})[0].tolist() == [0, 2, 0, 4]


def test_a_probe_says_that_it_did_the_compiling():
    rules, facts = policy(COMPILE % ", probe: true", default=True), ortpolicy.load_model(onnx_file())
    notes = ortpolicy.apply(rules.decide(ortpolicy.discover(rules), facts)).attempts[0].notes
    assert [note.partition(" /")[0] for note in notes] == ["passed its probe", "the probe compiled", "reused"]


def test_session_args_use_the_compiled_model():
    rules, facts = policy(COMPILE % "", default=True), ortpolicy.load_model(onnx_file())
    arguments = ortpolicy.session_args(rules.decide(ortpolicy.discover(rules), facts))
    assert onnxruntime.InferenceSession(**arguments).run(None, {"x": X})[0].tolist() == [0, 2, 0, 4]
    assert start() == ("reused", Path(arguments["path_or_bytes"]))


def service(path, *before):
    policy(COMPILE % "", default=True)
    command = [*before, sys.executable, "-m", "ortpolicy", "apply", path, "--policy", "site.yaml", "--json"]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


def last_note(process):
    report = json.loads(process.communicate(timeout=600)[0])
    assert (report["plan"]["ep"], report["degraded"]) == ("OpenVINOExecutionProvider", False)
    return report["attempts"][0]["notes"][-1]


@pytest.mark.each_ort
@pytest.mark.slow
def test_four_processes_starting_at_once_compile_once(minilm):
    processes = [service(minilm / "model.onnx") for _ in range(4)]
    assert sorted(last_note(process).split()[0] for process in processes) == [
        "compiled",
        "reused",
        "reused",
        "reused",
    ]


@pytest.mark.each_ort
@pytest.mark.slow
def test_a_process_killed_while_compiling_leaves_nothing_that_is_trusted(minilm):
    with service(minilm / "model.onnx") as process:
        while process.poll() is None and not list(cache().glob("*/compiled-*/*")):
            time.sleep(0.002)
        process.kill()
    assert list(cache().glob("*/compiled-*/*"))
    assert not list(cache().glob("*/compiled-*/seal.json"))
    assert last_note(service(minilm / "model.onnx")).startswith("compiled ")


@pytest.mark.unix
def test_a_full_cache_costs_speed_and_not_the_session(minilm):
    process = service(minilm / "model.onnx", "sh", "-c", 'ulimit -f 4096; exec "$@"', "sh")
    assert last_note(process).startswith("loaded from source")
    assert not list(cache().glob("*/compiled-*"))


@pytest.mark.isolated
def test_an_ep_that_cannot_compile_runs_from_source(stand_in):
    applied = ortpolicy.apply(decide_here(stand_in(), rules=COMPILE % ""))
    assert not applied.degraded
    assert applied.attempts[0].notes[0].startswith("loaded from source")


def test_the_cache_command_lists_and_prunes_only_its_own():
    old, new = (start(onnx_file(f"{op}.onnx", [op]))[1].parent.parent for op in ("Neg", "Abs"))
    for path in old.rglob("*"):
        os.utime(path, (0, 0))
    stranger = write(cache() / ("f" * 32) / "theirs", "not ours")

    def listed(*arguments):
        entries = json.loads(cli("cache", *arguments, "--json").stdout)["entries"]
        return [entry["model"] for entry in entries if "model" in entry]

    assert listed() == ["Abs", "Neg"]
    assert listed("prune") == ["Neg"]
    assert listed("prune", "--max-size", "1GiB") == []
    with locked(new):
        assert cli("cache", "prune", "--all").returncode == 1
    assert listed("prune", "--max-size", "0") == ["Abs"]
    assert list(cache().iterdir()) == [stranger.parent]
