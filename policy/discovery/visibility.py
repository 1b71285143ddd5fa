"""The `*_VISIBLE_DEVICES` variables, which hide and renumber GPUs."""

from __future__ import annotations

from collections.abc import Sequence


def visible(setting: str | None, uuids: Sequence[str | None]) -> list[int]:
    """The GPUs that a variable leaves, in its order, as places in `uuids`.

    An item is a place or the start of one UUID. The list ends at the first that is neither.
    """
    if setting is None:
        return list(range(len(uuids)))
    places = []
    for item in setting.lower().split(","):
        item = item.strip()
        if item.isdecimal():
            named = [int(item)] if int(item) < len(uuids) else []
        else:
            named = [place for place, uuid in enumerate(uuids) if uuid and uuid.lower().startswith(item)]
        if len(named) != 1 or "gpu-".startswith(item):
            break
        places += named
    return places
