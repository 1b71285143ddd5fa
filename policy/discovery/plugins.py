"""Discovery finds the catalog's plugin libraries, and registers them."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath

from ..engine.catalog import Catalog, Ep, Plugin
from ..engine.conditions import compile_condition
from ..engine.errors import InputError
from ..engine.facts import normalise
from ..engine.inventory import Host, Obstacle, PluginStatus
from ..engine.kinds import ep_key, short_ep
from ..ort.library import brief, package_folder
from ..ort.listing import Listed, listed
from ..ort.plugins import PluginError, register, same_file
from ..storage.environment import variable
from ..storage.files import expand_home

_FILE_NAMES = {"win32": "{}.dll", "darwin": "lib{}.dylib", "linux": "lib{}.so"}


def load_plugins(catalog: Catalog, host: Host, obstacles: list[Obstacle]) -> list[PluginStatus]:
    """Register each plugin that is meant for this host, unless the program has done so."""
    loaded: dict[str, str | None] = {}
    for entry in listed():
        if (ep := owner(entry, catalog, ())) and is_plugin(entry, ep):
            loaded[ep.name] = loaded.get(ep.name) or entry.metadata.get("library_path")
    statuses = []
    for ep in catalog.eps:
        if ep.name in loaded:
            statuses.append(PluginStatus(ep.name, "registered", loaded[ep.name]))
        elif ep.plugin and ep.plugin.search and _meant_for(ep.plugin, host):
            statuses.append(_load(ep.name, ep.plugin, obstacles))
    return statuses


def owner(entry: Listed, catalog: Catalog, statuses: Sequence[PluginStatus]) -> Ep | None:
    """Return the catalog's EP for an entry. Some plugins take the name that they are registered under."""
    if (ep := catalog.find(entry.ep)) or (library := entry.metadata.get("library_path")) is None:
        return ep
    for status in statuses:
        if same_file(library, status.library):
            return catalog.find(status.ep)
    name = PureWindowsPath(library).name.lower()  # This splits at either slash.
    for ep in catalog.eps:
        stem = ep.plugin and ep.plugin.library
        if stem and name in (pattern.format(stem).lower() for pattern in _FILE_NAMES.values()):
            return ep
    return None


def is_plugin(entry: Listed, ep: Ep | None) -> bool:
    return "library_path" in entry.metadata or (ep is not None and ep.builtin is None)


def _meant_for(plugin: Plugin, host: Host) -> bool:
    return plugin.when is None or bool(compile_condition(plugin.when, {}).holds(normalise(host.stated)))


def _load(name: str, plugin: Plugin, obstacles: list[Obstacle]) -> PluginStatus:
    library = None
    for source in plugin.search:
        try:
            if library := _search(source, name, plugin):
                break
        except (PluginError, OSError) as error:
            obstacles.append(Obstacle("plugin", f"the {short_ep(name)} plugin: {error}", name))
    if library is None:
        return PluginStatus(name, "not_found")
    try:
        register(name, library)
    except PluginError as error:
        cause = f"the {short_ep(name)} plugin: cannot load `{library}`: {error}"
        obstacles.append(Obstacle("plugin", cause, name))
        return PluginStatus(name, "found", library)
    return PluginStatus(name, "registered", library)


def _search(source: str, ep: str, plugin: Plugin) -> str | None:
    if source == "variable":
        value = variable(plugin.variable) if plugin.variable else None
        # `set NAME="C:\Program Files\..."` keeps its quotes.
        return _named(value.strip('"'), f"`{plugin.variable}`", plugin) if value else None
    if source == "path":
        return (
            _named(str(Path(plugin.folder or "", plugin.path)), "its `path`", plugin) if plugin.path else None
        )
    if source == "module":
        return _from_module(plugin.module) if plugin.module else None
    if source == "windowsml":
        return _from_windows_ml(ep)
    return next(filter(None, (_inside(folder, plugin) for folder in _folders(source))), None)


def _named(text: str, origin: str, plugin: Plugin) -> str:
    """Find a library that the user named by its file or its folder. Raises PluginError if it is missing."""
    try:
        path = expand_home(text, origin.strip("`")).absolute()
        if library := str(path) if path.is_file() else _inside(path, plugin):
            return library
        lack = f"holds no `{_file_name(plugin)}`" if plugin.library else "is a folder, not the library"
        raise PluginError(f"{origin} names `{text}`, which {lack if path.is_dir() else 'does not exist'}")
    except InputError as error:
        raise PluginError(error.diagnostics[0].message) from error
    except OSError as error:
        raise PluginError(f"{origin} names `{text}`, which cannot be read: {brief(error)}") from error


def _from_module(name: str) -> str | None:
    try:
        # A failing import takes a lock each time, which a worker forked just then would never get.
        if name not in sys.modules and importlib.util.find_spec(name) is None:
            return None
        return str(Path(importlib.import_module(name).get_library_path()).absolute())
    except Exception as error:  # A vendor's module can raise anything.
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            return None
        raise PluginError(f"the module `{name}` failed: {brief(error)}") from error


def _from_windows_ml(ep: str) -> str | None:
    """Return the library of an EP that Windows ML has installed. One that it only offers is not fetched."""
    if "windowsml" not in sys.modules and importlib.util.find_spec("windowsml") is None:
        return None
    try:
        windowsml = importlib.import_module("windowsml")
        with windowsml.EpCatalog() as catalog:
            for provider in catalog.find_all_providers():
                installed = provider.ready_state != windowsml.EpReadyState.NotPresent
                if installed and ep_key(provider.name) == ep_key(ep):
                    provider.ensure_ready()  # This lets the process load the installed package's files.
                    return str(provider.library_path) or None
    except Exception as error:  # A vendor's module can raise anything.
        raise PluginError(f"Windows ML's catalog failed: {brief(error)}") from error
    return None


def _folders(source: str) -> Iterator[Path]:
    if source == "genai":
        # Only its folder is needed, and importing it loads ONNX Runtime a second time.
        spec = importlib.util.find_spec("onnxruntime_genai")
        yield from map(Path, (spec and spec.submodule_search_locations) or ())
    elif source == "onnxruntime":
        yield package_folder() / "capi"
    elif source == "executable" and sys.executable:
        yield Path(sys.executable).parent
    elif source == "cwd":
        yield Path()


def _inside(folder: Path, plugin: Plugin) -> str | None:
    path = folder / _file_name(plugin)
    return str(path.absolute()) if plugin.library and path.is_file() else None


def _file_name(plugin: Plugin) -> str:
    return _FILE_NAMES.get(sys.platform, _FILE_NAMES["linux"]).format(plugin.library)
