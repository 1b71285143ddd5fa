"""Unmodified onnxruntime-genai programs, under `install` and `run`."""

import json
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest

import ortpolicy
from audit_support import audit, records
from program_support import CPU_EP, applied, caller, governed, plain, site
from standin import gpu, npu
from support import policy, write

pytestmark = pytest.mark.skipif(find_spec("onnxruntime_genai") is None, reason="GenAI is not installed")

PREFER_GPU = "devices: [{id: gpu, when: {device.type: gpu}, prefer: it is quicker}]\n"
TOKENS = [0, 3, 1, 4, 2, 0, 3, 1]
GENERATE = """
import numpy as np, onnxruntime_genai as og

og.disable_telemetry_events()

def generate(model):
    parameters = og.GeneratorParams(model)
    parameters.set_search_options(max_length=8)
    generator = og.Generator(model, parameters)
    generator.append_tokens(np.int32([0]))
    while not generator.is_done():
        generator.generate_next_token()
    return generator.get_sequence(0).tolist()
"""


def folder(*providers, **options):
    """Write a decoder that follows token n with (n + 3) % 5. Its Relu is for the stand-in."""
    table = np.roll(np.eye(6, dtype=int)[:5, :5], 3, axis=1)
    table = ", ".join(map(str, np.pad(table, (0, 1)).flatten()))
    text = f"""<ir_version: 9, opset_import: ["": 17]>
        g (int64[b, s] input_ids, int64[b, t] attention_mask,
           float[b, 1, p, 2] key_0, float[b, 1, p, 2] value_0)
          => (float[b, s, 6] logits, float[b, 1, p, 2] next_key_0, float[b, 1, p, 2] next_value_0)
          <float[6, 6] table = {{{table}}}> {{
          rows = Gather(table, input_ids)
          logits = Relu(rows)
          next_key_0 = Sin(key_0)
          next_value_0 = Sin(value_0)
        }}"""
    write("phi/model.onnx", onnx.parser.parse_model(text).SerializeToString())
    decoder = {
        "filename": "model.onnx",
        **dict.fromkeys(("head_size", "hidden_size"), 2),
        **dict.fromkeys(("num_attention_heads", "num_key_value_heads", "num_hidden_layers"), 1),
        "inputs": {"past_key_names": "key_%d", "past_value_names": "value_%d"},
        "outputs": {"present_key_names": "next_key_%d", "present_value_names": "next_value_%d"},
        "session_options": {"provider_options": providers, **options},
    }
    tokens = {"bos_token_id": 0, "eos_token_id": 5, "pad_token_id": 5, "vocab_size": 6, "context_length": 16}
    model = {"type": "llama", **tokens, "decoder": decoder}
    write("phi/genai_config.json", {"model": model, "search": {"past_present_share_buffer": True}})


def genai():
    """Import GenAI as a program would, and return it with the program's function."""
    exec(GENERATE, names := {"__name__": "chat"})
    return names["og"], names["generate"]


@pytest.mark.slow
@pytest.mark.each_ort
def test_under_run_it_gives_the_same_tokens_and_a_rule_moves_it_to_openvino(openvino):
    folder()
    script = write("app.py", GENERATE + "print(generate(model := og.Model('phi')))")
    assert plain(script).stdout == f"{TOKENS}\n"
    for rules in ("", "devices: [{id: ov, when: {ep.name: openvino}, prefer: measured}]"):
        policy(rules, default=True)
        result = governed(script)
        assert (result.stdout, result.stderr) == (f"{TOKENS}\n", "")
    assert [(each["ep"], each["notes"][0], caller(each)["package"]) for each in applied()] == [
        (CPU_EP, "GenAI reports the device type CPU", "__main__"),
        ("OpenVINOExecutionProvider", "GenAI reports the device type OpenVINO", "__main__"),
    ]
    assert ["unchecked" in each for each in applied()] == [False, True]
    assert audit("verify", "audit").exit_code == audit("replay", "audit").exit_code == 0


