"""An inventory is discovered on this machine, or read from a file."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from ..engine.errors import wrong_type
from ..engine.inventory import Inventory, targets_of
from ..engine.model import Model
from ..engine.plain import frozen
from ..engine.policy import Policy, ruleset_of
from ..engine.request import ContextValues, read_context
from ..storage.files import StrPath, as_path
from .policies import PolicySource, as_policy


def load_inventory(path: StrPath) -> Inventory:
    """Read a machine that was saved, to decide for it anywhere.

    Args:
        path: What `ortpolicy devices --json` printed, or YAML of the same form.

    Raises:
        InputError: The file cannot be read, or has mistakes.
    """
    from ..language.inventories import read_inventory

    inventory = frozen(read_inventory(as_path("path", path)))
    _ = targets_of(inventory)  # Its facts are normalised now, so that no decision waits for that.
    return inventory


def discover(
    policy: PolicySource = None, models: Iterable[Model] = (), *, context: ContextValues | None = None
) -> Inventory:
    """Register the policy's plugins, and list this machine's devices and the EPs that drive them.

    A source or a plugin that fails raises nothing: it is in the inventory's `problems`.

    Args:
        policy: Whose catalog says which plugins to load: a policy, or what `load_policy` takes.
        models: Each EP is asked whether their compiled variants suit each device, and a plugin that can
            pick among variants is asked for its pick. The inventory keeps the answers.
        context: As for `Policy.decide`. It bears on the options that a plugin sees when it picks.

    Raises:
        InputError: The policy or the context has mistakes, or ONNX Runtime is not installed.
    """
    from ..discovery.machine import discover_inventory

    policy = as_policy(policy)
    models = list(models) if isinstance(models, Iterable) else [models]
    if strangers := [model for model in models if not isinstance(model, Model)]:
        raise wrong_type("models", "what `load_model` returns", strangers[0])
    if context is not None and not isinstance(context, Mapping):
        raise wrong_type("context", "a dict", context)
    read_context(context or {}, ruleset_of(policy).context)  # A slip shows even if no plugin is asked.
    return ask_eps(discover_inventory(ruleset_of(policy).catalog), policy, models, context)


def ask_eps(
    inventory: Inventory, policy: Policy, models: Sequence[Model], context: ContextValues | None = None
) -> Inventory:
    """Add the EPs' answers about these models to this machine's inventory, without discovering it again."""
    from ..discovery.opinions import with_choices, with_verdicts

    judged = with_verdicts(inventory, policy, models, context)
    return frozen(with_choices(judged, policy, models, context))
