"""What a program can bring to a verified session: bytes, `configure`, custom operators, its thread pool."""

import json
import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import ortpolicy
import standin
from model_support import matmul, scale_of
from ortpolicy.trials.causes import cause_in
from session_support import CPU_EP, answer, feed, graph, manifest, program, relu
from support import ROOT, decide_here, onnx_file, policy, with_plugins, write

CAREFUL = "options: [{id: careful, probe: true, guard: true, compile: true%s}]"


@pytest.fixture
def library(tmp_path):
    return standin.build(tmp_path, ROOT / "tests/ort/custom_op.c")


def scaled(factor):
    def configure(options):
        weights = onnxruntime.OrtValue.ortvalue_from_numpy(np.eye(16, dtype="f") * factor)
        options.add_external_initializers(["w"], [weights])

    return configure


@pytest.mark.isolated
def test_custom_operators_reach_the_session_its_probe_and_its_reference(stand_in, library):
    ep = stand_in()
    path = graph("g (float[4] x) => (float[4] y) {r = Relu(x) y = test.Twice(r)}", opsets=', "test": 1')
    with pytest.raises(ortpolicy.ApplyError, match="Twice") as caught:
        ortpolicy.apply(decide_here(ep, path=path))
    assert type(caught.value.__cause__).__module__.startswith("onnxruntime")

    for more, configure in [
        (f", session: {{custom_ops_libraries: [custom_op{standin.SUFFIX}]}}", None),
        ("", lambda options: options.register_custom_ops_library(str(library))),
    ]:
        applied = ortpolicy.apply(decide_here(ep, rules=CAREFUL % more, path=path), configure=configure)
        assert answer(applied.session) == relu(2)
        assert (applied.plan.ep, applied.attempts[0].notes[0]) == (ep.name, "passed its probe")
        assert not any("not compared" in note for note in applied.attempts[0].notes)


def test_weights_from_configure_are_probed_and_get_a_compiled_model_of_their_own(openvino):
    rules, path = policy(CAREFUL % "", default=True), matmul("model.onnx", weights="w.bin")
    for factor in (2, 3):
        session = ortpolicy.create_session(path, policy=rules, ep="openvino", configure=scaled(factor))
        assert scale_of(session) == factor
    assert len(list(Path(os.environ["ORTPOLICY_CACHE"]).rglob("seal.json"))) == 2


def test_an_ep_that_ignores_add_initializer_is_caught(openvino):
    weights = onnxruntime.OrtValue.ortvalue_from_numpy(np.eye(16, dtype="f") * 2)
    rules = policy(
        "devices: [{id: a, when: {ep.name: openvino}, prefer: fast}]\noptions: [{id: b, guard: true}]"
    )
    session = ortpolicy.create_session(
        matmul("m.onnx"), policy=rules, configure=lambda o: o.add_initializer("w", weights)
    )
    assert scale_of(session) == 2


def test_the_plan_outranks_configure():
    def configure(options):
        options.logid, options.intra_op_num_threads = "mine", 5

    rules = policy("options: [{id: a, session: {intra_op_num_threads: 1}}]")
    session = ortpolicy.create_session(onnx_file(), policy=rules, ep="cpu", configure=configure)
    assert (session.get_session_options().logid, session.get_session_options().intra_op_num_threads) == (
        "mine",
        1,
    )


def test_an_error_in_configure_is_the_programs_own():
    with pytest.raises(ZeroDivisionError):
        ortpolicy.create_session(onnx_file(), configure=lambda options: 1 / 0)
    with pytest.raises(ortpolicy.InputError, match="`configure` takes a function"):
        ortpolicy.create_session(onnx_file(), configure=onnxruntime.SessionOptions())


def test_a_probe_says_so_if_it_cannot_repeat_configure():
    decision = decide_here(rules="options: [{id: a, probe: true}]", ep="cpu")
    applied = ortpolicy.apply(
        decision, configure=lambda o: o.set_provider_selection_policy_delegate(lambda *_: [])
    )
    assert applied.attempts[0].notes[0].startswith("not probed")


def test_a_model_given_as_bytes_reaches_no_disk(openvino, tmp_path, monkeypatch):
    path = matmul("secret.onnx", scale=1234.5)
    content = path.read_bytes()
    path.unlink()
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    rules = policy(CAREFUL % "", default=True)
    session = ortpolicy.create_session(content, name="vault", policy=rules, ep="openvino", audit="audit")
    assert scale_of(session) == 1234.5
    written = [*tmp_path.rglob("*"), *Path(os.environ["ORTPOLICY_CACHE"]).rglob("*")]
    everything = b"".join(each.read_bytes() for each in written if each.is_file())
    assert np.float32(1234.5).tobytes() + bytes(64) not in everything
    assert b'"model":"vault"' in everything
    assert b"passed its probe" in everything


