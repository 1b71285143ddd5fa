"""What `audit status` knows beyond starts: usage, live processes, notices and lost records."""

import json
import os
import shutil
import time
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

import support
from audit_support import FIXTURE, LOG, append_many, audit, calls, live, python, record_run, records, timeless
from ortpolicy import AuditError, create_session
from ortpolicy.audit import writer
from ortpolicy.audit.live import recover
from ortpolicy.audit.reader import moment
from ortpolicy.audit.writer import record_notice
from standin import Fault

ONE_THREAD = "options: [{id: one, session: {intra_op_num_threads: 1}}]"


@pytest.fixture(autouse=True)
def names(monkeypatch):
    monkeypatch.setenv("ORTPOLICY_HOST_NAME", "edge-7")
    monkeypatch.setenv("ORTPOLICY_SERVICE", "api")


def start(rules="", host=(), gpu=(), **details):
    time.sleep(0.002)  # records tell time to the millisecond
    machine = support.machine(support.CPU, support.gpu(**dict(gpu)), **dict(host))
    record_run(support.policy(rules), machine, support.model(), **details)


def notice(event, message=None):
    time.sleep(0.002)
    record_notice(LOG, event, support.policy(), message)


def rows(*flags):
    printed = json.loads(audit("status", LOG, "--json", *flags).stdout)
    assert support.schema_errors("audit-status", printed) == []
    return printed["rows"]


def states(*flags):
    return [row["state"] for row in rows(*flags)]


def step(event, **fields):
    """Add a later record about the last session."""
    time.sleep(0.002)
    last = {key: value for key, value in records()[-1].items() if key not in ("seq", "prev", "hash")}
    append_many(1, **last | {"event": event, "time": moment("0m"), **fields})


def as_another_process(function, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "getpid", lambda: 1)
        function(*arguments)


def die():
    writer.record(LOG, replace(calls(), degraded=True, error="process 9 died in the middle of a call"))


def lose_a_start():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ORTPOLICY_AUDIT_KEY_FILE", "gone.pem")
        with pytest.raises(AuditError):
            start()


@pytest.mark.parametrize(
    ("state", "trouble", "words"),
    [
        ("fallback", lambda: start(failures=1), "out of memory"),
        ("failed", lambda: start(failures=2), "out of memory"),
        ("moved", lambda: start(wrong=True), "a wrong answer"),
        ("crashed", lambda: start(crash=True), "is not seen running"),
        ("warned", lambda: step("applied", warnings=["a plugin is broken"]), "a plugin is broken"),
        ("unchecked", lambda: step("applied", unchecked="no memory"), "not checked: no memory"),
        ("unchecked", lambda: step("unchecked", unchecked="IO binding"), "not checked: IO binding"),
        ("hung", lambda: live(calls(), hung=True, running_seconds=95.2), "has run for 95 seconds"),
        ("hung", lambda: (live(), step("attempt")), None),
        ("stale", lambda: live(calls(), stale="it uses IO binding"), "the new plan: it uses IO binding"),
        ("outdated", lambda: live(calls(), policy_error="a typo"), "the last one that did: a typo"),
        ("outdated", lambda: (notice("policy_failed", "a typo"), start()), "the last one that did: a typo"),
        ("ungoverned", lambda: notice("ungoverned", "it has its own class"), "it has its own class"),
        ("died", lambda: die(), "process 9 died in the middle of a call"),
        ("unrecorded", lambda: live(calls(), minutes_ago=6), "it is frozen, or the disk is full"),
        ("unrecorded", lose_a_start, "could not be written"),
    ],
)
def test_no_trouble_leaves_the_status_green(monkeypatch, state, trouble, words):
    start()
    assert audit("status", LOG, "--fail-on-degraded").exit_code == 0
    trouble()
    if words is None:
        assert states() == ["ok"]  # a build that is going on changes nothing, until it takes too long
        monkeypatch.setattr("ortpolicy.audit.starts._LONGEST_BUILD", timedelta(-1))
    (row,) = rows("--degraded")
    assert (row["state"], (words or "still building") in " ".join(row["why"])) == (state, True)
    assert audit("status", LOG, "--fail-on-degraded").exit_code == 1


def test_a_trouble_shows_since_when_it_began():
    start()
    notice("policy_failed", "a typo")
    assert rows()[0]["since"] == records()[-1]["time"]
    notice("policy_reloaded")
    start()
    step("applied", warnings=["a plugin is broken"])
    assert rows()[0]["since"] == records()[-1]["time"]


