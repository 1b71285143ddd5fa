"""Building and verifying sessions, through real ONNX Runtime and the stand-in EP."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnxruntime
import pytest

import ortpolicy
import standin
from audit_support import LOG, records
from session_support import X, card, outcomes
from support import CPU, decide_here, gpu, machine, onnx_file, policy, schema_errors, with_plugins, write


@pytest.mark.isolated
def test_the_second_of_two_gpus_is_the_one_bound(stand_in):
    ep = stand_in(devices=[card(0x41), card(0x42)])
    applied = ortpolicy.apply(decide_here(ep, worker=1))
    assert applied.plan.device == "gpu:0000:42:00.0"
    assert [device.index for device in ep.sessions()[0].devices] == [1]
    assert isinstance(applied.session, onnxruntime.InferenceSession)
    assert applied.session.run(None, {"x": X})[0].tolist() == [0, 2, 0, 4]
    assert (applied.degraded, applied.attempts[0].nodes) == (False, {ep.name: 1})
    assert schema_errors("applied", json.loads(json.dumps(applied.to_dict()))) == []


@pytest.mark.isolated
def test_a_gpu_and_an_npu_are_bound_together(stand_in):
    ep = stand_in(devices=[card(0x41), card(0x42), standin.npu()])
    ortpolicy.apply(decide_here(ep, rules="options: [{id: both, with_devices: {device.type: npu}}]"))
    assert [device.index for device in ep.sessions()[0].devices] == [0, 2]


@pytest.mark.isolated
def test_eps_stack_each_with_its_own_options(stand_in):
    first = stand_in(name="FirstExecutionProvider", devices=[card(0x41)], fault="no_nodes")
    second = stand_in(name="SecondExecutionProvider", devices=[card(0x41)])
    rules = """
        options:
          - {id: stack, when: {ep.name: first}, with_providers: [second], provider_options: {a: 1}}
          - {id: behind, when: {ep.primary: false}, provider_options: {b: 2}}
    """
    applied = ortpolicy.apply(decide_here(first, second, rules=rules))
    assert applied.session.get_providers() == [first.name, second.name, "CPUExecutionProvider"]
    assert (first.sessions()[0].options, second.sessions()[0].options) == ({"a": "1"}, {"b": "2"})


@pytest.mark.isolated
def test_the_devices_memory_serves_io_binding(stand_in):
    applied = ortpolicy.apply(decide_here(stand_in(devices=[card(0x41), card(0x42, memory=True)]), worker=1))
    assert applied.memory_info.device_mem_type == onnxruntime.OrtDeviceMemoryType.DEFAULT
    assert applied.host_memory_info.device_mem_type == onnxruntime.OrtDeviceMemoryType.HOST_ACCESSIBLE
    assert applied.memory_info.device_vendor_id == standin.AMD
    assert ortpolicy.apply(decide_here(ep="cpu")).memory_info is None


@pytest.mark.isolated
@pytest.mark.parametrize(
    ("fault", "rule", "words"),
    [
        ("fail_create", "hints: {}", "the stand-in was told to fail at creation"),
        ("no_nodes", "hints: {}", "StandIn took none of the 2 nodes"),
        (None, "min_node_share: 0.9", "StandIn took 50.0% of the nodes"),
        (None, "cpu_nodes: false", "fallback to CPU EP has been explicitly disabled"),
        ("no_nodes", "with_providers: [cpu]", "took none"),
    ],
)
def test_a_failure_falls_back_and_is_recorded(stand_in, capsys, fault, rule, words):
    ep = stand_in(devices=[standin.host_cpu() if "cpu]" in rule else card(0x41)], fault=fault)
    rules = f"disable: [builtin.cpu-ep]\noptions: [{{id: a, {rule}}}]"
    decision = decide_here(ep, rules=rules, path=onnx_file(ops=["Relu", "Sin"]))
    applied = ortpolicy.apply(decision)
    assert outcomes(applied.attempts) == [("StandIn", "failed"), ("CPU", "applied")]
    assert words in applied.attempts[0].error
    assert applied.degraded
    assert capsys.readouterr() == ("", "")

    with pytest.raises(ortpolicy.ApplyError, match=words) as caught:
        ortpolicy.apply(decision, fallback=False)
    assert outcomes(caught.value.attempts) == [("StandIn", "failed")]


@pytest.mark.isolated
def test_without_a_guard_a_failing_run_raises_and_is_recorded_once(stand_in):
    ep = stand_in(fault="fail_run")
    session = ortpolicy.apply(decide_here(ep, rules="disable: [builtin.guard]"), audit=LOG).session
    for _ in range(2):
        with pytest.raises(Exception, match="EP_FAIL"):
            session.run(None, {"x": X})
    assert session.get_providers()[0] == ep.name
    assert [record["event"] for record in records()][2:] == ["applied", "failed"]


def test_an_ep_that_the_wheel_lacks_is_caught():
    host = machine(CPU, gpu(eps=["MIGraphX"]), cache_root=None)
    applied = ortpolicy.apply(policy().decide(host, ortpolicy.load_model(onnx_file())))
    assert outcomes(applied.attempts) == [("MIGraphX", "failed"), ("CPU", "applied")]
    assert applied.attempts[0].error == "the installed ONNX Runtime has no MIGraphX"


@pytest.mark.isolated
def test_the_last_of_eight_attempts_is_the_cpu(stand_in):
    ep = stand_in(devices=[card(bus) for bus in range(0x41, 0x49)], fault="fail_create")
    applied = ortpolicy.apply(decide_here(ep))
    assert outcomes(applied.attempts) == [("StandIn", "failed")] * 7 + [("CPU", "applied")]

    with pytest.raises(ortpolicy.ApplyError) as caught:
        ortpolicy.apply(decide_here(ep, device="gpu", path=write("two.json", two_variants())))
    assert len(caught.value.attempts) == 8


def two_variants():
    variants = [{"name": name, "files": [{"path": str(onnx_file(f"{name}.onnx"))}]} for name in "ab"]
    return {"version": 1, "name": "m", "variants": variants}


def test_a_plan_whose_env_is_not_in_force_is_skipped(monkeypatch):
    rules = "options: [{id: a, when: {model.variant: a}, env: {OMP_WAIT_POLICY: passive}}]"
    decision = decide_here(rules=rules, ep="cpu", path=write("two.json", two_variants()))
    skipped, _ = ortpolicy.apply(decision).attempts
    assert skipped.outcome == "skipped"
    assert "OMP_WAIT_POLICY=passive" in skipped.error
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")
    assert not ortpolicy.apply(decision).degraded


def test_a_variant_whose_files_are_elsewhere_is_skipped():
    manifest = two_variants()
    manifest["variants"][0]["files"] = [{"path": "absent.onnx", "sha256": "0" * 64}]
    applied = ortpolicy.apply(decide_here(ep="cpu", path=write("two.json", manifest)), audit="audit")
    assert outcomes(applied.attempts) == [("CPU", "skipped"), ("CPU", "applied")]


@pytest.mark.isolated
def test_sub_models_get_a_session_each_or_none(stand_in):
    def parts(name, **ops):
        return {
            "name": name,
            "files": [{"role": role, "path": str(onnx_file(f"{op}.onnx", [op]))} for role, op in ops.items()],
        }

    variants = [parts("split", prefill="Relu", decode="Sin"), parts("whole", both="Abs")]
    manifest = write("m.json", {"version": 1, "name": "m", "variants": variants})
    decision = decide_here(stand_in(), path=manifest)
    applied = ortpolicy.apply(decision)
    assert outcomes(applied.attempts) == [("StandIn", "failed"), ("StandIn", "skipped"), ("CPU", "applied")]
    assert applied.attempts[0].error.startswith("decode: ")
    assert "other roles" in applied.attempts[1].error
    assert {role: each.get_providers() for role, each in applied.sessions.items()} == {
        "prefill": ["CPUExecutionProvider"],
        "decode": ["CPUExecutionProvider"],
    }
    assert ortpolicy.session_args(decision, "decode")["path_or_bytes"].endswith("Sin.onnx")
    with pytest.raises(ortpolicy.InputError, match="`prefill`, `decode`"):
        ortpolicy.session_args(decision)
    with pytest.raises(ortpolicy.InputError, match="2 sub-models"):
        ortpolicy.create_session(manifest)


def test_session_options_arrive():
    rules = """
        options:
          - id: a
            session: {intra_op_num_threads: 1, graph_optimization_level: basic, enable_mem_pattern: false,
                      execution_mode: parallel, disabled_optimizers: [EliminateIdentity]}
            config: {session.disable_prepacking: true}
    """
    applied = ortpolicy.apply(
        decide_here(rules=rules, ep="cpu", path=onnx_file(ops=["Sin", "Identity", "Cos"]))
    )
    options = applied.session.get_session_options()
    assert (options.intra_op_num_threads, options.enable_mem_pattern) == (1, False)
    assert options.graph_optimization_level == onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    assert options.execution_mode == onnxruntime.ExecutionMode.ORT_PARALLEL
    assert options.get_session_config_entry("session.disable_prepacking") == "1"
    assert applied.attempts[0].nodes == {"CPUExecutionProvider": 3}


def test_a_free_dimension_is_fixed():
    import onnx

    text = '<ir_version: 9, opset_import: ["": 17]> g (float[batch] x) => (float[batch] y) {y = Relu(x)}'
    path = write("free.onnx", onnx.parser.parse_model(text).SerializeToString())
    rules = "options: [{id: a, session: {free_dimensions: {batch: 3}}}]"
    assert ortpolicy.apply(decide_here(rules=rules, ep="cpu", path=path)).session.get_inputs()[0].shape == [3]


@pytest.mark.isolated
def test_session_args_serve_a_program_that_builds_its_own(stand_in):
    ep = stand_in(devices=[card(0x41), card(0x42)])
    decision = decide_here(ep, rules="options: [{id: a, provider_options: {k: v}}]", worker=1)
    assert onnxruntime.InferenceSession(**ortpolicy.session_args(decision)).get_providers()[0] == ep.name
    assert [(each.devices[0].index, each.options) for each in ep.sessions()] == [(1, {"k": "v"})]


def test_nothing_eligible_is_an_error_that_says_why():
    decision = decide_here(rules="devices: [{id: never, deny: not today}]")
    for function in (ortpolicy.apply, ortpolicy.session_args):
        with pytest.raises(ortpolicy.ApplyError, match=r"denied by `never` .*: not today"):
            function(decision)


def test_a_wrong_hash_is_an_error_and_no_fallback():
    facts = ortpolicy.load_model(onnx_file(), sha256="0" * 64)
    decision = policy().decide(ortpolicy.discover(), facts)
    with pytest.raises(ortpolicy.InputError, match="sha256"):
        ortpolicy.apply(decision, audit="audit")
    assert list(Path("audit").glob("*.jsonl")) == []


@pytest.mark.isolated
def test_a_cache_that_cannot_be_written_costs_no_session(stand_in, monkeypatch):
    monkeypatch.setenv("ORTPOLICY_CACHE", str(write("a-file", "") / "cache"))
    ep = stand_in()
    applied = ortpolicy.apply(
        decide_here(ep, rules="options: [{id: a, provider_options: {cache: '${cache_dir}', k: v}}]")
    )
    assert (applied.degraded, ep.sessions()[0].options) == (False, {"k": "v"})
    assert "without the cache" in applied.attempts[0].notes[0]


@pytest.mark.unix
@pytest.mark.isolated
def test_threads_and_forked_workers_each_get_a_session(stand_in):
    ep = stand_in(devices=[card(0x41), card(0x42)])
    site, path = write("site.yaml", "version: 1\n" + with_plugins(ep)), onnx_file()

    def work(worker):
        return ortpolicy.create_session(path, policy=site, worker=worker).get_providers()[0]

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(work, range(8))) == {ep.name}
    if not (child := os.fork()):
        os._exit(work(1) != ep.name)
    assert os.waitpid(child, 0)[1] == 0
    assert sorted(each.devices[0].index for each in ep.sessions()) == [0] * 4 + [1] * 5
    assert len([each for each in onnxruntime.get_ep_devices() if each.ep_name == ep.name]) == 2


def test_what_apply_returns_cannot_be_changed():
    applied = ortpolicy.apply(decide_here(ep="cpu"))
    for mapping in (applied.sessions, applied.attempts[0].nodes, applied.plan.config):
        with pytest.raises(TypeError):
            mapping["other"] = 1
    with pytest.raises(AttributeError):
        applied.degraded = True
