"""The keys of a rule, and what `disable` may do to it."""

from pathlib import Path

import pytest

import ortpolicy
from ortpolicy.engine.policy import ruleset_of
from ortpolicy.engine.rules import Disabled, Order
from support import gpu, machine, model, npu, policy, write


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


@pytest.mark.parametrize(
    ("rule", "fact"),
    [
        ("models: [{id: a, variants_from: siblings}]", "device.type: cpu"),
        ("backends: [{id: a, backend: hip}]", "backend: hip"),
    ],
)
def test_an_exemption_reads_only_what_is_known_when_its_rule_is_judged(rule, fact):
    with pytest.raises(ortpolicy.InputError, match="rule cannot read"):
        policy(f"{rule}\ndisable: [{{id: a, when: {{{fact}}}}}]")


@pytest.mark.parametrize("value", ["${host.cpus}-1", "half of ${host.cpus}", "$host.cpus", "$CPUS"])
def test_a_count_that_no_fact_could_make_a_number_is_refused(value):
    with pytest.raises(ortpolicy.InputError, match="`intra_op_num_threads` takes a whole number"):
        policy(f"options: [{{id: a, session: {{intra_op_num_threads: '{value}'}}}}]")


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("guard: yes, probe: 0", "guard: true, probe: false"),
        ("guard: No, probe: 1", "guard: false, probe: true"),
        ("session: {intra_op_num_threads: 4.0}", "session: {intra_op_num_threads: 4}"),
        ("when: {host.memory: 2000.0}, guard: true", "when: {host.memory: 2000}, guard: true"),
        ("config:\xa0{a:\xa01,\xa0b: 2}", "config: {a: 1, b: 2}"),
    ],
)
def test_an_option_reads_as_its_clean_spelling_does(typed, clean):
    one, other = (policy(f"options: [{{id: a, {each}}}]").digest for each in (typed, clean))
    assert one == other