def test_a_component_picks_one_role_of_a_folder():
    onnx_file("whisper/encoder_model.onnx", ["Neg"])
    onnx_file("whisper/decoder_model.onnx")
    with pytest.raises(ortpolicy.InputError, match="`component=`"):
        ortpolicy.create_session("whisper")
    assert answer(ortpolicy.create_session("whisper", component="decoder_model")) == relu()


def test_run_options_serve_the_calls_that_pass_none():
    rules = policy("options: [{id: a, run_options: {memory.enable_memory_arena_shrinkage: 'nowhere:0'}}]")
    session = ortpolicy.create_session(onnx_file(), policy=rules, ep="cpu")
    binding = session.io_binding()
    binding.bind_cpu_input("x", feed()["x"])
    binding.bind_output("y")
    for run in (
        lambda *own: session.run(None, feed(), *own),
        lambda *own: session.run_with_iobinding(binding, *own),
    ):
        with pytest.raises(Exception, match="nowhere"):
            run()
        run(onnxruntime.RunOptions())


def test_a_programs_global_thread_pool_is_used():
    onnx_file()
    write(
        "site.yaml", f"version: 1\n{with_plugins()}options: [{{id: a, session: {{intra_op_num_threads: 1}}}}]"
    )
    result = program("""
        import onnxruntime
        onnxruntime.set_global_thread_pool_sizes(2, 1)
        session = ortpolicy.create_session("model.onnx", policy="site.yaml")
        print(session.get_session_options().use_per_session_threads)
    """)
    assert (result.stdout, result.stderr) == ("False\n", "")
    assert ortpolicy.create_session("model.onnx").get_session_options().use_per_session_threads


@pytest.mark.isolated
def test_a_model_in_ort_format_runs_on_an_ep_that_can_run_it(stand_in):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "model.ort"
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    onnxruntime.InferenceSession(onnx_file(), options, providers=[CPU_EP])
    ep = stand_in()
    applied = ortpolicy.apply(
        decide_here(ep, rules="options: [{id: a, min_node_share: 0.9}]", path="model.ort")
    )
    assert (applied.plan.ep, applied.warnings, answer(applied.session)) == (ep.name, (), relu())
    assert answer(ortpolicy.apply(decide_here(ep="cpu", path="model.ort")).session) == relu()


@pytest.mark.isolated
def test_each_role_firmware_and_variable_has_its_own_cache_folder(stand_in, monkeypatch):
    ep = stand_in(name="VitisAIExecutionProvider")
    firmware = write("npu.xclbin", "one").absolute()
    options = f"{{xclbin: '{firmware}', cache_dir: '${{cache_dir}}', nested: {{at: '${{cache_dir}}/x'}}}}"
    rules = f"options: [{{id: a, provider_options: {options}}}]"
    path = manifest(only={role: onnx_file(f"{role}/model.onnx") for role in ("query", "passage")})
    decision = decide_here(ep, rules=rules, path=path)

    def folders():
        ortpolicy.apply(decision, fallback=False)
        given = [each.options for each in ep.sessions()[-2:]]
        assert all(Path(each["cache_dir"]).is_dir() for each in given)
        assert all(json.loads(each["nested"]) == {"at": f"{each['cache_dir']}/x"} for each in given)
        return [each["cache_dir"] for each in given]

    first = folders()
    assert folders() == first
    onnxruntime.InferenceSession(**ortpolicy.session_args(decision, "passage"))
    assert ep.sessions()[-1].options["cache_dir"] == first[1]
    write(firmware, "two")
    overwritten = folders()
    monkeypatch.setenv("XLNX_VART_FIRMWARE", "elsewhere")
    assert len({*first, *overwritten, *folders()}) == 6


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (
            "provider_bridge_ort.cc:2310 Create] /src/factory.cc:141 string Parse(const Options&) "
            "[ERROR] [OpenVINO] Device GPU is not available",
            "[OpenVINO] Device GPU is not available",
        ),
        (
            "provider_bridge_ort.cc:2367 TryGetProviderInfo_CUDA] /src/bridge.cc:1952 Provider& Get() "
            "[ONNXRuntimeError] : 1 : FAIL : libcublasLt.so.13: cannot open shared object file",
            "libcublasLt.so.13: cannot open shared object file",
        ),
    ],
)
def test_the_cause_is_the_error_in_onnxruntimes_log(entry, cause):
    warning = "\x1b[0;93m2026-01-01 [W:onnxruntime:Default, state.cc:1 Create] Failed to create it.\x1b[m\n"
    assert cause_in(f"{warning}\x1b[1;31m2026-01-01 [E:onnxruntime:Default, {entry}\n\x1b[m\n") == cause
    assert (cause_in(warning), cause_in("")) == ("Failed to create it.", None)
