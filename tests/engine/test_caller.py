"""What a program asked for: where it then runs, and whose options win."""

import json

import pytest

import ortpolicy
from engine_support import default, first_edition, warned
from ortpolicy.engine.policy import evaluation_of
from ortpolicy.engine.warnings import alarms
from support import CPU, gpu, machine, model, npu, policy, variant

CUDA, TENSORRT, OPENVINO, ON_CPU = (
    f"{ep}ExecutionProvider" for ep in ("CUDA", "Tensorrt", "OpenVINO", "CPU")
)


def card(number, ordinal, eps=("CUDA", "Tensorrt")):
    return gpu(number, eps=[{"ep": ep, "plugin": False, "options": {"device_id": ordinal}} for ep in eps])


def openvino(address):
    return [{"ep": "OpenVINO", "plugin": False, "options": {"device_type": address}}]


SERVER = CPU, card(0, "1"), card(1, "0")
INTEL = (
    CPU | {"eps": ["CPU", *openvino("CPU")]},
    gpu(0, eps=openvino("GPU.1")),
    gpu(1, eps=openvino("GPU.0")),
    npu(eps=openvino("NPU")),
)


def asked(name, **options):
    return {"name": name, "options": options}


@pytest.mark.parametrize(
    ("devices", "providers", "expected"),
    [
        (SERVER, [], ["CPUE cpu"]),
        (SERVER, [ON_CPU], ["CPUE cpu"]),
        (SERVER, [CUDA], ["CUDA gpu:1", "CPUE cpu"]),
        (SERVER, [asked(CUDA, device_id="1")], ["CUDA gpu:0", "CPUE cpu"]),
        (SERVER, [asked(CUDA, device_id="2")], ["CPUE cpu"]),
        (SERVER, [TENSORRT, CUDA, ON_CPU], ["Tens gpu:1", "CUDA gpu:1", "CPUE cpu"]),
        (SERVER, [ON_CPU, CUDA], ["CPUE cpu", "CUDA gpu:1"]),
        (SERVER, ["AzureExecutionProvider", OPENVINO], ["CPUE cpu"]),
        (SERVER, [{"name": CUDA, "devices": ["gpu:0"]}], ["CUDA gpu:0", "CPUE cpu"]),
        ((CPU, gpu(0), gpu(1)), [asked(CUDA, device_id="1")], ["CUDA gpu:0", "CPUE cpu"]),
        ((CPU, gpu(eps=["QNN"]), npu(eps=["QNN"])), ["QNNExecutionProvider"], ["QNNE npu:0", "CPUE cpu"]),
        ((CPU, gpu(eps=[{"ep": "QNN", "ort_name": "mine"}])), ["mine"], ["QNNE gpu:0", "CPUE cpu"]),
        ((CPU | {"eps": ["CPU", "Other"]}, npu(eps=["Other"])), ["Other"], ["Othe npu:0", "CPUE cpu"]),
        ((CPU, card(0, "1", ["QNN"]), card(1, "0", ["QNN"])), ["QNN"], ["QNNE gpu:1", "CPUE cpu"]),
        ((CPU, card(0, "0"), gpu(1)), [CUDA], ["CUDA gpu:0", "CPUE cpu"]),
        (INTEL, [OPENVINO], ["Open cpu", "CPUE cpu"]),
        (INTEL, [asked(OPENVINO, device_type="NPU")], ["Open npu:0", "CPUE cpu"]),
        (INTEL, [asked(OPENVINO, device_type="GPU.1")], ["Open gpu:0", "CPUE cpu"]),
        (INTEL, [asked(OPENVINO, device_type="AUTO:GPU,CPU")], ["Open gpu:1", "CPUE cpu"]),
    ],
)
def test_with_no_rules_a_program_runs_where_it_asked_to(devices, providers, expected):
    decision = default(*devices, caller={"providers": providers})
    assert [f"{each.ep[:4]} {each.device}" for each in decision.candidates[: len(expected)]] == expected
    assert [each for each in warned(decision) if "left out" in each] == []


