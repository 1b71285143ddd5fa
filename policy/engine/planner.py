"""The planner turns a candidate into its plan."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, cast

from .candidates import Candidate, candidates_of
from .catalog import CPU_EP
from .ep_settings import EpSettings, PlanInputs
from .inventory import Hardware
from .kinds import ep_key
from .masking import are_ordinary, marked
from .plain import EMPTY, ReadOnlyDict, read_only
from .plan import GUARD_COMPARISONS, GuardSettings, Plan, ProbeSettings, Provider, default_tolerance
from .request import Request
from .settings import CUSTOM_OPS_LIBRARIES, DISABLED_OPTIMIZERS
from .templates import MissingFactError

_CPU = ep_key(CPU_EP)


class Planner:
    """A planner holds a plan, and what the trace and the warnings say about its making."""

    def __init__(self, candidate: Candidate, inputs: PlanInputs) -> None:
        self.candidate, self._inputs = candidate, inputs
        own = EpSettings(candidate, inputs)
        self.stack, self._pointers = [own], own.form.pointers
        for each in self._behind(own) if "with_providers" in own.values else ():
            self.stack.append(EpSettings(each, inputs))
            self._pointers |= self.stack[-1].form.pointers
        self.plan = self._plan(own)

    def _plan(self, own: EpSettings) -> Plan:
        candidate, values = self.candidate, own.values
        entry, variant, device_type = candidate.target.entry, candidate.variant, candidate.target.device.type
        prepares = candidate.target.ep == _CPU and not self._inputs.evaluator.first_edition
        compiles = "compile" in values and self._compiles(own, prepares)
        session, config = self._session(own), own.section("config", variant.config)

        providers = []
        folders: dict[str, None] = {}
        for options in self.stack:
            providers.append(provider := self._provider(options, session.get("intra_op_num_threads")))
            config = options.config | config
            if (umbrella := options.ep.backends) and umbrella.mirror is not None:
                for name, value in provider.options.items():
                    config[umbrella.mirror + name] = value
            if options.cache_dir is not None:
                folders |= dict.fromkeys(options.folders(provider.options))

        return Plan(
            ep=entry.ep,
            device=entry.device,
            variant=variant.name,
            backend=candidate.backend,
            providers=tuple(providers),
            files=candidate.variant_facts.files,
            model_digest=variant.digest,
            session=session,
            config=self._marked(_as_text(config)) if config else EMPTY,
            env=self._marked(_as_text(values["env"])) if "env" in values else EMPTY,
            hints=self._marked(values["hints"]) if "hints" in values else EMPTY,
            folders=tuple(folders),
            cache_dir=own.cache_dir,
            cpu_nodes=candidate.target.ep == _CPU or values.get("cpu_nodes", True),
            # A compiled model is a few EPContext nodes, so a share of them means nothing.
            min_node_share=None if variant.compiled else values.get("min_node_share"),
            probe=ProbeSettings(values["probe"]) if "probe" in values else None,
            compile=compiles,
            guard=_guard(variant.precision, device_type, **values["guard"]) if "guard" in values else None,
            run_options=self._marked(_as_text(values["run_options"])) if "run_options" in values else EMPTY,
            never_prepare=prepares and values.get("compile") is False,
        )

    def _marked(self, values: dict[str, Any]) -> Mapping[str, Any]:
        """Return a section of the plan that cannot change, with its secrets and pointers marked."""
        if are_ordinary(values, self._pointers):
            return ReadOnlyDict(values)
        if not self._inputs.evaluator.first_edition:
            values = marked(values, self._pointers)
        return cast("Mapping[str, Any]", read_only(values))

    def _session(self, own: EpSettings) -> Mapping[str, Any]:
        session, caller = own.section("session", self.candidate.variant.session), self._inputs.caller
        if DISABLED_OPTIMIZERS in session:
            session[DISABLED_OPTIMIZERS] = sorted(session[DISABLED_OPTIMIZERS])
        if caller is not None and CUSTOM_OPS_LIBRARIES in caller.session:  # No rule can take those away.
            libraries = [*caller.session[CUSTOM_OPS_LIBRARIES], *session.get(CUSTOM_OPS_LIBRARIES, ())]
            session[CUSTOM_OPS_LIBRARIES] = list(dict.fromkeys(libraries))
        return read_only(session) if session else EMPTY

    def _compiles(self, own: EpSettings, prepares: bool) -> bool:
        if not own.values["compile"] or self.candidate.variant.compiled:
            return False
        if self.candidate.target.ep == _CPU:  # A prepared model has a key of its own, not `${cache_dir}`.
            return prepares
        try:
            own.use_cache()
        except MissingFactError as error:
            own.left_out["compile",] = error.args[0]
            return False
        return True

    def _provider(self, options: EpSettings, threads: int | None) -> Provider:
        entry = options.candidate.target.entry
        name = entry.ort_name or entry.ep
        devices: tuple[str, ...] = (entry.device,)
        hardware: tuple[Hardware, ...] = (
            (entry.hardware,) if entry.hardware and not options.picks_own_device else ()
        )
        for other in options.other_devices:
            name = options.group_name or name
            devices += (other.target.entry.device,)
            hardware += (other.target.entry.hardware,) if other.target.entry.hardware else ()
        values = self._marked(options.provider_options(threads))
        optional = tuple([key for key in values if key in options.form.optional])
        return Provider(entry.ep, devices, values, name, entry.library, hardware, optional)

    def _behind(self, own: EpSettings) -> list[Candidate]:
        """Return the EPs of `with_providers` that have this device and are not denied there."""
        evaluator, first, behind = self._inputs.evaluator, self.candidate, []
        here = {
            each.target.ep: each
            for each in reversed(self._inputs.candidates)
            if each.target.device is first.target.device and each.variant_facts is first.variant_facts
        }
        for name in own.values["with_providers"]:
            # ORT refuses its CPU EP in a session that may not fall back to it.
            barred = name == _CPU and own.values.get("cpu_nodes") is False
            if name == first.target.ep or barred or (other := here.get(name)) is None:
                continue
            facts = {**other.facts, "ep.primary": False}
            facts.pop("backend", None)
            choices = candidates_of(evaluator, other.target, other.variant_facts, facts, Request())
            behind += [candidate for candidate in choices if not candidate.removed][:1]
        return behind


@lru_cache
def _guard(
    precision: str | None, device_type: str, compare: int = GUARD_COMPARISONS, tolerance: float | None = None
) -> GuardSettings:
    return GuardSettings(
        compare, default_tolerance(precision, device_type) if tolerance is None else tolerance
    )


def _as_text(values: Mapping[str, Any]) -> dict[str, str]:
    return {key: each if isinstance(each, str) else str(int(each)) for key, each in values.items()}
