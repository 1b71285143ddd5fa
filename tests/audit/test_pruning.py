"""`audit prune` removes what is old and nothing else, whoever writes meanwhile and wherever it is killed."""

import errno
import json
import os
import random
import shutil
import signal
import stat
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import pytest

import support
from audit_support import (
    FIXTURE,
    FIXTURE_KEY,
    LOG,
    append_many,
    audit,
    key_texts,
    keyring,
    lines,
    python,
    record_run,
    records,
)
from ortpolicy.audit import pruning, reader, verification, writer
from ortpolicy.audit.chain import CHECKPOINT, HEAD, SPARE, START, anchor_line
from ortpolicy.audit.pruning import prune
from ortpolicy.audit.verification import verify


def day(number):
    return f"2026-03-{number:02}T09:00:00.000Z"


def days():
    return [int(each["time"][8:10]) for each in records()]


@pytest.fixture
def week(monkeypatch):
    """Writes a record on each of seven days, three to a file."""

    def write(key=None):
        for number in range(1, 8):
            monkeypatch.setattr(writer, "FILE_BYTES", 1 if number in (4, 7) else 10**6)
            append_many(1, key=key, time=day(number))
        monkeypatch.setattr(writer, "FILE_BYTES", 10**6)

    return write


@pytest.mark.parametrize("first", range(1, 9))
@pytest.mark.parametrize("signing", ["none", "hmac", "ed25519"])
def test_the_rest_verifies_and_takes_new_records(week, first, signing):
    key, checking = {"none": [None] * 2, "hmac": ["s" * 32] * 2, "ed25519": key_texts()}[signing]
    week(key)
    keys, head = keyring(*filter(None, [checking])), verify(LOG).head
    assert prune(LOG, day(first), keyring(*filter(None, [key]))).records == first - 1
    assert days() == list(range(first, 8))
    result = verify(LOG, keys, head=head)
    assert (result.intact, result.head, result.warnings) == (True, head, [])
    append_many(1, key=key)
    result = verify(LOG, keys, head=head)
    assert (result.intact, result.signed, result.warnings, records()[-1]["seq"]) == (True, bool(key), [], 8)


def test_the_command_says_what_went_and_verify_says_so_too(week):
    week()
    assert audit("prune", LOG, "--before", "2026-03-03").stdout == "audit: removed 2 records and 0 inputs\n"
    printed = json.loads(audit("prune", LOG, "--before", "2026-03-06", "--json").stdout)
    assert (printed["records"], support.schema_errors("audit-pruning", printed)) == (3, [])
    assert "2 records, intact\npruned up to record 5, on 2" in audit("verify", LOG).stdout
    assert audit("prune", LOG, "--before", "soon").exit_code == 2


def test_a_cut_behind_the_checkpoint_or_without_it_shows(week):
    week()
    prune(LOG, day(5), keyring())
    shutil.copytree(LOG, "bare", ignore=shutil.ignore_patterns(CHECKPOINT))
    assert verify(Path("bare")).fault.message == "records 1 to 4 were removed"
    LOG.joinpath("audit-00000002.jsonl").write_bytes(lines()[1])
    assert verify(LOG).fault.message == "record 5 was removed"


def test_another_log_s_checkpoint_shows(week):
    week()
    append_many(2, Path("other"), time=day(1), host="other")
    prune(Path("other"), day(2), keyring())
    shutil.copy(Path("other", CHECKPOINT), LOG)
    assert verify(LOG).fault.kind == "checkpoint"


@pytest.mark.parametrize(("marked", "archived"), [(5, False), (5, True), (9, True)])
def test_another_log_s_checkpoint_costs_no_record(week, marked, archived):
    week()
    append_many(marked, Path("other"), time=day(1), host="other")
    prune(Path("other"), day(2), keyring())
    shutil.copy(Path("other", CHECKPOINT), LOG)
    flags = ["--after", records()[0]["hash"]] * archived
    result = audit("prune", LOG, "--before", day(2), *flags)
    assert (result.exit_code, "is not this log's" in result.stderr, len(days())) == (2, True, 7)


def test_a_time_in_the_future_is_refused(week):
    week()
    result = audit("prune", LOG, "--before", "9000-01-01")
    assert (result.exit_code, "is in the future" in result.stderr, len(days())) == (2, True, 7)


def test_a_clock_that_was_set_back_costs_no_newer_record():
    for number in (1, 5, 2):
        append_many(1, time=day(number))
    prune(LOG, day(4), keyring())
    assert days() == [5, 2]


