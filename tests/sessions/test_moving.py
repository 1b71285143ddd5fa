"""Sessions move, or are dropped, while other things happen."""

import gc
import os
import signal
import threading
import weakref
from pathlib import Path

import numpy as np
import onnxruntime
import psutil
import pytest

import ortpolicy
from audit_support import LOG, records
from ortpolicy.sessions import guard
from ortpolicy.sessions.background import background
from ortpolicy.sessions.moving import Mover
from ortpolicy.sessions.passes import Passes
from ortpolicy.trials import reference
from session_support import CPU_EP, NEVER_WAITS, X, answer, card, feed, graph, relu, until
from standin import Fault
from support import decide_here, onnx_file

pytestmark = pytest.mark.isolated

NO_GPU = "devices: [{id: no-gpu, when: {device.type: gpu}, deny: it overheats}]"


def events():
    return [record["event"] for record in records() if record["event"] != "run"]


def before_each_reference(monkeypatch, act):
    build = reference.open_session

    def late(*arguments, **keywords):
        act()
        return build(*arguments, **keywords)

    monkeypatch.setattr(reference, "open_session", late)


@pytest.mark.parametrize("fault", [None, "fail_create", "wrong", "fail_run"])
def test_a_dropped_session_is_freed_at_once_whatever_has_happened_to_it(stand_in, way_to, fault):
    build = way_to(stand_in(fault=fault))
    gc.disable()
    session = build(onnx_file().read_bytes())
    assert answer(session) == relu()
    parts = [weakref.ref(each) for each in (session, Mover.of(session), Mover.of(session).attempts.decision)]
    del session
    assert [part() for part in parts] == [None] * 3


@pytest.mark.unix
def test_a_session_for_every_query_stops_waiting_and_leaves_no_thread_or_file(stand_in, way_to, references):
    build, path, process = way_to(stand_in()), onnx_file(), psutil.Process()
    assert answer(build(path)) == relu()
    threads, files = process.num_threads(), process.num_fds()
    assert [answer(build(path), scale) for scale in range(2, 22)] == [relu(n) for n in range(2, 22)]
    assert references.count("the caller's") == 3
    until(lambda: "another" in references, seconds=20)
    until(lambda: process.num_threads() <= threads and process.num_fds() <= files, seconds=20)


def test_a_session_that_is_dropped_in_mid_check_is_freed_and_not_built_again(stand_in, way_to, monkeypatch):
    checking, dropped = threading.Event(), threading.Event()
    before_each_reference(monkeypatch, lambda: checking.set() or dropped.wait())
    session = way_to(stand_in(fault="wrong"), NEVER_WAITS)(onnx_file())
    answer(session)
    checking.wait()
    guard = weakref.ref(session._sess.inner)
    del session
    freed = guard() is None
    dropped.set()
    until(lambda: len(events()) > 3 and not background._working.locked())
    assert (freed, events()[3:]) == (True, ["failed"])


def test_a_call_that_set_providers_overtakes_is_answered_by_the_new_session(stand_in, monkeypatch):
    session = ortpolicy.apply(decide_here(stand_in(fault="wrong")), audit=LOG).session
    before_each_reference(monkeypatch, lambda: session.set_providers([CPU_EP]))
    assert (answer(session), events()[3:]) == (relu(), ["failed"])


def test_a_wrong_answer_does_not_go_out_because_a_reload_has_moved_the_session(stand_in, monkeypatch):
    ep = stand_in(fault="wrong")
    session, reloaded = ortpolicy.apply(decide_here(ep)).session, decide_here(ep, rules=NO_GPU)
    before_each_reference(monkeypatch, lambda: Mover.of(session).follow(reloaded))
    assert answer(session) == relu()


def test_a_plan_that_is_found_wrong_during_a_reloads_build_stops_answering(stand_in, monkeypatch):
    checks, answers, ep = [], [], stand_in(fault="wrong")
    monkeypatch.setattr(background, "submit", lambda check: checks.append(check) or True)

    def while_building(_):
        if checks:
            threading.Thread(target=checks.pop()).start()
            until(lambda: old.failure, seconds=20)
            caller.start()

    session = ortpolicy.apply(decide_here(ep, rules=NEVER_WAITS), audit=LOG, configure=while_building).session
    old, caller = (
        Mover.of(session).placement,
        threading.Thread(target=lambda: answers.append(answer(session))),
    )
    assert answer(session) != relu()
    Mover.of(session).follow(decide_here(ep, rules=NO_GPU))
    caller.join()
    assert (answers, old.trusted) == ([relu()], False)
    *_, failed, latest = records()
    assert (failed["event"], failed["evidence"]["served"], latest["ep"]) == ("failed", 1, CPU_EP)


@pytest.mark.unix
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_frees_no_session_of_its_parents_even_as_it_ends(stand_in):
    session = ortpolicy.apply(decide_here(stand_in())).session
    answer(session)
    reference = weakref.ref(session._sess.inner._checker.reference.held())
    if not (child := os.fork()):
        signal.alarm(20)
        vars(guard).clear()  # The interpreter does this at exit.
        os._exit(reference() is None)
    assert os.waitpid(child, 0)[1] == 0


def test_a_binding_that_is_made_during_a_reloads_build_keeps_the_session_where_it_is(stand_in):
    ep, sessions, bindings = stand_in(), [], []

    def bind(_):
        bindings.extend(session.io_binding() for session in sessions)

    applied = ortpolicy.apply(decide_here(ep), configure=bind)
    sessions.append(session := applied.session)
    assert Mover.of(session).follow(decide_here(ep, rules=NO_GPU)) == "it uses IO binding"
    bindings[0].bind_cpu_input("x", X)
    bindings[0].bind_output("y")
    session.run_with_iobinding(bindings[0])
    assert (applied.plan.ep, bindings[0].copy_outputs_to_cpu()[0].tolist()) == (ep.name, relu())


