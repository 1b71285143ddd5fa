"""`tune -- PROGRAM`, on small programs that build their own sessions."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper

from standin import gpu
from support import cli, onnx_file, schema_errors, write
from tuning_support import QUICK, rows, site, slow

pytestmark = pytest.mark.slow

HEAD = """
import multiprocessing, os, sys, time
import numpy as np, onnxruntime

def use(source, sizes, pause=0):
    session = onnxruntime.InferenceSession(source)
    for size in sizes:
        session.run(None, {"x": np.full(size, 7, "float32")})
        time.sleep(pause)
"""


def program(body):
    write("app.py", f"{HEAD}\nif __name__ == '__main__':\n    {body}\n")
    return sys.executable, "app.py"


def any_length(name):
    x, y = (helper.make_tensor_value_info(wire, TensorProto.FLOAT, ["n"]) for wire in "xy")
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "g", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    return write(name, model.SerializeToString())


def tune(command, *flags, status=0):
    done = cli("tune", "--policy", "site.yaml", *QUICK, "--json", *flags, "--", *command)
    assert done.returncode == status, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert schema_errors("program-tuning", report) == []
    return report


def test_a_program_gets_rules_that_run_takes_and_its_gain_is_timed(stand_in):
    ep = stand_in(devices=[gpu(fault=slow(100))])
    site(ep)
    command = program("print('hello'); use('model.onnx', [4] * 30)")

    report = tune(command)

    assert (report["outcome"], len(report["after"]["wall"])) == ("gained", 3)
    assert [model["after"]["ep"] for model in report["models"]] == ["CPUExecutionProvider"]
    built = len(ep.sessions())
    done = cli("run", "--policy", "tuned/rules.yaml", "--policy", "site.yaml", "--", *command)
    assert (done.returncode, done.stdout, len(ep.sessions())) == (0, "hello\n", built)


def test_inputs_come_from_workers_and_bytes_over_all_shapes_and_are_kept_only_if_asked(tmp_path, monkeypatch):
    site()
    any_length("free.onnx")
    onnx_file("idle.onnx", ["Abs"])
    Path("temp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temp"))
    worker = (
        "multiprocessing.get_context('spawn').Process(target=use, args=('free.onnx', [2, 2, 2, 9], 0.02))"
    )
    body = (
        f"w = {worker}; w.start(); w.join(); use(open('model.onnx', 'rb').read(), [4]); use('idle.onnx', [])"
    )

    report = tune(program(body), "--keep-samples", "kept")

    free, from_bytes = report["models"]
    assert [(each["shapes"]["x"], each["share"]) for each in free["inputs"]["samples"]] == [
        ([2], pytest.approx(0.75)),
        ([9], pytest.approx(0.25)),
    ]
    assert free["inputs"]["pause_ms"] >= 20
    assert from_bytes["inputs"]["shapes"] == {"x": [4]}
    assert report["warnings"] == ["`idle` is not tuned: no call of its `run` was captured"]
    assert (report["outcome"], report["before"]) == ("no_gain", None)
    kept = np.load("kept/free/1.npz")
    assert (kept["x"].tolist(), kept["y"].tolist()) == ([7, 7], [-7, -7])
    assert not list(Path("temp").glob("ortpolicy*"))


def test_a_program_stays_on_the_ep_that_it_asked_for_unless_another_wins(stand_in):
    site(stand_in(devices=[gpu(fault=slow(30))]))
    session = "onnxruntime.InferenceSession('model.onnx', providers=['CPUExecutionProvider'])"
    (model,) = tune(program(f"{session}.run(None, {{'x': [1., 2., 3., 4.]}})"))["models"]
    assert (model["before"]["ep"], model["outcome"]) == ("CPUExecutionProvider", "confirmed")


def test_no_table_changes_if_the_program_fails_under_the_new_rules(stand_in):
    site(stand_in(devices=[gpu(fault=slow(100))]))
    recorded = "sum(path.stat().st_size for path in __import__('pathlib').Path('plugins').iterdir())"
    body = f"size = {recorded}; use('model.onnx', [4]); sys.exit(3 * (size == {recorded}))"
    report = tune(program(body), status=1)
    assert (report["outcome"], report["written"]) == ("program_failed", False)
    assert not list(Path("tuned").glob("*.csv"))


def test_ctrl_c_ends_a_server_and_tuning_goes_on(stand_in):
    site(stand_in(devices=[gpu(fault=slow(30))]))
    server = program("use('model.onnx', [4]); print('serving', flush=True); time.sleep(600)")
    command = [
        sys.executable,
        "-m",
        "ortpolicy",
        "tune",
        "--policy",
        "site.yaml",
        *map(str, QUICK),
        "--",
        *server,
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    interruptible = {
        "start_new_session": True,
        "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    }
    with subprocess.Popen(command, **pipes, **interruptible) as tuner:
        assert "serving\n" in tuner.stderr
        os.killpg(tuner.pid, signal.SIGINT)
        out, _ = tuner.communicate(timeout=300)
    assert "ortpolicy run --policy tuned/rules.yaml --policy site.yaml -- " in out
    assert "does not end by itself" in out
    assert len(rows()) == 1


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--", sys.executable, "-c", "pass"], "built no `InferenceSession`"),
        (["--", sys.executable, "-c", "exit(4)"], "exited with status 4 before it ran a model"),
        (["--", "no-such-program"], "cannot run `no-such-program`"),
        (["--shape", "x=4", "--", "python"], "so it takes no --shape"),
        (["model.onnx", "--", "python"], "give one MODEL, or a program"),
        (["--", "absent.onnx"], "there is no file"),
    ],
)
def test_what_cannot_be_tuned_is_refused(arguments, expected):
    done = cli("tune", *arguments)
    assert (done.returncode, expected in done.stderr) == (2, True), done.stderr
