"""This module has ONNX Runtime save a prepared model, and load one in its source's place.

A prepared model is the graph after all optimisations, with its weights, plain and packed, in a second file.
ONNX Runtime maps that file into memory. It packs each weight again as it loads, and takes the mapped copy
only if the two agree, so it is the graph that ties the result to one kind of CPU.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..engine.plan import Plan
from ..models.graph import wires_of
from ..models.wire import MalformedError, OverLimitError, Wire
from .alignment import align_weights
from .library import native, ort, version, wheel_name
from .options import set_option
from .private import native_of, stand_in_for
from .recorder import Setup
from .session import Observation, PlanError, open_session

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

    from .patches import Patches

_LEVEL, _REUSE = "graph_optimization_level", "enable_mem_reuse"
_WEIGHTS_FILE = "session.optimized_model_external_initializers_file_name"
_SAVE_PACKED = "session.save_external_prepacked_constant_initializers"
_SILENT = {"log_severity_level": 4}  # ONNX Runtime warns whoever saves a graph that suits only this CPU.
_VARIABLES = ("MLAS_", "ORT_MLAS_", "ORT_USE_MLAS_", "ORT_QMOE_")  # They choose kernels and layouts.
_METADATA = (
    *("custom_metadata_map", "description", "domain"),
    *("graph_description", "graph_name", "producer_name", "version"),
)
_MOST_PARTS = 10_000  # Each is mapped by itself, and Linux gives a process 65,530 mappings.
_RANDOM_OPS = ("random", "bernoulli", "multinomial", "dropout")

_seeded: bool | None = None  # Whether the program has called `set_seed` is unknown until that is watched.


def save_prepared(plan: Plan, source: str, target: str, setup: Setup) -> Observation:
    """Write the prepared model, check that it loads as its source does, and return what the source shows.

    Raises:
        PlanError: It could not be written, does not load, or would not be its source's equal to a program.
    """

    def saving(path: Path, config: Mapping[str, str]) -> Plan:
        session = {**plan.session, **_SILENT, "optimized_model_filepath": str(path)}
        return replace(plan, session=session, config={**plan.config, **config})

    first, second = Path(target), Path(target).with_suffix(".reloaded")
    weights = first.with_suffix(".data")
    packed = {_WEIGHTS_FILE: weights.name, _SAVE_PACKED: "1"}
    session, observed = open_session(saving(first, packed), source, setup)
    expected = _interface(session)
    del session  # The two need not be in memory together.
    try:
        if align_weights(first, weights) > _MOST_PARTS:
            raise PlanError("it has too many weights to map")
        if _interface(open_prepared(saving(second, {}), source, target, setup)) != expected:
            raise PlanError("it would have other inputs, outputs or metadata")
        # At any level, ONNX Runtime drops casts that it takes for needless, and a second pass may find more.
        if _casts(second) != _casts(first):
            raise PlanError("it would round differently")
    except (MalformedError, OverLimitError):
        raise PlanError("its saved graph cannot be read") from None
    second.unlink()
    return observed


def open_prepared(plan: Plan, source: str, path: str, setup: Setup, held: object = None) -> InferenceSession:
    """Build a session on a prepared model, which shows the source's path and options. Raises PlanError.

    `held` is kept alive for as long as the native session is.

    Tensors take no buffer from each other, only from the arena. ONNX Runtime pairs them by the names of their
    dimensions, which many models give to unequal ones. A saved graph runs in another order, so it would get
    other pairs than its source, and fail on calls that the source answers.
    """
    as_it_is = {_LEVEL: "ORT_DISABLE_ALL", _REUSE: False}
    session, _ = open_session(replace(plan, session={**plan.session, **as_it_is}), path, setup, compiled=True)
    asked = setup.options()
    for name in as_it_is.keys() & plan.session.keys():
        set_option(asked, name, plan.session[name])
    stand_in_for(session, source, {name: getattr(asked, name) for name in as_it_is}, held)
    return session


def _interface(session: InferenceSession) -> list[Any]:
    built = native_of(session)
    lists = built.inputs_meta, built.outputs_meta, built.overridable_initializers
    wires = [[(wire.name, wire.type, wire.shape) for wire in each] for each in lists]
    return [*wires, *(getattr(built.model_meta, name) for name in _METADATA)]


def _casts(model: Path) -> list[list[str]]:
    with model.open("rb") as file:
        return sorted(wires_of(Wire(file), "Cast"))


def optimiser_identity() -> list[Any]:
    """Return all that tells this process's optimiser from another's, but for the CPU."""
    variables = {name: os.environ[name] for name in os.environ if name.startswith(_VARIABLES)}
    flushes_denormals = not sys.float_info.min / 2  # Constants are folded in this thread, and in its mode.
    return [version(), wheel_name(), ort().get_build_info(), variables, flushes_denormals]


def watch_seed(patches: Patches) -> None:
    """Notice calls of `set_seed`. Call this as ONNX Runtime is imported, since no call reads the seed."""
    global _seeded

    def set_seed(original: Callable[..., None], *arguments: Any, **keywords: Any) -> None:
        global _seeded
        _seeded = True
        original(*arguments, **keywords)

    patches.function(native(), "set_seed", set_seed)
    _seeded = False


def may_repeat_its_draws(ops: Iterable[str], *, if_unknown: bool) -> bool:
    """Tell whether a program may count on the very random numbers that a model with these operators draws.

    What a node draws depends on its position in the graph, and preparing changes the positions.
    """
    return (if_unknown if _seeded is None else _seeded) and any(
        op.lower().startswith(_RANDOM_OPS) for op in ops
    )
