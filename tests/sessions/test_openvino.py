"""The real OpenVINO EP, as a plugin and as part of Intel's wheel, on a real model."""

import json
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import ortpolicy
from ortpolicy.sessions.background import background
from session_support import CPU_EP, graph
from support import CPU, ROOT, cli, machine, npu, onnx_file, policy

OPENVINO = "OpenVINOExecutionProvider"
PREFERRED = "disable: [builtin.cpu-ep]\n"
TOKENS = np.random.default_rng(0).integers(1000, 30000, (2, 16))
INPUTS = {
    "input_ids": TOKENS,
    "attention_mask": np.ones_like(TOKENS),
    "token_type_ids": np.zeros_like(TOKENS),
}


def same_outputs_as_plain_onnxruntime(session, path):
    plain = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return np.allclose(session.run(None, INPUTS)[0], plain.run(None, INPUTS)[0], atol=1e-4)


def test_minilm_runs_on_the_plugin_with_the_same_outputs(openvino, minilm):
    rules = policy(PREFERRED + "options: [{id: a, guard: true}]", default=True)
    session = ortpolicy.create_session(minilm / "model.onnx", policy=rules)
    assert same_outputs_as_plain_onnxruntime(session, minilm / "model.onnx")
    assert session.get_providers()[0] == OPENVINO


def test_whole_numbers_that_the_plugin_computes_in_32_bits_are_right_by_default_and_under_a_guard(openvino):
    path = graph("g (int64[1] x) => (int64[1] y) <int64[1] one = {1}> {y = Add(x, one)}")

    def answer(rules):
        session = ortpolicy.create_session(path, policy=policy(rules, default=True))
        return session.run(None, {"x": np.array([1700000000000])})[0][0]

    assert answer("") == answer(PREFERRED + "options: [{id: a, guard: true}]") == 1700000000001
    assert answer("disable: [builtin.cpu-ep, builtin.guard]\n") != 1700000000001


@pytest.mark.parametrize("form", [np.array, list, onnxruntime.OrtValue.ortvalue_from_numpy], ids="alo")
def test_a_wide_integer_is_right_on_any_call_whatever_has_passed(openvino, form):
    path = graph("g (int64[1] user) => (int64[1] y) <int64[1] n = {1000}> {y = Mod(user, n)}")
    for _ in ("a first start", "a start with a remembered pass"):
        session = ortpolicy.create_session(path, policy=policy(PREFERRED, default=True))
        assert [session.run(None, {"user": [user]})[0].item() for user in range(42, 52)] == [*range(42, 52)]
        assert session.get_providers()[0] == OPENVINO
    assert session.run(None, {"user": form(np.array([5000000123]))})[0].item() == 123


@pytest.mark.parametrize("kind", ["int32", "int64"])
def test_an_integer_that_the_plugin_rounds_to_float32_is_right(openvino, monkeypatch, kind):
    monkeypatch.setattr(background, "submit", lambda check: None)
    path = graph(f"g ({kind}[1] user) => ({kind}[1] y) <{kind}[1] n = {{1000}}> {{y = Mod(user, n)}}")
    session = ortpolicy.create_session(path, policy=policy(PREFERRED, default=True))
    for user in (1, 2, 3, 2**24, 2**24 + 2, 2**24 + 1):
        assert session.get_providers()[0] == OPENVINO
        assert session.run(None, {"user": np.array([user], kind)})[0].item() == user % 1000
    assert session.get_providers()[0] == CPU_EP


def test_an_integer_that_grows_too_wide_only_inside_the_model_is_right(openvino, monkeypatch):
    monkeypatch.setattr(background, "submit", lambda check: None)
    path = graph("""g (int64[1] user, int64[1] item) => (int64[1] y) <int64[1] k = {1003}, int64[1] n = {997}>
        {spread = Mul(user, k) crossed = Add(spread, item) y = Mod(crossed, n)}""")

    def is_right(user, item=5_000_000):
        (y,) = session.run(None, {"user": np.int64([user]), "item": np.int64([item])})
        return y.item() == (user * 1003 + item) % 997

    for _ in ("a first start", "a start with a remembered pass"):
        session = ortpolicy.create_session(path, policy=policy(PREFERRED, default=True))
        assert all(map(is_right, [1, 2, 3, 42, 1000]))
        assert session.get_providers()[0] == OPENVINO
    assert is_right(5_000_000)
    assert session.get_providers()[0] == CPU_EP


