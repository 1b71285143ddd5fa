"""Parse one rule."""

from __future__ import annotations

from datetime import date
from typing import Any

from ..engine.errors import suggest
from ..engine.kinds import TEXT, VERSION, fold, parse_boolean
from ..engine.rules import SIBLINGS, Order, Rule, Supply
from .documents import Node, blaming
from .includes import RuleFile
from .option_rules import OPTION_KEYS, OptionsParser
from .option_tables import table_parser
from .sheets import Sheet
from .specs import found
from .tables import RANK_EFFECTS
from .vocabulary import Vocabulary
from .when import ANYWHERE, SCOPES, WHOLE_DECISION, WhenParser

SECTIONS = ("models", "backends", "devices", "variants", "options")
DIRECTIONS = ("highest", "lowest", "newest", "oldest")

_EFFECTS = {
    "models": ("variants_from", "samples"),
    "backends": ("backend", "table"),
    "devices": (*RANK_EFFECTS, "order", "table"),
    "variants": (*RANK_EFFECTS, "order", "table"),
    "options": (*OPTION_KEYS, "table"),
}


class RuleParser:
    """Read the rules of one section of one file, which pydantic has already been over.

    It adds the tables that they name to `sheets`.
    """

    def __init__(
        self, file: RuleFile, section: str, vocabulary: Vocabulary, sheets: dict[str, Sheet]
    ) -> None:
        self._file, self._section, self._vocabulary, self._sheets = file, section, vocabulary, sheets

    def rule(self, node: Node) -> Rule:
        effect = self._effect(node)
        id = (node.text_of("id") or "").strip()
        if id.startswith("@"):
            node.at("id").fail(f"the id `{id}` starts with `@`, which marks the engine's own reasons")
        scope = WHOLE_DECISION if effect == "order" else SCOPES.get(self._section, ANYWHERE)
        review_by = node.text_of("review_by")
        return Rule(
            id=id,
            file=node.document.name,
            line=node.line,
            effect=effect,
            when=WhenParser(self._vocabulary, scope).optional(node),
            if_unknown=fold(node.text_of("if_unknown") or "skip"),
            description=node.text_of("description"),
            link=node.text_of("link"),
            review_by=review_by and date.fromisoformat(review_by).isoformat(),
            locked=parse_boolean(node.text_of("locked") or "false"),
            yields_to=tuple(each.text.strip() for each in node.at("yields_to").each()),
            **self._action(effect, node),
        )

    def _effect(self, node: Node) -> str:
        """Return the rule's effect, or nothing. An `options` rule has any number of keys, or a table."""
        allowed = _EFFECTS[self._section]
        given = [key for key in node.value if key in allowed]
        if not given:
            if node.flawless:  # Otherwise the effect is probably a misspelt key, which was reported.
                node.fail("the rule has no effect", suggest("", allowed))
            return ""
        if self._section == "models":
            return "supply"
        if self._section == "options":
            if "table" not in given:
                return "options"
            given.sort(key=lambda key: key != "table")
        for extra in given[1:]:
            message = f"the rule has both `{given[0]}` and `{extra}`"
            node.at(extra).fail(message, "a rule has one effect; make it two rules", key=True)
        if node.value[given[0]] in (None, []):
            node.at(given[0]).fail(f"`{given[0]}` is empty")
        return "options" if self._section == "options" else given[0]

    def _action(self, effect: str, rule: Node) -> dict[str, Any]:
        if effect == "supply":
            return {"supply": self._supply(rule)}
        if effect == "options" and (table := rule.get("table")) is not None:
            return self._table(table)
        if effect == "options":
            return {"settings": OptionsParser(self._vocabulary, self._file.folder).settings(rule)}
        if (node := rule.get(effect)) is None:
            return {}
        if effect == "backend":
            return {"backends": node.words(self._vocabulary.backend)}
        if effect == "order":
            return {"order": self._order(node)}
        if effect == "table":
            return self._table(node)
        return {"reason": " ".join(node.text.split())}

    def _supply(self, rule: Node) -> Supply:
        source, component = _path(rule.text_of("variants_from")), (rule.text_of("component") or "").strip()
        source = SIBLINGS if fold(source) == SIBLINGS else source
        if component and source in ("", SIBLINGS):
            rule.at("component").fail("`component` needs a package or a folder in `variants_from`", key=True)
        samples = tuple(_path(each.text) for each in rule.at("samples").each())
        if not (source or samples) and rule.flawless:
            rule.fail("the rule has no effect", "give it `variants_from` or `samples`")
        bundled = self._file.bundled.get((rule.text_of("id") or "").strip())
        return Supply(source or None, component or None, samples, self._file.folder, bundled)

    def _order(self, node: Node) -> Order | None:
        parser = WhenParser(self._vocabulary)
        if isinstance(node.value, list):
            return Order(entries=tuple(map(parser.condition, node.each())))
        if not isinstance(node.value, dict) or len(node.value) != 1:
            help = "write `{fact: [value, ...]}`, `{fact: highest}` or a list of conditions"
            node.fail(f"expected one fact or a list to sort by, found {found(node.value)}", help)
            return None
        (key,) = node.value
        how = node.at(key)
        if (named := parser.fact(key, how)) is None:
            return None
        name, fact = named
        if isinstance(how.value, list):
            return Order(entries=tuple(parser.test(name, fact, "is", item) for item in how.each()))
        direction = fold(how.text)
        as_version = direction in ("newest", "oldest")
        if direction not in DIRECTIONS:
            help = suggest(direction, DIRECTIONS) or ""
            how.fail(f"expected a list or a direction, found {found(how.value)}", help)
        elif fact.many:
            help = "list its members in the order you want"
            how.fail(f"`{name}` is a set, and has no {direction} value", help)
        elif as_version and fact.kind not in (TEXT, VERSION):
            help = "use `highest` or `lowest`"
            how.fail(f"`{name}` is {fact.kind.noun}, and has no {direction} value", help)
        return Order(name, highest=direction in ("highest", "newest"), as_version=as_version)

    def _table(self, node: Node) -> dict[str, Any]:
        report, folder = node.document.report, self._file.folder
        with blaming(node):
            source = self._file.table(node.text)
            parser = table_parser(source.name, source.text, self._section, self._vocabulary, report, folder)
            self._sheets[source.name] = parser.sheet
            return {"table": parser.table(), "row_settings": parser.row_settings}
        return {}


def _path(text: str | None) -> str:
    return (text or "").strip().replace("\\", "/")
