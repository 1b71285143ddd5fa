"""Small programs that know nothing of ortpolicy. Each runs in a forked process, and prints what it sees.

python small_programs.py PLUGINS_AS_JSON
"""

import copy
import enum
import functools
import gc
import importlib
import json
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import traceback
import warnings
from pathlib import Path

import numpy as np
import onnxruntime as ort

CPU = "CPUExecutionProvider"
X = {"x": np.float32([-1, 2, -3, 4])}
PROGRAMS = {}


def program(sessions=1):
    """`sessions` is how many the program builds, and so how many `applied` records it must leave."""
    return lambda function: PROGRAMS.setdefault(function.__name__, (function, sessions))


def show(session):
    options = session.get_session_options()
    print(session.run(None, X)[0], session.get_providers(), session.get_provider_options())
    print(options.intra_op_num_threads, options.inter_op_num_threads, options.graph_optimization_level)


def attempt(build):
    try:
        show(build())
    except Exception as error:  # noqa: BLE001 (the error is what is compared)
        print(type(error).__name__, str(error).partition("\n")[0])


def configured(**entries):
    options = ort.SessionOptions()
    for key, value in entries.items():
        options.add_session_config_entry(key.replace("__", "."), value)
    return options


def on_plugin(fault):
    name, path = json.loads(sys.argv[1])[fault]
    ort.register_execution_provider_library(name, path)
    options = ort.SessionOptions()
    options.add_provider_for_devices([each for each in ort.get_ep_devices() if each.ep_name == name], {})
    return options


@program()
def wraps_the_constructor():
    original = ort.InferenceSession.__init__

    def with_one_thread(self, path, sess_options=None, **keywords):
        print("wrapper")
        sess_options = sess_options or ort.SessionOptions()
        sess_options.intra_op_num_threads = 1
        original(self, path, sess_options, **keywords)

    ort.InferenceSession.__init__ = with_one_thread
    show(ort.InferenceSession("model.onnx"))


@program()
def rebinds_the_classes_and_functions():
    def announced(name, original):
        return lambda *arguments, **keywords: print(name) or original(*arguments, **keywords)

    for name in ("InferenceSession", "SessionOptions", "RunOptions", "get_ep_devices"):
        setattr(ort, name, announced(name, getattr(ort, name)))
    ort.get_available_providers = lambda: ["CUDAExecutionProvider"]
    show(ort.InferenceSession("model.onnx", ort.SessionOptions()))


@program()
def wraps_every_method():
    def announced(name, original):
        @functools.wraps(original)
        def method(*arguments, **keywords):
            print(name)
            return original(*arguments, **keywords)

        return method

    public = [name for name in dir(ort.InferenceSession) if not name.startswith("_")]
    for name in (*public, "__init__", "_create_inference_session"):
        setattr(ort.InferenceSession, name, announced(name, getattr(ort.InferenceSession, name)))
    for name in ("__init__", "add_session_config_entry", "add_provider_for_devices"):
        setattr(ort.SessionOptions, name, announced(name, getattr(ort.SessionOptions, name)))
    show(ort.InferenceSession("model.onnx", configured(a="b")))


@program(2)
def subclasses_that_cannot_be_hashed():
    class Options(ort.SessionOptions):
        __hash__ = None

    class Session(ort.InferenceSession):
        __hash__ = None

        def __len__(self):
            return 0

    options = Options()
    options.add_session_config_entry("a", "b")
    session = Session("model.onnx", options)
    session.set_providers([CPU])
    show(session)
    print(session.get_session_options().get_session_config_entry("a"))


@program()
def names_no_provider_beside_a_gpu_that_answers_wrongly():
    show(ort.InferenceSession("model.onnx"))


@program()
def flushes_denormals():
    session = ort.InferenceSession("model.onnx", configured(session__set_denormal_as_zero="1"))
    print(session.run(None, {"x": np.uint32([1, 2, 3, 4]).view(np.float32)})[0].view(np.uint32))
    print((np.uint32([2]).view(np.float32) * np.float32(1)).view(np.uint32))


@program()
def has_a_global_thread_pool():
    ort.set_global_thread_pool_sizes(2, 1)
    options = ort.SessionOptions()
    options.use_per_session_threads = False
    show(ort.InferenceSession("model.onnx", options))


