"""With the OpenVINO plugin installed, who answers rightly on ONNX's backend tests and some real models?

    python benchmarks/right_answers.py [--data DIR] [--every N] [--also REGEX] [--no-real | --only-real]

The cases are those that the installed `onnx` generates. `--data` puts first those that an older wheel has
on disk: `pip install --no-deps --target old onnx==1.17.0`, then `--data old/onnx/backend/test/data`.
The real models need what `real_models.py` says.
"""

import argparse
import json
import logging
import os
import pickle
import re
import subprocess
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from common import print_table, scratch

PREFERRED = "include: [builtin:default]\ndisable: [builtin.cpu-ep]"
POLICIES = {
    "`builtin:default`": "include: [builtin:default]",
    "OpenVINO preferred, with no guard": PREFERRED.replace("]\ndisable: [", "]\ndisable: [builtin.guard, "),
    "OpenVINO preferred": PREFERRED,
    "preferred, `builtin:guarded`": PREFERRED.replace("default", "guarded"),
}
DEFAULT, UNGUARDED, GUARDED, PROBED = POLICIES
PLAIN = "plain"
ON_OPENVINO, ON_CPU = "right on OpenVINO", "right on the CPU EP"
OUTCOMES = [ON_OPENVINO, ON_CPU, "right but for infinities", "off by under 3%", "wrong", "raised", "crashed"]
PROBED_EVERY = 20  # A probe costs a process, so only some of the models that OpenVINO gets right have one.


def cases(data):
    """Return each model's bytes, inputs and expected outputs, by name."""
    import onnx
    from onnx.backend.test.case.node import collect_testcases

    found = {}
    for path in sorted(data.glob("*/*/model.onnx")) if data else ():
        graph, folder = onnx.load(path).graph, path.with_name("test_data_set_0")
        weights = {each.name for each in graph.initializer}
        inputs = [wire for wire in graph.input if wire.name not in weights]
        found[path.parent.name] = (
            path.read_bytes(),
            [stored(folder / f"input_{n}.pb", wire) for n, wire in enumerate(inputs)],
            [stored(folder / f"output_{n}.pb", wire) for n, wire in enumerate(graph.output)],
        )
    with warnings.catch_warnings(action="ignore"):
        for case in collect_testcases(None):
            found.setdefault(case.name, (case.model.SerializeToString(), *map(as_arrays, case.data_sets[0])))
    return found


def stored(path, wire):
    from onnx import OptionalProto, SequenceProto, TensorProto, numpy_helper

    kind, read = {
        "sequence_type": (SequenceProto, numpy_helper.to_list),
        "optional_type": (OptionalProto, numpy_helper.to_optional),
    }.get(wire.type.WhichOneof("value"), (TensorProto, numpy_helper.to_array))
    return read(kind.FromString(path.read_bytes()))


def as_arrays(value):
    from onnx import TensorProto, numpy_helper

    if isinstance(value, list | tuple):
        return [as_arrays(each) for each in value]
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    return value if value is None else np.asarray(value)


def matches(actual, expected, *, finite_only=False):
    """Compare element by element, and so by another measure than the guard's."""
    if isinstance(expected, list):
        pairs = zip(actual, expected, strict=False)
        return len(actual) == len(expected) and all(matches(*two, finite_only=finite_only) for two in pairs)
    if expected is None or actual is None:
        return actual is expected
    if actual.shape != expected.shape or expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    judged = np.isfinite(expected) | (not finite_only)
    slack = 1e-2 if expected.dtype == np.float16 else 1e-3
    return np.allclose(actual[judged], expected[judged], rtol=slack, atol=slack, equal_nan=True)


def is_near(actual, expected):
    if isinstance(expected, np.ndarray) and expected.dtype.kind == "f" and actual.shape == expected.shape:
        return np.linalg.norm(actual - expected) <= 0.03 * np.linalg.norm(expected) < np.inf
    return matches(actual, expected)


def outcome(policy, inventory, path):
    import onnxruntime

    import ortpolicy

    inputs, expected = pickle.loads(path.with_suffix(".data").read_bytes())
    try:
        if policy is None:
            session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        else:
            session = ortpolicy.apply(policy.decide(inventory, ortpolicy.load_model(path))).session
        actual = session.run(
            None, dict(zip((wire.name for wire in session.get_inputs()), inputs, strict=True))
        )
    except Exception:  # noqa: BLE001 (ONNX Runtime's exceptions have no common base)
        return "raised"
    if matches(actual, expected):
        return ON_CPU if session.get_providers()[0] == "CPUExecutionProvider" else ON_OPENVINO
    if matches(actual, expected, finite_only=True):
        return "right but for infinities"
    return "off by under 3%" if all(map(is_near, actual, expected)) else "wrong"


def work(rules):
    """Do the worker's side: print an outcome for each path on stdin."""
    import ortpolicy

    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    policy = None if rules == PLAIN else ortpolicy.load_policy(rules)
    inventory = policy and ortpolicy.discover(policy)
    for line in sys.stdin:
        print(outcome(policy, inventory, Path(line.strip())), file=answers)