def test_its_later_providers_stand_behind_the_first_with_their_own_options():
    providers = [
        asked(TENSORRT, trt_fp16_enable="True"),
        asked("DmlExecutionProvider"),
        asked(CUDA, use_tf32="0"),
        ON_CPU,
    ]
    first, second, third = default(
        CPU, card(0, "0", ("CUDA", "Tensorrt", "Dml")), caller={"providers": providers}
    ).plan.providers
    assert (first.options["trt_fp16_enable"], second.name[:3]) == ("True", "Dml")
    assert third.options == {"use_tf32": "0", "device_id": "0"}


def test_devices_that_it_added_together_are_bound_together():
    devices = (
        CPU | {"eps": ["CPU", {"ep": "OpenVINO", "plugin": True}]},
        *(each(eps=[{"ep": "OpenVINO", "plugin": True}]) for each in (gpu, npu)),
    )
    caller = {"providers": [{"name": f"{OPENVINO}.AUTO", "devices": ["gpu:0", "cpu"]}]}
    (provider,) = default(*devices, caller=caller).plan.providers
    assert (provider.ort_name, provider.devices) == (f"{OPENVINO}.AUTO", ("gpu:0", "cpu"))


def test_its_address_stays_as_it_spelt_it_unless_a_rule_moves_it():
    caller = {"package": "RapidOCR", "providers": [asked(OPENVINO, device_type="AUTO:GPU,CPU")]}
    assert default(*INTEL, caller=caller).plan.providers[0].options["device_type"] == "AUTO:GPU,CPU"
    rules = policy(
        "devices: [{id: r, when: {caller.package: rapidocr, device.type: npu}, prefer: idle}]", default=True
    )
    moved = rules.decide(machine(*INTEL), model(), caller=caller)
    assert (moved.plan.providers[0].options["device_type"], warned(moved)) == ("NPU", ())
    other = rules.decide(machine(*INTEL), model(), caller=caller | {"package": "magika"})
    assert other.plan.device == "gpu:1"


def test_its_options_yield_to_the_users_rules_and_outrank_the_built_in_ones():
    rules = policy(
        """options: [{id: ours, config: {a: ours, b: null}, session: {disabled_optimizers: [A],
        custom_ops_libraries: [/ours.so], free_dimensions: {n: 1}}}]""",
        default=True,
    )
    session = {
        "intra_op_num_threads": 1,
        "disabled_optimizers": ["B"],
        "custom_ops_libraries": ["/its.so"],
        "free_dimensions": {"n": 2, "m": 3},
    }
    config = {"a": "its", "b": "its", "c": "${host.name}", "session.force_spinning_stop": "0"}
    decision = rules.decide(machine(CPU), model(), workers=2, caller={"session": session, "config": config})
    assert decision.plan.config == {"a": "ours", "c": "${host.name}", "session.force_spinning_stop": "0"}
    assert decision.plan.session == {
        "intra_op_num_threads": 1,
        "disabled_optimizers": ["A", "B"],
        "custom_ops_libraries": ["/its.so", "/ours.so"],
        "free_dimensions": {"n": 1, "m": 3},
    }
    assert "session.intra_op_num_threads = 1  set by the program" in decision.explain()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"CPU": {"NUM_STREAMS": 2}}', {"CPU": {"NUM_STREAMS": 2, "INFERENCE_PRECISION_HINT": "f32"}}),
        ('{"CPU": {"INFERENCE_PRECISION_HINT": "bf16"}}', {"CPU": {"INFERENCE_PRECISION_HINT": "bf16"}}),
        ("config.json", "config.json"),
    ],
)
def test_its_json_options_merge_with_the_rules(text, expected):
    host, caller = machine(*INTEL, cpu_flags=["amx_bf16"]), {"providers": [asked(OPENVINO, load_config=text)]}
    sent = policy(default=True).decide(host, model(), caller=caller).plan.providers[0].options["load_config"]
    assert (json.loads(sent) if isinstance(expected, dict) else sent) == expected


