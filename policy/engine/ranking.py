"""Order the candidates that are left."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from .candidates import Candidate
from .evaluator import SortKey


def rank(candidates: list[Candidate], keys: Sequence[SortKey], worker: int | None) -> Iterator[Candidate]:
    """Yield the best first. Finding the winner runs only the keys that it takes to single it out."""
    groups = _groups(candidates, keys)
    if worker is not None and candidates:
        best = next(groups)
        # A worker's device does not depend on which of the others have filled theirs by now.
        lasting = [key for key in keys if not key.reads("device.free_memory")]
        usual = _turn(next(_groups(candidates, lasting)), worker)
        chosen = usual if usual in best else _turn(best, worker)
        yield from (chosen, *(candidate for candidate in best if candidate is not chosen))
    for tied in groups:
        yield from tied


def deciding_key(keys: Sequence[SortKey], one: Candidate, other: Candidate) -> SortKey | None:
    """Return the first key that tells two candidates apart."""
    return next((key for key in keys if key.value(one.facts) != key.value(other.facts)), None)


def tie_breakers(candidate: Candidate) -> tuple[float, int, int, str, str, int]:
    target, position = candidate.target, candidate.variant_facts.position
    by_merit = candidate.caller_rank, target.type_rank, position
    return *by_merit, target.device.id, target.entry.ep, candidate.backend_position


TIE_BREAKERS = (
    "the program's order of providers",
    "device type",
    "the variant's position in its manifest",
    "device id",
    "EP name",
    "backend order",
)


def _groups(candidates: list[Candidate], keys: Sequence[SortKey]) -> Iterator[list[Candidate]]:
    """Yield the groups of candidates that tie on every key, best first."""
    pending = [(candidates, 0)] if candidates else []
    while pending:
        group, depth = pending.pop()
        if len(group) > 1 and depth < len(keys):
            pending += [(part, depth + 1) for part in reversed(_split(group, keys[depth]))]
        else:
            yield sorted(group, key=tie_breakers) if len(group) > 1 else group


def _split(group: list[Candidate], key: SortKey) -> list[list[Candidate]]:
    parts: dict[Any, list[Candidate]] = {}
    for candidate in group:
        parts.setdefault(key.value(candidate.facts), []).append(candidate)
    if len(parts) == 1:
        return [group]
    rest = [parts.pop(None)] if None in parts else []
    return [parts[value] for value in sorted(parts, reverse=key.descending)] + rest


def _turn(tied: list[Candidate], worker: int) -> Candidate:
    """Spread workers over the devices that differ from the first in nothing but their id."""

    def kind(each: Candidate) -> tuple[object, ...]:
        target = each.target
        return each.caller_rank, target.type_rank, target.ep, each.variant_facts.position, each.backend

    alike = [candidate for candidate in tied if kind(candidate) == kind(tied[0])]
    return alike[worker % len(alike)]
