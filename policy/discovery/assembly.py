"""From a survey to an Inventory. Nothing here probes, so a recorded machine can be fed through it."""

from __future__ import annotations

from dataclasses import replace

from ..engine.catalog import Catalog
from ..engine.inventory import Inventory
from .cards import gather
from .devices import describe
from .entries import entries
from .survey import Survey
from .unclaimed import unclaimed


def assemble(survey: Survey, catalog: Catalog) -> Inventory:
    cards = gather(survey)
    placed = sorted(zip(cards, describe(cards, survey.host), strict=True), key=lambda pair: pair[1].id)
    ep_devices = entries(survey, catalog, placed)
    claimed = {entry.device for entry in ep_devices}
    working = {entry.ep for entry in ep_devices if entry.plugin}
    return Inventory(
        survey.host,
        devices=tuple(device for _, device in placed),
        ep_devices=tuple(ep_devices),
        plugins=tuple(
            replace(status, stage="has_device") if status.ep in working else status
            for status in survey.plugins
        ),
        unclaimed=tuple(
            unclaimed(device, card.facts.obstacle, survey, catalog)
            for card, device in placed
            if device.id not in claimed and not device.virtual
        ),
        problems=tuple(sorted(set(survey.problems))),
    )
