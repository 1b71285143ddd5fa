"""The stand-in EP through plain ORT, so that the tests which rely on it can trust it."""

import json
import os
import subprocess
import sys
import time

import pytest

from standin import AMD, CRASHED, NVIDIA, Fault, StandIn, gpu, host_cpu, npu

# Registration is process-wide and some faults are fatal, so ORT runs in a child.
PRELUDE = """
import json, sys, time
import numpy as np, onnx.parser, onnxruntime as ort
from onnxruntime.capi import _pybind_state as state

for name, path in json.loads(sys.argv[1]):
    ort.register_execution_provider_library(name, path)

MODEL = onnx.parser.parse_model('''
    <ir_version: 8, opset_import: ["": 17]>
    g (float[N] x) => (float[N] y) { a = Relu(x)  b = Add(a, x)  c = Abs(b)  y = Neg(c) }
''').SerializeToString()

def devices(name="StandInExecutionProvider"):
    return [device for device in ort.get_ep_devices() if device.ep_name == name]

def session(bound, **options):
    settings = ort.SessionOptions()
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    settings.add_provider_for_devices(bound, options)
    return ort.InferenceSession(MODEL, settings, enable_fallback=0)

def run(session):
    return session.run(None, {"x": np.array([-1, 2], np.float32)})[0].tolist()

def assignment(session):
    parts = session.get_provider_graph_assignment_info()
    return {node.op_type: part.ep_name for part in parts for node in part.get_nodes()}

def outcome(session):
    try:
        return "right" if run(session) == [-1, -4] else "wrong"
    except Exception as error:
        return str(error).rpartition("the stand-in")[2]

def outcomes(session, count):
    from concurrent.futures import ThreadPoolExecutor
    return sorted(ThreadPoolExecutor(8).map(outcome, [session] * count))

def seconds(session):
    start = time.monotonic()
    run(session)
    return time.monotonic() - start
"""
ANSWER = [-1, -4]


@pytest.fixture
def make(standin_library, tmp_path):
    return lambda **settings: StandIn(standin_library, tmp_path, **settings)


