"""Guarded sessions run through real ONNX Runtime, on a stand-in EP that goes wrong."""

import gc
import os
import queue
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import ortpolicy
from audit_support import LOG, audit, records
from ortpolicy.api.sessions import apply_into
from ortpolicy.ort.recorder import PLAIN
from ortpolicy.sessions import guard
from ortpolicy.sessions.calls import Call
from ortpolicy.sessions.moving import Mover
from session_support import CPU_EP, X, answer, card, feed, graph, manifest, outcomes, relu, until
from standin import Fault, host_cpu
from support import decide_here, onnx_file, schema_errors, write

pytestmark = pytest.mark.isolated

ONE_CALL = "options: [{id: g, when: {device.type: gpu}, guard: {compare: 1}}]"


def guarded(ep, path=None, settings="true", **options):
    rules = f"options: [{{id: g, when: {{device.type: gpu}}, guard: {settings}}}]"
    return ortpolicy.apply(decide_here(ep, rules=rules, path=path), **options)


def live_sessions():
    return sum(isinstance(each, onnxruntime.InferenceSession) for each in gc.get_objects())


def events():
    return [record["event"] for record in records()]


def test_a_wrong_answer_is_replaced_and_the_session_moves(stand_in):
    ep = stand_in(fault="wrong")
    applied = guarded(ep, audit=LOG)
    session = applied.session
    assert (session.get_providers()[0], applied.degraded) == (ep.name, False)
    assert [answer(session), answer(session, 2)] == [relu(), relu(2)]
    assert applied.session is session
    assert type(session) is onnxruntime.InferenceSession
    assert (session.get_providers(), applied.plan.ep, applied.degraded) == ([CPU_EP], CPU_EP, True)
    assert outcomes(applied.attempts) == [("StandIn", "failed"), ("CPU", "applied")]
    assert live_sessions() == 1

    assert events() == ["decision", "attempt", "applied", "attempt", "moved"]
    moved = records()[-1]
    assert (moved["ep"], moved["setbacks"][-1]["ep"], moved["degraded"]) == (CPU_EP, ep.name, True)
    assert moved["error"].startswith("a wrong answer on call 1: `y` is off by")
    assert moved["evidence"].pop("error") > 1
    assert moved["evidence"] == {
        "call": 1,
        "output": "y",
        "tolerance": 0.03,
        "shapes": {"x": [4]},
        "served": 0,
    }
    assert schema_errors("audit", moved) == []
    assert audit("verify", LOG).exit_code == 0
    assert "wrong answer" in audit("show", LOG, "--degraded").output


def test_only_telling_calls_count_and_then_the_reference_is_freed(stand_in, monkeypatch):
    monkeypatch.setattr(guard.background, "submit", lambda check: None)
    applied = guarded(stand_in(fault=Fault("wrong", after=7)), settings="{compare: 2}")
    for scale in (0, 0, 1, 1, 1, 0):
        assert answer(applied.session, scale) == relu(scale)
    assert live_sessions() == 2
    assert answer(applied.session, 2) == relu(2)
    assert live_sessions() == 1
    assert answer(applied.session, 3) != relu(3)  # Answers no longer wait.
    assert not applied.degraded

    gc.disable()
    session, native = weakref.ref(applied.session), weakref.ref(applied.session._sess)
    del applied
    assert (session(), native()) == (None, None)


def test_the_next_plan_is_compared_in_its_turn_even_without_a_guard_of_its_own(stand_in):
    ep = stand_in(
        devices=[card(1, fault="wrong"), card(2, fault="wrong"), card(3, fault="fail_create"), card(4)]
    )
    rules = "options: [{id: g, when: {device.id: 'gpu:0000:01:00.0'}, guard: true}]"
    applied = ortpolicy.apply(decide_here(ep, rules=rules), audit=LOG)
    assert [answer(applied.session, n) for n in range(1, 6)] == [relu(n) for n in range(1, 6)]
    assert [each.outcome for each in applied.attempts] == ["failed", "failed", "failed", "applied"]
    assert applied.plan.device == "gpu:0000:04:00.0"
    assert [each["setbacks"][-1]["device"][9:11] for each in records() if each["event"] == "moved"] == [
        "01",
        "02",
    ]


