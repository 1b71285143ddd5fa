"""`${cache_dir}` is split by what a decision cannot see, so that no EP finds another session's cache there.

The engine names the folder after the model, the versions and the rules. But EPs key their entries on names,
which two roles may share, and they compile with files and variables that no rule mentions.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..engine.catalog import Catalog
from ..engine.plain import digest
from ..engine.plan import Plan, PlanFile
from ..storage.hashing import file_sha256


def for_surroundings(plan: Plan, catalog: Catalog, configured: str = "") -> Plan:
    """Move the plan to a folder for its variables, firmware files and calls of `configure`, if any."""
    if plan.cache_dir is None:
        return plan
    eps = filter(None, (catalog.find(provider.name) for provider in plan.providers))
    environment = {**os.environ, **plan.env}
    variables = {name: environment[name] for ep in eps for name in ep.cache_variables if name in environment}
    options = [value for provider in plan.providers for value in provider.options.values()]
    files = named_files(plan, [*options, *variables.values()])
    return _within(plan, [variables, files, configured]) if variables or files or configured else plan


def for_role(plan: Plan, file: PlanFile) -> Plan:
    """Return the plan for one of its sub-models, in a folder of that role's own."""
    if plan.cache_dir is None or len(plan.files) == 1:
        return plan
    own = _within(plan, file.role)
    with suppress(OSError):  # The EP then says what it cannot write, or reads what is there.
        for folder in own.folders:
            Path(folder).mkdir(parents=True, exist_ok=True)
    return own


def named_files(plan: Plan, values: Iterable[str]) -> dict[str, str]:
    """Return the hashes of the files outside the cache that some options name."""
    cached = (plan.cache_dir,) if plan.cache_dir else ()
    return {
        text: file_sha256(Path(text))
        for text in _texts(list(values))
        if os.path.isfile(text) and not text.startswith(cached)  # noqa: PTH113 (it never raises)
    }


def _within(plan: Plan, key: Any) -> Plan:
    assert plan.cache_dir is not None
    suffix = f"/{digest(key)[:16]}"  # A slash works on Windows too, and needs no escape inside JSON.
    spellings = re.compile("|".join(map(re.escape, {plan.cache_dir, json.dumps(plan.cache_dir)[1:-1]})))

    def moved(text: str) -> str:
        return spellings.sub(lambda match: match[0] + suffix, text)

    def all_moved(values: Mapping[str, str]) -> dict[str, str]:
        return {name: moved(value) for name, value in values.items()}

    return replace(
        plan,
        providers=tuple(replace(each, options=all_moved(each.options)) for each in plan.providers),
        config=all_moved(plan.config),
        folders=tuple(dict.fromkeys([*plan.folders[:1], *map(moved, plan.folders)])),
        cache_dir=moved(plan.cache_dir),
    )


def _texts(value: Any) -> Iterator[str]:
    """Yield every text in some options, those inside JSON included: any of them may name a file."""
    if isinstance(value, str):
        yield value
        if value.startswith(("{", "[")):
            with suppress(ValueError):
                yield from _texts(json.loads(value))
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
