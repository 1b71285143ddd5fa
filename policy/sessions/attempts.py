"""Trying a decision's plans in turn."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from ..building.plans import Built, build
from ..engine.candidates import Candidate
from ..engine.catalog import CPU_EP
from ..engine.kinds import fold
from ..engine.model import InMemory, ModelFile
from ..engine.plan import Plan, PlanFile
from ..engine.policy import Decision, evaluation_of, ruleset_of
from ..models.integrity import verify
from ..ort.library import brief
from ..ort.recorder import PLAIN, Setup
from ..ort.session import LeftOutError, PlanError
from .outcomes import ApplyError, Attempt

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

    from .passes import Pass

MAX_ATTEMPTS = 8  # plans that are skipped do not count
_LEAST_ROOM = 2**26  # bytes


class Success(NamedTuple):
    """A plan that gave sessions. Its attempt is the last of `Attempts.made`."""

    candidate: Candidate
    plan: Plan
    sessions: Mapping[str, InferenceSession]


class Attempts:
    """The plans of one `apply`, which a guard goes on with. `made` is the record so far."""

    def __init__(
        self, decision: Decision, setup: Setup = PLAIN, *, fallback: bool = True, check_hashes: bool = False
    ) -> None:
        self.decision, self.setup, self._check_hashes = decision, setup, check_hashes
        self.made: list[Attempt] = []
        self._ranked = evaluation_of(decision).ranked
        self._waiting = deque(self._ranked if fallback else self._ranked[:1])
        self._digests: dict[str, str] = {}  # of the variants that were held to their checksums
        self._pass: Pass | None = None  # of the plan that was built last

    def next(self, before: Callable[[Plan], None]) -> Success:
        """Raises ApplyError if no plan is left.

        `before` hears of each plan just before it is built. If it raises, that plan stays the next.
        """
        causes: dict[bool, BaseException | None] = {}  # the CPU EP's is what plain ONNX Runtime would raise
        while self._waiting and self._tries_left():
            candidate = self._waiting[0]
            plan = self._plan(candidate)
            if self._gives_way_to_cpu(plan):
                pass
            elif why := why_unusable(self.decision, plan):
                self.made.append(Attempt(plan, "skipped", why))
            else:
                if self._check_hashes or plan.cache_dir or plan.probe:
                    self.verified(candidate)
                before(plan)
                try:
                    return self._attempt(self._waiting.popleft(), plan)
                except PlanError as error:
                    causes[plan.ep == CPU_EP] = error.__cause__
                    continue
            self._waiting.popleft()
        raise ApplyError(self.decision, self.made) from causes.get(True, causes.get(False))

    def degraded(self, success: Success) -> bool:
        return success.candidate is not self._ranked[0]

    def verified(self, candidate: Candidate) -> str:
        """The digest of its files, once they are held to their checksums. Raises InputError."""
        name = candidate.variant.name
        if name not in self._digests:
            self._digests[name] = verify(candidate.variant)
        return self._digests[name]

    def distrust_last(self) -> None:
        """The plan that was built last has failed, so its next start is probed again."""
        if self._pass is not None:
            self._pass.forget()

    def resume(self) -> None:
        """Before a move, which may come long after the files were checked."""
        self._digests.clear()

    def _plan(self, candidate: Candidate) -> Plan:
        if candidate is self._ranked[0] and self.decision.plan is not None:
            return self.decision.plan
        return evaluation_of(self.decision).planner(candidate).plan

    def _tried(self) -> list[Plan]:
        return [attempt.plan for attempt in self.made if attempt.outcome != "skipped"]

    def _tries_left(self) -> int:
        return MAX_ATTEMPTS - len(self._tried())

    def _gives_way_to_cpu(self, plan: Plan) -> bool:
        """The last attempt is kept for the CPU EP, the likeliest to work."""
        if self._tries_left() > 1 or any(each.ep == CPU_EP for each in (plan, *self._tried())):
            return False
        on_cpu = (each for each in self._waiting if each.target.entry.ep == CPU_EP)
        return any(not why_unusable(self.decision, self._plan(each)) for each in on_cpu)

    def _attempt(self, candidate: Candidate, plan: Plan) -> Success:
        started, self._pass = time.perf_counter(), None

        def record(attempt: Attempt) -> None:
            self.made.append(replace(attempt, seconds=round(time.perf_counter() - started, 3)))

        try:
            plan, (sessions, seen, notes) = self._with_or_without_cache(candidate, plan)
        except PlanError as error:
            self.distrust_last()
            record(
                Attempt(
                    plan, "failed", _with_cause(plan, error), error.observed.providers, error.observed.nodes
                )
            )
            raise
        # A compiled model is a few EPContext nodes, so a share of them means nothing.
        warnings = () if candidate.variant.compiled else seen.warnings
        record(Attempt(plan, "applied", None, seen.providers, seen.nodes, notes=notes, warnings=warnings))
        return Success(candidate, plan, sessions)

    def _with_or_without_cache(self, candidate: Candidate, plan: Plan) -> tuple[Plan, Built]:
        """A read-only or full cache costs speed, never the session."""
        if plan.cache_dir is not None and self.setup.digest is None:
            why = "since what `configure` sets cannot be part of its key"
        else:
            try:
                return plan, self._build(candidate, in_its_folders(self.decision, plan, self.setup))
            except OSError as error:
                why = f"which takes no writes: {brief(error)}"
            except PlanError as error:
                if plan.cache_dir is None or _has_room(plan.cache_dir, candidate.variant.size or 0):
                    raise
                why = f"which takes no writes: {error}"
        plan = evaluation_of(self.decision).planner(candidate, cache=False).plan
        built = self._build(candidate, plan)
        return plan, built._replace(notes=(f"built without the cache, {why}", *built.notes))

    def _build(self, candidate: Candidate, plan: Plan) -> Built:
        notes: tuple[str, ...]
        if plan.probe is None:
            return build(plan, self.setup)
        if self.setup.digest is None:
            notes = ("not probed, since what `configure` sets cannot be sent to another process",)
            built = build(plan, self.setup)
            return built._replace(notes=notes + built.notes)
        self._pass = self._pass_of(candidate, plan)
        if note := self._pass.recall():
            notes = (f"{note}, on an earlier start",)
        else:
            from .probe import probe

            note, *done = probe(plan, candidate.variant, candidate.target.device.type, self.setup)
            self._pass.remember(note)
            notes = (note, *done)
        with self._pass.at_stake():
            built = build(plan, self.setup)
        return built._replace(notes=notes + built.notes)

    def _pass_of(self, candidate: Candidate, plan: Plan) -> Pass:
        from ..models.onnx_files import sha256_of
        from .passes import Pass

        host, entry, device = self.decision.inventory.host, candidate.target.entry, candidate.target.device
        versions = [
            host.name,
            host.ort_version,
            host.libraries,
            entry.version,
            device.product_id,
            device.driver,
        ]
        samples = list(map(sha256_of, candidate.variant.samples))
        return Pass(plan.id, versions, self.verified(candidate), samples, self.setup.digest)


def why_unusable(decision: Decision, plan: Plan) -> str | None:
    """Why this process cannot use a plan, if that shows without trying it."""
    assert decision.plan is not None
    if unset := [f"{name}={value}" for name, value in plan.env.items() if os.environ.get(name) != value]:
        how = "start the program with `ortpolicy exec` or `ortpolicy run`"
        return f"its `env` is not in force ({', '.join(unset)}); {how}"
    if roles(plan.files) != roles(decision.plan.files):
        return "its variant has other roles than the winner's"
    if absent := absent_files(plan):
        return f"there is no file `{absent[0]}`"
    return None


def roles(files: Iterable[PlanFile | ModelFile]) -> set[str]:
    return {fold(file.role or "") for file in files}


def absent_files(plan: Plan) -> list[str]:
    paths = (file.path for file in plan.files if not isinstance(file.path, InMemory))
    return [path for path in paths if not os.path.isfile(path)]  # noqa: PTH113 (it never raises)


def in_its_folders(decision: Decision, plan: Plan, setup: Setup = PLAIN) -> Plan:
    """The plan as this process must use it, with its cache folders made. Raises OSError."""
    if not plan.folders:
        return plan
    from ..building.subfolders import for_surroundings
    from ..storage.cache_dirs import prepare

    plan = for_surroundings(plan, ruleset_of(decision.policy).catalog, setup.digest or "")
    label = {"model": decision.model.name, "variant": plan.variant, "ep": plan.ep, "device": plan.device}
    prepare(plan.folders, label)
    return plan


def _has_room(cache_dir: str, model_size: int) -> bool:
    """An EP that ran out of space has often removed its half-written file, so a trial write is not enough."""
    import shutil

    from ..storage.cache_dirs import takes_writes

    return takes_writes(cache_dir) and shutil.disk_usage(cache_dir).free > max(2 * model_size, _LEAST_ROOM)


def _with_cause(plan: Plan, error: PlanError) -> str:
    if not isinstance(error, LeftOutError):
        return str(error)
    from ..trials.causes import why_left_out

    return ": ".join(filter(None, [str(error), why_left_out(plan)]))
