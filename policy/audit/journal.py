"""A journal tells the audit folder, and the program's own logging, what one `apply` does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ..engine.errors import Error
from ..engine.lazy import lazy
from ..engine.model import InMemory
from ..engine.plan import Plan, PlanFile
from ..engine.policy import Decision
from ..sessions.outcomes import Attempt, RunFailure, setback_of, warnings_about
from ..sessions.usage import Meter
from ..storage.environment import SUMMARY_VARIABLE, variable
from ..storage.files import expand_home
from .events import ERROR, INFO, WARNING, AuditError, listener, report

if TYPE_CHECKING:
    from .describing import Describer
    from .records import Event, EventName


class Journal:
    """A journal listens to one `Mover`. With no folder and no logging, it works out and imports nothing.

    With `live`, the folder shows that this process is alive before its first attempt.
    """

    def __init__(
        self, decision: Decision, folder: Path | None, *, best_effort: bool = False, live: bool = False
    ) -> None:
        self._decision, self._best_effort, self._live = decision, best_effort, live
        self._folder = folder and expand_home(str(folder), "audit").absolute()
        self._unwritable = False  # One start or move waits for a stuck folder once, not for each record.

    def decided(self, *, only: bool = False) -> None:
        self._tell(INFO, lambda: self._describe.decision(only=only))

    def attempting(self, plan: Plan, earlier: Sequence[Attempt] = ()) -> None:
        self._tell(INFO, lambda: self._describe.attempt(plan, earlier))

    def meter(self, attempt: Attempt, file: PlanFile) -> Meter:
        """Return what counts the calls of one of a plan's files, for the audit folder and for a summary."""
        path, summary = None if isinstance(file.path, InMemory) else file.path, variable(SUMMARY_VARIABLE)
        if not (self._folder or summary):
            return Meter(path)
        from .usage import published_meter

        event = self._describe.usage(attempt)
        return published_meter(self._decision, event, path, self._folder, Path(summary) if summary else None)

    def applied(self, attempts: Sequence[Attempt]) -> None:
        self._in_use("applied", "fell back to" if attempts[:-1] else "runs on", attempts)

    def following(self, decision: Decision) -> Journal:
        """Return the journal of the same sessions under a reloaded policy."""
        return Journal(decision, self._folder, best_effort=self._best_effort)

    def followed(self, attempts: Sequence[Attempt]) -> None:
        self._in_use("moved", "moved to", attempts)

    def unchecked(self, attempt: Attempt) -> None:
        self._mention(INFO, lambda: self._describe.unchecked(attempt))

    def failed(self, attempts: Sequence[Attempt], error: Error) -> None:
        self._tell(ERROR, lambda: self._describe.failed(attempts, error))

    def moving(self) -> None:
        self._unwritable = False

    def moved(self, attempts: Sequence[Attempt], left: Attempt, failure: RunFailure) -> None:
        line = self._line("moved to", attempts[-1].plan, [setback_of(left)])
        self._tell(WARNING, lambda: self._describe.moved(attempts, left, failure), line)

    def stuck(self, attempts: Sequence[Attempt], left: Attempt, failure: RunFailure) -> None:
        """Record that a run failed, and that its session cannot move."""
        self._mention(ERROR, lambda: self._describe.stuck(attempts, left, failure))

    @lazy
    def _describe(self) -> Describer:
        from .describing import Describer

        return Describer(self._decision)

    def _in_use(self, name: EventName, verb: str, attempts: Sequence[Attempt]) -> None:
        line = self._line(verb, attempts[-1].plan, warnings_about(self._decision, attempts))
        self._tell(WARNING if line else INFO, lambda: self._describe.in_use(name, attempts), line)

    def _line(self, verb: str, plan: Plan, causes: Sequence[str]) -> str | None:
        if not causes:
            return None
        return f"{self._decision.model.name} {verb} {plan}. Cause: {'; '.join(causes)}"

    def _mention(self, level: int, describe: Callable[[], Event]) -> None:
        """Tell of what starts and moves nothing. A record that fails is reported, and the call goes on."""
        with suppress(AuditError):
            self._tell(level, describe)

    def _tell(self, level: int, describe: Callable[[], Event], line: str | None = None) -> None:
        """`line` is for a program that has set up no logging. An error needs none, since it is raised."""
        listen, folder = listener(level, line), None if self._unwritable else self._folder
        if folder is None and listen is None:
            return
        from .describing import fields

        event = describe()
        if folder is not None:
            event = self._record(folder, event)
        if listen is not None:
            listen(fields(event))

    def _record(self, folder: Path, event: Event) -> Event:
        """Return the event with the names of its stored inputs."""
        from .writer import record

        try:
            event = record(folder, event, self._decision)
            if self._live and event.event == "decision":
                from .usage import announce

                announce(folder, event)
        except AuditError as error:
            self._unwritable = True
            level = WARNING if self._best_effort else ERROR
            message = f"the audit record is not in `{folder}`: {error.reason}"
            report(
                "audit_failed", level, folder=str(folder), error=error.reason, run=event.run, message=message
            )
            if not self._best_effort:
                raise
        return event
