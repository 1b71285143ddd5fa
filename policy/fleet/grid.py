"""A grid is one HTML page, with a row for each kind of host and a column for each model."""

from __future__ import annotations

import base64
import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from importlib.resources import files
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from ..engine.explain import headline, ranking_lines
from ..engine.inventory import Inventory
from ..engine.kinds import short_ep
from ..engine.plan import DEFAULT_VARIANT
from ..engine.policy import Decision, evaluation_of
from ..engine.text import counted, printable, some
from .cohorts import Cohort, Destination, Equipment, Fleet, R, count_hosts, working_copy
from .scenarios import Workload

Outcome = TypeVar("Outcome", bound=Hashable)

MOST_EXPLAINED = 5_000  # Each explained entry is decided again, and takes room in the page.
MOST_LISTED = 1_000

_IMPACTS = ("to_nothing", "to_cpu", "moved", "options", None)  # The most urgent comes first.
_urgency = attrgetter("urgency")


class GridEntry(NamedTuple):
    """An entry holds those hosts of a cell that have the same result."""

    cohorts: Sequence[Cohort[Any]]
    impact: str | None
    before: Destination | None
    after: Destination | None
    title: str
    details: Sequence[str]
    decide: Callable[[Inventory], Sequence[Decision]]  # A change has two decisions.
    condition: str = ""  # It names the callers, if it holds only for some.

    @property
    def hosts(self) -> int:
        return sum(len(cohort.hosts) for cohort in self.cohorts)

    @property
    def urgency(self) -> tuple[int, bool, int]:
        return _IMPACTS.index(self.impact), bool(self.condition), -self.hosts


def grid_page(
    fleet: Fleet[R],
    kind_of: Callable[[Cohort[R]], str],
    outcomes_of: Callable[[Equipment, R], Iterable[Outcome]],
    entry_of: Callable[[Workload, Outcome, list[Cohort[R]]], GridEntry],
    around: Mapping[str, Any],
) -> str:
    """Return the page, which a script builds from data. It only ever sets text, and may do nothing else.

    Args:
        fleet: Its workloads are the columns.
        kind_of: Names a cohort's row.
        outcomes_of: Says what a result comes to. The cohorts of a cell with an equal outcome share an entry.
        entry_of: Makes that entry.
        around: The rest of what grid.js reads: headings, and a list or a table.
    """
    kinds: dict[str, list[Cohort[R]]] = defaultdict(list)
    for cohort in fleet.cohorts:
        kinds[kind_of(cohort)].append(cohort)

    def cell(cohorts: list[Cohort[R]], name: str) -> list[GridEntry]:
        alike = defaultdict(list)
        for cohort in (each for each in cohorts if name in each.results):
            for outcome in outcomes_of(cohort.equipment, cohort.results[name]):
                alike[outcome].append(cohort)
        return sorted((entry_of(fleet.workloads[name], *each) for each in alike.items()), key=_urgency)

    rows = {kind: [cell(kinds[kind], name) for name in fleet.workloads] for kind in sorted(kinds)}
    page, style, script = (_asset(suffix) for suffix in ("html", "css", "js"))
    data = _printable({"models": list(fleet.workloads), **around}) | _grid(rows)
    parts = {
        "policy": f"default-src 'none'; style-src '{_hash(style)}'; script-src '{_hash(script)}'",
        "style": style,
        "script": script,
        "data": json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    }
    return re.sub(r"\{\{(\w+)\}\}", lambda match: parts[match[1]], page)


def _grid(grid: Mapping[str, Sequence[Sequence[GridEntry]]]) -> dict[str, Any]:
    """A fleet repeats few lines very often, so entries hold positions in `texts`."""
    texts: dict[str, int] = {}

    def numbered(lines: Iterable[str]) -> list[int]:
        return [texts.setdefault(line, len(texts)) for line in lines]

    def plain(entry: GridEntry) -> list[Any]:
        names = [host for cohort in entry.cohorts[:4] for host in cohort.hosts[:4]]
        title = f"{counted(entry.hosts, 'host')}, {entry.title}"
        words = (
            _ep(entry.after),
            _note(entry.after),
            _was(entry),
            entry.condition,
            title,
            entry.cohorts[0].source,
        )
        details = numbered([*entry.details, f"hosts: {some(names, entry.hosts)}"])
        decisions = entry.decide(working_copy(entry.cohorts[0])) if id(entry) in explained else []
        rankings = [numbered(_ranking(each)) for each in decisions]
        return [entry.impact, entry.hosts, numbered(words), details, rankings]

    entries = sorted((entry for row in grid.values() for cell in row for entry in cell), key=_urgency)
    explained = set(map(id, entries[:MOST_EXPLAINED]))
    columns = list(zip(*grid.values(), strict=True))
    return {
        "columns": sorted(range(len(columns)), key=lambda position: _worst(columns[position])),
        "rows": [
            {
                "name": printable(name),
                "hosts": count_hosts(each for cell in row for entry in cell for each in entry.cohorts),
                "cells": [list(map(plain, cell)) for cell in row],
            }
            for name, row in sorted(grid.items(), key=lambda item: _worst(item[1]))
        ],
        "texts": list(map(printable, texts)),
    }


def _ep(destination: Destination | None) -> str:
    return short_ep(destination.ep) if destination else ""


def _note(destination: Destination | None) -> str:
    """Return what a cell says under its EP."""
    if destination is None:
        return ""
    kind = None if _ep(destination) == "CPU" else destination.device_type.upper()
    variant = None if destination.variant == DEFAULT_VARIANT else destination.variant
    return ", ".join(filter(None, (kind, variant)))


def _was(entry: GridEntry) -> str:
    """Return the first thing that differs."""
    before, after = entry.before, entry.after
    if before is None or after is None or before.ep != after.ep:
        return "" if before == after else _ep(before) or "nothing"
    if before.device_type != after.device_type:
        return before.device_type.upper()
    pairs = (before.device, after.device), (before.variant, after.variant), (before.backend, after.backend)
    return next((old or "" for old, new in pairs if old != new), "")


def _ranking(decision: Decision) -> list[str]:
    return [headline(evaluation_of(decision)), "", *ranking_lines(decision.inventory, decision.candidates)]


def _worst(cells: Iterable[Sequence[GridEntry]]) -> int:
    """Put the rows and columns that hold the most urgent entries where they are seen first."""
    return min((_IMPACTS.index(cell[0].impact) for cell in cells if cell), default=len(_IMPACTS))


def _printable(data: Any) -> Any:
    if isinstance(data, Mapping):
        return {key: _printable(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return list(map(_printable, data))
    return printable(data) if isinstance(data, str) else data


def _asset(suffix: str) -> str:
    return files(__package__).joinpath(f"grid.{suffix}").read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
