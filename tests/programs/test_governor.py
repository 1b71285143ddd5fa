"""What a governed process is told, and what may happen to it in the middle of a build."""

import faulthandler
import gc
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest

import ortpolicy
from audit_support import audit, records
from ortpolicy.ort.options import session_arguments
from program_support import CPU_EP, applied, site
from standin import Fault
from support import onnx_file, policy, write

X, RELU = {"x": np.float32([-1, 2, -3, 4])}, [0, 2, 0, 4]
PREFER_GPU = "devices: [{id: gpu, when: {device.type: gpu}, prefer: it is quicker}]\n"


def answer(session):
    return session.run(None, X)[0].tolist()


@pytest.mark.isolated
@pytest.mark.parametrize("rules", ["", PREFER_GPU])
def test_onnx_runtimes_retry_is_a_move_and_not_a_request(stand_in, rules, caplog, capsys):
    ep = stand_in(fault=Fault("fail_run", after=1))
    with ortpolicy.install(site(ep, rules=rules), audit="audit"):
        session = ort.InferenceSession(onnx_file(), providers=[ep.name])
        assert [answer(session) for _ in range(3)] == [RELU] * 3
    assert (session.get_providers(), len(ep.sessions()), len(applied())) == ([CPU_EP], 1, 1)
    assert [each["ep"] for each in records() if each["event"] == "moved" and each["degraded"]] == [CPU_EP]
    assert ('"moved"' in caplog.text, "Falling back to" in capsys.readouterr().out) == (True, True)
    assert audit("status", "audit", "--fail-on-degraded").exit_code == 1


@pytest.mark.isolated
def test_a_guard_passes_through_no_method_that_the_program_has_wrapped(stand_in, monkeypatch):
    calls = []
    with ortpolicy.install(site(stand_in(fault="wrong"), rules=PREFER_GPU)):
        for name in ("__init__", "run", "get_inputs", "get_outputs", "get_providers", "get_modelmeta"):
            real = getattr(ort.InferenceSession, name)
            monkeypatch.setattr(
                ort.InferenceSession, name, lambda *a, real=real, name=name: calls.append(name) or real(*a)
            )
        assert (answer(ort.InferenceSession(onnx_file())), calls) == (RELU, ["__init__", "run"])


@pytest.mark.isolated
def test_a_plugin_that_is_merely_installed_is_not_given_to_a_program_that_names_it(openvino):
    def seen():
        with pytest.warns(UserWarning, match="not in available provider names"):
            session = ort.InferenceSession(onnx_file(), providers=["OpenVINOExecutionProvider", CPU_EP])
        return session.get_providers()

    alone = seen()
    for rules in ("", "devices: [{id: a, when: {ep.name: openvino}, prefer: measured}]"):
        with ortpolicy.install(policy(rules, default=True), audit="audit"):
            assert seen() == alone
    assert [each["ep"] for each in applied()] == [CPU_EP, "OpenVINOExecutionProvider"]
    assert "builtin.guard" in applied()[1]["rules"]


@pytest.mark.isolated
@pytest.mark.skipif(sys.platform == "win32", reason="ONNX Runtime lets no plugin take DirectML's name")
def test_a_plugin_under_the_name_of_a_built_in_ep_does_not_hide_that_ep(stand_in):
    alone = ort.get_available_providers(), len(ort.get_ep_devices())
    with ortpolicy.install(site(ep := stand_in(name=alone[0][0]))):
        ort.InferenceSession(onnx_file())
        assert (ort.get_available_providers(), len(ort.get_ep_devices())) == alone
    assert ort.get_ep_devices()[-1].ep_name == ep.name


def test_undoing_it_leaves_a_wrapper_that_the_program_added_meanwhile():
    original = ort.InferenceSession.get_providers
    owner = next(each for each in ort.InferenceSession.__mro__ if "get_providers" in vars(each))
    try:
        with ortpolicy.install(site()):
            ours = owner.get_providers
            owner.get_providers = lambda session: [*ours(session), "its own"]
            session = ort.InferenceSession(onnx_file(), providers=["AzureExecutionProvider"])
        assert session.get_providers() == [CPU_EP, "its own"]
    finally:
        owner.get_providers = original


