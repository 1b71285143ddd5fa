"""Parse conditions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..engine.conditions import ALWAYS, Condition, all_of, reference
from ..engine.errors import bad_input
from ..engine.facts import OF_THE_EP, Fact
from ..engine.kinds import COMPARISONS
from .documents import Node, blaming
from .specs import found
from .vocabulary import Vocabulary


class Scope(NamedTuple):
    """A scope says which facts make sense in some part of a rule file, and what to say of the others."""

    allows: Callable[[str], bool]
    reader: str = ""
    help: str | None = None

    def check(self, name: str) -> None:
        if not self.allows(name):
            raise bad_input(f"{self.reader} cannot read `{name}`", self.help)


_OF_THE_REQUEST = ("model.name", "model.arch", "model.version", "caller.package", "caller.optimization")

ANYWHERE = Scope(lambda _: True)
BEFORE_BACKEND = Scope(lambda name: name != "backend", "a `backends` rule", "these rules are what chooses it")
WHOLE_DECISION = Scope(
    lambda name: name.startswith(("host.", "context.")) or name in _OF_THE_REQUEST,
    "the `when` of an `order`",
    "an `order` sorts all candidates or none; put this test in its entries, or use `prefer`",
)
OF_A_FILE = Scope(
    lambda name: name.startswith(("host.", "context.", "model.", "caller.package")) and name not in OF_THE_EP,
    "a `models` rule",
    "it is judged on the file that the program opened, before any EP or device is chosen",
)
SCOPES = {"models": OF_A_FILE, "backends": BEFORE_BACKEND}  # The other sections may read any fact.
BEFORE_PLUGINS = Scope(
    lambda name: name.startswith("host.") and name != "host.eps",
    "a plugin's `when`",
    "it is judged on host facts, before any EP is loaded",
)


class WhenParser:
    """After a mistake this returns what it could read. The loader then raises, so that is never used."""

    def __init__(self, vocabulary: Vocabulary, scope: Scope = ANYWHERE) -> None:
        self._vocabulary, self._scope = vocabulary, scope

    def optional(self, owner: Node) -> Condition:
        """Return the `when` of a rule. An empty one is a slip, which would make the rule match everything."""
        return self.condition(owner.at("when")) if "when" in owner.value else ALWAYS

    def condition(self, node: Node) -> Condition:
        if not isinstance(node.value, dict):
            if node.sound:
                help = "write `fact: test` entries; for alternatives, `any: [...]`"
                node.fail(f"expected a condition, found {found(node.value)}", help)
            return ALWAYS
        # Sorted, because the order of a map's keys is layout, which the policy's digest ignores.
        entries = sorted(node.items(), key=lambda entry: entry[0])
        return all_of([part for name, entry in entries for part in self._entry(name, entry)])

    def fact(self, name: str, node: Node) -> tuple[str, Fact] | None:
        """Return the fact that a key names."""
        with blaming(node, key=True):
            name, fact = self._vocabulary.fact(name)
            self._scope.check(name)
            return name, fact
        return None

    def test(self, name: str, fact: Fact, operator: str, node: Node) -> Condition:
        if node.value is None:
            help = "to test for a missing fact, write `{known: false}`"
            node.fail(f"`{name}` has no value to compare with", help)
        elif isinstance(node.value, list) and operator in (*COMPARISONS, "known"):
            node.fail(f"`{operator}` takes one value, not a list")
        operands = []
        for item in node.each() if node.sound else ():
            with blaming(item):
                if not item.scalar:
                    raise bad_input(f"expected {fact.kind.noun}, found {found(item.value)}")
                operands.append(self._vocabulary.operand(name, fact, operator, item.text))
                self._scope.check(reference(operands[-1]) or name)
        return Condition(operator, name, tuple(operands))

    def _entry(self, name: str, node: Node) -> Iterator[Condition]:
        if name == "not":
            yield Condition("not", parts=(self.condition(node),))
        elif name in ("any", "all"):
            if isinstance(node.value, list):
                yield Condition(name, parts=tuple(map(self.condition, node.each())))
            else:
                node.fail(f"`{name}` takes a list of conditions, found {found(node.value)}")
        elif named := self.fact(name, node):
            yield from self._tests(*named, node)

    def _tests(self, name: str, fact: Fact, node: Node) -> Iterator[Condition]:
        if not isinstance(node.value, dict):
            yield self.test(name, fact, "is", node)
        elif not node.value:
            node.fail(f"the test of `{name}` is empty")
        for operator, operand in sorted(node.items(), key=lambda entry: entry[0]):
            with blaming(operand, key=True):
                yield self.test(name, fact, self._vocabulary.operator(name, fact, operator), operand)
