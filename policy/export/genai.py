"""This module merges a plan into the `genai_config.json` of onnxruntime-genai.

The catalog says, under `genai`, how GenAI names an EP and spells its options.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..engine import limits
from ..engine.candidates import umbrella_choice
from ..engine.catalog import CPU_EP, Catalog, Ep, GenaiDialect
from ..engine.errors import InputError, bad_input, suggest
from ..engine.kinds import ep_key, short_ep
from ..engine.plan import Plan, Provider
from ..engine.policy import Decision, evaluation_of, ruleset_of
from ..engine.settings import CUSTOM_OPS_LIBRARIES
from ..models.folders import GENAI_CONFIG
from ..models.paths import is_file
from ..ort.genai import FILTER
from ..storage.files import read_text, require_regular
from ..storage.inputs import allow_update, refuse_input
from .plans import Export, Exporter, error_at, has_content, inexpressible, settings_of, take_section

SAME_FIELDS = (
    "intra_op_num_threads",
    "inter_op_num_threads",
    "enable_cpu_mem_arena",
    "enable_mem_pattern",
    "graph_optimization_level",
    "log_severity_level",
    "log_verbosity_level",
)
OWN_FIELDS = (*SAME_FIELDS, "log_id", "enable_profiling", "custom_ops_library", "provider_options")
_NO_CPU = "session.disable_cpu_ep_fallback"
_LUID = "luid"  # This names a Windows adapter, and would outrank the plan's number for it.


def genai_exporter(source: Path | None = None) -> Exporter:
    """Return an exporter that merges into `source`, else the file that it writes, else the model's own."""

    def chosen(output: Path | None) -> Path | None:
        return source or (output if has_content(output) else None)

    def write(decision: Decision, plan: Plan, output: Path | None) -> Export:
        if source and output and has_content(output):
            _read(output)  # A merge from `source` replaces no file of another kind.
        return _merged(decision, plan, chosen(output))

    return Exporter(
        "a genai_config.json with the plan in it",
        write,
        lambda decision, output: with_the_files_backend(decision, chosen(output)),
    )


def _merged(decision: Decision, plan: Plan, path: Path | None) -> Export:
    with _configuration(path, plan) as (path, config):
        # A copy under another name describes the model's folder, wherever it is kept.
        folder = (path.absolute() if path.name == GENAI_CONFIG else _models_own(plan)).parent
        warnings = merge_plan(decision, plan, config, folder)
    plugins = (each for each in plan.providers if each.library)
    warnings += tuple(
        f"the program must first register `{each.library}` as `{each.name}`" for each in plugins
    )
    return Export(json.dumps(config, indent=4, ensure_ascii=False) + "\n", warnings)


def merge_plan(decision: Decision, plan: Plan, config: dict[str, Any], folder: Path) -> tuple[str, ...]:
    """Write a plan into the parsed configuration of the model in `folder`, and return the warnings.

    Raises InputError if GenAI cannot use the plan's EP.
    """
    merge = _GenaiMerge(decision, plan, folder)
    merge.into(config["model"])
    return (*merge.warnings, *inexpressible("GenAI", merge.left))


def out_of_reach(decision: Decision, plan: Plan) -> str | None:
    """Return why GenAI would not run on the plan's device, whatever its configuration says."""
    provider = plan.providers[0]
    ep = ruleset_of(decision.policy).catalog.find(provider.name)
    if not (ep and ep.genai and ep.genai.visible and ep.address):
        return None
    if (ordinal := provider.options.get(ep.address.option, "0")) == "0":
        return None
    uuid = next(each.uuid for each in decision.inventory.devices if each.id == plan.device)
    return (
        f"GenAI always takes the first device that {short_ep(ep.name)} can see; "
        f"to use {plan.device}, start the program with `{ep.genai.visible}={uuid or ordinal}`"
    )


def with_the_files_backend(decision: Decision, path: Path | None) -> Decision:
    """Count a backend that the file names as a pin, unless a rule, a pin or the variant names one."""
    plan, catalog = decision.plan, ruleset_of(decision.policy).catalog
    if plan is None or (ep := catalog.find(plan.ep)) is None or (umbrella := ep.backends) is None:
        return decision
    request = evaluation_of(decision).request
    ruled = any(
        (step.candidate, step.stage, step.outcome) == (0, "backend", "matched") for step in decision.trace
    )
    if ruled or request.backend is not None or plan.backend != umbrella.default:
        return decision
    with _configuration(path, plan) as (path, config):
        options = config["model"]["decoder"].get("session_options", {})
        mirrored = options.get(f"{umbrella.mirror}{umbrella.option}")
        named = _providers(options, catalog).get(ep_key(ep.name), {}).get(umbrella.option, mirrored)
    if named is None or (backend := umbrella_choice(umbrella, str(named))) == umbrella.default:
        return decision
    if backend is None:
        message = f"the file's `{umbrella.option}` is `{named}`, which is no backend of {short_ep(ep.name)}"
        raise bad_input(message, suggest(str(named), umbrella.choices), file=path)
    return Decision(decision.policy, decision.inventory, decision.model, replace(request, backend=backend))