def test_a_rule_flushes_denormals_and_a_models_settings_do_not_outrank_the_plan():
    settings = "session: {intra_op_num_threads: 1}, config: {session.set_denormal_as_zero: 1}"
    site(rules=f"options: [{{id: a, {settings}}}]")
    onnx_file(metadata={"ort_config": '{"session_options": {"intra_op_num_threads": 3}}'})
    code = """import numpy as np, ortpolicy
options = ortpolicy.create_session("model.onnx", policy="site.yaml").get_session_options()
print(options.intra_op_num_threads, (np.uint32([2]).view(np.float32) * np.float32(1)).view(np.uint32))"""
    environment = os.environ | {"ORT_LOAD_CONFIG_FROM_MODEL": "1"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "1 [0]\n"


def test_a_load_is_cancelled_by_the_programs_options_even_after_ours_were_made(monkeypatch):
    def cancelling(*arguments):
        made = session_arguments(*arguments)
        options.set_load_cancellation_flag(True)
        return made

    monkeypatch.setattr("ortpolicy.ort.session.session_arguments", cancelling)
    with ortpolicy.install(site()):
        options = ort.SessionOptions()
        with pytest.raises(Exception, match="MODEL_LOAD_CANCELED") as caught:
            ort.InferenceSession(onnx_file(), options)
    assert caught.typename == "ModelLoadCanceled"


def test_a_damaged_file_raises_onnx_runtimes_error_with_the_diagnosis_as_a_note():
    whole = onnx_file().read_bytes()
    cases = {"is truncated": whole[:30], "git lfs pull": "version https://git-lfs.github.com/spec/v1\n"}
    with ortpolicy.install(site()):
        for words, content in cases.items():
            with pytest.raises(Exception, match=r"from bad\.onnx failed:Protobuf parsing failed") as caught:
                ort.InferenceSession(write("bad.onnx", content))
            assert (caught.typename, words in caught.value.__notes__[0]) == ("InvalidProtobuf", True)


def test_a_session_that_only_a_rule_spoils_is_not_blamed_on_the_program():
    spoiling = site(rules="options: [{id: a, config: {session.load_model_format: ORT}}]")
    with ortpolicy.install(spoiling), pytest.raises(ortpolicy.ApplyError, match="verification failed"):
        ort.InferenceSession(onnx_file())


@pytest.mark.isolated
def test_bytes_go_with_their_session():
    content = onnx_file().read_bytes()
    with ortpolicy.install(site(), audit="audit"):
        gc.disable()
        before = sys.getrefcount(content)
        assert answer(ort.InferenceSession(content)) == RELU
        assert sys.getrefcount(content) == before


@pytest.mark.unix
@pytest.mark.isolated
def test_a_fork_after_a_session_is_warned_of_once(caplog):
    def warnings_after_a_fork():
        if not (pid := os.fork()):
            os._exit(0)
        os.waitpid(pid, 0)
        return caplog.text.count("without `--preload`")

    with ortpolicy.install(site()):
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        sessions = [ort.InferenceSession(onnx_file(), options)]
        ort.InferenceSession("model.onnx")  # It is dropped at once.
        assert warnings_after_a_fork() == 0
        sessions.append(ort.InferenceSession("model.onnx"))
        subprocess.run(["true"], preexec_fn=int, check=True)
        assert "--preload" not in caplog.text
        assert [warnings_after_a_fork(), warnings_after_a_fork()] == [1, 1]


@pytest.mark.unix
@pytest.mark.isolated
def test_what_a_signal_handler_raises_at_any_moment_of_a_build_reaches_the_program():
    def time_out(*_):
        raise TimeoutError("too slow")

    def build(path, moment):
        calls = iter(range(moment))

        def count(frame, event, _):
            if event == "call" and next(calls, None) is None:
                sys.setprofile(None)
                signal.raise_signal(signal.SIGUSR1)

        sys.setprofile(count)
        ort.InferenceSession(path)

    signal.signal(signal.SIGUSR1, time_out)
    with Path("stacks").open("w") as stacks, ortpolicy.install(site(), audit="audit"):
        faulthandler.register(signal.SIGUSR1, stacks, chain=True)
        for moment in (moments := range(400, 2000, 67)):
            with pytest.raises(TimeoutError, match="too slow"):
                build(onnx_file(f"{moment}.onnx"), moment)
    assert (signal.getsignal(signal.SIGUSR1), len(applied())) == (time_out, len(moments))
    assert Path("stacks").read_text().count("Current thread") == len(moments)


INTERRUPTED = """
    import os, signal, sys, traceback
    import numpy as np, onnxruntime as ort, ortpolicy

    def build(*_):
        session = ort.InferenceSession("model.onnx")
        assert session.run(None, {"x": np.float32([-1, 2, -3, 4])})[0].tolist() == [0, 2, 0, 4]

    def interrupted_at(moment):
        '''Build twice, with a signal at this call of a function. Exit with 3 if there are fewer calls.'''
        calls = iter(range(moment))

        def count(frame, event, _):
            if event == "call" and next(calls, None) is None:
                sys.setprofile(None)
                signal.raise_signal(signal.SIGUSR1)

        signal.alarm(20)
        sys.setprofile(count)
        build(), build()
        return 3 if sys.getprofile() else 0

    ortpolicy.install("site.yaml", audit="audit")
    signal.signal(signal.SIGUSR1, build)
    for moment in range(0, 10**6, int(sys.argv[1])):
        if not (pid := os.fork()):
            try:
                os._exit(interrupted_at(moment))
            finally:
                traceback.print_exc()
                os._exit(1)
        print(status := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
        if status == 3:
            break
"""


@pytest.mark.unix
@pytest.mark.slow
def test_a_signal_handler_builds_a_session_at_any_moment_of_another_build():
    site()
    onnx_file()
    done = subprocess.run(
        [sys.executable, write("app.py", INTERRUPTED), "997"], capture_output=True, text=True
    )
    *statuses, last = done.stdout.split()
    assert (set(statuses), last, done.stderr) == ({"0"}, "3", ""), done.stderr
    assert len(applied()) == 3 * len(statuses) + 2 > 30
    assert audit("verify", "audit").exit_code == 0
