"""What does a program gain over plain ONNX Runtime with no rules, in starts, memory and runs?

    python benchmarks/start.py [--release PYTHON] [--rounds N] [ROW...]

Install ortpolicy from a wheel, outside the temporary folder: an editable install starts more slowly, and a
model in a temporary folder is not prepared. `--release` names an interpreter that has an earlier release,
for the rows with an empty cache. Exits 1 if answers differ.
"""

import argparse
import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import psutil
from common import in_turns, median_ratio, print_table, scratch
from real_models import MODELS

PLAIN = "import onnxruntime, sys; session = onnxruntime.InferenceSession(sys.argv[1])"
EMBEDDED = "import ortpolicy, sys; session = ortpolicy.create_session(sys.argv[1], audit=sys.argv[3])"
READY = "\nprint(flush=True)"
RUN = "\nimport pickle; feed = pickle.load(open(sys.argv[2], 'rb')); outputs = session.run(None, feed)"
TELL = """
import hashlib
print(hashlib.sha256(b"".join(each.tobytes() for each in outputs)).hexdigest(), flush=True)
"""
TURNS = """
import statistics, timeit
for count in map(int, sys.stdin):
    times = timeit.repeat(lambda: session.run(None, feed), number=1, repeat=count)
    print(statistics.median(times), flush=True)
"""
CHROMA = """
import chromadb, json, statistics, time
collection = chromadb.EphemeralClient().create_collection("notes")
collection.add(ids=list("abc"), documents=["The boat needs varnish", "Pay the invoice", "Rope is in stock"])
times, found = [], []
for number in range(40):
    started = time.perf_counter()
    found.append(collection.query(query_texts=[f"What does order {number} cost?"], n_results=2)["distances"])
    times.append(time.perf_counter() - started)
print(json.dumps([statistics.median(times), found]))
"""
SETTLE = 0.08  # In these seconds, the threads of the last turn stop spinning.
TURN = 0.05  # A turn takes about this many seconds.


def way(python=sys.executable, *, governed=False):
    """Return the start of a command that runs a program's text."""
    launcher = [shutil.which("ortpolicy", path=Path(python).parent), "run", "--"]
    return [*launcher, python, "-c"] if governed else [python, "-c"]


WAYS = {"plain": way(), "ours": way(governed=True)}


@contextmanager
def started(command, **variables):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | variables, **pipes) as process:
        yield process
    if process.returncode:
        sys.exit(f"{command} failed")


def require_equal(answers):
    if not answers[0] or any(each != answers[0] for each in answers):
        sys.exit(f"the answers differ: {answers}")


def arguments(folder, name):
    """Return a model's path, its pickled inputs and an audit folder."""
    path, feed = MODELS[name]()
    (folder / "feed").write_bytes(pickle.dumps(feed))
    return [path, folder / "feed", folder / "audit"]


def timed_row(label, times):
    other, ours = times.values()
    places = 0 if median(other) > 0.1 else 1 if median(other) > 0.001 else 3
    figures = (f"{median(each) * 1e3:,.{places}f} ms" for each in (other, ours))
    return [label, *figures, f"{median_ratio(other, ours):.2f} times as fast"]


def starts(label, commands, rounds, cache=None):
    """Time each command up to its first line. With `cache`, each start has that folder, empty."""
    answers = []

    def one_start(command):
        if cache:
            shutil.rmtree(cache, ignore_errors=True)
        before = time.perf_counter()
        with started(command, **({"ORTPOLICY_CACHE": str(cache)} if cache else {})) as process:
            process.stdout.readline()
            seconds = time.perf_counter() - before
            answers.append(process.stdout.readline())
        return seconds

    contenders = {n: lambda _, command=command: one_start(command) for n, command in enumerate(commands)}
    in_turns(contenders, 2)  # The second build prepares the model.
    times = in_turns(contenders, rounds)
    require_equal(answers)
    return timed_row(label, times)


def minilm(folder, flags):
    given, answer = arguments(folder, "MiniLM"), RUN + READY + TELL
    plain = [*way(), PLAIN + answer, *given]
    for label, ours in {
        "MiniLM under `run`, start to first answer": [*WAYS["ours"], PLAIN + answer, *given],
        "The same through `create_session`, with an audit folder": [*way(), EMBEDDED + answer, *given],
    }.items():
        yield starts(label, [plain, ours], flags.rounds)


