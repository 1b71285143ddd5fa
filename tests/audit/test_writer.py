"""What `apply` writes into an audit folder, and that nothing written is lost."""

import json
import os
import pickle
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import pytest

import ortpolicy
import standin
import support
from audit_support import (
    FIXTURE,
    FIXTURE_KEY,
    LOG,
    append_many,
    audit,
    keyring,
    lines,
    outcomes,
    python,
    record_run,
    records,
)
from ortpolicy.audit import inputs, writer
from ortpolicy.audit.verification import verify
from ortpolicy.storage.locks import locked

pytestmark = pytest.mark.each_ort


def decision(rules="", *stand_ins, **request):
    policy = support.policy(support.with_plugins(*stand_ins) + rules)
    model = ortpolicy.load_model(support.onnx_file())
    return policy.decide(ortpolicy.discover(policy), model, **request)


def test_an_apply_leaves_its_decision_its_attempt_and_what_was_observed(monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "hunter2")
    rules = "context: {team: {}}\noptions: [{id: two, session: {intra_op_num_threads: 2}}]"
    made = decision(rules, context={"team": "search"}, device="cpu", worker=0, workers=4)
    ortpolicy.apply(made, audit=LOG)

    written = records()
    assert [each["event"] for each in written] == ["decision", "attempt", "applied"]
    for each in written:
        assert support.schema_errors("audit", each) == []
        assert each["request"] == {
            "context": {"team": "search"},
            "device": ["cpu"],
            "worker": 0,
            "workers": 4,
        }
        assert (each["decision_id"], each["plan_id"]) == (made.id, made.plan.id)
        assert (each["host"], each["pid"]) == (made.inventory.host.name, os.getpid())
        assert each["ort_version"] == sys.modules["onnxruntime"].__version__
        assert each["policy_digest"] == made.policy.digest
        assert each["model_sha256"] == made.plan.files[0].sha256
        assert "two" in each["rules"]
        assert abs((datetime.now(UTC) - datetime.fromisoformat(each["time"])).total_seconds()) < 600
    assert (written[-1]["nodes"], written[-1]["degraded"]) == ({"CPUExecutionProvider": 1}, False)
    for path in LOG.glob("inputs/*"):
        assert support.schema_errors("audit-input", json.loads(path.read_bytes())) == []
    assert not [path for path in LOG.rglob("*.json*") if b"hunter2" in path.read_bytes()]


def test_a_record_of_a_crowded_machine_stays_under_2_kb():
    gpus = [support.gpu(number, eps=("CUDA", "Tensorrt", "WebGpu")) for number in range(8)]
    record_run(support.policy(default=True), support.machine(support.CPU, *gpus), support.model())
    assert max(map(len, lines())) < 2000


def test_inputs_are_stored_once(monkeypatch):
    monkeypatch.setenv("ORTPOLICY_AUDIT", str(LOG))
    for workers in (1, 2, 3):
        ortpolicy.apply(decision(workers=workers))
    assert (len(records()), len(list(LOG.glob("inputs/*")))) == (9, 3)


def test_a_decision_with_nothing_eligible_is_recorded():
    with pytest.raises(ortpolicy.ApplyError):
        ortpolicy.apply(decision("devices: [{id: none, deny: closed}]"), audit=LOG)
    first, last = records()
    assert (first["rules"], last["event"], last["error"]) == (["none"], "failed", "nothing is eligible")


@pytest.mark.isolated
def test_a_fallback_records_the_error_before_the_next_attempt(stand_in):
    ortpolicy.apply(decision("", stand_in(fault="fail_create")), audit=LOG)
    _, first, second, applied = records()
    assert (first["ep"], second["ep"]) == ("StandInExecutionProvider", "CPUExecutionProvider")
    assert second["setbacks"] == applied["setbacks"]
    assert (second["setbacks"][0]["plan_id"], applied["degraded"]) == (first["plan_id"], True)
    assert second["setbacks"][0]["error"] in audit("show", LOG, "--degraded").stdout


