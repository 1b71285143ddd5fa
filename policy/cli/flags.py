"""Several commands share these flags."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from ..storage.environment import split_pairs

if TYPE_CHECKING:
    from ..engine.model import Model
    from ..engine.policy import Decision

F = TypeVar("F", bound=Callable[..., Any])


class _Path(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "":  # As a Path, it would be the working directory.
            self.fail("the path is empty; is a variable not set?", param, ctx)
        return super().convert(value, param, ctx)


PATH = _Path(path_type=Path, readable=False)  # The library says what is wrong with a file.


def together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


policy_flag = click.option(
    "--policy",
    "policies",
    multiple=True,
    type=click.Path(readable=False),
    help="A rule file, a folder of them, a bundle or builtin:NAME; repeat it, earlier wins. "
    "[default: $ORTPOLICY_POLICY, else builtin:default]",
)
json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
inventory_flag = click.option(
    "--inventory", type=PATH, help="Decide for a machine that `devices --json` saved, not for this one."
)
audit_flag = click.option(
    "--audit",
    type=PATH,
    metavar="DIR",
    envvar="ORTPOLICY_AUDIT",
    show_envvar=True,
    help="Record it in this folder.",
)
best_effort_flag = click.option(
    "--audit-best-effort", is_flag=True, help="Carry on if a record cannot be written."
)
# A question, unlike a start, is recorded only where that is asked for.
asked_audit_flag = click.option(
    "--audit", type=PATH, metavar="DIR", help="Record the decision in this folder."
)
context_flag = click.option(
    "--set",
    "context",
    multiple=True,
    metavar="KEY=VALUE",
    callback=lambda _context, _flag, items: split_pairs(items, "--set"),
    help="Pass a context value that the policy declares.",
)
worker_flag = click.option(
    "--worker", type=int, metavar="N", help="This worker's number, from 0; spreads over equal devices."
)
model_flags = together(
    click.option("--arch", metavar="FAMILY", help="The model's family, such as llama."),
    click.option("--component", metavar="NAME", help="One component of a package, or one role of a folder."),
)
request_flags = together(
    context_flag,
    click.option("--ep", multiple=True, metavar="EP", help="Only this EP; repeat it to allow several."),
    click.option("--device", multiple=True, metavar="ID|TYPE", help="Only this device, or type of device."),
    click.option("--variant", multiple=True, metavar="NAME", help="Only this variant of the model."),
    click.option("--backend", metavar="NAME", help="Only this backend of an umbrella EP."),
    worker_flag,
    click.option("--workers", type=int, metavar="N", help="How many workers share the CPUs."),
)
decision_flags = together(policy_flag, model_flags, request_flags)
"""These are the flags that `decided` takes."""


def decided(
    model: Path | Model,
    policies: tuple[str, ...],
    arch: str | None,
    component: str | None,
    inventory: Path | None = None,
    package: str | None = None,
    **request: Any,
) -> Decision:
    """Decide for this machine or a saved one. With a `package`, decide as `run` would for its program."""
    # `run` shares this module, and must not wait for these imports.
    from ..api.inventories import ask_eps, discover, load_inventory
    from ..api.models import load_as_opened, load_model
    from ..api.policies import load_policy

    policy, context = load_policy(*policies), request.get("context")
    if isinstance(model, Path):
        model = (load_model if package is None else load_as_opened)(model, arch=arch, component=component)
    machine = discover(policy, context=context) if inventory is None else load_inventory(inventory)
    if package is not None:
        from ..models.supply import with_variants

        request["caller"] = {"package": package}
        model = with_variants(policy, machine, model, **request)
    if inventory is None:
        machine = ask_eps(machine, policy, [model], context)
    return policy.decide(machine, model, **request)
