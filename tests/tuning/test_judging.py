"""What counts as a lead."""

import random
from types import SimpleNamespace

import pytest

from ortpolicy.tuning.judging import cheapest_first, leads, ratio


def rounds(*costs, first=0):
    return dict(enumerate(costs, first))


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        pytest.param(rounds(10, 10, 10), rounds(11, 11, 11), True, id="steady"),
        pytest.param(rounds(10, 15, 20), rounds(11, 16.4, 22.1), True, id="steady under drift"),
        pytest.param(rounds(1, 3, 6), rounds(10, 10, 10), True, id="unsteady but clear"),
        pytest.param(rounds(10, 10, 10), rounds(30), True, id="a rival that dropped out"),
        pytest.param(rounds(10, 10, 10, first=3), rounds(30), True, id="one that dropped out before"),
        pytest.param(rounds(10, 10, 10), rounds(12, 12), False, id="too few rounds of the rival"),
        pytest.param(rounds(10, 10), rounds(30, 30, 30), False, id="too few of its own"),
        pytest.param(rounds(10, 10, 12), rounds(11, 15, 12), False, id="unsteady"),
        pytest.param(rounds(10, 10, 10), rounds(10.2, 10.2, 10.2), False, id="too small"),
        pytest.param(rounds(10, 10, 10, first=4), rounds(*[15] * 4, 10, 10, 10), False, id="only later"),
        pytest.param(rounds(0, 0, 0), rounds(0, 0, 0), False, id="too quick for the clock"),
    ],
)
def test_a_lead_must_be_steady_and_of_three_percent(one, other, expected):
    assert leads(one, other) is expected
    assert not leads(other, one)


@pytest.mark.parametrize("count", [3, 5, 10, 20])
def test_of_two_equals_one_leads_about_once_in_twenty(count):
    rng = random.Random(0)

    def noisy():
        return rounds(*(rng.lognormvariate(0, 0.1) for _ in range(count)))

    assert 0.02 < sum(leads(noisy(), noisy()) for _ in range(1000)) / 1000 < 0.07


def test_a_late_entry_gains_nothing_from_a_machine_that_has_become_quicker():
    early, late = rounds(20, 20, 20, 10, 10), rounds(11, 11, first=3)
    assert ratio(late, early) == 1.1
    first, second = (SimpleNamespace(costs={"latency": each}.get) for each in (early, late))
    assert cheapest_first([second, first], "latency") == [first, second]
