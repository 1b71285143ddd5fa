"""The options that `diff` shows for a plan that stays where it is."""

import json

import pytest

from fleet_support import (
    RTX,
    diff,
    host,
    run,
)
from ortpolicy.language.option_rules import OPTION_KEYS, SESSION_KEYS
from support import (
    gpu,
    npu,
    write,
)


def test_options_alone_are_a_change_and_are_named():
    host("rtx", RTX)
    old = "options: [{id: a, session: {intra_op_num_threads: 4}, env: {X: y}}, {id: b, hints: {k: v}}]"
    new = """options:
      - {id: a, session: {intra_op_num_threads: "${host.cpus}"}, provider_options: {use_tf32: false}}
      - {id: c, hints: {k: null}, with_providers: [tensorrt]}
      - {id: b, hints: {k: v}}"""
    (change,) = diff(old, new)["changes"]
    assert change["impact"] == "options"
    assert [
        (o["option"], o["old"], o["new"], o["cause"]["rule"], o["cause"]["side"]) for o in change["options"]
    ] == [
        ("env.X", "y", None, "a", "old"),
        ("hints.k", "v", None, "c", "new"),
        ("provider_options.use_tf32", None, "0", "a", "new"),
        ("session.intra_op_num_threads", "4", "${host.cpus}", "a", "new"),
        ("with_providers", None, "Tensorrt", "c", "new"),
    ]


def test_a_template_that_gives_the_old_value_is_no_change():
    host("four", cpus=4)
    host("eight", cpus=8)
    old, new = (f"options: [{{id: a, env: {{N: '{value}'}}}}]" for value in ("4", "${host.cpus}"))
    assert [change["hosts"] for change in diff(old, new)["changes"]] == [["eight"]]


def test_a_provider_that_is_lost_from_behind_names_its_deny():
    host("rtx", RTX)
    behind = "options: [{id: a, with_providers: [tensorrt]}]\n"
    result = run(behind, behind + "devices: [{id: r, when: {ep.name: tensorrt}, deny: no}]")
    assert "with_providers: was Tensorrt, now not set, denied by rule r (new.yaml:4)" in result.stdout


EXAMPLES = {
    "provider_options": {"a": "b"},
    "session": {"logid": "a"},
    "config": {"a": "b"},
    "run_options": {"a": "b"},
    "env": {"A": "b"},
    "hints": {"a": {"b": 1}},
    "with_providers": ["dml"],
    "with_devices": {"device.type": "gpu"},
    "cpu_nodes": False,
    "min_node_share": 0.5,
    "probe": True,
    "guard": {"compare": 5},
    "compile": True,
}
SESSION_EXAMPLES = {
    "execution_mode": "parallel",
    "execution_order": "default",
    "graph_optimization_level": "basic",
    "free_dimensions": {"batch": 1},
    "disabled_optimizers": ["ConstantFolding"],
    "custom_ops_libraries": ["ops.so"],
}


def named(old, new):
    """Each option that changes, with the rule that is blamed."""
    (change,) = diff(old, new, "--set", "goal=performance")["changes"]
    return {
        each["option"]: each["cause"]["rule"] for each in change["options"] if each["option"] != "cache_dir"
    }


@pytest.mark.parametrize("key", OPTION_KEYS)
def test_every_option_key_is_named_when_it_comes_and_when_it_goes(key):
    entries = [{"ep": "OpenVINO", "plugin": True, "hardware": {"type": "gpu"}}, "Dml"]
    host("arc", gpu(0, entries, vendor="intel"), gpu(1, entries, vendor="intel"))
    rule = f"options: [{json.dumps({'id': 'r', key: EXAMPLES[key]})}]"
    for found in (named("", rule), named(rule, "")):
        assert {(option.partition(".")[0], cause) for option, cause in found.items()} == {(key, "r")}


def test_every_session_field_is_named():
    host("plain")
    session = {
        key: SESSION_EXAMPLES.get(key, "true" if key.startswith(("enable", "use")) else 1)
        for key in SESSION_KEYS
    }
    found = named("", f"options: [{json.dumps({'id': 'r', 'session': session})}]")
    assert {option.split(".")[1] for option in found} == set(SESSION_KEYS)


def test_a_guards_numbers_are_named_one_by_one():
    host("rtx", RTX)
    old, new = (f"options: [{{id: r, guard: {guard}}}]" for guard in ("true", "{tolerance: 0.001}"))
    assert "guard.tolerance: was 0.03, now 0.001, by rule r" in run(old, new).stdout


def test_a_row_of_an_options_table_is_named_by_its_line():
    host("four", cpus=4)
    host("eight", cpus=8)
    write("options.csv", "host.cpus,session.intra_op_num_threads\n4,2\n8,6\n")
    said = run("", "options: [{id: tuned, table: options.csv}]").stdout
    assert "now 2, by rule tuned (options.csv:2)\n      hosts: four" in said
    assert "now 6, by rule tuned (options.csv:3)\n      hosts: eight" in said


def test_an_option_that_the_planner_derives_blames_the_rule_behind_it():
    host("intel", npu(0, [{"ep": "OpenVINO", "plugin": True}]))
    found = named("", "options: [{id: r, session: {intra_op_num_threads: 2}}]")
    assert [option.rpartition(".")[2] for option in found] == [
        "INFERENCE_NUM_THREADS",
        "intra_op_num_threads",
    ]
    assert set(found.values()) == {"r"}


def test_a_new_default_of_the_context_is_named_as_the_cause():
    host("plain")
    rules = "context: {{tier: {{default: {}}}}}\noptions: [{{id: r, env: {{TIER: '${{context.tier}}'}}}}]"
    assert named(rules.format("gold"), rules.format("iron")) == {"env.TIER": "@context"}