def _models_own(plan: Plan) -> Path:
    """Return the configuration beside the model's first file, or above it if each part has a folder."""
    near = [folder / GENAI_CONFIG for folder in Path(plan.files[0].path).parents[:2]]
    return next(filter(is_file, near), near[0])


@contextmanager
def _configuration(path: Path | None, plan: Plan) -> Iterator[tuple[Path, Any]]:
    """Yield the file and its content. If the block finds content of another shape, raise InputError."""
    if path is None:
        require_regular(path := _models_own(plan))
    try:
        yield path, _read(path)
    except (LookupError, TypeError, AttributeError):
        raise _not_genai(path) from None


def _read(path: Path) -> Any:
    """Return a configuration, which the command may then replace. Raises InputError."""
    if path.name != GENAI_CONFIG:  # That one is read with the model, and is meant to be updated.
        refuse_input(path)
    try:
        config = json.loads(read_text(path, limits.DOCUMENT_BYTES))
    except json.JSONDecodeError as error:
        raise error_at(error.doc, error.pos, path, f"invalid JSON: {error.msg}") from None
    except (ValueError, RecursionError):
        raise bad_input("the file nests too deep, or holds a number that is too long", file=path) from None
    match config:
        case {"model": {"decoder": dict()}}:
            allow_update(path)
            return config
    raise _not_genai(path)


def _not_genai(path: Path) -> InputError:
    help = "it needs the map `model.decoder`, whose `provider_options`, if any, are a list of maps"
    return bad_input("this is not a GenAI configuration", help, file=path)


def _providers(options: Mapping[str, Any], catalog: Catalog) -> dict[str, Any]:
    """Return the options of the file's providers, by the EP's key."""
    entries = (entry.items() for entry in options.get("provider_options", []))
    return {catalog.key(name): own for each in entries for name, own in each}


