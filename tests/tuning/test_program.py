"""`tune -- PROGRAM`, on small programs that build their own sessions."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from onnx import TensorProto, helper, numpy_helper

from chroma_support import chroma_home
from ortpolicy.tuning.model import TunedModel
from standin import gpu
from support import ROOT, cli, onnx_file, schema_errors, write
from tuning_support import QUICK, invoke, rows, site, slow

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
GPU_FIRST = "devices: [{id: gpus, when: {device.type: gpu}, prefer: ours}]"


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


@pytest.mark.slow
def test_a_program_gets_rules_that_run_takes_and_its_gain_is_timed(stand_in):
    ep = stand_in(devices=[gpu(fault=slow(200))])
    site(ep, rules=GPU_FIRST)
    command = program("print('hello'); use('model.onnx', [4] * 10)")

    report = tune(command)

    assert (report["outcome"], len(report["after"]["wall"])) == ("gained", 3)
    assert [model["after"]["ep"] for model in report["models"]] == ["CPUExecutionProvider"]
    built = len(ep.sessions())
    done = cli("run", "--policy", "tuned/rules.yaml", "--policy", "site.yaml", "--", *command)
    assert (done.returncode, done.stdout, len(ep.sessions())) == (0, "hello\n", built)


def test_with_nothing_to_time_the_models_get_that_time_and_share_one_warning(monkeypatch):
    site()
    onnx_file("one.onnx")
    onnx_file("other.onnx", ["Abs"])
    search_on, deadlines = TunedModel.search_on, []

    def cut_short(model, job, others, **how):
        search_on(model, job, others, **how)
        deadlines.append(job.deadline)
        model.search.cut_short = True

    monkeypatch.setattr(TunedModel, "search_on", cut_short)
    command = program("use('one.onnx', [4]); use('other.onnx', [4])")
    warning = invoke("--policy", "site.yaml", *QUICK, "--", *command).stderr.splitlines()[-1]
    assert warning.startswith("warning: one, other: the budget cut the search short")
    assert deadlines[0] < deadlines[2] == deadlines[3] < deadlines[4] == deadlines[5]


@pytest.mark.slow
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

    mine = write("kept/free/1.npz", b"mine")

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
    kept = np.load("kept/free/2.npz")
    assert (kept["x"].tolist(), kept["y"].tolist()) == ([7, 7], [-7, -7])
    assert mine.read_bytes() == b"mine"
    assert not list(Path("temp").glob("ortpolicy*"))


@pytest.mark.slow
def test_sequences_maps_and_lists_are_given_as_the_program_gave_them_and_rebuilds_count():
    site()
    floats = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    scalar = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    inputs = [
        helper.make_value_info("parts", helper.make_sequence_type_proto(floats)),
        helper.make_value_info("words", helper.make_map_type_proto(TensorProto.STRING, scalar)),
        helper.make_value_info("x", floats),
    ]
    nodes = [
        helper.make_node("ConcatFromSequence", ["parts"], ["a"], axis=0),
        helper.make_node(
            "DictVectorizer", ["words"], ["b"], domain="ai.onnx.ml", string_vocabulary=["p", "q"]
        ),
        helper.make_node("Neg", ["x"], ["c"]),
    ]
    graph = helper.make_graph(nodes, "g", inputs, [helper.make_value_info(name, floats) for name in "abc"])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    write("odd.onnx", helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString())
    feed = "{'parts': [np.ones(n, 'float32') for n in (2, 5, 1)], 'words': {'q': 2.0}, 'x': [1, 2]}"
    body = f"[onnxruntime.InferenceSession('odd.onnx').run(None, {feed}) for _ in range(3)]"

    report = tune(program(body), "--keep-samples", "kept")

    (model,) = report["models"]
    assert (model["outcome"], model["inputs"]["builds"]) == ("confirmed", 1)
    assert model["inputs"]["shapes"] == {"parts": [3, 2], "words": [], "x": [2]}
    assert "no sample of `odd` is kept" in report["warnings"][0]


USERS = """
import sys, numpy as np, onnxruntime
options = onnxruntime.SessionOptions()
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession("users.onnx", options, providers=["CPUExecutionProvider"])
for user in sys.argv[1:]:
    feed = {"user": np.array([int(user)], "int64"), "x": np.ones((1, 512), "float32")}
    print(session.run(None, feed)[0].item())