def test_a_guard_leaves_wrong_run_options_to_onnx_runtime(stand_in):
    with pytest.raises(TypeError):
        ortpolicy.apply(decide_here(stand_in())).session.run(None, {"x": X}, 7)


@pytest.mark.unix
def test_a_signal_handler_may_call_a_session_that_is_moving(stand_in):
    armed, answers = [], []
    ep = stand_in(devices=[card(1, fault=Fault("fail_run", after=1))])

    def interrupt(_):
        if armed and armed.pop():
            signal.raise_signal(signal.SIGUSR1)

    applied = ortpolicy.apply(decide_here(ep), audit=LOG, configure=interrupt)
    signal.signal(signal.SIGUSR1, lambda *_: answers.append(answer(applied.session, 2)))
    assert answer(applied.session) == relu()
    armed.append(True)
    assert (answer(applied.session), answers) == (relu(), [relu(2)])
    assert (applied.plan.ep, events().count("moved")) == (CPU_EP, 1)


@pytest.mark.unix
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_never_cuts_short_the_programs_own_run_options(stand_in, monkeypatch):
    monkeypatch.setattr("ortpolicy.sessions.background._GRACE", 0.01)
    checking, options = threading.Event(), onnxruntime.RunOptions()
    before_each_reference(monkeypatch, lambda: checking.set() or until(lambda: background.options.terminate))
    session = ortpolicy.apply(decide_here(stand_in(), rules=NEVER_WAITS)).session
    session.run(None, feed(), options)
    checking.wait()
    os.waitpid(os.fork() or os._exit(0), 0)
    assert session.run(None, feed(), options)[0].tolist() == relu()


def test_run_options_that_the_program_ends_after_its_call_hide_no_wrong_answer(stand_in, monkeypatch):
    options = onnxruntime.RunOptions()
    before_each_reference(monkeypatch, lambda: until(lambda: options.terminate))
    applied = ortpolicy.apply(decide_here(stand_in(fault="wrong"), rules=NEVER_WAITS))
    applied.session.run(None, feed(), options)
    options.terminate = True
    until(lambda: applied.degraded, seconds=20)


def test_an_adapter_reaches_the_reference(stand_in):
    path = graph("g (float[4] x, float[n] b) => (float[4] y) <float[1] b = {0}> {r = Relu(x) y = Add(r, b)}")
    content = onnxruntime.AdapterFormat()
    content.set_parameters({"b": onnxruntime.OrtValue.ortvalue_from_numpy(ones := np.ones(4, "f"))})
    content.export_adapter("b.onnx_adapter")
    (adapter := onnxruntime.LoraAdapter()).Load("b.onnx_adapter")
    (options := onnxruntime.RunOptions()).add_active_adapter(adapter)
    applied = ortpolicy.apply(decide_here(stand_in(), rules=NEVER_WAITS, path=path))
    assert applied.session.run(None, feed(), options)[0].tolist() == (relu() + ones).tolist()
    until(lambda: not background._working.locked())
    assert not applied.degraded


def test_a_record_that_starts_and_moves_nothing_never_costs_a_call_its_outcome(stand_in):
    ep = stand_in(devices=[card(1), card(2, fault="fail_run")])
    bound = ortpolicy.apply(decide_here(ep), audit=LOG).session
    unguarded = decide_here(ep, rules="disable: [builtin.guard]", device="gpu:0000:02:00.0")
    failing = ortpolicy.apply(unguarded, audit=LOG).session
    LOG.rename("kept")
    LOG.touch()
    (binding := bound.io_binding()).bind_cpu_input("x", X)
    binding.bind_output("y")
    bound.run_with_iobinding(binding)
    assert binding.copy_outputs_to_cpu()[0].tolist() == relu()
    with pytest.raises(Exception, match="told to fail"):
        answer(failing)


def test_checks_go_on_after_a_time_when_no_thread_could_start(stand_in, monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    applied = ortpolicy.apply(decide_here(stand_in(fault="wrong"), rules=NEVER_WAITS))
    with monkeypatch.context() as limited:
        limited.setattr("_thread.start_new_thread", refuse)
        answer(applied.session)
    answer(applied.session)
    until(lambda: applied.degraded, seconds=20)


def test_a_guard_needs_no_cache(stand_in, way_to, monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("ORTPOLICY_CACHE", "file/cache")
    session = way_to(stand_in(fault=Fault("wrong", after=1)))(onnx_file())
    assert [answer(session, scale) for scale in (1, 2)] == [relu(1), relu(2)]


def test_only_the_first_run_after_a_probe_is_marked_as_a_risk(stand_in, monkeypatch):
    decision = decide_here(stand_in(), rules="options: [{id: p, probe: true, guard: false}]")
    monkeypatch.setattr(Passes, "recall", lambda *_: "passed its probe")
    session, marks, at_risk = ortpolicy.apply(decision).session, [], Passes.at_risk
    monkeypatch.setattr(Passes, "at_risk", lambda self: marks.append(self) or at_risk(self))
    session.run_with_ort_values(None, {"x": onnxruntime.OrtValue.ortvalue_from_numpy(X)})
    assert len(marks) == 1
    assert ([answer(session), answer(session)], len(marks)) == ([relu()] * 2, 1)
