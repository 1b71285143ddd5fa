"""MiniLM's latency under a tuned policy, against every candidate and ONNX Runtime's own choices.

    python benchmarks/tuned_latency.py

It runs `ortpolicy tune` twice, without and with a tolerance that admits int8. Then it times all sessions
afresh in one process, in interleaved rounds, so the tuned policy is not judged by the runs that chose it.
Exits 1 if a tuned policy is more than 5% behind the best candidate that it was allowed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import ortpolicy
from standin import intel_cpu

TARGET = 1.05
FILES = {"fp32": "onnx/model.onnx", "int8": "onnx/model_quantized.onnx"}
TUNINGS = {"Tuned policy": [], "Tuned policy, `--tolerance 0.4`": ["--tolerance", "0.4"]}
PLAIN, MAX_PERFORMANCE = "Plain ONNX Runtime", "ONNX Runtime's `MAX_PERFORMANCE`"
PAUSE = 0.2  # idle thread pools spin for a while, and would slow the next session


def prepare(folder, batch, tokens):
    """A manifest of both variants, and inputs: in memory, and in `inputs.npz`."""
    variants = []
    for name, file in FILES.items():
        source = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", file))
        (folder / source.name).write_bytes(source.read_bytes())
        variants.append({"name": name, "files": [{"path": source.name}]})
    (folder / "model.json").write_text(json.dumps({"version": 1, "name": "minilm", "variants": variants}))
    ids = np.random.default_rng(0).integers(1000, 30000, (batch, tokens), dtype=np.int64)
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    np.savez(folder / "inputs.npz", **inputs)
    return inputs


def tune(folder, out, flags):
    """The tuned policy, and the candidates that were allowed to win."""
    command = [sys.executable, "-m", "ortpolicy", "tune", "model.json", "--inputs", "inputs.npz", "--json"]
    command += ["--policy", "builtin:default", "--out", out, *flags]
    report = json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout)
    rules = folder / f"{out}.yaml"
    rules.write_text(f"version: 1\ninclude: [builtin:default]\n{report['rule']}\n")
    allowed = [label(each["ep"], each["variant"]) for each in report["candidates"] if each["status"] == "ok"]
    return ortpolicy.load_policy(rules), allowed


def label(ep, variant):
    return f"{ep.removesuffix('ExecutionProvider')}, {variant}"


def open_sessions(folder, policies):
    """Each contender's session, and what it runs on."""
    model, default = ortpolicy.load_model(folder / "model.json"), ortpolicy.load_policy("builtin:default")
    inventory = ortpolicy.discover(default, [model])  # registers the plugins, for MAX_PERFORMANCE too
    sessions = {}

    def add(name, decision):
        applied = ortpolicy.apply(decision, fallback=False)
        sessions[name] = applied.session, label(applied.plan.ep, applied.plan.variant)

    for name, policy in policies.items():
        add(name, policy.decide(inventory, model))
    for each in default.decide(inventory, model).candidates:
        if each.rank is not None:
            pinned = default.decide(inventory, model, ep=each.ep, device=each.device, variant=each.variant)
            add(label(each.ep, each.variant), pinned)
    fastest = onnxruntime.SessionOptions()
    fastest.set_provider_selection_policy(onnxruntime.OrtExecutionProviderDevicePolicy.MAX_PERFORMANCE)
    for name, options in ((PLAIN, None), (MAX_PERFORMANCE, fastest)):
        session = onnxruntime.InferenceSession(folder / "model.onnx", options)
        sessions[name] = session, label(session.get_providers()[0], "fp32")
    return sessions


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


def report(sessions, medians, allowed):
    """Print the table. True if the target is met."""
    behind = {name: medians[name] / min(map(medians.get, names)) for name, names in allowed.items()}
    print(
        "| Session | Runs on | Median | Against the best allowed | Gain over plain | Over `MAX_PERFORMANCE` |"
    )
    print("|---|---|--:|--:|--:|--:|")
    for name, (_, where) in sessions.items():
        ratio = f"{behind[name]:.2f}" if name in behind else ""
        gains = " | ".join(f"{medians[other] / medians[name]:.2f}" for other in (PLAIN, MAX_PERFORMANCE))
        print(
            f"| {'Candidate' if name == where else name} | {where} | {medians[name]:.1f} ms | {ratio} | {gains} |"
        )
    met = max(behind.values()) <= TARGET
    print(f"\nTarget, at most {TARGET} times the best allowed candidate: {'met' if met else 'missed'}.")
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name, default in (("batch", 16), ("tokens", 128), ("rounds", 16), ("runs", 3)):
        parser.add_argument(f"--{name}", type=int, default=default)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder = Path(name)
        os.environ["ORTPOLICY_CACHE"] = str(folder / "cache")
        intel_cpu.install(folder / "plugin")
        inputs = prepare(folder, flags.batch, flags.tokens)
        policies, allowed = {}, {}
        for number, (title, extra) in enumerate(TUNINGS.items()):
            policies[title], allowed[title] = tune(folder, f"tuned-{number}", extra)
        sessions = open_sessions(folder, policies)
        medians = measure(sessions, inputs, flags.rounds, flags.runs)
    print(
        f"all-MiniLM-L6-v2, batch {flags.batch}, {flags.tokens} tokens, ONNX Runtime {onnxruntime.__version__};"
    )
    print(f"medians of {flags.rounds} interleaved rounds of {flags.runs} runs.\n")
    return 0 if report(sessions, medians, allowed) else 1


if __name__ == "__main__":
    sys.exit(main())
