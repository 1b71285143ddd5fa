"""Entries of a ranking whose scores tie may swap, and nothing else may."""

import numpy as np
import pytest

from ortpolicy.trials.verdict import judge

SCORES = np.linspace(0.9, 0.1, 30, dtype="f")
SCORES[[6, 29]] = SCORES[[5, 28]]
BOXES = np.random.default_rng(0).uniform(0, 640, (30, 4)).astype("f")
LABELS = np.arange(30)

LAYOUTS = {
    "top k": lambda at: {"indices": LABELS[at], "values": SCORES[at]},
    "nearest": lambda at: {"indices": LABELS[at], "distances": 1 - SCORES[at]},
    "one table": lambda at: {"rows": np.column_stack([BOXES, SCORES, LABELS])[None, at]},
    "a batch": lambda at: {
        "boxes": np.stack([BOXES, BOXES[at]]),
        "scores": np.stack([SCORES, SCORES[at]]),
        "count": np.array([30, 30]),
    },
}


def swapping(*places):
    order = np.arange(30)
    for place in places:
        order[[place, place + 1]] = place + 1, place
    return order


def outcome(answer, expected):
    return judge(answer, expected, 0.001).outcome


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_only_neighbours_whose_scores_tie_may_swap(layout):
    expected = layout(swapping())
    assert outcome(layout(swapping(5, 28)), expected) == "right"
    assert outcome(layout(swapping(5, 12)), expected) == "wrong"
    assert outcome(layout(np.where(LABELS == 6, 5, LABELS)), expected) == "wrong"


def test_an_entry_must_move_whole():
    expected = {"scores": SCORES, "boxes": BOXES, "labels": LABELS}
    assert outcome({**expected, "labels": LABELS[swapping(5)]}, expected) == "wrong"


@pytest.mark.parametrize("scores", [np.zeros(30), SCORES[swapping(20)]], ids=["constant", "in no order"])
def test_outputs_that_are_no_ranking_may_not_swap(scores):
    assert outcome({"s": scores, "i": LABELS[swapping(5)]}, {"s": scores, "i": LABELS}) == "wrong"