@pytest.mark.parametrize("fault", [Fault("wrong", after=2), Fault("fail_run", after=100), "lost"], ids=str)
def test_many_threads_get_right_answers_through_one_move(stand_in, fault):
    ep = stand_in(fault=None if fault == "lost" else fault)
    applied = guarded(ep, settings="{compare: 20}", audit=LOG)

    def work(number):
        if fault == "lost" and number == 200:
            ep.lose()
        return answer(applied.session, number) == relu(number)

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(work, range(1, 500)))
    assert (applied.plan.ep, events().count("moved")) == (CPU_EP, 1)
    until(lambda: live_sessions() == 1)


def test_bad_inputs_raise_the_first_error_and_move_nothing(stand_in):
    path = graph("g (float[4] x, int64[1] at) => (float[1] y) {r = Relu(x) y = Gather(r, at)}")
    applied = guarded(stand_in(), path, "{compare: 1}")
    stopped = onnxruntime.RunOptions()
    stopped.terminate = True
    for _ in ("while comparing", "afterwards"):
        for inputs, options, words in [
            ({"x": X, "at": np.array([9])}, None, "out of data bounds"),
            ({"x": X[:3], "at": np.array([1])}, None, "invalid dimensions"),
            ({"x": X.astype("d"), "at": np.array([1])}, None, "Unexpected input data type"),
            ({"x": X, "at": np.array([1])}, stopped, "terminate"),
        ]:
            with pytest.raises(Exception, match=words):
                applied.session.run(None, inputs, options)
        assert applied.session.run(["y"], {"x": X.tolist(), "at": [1]})[0].tolist() == [2]
    assert outcomes(applied.attempts) == [("StandIn", "applied")]


def test_with_nowhere_to_go_a_wrong_plan_never_answers_again(stand_in):
    applied = guarded(stand_in(fault="wrong"), fallback=False, audit=LOG)
    for _ in range(5):
        with pytest.raises(ortpolicy.ApplyError, match="a wrong answer on call 1"):
            answer(applied.session)
    with pytest.raises(ortpolicy.ApplyError):
        applied.session.run_with_iobinding(applied.session.io_binding())
    assert events() == ["decision", "attempt", "applied", "failed"]
    assert outcomes(applied.attempts) == [("StandIn", "failed")]


def test_with_nowhere_to_go_a_plan_that_only_raised_serves_again(stand_in):
    ep = stand_in()
    session = guarded(ep, fallback=False).session
    ep.lose()
    with pytest.raises(ortpolicy.ApplyError, match="device is lost"):
        answer(session)
    ep.recover()
    assert answer(session) == relu()


def test_a_plan_with_other_inputs_is_passed_over(stand_in):
    other = graph("g (float[4] z) => (float[4] y) {y = Relu(z)}", "other.onnx")
    applied = guarded(stand_in(fault="wrong"), manifest(first=onnx_file(), second=other))
    assert answer(applied.session) == relu()
    assert outcomes(applied.attempts) == [("StandIn", "failed"), ("StandIn", "skipped"), ("CPU", "applied")]
    assert "inputs or outputs" in applied.attempts[1].error


def test_sub_models_move_together_and_only_the_outputs_asked_for_are_compared(stand_in):
    two = graph("g (float[4] x) => (float[4] y, float[4] s) {y = Relu(x) s = Sin(x)}", "two.onnx")
    applied = guarded(stand_in(fault="wrong"), manifest(only={"encode": two, "decode": onnx_file()}))
    encode, decode = applied.sessions.values()
    assert np.allclose(encode.run(["s"], feed()), np.sin(X))
    assert not applied.degraded
    assert encode.run(["y"], feed())[0].tolist() == relu()
    assert encode.get_providers() == decode.get_providers() == [CPU_EP]
    assert answer(decode) == relu()


