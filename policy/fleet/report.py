"""A report says what runs where in a fleet under one policy, as data, text, a spreadsheet or a page."""

from __future__ import annotations

import csv
import io
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal

from ..engine.errors import bad_input, prefixing
from ..engine.facts import DEVICE_TYPES, Fact, Facts
from ..engine.inventory import Inventory, targets_of
from ..engine.kinds import short_ep, show_size
from ..engine.model import variant_facts_of
from ..engine.policy import Policy, context_of, ruleset_of
from ..engine.request import ContextValues, read_context
from ..engine.text import columns, counted, printable, some
from ..language.vocabulary import Vocabulary
from .cohorts import Assignment, Cohort, Destination, Fleet, assignment, least, unjudged_denies, working_copy
from .equivalence import Equivalence, device_ids, of_target, of_variant
from .grid import MOST_LISTED, GridEntry, grid_page
from .scenarios import PLAIN, Workload

_HEADINGS = ("model", "EP", "type", "device", "variant", "needs", "device memory", "hosts", "names")
_TILES = {
    "gpu": (None, "On a GPU"),
    "npu": (None, "On an NPU"),
    "cpu": (None, "On the CPU"),
    "nothing": ("to_nothing", "Nothing is eligible"),
}
_MOST_NAMES_IN_A_CELL = 100  # A spreadsheet cuts a cell at 32,767 characters.
_NOWHERE: Mapping[str, Any] = dict.fromkeys(Destination.__match_args__)
_Group = tuple[str | None, ...]


@dataclass(frozen=True)
class ReportRow:
    """A row says where a model runs on some hosts. With nothing eligible, `ep` and what follows are None."""

    group: dict[str, str | None]  # It has the value of each fact of `--by`.
    model: str
    ep: str | None
    device_type: str | None
    device: str | None  # It names the product and its memory, and is None for the CPU.
    variant: str | None
    backend: str | None
    model_memory: int | None  # The variant needs so many bytes.
    device_memory: int | None  # The device has at least so many on each of the hosts.
    hosts: tuple[str, ...]


@dataclass(frozen=True)
class FleetReport:
    """`ortpolicy report --json` prints this. `pairs` counts host-model pairs by type of device.

    `unjudged` has the hosts on which each deny rule might apply to a winner, but a fact is unknown.
    """

    version: Literal[1]
    kind: Literal["report"]
    policy: str
    policy_digest: str
    revision: str | None
    context: dict[str, str]
    by: tuple[str, ...]
    hosts: int
    models: int
    pairs: dict[str, int]
    rows: tuple[ReportRow, ...]
    warnings: tuple[str, ...]
    unjudged: dict[str, tuple[str, ...]] = field(default_factory=dict)


class FleetUnderPolicy(Fleet[Assignment | None]):
    """Each host is decided under the policy that `source` names. `by` holds the facts to group by."""

    def __init__(
        self,
        source: str,
        policy: Policy,
        context: ContextValues,
        workloads: Mapping[str, Workload],
        by: Sequence[str] = (),
    ) -> None:
        super().__init__(workloads)
        ruleset = ruleset_of(policy)
        self.source, self.context = source, read_context({**context_of(policy), **context}, ruleset.context)
        self.policy = Policy(ruleset, self.context)
        self.by = dict(_groupable(name, policy) for name in by)
        self.variants: dict[Workload, dict[str, Facts]] = defaultdict(dict)  # `models` rules may add some.
        self._equivalence = Equivalence([self.policy], [each.model for each in workloads.values()], [PLAIN])

    def class_of(self, inventory: Inventory) -> Hashable:
        return self._equivalence.key(inventory)

    def results_of(
        self, inventory: Inventory, workloads: Iterable[Workload], unjudged: set[str]
    ) -> Iterator[Assignment | None]:
        for workload in workloads:
            decision = workload.decide(self.policy, inventory)
            for each in variant_facts_of(decision.model):
                self.variants[workload][each.variant.name] = each.stated
            unjudged.update(unjudged_denies(decision))
            yield assignment(decision)

    def shown_of(self, inventory: Inventory) -> Hashable:
        if not self.by:
            return None
        return tuple([self.group(facts) for facts in _facts_by_winner(inventory).values()])

    def group(self, facts: Facts) -> _Group:
        return tuple([_shown(fact, facts.get(name)) for name, fact in self.by.items()])