def test_only_inputs_that_nothing_names_go():
    policy, model = support.policy(), support.model()
    record_run(policy, support.machine(support.CPU, name="old"), model)
    time.sleep(0.002)
    record_run(policy, support.machine(support.CPU, name="new"), model)
    kept = records()[3]
    support.write(LOG / "inputs/notes.txt", "mine")
    support.write(LOG / "inputs/.draft.tmp", "of a writer that was killed")
    assert prune(LOG, kept["time"], keyring()).inputs == 1
    assert {path.stem for path in LOG.glob("inputs/*")} == {*kept["inputs"].values(), "notes"}
    assert audit("replay", LOG).stdout == "replayed 1 decision from 1 record: 0 differences\n"


def test_the_log_of_the_first_release_is_pruned():
    shutil.copytree(FIXTURE, LOG)
    key = support.write("key", FIXTURE_KEY)
    assert "needs its HMAC secret" in audit("prune", LOG, "--before", "0m").stderr
    result = audit("prune", LOG, "--before", "0m", "--key-file", key)
    assert result.stdout == "audit: removed 14 records and 3 inputs\n"
    append_many(1, key=FIXTURE_KEY)
    assert (verify(LOG, keyring(FIXTURE_KEY)).signed, records()[0]["seq"]) == (True, 15)


def test_pruning_does_not_launder_a_forgery(week):
    forger, host = key_texts("forger")[0], key_texts()[0]
    week(forger)
    append_many(1, key=host, time=day(8))
    result = audit("prune", LOG, "--before", day(8), "--key-file", "host.pem")
    assert (result.exit_code, "nothing is pruned: record 1 is signed with key" in result.stderr) == (2, True)
    assert len(days()) == 8


def test_pruning_does_not_sign_a_head_that_hides_a_cut(week):
    private, public = key_texts()
    week(private)
    LOG.joinpath("audit-00000003.jsonl").unlink()
    LOG.joinpath(HEAD).write_bytes(anchor_line(HEAD, START, 1, day(1), None))
    assert "may be cut short" in prune(LOG, day(3), keyring(private)).warnings[0]
    assert "may be cut short" in verify(LOG, keyring(public)).fault.message


def test_pruning_passes_on_the_warnings_about_what_it_removes(week):
    private, _ = key_texts()
    week(private)
    LOG.joinpath(HEAD).unlink()
    append_many(1, key=private, time=day(8))
    assert "may have been cut here" in prune(LOG, day(9), keyring(private)).warnings[0]


def test_of_several_private_keys_the_log_s_own_signs_the_checkpoint(week):
    private, public = key_texts()
    week(private)
    prune(LOG, day(3), keyring(key_texts("other")[0], private))
    assert verify(LOG, keyring(public)).signed


@pytest.mark.parametrize("first", [3, 8])
def test_a_log_that_was_pruned_under_hmac_is_handed_over_whole(week, first):
    secret, (private, public) = "s" * 32, key_texts()
    week(secret)
    prune(LOG, day(first), keyring(secret))
    append_many(1, key=f"{secret}\n{private}", time=day(9))
    assert verify(LOG, keyring(public)).signed
    assert prune(LOG, day(9), keyring(private)).records == 8 - first


def test_damage_in_what_stays_is_only_a_warning(week):
    week()
    LOG.joinpath("audit-00000003.jsonl").write_bytes(lines()[-1].replace(b"edge-7", b"edge-8"))
    result = audit("prune", LOG, "--before", day(3))
    assert (result.exit_code, "record 7 was edited" in result.stderr, days()[0]) == (0, True, 3)
    assert audit("prune", LOG, "--before", day(9)).exit_code == 2


@pytest.mark.parametrize("first", [1, 3])
def test_a_public_key_cannot_prune(week, first):
    week(key_texts()[0])
    result = audit("prune", LOG, "--before", day(first), "--key-file", "host.pub")
    assert (result.exit_code, "needs the private key" in result.stderr, len(days())) == (2, True, 7)


def test_pruning_retires_a_key(week):
    (old, old_public), (new, new_public) = key_texts("old"), key_texts("new")
    week(old)
    prune(LOG, day(8), keyring(old))
    append_many(1, key=new, time=day(9))
    assert verify(LOG, keyring(new_public)).fault.kind == "checkpoint"
    prune(LOG, day(8), keyring(new, old_public))
    assert verify(LOG, keyring(new_public)).signed


