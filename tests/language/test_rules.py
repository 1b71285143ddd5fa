"""The keys of a rule, and what `disable` may do to it."""

from pathlib import Path

import pytest

import ortpolicy
from ortpolicy.engine.policy import ruleset_of
from ortpolicy.engine.rules import Disabled, Order
from support import CPU, gpu, machine, model, npu, policy, write


@pytest.mark.parametrize(("word", "highest"), [("newest", True), ("Oldest", False)])
@pytest.mark.parametrize("fact", ["model.metadata.version", "device.driver"])
def test_text_and_versions_sort_by_age(fact, word, highest):
    loaded = policy(f"variants: [{{id: a, when: {{caller.package: app}}, order: {{{fact}: {word}}}}}]")
    assert ruleset_of(loaded).variants[0].order == Order(fact, highest, as_version=True)


def test_a_size_has_no_age():
    with pytest.raises(ortpolicy.InputError, match="is a size, and has no newest value"):
        policy("devices: [{id: a, order: {device.memory: newest}}]")


def test_a_library_of_operators_is_found_from_its_rule_file():
    write("team/ops.yaml", "version: 1\noptions: [{id: a, session: {custom_ops_libraries: lib/ops.so}}]")
    (setting,) = ruleset_of(policy("include: [team]")).options[0].settings
    assert (setting.value, setting.folder) == (["lib/ops.so"], str(Path("team").absolute()))


@pytest.mark.parametrize("entry", ["block", "{id: block}", "{id: block, when: {host.name: mine}}"])
def test_a_locked_rule_stays(entry):
    write("central.yaml", "version: 1\ndevices: [{id: block, locked: true, deny: why}]")
    with pytest.raises(ortpolicy.InputError) as caught:
        policy(f"include: [central.yaml]\ndisable: [{entry}]")
    (found,) = caught.value.diagnostics
    assert "`block` is locked" in found.message
    assert (found.place, "central.yaml:2" in found.help) == ("site.yaml:3:11", True)


def test_a_policy_knows_what_was_disabled_and_where():
    loaded = policy("""
        devices: [{id: a, deny: why}, {id: b, deny: why}]
        disable:
          - a
          - {id: b, when: {host.name: mine}}
          - no-such-rule
    """)
    assert ruleset_of(loaded).disabled == (Disabled("a", "site.yaml", 4), Disabled("b", "site.yaml", 5, True))


def test_a_guard_cannot_compare_a_negative_number_of_calls():
    with pytest.raises(ortpolicy.InputError, match="expected a whole number from 0 up, found `-1`"):
        policy("options: [{id: always, guard: {compare: -1}}]")


@pytest.mark.parametrize(
    "value",
    [
        "${device.memory} / 2",
        "${host.cpus}*2",
        "${host.cpus} - 1",
        "0.8 * ${device.memory}",
        "${device.memory} - 1GiB",
        "min(${host.cpus}, 4)",
        "${host.cpus / 2}",
    ],
)
@pytest.mark.parametrize(
    "key", ["provider_options: {gpu_mem_limit: '@'}", "session: {intra_op_num_threads: '@'}", "env: {A: '@'}"]
)
def test_arithmetic_in_a_template_is_an_error(key, value):
    with pytest.raises(ortpolicy.InputError, match="a template cannot compute"):
        policy(f"options: [{{id: a, {key.replace('@', value)}}}]")


@pytest.mark.parametrize(
    "value",
    [
        "${cache_dir}/2",
        "/tmp/${device.ordinal}",
        "0-${host.cpus}",
        "${device.ordinal}/logs",
        "${device.ordinal},1",
    ],
)
def test_a_path_a_range_or_a_list_is_no_arithmetic(value):
    (rule,) = ruleset_of(policy(f"options: [{{id: a, env: {{A: '{value}'}}}}]")).options
    assert rule.settings[0].value == value


CENTRAL = """
    version: 1
    include: [builtin:default]
    context: {ring: {default: all}}
    devices:
      - {id: block, locked: true, deny: why, when: {%s}}
"""


