"""`export --format triton`, read back with Triton's own protobuf."""

import importlib.util
import json
from pathlib import Path

import pytest
from google.protobuf import json_format, text_format

from export_support import exported
from support import CPU, gpu, model_data, npu, variant, write

CARDS = [
    gpu(n, eps=[{"ep": ep, "options": {"device_id": 1 - n}} for ep in ("CUDA", "Tensorrt")]) for n in (0, 1)
]


@pytest.fixture(scope="module")
def parse():
    """The generated module by itself: its package wants gRPC."""
    if (package := importlib.util.find_spec("tritonclient")) is None:
        pytest.skip("tritonclient is not installed")
    path = Path(package.submodule_search_locations[0], "grpc/model_config_pb2.py")
    spec = importlib.util.spec_from_file_location("model_config_pb2", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return lambda text: json_format.MessageToDict(
        text_format.Parse(text, module.ModelConfig()), preserving_proto_field_name=True
    )


def triton(*devices, options=None, path="1/m.onnx", files=None, **rest):
    files = [{"sha256": "0" * 64, **each} for each in files or [{"path": path}]]
    rules = f"options: [{json.dumps({'id': 'a', **options}, ensure_ascii=False)}]" if options else ""
    return exported(
        "triton", write("m.json", model_data(variant(files=files))), *devices, rules=rules, **rest
    )


def accelerators(config, type):
    listed = config["optimization"]["execution_accelerators"][f"{type}_execution_accelerator"]
    return [(each["name"], each.get("parameters", {})) for each in listed]


def test_the_session_is_spelt_as_the_backend_reads_it(parse):
    session = {
        "intra_op_num_threads": 4,
        "inter_op_num_threads": 2,
        "execution_mode": "parallel",
        "enable_cpu_mem_arena": False,
        "enable_mem_pattern": True,
        "graph_optimization_level": "basic",
        "custom_ops_libraries": ["ops.so"],
    }
    options = {
        "session": session,
        "config": {"session.use_device_allocator_for_initializers": True},
        "run_options": {"memory.enable_memory_arena_shrinkage": "cpu:0"},
    }
    result = triton(options=options)
    parameters = {
        "intra_op_thread_count": "4",
        "inter_op_thread_count": "2",
        "execution_mode": "1",
        "enable_mem_arena": "0",
        "enable_mem_pattern": "1",
        "session.use_device_allocator_for_initializers": "1",
        "memory.enable_memory_arena_shrinkage": "cpu:0",
    }
    assert parse(result.stdout) == {
        "backend": "onnxruntime",
        "default_model_filename": "m.onnx",
        "instance_group": [{"count": 1, "kind": "KIND_CPU"}],
        "optimization": {"graph": {"level": -1}},
        "parameters": {name: {"string_value": value} for name, value in parameters.items()},
        "model_operations": {"op_library_filename": [f"{Path.cwd()}/ops.so"]},
    }
    assert result.stderr == ""


@pytest.mark.parametrize(("name", "level"), [("disable", 2), ("extended", 1), ("all", 0), ("layout", 0)])
def test_graph_levels_have_tritons_numbers(parse, name, level):
    result = triton(options={"session": {"graph_optimization_level": name}})
    assert parse(result.stdout).get("optimization", {"graph": {}})["graph"].get("level", 0) == level
    assert ("graph_optimization_level" in result.stderr) is (name == "layout")


def test_cuda_gets_its_card_by_ordinal_and_each_option_where_the_backend_heeds_it(parse):
    given = {
        "gpu_mem_limit": "1KiB",
        "arena_extend_strategy": "kSameAsRequested",
        "cudnn_conv_algo_search": "DEFAULT",
        "do_copy_in_default_stream": False,
        "use_tf32": False,
    }
    options = {"provider_options": given}
    config = parse(triton(*CARDS, options=options, flags=["--device", "gpu:0"]).stdout)
    assert config["instance_group"] == [{"count": 1, "kind": "KIND_GPU", "gpus": [1]}]
    assert accelerators(config, "gpu") == [("cuda", {"use_tf32": "0"})]
    assert {key: value["string_value"] for key, value in config["parameters"].items()} == {
        "gpu_mem_limit": "1024",
        "arena_extend_strategy": "1",
        "cudnn_conv_algo_search": "2",
        "do_copy_in_default_stream": "0",
    }


def test_tensorrt_gets_the_backends_names_and_none_that_it_would_refuse(parse):
    given = {"trt_fp16_enable": True, "trt_max_workspace_size": "1KiB", "trt_engine_hw_compatible": True}
    options = {"when": {"ep.name": "trt"}, "provider_options": given}
    result = triton(*CARDS, options=options, flags=["--ep", "trt", "--device", "gpu:1"], default=True)
    ((name, parameters),) = accelerators(config := parse(result.stdout), "gpu")
    assert (name, config["instance_group"][0]["gpus"]) == ("tensorrt", [0])
    assert parameters.pop("trt_engine_cache_path") == parameters.pop("trt_timing_cache_path")
    assert parameters == {
        "precision_mode": "FP16",
        "max_workspace_size_bytes": "1024",
        "trt_engine_cache_enable": "True",
        "trt_timing_cache_enable": "True",
    }
    assert "Triton cannot express `provider_options.trt_engine_hw_compatible`" in result.stderr
    assert "behind" not in result.stderr


@pytest.mark.parametrize(
    ("given", "mode", "lost"),
    [
        ({"trt_fp16_enable": False}, "FP32", False),
        ({"trt_bf16_enable": True}, "BF16", False),
        ({"trt_fp16_enable": True, "trt_int8_enable": True}, "INT8", True),
    ],
)
def test_tensorrt_has_one_precision_and_cuda_behind_it(parse, given, mode, lost):
    result = triton(*CARDS, options={"provider_options": given}, flags=["--ep", "trt"])
    assert accelerators(parse(result.stdout), "gpu") == [("tensorrt", {"precision_mode": mode})]
    assert ("trt_fp16_enable" in result.stderr, "always puts CUDA behind" in result.stderr) == (lost, True)
    assert ("does not know `precision_mode` BF16" in result.stderr) is (mode == "BF16")


def test_openvino_runs_on_the_cpu_and_takes_no_options(parse):
    options = {"provider_options": {"load_config": {"CPU": {"A": "b"}}}}
    result = triton(CPU | {"eps": ["OpenVINO"]}, options=options)
    assert accelerators(parse(result.stdout), "cpu") == [("openvino", {})]
    assert result.stderr == "warning: Triton cannot express `provider_options.load_config`\n"


def test_users_text_stays_text(parse):
    odd = 'a" } backend: "python" \\ \n# \t\x01 é\U0001f600'
    result = triton(gpu(), options={"provider_options": {odd: odd}}, path='1/x" name: "y.onnx')
    config = parse(result.stdout)
    assert (config["backend"], config["default_model_filename"]) == ("onnxruntime", 'x" name: "y.onnx')
    assert accelerators(config, "gpu") == [("cuda", {odd: odd})]


def test_it_can_be_appended_to_what_only_the_user_knows(parse):
    config = parse("max_batch_size: 8\ndynamic_batching {}\n" + triton(gpu()).stdout)
    assert (config["max_batch_size"], config["instance_group"][0]["gpus"]) == (8, [0])


def test_a_file_outside_a_versions_folder_gets_a_warning():
    assert "Triton loads `model.onnx` from a version's folder" in triton(path="fp16/model.onnx").stderr


@pytest.mark.parametrize(
    ("devices", "files", "error"),
    [
        ([npu()], None, "cannot run OpenVINO on npu:0"),
        ([gpu(eps=["Dml"])], None, "cannot run Dml on gpu:0"),
        ([gpu(0), gpu(1)], None, "that of gpu:0 is unknown"),
        ([], [{"path": "a.onnx", "role": "a"}, {"path": "b.onnx", "role": "b"}], "`--component`"),
    ],
)
def test_a_plan_that_triton_cannot_follow_is_an_error_and_replaces_no_file(devices, files, error):
    old = write("config.pbtxt", "# old")
    result = triton(*devices, files=files, flags=["-o", old])
    assert (result.exit_code, error in result.stderr, old.read_text()) == (2, True, "# old")


OWN = """\
# The encoder. Ask Ann before you change the batching.
name: "encoder"
platform: "onnxruntime_onnx"
max_batch_size: 8  # measured
input [
  { name: "x", data_type: TYPE_FP32, dims: [ 3, -1 ] }
]
output < name: 'y' "z"; data_type: TYPE_FP32 dims: 1 >
dynamic_batching { }
instance_group [
  {
    count: 4  # one for each queue
    kind: KIND_GPU
    gpus: [ 0, 1 ]
  }
]
parameters [
  { key: "intra_op_thread_count" value: { string_value: "3" } },
  # Ours.
  { key: "team" value: { string_value: "# search }" } }
]
optimization { priority: PRIORITY_MAX execution_accelerators { gpu_execution_accelerator : [ {
  name : "tensorrt"
  parameters { key: "precision_mode" value: "FP16" } } ] } }
model_operations { op_library_filename: "own.so" }"""


def update(*devices, flags=(), **rest):
    result = triton(*devices, flags=[*flags, "-o", "config.pbtxt"], **rest)
    assert result.exit_code == 0, result.stderr
    return Path("config.pbtxt").read_bytes().decode(), result.stderr


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_an_export_keeps_what_the_user_wrote(parse, newline):
    write("config.pbtxt", OWN.replace("\n", newline).encode())
    options = {"session": {"intra_op_num_threads": 2, "custom_ops_libraries": ["ops.so"]}}
    pins = "--ep", "trt", "--device", "gpu:0"
    text, warnings = update(*CARDS, options=options, flags=pins)
    expected = parse(OWN) | {"backend": "onnxruntime", "default_model_filename": "m.onnx"}
    expected["instance_group"][0]["gpus"] = [1]
    expected["parameters"]["intra_op_thread_count"]["string_value"] = "2"
    expected["model_operations"]["op_library_filename"].append(f"{Path.cwd()}/ops.so")
    assert parse(text) == expected
    assert text.startswith(OWN.partition("instance_group")[0].replace("\n", newline))
    assert text.count("\n") == text.count(newline)
    assert all(words in text for words in ("# one for each queue", "# Ours.", "# gpus: 0", '"3"'))
    assert "overrules the file's `gpus: 0`" in warnings
    assert update(*CARDS, options=options, flags=pins)[0] == text


def test_what_would_undo_the_plan_becomes_a_comment(parse):
    write("config.pbtxt", OWN)
    text, _ = update()
    assert parse(text)["instance_group"] == [{"count": 4, "kind": "KIND_CPU"}]
    assert ("tensorrt" in str(parse(text)), '"tensorrt"' in text) == (False, True)


def test_an_export_takes_back_what_only_the_last_one_set(parse):
    options = {
        "provider_options": {"use_tf32": False, "gpu_mem_limit": 5},
        "session": {"graph_optimization_level": "basic", "custom_ops_libraries": ["ops.so"]},
    }
    update(*CARDS, flags=["--ep", "trt"])
    first, _ = update(*CARDS, options=options, flags=["--ep", "cuda"])
    assert update() == (triton().stdout, "")

    added = '      parameters { key: "prefer_nhwc" value: "1" }\n'
    write("config.pbtxt", first.replace("      parameters", added + "      parameters").encode())
    assert accelerators(parse(update(gpu())[0]), "gpu") == [("cuda", {"prefer_nhwc": "1"})]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('name: "a"\ninput [ { name: "x" }', "config.pbtxt:2:22"),
        ("max_batch_size:\n}", "expected a value for `max_batch_size`"),
        ('name: "a', "config.pbtxt:1:7"),
        ("a {" * 5000, "nests too deep"),
        ('backend: "python"', "is `python`, not `onnxruntime`"),
    ],
    ids=range(5),
)
def test_a_file_that_cannot_be_updated_is_left_as_it_is(content, words):
    path = write("config.pbtxt", content)
    result = triton(flags=["-o", path])
    assert (result.exit_code, words in result.stderr, path.read_text()) == (2, True, content)
