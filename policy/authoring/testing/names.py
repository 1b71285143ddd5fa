"""A case may use only names that something has. Any other is a slip, and might never let it fail."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from ...engine.errors import bad_input, suggest
from ...engine.facts import DEVICE_TYPES
from ...engine.inventory import Inventory
from ...engine.kinds import fold
from ...engine.model import Variant
from ...engine.request import NO_PIN, read_backend, read_eps
from ...engine.settings import Key
from ...language.documents import Node, blaming
from ...language.loader import Parsed
from ...language.option_rules import SESSION_KEYS

CANDIDATE_KEYS = ("ep", "device", "variant", "backend")


@dataclass(frozen=True)
class KnownNames:
    """A case may use the names that its policy, machines and models have between them."""

    policy: Parsed
    inventories: Sequence[Inventory]
    variants: Sequence[Variant]
    folder: Path  # The case's paths start here.

    def read(self, key: str, node: Node) -> str:
        """Return the canonical name of an `ep`, `device`, `variant`, `backend` or `rule`, or report it."""
        with blaming(node):
            return self._canonical(key, node.text.strip())
        return node.text

    def settable(self, parent: Key) -> set[str]:
        """Return the keys below this one that a variant, the catalog or any rule, even disabled, knows."""
        holders = list(self.policy.nodes.values())
        for step in parent:
            holders = [holder.at(step) for holder in holders]
        keys = {key for holder in holders for key, _ in holder.items()}
        in_rows = (each.key for rule in self.policy.ruleset.options for each in chain(*rule.row_settings))
        keys.update(key[len(parent)] for key in in_rows if key[:-1][: len(parent)] == parent)
        if len(parent) == 1:
            keys.update(key for variant in self.variants for key in getattr(variant, parent[0], ()))
        if parent == ("provider_options",):
            forms = (ep.form(plugin) for ep in self.policy.ruleset.catalog.eps for plugin in (False, True))
            keys.update(key for form in forms for key in form.options)
        return keys | set(SESSION_KEYS if parent == ("session",) else ())

    def _canonical(self, key: str, name: str) -> str:
        catalog = self.policy.ruleset.catalog
        if key == "ep":
            return read_eps(name, catalog, *self.inventories)[0]
        if key == "backend":
            return read_backend(name, catalog) or NO_PIN
        if key == "device":
            ids = (device.id for each in self.inventories for device in each.devices)
            return _among(name, (*DEVICE_TYPES, *ids), "the inventory has no device")
        if key == "variant":
            unsupplied = self.policy.ruleset.models and len({each.name for each in self.variants}) == 1
            help = "a `models` rule adds variants only if it matches, in a case that has a `caller`"
            names = (variant.name for variant in self.variants)
            return _among(name, names, "the model has no variant", help if unsupplied else None)
        if name not in self.policy.nodes:
            near = suggest(name, self.policy.nodes, or_all=False)
            raise bad_input(f"the policy has no rule `{name}`", near)
        return name


def _among(name: str, names: Iterable[str], complaint: str, help: str | None = None) -> str:
    known = list(names)
    if fold(name) not in map(fold, known):
        raise bad_input(f"{complaint} `{name}`", help or suggest(name, known))
    return fold(name)
