"""The options that an untrusted model may bring."""

import json
import os
from pathlib import Path

import pytest

import ortpolicy
from hardware import catalog
from model_support import WEIGHTS_FOLDER, matmul, only, refusal, scale_of
from support import model_data, onnx_file, policy, write

PARTITION, CONTEXT = "session.node_partition_config_file", "ep.context_file_path"
needs_fifo = pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="there are no named pipes")


def with_options(**options):
    onnx_file("m/model.onnx")
    return write("m/m.json", model_data({"name": "v", "files": [{"path": "model.onnx"}], **options}))


@pytest.mark.parametrize(
    ("section", "name", "value", "danger"),
    [
        ("config", "session.optimized_model_filepath", "out.onnx", "writes files"),
        ("config", "session.enable_profiling", "prefix", "writes files"),
        ("config", "session.enable_profiling", "0", "writes files"),
        ("config", "session.collect_node_memory_stats_to_file", "0", "writes files"),
        ("config", "session.debug_layout_transformation", "1", "writes files"),
        ("config", "ep.context_enable", "1", "writes files"),
        ("config", "ep.qnnexecutionprovider.backend_path", "QnnHtp.dll", "loads a library"),
        ("session", "optimized_model_filepath", "out.onnx", "writes files"),
        ("session", "enable_profiling", "true", "writes files"),
        ("provider_options", "trt_engine_cache_enable", "True", "writes files"),
        ("provider_options", "trt_extra_plugin_lib_paths", "x.so", "loads a library"),
        ("provider_options", "ModelCacheDirectory", "cache", "writes files"),
        ("provider_options", "backend_type", "saver", "writes files"),
        ("provider_options", "config_file", "vaip.json", "names a file"),
        ("provider_options", "load_config", "more.json", "names a file"),
        ("provider_options", "load_config", '{"CPU": {"CACHE_DIR": "c"}, "CPU": {}}', "writes files"),
        ("provider_options", "load_config", '{"AUTO": {"DEVICE_PROPERTIES": "{CPU:{A:b}}"}}', "is not valid"),
        ("provider_options", "gpu_external_alloc", "140737488355328", "is an address in memory"),
        ("provider_options", "user_compute_stream", "4096", "is an address in memory"),
        ("provider_options", "trt_onnx_bytestream", "4096", "is an address in memory"),
        ("config", "ep.openvinoexecutionprovider.context", "4096", "is an address in memory"),
        ("provider_options", "new_option", "../up", "names a path outside"),
        ("provider_options", "new_option", "\\\\server\\share", "names a path outside"),
    ],
)
def test_options_that_reach_outside_the_session_are_refused(section, name, value, danger):
    assert f"the option `{name}` {danger}" in refusal(with_options(**{section: {name: value}}))


def test_every_option_that_the_catalog_calls_a_pointer_is_refused():
    pointers = {name for ep in catalog().eps for plugin in (False, True) for name in ep.form(plugin).pointers}
    assert "threadpool_args" in pointers
    for name in pointers:
        assert f"the option `{name}`" in refusal(with_options(provider_options={name: "4096"}))


def test_options_that_only_tune_are_kept():
    options = {
        "trt_engine_cache_enable": "False",
        "trt_profile_min_shapes": "input:1x3x224x224",
        "profiling_level": "off",
        "htp_performance_mode": "burst",
        "disable_caching": "1",
        "has_user_compute_stream": "0",
        "do_copy_in_default_stream": "1",
        "trt_auxiliary_streams": "2",
        "load_config": json.dumps({"CPU": {"PERFORMANCE_HINT": "LATENCY", "NUM_STREAMS": 2}}),
    }
    assert only(with_options(provider_options=options)).provider_options == options


def test_a_path_that_is_only_read_must_stay_with_the_model():
    inside = only(with_options(config={WEIGHTS_FOLDER: "weights"}))
    assert inside.config == {WEIGHTS_FOLDER: str(Path("m/weights").absolute())}
    for outside in ("..", str(Path.cwd()), str(Path.cwd() / "new")):
        message = refusal(with_options(config={WEIGHTS_FOLDER: outside}))
        assert f"in the option `{WEIGHTS_FOLDER}`, the path `{outside}` is outside" in message


def installed_package(option, name):
    """Its option names a file in a shared asset, which is any folder of the machine."""
    onnx_file("pkg/cpu/model.onnx")
    Path("outside").mkdir(exist_ok=True)
    asset = "sha256:" + "ab" * 32
    variant = {"executor_info": {"ort": {"session_options": {option: f"{asset}/{name}"}}}}
    package = {
        "schema_version": "1.0",
        "layout": "installed",
        "components": {"c": {"variants": {"cpu": variant}}},
    }
    return write("pkg/manifest.json", package | {"shared_assets": {asset: str(Path("outside").absolute())}})


@pytest.mark.parametrize("option", [PARTITION, CONTEXT])
def test_a_package_cannot_have_a_file_created_outside_itself(option):
    assert "ONNX Runtime could create it" in refusal(installed_package(option, "new.json"))


def test_a_partition_file_that_is_there_is_only_read():
    text = '{"type": "DeviceBasedPartitioner"}'
    path = write("outside/streams.json", text)
    session = ortpolicy.create_session(installed_package(PARTITION, path.name), ep="cpu")
    assert session.get_session_options().get_session_config_entry(PARTITION) == str(path.absolute())
    assert (list(path.parent.iterdir()), path.read_text()) == ([path], text)


def test_only_the_context_file_may_be_missing_from_the_models_own_folder():
    assert "could create it" in refusal(with_options(config={PARTITION: "new.json"}))
    assert only(with_options(config={CONTEXT: "c.onnx"})).config == {
        CONTEXT: str(Path("m/c.onnx").absolute())
    }


@pytest.mark.unix
@needs_fifo
@pytest.mark.parametrize("option", [PARTITION, CONTEXT, "ep.context_source_model_path", "xclbin"])
def test_an_option_cannot_name_a_pipe(option):
    manifest = with_options(config={option: "pipe"})
    os.mkfifo("m/pipe")
    assert "is not a regular file" in refusal(manifest)


@pytest.mark.unix
@needs_fifo
def test_a_pipe_in_place_of_a_packages_manifest_is_an_error():
    manifest = with_options(config={WEIGHTS_FOLDER: "../weights"})
    os.mkfifo("m/manifest.json")
    assert "manifest.json` is not a regular file" in refusal(manifest)


@pytest.mark.isolated
def test_a_model_with_a_context_file_path_compiles_and_loads_from_the_cache(openvino):
    manifest = with_options(ep="openvino", config={CONTEXT: "model_ctx.onnx"})
    matmul("m/model.onnx", scale=4)
    rules = policy("options: [{id: once, compile: true}]")
    model = ortpolicy.load_model(manifest)
    for _ in range(2):
        applied = ortpolicy.apply(rules.decide(ortpolicy.discover(rules, [model]), model), fallback=False)
        assert scale_of(applied.session) == 4
        assert Path(applied.session._model_path).is_relative_to(applied.plan.cache_dir)
    assert sorted(path.name for path in Path("m").iterdir()) == ["m.json", "model.onnx"]
