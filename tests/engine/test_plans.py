"""How `options` rules become a plan."""

import json
from pathlib import Path

import pytest

import ortpolicy
from ortpolicy.engine.plan import prepares
from ortpolicy.engine.policy import evaluation_of
from support import CPU, gpu, machine, model, npu, policy, variant, write


def decide(options, *devices, facts=None, **host):
    return policy(f"options: [{options}]").decide(machine(*devices or [gpu()], **host), facts or model())


def test_for_each_key_the_earlier_rule_wins():
    plan = decide("""
        {id: a, config: {one: a, gone: null}, provider_options: {load: {CPU: {X: 1}}},
         session: {disabled_optimizers: [B], free_dimensions: {batch: 1}}},
        {id: b, config: {one: b, two: true, gone: b}, provider_options: {load: {CPU: {X: 2, Y: 3}}},
         session: {disabled_optimizers: [A], free_dimensions: {batch: 2, length: 8}}}
    """).plan
    assert plan.config == {"one": "a", "two": "1"}
    assert json.loads(plan.providers[0].options["load"]) == {"CPU": {"X": "1", "Y": "3"}}
    assert plan.session == {"disabled_optimizers": ["A", "B"], "free_dimensions": {"batch": 1, "length": 8}}


@pytest.mark.parametrize(
    ("ep", "spelt"), [("CUDA", "1"), ("Tensorrt", "True"), ("Dml", "true"), ("Other", "1")]
)
def test_a_boolean_is_spelt_as_the_ep_needs(ep, spelt):
    assert decide("{id: a, provider_options: {x: true}}", gpu(eps=[ep])).plan.providers[0].options == {
        "x": spelt
    }


def test_a_rule_cannot_move_the_session_to_another_device():
    decision = decide(
        "{id: a, provider_options: {device_id: 0}}", gpu(eps=[{"ep": "CUDA", "options": {"device_id": "1"}}])
    )
    assert decision.plan.providers[0].options == {"device_id": "1"}
    assert "`provider_options.device_id` of rule `a` is left out" in decision.warnings[0]


def test_templates_are_expanded_once():
    plan = decide('{id: a, env: {A: "${host.name}-$$5-${model.name}"}}', name="${host.os}").plan
    assert plan.env == {"A": "${host.os}-$5-m"}


@pytest.mark.parametrize("name", ["../../etc", "..", "a b", "$(reboot)"])
def test_a_models_text_enters_a_template_only_as_a_plain_name(name):
    decision = decide('{id: a, env: {A: "/cache/${model.name}", B: b}}', facts=model(name=name))
    assert decision.plan.env == {"B": "b"}
    assert decision.warnings == ("`env.A` of rule `a` is left out: `model.name` is not a plain name",)


def test_the_cache_dir_changes_with_all_that_makes_a_compiled_model_stale():
    def folder(device=None, digest="a", more="", **host):
        facts = model(variant(digest=digest * 64))
        return decide(f"{{id: a, compile: true{more}}}", device or gpu(), facts=facts, **host).plan.cache_dir

    others = [
        folder(digest="b"),
        folder(gpu(driver="550")),
        folder(gpu(arch="sm_89")),
        folder(gpu(product_id=1)),
        folder(gpu(eps=["Dml"])),
        folder(gpu(eps=[{"ep": "CUDA", "version": "2"}])),
        folder(ort_version="1.28"),
        folder(libraries={"cuda": "13"}),
        folder(more=", provider_options: {use_tf32: false}"),
    ]
    assert len({folder(), *others}) == len(others) + 1
    assert folder(gpu(1), name="another") == folder()
    assert folder(cache_root=None) is None


def test_with_providers_stacks_those_that_are_there_and_not_denied():
    rules = """
        devices:
          - {id: first, when: {ep.name: tensorrt}, prefer: fastest}
          - {id: never, when: {ep.name: dml}, deny: no}
        options:
          - {id: stack, when: {ep.name: tensorrt}, with_providers: [dml, webgpu, cuda]}
          - {id: behind, when: {ep.name: cuda, ep.primary: false}, provider_options: {use_tf32: false}}
    """.replace("deny: no", "deny: not here")
    decision = policy(rules).decide(machine(gpu(eps=["CUDA", "Tensorrt", "Dml"])), model())
    assert [(each.name[:4], each.options) for each in decision.plan.providers] == [
        ("Tens", {}),
        ("CUDA", {"use_tf32": "0"}),
    ]
    assert decision.fallbacks[0].providers[0].options == {}