def start(expression, *eps):
    libraries = json.dumps([(ep.name, str(ep.path)) for ep in eps])
    return subprocess.Popen(
        [sys.executable, "-c", f"{PRELUDE}\nprint(json.dumps({expression}))", libraries],
        env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def evaluate(expression, *eps):
    child = start(expression, *eps)
    output, errors = child.communicate()
    assert child.returncode == 0, errors
    return json.loads(output)


def test_two_eps_in_one_process_advertise_their_own_devices(make):
    card = gpu(NVIDIA, 0x2882, vendor="NVIDIA", metadata={"Discrete": "1"}, ep_options={"id": "0"})
    first = make(name="First", vendor="Acme", devices=[card])
    second = make(name="Second", devices=[npu(AMD, 0x17F0)] * 7 + [host_cpu()])
    listed = evaluate(
        "{name: [[d.ep_vendor, d.device.type.name, d.device.vendor, d.device.vendor_id,"
        " d.device.device_id, d.device.metadata, d.ep_options] for d in devices(name)]"
        " for name in ('First', 'Second', 'CPUExecutionProvider')}",
        first,
        second,
    )
    assert listed["First"] == [["Acme", "GPU", "NVIDIA", NVIDIA, 0x2882, {"Discrete": "1"}, {"id": "0"}]]
    assert listed["Second"][:7] == [["StandIn", "NPU", "", AMD, 0x17F0, {}, {}]] * 7
    assert listed["Second"][7][1:6] == listed["CPUExecutionProvider"][0][1:6]


@pytest.mark.parametrize("name", ["AMDGPUExecutionProvider", "CUDAExecutionProvider"])
def test_records_the_devices_in_order_and_the_options(make, name):
    accelerator = npu(metadata={"accel_idx": "0"}, ep_metadata={"generation": "4"})
    ep = make(name=name, devices=[gpu(), accelerator])
    options = {"profile": "4", "cache": 'C:\\"été"\n'}
    assert evaluate(f"run(session(devices({name!r})[::-1], **{options!r}))", ep) == ANSWER
    [record] = ep.sessions()
    assert (record.ep, record.options) == (name, options)
    assert [(device.index, device.type) for device in record.devices] == [(1, "npu"), (0, "gpu")]
    assert record.devices[0].metadata == {"accel_idx": "0"}
    assert record.devices[0].ep_metadata["generation"] == "4"
    assert record.config["session.record_ep_graph_assignment_info"] == "1"


def test_takes_its_own_operators_unless_told_to_take_none(make):
    ep = make(devices=[gpu(), gpu(fault="no_nodes")])
    partial, none = evaluate("[assignment(session([d])) for d in devices()]", ep)
    cpu = "CPUExecutionProvider"
    assert partial == {"Relu": ep.name, "Add": cpu, "Abs": ep.name, "Neg": ep.name}
    assert none == dict.fromkeys(partial, cpu)


def test_a_fault_can_depend_on_an_option(make):
    ep = make(fault=Fault("wrong", when=("profile", "4")))
    right, wrong = evaluate("[run(session(devices(), profile=p)) for p in '34']", ep)
    assert right == ANSWER
    assert wrong != ANSWER


def test_a_fault_can_spare_the_first_runs_of_each_session_under_many_threads(make):
    ep = make(fault=[Fault("wrong", after=50), Fault("fail_run", after=120)])
    expected = [" was told to fail on run"] * 80 + ["right"] * 50 + ["wrong"] * 70
    assert evaluate("[outcomes(session(devices()), 200) for _ in 'ab']", ep) == [expected] * 2


def test_a_device_is_lost_until_it_recovers(make):
    ep = make(devices=[gpu(), gpu()])
    wait = "print(flush=True), input()"
    both = "[outcome(each) for each in s]"
    steps = f"(s := [session([d]) for d in devices()], {wait}, a := {both}, {wait}, [a, {both}])[-1]"
    child = start(steps, ep)
    child.stdout.readline()
    ep.lose(1)
    print(file=child.stdin, flush=True)
    child.stdout.readline()
    assert "device is lost" in start("session(devices()[1:])", ep).communicate()[1]
    ep.recover()
    output, _ = child.communicate("\n")
    assert json.loads(output) == [["right", "'s device is lost"], ["right", "right"]]


def test_slow_delays_a_run(make):
    assert evaluate("seconds(session(devices()))", make(fault=Fault("slow", ms=50))) >= 0.04


@pytest.mark.parametrize(
    ("fault", "code", "words"),
    [
        ("fail_create", 1, "told to fail at creation"),
        ("fail_run", 1, "EPFail"),
        ("crash_create", CRASHED, ""),
        ("crash_run", CRASHED, ""),
    ],
)
def test_fails_or_crashes_and_still_leaves_a_record(make, fault, code, words):
    ep = make(fault=fault)
    child = start("(s := session(devices()), print('created', flush=True), run(s))", ep)
    output, errors = child.communicate()
    assert child.returncode == code
    assert words in errors
    assert ("created" in output) == fault.endswith("_run")
    assert [record.pid for record in ep.sessions()] == [child.pid]


@pytest.mark.parametrize("fault", ["hang_create", "hang_run"])
def test_hangs(make, fault):
    ep = make(fault=fault)
    with start("run(session(devices()))", ep) as child:
        try:
            while not ep.sessions() and child.poll() is None:
                time.sleep(0.02)
            with pytest.raises(subprocess.TimeoutExpired):
                child.wait(1)
        finally:
            child.kill()


def test_a_devices_verdict_outranks_the_eps(make):
    ep = make(
        devices=[gpu(), gpu(verdicts={"v2": "unsupported"})],
        verdicts={"v1": "prefer_recompilation", "v2": "optimal"},
    )
    assert evaluate(
        "[[state.get_model_compatibility_for_ep_devices([d], text).name"
        " for text in ('v1', 'v2', 'other')] for d in devices()]",
        ep,
    ) == [
        ["EP_SUPPORTED_PREFER_RECOMPILATION", "EP_SUPPORTED_OPTIMAL", "EP_NOT_APPLICABLE"],
        ["EP_SUPPORTED_PREFER_RECOMPILATION", "EP_UNSUPPORTED", "EP_NOT_APPLICABLE"],
    ]


def test_a_device_with_memory_of_its_own_still_runs(make):
    assert evaluate(
        "[[[(m := d.memory_info(kind)) and [m.name, m.device_id]"
        " for kind in ort.OrtDeviceMemoryType.__members__.values()], run(session([d]))]"
        " for d in devices()]",
        make(devices=[gpu(), gpu(memory=True)]),
    ) == [[[None, None], ANSWER], [[["StandIn", 1], ["StandInHost", 1]], ANSWER]]


def test_does_not_overwrite_a_library_that_may_be_loaded(make):
    make()
    with pytest.raises(FileExistsError):
        make()
