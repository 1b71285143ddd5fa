"""A policy chooses among candidates as the plugin ABI's `SelectBestModelCandidate` does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..engine.errors import bad_input
from ..engine.inventory import EpDevice, Inventory
from ..engine.key_values import from_key_values
from ..engine.policy import Decision
from ..engine.request import ContextValues
from ..ort.listing import find, listed, snapshot
from .inventories import discover
from .policies import PolicySource, as_policy

if TYPE_CHECKING:
    from ..engine.trace import Step


@dataclass(frozen=True)
class Selection:
    """`index` is None if no candidate suits. In `decision`, each is a variant named by its index."""

    index: int | None
    decision: Decision

    @property
    def trace(self) -> tuple[Step, ...]:
        return self.decision.trace


def select_best_candidate(
    ep_device: Any,
    candidates: Sequence[Mapping[str, str]],
    context: ContextValues | None = None,
    *,
    policy: PolicySource = None,
    inventory: Inventory | None = None,
) -> Selection:
    """Pick the best candidate for one EP on one device.

    Under `builtin:default` your own rules decide first, then the EP's own `SelectBestModelCandidate` if it
    has one, then its verdicts.

    Args:
        ep_device: An entry of `onnxruntime.get_ep_devices()`, or of an inventory's `ep_devices`.
        candidates: Each has `ep_compatibility_info`, or `num_models` and `<i>.ep_compatibility_info`.
            Its other keys become `model.metadata.*`.
        context: Values for the keys that the policy declares under `context`.
        policy: A policy, or what `load_policy` takes.
        inventory: A saved machine. Its verdicts and picks stand, and no EP is asked.

    Raises:
        InputError: A candidate is malformed, or the entry is not one of this machine's.
    """
    policy, model = as_policy(policy), from_key_values(candidates)
    inventory = inventory or discover(policy, [model], context=context)
    entry = ep_device if isinstance(ep_device, EpDevice) else _entry(inventory, ep_device)
    decision = policy.decide(inventory, model, context=context, ep=entry.ep, device=entry.device)
    return Selection(int(decision.plan.variant) if decision.plan else None, decision)


def _entry(inventory: Inventory, ep_device: Any) -> EpDevice:
    if not hasattr(ep_device, "ep_name"):
        raise bad_input(f"expected one entry of `get_ep_devices()`, found a {type(ep_device).__name__}")
    wanted, listing = snapshot(ep_device), listed()
    for entry in inventory.ep_devices:
        if entry.hardware and find(entry.ort_name or entry.ep, entry.hardware, listing) == wanted:
            return entry
    raise bad_input(
        f"this entry of `{wanted.ep}` is no candidate on this machine", "`ortpolicy devices` lists them"
    )
