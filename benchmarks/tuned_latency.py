"""MiniLM's latency under a tuned policy, against every candidate and ONNX Runtime's own choices.

    python benchmarks/tuned_latency.py

It runs `ortpolicy tune` three times: as it comes, with a tolerance that admits int8, and with OpenVINO also
free to compute in bf16, as it is under MAX_PERFORMANCE. Then it times all sessions afresh in one process,
in interleaved rounds, so that no tuned policy is judged by the runs that chose it.
Exits 1 if a tuned policy is more than 5% behind the best candidate that it was allowed.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time

import numpy as np
from common import minilm, scratch  # before ONNX Runtime, whose telemetry it turns off

# isort: split
import onnxruntime

import ortpolicy

TARGET = 1.05
FILES = {"fp32": "model", "int8": "model_quantized"}
TUNINGS = {  # tune's flags, and the rules to disable
    "Tuned policy": ([], []),
    "Tuned, `--tolerance 0.4`": (["--tolerance", "0.4"], []),
    "The same, bf16 allowed": (["--tolerance", "0.4"], ["builtin.openvino-precision"]),
}
PLAIN, MAX_PERFORMANCE = "Plain ONNX Runtime", "ONNX Runtime's `MAX_PERFORMANCE`"
PAUSE = 0.2  # idle thread pools spin for a while, and would slow the next session


def prepare(folder, batch, tokens):
    """A manifest of both variants, and inputs: in memory, and in `inputs.npz`."""
    variants = []
    for name, file in FILES.items():
        source = minilm(file)
        (folder / source.name).write_bytes(source.read_bytes())
        variants.append({"name": name, "files": [{"path": source.name}]})
    (folder / "model.json").write_text(json.dumps({"version": 1, "name": "minilm", "variants": variants}))
    ids = np.random.default_rng(0).integers(1000, 30000, (batch, tokens), dtype=np.int64)
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    np.savez(folder / "inputs.npz", **inputs)
    return inputs


def tune(folder, out, flags, disabled):
    """The tuned policy, and the pins of each candidate that was allowed to win."""
    rules = folder / f"{out}.yaml"
    rules.write_text(f"version: 1\ninclude: [builtin:default]\ndisable: {json.dumps(disabled)}\n")
    command = [sys.executable, "-m", "ortpolicy", "tune", "model.json", "--inputs", "inputs.npz", "--json"]
    command += ["--policy", rules, "--out", out, *flags]
    report = json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout)
    print(report["summary"], file=sys.stderr)
    rules.write_text(rules.read_text() + report["rule"])
    allowed = [each for each in report["candidates"] if each["status"] == "ok"]
    pins = [{key: each[key] for key in ("ep", "device", "variant", "backend")} for each in allowed]
    return ortpolicy.load_policy(rules), pins


def label(ep, variant):
    return f"{ep.removesuffix('ExecutionProvider')}, {variant}"


def open_sessions(folder, tunings):
    """Each contender's session with what it runs on, and the candidates of each tuned policy."""
    model = ortpolicy.load_model(folder / "model.json")
    inventory = ortpolicy.discover("builtin:default", [model])  # registers plugins, for MAX_PERFORMANCE too
    sessions, allowed = {}, {}
    for title, (policy, pins) in tunings.items():
        winner = policy.decide(inventory, model)
        candidates = {each.plan.id: each for each in (policy.decide(inventory, model, **pin) for pin in pins)}
        allowed[title] = list(candidates)
        for name, decision in {title: winner, **candidates}.items():
            if name not in sessions:
                session = ortpolicy.apply(decision, fallback=False).session
                sessions[name] = session, label(decision.plan.ep, decision.plan.variant)
    fastest = onnxruntime.SessionOptions()
    fastest.set_provider_selection_policy(onnxruntime.OrtExecutionProviderDevicePolicy.MAX_PERFORMANCE)
    for name, options in ((PLAIN, None), (MAX_PERFORMANCE, fastest)):
        session = onnxruntime.InferenceSession(folder / "model.onnx", options)
        sessions[name] = session, label(session.get_providers()[0], "fp32")
    return sessions, allowed


def measure(sessions, inputs, rounds, runs):
    """Each one's median in milliseconds. Every round starts one session later."""
    names = list(sessions)
    samples = {name: [] for name in names}
    for start in range(rounds):
        for name in names[start % len(names) :] + names[: start % len(names)]:
            session, _ = sessions[name]
            time.sleep(PAUSE)
            session.run(None, inputs)
            for _ in range(runs):
                started = time.perf_counter()
                session.run(None, inputs)
                samples[name].append(time.perf_counter() - started)
    return {name: 1000 * statistics.median(each) for name, each in samples.items()}


def errors(sessions, inputs):
    """Each one's relative error against plain ONNX Runtime, which shows who computes in less than fp32."""
    outputs = {name: session.run(None, inputs)[0] for name, (session, _) in sessions.items()}
    plain = outputs[PLAIN]
    return {name: np.linalg.norm(each - plain) / np.linalg.norm(plain) for name, each in outputs.items()}


def report(sessions, medians, error, allowed):
    """Print the table. True if the target is met."""
    best = {title: min(plans, key=medians.get) for title, plans in allowed.items()}
    behind = {title: medians[title] / medians[plan] for title, plan in best.items()}
    against = {title: f"{behind[title]:.2f} ({sessions[plan][1]})" for title, plan in best.items()}
    heads = "Session | Runs on | Error | Median | To its best candidate | Gain over plain"
    print(f"| {heads} | Gain over `MAX_PERFORMANCE` |\n|---|---|--:|--:|---|--:|--:|")
    for name in (*allowed, PLAIN, MAX_PERFORMANCE):
        gains = [f"{medians[other] / medians[name]:.2f}" for other in (PLAIN, MAX_PERFORMANCE)]
        measured = [f"{error[name]:.2g}", f"{medians[name]:.1f} ms", against.get(name, "")]
        print(f"| {' | '.join([name, sessions[name][1], *measured, *gains])} |")
    met = max(behind.values()) <= TARGET
    print(f"\nTarget, at most {TARGET} times the best allowed candidate: {'met' if met else 'missed'}.")
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name, default in (("batch", 16), ("tokens", 128), ("rounds", 16), ("runs", 3)):
        parser.add_argument(f"--{name}", type=int, default=default)
    flags = parser.parse_args()
    with scratch() as folder:
        inputs = prepare(folder, flags.batch, flags.tokens)
        tunings = {title: tune(folder, f"tuned-{n}", *how) for n, (title, how) in enumerate(TUNINGS.items())}
        sessions, allowed = open_sessions(folder, tunings)
        medians, error = measure(sessions, inputs, flags.rounds, flags.runs), errors(sessions, inputs)
    print(f"all-MiniLM-L6-v2, batch {flags.batch} of {flags.tokens} tokens, ORT {onnxruntime.__version__};")
    print(f"medians of {flags.rounds} interleaved rounds of {flags.runs} runs.\n")
    return 0 if report(sessions, medians, error, allowed) else 1


if __name__ == "__main__":
    sys.exit(main())
