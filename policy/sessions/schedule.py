"""Which of a session's calls its guard compares, and whether the answer waits for that."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable
from enum import IntEnum

_PATIENCE = 10  # This many calls that prove nothing are waited for, for each call that should.
_RARER = 1.25  # Each routine check comes after this many times as many calls as the one before it,
_LONGEST_GAP = 600  # or after this many seconds.
_MOST_SHAPES = 4096


class Urgency(IntEnum):
    """How much a call is worth checking in the background."""

    NONE = 0
    ROUTINE = 1
    NEW_SHAPES = 2


class Schedule:
    """What a guard has seen so far. Threads that race here cost at most a comparison more.

    Args:
        compare: How many calls must agree before answers stop waiting.
        passed: The outputs that agreed on an earlier start, if that start passed.

    Attributes:
        proven: The outputs that have agreed in a call that could have shown a fault.
        checked: The number of the last call that agreed.
    """

    def __init__(self, compare: int, passed: Collection[str] = ()) -> None:
        self.proven, self._compared = set(passed), set(passed)
        self.checked = 0
        self._compare = compare
        self._comparisons = self._proofs = compare if passed else 0
        self._inputs: set[Hashable] = set()
        self._shapes: set[Hashable] = set()
        self._checked_at = 0.0

    @property
    def passed(self) -> bool:
        return self._proofs >= self._compare

    @property
    def waits(self) -> bool:
        """Tell whether calls that fetch nothing new may still have to wait."""
        return not self.passed and len(self._inputs) < self._compare * _PATIENCE

    def is_due_now(self, outputs: Collection[str], fingerprint: Callable[[], Hashable]) -> bool:
        """Tell whether an answer must wait for the reference. Inputs that come again prove nothing new."""
        if not self._compare or (self.passed and self.proven.issuperset(outputs)):
            return False
        if self._comparisons < self._compare or not self._compared.issuperset(outputs):
            return True
        return len(self._inputs) < self._compare * _PATIENCE and fingerprint() not in self._inputs

    def compared_now(self, outputs: Collection[str], fingerprint: Hashable, *, telling: bool) -> None:
        self._comparisons += 1
        self._compared.update(outputs)
        if telling:
            self._proofs += fingerprint not in self._inputs
            self.proven.update(outputs)
        if len(self._inputs) < self._compare * _PATIENCE:
            self._inputs.add(fingerprint)

    def urgency(self, number: int, shapes: Hashable, now: float) -> Urgency:
        if shapes not in self._shapes:
            return Urgency.NEW_SHAPES
        due = number > self.checked * _RARER or now > self._checked_at + _LONGEST_GAP
        return Urgency.ROUTINE if due else Urgency.NONE

    def done(self, number: int, shapes: Hashable, now: float) -> None:
        """Note that a call has been checked, before it answered or in the background."""
        if len(self._shapes) >= _MOST_SHAPES:
            self._shapes = set()
        self._shapes.add(shapes)
        self.checked, self._checked_at = max(self.checked, number), now
