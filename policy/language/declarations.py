"""Merge the `catalog:` and `context:` sections of all files. The earlier file wins."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..engine.catalog import Catalog, Ep
from ..engine.errors import suggest
from ..engine.facts import ContextKey
from ..engine.kinds import Kind, ep_key, fold
from ..engine.plain import from_plain, to_plain
from .catalog_spec import EpSpec
from .documents import Node
from .includes import RuleFile
from .vocabulary import Vocabulary
from .when import BEFORE_PLUGINS, WhenParser


def read_catalog(files: Sequence[RuleFile]) -> Catalog:
    entries: dict[str, dict[str, Any]] = {}
    keys: dict[str, str] = {}  # Each name and alias leads to its EP's key.
    places: dict[str, Node] = {}
    for file in reversed(files):
        for name, node in file.root.at("catalog").items():
            key = keys.setdefault(ep_key(name), ep_key(name))
            if key not in entries and not name.strip().endswith("ExecutionProvider"):
                _check_new_name(name, node, keys)
            entry = entries[key] = _merged(_fields(file, node), entries.get(key, {"name": name.strip()}))
            keys |= {ep_key(alias): key for alias in entry.get("aliases", ())}
            places[key] = node
    return Catalog(tuple(from_plain(Ep, _completed(entries[key], places[key])) for key in sorted(entries)))


def _check_new_name(name: str, node: Node, known: dict[str, str]) -> None:
    """Any name can be an EP's, but one that is nearly a known EP's short name is a slip."""
    if near := suggest(name, set(known) - {ep_key(name)}, or_all=False):
        node.fail(f"unknown EP `{name}`", f"{near} A new EP is added under its exact name", key=True)


def _fields(file: RuleFile, node: Node) -> dict[str, Any]:
    if node.value is None or not node.flawless:
        return {}
    fields = EpSpec.model_validate(node.value).model_dump(exclude_unset=True)
    if plugin := fields.get("plugin"):
        if plugin.get("path"):
            plugin |= {"path": plugin["path"].replace("\\", "/"), "folder": file.folder}
        if plugin.get("when") is not None:
            parser = WhenParser(Vocabulary({}, Catalog()), BEFORE_PLUGINS)
            plugin["when"] = to_plain(parser.condition(node.at("plugin").at("when")))
    return fields


def _merged(over: dict[str, Any], under: dict[str, Any]) -> dict[str, Any]:
    merged = dict(under)
    for key, value in over.items():
        both_maps = isinstance(value, dict) and isinstance(under.get(key), dict)
        merged[key] = _merged(value, under[key]) if both_maps else value
    return merged


def _completed(entry: dict[str, Any], node: Node) -> dict[str, Any]:
    if (umbrella := entry.get("backends")) is None:
        return entry
    listed = umbrella.get("choices", {})
    choices = {fold(name): {**each, "value": each.get("value") or name} for name, each in listed.items()}
    default = fold(umbrella.get("default") or "")
    if not umbrella.get("option") or default not in choices:
        help = "give `option`, `choices`, and one of the choices as `default`"
        node.at("backends").fail(f"the backends of `{entry['name']}` are incomplete", help, key=True)
    completed = {**umbrella, "option": umbrella.get("option"), "choices": choices, "default": default}
    return {**entry, "backends": completed}


def read_context(files: Sequence[RuleFile]) -> dict[str, ContextKey]:
    context: dict[str, ContextKey] = {}
    for file in files:
        for name, node in file.root.at("context").items():
            context.setdefault(fold(name), context_key(node))
    return context


def context_key(node: Node) -> ContextKey:
    type = fold(node.text_of("type") or "text")
    kind = from_plain(ContextKey, {"type": type}).kind
    values = [_canonical(kind, item) for item in node.at("values").each()]
    default = None
    if (given := node.get("default")) is not None:
        default = _canonical(kind, given)
        if values and given.sound and fold(default) not in map(fold, values):
            given.fail(f"the default `{given.text}` is not among the values", suggest(default, values))
    declared = {"type": type, "values": values, "default": default}
    return from_plain(ContextKey, declared | {"description": node.text_of("description")})


def _canonical(kind: Kind, node: Node) -> str:
    try:
        return node.text.strip() if kind.textual else kind.show(kind.parse(node.text))
    except ValueError:
        node.fail(f"expected {kind.noun}, found `{node.text}`")
        return node.text
