"""Child processes."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from ortpolicy.trials.child import Child, CrashError, HangError, KilledError, in_child, printed_by
from support import write


def test_large_values_pass_with_no_folder_to_write_in(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/no/such/folder")
    assert in_child(bytes.upper, b"a" * 2**24, timeout=120) == b"A" * 2**24


def test_what_a_child_prints_is_not_its_answer(monkeypatch):
    monkeypatch.syspath_prepend(
        write("hooks/sitecustomize.py", "print('hello', flush=True)").parent.absolute()
    )
    assert in_child(os.write, 1, b"noise", timeout=120) == 5
    assert printed_by(os.write, 1, b"noise", timeout=120) == "noise"


def test_a_child_is_not_governed(monkeypatch):
    monkeypatch.setenv("ORTPOLICY_RUN", "{}")
    assert in_child(os.getenv, "ORTPOLICY_RUN", timeout=120) is None


@pytest.mark.unix
def test_a_process_that_the_child_leaves_behind_does_not_hold_up_the_answer():
    os.mkfifo("release")
    try:
        assert in_child(subprocess.call, ["sh", "-c", "cat release &"], timeout=120) == 0
    finally:
        write("release", b"")


def test_an_error_names_the_step_that_the_child_was_in():
    code = "from ortpolicy.trials.child import begin; import os; begin('one'); begin('two'); os._exit(1)"
    with pytest.raises(CrashError) as caught:
        in_child(exec, code, timeout=120)
    assert caught.value.step == "two"


@pytest.mark.unix
def test_a_kill_is_told_from_a_crash():
    with pytest.raises(KilledError, match="SIGKILL"):
        in_child(signal.raise_signal, signal.SIGKILL, timeout=120)
    with pytest.raises(CrashError, match="status 0x3") as caught:
        in_child(os._exit, 3, timeout=120)
    assert not isinstance(caught.value, KilledError)


STINTS = """
from ortpolicy.trials.child import give_way
for _ in range(2):
    give_way()
    print(name, end="", file=open("order", "a"), flush=True)
"""


def test_children_that_give_way_work_only_when_they_are_resumed():
    with (
        Child(exec, STINTS, {"name": "a"}, timeout=120) as one,
        Child(exec, STINTS, {"name": "b"}, timeout=120) as other,
    ):
        goes_on = [child.resume() for child in (one, other, other, one, one, other)]
    assert goes_on == [True] * 4 + [False] * 2
    assert Path("order").read_text() == "baab"
    assert one.result() is other.result() is None


def test_a_child_that_is_never_resumed_gives_no_answer():
    with Child(exec, STINTS, {"name": "a"}, timeout=120) as child:
        assert child.resume()
    with pytest.raises(HangError):
        child.result()
    assert not Path("order").exists()


@pytest.mark.unix
def test_a_child_that_hangs_does_not_outlive_a_parent_that_is_killed():
    work = "import os, time; open('pid', 'w').write(str(os.getpid())); time.sleep(600)"
    code = f"from ortpolicy.trials.child import in_child; in_child(exec, {work!r}, timeout=15)"
    with subprocess.Popen([sys.executable, "-c", code]) as parent:
        while parent.poll() is None and not (Path("pid").exists() and Path("pid").read_text()):
            time.sleep(0.02)
        child = psutil.Process(int(Path("pid").read_text()))
        parent.terminate()
    deadline = time.monotonic() + 60
    with suppress(psutil.NoSuchProcess):
        while child.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.02)
