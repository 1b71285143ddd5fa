"""A schedule says which of a session's calls its guard compares, and whether the answer waits for that."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping
from enum import IntEnum

from ..engine.plain import EMPTY

_PATIENCE = 10  # This many calls that prove nothing are waited for, for each call that should.
_RARER = 1.25  # A routine check comes after this many times as many calls as the one before it.
_LONGEST_GAP = 600  # It comes after this many seconds at the latest.
_MOST_SHAPES = 4096


class Urgency(IntEnum):
    """Says how much a call is worth checking in the background."""

    NONE = 0
    ROUTINE = 1
    NEW_SHAPES = 2


class Schedule:
    """Keeps what a guard has seen so far. Threads that race here cost at most a comparison more.

    Args:
        compare: How many calls must agree before answers stop waiting.
        proofs: How many agreed in earlier sessions, of which each may have served only one call.
        proven: The outputs of those calls.
        extent: How long the integers and the axes of each input have been in calls that agreed.

    Attributes:
        checked: The number of the last call that was checked.
    """

    def __init__(
        self, compare: int, proofs: int = 0, proven: Collection[str] = (), extent: Mapping[str, int] = EMPTY
    ) -> None:
        self.checked = 0
        self._compare = compare
        self._comparisons = self._proofs = proofs
        self._compared, self._proven = set(proven), set(proven)
        self._extent = dict(extent)
        self._inputs: set[Hashable] = set()
        self._shapes: set[Hashable] = set()
        self._checked_at = 0.0

    @property
    def progress(self) -> tuple[int, list[str], dict[str, int]]:
        """Return the `proofs`, `proven` and `extent` of the next session's schedule."""
        return min(self._proofs, self._compare), sorted(self._proven), self._extent

    @property
    def passed(self) -> bool:
        return self._proofs >= self._compare

    @property
    def waits(self) -> bool:
        """Tell whether calls that fetch nothing new may still have to wait."""
        return not self.passed and self._patient

    def may_wait(self, outputs: Collection[str]) -> bool:
        """Tell whether an answer with these outputs must wait for the reference, if its inputs are new."""
        if not self._compare or (self.passed and self._proven.issuperset(outputs)):
            return False
        return self._patient or not self._compared.issuperset(outputs)

    def must_wait(self, outputs: Collection[str], fingerprint: Callable[[], Hashable]) -> bool:
        """Tell whether an answer must wait for the reference. Inputs that come again prove nothing new."""
        first = self._comparisons < self._compare or not self._compared.issuperset(outputs)
        return self.may_wait(outputs) and (first or fingerprint() not in self._inputs)

    def is_outgrown_by(self, extent: Mapping[str, int]) -> bool:
        """Tell whether an answer must wait because an integer or an axis is longer than any that agreed.

        An integer that the EP can hold may still outgrow it inside the model, as in a hash. A longer axis may
        get another kernel.
        """
        if extent.items() <= self._extent.items() or not self._compare:
            return False
        return any(count > self._extent.get(name, 0) for name, count in extent.items())

    def has_grown_to(self, extent: Mapping[str, int]) -> bool:
        """Tell whether a call outgrows others that did agree."""
        return bool(self._extent) and self.is_outgrown_by(extent)

    def grow(self, extent: Mapping[str, int]) -> None:
        known = self._extent
        self._extent = known | {name: max(count, known.get(name, 0)) for name, count in extent.items()}

    def compared_now(self, outputs: Collection[str], fingerprint: Hashable, *, telling: bool) -> None:
        self._comparisons += 1
        self._compared.update(outputs)
        if telling:
            self._proofs += fingerprint not in self._inputs
            self._proven.update(outputs)
        if self._patient:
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

    @property
    def _patient(self) -> bool:
        return len(self._inputs) < self._compare * _PATIENCE
