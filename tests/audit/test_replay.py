"""`audit replay`, from the folder alone."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

import support
from audit_support import (
    LOG,
    append_many,
    audit,
    record_run,
    records,
    timeless,
    two_hosts,
)


@pytest.fixture
def fleet():
    return two_hosts()


def test_replay_needs_no_rule_file_and_ignores_this_machine_s_settings(fleet, monkeypatch):
    monkeypatch.setenv("ORTPOLICY_POLICY", "gone.yaml")
    result = audit("replay", "a", "b")
    assert (result.exit_code, result.stdout) == (0, "replayed 3 decisions from 4 records: 0 differences\n")


def test_replay_shows_what_a_new_policy_would_change(fleet, monkeypatch):
    monkeypatch.setenv("ORTPOLICY_CONTEXT", "site=lab")
    support.policy("""
        context: {site: {}}
        devices:
          - {id: no-gpus, when: {device.type: gpu}, deny: recalled}
          - {id: lab, when: {context.site: lab}, deny: closed}
        options: [{id: two, when: {model.name: bert}, session: {intra_op_num_threads: 2}}]
    """)
    result = audit("replay", "a", "b", "--policy", "site.yaml")
    assert result.exit_code == 1
    assert timeless(result.stdout).splitlines() == [
        f"{fleet[0].id}  whisper on edge-7, 1 time, last YYYY-MM-DD hh:mm:ss",
        "  was  CPU",
        "  now  cannot be decided",
        "       the policy declares no context key `team`",
        "       use one of `site`",
        "",
        f"{fleet[1].id}  whisper on edge-8, 2 times, last YYYY-MM-DD hh:mm:ss",
        "  was  Dml on gpu:0",
        "  now  CPU",
        "       Dml on gpu:0: denied by `no-gpus` (site.yaml:4): recalled",
        "",
        f"{fleet[2].id}  bert on edge-8, 1 time, last YYYY-MM-DD hh:mm:ss",
        "  was  CPU",
        "  now  CPU",
        "       intra_op_num_threads: unset -> 2",
        "",
        "replayed 3 decisions from 4 records: 3 differences",
    ]
    printed = json.loads(audit("replay", "a", "b", "--policy", "site.yaml", "--json").stdout)
    assert (len(printed["differences"]), support.schema_errors("audit-replay", printed)) == (3, [])


def reforged(**changes):
    """A new log, `forged`, with a right chain, whose one record is the first of `a` with these changes."""
    shutil.copytree("a/inputs", "forged/inputs", dirs_exist_ok=True)
    record = {k: v for k, v in records(Path("a"))[0].items() if k not in ("seq", "prev", "hash")}
    append_many(1, Path("forged"), **record | changes)


def test_a_plan_that_the_inputs_do_not_give_is_a_difference(fleet):
    reforged(plan_id="0" * 16, ep="CUDAExecutionProvider", device="gpu:0")
    result = audit("replay", "forged")
    assert result.exit_code == 1
    assert f"recorded plan {'0' * 16}; its inputs give {fleet[0].plan.id}" in result.stdout
    assert "the record has CUDA on gpu:0" in audit("show", "forged", fleet[0].id).stdout


@pytest.mark.parametrize("role", ["policy", "inventory", "model"])
@pytest.mark.parametrize(
    "held",
    ["{", "[" * 5000, "7", "null", '{"name": 1, "variants": [2]}', '{"devices": [3], "ep_devices": 4}'],
)
def test_a_forged_input_gives_a_message(fleet, role, held):
    content = f'{{"version":1,"kind":"audit-input","{role}":{held}}}'.encode()
    name = hashlib.sha256(content).hexdigest()
    support.write(f"forged/inputs/{name}.json", content)
    reforged(inputs=records(Path("a"))[0]["inputs"] | {role: name})
    shown, replayed = audit("show", "forged", fleet[0].id), audit("replay", "forged")
    assert (shown.exit_code, replayed.exit_code) == (2, 1)
    assert "that ortpolicy can read" in shown.stderr
    assert "that ortpolicy can read" in replayed.stdout


def test_an_input_s_name_is_no_path(fleet):
    inputs = records(Path("a"))[0]["inputs"]
    reforged(inputs=inputs | {"policy": f"../../a/inputs/{inputs['policy']}"})
    for command in ("verify", "replay"):
        assert "the name of the stored policy is not a SHA-256" in audit(command, "forged").stdout


def test_a_governed_program_is_replayed_with_what_it_asked_for():
    policy, machine = support.policy(default=True), support.machine(support.CPU, support.gpu())
    for package in ("magika", "rapidocr"):
        caller = {
            "package": package,
            "providers": ["CPUExecutionProvider"],
            "session": {"intra_op_num_threads": 1},
        }
        record_run(policy, machine, support.model(), caller=caller)
    assert audit("replay", LOG).stdout == "replayed 2 decisions from 2 records: 0 differences\n"
    assert audit("replay", LOG, "--policy", "builtin:default").exit_code == 0
    rule = "devices: [{id: ocr, when: {caller.package: rapidocr, device.type: gpu}, prefer: faster}]"
    support.policy(rule, default=True)
    (difference,) = json.loads(audit("replay", LOG, "--policy", "site.yaml", "--json").stdout)["differences"]
    assert (difference["caller"], difference["now"]["ep"]) == ("rapidocr", "CUDAExecutionProvider")
    assert "m for rapidocr on edge-7" in audit("replay", LOG, "--policy", "site.yaml").stdout