def test_a_crash_during_an_attempt_shows(stand_in):
    support.policy(support.with_plugins(stand_in(devices=[standin.gpu(fault="crash_create")])))
    crashed = support.cli("apply", support.onnx_file(), "--policy", "site.yaml", "--audit", LOG)
    assert crashed.returncode not in (0, 1, 2)
    shown = audit("show", LOG, "--degraded").stdout
    assert "crashed  StandIn on gpu" in shown
    assert f"process {records()[0]['pid']} began to build this plan, wrote no more" in shown


def test_a_model_that_is_not_what_its_manifest_says_gets_no_record():
    support.onnx_file("default.onnx")
    policy = support.policy(support.with_plugins())
    with pytest.raises(ortpolicy.InputError, match="sha256"):
        ortpolicy.apply(policy.decide(ortpolicy.discover(policy), support.model()), audit=LOG)
    assert not LOG.exists()


def test_the_records_are_synced_before_a_session_is_built_and_before_it_is_handed_out(monkeypatch):
    synced, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda descriptor: (fsync(descriptor), synced.append(len(lines()))))
    ortpolicy.apply(decision(), audit=LOG)
    assert synced[-2:] == [2, 3]


def test_threads_share_a_new_folder():
    made = decision()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: ortpolicy.apply(made, audit=LOG), range(24)))
    assert (verify(LOG).intact, len(records())) == (True, 72)
    assert outcomes(LOG) == ["model ok"] * 24


@pytest.mark.unix
def test_processes_forked_among_writing_threads_share_rotating_files():
    code = """
        import os, threading
        from audit_support import append_many, writer
        writer.FILE_BYTES = 5000
        append_many(1)
        threads = [threading.Thread(target=append_many, args=(30,)) for _ in range(2)]
        [thread.start() for thread in threads]
        for _ in range(3):
            if os.fork() == 0:
                append_many(30)
                os._exit(0)
        assert [os.wait()[1] for _ in range(3)] == [0, 0, 0]
    """
    for child in [python(code), python(code)]:
        child.communicate(timeout=120)
        assert child.returncode == 0
    assert (verify(LOG).intact, len(records())) == (True, 2 * (1 + 5 * 30))
    assert len(list(LOG.glob("*.jsonl"))) > 10


@pytest.mark.unix
def test_a_writer_killed_mid_line_neither_blocks_nor_breaks_the_log():
    append_many(2)
    child = python("""
        import time
        from audit_support import append_many, writer
        def stall(file, line, *_):
            print(file.write(line[:100]), flush=True)
            time.sleep(600)
        writer._add = stall
        append_many(1)
    """)
    assert child.stdout.readline() == "100\n"
    child.send_signal(signal.SIGKILL)
    child.communicate()

    before = audit("verify", LOG)
    assert (before.exit_code, "is unfinished" in before.stderr) == (0, True)
    append_many(1)
    assert (verify(LOG).intact, verify(LOG).warnings) == (True, [])
    assert [each.get("torn_bytes") for each in records()] == [None, None, 100]


@pytest.mark.unix
def test_a_worker_forked_during_a_write_does_not_keep_its_dead_parent_s_lock(monkeypatch):
    monkeypatch.setattr(writer, "LOCK_SECONDS", 5)
    parent = python("""
        import os, time
        from audit_support import append_many, writer
        def fork_and_die(*_):
            if os.fork() == 0:
                print(os.getpid(), flush=True)
                time.sleep(60)
            os._exit(0)
        writer._add = fork_and_die
        append_many(1)
    """)
    with parent:
        worker = int(parent.stdout.readline())
    try:
        append_many(1)
    finally:
        os.kill(worker, signal.SIGKILL)
    assert verify(LOG).records == 1