def test_a_model_that_draws_random_numbers_is_not_compared(stand_in):
    ep = stand_in()
    noise = graph("g (float[4] x) => (float[4] y) {r = Relu(x) y = RandomNormalLike(r)}", "noise.onnx")
    dropout = graph("""g (float[n] x) => (float[n] y) <float half = {0.5}, bool training = {1}>
        {r = Relu(x) y = Dropout(r, half, training)}""")
    for path in (noise, dropout):
        applied = guarded(ep, path)
        applied.session.run(None, {"x": np.ones(4 if path == noise else 999, "f")})
        assert applied.attempts[0].notes == ("not compared: the model draws random numbers",)
        assert (applied.degraded, live_sessions()) == (False, 1)


@pytest.mark.each_ort
def test_weights_with_no_zero_point_never_crash_the_reference(stand_in):
    path = graph("""g (float[4] x) => (float[1] y) <int8[4,1] w = {127,127,127,127}, float step = {1}>
        {r = Relu(x) f = DequantizeLinear(w, step) y = MatMul(r, f)}""")
    applied = guarded(stand_in(), path)
    assert applied.session.run(None, {"x": np.ones(4, "f")})[0].item() == pytest.approx(508, rel=0.01)
    assert applied.plan.device.startswith("gpu")


def test_a_session_that_uses_io_binding_holds_no_reference_and_is_said_to_be_unchecked(stand_in, way_to):
    session = way_to(stand_in())(onnx_file())
    binding = onnxruntime.IOBinding(session)
    binding.bind_output("y")
    binding.bind_cpu_input("x", X[:3].copy())
    with pytest.raises(RuntimeError, match="invalid dimensions"):
        session.run_with_iobinding(binding)
    binding.bind_cpu_input("x", X)
    session.run_with_iobinding(binding)
    assert binding.copy_outputs_to_cpu()[0].tolist() == relu()
    assert (events()[-2:], records()[-1]["unchecked"]) == (
        ["applied", "unchecked"],
        "its calls use IO binding",
    )
    assert live_sessions() == 1


def test_the_other_ways_to_run_are_guarded_too(stand_in):
    ep, results = stand_in(fault="wrong"), queue.Queue()
    values = {"x": onnxruntime.OrtValue.ortvalue_from_numpy(X)}
    first, second, third = guarded(ep), guarded(ep), guarded(ep)
    assert first.session.run_with_ort_values(None, values)[0].numpy().tolist() == relu()
    assert second.session.run(None, values)[0].tolist() == relu()
    third.session.run_async(None, feed(), lambda *given: results.put(given), "mine")
    (output,), mine, error = results.get(timeout=120)
    assert (output.tolist(), mine, error) == (relu(), "mine", "")
    assert [each.plan.ep for each in (first, second, third)] == [CPU_EP] * 3


def test_set_providers_ends_the_guard(stand_in):
    applied = guarded(stand_in(fault="wrong"))
    applied.session.set_providers([CPU_EP])
    assert answer(applied.session) == relu()
    assert (applied.session.get_providers(), live_sessions()) == ([CPU_EP], 1)


def test_no_session_moves_without_its_record(stand_in):
    applied = guarded(stand_in(fault="wrong"), audit=LOG)
    LOG.rename("kept")
    LOG.touch()
    for _ in range(2):
        with pytest.raises(ortpolicy.AuditError):
            answer(applied.session)
    LOG.unlink()
    Path("kept").rename(LOG)
    assert answer(applied.session) == relu()
    assert events()[3:] == ["attempt", "moved"]


