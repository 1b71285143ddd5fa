"""`export --format genai`."""

import json
import subprocess
import sys

import onnx
import pytest

import standin
from export_support import exported
from support import CPU, cli, gpu, inventory_data, model_data, npu, onnx_file, policy, with_plugins, write

SITE = "--policy", "site.yaml"


@pytest.fixture
def genai_folder():
    """The smallest decoder that GenAI loads. Its Relu is for the stand-in."""
    text = """<ir_version: 9, opset_import: ["": 17]>
        g (int64[b, s] input_ids, int64[b, t] attention_mask,
           float[b, 1, p, 2] past_key, float[b, 1, p, 2] past_value)
          => (float[b, s, 3] logits, float[b, 1, t, 2] present_key, float[b, 1, t, 2] present_value)
          <float[3, 3] table = {0, 1, 0, 0, 0, 1, 1, 0, 0}> {
          rows = Gather(table, input_ids)
          logits = Relu(rows)
          present_key = Sin(past_key)
          present_value = Sin(past_value)
        }"""
    for old in ("past_key", "past_value", "present_key", "present_value"):
        text = text.replace(old, f"{old}_0")
    write("phi/model.onnx", onnx.parser.parse_model(text).SerializeToString())
    decoder = {
        "filename": "model.onnx",
        "head_size": 2,
        "hidden_size": 2,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "num_hidden_layers": 1,
        "inputs": {"past_key_names": "past_key_%d", "past_value_names": "past_value_%d"},
        "outputs": {"present_key_names": "present_key_%d", "present_value_names": "present_value_%d"},
        "session_options": {"log_id": "kept", "provider_options": [{"cuda": {"enable_cuda_graph": "1"}}]},
    }
    tokens = {"bos_token_id": 0, "eos_token_id": 2, "pad_token_id": 2, "vocab_size": 3, "context_length": 16}
    return write(
        "phi/genai_config.json",
        {"model": {"type": "llama", **tokens, "decoder": decoder}, "search": {"top_k": 7}},
    )


