"""This module adds up what each model cost a program, over all of its processes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..audit.inputs import Archive
from ..audit.live import Process
from ..audit.records import Event
from ..engine.errors import InputError
from ..engine.plan import DEFAULT_VARIANT, candidate_id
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
        """Name its EP and device."""
        return str(replace(candidate_id(self.record), variant=DEFAULT_VARIANT, backend=None))

    @property
    def form(self) -> str:
        """Name its variant and backend, unless they go without saying."""
        name, backend, parts = self.record.variant, self.record.backend, []
        if name != DEFAULT_VARIANT:
            variants = self.decision.model.variants if self.decision else ()
            precision = next((each.precision for each in variants if each.name == name), None)
            parts.append(f"variant {name}" + (f" ({precision})" if precision not in (None, name) else ""))
        return ", ".join([*parts, f"backend {backend}"] if backend else parts)


def costs_of(folder: Path, processes: Iterable[Process]) -> list[ModelCost]:
    """Return the costs that a folder's processes report, the model that ran for longest first."""
    costs: dict[object, ModelCost] = {}
    archive = Archive()
    for process in processes:
        for model in process.models:
            key = model.record.model, model.record.package, candidate_id(model.record), model.usage.file
            cost = costs.setdefault(key, ModelCost(model.record))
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
