"""One ONNX file: the files that it needs, and what is wrong with a bad one."""

import os
import random
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import ortpolicy
from model_support import LFS_POINTER, context_node, matmul, node, only, refusal, save, value, weight
from ortpolicy.models import onnx_files, variants
from session_support import graph
from support import CPU, machine, onnx_file, write


def test_a_bare_file_is_a_model_with_one_variant():
    path = onnx_file("tiny.onnx", ("Relu", "Neg", "Relu"), {"author": "us", "vocabulary": "x" * 2000})
    model = ortpolicy.load_model(path, arch="llama")
    (variant,) = model.variants
    assert (model.name, model.arch, variant.name) == ("tiny", "llama", "default")
    assert (variant.ops, variant.opset, variant.precision) == (("Neg", "Relu"), 17, "fp32")
    assert (variant.size, variant.present, variant.compiled) == (path.stat().st_size, True, False)
    assert variant.files[0].path == str(path.absolute())
    assert variant.files[0].metadata == {"author": "us"}


def test_a_compiled_file_belongs_to_its_ep_and_its_binary_counts():
    metadata = {"ep_compatibility_info.QNNExecutionProvider": "soc=60"}
    path = save("m.onnx", [context_node("m.bin", embed_mode=0, source="QNN")], metadata=metadata)
    assert "is missing its compiled code, `m.bin`" in refusal(path)
    write("m.bin", b"1" * 100)
    variant = only(path)
    assert (variant.ep, variant.compiled) == ("QNNExecutionProvider", True)
    assert (variant.files[0].compatibility_info, variant.size) == ("soc=60", path.stat().st_size + 100)
    write("m.bin", b"2" * 100)
    assert only(path).digest != variant.digest


def test_the_weights_of_a_wrapped_openvino_model_count():
    path = save("m.onnx", [context_node("ir.xml", embed_mode=0)])
    sizes = [each.stat().st_size for each in (path, write("ir.xml", "<net/>"), write("ir.bin", b"weights"))]
    assert only(path).size == sum(sizes)


def test_without_metadata_the_context_node_names_the_ep():
    variant = only(save("m.onnx", [context_node(b"\xff" * 99_999, source="OpenVINOExecutionProvider.AUTO")]))
    assert (variant.ep, variant.compiled) == ("OpenVINOExecutionProvider", True)
    assert variant.files[0].compatibility_info is None


def saved_as_ort(text):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "m.ort", 3
    source = graph(text, opsets=', "com.microsoft.nchwc": 1')
    onnxruntime.InferenceSession(str(source), options, providers=["CPUExecutionProvider"])
    return Path("m.ort")


BRANCHING = """g (float[4] x, bool c) => (float[4] y) {
    y = If(c) <then_branch = a () => (float[4] p) {p = Relu(x)},
               else_branch = b () => (float[4] q) {q = Neg(x)}>
}"""


@pytest.mark.each_ort
def test_a_file_in_orts_own_format_gives_its_operators():
    variant = only(path := saved_as_ort(BRANCHING))
    assert (variant.ops, variant.domains) == (("If", "Neg", "Relu"), ("ai.onnx",))
    assert (variant.dynamic, variant.present, variant.size) == (None, True, path.stat().st_size)


def test_a_file_in_orts_own_format_that_was_optimised_for_one_cpu_is_warned_of():
    text = "g (float[1,16,2,2] x) => (float[1,16,2,2] y) {y = com.microsoft.nchwc.ReorderInput(x)}"
    (warning,) = (
        ortpolicy.load_policy().decide(machine(CPU), ortpolicy.load_model(saved_as_ort(text))).warnings
    )
    assert "was optimised for one kind of CPU" in warning


def test_damage_to_a_file_in_orts_own_format_is_left_for_ort_to_report():
    whole, chance = saved_as_ort(BRANCHING).read_bytes(), random.Random(0)
    assert only(whole[:40]).ops is None
    for _ in range(200):
        at = chance.randrange(8, len(whole))
        assert only(whole[:at] + chance.randbytes(4) + whole[at + 4 :]).present


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (LFS_POINTER, "is a Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>404</html>", "is an HTML or XML page"),
        (b'{"error": "Access to this model is restricted"}', "is JSON"),
        (b"PK\x03\x04 archive/data.pkl", "PyTorch checkpoint"),
        (b"Entry not found", "is not an ONNX model"),
        (bytes(4096), "is not an ONNX model"),
    ],
)
def test_what_is_not_a_model_is_named(content, words):
    assert words in refusal(write("m.onnx", content))


