"""From a candidate to its plan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .candidates import Candidate, judged
from .catalog import CPU_EP
from .inventory import Hardware, Inventory
from .kinds import short_ep
from .options import UNLISTED, Options
from .plan import Plan, Probe, Provider
from .program import Program
from .settings import DISABLED_OPTIMIZERS
from .templates import MissingFactError


class Draft:
    """A plan, with what the trace and the warnings say about its making."""

    def __init__(
        self,
        program: Program,
        inventory: Inventory,
        candidates: Sequence[Candidate],
        candidate: Candidate,
        cache_root: str | None,
    ) -> None:
        self._program, self._candidates, self._candidate = program, candidates, candidate
        own = Options(program, inventory, candidate, cache_root)
        self.stack = [own]
        if "with_providers" in own.values:
            self.stack += [Options(program, inventory, each, cache_root) for each in self._behind(own)]
        self.plan = self._plan(own)

    def _plan(self, own: Options) -> Plan:
        candidate, values = self._candidate, own.values
        entry, variant = candidate.place.entry, candidate.build.variant
        compiles = "compile" in values and self._compiles(own)
        session = own.section("session", variant.session)
        if DISABLED_OPTIMIZERS in session:
            session[DISABLED_OPTIMIZERS] = sorted(session[DISABLED_OPTIMIZERS])
        config = _as_text(own.section("config", variant.config))

        providers = []
        folders: dict[str, None] = {}
        for options in self.stack:
            providers.append(provider := self._provider(options))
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
            files=candidate.build.files,
            model_digest=variant.digest,
            session=session,
            config=config,
            env=_as_text(values.get("env")),
            hints=values.get("hints", {}),
            folders=tuple(folders),
            cache_dir=own.cache_dir,
            cpu_nodes=entry.ep == CPU_EP or values.get("cpu_nodes", True),
            # A compiled model is a few EPContext nodes, so a share of them means nothing.
            min_node_share=None if variant.compiled else values.get("min_node_share"),
            probe=Probe(values["probe"]) if "probe" in values else None,
            compile=compiles,
        )

    def _compiles(self, own: Options) -> bool:
        candidate = self._candidate
        if (
            not own.values["compile"]
            or candidate.build.variant.compiled
            or candidate.place.entry.ep == CPU_EP
        ):
            return False
        try:
            own.use_cache()
        except MissingFactError as error:
            own.left_out["compile",] = error.args[0]
            return False
        return True

    def _provider(self, options: Options) -> Provider:
        entry = options.candidate.place.entry
        name = entry.ort_name or entry.ep
        devices: tuple[str, ...] = (entry.device,)
        hardware: tuple[Hardware, ...] = (entry.hardware,) if entry.hardware else ()
        for other in self._beside(options):
            name = options.ep.group_name or name
            devices += (other.place.entry.device,)
            hardware += (other.place.entry.hardware,) if other.place.entry.hardware else ()
        return Provider(entry.ep, devices, options.provider_options(), name, entry.library, hardware)

    def _beside(self, options: Options) -> list[Candidate]:
        """The EP's other devices that `with_devices` binds too."""
        choice = options.chosen.get(("with_devices",))
        if choice is None or choice.holds is None:
            return []
        own = options.candidate
        alike = own.place.ep, own.build.position, own.backend
        others = [
            other
            for other in self._candidates
            if (other.place.ep, other.build.position, other.backend) == alike
            and other.place is not own.place
            and not other.removed
            and choice.holds(other.facts)
        ]
        # An EP that is attached by name takes its one device from its options.
        by_name = own.place.entry.plugin is False and own.place.entry.hardware is None
        if others and (options.ep.several_devices is False or by_name):
            options.left_out[choice.key] = f"{short_ep(own.place.entry.ep)} takes one device"
            return []
        return others

    def _behind(self, own: Options) -> list[Candidate]:
        """The EPs of `with_providers` that have this device and are not denied there."""
        first, behind = self._candidate, []
        for name in own.values["with_providers"]:
            wanted = (name, first.place.device.id, first.build.position)
            found = (
                c for c in self._candidates if (c.place.ep, c.place.device.id, c.build.position) == wanted
            )
            # ORT refuses its CPU EP in a session that may not fall back to it.
            barred = name == "cpu" and own.values.get("cpu_nodes") is False
            if name == first.place.ep or barred or (other := next(found, None)) is None:
                continue
            facts = {key: value for key, value in other.facts.items() if key != "backend"} | {
                "ep.primary": False
            }
            umbrella = self._program.catalog.by_key.get(name, UNLISTED).backends
            choices = judged(self._program, other.place, other.build, facts, umbrella, None)
            behind += [candidate for candidate in choices if not candidate.removed][:1]
        return behind


def _as_text(values: Mapping[str, Any] | None) -> dict[str, str]:
    if not values:
        return {}
    return {key: value if isinstance(value, str) else str(int(value)) for key, value in values.items()}
