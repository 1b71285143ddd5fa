"""Measuring sessions: what is counted, and that nothing else is kept."""

import gc
import queue
import random
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest

import ortpolicy
from audit_support import LOG, records
from ortpolicy.sessions import usage
from ortpolicy.sessions.usage import Meter, Shape, Usage
from session_support import X, answer, feed, graph
from support import decide_here, onnx_file


def timed(monkeypatch, *seconds):
    meter, clock = Meter(), (time for each in seconds for time in (0.0, each))
    monkeypatch.setattr(usage, "perf_counter", clock.__next__)
    for _ in seconds:
        meter.end(meter.begin())
    return meter.usage()


@pytest.mark.parametrize("typical", [2e-5, 3e-3, 7])
def test_percentiles_are_within_7_percent(typical, monkeypatch):
    rng = random.Random(1)
    times = [typical * rng.lognormvariate(0, 1) for _ in range(2000)]
    found = timed(monkeypatch, *times)
    assert (found.calls, found.seconds) == (2000, pytest.approx(sum(times)))
    for percent in (1, 50, 95, 100):
        exact = np.percentile(times, percent, method="inverted_cdf") * 1000
        assert found.percentile_ms(percent) == pytest.approx(exact, rel=0.075)


def test_a_bucket_holds_its_upper_bound_and_the_last_holds_any_time(monkeypatch):
    found = timed(monkeypatch, 0, 0.0025, 0.002500001, 1e6)
    assert found.latency == {"1e-06": 1, "0.0025": 1, "0.0028": 1, "9000": 1}
    assert Usage().percentile_ms(50) is None


def test_figures_add_up():
    small, large = {"x": (1,)}, {"x": (9,)}
    one = Usage("2027", "m", 3, 1, 0.5, {"0.1": 3}, (Shape(small, 2), Shape(large, 1)), 1, 0.25)
    other = Usage("2026", None, 4, 0, 1, {"0.1": 1, "0.25": 3}, (Shape(large, 4),), 2, 0.5)
    both = Usage("2026", "m", 7, 1, 1.5, {"0.1": 4, "0.25": 3}, (Shape(large, 5), Shape(small, 2)), 3, 0.75)
    assert Usage() + one + other == both


def test_the_shapes_of_quick_calls_are_sampled_and_still_come_out_right():
    meter, feeds = Meter(), [{"x": np.empty(size)} for size in (1, 1, 1, 2)]
    for each in feeds * 5000:
        meter.end(meter.begin(each))
    assert meter.usage().calls == 20_000
    assert [shape.calls for shape in meter.usage().shapes] == pytest.approx([15_000, 5000], rel=0.1)


def test_ever_new_shapes_take_no_more_memory_and_do_not_hide_the_usual_one(monkeypatch):
    monkeypatch.setattr(usage, "_QUICK_SECONDS", 0)
    meter, usual = Meter(), {"x": np.empty((0, 0))}

    def serve(sizes):
        for size in sizes:
            meter.end(meter.begin({"x": np.empty((0, size))} if size % 4 else usual))
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        early, late = serve(range(1000)), serve(range(1000, 6000))
    finally:
        tracemalloc.stop()
    assert late - early < 100_000
    assert meter.take_details().shapes[0] == Shape({"x": (0, 0)}, 1500)


def test_a_call_is_hung_only_if_it_has_run_far_longer_than_any_before(monkeypatch):
    now, meter = 0, Meter()
    monkeypatch.setattr(usage, "perf_counter", lambda: now)
    first = meter.begin()
    now = 100
    assert (meter.running_seconds(), meter.is_hung()) == (100, False)
    meter.end(first)
    assert meter.running_seconds() is None
    meter.begin()
    now += 1900
    assert not meter.is_hung()
    now += 200
    assert meter.is_hung()


def test_every_kind_of_run_is_counted_with_its_errors_and_shapes():
    applied = ortpolicy.apply(decide_here(rules="options: [{id: t, session: {intra_op_num_threads: 2}}]"))
    session, value, done = applied.session, onnxruntime.OrtValue.ortvalue_from_numpy(X), queue.Queue()
    session.run(None, feed())
    session.run(None, {"x": X.tolist()})
    session.run(None, {"x": value})
    session.run_with_ort_values(None, {"x": value})
    session.run_async(None, feed(), lambda outputs, data, error: done.put((data, error)), "mine")
    assert done.get(timeout=60) == ("mine", "")
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    for bad in (X[:3], object()):
        with pytest.raises(Exception, match=r"dimensions|type"):
            session.run(None, {"x": bad})
    found = applied.usage["default"]
    assert (found.calls, found.errors, found.builds) == (8, 2, 1)
    assert found.shapes[:2] == (Shape({"x": (4,)}, 5), Shape({"x": (3,)}, 1))
    assert found.seconds > 0 < found.build_seconds
    assert applied.usage["default"] == found


def test_no_count_is_lost_among_threads():
    applied, interval = ortpolicy.apply(decide_here()), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda _: [answer(applied.session) for _ in range(500)], range(8)))
    finally:
        sys.setswitchinterval(interval)
    assert applied.usage["default"].calls == 4000


def test_neither_a_tensor_nor_a_dropped_session_is_kept():
    session = ortpolicy.create_session(onnx_file(), audit=LOG)
    array, value = X.copy(), onnxruntime.OrtValue.ortvalue_from_numpy(X)
    session.run(None, {"x": array})
    session.run(None, {"x": value})
    gc.disable()
    try:
        references = list(map(weakref.ref, (array, value, session)))
        del array, value, session
        assert [each() for each in references] == [None] * 3
    finally:
        gc.enable()


@pytest.mark.isolated
def test_a_guards_reference_runs_are_not_the_programs_calls(stand_in):
    applied = ortpolicy.apply(decide_here(stand_in()))
    assert applied.plan.guard is not None
    for scale in range(1, 6):
        answer(applied.session, scale)
    assert (applied.usage["default"].calls, applied.usage["default"].builds) == (5, 1)


@pytest.mark.isolated
def test_the_operators_that_fell_to_the_cpu_are_named(stand_in):
    path = graph("g (float[4] x) => (float[4] y) { a = Sin(x) b = Relu(a) c = Sin(b) y = Cos(c) }")
    applied = ortpolicy.apply(decide_here(stand_in(), path=path), audit=LOG)
    assert applied.attempts[-1].cpu_operators == records()[-1]["cpu_operators"] == {"Sin": 2, "Cos": 1}
    assert ortpolicy.apply(decide_here(path=path, ep="cpu")).attempts[-1].cpu_operators == {}
