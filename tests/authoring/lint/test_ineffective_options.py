"""Options that nothing reads, or that another rule sets first."""

import pytest

from lint_support import findings, messages, rows
from support import gpu, machine, model, policy


@pytest.mark.parametrize(
    ("when", "option", "message"),
    [
        ("ep.name: cuda", "use_tf23: true", "unknown-option: CUDA has no option `use_tf23`"),
        ("ep.name: cpu", "threads: 2", "unknown-option: CPU has no option `threads`"),
        ("ep.name: [cuda, trt]", "use_tf32: true", "unknown-option: Tensorrt has no option `use_tf32`"),
        ("ep.name: migraphx", "fp16_enable: true", "unknown-option: the built-in MIGraphX has no option"),
        ("device.type: gpu", "use_tf23: true", "unknown-option: no EP that the rule can match has"),
        ("ep.name: openvino", "precision: FP16", "ignored-option: the OpenVINO plugin ignores `precision`"),
        ("ep.name: cuda", "device_id: 1", "reserved-option: `device_id` will be left out"),
        ("ep.name: amdgpu", "profile: hip", "reserved-option: `profile` will be left out"),
        ("ep.name: trt", "trt_fp16_enable: 1", "mistyped-option: `trt_fp16_enable` takes `true` or `false`"),
        ("ep.name: cuda", "gpu_mem_limit: half", "mistyped-option: `gpu_mem_limit` takes a size"),
        ("ep.name: cuda", "gpu_mem_limit: '${device.memory}-1GiB'", "mistyped-option: `gpu_mem_limit` takes"),
        ("ep.name: cuda", "gpu_mem_limit: '80% of ${device.memory}'", "mistyped-option: `gpu_mem_limit`"),
        ("ep.name: qnn", "vtcm_mb: true", "mistyped-option: `vtcm_mb` takes a whole number, not `true`"),
        ("ep.name: qnn", "vtcm_mb: {a: 1}", "mistyped-option: `vtcm_mb` takes one value, not a map"),
        (
            "ep.name: qnn",
            "htp_performance_mode: brust",
            "mistyped-option: `htp_performance_mode` takes one of",
        ),
        ("ep.name: openvino", "load_config: '{'", "mistyped-option: `load_config` takes a map, or JSON text"),
    ],
)
def test_a_wrong_provider_option(when, option, message):
    (found,) = messages(f"options: [{{id: o, when: {{{when}}}, provider_options: {{{option}}}}}]")
    assert found.startswith(message)


@pytest.mark.parametrize(
    ("when", "option"),
    [
        ("ep.name: cuda", "use_tf32: 1, gpu_mem_limit: '${device.memory}', prefer_nhwc: null"),
        ("device.vendor: nvidia", "trt_fp16_enable: true"),
        ("ep.name: openvino, ep.plugin: false", "precision: FP16"),
        ("ep.name: openvino", "load_config: {CPU: {ANY: thing}}"),
        ("ep.name: qnn", "new_in_my_release: 1"),
        ("ep.name: x", "anything: 1"),
    ],
)
def test_a_right_provider_option(when, option):
    catalog = "catalog: {qnn: {options: {new_in_my_release: integer}}, XExecutionProvider: {}}\n"
    assert messages(f"{catalog}options: [{{id: o, when: {{{when}}}, provider_options: {{{option}}}}}]") == []


def test_an_option_that_an_earlier_rule_always_sets():
    rules = """
    options:
      - {id: all, session: {intra_op_num_threads: 4, disabled_optimizers: A}}
      - {id: gpu, when: {device.type: gpu}, session: {intra_op_num_threads: 1, disabled_optimizers: A}}
    """
    assert messages(rules) == [
        "shadowed: `session.intra_op_num_threads` of `gpu` is shadowed by `all` (site.yaml:4)"
    ]


@pytest.mark.parametrize(
    ("form", "message", "passed_on"),
    [
        ("true", "ignored-option: the OpenVINO plugin ignores `device_type`", True),
        ("[true, false]", "ignored-option: the OpenVINO plugin ignores `device_type`", True),
        (
            "false",
            "reserved-option: `device_type` will be left out: the chosen device and backend set it",
            False,
        ),
    ],
)
def test_check_and_the_plan_agree_on_what_is_left_out(form, message, passed_on):
    when = f"{{ep.name: openvino, ep.plugin: {form}}}"
    rules = f"options: [{{id: o, when: {when}, provider_options: {{device_type: X}}}}]"
    assert messages(rules) == [message]
    host = machine(gpu(eps=[{"ep": "OpenVINO", "plugin": "true" in form}]))
    assert ("device_type" in policy(rules).decide(host, model()).plan.providers[0].options) is passed_on


def test_an_option_that_only_some_eps_reserve_names_one():
    (found,) = messages("options: [{id: o, when: {device.type: gpu}, provider_options: {profile: hip}}]")
    assert found.startswith("reserved-option: `profile` will be left out for AMDGPU:")


@pytest.mark.parametrize(
    ("setting", "message", "help"),
    [
        (
            "config: {memory.enable_memory_arena_shrinkage: 'cpu:0'}",
            "`memory.enable_memory_arena_shrinkage` is a run option, and does nothing under `config`",
            "`run_options: {memory.enable_memory_arena_shrinkage: ...}`",
        ),
        ("config: {qnn.htp_perf_mode: burst}", "is a run option", "`run_options: {"),
        ("config: {session.intra_op_num_threads: 2}", "is a field", "`session: {intra_op_num_threads: ...}`"),
        ("run_options: {session.force_spinning_stop: 1}", "is a config entry", "`config: {session.force"),
    ],
)
def test_an_option_in_the_wrong_section(setting, message, help):
    (found,) = findings(f"options: [{{id: o, {setting}}}]")
    assert (found.code, message in found.diagnostic.message) == ("misplaced-option", True)
    assert help in found.diagnostic.help


def test_options_in_their_own_sections_are_left_alone():
    settings = (
        "config: {session.x: 1, gpu_graph_id: null}, run_options: {gpu_graph_id: 1}, guard: {compare: 1}"
    )
    assert messages(f"options: [{{id: o, {settings}, session: {{custom_ops_libraries: [a.so]}}}}]") == []


def test_each_row_of_a_table_is_held_against_its_own_ep():
    table = """
    ep.name,model.name,provider_options.use_tf32,config.gpu_graph_id
    cuda,a,true,
    cuda,b,maybe,1
    cuda,c,maybe,2
    trt,a,true,
    """
    assert rows("options: [{id: t, table: t.csv}]", table) == [
        ("t.csv:3:1", "`use_tf32` takes `true` or `false` without quotes, not `maybe`"),
        ("t.csv:3:1", "`gpu_graph_id` is a run option, and does nothing under `config`"),
        ("t.csv:5:1", "Tensorrt has no option `use_tf32`"),
    ]


def test_a_table_shadows_an_option_only_with_rows_that_no_blank_cell_comes_before():
    rules = "options: [{id: t, table: t.csv}, {id: late, when: {model.name: m}, guard: true}]"
    head = "model.name,host.os,guard,hints.a\n"
    assert messages(rules, head + "m,*,false,\n") == [
        "shadowed: `guard` of `late` is shadowed by `t` (t.csv:2)"
    ]
    assert messages(rules, head + "*,windows,,1\nm,*,false,\n") == []
