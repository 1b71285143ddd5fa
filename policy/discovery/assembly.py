"""Assembly turns a survey into an Inventory. It probes nothing, so it also takes a recorded machine."""

from __future__ import annotations

from dataclasses import replace

from ..engine.catalog import Catalog
from ..engine.inventory import Inventory
from .devices import describe, gather
from .entries import entries
from .obstacles import obstacles, unclaimed, unknown_providers
from .survey import Survey


def assemble(survey: Survey, catalog: Catalog) -> Inventory:
    cards = gather(survey)
    described = sorted(zip(cards, describe(cards, survey.host), strict=True), key=lambda pair: pair[1].id)
    ep_devices = entries(survey, catalog, described)
    claimed = {entry.device for entry in ep_devices}
    working = {entry.ep for entry in ep_devices if entry.plugin}
    found = (*survey.obstacles, *obstacles(described, ep_devices, survey, catalog))
    return Inventory(
        survey.host,
        devices=tuple(device for _, device in described),
        ep_devices=tuple(ep_devices),
        plugins=tuple(
            replace(status, stage="has_device") if status.ep in working else status
            for status in survey.plugins
        ),
        unclaimed=tuple(
            unclaimed(card, device, survey, catalog)
            for card, device in described
            if device.id not in claimed and not device.virtual
        ),
        problems=tuple(sorted({*survey.problems, *unknown_providers(survey, catalog), *map(str, found)})),
        obstacles=found,
    )
