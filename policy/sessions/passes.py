"""That a plan passed its probe or its guard is remembered for as long as nothing shows otherwise."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partialmethod
from typing import Any

from ..engine.plain import digest
from ..ort.private import Wrapper
from ..storage.cache import NOTES, cache_root, recall, remember
from ..storage.locks import FileLock, is_locked


class Passes:
    """Keeps what one plan has passed, under all that `key` says of the model, host and versions."""

    def __init__(self, *key: Any) -> None:
        self._key = ("passes", digest(key))
        root = cache_root()
        self._marks = root and root / NOTES
        self._prefix = f"at-risk-{self._key[1][:32]}-"

    def recall(self, check: str) -> Any:
        """Return what was remembered of a check, unless the plan has since failed or killed its process."""
        with suppress(OSError):
            for mark in self._marks.glob(f"{self._prefix}*") if self._marks else ():
                if not is_locked(mark) and mark.exists():
                    self.forget()
                    mark.unlink()
        return (recall(*self._key) or {}).get(check)

    def remember(self, check: str, value: Any) -> None:
        remember({**(recall(*self._key) or {}), check: value}, *self._key)

    def forget(self) -> None:
        remember(None, *self._key)

    @contextmanager
    def at_risk(self) -> Iterator[None]:
        """Keep a mark during the block, which a process that dies in it leaves behind."""
        mark = self._marks and FileLock(self._marks / f"{self._prefix}{os.urandom(6).hex()}")
        with suppress(OSError):  # Where nothing can be written, no pass was remembered.
            if mark:
                mark.acquire(seconds=1)
        try:
            yield
        finally:
            if mark:
                mark.release(remove=True)


class FirstRunAtRisk(Wrapper):
    """Has the next start probe again if this session's first run kills the process."""

    def __init__(self, inner: Any, passes: Passes) -> None:
        super().__init__(inner)
        self._passes, self._has_run = passes, False

    def _run(self, method: str, *arguments: Any) -> Any:
        if self._has_run:
            return getattr(self.inner, method)(*arguments)
        self._has_run = True
        with self._passes.at_risk():
            return getattr(self.inner, method)(*arguments)

    run = partialmethod(_run, "run")
    run_with_ort_values = partialmethod(_run, "run_with_ort_values")
    run_with_iobinding = partialmethod(_run, "run_with_iobinding")
    run_with_ortvaluevector = partialmethod(_run, "run_with_ortvaluevector")
