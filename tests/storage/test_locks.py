"""A file's lock has one holder, and ends with that holder's process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from ortpolicy.storage.locks import FileLock, is_locked, locked, share

PATH = Path("lock")


def test_a_lock_has_one_holder_at_a_time():
    first, second = FileLock(PATH), FileLock(PATH)
    assert (is_locked(PATH), PATH.exists()) == (False, False)
    assert (first.acquire(), second.acquire(), is_locked(PATH)) == (True, False, True)
    with pytest.raises(TimeoutError), locked(PATH, 0.01):
        pass
    first.release()
    assert (first.held, is_locked(PATH), second.acquire()) == (False, False, True)
    second.release(remove=True)
    assert not PATH.exists()


def test_the_lock_of_a_killed_process_is_free():
    program = "from ortpolicy.storage.locks import *; print(FileLock(Path('lock')).acquire()); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", program], **pipes) as holder:
        assert (holder.stdout.readline().strip(), is_locked(PATH)) == (b"True", True)
        holder.kill()
    with locked(PATH, 5):
        assert is_locked(PATH)


@pytest.mark.unix
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_neither_holds_nor_frees_the_lock_of_its_parent():
    lock = FileLock(PATH)
    assert lock.acquire()
    if not (child := os.fork()):
        held = lock.held
        lock.release(remove=True)
        os._exit(held)
    assert (os.waitpid(child, 0)[1], is_locked(PATH)) == (0, True)
    lock.release()


@pytest.mark.unix
def test_a_number_that_the_program_has_closed_and_used_again_is_left_open():
    with Path("first").open("w") as first:
        number = first.fileno()
    held, lock = share(Path("shared")), FileLock(Path("lock"))
    assert os.path.samestat(os.fstat(number), Path("shared").stat())
    os.close(number)
    assert lock.acquire()
    os.close(number)
    with Path("own").open("w") as own:
        assert own.fileno() == number
        del held
        lock.release()
        own.write("kept")
    assert Path("own").read_text() == "kept"
