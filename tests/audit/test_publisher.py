"""Usage in an audit folder: each call is counted once, however its process ends, and none is harmed."""

import _thread
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import threading
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import ortpolicy
from audit_support import LOG, audit, records
from ortpolicy.audit import live, publisher
from ortpolicy.audit.live import counters_file, read_live
from ortpolicy.sessions import usage as measuring
from session_support import answer, program, relu
from support import onnx_file, schema_errors, write

pytestmark = pytest.mark.isolated
unix = pytest.mark.unix


@pytest.fixture(autouse=True)
def _no_counters_left():
    yield
    finish()
    for process in read_live(LOG):
        counters_file(process.id).unlink(missing_ok=True)


def finish():
    """End this process's periods, as its exit does."""
    for each in list(publisher._publishers.values()):
        each.close()


def serve(calls, session=None):
    session = session or ortpolicy.create_session(onnx_file(), audit=LOG)
    for _ in range(calls):
        assert answer(session) == relu()
    return session


def logged():
    return [record for record in records() if record["event"] == "usage"]


def counted(name="calls"):
    """The total that a reader of the folder works out."""
    pending = {
        model.record.run: getattr(model.usage, name) for each in read_live(LOG) for model in each.models
    }
    runs = [record["run"] for record in logged()]
    assert len(runs) == len(set(runs))
    return sum((pending | {record["run"]: record["usage"].get(name, 0) for record in logged()}).values())


def until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def in_a_fork(work):
    if not (pid := os.fork()):
        try:
            work()
        finally:
            os.kill(os.getpid(), signal.SIGKILL)
    os.waitpid(pid, 0)


def test_figures_are_live_and_then_enter_the_log(monkeypatch):
    monkeypatch.setattr(publisher, "LIVE_SECONDS", 0.02)
    monkeypatch.setenv("ORTPOLICY_SERVICE", "shop")
    session = serve(3)
    serve(2)  # a second session of the same plan, which is dropped at once
    until(lambda: counted() == 5 and read_live(LOG)[0].models[0].sessions == 1)
    (process,) = read_live(LOG)
    assert (process.alive, process.pid, process.service, logged()) == (True, os.getpid(), "shop", [])
    serve(1, session)
    finish()
    (record,) = logged()
    assert record["run"] == process.models[0].record.run
    assert (record["usage"]["calls"], record["usage"]["builds"]) == (6, 2)
    assert record["usage"]["shapes"] == [{"inputs": {"x": [4]}, "calls": 6}]
    assert schema_errors("audit", record) == []
    assert (read_live(LOG), counters_file(process.id).exists()) == ([], False)
    assert audit("verify", LOG).exit_code == audit("replay", LOG).exit_code == 0


def test_periods_end_under_load_and_no_call_is_lost(monkeypatch):
    monkeypatch.setattr(publisher, "LIVE_SECONDS", 0.01)
    monkeypatch.setattr(publisher, "RECORD_SECONDS", 0.03)
    session, calls, seen = serve(0), 0, [0]
    while len(logged()) < 4:
        serve(50, session)
        calls += 50
        seen.append(counted())
    finish()
    assert (counted(), counted("builds"), seen) == (calls, 1, sorted(seen))


def test_a_call_after_the_last_record_is_counted_too():
    session = serve(1)
    finish()
    serve(2, session)
    finish()
    assert [record["usage"]["calls"] for record in logged()] == [1, 2]


def test_a_hung_call_a_stale_session_and_a_broken_policy_show(monkeypatch):
    monkeypatch.setattr(publisher, "LIVE_SECONDS", 0.02)
    monkeypatch.setattr(measuring, "HUNG_SECONDS", 0)
    session = serve(1)
    (meter,) = publisher._meters.values()
    meter.stale, policy = "it uses IO binding", ortpolicy.load_policy("builtin:guarded")
    with pytest.raises(ortpolicy.InputError, match="hunter2") as broken:
        ortpolicy.load_policy(write("site.yaml", "{version: 1, options: [{id: k, confg: {a.key: hunter2}}]}"))
    publisher.note_policy(policy, broken.value)
    meter.begin()
    process = until(lambda: next((each for each in read_live(LOG) if each.models[0].hung), None))
    assert process.policy_digest == policy.digest
    assert ("confg" in process.policy_error, "hunter2" in process.policy_error) == (True, False)
    assert (process.models[0].stale, answer(session)) == ("it uses IO binding", relu())