@pytest.mark.parametrize("through", ["variant", "program"])
@pytest.mark.parametrize(
    ("profile", "rules", "pin", "expected"),
    [
        ("hip", "", None, "hip"),
        ("DirectML", "", None, "directx"),
        ("5", "", None, "hip"),
        ("auto", "", None, "migraphx"),
        ("hip", "", "eager", "eager"),
        ("hip", "backends: [{id: ours, backend: optimize}]", None, "optimize"),
    ],
)
def test_an_explicit_profile_is_final_unless_a_rule_or_a_pin_names_a_backend(
    through, profile, rules, pin, expected
):
    loaded = policy(f"include: [builtin:amdgpu-routing]\n{rules}")
    own = variant(provider_options={"profile": profile} if through == "variant" else {}, ep="amdgpu")
    caller = (
        {"providers": [asked("AMDGPUExecutionProvider", profile=profile)]} if through == "program" else None
    )
    decision = loaded.decide(
        machine(gpu(eps=["AMDGPU"], arch="gfx1100")), model(own), backend=pin, caller=caller
    )
    assert decision.plan.backend == expected
    chosen_by = [
        step.reason for step in decision.trace if (step.stage, step.outcome) == ("backend", "matched")
    ]
    assert chosen_by == ([expected] if expected in ("migraphx", "optimize") else [])
    assert any("left out" in each for each in decision.warnings) is (
        through == "variant" and expected not in ("hip", "directx") and profile != "auto"
    )


@pytest.mark.parametrize(
    "caller",
    [
        "rapidocr",
        {"pakage": "a"},
        {"providers": [{}]},
        {"providers": "cuda"},
        {"providers": [7]},
        {"config": {"a": 1}},
        {"package": 1},
    ],
)
def test_a_wrong_caller_is_an_error(caller):
    with pytest.raises(ortpolicy.InputError, match="`caller` cannot be"):
        default(CPU, caller=caller)


@pytest.mark.parametrize("spelling", ["AUTO", "MULTI:CPU,GPU"])
def test_its_spelling_cannot_reach_a_device_that_is_denied(spelling):
    caller = {"providers": [asked(OPENVINO, device_type=spelling)]}
    assert default(*INTEL, caller=caller).plan.providers[0].options["device_type"] == spelling
    rules = policy("devices: [{id: d, when: {device.type: gpu}, deny: hangs}]", default=True)
    plan = rules.decide(machine(*INTEL), model(), caller=caller).plan
    assert (plan.device, plan.providers[0].options["device_type"]) == ("cpu", "CPU")


def test_an_ep_that_it_lists_twice_counts_once():
    rules = policy(
        "devices: [{id: d, when: {device.ordinal: 0, device.type: gpu}, deny: hangs}]", default=True
    )
    caller = {"providers": [asked(CUDA, device_id="0"), asked(CUDA, device_id="1")]}
    decision = rules.decide(machine(*SERVER), model(), caller=caller)
    assert (decision.plan.device, decision.fallbacks[0].providers[0].options["device_id"]) == ("cpu", "1")


@pytest.mark.parametrize(
    ("devices", "provider"),
    [(SERVER, asked(CUDA, device_id="3")), (INTEL[:3], asked(OPENVINO, device_type="NPU"))],
)
def test_asking_for_a_device_that_is_not_here_is_never_silent(devices, provider):
    decision, name = default(*devices, caller={"providers": [provider]}), provider["name"][:-17]
    assert (decision.plan.ep, warned(decision)) == (
        ON_CPU,
        (f"the program asks for {name} on a device that is not here",),
    )
    assert warned(default(*devices, caller={"providers": [ON_CPU, provider]})) == ()