def test_with_devices_binds_openvino_under_its_group_name():
    devices = CPU, gpu(eps=["OpenVINO"]), npu()
    (provider,) = decide("{id: a, with_devices: {device.type: npu}}", *devices).plan.providers
    assert (provider.devices, provider.ort_name) == (("gpu:0", "npu:0"), "OpenVINOExecutionProvider.AUTO")


@pytest.mark.parametrize(
    ("ep", "option", "words", "both"),
    [
        ("OpenVINO", "device_type", ("GPU.1", "NPU"), "AUTO:GPU.1,NPU"),
        ("CoreML", "MLComputeUnits", ("CPUAndGPU", "CPUAndNeuralEngine"), "ALL"),
    ],
)
def test_an_ep_that_is_attached_by_name_spells_several_devices_its_own_way(ep, option, words, both):
    first, second = ([{"ep": ep, "plugin": False, "options": {option: word}}] for word in words)
    decision = decide("{id: a, with_devices: {device.type: npu}}", gpu(eps=first), npu(eps=second))
    (provider,) = decision.plan.providers
    assert (provider.devices, provider.options) == (("gpu:0", "npu:0"), {option: both})
    assert (provider.ort_name, decision.warnings) == (f"{ep}ExecutionProvider", ())


def test_an_ep_that_takes_one_device_gets_one():
    decision = decide("{id: a, with_devices: {device.type: gpu}}", gpu(0), gpu(1))
    assert decision.plan.providers[0].devices == ("gpu:0",)
    assert "CUDA takes one device" in decision.warnings[0]


def test_rules_outrank_a_variants_own_options():
    facts = model(variant(ep="cuda", provider_options={"use_tf32": "1", "prefer_nhwc": "1"}))
    plan = decide("{id: a, provider_options: {use_tf32: false}}", facts=facts).plan
    assert plan.providers[0].options == {"use_tf32": "0", "prefer_nhwc": "1"}


def test_context_keeps_its_case_in_a_template_and_not_in_a_test():
    rules = policy("""
        context: {root: {default: /Data}, tenant: {}, mode: {values: [Fast]}}
        options:
          - id: a
            when: {context.root: /data, context.tenant: acme, context.mode: fast}
            env: {A: "${context.root}/${context.tenant}/${context.mode}"}
    """)
    decision = rules.decide(machine(CPU), model(), context={"tenant": "Acme", "mode": "FAST"})
    assert decision.plan.env == {"A": "/Data/Acme/Fast"}


def test_the_cache_dir_covers_the_other_devices_and_eps_of_the_session():
    def folder(rule, *devices):
        return decide(f"{{id: a, compile: true, {rule}}}", *devices).plan.cache_dir

    both = [folder("with_devices: {}", gpu(eps=["OpenVINO"]), npu(driver=driver)) for driver in "12"]
    stacked = [folder("with_providers: dml", gpu(eps=["CUDA", {"ep": "Dml", "version": v}])) for v in "12"]
    assert len({*both, *stacked}) == 4


@pytest.mark.parametrize(
    ("guard", "precision", "expected"),
    [
        ("true", None, (3, 0.03)),
        ("true", "fp64", (3, 0.03)),
        ("true", "FP16", (3, 0.05)),
        ("true", "int8", (3, 0.15)),
        ("{compare: 0}", "fp32", (0, 0.03)),
        ("{tolerance: 0}", "int8", (3, 0)),
    ],
)
def test_a_guards_tolerance_follows_the_precision_unless_it_is_given(guard, precision, expected):
    found = decide(f"{{id: a, guard: {guard}}}", facts=model(variant(precision=precision))).plan.guard
    assert (found.compare, found.tolerance) == expected


def test_an_earlier_rule_can_switch_a_guard_off():
    assert decide("{id: a, guard: false}, {id: b, guard: true}").plan.guard is None


def test_of_an_options_table_the_first_matching_row_applies():
    write("options.csv", "model.name,session.intra_op_num_threads,config.k,note\na,1,,measured\n*,2,table,\n")
    rules = policy("options: [{id: t, table: options.csv}, {id: later, config: {k: later}}]")
    first, second = (rules.decide(machine(CPU), model(name=name)) for name in "ab")
    assert (first.plan.session, first.plan.config) == ({"intra_op_num_threads": 1}, {"k": "later"})
    assert (second.plan.session, second.plan.config) == ({"intra_op_num_threads": 2}, {"k": "table"})
    assert "config.k = table  set by `t` (options.csv:3)" in second.explain()
    assert (first.trace[0].line, first.trace[0].reason) == (2, "measured")