def summarise(fleet: FleetUnderPolicy, warnings: Iterable[str] = ()) -> FleetReport:
    found = defaultdict[tuple[_Group, str, Destination | None], list[tuple[list[str], int | None]]](list)
    variants = {name: fleet.variants[each] for name, each in fleet.workloads.items()}
    for cohort in fleet.cohorts:
        targets = _facts_by_winner(working_copy(cohort)) if fleet.by else {}
        for name, assigned in cohort.results.items():
            model = fleet.workloads[name].model
            group: _Group = ()
            if fleet.by and assigned:
                target = targets[assigned.ep, assigned.device]
                group = fleet.group({**target, **variants[name][assigned.variant]})
            elif fleet.by:
                group = fleet.group({**targets[None], "model.name": model.name, "model.arch": model.arch})
            memory = cohort.least_memory[assigned.device] if assigned else None
            found[group, name, cohort.equipment.destination(assigned)].append((cohort.hosts, memory))
    rows = [
        ReportRow(
            group=dict(zip(fleet.by, group, strict=True)),
            model=name,
            **(vars(destination) if destination else _NOWHERE),
            model_memory=variants[name][destination.variant or ""]["model.memory"] if destination else None,
            device_memory=least(memory for _, memory in members),
            hosts=tuple(sorted(host for hosts, _ in members for host in hosts)),
        )
        for (group, name, destination), members in found.items()
    ]
    pairs = dict.fromkeys((*DEVICE_TYPES, "nothing"), 0)
    for row in rows:
        pairs[row.device_type or "nothing"] += len(row.hosts)
    return FleetReport(
        version=1,
        kind="report",
        policy=fleet.source,
        policy_digest=fleet.policy.digest,
        revision=ruleset_of(fleet.policy).revision,
        context={key: str(value) for key, value in fleet.context.items()},
        by=tuple(fleet.by),
        hosts=fleet.hosts,
        models=len(fleet.workloads),
        pairs=pairs,
        rows=tuple(sorted(rows, key=_row_order)),
        warnings=(*warnings, *fleet.warnings),
        unjudged=fleet.unjudged,
    )


def as_text(report: FleetReport) -> str:
    heading, *lines = columns([_HEADINGS, *map(_cells, report.rows)], indent="  " if report.by else "")
    blocks = [printable(_subject(report))]
    for title, members in groupby(zip(report.rows, lines, strict=True), lambda pair: _title(pair[0].group)):
        rows, texts = zip(*members, strict=True)
        hosts = counted(len({host for row in rows for host in row.hosts}), "host")
        blocks.append("\n".join([*([printable(f"{title}: {hosts}")] if title else []), heading, *texts]))
    return "\n\n".join([*blocks, _verdict(report)])