@pytest.mark.parametrize(
    ("rules", "request_", "warns"),
    [
        ("", {}, True),
        ("", {"caller": {"providers": [CUDA]}}, True),
        ("", {"caller": {"providers": [ON_CPU, CUDA]}}, False),
        ("", {"caller": {"providers": ["AzureExecutionProvider"]}}, False),
        ("", {"device": "cpu"}, False),
        ("devices: [{id: d, when: {device.type: gpu}, deny: ours}]", {}, False),
    ],
)
def test_a_model_that_is_too_large_for_the_gpu_that_it_wanted_says_so(rules, request_, warns):
    host = machine(CPU, gpu(memory="4GiB"))
    decision = policy(rules, default=True).decide(host, model(variant(size="5GiB")), **request_)
    assert warned(decision) == ("m runs on the CPU: it needs 5.5 GiB, and gpu:0 has 4 GiB",) * warns


def test_a_full_gpu_that_a_rule_passes_over_anyway_is_no_news():
    rules = policy("devices: [{id: p, when: {device.type: cpu}, prefer: ours}]", default=True)
    assert warned(rules.decide(machine(CPU, gpu(free_memory="1MiB")), model())) == ()


def test_its_own_limit_on_openvinos_threads_is_not_raised():
    plan = default(*INTEL, workers=2, caller={"providers": [asked(OPENVINO, num_of_threads="1")]}).plan
    assert plan.providers[0].options == {"num_of_threads": "1", "device_type": "CPU"}


@pytest.mark.parametrize(
    ("devices", "words", "alarming"),
    [
        ((CPU,), "which has no device here", False),
        ((CPU, gpu(eps=[], vendor="intel")), "which has no device here", False),
        ((CPU, gpu(eps=[])), "which could run on gpu:0 but does not; see `ortpolicy devices`", True),
    ],
)
def test_an_ep_that_is_not_installed_is_an_alarm_only_beside_its_hardware(devices, words, alarming):
    decision = default(*devices, caller={"providers": [CUDA, ON_CPU]})
    assert decision.warnings == (f"the program asks for CUDA, {words}",)
    assert list(alarms(evaluation_of(decision))) == list(decision.warnings) * alarming


def test_its_operator_libraries_need_no_rule():
    session = {"custom_ops_libraries": ["/its.so"]}
    assert default(CPU, caller={"session": session}).plan.session == session


@pytest.mark.parametrize(
    ("rules", "providers", "guarded"),
    [
        ("", None, [True, True, True, True, False]),
        ("", [TENSORRT, CUDA], [False, True, False, True, True]),
        ("", [OPENVINO, CUDA], [False, False, True, True, True]),  # OpenVINO is not here
        ("include: [builtin:guarded]", [CUDA], [True, False, True, True, True]),
        ("options: [{id: off, guard: false}]", None, [False] * 5),
    ],
)
def test_every_plan_off_the_cpu_ep_is_guarded_but_the_programs_first_choice(rules, providers, guarded):
    loaded = policy(rules, default="include" not in rules)
    decision = loaded.decide(machine(*SERVER), model(), caller=providers and {"providers": providers})
    assert [plan.guard is not None for plan in (decision.plan, *decision.fallbacks)] == guarded


def entry(ep, **options):
    return [{"ep": ep, "plugin": False, "options": options}]


HYBRID = (
    CPU,
    gpu(0, entry("Dml", device_id="0") + entry("WebGpu"), discrete=False),
    gpu(1, entry("Dml", device_id="1") + entry("WebGpu"), discrete=True),
)
SNAPDRAGON = CPU, gpu(eps=entry("QNN", backend_type="gpu")), npu(eps=entry("QNN", backend_type="htp"))
MAC = (
    CPU,
    gpu(eps=entry("CoreML", MLComputeUnits="CPUAndGPU")),
    npu(eps=entry("CoreML", MLComputeUnits="CPUAndNeuralEngine")),
)


def steering(plan):
    return plan.device, {
        name: value for name, value in plan.providers[0].options.items() if "Cache" not in name
    }


