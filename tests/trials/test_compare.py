"""The measure by which guards, probes and `tune` call an answer wrong."""

from math import inf, nan

import numpy as np
import pytest

from ortpolicy.trials.compare import Agreement, arrays, compare

LOWEST = float(np.finfo("f").min)


def found(actual, expected, dtype=None):
    return compare({"y": np.array(actual, dtype)}, {"y": np.array(expected, dtype)})


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([6.0, 8.0], [3.0, 4.0], 1),  # a cosine alone would miss this
        ([0.0, 0.0], [0.0, 0.0], 0),
        (2.0, 1.0, 1),
        ([3.0, 7.0], [3.0, nan], 0),
        ([2e200, 0.0], [1e200, 0.0], 1),
        ([3.0, -inf], [3.0, -inf], 0),
        ([3.0, LOWEST], [3.0, -inf], 0),
        ([6.0, LOWEST], [3.0, LOWEST], 1),  # a mask does not drown the scores beside it
        ([1, 2, 3, 9], [1, 2, 3, 4], 0.25),
        ([True, True], [True, False], 0.5),
        (["a", "b"], ["a", "c"], 0.5),
        ([], [], 0),
    ],
)
def test_the_error_is_relative(actual, expected, error):
    assert (found(actual, expected).error, found(actual, expected).flaw) == (pytest.approx(error), None)


@pytest.mark.parametrize(
    ("actual", "expected", "words"),
    [
        ([1.0], [1.0, 2.0], "shape [1], not [2]"),
        ([nan], [1.0], "NaN"),
        ([inf], [1.0], "infinity"),
        ([0.0], [-inf], "where the reference has infinity"),
        ([inf], [-inf], "where the reference has infinity"),
        ([nan], [inf], "where the reference has infinity"),
        ([-807049215] + [0] * 999, [1700000000001] + [0] * 999, "31 bits"),
        ([2**62], [2**62 + 1], "31 bits"),
    ],
)
def test_no_tolerance_covers_a_flaw(actual, expected, words):
    assert words in found(actual, expected).objection(tolerance=99)


def test_pixels_may_round_apart_and_a_few_labels_may_tip():
    assert found([200, 101, 49] * 99, [201, 100, 50] * 99, "uint8").objection(0.03) is None
    assert found([0, 127, -64], [-1, 127, -64], "int8").objection(0.03)
    assert found([20] + [0] * 999, [0] * 1000, "uint8").objection(0.03) is None
    assert found([2, 4, 8] * 99, [16, 8, 2] * 99, "uint8").objection(0.03)
    assert found([200, 101, 49] * 99, [201, 100, 50] * 99, "int64").objection(0.03)


def test_a_difference_too_small_to_matter_is_none():
    assert found([3.17e-7], [2.68e-7]).objection(0.001) is None
    assert found([0.5], [2.68e-7]).objection(0.001)
    assert found([0.02010], [0.02]).objection(0.001)
    assert found([0.0] * 10**5 + [0.995], [0.0] * 10**5 + [1.0]).objection(0.001)  # zeros hide nothing


def test_the_worst_output_is_named():
    ones = np.ones(2)
    agreement = compare({"a": ones * 1.1, "b": ones * 3}, {"a": ones, "b": ones})
    assert agreement.objection(0.5) == "`b` is off by 2, and the tolerance is 0.5"
    assert compare({"a": ones * 9}, {"a": ones, "b": ones}).output == "b"


def test_sequences_of_maps_are_compared_whole():
    def outputs(*maps):
        return dict(arrays("y", list(maps)))

    assert compare(outputs({1: 0.5, 0: 0.25}), outputs({0: 0.25, 1: 0.5})) == Agreement(0, pytest.approx(1))
    assert compare(outputs({0: 1.0}, {0: 1.0}), outputs({0: 1.0})).flaw
