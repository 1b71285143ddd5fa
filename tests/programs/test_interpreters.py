"""Which command lines the start-up hook cannot reach."""

import shlex
import sys
from pathlib import Path

import pytest

from ortpolicy import InputError
from ortpolicy.programs.interpreters import check_command
from support import write


@pytest.fixture(autouse=True)
def _scripts(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:.:/usr/bin:/bin")
    first_lines = {
        "tool": "/usr/bin/env python3",
        "isolated": "/usr/bin/python3 -sE",
        "split": "/usr/bin/env -S A=b python3 -I",
        "start.sh": "/bin/sh",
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
    ],
)
def test_these_are_reached(command):
    assert check_command(shlex.split(command)) == []


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("python -I app.py", "-I"),
        ("python3 -uE app.py", "-E"),
        ("python -X dev -W error -Sm app", "-S"),
        ("python --check-hash-based-pycs never -I app.py", "-I"),
        ("isolated", "-E"),
        ("./split", "-I"),
    ],
)
def test_a_python_that_ignores_the_hook_is_refused(command, flag):
    with pytest.raises(InputError, match=f"with `{flag}`"):
        check_command(shlex.split(command))


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("env A=b python -I app.py", "`-I`"),
        ("sh -c 'cd /srv && python -S app.py'", "`-S`"),
        ("nice isolated", "`-E`"),
        ('cat "it\'s"', "`cat` is not Python"),
    ],
)
def test_behind_a_launcher_it_is_a_warning(command, words):
    (warning,) = check_command(shlex.split(command))
    assert words in warning
