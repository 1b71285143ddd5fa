"""The explanation, as people read it."""

import textwrap

import pytest

import ortpolicy
from support import CPU, gpu, inventory_data, machine, model, npu, policy, variant, write

RULES = """
    devices:
      - id: old-npu-driver
        when: {device.type: npu, device.driver: {lt: 32.0.100.4023}}
        deny: wrong results
        link: https://tickets.example/OPS-12
      - {id: gpus-first, order: {device.type: [gpu, npu]}}
    options:
      - {id: ours, session: {intra_op_num_threads: 4}}
      - {id: theirs, session: {intra_op_num_threads: 8}}
"""


@pytest.fixture
def decision():
    host = machine(
        CPU | {"name": "Core i9"}, gpu(name="RTX 4060"), npu(name="AI Boost", driver="32.0.100.3104")
    )
    return policy(RULES).decide(host, model(name="whisper"))


def test_the_ranking_says_why_for_each_candidate(decision):
    assert decision.explain() == textwrap.dedent("""\
        whisper  ->  CUDA on RTX 4060 (gpu:0)

          1  CUDA      RTX 4060  default
          2  CPU       Core i9   default  behind on `gpus-first` (site.yaml:7): device.type is cpu, not gpu
          -  OpenVINO  AI Boost  default  denied by `old-npu-driver` (site.yaml:3): wrong results
                                          device.driver is 32.0.100.3104, below 32.0.100.4023
                                          https://tickets.example/OPS-12

          session.intra_op_num_threads = 4  set by `ours` (site.yaml:9)""")


def test_the_trace_holds_the_failing_test_and_who_set_each_option(decision):
    trace = decision.to_dict()["trace"]
    (test,) = trace[0]["tests"][:1]
    assert (trace[0]["rule"], trace[0]["outcome"], trace[0]["line"]) == ("old-npu-driver", "not_matched", 3)
    assert (test["fact"], test["expected"], test["actual"]) == ("device.type", ["npu"], "gpu")
    assert [(step["rule"], step["outcome"]) for step in trace if "option" in step] == [
        ("ours", "set"),
        ("theirs", "overridden"),
    ]


def test_a_guard_and_a_probe_are_shown_as_a_rule_would_write_them():
    text = ortpolicy.load_policy("builtin:guarded").decide(machine(CPU, gpu()), model()).explain()
    assert "  guard = true  set by" in text
    assert "  probe.timeout = 60  set by" in text


def test_why_not_answers_for_one_ep(decision):
    assert "denied by `old-npu-driver`" in decision.explain(why_not="openvino")
    assert "gpus-first" not in decision.explain(why_not="openvino")
    assert "QNN has no device on this machine" in decision.explain(why_not="qnn")


def test_a_name_cannot_drive_the_terminal():
    text = policy().decide(machine(gpu(name="a\x1b[2J\nb")), model(name="\x07")).explain(full=True)
    assert "a\\x1b[2J\\nb" in text
    assert text.replace("\n", "").isprintable()


def test_what_a_pin_removed_takes_one_line(decision):
    pinned = decision.policy.decide(decision.inventory, decision.model, ep="cpu")
    assert "  1  CPU  Core i9  default\n  -  2 others, not what the caller asked for\n" in pinned.explain()
    assert "the caller asked for EP cpu" in pinned.explain(why_not="cuda")


@pytest.mark.parametrize(
    ("host", "device", "named"),
    [
        ("linux", gpu(driver="570.124.06"), "host.os is linux, not windows"),
        ("windows", gpu(driver="570.124.06"), "device.vendor is nvidia, not intel"),
        ("windows", gpu(vendor="intel", driver="33"), "device.type is gpu, not npu"),
        ("windows", npu(driver="33", name="b"), "device.name is b, not a"),
        ("windows", npu(driver="33", name="a"), "device.driver is 33, not below 32"),
    ],
)
def test_a_rule_that_does_not_match_names_the_test_that_a_person_would(host, device, named):
    when = (
        "{host.os: windows, device.type: npu, device.vendor: intel, device.name: a, device.driver: {lt: 32}}"
    )
    (step,) = (
        policy(f"devices: [{{id: r, when: {when}, deny: old}}]")
        .decide(machine(device, os=host), model())
        .trace
    )
    assert [test.text for test in step.tests] == [named]


def test_rules_with_no_bearing_on_a_candidate_take_one_line():
    rules = """
        devices:
          - {id: elsewhere, when: {ep.name: qnn}, deny: why}
          - {id: nearly, when: {device.type: npu}, deny: why}
    """
    text = policy(rules, default=True).decide(machine(CPU, gpu()), model()).explain(full=True)
    _, on_cpu = text.split("\n\nCPU\n")
    *shown, folded = on_cpu.partition("\n\n")[0].splitlines()
    assert [line.split()[1] for line in shown] == ["nearly", "builtin.performance"]
    assert "rules with no bearing on it" in folded