@program(3)
def loads_the_settings_in_its_model():
    options = configured(a="b")
    options.inter_op_num_threads = 2
    show(ort.InferenceSession("configured.onnx", options, read_config_from_model=1))
    os.environ["ORT_LOAD_CONFIG_FROM_MODEL"] = "1"
    show(ort.InferenceSession("configured.onnx", options))
    show(ort.InferenceSession("model.onnx", options))
    attempt(lambda: ort.InferenceSession("configured.onnx", read_config_from_model=0))
    os.system("echo $ORT_LOAD_CONFIG_FROM_MODEL")


@program()
def takes_its_providers_from_json():
    show(ort.InferenceSession("model.onnx", providers=json.loads('[["CPUExecutionProvider", {}]]')))


@program(0)
def names_both_kinds_of_tensorrt():
    both = ["TensorrtExecutionProvider", "NvTensorRTRTXExecutionProvider"]
    attempt(lambda: ort.InferenceSession("model.onnx", providers=both, enable_fallback=0))


@program()
def reads_its_model_from_a_pipe():
    os.mkfifo(pipe := f"pipe{os.getpid()}")
    os.system(f"cat model.onnx > {pipe} &")
    show(ort.InferenceSession(pipe))


@program()
def reads_its_model_from_a_deleted_file():
    (path := Path(f"copy{os.getpid()}")).write_bytes(Path("model.onnx").read_bytes())
    with path.open("rb") as file:
        path.unlink()
        show(ort.InferenceSession(f"/dev/fd/{file.fileno()}"))


@program()
def selects_by_a_delegate():
    def delegate(devices, metadata, runtime, most):
        print([each.ep_name for each in devices], metadata, runtime, most)
        return devices[-1:]

    for each in (delegate, lambda *_: [], lambda *_: None, lambda *_: 1 / 0, lambda devices, *_: devices * 9):
        options = ort.SessionOptions()
        options.set_provider_selection_policy_delegate(each)
        attempt(functools.partial(ort.InferenceSession, "configured.onnx", options))


@program(0)
def opens_files_that_are_no_models():
    for path in ("absent.onnx", "cut.onnx", "pointer.onnx", ".", "model.onnx/below", "a\0b"):
        attempt(functools.partial(ort.InferenceSession, path))
    with warnings.catch_warnings(action="ignore"):
        attempt(lambda: ort.InferenceSession("cut.onnx", providers=["Unknown"]))


@program()
def loses_its_gpu_on_the_second_run():
    session = ort.InferenceSession("model.onnx", on_plugin("fail_run"))
    with warnings.catch_warnings(action="ignore"):
        for _ in range(3):
            show(session)


@program()
def loses_its_gpu_with_no_fallback():
    session = ort.InferenceSession("model.onnx", on_plugin("fail_run"), enable_fallback=0)
    for _ in range(3):
        attempt(lambda: session)


@program()
def falls_back_from_a_gpu_that_does_not_load():
    options, (name, _) = on_plugin("fail_create"), json.loads(sys.argv[1])["fail_create"]
    with warnings.catch_warnings(action="ignore"):
        # Each release falls back for only one of the two ways of asking.
        by_name = not ort.__version__.startswith("1.24")
        show(
            ort.InferenceSession(
                "model.onnx", **{"providers": [name]} if by_name else {"sess_options": options}
            )
        )


@program(0)
def insists_on_a_gpu_that_does_not_load():
    attempt(lambda: ort.InferenceSession("model.onnx", on_plugin("fail_create"), enable_fallback=0))


@program()
def has_its_own_way_out_of_a_gpu_that_does_not_load():
    options, (name, _) = on_plugin("fail_create"), json.loads(sys.argv[1])["fail_create"]
    session = ort.InferenceSession("model.onnx")
    if not ort.__version__.startswith("1.24"):  # That release falls back, and cannot name a plugin.
        attempt(lambda: ort.InferenceSession("model.onnx", options))
        attempt(lambda: session.set_providers([name]))


@program(2)
def asks_for_a_gpu_that_takes_no_node():
    options = on_plugin("no_nodes")
    for fallback in (1, 0):
        show(ort.InferenceSession("model.onnx", options, enable_fallback=fallback))


@program()
def cancels_a_load_that_has_begun():
    def cancelling(devices, *_):
        options.set_load_cancellation_flag(True)
        return devices[:1]

    options = ort.SessionOptions()
    options.set_provider_selection_policy_delegate(cancelling)
    try:
        ort.InferenceSession("model.onnx", options)
    except Exception as error:  # noqa: BLE001 (the error is what is compared)
        print(type(error).__name__)
    show(ort.InferenceSession("model.onnx"))