@pytest.mark.unix
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_moves_by_itself(stand_in):
    rules = "options: [{id: g, guard: true, session: {intra_op_num_threads: 3}}]"
    applied = ortpolicy.apply(decide_here(stand_in(fault="wrong"), rules=rules))
    if not (child := os.fork()):
        os._exit(answer(applied.session) != relu() or not applied.degraded)
    assert os.waitpid(child, 0)[1] == 0
    assert not applied.degraded


def test_a_programs_own_subclass_is_guarded_in_place(stand_in):
    class Detector(onnxruntime.InferenceSession):
        def __init__(self, decision):
            onnxruntime.capi.onnxruntime_inference_collection.Session.__init__(self)
            self._model_path = "as asked"
            self.applied = weakref.ref(apply_into(self, decision, PLAIN))

        def run(self, scale):
            return super().run(None, feed(scale))[0].tolist()

    detector = Detector(decide_here(stand_in(fault="wrong"), rules="options: [{id: g, guard: true}]"))
    assert [detector.run(1), detector.run(2)] == [relu(1), relu(2)]
    assert (type(detector), detector._model_path, detector.get_providers()) == (
        Detector,
        "as asked",
        [CPU_EP],
    )


def test_a_session_is_guarded_by_default(stand_in, way_to):
    assert answer(way_to(stand_in(fault="wrong"))(onnx_file())) == relu()
    assert events()[-1] == "moved"


def test_an_output_that_is_first_fetched_late_is_compared(stand_in, way_to):
    two = graph("g (float[4] x) => (float[4] y, float[4] s) {y = Relu(x) s = Sin(x)}")
    session = way_to(stand_in(fault="wrong"))(two)
    for scale in (1, 2, 3, 4):
        session.run(["s"], feed(scale))
    assert session.run(["y"], feed())[0].tolist() == relu()


def test_an_ep_that_goes_wrong_after_a_thousand_calls_is_left_under_many_threads(stand_in, way_to):
    session = way_to(stand_in(fault=Fault("wrong", after=1000)))(onnx_file())
    deadline = time.monotonic() + 120

    def work(scale):
        while not Mover.of(session).degraded and time.monotonic() < deadline:
            answer(session, scale)
            time.sleep(0.001)
        return answer(session, scale) == relu(scale)

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(work, range(1, 17)))
    (moved,) = (record for record in records() if record["event"] == "moved")
    assert moved["evidence"]["call"] > 1000 - 16
    assert moved["evidence"]["served"] > 0
    assert f"{moved['evidence']['served']:,} of its answers went out since the last check" in moved["error"]


def test_a_new_shape_is_checked_in_the_background_on_a_copy(stand_in):
    path = graph("g (float[n] x) => (float[n] y) {y = Relu(x)}")
    for fault, moves in [(None, False), (Fault("wrong", after=1), True)]:
        ep = stand_in(fault=fault, name=f"Moves{moves}ExecutionProvider")
        applied = ortpolicy.apply(decide_here(ep, rules=ONE_CALL, path=path, ep=[ep.name, "cpu"]))
        answer(applied.session)
        longer = np.ones(9, "f")
        (output,) = applied.session.run(None, {"x": longer})
        longer[:], output[:] = 5, 7  # The program may do what it likes with both.
        watching = applied.session._sess.inner._checker
        until(lambda watching=watching: not watching._pending[0])
        assert applied.degraded is moves


@pytest.mark.parametrize(("size", "waits"), [(5, False), (7, True), (8, True), (2, False)])
def test_on_a_cpu_a_much_longer_axis_is_compared_before_it_answers(stand_in, monkeypatch, size, waits):
    monkeypatch.setattr(guard.background, "submit", lambda check: None)
    ep = stand_in(devices=[host_cpu(fault=Fault("wrong", after=1))])
    path, rules = (
        graph("g (float[n] x) => (float[n] y) {y = Relu(x)}"),
        "options: [{id: g, guard: {compare: 1}}]",
    )
    decision = decide_here(ep, rules=f"{rules}\ndisable: [builtin.cpu-ep]", path=path)
    answer((applied := ortpolicy.apply(decision)).session)
    applied.session.run(None, {"x": np.ones(size, "f")})
    assert applied.degraded is waits