"""


@pytest.mark.slow
@pytest.mark.usefixtures("openvino")
def test_an_id_past_32_bits_gets_the_right_answer_under_the_command_that_tune_advises():
    """OpenVINO wins surely, since it folds a product of weights that the CPU EP here computes on each run."""
    weights = np.random.default_rng(0).random((512, 512), "float32")
    nodes = [
        helper.make_node("Mod", ["user", "thousand"], ["bucket"]),
        helper.make_node("MatMul", ["w", "w"], ["square"]),
        helper.make_node("MatMul", ["x", "square"], ["y"]),
    ]
    wires = [
        [
            helper.make_tensor_value_info(whole, TensorProto.INT64, [1]),
            helper.make_tensor_value_info(real, TensorProto.FLOAT, [1, 512]),
        ]
        for whole, real in (("user", "x"), ("bucket", "y"))
    ]
    constants = [
        numpy_helper.from_array(weights, "w"),
        numpy_helper.from_array(np.array([1000], "int64"), "thousand"),
    ]
    graph = helper.make_graph(nodes, "g", *wires, constants)
    write(
        "users.onnx",
        helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9
        ).SerializeToString(),
    )
    write("app.py", USERS)
    write("unguarded.yaml", "version: 1\noptions: [{id: trust, guard: false}]")

    done = invoke(*QUICK, "--", sys.executable, "app.py", 42, 42, 42)

    assert "ortpolicy run --policy tuned/rules.yaml -- " in done.stdout
    assert "OpenVINO on cpu" in done.stdout.partition(" wins: ")[0].splitlines()[-1]

    def answers(*policies):
        flags = [word for each in policies for word in ("--policy", each)]
        return cli("run", *flags, "--", sys.executable, "app.py", 1, 2, 3, 4, 5, 5000000123).stdout.split()

    assert answers("unguarded.yaml", "tuned/rules.yaml")[-1] == "832"
    assert answers("tuned/rules.yaml") == ["1", "2", "3", "4", "5", "123"]
    assert answers("tuned/rules.yaml", "builtin:guarded")[-1] == "123"


EMBEDS = """
from chromadb.utils.embedding_functions import DefaultEmbeddingFunction
DefaultEmbeddingFunction()(["where is my parcel"])
"""


def with_a_quick_sibling():
    """The sibling gives other answers, and leaves out a slow detour."""
    ops = ["Exp", "Log"] * 40
    for name, chain in (("model", ops), ("model_int8", ["Neg"])):
        wires = ["x", *(f"t{index}" for index in range(len(chain) - 1)), "y"]
        nodes = [
            helper.make_node(op, wires[index : index + 1], wires[index + 1 : index + 2])
            for index, op in enumerate(chain)
        ]
        x, y = (helper.make_tensor_value_info(wire, TensorProto.FLOAT, ["n"]) for wire in "xy")
        graph = helper.make_graph(nodes, "g", [x], [y])
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
        write(f"net/{name}.onnx", model.SerializeToString())
    return program("use('net/model.onnx', [2**14])")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("check", "reason"),
    [
        ("pass", "the check did not run on it, so it shows nothing"),
        (
            "assert onnxruntime.InferenceSession('net/model.onnx').run(None, {'x': [1]})[0] > 0, 'bad'",
            "the check exited with status 1: AssertionError: bad",
        ),
    ],
)
def test_a_sibling_does_not_win_by_a_check_that_fails_or_never_loads_it(check, reason):
    site(rules="variants: [{id: small, when: {model.variant: int8}, prefer: but nothing supplies it}]")
    write("check.py", f"import onnxruntime; {check}")
    (model,) = tune(with_a_quick_sibling(), "--check", f'"{sys.executable}" check.py')["models"]
    assert [each["reason"] for each in model["candidates"]] == [None, reason]
    assert (model["outcome"], rows()) == ("confirmed", [])
    assert "models" not in Path("tuned/rules.yaml").read_text()


@pytest.mark.slow
def test_the_variants_of_the_users_models_rule_are_measured_and_need_no_rule_of_ours():
    site(rules="models: [{id: mine, variants_from: siblings}]")
    report = tune(with_a_quick_sibling(), "--tolerance", 3)
    assert report["models"][0]["after"]["variant"] == "int8"
    assert "models" not in Path("tuned/rules.yaml").read_text()


@pytest.mark.slow
@pytest.mark.unix
def test_a_retrieval_check_finds_that_chromadb_should_run_int8(monkeypatch):
    pytest.importorskip("chromadb")
    site()
    for name, value in chroma_home("home", int8=True).items():
        monkeypatch.setenv(name, value)
    check = [sys.executable, str(ROOT / "tests/retrieval.py")]
    write("app.py", EMBEDS)
    command = sys.executable, "app.py"

    report = tune(command, "--check", shlex.join(check), "--budget", 600)

    (model,) = report["models"]
    assert model["summary"].startswith("CPU, variant quantized wins: ")
    assert model["summary"].endswith("; the check passed")
    assert model["candidates"][1]["figures"]["error"] > 0.15  # which no default tolerance would allow
    assert rows()[0]["note"].split()[4] == "all-MiniLM-L6-v2:"
    done = cli("run", "--policy", "tuned/rules.yaml", "--explain", "--", *command)
    assert (done.returncode, "->  CPU, variant quantized" in done.stderr) == (0, True), done.stderr


@pytest.mark.unix
def test_inputs_that_cannot_be_written_down_name_the_cause():
    site()
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2**17, 2**17))"
    done = invoke(
        "--policy", "site.yaml", "--", *program(f"{limit}; use('{any_length('free.onnx')}', [2**16])")
    )
    assert done.exit_code == 2
    assert "cannot write to the temporary folder: file too large" in done.stderr
    assert "TMPDIR" in done.stderr


@pytest.mark.slow
def test_no_table_changes_if_the_program_fails_under_the_new_rules(stand_in):
    site(stand_in(devices=[gpu(fault=slow(100))]), rules=GPU_FIRST)
    recorded = "sum(path.stat().st_size for path in __import__('pathlib').Path('plugins').iterdir())"
    body = f"size = {recorded}; use('model.onnx', [4]); sys.exit(3 * (size == {recorded}))"
    report = tune(program(body), status=1)
    assert (report["outcome"], report["written"]) == ("program_failed", False)
    assert not list(Path("tuned").glob("*.csv"))


def serving(*flags, command):
    """Start `tune` as a terminal would, and return once the program says that it serves."""

    def as_a_terminal_would():
        for number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)

    Path("temp").mkdir()
    tuner = subprocess.Popen(
        [
            sys.executable,
            "-m",
            "ortpolicy",
            "tune",
            "--policy",
            "site.yaml",
            *map(str, QUICK + flags),
            "--",
            *command,
        ],
        env=os.environ | {"TMPDIR": str(Path("temp").absolute())},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=as_a_terminal_would,
    )
    assert "serving\n" in tuner.stderr
    return tuner


SERVER = "use('model.onnx', [4]); print('serving', flush=True); time.sleep(600)"


@pytest.mark.slow
@pytest.mark.unix
def test_ctrl_c_ends_a_server_and_tuning_goes_on(stand_in):
    site(stand_in(devices=[gpu(fault=slow(30))]), rules=GPU_FIRST)
    with serving(command=program(SERVER)) as tuner:
        tuner.send_signal(signal.SIGINT)
        out, _ = tuner.communicate(timeout=300)
    assert "ortpolicy run --policy tuned/rules.yaml --policy site.yaml -- " in out
    assert "not timed: it was stopped" in out
    assert len(rows()) == 1


@pytest.mark.slow
@pytest.mark.unix
def test_a_server_is_stopped_within_the_budget_and_progress_needs_no_terminal(monkeypatch):
    site()
    monkeypatch.setattr("ortpolicy.cli.tune._REPORT_EVERY", 1)
    started = time.monotonic()
    done = invoke("--policy", "site.yaml", "--budget", 20, *QUICK, "--", *program(SERVER))
    assert time.monotonic() - started < 20
    assert "is already the best" in done.stdout
    assert "tune: running the program; at most 00:1" in done.stderr


@pytest.mark.slow
@pytest.mark.unix
@pytest.mark.parametrize("names", [["SIGHUP"], ["SIGTERM"], ["SIGINT", "SIGINT"]])
def test_a_signal_leaves_no_process_and_no_inputs_behind(names):
    """The script has an orphan, a child in a group of its own, and a child that is deaf to signals."""
    site()
    deaf = "import signal; [signal.signal(each, signal.SIG_IGN) for each in (1, 2, 15)]"
    python, app = program(f"{deaf}; {SERVER}")
    own_group = f"{python} -Sc 'import os, time; os.setsid(); time.sleep(600)'"
    write("start.sh", f"(sleep 600 & echo $! >orphan)\n{own_group} &\n{python} {app}\ntrue\n")
    with serving(command=["sh", "start.sh"]) as tuner:
        family = [
            *psutil.Process(tuner.pid).children(recursive=True),
            psutil.Process(int(Path("orphan").read_text())),
        ]
        assert (len(family), bool(list(Path("temp").glob("*/inputs/*/calls")))) == (4, True)
        for name in names:
            tuner.send_signal(getattr(signal, name))
            time.sleep(0.3)
        tuner.communicate(timeout=60)  # the pipes close when the last of them has gone
    assert tuner.returncode != 0
    assert [each for each in family if each.is_running() and each.status() != psutil.STATUS_ZOMBIE] == []
    assert not list(Path("temp").glob("ortpolicy*"))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--", sys.executable, "-c", "pass"], "built no `InferenceSession`"),
        (["--", sys.executable, "-c", "exit(4)"], "exited with status 4 before it ran a model"),
        (["--", "no-such-program"], "cannot run `no-such-program`"),
        (["--shape", "x=4", "--", "python"], "so it takes no --shape"),
        (
            ["--check", "echo no recall&& exit 3", "--", "python"],
            "status 3 before anything was tuned: no recall",
        ),
        (["--", "absent.onnx"], "there is no file"),
    ],
)
def test_what_cannot_be_tuned_is_refused(arguments, expected):
    done = invoke(*arguments)
    assert (done.exit_code, expected in done.stderr) == (2, True), done.stderr
