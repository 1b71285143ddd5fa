"""Time programs that know nothing of ortpolicy: alone, under `ortpolicy run`, and after `tune -- PROGRAM`.

    python benchmarks/tuned_programs.py [ocr] [vad]

`ocr` is RapidOCR reading a page. `vad` is Silero VAD on a chunk of sound each 32 ms. Each way of starting a
program is one process, and they take turns at a piece of work, so that drift hits all alike. Exits 1 if
answers differ or a target is missed.
"""

import argparse
import json
import subprocess
import sys
import time
from contextlib import ExitStack
from statistics import median

from common import in_turns, median_ratio, print_table, scratch
from real_models import in_wheel, page

import ortpolicy

# Each does as many pieces of work as its second argument says, or else one for each line of its input.
OCR = """
import json, sys, time
from rapidocr import RapidOCR

read = RapidOCR(params={"Global.log_level": "error"})
for _ in range(int(sys.argv[2])) if sys.argv[2:] else sys.stdin:
    started = time.perf_counter()
    texts = read(sys.argv[1]).txts
    print(json.dumps({"cost": time.perf_counter() - started, "answers": texts}), flush=True)
"""
VAD = """
import json, sys, time
import numpy as np, onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
chunks = np.random.default_rng(0).normal(0, 0.1, (15, 1, 576)).astype("float32")
for _ in range(int(sys.argv[2])) if sys.argv[2:] else sys.stdin:
    state, rate, speech = np.zeros((2, 1, 128), "float32"), np.array(16000), []
    started = time.process_time()
    for chunk in chunks:
        probability, state = session.run(None, {"input": chunk, "state": state, "sr": rate})
        speech.append(round(probability.item(), 3))
        time.sleep(0.032)
    print(json.dumps({"cost": (time.process_time() - started) / len(chunks), "answers": speech}), flush=True)
"""
ORTPOLICY = [sys.executable, "-m", "ortpolicy"]
PLAIN, GOVERNED, TUNED = "Plain", "Under `run`, no rules", "After `tune -- PROGRAM`"
PIECES = 5  # `tune` sees this many.
SETTLE = 0.1  # In these seconds, the threads of the last piece stop spinning.


def tuned(program, out, *flags):
    """Return the command that starts the program under the rules that `tune` wrote for it."""
    started = time.perf_counter()
    command = [*ORTPOLICY, "tune", "--out", out, *flags, "--", *program, str(PIECES)]
    subprocess.run(command, stdout=sys.stderr, check=True)
    print(f"`{' '.join(['tune', *flags])}` took {(time.perf_counter() - started) / 60:.1f} minutes.")
    return [*ORTPOLICY, "run", "--policy", out / "rules.yaml", "--"]


def compare(title, program, tuned_ways, targets, rounds):
    """Print a table, and tell whether the targets are met."""
    ways, answers = {PLAIN: [], GOVERNED: [*ORTPOLICY, "run", "--"], **tuned_ways}, []
    with ExitStack() as processes:
        turns = {}
        for name, way in ways.items():
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = processes.enter_context(subprocess.Popen([*way, *program], **pipes))

            def turn(_round, process=process):
                time.sleep(SETTLE)
                print(file=process.stdin, flush=True)
                printed = json.loads(process.stdout.readline())
                answers.append(printed["answers"])
                return printed["cost"]

            turn(0)
            turns[name] = turn
        costs = in_turns(turns, rounds)
    if not answers[0] or any(each != answers[0] for each in answers):
        sys.exit(f"the answers differ: {answers}")

    cost = {name: median(each) for name, each in costs.items()}
    gains = {name: median_ratio(costs[PLAIN], each) for name, each in costs.items()}
    print_table(
        ["", title, "Gain"], [[name, f"{1000 * cost[name]:.4g} ms", f"{gains[name]:.2f}"] for name in ways]
    )
    for name, target in targets.items():
        print(f"Target, {name.lower()}, at least {target}: {'met' if gains[name] >= target else 'missed'}.")
    print(flush=True)
    return all(gains[name] >= target for name, target in targets.items())


def ocr(folder, rounds):
    page().save(folder / "page.png")
    program = [sys.executable, "-c", OCR, folder / "page.png"]
    ways = {TUNED: tuned(program, folder / "ocr")}
    if {"avx512_bf16", "amx_bf16"} & set(ortpolicy.discover().host.cpu_flags):
        ways["The same, with `--tolerance 0.1`"] = tuned(program, folder / "lossy", "--tolerance", "0.1")
    return compare("RapidOCR, time a page", program, ways, {GOVERNED: 1.15, TUNED: 1.5}, rounds)


def vad(folder, rounds):
    program = [sys.executable, "-c", VAD, in_wheel("silero_vad", "silero_vad.onnx")]
    ways = {TUNED: tuned(program, folder / "vad", "--goal", "cpu")}
    return compare("Silero VAD, CPU time a chunk", program, ways, {GOVERNED: 10}, rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="ocr|vad")
    parser.add_argument("--rounds", type=int, default=31)
    flags = parser.parse_args()
    chosen = [each for each in (ocr, vad) if not flags.names or each.__name__ in flags.names]
    with scratch() as folder:
        met = [each(folder, flags.rounds) for each in chosen]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
