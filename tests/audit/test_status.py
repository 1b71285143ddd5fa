"""`audit status`: who is not where they should be, since when, and why."""

import json
import shutil
import time
from dataclasses import replace
from pathlib import Path

import pytest

import support
from audit_support import FIXTURE, LOG, audit, lines, record_run, records, timeless
from ortpolicy import Policy
from ortpolicy.audit.journal import Journal
from ortpolicy.engine.inventory import Obstacle
from ortpolicy.engine.policy import ruleset_of
from support import CPU, gpu, npu

DENY = "devices: [{id: recalled, when: {device.type: gpu}, deny: faulty memory}]"
ON_GPU, ON_CPU = "CUDA on gpu:0", "CPU"


def start(*devices, rules="", revision="r1", folder=LOG, host=(), obstacles=(), **details):
    """One start on a machine with a CPU and these devices. Returns the time of its last record."""
    policy = Policy(replace(ruleset_of(support.policy(rules)), revision=revision))
    machine = replace(support.machine(CPU, *devices, **dict(host)), obstacles=obstacles)
    time.sleep(0.002)  # records tell time to the millisecond
    record_run(policy, machine, support.model(), folder, **details)
    return records(Path(folder))[-1]["time"]


def rows(*arguments):
    result = audit("status", *(arguments or [LOG]), "--json")
    assert result.exit_code == 0
    return json.loads(result.stdout)["rows"]


def brief(*arguments):
    """The only row's state, where it runs, where it ran before, and what changed."""
    (row,) = rows(*arguments)
    assert row["degraded"] == (row["state"] not in ("ok", "decided"))
    changed = {each["fact"]: (each["before"], each["now"]) for each in row["changed"]}
    return row["state"], *(row[key] and row[key]["text"] for key in ("now", "before")), changed


def test_a_host_that_stays_where_it_is_has_been_there_since_its_first_start():
    first = start(gpu(driver="550"))
    start(gpu(driver="560"))
    last = start(gpu(driver="570"), revision="r2")
    (row,) = rows()
    assert brief() == ("ok", ON_GPU, None, {"device.driver": ("560", "570")})
    assert (row["since"], row["last_time"], row["revision"], row["why"]) == (first, last, "r2", [])
    assert (rows(LOG, "--degraded"), audit("status", LOG, "--degraded").stderr) == (
        [],
        "nothing is degraded\n",
    )


def test_a_failed_ep_shows_the_driver_that_changed(monkeypatch):
    monkeypatch.setenv("ORTPOLICY_SERVICE", "api")
    start(gpu(driver="540"))
    start(gpu(driver="550.54"))
    fell = start(gpu(driver="560.28"), failures=1)
    start(gpu(driver="560.28"), failures=1, host={"ort_version": "1.28.0"})
    assert timeless(audit("status", LOG, "--degraded").stdout).splitlines() == [
        "HOST    SERVICE  MODEL  STATE     SINCE (UTC)          REVISION  RUNS ON",
        f"edge-7  api      m      fallback  YYYY-MM-DD hh:mm:ss  r1        {ON_CPU}",
        f"    before   {ON_GPU}",
        f"    why      failed {ON_GPU}: out of memory",
        "    changed  device.driver: 550.54 -> 560.28",
        "",
        "1 of 1 row degraded, on 1 host",
    ]
    printed = json.loads(audit("status", LOG, "--format", "json").stdout)
    assert (printed["rows"][0]["since"], support.schema_errors("audit-status", printed)) == (fell, [])


def test_a_guard_s_move_is_held_against_the_last_start_that_was_right():
    start(gpu(driver="550"))
    for _ in range(3):
        start(gpu(driver="560"), wrong=True)
    assert brief() == ("moved", ON_CPU, ON_GPU, {"device.driver": ("550", "560")})
    assert rows()[0]["since"] == next(each["time"] for each in records() if each["event"] == "moved")
    assert "error 0.5" in rows()[0]["why"][-1]


def test_a_crash_lasts_until_a_start_ends():
    start(gpu(driver="550"))
    crashed = start(gpu(driver="560"), crash=True)
    start(gpu(driver="560"), crash=True)
    assert brief() == ("crashed", None, ON_GPU, {"device.driver": ("550", "560")})
    assert rows()[0]["since"] == crashed
    start(gpu(driver="560"))
    assert brief()[:2] == ("ok", ON_GPU)


def test_a_plugin_that_no_longer_loads_is_lost():
    start(gpu(), host={"libraries": {"cuda": "12.8"}})
    obstacle = Obstacle("plugin", "libcublas.so.12 is missing", "CUDAExecutionProvider")
    start(gpu(eps=[]), host={"libraries": {"cuda": "13.0"}}, obstacles=(obstacle,))
    changed = {"host.eps": ("cpu, cuda", "cpu"), "host.libraries.cuda": ("12.8", "13.0")}
    assert brief() == ("lost", ON_CPU, ON_GPU, changed)
    assert rows()[0]["why"] == ["CUDA on gpu:0 is gone", "libcublas.so.12 is missing"]


