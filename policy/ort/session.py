"""Checking that a session is what its plan says. ONNX Runtime has several silent ways to the CPU."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import field
from typing import TYPE_CHECKING, Self

from ..engine.catalog import CPU_EP
from ..engine.immutable import immutable
from ..engine.kinds import short_ep
from ..engine.plan import Plan

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

_SLIVER = 0.2  # of the nodes


@immutable
class Observation:
    """What sessions say of themselves: the EPs that they hold, and how many nodes each took."""

    providers: tuple[str, ...] = ()
    nodes: Mapping[str, int] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    def __add__(self, other: Observation) -> Observation:
        providers = tuple(dict.fromkeys(self.providers + other.providers))
        nodes = dict(Counter(self.nodes) + Counter(other.nodes))
        return Observation(providers, nodes, self.warnings + other.warnings)

    def share(self, plan: Plan) -> float | None:
        """The part of the nodes that the plan's EPs took; None if unknown, as for a `.ort` file.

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
        """The same error, saying first which role or step it is about."""
        if subject:
            self.args = (f"{subject}: {self}",)
        return self


class LeftOutError(PlanError):
    """ONNX Runtime built the session without one of the plan's EPs, and told only its log why."""


def observe(session: InferenceSession) -> Observation:
    nodes: Counter[str] = Counter()
    for part in session.get_provider_graph_assignment_info():
        nodes[part.ep_name] += len(part.get_nodes())
    return Observation(tuple(session.get_providers()), dict(nodes))


def check(plan: Plan, observed: Observation, *, compiled: bool) -> None:
    """Raises PlanError. A `compiled` model is a few EPContext nodes, so a share of them means nothing."""
    for provider in plan.providers:
        if provider.name not in observed.providers and provider.ort_name not in observed.providers:
            held = ", ".join(map(short_ep, observed.providers))
            raise LeftOutError(f"ONNX Runtime left {short_ep(provider.name)} out, and used {held}", observed)
    if (share := observed.share(plan)) is None:
        return
    name = short_ep(plan.ep)
    if not share:
        raise PlanError(f"{name} took none of the {sum(observed.nodes.values())} nodes", observed)
    if not compiled and plan.min_node_share is not None and share < plan.min_node_share:
        message = f"{name} took {share:.1%} of the nodes, and `min_node_share` is {plan.min_node_share:g}"
        raise PlanError(message, observed)


def sliver(plan: Plan, observed: Observation) -> str | None:
    """A warning if the model runs on the CPU in all but name, and no rule has said what share will do."""
    share, total = observed.share(plan), sum(observed.nodes.values())
    if share is None or share >= _SLIVER or plan.min_node_share is not None:
        return None
    return (
        f"{short_ep(plan.ep)} took only {round(share * total)} of the {total} nodes; the CPU EP runs the rest"
    )
