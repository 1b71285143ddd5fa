"""What `tune` gives a model, and how it refuses inputs. No refusal may become a row."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from ortpolicy.tuning import measuring
from standin import gpu
from support import cli, onnx_file, with_plugins, write
from tuning_support import rows, site, statuses, tune

pytestmark = [pytest.mark.each_ort, pytest.mark.slow]


def graph_file(name, nodes, wire, *weights):
    output = helper.make_empty_tensor_value_info("y")
    graph = helper.make_graph(nodes, "g", [helper.make_tensor_value_info(*wire)], [output], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    return write(name, model.SerializeToString())


def embedding(vocabulary=50):
    table = numpy_helper.from_array(np.eye(vocabulary, dtype="float32"), "table")
    gather = helper.make_node("Gather", ["table", "input_ids"], ["y"])
    return graph_file("model.onnx", [gather], ("input_ids", TensorProto.INT64, ["batch", 8]), table)


def manifest(**files):
    variants = [{"name": name, "files": [{"path": str(path)}]} for name, path in files.items()]
    return write("m.json", {"version": 1, "name": "m", "variants": variants})


def refusal(*flags):
    write("site.yaml", "version: 1\n" + with_plugins())
    done = cli("tune", "model.onnx", "--policy", "site.yaml", *flags)
    assert done.returncode == 2, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    assert not list(Path().glob("tuned/*.csv"))
    return done.stderr


IDS = np.ones((1, 8), "int64")


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({"input_id": IDS}, "did you mean `input_ids`?"),
        ({"arr_0": IDS}, "numpy.savez(file, input_ids=...)"),
        ({}, "there is no array for the input `input_ids`"),
        ({"input_ids": IDS[0]}, "has the shape [8], and the model takes [batch, 8]"),
        ({"input_ids": IDS.astype("float32")}, "is float32, and the model takes int64"),
        ({"input_ids": IDS * 50}, "the model refuses the inputs on the CPU EP"),
    ],
)
def test_arrays_that_do_not_suit_the_model_are_refused(arrays, expected):
    embedding()
    np.savez("in.npz", **arrays)
    assert expected in refusal("--inputs", "in.npz")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--dim", "bach=2"], "did you mean `batch`?"),
        (["--dim", "batch"], "as in `batch=16`"),
        (["--dim", "batch=99999999999"], "the limit of 4 GiB"),
        (["--dim", "batch=2", "--inputs", "in.npz"], "--dim is for made-up inputs"),
        (["--shape", "input_ids=2x9"], "has the shape [2, 9], and the model takes [batch, 8]"),
        (["--shape", "input_ids=2*8"], "as in `x=1x3x48x320`"),
        (["--shape", "input_id=2x8"], "did you mean `input_ids`?"),
        (["--value", "input_ids=1.5"], "is int64, and cannot be `1.5`"),
        (["--shape", "input_ids=[2, 8]", "--value", "input_ids=50"], "on the CPU EP (input_ids [2, 8])"),
        (["--tolerance", "nan"], "not a finite number"),
        (["--key", "host.labels.rack"], "has no value here"),
        (["--out", "model.onnx"], "cannot write to `model.onnx`"),
    ],
)
def test_bad_flags_are_refused(flags, expected):
    embedding()
    assert expected in refusal(*flags)


def test_inputs_that_give_only_nan_are_refused():
    onnx_file(ops=["Neg", "Sqrt"])
    assert "no output but NaN" in refusal()


def test_made_up_tokens_expose_a_variant_that_is_right_only_for_ones():
    table = np.eye(50, dtype="float32")
    table[2:] = 0
    gather = helper.make_node("Gather", ["table", "input_ids"], ["y"])
    wire = ("input_ids", TensorProto.INT64, ["batch", 8])
    manifest(
        good=embedding(), bad=graph_file("bad.onnx", [gather], wire, numpy_helper.from_array(table, "table"))
    )
    site()
    assert statuses(tune("--dim", "batch=1", model="m.json")) == ["inexact", "ok"]


def test_variants_with_nan_are_wrong_with_another_shape_unjudged_and_with_other_inputs_skipped():
    four = ("x", TensorProto.FLOAT, [4])
    manifest(
        first=onnx_file(),
        half=graph_file(
            "half.onnx", [helper.make_node("Abs", ["x"], ["y"])], ("x", TensorProto.FLOAT16, [4])
        ),
        nan=onnx_file("nan.onnx", ["Neg", "Sqrt"]),
        summed=graph_file("summed.onnx", [helper.make_node("ReduceSum", ["x"], ["y"])], four),
        longer=graph_file(
            "longer.onnx", [helper.make_node("Abs", ["x"], ["y"])], ("x", TensorProto.FLOAT, [5])
        ),
    )
    site()
    report = tune(model="m.json")
    assert {result["variant"]: result["status"] for result in report["candidates"]} == {
        "first": "ok",
        "half": "unjudged",
        "nan": "wrong",
        "summed": "unjudged",
        "longer": "skipped",
    }
    assert [row["deny"] for row in rows()] == ["wrong: `y` holds NaN or infinity"]


def test_a_model_that_draws_random_numbers_is_timed_and_not_judged(stand_in):
    nodes = [
        helper.make_node("RandomNormalLike", ["x"], ["noise"]),
        helper.make_node("Relu", ["noise"], ["some"]),
        helper.make_node("NonZero", ["some"], ["y"]),  # so that the length differs too
    ]
    graph_file("model.onnx", nodes, ("x", TensorProto.FLOAT, [1000]))
    site(stand_in(devices=[gpu()]))
    report = tune()
    assert [(each["status"], bool(each["figures"])) for each in report["candidates"]] == [
        ("unjudged", True),
        ("ok", True),
    ]
    assert not any(row["deny"] for row in rows())
    assert any("answers are not judged" in warning for warning in report["warnings"])


def test_no_row_comes_of_a_shape_that_nobody_asked_for(stand_in):
    graph_file(
        "model.onnx", [helper.make_node("Relu", ["x"], ["y"])], ("x", TensorProto.FLOAT, ["?", "?", None])
    )
    site(stand_in(devices=[gpu(fault="wrong")]))

    guessed = tune()
    assert (guessed["outcome"], statuses(guessed), rows()) == ("shapes_guessed", ["ok", "unjudged"], [])
    assert "--shape x=1x1x1" in guessed["summary"]

    asked = tune("--shape", "x=2x3x4", "--value", "x=0.5")
    assert (asked["inputs"]["shapes"], statuses(asked), len(rows())) == ({"x": [2, 3, 4]}, ["ok", "wrong"], 1)


def test_each_of_several_files_is_run_and_a_bad_one_is_named():
    embedding()
    for batch in (1, 2):
        np.savez(f"{batch}.npz", input_ids=IDS.repeat(batch, 0))
    np.savez("bad.npz", input_ids=IDS * 50)
    assert "--> bad.npz" in refusal("--inputs", "1.npz", "--inputs", "bad.npz")
    site()
    samples = tune("--inputs", "1.npz", "--inputs", "2.npz")["inputs"]["samples"]
    assert [(each["shapes"]["input_ids"], each["share"]) for each in samples] == [
        ([1, 8], 0.5),
        ([2, 8], 0.5),
    ]


def test_a_manifests_samples_are_used_and_their_outputs_checked():
    np.savez("sample.npz", x=np.ones(4, "float32"), y=np.full(4, 2, "float32"))
    variants = [{"name": "only", "files": [{"path": str(onnx_file())}]}]
    write("m.json", {"version": 1, "name": "m", "variants": variants, "samples": ["sample.npz"]})
    site()
    report = tune(model="m.json")
    assert Path(report["inputs"]["file"]).name == "sample.npz"
    assert any("samples hold: it is off by 0.5" in warning for warning in report["warnings"])


@pytest.mark.parametrize(
    ("peaks", "warm_ups"), [([100, 101], 1), ([100, 150, 150], 2), ([100, 200, 300, 400, 500], 3)]
)
def test_a_turn_warms_up_while_its_memory_grows(monkeypatch, peaks, warm_ups):
    runs = []
    monkeypatch.setattr(measuring, "_peak_memory", lambda: peaks[len(runs)])
    measuring._warm_up([SimpleNamespace(run=lambda: runs.append(None))])
    assert len(runs) == warm_ups
