"""A lint needs to know which rules of a policy are its author's, and where a finding stands in them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from datetime import date
from functools import reduce

from ...engine.kinds import fold
from ...engine.rules import BUILTIN, Rule, Setting
from ...engine.settings import Key
from ...engine.table import NO_ROW
from ...language.documents import Node
from ...language.loader import parse_policy
from ...language.places import Route
from .findings import Finding
from .prover import Prover, table_of

LISTED_ROWS = 20  # One lint lists at most this many rows of a table.


class CheckedPolicy:
    """Every lint reads a checked policy. Making one raises InputError if the policy does not load."""

    def __init__(self, sources: Sequence[str], today: date) -> None:
        self.sources, self.today = sources, today
        self.parsed = parse_policy(sources)
        self.ruleset = self.parsed.ruleset
        self.prover = Prover(self.ruleset.context)

    def owns(self, file: str) -> bool:
        """To override a built-in rule is no mistake, so one is linted only where it alone is checked."""
        return not file.startswith(BUILTIN) or list(self.sources) == [file]

    def own(self, rules: Iterable[Rule]) -> Iterator[Rule]:
        return (rule for rule in rules if self.owns(rule.file))

    def node(self, rule: Rule) -> Node:
        return self.parsed.nodes[rule.id]

    def as_typed(self, rule: Rule, row: int, fact: str) -> list[str]:
        """Return a row's cells in the columns of one fact."""
        sheet = self.parsed.sheets[table_of(rule).file]
        cells = zip(sheet.header, sheet.rows[row], strict=False)
        return [cell for heading, cell in cells if fold(heading.partition(":")[0]) == fact]

    def at_rule(
        self, code: str, rule: Rule, message: str, help: str | None, at: Route = ("id",), *, key: bool = False
    ) -> Finding:
        """Make a finding about the value that `at` leads to from the rule or, with `key`, about its key."""
        node = reduce(Node.at, at, self.node(rule))
        return Finding(code, node.diagnostic(message, help, key=key), rule.id)

    def at_row(self, code: str, rule: Rule, row: int, message: str, help: str | None) -> Finding:
        table = table_of(rule)
        place = self.parsed.sheets[table.file].diagnostic(table.lines[row], None, message, help)
        return Finding(code, place, rule.id)

    def at_setting(
        self, code: str, rule: Rule, row: int, message: str, help: str | None, at: Route, *, key: bool = False
    ) -> Finding:
        """Make a finding about a setting that `settings_of` gave."""
        if row == NO_ROW:
            return self.at_rule(code, rule, message, help, at, key=key)
        return self.at_row(code, rule, row, message, help)


def settings_of(rule: Rule) -> Iterator[tuple[int, Setting]]:
    """Yield what a rule sets, with NO_ROW, or what each row does. Rows for one EP are not repeated."""
    yield from ((NO_ROW, setting) for setting in rule.settings)
    columns = rule.table.columns if rule.table else ()
    eps = [column.cells for column in columns if column.fact.startswith("ep.")]
    seen = set()
    for row, settings in enumerate(rule.row_settings):
        for setting in settings:
            if (alike := (setting.key, repr(setting.value), *(cells[row] for cells in eps))) not in seen:
                seen.add(alike)
                yield row, setting


def keys_of(rule: Rule) -> list[Key]:
    return list(dict.fromkeys(setting.key for setting in rule.all_settings()))


def first_rows(kinds: Iterable[Hashable]) -> list[int]:
    """Return the first row of each kind, in order, given the kind of each row."""
    firsts: dict[Hashable, int] = {}
    for row, kind in enumerate(kinds):
        firsts.setdefault(kind, row)
    return list(firsts.values())


def tests_of(fact: str, within: Node) -> Iterator[Node]:
    """Yield each place inside a node that has this fact as its key."""
    pending = [within]
    for node in pending:
        if fold(str(node.route[-1])) == fact:
            yield node
        pending += node.each() if isinstance(node.value, list) else (child for _, child in node.items())
