"""This module builds a session and holds it to its plan, since ONNX Runtime has silent ways to the CPU."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import field, replace
from typing import TYPE_CHECKING, Any, Self

from ..engine.catalog import CPU_EP
from ..engine.immutable import immutable
from ..engine.kinds import short_ep
from ..engine.plan import Plan, without_refused
from ..storage.locks import Lock
from .library import brief, native
from .listing import available_providers
from .options import session_arguments, with_providers
from .private import (
    WithRunOptions,
    check_private_names,
    native_of,
    new_shell,
    register_operators,
    set_native,
    wrapper_module,
)
from .recorder import ConfigureError, Setup

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, SessionOptions

CONFIG_VARIABLE = "ORT_LOAD_CONFIG_FROM_MODEL"

_SLIVER = 0.2  # An EP that takes a smaller share of the nodes gets a warning.

_variable_lock = Lock()
_hiding: list[str] = []


@immutable
class Observation:
    """Holds what sessions say of themselves: the EPs that they hold, and how many nodes each took.

    `cpu_operators` counts, by operator, the nodes that another EP left to the CPU EP.
    """

    providers: tuple[str, ...] = ()
    nodes: Mapping[str, int] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    cpu_operators: Mapping[str, int] = field(default_factory=dict)

    def __add__(self, other: Observation) -> Observation:
        providers = tuple(dict.fromkeys(self.providers + other.providers))
        nodes = dict(Counter(self.nodes) + Counter(other.nodes))
        operators = dict((Counter(self.cpu_operators) + Counter(other.cpu_operators)).most_common())
        return Observation(providers, nodes, self.warnings + other.warnings, operators)

    def share(self, plan: Plan) -> float | None:
        """Return the part of the nodes that the plan's EPs took, or None if unknown, as for a `.ort` file.

        The CPU EP counts only as the winner.
        """
        own = [provider for provider in plan.providers if provider.name != CPU_EP or plan.ep == CPU_EP]
        names = {name for provider in own for name in (provider.name, provider.ort_name)}
        if total := sum(self.nodes.values()):
            return sum(self.nodes.get(name, 0) for name in names) / total
        return 1.0 if plan.ep == CPU_EP else None


class PlanError(Exception):
    """A plan did not give a session that can be trusted."""

    def __init__(self, message: str, observed: Observation | None = None) -> None:
        super().__init__(message)
        self.observed = observed or Observation()

    def about(self, subject: str | None) -> Self:
        """Return the same error, saying first which role or step it is about."""
        if subject:
            self.args = (f"{subject}: {self}",)
        return self


class LeftOutError(PlanError):
    """ONNX Runtime built the session without one of the plan's EPs, and told only its log why."""


def open_session(
    plan: Plan, path: str, setup: Setup, *, compiled: bool = False, quiet: bool = False
) -> tuple[InferenceSession, Observation]:
    """Build one file's session on a plan, and check it. A `quiet` one logs and writes nothing.

    Raises PlanError, or ConfigureError for what the program's own `configure` raised.
    """
    check_private_names()  # An ONNX Runtime that cannot be used is no fault of the plan.
    for provider in plan.providers:
        if not provider.hardware and provider.ort_name not in available_providers():
            raise PlanError(f"the installed ONNX Runtime has no {short_ep(provider.name)}")
    try:
        arguments = session_arguments(plan, path, setup)
        if quiet:
            silence(arguments["sess_options"])
        session = _new_session(**arguments)
        observed = _observe(session)
    except ConfigureError:
        raise
    except Exception as error:
        if isinstance(error, getattr(native(), "ModelLoadCanceled", ())):
            raise ConfigureError("the program cancelled the load:") from error
        if plainer := without_refused(plan, str(error)):
            return open_session(plainer, path, setup, compiled=compiled, quiet=quiet)
        raise PlanError(brief(error)) from error
    _check(plan, observed, compiled=compiled, needs_a_node=plan.ep != setup.own_ep)
    if not compiled and (warning := _sliver(plan, observed)):
        observed = replace(observed, warnings=(warning,))
    if plan.run_options:
        set_native(session, WithRunOptions(native_of(session), plan.run_options))
    return session, observed


