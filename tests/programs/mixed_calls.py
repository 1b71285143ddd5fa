"""A program that mixes the ways of giving ONNX Runtime a model, options and providers, right and wrong.

python mixed_calls.py SEED COUNT
"""

import os
import random
import sys
import warnings
from pathlib import Path

import numpy as np
import onnxruntime as ort

CPU, CUDA, AZURE = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Azure"))
TENS = ort.OrtValue.ortvalue_from_numpy(np.full(4, 10, np.float32))


class BytesPath:
    def __fspath__(self):
        return b"adder.onnx"


MODELS = [
    *("adder.onnx", "./adder.onnx", Path("adder.onnx"), BytesPath(), "parts/model.onnx", "adder.ort"),
    *("link.onnx", "parts/../adder.onnx", "no suffix é", "adder.json"),
    *(Path(name).read_bytes() for name in ("adder.onnx", "adder.ort", "parts/model.onnx")),
]
BAD_MODELS = ["absent.onnx", "", b"", b"junk", "parts", bytearray(b"a"), None]
FIELDS = {
    "intra_op_num_threads": [1, 0, -1],
    "inter_op_num_threads": [1, 2, -1],
    "execution_mode": [ort.ExecutionMode.ORT_PARALLEL],
    "execution_order": [ort.ExecutionOrder.PRIORITY_BASED],
    "graph_optimization_level": list(ort.GraphOptimizationLevel.__members__.values()),
    "enable_cpu_mem_arena": [False],
    "enable_mem_pattern": [False],
    "enable_mem_reuse": [False],
    "use_deterministic_compute": [True],
    "log_severity_level": [3, 4, 5],
    "log_verbosity_level": [1, -1],
    "logid": ["mine", "${x}", " "],
}
CONFIG = {
    "session.intra_op.allow_spinning": ["0", "1"],
    "session.disable_prepacking": ["1"],
    "session.load_model_format": ["ORT", "ONNX"],
    "session.model_external_initializers_file_folder_path": ["parts"],
    "session.disable_cpu_ep_fallback": ["0", "1"],
    "session.use_ort_model_bytes_directly": ["1"],
    "session.record_ep_graph_assignment_info": ["0"],
    "A.b": ["", "${kept}", "é\n", b"bytes"],
    "a": ["1"],
    "a.b": ["true"],
}
CALLS = [
    ("add_free_dimension_override_by_name", "n", 4),
    ("add_free_dimension_override_by_name", "N.x", 0),
    ("add_free_dimension_override_by_name", "m", -1),
    ("add_free_dimension_override_by_denotation", "DATA_BATCH", 1),
    ("add_initializer", "w", TENS),
    ("add_provider", CPU, {}),
    ("add_provider_for_devices", ort.get_ep_devices()[:1], {}),
    ("set_provider_selection_policy", ort.OrtExecutionProviderDevicePolicy.PREFER_GPU),
    ("set_provider_selection_policy_delegate", lambda devices, *_: devices[-1:]),
    ("set_provider_selection_policy_delegate", lambda *_: []),
]
PROVIDERS = [
    *(None, [], [CPU], (CPU,), [CUDA, CPU], [CUDA], [CPU, CPU], [AZURE, CPU], [CPU, AZURE], [AZURE]),
    *([(CPU, {"use_arena": 0})], [(CUDA, {"device_id": 1}), CPU], [(CPU, {1: None})], [CPU, CUDA]),
]
BAD_PROVIDERS = [CPU, {CPU}, [[CPU, {}]], [(CPU,)], [()], [7], 7, ["cpu"], ["CPU"], [CPU, "Nothing"], [None]]


def one_call(pick):
    def either(good, bad):
        return pick.choice(bad if pick.random() < 0.12 else good)

    def some(items, most):
        return pick.sample(list(items), pick.randint(0, most))

    fields = {name: pick.choice(FIELDS[name]) for name in some(FIELDS, 3)}
    calls = [("add_session_config_entry", key, pick.choice(CONFIG[key])) for key in some(CONFIG, 2)]
    calls += some(CALLS, 1)
    options = ort.SessionOptions()
    for name, value in fields.items():
        setattr(options, name, value)
    for method, *arguments in calls:
        getattr(options, method)(*arguments)
    keywords = {
        "sess_options": either([options], [None, 0, "options"]),
        "providers": either(PROVIDERS, BAD_PROVIDERS),
        "provider_options": either([None], [[{}], [{"a": 1}, {}], {}, [7]]),
        "disabled_optimizers": either([None, ["ConstantFolding"]], [{"a"}, "ab", [7], 7]),
        "enable_fallback": either([1], [0, "0", False]),
        "something_else": 1,
    }
    model, later = either(MODELS, BAD_MODELS), either([None], PROVIDERS + BAD_PROVIDERS)
    shown = {name: value for name, value in keywords.items() if value is not options}
    print(
        repr(model)[:16],
        fields,
        [(call[0], *(each for each in call[1:] if isinstance(each, str))) for call in calls],
    )
    print(shown, later)
    session = ort.InferenceSession(model, **keywords)
    if later is not None:
        session.set_providers(later)
    seen = session.get_session_options()
    print(session.run(None, {"x": np.float32([-1, 2, -3, 4])}), session.get_inputs()[0].shape)
    print(
        session.get_providers(),
        sorted(session.get_provider_options().items()),
        [getattr(seen, name) for name in FIELDS],
    )


if __name__ == "__main__":
    seed, count = map(int, sys.argv[1:])
    ort.set_default_logger_severity(4)
    for number in range(count):
        print("=====", number)
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                one_call(random.Random(f"{seed} {number}"))
            except TypeError:
                print("TypeError")
            except Exception as error:  # noqa: BLE001 (the error is what is compared)
                print(
                    type(error).__name__, str(error).partition("\n")[0].replace(f"{Path.cwd()}{os.sep}", "")
                )
        print([str(each.message) for each in caught])
