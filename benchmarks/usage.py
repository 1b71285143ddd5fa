"""What does measuring add to a call and to memory, and are its counts right across workers?"""

import json
import multiprocessing
import subprocess
import sys
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import numpy as np
from common import in_turns, print_table, scratch

ROUNDS, BATCHES, RUNS = 200, 2, 503  # The quickest batch counts, and each has one sample of shapes.
CALLS = 2000  # Each thread and worker makes this many.


def save(folder, name, text):
    import onnx

    onnx.save(onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 17]> ' + text), folder / name)
    return str(folder / name)


def time_of_a_call(folder):
    """Time models of one node, which do so little that ortpolicy's whole part can be seen."""
    import onnxruntime

    import ortpolicy

    one = save(folder, "one.onnx", "g (float[A,B] x) => (float[A,B] y) { y = Relu(x) }")
    three = "g (float[A,B] x, float[A,B] m, float[A,B] t) => (float[A,B] y) { y = Sum(x, m, t) }"
    x = np.ones((1, 4), "f")
    cases = {
        "One input": (one, [{"x": x}]),
        "Three inputs": (save(folder, "three.onnx", three), [{"x": x, "m": x, "t": x}]),
        "A new shape on every call": (one, [{"x": np.ones((0, size), "f")} for size in range(5000)]),
    }

    def timer(session, feeds):
        feed = cycle(feeds).__next__
        return lambda _: min(timeit.repeat(lambda: session.run(None, feed()), number=RUNS, repeat=BATCHES))

    rows = []
    for name, (model, feeds) in cases.items():
        sessions = {
            "plain": onnxruntime.InferenceSession(model),
            "measured": ortpolicy.create_session(model, ep="cpu", audit=folder / "timed"),
        }
        times = in_turns({key: timer(session, feeds) for key, session in sessions.items()}, ROUNDS)
        plain, measured = (min(times[key]) / RUNS * 1e6 for key in sessions)
        rows.append([name, f"{plain:.2f} us", f"{measured:.2f} us", f"{measured - plain:+.2f} us"])
    print_table(["A call", "Plain", "Measured, with an audit folder", "Added"], rows)
    return one


def memory(folder, model):
    import psutil

    import ortpolicy

    rows = []
    # ONNX Runtime's own memory patterns would grow with each new shape.
    (folder / "flat.yaml").write_text(
        "version: 1\noptions: [{id: flat, session: {enable_mem_pattern: false}}]"
    )
    session = ortpolicy.create_session(model, ep="cpu", audit=folder / "timed", policy=folder / "flat.yaml")
    for call in range(1, 1_000_001):
        session.run(None, {"x": np.empty((0, call), "f")})
        if call in (10_000, 100_000, 1_000_000):
            rows.append([f"{call:,}", f"{psutil.Process().memory_info().rss / 2**20:.1f} MiB"])
    print_table(["Calls of ever new shapes", "Resident memory"], rows)


def serve(model):
    """Return how long each call took by the program's own clock."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, times = onnxruntime.InferenceSession(model, options), []
    for size in np.random.default_rng(1).integers(100, 300, CALLS):
        feed = {"x": np.ones((size, size), "f")}
        began = time.perf_counter()
        session.run(None, feed)
        times.append(time.perf_counter() - began)
    return times


def program(how, model):
    """Serve in two threads or workers. A pool's `with` ends its workers by SIGTERM."""
    pool = ThreadPoolExecutor(2) if how == "threads" else multiprocessing.get_context(how).Pool(2)
    with pool:
        print(json.dumps([each for times in pool.map(serve, [model] * 2) for each in times]))


def counts(folder):
    from ortpolicy.audit.live import read_live, recover
    from ortpolicy.audit.reader import read_log
    from ortpolicy.sessions.usage import Usage

    model, rows = save(folder, "square.onnx", "g (float[A,A] x) => (float[A,A] y) { y = MatMul(x, x) }"), []
    for how in ("threads", *sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods()))):
        run = [sys.executable, "-m", "ortpolicy", "run", "--audit", folder / how, "--"]
        own = json.loads(subprocess.check_output([*run, sys.executable, __file__, how, model]))
        recover(folder / how)
        assert not read_live(folder / how)
        usage = sum((line.record.usage for line in read_log(folder / how) if line.record.usage), Usage())
        errors = (usage.percentile_ms(each) / 1000 / np.percentile(own, each) - 1 for each in (50, 95))
        rows.append([how, f"{len(own):,}", f"{usage.calls:,}", *(f"{error:+.1%}" for error in errors)])
    print_table(["Two of", "Calls made", "Calls counted", "Error of p50", "Error of p95"], rows)


if __name__ == "__main__":
    if sys.argv[1:]:
        program(*sys.argv[1:])
    else:
        with scratch() as scratch_folder:
            memory(scratch_folder, time_of_a_call(scratch_folder))
            counts(scratch_folder)