def test_a_reader_neither_repeats_nor_garbles_what_is_pruned_under_it(week):
    week()
    for stop, first, expected in [(1, 3, [1, 3, 4, 5, 6, 7]), (3, 5, [3, 4, 5, 6, 7]), (1, 7, [5, 7])]:
        log = reader.read_log(LOG, batch=1)
        seen = [next(log) for _ in range(stop)]
        prune(LOG, day(first), keyring())
        assert [line.record.seq for line in [*seen, *log]] == expected


def test_a_verify_that_a_prune_overtakes_starts_again(week, monkeypatch):
    week()

    def overtaken(folder):
        monkeypatch.setattr(verification, "read_log", reader.read_log)
        prune(LOG, day(5), keyring())
        return reader.read_log(folder)

    monkeypatch.setattr(verification, "read_log", overtaken)
    assert verify(LOG).records == 3


@pytest.mark.unix
def test_the_files_stay_their_writer_s(week):
    week()
    owner = (4127, 4128) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    for path in LOG.glob("*.json*"):
        os.chown(path, *owner)
        path.chmod(0o640)
    prune(LOG, day(8), keyring())
    statuses = [path.stat() for path in LOG.glob("*.json*")]
    assert {(each.st_uid, each.st_gid, stat.S_IMODE(each.st_mode)) for each in statuses} == {(*owner, 0o640)}


@pytest.mark.unix
@pytest.mark.parametrize("full", [False, True])
def test_a_prune_may_be_killed_before_any_step(week, full):
    private, public = key_texts()
    week(private)
    shutil.copytree(LOG, "whole")
    child = python(f"""
        import errno, os, shutil, signal, sys
        from itertools import count
        from pathlib import Path
        from audit_support import keyring
        from ortpolicy.audit.pruning import prune
        def die_at(step, steps=count()):
            def hook(event, details):
                changes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
                if (changes or event in ("os.remove", "os.rename", "os.chmod")) and next(steps) == step:
                    os.kill(os.getpid(), signal.SIGKILL)
                if {full} and changes and details[2] & os.O_EXCL:
                    raise OSError(errno.ENOSPC, "No space left on device")
            return hook
        for step in count():
            shutil.copytree("whole", f"killed/{{step}}")
            if os.fork() == 0:
                sys.addaudithook(die_at(step))
                prune(Path(f"killed/{{step}}"), "{day(6)}", keyring(Path("host.pem").read_text()))
                os._exit(0)
            if os.wait()[1] == 0:
                break
    """)
    child.communicate(timeout=120)
    left = set()
    for folder in Path("killed").iterdir():
        left.add(len(list(reader.read_log(folder))))
        assert verify(folder, keyring(public)).signed
        append_many(1, folder, private, time=day(8))
        prune(folder, day(6), keyring(private))
        assert verify(folder, keyring(public)).signed
        assert [line.record.seq for line in reader.read_log(folder)] == [6, 7, 8]
    assert left == {7, 4, 2}


