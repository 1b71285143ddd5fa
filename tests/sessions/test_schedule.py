"""Which calls a guard compares."""

import json

from ortpolicy.sessions.schedule import Schedule, Urgency


def waited_for(schedule, calls, telling=True):
    """Each call is its outputs and its inputs."""
    waited = []
    for outputs, inputs in calls:
        waited.append(schedule.must_wait(outputs, lambda inputs=inputs: inputs))
        if waited[-1]:
            schedule.compared_now(outputs, inputs, telling=telling)
    return waited


def test_the_first_calls_wait_and_then_each_new_output_does():
    calls = [("a", 1), ("a", 2), ("a", 3), ("ab", 4), ("ab", 5), ("b", 6)]
    assert waited_for(Schedule(2), calls) == [True, True, False, True, False, False]


def test_inputs_that_come_again_neither_count_nor_go_on_waiting():
    schedule = Schedule(2)
    assert waited_for(schedule, [("a", 1)] * 4) == [True, True, False, False]
    assert not schedule.passed
    assert waited_for(schedule, [("a", 2), ("a", 3)]) == [True, False]
    assert schedule.passed


def test_calls_that_prove_nothing_are_not_waited_for_without_end():
    schedule = Schedule(3)
    assert sum(waited_for(schedule, [("a", each) for each in range(500)], telling=False)) == 30
    assert (schedule.passed, schedule.waits) == (False, False)
    assert waited_for(schedule, [("b", 0)]) == [True]


def test_an_earlier_pass_covers_only_the_outputs_that_it_saw():
    assert waited_for(Schedule(3, proofs=3, proven="a"), [("a", 1), ("b", 2), ("b", 3)]) == [
        False,
        True,
        False,
    ]


def test_sessions_that_each_serve_one_call_pass_together():
    progress, waited = (), []
    for _ in range(5):
        waited += waited_for(schedule := Schedule(3, *progress), [("a", 1)])
        progress = schedule.progress
    assert waited == [True, True, True, False, False]


def test_later_checks_take_new_shapes_first_and_grow_rarer_but_never_stop():
    schedule, checked = Schedule(0), []
    for number in range(1, 100_000):
        if schedule.urgency(number, "usual", now=0):
            schedule.done(number, "usual", now=0)
            checked.append(number)
    assert 30 < len(checked) < 60
    assert checked[-1] > 75_000
    assert schedule.urgency(checked[-1] + 1, "new", now=0) is Urgency.NEW_SHAPES
    assert schedule.urgency(checked[-1] + 1, "usual", now=601) is Urgency.ROUTINE


def test_only_a_longer_integer_than_any_that_agreed_is_waited_for_on_any_start():
    first = Schedule(3)
    first.grow({"ids": 15, "mask": 1})
    first.grow({"ids": 9, "mask": 1})
    later = Schedule(3, *json.loads(json.dumps(first.progress)))
    assert not later.is_outgrown_by({"ids": 14, "mask": 1})
    assert later.is_outgrown_by({"ids": 14, "mask": 2})
    assert not Schedule(0).is_outgrown_by({"ids": 14})
