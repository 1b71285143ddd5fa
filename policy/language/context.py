"""This reads the `context:` sections of all files. The earlier declaration of a key wins."""

from __future__ import annotations

from collections.abc import Sequence

from ..engine.errors import suggest
from ..engine.facts import ContextKey
from ..engine.kinds import Kind, fold
from ..engine.plain import from_plain
from .documents import Node
from .includes import RuleFile


def read_context(files: Sequence[RuleFile]) -> dict[str, ContextKey]:
    context: dict[str, ContextKey] = {}
    for file in files:
        for name, node in file.root.at("context").items():
            context.setdefault(fold(name), declaration(node))
    return context


def declaration(node: Node) -> ContextKey:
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
