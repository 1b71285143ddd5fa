"""Measuring on real ONNX Runtime: what a model is given, and what each fault of an EP is called."""

import math
import os
import time
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper, parser

from ortpolicy import InputError
from ortpolicy.trials import trial
from ortpolicy.tuning import bench, measuring
from ortpolicy.tuning.bench import Bench
from ortpolicy.tuning.configurations import find_reference, list_candidates
from ortpolicy.tuning.folder import TunedFolder
from ortpolicy.tuning.job import Job
from ortpolicy.tuning.judging import Entry, Finding, Judge, Method
from ortpolicy.tuning.workload import Inputs, MadeUpInputs, Workload
from standin import AMD, Fault, gpu, host_cpu
from support import decide_here, onnx_file, write
from tuning_support import ARENA, SETTLED, THREADS, rows, site, slow, statuses, tune

pytestmark = pytest.mark.each_ort

FOUR = ("x", TensorProto.FLOAT, [4])
IDS = np.ones((1, 8), "int64")


def graph_file(name, nodes, wire, *weights):
    output = helper.make_empty_tensor_value_info("y")
    graph = helper.make_graph(nodes, "g", [helper.make_tensor_value_info(*wire)], [output], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    return write(name, model.SerializeToString())


def one_node(name, op, wire=FOUR):
    return graph_file(name, [helper.make_node(op, ["x"], ["y"])], wire)


def embedding(name="model.onnx", right_up_to=50):
    table = np.eye(50, dtype="float32")
    table[right_up_to:] = 0
    gather = helper.make_node("Gather", ["table", "input_ids"], ["y"])
    wire = ("input_ids", TensorProto.INT64, ["batch", 8])
    return graph_file(name, [gather], wire, numpy_helper.from_array(table, "table"))


def manifest(**files):
    variants = [{"name": name, "files": [{"path": str(path)}]} for name, path in files.items()]
    return write("m.json", {"version": 1, "name": "m", "variants": variants})


@pytest.fixture
def no_children(monkeypatch):
    """Makes the calls in this process, for tests in which nothing crashes."""

    class Here:
        def __init__(self, function, *arguments, **_limits):
            self.resume, self.result = lambda _timeout: False, lambda: function(*arguments)

        def __enter__(self):
            return self

        def __exit__(self, *_):
            pass

    monkeypatch.setattr(bench, "Child", Here)
    monkeypatch.setattr(bench, "in_child", lambda *call, **_limits: Here(*call).result())


def set_up(decision, inputs=None, builds=0, budget=math.inf, **method):
    job = Job(Method(seconds=0, **method), TunedFolder(Path()), [], {}, time.monotonic() + budget, Path.cwd())
    return Bench(find_reference(decision), Workload(inputs or MadeUpInputs(), builds=builds), job)


def one_round(decision, *details, **method):
    """Each candidate's status after one measurement."""
    candidates, measurer = list_candidates(decision), set_up(decision, *details, **method)
    judge, results = Judge(find_reference(decision)), measurer.measure(candidates)
    entries = (
        Entry(each, failure=result)
        if isinstance(result := results[each], Finding)
        else Entry(each, None, {0: result})
        for each in candidates
    )
    return [judge.finding(entry).status for entry in entries]


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ({"input_id": IDS}, "did you mean `input_ids`?"),
        ({"arr_0": IDS}, "numpy.savez(file, input_ids=...)"),
        ({}, "there is no array for the input `input_ids`"),
        ({"input_ids": IDS[0]}, "has the shape [8], and the model takes [batch, 8]"),
        ({"input_ids": IDS.astype("float32")}, "is float32, and the model takes int64"),
        ({"input_ids": IDS * 50}, "--> bad.npz"),
        (MadeUpInputs({"bach": 2}), "did you mean `batch`?"),
        (MadeUpInputs({"batch": 99999999999}), "the limit of 4 GiB"),
        (MadeUpInputs(shapes={"input_ids": (2, 9)}), "has the shape [2, 9], and the model takes [batch, 8]"),
        (MadeUpInputs(shapes={"input_id": (2, 8)}), "did you mean `input_ids`?"),
        (MadeUpInputs(values={"input_ids": "1.5"}), "is int64, and cannot be `1.5`"),
        (MadeUpInputs({"batch": 2}, values={"input_ids": "50"}), "on the CPU EP (input_ids [2, 8])"),
    ],
)
@pytest.mark.usefixtures("no_children")
def test_inputs_that_do_not_suit_the_model_are_refused(inputs, expected):
    if isinstance(inputs, dict):
        inputs = [
            Inputs({"input_ids": IDS}, "files", file=Path("ok.npz")),
            Inputs(inputs, "files", file=Path("bad.npz")),
        ]
    with pytest.raises(InputError) as raised:
        set_up(decide_here(path=embedding()), inputs)
    assert expected in str(raised.value)