def no_room(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("signed", [False, True])
def test_a_full_disk_leaves_a_log_without_a_spare_file_sound(week, monkeypatch, signed):
    keys = key_texts()[:signed]
    week(*keys)
    LOG.joinpath(SPARE).unlink()
    monkeypatch.setattr(pruning, "replace_file", no_room)
    result = audit("prune", LOG, "--before", day(4), *["--key-file", "host.pem"] * signed)
    assert ("no room for a checkpoint" in result.stderr, days()[0]) == (signed, 1 if signed else 4)
    append_many(1, LOG, *keys)
    assert (verify(LOG, keyring(*keys)).intact, LOG.joinpath(SPARE).exists()) == (True, signed)


def test_with_no_room_and_no_holes_a_prune_leaves_a_sound_log_for_the_next(week, monkeypatch):
    week()
    with monkeypatch.context() as patch:
        patch.setattr(pruning, "replace_file", no_room)
        patch.setattr(pruning, "punch_hole", lambda *_: False)
        assert "no room to shrink" in prune(LOG, day(6), keyring()).warnings[0]
    assert (verify(LOG).intact, days()) == (True, [4, 5, 6, 7])
    assert (prune(LOG, day(6), keyring()).warnings, days()) == ([], [6, 7])


WORKERS = """
    import os, sys, time
    from itertools import count
    from pathlib import Path
    import support
    from audit_support import LOG, keyring, record_run, writer
    from ortpolicy.audit.pruning import prune
    from ortpolicy.audit.reader import moment

    writer.FILE_BYTES = 6000
    policy, model = support.policy(), support.model()
    machines = [support.machine(support.CPU, cpus=cpus) for cpus in range(1, 30)]
    record_run(policy, machines[0], model)
    said = os.open("said", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def write():
        for number in count():
            began = moment("0m")
            record_run(policy, machines[(os.getpid() + number) % 29], model, worker=number)
            os.write(said, f"kept {began} {os.getpid()} {number}\\n".encode())

    def sweep():
        while True:
            before = moment("0m")
            time.sleep(0.1)
            os.write(said, f"before {before}\\n".encode())
            prune(LOG, before, keyring(*(Path(name).read_text() for name in ("key", "all.pub"))))

    for line in sys.stdin:  # the test says what to start, and hears how it ended
        if line.strip().isdigit():
            print(os.waitpid(int(line), 0)[1], flush=True)
        elif (pid := os.fork()) == 0:
            try:
                globals()[line.strip()]()
            except BaseException:
                sys.excepthook(*sys.exc_info())
            os._exit(1)
        else:
            print(pid, flush=True)
"""


@pytest.mark.slow
@pytest.mark.unix
def test_nothing_is_lost_while_writers_and_prunes_are_killed_and_the_key_is_rotated(monkeypatch):
    pairs, chance = [key_texts(name) for name in "abc"], random.Random(17)
    auditor = keyring(support.write("all.pub", "".join(public for _, public in pairs)).read_text())
    monkeypatch.setenv("ORTPOLICY_AUDIT_KEY_FILE", str(support.write("key", pairs[0][0])))

    def ask(word):
        print(word, file=parent.stdin, flush=True)
        return int(parent.stdout.readline())

    def kill(pid):
        os.kill(pid, signal.SIGKILL)
        return ask(pid)

    def said(word):
        return [line.split()[1:] for line in Path("said").read_text().splitlines() if line.startswith(word)]

    with python(WORKERS) as parent:
        running = {ask(job): job for job in ("write", "write", "write", "sweep", "sweep")}
        try:
            for turn in count():
                time.sleep(chance.uniform(0, 0.08))
                victim = chance.choice(list(running))
                job = running.pop(victim)
                assert kill(victim) == signal.SIGKILL
                running[ask(job)] = job
                if turn in (10, 20):
                    support.write("next", pairs[turn // 10][0]).replace("key")
                if turn >= 40 and LOG.joinpath(CHECKPOINT).exists() and len(said("kept")) > 30:
                    break
        finally:
            ends = [kill(pid) for pid in sorted(running, key=running.get)]
    assert set(ends) == {signal.SIGKILL}

    result = verify(LOG, auditor)
    assert (result.fault, result.signed) == (None, True)
    (limit,) = max(said("before"))
    promised = {(int(pid), int(number)) for began, pid, number in said("kept") if began >= limit}
    whole = [json.loads(line) for line in lines() if line.endswith(b"\n")]
    applied = {
        (each["pid"], each.get("request", {}).get("worker")) for each in whole if each["event"] == "applied"
    }
    assert promised <= applied
    assert result.checkpoint.seq + result.records >= 3 * len(said("kept"))


@pytest.mark.slow
@pytest.mark.unix
@pytest.mark.parametrize("file_bytes", [20_000, writer.FILE_BYTES])
def test_a_prune_frees_space_on_a_full_disk(monkeypatch, file_bytes):
    small_disk = [
        "bwrap",
        "--dev-bind",
        "/",
        "/",
        "--size",
        str(2**20),
        "--tmpfs",
        str(Path("disk").absolute()),
    ]
    Path("disk").mkdir()
    if not shutil.which("bwrap") or subprocess.run([*small_disk, "true"]).returncode:
        pytest.skip("needs bubblewrap, and user namespaces")
    monkeypatch.setattr(writer, "FILE_BYTES", file_bytes)
    private, _ = key_texts()
    append_many(60, key=private, time="2020-01-01T00:00:00.000Z")
    append_many(100, key=private, time="2021-01-01T00:00:00.000Z")
    script = """
        cp -r audit disk/ && ! cat /dev/zero > disk/filler && ! cp host.pub disk/
        "$0" -m ortpolicy audit prune disk/audit --before 2020-06-01 --key-file host.pem
        cp host.pub disk/ && cp -r disk/audit pruned
    """
    done = subprocess.run([*small_disk, "sh", "-ec", script, sys.executable], capture_output=True, text=True)
    assert (done.returncode, "removed 60 records" in done.stdout) == (0, True), done.stderr
    assert "100 records, intact and signed" in audit("verify", "pruned", "--key-file", "host.pub").stdout