@pytest.mark.each_ort
def test_attention_that_the_plugin_gets_wrong_only_over_a_longer_cache_is_right(openvino, monkeypatch):
    monkeypatch.setattr(background, "submit", lambda check: None)
    path = graph("""g (float[1, 64] new, float[n, 64] past) => (float[1, 64] y, float[m, 64] cache) {
        cache = Concat<axis = 0>(past, new) keys = Transpose(cache) scores = MatMul(new, keys)
        weights = Softmax(scores) y = MatMul(weights, cache)}""")
    plain = onnxruntime.InferenceSession(path, providers=[CPU_EP])
    for _ in ("a first start", "a second"):
        session = ortpolicy.create_session(path, policy=policy(PREFERRED, default=True))
        cache = np.zeros((0, 64), "f")
        for new in np.random.default_rng(0).standard_normal((20, 1, 64), "f") / 4:
            inputs = {"new": new, "past": cache}
            y, cache = session.run(None, inputs)
            assert np.allclose(y, plain.run(None, inputs)[0], atol=1e-4)


@pytest.mark.slow
def test_a_sample_of_onnxs_backend_tests_gives_no_wrong_answer(openvino):
    flags = ["--every", "40", "--also", "^test_(tile|bitshift_left_uint8|einsum_scalar)", "--no-real"]
    subprocess.run(
        [sys.executable, ROOT / "benchmarks/right_answers.py", *flags, "--json", "all.json"], check=True
    )
    default, unguarded, guarded, probed = json.loads(Path("all.json").read_text()).values()
    assert set(default.values()) == {"right on the CPU EP"}
    assert "wrong" in unguarded.values()
    assert not {"wrong", "off by under 3%", "raised"} & {*guarded.values(), *probed.values()}
    assert all(
        guarded[name] == outcome for name, outcome in unguarded.items() if outcome == "right on OpenVINO"
    )


def test_one_deny_rule_moves_it_to_the_cpu_and_why_not_names_the_rule(openvino, minilm):
    path = minilm / "model.onnx"
    policy(PREFERRED, default=True)
    assert json.loads(cli("apply", path, "--policy", "site.yaml", "--json").stdout)["plan"]["ep"] == OPENVINO
    deny = "devices: [{id: no-openvino, when: {ep.name: openvino}, deny: not yet approved}]\n"
    policy(deny + PREFERRED, default=True)
    report = json.loads(cli("apply", path, "--policy", "site.yaml", "--json").stdout)
    assert (report["plan"]["ep"], report["degraded"]) == ("CPUExecutionProvider", False)
    answer = cli("decide", path, "--policy", "site.yaml", "--why-not", "openvino").stdout
    assert "denied by `no-openvino` (site.yaml:3): not yet approved" in answer


def test_the_plugin_named_as_a_built_in_ep_is_caught(openvino):
    ortpolicy.discover()
    host = machine(CPU | {"eps": ["OpenVINO", "CPU"]}, cache_root=None)
    applied = ortpolicy.apply(policy(PREFERRED, default=True).decide(host, ortpolicy.load_model(onnx_file())))
    # Older releases do not list a plugin among their available providers.
    causes = ("ONNX Runtime left OpenVINO out, and used CPU", "the installed ONNX Runtime has no OpenVINO")
    assert applied.attempts[0].error.startswith(causes)


def test_options_reach_the_plugin(openvino):
    rules = policy("options: [{id: a, provider_options: {load_config: {CPU: {NO_SUCH_PROPERTY: 1}}}}]")
    with pytest.raises(ortpolicy.ApplyError, match="NO_SUCH_PROPERTY"):
        ortpolicy.create_session(onnx_file(), policy=rules, ep="openvino")


@pytest.fixture(scope="session")
def intels_wheel():
    if not any(distributions(name="onnxruntime-openvino")):
        pytest.skip("needs the onnxruntime-openvino wheel")


def test_the_built_in_ep_of_a_vendor_wheel_attaches(intels_wheel, minilm):
    session = ortpolicy.create_session(minilm / "model.onnx", ep="openvino")
    assert session.get_providers()[0] == OPENVINO
    assert same_outputs_as_plain_onnxruntime(session, minilm / "model.onnx")


def test_the_built_in_ep_on_an_absent_npu_is_caught(intels_wheel):
    entry = {"ep": "OpenVINO", "plugin": False, "options": {"device_type": "NPU"}}
    host = machine(CPU, npu(eps=[entry]), cache_root=None)
    applied = ortpolicy.apply(ortpolicy.load_policy().decide(host, ortpolicy.load_model(onnx_file())))
    assert [(each.plan.device, each.outcome) for each in applied.attempts] == [
        ("npu:0", "failed"),
        ("cpu", "applied"),
    ]
    assert "Device NPU is not available" in applied.attempts[0].error