@pytest.mark.usefixtures("no_children")
def test_inputs_that_give_only_nan_are_refused():
    with pytest.raises(InputError, match="no output but NaN"):
        set_up(decide_here(path=onnx_file(ops=["Neg", "Sqrt"])))


@pytest.mark.usefixtures("no_children")
@pytest.mark.isolated
def test_made_up_tokens_expose_a_variant_that_is_right_only_for_ones():
    decision = decide_here(path=manifest(good=embedding(), bad=embedding("bad.onnx", right_up_to=2)))
    assert one_round(decision, MadeUpInputs({"batch": 1})) == ["ok", "inexact"]


@pytest.mark.usefixtures("no_children")
@pytest.mark.isolated
def test_variants_with_nan_are_wrong_with_another_shape_unjudged_and_with_other_inputs_skipped():
    path = manifest(
        first=onnx_file(),
        nan=onnx_file("nan.onnx", ["Neg", "Sqrt"]),
        summed=one_node("summed.onnx", "ReduceSum"),
        longer=one_node("longer.onnx", "Abs", ("x", TensorProto.FLOAT, [5])),
        half=one_node("half.onnx", "Abs", ("x", TensorProto.FLOAT16, [4])),
    )
    assert one_round(decide_here(path=path)) == ["ok", "wrong", "unjudged", "skipped", "unjudged"]


@pytest.mark.usefixtures("no_children")
def test_sub_models_are_run_together_each_on_its_own_inputs():
    files = [{"role": role, "path": str(onnx_file(f"{role}.onnx"))} for role in ("encode", "decode")]
    path = write("m.json", {"version": 1, "name": "m", "variants": [{"name": "split", "files": files}]})
    given = Inputs(
        {"x": np.ones(4, "float32"), "decode/x": np.full(4, 2, "float32")}, "files", file=Path("in.npz")
    )
    reference = set_up(decide_here(path=path), [given]).reference
    assert reference.inputs[0].shapes == {"encode/x": (4,), "decode/x": (4,)}
    assert {name: each[0] for name, each in reference.answers[0].first.items()} == {
        "encode/y": 1,
        "decode/y": 2,
    }


@pytest.mark.usefixtures("no_children")
@pytest.mark.isolated
def test_a_session_that_the_program_builds_again_counts_towards_each_run(monkeypatch):
    decision, build = decide_here(), trial.build
    monkeypatch.setattr(trial, "build", lambda *given: time.sleep(0.04) or build(*given))
    (result,) = set_up(decision, builds=0.5).measure(list_candidates(decision)).values()
    assert result.timing.latency >= 0.015


@pytest.mark.slow
@pytest.mark.isolated
def test_trials_share_one_prepared_model_that_is_not_in_the_users_cache():
    decision = decide_here(rules="options: [{id: prepare, compile: true}]")
    (base,) = list_candidates(decision)
    set_up(decision).measure([base, base.varied({THREADS: "1"}), base.varied({ARENA: "false"})])
    assert len(list(Path("cache").glob("*/prepared"))) == 1
    assert not list(Path(os.environ["ORTPOLICY_CACHE"]).glob("*/prepared"))


@pytest.mark.isolated
@pytest.mark.usefixtures("no_children")
def test_an_ep_is_judged_as_a_guard_judges_it(stand_in):
    """Half a percent is too much for a CPU, and not for a GPU."""
    late = Fault("wrong", after=2)
    ep = stand_in(devices=[gpu(AMD, 1, fault="inexact"), gpu(AMD, 2, fault=late), host_cpu(fault="inexact")])
    assert one_round(decide_here(ep)) == ["ok", "wrong", "ok", "wrong"]


@pytest.mark.isolated
@pytest.mark.usefixtures("no_children")
def test_a_model_that_draws_random_numbers_is_timed_and_not_judged(stand_in):
    nodes = [
        helper.make_node("RandomNormalLike", ["x"], ["noise"]),
        helper.make_node("Relu", ["noise"], ["y"]),
    ]
    path = graph_file("model.onnx", nodes, ("x", TensorProto.FLOAT, [1000]))
    assert one_round(decide_here(stand_in(), path=path)) == ["unjudged", "ok"]


@pytest.mark.parametrize(("free", "sizes"), [(2**40, [2, 1]), (2**20, [1, 1, 1])])
@pytest.mark.isolated
@pytest.mark.usefixtures("no_children")
def test_those_on_the_cpu_run_side_by_side_if_memory_allows(stand_in, monkeypatch, free, sizes):
    decision = decide_here(stand_in(devices=[host_cpu(), gpu()]))
    monkeypatch.setattr(bench, "free_memory", lambda: free)
    assert [len(batch) for batch in set_up(decision)._batches(list_candidates(decision))] == sizes