def test_a_session_that_serves_on_under_a_policy_that_denies_it_is_stale_and_not_failed():
    start()
    serving = calls(3)
    start("devices: [{id: closed, deny: for good}]")
    lock = live(calls(0, like=serving), revision="r2", stale="nothing is eligible")
    (row,) = rows()
    assert (row["state"], row["now"]["text"], row["before"]) == ("stale", "CUDA on gpu:0", None)
    assert (row["revisions"], "denied by `closed`" in row["why"][1]) == ([serving.policy_digest], True)
    lock.release()
    assert states() == ["failed"]


def test_a_failed_reload_is_stale_at_any_time_when_its_session_served():
    start()
    serving = calls(3)
    start("devices: [{id: closed, deny: for good}]")
    writer.record(LOG, replace(serving, time="2999-01-02T00:00:00.000Z"))
    (row,) = rows("--at", "2999-01-01")
    assert (row["state"], row["now"]["text"]) == ("stale", "CUDA on gpu:0")
    assert states("--at", "2999-01-03") == ["failed"]


def unrelated(number):
    return f"\ndevices: [{{id: other-{number}, when: {{model.name: other}}, deny: broken}}]"


@pytest.mark.parametrize("releases", [1, 6])
@pytest.mark.parametrize(("rules", "cpus"), [(ONE_THREAD, 2), ("", 1)])
def test_unrelated_releases_do_not_hide_a_slowdown(releases, rules, cpus):
    start(host={"cpus": 8})
    start(host={"cpus": 2})
    writer.record(LOG, calls(10, "0.002"))
    start(unrelated("early"), host={"cpus": 2})  # After a reload, calls still count under the old decision.
    start(rules, host={"cpus": cpus})
    writer.record(LOG, calls(10, "0.004"))
    (slowed,), told = rows(), audit("status", LOG).stdout.partition("changed")[2]
    assert ("-> 1\n" in told, "p50 1.89 -> 3.78 ms" in told) == (True, True)
    for number in range(releases):
        start(rules + unrelated(number), host={"cpus": cpus})
        writer.record(LOG, calls(10, "0.004"))
    (row,) = rows()
    assert audit("status", LOG).stdout.partition("changed")[2] == told
    assert (row["changed_at"], row["policy_digest"]) == (slowed["changed_at"], records()[-1]["policy_digest"])
    assert row["usage_after"]["calls"] == 10 + 10 * releases


def test_a_row_whose_policy_alone_has_changed_shows_no_change():
    start()
    (first,) = rows()
    start(unrelated(1))
    (row,) = rows()
    assert (row["since"], row["changed_at"], row["policy_before"]) == (first["since"], None, None)
    assert row["policy_digest"] != first["policy_digest"]
    assert "which adds `other-1`" in audit("show", LOG).stdout


def test_the_change_that_ended_a_failure_is_the_latest():
    start()
    start(ONE_THREAD)
    start(ONE_THREAD + "\ndevices: [{id: closed, deny: for good}]")
    start(ONE_THREAD)
    assert [(row["state"], row["rule_edits"], row["changed"]) for row in rows()] == [
        ("ok", ["removes `closed`"], [])
    ]


def test_a_hung_call_shows_in_an_old_copy_and_once_its_container_is_gone():
    start()
    live(calls(), hung=True, running_seconds=95, counts=(0,)).release()
    (row,) = rows()
    assert (row["state"], row["processes"], "(last seen " in row["why"][0]) == ("hung", 0, True)
    recover(LOG)
    start()
    assert states() == ["died"]


def test_a_first_build_is_starting_while_its_process_lives():
    start(crash=True)
    lock = live()
    assert (states(), " starting " in audit("show", LOG).stdout) == (["starting"], True)
    lock.release()
    assert (states(), " crashed " in audit("show", LOG).stdout) == (["crashed"], True)


def test_another_container_with_the_same_process_id_does_not_hide_a_crash():
    start(crash=True)
    live(mark="0" * 8)
    assert states() == ["crashed"]


def test_a_build_that_a_living_process_gave_up_is_over_at_the_next_start(monkeypatch):
    monkeypatch.setattr("ortpolicy.audit.starts._LONGEST_BUILD", timedelta(-1))
    start(crash=True)
    live()
    assert states() == ["hung"]
    start()
    assert states() == ["ok"]


def test_a_death_shows_until_the_model_has_started_again_and_an_hour_has_passed():
    start()
    before = moment("0m")
    time.sleep(0.002)
    die()
    assert (states("--at", before), states("--at", "2999-01-01")) == (["ok"], ["died"])
    start()
    assert (states(), states("--at", "2999-01-01")) == (["died"], ["ok"])
    assert " died " in audit("show", LOG, "--degraded").stdout


