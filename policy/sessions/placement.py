"""A placement is a plan in use. This is how one is built, and the states that it then passes through."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from ..building.plans import Built, build
from ..engine.candidates import Candidate
from ..engine.lazy import lazy
from ..engine.model import Variant
from ..engine.plan import GuardSettings, Plan
from ..engine.policy import Decision, evaluation_of, ruleset_of
from ..ort.library import brief
from ..ort.options import without_config
from ..ort.recorder import PLAIN, Setup
from ..ort.session import LeftOutError, Observation, PlanError
from .content import Content
from .outcomes import Attempt, RunFailure, as_unchecked

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

    from .passes import Passes

Sessions = Mapping[str, "InferenceSession"]  # There is one for each role.

_LEAST_FREE_BYTES = 2**26


class State(Enum):
    """A guard lets out only the answers of a serving plan. It asks the next plan in place of any other."""

    SERVING = auto()
    CONDEMNED = auto()  # It has failed. It serves again only if it merely raised, and no other plan is left.
    RETIRED = auto()  # A new policy has replaced it.


class Placement:
    """Stands for one candidate's plan, from its build until its sessions have moved on.

    Attributes:
        guard: The plan's own guard, or the one that it took over from the plan before it.
        content: Gives the plan's files as they were decided on.
        source: Gives the reference's. For a compiled variant of a program's file, that is the file itself.
        attempt: What has come of it so far.
        state: Only its `Mover` changes this.
        failure: Why it is condemned.
        trusted: Whether its passes may be remembered.
        ep_failed: Whether a run has failed in the way that makes ONNX Runtime try again.
        recorded: For each failure that left it stuck and has a record, whether that was a wrong answer.
    """

    def __init__(
        self,
        decision: Decision,
        candidate: Candidate,
        plan: Plan,
        guard: GuardSettings | None,
        content_of: Callable[[Variant], Content],
        setup: Setup,
    ) -> None:
        self.candidate, self.guard, self.setup = candidate, guard, setup
        self.content = self.source = content_of(candidate.variant)
        if candidate.variant.compiled and decision.model.supplied:
            self.source = content_of(decision.model.variants[0])
        self.attempt = Attempt(plan, "skipped")
        self.state = State.SERVING
        self.failure: RunFailure | None = None
        self.trusted, self.ep_failed = True, False
        self.recorded: set[bool] = set()
        self._decision = decision

    @property
    def plan(self) -> Plan:
        return self.attempt.plan

    @property
    def source_plan(self) -> Plan:
        """This is the plan with the files that its reference loads."""
        plan, source = self.plan, self.source.variant
        if self.source is self.content:
            return plan
        (file,), (own,) = plan.files, source.files
        config = {**without_config(plan, *self.candidate.variant.config).config, **source.config}
        return replace(plan, files=(replace(file, path=own.path, sha256=own.sha256),), config=config)

    @property
    def integer_bits(self) -> int | None:
        """Return how many bits of an integer the plan's EPs keep, or None if they keep all."""
        eps = (ruleset_of(self._decision.policy).catalog.find(each.name) for each in self.plan.providers)
        return min((ep.integer_bits for ep in eps if ep and ep.integer_bits), default=None)

    @lazy
    def passes(self) -> Passes:
        """Return what the plan has passed, with these files, samples and versions, on this host."""
        from ..models.onnx_files import sha256_of
        from .passes import Passes

        host, target = self._decision.inventory.host, self.candidate.target
        entry, device = target.entry, target.device
        versions = host.ort_version, host.libraries, entry.version, device.product_id, device.driver
        samples = list(map(sha256_of, self.candidate.variant.samples)) if self.plan.probe else []
        # What `configure` sets may be beyond a digest, and then no pass holds for another start.
        configured = os.urandom(8).hex() if self.setup.digest is None else self.setup.digest
        return Passes(self.plan.id, host.name, versions, samples, configured)

    def build(self, before: Callable[[Plan], None], *, check_hashes: bool) -> Sessions:
        """Probe and build the plan, telling `before` just before. Either way, `attempt` has the outcome.

        Raises:
            PlanError: The plan failed.
            InputError: Its files are not those that were decided on, or a sample does not fit.
        """
        plan, variant, started = self.plan, self.candidate.variant, time.perf_counter()

        def announce_and_build(loadable: Plan) -> Built:
            before(plan)
            return self._with_or_without_cache(loadable)

        def note(seen: Observation, **outcome: Any) -> None:
            outcome |= {"providers": seen.providers, "nodes": seen.nodes, "cpu_operators": seen.cpu_operators}
            self.attempt = replace(self.attempt, seconds=round(time.perf_counter() - started, 3), **outcome)

        checked = check_hashes or plan.cache_dir or plan.probe or self.guard
        try:
            sessions, seen, notes = (
                self.content.load(plan, announce_and_build) if checked else announce_and_build(plan)
            )
        except PlanError as error:
            self.distrust()
            note(error.observed, outcome="failed", error=_with_cause(plan, error))
            raise
        # A compiled model is a few EPContext nodes, so a share of them means nothing.
        note(seen, outcome="applied", notes=notes, warnings=() if variant.compiled else seen.warnings)
        if self.guard is not None:
            from ..trials.reference import why_no_reference, why_no_room

            if why := why_no_reference(plan, self.source.variant) or why_no_room(self.source.variant):
                self.attempt = as_unchecked(self.attempt, why)
        return sessions

    def distrust(self) -> None:
        """Have the next start probe and compare again."""
        if self.trusted and (self.guard or self.plan.probe):
            self.trusted = False
            self.passes.forget()

    def _with_or_without_cache(self, plan: Plan) -> Built:
        """A read-only or full cache costs speed, never the session."""
        if plan.cache_dir is not None and self.setup.digest is None:
            why = "since what `configure` sets cannot be part of its key"
        else:
            try:
                return self._probe_and_build(in_its_folders(self._decision, plan, self.setup))
            except OSError as error:
                why = f"which takes no writes: {brief(error)}"
            except PlanError as error:
                if plan.cache_dir is None or _has_room(plan.cache_dir, self.candidate.variant.size or 0):
                    raise
                why = f"which takes no writes: {error}"
        uncached = evaluation_of(self._decision).planner(self.candidate, cache=False).plan
        built = self._probe_and_build(replace(uncached, files=plan.files))
        self.attempt = replace(self.attempt, plan=uncached)
        return built._replace(notes=(f"built without the cache, {why}", *built.notes))

    def _probe_and_build(self, plan: Plan) -> Built:
        if plan.probe is None:
            return build(plan, self.setup)
        if self.setup.digest is None:
            notes = ["not probed, since what `configure` sets cannot be sent to another process"]
        elif note := self.passes.recall("probe"):
            notes = [f"{note}, on an earlier start"]
        else:
            from .probe import probe

            notes = list(probe(plan, self.candidate.variant, self.candidate.target.device.type, self.setup))
            self.passes.remember("probe", notes[0])
        with self.passes.at_risk():
            built = build(plan, self.setup)
        return built._replace(notes=(*notes, *built.notes))


def in_its_folders(decision: Decision, plan: Plan, setup: Setup = PLAIN) -> Plan:
    """Return the plan as this process must use it, with its cache folders made. Raises OSError."""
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

    needed = max(2 * model_size, _LEAST_FREE_BYTES)
    return takes_writes(cache_dir) and shutil.disk_usage(cache_dir).free > needed


def _with_cause(plan: Plan, error: PlanError) -> str:
    if not isinstance(error, LeftOutError):
        return str(error)
    from ..trials.causes import why_left_out

    return ": ".join(filter(None, [str(error), why_left_out(plan)]))