def outcomes(folder, label, names):
    """Return the outcomes by name. A worker that dies is started again, behind the model that killed it."""
    rules, found = PLAIN if label == PLAIN else policy_file(folder, label), {}
    while left := [name for name in names if name not in found]:
        paths = "".join(f"{folder / name}.onnx\n" for name in left)
        command = [sys.executable, __file__, "--worker", rules]
        worker = subprocess.run(command, input=paths, capture_output=True, text=True)
        if worker.returncode > 0:
            raise RuntimeError(worker.stderr[-2000:])
        found |= zip(left, [*worker.stdout.splitlines(), "crashed"], strict=False)
    return found


def policy_file(folder, label):
    path = folder / f"policy-{list(POLICIES).index(label)}.yaml"
    path.write_text(f"version: 1\n{POLICIES[label]}\n")
    return str(path)


def backend_tests(folder, data, every, also):
    """Return the outcomes of the cases that plain ONNX Runtime passes, by policy and then by model."""
    found = cases(data)
    names = [name for position, name in enumerate(found) if position % every == 0 or re.search(also, name)]
    for name in names:
        model, *values = found[name]
        (folder / f"{name}.onnx").write_bytes(model)
        (folder / f"{name}.data").write_bytes(pickle.dumps(values))
    names = [name for name, result in outcomes(folder, PLAIN, names).items() if result == ON_CPU]
    results = {label: outcomes(folder, label, names) for label in (DEFAULT, UNGUARDED, GUARDED)}
    troubled = {name for name in names if results[UNGUARDED][name] not in (ON_OPENVINO, ON_CPU)}
    return results | {PROBED: outcomes(folder, PROBED, sorted({*troubled, *names[::PROBED_EVERY]}))}


def report(results):
    rows = []
    for label, found in results.items():
        counts = Counter(found.values())
        moved = [name for name in found if (results[UNGUARDED][name], found[name]) == (ON_OPENVINO, ON_CPU)]
        needlessly = str(len(moved)) if label in (GUARDED, PROBED) else ""
        rows.append([label, str(len(found)), *(str(counts[each]) for each in OUTCOMES), needlessly])
    print_table(
        ["Policy", "Models", *(each[0].upper() + each[1:] for each in OUTCOMES), "Moved though right"], rows
    )


def real_cases():
    """Yield each real model's name, its path and the inputs of its calls."""
    from real_models import MODELS, in_wheel, on_hub

    random = np.random.default_rng(0)
    for name, make in MODELS.items():
        path, feed = make()
        yield name, path, [{key: reordered(array, call) for key, array in feed.items()} for call in range(4)]
    for word in ("alexa", "hey_jarvis", "hey_marvin", "hey_mycroft", "weather"):
        path = in_wheel("openwakeword", f"{word}_*.onnx")
        (wire,) = plain_session(path).get_inputs()
        noise = [random.normal(0, scale, (1, *wire.shape[1:])).astype("f") for scale in [1, 15] * 20]
        yield f"openWakeWord {word}, on noise", path, [{wire.name: each} for each in noise]
    voice = {"style": random.normal(0, 0.1, (1, 256)).astype("f"), "speed": np.ones(1, "f")}
    phonemes = {"input_ids": random.integers(40, 100, (1, 16)), **voice}
    yield "Kokoro-82M", on_hub("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"), [phonemes]


def reordered(array, steps):
    """Make another input of the same kind. Short arrays hold settings, and stay as they are."""
    return np.roll(array, steps, axis=-1) if array.size > 16 else array


def plain_session(path):
    import onnxruntime

    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def report_real_models(folder):
    import ortpolicy

    logging.getLogger("ortpolicy").addHandler(logging.NullHandler())
    rows = []
    for name, path, feeds in real_cases():
        plain, cells = plain_session(path), [name]
        expected = [plain.run(None, feed) for feed in feeds]
        for label in (UNGUARDED, GUARDED):
            policy, model = ortpolicy.load_policy(policy_file(folder, label)), ortpolicy.load_model(path)
            applied = ortpolicy.apply(policy.decide(ortpolicy.discover(policy), model))
            try:
                right = matches([applied.session.run(None, feed) for feed in feeds], expected)
            except Exception:  # noqa: BLE001 (ONNX Runtime's exceptions have no common base)
                cells.append("raised")
            else:
                cells.append(f"{'right' if right else 'wrong'} on {applied.plan}")
        first = applied.attempts[0]
        rows.append([*cells, (first.error or "; ".join(first.notes))[:100]])
    print_table(["Model", "With no guard", "By default", "What the guard said"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, help="a folder of stored cases")
    parser.add_argument("--every", type=int, default=1, help="take only every Nth case")
    parser.add_argument("--also", default="^$", help="with --every, also take the cases that match")
    parser.add_argument("--no-real", action="store_true", help="leave out the real models")
    parser.add_argument("--only-real", action="store_true", help="leave out the backend tests")
    parser.add_argument("--json", type=Path, help="save each model's outcome here")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.worker:
        work(flags.worker)
    else:
        with scratch() as folder:
            if not flags.only_real:
                results = backend_tests(folder, flags.data, flags.every, flags.also)
                report(results)
                if flags.json:
                    flags.json.write_text(json.dumps(results, indent=1))
            if not flags.no_real:
                report_real_models(folder)
