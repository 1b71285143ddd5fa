"""The processes of one program share their policy, so that a bad edit cannot stop new workers."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..audit.events import WARNING, report
from ..engine.errors import InputError
from ..engine.plain import digest
from ..engine.policy import Policy, ruleset_of
from ..engine.release import VERSION
from ..engine.request import ContextValues, read_context
from ..language.cached import Loaded, Note, load_ruleset, restore_ruleset
from ..language.sources import unchanged
from ..storage.cache import NOTES, cache_root
from ..storage.environment import host_name
from ..storage.files import write_atomically
from .policies import LivePolicy


class SharedPolicy(LivePolicy):
    """This live policy saves each version that loads, for the other processes of its service.

    The saved copy also spares them the parser, whose libraries the program may have in other versions.

    Args:
        sources: As for `load_policy`.
        service: The program's name, which keeps its copy apart from those of other programs.
        context: What the program passes to each decision. A policy that refuses it does not load.
        loaded: The version to start from, if the caller has loaded one.
        inherited: Whether an earlier process has found the policy sound. This one may then start from the
            saved copy, with `error` set, if the files no longer load.
    """

    def __init__(
        self,
        sources: Sequence[str],
        service: str,
        context: ContextValues,
        *,
        loaded: Policy | None = None,
        inherited: bool = False,
    ) -> None:
        self._file = None if list(sources) == ["builtin:default"] else _file_for(service, sources)
        self._context, self._loaded, self._inherited = context, loaded, inherited
        self._origin: Note = {}  # This is the note of `current`, less its ruleset.
        super().__init__(*sources)

    def _load_first(self) -> tuple[Policy, str | None]:
        if self._loaded is not None:
            read_context(self._context, ruleset_of(self._loaded).context)
            return self._loaded, None
        try:
            return self._load(from_copy=self._inherited)
        except InputError as error:
            if not self._inherited or (note := self._saved()) is None:
                raise
            try:
                policy, signer = self._accept(restore_ruleset(self._sources, self._trust, note))
            except InputError:
                raise error from None
            self.error = error
            why = error.summary
            message = f"the policy no longer loads, so the last one that did stays in force: {why}"
            report("reload_failed", WARNING, error=why, policy_digest=policy.digest, message=message)
            return policy, signer

    def _load(self, *, from_copy: bool = True) -> tuple[Policy, str | None]:
        """While the files are as they were, `current` stays the same object, and asking costs little."""
        if "files" in self._origin and unchanged(self._origin["files"], self._origin["folders"]):
            return self.current, None
        saved = self._saved()
        loaded = load_ruleset(self._sources, self._trust, saved if from_copy else None)
        if loaded.note == self._origin:  # It is the same bundle, and is still trusted.
            return self.current, loaded.signer
        policy, signer = self._accept(loaded)
        if self._file is not None and loaded.note != saved:
            with suppress(OSError):
                write_atomically(self._file, json.dumps(loaded.note).encode(), mode=0o600)
        self._origin = {key: value for key, value in loaded.note.items() if key != "ruleset"}
        return policy, signer

    def _accept(self, loaded: Loaded) -> tuple[Policy, str | None]:
        read_context(self._context, loaded.ruleset.context)
        return super()._accept(loaded)

    def _saved(self) -> Note | None:
        with suppress(OSError, ValueError):
            # A policy can load plugins, so a file that another user has put there is not to be trusted.
            if self._file is not None and (sys.platform == "win32" or self._file.lstat().st_uid == _user()):
                return dict(json.loads(self._file.read_bytes()))
        return None


def private_name(*key: object) -> str:
    """Return part of a file name that no other host or user derives from this key."""
    return digest([host_name(), _user(), key])[:32]


def temporary_folder() -> Path | None:
    """Return the folder for temporary files, if there is one, and leave the program free to set another."""
    import tempfile

    chosen = tempfile.tempdir
    try:
        return Path(tempfile.gettempdir())
    except OSError:
        return None
    finally:
        tempfile.tempdir = chosen


def _file_for(service: str, sources: Sequence[str]) -> Path | None:
    """No process is left to delete the file, so each start of a service uses the same one."""
    name = f"ortpolicy-{private_name(VERSION, service, sources)}.json"
    if root := cache_root():
        with suppress(OSError):
            (root / NOTES).mkdir(parents=True, exist_ok=True)
            if os.access(root / NOTES, os.W_OK):
                return root / NOTES / name
    return (folder := temporary_folder()) and folder / name


def _user() -> int | None:
    if sys.platform == "win32":
        return None
    else:  # noqa: RET505 (mypy follows platforms only through `else`)
        return os.geteuid()
