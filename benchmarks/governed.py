"""What does `ortpolicy run` add to each session, for a program that builds one for every query?

Each contender is a process of its own that builds and drops a session whenever it is told to, so
that they can take turns. The first session, which loads the policy and discovers the machine, is left out.
"""

import subprocess
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from common import in_turns, median_ratio, minilm, print_table, scratch

PROGRAM = """
import sys, time
import onnxruntime

path, as_bytes = sys.argv[1], sys.argv[2] == "bytes"
for _ in sys.stdin:
    source = open(path, "rb").read() if as_bytes else path
    started = time.perf_counter()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(source, options, providers=onnxruntime.get_available_providers())
    seconds = time.perf_counter() - started
    del session
    print(seconds, flush=True)
"""


def packaged(package, pattern):
    return next(Path(find_spec(package).origin).parent.rglob(pattern))


def measure(model, form, folder, rounds):
    run = [sys.executable, "-m", "ortpolicy", "run"]
    prefixes = {"plain": [], "run": [*run, "--"], "audit": [*run, "--audit", folder / "audit", "--"]}
    with ExitStack() as processes:
        contenders = {}
        for name, prefix in prefixes.items():
            command = [*prefix, sys.executable, "-c", PROGRAM, model, form]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = processes.enter_context(subprocess.Popen(command, **pipes))

            def one_session(_round, process=process):
                print(file=process.stdin, flush=True)
                return float(process.stdout.readline())

            one_session(0)
            contenders[name] = one_session
        return in_turns(contenders, rounds)


def main():
    cases = [
        ("MiniLM", minilm(), "path", 41),
        ("MiniLM, as bytes", minilm(), "bytes", 41),
        ("PP-OCR's detector", packaged("rapidocr", "*det*.onnx"), "path", 81),
        ("Magika", packaged("magika", "model.onnx"), "path", 121),
    ]
    rows = []
    with scratch() as folder:
        for label, model, form, rounds in cases:
            times = measure(model, form, folder, rounds)
            ratios = [f"{median_ratio(times[name], times['plain']):.2f}" for name in ("run", "audit")]
            rows.append([label, f"{median(times['plain']) * 1000:.1f} ms", *ratios])
    print_table(["A session of", "Plain ORT", "Under `run`, times that", "With `--audit`"], rows)


if __name__ == "__main__":
    main()