@program()
def profiles_and_saves_its_graph():
    (folder := Path(str(os.getpid()))).mkdir()
    model = Path("model.onnx").absolute()
    os.chdir(folder)
    options = ort.SessionOptions()
    options.enable_profiling, options.optimized_model_filepath = True, "saved.onnx"
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    session = ort.InferenceSession(model, options)
    show(session)
    print(session.end_profiling()[:12], sorted(path.name[:12] for path in Path().iterdir()))


@program()
def runs_in_every_way():
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    session, value = ort.InferenceSession("model.onnx", options), ort.OrtValue.ortvalue_from_numpy(X["x"])
    print(session.run_with_ort_values(None, {"x": value})[0].numpy(), session.run(["y"], {"x": [1, 2, 3, 4]}))
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    print(binding.copy_outputs_to_cpu(), session.get_modelmeta().graph_name, session.get_inputs()[0])
    done = threading.Event()
    session.run_async(None, X, lambda *answer: print(answer) or done.set(), "data")
    done.wait()
    for names, feed in [
        (None, {}),
        (["z"], X),
        (None, {"x": np.zeros(5, np.float32)}),
        (None, {"x": "text"}),
    ]:
        attempt(functools.partial(session.run, names, feed))


@program(2)
def drops_a_model_that_it_gave_as_bytes():
    gc.disable()
    content = Path("model.onnx").read_bytes()
    before = sys.getrefcount(content)
    for _ in range(2):
        show(ort.InferenceSession(content))
        print(sys.getrefcount(content) - before)


@program(0)
def sends_its_functions_to_a_worker():
    for function in (ort.get_available_providers, ort.get_ep_devices, ort.set_seed):
        if not ort.__version__.startswith("1.24"):  # That release cannot pickle them.
            print(pickle.loads(pickle.dumps(function)).__name__)


@program()
def tries_to_copy_its_session():
    session = ort.InferenceSession("model.onnx")
    for copied in (copy.copy, copy.deepcopy, pickle.dumps):
        attempt(functools.partial(copied, session))


@program()
def names_its_model_with_an_enum():
    names = enum.Enum("Names", {"MODEL": "model.onnx", "EP": CPU}, type=str)
    show(ort.InferenceSession(names.MODEL, providers=[names.EP]))


@program()
def compiles_for_the_gpu_that_a_policy_selects():
    ort.InferenceSession("model.onnx")
    by_policy, by_delegate = ort.SessionOptions(), ort.SessionOptions()
    by_policy.set_provider_selection_policy(ort.OrtExecutionProviderDevicePolicy.PREFER_GPU)
    by_delegate.set_provider_selection_policy_delegate(lambda devices, *_: print(len(devices)) or devices[:1])
    for options in (by_policy, by_delegate):
        print(b"Relu" in ort.ModelCompiler(options, "model.onnx").compile_to_bytes())


@program()
def starts_a_worker_in_an_environment_of_its_own():
    kept = {name: os.environ[name] for name in ("ORT_DISABLE_TELEMETRY", "PYTHONPATH") if name in os.environ}
    code = "import onnxruntime; print(onnxruntime.InferenceSession('model.onnx').get_providers())"
    with subprocess.Popen([sys.executable, "-c", code], env=kept) as worker:
        print("===== starts_a_worker_in_an_environment_of_its_own", worker.pid, file=sys.stderr)


@program(sessions=4)
def imports_onnx_runtime_again():
    ort.InferenceSession("model.onnx")
    for dropped in ("onnxruntime", r"onnxruntime(\..*)?", r"(onnxruntime|ortpolicy)(\..*)?"):
        for name in [name for name in sys.modules if re.fullmatch(dropped, name)]:
            del sys.modules[name]
        again = importlib.import_module("onnxruntime")
        show(again.InferenceSession("model.onnx"))
        if "ortpolicy" not in dropped:  # A new ortpolicy does not know what plugins the old one loaded.
            print(again.get_available_providers())


@program()
def fails_after_a_session():
    show(ort.InferenceSession("model.onnx"))
    raise ValueError


def _in_a_child(function):
    if pid := os.fork():
        return pid, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:
        signal.alarm(60)
        function()
    except Exception:  # noqa: BLE001 (the error is what is compared)
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    for name, (function, _) in PROGRAMS.items():
        print("=====", name)
        pid, status = _in_a_child(function)
        print("exit", status)
        print("=====", name, pid, file=sys.stderr)