def test_a_process_that_may_only_have_been_stopped_is_named_until_the_next_record():
    start()
    time.sleep(0.002)
    writer.record(LOG, replace(calls(), degraded=False, error="process 9 was stopped, or died"))
    live(calls())
    assert [(row["state"], row["why"][0][:9]) for row in rows()] == [("ok", "process 9")]
    time.sleep(0.002)
    writer.record(LOG, replace(calls(), error=None))
    assert rows()[0]["why"] == []


def test_a_host_with_two_folders_has_one_row_and_each_damaged_line_counts_once():
    for folder, name in ((LOG, "edge-7"), ("other", "edge-6"), ("later", "edge-7")):
        start(host={"name": name}, folder=folder)
    writer.record(LOG, calls(3))
    writer.record(Path("later"), calls(4))
    with LOG.joinpath("audit-00000001.jsonl").open("a") as file:
        file.write("damage\n")
    printed = json.loads(audit("status", LOG, "other", "later", "--json").stdout)
    found = [(row["host"], row["usage"]["calls"]) for row in printed["rows"]]
    assert (found, printed["unread"]) == ([("edge-6", 0), ("edge-7", 7)], 1)


def test_a_move_by_a_reloaded_policy_is_no_trouble():
    start()
    step("moved", degraded=False)
    assert (states(), " reloaded " in audit("show", LOG).stdout) == (["ok"], True)


def test_one_process_s_good_start_does_not_hide_another_s_live_fallback():
    start(failures=1)
    lock = live(calls())
    start()
    assert states() == ["fallback"]
    lock.release()
    assert states() == ["ok"]


@pytest.mark.parametrize(
    "mend",
    [lambda: notice("policy_reloaded"), lambda: as_another_process(start), lambda: (notice("run"), start())],
)
def test_a_broken_policy_is_over_once_it_loads_again(mend):
    notice("policy_failed", "a typo")
    start()
    broken = records()[-1]["time"]
    mend()
    assert (states(), states("--at", broken)) == (["ok"], ["outdated"])


def test_a_worker_on_the_last_good_policy_shows_for_as_long_as_it_lives():
    notice("policy_failed", "a typo")
    start()
    live(calls(), policy_error="a typo")
    as_another_process(start)
    assert states() == ["outdated"]


def test_a_program_with_no_session_differs_from_one_that_is_out_of_reach():
    notice("run")
    assert [(row["model"], row["state"], row["degraded"]) for row in rows()] == [("", "idle", False)]
    notice("ungoverned", "its Python has no ortpolicy")
    as_another_process(start)
    assert states() == ["ungoverned", "ok"]
    assert "its Python has no ortpolicy" in audit("show", LOG, "--degraded").stdout
    notice("run")
    start()
    assert states() == ["ok"]


def test_a_lost_record_shows_until_the_model_next_starts():
    lose_a_start()
    assert states() == ["unrecorded"]
    start()
    assert states() == ["ok"]


def test_services_are_told_apart(monkeypatch):
    start(failures=1)
    monkeypatch.setenv("ORTPOLICY_SERVICE", "batch")
    start()
    assert [(row["service"], row["state"]) for row in rows()] == [("api", "fallback"), ("batch", "ok")]
    assert states("--service", "BATCH") == ["ok"]


def test_a_service_inherits_the_records_from_before_it_had_a_name():
    shutil.copytree(FIXTURE, "old")
    record_run(support.policy(), support.machine(support.CPU), support.model(name="phi"))
    assert [(row["service"], row["state"]) for row in rows("old")] == [("api", "lost")]


def test_usage_adds_up_the_log_and_live_processes_and_counts_no_call_twice():
    start(caller={"package": "rembg"})
    closed = calls(90, "0.002", errors=3)
    writer.record(LOG, closed)
    live(closed, calls(5, "0.002"))
    live(calls(10, "0.5"), revision="r2")
    live(calls(7, "0.002")).release()  # it was killed
    (row,) = rows()
    assert row["usage"] == {"calls": 112, "errors": 3, "p50_ms": 1.89, "p95_ms": 472}
    assert (row["package"], row["processes"], "r2" in row["revisions"]) == ("rembg", 2, True)
    assert audit("status", LOG).stdout.splitlines()[2:4] == [
        f"    from     rembg, {Path('default.onnx').absolute()}",
        "    usage    112 calls, 3 errors, p50 1.89 ms, p95 472 ms; "
        f"2 processes on {row['policy_digest'][:12]} and r2",
    ]


