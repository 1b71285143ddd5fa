"""A session loads the content that was decided on, never whatever else has come to lie at its path."""

from __future__ import annotations

import hashlib
import os
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from ..engine.errors import InputError, bad_input
from ..engine.lazy import lazy
from ..engine.model import InMemory, Variant
from ..engine.plan import Plan, PlanFile
from ..models.integrity import open_files, verify
from ..ort.session import PlanError
from ..storage.changes import FileState, state_if_any
from ..storage.files import Descriptor

T = TypeVar("T")


class Content:
    """Stands for the files of one variant, as the decision saw them.

    From their first use until `close` they stay open, so their content outlives a deployment.
    """

    def __init__(self, variant: Variant) -> None:
        self.variant = variant
        self._verified: list[FileState | None] | None = None
        self._descriptors: dict[str, Descriptor] = {}
        weakref.finalize(self, _close, self._descriptors).atexit = False

    def verify(self) -> list[FileState | None]:
        """Hold the files to their checksums, and return the states that they had. Raises InputError."""
        self._open()
        if (states := self._states()) != self._verified:
            verify(self.variant)
            self._verified = states
        return states

    def close(self) -> None:
        _close(self._descriptors)

    def load(self, plan: Plan, build: Callable[[Plan], T]) -> T:
        """Call `build` with a plan whose files hold this content throughout, or raise InputError."""
        try:
            states = self.verify()
        except InputError as error:
            return build(self._from_open_files(plan, error))
        try:
            built = build(plan)
        except PlanError:
            if states == self._states():
                raise
        else:
            if states == self._states():
                return built
        changed = bad_input(f"`{plan.files[0].path}` changed while it was being loaded", "load it again")
        return build(self._from_open_files(plan, changed))

    @lazy
    def _paths(self) -> set[str]:
        paths = [file.path for file in self.variant.files]
        with suppress(InputError):  # `verify` says what is wrong.
            paths += [path for file in open_files(self.variant) for path in file.states]
        return {path for path in paths if not isinstance(path, InMemory)}

    def _open(self) -> None:
        """On Windows this would stop a deployment, and ONNX Runtime finds external weights only by path."""
        if sys.platform != "win32" and {file.path for file in self.variant.files} >= self._paths:
            for path in self._paths - self._descriptors.keys():
                with suppress(OSError):
                    self._descriptors[path] = Descriptor(path, os.O_RDONLY | os.O_NONBLOCK)

    def _states(self) -> list[FileState | None]:
        return list(map(state_if_any, self._paths))

    def _from_open_files(self, plan: Plan, why_needed: InputError) -> Plan:
        def kept(file: PlanFile) -> PlanFile:
            if (descriptor := self._descriptors.get(file.path)) is not None:
                content = _read(descriptor)
                if hashlib.sha256(content).hexdigest() == file.sha256:
                    return replace(file, path=InMemory(content))
            raise why_needed

        return replace(plan, files=tuple(map(kept, plan.files)))


def why_gone(error: InputError) -> str:
    return f"the model that was decided on is gone: {error.diagnostics[0].message}"


def _close(descriptors: dict[str, Descriptor]) -> None:
    while descriptors:
        descriptors.popitem()[1].close()


def _read(descriptor: Descriptor) -> bytes:
    """Read a whole file without moving its position, which threads and forked workers share."""
    if sys.platform != "win32" and descriptor.is_open:
        with suppress(OSError):
            return os.pread(descriptor.number, descriptor.status.st_size, 0)
    return b""