def test_a_remembered_pass_spares_the_next_start_the_wait_until_the_plan_fails(stand_in, references):
    ep = stand_in()
    decision = decide_here(ep, rules=ONE_CALL)

    def start():
        references.clear()
        answer((applied := ortpolicy.apply(decision)).session)
        until(lambda: references)
        return applied, references[0]

    assert start()[1] == "the caller's"
    applied, thread = start()
    assert thread == "another"
    ep.lose()
    assert answer(applied.session) == relu()
    ep.recover()
    assert start()[1] == "the caller's"


def test_bad_requests_share_one_reference(stand_in, way_to, references):
    path = graph("g (float[4] x, int64[1] at) => (float[1] y) {r = Relu(x) y = Gather(r, at)}")
    session = way_to(stand_in())(path)
    for _ in range(20):
        with pytest.raises(Exception, match="out of data bounds"):
            session.run(None, {"x": X, "at": np.array([9])})
    assert len(references) == 1


def test_an_output_that_proves_nothing_costs_no_reference_for_each_call(stand_in, references, monkeypatch):
    monkeypatch.setattr(guard.background, "submit", lambda check: None)
    path = graph("g (float[4] x) => (float[4] y, float[4] zero) {y = Relu(x) zero = Sub(y, y)}")
    session = guarded(stand_in(), path).session
    for scale in range(1, 20):
        session.run(["y" if scale <= 3 else "zero"], feed(scale))
    assert len(references) == 2


def test_a_reference_that_nothing_waits_for_is_freed(stand_in, monkeypatch):
    monkeypatch.setattr(guard, "_IDLE_SECONDS", 0.2)
    session = guarded(stand_in()).session
    answer(session)
    until(lambda: live_sessions() == 1)


def test_no_reference_takes_over_half_of_the_free_memory(stand_in, references):
    variant = {"name": "huge", "memory": "900TiB", "files": [{"path": str(onnx_file())}]}
    applied = guarded(
        stand_in(), write("m.json", {"version": 1, "name": "m", "variants": [variant]}), audit=LOG
    )
    assert answer(applied.session) == relu()
    assert (references, events()[-1]) == ([], "applied")
    assert "of memory is free" in records()[-1]["unchecked"]


def test_nested_lists_are_one_tensor_and_not_a_sequence_of_scalars(stand_in):
    call = Call(["y"], {"x": [[1.0] * 1000] * 1000}, None).plain({"x": np.dtype("f")})
    assert (call.feed["x"].shape, call.feed["x"].dtype) == ((1000, 1000), np.float32)
    assert guarded(stand_in(fault="wrong")).session.run(None, {"x": X.tolist()})[0].tolist() == relu()


def test_a_guard_on_the_cpu_ep_catches_an_optimiser_and_goes_on_without_it():
    path = graph("""g (float[1] x) => (float[1] y) <float one = {1}, float fine = {0.01}, uint8 zero = {0}> {
        a = QuantizeLinear(x, one, zero) b = DequantizeLinear(a, one, zero)
        c = QuantizeLinear(b, fine, zero) y = DequantizeLinear(c, fine, zero)}""")
    inputs = {"x": np.float32([0.3])}
    if onnxruntime.InferenceSession(path).run(None, inputs)[0] == 0:
        pytest.skip("this ONNX Runtime does not fold the two quantisations")
    applied = ortpolicy.apply(decide_here(rules="options: [{id: g, guard: true}]", path=path))
    assert [applied.session.run(None, inputs)[0].item() for _ in range(5)] == [0] * 5
    assert applied.plan.session["graph_optimization_level"] == "ORT_DISABLE_ALL"