@pytest.mark.parametrize(
    ("devices", "ep", "options", "device", "added"),
    [
        (HYBRID, "Dml", {}, "gpu:1", {"device_id": "1"}),
        (HYBRID, "Dml", {"performance_preference": "high_performance"}, "gpu:1", {"device_id": "1"}),
        (HYBRID, "Dml", {"performance_preference": "minimum_power"}, "gpu:0", {"device_id": "0"}),
        (HYBRID, "Dml", {"device_id": "0", "performance_preference": "high_performance"}, "gpu:0", {}),
        (
            HYBRID,
            "Dml",
            {"device_filter": "npu"},
            "gpu:0",
            {},
        ),  # no NPU is listed, so DirectML must look for it
        (HYBRID, "WebGpu", {}, "gpu:1", {}),
        (HYBRID[:2], "WebGpu", {}, "gpu:0", {}),
        (HYBRID, "WebGpu", {"powerPreference": "low-power"}, "gpu:0", {}),
        (SNAPDRAGON, "QNN", {}, "npu:0", {}),
        (SNAPDRAGON, "QNN", {"backend_path": "QnnHtp.dll"}, "npu:0", {}),
        (SNAPDRAGON, "QNN", {"backend_path": "/opt/libQnnGpu.so"}, "gpu:0", {}),
        (SNAPDRAGON, "QNN", {"backend_type": "gpu"}, "gpu:0", {}),
        (MAC, "CoreML", {}, "gpu:0", {}),
        (MAC, "CoreML", {"MLComputeUnits": "CPUOnly"}, "gpu:0", {}),
        (MAC, "CoreML", {"MLComputeUnits": "CPUAndNeuralEngine"}, "npu:0", {}),
        (
            SERVER,
            "Tensorrt",
            {"trt_int8_calibration_table_name": "t.flatbuffers"},
            "gpu:1",
            {"device_id": "0"},
        ),
        (SERVER, "Tensorrt", {"trt_engine_cache_path": "engines"}, "gpu:1", {"device_id": "0"}),
    ],
)
def test_an_ep_takes_the_device_that_it_would_take_alone_and_gets_no_narrower_option(
    devices, ep, options, device, added
):
    plan = default(*devices, caller={"providers": [asked(ep, **options)]}).plan
    assert (steering(plan), len(plan.providers)) == ((device, options | added), 1)


def test_directml_follows_the_order_that_windows_states():
    first, second = (
        {**each, "metadata": {"DxgiHighPerformanceIndex": index}}
        for each, index in zip(HYBRID[1:], "01", strict=True)
    )
    assert default(CPU, first, second, caller={"providers": ["Dml"]}).plan.device == "gpu:0"


def test_core_ml_is_attached_by_name_since_a_listed_device_would_narrow_it():
    listed = gpu(eps=[{**MAC[1]["eps"][0], "hardware": {"type": "gpu"}}])
    assert default(CPU, listed, caller={"providers": ["CoreML"]}).plan.providers[0].hardware == ()
    assert default(CPU, listed, ep="coreml").plan.providers[0].hardware != ()


@pytest.mark.parametrize(
    ("devices", "provider", "expected"),
    [
        (SNAPDRAGON, asked("QNN", backend_path="QnnHtp.dll"), {"backend_type": "gpu"}),
        (MAC, asked("CoreML"), {"MLComputeUnits": "CPUAndGPU"}),
    ],
)
def test_its_options_do_not_steer_an_ep_to_a_device_that_is_denied(devices, provider, expected):
    rules = policy("devices: [{id: d, when: {device.type: [npu, cpu]}, deny: hangs}]", default=True)
    plan = rules.decide(machine(*devices), model(), caller={"providers": [provider]}).plan
    assert steering(plan) == ("gpu:0", expected)


@pytest.mark.parametrize(("providers", "device"), [([], "cpu"), ([ON_CPU], "cpu"), ([CUDA], "gpu:1")])
def test_a_policy_that_only_sets_options_moves_nothing(providers, device):
    rules, arguments = policy("options: [{id: a, config: {b: c}}]"), (machine(*SERVER), model())
    assert rules.decide(*arguments, caller={"providers": providers}).plan.device == device
    assert first_edition(rules).decide(*arguments, caller={"providers": providers}).plan.device == "gpu:0"