def test_the_log_goes_on_wherever_a_crash_cut_it(monkeypatch):
    monkeypatch.setattr(writer, "FILE_BYTES", 1)
    append_many(1)
    head = LOG.joinpath("HEAD.json").read_bytes()
    append_many(1)
    second = sorted(LOG.glob("*.jsonl"))[-1]
    whole = second.read_bytes()
    for cut in [*range(0, len(whole), 23), len(whole) - 2, len(whole) - 1]:
        LOG.joinpath("audit-00000003.jsonl").unlink(missing_ok=True)
        second.write_bytes(whole[:cut])
        LOG.joinpath("HEAD.json").write_bytes(head)
        assert verify(LOG).intact
        append_many(1)
        assert (verify(LOG).intact, len(records())) == (True, 3 if cut == len(whole) - 1 else 2)


@pytest.mark.unix
def test_a_full_disk_fails_apply_and_leaves_the_log_whole():
    support.onnx_file()
    child = python("""
        import resource, ortpolicy
        ortpolicy.create_session("model.onnx", ep="cpu", audit="audit")
        size = len(open("audit/audit-00000001.jsonl").read())
        resource.setrlimit(resource.RLIMIT_FSIZE, (size + 50, resource.RLIM_INFINITY))
        for folder in ("audit", "new"):
            try:
                ortpolicy.create_session("model.onnx", ep="cpu", audit=folder)
            except ortpolicy.AuditError as error:
                print(error.reason)
        session = ortpolicy.create_session("model.onnx", ep="cpu", audit="audit", audit_best_effort=True)
        print(session.get_providers())
    """)
    assert child.communicate(timeout=120)[0] == "file too large\nfile too large\n['CPUExecutionProvider']\n"
    assert (verify(LOG).records, verify(LOG).warnings) == (3, [])
    assert [path for path in Path("new").rglob("*") if path.is_file() and path.stat().st_size] == []


def test_a_folder_that_cannot_be_written_is_an_error_or_with_best_effort_a_warning():
    support.write("taken", "")
    refused = support.cli("apply", "--demo", "--ep", "cpu", "--audit", "taken")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert f"error: cannot write to the audit folder `{Path('taken').absolute()}`: " in refused.stderr
    carried_on = support.cli("apply", "--demo", "--ep", "cpu", "--audit", "taken", "--audit-best-effort")
    assert (carried_on.returncode, carried_on.stderr.count("warning: the audit record is not in")) == (0, 1)


def test_a_stuck_writer_gives_an_error_that_can_cross_processes(monkeypatch):
    monkeypatch.setattr(writer, "LOCK_SECONDS", 0.05)
    LOG.mkdir()
    made = decision()
    with locked(LOG / ".lock"), ThreadPoolExecutor() as pool:
        error = pool.submit(ortpolicy.apply, made, audit=LOG).exception()
    assert isinstance(error, ortpolicy.AuditError)
    assert "has held its lock" in str(pickle.loads(pickle.dumps(error)))


def test_a_record_over_the_limit_is_refused():
    with pytest.raises(ortpolicy.AuditError, match="larger than the limit of 1 MiB"):
        ortpolicy.apply(decision("context: {note: {}}", context={"note": "x" * 2**20}), audit=LOG)


def test_damage_does_not_stop_writers_and_stays_visible():
    append_many(2)
    with LOG.joinpath("audit-00000001.jsonl").open("ab") as file:
        file.write(b"junk\n" * 5000)
    append_many(1)
    assert json.loads(lines()[-1])["seq"] == 3
    assert (verify(LOG).fault.kind, verify(LOG).fault.line) == ("inserted", 3)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("a" * 32, None, "its log is signed, and there is no key"),
        ("a" * 32, "b" * 32, "its log is signed with another key"),
        (None, "a" * 32, "its log is not signed"),
        (None, "short", "shorter than 16 characters"),
    ],
)
def test_a_writer_with_the_wrong_key_does_not_spoil_the_log(monkeypatch, first, second, message):
    append_many(1, key=first)
    if second:
        monkeypatch.setenv("ORTPOLICY_AUDIT_KEY_FILE", str(support.write("key", second)))
    with pytest.raises(ortpolicy.AuditError, match=message):
        ortpolicy.apply(decision(), audit=LOG)
    assert len(records()) == 1


