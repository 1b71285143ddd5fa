"""This module adds up what each model cost a program, over all of its processes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..audit.inputs import Archive
from ..audit.live import Process
from ..audit.records import Event
from ..engine.errors import InputError
from ..engine.plan import candidate_id
from ..engine.policy import Decision
from ..sessions.usage import Shape, Usage


@dataclass
class ModelCost:
    """Holds what one model file cost in one place, for one package.

    Attributes:
        record: One process's record, which names the model and its plan.
        decision: That process's decision, unless it could not be saved.
        usage: The figures of all processes.
        builds: How often each process built it, by the process's id.
        forked: Whether a process called a session that was built before it was forked.
    """

    record: Event
    decision: Decision | None = None
    usage: Usage = field(default_factory=Usage)
    builds: Counter[int] = field(default_factory=Counter)
    forked: bool = False

    @property
    def name(self) -> str:
        return self.record.model

    @property
    def place(self) -> str:
        return str(candidate_id(self.record))


def costs_of(folder: Path, processes: Iterable[Process]) -> list[ModelCost]:
    """Return the costs that a folder's processes report, the model that ran for longest first."""
    costs: dict[object, ModelCost] = {}
    archive = Archive()
    for process in processes:
        for model in process.models:
            new = ModelCost(model.record)
            cost = costs.setdefault((new.name, model.record.package, new.place, model.usage.file), new)
            if cost.decision is None:
                with suppress(InputError):
                    cost.decision = archive.decision(folder, model.record.inputs, model.record.request)
            cost.usage += model.usage
            cost.builds[process.pid] += model.usage.builds
            cost.forked |= model.forked and model.usage.calls > 0
    return sorted(costs.values(), key=lambda cost: (-cost.usage.seconds, cost.name, cost.place))


def show_seconds(seconds: float) -> str:
    """Show a time to two or three digits, in the unit that suits it."""
    for unit, size in (("h", 3600), ("min", 60), ("s", 1), ("ms", 1e-3)):
        if (number := seconds / size) >= (2 if size > 1 else 0.9995):
            return f"{number:,.{1 if number < 9.95 else 0}f} {unit}"
    return f"{seconds * 1e6:.0f} us"


def show_shape(shape: Shape) -> str:
    """Show the different shapes among a call's inputs, as in `1x3x48x192`."""
    shapes = dict.fromkeys(filter(None, shape.inputs.values()))
    return " + ".join("x".join(map(str, each)) for each in shapes) or "scalar"
