"""The context and the callers for which `diff` compares two policies."""

import json

import pytest
from click.testing import CliRunner

from fleet_support import (
    BOOST,
    FOLDERS,
    RTX,
    diff,
    host,
    refusal,
    run,
)
from ortpolicy.cli import main
from support import (
    model_data,
    write,
)


def test_context_goes_to_the_policy_that_declares_it():
    host("rtx", RTX)
    new = "context: {job: {values: [a, b]}}\ndevices: [{id: r, when: {context.job: b}, deny: no}]"
    assert [diff("", new, "--set", f"job={job}")["changed"] for job in "ab"] == [0, 1]
    assert "neither policy declares the context key `jbo`\nhelp: did you mean `job`?" in refusal(
        "", new, "--set", "jbo=a"
    )
    assert "context `job` cannot be `c`\n  --> new.yaml" in refusal("", new, "--set", "job=c")


JOB = "context: {job: {values: [live, batch], default: live}, fast: {type: boolean}}\n"


def denied_if(when, context=JOB):
    return f"{context}devices: [{{id: r, when: {{device.type: gpu, {when}}}, deny: no}}]"


@pytest.mark.parametrize(
    ("when", "given"),
    [
        ("context.job: batch", {"context.job": "batch"}),
        ("context.fast: true", {"context.fast": "true"}),
        ("context.goal: efficiency", {"context.goal": "efficiency"}),
        ("context.job: batch, context.fast: false", {"context.job": "batch", "context.fast": "false"}),
        ("caller.package: rapidocr", {"caller.package": "rapidocr"}),
        ("context.job: [live, batch]", {}),
    ],
)
def test_a_change_for_only_some_callers_is_found_and_listed_once(when, given):
    host("rtx", RTX)
    data = diff(JOB, denied_if(when))
    assert [change["given"] for change in data["changes"]] == [given]
    assert (data["changed"], data["pairs"], data["impacts"]["to_cpu"]) == (1, 1, 1)


def test_a_rule_that_moves_a_program_off_the_cpu_that_it_asked_for_is_found():
    host("rtx", RTX)
    data = diff("", "devices: [{id: r, when: {device.type: gpu, caller.package: magika}, prefer: idle}]")
    given = {"caller.package": "magika", "caller.providers": "cpu"}
    assert [change["given"] for change in data["changes"]] == [given]


def test_the_text_says_for_which_context():
    host("rtx", RTX)
    assert "model m, if job=batch: CUDA to CPU" in run(JOB, denied_if("context.job: batch")).stdout


def test_a_pair_that_changes_in_two_ways_counts_once():
    host("laptop", RTX, BOOST)
    data = diff("", "devices: [{id: r, when: {device.type: [gpu, npu]}, deny: no}]")
    assert [change["old"]["device_type"] for change in data["changes"]] == ["gpu", "npu"]
    assert (data["changed"], data["impacts"]["to_cpu"]) == (1, 1)


def test_a_value_that_comes_is_tried_and_one_that_goes_is_a_warning():
    host("rtx", RTX)
    data = diff(JOB, denied_if("context.job: night", "context: {job: {values: [live, night]}}\n"))
    assert [change["given"] for change in data["changes"]] == [{"context.job": "night"}]
    assert [warning.split("`")[1] for warning in data["warnings"]] == ["job=batch", "fast"]


def test_past_the_limit_of_combinations_each_value_is_tried_alone():
    host("rtx", RTX)
    context = f"context: {json.dumps({key: {'values': list('abcd')} for key in 'xyz'})}\n"
    data = diff(context, denied_if("any: [{context.x: d}, {context.y: a, context.z: a}]", context))
    assert ([change["given"] for change in data["changes"]], len(data["also_tried"])) == (
        [{"context.x": "d"}],
        13,
    )
    assert "each was tried alone" in data["warnings"][0]


def test_one_policy_in_two_checkouts_is_no_change():
    host("plain")
    write("models/m.json", model_data())
    rules = {"version": 1, "options": [{"id": "r", "session": {"custom_ops_libraries": ["lib/ops.so"]}}]}
    for folder in ("base", "head"):
        write(
            f"{folder}/site.yaml", rules | {"catalog": {"MyExecutionProvider": {"plugin": {"path": "my.so"}}}}
        )
    result = CliRunner().invoke(main, ["diff", "base/site.yaml", "head/site.yaml", *FOLDERS])
    assert result.exit_code == 0, result.output
