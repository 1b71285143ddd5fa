"""This module steers onnxruntime-genai, which builds its sessions in native code, through its `Config`.

A `Config` cannot be read back, so it follows the program's calls on each one. GenAI has its own copy of
ONNX Runtime, and so its own list of plugins.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from ..engine.kinds import ep_key
from .patches import Patches
from .plugins import PluginError, register, same_file
from .session import PlanError

FILTER = "device_filtering_options"

_Call = tuple[Any, ...]  # It holds the name of a method of `Config`, and then its arguments.

_PROVIDERS = "provider_options"
_CHANGING = ("append_", "set_", "clear_", "add_", "remove_", "overlay")
_SETS_FILTER, _CLEARS_FILTER = "set_decoder_provider_options_", "clear_decoder_provider_options_"


class AskedConfig:
    """Holds a model's `genai_config.json`, as the program has changed it.

    Attributes:
        calls: What the program did to its `Config`.
        obstacle: Why it is not known what the `Config` holds, if it is not.
    """

    def __init__(self, folder: str) -> None:
        self.folder, self.calls = folder, list[_Call]()
        self.obstacle: str | None = None
        self._model: dict[str, Any] = {}
        self._options: dict[str, dict[str, Any]] = {}  # A provider keeps its options when it is cleared.
        self._names: dict[str, str] = {}  # These are the providers in use, by key, as GenAI was given them.
        try:
            self._names = self._overlay(Path(folder, "genai_config.json").read_bytes())
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            self.obstacle = "it has no `genai_config.json` that can be read"

    @property
    def providers(self) -> dict[str, dict[str, Any]]:
        """Return the options of each provider in use, by its name."""
        return {name: self.options_of(name) for name in self._names.values()}

    def options_of(self, provider: str) -> dict[str, Any]:
        return self._options.get(ep_key(provider), {})

    def model(self) -> dict[str, Any]:
        """Return a copy of the `model` of the file that would say the same."""
        model = deepcopy(self._model)
        listed = [{name: deepcopy(options)} for name, options in self.providers.items()]
        model.setdefault("decoder", {}).setdefault("session_options", {})[_PROVIDERS] = listed
        return model

    def note(self, method: str, *arguments: Any) -> None:
        """Follow a call that GenAI has accepted."""
        self.calls.append((method, *arguments))
        if method == "clear_providers":
            self._names = {}
        elif method in ("append_provider", "set_provider_option"):
            name, *option = arguments
            self._names.setdefault(ep_key(name), name)
            options = self._options.setdefault(ep_key(name), {})
            if option and option[0]:
                options[option[0]] = option[1]
        elif method.startswith(_SETS_FILTER):
            name, value = arguments
            self.options_of(name).setdefault(FILTER, {})[method.removeprefix(_SETS_FILTER)] = value
        elif method.startswith(_CLEARS_FILTER):
            self.options_of(arguments[0]).get(FILTER, {}).pop(method.removeprefix(_CLEARS_FILTER), None)
        elif method == "overlay":
            try:
                self._overlay(arguments[0])  # A provider that only an overlay names is not in use.
            except (ValueError, LookupError, TypeError, AttributeError):
                self.obstacle = "its overlay cannot be read"
        else:
            self.obstacle = f"the program called `{method}`"

    def _overlay(self, text: str | bytes) -> dict[str, str]:
        """Merge a document in, and return the providers that it names."""
        model = json.loads(text, strict=False).get("model", {})
        entries = model.get("decoder", {}).get("session_options", {}).pop(_PROVIDERS, [])
        named = [(name, options) for entry in entries for name, options in entry.items()]
        for name, options in named:
            self._options.setdefault(ep_key(name), {}).update(options)
        files = _file_names(self._model)
        _merge(self._model, model)
        if files and files != _file_names(self._model):
            self.obstacle = "its overlay names other files"
        return {ep_key(name): name for name, _ in named}


class Genai:
    """Intercepts each GenAI `Model` of a program.

    `build` gets the new object and what the program asked for, and must `load` the object. It returns False
    to have GenAI go on as the program asked.
    """

    def __init__(
        self,
        package: Any,
        patches: Patches,
        build: Callable[[Genai, Any, AskedConfig], bool],
        escape: Callable[[str], None],
        on_new_plugin: Callable[[], None],
    ) -> None:
        self._module = module = package.onnxruntime_genai
        self._build, self._escape, self._on_new_plugin = build, escape, on_new_plugin
        self._asked: WeakKeyDictionary[Any, AskedConfig] = WeakKeyDictionary()
        self._libraries: dict[str, str] = {}  # These are registered with GenAI, each under its name.
        self._in_plans: set[str] = set()
        changing = [name for name in vars(module.Config) if name.startswith(_CHANGING)]
        self._unpatched = {name: getattr(module.Config, name) for name in ("__init__", *changing)}
        self._construct = module.Model.__init__
        patches.method(module.Config, "__init__", self._new_config)
        for name in changing:
            patches.method(module.Config, name, partial(self._change, name))
        patches.method(module.Model, "__init__", self._new_model)
        patches.function(module, "register_execution_provider_library", self._register)
        patches.function(module, "unregister_execution_provider_library", self._unregister)

    def load(
        self, target: Any, asked: AskedConfig, decoder: Mapping[str, Any], libraries: Mapping[str, str]
    ) -> str:
        """Construct `target` with these settings of its decoder, and return its device type.

        The program's own `Config` stays as it is. Raises PlanError if no `Config` can say this.
        """
        config = self._module.Config.__new__(self._module.Config)
        for method, *arguments in [("__init__", asked.folder), *asked.calls, *_changes(asked, decoder)]:
            self._unpatched[method](config, *arguments)
        for name, library in libraries.items():
            with suppress(RuntimeError):  # The program may have registered it before `install`.
                if not self._has(name, library):
                    self._module.register_execution_provider_library(name, library)
                    self._libraries[name] = library
            self._in_plans.add(name)
        self._construct(target, config)
        return str(self._module.Model.device_type.fget(target))

    def _new_config(self, original: Callable[..., None], config: Any, *arguments: Any) -> None:
        original(config, *arguments)
        self._asked[config] = AskedConfig(*arguments)

    def _change(self, name: str, original: Callable[..., None], config: Any, *arguments: Any) -> None:
        original(config, *arguments)
        if asked := self._asked.get(config):
            asked.note(name, *arguments)

    def _new_model(self, original: Callable[..., None], model: Any, *arguments: Any, **keywords: Any) -> None:
        source, asked = arguments[0] if len(arguments) == 1 and not keywords else None, None
        if isinstance(source, str):
            asked = AskedConfig(source)
        elif isinstance(source, self._module.Config):
            asked = self._asked.get(source)
        if asked is None or asked.obstacle or not self._build(self, model, asked):
            original(model, *arguments, **keywords)  # What does not load has not escaped.
            why = asked.obstacle if asked else "its `Config` is of a package, or was made before `install`"
            self._escape(f"a GenAI model is not governed: {why}")

    def _has(self, name: str, library: str) -> bool:
        return name in self._libraries or any(same_file(library, each) for each in self._libraries.values())

    def _register(self, original: Callable[[str, str], None], name: str, library: str) -> None:
        """Let discovery see the plugin too. GenAI comes last, since a plugin may keep only its last host."""
        if name in self._in_plans:
            return
        with suppress(PluginError, TypeError):
            register(name, library)
        self._on_new_plugin()
        original(name, library)
        self._libraries[name] = library

    def _unregister(self, original: Callable[[str], None], name: str) -> None:
        if name not in self._in_plans:  # A model that is on it would crash.
            original(name)
            self._libraries.pop(name, None)


def _changes(asked: AskedConfig, decoder: Mapping[str, Any]) -> list[_Call]:
    """List the calls that turn what the program asked for into `decoder`."""
    had = asked.model()["decoder"]
    overlay: dict[str, Any] = {
        section: {name: value for name, value in wanted.items() if had.get(section, {}).get(name) != value}
        for section in ("session_options", "run_options")
        if (wanted := decoder.get(section))
    }
    calls: list[_Call] = [("clear_providers",)]
    filters = []
    for name, options in (each for entry in decoder["session_options"][_PROVIDERS] for each in entry.items()):
        old = asked.options_of(name)
        if stale := sorted(old.keys() - options.keys() - {FILTER}):
            raise PlanError(f"GenAI cannot unset the program's `{stale[0]}`")
        calls.append(("append_provider", name))
        changed = {key: value for key, value in options.items() if key != FILTER and old.get(key) != value}
        calls += [("set_provider_option", name, *each) for each in changed.items()]
        if options.get(FILTER) != old.get(FILTER):
            filters.append({name: {FILTER: options.get(FILTER, {})}})
    overlay["session_options"][_PROVIDERS] = filters
    return [*calls, ("overlay", json.dumps({"model": {"decoder": overlay}}, ensure_ascii=False))]


def _merge(into: dict[str, Any], other: Mapping[str, Any]) -> None:
    for key, value in other.items():
        if isinstance(value, dict) and isinstance(into.get(key), dict):
            _merge(into[key], value)
        else:
            into[key] = value


def _file_names(model: Mapping[str, Any]) -> list[Any]:
    parts = (part for part in model.values() if isinstance(part, dict))
    return [deepcopy((part.get("filename"), part.get("pipeline"))) for part in parts]