class _GenaiMerge:
    """A merge keeps what the file has, unless the plan sets it or it would undo the plan.

    It takes what GenAI can express out of `left`.
    """

    def __init__(self, decision: Decision, plan: Plan, folder: Path) -> None:
        self.warnings = [why] if (why := out_of_reach(decision, plan)) else []
        self.left = settings_of(plan)
        self._inventory, self._catalog = decision.inventory, ruleset_of(decision.policy).catalog
        self._plan, self._folder = plan, folder

    def into(self, model: dict[str, Any]) -> None:
        decoder = model["decoder"]
        self._point_at_variant(decoder)
        options = decoder.setdefault("session_options", {})
        had = _providers(options, self._catalog)
        providers = [self._provider(each, had.pop(ep_key(each.name), {})) for each in self._plan.providers]
        self._drop_what_would_undo_the_plan(options)
        options |= self._session() | self._config() | {"provider_options": list(filter(None, providers))}
        if run_options := take_section(self.left, "run_options"):
            decoder["run_options"] = decoder.get("run_options", {}) | run_options
        self.warnings += [f"the file's provider `{name}` is removed, with its options" for name in had]
        self.warnings += [
            f"`{route}` has session options of its own, which the plan does not change"
            for route in _sessions(model, "model")
            if route != "model.decoder"
        ]

    def _drop_what_would_undo_the_plan(self, options: dict[str, Any]) -> None:
        """Remove settings such as those that an earlier export wrote for another EP."""
        plan, catalog = self._plan, self._catalog
        starts = tuple(ep.backends.mirror for ep in catalog.eps if ep.backends and ep.backends.mirror)
        unwanted = [name for name in options if name.startswith(starts) and name not in plan.config]
        if plan.cpu_nodes:
            unwanted.append(_NO_CPU)
        if plan.session.get("enable_profiling") is False:
            unwanted.append("enable_profiling")
        self.warnings += [f"the file's `{name}` is removed" for name in unwanted if options.pop(name, None)]

    def _point_at_variant(self, decoder: dict[str, Any]) -> None:
        folder, files = self._folder, [Path(file.path) for file in self._plan.files]
        if "filename" in decoder and folder / decoder["filename"] not in files:
            if len(files) == 1 and files[0].is_relative_to(folder):
                decoder["filename"] = files[0].relative_to(folder).as_posix()
            else:
                self.warnings.append(
                    f"the file still names `{decoder['filename']}`, not variant `{self._plan.variant}`"
                )

    def _session(self) -> dict[str, Any]:
        session, options = take_section(self.left, "session"), dict[str, Any]()
        if "enable_profiling" in session:  # In GenAI, its value is the file's prefix.
            prefix = session.pop("profile_file_prefix", "onnxruntime_profile_")
            options |= {"enable_profiling": prefix} if session.pop("enable_profiling") else {}
        for name, value in session.items():
            if name == "logid":
                options["log_id"] = value
            elif name == CUSTOM_OPS_LIBRARIES and len(value) == 1:
                options["custom_ops_library"] = self._library(Path(value[0]))
            elif name in SAME_FIELDS and value != "ORT_ENABLE_LAYOUT":
                options[name] = value
            else:
                self.left["session", name] = value
        return options

    def _library(self, path: Path) -> str:
        if path.is_relative_to(self._folder) and ".." not in path.parts:
            return path.relative_to(self._folder).as_posix()
        self.warnings.append(f"GenAI may refuse to load `{path}`, which is outside the model's folder")
        return str(path)

    def _config(self) -> dict[str, Any]:
        """Any key that GenAI does not take for one of its own fields is a config entry."""
        keys = [key for key in self.left if key[0] == "config" and key[1] not in OWN_FIELDS]
        config = {key[1]: self.left.pop(key) for key in keys}
        return config if self.left.pop(("cpu_nodes",), True) else config | {_NO_CPU: "1"}

    def _provider(self, provider: Provider, had: dict[str, Any]) -> dict[str, Any]:
        if provider.name == CPU_EP:  # It is always there, and GenAI refuses options for it.
            self.warnings += [f"GenAI takes no `{name}` for the CPU EP" for name in provider.options]
            return {}
        ep = self._catalog.find(provider.name) or Ep(provider.name)
        if ep.genai is None and not (provider.hardware or provider.library):
            help = "choose another EP with `--ep`; if your GenAI has this one, give it `genai` in the catalog"
            raise bad_input(f"GenAI cannot use {short_ep(ep.name)}: it refuses that name", help)
        dialect = ep.genai or GenaiDialect(provider.name)
        addresses = {form.address.option for form in (ep.form(False), ep.form(True)) if form.address}
        stale = (FILTER, dialect.address, *addresses, _LUID)
        options = {name: value for name, value in had.items() if name not in stale}
        options |= self._spelt(provider, ep, dialect, addresses)
        addressed = not addresses.isdisjoint(provider.options)
        if provider.hardware:
            options[FILTER] = self._filter(provider)
        self._warn_of_other_devices(provider, addressed=addressed)
        return {dialect.name: options}

    def _spelt(
        self, provider: Provider, ep: Ep, dialect: GenaiDialect, addresses: set[str]
    ) -> dict[str, str]:
        """Return the plan's options for an EP, as GenAI reads them."""
        known = {} if provider.library else ep.form(False).options
        numbered = {name: option.values for name, option in known.items() if name in dialect.numbered}
        options, given = {}, dict(provider.options)
        given |= {
            name: self.left.pop(("config", key))
            for key, name in dialect.from_config.items()
            if ("config", key) in self.left
        }
        for name, value in given.items():
            if name in addresses:
                options[dialect.address or name] = "0" if dialect.visible else value
            elif dialect.only and name not in dialect.only:
                self.left["provider_options", name] = value
            elif dialect.only and value in ep.booleans:  # GenAI's own parser knows only digits.
                options[name] = "1" if value == ep.booleans[0] else "0"
            elif value in numbered.get(name, ()):
                options[name] = str(numbered[name].index(value))
            else:
                options[name] = value
        return options

    def _filter(self, provider: Provider) -> dict[str, Any]:
        first = provider.hardware[0]
        ids = {"hardware_vendor_id": first.vendor_id, "hardware_device_id": first.product_id}
        known = {key: value for key, value in ids.items() if value and first.type != "cpu"}
        return {"hardware_device_type": first.type.upper(), **known}

    def _warn_of_other_devices(self, provider: Provider, *, addressed: bool) -> None:
        name = short_ep(provider.name)
        if len(provider.devices) > 1:
            self.warnings.append(
                f"GenAI cannot express `with_devices`, so {name} is set to {provider.devices[0]}"
            )
        elif provider.hardware and not addressed:
            kinds = {
                entry.device: (own.type, own.vendor_id, own.product_id)
                for entry in self._inventory.ep_devices
                if entry.ep == provider.name and (own := entry.hardware)
            }
            twins = [device for device, kind in kinds.items() if kind == kinds[provider.devices[0]]]
            if len(twins) > 1:
                self.warnings.append(
                    f"GenAI's filter cannot tell {' from '.join(twins)}, so {name} may take either"
                )


def _sessions(value: Any, route: str) -> Iterator[str]:
    """Yield the routes of all maps that have session options."""
    if isinstance(value, dict) and "session_options" in value:
        yield route
    if isinstance(value, dict | list) and route.count(".") < limits.NESTING:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _sessions(item, f"{route}.{key}")
