"""Find rule files and the keys that may sign them, and record all that one load has read."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from ..engine import limits
from ..engine.errors import InputError, bad_input, suggest
from ..engine.rules import BUILTIN
from ..storage.files import expand_home
from ..storage.snapshots import Snapshot

TRUST = "ORTPOLICY_TRUST"
TEST_SUFFIXES = (".test.yaml", ".test.yml")


def packaged(folder: str) -> Path:
    """Return the `rules` or `schemas` folder. An editable install keeps them outside the package."""
    spec = find_spec(f"ortpolicy.{folder}")
    assert spec is not None
    assert spec.origin is not None
    return Path(spec.origin).parent


def trust_file() -> Path | None:
    """Return the file of trusted keys. An empty name is refused, so that no slip turns checking off."""
    if (name := os.environ.get(TRUST)) is None:
        return None
    if not name.strip():
        raise bad_input(f"`{TRUST}` is set, but empty", "name a file of public keys, or unset it")
    return expand_home(name.strip(), TRUST).absolute()


def builtin_path(name: str) -> Path:
    known = {BUILTIN + path.stem: path for path in sorted(packaged("rules").glob("*.yaml"))}
    if name not in known:
        raise bad_input(f"there is no built-in policy `{name}`", suggest(name, known))
    return known[name]


def beside(file: Path, name: str) -> Path:
    """Return a path that a file names. Either slash works, so one policy serves Windows and Linux."""
    return file.parent / name.strip().replace("\\", "/")


def anchored(sources: Iterable[str]) -> list[str]:
    """Return the same sources from any working directory. A link stays one, as a roll-out may move it."""
    return [each if each.startswith(BUILTIN) or not each else str(Path(each).absolute()) for each in sources]


def rule_files(folder: Path, snapshot: Snapshot | None = None) -> list[str]:
    """Return the names of a folder's rule files, in order."""
    return (snapshot or Snapshot()).names(folder, _is_rule_file)


def _is_rule_file(name: str) -> bool:
    """Hidden files are editors' and archivers' leavings."""
    lower = name.lower()
    return lower.endswith((".yaml", ".yml")) and not lower.endswith(TEST_SUFFIXES) and name[0] != "."


class FilesRead:
    """Record the files and folders that a policy came from, so that a cache can tell of a change."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.files: dict[str, str] = {}
        self.folders: dict[str, list[str]] = {}

    def text(self, path: Path, limit: int) -> str:
        text = self.snapshot.text(path, limit)
        if (name := str(path.absolute())) not in self.files:
            self.files[name] = _fingerprint(text)
        return text

    def folder(self, path: Path) -> list[Path]:
        names = self.folders[str(path.absolute())] = rule_files(path, self.snapshot)
        return [path / name for name in names]


def unchanged(files: dict[str, str], folders: dict[str, list[str]]) -> bool:
    """Compare by content, since a deployment tool may put an edited file back with its old size and time."""
    snapshot = Snapshot()
    try:
        return all(rule_files(Path(path), snapshot) == names for path, names in folders.items()) and all(
            os.path.isfile(path)  # noqa: PTH113 (A pipe, as in `<(git show ...)`, can be read only once.)
            and _fingerprint(snapshot.text(Path(path), limits.TABLE_BYTES)) == fingerprint
            for path, fingerprint in files.items()
        )
    except InputError:
        return False


def _fingerprint(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