def as_csv(report: FleetReport) -> bytes:
    """Return the rows, with the byte order mark by which spreadsheets know UTF-8. Sizes are in bytes."""
    writer = csv.writer(file := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
    own = [name for name in ReportRow.__match_args__ if name not in ("group", "hosts")]
    writer.writerow(map(_inert, [*report.by, *own, "hosts", "host_names"]))
    for row in report.rows:
        names = some(row.hosts, most=_MOST_NAMES_IN_A_CELL)
        cells = [*row.group.values(), *(getattr(row, name) for name in own), len(row.hosts), names]
        writer.writerow(map(_inert, cells))
    return file.getvalue().encode("utf-8-sig")


def as_page(report: FleetReport, fleet: FleetUnderPolicy) -> str:
    def kind_of(cohort: Cohort[Any]) -> str:
        group = zip(fleet.by, fleet.group(_facts_by_winner(working_copy(cohort))[None]), strict=True)
        title = _title({name: value for name, value in group if name.startswith("host.")})
        return f"{title}: {cohort.equipment}" if title else str(cohort.equipment)

    def entry(workload: Workload, to: Destination | None, alike: list[Cohort[Any]]) -> GridEntry:
        impact, title = (None, str(to)) if to else ("to_nothing", "nothing is eligible")
        return GridEntry(alike, impact, to, to, title, (), lambda own: [workload.decide(fleet.policy, own)])

    listed = [
        [*(value or "" for value in row.group.values()), *_cells(row)] for row in report.rows[:MOST_LISTED]
    ]
    around = {
        "command": "report",
        "subject": _subject(report),
        "verdict": _verdict(report),
        "warnings": report.warnings,
        "tiles": [[*_TILES[kind], pairs] for kind, pairs in report.pairs.items()],
        "table": [[*report.by, *_HEADINGS], *listed],
        "leftOut": len(report.rows) - len(listed),
    }
    return grid_page(fleet, kind_of, lambda equipment, result: [equipment.destination(result)], entry, around)


def _groupable(name: str, policy: Policy) -> tuple[str, Fact]:
    with prefixing("`--by`: "):
        name, fact = Vocabulary({}, ruleset_of(policy).catalog).fact(name.strip())
    if not (of_target(name) or of_variant(name)):
        help = "it takes a fact of the host, the device, the EP or the model, such as `host.labels.pool`"
        raise bad_input(f"`--by` cannot group by `{name}`", help)
    return name, fact


def _facts_by_winner(inventory: Inventory) -> dict[tuple[str, int] | None, Facts]:
    """Return the facts by an assignment's EP and device. With nothing eligible, they are the host's."""
    ids, targets = device_ids(inventory), targets_of(inventory)
    whole = targets[0].stated if targets else inventory.host.stated
    host = {name: value for name, value in whole.items() if name.startswith("host.")}
    return {None: host, **{(each.entry.ep, ids.index(each.device.id)): each.stated for each in targets}}


def _shown(fact: Fact, value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value and value.strip()
    return fact.show(set(value) if isinstance(value, list | tuple) else value)


def _row_order(row: ReportRow) -> tuple[object, ...]:
    group = [(value is None, value or "") for value in row.group.values()]
    kind = (None, *DEVICE_TYPES).index(row.device_type)
    return group, row.model, kind, -len(row.hosts), row.device or "", row.ep or "", row.variant or ""


def _cells(row: ReportRow) -> list[str]:
    ep = "nothing" if row.ep is None else short_ep(row.ep) + f" ({row.backend})" * bool(row.backend)
    sizes = ("" if size is None else show_size(size) for size in (row.model_memory, row.device_memory))
    kind = (row.device_type or "").upper()
    hosts = f"{len(row.hosts):,}", some(row.hosts, most=2)
    return [row.model, ep, kind, row.device or "", row.variant or "", *sizes, *hosts]


def _title(group: Mapping[str, str | None]) -> str:
    return ", ".join(f"no {name}" if value is None else f"{name}={value}" for name, value in group.items())


def _subject(report: FleetReport) -> str:
    revision = [f"revision {report.revision}"] if report.revision else []
    return ", ".join([report.policy, *revision, *(f"{key}={value}" for key, value in report.context.items())])


def _verdict(report: FleetReport) -> str:
    fleet = f"{counted(report.models, 'model')} on {counted(report.hosts, 'host')}"
    if stranded := report.pairs["nothing"]:
        return f"{fleet}. Nothing is eligible for {counted(stranded, 'host-model pair')}."
    return f"{fleet}. Every model has a plan on every host."


def _inert(cell: str | int | None) -> str | int | None:
    """A spreadsheet would run a text that starts like a formula."""
    if not isinstance(cell, str):
        return cell
    return "'" * cell.lstrip().startswith(("=", "+", "-", "@")) + printable(cell)