@unix
def test_a_killed_workers_last_calls_are_read_and_then_enter_the_log_once():
    in_a_fork(lambda: serve(7))
    (process,) = read_live(LOG)
    assert (process.alive, counted(), logged()) == (False, 7, [])
    left = live.live_file(LOG, process.id).read_bytes()
    serve(1)
    finish()
    assert (counted(), read_live(LOG), counters_file(process.id).exists()) == (8, [], False)
    assert logged()[-1]["notes"] == [live.RECOVERED]
    # As if it had been killed between its record and the removal of its file.
    live.live_file(LOG, process.id).write_bytes(left)
    live.write_process(LOG, replace(read_live(LOG)[0], alive=False, time="2000-01-01T00:00:00.000Z"))
    live.recover(LOG)
    assert (counted(), len(logged()), read_live(LOG)) == (8, 2, [])
    assert audit("verify", LOG).exit_code == 0


@unix
@pytest.mark.parametrize(
    ("handles_sigterm", "calls", "in_a_call", "state", "words"),
    [
        (True, 200, True, "died", "died in the middle of a call"),
        (False, 0, True, "died", "died in the middle of a call"),
        (False, 200, True, "ok", "was stopped, or died, in the middle of a call"),
        (True, 200, False, "ok", "was stopped, or died, between calls"),
        (False, 0, False, "ok", "was stopped, or died, between calls"),
    ],
)
def test_a_death_is_told_from_an_ordinary_stop(handles_sigterm, calls, in_a_call, state, words):
    def work():
        signal.signal(signal.SIGTERM, print if handles_sigterm else signal.SIG_DFL)
        session = serve(calls)
        (meter,) = publisher._meters.values()
        meter.cancel(meter.begin())
        if in_a_call:
            killer = SimpleNamespace(run=lambda *_: os.kill(os.getpid(), signal.SIGKILL))
            meter.timed_run(killer, print)(None, None, None)
        del session

    in_a_fork(work)
    for _ in ("in its live file", "in the log"):
        (row,) = json.loads(audit("status", LOG, "--json").stdout)["rows"]
        assert (row["state"], row["usage"]["calls"]) == (state, calls)
        assert [words in why for why in row["why"]] == [True]
        live.recover(LOG)
    assert (read_live(LOG), schema_errors("audit", logged()[0])) == ([], [])


@unix
def test_a_copy_of_the_folder_does_not_take_a_running_call_for_a_death():
    session = serve(0)
    (meter,) = publisher._meters.values()
    meter.begin()
    shutil.copytree(LOG, "copy", ignore=shutil.ignore_patterns(".*"))
    live.recover(Path("copy"))
    (process,) = read_live(Path("copy"))
    assert (process.alive, process.models[0].record.error, answer(session)) == (True, None, relu())


@unix
def test_a_forked_worker_counts_only_its_own_calls_however_it_ends():
    session, context = serve(5), multiprocessing.get_context("fork")
    in_a_fork(lambda: None)
    assert len(read_live(LOG)) == 1
    in_a_fork(lambda: serve(20, session))
    (worker := context.Process(target=serve, args=(300, session))).start()
    worker.join()
    assert [record["usage"]["calls"] for record in logged() if record["pid"] == worker.pid] == [300]
    finish()
    assert (counted(), counted("builds"), read_live(LOG)) == (325, 1, [])


@unix
def test_a_damaged_or_forged_file_stays_out_of_the_log():
    in_a_fork(lambda: serve(7))
    (process,) = read_live(LOG)
    path, (model,) = live.live_file(LOG, process.id), process.models
    for content in (path.read_bytes().replace(b"CPU", b"GPU"), b"", b"\0" * 99):
        path.write_bytes(content)
        assert read_live(LOG) == []
    live.write_process(LOG, replace(process, id="other"))
    live.live_file(LOG, "other").replace(path)
    assert read_live(LOG) == []
    forged = replace(model, record=replace(model.record, event="applied"))
    live.write_process(LOG, replace(process, models=(forged,)))
    before = records()
    live.recover(LOG)
    counters_file(process.id).unlink()
    assert (read_live(LOG), records()) == ([], before)


@unix
def test_a_full_disk_costs_one_warning_and_no_call(monkeypatch):
    import resource

    monkeypatch.setattr(publisher, "LIVE_SECONDS", 0.01)
    monkeypatch.setattr(publisher, "RECORD_SECONDS", 0.02)
    warnings = []
    monkeypatch.setattr(publisher, "report", lambda *_, message, **__: warnings.append(message))
    session, limits = serve(1), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
    try:
        serve(2, session)
        until(lambda: warnings)
        time.sleep(0.1)
        serve(4, session)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    finish()
    assert (counted(), len(warnings), read_live(LOG)) == (7, 1, [])
    assert audit("verify", LOG).exit_code == 0


