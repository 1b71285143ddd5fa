"""What does a guard cost MiniLM on the real OpenVINO plugin, over 5,000 varied calls and at a start?

A guarded and an unguarded process take turns. The one that waits is suspended, so the guard's background
checks never slow its rival. They come up to twice as often as alone, since the guard's rests pass meanwhile.
"""

import multiprocessing
import time

import numpy as np
import psutil
from common import minilm, print_table, scratch
from real_models import sentences

CALLS, TURN, STARTS = 5000, 25, 5
DISABLED = {"unguarded": "builtin.cpu-ep, builtin.guard", "guarded": "builtin.cpu-ep"}


def open_session(folder, name):
    import ortpolicy

    (folder / name).write_text(f"version: 1\ninclude: [builtin:default]\ndisable: [{DISABLED[name]}]")
    return ortpolicy.create_session(minilm(), policy=folder / name)


def timed(session, tokens):
    feed, started = sentences(1, tokens), time.perf_counter()
    session.run(None, feed)
    return time.perf_counter() - started


def serve(folder, name, pipe):
    session = open_session(folder, name)
    pipe.send(None)
    while lengths := pipe.recv():
        pipe.send([timed(session, tokens) for tokens in lengths])
    assert session.get_providers()[0] == "OpenVINOExecutionProvider"


def latencies(folder):
    """Return the seconds of each call, by contender."""
    spawning, workers = multiprocessing.get_context("spawn"), {}
    for name in DISABLED:
        ours, theirs = spawning.Pipe()
        (worker := spawning.Process(target=serve, args=(folder, name, theirs))).start()
        ours.recv()
        workers[name] = worker, psutil.Process(worker.pid), ours
    seconds = {name: [] for name in workers}
    for lengths in np.random.default_rng(0).integers(4, 65, (CALLS // TURN, TURN)).tolist():
        for name, (_, process, pipe) in workers.items():
            process.resume()
            pipe.send(lengths)
            seconds[name] += pipe.recv()
            process.suspend()
    for worker, process, pipe in workers.values():
        process.resume()
        pipe.send(None)
        worker.join()
        assert worker.exitcode == 0
    return seconds


if __name__ == "__main__":
    with scratch() as folder:
        seconds = latencies(folder)  # This also leaves the remembered pass.
        firsts = {name: [] for name in DISABLED}
        for name in [*DISABLED] * STARTS:
            firsts[name].append(timed(open_session(folder, name), 32))
        figures = {
            "Calls a second": {name: len(each) / sum(each) for name, each in seconds.items()},
            "99th percentile, ms": {name: 1000 * np.percentile(each, 99) for name, each in seconds.items()},
            "The first call of a later start, ms": {
                name: 1000 * np.median(each) for name, each in firsts.items()
            },
        }
        rows = [
            [
                label,
                *(f"{value:.1f}" for value in both.values()),
                f"{both['guarded'] / both['unguarded']:.3f}",
            ]
            for label, both in figures.items()
        ]
        print_table(["Measure", "Unguarded", "Guarded", "Ratio"], rows)
