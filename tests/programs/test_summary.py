"""`run --summary`: the table, its advice, and a program that ends as it would have."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import support
from audit_support import records
from ortpolicy import load_policy
from ortpolicy.api.models import load_opened_model
from ortpolicy.audit.journal import Journal
from ortpolicy.models.supply import decide_as_run
from ortpolicy.programs.advice import advise
from ortpolicy.programs.costs import ModelCost, show_seconds
from ortpolicy.programs.summary import WIDTH, summary
from ortpolicy.sessions.usage import Peak, Shape, Usage
from ortpolicy.storage.environment import SUMMARY_VARIABLE
from program_support import SITE, app, governed, said, site
from session_support import graph
from support import CPU, cli, gpu, onnx_file, write

COMMAND = ["python", "my app.py"]
TUNE = "ortpolicy tune --policy site.yaml -- python " + (
    '"my app.py"' if sys.platform == "win32" else "'my app.py'"
)
USUAL, LARGE = Shape({"x": (1, 16)}, 90), Shape({"x": (64, 512)}, 1)
BUSY = Usage("", None, 100, 0, 2.0, {"0.02": 99, "0.5": 1}, (USUAL, LARGE), 1, 0.1)
SIBLINGS = "models: [{id: m, when: {model.name: %s}, variants_from: siblings}]\n"
HEADER = "version: 1\ninclude: [builtin:default]\n"


def decided(rules="", devices=(), path="minilm/model.onnx", providers=("cpu",)):
    policy, machine = load_policy(write("site.yaml", HEADER + rules)), support.machine(CPU, *devices, cpus=4)
    model = load_opened_model(path if Path(path).exists() else onnx_file(path))
    return decide_as_run(policy, machine, model, caller={"package": "search", "providers": providers})


def cost(decision=None, operators=None, forked=False, **figures):
    decision = decision or decided()
    record = Journal(decision, None).event("usage", decision.plan, cpu_operators=operators or {})
    usage = replace(BUSY, file=decision.plan.files[0].path, **figures)
    return ModelCost(record, decision, usage, Counter({1: usage.builds}), forked)


def advice(*costs):
    return list(advise(costs, COMMAND, ["site.yaml"]))


def followed(piece, **how):
    """The plan under the rules that a piece of advice ends in."""
    return decided("\n".join(piece.to_copy), **how).plan


def test_the_table():
    on_gpu = decided(devices=[gpu()], path="ocr/det.onnx", providers=["cuda"])
    costs = [cost(), cost(on_gpu, {"Shape": 3, "Resize": 1}, seconds=0.5, errors=2, shapes=())]
    assert summary(costs, 3.21, COMMAND, []).replace("\\", "/") == textwrap.dedent("""
        ortpolicy: 2 models took 2.5 s to run and 200 ms to build. The program took 3.2 s.

        model   package  runs on        calls  errors    p50    p95   total  share        built
        minilm  search   CPU              100          19 ms  19 ms   2.0 s    80%  1 in 100 ms
          minilm/model.onnx, commonest input 1x16
        det     search   CUDA on gpu:0    100       2  19 ms  19 ms  500 ms    20%  1 in 100 ms
          ocr/det.onnx
          left to the CPU: 3 Shape, 1 Resize""")


def test_long_and_odd_names_and_many_models_fit():
    one = cost(builds=12345, calls=10**10, errors=10**9, shapes=(Shape({"x": (1234,) * 30}, 1),))
    odd = replace(one.record, model="\x1b[2J" + "long" * 50, device="gpu:" + "9" * 50, ep="Odd" * 20)
    lines = summary([replace(one, record=odd, decision=None)] * 40, 1, COMMAND, []).splitlines()
    assert max(map(len, lines)) <= WIDTH
    assert all(map(str.isprintable, lines))
    assert lines[-1] == "and 10 more, which took 20 s"


@pytest.mark.parametrize(("columns", "own_line"), [(80, True), (160, False)])
def test_a_long_name_is_shown_whole(monkeypatch, columns, own_line):
    monkeypatch.setattr(os, "get_terminal_size", lambda _: os.terminal_size((columns, 24)))
    one, name = cost(), "paraphrase-multilingual-mpnet-base-v2-quantised"
    lines = summary([replace(one, record=replace(one.record, model=name))], 1, COMMAND, []).splitlines()
    assert (lines[4].split()[0], lines[4] == name) == (name, own_line)


def test_where_a_model_runs_is_shown_whole():
    one = cost()
    place = {"ep": "AMDGPUExecutionProvider", "device": "gpu:0000:01:00.0", "backend": "migraphx"}
    text = summary([replace(one, record=replace(one.record, model="m" * 30, **place))], 1, COMMAND, [])
    assert ("  AMDGPU on gpu:0000:01:00.0  " in text, "\n  backend migraphx\n" in text) == (True, True)


@pytest.mark.parametrize(
    ("seconds", "shown"),
    [
        (8e-6, "8 us"),
        (0.0009996, "1.0 ms"),
        (0.0994, "99 ms"),
        (9.96, "10 s"),
        (119, "119 s"),
        (9000, "2.5 h"),
    ],
)
def test_a_time_is_shown_in_its_own_unit(seconds, shown):
    assert show_seconds(seconds) == shown


def test_a_model_that_is_built_again_and_again():
    (piece,) = advice(cost(builds=20, build_seconds=4))
    assert piece.text.startswith("minilm was built 20 times, which took 4.0 s")
    once_in_each_worker = replace(cost(builds=20, build_seconds=4), builds=Counter(range(20)))
    assert advice(once_in_each_worker) == advice(cost(builds=20, build_seconds=0.3)) == []


def test_an_idle_accelerator():
    idle = cost(decided(devices=[gpu(name="RTX 4060")]))
    (piece,) = advice(idle)
    assert ("no model used RTX 4060" in piece.text, piece.to_copy) == (True, [TUNE])
    assert advice(idle, cost(decided(devices=[gpu()], providers=["cuda"]))) == []
    assert advice(cost(decided(devices=[gpu()]), seconds=0.1)) == []
    assert advice(cost(decided(devices=[gpu()]), latency={"0.0001": 100})) == []
    for effect in ("deny", "avoid"):
        rule = f"devices: [{{id: r, when: {{device.type: gpu}}, {effect}: measured}}]"
        assert advice(cost(decided(rule, [gpu()]))) == []


def test_an_arena_that_one_call_filled():
    peak = Peak(LARGE, 0.45, 2**30)
    (piece,) = advice(cost(peak=peak))
    assert "with input 64x512, took 1,024 MiB more memory" in piece.text
    assert followed(piece).run_options == {"memory.enable_memory_arena_shrinkage": "cpu:0"}
    for usual in (replace(peak, shape=USUAL), replace(peak, seconds=0.03), replace(peak, grown_bytes=2**24)):
        assert advice(cost(peak=usual)) == []
    no_arena = "options: [{id: r, session: {enable_cpu_mem_arena: false}}]"
    for rules in (no_arena, "\n".join(piece.to_copy)):
        assert advice(cost(decided(rules), peak=peak)) == []


def matmul():
    weights = onnx.numpy_helper.from_array(np.ones((64, 64), "f"), "w")
    model = onnx.load(graph("g (float[1,64] x) => (float[1,64] y) { y = MatMul(x, w) }", "minilm/model.onnx"))
    model.graph.initializer.append(weights)
    onnx.save(model, "minilm/model.onnx")
    return model


def quantise():
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic("minilm/model.onnx", "minilm/model_quantized.onnx")


def test_variants_beside_the_file():
    model = matmul()
    onnx_file("minilm/model_fp16.onnx")  # Its inputs differ.
    assert advice(cost()) == []
    model.doc_string = "optimised"
    onnx.save(model, "minilm/model_O2.onnx")
    (piece,) = advice(cost())
    assert ("model_O2.onnx" in piece.text, piece.to_copy) == (True, [TUNE])
    quantise()
    (piece,) = advice(cost())
    assert Path(followed(piece).files[0].path).name == "model_quantized.onnx"
    assert advice(cost(decided("\n".join(piece.to_copy)))) == advice(cost(seconds=0.1)) == []


def test_variants_that_one_rule_finds_and_none_picks():
    matmul(), quantise()
    (piece,) = advice(cost(decided(SIBLINGS % "minilm")))
    assert ("no `variants` rule picks one" in piece.text, piece.to_copy[0]) == (True, "variants:")
    picked = cost(decided(SIBLINGS % "minilm" + "\n".join(piece.to_copy)))
    row, variant, file = summary([picked], 1, COMMAND, []).splitlines()[4:]
    assert (row.split()[2], variant, "model_quantized.onnx" in file) == (
        "CPU",
        "  variant quantized (int8)",
        True,
    )
    for effect in ("deny", "avoid"):
        rule = f"variants: [{{id: r, when: {{model.precision: int8}}, {effect}: measured}}]"
        assert advice(cost(decided(SIBLINGS % "minilm" + rule))) == []


def test_a_models_rule_that_misses():
    matmul(), quantise()
    (piece,) = advice(cost(decided(SIBLINGS % "mini-lm")))
    assert piece.text.startswith("Rule `m` (site.yaml:3) names mini-lm, which matches no model")
    assert piece.to_copy == ["model.name: minilm"]
    (piece,) = advice(cost(decided(SIBLINGS % "bert")))
    assert (piece.text.startswith("No `models` rule matches"), piece.to_copy[0]) == (True, "models:")


@pytest.mark.parametrize(
    ("name", "is_slip"),
    [
        ("all-MiniLM-L6v2", True),
        ("ALL-minilm-l6-v2", False),
        ("all-MiniLM-L12-v2", False),
        ("bge-L6-v2", False),
    ],
)
def test_a_name_is_taken_for_a_slip_only_if_it_is_no_other_models(name, is_slip):
    rule = f"options: [{{id: r, when: {{model.name: {name}}}, guard: true}}]"
    one, named = (cost(decided(rule, path=f"{each}/model.onnx")) for each in ("all-MiniLM-L6-v2", name))
    assert (len(advice(one)), advice(one, named)) == (is_slip, [])


def test_a_tuned_row_that_no_longer_matches():
    def with_rows(*rows):
        lines = (
            f"0x{digest},{cpus},1,ortpolicy tune 2027-01-01 a/b/c/d {name}: faster"
            for digest, cpus, name in rows
        )
        write("options.csv", "\n".join(["model.digest,host.cpus,session.intra_op_num_threads,note", *lines]))
        return advice(cost(decided("options: [{id: tuned, table: options.csv}]")))

    own, other = decided().plan.model_digest, "a" * 64
    (piece,) = with_rows((own, 8, "minilm"))
    assert "(options.csv:2) no longer matches: host.cpus is 4, not 8" in piece.text
    assert piece.to_copy == [TUNE]
    (piece,) = with_rows((other, 4, "minilm"))
    assert "measured on another file" in piece.text
    assert with_rows((own, 8, "minilm"), (own, 4, "minilm")) == with_rows((other, 8, "bert")) == []


@pytest.mark.parametrize("path", ["minilm/model.onnx", "1.10.onnx", "it's {a}, #1 [é].onnx", "null.onnx"])
def test_a_session_that_was_built_before_a_fork(path):
    (piece,) = advice(cost(decided(path=path), forked=True))
    assert followed(piece, path=path).session["intra_op_num_threads"] == 1
    assert advice(cost(decided("\n".join(piece.to_copy), path=path), forked=True)) == []


@pytest.mark.slow
def test_threads_and_workers_are_counted_however_they_end():
    site()
    onnx_file()
    code = """
        import multiprocessing, sys
        from concurrent.futures import ThreadPoolExecutor
        def serve(calls):
            session = ort.InferenceSession("model.onnx")
            return len([session.run(None, X) for _ in range(calls)])
        if __name__ == "__main__":
            calls = 0
            for how in sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())):
                with multiprocessing.get_context(how).Pool(1) as pool:  # which kills its worker
                    calls += pool.apply(serve, [700])
            say(calls + sum(ThreadPoolExecutor().map(serve, [300, 11])))
    """
    result = governed(app(code), "--summary")
    ((calls,),) = said(result)
    assert f"  __main__  CPU      {calls:,}  " in result.stderr
    assert "help:" not in result.stderr
    assert sum(record["usage"]["calls"] for record in records() if "usage" in record) == calls


@pytest.mark.slow
def test_the_exit_status_and_stdout_are_the_programs():
    result = cli("run", "--summary", "--", sys.executable, "-c", "print('mine'); raise SystemExit(7)")
    assert (result.returncode, result.stdout) == (7, "mine\n")
    assert result.stderr == "\nortpolicy: the program built no `InferenceSession`.\n"
    assert cli("run", "--summary", "--", "no-such-program").returncode == 127


@pytest.mark.slow
@pytest.mark.unix
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_reaches_the_program_and_the_summary_still_shows(number):
    site()
    onnx_file()
    script = app('s = ort.InferenceSession("model.onnx"); s.run(None, X); say(); input()')
    command = [sys.executable, "-m", "ortpolicy", "run", *SITE, "--summary", "--", sys.executable, script]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes, text=True, start_new_session=True) as run:
        run.stdout.readline()
        run.send_signal(number)
        assert "CPU          1  " in run.stderr.read()
    assert run.returncode == -number


@pytest.mark.slow
@pytest.mark.unix
def test_a_kill_reaches_the_program_and_leaves_no_folder():
    code = "import os, time; print(os.environ['%s'], flush=True); time.sleep(60); print('alive')"
    command = [sys.executable, "-m", "ortpolicy", "run", "--summary", "--", sys.executable, "-c"]
    with subprocess.Popen([*command, code % SUMMARY_VARIABLE], stdout=subprocess.PIPE, text=True) as run:
        folder = Path(run.stdout.readline().strip())
        assert folder.is_dir()
        time.sleep(0.2)
        run.kill()
        assert (run.stdout.read(), folder.exists()) == ("", False)


@pytest.mark.slow
@pytest.mark.unix
def test_ctrl_c_at_a_terminal_reaches_the_program_once():
    import pty

    code = "import signal, time; got = []; signal.signal(2, lambda *_: got.append(1)); print('ready')\n"
    code += "while not got: time.sleep(0.01)\ntime.sleep(0.5); print('got', len(got))"
    pid, terminal = pty.fork()
    if not pid:
        run = [sys.executable, "-m", "ortpolicy", "run", "--summary", "--"]
        os.execv(sys.executable, [*run, sys.executable, "-c", code])
    with os.fdopen(terminal, "r+b", buffering=0) as screen:
        assert screen.readline().strip() == b"ready"
        screen.write(b"\x03")
        assert screen.readline().strip().endswith(b"got 1")
        assert os.waitpid(pid, 0)[1] == 0