def test_a_file_cut_anywhere_is_called_truncated():
    whole = matmul("whole.onnx").read_bytes()
    for length in {*range(1, 80), *range(1, len(whole), 97), *range(len(whole) - 60, len(whole))}:
        assert "is truncated" in refusal(write("m.onnx", whole[:length])), length


def test_a_missing_file_gets_a_suggestion():
    onnx_file("model.onnx")
    assert "did you mean `model.onnx`?" in refusal("modle.onnx")


def test_external_weights_count_and_are_checked():
    path = matmul("m.onnx", weights="data/w.bin")
    data = Path("data/w.bin").read_bytes()
    assert only(path).size == path.stat().st_size + len(data)
    write("data/w.bin", data[:-1])
    assert f"is truncated: it has {len(data) - 1:,} bytes" in refusal(path)
    write("data/w.bin", LFS_POINTER)
    assert "is a Git LFS pointer" in refusal(path)
    Path("data/w.bin").unlink()
    assert "is missing its weights, `data/w.bin`" in refusal(path)


@pytest.mark.parametrize(
    "location", ["../w.bin", "{here}/w.bin", "C:\\w.bin", pytest.param("link.bin", marks=pytest.mark.unix)]
)
def test_weights_outside_the_folder_are_refused(location):
    matmul("source.onnx", weights="w.bin")
    proto = onnx.load("source.onnx", load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = location.format(here=Path.cwd())
    write("model/m.onnx", proto.SerializeToString())
    if location == "link.bin":
        Path("model/link.bin").symlink_to("../w.bin")
    assert "keeps its weights outside its folder" in refusal("model/m.onnx")


def test_any_bytes_give_a_model_that_saves_or_an_error():
    branch = helper.make_graph([node("Constant", value=weight(np.int8, 2))], "branch", [], [value("y")])
    write("c.bin", b"compiled")
    nodes = [
        node("If", then_branch=branch),
        context_node("c.bin", embed_mode=0, source="X"),
        node("MatMulNBits"),
    ]
    seeds = [
        save("a.onnx", nodes, metadata={"ep_compatibility_info.X": "1", "k": "v"}).read_bytes(),
        matmul("b.onnx", weights="w.bin").read_bytes(),
    ]
    chance, outcomes = random.Random(8), Counter()
    for _ in range(1500):
        data = bytearray(chance.choice(seeds))
        for _ in range(chance.randint(1, 3)):
            at, length = chance.randrange(len(data)), chance.choice([1, 1, 1, 2, 11])
            noise = chance.choice([chance.randbytes(length), b"\xff" * length, bytes(length)])
            data[at : at + chance.choice([length, length, length, 0])] = noise
        try:
            model = ortpolicy.load_model(write("m.onnx", bytes(data)))
        except ortpolicy.Error:
            outcomes["error"] += 1
        else:
            outcomes["model"] += 1
            assert ortpolicy.load_model(write("saved.json", model.to_dict())) == model
    assert min(outcomes["error"], outcomes["model"]) > 100


def test_a_file_that_shrinks_while_its_graph_is_read_is_an_error(monkeypatch):
    path = save("m.onnx", [node("Relu", name="n" * 100)] * 1000)
    scan = onnx_files.scan
    monkeypatch.setattr(onnx_files, "scan", lambda wire: (os.truncate(path, 10), scan(wire))[1])
    assert "`" + str(path.absolute()) in refusal(path)


@pytest.mark.parametrize("replaced", ["m.onnx", "w.bin"])
def test_facts_of_one_file_never_stand_beside_the_hash_of_another(monkeypatch, replaced):
    path, sha256_of = matmul("m.onnx", weights="w.bin"), variants.sha256_of
    matmul("new/m.onnx", weights="w.bin", dtype=np.float64)
    monkeypatch.setattr(
        variants, "sha256_of", lambda file: (Path("new", replaced).replace(replaced), sha256_of(file))[1]
    )
    assert f"{replaced}` changed while it was being read" in refusal(path)
