"""The built-in catalog, and what `builtin:default` does with it."""

import pytest

import ortpolicy
from hardware import catalog
from ortpolicy.engine.policy import ruleset_of
from standin import npu
from support import CPU, gpu, machine, model, onnx_file, policy

EPS = "CPU CUDA Tensorrt NvTensorRTRTX Dml OpenVINO QNN VitisAI MIGraphX AMDGPU WebGpu CoreML"
EPS += " ACL CANN Dnnl Rknpu ROCM VSINPU Xnnpack"
CACHING = "Tensorrt NvTensorRTRTX OpenVINO VitisAI MIGraphX AMDGPU CoreML"


def plan(ep, rules="", plugin=None):
    inventory = machine(CPU, gpu(eps=[{"ep": ep, "plugin": plugin}]))
    return policy(rules, default=True).decide(inventory, model(), ep=ep).plan


def test_every_ep_has_a_vendor_hardware_and_a_form():
    names = [*EPS.split(), "RyzenAILight"]
    assert {ep.name for ep in catalog().eps} == {f"{name}ExecutionProvider" for name in names}
    assert all(ep.vendor and ep.hardware and (ep.builtin or ep.plugin) for ep in catalog().eps)


@pytest.mark.parametrize("plugin", [False, True], ids=["built in", "plugin"])
@pytest.mark.parametrize("name", EPS.split()[1:])
def test_the_default_policy_sets_only_options_that_the_ep_heeds(name, plugin):
    made, form = plan(name, plugin=plugin), (ep := catalog().find(name)).form(plugin)
    options = set(made.providers[0].options) - {ep.backends and ep.backends.option}
    assert options <= set(form.options) - set(form.ignores)
    assert (made.cache_dir in made.folders) == (name in CACHING.split())


@pytest.mark.parametrize("plugin", [False, True], ids=["built in", "plugin"])
@pytest.mark.parametrize("name", CACHING.split())
def test_no_ep_is_told_to_cache_a_model_that_was_given_as_bytes(name, plugin):
    inventory = machine(gpu(eps=[{"ep": name, "plugin": plugin}]))
    in_memory = ortpolicy.load_model(onnx_file().read_bytes())
    made = policy(default=True).decide(inventory, in_memory).plan
    assert (made.cache_dir, made.folders) == (None, ())
    assert "enable_cache_file_io_in_mem" not in made.providers[0].options
    asked = policy("options: [{id: mine, provider_options: {cache_dir: '${cache_dir}'}}]", default=True)
    assert asked.decide(inventory, in_memory).plan.cache_dir is not None


@pytest.mark.parametrize(
    ("name", "option", "written", "sent"),
    [
        ("CUDA", "use_tf32", "false", "0"),
        ("CUDA", "gpu_mem_limit", "2GiB", "2147483648"),
        ("Tensorrt", "trt_fp16_enable", "true", "True"),
        ("Dml", "disable_metacommands", "true", "true"),
        ("CoreML", "RequireStaticInputShapes", "true", "1"),
    ],
)
def test_a_value_is_spelt_as_the_ep_needs(name, option, written, sent):
    rules = f"options: [{{id: mine, provider_options: {{{option}: {written}}}}}]"
    assert plan(name, rules).providers[0].options[option] == sent


@pytest.mark.parametrize(
    ("alias", "name"), [("directml", "Dml"), ("trt", "Tensorrt"), ("TensorRT-RTX", "NvTensorRTRTX")]
)
def test_an_ep_answers_to_its_everyday_name(alias, name):
    assert catalog().find(alias).name == f"{name}ExecutionProvider"


@pytest.mark.parametrize(
    ("name", "option"),
    [("CUDA", "enable_cudnn"), ("AMDGPU", "hip_graph_enable"), ("NvTensorRTRTX", "nv_enable_profiling")],
)
def test_newer_options_are_known(name, option):
    assert catalog().find(name).form(None).options[option].type == "boolean"


def test_directmls_graph_capture_goes_where_it_is_read():
    made = plan("Dml", "options: [{id: mine, provider_options: {enable_graph_capture: true}}]")
    assert made.config["ep.dml.enable_graph_capture"] == "1"
    assert "enable_graph_capture" not in made.providers[0].options


@pytest.mark.parametrize("plugin", [False, True], ids=["built in", "plugin"])
def test_what_sizes_a_pool_or_is_worth_tuning_is_an_option_that_the_ep_takes(plugin):
    for form in (ep.form(plugin) for ep in catalog().eps):
        for name, values in [(form.threads, ()), *((each.option, each.values) for each in form.tune)]:
            if name is not None:
                option = form.options[name.partition(".")[0]]
                assert ("." in name) == (option.type == "json")
                assert not option.values or set(values) <= set(option.values)


def test_qnn_does_not_take_the_cpu_from_the_cpu_ep():
    inventory = machine(CPU | {"eps": ["CPU", {"ep": "QNN", "vendor": "qualcomm"}]})
    assert policy(default=True).decide(inventory, model()).plan.ep == "CPUExecutionProvider"


@pytest.mark.isolated
def test_a_new_ep_takes_only_yaml(stand_in):
    ep = stand_in(name="AcmeExecutionProvider", devices=[npu(0xACE, 1)])
    rules = f"""
        catalog:
          AcmeExecutionProvider:
            booleans: ["on", "off"]
            options: {{turbo: boolean, arena: size}}
            plugin: {{path: plugins/{ep.path.name}}}
        options:
          - {{id: acme, when: {{ep.name: acme}}, provider_options: {{turbo: true, arena: 1KiB}}}}
    """
    session = ortpolicy.create_session(onnx_file(), policy=policy(rules), ep="acme", fallback=False)
    assert session.get_providers()[0] == ep.name
    assert ep.sessions()[-1].options == {"turbo": "on", "arena": "1024"}


def test_what_makes_migraphxs_cache_stale_does_so_under_amds_umbrella_too():
    own, umbrella = (set(catalog().find(name).cache_variables) for name in ("MIGraphX", "AMDGPU"))
    assert "ORT_MIGRAPHX_INT8_CALIBRATION_TABLE_NAME" in own <= umbrella


def test_a_bare_type_lifts_an_options_list_of_values():
    mine = policy("catalog: {cuda: {options: {arena_extend_strategy: text}}}")
    assert ruleset_of(mine).catalog.find("cuda").options["arena_extend_strategy"].values == ()
