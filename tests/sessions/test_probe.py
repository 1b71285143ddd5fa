"""`probe`: a crash or a hang in an EP is a failed attempt, and the service stays up."""

import os
import sys
from dataclasses import replace

import numpy as np
import pytest

import ortpolicy
from session_support import X, graph, program
from support import decide_here, onnx_file, with_plugins, write

CRASH = "status 0xc0000005" if sys.platform == "win32" else "SIGSEGV"
PROBE = "options: [{id: careful, when: {device.type: gpu}, probe: {timeout: %d}}]"


@pytest.mark.isolated
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("crash_create", f"probe: crashed with {CRASH}"),
        ("crash_run", f"probe: crashed with {CRASH}"),
        ("hang_create", "probe: no answer within 3 s"),
        ("hang_run", "probe: no answer within 3 s"),
        ("fail_run", "probe: the first run failed"),
        ("wrong", "probe: a wrong answer on made-up inputs: `y` is off by"),
        ("no_nodes", "probe: StandIn took none"),
    ],
)
def test_a_fault_is_a_failed_attempt(stand_in, fault, words):
    ep = stand_in(fault=fault)
    applied = ortpolicy.apply(decide_here(ep, rules=PROBE % (3 if "hang" in fault else 120)))
    assert applied.attempts[0].error.startswith(words)
    assert applied.plan.ep == "CPUExecutionProvider"
    assert os.getpid() not in {session.pid for session in ep.sessions()}


@pytest.mark.isolated
def test_a_pass_is_remembered_for_that_plan_and_those_versions(stand_in):
    ep = stand_in()

    def probes(decision):
        assert not ortpolicy.apply(decision).degraded
        return sum(session.pid != os.getpid() for session in ep.sessions())

    decision = decide_here(ep, rules=PROBE % 120)
    assert (probes(decision), probes(decision)) == (1, 1)
    upgraded = replace(decision.inventory, host=replace(decision.inventory.host, ort_version="99"))
    assert probes(decision.policy.decide(upgraded, decision.model)) == 2
    assert probes(decide_here(ep, rules=PROBE % 120, workers=2)) == 3


def probed(ep, path):
    return ortpolicy.apply(decide_here(ep, rules=PROBE % 120, path=path)).attempts[0]


def with_sample(**arrays):
    np.savez("one.npz", **arrays)
    variant = {"name": "only", "files": [{"path": str(onnx_file())}]}
    return write("m.json", {"version": 1, "name": "m", "variants": [variant], "samples": ["one.npz"]})


@pytest.mark.isolated
def test_a_pass_is_forgotten_when_the_plan_fails_later(stand_in):
    ep = stand_in()
    decision = decide_here(ep, rules="options: [{id: a, when: {device.type: gpu}, probe: true, guard: true}]")
    for fail in (
        lambda applied: ortpolicy.apply(decision),
        lambda applied: applied.session.run(None, {"x": X}),
    ):
        applied = ortpolicy.apply(decision)
        assert applied.attempts[0].notes == ("passed its probe",)
        ep.lose()
        fail(applied)
        ep.recover()
    assert ortpolicy.apply(decision).attempts[0].notes == ("passed its probe",)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["crash_create", "crash_run"])
def test_a_crash_loop_ends_by_itself(stand_in, fault):
    ep = stand_in()
    write("site.yaml", "version: 1\n" + with_plugins(ep) + PROBE % 120)
    start = f"""
        session = ortpolicy.create_session('{onnx_file()}', policy='site.yaml')
        session.run(None, {{"x": [1, 2, 3, 4]}})
        print(session.get_providers()[0])"""
    assert program(start).stdout.strip() == ep.name
    with open(f"{ep.path}.conf", "a", newline="") as faults:  # noqa: PTH123
        faults.write(f"fault\t{fault}\t0\t0\n")
    assert program(start).returncode != 0
    assert program(start).stdout.strip() == "CPUExecutionProvider"


@pytest.mark.isolated
def test_made_up_shapes_fail_a_plan_only_if_several_do(stand_in):
    ep = stand_in(fault="wrong")
    picky = "g (float[n] x) => (float[a, b] y) <int64[2] shape = {%s}> {r = Relu(x) y = Reshape(r, shape)}"
    assert "refuses made-up inputs" in probed(ep, graph(picky % "2, 2")).notes[0]
    assert "unproven" in probed(ep, graph(picky % "8, 8")).notes[0]
    assert "a wrong answer" in probed(ep, graph(picky % "1, -1")).error


@pytest.mark.isolated
def test_a_crash_on_a_made_up_shape_is_tried_on_one_more(stand_in):
    ep = stand_in(fault="crash_run")
    assert "crashed" in probed(ep, graph("g (float[n] x) => (float[n] y) {y = Relu(x)}")).error
    assert len(ep.sessions()) == 2


@pytest.mark.isolated
def test_a_model_that_draws_random_numbers_passes_with_a_note(stand_in):
    path = graph("g (float[4] x) => (float[4] y) {r = Relu(x) y = RandomNormalLike(r)}")
    note = probed(stand_in(), path).notes[0]
    assert note == "passed its probe without comparing: the model draws random numbers"


@pytest.mark.isolated
def test_a_sample_takes_the_place_of_made_up_inputs(stand_in):
    assert probed(stand_in(fault="wrong"), with_sample(x=X)).error.startswith(
        "probe: a wrong answer on `one.npz`"
    )


def test_a_samples_outputs_check_even_the_cpu_ep():
    def start(**arrays):
        return ortpolicy.apply(
            decide_here(rules="options: [{id: a, probe: true}]", path=with_sample(**arrays), ep="cpu")
        )

    assert start(x=X, y=np.maximum(X, 0)).attempts[0].notes == ("passed its probe",)
    with pytest.raises(ortpolicy.ApplyError, match=r"a wrong answer on `one\.npz`"):
        start(x=X, y=X)
    with pytest.raises(ortpolicy.InputError, match=r"(?s)no input or output `z`.*one\.npz"):
        start(x=X, z=X)


@pytest.mark.isolated
def test_without_a_guard_a_run_that_fails_has_the_next_start_probe_again(stand_in):
    ep = stand_in()
    decision = decide_here(ep, rules="disable: [builtin.guard]\n" + PROBE % 120)
    session = ortpolicy.apply(decision).session
    assert ortpolicy.apply(decision).attempts[0].notes == ("passed its probe, on an earlier start",)
    ep.lose()
    with pytest.raises(Exception, match="device is lost"):
        session.run(None, {"x": X})
    ep.recover()
    assert ortpolicy.apply(decision).attempts[0].notes == ("passed its probe",)