def test_an_obstacle_is_degraded_even_with_no_better_past():
    start(obstacles=(Obstacle("wheels", "two wheels clash"),))
    assert (brief(), rows()[0]["why"]) == (("warned", ON_CPU, None, {}), ["two wheels clash"])


def test_a_program_that_asks_for_whatever_is_there_still_shows_its_loss():
    start(gpu(), caller={"package": "rembg", "providers": ["CUDAExecutionProvider", "CPUExecutionProvider"]})
    start(caller={"package": "rembg", "providers": ["CPUExecutionProvider"]})
    assert (brief()[0], rows()[0]["why"]) == ("lost", ["CUDA on gpu:0 is gone", "the device is not found"])


def test_a_new_deny_names_its_rule_and_the_revision():
    start(gpu())
    for _ in range(3):
        start(gpu(), rules=DENY, revision="r2")
    start(gpu(), rules=DENY, revision="r3")
    assert audit("status", LOG).stdout.splitlines()[2:5] == [
        f"    before   {ON_GPU}",
        f"    why      {ON_GPU}: denied by `recalled` (site.yaml:2): faulty memory",
        "    changed  policy: r1 -> r2, which adds `recalled`",
    ]
    assert brief()[0] == "denied"


def test_a_rule_that_answers_a_failure_keeps_its_date_and_its_cause():
    start(gpu(driver="550"))
    fell = start(gpu(driver="560"), failures=1)
    start(gpu(driver="560"), rules=DENY, revision="r2")
    assert brief() == ("denied", ON_CPU, ON_GPU, {"device.driver": ("550", "560")})
    assert rows()[0]["since"] == fell


def test_nothing_eligible_says_what_became_of_the_last_plan():
    start(gpu())
    start(gpu(), rules="devices: [{id: closed, deny: for good}]")
    assert brief() == ("failed", None, ON_GPU, {})
    assert rows()[0]["why"] == [
        "nothing is eligible",
        f"{ON_GPU}: denied by `closed` (site.yaml:2): for good",
    ]


def test_a_recovery_says_what_changed():
    start(gpu(driver="560"), failures=1)
    start(gpu(driver="570"))
    assert brief() == ("ok", ON_GPU, ON_CPU, {"device.driver": ("560", "570")})
    assert rows()[0]["why"] == [f"{ON_GPU} works again"]


@pytest.mark.parametrize(
    ("then", "now", "rules", "state"),
    [
        ([gpu()], [gpu()], "devices: [{id: c, when: {ep.name: cpu}, prefer: cheaper}]", "ok"),
        ([gpu()], [gpu(1)], "", "ok"),
        ([], [gpu()], "", "ok"),
        ([CPU | {"id": "cpu:1", "eps": ["OpenVINO"]}], [gpu()], "", "ok"),
        ([gpu(eps=["CUDA", "WebGpu"])], [gpu(eps=["WebGpu"])], "", "lost"),
        ([gpu(), npu()], [npu()], "", "lost"),
    ],
)
def test_only_a_move_to_something_else_that_no_rule_prefers_is_a_loss(then, now, rules, state):
    start(*then, rules="devices: [{id: other, when: {ep.name: cpu}, avoid: slow}]")
    start(*now, rules=rules)
    (row,) = rows()
    assert (row["state"], bool(row["before"]), bool(row["why"])) == (state, True, True)


@pytest.mark.parametrize("before", ["ab", "a"])
@pytest.mark.parametrize("after", ["ba", "b"])
def test_options_that_change_with_the_variant_are_named(before, after):
    for names, threads in (before, 4), (after, 1):
        time.sleep(0.002)
        rules = f"""
variants: [{{id: v, when: {{model.variant: {names[0]}}}, prefer: better}}]
options: [{{id: o, when: {{model.variant: {names[0]}}}, session: {{intra_op_num_threads: {threads}}}}}]
"""
        record_run(support.policy(rules), support.machine(CPU), support.model(*map(support.variant, names)))
    assert brief()[3].items() >= {"variant": ("a", "b"), "intra_op_num_threads": ("4", "1")}.items()
    assert "changed intra_op_num_threads: 4 -> 1" in audit("show", LOG).stdout


def test_options_that_change_with_the_device_are_named():
    start(gpu())
    start(gpu(), rules=DENY + "\noptions: [{id: one, session: {intra_op_num_threads: 1}}]")
    assert brief() == ("denied", ON_CPU, ON_GPU, {"intra_op_num_threads": (None, "1")})