def test_a_missing_cache_folder_is_named_by_its_key():
    (warning,) = decide("{id: a, compile: true}", cache_root=None).warnings
    assert "`host.cache_root`" in warning


@pytest.mark.parametrize(("value", "entry"), [("true", "1"), ("false", "0"), ("1", "1")])
def test_a_switch_that_the_ep_reads_from_the_config_goes_there(value, entry):
    plan = decide(f"{{id: a, provider_options: {{enable_graph_capture: {value}}}}}", gpu(eps=["Dml"])).plan
    assert (plan.config, plan.providers[0].options) == ({"ep.dml.enable_graph_capture": entry}, {})


@pytest.mark.parametrize(
    ("os", "cards", "backend", "warning"),
    [
        (
            "windows",
            2,
            "directx",
            "AMDGPU's backend `directx` picks its own device, and may not run on gpu:0",
        ),
        (
            "linux",
            1,
            "directx",
            "AMDGPU has the backend `directx` only on windows, and will run another in its place",
        ),
        ("windows", 1, "directx", None),
        ("windows", 2, "migraphx", None),
    ],
)
def test_a_backend_that_will_not_do_as_planned_gets_a_warning(os, cards, backend, warning):
    devices = [gpu(n, eps=[{"ep": "AMDGPU", "options": {"device_id": str(n)}}]) for n in range(cards)]
    decision = policy().decide(machine(*devices, os=os), model(), backend=backend)
    assert decision.warnings == ((warning,) if warning else ())


@pytest.mark.parametrize(
    ("setting", "device", "details", "host", "compiles"),
    [
        ("true", gpu(), {}, {}, True),
        ("false", gpu(), {}, {}, False),
        ("true", gpu(), {"compiled": True}, {}, False),
        ("true", gpu(), {}, {"cache_root": None}, False),
    ],
)
def test_only_what_can_be_compiled_and_kept_is(setting, device, details, host, compiles):
    decision = decide(f"{{id: a, compile: {setting}}}", device, facts=model(variant(**details)), **host)
    assert (decision.plan.compile, bool(decision.plan.cache_dir)) == (compiles, compiles)
    assert [each.partition(":")[0] for each in decision.warnings] == [
        "`compile` of rule `a` is left out"
    ] * bool(host)


@pytest.mark.parametrize(
    ("cpu_nodes", "stack"), [("true", ["Open", "CPUE", "Othe"]), ("false", ["Open", "Othe"])]
)
def test_the_cpu_ep_is_stacked_only_where_it_may_take_nodes(cpu_nodes, stack):
    rules = policy(f"""
        catalog: {{OtherExecutionProvider: {{}}}}
        options: [{{id: a, with_providers: [openvino, cpu, other], cpu_nodes: {cpu_nodes}}}]
    """)
    plan = rules.decide(machine(CPU | {"eps": ["CPU", "OpenVINO", "Other"]}), model(), ep="openvino").plan
    assert [each.name[:4] for each in plan.providers] == stack


def test_an_umbrella_ep_behind_another_takes_its_best_backend():
    rules = policy("""
        backends: [{id: b, backend: [eager, hip, migraphx]}]
        devices: [{id: d, when: {backend: eager}, deny: slow}]
        options: [{id: a, with_providers: [amdgpu]}]
    """)
    plan = rules.decide(machine(gpu(eps=["Dml", "AMDGPU"])), model(), ep="dml").plan
    assert [each.options for each in plan.providers] == [{}, {"profile": "5"}]


@pytest.mark.parametrize(
    ("os", "root", "start"), [("windows", "C:\\cache\\", "C:\\cache\\"), ("linux", "/cache//", "/cache/")]
)
def test_the_cache_dir_is_a_path_of_the_host(os, root, start):
    options = """{id: a, provider_options:
        {trt_engine_cache_path: "${cache_dir}/e", trt_timing_cache_path: /own, x: "${cache_dir}/x"}}"""
    plan = decide(options, gpu(eps=["Tensorrt"]), os=os, cache_root=root).plan
    assert plan.cache_dir[:-32] == start
    assert plan.folders == (plan.cache_dir, f"{plan.cache_dir}/e")


