"""Rules as data: what the loader produces, the cache keeps and the audit log stores."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field
from typing import Any

from .catalog import Catalog
from .conditions import ALWAYS, Condition
from .facts import ContextKey
from .immutable import immutable
from .model import Model
from .table import Table

BUILTIN = "builtin:"
SIBLINGS = "siblings"

EDITION = 2
"""How the engine reads a ruleset. Every policy that is loaded, from files or a bundle, gets this edition.

An audit log stores the edition with the rules. What releases up to 0.2.0 stored is of edition 1, and still
replays to the plans of its day. Each difference is behind `Evaluator.first_edition`.
"""


@immutable
class Order:
    """Sort by a fact's value, or by the first of `entries` that is true."""

    fact: str | None = None
    highest: bool = False
    entries: tuple[Condition, ...] = ()
    as_version: bool = False  # `newest` and `oldest` read text as versions


@immutable
class Setting:
    """One key of a plan, such as `("session", "intra_op_num_threads")`. A value of None unsets it."""

    key: tuple[str, ...]
    value: Any = None
    condition: Condition | None = None  # the value of `with_devices`
    line: int = 0
    folder: str = ""  # of the rule file, if the value is a list of paths that may be relative to it


@immutable
class Supply:
    """What a `models` rule gives a program's file: other variants, samples, or both."""

    source: str | None = None  # `SIBLINGS`, or the path of a manifest, package or folder
    component: str | None = None
    samples: tuple[str, ...] = ()
    folder: str = ""  # of the rule file, where relative paths start
    bundled: Model | None = None  # what `source` held when the bundle was made


@immutable
class Rule:
    """`effect` is `supply`, `backend`, `deny`, `prefer`, `avoid`, `order`, `table` or `options`."""

    id: str
    file: str
    line: int
    effect: str
    when: Condition = ALWAYS
    if_unknown: str = "skip"
    exempt: tuple[Condition, ...] = ()  # from `disable` entries that have a `when`
    reason: str | None = None
    backends: tuple[str, ...] = ()
    order: Order | None = None
    table: Table | None = None
    settings: tuple[Setting, ...] = ()
    description: str | None = None
    link: str | None = None
    review_by: str | None = None
    locked: bool = False
    row_settings: tuple[tuple[Setting, ...], ...] = ()  # of an `options` rule's table, for each row
    yields_to: tuple[str, ...] = ()  # globs of the keys beside which an `options` rule sets nothing
    supply: Supply | None = None

    @property
    def builtin(self) -> bool:
        return self.file.startswith(BUILTIN)


@immutable
class Disabled:
    """An entry under `disable`. `partly`: it only exempts some candidates."""

    id: str
    file: str
    line: int
    partly: bool = False


@immutable
class Ruleset:
    """A policy with its includes resolved and its disabled rules gone. In a section, earlier wins."""

    context: Mapping[str, ContextKey] = field(default_factory=dict)
    backends: tuple[Rule, ...] = ()
    devices: tuple[Rule, ...] = ()
    variants: tuple[Rule, ...] = ()
    options: tuple[Rule, ...] = ()
    catalog: Catalog = field(default_factory=Catalog)
    disabled: tuple[Disabled, ...] = ()
    revision: str | None = None  # of the bundle that it came from
    edition: int = 1
    models: tuple[Rule, ...] = ()

    @property
    def rules(self) -> tuple[Rule, ...]:
        return self.models + self.backends + self.devices + self.variants + self.options