@pytest.mark.isolated
@pytest.mark.parametrize(
    ("own", "rules", "profile"),
    [
        ({}, "backends: [{id: a, when: {model.arch: llama}, backend: migraphx}]", "3"),
        ({"profile": "hip"}, "backends: [{id: a, backend: migraphx}]", "3"),
        ({"profile": "5"}, "", "5"),
    ],
)
def test_amds_umbrella_ep_gets_the_profile_of_a_rule_else_of_the_file(stand_in, own, rules, profile):
    ep = stand_in(name="AMDGPUExecutionProvider", devices=[gpu(memory=True)])
    folder({"AMDGPU": own})
    with ortpolicy.install(site(ep, rules=rules), audit="audit"):
        og, generate = genai()
        model = og.Model("phi")
    assert (generate(model), model.device_type) == (TOKENS, "AMDGPU")
    assert ep.sessions()[-1].options.items() >= {"profile": profile, "model_arch": "llama"}.items()


@pytest.mark.isolated
def test_the_programs_changes_to_its_config_are_what_it_asked_for(stand_in):
    ep = stand_in(devices=[gpu(), npu()])
    folder({"cuda": {}}, intra_op_num_threads=1)
    og, generate = genai()
    rules = "options: [{id: a, provider_options: {b: é}, config: {a.b: rule}}]"
    with ortpolicy.install(site(rules=rules), audit="audit"):
        og.register_execution_provider_library(ep.name, str(ep.path))
        config = og.Config("phi")
        config.clear_providers()
        config.append_provider(ep.name)
        for name in "ab":
            config.set_provider_option(ep.name, name, "own")
        config.set_decoder_provider_options_hardware_device_type(ep.name, "npu")
        config.overlay(json.dumps({"model": {"decoder": {"session_options": {"a.b": "own", "c.d": "own"}}}}))
        assert generate(og.Model(config)) == TOKENS
    og.Model(config)
    seen = [
        ([device.type for device in each.devices], each.options, each.config["a.b"]) for each in ep.sessions()
    ]
    assert seen == [(["npu"], {"a": "own", "b": "é"}, "rule"), (["npu"], {"a": "own", "b": "own"}, "own")]
    asked = caller(*applied())
    assert (asked["session"], asked["config"]) == ({"intra_op_num_threads": 1}, {"a.b": "own", "c.d": "own"})


@pytest.mark.isolated
def test_the_next_plan_is_tried_and_a_denial_holds(stand_in):
    ep = stand_in(devices=[gpu(device_id=1, fault="fail_create"), gpu(device_id=2)])
    folder()
    with ortpolicy.install(site(ep, rules=PREFER_GPU), audit="audit"):
        og, generate = genai()
        assert generate(og.Model("phi")) == TOKENS
        og.register_execution_provider_library(ep.name, str(ep.path))  # It would work alone.
    assert [[device.index for device in each.devices] for each in ep.sessions()] == [[0], [1]]
    denying = site(ep, rules="devices: [{id: never, deny: not approved}]")
    with ortpolicy.install(denying, audit="audit"), pytest.raises(ortpolicy.ApplyError, match="not approved"):
        og.Model("phi")
    assert [each["event"] for each in records()][-2:] == ["decision", "failed"]


@pytest.mark.isolated
def test_what_fails_alone_raises_the_same_error():
    og, _ = genai()

    def errors():
        for spoil in (
            lambda: folder({"cuda": {}}),
            lambda: write("phi/model.onnx", "cut"),
            lambda: write("phi/genai_config.json", "{"),
        ):
            folder()
            spoil()
            for source in ("phi", "absent", None):
                with pytest.raises((RuntimeError, TypeError)) as caught:
                    og.Model(source)
                yield caught.type, str(caught.value)

    alone = list(errors())
    with ortpolicy.install(site(), audit="audit"):
        assert list(errors()) == alone
    assert [each["event"] for each in records() if each["event"] in ("ungoverned", "applied")] == []


@pytest.mark.isolated
def test_a_model_that_cannot_be_decided_works_and_is_said_to_escape(caplog):
    folder()
    og, generate = genai()
    before, early = (dict(vars(og.Config)), dict(vars(og.Model)), list(sys.meta_path)), og.Config("phi")
    with ortpolicy.install(site(), audit="audit"):
        (config := og.Config("phi")).add_model_data("model.onnx", Path("phi/model.onnx").read_bytes())
        assert [generate(og.Model(each)) for each in (early, config)] == [TOKENS] * 2
    assert [each["event"] for each in records()][-2:] == ["ungoverned"] * 2
    assert ("before `install`" in caplog.text, "`add_model_data`" in caplog.text) == (True, True)
    assert (dict(vars(og.Config)), dict(vars(og.Model)), sys.meta_path) == before
