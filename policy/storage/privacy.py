"""The cache must neither leak nor be poisoned, so this tells who may read a file, and whom to trust."""

# ruff: noqa: PTH100, PTH116, PTH118, PTH120 (a warm start follows these paths, and pathlib's are slow)

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Iterable
from pathlib import Path

from .files import StrPath

_TEMPORARY = ("/tmp", "/var/tmp", "/var/folders", "/dev", "/proc", "/run")
_TEMPORARY_VARIABLES = ("TMPDIR", "TEMP", "TMP", "XDG_RUNTIME_DIR")


def is_temporary(path: StrPath) -> bool:
    """Tell whether a file lies, by its name or behind a link, where programs put what must not last."""
    chosen = getattr(sys.modules.get("tempfile"), "tempdir", None)
    named = [*_TEMPORARY, *filter(None, [chosen, *map(os.environ.get, _TEMPORARY_VARIABLES)])]
    folders = tuple(os.path.join(name, "") for folder in named for name in _names(folder))
    return any(name.startswith(folders) for name in _names(path))


def _names(path: StrPath) -> set[str]:
    return {os.path.normcase(os.fsdecode(name)) for name in (os.path.abspath(path), os.path.realpath(path))}


def match_access(folder: Path, sources: Iterable[StrPath]) -> None:
    """Open a folder to everyone if everyone can read all these files, and else to its owner alone.

    Raises OSError, also where the file system ignores modes. On Windows, `mkdir(0o700)` has done this.
    """
    if sys.platform != "win32":
        public = all(map(_is_public, sources))
        if folder.stat().st_mode & 0o077 != (0o055 if public else 0):
            folder.chmod(0o755 if public else 0o700)
            if not public and folder.stat().st_mode & 0o077:
                raise PermissionError(f"`{folder}` cannot be closed to other users")


def _is_public(path: StrPath) -> bool:
    """Tell whether every user can read a file. Where access lists might say otherwise, the answer is no."""
    if sys.platform == "linux":
        name, needed = os.path.realpath(path), stat.S_IRGRP | stat.S_IROTH
        try:
            while os.stat(name).st_mode & needed == needed and not _has_access_list(name):
                if name == "/":
                    return True
                name, needed = os.path.dirname(name), stat.S_IXGRP | stat.S_IXOTH
        except OSError:
            pass
    return False


if sys.platform == "linux":

    def _has_access_list(name: str) -> bool:
        return any(attribute.startswith("system.") for attribute in os.listxattr(name))


def trusted_users() -> list[str]:
    """Name this process's user, and then root, who could change this user's programs anyway."""
    if sys.platform == "win32":
        return [os.environ.get("USERNAME", "")]
    return list(dict.fromkeys([str(os.geteuid()), "0"]))


def is_trusted(status: os.stat_result) -> bool:
    """Tell whether a file is one of those users'. On Windows, the cache folder is its user's own."""
    return sys.platform == "win32" or str(status.st_uid) in trusted_users()
