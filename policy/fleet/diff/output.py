"""A diff is shown as text, as a comment for a pull request, and as an HTML page."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ...engine.facts import CONTEXT
from ...engine.inventory import Inventory
from ...engine.kinds import short_ep
from ...engine.policy import Decision
from ...engine.templates import CACHE_DIR
from ...engine.text import counted, printable, some
from ..cohorts import Cohort, Destination, Equipment, typed_device
from ..grid import MOST_LISTED, GridEntry, grid_page
from ..scenarios import Workload
from .causes import ASSUMED, CATALOG, CONTEXT_DEFAULT, Cause, OptionChange
from .changes import CatalogChange, Change, Diff, change_of
from .comparison import FleetComparison, Impact, Transitions

HEADINGS: Mapping[Impact, str] = {
    "to_nothing": "Nothing is eligible any more",
    "to_cpu": "Drops to the CPU",
    "moved": "Moves",
    "options": "Stays, with other options",
}
CATALOG_HEADING = "Catalog changes, whose effect on discovery a saved inventory cannot show"

_VERBS = {
    "deny": "denies",
    "rank": "decides",
    "backend": "chooses this backend",
    "options": "sets this",
    "supply": "supplies variants",
}
_OUTSIDE = {
    CATALOG: "by a change of the catalog",
    ASSUMED: "by the assumed facts",
    CONTEXT_DEFAULT: "by a new default of the context",
}
_NAMED = 4

SIZE_LIMIT = 60_000  # GitHub refuses a comment of more than 65,536 characters.

_LONGEST_NAME = 200
_MOST_OF_A_SECTION = 25
_MOST_DETAILS = 12
_ROOM_FOR_HEADINGS = 1_000


class Wording:
    """All forms of a diff share its wording. Each has its own `quote` for the texts that come from files."""

    def __init__(self, quote: Callable[[str], str] = printable) -> None:
        self._quote = quote

    def verdict(self, diff: Diff) -> str:
        catalog = f" The catalog has {counted(len(diff.catalog), 'change')}." * bool(diff.catalog)
        if not diff.changed:
            fleet = f"{counted(diff.hosts, 'host')} and {counted(diff.models, 'model')}"
            return f"No plan changes, for {fleet}.{catalog}"
        pairs, hosts = counted(diff.pairs, "host-model pair"), counted(diff.hosts, "host")
        verb = "changes" if diff.changed == 1 else "change"
        return f"{diff.changed:,} of {pairs} {verb}, on {diff.changed_hosts:,} of {hosts}.{catalog}"

    def compared(self, diff: Diff) -> str:
        quote = self._quote
        text = " to ".join(
            quote(side.source) + (f" (revision {quote(side.revision)})" if side.revision else "")
            for side in (diff.old, diff.new)
        )
        if (assumed := diff.assumed) is None:
            return text
        facts = " and ".join(quote(f"{name}={value}") for name, value in assumed.facts.items())
        where = f" where {' and '.join(map(quote, assumed.where))}" if assumed.where else ""
        return f"{text}, assuming {facts}{where} ({counted(assumed.hosts, 'host')})"

    def headline(self, change: Change) -> str:
        """Word a change, as in `2,500 hosts with Radeon 890M GPU, model m3: AMDGPU to CPU, by rule r`."""
        device = next((self._device(each) for each in (change.old, change.new) if each and each.device), None)
        hosts = counted(len(change.hosts), "host") + (f" with {device}" if device else "")
        models = f"model {self.some(change.models)}"
        if len(change.models) > 1:
            models = counted(len(change.models), "model")
        return f"{', '.join(filter(None, (hosts, models, self.given(change.given))))}: {self.move(change)}"

    def given(self, facts: Mapping[str, str]) -> str:
        pairs = (self._quote(f"{name.removeprefix(CONTEXT)}={value}") for name, value in facts.items())
        return f"if {' and '.join(pairs)}" if facts else ""

    def move(self, change: Change) -> str:
        old, new = change.old, change.new
        start = "stays on" if change.impact == "options" else f"{self.destination(old, new)} to"
        moved = f"{start} {self.destination(new, old)}" if old or new else "other options"
        if old and new and old.device == new.device and change.other_device:
            moved += " on another device"
        return f"{moved}, {self._by(change.cause)}" if change.cause else moved

    def destination(self, own: Destination | None, other: Destination | None) -> str:
        """Name the EP, and whatever else sets it apart from the other."""
        if own is None:
            return "nothing"
        quote, ep = self._quote, short_ep(own.ep)
        text, more = quote(ep), []
        two_devices = (
            other and other.device and (own.device, own.device_type) != (other.device, other.device_type)
        )
        if ep != "CPU" and (two_devices or not own.device):
            text += f" on {self._device(own)}"
        if own.backend:
            more.append(f"backend {quote(own.backend)}")
        if own.variant:
            more.append(f"variant {quote(own.variant)}")
        return f"{text} ({', '.join(more)})" if more else text

    def catalog(self, change: CatalogChange) -> str:
        ep = self._quote(short_ep(change.ep))
        if change.key is None:
            return f"{ep} is {'added' if change.new else 'removed'}"
        return f"{ep} {self._quote(change.key)}: {self._values(change.old, change.new)}"

    def reasons(self, change: Change) -> list[str]:
        """Say where the rule stands and what it says, or list each option that changes."""
        if (cause := change.cause) is None:
            return list(map(self._option, change.options))
        if cause.file is None:
            return []
        where = self._quote(f"{cause.file}:{cause.line}")
        return [f"{where}: {self._quote(cause.reason)}" if cause.reason else where]

    def details(self, change: Change) -> list[str]:
        models = [f"models: {self.some(change.models)}"] if len(change.models) > 1 else []
        return [*self.reasons(change), *models, f"hosts: {self.some(change.hosts)}"]

    def some(self, names: Sequence[str]) -> str:
        return some([self._quote(name) for name in names[:_NAMED]], len(names), _NAMED)

    def _device(self, destination: Destination) -> str:
        return typed_device(destination, self._quote(destination.device)) if destination.device else "the CPU"

    def _values(self, *values: str | None) -> str:
        old, new = ("not set" if each is None else self._quote(each) for each in values)
        return f"was {old}, now {new}"

    def _option(self, change: OptionChange) -> str:
        quote, cause = self._quote, change.cause
        what = self._values(change.old, change.new)
        if change.option == CACHE_DIR:
            what = "a new folder, so models are compiled again"
        elif change.old == change.new:
            what = f"{quote(change.new or '')} gets another value"
        where = f" ({quote(f'{cause.file}:{cause.line}')})" if cause.file else ""
        return f"{quote(change.option)}: {what}, {self._by(cause)}{where}"

    def _by(self, cause: Cause) -> str:
        if cause.effect is None:
            return _OUTSIDE[cause]
        rule = f"rule {self._quote(cause.rule)}"
        if cause.side == "old":
            return f"as {rule} no longer {_VERBS[cause.effect]}{' it' * (cause.effect == 'deny')}"
        return f"denied by {rule}" if cause.effect == "deny" else f"by {rule}"


def sections(diff: Diff) -> list[tuple[str, list[Change]]]:
    """Return a heading for each impact that occurs, with its changes."""
    changes = _joined(diff.changes)
    return [
        (f"{HEADINGS[impact]}: {counted(pairs, 'pair')}", [c for c in changes if c.impact == impact])
        for impact, pairs in diff.impacts.items()
        if pairs
    ]


def _joined(changes: Sequence[Change]) -> list[Change]:
    """Tell the same change of options once, however many kinds of hardware have it."""
    joined: dict[object, Change] = {}
    for change in changes:
        key = (change.options or change, change.models, *change.given.items())
        if first := joined.get(key):
            hosts = tuple(sorted({*first.hosts, *change.hosts}))
            change = replace(first, old=None, new=None, hosts=hosts, pairs=len(hosts) * len(first.models))
        joined[key] = change
    return list(joined.values())


def as_text(diff: Diff) -> str:
    words = Wording()
    blocks = []
    for heading, changes in sections(diff):
        lines = [heading]
        for change in changes:
            lines += [f"  {words.headline(change)}", *(f"      {line}" for line in words.details(change))]
        blocks.append("\n".join(lines))
    if diff.catalog:
        blocks.append("\n".join([CATALOG_HEADING, *(f"  {words.catalog(each)}" for each in diff.catalog)]))
    return "\n\n".join([words.compared(diff), *blocks, words.verdict(diff)])


def as_markdown(diff: Diff) -> str:
    words = Wording(_code)
    blocks = [f"### ortpolicy diff: {words.verdict(diff)}", words.compared(diff)]
    if diff.changed:
        rows = (f"| {HEADINGS[impact]} | {pairs:,} |" for impact, pairs in diff.worst.items())
        blocks.append("\n".join(["| Change | Host-model pairs |", "|---|--:|", *rows]))
    blocks += [f"Warning: {_code(warning.replace('`', ''))}" for warning in diff.warnings[:_MOST_DETAILS]]
    if diff.catalog:
        items = [f"- {words.catalog(change)}" for change in diff.catalog[:_MOST_DETAILS]]
        if more := len(diff.catalog) - len(items):
            items.append(f"- and {more:,} more; `--json` lists them all")
        blocks += [f"#### {CATALOG_HEADING}", "\n".join(items)]
    room = SIZE_LIMIT - _ROOM_FOR_HEADINGS - len("".join(blocks).encode())
    for heading, changes in sections(diff):
        items = []
        for item in (_item(change, words) for change in changes[:_MOST_OF_A_SECTION]):
            if (room := room - len(item.encode()) - 1) < 0:
                break
            items.append(item)
        if left := changes[len(items) :]:
            pairs = counted(sum(change.pairs for change in left), "pair")
            items.append(f"- and {counted(len(left), 'more change')} ({pairs}); `--json` lists them all")
        blocks += [f"#### {heading}", "\n".join(items)]
    return "\n\n".join(blocks) + "\n"


def _item(change: Change, words: Wording) -> str:
    details = words.details(change)
    if len(details) > _MOST_DETAILS:
        details[_MOST_DETAILS - 3 : -2] = [f"and {len(details) - _MOST_DETAILS + 1} more options"]
    return "\n".join([f"- {words.headline(change)}", *(f"  - {line}" for line in details)])


def _code(text: str) -> str:
    """Make a code span, in which HTML, links and @mentions are text. Do not put one in a table."""
    text = printable(text)
    if len(text) > _LONGEST_NAME:
        text = text[: _LONGEST_NAME - 1] + "…"
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text or not text else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def as_page(diff: Diff, fleet: FleetComparison) -> str:
    words, listed = Wording(), diff.changes[:MOST_LISTED]
    around = {
        "command": "diff",
        "subject": words.compared(diff),
        "verdict": words.verdict(diff),
        "warnings": diff.warnings,
        "tiles": [
            *([impact, HEADINGS[impact], pairs] for impact, pairs in diff.worst.items()),
            [None, "Unchanged", diff.pairs - diff.changed],
        ],
        "catalog": list(map(words.catalog, diff.catalog)),
        "changes": [[each.impact, words.headline(each), words.details(each), each.models] for each in listed],
        "leftOut": len(diff.changes) - len(listed),
    }
    return grid_page(fleet, lambda cohort: str(cohort.equipment), _outcomes, partial(_entry, fleet), around)


_Outcome = tuple[int, Change | None, Destination | None, Destination | None]


def _outcomes(equipment: Equipment, transitions: Transitions) -> Iterator[_Outcome]:
    for at, each in transitions:
        yield at, change_of(each, equipment), equipment.destination(each.old), equipment.destination(each.new)


def _entry(
    fleet: FleetComparison, workload: Workload, outcome: _Outcome, alike: list[Cohort[Any]]
) -> GridEntry:
    at, change, before, after = outcome
    words, scenario = Wording(), fleet.sides.scenarios[at]

    def decide(inventory: Inventory) -> Sequence[Decision]:
        assumed = fleet.assumptions.apply(inventory)
        if change is None:
            return [workload.decide(fleet.sides.new.policy, assumed, scenario)]
        return fleet.sides.decide(workload, scenario, inventory, assumed)

    if change is None:
        return GridEntry(
            alike, None, before, after, f"no change: {words.destination(after, None)}", (), decide
        )
    given = words.given(scenario.given)
    title = f"{given}: {words.move(change)}" if given else words.move(change)
    return GridEntry(alike, change.impact, before, after, title, words.reasons(change), decide, given)