@pytest.mark.parametrize(
    ("when", "other", "words"),
    [
        ("context.ring: all", "context: {ring: {default: none}}", "declares `context.ring` anew"),
        ("context.ring: all", "context: {Ring: {}}", "declares `context.ring` anew"),
        (
            "context.goal: performance",
            "context: {goal: {default: efficiency}}",
            "declares `context.goal` anew",
        ),
        ("ep.name: trt", "catalog: {AardvarkExecutionProvider: {aliases: trt}}", "takes the name `trt`"),
        ("ep.name: trt", "catalog: {cpu: {aliases: cuda}}", "takes the name `cuda`"),
        ("ep.vendor: nvidia", "catalog: {cuda: {vendor: ours}}", "changes the `vendor` of `cuda`"),
        (
            "backend: directx",
            "catalog: {amdgpu: {backends: {choices: {hip: {value: 4}}}}}",
            "changes the `backends`",
        ),
        ("device.type: npu", "catalog: {qnn: {builtin: {address: {option: x}}}}", "changes the `address`"),
        ("ep.name: cuda", "catalog: {OursExecutionProvider: {plugin: {path: lib}}}", "load any plugin"),
        ("ep.name: cuda, host.os: linux", "catalog: {qnn: {plugin: {module: cuda}}}", "load any plugin"),
        ("ep.name: {not: [cpu, qnn]}", "catalog: {qnn: {plugin: {variable: A}}}", "load any plugin"),
        ("ep.vendor: nvidia", "catalog: {webgpu: {plugin: {library: cuda}}}", "load any plugin"),
        ("not: {ep.name: qnn, device.type: npu}", "catalog: {qnn: {plugin: {path: a}}}", "load any plugin"),
        ("device.type: npu", "catalog: {qnn: {default_device: []}}", "changes the `default_device`"),
        ("host.labels.a: b", "options: [{id: a, env: {ORTPOLICY_LABELS: a=c}}]", "sets `ORTPOLICY_LABELS`"),
    ],
)
def test_no_other_file_can_change_what_a_locked_rule_reads(when, other, words):
    write("central.yaml", CENTRAL % when)
    with pytest.raises(ortpolicy.InputError) as caught:
        policy(f"include: [central.yaml]\n{other}")
    (found,) = caught.value.diagnostics
    assert (words in found.message, "`block`" in found.message, found.file) == (True, True, "site.yaml")
    write("central.yaml", (CENTRAL % when).replace("locked: true", "locked: false"))
    policy(f"include: [central.yaml]\n{other}")


@pytest.mark.parametrize(
    "other",
    [
        "context: {ring: {default: all, description: the same}, goal: {default: efficiency}}",
        "catalog: {OursExecutionProvider: {aliases: mine, vendor: us}, cuda: {plugin: {path: lib}}}",
        "options: [{id: a, env: {OMP_NUM_THREADS: 1}}]",
    ],
)
def test_another_file_may_change_what_a_locked_rule_does_not_read(other):
    write("central.yaml", CENTRAL % "context.ring: all, ep.vendor: nvidia")
    assert "block" in [rule.id for rule in ruleset_of(policy(f"include: [central.yaml]\n{other}")).devices]


def test_only_its_own_file_can_outrank_a_locked_rule():
    central = """
        version: 1
        devices: [{id: cpus, locked: true, when: {device.type: cpu}, prefer: ours}]
        options:
          - {id: exception, config: {a: central}}
          - {id: fixed, locked: true, guard: true, config: {a: locked, b: locked}}
          - {id: usual, config: {c: central}}
    """
    write("central.yaml", central)
    rules = policy("""
        include: [central.yaml]
        devices: [{id: gpus, when: {device.type: gpu}, prefer: mine}]
        options: [{id: mine, guard: false, config: {b: mine, c: mine}}]
    """)
    plan = rules.decide(machine(CPU, gpu()), model()).plan
    assert (plan.device, plan.guard is not None, plan.config) == (
        "cpu",
        True,
        {"a": "central", "b": "locked", "c": "mine"},
    )


def test_no_option_steers_an_ep_to_a_device_that_is_denied():
    rules = policy("""
        devices: [{id: block, when: {device.type: npu}, deny: hangs}]
        options: [{id: mine, provider_options: {backend_path: QnnHtp.dll}}]
    """)
    decision = rules.decide(machine(gpu(eps=["QNN"]), npu(eps=["QNN"])), model())
    assert decision.plan.providers[0].options == {}
    assert decision.warnings[0].endswith("it would send the EP to a device that is denied")


def test_a_comparison_that_is_written_as_text_is_told_its_operator():
    with pytest.raises(ortpolicy.InputError, match=r"write `\{lt: 571\}`"):
        policy("devices: [{id: a, when: {device.driver: '<571'}, deny: why}]")
