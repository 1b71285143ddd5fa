"""Run fifteen real models back to back, on ONNX Runtime alone, under the default policy and a tuned one.

    python benchmarks/tuned_models.py [NAME]...

For each model, `ortpolicy tune` runs first. Then every configuration is tried with ONNX Runtime's own API.
Last, the best two of those, both policies, plain ONNX Runtime and its MAX_PERFORMANCE are timed afresh in
interleaved rounds, so that nothing is judged by the runs that chose it. Exits 1 if a target is missed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from itertools import product

import numpy as np
from common import in_turns, interleaved, median_ratio, print_table, scratch
from real_models import MODELS

# isort: split
# It comes after `common`, which turns its telemetry off.
import onnxruntime

import ortpolicy
from ortpolicy.engine.plan import default_tolerance

DEFAULT_TARGET, TUNED_TARGET, TOLERANCE = 0.9, 1.05, default_tolerance("fp32", "cpu")
OPENVINO = "OpenVINOExecutionProvider"
SPINNING = {
    "spinning": {},
    "brief spinning": {"session.intra_op.spin_duration_us": "100"},
    "spinning stopped": {"session.force_spinning_stop": "1"},
    "no spinning": {"session.intra_op.allow_spinning": "0"},
}
SETTLE = 0.06  # In these seconds, the threads of the last session stop spinning.


def on_cpu(threads, spinning, arena):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.enable_cpu_mem_arena = threads, arena
    for key, value in SPINNING[spinning].items():
        options.add_session_config_entry(key, value)
    return options


def on_openvino(threads):
    options = onnxruntime.SessionOptions()
    devices = [each for each in onnxruntime.get_ep_devices() if each.ep_name == OPENVINO]
    config = {"CPU": {"INFERENCE_NUM_THREADS": str(threads), "INFERENCE_PRECISION_HINT": "f32"}}
    options.add_provider_for_devices(devices[:1], {"load_config": json.dumps(config)})
    return options


def max_performance():
    options = onnxruntime.SessionOptions()
    options.set_provider_selection_policy(onnxruntime.OrtExecutionProviderDevicePolicy.MAX_PERFORMANCE)
    return options


def built(path, options):
    try:
        return onnxruntime.InferenceSession(path, options, enable_fallback=0)
    except Exception:  # noqa: BLE001 (ONNX Runtime's exceptions have no common base)
        return None


def every_configuration():
    cpus = len(os.sched_getaffinity(0))
    for threads in sorted({1, cpus // 2, cpus} - {0}):
        yield f"OpenVINO, {threads} threads", on_openvino(threads)
        # One thread has no pool to spin.
        for spinning, arena in product(SPINNING if threads > 1 else ["spinning"], (True, False)):
            name = f"CPU, {threads} threads, {spinning}" + ", no arena" * (not arena)
            yield name, on_cpu(threads, spinning, arena)


def error(session, inputs, expected):
    """Return the worst output's relative error, which is infinite if it cannot be compared."""
    if session is None:
        return np.inf
    try:
        outputs = session.run(None, inputs)
    except Exception:  # noqa: BLE001 (as above)
        return np.inf
    return max(
        np.linalg.norm(own - wanted) / max(np.linalg.norm(wanted), 1e-5)
        if own.shape == wanted.shape
        else np.inf
        for own, wanted in zip(outputs, expected, strict=True)
    )


def timer(session, inputs, seconds):
    def turn(_round):
        time.sleep(SETTLE)
        latencies, deadline = [], time.perf_counter() + seconds
        while len(latencies) < 2 or time.perf_counter() < deadline:
            started = time.perf_counter()
            session.run(None, inputs)
            latencies.append(time.perf_counter() - started)
        return statistics.median_low(latencies)

    return turn


def try_all(path, inputs, expected, flags):
    """Return the two fastest sessions that answer rightly, and OpenVINO's lowest error."""
    sessions, errors = {}, {}
    for name, options in every_configuration():
        session = built(path, options)
        errors[name] = error(session, inputs, expected)
        if errors[name] <= TOLERANCE:
            sessions[name] = session
    medians = interleaved({name: timer(each, inputs, flags.seconds) for name, each in sessions.items()}, 2)
    best = {name: sessions[name] for name in sorted(medians, key=medians.get)[:2]}
    return best, min((each for name, each in errors.items() if name.startswith("OpenVINO")), default=np.inf)