def _new_session(
    path_or_bytes: str | bytes,
    sess_options: SessionOptions,
    providers: Sequence[tuple[str, dict[str, str]]] = (),
    disabled_optimizers: Iterable[str] | None = None,
    **_: object,
) -> InferenceSession:
    """Do what the constructor of `InferenceSession` does, which a program may have patched."""
    by_name = dict(providers)
    register_operators(sess_options, by_name)
    with _ignoring_models_settings():
        built = native().InferenceSession(sess_options, path_or_bytes, isinstance(path_or_bytes, str), False)
    built.initialize_session(list(by_name), list(by_name.values()), set(disabled_optimizers or ()))
    return new_shell(built, path_or_bytes, sess_options)


@contextmanager
def _ignoring_models_settings() -> Iterator[None]:
    """Hide `CONFIG_VARIABLE` from native code, which would drop all of a plan's options for the model's.

    `os.environ`, which is what Python code reads, does not change.
    """
    if not (value := os.environ.get(CONFIG_VARIABLE)):
        yield
        return
    with _variable_lock:
        _hiding.append(value)
        os.putenv(CONFIG_VARIABLE, "0")
        try:
            yield
        finally:
            if len(_hiding) == 1:  # A signal handler may have built this session in the middle of another.
                os.putenv(CONFIG_VARIABLE, value)
            _hiding.pop()


def silence(options: Any) -> None:
    """Let a session log nothing and write no file, whatever the program asked for."""
    options.log_severity_level, options.enable_profiling, options.optimized_model_filepath = 4, False, ""


def compile_model(plan: Plan, source: str, target: str, setup: Setup) -> None:
    """Write the EPContext model of `source` to `target`, and its other files beside it."""
    options = with_providers(plan, setup)  # They hold what the compiler only points to.
    chosen = "graph_optimization_level" in plan.session
    compiler = wrapper_module().ModelCompiler(
        options,
        source,
        embed_compiled_data_into_model=False,  # An embedded one loads ten times slower.
        external_initializers_file_path="weights.data",  # What stays on the CPU may pass 2 GB.
        flags=native().OrtCompileApiFlags.ERROR_IF_NO_NODES_COMPILED,
        **({"graph_optimization_level": options.graph_optimization_level} if chosen else {}),
    )
    with _ignoring_models_settings():
        compiler.compile_to_file(target)


def _observe(session: InferenceSession) -> Observation:
    nodes, operators = Counter[str](), Counter[str]()
    providers = tuple(native_of(session).get_providers())
    for part in native_of(session).get_provider_graph_assignment_info():
        nodes[part.ep_name] += len(taken := part.get_nodes())
        if part.ep_name == CPU_EP and providers[0] != CPU_EP:
            operators.update(node.op_type for node in taken)
    return Observation(providers, dict(nodes), cpu_operators=dict(operators.most_common()))


def _check(plan: Plan, observed: Observation, *, compiled: bool, needs_a_node: bool) -> None:
    """Raise PlanError unless the plan holds. A share of a `compiled` model's few nodes means nothing."""
    for provider in plan.providers:
        if provider.name not in observed.providers and provider.ort_name not in observed.providers:
            held = ", ".join(map(short_ep, observed.providers))
            raise LeftOutError(f"ONNX Runtime left {short_ep(provider.name)} out, and used {held}", observed)
    if (share := observed.share(plan)) is None:
        return
    name = short_ep(plan.ep)
    if needs_a_node and not share:
        raise PlanError(f"{name} took none of the {sum(observed.nodes.values())} nodes", observed)
    if not compiled and plan.min_node_share is not None and share < plan.min_node_share:
        message = f"{name} took {share:.1%} of the nodes, and `min_node_share` is {plan.min_node_share:g}"
        raise PlanError(message, observed)


def _sliver(plan: Plan, observed: Observation) -> str | None:
    """Return a warning if the model runs on the CPU in all but name, and no rule says what share will do."""
    share, total = observed.share(plan), sum(observed.nodes.values())
    if share is None or share >= _SLIVER or plan.min_node_share is not None:
        return None
    taken = f"only {round(share * total)}" if share else "none"
    return f"{short_ep(plan.ep)} took {taken} of the {total} nodes; the CPU EP runs the rest"
