"""AMD's umbrella EP: what it is sent, and its routing as rules."""

from pathlib import Path

import pytest
from click.testing import CliRunner

import ortpolicy
import standin
from ortpolicy.cli import main
from support import decide_here, gpu, machine, model, onnx_file, policy, with_plugins


@pytest.mark.isolated
def test_the_profile_the_model_arch_and_the_mirror_arrive(stand_in):
    ep = stand_in(name="AMDGPUExecutionProvider")
    decision = decide_here(ep)
    ortpolicy.apply(decision)
    llama = ortpolicy.load_model(onnx_file("llama.onnx", metadata={"framework": "genai"}), arch="llama")
    ortpolicy.apply(decision.policy.decide(decision.inventory, llama, backend="directml"))
    auto, pinned = ep.sessions()
    assert (auto.options["profile"], auto.options["model_arch"]) == ("0", decision.plan.files[0].sha256[:16])
    assert (pinned.options["profile"], pinned.options["model_arch"]) == ("4", "llama")
    assert Path(pinned.options["cache_dir"]).is_dir()
    assert {key: pinned.config[f"ep.amdgpu.{key}"] for key in pinned.options} == pinned.options


@pytest.mark.isolated
def test_a_list_of_backends_falls_back_in_order_but_a_pin_is_final(stand_in):
    ep = stand_in(name="AMDGPUExecutionProvider", fault=standin.Fault("fail_create", when=("profile", "5")))
    rules = "backends: [{id: a, backend: [hip, migraphx]}]"
    assert ortpolicy.apply(decide_here(ep, rules=rules)).plan.backend == "migraphx"
    with pytest.raises(ortpolicy.ApplyError):
        ortpolicy.apply(decide_here(ep, rules=rules, backend="hip"))


@pytest.mark.isolated
def test_a_release_that_has_neither_model_arch_nor_hip_still_gets_a_session(stand_in):
    refusals = [standin.Fault("fail_create", when=each) for each in (("model_arch", "llm"), ("profile", "5"))]
    ep = stand_in(name="AMDGPUExecutionProvider", devices=[standin.gpu(device_id=0x1586)], fault=refusals)
    rules = policy(with_plugins(ep) + "include: [builtin:amdgpu-routing]")
    inventory, llm = ortpolicy.discover(rules), ortpolicy.load_model(onnx_file(), arch="llm")
    assert not ortpolicy.apply(rules.decide(inventory, llm, backend="migraphx")).degraded
    assert not any("model_arch" in key for key in ep.sessions()[-1].config)
    routed = ortpolicy.apply(rules.decide(inventory, llm))
    assert [attempt.plan.backend for attempt in routed.attempts] == ["hip", "migraphx"]
    assert routed.session.get_providers()[0] == ep.name


def test_the_options_of_release_2610_pass_a_strict_check():
    options = "{compute_mode: maximum, cpu_control_flow: true}"
    policy(f"options: [{{id: a, when: {{ep.name: amdgpu}}, provider_options: {options}}}]", default=True)
    result = CliRunner().invoke(main, ["check", "--strict", "site.yaml"])
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize(
    ("arch", "family", "framework", "windows", "linux"),
    [
        ("gfx1100", None, None, "migraphx", "migraphx"),
        ("gfx1100", None, "WebNN", "directx", "migraphx"),
        ("gfx1151", "llm", None, "hip", "hip"),
        ("gfx1151", "llm", "webnn", "directx", "migraphx"),
        ("gfx1170", None, None, "directx", "migraphx"),
        ("gfx90a", None, None, "directx", "migraphx"),
        (None, None, None, "auto", "migraphx"),
    ],
)
def test_the_routing_rules_never_pick_directx_off_windows(arch, family, framework, windows, linux):
    rules, facts = ortpolicy.load_policy("builtin:amdgpu-routing"), model(arch=family)
    hosts = [machine(gpu(eps=["AMDGPU"], arch=arch), os=os) for os in ("windows", "linux")]
    assert [rules.decide(host, facts, context={"framework": framework}).plan.backend for host in hosts] == [
        windows,
        linux,
    ]
