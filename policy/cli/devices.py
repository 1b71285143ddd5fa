"""`ortpolicy devices` shows the machine's devices and EPs, and can check them."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..api.inventories import discover
from ..api.models import load_model
from ..api.policies import as_policy
from ..discovery.obstacles import install_command
from ..engine.catalog import Catalog
from ..engine.inventory import Device, EpDevice, Host, Inventory
from ..engine.kinds import short_ep, show_size
from ..engine.plain import to_plain
from ..engine.policy import ruleset_of
from ..engine.text import columns, counted, printable
from ..ort.listing import wheel_providers
from .flags import PATH, context_flag, json_flag, policy_flag
from .output import NO, note, show, show_json, warn

if TYPE_CHECKING:
    from ..api.device_check import TargetCheck

_STAGES = {
    "found": "found, but not registered",
    "registered": "registered, with no device",
    "has_device": "has a device",
}


@click.command("devices")
@policy_flag
@click.option(
    "--model", "models", multiple=True, type=PATH, help="Also save what the EPs make of this model."
)
@context_flag
@click.option(
    "--check", is_flag=True, help="Run a small model on every EP and device, and compare the answers."
)
@json_flag
def command(
    policies: tuple[str, ...], models: tuple[Path, ...], context: dict[str, str], check: bool, as_json: bool
) -> None:
    """Show this machine's devices, the EPs that drive them, and what keeps an EP from one.

    With --check it exits 1 if an EP fails, answers wrongly or is kept from a device.

    \b
    Examples:
      ortpolicy devices --check
      ortpolicy devices --json > fleet/edge-7.json
    """
    policy = as_policy(policies)
    inventory = discover(policy, [load_model(path) for path in models], context=context)
    if not as_json:
        show(
            _host(inventory.host),
            columns(_devices(inventory, ruleset_of(policy).catalog)),
            _plugins(inventory),
            _idle_eps(inventory),
        )
        _advise(inventory)
    elif not check:
        show_json(inventory.to_dict())
    if check:
        from ..api.device_check import check_devices

        checked = check_devices(policy, inventory, context)
        if as_json:
            show_json(to_plain(checked))
        else:
            show(["", "check", *columns(map(_result, checked.results))])
        if not checked.ok:
            raise SystemExit(NO)


def _advise(inventory: Inventory) -> None:
    told = set(map(str, inventory.obstacles))
    warn(problem for problem in inventory.problems if problem not in told)
    for obstacle in inventory.obstacles:
        warn([obstacle.cause])
        if obstacle.fix:
            note(printable(f"help: {obstacle.fix}"))


def _result(result: TargetCheck) -> list[str]:
    nodes = ", ".join(f"{count} on {short_ep(ep)}" for ep, count in result.nodes.items())
    details = result.reason or f"off by {result.error:.1g}; nodes: {nodes}"
    return [short_ep(result.ep), result.device, result.outcome, details]


def _idle_eps(inventory: Inventory) -> str:
    accounted = {each.ep for each in inventory.ep_devices} | {
        each.ep for each in inventory.plugins if each.library
    }
    idle = [short_ep(name) for name in wheel_providers() if name not in accounted]
    return f"in the wheel, with no device: {', '.join(idle)}" if idle else ""


def _host(host: Host) -> str:
    parts = [
        f"{host.os} {host.arch}",
        host.cpus and counted(host.cpus, "CPU") + (" (limited)" if host.cpus_limited else ""),
        host.memory and show_size(host.memory),
        f"{host.ort_package or 'onnxruntime'} {host.ort_version}",
        *(f"{name} {version}" for name, version in host.libraries.items()),
        *(f"{name}={value}" for name, value in host.labels.items()),
    ]
    return printable(f"{host.name}: {', '.join(str(part) for part in parts if part)}")


def _devices(inventory: Inventory, catalog: Catalog) -> Iterator[list[str]]:
    for device in inventory.devices:
        yield [device.id, _about(device)]
        yield from (["", f"  {_entry(entry)}"] for entry in inventory.ep_devices if entry.device == device.id)
        for idle in (idle for idle in inventory.unclaimed if idle.device == device.id):
            yield ["", f"  no EP: {idle.reason}"]
            for index, package in enumerate(idle.packages):
                command = install_command(package, inventory.host, catalog)
                yield ["", f"    {'or ' if index else 'run'} {command}"]


def _about(device: Device) -> str:
    parts = [
        device.name,
        device.vendor,
        device.arch,
        device.memory and show_size(device.memory),
        device.free_memory not in (None, device.memory)
        and f"about {show_size(device.free_memory or 0)} free",
        device.discrete and "discrete",
        device.virtual and "virtual",
        device.driver and f"driver {device.driver}",
    ]
    return ", ".join(str(part) for part in parts if part)


def _entry(entry: EpDevice) -> str:
    address = (f"{name}={value}" for name, value in entry.options.items())
    return " ".join(
        filter(None, [short_ep(entry.ep), entry.version, "(plugin)" if entry.plugin else "", *address])
    )


def _plugins(inventory: Inventory) -> list[str]:
    found = [plugin for plugin in inventory.plugins if plugin.stage in _STAGES]
    lines = columns([short_ep(plugin.ep), _STAGES[plugin.stage], plugin.library or ""] for plugin in found)
    if absent := [short_ep(plugin.ep) for plugin in inventory.plugins if plugin not in found]:
        lines.append(printable(f"  no plugin installed for: {', '.join(absent)}"))
    return ["plugins", *lines] if lines else []
