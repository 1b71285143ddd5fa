"""Unmodified programs that name one file, and run another of its variants."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import ortpolicy
from audit_support import audit
from model_support import matmul
from program_support import app, applied, governed, plain, said, site
from session_support import graph
from support import policy

SIBLINGS = "models: [{id: ours, when: {model.name: tiny}, variants_from: siblings}]\n"
OTHER = "variants: [{id: other, when: {model.as_asked: false}, prefer: any will do}]\n"
INT8 = "variants: [{id: small, when: {model.precision: int8}, prefer: good enough for search}]\n"


@pytest.mark.each_ort
def test_a_program_follows_its_siblings_as_they_come_and_go_and_the_record_names_both_files():
    own, sibling = matmul("tiny/model.onnx"), matmul("tiny/model_opt.onnx", scale=2)
    site(rules=SIBLINGS + OTHER)
    script = app("""
        import os
        def answer(options=None):
            session = ort.InferenceSession("tiny/model.onnx", options)
            say(float(session.run(None, {"x": np.ones((1, 16), "f")})[0][0, 0]), session._model_path)
        answer()
        options, weights = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(np.eye(16, dtype="f") * 5)
        options.add_initializer("w", weights)
        answer(options)
        os.rename("tiny/model_opt.onnx", "away.onnx")
        answer()
    """)
    assert said(governed(script)) == [[scale, "tiny/model.onnx"] for scale in (2, 5, 1)]
    named = [(Path(each["asked_file"]), Path(each["file"]), each["degraded"]) for each in applied()]
    assert named == [(own.absolute(), each.absolute(), False) for each in (sibling, own, own)]
    assert "ours" in applied()[0]["rules"]

    assert (
        audit("replay", "audit").exit_code == audit("replay", "audit", "--policy", "site.yaml").exit_code == 0
    )
    site(rules=OTHER)
    (change,) = json.loads(audit("replay", "audit", "--policy", "site.yaml", "--json").stdout)["differences"]
    assert (change["was"]["variant"], change["now"]["variant"]) == ("opt", "default")


def test_a_variant_that_does_not_load_leaves_the_program_its_own_file():
    Path("tiny").mkdir()
    graph("g (float[4] x) => (float[4] y) {y = Relu(x)}", "tiny/model.onnx")
    graph("g (float[4] x) => (float[4] y) {y = NoSuchOperator(x)}", "tiny/model_opt.onnx")
    site(rules=SIBLINGS + OTHER)
    script = app("say(ort.InferenceSession('tiny/model.onnx', enable_fallback=0).run(None, X)[0].tolist())")
    assert said(governed(script)) == [[[0, 2, 0, 4]]]
    assert [each["variant"] for each in applied()[0]["setbacks"]] == ["opt"]


@pytest.mark.each_ort
def test_an_int8_variant_that_ortpolicy_picks_does_not_saturate():
    Path("tiny").mkdir()
    head = "g (float[1,64] x) => (float[1,1] y)"
    graph(f"{head} <int64[1] last = {{1}}> {{y = ReduceSum(x, last)}}", "tiny/model.onnx")
    weights = f"int8[64,1] w = {{{','.join(['127'] * 64)}}}, int8 none = {{0}}, float step = {{{1 / 127}}}"
    body = """q, scale, zero = DynamicQuantizeLinear(x) whole = MatMulInteger(q, w, zero, none)
        real = Cast<to=1>(whole) both = Mul(scale, step) y = Mul(real, both)"""
    graph(f"{head} <{weights}> {{{body}}}", "tiny/model_int8.onnx")
    site(rules=SIBLINGS + INT8)
    script = app(
        "say(ort.InferenceSession('tiny/model.onnx').run(None, {'x': np.full((1, 64), 3, 'f')})[0].item())"
    )
    assert said(governed(script)) == [[pytest.approx(192, abs=0.01)]]
    assert applied()[0]["variant"] == "int8"


@pytest.mark.each_ort
def test_int8_is_right_without_a_zero_point_and_without_graph_optimisations():
    weights = f"int8[64,1] w = {{{','.join(['127'] * 64)}}}, int8 none = {{0}}, float step = {{{1 / 127}}}"
    dynamic = """q, scale, zero = DynamicQuantizeLinear(x) whole = MatMulInteger(q, w, zero%s)
        real = Cast<to=1>(whole) both = Mul(scale, step) y = Mul(real, both)"""
    bodies = {
        "a": dynamic % "",
        "b": "f = DequantizeLinear(w, step) y = MatMul(x, f)",
        "c": dynamic % ", none",
    }
    head = "g (float[1,64] x) => (float[1,1] y)"
    for name, body in bodies.items():
        graph(f"{head} <int64[1] last = {{1}}> {{y = ReduceSum(x, last)}}", f"{name}.onnx")
        graph(f"{head} <{weights}> {{{body}}}", f"{name}_int8.onnx")
    variants = [ortpolicy.load_model(f"{name}_int8.onnx").variants[0] for name in bodies]
    assert [each.no_zero_point for each in variants] == [True, True, None]
    site(rules="models: [{id: ours, variants_from: siblings}]\n" + INT8)
    script = app("""
        basic = ort.SessionOptions()
        basic.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        for arguments in ["a.onnx"], ["b.onnx"], ["c.onnx", basic]:
            say(round(ort.InferenceSession(*arguments).run(None, {"x": np.full((1, 64), 3, "f")})[0].item()))
    """)
    assert said(governed(script)) == [[192]] * 3


@pytest.mark.slow
def test_a_program_gets_the_model_that_was_compiled_for_openvino_and_the_source_when_that_is_stale(openvino):
    own, compiled = matmul("tiny/model.onnx", scale=3), Path("tiny/model_ctx.onnx")
    ortpolicy.discover()
    options = onnxruntime.SessionOptions()
    devices = [each for each in onnxruntime.get_ep_devices() if each.ep_name == "OpenVINOExecutionProvider"]
    options.add_provider_for_devices(devices[:1], {})
    onnxruntime.ModelCompiler(options, own, embed_compiled_data_into_model=False).compile_to_file(
        str(compiled)
    )
    policy(SIBLINGS + "devices: [{id: intel, when: {ep.name: openvino}, prefer: measured}]", default=True)
    script = app("""
        session = ort.InferenceSession("tiny/model.onnx")
        say(float(session.run(None, {"x": np.ones((1, 16), "f")})[0][0, 0]))
    """)
    assert said(governed(script)) == [[3]]
    assert "unchecked" not in applied()[0]
    # The compiled model is now of other weights. A new cache cannot know that, but the guard finds out.
    matmul(own, scale=4)
    assert said(governed(script, env=os.environ | {"ORTPOLICY_CACHE": "new-cache"})) == [[4]]
    matmul(own, scale=3)

    proto = onnx.load(compiled)
    (entry,) = (each for each in proto.metadata_props if each.key.startswith("ep_compatibility_info."))
    entry.value = entry.value.replace("202", "201")  # as if an older OpenVINO had made it
    onnx.save(proto, compiled)
    assert said(governed(script)) == [[3]]
    ran = [(each["ep"], Path(each["file"]).name, each["degraded"]) for each in applied()]
    assert ran == [("OpenVINOExecutionProvider", each.name, False) for each in (compiled, compiled, own)]


@pytest.mark.slow
def test_chromadbs_embedder_runs_int8_and_fp32_again_when_the_sibling_is_missing_or_does_not_fit():
    pytest.importorskip("chromadb")
    from chroma_support import chroma_home, embedder_folder

    env, sibling = (
        os.environ | chroma_home("home", int8=True),
        embedder_folder("home") / "model_quantized.onnx",
    )
    site(rules=SIBLINGS.replace("tiny", "all-MiniLM-L6-v2") + INT8)
    script = app("""
        from chromadb.utils.embedding_functions import DefaultEmbeddingFunction
        say(*DefaultEmbeddingFunction()(["Where does this model run?"])[0].tolist())
    """)
    (small,) = said(governed(script, env=env))
    sibling.unlink()
    (missing,) = said(governed(script, env=env))
    matmul(sibling, dtype=np.int8)
    (unfit,) = said(governed(script, env=env))

    assert [Path(each["file"]).name for each in applied()] == [sibling.name, "model.onnx", "model.onnx"]
    assert missing == unfit == said(plain(script, env=env))[0] != small
    assert np.dot(small, missing) > 0.97