def load_in_genai(name, library):
    pytest.importorskip("onnxruntime_genai")
    program = f"""import onnxruntime_genai as og
og.disable_telemetry_events()
og.register_execution_provider_library({name!r}, {str(library)!r})
og.Model('phi')"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_real_genai_binds_the_planned_device_with_the_planned_options(stand_in, genai_folder):
    ep = stand_in(devices=[standin.gpu(), standin.npu()])
    rules = "options: [{id: a, provider_options: {k: {a: é}}, config: {a.b: c}}]"
    policy(with_plugins(ep) + rules, default=True)
    pins = "--device", "npu", "--workers", 2
    result = cli("export", "phi", *SITE, *pins, "--format", "genai", "-o", genai_folder)
    assert "provider `cuda` is removed" in result.stderr
    merged = json.loads(genai_folder.read_bytes())
    assert (merged["search"], merged["model"]["decoder"]["session_options"]["log_id"]) == (
        {"top_k": 7},
        "kept",
    )

    load_in_genai(ep.name, ep.path)
    session = ep.sessions()[-1]
    assert ([device.index for device in session.devices], session.config["a.b"]) == ([1], "c")
    assert json.loads(session.options["k"]) == {"a": "é"}


def test_real_genai_loads_a_plan_for_the_real_plugin(openvino, genai_folder):
    assert cli("export", "phi", "--ep", "openvino", "--format", "genai", "-o", genai_folder).returncode == 0
    (provider,) = json.loads(genai_folder.read_bytes())["model"]["decoder"]["session_options"][
        "provider_options"
    ]
    assert provider["OpenVINO"]["device_filtering_options"] == {"hardware_device_type": "CPU"}
    load_in_genai("OpenVINOExecutionProvider", openvino.get_library_path())


def test_genai_keeps_the_eps_own_options_and_warns_of_what_it_cannot_express(genai_folder):
    twins = [
        gpu(n, eps=[{"ep": "CUDA", "hardware": {"type": "gpu", "vendor_id": 1, "index": n}}]) for n in (0, 1)
    ]
    saved = write("host.json", inventory_data(CPU, *twins))
    policy("options: [{id: a, env: {A: b}, probe: true, session: {free_dimensions: {b: 1}}}]")
    result = cli("export", "phi", *SITE, "--inventory", saved, "--format", "genai")
    assert json.loads(result.stdout)["model"]["decoder"]["session_options"]["provider_options"] == [
        {
            "cuda": {
                "enable_cuda_graph": "1",
                "device_filtering_options": {"hardware_device_type": "GPU", "hardware_vendor_id": 1},
            }
        }
    ]
    assert all(
        words in result.stderr for words in ("`env`", "`probe`", "free_dimensions", "gpu:0 from gpu:1")
    )


def test_genai_drops_what_an_earlier_export_wrote_for_another_ep(genai_folder):
    saved = write("host.json", inventory_data(CPU, gpu(eps=["AMDGPU"])))
    policy("options: [{id: a, cpu_nodes: false}]")
    flags = "phi", *SITE, "--inventory", saved, "--format", "genai", "-o", genai_folder

    def exported(*pins):
        assert cli("export", *flags, *pins).returncode == 0
        return set(json.loads(genai_folder.read_bytes())["model"]["decoder"]["session_options"])

    assert exported() == {
        "log_id",
        "provider_options",
        "ep.amdgpu.profile",
        "session.disable_cpu_ep_fallback",
    }
    assert exported("--ep", "cpu") == {"log_id", "provider_options"}


@pytest.mark.parametrize(
    ("content", "words"), [("{\n,}", "other.json:2:1"), ("[]", "not a GenAI"), ("{}", "not a GenAI")]
)
def test_a_wrong_genai_file_is_left_as_it_is(content, words):
    path = write("other.json", content)
    result = cli("export", onnx_file(), "--format", "genai", "--genai-config", path, "-o", path)
    assert (result.returncode, words in result.stderr, path.read_text()) == (2, True, content)


def genai(*devices, had=None, **rest):
    """The decoder after a merge into a file whose session options are `had`, and the command's result."""
    write("genai_config.json", {"model": {"decoder": {"session_options": had or {}}}})
    result = exported("genai", write("m.json", model_data()), *devices, **rest)
    return result.stdout and json.loads(result.stdout)["model"]["decoder"], result


@pytest.mark.parametrize(
    "setting",
    [
        "provider_options: {enable_graph_capture: false,",
        "config: {ep.dml.enable_graph_capture: false}, provider_options: {",
    ],
)
def test_directml_gets_the_options_that_genai_reads(setting):
    card = gpu(eps=[{"ep": "Dml", "options": {"device_id": 1}}])
    had = {"provider_options": [{"dml": {"luid": "0:7"}}]}
    decoder, result = genai(
        card, had=had, rules=f"options: [{{id: a, {setting} disable_metacommands: true}}}}]"
    )
    assert decoder["session_options"] == {
        "provider_options": [{"DML": {"device_index": "1", "enable_graph_capture": "0"}}]
    }
    assert result.stderr == "warning: GenAI cannot express `provider_options.disable_metacommands`\n"


def test_cudas_arena_strategy_is_a_number():
    decoder, _ = genai(
        gpu(), rules="options: [{id: a, provider_options: {arena_extend_strategy: kSameAsRequested}}]"
    )
    assert decoder["session_options"]["provider_options"] == [{"cuda": {"arena_extend_strategy": "1"}}]


def test_tensorrt_is_an_error_since_real_genai_refuses_its_name(genai_folder):
    _, result = genai(gpu(eps=["Tensorrt"]))
    assert (result.exit_code, result.stdout, "GenAI cannot use Tensorrt" in result.stderr) == (2, "", True)

    pytest.importorskip("onnxruntime_genai")
    write(genai_folder, genai_folder.read_text().replace('"cuda"', '"TensorrtExecutionProvider"'))
    program = "import onnxruntime_genai as og; og.disable_telemetry_events(); og.Model('phi')"
    assert (
        b"Unknown provider name"
        in subprocess.run([sys.executable, "-c", program], capture_output=True).stderr
    )


