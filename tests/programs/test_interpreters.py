"""Which command lines the start-up hook cannot reach."""

import os
import shlex
import sys
import zipfile
from pathlib import Path

import pytest

from ortpolicy import InputError
from ortpolicy.programs.interpreters import check_command, program_name
from support import write


@pytest.fixture(autouse=True)
def _scripts(monkeypatch):
    monkeypatch.setenv("PATH", os.pathsep.join([str(Path(sys.executable).parent), ".", "/usr/bin", "/bin"]))
    first_lines = {
        "tool": "/usr/bin/env python3",
        "isolated": "/usr/bin/python3 -sS",
        "split": "/usr/bin/env -S A=b python3 -S",
        "start.sh": "/bin/sh",
        "python3.99": "/usr/bin/env bash",  # pyenv's shims are such scripts.
    }
    for name, line in first_lines.items():
        write(name, f"#!{line}\n").chmod(0o755)


@pytest.mark.parametrize(
    "command",
    [
        "python app.py -I",
        "python -c -I",
        "python -m tool -S",
        "python -mIES",
        "python -W ignore::ImportWarning -Wignore::ImportWarning -sP app.py",
        "python - -I",
        "tool -I",
        "start.sh",
        "nice tool",
        "sh -c 'exit 3'",
        "absent -I",
        "python -I app.py",
        "env A=b python3 -uE app.py",
    ],
)
def test_these_are_reached(command):
    assert check_command(shlex.split(command)) == []


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("python -X dev -W error -Sm app", "-S"),
        ("python --check-hash-based-pycs never -uS app.py", "-S"),
        pytest.param("isolated", "-S", marks=pytest.mark.unix),
        pytest.param("./split", "-S", marks=pytest.mark.unix),
    ],
)
def test_a_python_that_ignores_the_hook_is_refused(command, flag):
    with pytest.raises(InputError, match=f"with `{flag}`"):
        check_command(shlex.split(command))


@pytest.mark.unix
@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("env A=b /elsewhere/python -I app.py", "`-I`"),
        ("env -i python app.py", "`env -i` drops"),
        ("sh -c 'sudo -u www python app.py'", "`sudo` drops"),
        ("nice docker run image python app.py", "`docker run` drops"),
        ("sh -c 'cd /srv && python -S app.py'", "`-S`"),
        ("nice isolated", "`-S`"),
        ('cat "it\'s"', "`cat` is not Python"),
    ],
)
def test_behind_a_launcher_it_is_a_warning(command, words):
    (warning,) = check_command(shlex.split(command))
    assert words in warning


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("python -u -X dev srv/app.py other.py", "app"),
        ("python -um shop.api", "shop.api"),
        ("python shop/__main__.py", "shop"),
        ("python -c pass", "python"),
        ("python3.99 app.py", "app"),
        ("tool serve", "tool"),
        ("./start.sh", "start"),
        ("sh -c 'cd /srv && exec python app.py'", "app"),
    ],
)
def test_a_program_is_named_after_what_python_runs(command, name):
    assert program_name(shlex.split(command)) == name


def test_a_script_that_pip_made_into_a_windows_program_is_python():
    with zipfile.ZipFile(write("uvicorn.exe", "MZ"), "a") as archive:
        archive.writestr("__main__.py", "")
    for path in (Path("uvicorn.exe"), write("other.exe", "MZ")):
        path.chmod(0o755)
    assert (check_command(["uvicorn.exe", "-S"]), program_name(["uvicorn.exe"])) == ([], "uvicorn")
    assert "is not Python" in check_command(["other.exe"])[0]


def test_a_path_inside_a_shells_command_keeps_its_separators():
    assert program_name(["cmd", "/c", f"python {Path('srv', 'app.py')}"]) == "app"