def test_values_are_spelt_and_typed_for_their_option():
    decision = decide(
        """{id: a, provider_options: {gpu_mem_limit: 1KiB, other: 1KiB, j: {b: 1, a: [x]}},
        session: {intra_op_num_threads: "${host.name}", enable_mem_pattern: "${ep.primary}",
                  custom_ops_libraries: [a.so, /b.so]}},
        {id: b, hints: {m: {k: "${ Host.Name }"}}}""",
        name=" Edge ",
    )
    assert decision.plan.providers[0].options == {
        "gpu_mem_limit": "1024",
        "other": "1KiB",
        "j": '{"a": ["x"], "b": "1"}',
    }
    assert decision.plan.session == {
        "enable_mem_pattern": True,
        "custom_ops_libraries": [f"{Path.cwd()}/a.so", "/b.so"],
    }
    assert decision.plan.hints == {"m": {"k": "Edge"}}
    assert decision.warnings == (
        "`session.intra_op_num_threads` of rule `a` is left out: "
        "`Edge` is not a whole number from 0 to 2147483647",
    )


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("{a: {b: 1}}", "{a: 2}", {"a": '{"b": "1"}'}),
        ("{a: 2}", "{a: {b: 1}}", {"a": "2"}),
        ("{a: {b: 1}}", "{a: null}", {"a": '{"b": "1"}'}),
        ("null", "{a: 1}", {}),
    ],
)
def test_a_key_loses_to_an_earlier_one_above_or_below_it(first, second, expected):
    options = f"{{id: a, provider_options: {first}}}, {{id: b, provider_options: {second}}}"
    late = ", {id: c, provider_options: {a: {late: 1}}}" * ("null" in second)
    assert decide(options + late).plan.providers[0].options == expected


@pytest.mark.parametrize(
    ("ep", "others", "warning"),
    [
        ("WebGpu", [gpu(1, eps=["WebGpu"])], "WebGpu picks its own device, and may not run on gpu:0"),
        ("CUDA", [gpu(1)], "CUDA's `device_id` for gpu:0 is unknown, so it may run on another device"),
        ("CUDA", [gpu(1, eps=["Dml"]), npu(eps=["CUDA"])], None),
        ("Other", [gpu(1, eps=["Other"])], None),
    ],
)
def test_an_ep_that_may_take_another_device_gets_a_warning(ep, others, warning):
    decision = policy().decide(machine(gpu(eps=[ep]), *others), model())
    assert decision.warnings == ((warning,) if warning else ())


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("config: {k: v}", '{"CPU":{"B":1,"A":"x"}}'),
        ("provider_options: {load_config: {CPU: {A: y, C: z}}}", '{"CPU": {"A": "y", "B": 1, "C": "z"}}'),
        ("provider_options: {load_config: {CPU: {A: null}}}", '{"CPU": {"B": 1}}'),
        ("provider_options: {load_config: whole}", "whole"),
        ("provider_options: null", None),
        ("session: {intra_op_num_threads: 2}", '{"CPU": {"A": "x", "B": 1, "INFERENCE_NUM_THREADS": "2"}}'),
    ],
)
def test_a_variants_json_merges_with_the_rules_key_by_key(rule, expected):
    own = variant(ep="openvino", provider_options={"load_config": '{"CPU":{"B":1,"A":"x"}}'})
    plan = decide(f"{{id: a, {rule}}}", npu(), facts=model(own)).plan
    assert plan.providers[0].options.get("load_config") == expected


def test_a_cpu_is_forgiven_less_at_full_precision_only():
    for precision, tolerance in (("fp32", 0.001), ("int8", 0.15)):
        facts = model(variant(precision=precision))
        assert decide("{id: a, guard: true}", CPU, facts=facts).plan.guard.tolerance == tolerance


def test_a_guard_does_not_make_a_compiled_model_stale():
    plans = [decide(f"{{id: a, compile: true{more}}}").plan for more in ("", ", guard: true, probe: true")]
    assert plans[0].cache_dir == plans[1].cache_dir


def test_with_devices_and_options_may_read_the_context():
    rules = policy("""
        context: {also: {default: npu}}
        options: [{id: a, when: {context.also: npu}, with_devices: {device.type: "${context.also}"}}]
    """)
    devices = CPU | {"eps": ["OpenVINO"]}, gpu(eps=["OpenVINO"]), npu()
    decision = rules.decide(machine(*devices), model())
    assert decision.plan.providers[0].devices == ("gpu:0", "npu:0")
    assert [step.outcome for step in decision.trace] == ["matched", "set"]