def test_without_shared_memory_calls_are_still_counted(monkeypatch):
    monkeypatch.setattr(live, "counters_file", lambda name: Path("nowhere", name))
    serve(3)
    finish()
    assert counted() == 3


@unix
def test_a_folder_that_was_removed_is_not_made_again():
    session = serve(1)
    shutil.rmtree(LOG)
    serve(1, session)
    finish()
    assert not LOG.exists()


def test_only_an_audit_folder_costs_a_thread_and_a_program_cannot_join_it():
    before, listed = _thread._count(), threading.enumerate()
    serve(3, ortpolicy.create_session(onnx_file()))
    time.sleep(0.05)
    assert _thread._count() == before
    serve(1)
    until(lambda: _thread._count() == before + 1)
    assert threading.enumerate() == listed


def test_a_program_that_gives_each_job_a_folder_keeps_few_files_open(monkeypatch):
    monkeypatch.setattr(publisher, "LIVE_SECONDS", 0.02)
    monkeypatch.setattr(publisher, "_CROWD", 0)
    for job in range(12):
        serve(1, ortpolicy.create_session(onnx_file(), audit=f"job{job}"))
    until(lambda: len(list(Path().glob("job*/live/*.json"))) == 8)
    assert records(Path("job0"))[-1]["usage"]["calls"] == 1


@pytest.mark.slow
def test_a_destructor_may_make_a_sessions_first_call_as_the_interpreter_ends():
    onnx_file()
    code = """
        import numpy as np
        X = {"x": np.zeros(4, "f")}
        ortpolicy.create_session("model.onnx", name="other").run(None, X)  # ONNX Runtime imports at first.
        class Flusher:
            session = ortpolicy.create_session("model.onnx", audit="audit")
            def __del__(self):
                print(len(self.session.run(None, X)))
        flusher = Flusher()
    """
    result = program(code)
    assert (result.returncode, result.stdout, result.stderr) == (0, "1\n", "")


@pytest.mark.slow
def test_a_daemon_thread_and_an_exit_handler_end_in_peace():
    onnx_file()
    code = """
        import atexit, threading, numpy as np
        X = {"x": np.zeros(4, "f")}
        atexit.register(lambda: print(len(session.run(None, X))))
        session = ortpolicy.create_session("model.onnx", audit="audit")
        other, busy = ortpolicy.create_session("model.onnx", name="other", audit="audit"), threading.Event()
        def spin():
            while not busy.set():
                other.run(None, X)
                threading.Event().wait(0.001)
        threading.Thread(target=spin, daemon=True).start()
        busy.wait()
        session.run(None, X)
    """
    result = program(code)
    assert (result.returncode, result.stdout, result.stderr) == (0, "1\n", "")
    live.recover(LOG)
    assert sum(record["usage"]["calls"] for record in logged() if record["model"] == "model") == 2
    assert audit("verify", LOG).exit_code == 0


@pytest.mark.slow
@unix
@pytest.mark.parametrize("full_at_first", [False, True])
def test_a_disk_and_shared_memory_that_are_really_full(full_at_first):
    Path("disk").mkdir()
    small = ["bwrap", "--dev-bind", "/", "/"]
    for folder in (str(Path("disk").absolute()), "/dev/shm"):
        small += ["--size", str(2**20), "--tmpfs", folder]
    if not shutil.which("bwrap") or subprocess.run([*small, "true"]).returncode:
        pytest.skip("needs bubblewrap, and user namespaces")
    code = f"""
        import contextlib, os, pathlib, numpy as np, ortpolicy
        from ortpolicy.audit import publisher
        def fill(folder):
            with contextlib.suppress(OSError):
                pathlib.Path(folder, "filler").write_bytes(bytes(2**21))
        if {full_at_first}:
            fill("/dev/shm")
        session = ortpolicy.create_session("{onnx_file()}", audit="disk/audit")
        fill("/dev/shm"), fill("disk")
        (own,) = publisher._publishers.values()
        for _ in range(9):
            session.run(None, dict(x=np.zeros(4, "f")))
            with own._turn:
                own._round(due=True)
        os.remove("disk/filler")
    """
    script = ["sh", "-c", '"$0" -c "$1" && cp -r disk/audit audit', sys.executable, textwrap.dedent(code)]
    result = subprocess.run([*small, *script], capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("no space left")) == (0, 1), result.stderr
    assert (counted(), audit("verify", LOG).exit_code) == (9, 0)
