"""A cached policy is never stale, and a service can reload one."""

import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import ortpolicy
from bundle_support import bundle, key_pair
from ortpolicy.api.policies import join_sources, named_sources, policy_sources
from support import CPU, gpu, machine, model, write

SITE = "version: 1\ninclude: [more]\n"
MORE = "version: 1\ndevices: [{id: rows, table: rows.csv}]\n"


@pytest.fixture
def site():
    write("more/a.yaml", MORE)
    write("more/rows.csv", "device.type,deny\nnpu,why\n")
    return write("site.yaml", SITE)


def device(policy):
    return policy.decide(machine(CPU, gpu()), model()).plan.device


def test_an_edit_is_noticed_even_with_the_old_size_and_time(site):
    assert device(ortpolicy.load_policy(site)) == "gpu:0"
    before = Path("more/rows.csv").stat()
    os.utime(
        write("more/rows.csv", "device.type,deny\ngpu,why\n"), ns=(before.st_atime_ns, before.st_mtime_ns)
    )
    assert device(ortpolicy.load_policy(site)) == "cpu"


@pytest.mark.parametrize("name", ["site.yaml", "more/a.yaml", "more/new.yaml"])
def test_an_edited_or_added_file_is_noticed(site, name):
    assert device(ortpolicy.load_policy(site)) == "gpu:0"
    write(name, "version: 1\ndevices: [{id: a, when: {device.type: gpu}, deny: why}]")
    assert device(ortpolicy.load_policy(site)) == "cpu"


@pytest.mark.parametrize(
    "damage", [lambda data: data[:40], lambda data: data.replace(b"npu", b"gpu"), lambda _: b""]
)
def test_a_damaged_cache_is_rebuilt(site, damage):
    digest = ortpolicy.load_policy(site).digest
    (entry,) = Path(os.environ["ORTPOLICY_CACHE"]).glob("*/*")
    sound = entry.read_bytes()
    assert ortpolicy.load_policy(site).digest == digest
    entry.write_bytes(damage(sound))
    assert ortpolicy.load_policy(site).digest == digest
    assert entry.read_bytes() == sound


def test_a_cache_that_cannot_exist_costs_only_speed(site, monkeypatch):
    monkeypatch.setenv("ORTPOLICY_CACHE", "site.yaml/cache")
    assert device(ortpolicy.load_policy(site)) == "gpu:0"


def test_a_broken_edit_leaves_the_last_good_policy_in_force(site):
    live = ortpolicy.LivePolicy(site)
    assert not live.reload()

    write("more/rows.csv", "device.type,deny\ngpo,why\n")
    assert not live.reload()
    assert "rows.csv:2:1" in str(live.error)
    assert device(live.current) == "gpu:0"

    write("more/rows.csv", "device.type,deny\ngpu,why\n")
    assert live.reload()
    assert live.error is None
    assert device(live.current) == "cpu"


def test_a_service_keeps_the_last_good_bundle_and_tells_of_each_change(site, monkeypatch, caplog):
    private, public = key_pair()
    monkeypatch.setenv("ORTPOLICY_TRUST", str(public))
    caplog.set_level(logging.INFO, "ortpolicy")
    live = ortpolicy.LivePolicy(bundle(site, revision="r1", keys=[private]))
    assert not live.reload()

    bundle(site, revision="r2", keys=[private])
    assert live.reload()  # the rules are the same, but records must name the new revision

    write("more/rows.csv", "device.type,deny\ngpu,why\n")
    bundle(site, revision="forged")
    monkeypatch.delenv("ORTPOLICY_TRUST")
    assert [live.reload(), live.reload()] == [False, False]
    assert (device(live.current), "not signed" in str(live.error)) == ("gpu:0", True)

    bundle(site, revision="r3", keys=[private])
    assert live.reload()
    assert (device(live.current), live.error) == ("cpu", None)
    events = [record.ortpolicy for record in caplog.records]
    assert [(each["event"], each["revision"]) for each in events] == [
        ("policy_loaded", "r1"),
        ("policy_reloaded", "r2"),
        ("reload_failed", "r2"),
        ("policy_reloaded", "r3"),
    ]
    assert (events[-1]["policy_digest"], events[-1]["previous"]["revision"]) == (live.current.digest, "r2")
    assert events[-1]["signed_by"] == events[0]["signed_by"]


def test_a_policy_knows_what_another_process_would_load(site):
    assert named_sources(ortpolicy.load_policy(site, "builtin:ort")) == [str(site.absolute()), "builtin:ort"]


@pytest.mark.parametrize(
    "sources",
    [
        ["r/builtin", "d.yaml"],
        ["builtin", "builtin:ort"],
        ["a:b;c.yaml", "builtin:ort"],
        ["[1] a "],
        ['["a"]'],
    ],
)
def test_the_variable_can_name_any_sources(sources, monkeypatch):
    monkeypatch.setenv("ORTPOLICY_POLICY", join_sources(sources))
    assert policy_sources([]) == sources


def test_a_live_policy_serves_wherever_a_policy_does(site):
    assert ortpolicy.discover(ortpolicy.LivePolicy(site)).devices


def test_threads_share_a_policy(site):
    live, host, facts = ortpolicy.LivePolicy(site), machine(CPU, gpu(0), gpu(1)), model()

    def work(worker):
        live.reload()
        return live.current.decide(host, facts, worker=worker).to_dict()["plan"]["device"]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(32))) == ["gpu:0", "gpu:1"] * 16


def test_a_service_may_change_its_working_directory(site, monkeypatch):
    live = ortpolicy.LivePolicy(site)
    write("more/rows.csv", "device.type,deny\ngpu,why\n")
    monkeypatch.chdir("more")
    assert live.reload()


@pytest.mark.unix
def test_a_worker_that_is_forked_while_a_thread_decides_does_not_hang():
    program = """if True:
        import os, signal, threading, ortpolicy
        inputs = ortpolicy.load_inventory("inventory.json"), ortpolicy.load_model("model.json")
        policy = ortpolicy.load_policy()
        policy.decide(*inputs).to_dict()

        def keep_deciding():
            while True:
                policy.decide(*inputs).to_dict()

        threading.Thread(target=keep_deciding, daemon=True).start()
        for _ in range(10):
            if not (child := os.fork()):
                signal.alarm(20)
                os._exit(not policy.decide(*inputs).to_dict())
            assert os.waitpid(child, 0)[1] == 0
    """
    machine(CPU, gpu()), model()
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