@pytest.mark.parametrize(("peaks", "count"), [([100, 101], 1), ([100, 150, 150], 2), ([1, 2, 3, 4, 5], 3)])
def test_a_measurement_warms_up_while_its_memory_grows(monkeypatch, peaks, count):
    runs = []
    monkeypatch.setattr(measuring, "peak_memory", lambda: peaks[len(runs)])
    measuring._warm_up([lambda: runs.append(None)])
    assert len(runs) == count


@pytest.mark.slow
@pytest.mark.isolated
def test_each_fault_becomes_a_deny_row_and_a_refusal_to_start_does_not(stand_in):
    faults = ["crash_create", "crash_run", "hang_run", "fail_run", "fail_create", "no_nodes"]
    devices = [gpu(AMD, number + 1, fault=fault) for number, fault in enumerate(faults)]
    site(stand_in(devices=[*devices, host_cpu(fault="inexact")]))

    report = tune("--timeout", 10)

    assert statuses(report) == ["broken", "crashed", "crashed", "failed", "failed", "hung", "ok", "wrong"]
    assert [row["deny"].split()[0] for row in rows()] == ["crashed", "crashed", "hung:", "failed", "wrong:"]
    assert "is off by 0.005, and the tolerance is 0.001" in rows()[-1]["deny"]
    assert report["winner"]["ep"] == report["after"]["ep"] == "CPUExecutionProvider"


@pytest.mark.slow
@pytest.mark.isolated
def test_a_hung_ep_cannot_use_up_the_budget_and_is_not_denied_for_it(stand_in):
    site(stand_in(devices=[gpu(AMD, 1, fault="hang_run"), gpu(AMD, 2, fault=slow(1))]))
    started = time.monotonic()
    report = tune("--budget", 20, "--device", "gpu", status=1)
    assert time.monotonic() - started < 20
    assert (statuses(report), rows()) == (["ok", "skipped"], [])
    assert "not measured, since it gave no answer in " in report["summary"]
    assert "lower `--timeout` to deny it as hung" in report["summary"]


@pytest.mark.slow
@pytest.mark.isolated
def test_an_ep_that_hangs_after_it_has_answered_is_denied_long_before_the_timeout(stand_in, monkeypatch):
    monkeypatch.setattr(bench, "_STALL_SECONDS", 1)
    decision = decide_here(stand_in(devices=[gpu(fault=Fault("hang_run", after=4))]))
    assert one_round(decision, budget=300) == ["hung", "ok"]


@pytest.mark.isolated
@pytest.mark.usefixtures("no_children")
def test_an_ep_is_held_against_the_reference_of_its_guard(stand_in):
    """Without VNNI, the CPU EP's usual int8 overflows here, and would have a right EP denied."""
    weights = f"int8[64,1] w = {{{','.join(['127'] * 64)}}}, int8 none = {{0}}"
    body = """positive = Relu(x) q, scale, zero = DynamicQuantizeLinear(positive)
        whole = MatMulInteger(q, w, zero, none) y = Cast<to=1>(whole)"""
    header = '<ir_version: 9, opset_import: ["" : 17]> g (float[1,64] x) => (float[1,1] y)'
    path = write("model.onnx", parser.parse_model(f"{header} <{weights}> {{{body}}}").SerializeToString())
    rules = """options:
      - {id: exact, when: {device.type: gpu}, config: {session.x64quantprecision: true}}
      - {id: quick, config: {session.x64quantprecision: false}}"""
    assert one_round(decide_here(stand_in(), path=path, rules=rules)) == ["ok", "ok"]


@pytest.mark.slow
@pytest.mark.isolated
@pytest.mark.usefixtures("openvino", "no_children")
def test_an_ep_that_works_but_cannot_build_whispers_decoder_is_denied_it():
    from huggingface_hub import hf_hub_download

    write("site.yaml", SETTLED)
    decoder = hf_hub_download("Xenova/whisper-tiny", "onnx/decoder_model_merged.onnx")
    sizes = ["batch_size=1", "decoder_sequence_length=4", "past_decoder_sequence_length=1"]
    sizes += ["encoder_sequence_length / 2=1500", "encoder_sequence_length_out=1500"]

    report = tune(*(f"--dim={size}" for size in sizes), "--value", "use_cache_branch=false", model=decoder)

    assert statuses(report) == ["ok", "unsupported"]
    assert [row["ep.name"] for row in rows() if row["deny"]] == ["openvino"]
