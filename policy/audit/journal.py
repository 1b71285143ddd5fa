"""Telling the audit folder, and the host's own logging, what one `apply` does."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ..engine.decision import Decision
from ..engine.errors import Error
from ..engine.plan import Plan
from ..runtime.outcomes import Applied, Attempt


class Journal:
    def __init__(self, decision: Decision, folder: Path | None, *, best_effort: bool = False) -> None:
        pass

    def decided(self) -> None:
        pass

    def attempting(self, plan: Plan) -> None:
        pass

    def applied(self, applied: Applied) -> None:
        pass

    def failed(self, attempts: Sequence[Attempt], error: Error) -> None:
        pass