HIP = {"provider_options": [{"AMDGPU": {"profile": "hip"}}]}


@pytest.mark.parametrize(
    ("had", "more", "profile"),
    [
        (HIP, {}, "5"),
        ({"ep.amdgpu.profile": "4"}, {}, "4"),
        ({}, {}, "0"),
        (HIP, {"flags": ["--backend", "migraphx"]}, "3"),
        (HIP, {"rules": "backends: [{id: a, backend: migraphx}]"}, "3"),
        (HIP, {"rules": "backends: [{id: a, backend: auto}]"}, "0"),
        (HIP, {"rules": "backends: [{id: a, when: {host.os: windows}, backend: directx}]"}, "5"),
    ],
)
def test_the_files_profile_is_final_unless_a_rule_or_a_pin_names_a_backend(had, more, profile):
    options = genai(gpu(eps=["AMDGPU"]), had=had, **more)[0]["session_options"]
    assert (options["provider_options"][0]["AMDGPU"]["profile"], options["ep.amdgpu.profile"]) == (
        profile,
        profile,
    )


def test_the_files_profile_must_exist_and_be_allowed():
    _, denied = genai(
        gpu(eps=["AMDGPU"]), had=HIP, rules="devices: [{id: a, when: {backend: hip}, deny: hangs}]"
    )
    assert (denied.exit_code, denied.stdout, "hangs" in denied.stderr) == (1, "", True)
    _, misspelt = genai(gpu(eps=["AMDGPU"]), had={"ep.amdgpu.profile": "hipp"})
    assert (misspelt.exit_code, "did you mean `hip`?" in misspelt.stderr) == (2, True)


def test_run_options_and_one_operator_library_have_fields_of_their_own():
    settings = "run_options: {a.b: c}, config: {log_id: x}, session: {custom_ops_libraries: [lib/ops.so]}"
    decoder, result = genai(rules=f"options: [{{id: a, {settings}}}]")
    assert decoder == {
        "run_options": {"a.b": "c"},
        "session_options": {"custom_ops_library": "lib/ops.so", "provider_options": []},
    }
    assert result.stderr == "warning: GenAI cannot express `config.log_id`\n"


@pytest.mark.parametrize("ep", ["CUDA", "NvTensorRTRTX"])
def test_a_second_nvidia_card_is_reached_by_hiding_the_first(ep):
    cards = [gpu(n, eps=[{"ep": ep, "options": {"device_id": n}}], uuid=f"GPU-a{n}") for n in (0, 1)]
    assert genai(*cards, flags=["--device", "gpu:0"])[1].stderr == ""
    decoder, result = genai(*cards, flags=["--device", "gpu:1"])
    (provider,) = decoder["session_options"]["provider_options"]
    assert list(provider.values()) == [{"device_id": "0"}]
    assert "`CUDA_VISIBLE_DEVICES=GPU-a1`" in result.stderr


def test_a_folder_for_ryzen_ai_runs_only_there_and_no_other_does(genai_folder):
    devices = gpu(), npu(eps=["RyzenAILight"], vendor="amd")
    assert exported("genai", "phi", *devices, flags=["--ep", "ryzenai"], default=True).exit_code == 1
    write(genai_folder, genai_folder.read_text().replace('"cuda"', '"RyzenAI"'))
    config = json.loads(exported("genai", "phi", *devices, default=True).stdout)
    assert list(config["model"]["decoder"]["session_options"]["provider_options"][0]) == ["RyzenAI"]
    without = exported("genai", "phi", gpu(), default=True)
    assert (without.exit_code, "is for RyzenAILight" in without.stderr) == (1, True)
