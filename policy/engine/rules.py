"""Rules are data, which the loader produces, the cache keeps and the audit log stores."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import field, replace
from itertools import chain
from typing import Any

from . import templates
from .catalog import Catalog
from .conditions import ALWAYS, Condition
from .facts import ContextKey
from .immutable import immutable
from .model import Model
from .table import Table

BUILTIN = "builtin:"
SIBLINGS = "siblings"

EDITION = 2
"""The edition says how the engine reads a ruleset. Every policy from files or a bundle gets this one.

An audit log stores the edition with the rules. What releases before 0.2.0 stored is of edition 1, and still
replays to the plans of its day. Each difference is behind `Evaluator.first_edition`.
"""


@immutable
class Order:
    """An order sorts by a fact's value, or by the first of `entries` that is true."""

    fact: str | None = None
    highest: bool = False
    entries: tuple[Condition, ...] = ()
    as_version: bool = False  # `newest` and `oldest` read text as versions.


@immutable
class Setting:
    """A setting fills one key of a plan, such as `("session", "logid")`. A value of None unsets it."""

    key: tuple[str, ...]
    value: Any = None
    condition: Condition | None = None  # This is the value of `with_devices`.
    line: int = 0
    folder: str = ""  # If the value is a list of paths, the relative ones start here.


@immutable
class Supply:
    """A supply is what a `models` rule gives a program's file: other variants, samples, or both."""

    source: str | None = None  # It is `SIBLINGS`, or the path of a manifest, package or folder.
    component: str | None = None
    samples: tuple[str, ...] = ()
    folder: str = ""  # Relative paths start here.
    bundled: Model | None = None  # This is what `source` held when the bundle was made.

    @property
    def origin(self) -> str | None:
        """Return where the variants come from, as a record and an explanation name it."""
        return f"{self.source} ({self.component})" if self.component else self.source


@immutable
class Rule:
    """A rule's `effect` is `supply`, `backend`, `deny`, `prefer`, `avoid`, `order`, `table` or `options`."""

    id: str
    file: str
    line: int
    effect: str
    when: Condition = ALWAYS
    if_unknown: str = "skip"
    exempt: tuple[Condition, ...] = ()  # These come from `disable` entries that have a `when`.
    reason: str | None = None
    backends: tuple[str, ...] = ()
    order: Order | None = None
    table: Table | None = None
    settings: tuple[Setting, ...] = ()
    description: str | None = None
    link: str | None = None
    review_by: str | None = None
    locked: bool = False
    row_settings: tuple[tuple[Setting, ...], ...] = ()  # Each row of an options table has its own.
    yields_to: tuple[str, ...] = ()  # The rule sets nothing beside a key that one of these globs matches.
    supply: Supply | None = None

    @property
    def builtin(self) -> bool:
        return self.file.startswith(BUILTIN)

    @property
    def effects(self) -> set[str]:
        """Return the rule's effect, or those of its table's rows."""
        return set(self.table.effects) if self.table else {self.effect}

    def rows(self, *effects: str) -> list[int]:
        """Return the rows of its table that have one of these effects."""
        return [row for row, own in enumerate(self.table.effects if self.table else ()) if own in effects]

    def tests(self) -> Iterator[Condition]:
        """Yield every test that the rule makes. A table's column is one test, with its distinct cells."""
        entries = self.order.entries if self.order else ()
        for condition in (self.when, *self.exempt, *entries, *(each.condition for each in self.settings)):
            yield from condition.tests() if condition else ()
        for column in self.table.columns if self.table else ():
            yield Condition(column.operator, column.fact, tuple(filter(None, dict.fromkeys(column.cells))))

    def all_settings(self) -> Iterator[Setting]:
        """Yield what the rule sets, or what each row of its table does."""
        return chain(self.settings, *self.row_settings)

    def with_settings(self, change: Callable[[Setting], Setting]) -> Rule:
        """Return the rule with each of its settings changed, those of its table's rows too."""
        rows = tuple(tuple(map(change, row)) for row in self.row_settings)
        return replace(self, settings=tuple(map(change, self.settings)), row_settings=rows)

    def facts(self) -> set[str]:
        """Return the names of all facts that the rule tests, sorts by or fills a template with."""
        filled = {name for each in self.all_settings() for name in templates.names(each.value)}
        sorted_by = {self.order.fact} if self.order and self.order.fact else set()
        return sorted_by.union(filled - {templates.CACHE_DIR}, *(test.facts() for test in self.tests()))


@immutable
class Disabled:
    """An entry under `disable` removes a rule or, if it is `partly`, only exempts some candidates."""

    id: str
    file: str
    line: int
    partly: bool = False


@immutable
class Ruleset:
    """A ruleset is a policy with its includes resolved and its disabled rules gone."""

    context: Mapping[str, ContextKey] = field(default_factory=dict)
    backends: tuple[Rule, ...] = ()
    devices: tuple[Rule, ...] = ()
    variants: tuple[Rule, ...] = ()
    options: tuple[Rule, ...] = ()
    catalog: Catalog = field(default_factory=Catalog)
    disabled: tuple[Disabled, ...] = ()
    revision: str | None = None  # Only a bundle has one.
    edition: int = 1
    models: tuple[Rule, ...] = ()

    @property
    def rules(self) -> tuple[Rule, ...]:
        return self.models + self.backends + self.devices + self.variants + self.options
