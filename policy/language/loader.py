"""The loader turns rule files into a ruleset, and reports every mistake in one pass."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from ..engine import limits
from ..engine.conditions import Condition
from ..engine.errors import InputError, bad_input
from ..engine.policy import Policy
from ..engine.release import VERSION
from ..engine.rules import BUILTIN, EDITION, Disabled, Rule, Ruleset
from ..storage.snapshots import Snapshot, consistently
from .bundles import Bundle, SourceText, TableText, sole_bundle
from .declarations import read_catalog, read_context
from .documents import Node, Report
from .includes import Includes, RuleFile
from .locks import Sections, check_locks, locked_first
from .rules import SECTIONS, RuleParser
from .sheets import Sheet, count_lines
from .sources import FilesRead, trust_file
from .vocabulary import Vocabulary
from .when import ANYWHERE, SCOPES, WhenParser

_FULL_TABLES = 4  # A policy's rules may read as much as this many of the largest tables.


@dataclass(frozen=True)
class Parsed:
    """A parsed policy is a ruleset, with what only tools that look at its files need."""

    ruleset: Ruleset
    inputs: FilesRead
    files: Sequence[RuleFile]
    nodes: dict[str, Node]  # Every rule is here by its id, disabled ones too.
    disables: Sequence[tuple[str, Node]]
    sheets: Mapping[str, Sheet]  # Each table is here as it was typed, by `Table.file`.

    def bundled(self, revision: str | None) -> Bundle:
        files = tuple(
            SourceText(
                name := file.root.document.name,
                file.root.document.text,
                "" if name.startswith(BUILTIN) else file.folder,
                {node.text: table for node, table in _tables(file)},
            )
            for file in self.files
        )
        return Bundle(VERSION, replace(self.ruleset, revision=revision or self.ruleset.revision), files)


def parse_policy(sources: Sequence[str], *, honour_trust: bool = True) -> Parsed:
    """Read one version of the files, or the sources inside a bundle. Raises InputError.

    `honour_trust=False` is for a caller that decides nothing by the policy, as when it is being signed.
    """
    trust = trust_file() if honour_trust else None

    def parse(snapshot: Snapshot) -> Parsed:
        opened, parsed = sole_bundle(sources, snapshot, trust), parse_files(sources, snapshot)
        if opened is None:
            return parsed
        if Policy(opened.bundle.ruleset).digest != Policy(parsed.ruleset).digest:
            help = f"it says that ortpolicy {opened.bundle.release} made it; make it again from its sources"
            raise bad_input("the bundle's rules are not those of the sources in it", help, file=sources[0])
        return replace(parsed, ruleset=opened.bundle.ruleset)

    return consistently(parse)


def parse_files(sources: Sequence[str], snapshot: Snapshot) -> Parsed:
    report, inputs = Report(), FilesRead(snapshot)
    includes = Includes(inputs, report)
    files = includes.files(sources)
    vocabulary = Vocabulary(read_context(files), read_catalog(files), includes.complete)
    _limit_tables(files)

    nodes: dict[str, Node] = {}
    sheets: dict[str, Sheet] = {}
    sections: dict[str, list[Rule]] = {section: [] for section in SECTIONS}
    for section, file in product(SECTIONS, files):
        parser = RuleParser(file, section, vocabulary, sheets)
        for node in file.root.at(section).each():
            rule = parser.rule(node)
            if (first := nodes.setdefault(rule.id, node)) is node:
                sections[section].append(rule)
            elif rule.id:
                _report_repeated_id(rule, first, node)
    sections = {section: locked_first(rules, nodes) for section, rules in sections.items()}
    disables = [
        (name.strip(), node)
        for file in files
        for node in file.root.at("disable").each()
        if (name := node.text if node.scalar else node.text_of("id"))
    ]
    disabled, exempt = _disabled(disables, sections, vocabulary)
    report.raise_any()
    check_locks(sections, files, vocabulary.catalog, nodes)
    report.raise_any()

    removed = {each.id for each in disabled if not each.partly}
    kept: dict[str, Any] = {}
    for section, listed in sections.items():
        left = (rule for rule in listed if rule.id not in removed)
        kept[section] = tuple(replace(rule, exempt=exempt.get(rule.id, ())) for rule in left)
    catalog = vocabulary.catalog
    ruleset = Ruleset(vocabulary.context, catalog=catalog, disabled=disabled, edition=EDITION, **kept)
    return Parsed(ruleset, inputs, files, nodes, disables, sheets)


def _report_repeated_id(rule: Rule, first: Node, second: Node) -> None:
    """Point at the one of the two rules that the user can edit."""
    mine, other = (first, second) if rule.builtin else (second, first)
    place = f"{other.document.name}:{other.line}"
    help = f"it is also at {place}; to replace a rule, `disable` it and use a new id"
    mine.at("id").fail(f"two rules have the id `{rule.id}`", help)


def _disabled(
    disables: Sequence[tuple[str, Node]], sections: Sections, vocabulary: Vocabulary
) -> tuple[tuple[Disabled, ...], dict[str, tuple[Condition, ...]]]:
    """Return the entries that name a rule, and what each rule is not to apply to."""
    rules = {rule.id: (rule, section) for section, listed in sections.items() for rule in listed}
    disabled = []
    exempt: dict[str, tuple[Condition, ...]] = {}
    for id, node in disables:
        rule, section = rules.get(id, (None, ""))
        if partly := not node.scalar and "when" in node.value:
            parser = WhenParser(vocabulary, SCOPES.get(section, ANYWHERE))
            exempt[id] = (*exempt.get(id, ()), parser.optional(node))
        if rule is None:
            continue
        disabled.append(Disabled(id, node.document.name, node.line, partly))
        if rule.locked:
            refused = "nothing can be exempt from it" if partly else "cannot be disabled"
            help = f"only an edit of {rule.file}:{rule.line} can change that"
            node.fail(f"the rule `{id}` is locked, and {refused}", help)
    return tuple(disabled), exempt


def _tables(file: RuleFile) -> Iterator[tuple[Node, TableText]]:
    """Yield the tables that can be read. The rule's parser reports the others."""
    for section in SECTIONS:
        for node in filter(None, (rule.get("table") for rule in file.root.at(section).each())):
            with suppress(InputError):
                yield node, file.table(node.text)


def _limit_tables(files: Sequence[RuleFile]) -> None:
    """A few lines can name one table thousands of times, so count before any is parsed."""
    rows, size = _FULL_TABLES * limits.TABLE_ROWS, _FULL_TABLES * limits.TABLE_BYTES
    lines = characters = 0
    for node, table in (each for file in files for each in _tables(file)):
        lines, characters = lines + count_lines(table.text), characters + len(table.text)
        if lines > rows or characters > size:
            message = f"the policy's tables pass the limit of {rows:,} rows or {size // 2**30} GiB in all"
            raise InputError(node.diagnostic(message, "a table counts once for each rule that reads it"))
