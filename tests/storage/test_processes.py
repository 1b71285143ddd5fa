"""Programs that ortpolicy starts on Windows."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from ortpolicy.storage.processes import start_process
from support import write

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="Unix has `exec` and signals")


def test_the_path_decides_which_program_runs():
    write("venv/python.bat", "@exit 7")
    assert start_process(["python", "-V"], os.environ | {"PATH": str(Path("venv").absolute())}).wait() == 7


def test_a_program_ends_with_the_run_that_is_killed():
    program = "import os, time; print(os.getpid(), flush=True); time.sleep(120)"
    command = [sys.executable, "-m", "ortpolicy", "run", "--", sys.executable, "-c", program]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as run:
        governed = psutil.Process(int(run.stdout.readline()))
        run.kill()
    assert psutil.wait_procs([governed], timeout=30)[1] == []
