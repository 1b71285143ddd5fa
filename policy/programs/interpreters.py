"""Reading from a command line, before it runs, whether the start-up hook can reach its Python."""

from __future__ import annotations

import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from ..engine.errors import bad_input

_PYTHON = re.compile(r"(python|pypy|py)[\d.]*[tw]?(\.exe)?", re.IGNORECASE)
_SHELLS = {"sh", "bash", "dash", "ash", "zsh", "ksh", "cmd", "powershell", "pwsh"}
_FLAGS_THAT_SKIP_HOOK = "IES"  # the flags with which Python ignores PYTHONPATH, or `sitecustomize`
_FIRST_LINE = 512


def is_python(command: Sequence[str]) -> bool:
    """Whether the program is Python, or a script for it."""
    return _python_flags([*_interpreter(command[0]), *command]) is not None


def check_command(command: Sequence[str]) -> list[str]:
    """Warnings about what may escape the policy. Raises InputError if the program itself surely would."""
    if shutil.which(command[0]) is None:
        return []  # starting it will say so
    interpreter = _interpreter(command[0])
    if (flags := _python_flags([*interpreter, *command])) is not None:
        if flag := _flag_that_skips_hook(flags):
            where = f", as the first line of `{command[0]}` asks," if interpreter else ""
            help = "start Python without it" + (
                f": `python {shutil.which(command[0])}`" if interpreter else ""
            )
            raise bad_input(f"with `{flag}`{where} Python ignores the hook that governs a program", help)
        return []
    # A launcher, such as `nice` or `sh -c`. Its arguments only suggest what it starts.
    pythons = [flags for later in _later_commands(command[1:]) if (flags := _python_flags(later)) is not None]
    if flag := next(filter(None, map(_flag_that_skips_hook, pythons)), None):
        return [f"a Python that is started with `{flag}` ignores the hook, and is not governed"]
    if pythons or interpreter or Path(command[0]).stem in _SHELLS:
        return []
    return [f"`{command[0]}` is not Python: only the Python processes that it starts are governed"]


def _later_commands(arguments: Sequence[str]) -> Iterator[list[str]]:
    words = [word for argument in arguments for word in _words(argument)]
    for position, word in enumerate(words):
        yield [*_interpreter(word), *words[position:]]


def _words(text: str) -> list[str]:
    with suppress(ValueError):
        return shlex.split(text)
    return [text]


def _interpreter(program: str) -> list[str]:
    """The command in a script's first line, less `env` and its arguments. Empty if it is not a script."""
    with suppress(OSError):
        if (path := shutil.which(program)) and Path(path).is_file():
            with Path(path).open("rb") as file:
                line = file.readline(_FIRST_LINE).decode(errors="replace")
            words = line[2:].split() if line.startswith("#!") else []
            if words and Path(words[0]).name == "env":
                return [word for word in words[1:] if "=" not in word][words[1:2] == ["-S"] :]
            return words
    return []


def _python_flags(command: Sequence[str]) -> str | None:
    """The letters of the interpreter's own flags, or None if the command is not Python."""
    if not _PYTHON.fullmatch(Path(command[0]).name):
        return None
    letters, arguments = "", iter(command[1:])
    for argument in takewhile(lambda word: word.startswith("-") and word not in ("-", "--"), arguments):
        if argument.startswith("--"):
            if argument == "--check-hash-based-pycs":
                next(arguments, None)
            continue
        flags, *valued = re.split("([cmWX])", argument[1:], maxsplit=1)
        letters += flags
        if valued and valued[0] in "cm":
            break
        if valued and not valued[1]:
            next(arguments, None)
    return letters


def _flag_that_skips_hook(letters: str) -> str | None:
    return next((f"-{letter}" for letter in letters if letter in _FLAGS_THAT_SKIP_HOOK), None)
