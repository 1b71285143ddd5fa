"""Several files are read as they all were at one moment, while a roll-out may be replacing them."""

# ruff: noqa: PTH112, PTH115, PTH118, PTH208 (a warm start follows many paths, and pathlib's are slow)

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from ..engine.errors import InputError, bad_input
from .files import read_text, reading

T = TypeVar("T")

_ATTEMPTS = 20
# Kubernetes moves this link to a volume's new version. The names beside it come and go in other steps.
_VOLUME = "..data"
_NAMELESS = ("/dev/fd/", "/dev/std", "/proc/")  # Links there may lead to a pipe, which has no path.


class Snapshot:
    """A snapshot reads each link and file once. A link that moves still leads to the old version."""

    def __init__(self) -> None:
        self._targets: dict[str, str | None] = {}  # None means that it is no link.
        self._resolved: dict[str, str] = {}
        self._texts: dict[Path, str] = {}
        self._listings: dict[tuple[Path, Callable[[str], bool]], list[str]] = {}
        self._asked: dict[Path, int] = {}  # This has each file's limit, by the caller's name for it.
        self._checked = 0  # This many files and folders are known to belong together.
        self._torn = False

    def text(self, path: Path, limit: int) -> str:
        self._asked[path] = limit
        real = self.resolve(path)
        if real not in self._texts or len(self._texts[real]) > limit:
            self._texts[real] = read_text(path, limit, resolved=real)
        return self._texts[real]

    def names(self, folder: Path, wanted: Callable[[str], bool]) -> list[str]:
        """List some of what a folder holds, in order."""
        if (folder, wanted) not in self._listings:
            self._listings[folder, wanted] = self._list(folder, wanted)
            # The old version is removed after its link has moved, and may have been half gone.
            self._torn |= self._contents(folder) != folder.absolute() and self.moved()
        return self._listings[folder, wanted]

    def is_folder(self, path: Path) -> bool:
        return any(path == folder for folder, _ in self._listings) or os.path.isdir(self.resolve(path))

    def resolve(self, path: Path) -> Path:
        """Return the absolute path, with each link as it was when first met."""
        whole = path.absolute()
        try:
            return whole if str(whole).startswith(_NAMELESS) else Path(self._follow(str(whole)))
        except RecursionError:  # The links form a circle, as the system says when the file is opened.
            return whole

    def moved(self) -> bool:
        return any(_target(link) != target for link, target in self._targets.items() if target)

    def intact(self) -> bool:
        """Tell whether all that was read belongs together. One file does, and no pipe is read twice."""
        count = len(self._texts) + len(self._listings)
        if not self._torn and count > max(1, self._checked):
            try:
                self._torn = any(self._list(*each) != names for each, names in self._listings.items()) or any(
                    read_text(path, 4 * len(text) + 4) != text
                    for path, text in self._texts.items()
                    if not path.is_fifo()
                )
            except (InputError, OSError):
                self._torn = True
            self._checked = count
        return not self._torn

    def renewed(self) -> Snapshot:
        """Read the same files again. In one go, with no parsing, they fit between two updates."""
        fresh = Snapshot()
        fresh._texts = {path: text for path, text in self._texts.items() if path.is_fifo()}
        for listing in self._listings:
            with suppress(InputError):
                fresh.names(*listing)
        for path, limit in self._asked.items():
            with suppress(InputError):
                fresh.text(path, limit)
        fresh.intact()
        return fresh

    def _list(self, folder: Path, wanted: Callable[[str], bool]) -> list[str]:
        real, contents = self.resolve(folder), self._contents(folder)
        with reading(folder):
            names = set(os.listdir(contents))
            if contents != real:  # Other files may be mounted into a volume.
                names |= {name for name in os.listdir(real) if not (real / name).is_symlink()}
        return sorted(filter(wanted, names))

    def _contents(self, folder: Path) -> Path:
        real = self.resolve(folder)
        return self.resolve(real / _VOLUME) if self._link(str(real / _VOLUME)) else real

    def _follow(self, path: str) -> str:
        if path not in self._resolved:
            parent, name = os.path.split(path)
            self._resolved[path] = path if parent == path else self._step(self._follow(parent), name)
        return self._resolved[path]

    def _step(self, folder: str, name: str) -> str:
        path = os.path.normpath(os.path.join(folder, name))
        target = self._link(path)
        if target is None and self._link(os.path.join(folder, _VOLUME)) and not os.path.lexists(path):
            target = os.path.join(_VOLUME, name)
        return path if target is None else self._follow(os.path.join(folder, target))

    def _link(self, path: str) -> str | None:
        if path not in self._targets:
            self._targets[path] = _target(path)
        return self._targets[path]


def consistently(read: Callable[[Snapshot], T]) -> T:
    """Return what `read` makes of one version of the files. It runs again if they changed under it."""
    snapshot = Snapshot()
    for _ in range(_ATTEMPTS):
        try:
            result = read(snapshot)
        except InputError:
            if snapshot.intact() and not snapshot.moved():
                raise
        else:
            if snapshot.intact():
                return result
        snapshot = snapshot.renewed()
    raise bad_input("the files kept changing while they were read", "try again when the update is over")


def _target(link: str) -> str | None:
    try:
        return os.readlink(link)
    except (OSError, ValueError):
        return None
