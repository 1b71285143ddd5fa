"""A session loads what was decided on, and its record names what was loaded."""

import hashlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import ortpolicy
from audit_support import LOG, records
from ortpolicy.sessions.content import Content
from session_support import CPU_EP, X, answer, graph, relu
from standin import Fault
from support import decide_here, onnx_file, policy, with_plugins


def deploy(ops):
    onnx_file("next.onnx", ops).replace("model.onnx")


def write_over(ops):
    onnx_file(ops=ops)


def known_models():
    """Return the answers of three models, by their hashes."""
    answers = {"Relu": np.maximum(X, 0), "Neg": -X, "Abs": abs(X)}
    return {
        hashlib.sha256(onnx_file(ops=[op]).read_bytes()).hexdigest(): y.tolist() for op, y in answers.items()
    }


@pytest.mark.unix
@pytest.mark.isolated
@pytest.mark.parametrize("change", [lambda: deploy(["Neg"]), lambda: Path("model.onnx").unlink()])
@pytest.mark.parametrize("fault", ["wrong", "fail_run"])
def test_a_guard_moves_to_the_old_model_after_a_deployment(stand_in, way_to, change, fault):
    session = way_to(stand_in(fault=fault))(onnx_file())
    change()
    assert (answer(session), records()[-1]["ep"]) == (relu(), CPU_EP)
    assert len({record["model_sha256"] for record in records() if record["event"] != "run"}) == 1


@pytest.mark.isolated
def test_a_model_that_was_written_over_is_never_the_reference(stand_in):
    applied = ortpolicy.apply(decide_here(stand_in(fault=Fault("fail_run", after=1))), audit=LOG)
    onnx_file(ops=["Neg"])
    assert answer(applied.session) == relu()
    with pytest.raises(Exception, match="told to fail"):
        answer(applied.session)
    assert [record["event"] for record in records()][3:] == ["unchecked", "failed"]
    assert records()[3]["unchecked"].startswith("the model that was decided on is gone")


@pytest.mark.unix
@pytest.mark.isolated
def test_a_move_does_not_load_other_external_weights(stand_in):
    def save(bias):
        model = onnx.load(graph("g (float[4] x) => (float[4] y) {r = Relu(x) y = Add(r, b)}"))
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(4, bias, "f"), "b"))
        Path("weights").unlink(missing_ok=True)
        onnx.save(model, "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)

    save(0)
    applied = ortpolicy.apply(decide_here(stand_in(fault=Fault("wrong", after=1)), path="model.onnx"))
    assert answer(applied.session) == relu()  # The reference is now held.
    save(100)
    with pytest.raises(ortpolicy.ApplyError, match="the model that was decided on is gone"):
        answer(applied.session, 2)


@pytest.mark.parametrize("replace", [pytest.param(deploy, marks=pytest.mark.unix), write_over])
def test_a_record_names_what_was_loaded_though_the_file_is_replaced_during_the_build(replace):
    answers, turns = known_models(), [["Abs"], ["Neg"]]
    session = ortpolicy.create_session(
        onnx_file(),
        policy=policy(with_plugins()),
        audit=LOG,
        configure=lambda _: turns and replace(turns.pop()),
    )
    (record,) = (each for each in records() if each["event"] == "applied")
    assert answer(session) == answers[record["model_sha256"]]


@pytest.mark.unix
@pytest.mark.isolated
def test_a_governed_program_keeps_working_while_its_model_is_deployed_again_and_again():
    answers, stop = known_models(), threading.Event()

    def deploy_in_turn():
        for op in cycle(["Relu", "Neg", "Abs"]):
            if stop.wait(0.01):
                return
            deploy([op])

    with ortpolicy.install(policy(with_plugins(), default=True), audit=LOG), ThreadPoolExecutor() as pool:
        pool.submit(deploy_in_turn)
        try:
            seen = [answer(onnxruntime.InferenceSession("model.onnx")) for _ in range(40)]
        finally:
            stop.set()
    assert seen == [answers[each["model_sha256"]] for each in records() if each["event"] == "applied"]


@pytest.mark.unix
def test_a_file_that_has_taken_a_held_models_descriptor_is_not_closed():
    content = Content(ortpolicy.load_model(onnx_file()).variants[0])
    content.verify()
    (held,) = content._descriptors.values()
    with Path("log").open("wb") as log:
        os.dup2(log.fileno(), held.number)
    content.close()
    with os.fdopen(held.number, "wb") as log:
        assert log.write(b"still open")