def test_since_and_at_choose_the_period():
    start()
    for day, count in (1, 1), (2, 10), (3, 100):
        event = calls(count)
        usage = replace(event.usage, since=f"2999-01-0{day}T10:00:00.000Z")
        writer.record(LOG, replace(event, usage=usage, time=f"2999-01-0{day}T11:00:00.000Z"))
    periods = {
        "--at 2999-01-02": (11, 0),
        "--at 2999-01-02T10:30": (11, 1),
        "--since 2999-01-02": (110, 0),
        "--since 2999-01-02 --at 2999-01-02": (10, 0),
    }
    found = {flags: rows(*flags.split())[0] for flags in periods}
    assert {flags: (row["usage"]["calls"], row["processes"]) for flags, row in found.items()} == periods
    assert rows("--since", "2999-01-04") == []


def test_a_model_that_serves_on_keeps_its_row_when_its_start_is_pruned():
    start()
    time.sleep(0.002)
    before, event = moment("0m"), calls(5)
    writer.record(LOG, event)
    assert "removed 3 records" in audit("prune", LOG, "--before", before).stdout
    assert [(row["state"], row["usage"]["calls"]) for row in rows()] == [("ok", 5)]


@pytest.mark.isolated
def test_a_fallback_outlives_the_pruning_of_its_start(stand_in):
    support.policy(support.with_plugins(stand_in(fault="fail_create")), default=True)
    session = create_session(support.onnx_file(), policy="site.yaml", audit=LOG)
    time.sleep(0.002)
    assert audit("prune", LOG, "--before", "0m").exit_code == 0
    assert (records(), states(), session.get_providers()) == ([], ["fallback"], ["CPUExecutionProvider"])


def test_a_healthy_row_names_its_last_change_and_what_that_cost():
    start(host={"cpus": 2})
    writer.record(LOG, calls(10, "0.002"))
    for free in ("4GiB", "6GiB"):  # the second start changes nothing that matters
        start(ONE_THREAD, host={"cpus": 1}, gpu={"free_memory": free})
        writer.record(LOG, calls(10, "0.004"))
    old, new = (each["policy_digest"][:12] for each in (records()[0], records()[-1]))
    changes = ["host.cpus: 2 -> 1", "intra_op_num_threads: unset -> 1", f"policy: {old} -> {new}"]
    changes[2] += ", which adds `one`"
    assert timeless(audit("status", LOG).stdout).splitlines()[3:] == [
        f"    changed  {changes[0]}",
        *(f"             {each}" for each in changes[1:]),
        "             (p50 1.89 -> 3.78 ms, p95 1.89 -> 3.78 ms)",
        "",
        "0 of 1 row degraded, on 1 host",
    ]
    assert rows()[0]["changed_at"][:19].replace("T", " ") in audit("status", LOG).stdout.splitlines()[1]
    shown = audit("show", LOG, "--rule", "one").stdout.splitlines()
    assert [line.removeprefix("    changed ") for line in shown if "changed" in line] == changes
    assert "    10 calls, 0 errors, p50 3.78 ms" in "\n".join(shown)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "calls", "alive", "killed"),
    [
        ("hang_create", "", "starting", "crashed"),
        (Fault("hang_run", after=1), "while True: session.run(None, feed())", "hung", "died"),
        (None, "session.run_with_iobinding(binding)", "unchecked", "unchecked"),
    ],
)
def test_a_real_process_shows_its_state_while_it_runs(stand_in, fault, calls, alive, killed):
    support.policy(support.with_plugins(stand_in(fault=fault)), default=True)
    support.onnx_file()
    code = f"""
        import ortpolicy.audit.publisher, ortpolicy.sessions.usage
        from session_support import feed
        ortpolicy.audit.publisher.LIVE_SECONDS = ortpolicy.sessions.usage.HUNG_SECONDS = 0.1
        session = ortpolicy.create_session("model.onnx", policy="site.yaml", audit="audit")
        binding = session.io_binding()
        binding.bind_cpu_input("x", feed()["x"])
        binding.bind_output("y")
        {calls}
        input()
    """
    with python(code) as child:
        try:
            deadline = time.monotonic() + 60
            while not (LOG.joinpath("HEAD.json").exists() and states() == [alive]):
                assert (child.poll(), time.monotonic() < deadline) == (None, True)
                time.sleep(0.2)
        finally:
            child.kill()
    assert [(row["state"], row["processes"]) for row in rows()] == [(killed, 0)]
