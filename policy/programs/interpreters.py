"""A command line tells what the program is called, and whether the start-up hook can reach it."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .hook.sitecustomize import VARIABLE

_PYTHON = re.compile(r"(python|pypy|py)[\d.]*[tw]?(\.exe)?", re.IGNORECASE)
_SHELLS = {"sh", "bash", "dash", "ash", "zsh", "ksh", "cmd", "powershell", "pwsh"}
_NEW_ENVIRONMENT = (
    r"(?:^|[\s;&|(/])(env (?:-i?|--ignore-environment)|su (?:-l?|--login)|sudo(?! (?:-E|--preserve-env))"
    r"|doas|ssh|systemd-run|(?:docker|podman|kubectl) (?:run|exec)|tox)(?=\s|$)"
)
_HAS_HOOK = "import sys; sys.exit('ImportWatcher' not in repr(sys.meta_path))"
_FIRST_LINE, _SCRIPT_BYTES = 512, 2**16
_START_SECONDS = 60


class _Python(NamedTuple):
    """Describes a command that starts Python, with the letters of its own flags, and its script or module."""

    executable: str
    flags: str
    name: str


def is_python(command: Sequence[str]) -> bool:
    """Tell whether the program is Python, or a script for it."""
    return _python(command) is not None


def is_plain_python(command: Sequence[str]) -> bool:
    """Tell whether the program is a Python that the hook reaches, whether or not it has ortpolicy."""
    return (python := _python(command)) is not None and not set("IES") & set(python.flags)


def program_name(command: Sequence[str]) -> str:
    """Return the name of the script or module that a command runs, behind any launcher, or else its own."""
    python = _python(command) or next(_later_pythons(command), None)
    return python.name if python else Path(command[0]).stem


def check_command(command: Sequence[str]) -> list[str]:
    """Return warnings about what may escape the policy. Raises InputError if the program surely would."""
    from ..engine.errors import bad_input

    if (path := _which(command[0])) is None:
        return []  # Starting it will say so.
    is_script = bool(_interpreter(command[0]))
    if python := _python(command):
        if flag := _flag_that_skips_hook(python):
            where = f", as the first line of `{command[0]}` asks," if is_script else ""
            help = "start Python without it" + (f": `python {path}`" if is_script else "")
            help += "" if flag == "-S" else f"; or install ortpolicy for `{python.executable}`"
            raise bad_input(f"with `{flag}`{where} Python ignores the hook that governs a program", help)
        return []
    # This is a launcher, such as `nice` or `sh -c`. Its arguments only suggest what it starts.
    if launcher := re.search(_NEW_ENVIRONMENT, " ".join(command)):
        return [f"`{launcher[1]}` drops the variables that carry the policy: put `ortpolicy run` after it"]
    pythons = list(_later_pythons(command))
    if flag := next(filter(None, map(_flag_that_skips_hook, pythons)), None):
        return [f"a Python that is started with `{flag}` ignores the hook, and is not governed"]
    if pythons or is_script or Path(command[0]).stem.lower() in _SHELLS:
        return []
    return [f"`{command[0]}` is not Python: only the Python processes that it starts are governed"]


def expands_pythonpath(command: Sequence[str]) -> bool:
    """Tell whether a shell command, or a script that it names, uses the value of `PYTHONPATH`."""
    texts = [" ".join(command).encode(errors="replace")]
    for word in (word for argument in command for word in _words(argument)):
        with suppress(OSError, ValueError):
            if (path := Path(_which(word) or word)).is_file():
                with path.open("rb") as file:
                    texts.append(file.read(_SCRIPT_BYTES))
    return not is_python(command) and any(re.search(rb"\$\{?PYTHONPATH", text) for text in texts)


def _later_pythons(command: Sequence[str]) -> Iterator[_Python]:
    words = [word for argument in command[1:] for word in _words(argument)]
    return filter(None, (_python(words[position:]) for position in range(len(words))))


def _words(text: str) -> list[str]:
    with suppress(ValueError):
        return shlex.split(text.replace(os.sep, "/"))  # On Windows, a backslash escapes nothing.
    return [text]


def _interpreter(program: str) -> list[str]:
    """Return the command in a script's first line, less `env` and its arguments; or nothing."""
    if _PYTHON.fullmatch(Path(program).name):  # It is Python, even where that is a shim such as pyenv's.
        return []
    with suppress(OSError):
        if (path := _which(program)) and Path(path).is_file():
            if _is_windows_script(path):
                return ["python"]
            with Path(path).open("rb") as file:
                line = file.readline(_FIRST_LINE).decode(errors="replace")
            words = line[2:].split() if line.startswith("#!") else []
            if words and Path(words[0]).name == "env":
                return [word for word in words[1:] if "=" not in word][words[1:2] == ["-S"] :]
            return words
    return []


def _which(program: str) -> str | None:
    import shutil  # It is slow to import, and the quickest start has no need of it.

    return shutil.which(program)


def _is_windows_script(path: str) -> bool:
    """Tell whether pip made this program from a script: it is then a launcher with an archive at its end."""
    if not path.lower().endswith(".exe"):
        return False
    import zipfile

    return zipfile.is_zipfile(path)


def _python(command: Sequence[str]) -> _Python | None:
    """Read a command as Python would, if it starts Python."""
    executable, *rest = *_interpreter(command[0]), *command
    if not _PYTHON.fullmatch(Path(executable).name):
        return None
    letters, arguments = "", iter(rest)
    for argument in arguments:
        if argument == "--check-hash-based-pycs":
            next(arguments, None)
        elif argument == "-":
            break
        elif not argument.startswith("-"):
            script = Path(argument)
            name = script.absolute().parent.name if script.stem == "__main__" else script.stem
            return _Python(executable, letters, name or "python")
        elif not argument.startswith("--"):
            flags, option, value = [*re.split("([cmWX])", argument[1:], maxsplit=1), "", ""][:3]
            letters += flags
            value = value or (next(arguments, "") if option else "")
            if option in ("c", "m"):
                return _Python(executable, letters, value if option == "m" else "python")
    return _Python(executable, letters, "python")


def _flag_that_skips_hook(python: _Python) -> str | None:
    """`-S` skips any hook. `-I` and `-E` skip `PYTHONPATH`, the only route to a Python without ortpolicy."""
    if "S" in python.flags:
        return "-S"
    flags = [f"-{letter}" for letter in "IEs" if letter in python.flags]
    return flags[0] if flags not in ([], ["-s"]) and not _has_hook([python.executable, *flags]) else None


def _has_hook(python: Sequence[str]) -> bool:
    import subprocess

    with suppress(OSError, subprocess.TimeoutExpired):
        env = os.environ | {VARIABLE: "{}"}
        asked = subprocess.run(
            [*python, "-c", _HAS_HOOK], env=env, capture_output=True, timeout=_START_SECONDS
        )
        return asked.returncode == 0
    return False