def test_the_key_stays_out_of_the_folder(monkeypatch):
    monkeypatch.setenv("ORTPOLICY_AUDIT_KEY_FILE", str(support.write("key", "k" * 32 + "\n")))
    ortpolicy.apply(decision(), audit=LOG)
    assert "3 records, intact and signed" in audit("verify", LOG).stdout
    assert not [path for path in LOG.rglob("*.json*") if b"k" * 32 in path.read_bytes()]
    monkeypatch.setenv("ORTPOLICY_AUDIT_KEY_FILE", str(Path("key").rename(LOG / "key")))
    with pytest.raises(ortpolicy.AuditError, match="inside the audit folder"):
        ortpolicy.apply(decision(), audit=LOG)


@pytest.mark.parametrize("take", [lambda path: path.rename("archived"), lambda path: path.write_bytes(b"")])
def test_the_chain_goes_on_in_a_new_file_when_the_only_one_is_archived(take):
    append_many(3)
    last = records()[-1]["hash"]
    take(LOG / "audit-00000001.jsonl")
    append_many(1)
    assert json.loads(LOG.joinpath("audit-00000002.jsonl").read_bytes())["seq"] == 4
    assert (verify(LOG).fault.message, verify(LOG, after=last).intact) == (
        "records 1 to 3 were removed",
        True,
    )


def test_the_log_of_the_first_release_takes_new_records():
    shutil.copytree(FIXTURE, LOG)
    append_many(1, key=FIXTURE_KEY)
    result = verify(LOG, keyring(FIXTURE_KEY))
    assert (result.records, result.signed, result.warnings) == (15, True, [])


def test_a_repeated_decision_is_not_read_again_but_a_lost_input_is_stored_again(monkeypatch):
    made, reads, read = decision(), [], inputs.read
    ortpolicy.apply(made, audit=LOG)
    monkeypatch.setattr(inputs, "read", lambda *given: (reads.append(given), read(*given))[1])
    ortpolicy.apply(made, audit=LOG)
    assert reads == []
    gone, altered, _ = LOG.glob("inputs/*")
    gone.unlink()
    altered.write_bytes(b"{}")
    ortpolicy.apply(made, audit=LOG)
    assert (len(reads), verify(LOG).intact) == (2, True)


@pytest.mark.unix
def test_an_audited_start_imports_no_library():
    support.onnx_file()
    code = "import sys, ortpolicy; ortpolicy.create_session('model.onnx', audit='audit'); print(*sys.modules)"
    _, warm = (set(python(code).communicate(timeout=120)[0].split()) for _ in range(2))
    assert "ortpolicy.audit.writer" in warm
    assert not warm & {"filelock", "cryptography", "pydantic", "structlog", "asyncio"}


@pytest.mark.unix
def test_a_new_folder_is_closed_to_other_users_and_an_old_one_keeps_its_mode():
    Path("old").mkdir()
    Path("old").chmod(0o755)
    for folder in ("old", "logs/new"):
        record_run(support.policy(), support.machine(support.CPU), support.model(), folder)
    assert [Path(name).stat().st_mode & 0o007 for name in ("old", "logs/new")] == [0o005, 0]


@pytest.mark.unix
def test_a_signal_handler_may_start_a_session_in_the_middle_of_a_write():
    def start(name):
        record_run(support.policy(), support.machine(support.CPU), support.model(name=name))

    def interrupted(*arguments):
        monkeypatch.undo()
        signal.raise_signal(signal.SIGUSR1)
        return inputs.store(*arguments)

    before = signal.signal(signal.SIGUSR1, lambda *_: start("inner"))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(writer, "store", interrupted)
        start("outer")
    signal.signal(signal.SIGUSR1, before)
    assert [each["model"] for each in records()] == ["outer", *["inner"] * 3, "outer", "outer"]
    assert verify(LOG).intact