def test_rules_that_were_disabled_are_listed_with_the_file_that_did_it():
    rules = "disable:\n- builtin.cpu-ep\n- {id: builtin.too-small, when: {host.os: linux}}"
    text = policy(rules, default=True).decide(machine(CPU), model()).explain()
    assert text.splitlines()[-2:] == [
        "  `builtin.cpu-ep`     is disabled by site.yaml:4",
        "  `builtin.too-small`  has an exemption at site.yaml:5",
    ]


@pytest.mark.parametrize(("devices", "headline"), [((), ": no EP has a device"), ((CPU,), "")])
def test_when_nothing_is_eligible_the_headline_says_so(devices, headline):
    decision = policy("devices: [{id: d, deny: never}]").decide(machine(*devices), model())
    assert decision.explain().splitlines()[0] == f"m  ->  nothing is eligible{headline}"
    assert repr(decision) == "<Decision for m: nothing is eligible>"


@pytest.mark.parametrize(
    ("ep", "stage", "lines"),
    [
        (
            "OpenVINO",
            "not_found",
            [
                "it comes with the package onnxruntime-ep-openvino",
                "it comes with the package onnxruntime-openvino",
            ],
        ),
        ("OpenVINO", "found", []),
        (
            "OpenVINO",
            "registered",
            [
                "its plugin is registered, but found no hardware that it can drive",
                "the wheel onnxruntime-openvino has it built in, and may drive more",
            ],
        ),
        ("AMDGPU", "registered", ["its plugin is registered, but found no hardware that it can drive"]),
        ("AMDGPU", "not_found", []),
    ],
)
def test_why_not_says_how_far_an_absent_ep_got(ep, stage, lines):
    plugins = [{"ep": f"{ep}ExecutionProvider", "stage": stage}, {"ep": "Other", "stage": "registered"}]
    data = inventory_data(CPU) | {"plugins": plugins, "problems": [f"{ep} is broken", "another is too"]}
    data["obstacles"] = [
        {"kind": "plugin", "cause": "it crashed", "ep": f"{ep}ExecutionProvider", "fix": "update it"}
    ]
    decision = policy().decide(ortpolicy.load_inventory(write("host.json", data)), model())
    said = [line.strip() for line in decision.explain(why_not=ep).splitlines()[2:]]
    assert said == [f"{ep} has no device on this machine", "it crashed; update it", f"{ep} is broken", *lines]
    assert decision.explain().endswith("warning: another is too\nwarning: it crashed; update it")
    assert "warning" not in decision.explain(warnings=False)


@pytest.mark.parametrize(
    ("worker", "reasons"),
    [
        (
            None,
            [
                "behind on device id",
                "behind on the variant's position in its manifest",
                "behind on device type",
            ],
        ),
        (
            1,
            [
                "worker 1 takes gpu:1",
                "behind on the variant's position in its manifest",
                "behind on device type",
            ],
        ),
    ],
)
def test_a_tie_names_what_broke_it(worker, reasons):
    decision = policy().decide(machine(CPU, gpu(0), gpu(1)), model(variant("a"), variant("b")), worker=worker)
    said = dict.fromkeys(each.reason for each in decision.candidates[1:])
    assert list(said) == [f"tied on every rule; {reason}" for reason in reasons]


@pytest.mark.parametrize(
    ("rule", "reason", "detail"),
    [
        ("order: {device.vendor_id: lowest}", "device.vendor_id is 0x10de, the winner's is 0x1002", None),
        (
            "order: [{device.vendor_id: '${context.v}'}], description: ours",
            "device.vendor_id is 0x10de, not context.v (4098)",
            None,
        ),
        (
            "when: {device.vendor_id: '${context.v}'}, prefer: ours",
            "that rule prefers the winner: ours",
            "device.vendor_id is 0x10de, not context.v (4098)",
        ),
        (
            "when: {device.vendor_id: {gt: '${context.v}'}}, avoid: theirs",
            "theirs",
            "device.vendor_id is 0x10de, above context.v (4098)",
        ),
        (
            "when: {device.vendor_id: {gt: '${context.v}'}}, deny: theirs",
            "theirs",
            "device.vendor_id is 0x10de, above context.v (4098)",
        ),
    ],
)
def test_a_loss_is_put_in_words(rule, reason, detail):
    rules = policy(f"context: {{v: {{type: integer, default: 4098}}}}\ndevices: [{{id: r, {rule}}}]")
    decision = rules.decide(machine(gpu(0, vendor_id=0x10DE), gpu(1, vendor_id=0x1002)), model())
    assert (decision.candidates[1].reason, decision.candidates[1].detail) == (reason, detail)
    assert [step.rule for step in decision.trace] == ["r", "r"]


def test_a_built_in_order_is_explained_by_its_description():
    facts = model(variant("a", precision="fp32"), variant("b", precision="int8"))
    loser = policy(default=True).decide(machine(CPU), facts).candidates[1]
    assert (loser.reason, loser.detail) == (
        "a lower precision comes after the same variant on another EP",
        None,
    )