def piper(folder, flags):
    given = arguments(folder, "Piper voice")
    commands = [[*each, PLAIN + READY + RUN + TELL, *given] for each in WAYS.values()]
    yield starts("A Piper voice under `run`, start to a ready session", commands, flags.rounds)


def small(folder, flags):
    given = arguments(folder, "openWakeWord timer")
    commands = [[*each, PLAIN + RUN + READY + TELL, *given] for each in WAYS.values()]
    yield starts("A model too small to prepare, under `run`, start to first answer", commands, flags.rounds)


def empty(folder, flags):
    given, answer = arguments(folder, "MiniLM"), RUN + READY + TELL
    ours = [*WAYS["ours"], PLAIN + answer, *given]
    pairs = {"MiniLM under `run`, with an empty cache": [[*way(), PLAIN + answer, *given], ours]}
    if flags.release:
        pairs["The same, against the release"] = [[*way(flags.release, governed=True), *ours[-4:]], ours]
        pairs["The same through `create_session`, against the release"] = [
            [*way(python), EMBEDDED + answer, *given] for python in (flags.release, sys.executable)
        ]
    for label, commands in pairs.items():
        yield starts(label, commands, flags.rounds, folder / "empty")


def chromadb(folder, flags):
    from chroma_support import chroma_home

    answers, queries = [], {name: [] for name in WAYS}

    def one_process(name):
        before = time.perf_counter()
        with started([*WAYS[name], CHROMA], **variables) as process:
            query, found = json.loads(process.stdout.readline())
        answers.append(found)
        queries[name].append(query)
        return time.perf_counter() - before

    with tempfile.TemporaryDirectory(dir=Path.home()) as home:
        variables = chroma_home(home)
        times = in_turns({name: lambda _, name=name: one_process(name) for name in WAYS}, 3)
    require_equal(answers)
    yield timed_row("chromadb under `run`, a query, for which it builds a session", queries)
    yield timed_row("The same, a whole process with 40 queries", times)


def workers(folder, flags):
    given, answers = arguments(folder, "MiniLM"), []

    def together(command, **variables):
        with ExitStack() as stack:
            four = [stack.enter_context(started(command, **variables)) for _ in range(4)]
            answers.extend(process.stdout.readline() for process in four)
            return sum(psutil.Process(process.pid).memory_full_info().pss for process in four) / 2**20

    plain, ours = ([*each, PLAIN + RUN + TELL + "sys.stdin.read()", *given] for each in WAYS.values())
    alone, cache = together(plain), str(folder / "workers")
    for label in ("Four MiniLM workers under `run`, memory (PSS), empty cache", "The same, on a later start"):
        shared = together(ours, ORTPOLICY_CACHE=cache)
        yield [label, f"{alone:.0f} MiB", f"{shared:.0f} MiB", f"{shared / alone:.2f} times as much"]
    require_equal(answers)


def runs(folder, flags):
    """Two equal processes can differ by a tenth for their whole lives, so each round has a new pair."""

    def turn(process, count):
        time.sleep(SETTLE)
        print(count, file=process.stdin, flush=True)
        return float(process.stdout.readline())

    for name in MODELS:
        given, times = arguments(folder, name), {each: [] for each in WAYS}
        subprocess.run([*WAYS["ours"], f"{PLAIN}\n{PLAIN}", *given], check=True)
        for _ in range(flags.rounds):
            with ExitStack() as stack:
                commands = ([*each, PLAIN + RUN + TELL + TURNS, *given] for each in WAYS.values())
                pair = [stack.enter_context(started(command)) for command in commands]
                require_equal([process.stdout.readline() for process in pair])
                count = max(1, round(TURN / min(turn(process, 3) for process in pair)))
                for process, figures in zip(pair, times.values(), strict=True):
                    figures.append(turn(process, count))
        yield timed_row(f"A run of {name}", times)


def main(folder):
    rows = {each.__name__: each for each in (minilm, piper, small, chromadb, workers, empty, runs)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="|".join(rows))
    parser.add_argument("--release", metavar="PYTHON")
    parser.add_argument("--rounds", type=int, default=15)
    flags = parser.parse_args()
    measured = (row for name in flags.rows or rows for row in rows[name](folder, flags))
    print_table(["Measure", "Plain", "With ortpolicy", "Ratio"], list(measured))


if __name__ == "__main__":
    with scratch() as folder:
        main(folder)
