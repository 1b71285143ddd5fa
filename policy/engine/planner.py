"""From a candidate to its plan: merging the `options` rules, and filling their templates."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from .candidates import Candidate, judged
from .catalog import CPU_EP, Ep
from .inventory import Inventory
from .kinds import parse_size, short_ep, show_boolean
from .plain import digest, to_plain
from .plan import Plan, PlanFile, Probe, Provider
from .program import Program
from .settings import DISABLED_OPTIMIZERS, Choice, Key, choose, session_kind
from .templates import CACHE_DIR, MissingFactError, expand

_PLAIN_NAME = re.compile(r"(?!\.+\Z)[A-Za-z0-9._+-]+")
_UNLISTED = Ep("")  # an EP that the catalog lacks


class Options:
    """The settings of every matching `options` rule, for one EP of a plan."""

    def __init__(
        self, program: Program, inventory: Inventory, candidate: Candidate, cache_root: str | None
    ) -> None:
        self.candidate = candidate
        self.ep = program.catalog.by_key.get(candidate.place.ep, _UNLISTED)
        self.form = self.ep.form(candidate.place.entry.plugin)
        self.primary: bool = candidate.facts["ep.primary"]
        self.left_out: dict[Key, str] = {}  # and why
        self.uses_cache = False
        self._host, self._cache_root = inventory.host, cache_root
        facts = candidate.facts
        offers = [
            choice for matcher, choices in program.options if matcher.match(facts) for choice in choices
        ]
        self.offers = offers if self.primary else [c for c in offers if c.key[0] == "provider_options"]
        self.chosen = choose(self.offers)
        self.values = self._expanded()

    @cached_property
    def cache_dir(self) -> str | None:
        """Named by all that can make a compiled model stale."""
        if self._cache_root is None:
            return None
        candidate, host = self.candidate, self._host
        entry, device, variant = candidate.place.entry, candidate.place.device, candidate.build.variant
        name = digest(
            [
                variant.digest or [file.sha256 or file.path for file in variant.files],
                [entry.ep, entry.version, candidate.backend],
                [device.type, device.vendor_id, device.product_id, device.arch, device.driver],
                [host.libraries, host.ort_version],
                [variant.provider_options, variant.config, variant.session],
                [
                    [key, choice.setting.value, to_plain(choice.setting.condition)]
                    for key, choice in sorted(self.chosen.items())
                ],
            ]
        )
        separator = "\\" if host.os == "windows" else "/"
        return self._cache_root.rstrip("/\\") + separator + name[:32]

    def provider_options(self) -> dict[str, str]:
        """As the EP takes them: the variant's own, under the rules', under the address and backend."""
        entry, umbrella = self.candidate.place.entry, self.ep.backends
        fixed = dict(entry.options)
        if umbrella is not None and self.candidate.backend is not None:
            fixed[umbrella.option] = umbrella.choices[self.candidate.backend].value
        given = self.section("provider_options", self.candidate.build.variant.provider_options)
        options = {}
        for name, value in given.items():
            if name in fixed or (self.form.address is not None and name == self.form.address.option):
                self.left_out["provider_options", name] = "the chosen device and backend set it"
            else:
                options[name] = self._spelt(name, value)
        return options | fixed

    def section(self, name: str, own: Mapping[str, str]) -> dict[str, Any]:
        """A section's values, over those that the variant brings where no rule has spoken."""
        values: dict[str, Any] = self.values.get(name, {})
        if not own or not self.primary or (name,) in self.chosen:
            return values
        return {key: value for key, value in own.items() if (name, key) not in self.chosen} | values

    def _spelt(self, name: str, value: Any) -> str:
        if isinstance(value, bool):
            return self.ep.booleans[not value]
        if not isinstance(value, str):
            return json.dumps(value, sort_keys=True)
        if name in self.form.options and self.form.options[name].type == "size":
            try:
                return str(parse_size(value))
            except ValueError:
                pass  # `check` reports it; the EP has the last word
        return value

    def _expanded(self) -> dict[str, Any]:
        tree: dict[str, Any] = {}
        for key, choice in self.chosen.items():
            if choice.setting.value is None:
                continue
            try:
                value = self._value(choice)
            except MissingFactError as error:
                self.left_out[key] = error.args[0]
                continue
            branch = tree
            for part in key[:-1]:
                branch = branch.setdefault(part, {})
            branch[key[-1]] = value
        return tree

    def _value(self, choice: Choice) -> Any:
        value = expand(choice.setting.value, self._look_up)
        if choice.key[0] == "session" and isinstance(value, str) and (kind := session_kind(choice.key)):
            try:
                return kind.parse(value)
            except ValueError:
                raise MissingFactError(f"`{value}` is not {kind.noun}") from None
        return value

    def _look_up(self, name: str) -> str:
        if name == CACHE_DIR:
            if self.cache_dir is None:
                raise MissingFactError("the host has no cache folder")
            self.uses_cache = True
            return self.cache_dir
        candidate = self.candidate
        if (value := candidate.facts.get(name)) is None:
            raise MissingFactError(f"`{name}` has no value")
        if isinstance(value, bool):
            return show_boolean(value)
        # Tests compare text in lower case; a path or an option needs it as it was written.
        written = candidate.build.stated.get(name) or candidate.place.stated.get(name)
        text = written.strip() if isinstance(written, str) else str(value)
        if name.startswith("model.") and not _PLAIN_NAME.fullmatch(text):
            raise MissingFactError(f"`{name}` is not a plain name")
        return text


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
        self.stack += [Options(program, inventory, each, cache_root) for each in self._behind(own)]
        self.plan = self._plan(own)

    def _plan(self, own: Options) -> Plan:
        candidate, values = self._candidate, own.values
        entry, variant = candidate.place.entry, candidate.build.variant
        providers = tuple([self._provider(options) for options in self.stack])

        session = own.section("session", variant.session)
        if DISABLED_OPTIMIZERS in session:
            session[DISABLED_OPTIMIZERS] = sorted(session[DISABLED_OPTIMIZERS])
        config = _as_text(own.section("config", variant.config))
        for options, provider in zip(self.stack, providers, strict=True):
            if options.ep.backends is not None and (mirror := options.ep.backends.mirror) is not None:
                for name, value in provider.options.items():
                    config[mirror + name] = value
        compiles = self._compiles(own)

        return Plan(
            ep=entry.ep,
            device=entry.device,
            variant=variant.name,
            backend=candidate.backend,
            providers=providers,
            files=tuple([PlanFile(file.path, file.role, file.sha256) for file in variant.files]),
            model_digest=variant.digest,
            session=session,
            config=config,
            env=_as_text(values.get("env", {})),
            hints=values.get("hints", {}),
            folders=self._folders(providers),
            cache_dir=own.cache_dir if own.uses_cache else None,
            cpu_nodes=entry.ep == CPU_EP or values.get("cpu_nodes", True),
            # A compiled model is a few EPContext nodes, so a share of them means nothing.
            min_node_share=None if variant.compiled else values.get("min_node_share"),
            probe=Probe(values["probe"]) if "probe" in values else None,
            compile=compiles,
        )

    def _compiles(self, own: Options) -> bool:
        candidate = self._candidate
        if (
            not own.values.get("compile")
            or candidate.build.variant.compiled
            or candidate.place.entry.ep == CPU_EP
        ):
            return False
        if own.cache_dir is None:
            own.left_out["compile",] = "the host has no cache folder"
            return False
        own.uses_cache = True
        return True

    def _folders(self, providers: Sequence[Provider]) -> tuple[str, ...]:
        folders = []
        for options, provider in zip(self.stack, providers, strict=True):
            if options.uses_cache and (cache_dir := options.cache_dir):
                known = options.form.options
                named = (v for k, v in provider.options.items() if k in known and known[k].type == "folder")
                folders += [cache_dir, *(folder for folder in named if folder.startswith(cache_dir))]
        return tuple(dict.fromkeys(folders))

    def _provider(self, options: Options) -> Provider:
        entry = options.candidate.place.entry
        entries = [entry, *(other.place.entry for other in self._beside(options))]
        return Provider(
            name=entry.ep,
            devices=tuple([each.device for each in entries]),
            options=options.provider_options(),
            ort_name=(len(entries) > 1 and options.ep.group_name) or entry.ort_name or entry.ep,
            library=entry.library,
            hardware=tuple([each.hardware for each in entries if each.hardware]),
        )

    def _beside(self, options: Options) -> list[Candidate]:
        """The EP's other devices that `with_devices` binds too."""
        choice = options.chosen.get(("with_devices",))
        if choice is None or choice.holds is None:
            return []
        own = options.candidate
        others = [
            other
            for other in self._candidates
            if other.place is not own.place
            and (other.place.ep, other.build.position, other.backend)
            == (own.place.ep, own.build.position, own.backend)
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
        for name in own.values.get("with_providers", ()):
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
            umbrella = self._program.catalog.by_key.get(name, _UNLISTED).backends
            choices = judged(self._program, other.place, other.build, facts, umbrella, None)
            behind += [candidate for candidate in choices if not candidate.removed][:1]
        return behind


def _as_text(values: Mapping[str, Any]) -> dict[str, str]:
    return {key: value if isinstance(value, str) else str(int(value)) for key, value in values.items()}
