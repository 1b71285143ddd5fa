"""`reload`: live sessions follow the policy. Most tests run a round themselves, and so need not wait."""

import json
import multiprocessing
import os
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from onnxruntime import InferenceSession, SessionOptions

import ortpolicy
from audit_support import audit, records
from bundle_support import bundle, key_pair
from ortpolicy.audit import publisher
from ortpolicy.programs import installation
from ortpolicy.sessions.moving import Mover
from program_support import CPU_EP, site
from support import onnx_file, write

pytestmark = pytest.mark.isolated

X, RELU = {"x": np.float32([-1, 2, -3, 4])}, [0, 2, 0, 4]
NEVER = 86_400
NO_GPU = "devices: [{id: no-gpu, when: {device.type: gpu}, deny: it overheats}]"
ONE_THREAD = "options: [{id: one, session: {intra_op_num_threads: 1}}]"


def reload():
    installation._installation.governors[-1].reloader.reload()


def answer(session):
    return session.run(None, X)[0].tolist()


def runs_on(session):
    return Mover.of(session).placement.plan.ep


def threads(session):
    return session.get_session_options().intra_op_num_threads


def events(*names):
    return [record for record in records() if record["event"] in names]


def status():
    rows = json.loads(audit("status", "audit", "--json").stdout)["rows"]
    return str([(row["state"], row["why"]) for row in rows])


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_session_moves_with_the_model_that_it_was_built_from_and_only_if_its_plan_changes(stand_in):
    prefer = "devices: [{id: gpu, when: {device.type: gpu, model.name: {not: small}}, prefer: it is quicker}]"
    site(ep := stand_in(), rules=prefer)
    with ortpolicy.install("site.yaml", audit="audit", reload=NEVER):
        moving, staying = (
            InferenceSession(onnx_file().read_bytes()),
            InferenceSession(onnx_file("small.onnx")),
        )
        before, written = Mover.of(staying).placement, len(records())
        reload()
        assert (runs_on(moving), len(records())) == (ep.name, written)

        site(ep, rules=NO_GPU)
        reload()
        assert (runs_on(moving), answer(moving)) == (CPU_EP, RELU)
        assert runs_on(InferenceSession("model.onnx")) == CPU_EP

        site(ep, rules=prefer)
        reload()
        assert (runs_on(moving), answer(moving), Mover.of(staying).placement) == (ep.name, RELU, before)
    moves = [(record["ep"], record["degraded"]) for record in events("moved")]
    assert (moves, len(events("policy_reloaded"))) == ([(CPU_EP, False), (ep.name, False)], 2)


def test_a_broken_policy_is_recorded_once_and_changes_nothing_until_it_is_mended(caplog):
    with ortpolicy.install(site(), audit="audit", reload=NEVER):
        session = InferenceSession(onnx_file())
        write("site.yaml", "version: 1\ndevcies: []")
        reload(), reload()
        assert (answer(session), len(events("policy_failed")), caplog.text.count("reload_failed")) == (
            RELU,
            1,
            1,
        )
        site(rules=ONE_THREAD)
        reload()
        assert (threads(session), len(events("policy_reloaded"))) == (1, 1)


@pytest.mark.parametrize("why", ["IO binding", "nothing is eligible", "no plan"])
def test_a_session_that_cannot_move_goes_on_and_is_stale_until_the_policy_wants_it_again(
    why, caplog, monkeypatch
):
    monkeypatch.setattr(publisher, "LIVE_SECONDS", 0.02)
    with ortpolicy.install(site(), audit="audit", reload=NEVER):
        session = InferenceSession(onnx_file())
        if why == "IO binding":
            binding = session.io_binding()
            binding.bind_cpu_input("x", X["x"])
            binding.bind_output("y")
        elif why == "no plan":
            onnx_file("next.onnx", ops=["Neg"]).replace("model.onnx")
        site(rules="devices: [{id: none, deny: closed}]" if why == "nothing is eligible" else ONE_THREAD)
        reload()
        written = len(records())
        reload()
        assert (answer(session), len(records()), caplog.text.count("stays on")) == (RELU, written, 1)
        if why == "IO binding":  # The binding was made before the reload, and is first used after it.
            session.run_with_iobinding(binding)
        wait_for(lambda: why in status())
        if why != "IO binding":
            assert "the old session went on serving" in audit("show", "audit").stdout
        site()
        reload()
        wait_for(lambda: "stale" not in status())


def test_under_trust_only_a_signed_bundle_is_followed(monkeypatch):
    private, public = key_pair()
    first = bundle(write("1.yaml", "version: 1"), revision="r1", keys=[private])
    second = write("2.yaml", f"version: 1\n{ONE_THREAD}")
    unsigned = bundle(second, output="unsigned.bundle", revision="r2")
    signed = bundle(second, output="signed.bundle", revision="r3", keys=[private])
    monkeypatch.setenv("ORTPOLICY_TRUST", str(public))
    with ortpolicy.install(first, audit="audit", reload=NEVER):
        session, seen = InferenceSession(onnx_file()), []
        for update in (None, unsigned, signed):
            if update:
                Path(update).replace(first)
            reload()
            seen.append(threads(session))
    assert seen == [0, 0, 1]
    assert [record["revision"] for record in events("applied", "moved")] == ["r1", "r3"]


@pytest.mark.unix
@pytest.mark.parametrize("built", ["before the fork", "after it"])
def test_a_forked_worker_follows_by_itself(built):
    def build():
        options = SessionOptions()
        options.intra_op_num_threads = 2
        return InferenceSession(onnx_file(), options)

    def work():
        own = session or build()
        site(rules=ONE_THREAD)
        wait_for(lambda: threads(own) == 1)
        assert answer(own) == RELU

    with ortpolicy.install(site(), reload=0.02):
        session = build() if built == "before the fork" else None
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        worker.join(90)
        worker.kill()
    assert worker.exitcode == 0


def test_a_program_can_still_join_all_of_its_threads():
    with ortpolicy.install(site(), reload=0.2):
        session = InferenceSession(onnx_file())
        write("site.yaml", "devcies: []")  # `logging` asks which thread gives the warning
        wait_for(lambda: installation._installation.governors[-1].settings.live.error)
        for thread in set(threading.enumerate()) - {threading.current_thread()}:
            thread.join(30)
            assert not thread.is_alive()
        assert answer(session) == RELU


def test_a_first_session_long_after_the_start_is_built_under_the_policy_of_that_time():
    with ortpolicy.install(site(), audit="audit", reload=0.001):
        site(rules=ONE_THREAD)
        time.sleep(0.002)
        assert threads(InferenceSession(onnx_file())) == 1
    assert events("moved") == []


@pytest.mark.unix
@pytest.mark.skipif(not Path("/proc/self/task").is_dir(), reason="it counts threads in /proc")
@pytest.mark.parametrize(("seconds", "added"), [(None, False), (0.01, True)])
def test_only_a_reload_takes_a_thread_and_undoing_ends_it(seconds, added):
    def count():
        return len(os.listdir("/proc/self/task"))  # noqa: PTH208

    rules = site(rules=ONE_THREAD)
    InferenceSession(onnx_file())  # ONNX Runtime has threads of its own from then on
    before = count()
    with ortpolicy.install(rules, reload=seconds):
        session = InferenceSession("model.onnx")
        assert (answer(session), count() > before) == (RELU, added)
    wait_for(lambda: count() == before)


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), float("inf"), True, "5"])
def test_the_interval_is_a_number_of_seconds(seconds):
    with pytest.raises(ortpolicy.InputError, match="`reload` takes seconds"):
        ortpolicy.install(reload=seconds)