@pytest.mark.parametrize("value", ["${nothing}", "a ${open", ["${nothing}"], {"k": "${nothing}"}])
def test_a_wrong_template_is_found_at_any_depth(value):
    with pytest.raises(ortpolicy.InputError, match=r"unknown fact `nothing`|is not closed"):
        decide(json.dumps({"id": "a", "hints": {"k": value}}))


def test_a_variants_option_that_is_left_out_is_blamed_on_the_variant():
    own = variant(ep="directml", provider_options={"device_id": "7"})
    (warning,) = decide("{id: a, config: {k: v}}", gpu(eps=["Dml"]), facts=model(own)).warnings
    assert warning.startswith("`provider_options.device_id` of the variant is left out")


def test_a_plan_carries_what_its_variant_says():
    files = [{"path": f"{role}.onnx", "role": role, "sha256": "a" * 64} for role in ("encoder", "decoder")]
    own = variant(
        files=files,
        digest="d" * 64,
        compiled=True,
        config={"k": "v"},
        session={"enable_mem_pattern": "false"},
    )
    plan = decide("{id: a, min_node_share: 0.5}", facts=model(own)).plan
    assert ([file.role for file in plan.files], plan.model_digest) == (["encoder", "decoder"], "d" * 64)
    assert (plan.session, plan.config) == ({"enable_mem_pattern": False}, {"k": "v"})
    assert (plan.cpu_nodes, plan.min_node_share) == (True, None)


def test_each_ep_of_a_stack_has_a_cache_folder_unless_it_is_planned_without():
    decision = decide(
        '{id: a, with_providers: [cuda], provider_options: {x: "${cache_dir}"}}',
        gpu(eps=["CUDA", "Tensorrt"]),
    )
    evaluation = evaluation_of(decision)
    stacked, bare = (evaluation.planner(evaluation.ranked[1], cache=cache).plan for cache in (True, False))
    assert stacked.folders == tuple(each.options["x"] for each in stacked.providers)
    assert (len(stacked.folders), bare.folders, bare.providers[1].options) == (2, (), {})


@pytest.mark.parametrize(
    ("plugin", "listed", "bound"), [(True, True, 2), (False, True, 2), (False, False, 1)]
)
def test_an_ep_with_no_spelling_for_several_devices_binds_them_only_if_it_is_listed(plugin, listed, bound):
    def entry(type):
        return {"ep": "Acme", "plugin": plugin} | ({"hardware": {"type": type}} if listed else {})

    devices = gpu(eps=[entry("gpu")]), npu(eps=[entry("npu")])
    (provider,) = decide("{id: a, with_devices: {device.type: npu}}", *devices).plan.providers
    assert len(provider.devices) == bound
    assert [each.type for each in provider.hardware] == ["gpu", "npu"] * listed


@pytest.mark.parametrize(("plugin", "passed_on"), [(True, True), (False, False), (None, False)])
def test_an_eps_address_depends_on_its_form(plugin, passed_on):
    device = npu(eps=[{"ep": "OpenVINO", "plugin": plugin}])
    options = decide("{id: a, provider_options: {device_type: CPU}}", device).plan.providers[0].options
    assert ("device_type" in options) is passed_on


def test_json_is_written_in_one_order():
    options = decide("{id: a, provider_options: {j: [{b: 1, a: 2}]}}").plan.providers[0].options
    assert options == {"j": '[{"a": "2", "b": "1"}]'}


def test_a_models_text_keeps_its_case_in_a_template():
    assert decide('{id: a, config: {k: "${model.name}"}}', facts=model(name="MiniLM")).plan.config == {
        "k": "MiniLM"
    }


@pytest.mark.parametrize(("setting", "expected"), [("null", None), ("true", True), ("false", False)])
def test_compile_has_three_states_on_the_cpu_ep_and_prepares_nothing_elsewhere(setting, expected):
    decision = decide(f"{{id: a, compile: {setting}}}", CPU)
    assert (prepares(decision.plan), decision.plan.cache_dir, decision.warnings) == (expected, None, ())
    assert prepares(decide(f"{{id: a, compile: {setting}}}", gpu()).plan) is False
