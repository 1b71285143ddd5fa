"""Costs are compared only within a round, since a machine's speed drifts."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from functools import cmp_to_key
from statistics import fmean, median, stdev
from typing import TypeVar

T = TypeVar("T")

Costs = Mapping[int, float]
"""Costs are kept by the number of the round."""

SMALLEST_LEAD = 0.03
FEWEST_ROUNDS = 3  # that can show a lead
CLEAR_LEAD = 1.25  # how many times a rival must always have cost, for no statistics to be needed

_STUDENT = (2.92, 2.35, 2.13, 2.02, 1.94, 1.89, 1.86, 1.83)  # one-sided, at 5%, from three rounds up
_TINY = 1e-9  # for a cost that was too small for the clock


def ratios(one: Costs, other: Costs) -> list[float]:
    """Return the ratio in each round that both were in or, if there is none, that of their medians."""
    pairs = [(one[number], other[number]) for number in one if number in other]
    pairs = pairs or [(median(one.values()), median(other.values()))]
    return [max(mine, _TINY) / max(theirs, _TINY) for mine, theirs in pairs]


def ratio(one: Costs, other: Costs) -> float:
    return median(ratios(one, other))


def leads(one: Costs, other: Costs) -> bool:
    """Tell whether `one` is lower beyond the noise: clearly in every round, or by a paired t-test."""
    logs = list(map(math.log, ratios(one, other)))
    if len(one) < FEWEST_ROUNDS or ratio(one, other) > 1 - SMALLEST_LEAD:
        return False
    if max(logs) < -math.log(CLEAR_LEAD):
        return True
    if len(logs) < FEWEST_ROUNDS:
        return False
    student = _STUDENT[min(len(logs) - FEWEST_ROUNDS, len(_STUDENT) - 1)]
    return fmean(logs) + student * stdev(logs) / math.sqrt(len(logs)) < 0


def cheapest_first(items: Iterable[T], costs: Callable[[T], Costs]) -> list[T]:
    def order(one: T, other: T) -> int:
        behind = ratio(costs(one), costs(other))
        return (behind > 1) - (behind < 1)

    return sorted(items, key=cmp_to_key(order))
