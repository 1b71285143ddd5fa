"""Combining the tables of several machines. It needs neither ONNX Runtime nor the policy."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ..engine.errors import bad_input
from .folder import TunedFolder
from .report import Merged, show_options
from .tables import Cells, EditableTable, Stamp, Tables, stamp_of


def merge(sources: Sequence[Path], out: Path, *, write: bool = True) -> Merged:
    """If a model was tuned twice on one kind of machine, the later run stays, in whichever source it is."""
    others = [_read(source) for source in sources]
    folder = TunedFolder(out, with_default=not any(TunedFolder(each).lacks_default() for each in sources))
    with folder.editing(write=write) as tables:
        every = (row for each in (tables, *others) for table in each.values() for row in table.rows)
        latest = _Latest(filter(None, map(stamp_of, every)))
        warnings: list[str] = []
        for section, table in tables.items():
            table.remove(latest.outdates)
            rows = [row for other in others for row in other[section].rows if not latest.outdates(row)]
            warnings += _absorb(table, rows)
    changes = tuple(table.change() for table in tables.values())
    rule = folder.lacking_rules(tables) or ""
    return Merged(
        version=1, kind="merged", tables=changes, written=write, rule=rule, warnings=tuple(warnings)
    )


def _read(source: Path) -> Tables:
    folder = TunedFolder(source)
    if not folder.has_tables():
        raise bad_input(
            f"`{source}` is not a folder with `backends.csv`, `devices.csv` or `options.csv`",
            "name what `--out` was on each machine",
        )
    return folder.read()


class _Latest:
    """A machine's table may hold old copies of other machines' rows."""

    def __init__(self, stamps: Iterable[Stamp]) -> None:
        self._times: dict[tuple[str, ...], str] = {}
        for stamp in sorted(stamps, key=lambda each: each.time):
            self._times[stamp.machine, stamp.job] = stamp.time
            self._times[stamp.machine, stamp.job, stamp.software] = stamp.time

    def outdates(self, row: Cells) -> bool:
        if (stamp := stamp_of(row)) is None:
            return False
        # A fault stays on record for the machines that still have the software that it was found in.
        subject = (stamp.machine, stamp.job, *[stamp.software] * ("deny" in row))
        return stamp.time < self._times[subject]


def _absorb(table: EditableTable, rows: Sequence[Cells]) -> Iterator[str]:
    """Add the rows. Where two test the same and differ in effect, a person's stands, else the later one."""
    held: dict[object, Cells] = {}
    for row in table.rows:
        held.setdefault(_slot(table, row), row)
    for row in rows:
        other = held.setdefault(slot := _slot(table, row), row)
        if other is row:
            table.add(row)
        elif other != row:
            theirs, mine = stamp_of(other), stamp_of(row)
            if theirs and (mine is None or mine.time > theirs.time):
                table.remove(other.__eq__)
                table.add(row)
                held[slot] = row
            if _effect(table, row) != _effect(table, other):
                tests = ", ".join(f"{name} {cell}" for name, cell in sorted(table.tests(row)))
                effects = " and ".join(f"`{_effect(table, each)}`" for each in (other, row))
                yield f"rows for {tests} say {effects}; `{_effect(table, held[slot])}` is kept"


def _slot(table: EditableTable, row: Cells) -> object:
    """A `deny` holds wherever it stands, so it competes with no row of another effect."""
    return table.tests(row), "deny" in row


def _effect(table: EditableTable, row: Cells) -> str:
    """Return a row's effect without its reason."""
    effects = {name: cell.lower() for name, cell in sorted(table.effects(row).items())}
    return show_options(effects) if table.section == "options" else effects.get("backend") or min(effects)