def tune(path, inputs, out, flags):
    np.savez(sample := out.with_suffix(".npz"), **inputs)
    command = [sys.executable, "-m", "ortpolicy", "tune", path, "--inputs", sample, "--out", out, "--json"]
    command += ["--seconds", str(flags.tune_seconds)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def measure(name, out, flags):
    path, inputs = MODELS[name]()
    report = tune(path, inputs, out, flags)
    print(f"{name}: {report['summary']}", file=sys.stderr)
    sessions = {
        "plain": onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]),
        "default": ortpolicy.create_session(path),  # This registers the plugin for the others too.
        "tuned": ortpolicy.create_session(path, policy=out / "rules.yaml"),
        "max": built(path, max_performance()),
    }
    expected = sessions["plain"].run(None, inputs)
    errors = {each: error(session, inputs, expected) for each, session in sessions.items()}
    if max(errors["default"], errors["tuned"]) > TOLERANCE:
        sys.exit(f"{name}: the answers differ: {errors}")
    if errors["max"] == np.inf:
        sessions["max"] = sessions["plain"]  # A user who met that would do the same.
    best, openvino_error = try_all(path, inputs, expected, flags)
    timers = {each: timer(session, inputs, flags.seconds) for each, session in (sessions | best).items()}
    times = in_turns(timers, flags.rounds)

    def ratio(one, other):
        return median_ratio(times[one], times[other])

    fastest = max(best, key=lambda each: ratio("tuned", each))
    winner = next(each for each in report["candidates"] if each["ep"] == report["after"]["ep"])
    denied = any("deny" in row for table in report["tables"] for row in table["added"])
    return {
        "name": name,
        "plain": statistics.median(times["plain"]),
        "default": ratio("plain", "default"),
        "over plain": ratio("plain", "tuned"),
        "over max": ratio("max", "tuned"),
        "to best": ratio("tuned", fastest),
        "choice": ", ".join(
            [winner["ep"].removesuffix("ExecutionProvider")]
            + [f"{column.rpartition('.')[2]}={value}" for column, value in winner["options"].items()]
        ),
        "best": fastest,
        "deny": "" if not denied else "false" if openvino_error <= TOLERANCE else "right",
        "max error": errors["max"],
    }


def report(rows):
    """Print the table, and tell whether the targets are met."""
    ratios = ("default", "over plain", "over max", "to best")
    means = [statistics.geometric_mean(row[name] for row in rows) for name in ratios]
    header = ["Model", "Plain", "Default's gain", "Tuned gain", "Over `MAX_PERFORMANCE`", "Time to the best"]
    header += ["Tuned", "Best of all", "`deny`", "Error of `MAX_PERFORMANCE`"]

    def cells(row):
        yield from (row["name"], f"{1000 * row['plain']:.3g} ms")
        yield from (f"{row[name]:.2f}" for name in ratios)
        yield from (row["choice"], row["best"], row["deny"], f"{row['max error']:.1g}")

    last = ["Geometric mean", "", *(f"{mean:.2f}" for mean in means), *[""] * 4]
    print_table(header, [*map(cells, rows), last])
    misses = {
        f"the default at least {DEFAULT_TARGET} times plain": lambda row: row["default"] < DEFAULT_TARGET,
        f"tuned at most {TUNED_TARGET} times the best": lambda row: row["to best"] > TUNED_TARGET,
        "no false `deny`": lambda row: row["deny"] == "false",
    }
    missed = {target: [row["name"] for row in rows if misses_it(row)] for target, misses_it in misses.items()}
    for target, names in missed.items():
        print(f"Target, {target}: {'missed by ' + ', '.join(names) if names else 'met'}.")
    return not any(missed.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="only the models with this in their name")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--seconds", type=float, default=0.05, help="of each turn")
    parser.add_argument("--tune-seconds", type=float, default=0.25, help="tune's own --seconds")
    flags = parser.parse_args()
    names = [name for name in MODELS if any(part in name for part in flags.names or [""])]
    onnxruntime.set_default_logger_severity(4)
    with scratch() as folder:
        rows = [measure(name, folder / f"tuned-{number}", flags) for number, name in enumerate(names)]
    print(f"ONNX Runtime {onnxruntime.__version__}; medians of the ratios in {flags.rounds} rounds.\n")
    return 0 if report(rows) else 1


if __name__ == "__main__":
    sys.exit(main())