@pytest.mark.parametrize("form", ["", "--degraded", "--json", "--format prometheus"])
def test_a_health_check_fails_if_its_names_match_no_row(form, monkeypatch):
    monkeypatch.setenv("ORTPOLICY_SERVICE", "indexer")
    start()
    check = ["status", LOG, *form.split(), "--fail-on-degraded"]
    for flag, name in ("--host", "edge-7"), ("--service", "indexer"), ("--model", "m"):
        assert audit(*check, flag, name).exit_code == 0
        result = audit(*check, flag, "typo")
        assert (result.exit_code, f"in the log are `{name}`" in result.stderr) == (1, True)
    assert audit(*check, "--service", "indexer", "--since", "2999-01-01").exit_code == 1
    assert audit(*check[:-1], "--service", "typo").exit_code == 0


def test_a_gpu_that_was_always_denied_is_not_degraded():
    start(gpu(), rules=DENY)
    assert brief() == ("ok", ON_CPU, None, {})


def test_a_context_that_runs_elsewhere_is_no_move():
    rules = "context: {job: {}}\ndevices: [{id: b, when: {context.job: batch, device.type: gpu}, deny: busy}]"
    start(gpu(), rules=rules)
    start(gpu(), rules=rules, context={"job": "batch"})
    assert brief() == ("ok", ON_CPU, None, {})
    start(gpu(), rules=rules, failures=1)
    start(gpu(), rules=rules, context={"job": "batch"})
    assert brief()[0] == "fallback"
    start(gpu(), rules=rules, context={"job": "other"})
    assert brief()[:2] == ("ok", ON_GPU)


def test_one_worker_s_trouble_is_not_hidden_by_another_s_start():
    start(gpu(), worker=0, failures=1)
    later = start(gpu(), worker=1)
    assert (brief()[0], brief(LOG, "--since", later)[0]) == ("fallback", "ok")


def test_deciding_again_does_not_end_a_failure():
    def decide(*devices):
        time.sleep(0.002)
        Journal(support.policy().decide(support.machine(CPU, *devices), support.model()), LOG).decided(
            only=True
        )
        return brief()[0]

    assert decide(gpu()) == "decided"
    start(gpu(), failures=1)
    assert (decide(gpu()), decide()) == ("fallback", "lost")


def test_at_gives_the_past_and_takes_no_start_in_progress_for_a_crash():
    well = start(gpu())
    start(gpu(), failures=1)
    start(gpu())
    assert brief(LOG, "--at", well) == ("ok", ON_GPU, None, {})
    fell = [each for each in records() if each["run"] == records()[3]["run"]]
    assert brief(LOG, "--at", fell[-1]["time"])[0] == "fallback"
    assert brief(LOG, "--at", fell[0]["time"])[0] in ("ok", "fallback")
    assert rows(LOG, "--at", "2001-01-01") == []


def test_the_folders_of_short_lived_pods_are_one_host():
    start(gpu(driver="550"), folder="z")
    start(gpu(driver="560"), folder="a", failures=1)
    start(gpu(), folder="b", host={"name": "edge-8"})
    Path("empty").mkdir()
    assert [row["host"] for row in rows("b", "a", "z", "empty")] == ["edge-7", "edge-8"]
    assert brief("a", "b", "z", "--host", "*7") == (
        "fallback",
        ON_CPU,
        ON_GPU,
        {"device.driver": ("550", "560")},
    )
    assert audit("status", "empty").exit_code == 2


def test_a_loss_shows_even_if_the_inputs_are_gone():
    start(gpu())
    start()
    shutil.rmtree(LOG / "inputs")
    assert (brief()[:3], "is missing" in rows()[0]["why"][0]) == (("lost", ON_CPU, ON_GPU), True)


def test_what_cannot_be_read_is_counted_and_hides_nothing_else():
    start(gpu(), failures=1)
    LOG.joinpath("audit-00000001.jsonl").write_bytes(b"junk\n" + b"".join(lines()))
    for folders, status in ([LOG], 0), (["gone", LOG], 2):
        result = audit("status", *folders, "--json")
        printed = json.loads(result.stdout)
        assert (result.exit_code, printed["unread"], len(printed["rows"])) == (status, len(folders), 1)
    assert "no record matches" not in audit("status", "gone").stderr


def test_the_log_of_the_first_release_has_a_status():
    assert [(row["host"], row["model"], row["state"]) for row in rows(FIXTURE)] == [
        ("edge-7", "phi", "crashed")
    ]


def test_a_start_that_fails_takes_nothing_from_one_that_worked():
    start(gpu())
    start(gpu(), failures=2)
    assert brief() == ("failed", None, ON_GPU, {})