@pytest.mark.parametrize("with_default", [True, False])
@pytest.mark.parametrize(("options", "expected"), [({}, [0, 1, 0, 1]), ({"device_id": "1"}, [0] * 4)])
def test_workers_share_the_equal_devices_of_an_ep_that_is_named_without_one(with_default, options, expected):
    host, caller = machine(*SERVER, card(2, "2") | {"product_id": 7}), {"providers": [asked(CUDA, **options)]}
    rules = policy(default=with_default)
    plans = [rules.decide(host, model(), caller=caller, worker=each, workers=4).plan for each in range(4)]
    assert [(plan.device, plan.guard) for plan in plans] == [(f"gpu:{each}", None) for each in expected]


@pytest.mark.parametrize("size", ["1MiB", "100MiB"])
@pytest.mark.parametrize("key", ["session.intra_op.allow_spinning", "session.intra_op.spin_duration_us"])
def test_its_word_on_spinning_stands(size, key):
    decision = default(CPU, variants=[variant(size=size)], caller={"config": {key: "1"}})
    assert decision.plan.config == {key: "1"}
    assert f"it yields to `config.{key}` of `@caller`" in decision.explain(full=True)


@pytest.mark.parametrize(
    ("threads", "config", "expected"),
    [(16, {}, 2), (2, {}, 2), (1, {}, 1), (3, {"session.intra_op_thread_affinities": "1;2"}, 3)],
)
def test_its_threads_are_cut_to_the_cpus_that_it_may_use(threads, config, expected):
    caller = {"session": {"intra_op_num_threads": threads}, "config": config}
    plan = policy(default=True).decide(machine(CPU, cpus=2, cpus_limited=True), model(), caller=caller).plan
    assert plan.session["intra_op_num_threads"] == expected


@pytest.mark.parametrize(("cores", "workers", "expected"), [(8, None, 8), (8, 2, 6), (None, None, 12)])
def test_the_limit_on_threads_never_passes_the_cores(cores, workers, expected):
    host = machine(CPU, cpus=12, cores=cores, cpus_limited=True)
    assert policy(default=True).decide(host, model(), workers=workers).plan.session == {
        "intra_op_num_threads": expected
    }


@pytest.mark.parametrize(
    ("rules", "options", "guarded"),
    [("", {}, False), ("", {"profile": "hip"}, False), ("hip", {"profile": "hip"}, False), ("hip", {}, True)],
)
def test_a_backend_that_a_rule_chose_is_not_the_programs_first_choice(rules, options, guarded):
    loaded = policy(rules and f"backends: [{{id: ours, backend: {rules}}}]", default=True)
    caller = {"providers": [{"name": "AMDGPU", "options": options}]}
    plan = loaded.decide(machine(CPU, gpu(eps=["AMDGPU"])), model(), caller=caller).plan
    assert (plan.device, plan.guard is not None) == ("gpu:0", guarded)


@pytest.mark.parametrize(
    ("asked", "threads"),
    [
        ({"session": {"intra_op_num_threads": 0}}, 4),
        ({"config": {"session.intra_op_thread_affinities": "1;2"}}, None),
    ],
)
def test_a_program_that_leaves_the_count_open_gets_the_limit_unless_it_pins_its_threads(asked, threads):
    plan = ortpolicy.load_policy().decide(machine(CPU, cpus=4, cpus_limited=True), model(), caller=asked).plan
    assert plan.session.get("intra_op_num_threads") == threads


def test_an_ordinal_is_a_number():
    cards = (gpu(index, eps=[{"ep": "CUDA", "options": {"device_id": str(index)}}]) for index in range(2))
    caller = {"providers": [{"name": "CUDA", "options": {"device_id": "01"}}]}
    assert default(CPU, *cards, caller=caller).plan.device == "gpu:1"
