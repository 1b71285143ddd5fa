"""A case's `caller` is written as a rule would write it, and passed on as a program would give it."""

from __future__ import annotations

import json
from typing import Any

from ...engine.catalog import UNLISTED, Ep
from ...engine.kinds import ep_key
from ...engine.settings import DISABLED_OPTIMIZERS
from ...language.documents import Node
from ...language.option_rules import OptionsParser
from ...language.vocabulary import Vocabulary
from .names import KnownNames


def read_caller(node: Node, known: KnownNames) -> dict[str, Any]:
    """Return what `Policy.decide` takes as `caller`. Mistakes go to the report."""
    return {
        "package": node.text_of("package"),
        "providers": [_provider(each, known) for each in node.at("providers").each()],
        "session": _session(node, known),
        "config": {key: _spelt(child.value, UNLISTED) for key, child in node.at("config").items()},
    }


def _provider(node: Node, known: KnownNames) -> dict[str, Any]:
    name = node if node.scalar else node.at("name")
    catalog = known.policy.ruleset.catalog
    is_group = ep_key(name.text) in catalog.group_keys
    ep = catalog.find(name.text if is_group else known.read("ep", name)) or UNLISTED
    for device in node.at("devices").each():
        known.read("device", device)
    return {
        "name": ep.name or name.text.strip(),
        "options": {key: _spelt(child.value, ep) for key, child in node.at("options").items()},
        "devices": [device.text.strip() for device in node.at("devices").each()],
    }


def _spelt(value: Any, ep: Ep) -> str:
    if isinstance(value, bool):
        return ep.booleans[not value]
    return value if isinstance(value, str) else json.dumps(value)


def _session(caller: Node, known: KnownNames) -> dict[str, Any]:
    ruleset = known.policy.ruleset
    parser = OptionsParser(Vocabulary(ruleset.context, ruleset.catalog), str(known.folder.absolute()))
    rule = Node(caller.document, caller.route, {"session": caller.at("session").value})
    session: dict[str, Any] = {}
    for setting in (each for each in parser.settings(rule) if each.value is not None):
        _, field, *inner = setting.key
        if field == DISABLED_OPTIMIZERS:
            session.setdefault(field, []).extend(inner)
        elif inner:
            session.setdefault(field, {})[inner[0]] = setting.value
        else:
            session[field] = setting.value
    return session
