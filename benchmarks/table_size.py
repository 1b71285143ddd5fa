"""How do `decide`, loading and memory grow with a table's rows?"""

import json
import os
import statistics
import subprocess
import sys

import routing
from common import interleaved, print_table, scratch, seconds

import ortpolicy

SIZES, ROUNDS, BATCH = (routing.AMD_ROWS, 100_000, 1_000_000), 15, 200

# A load includes the first decision, which builds the index. Memory is what the process gained, at its peak.
LOAD = """
import json, sys, time, ortpolicy
def peak():
    return next(int(line.split()[1]) * 1024 for line in open("/proc/self/status") if line.startswith("VmHWM"))
model, inventory = ortpolicy.load_model(sys.argv[2]), ortpolicy.load_inventory(sys.argv[3])
before, started = peak(), time.perf_counter()
ortpolicy.load_policy(sys.argv[1]).decide(inventory, model)
print(json.dumps([time.perf_counter() - started, peak() - before]))
"""


def load(policy, request):
    """Return the time and memory of a first load and of a cached one, each the median of three."""
    model, inventory = policy.with_name("model.json"), policy.with_name("inventory.json")
    model.write_text(json.dumps(request.model.to_dict()))
    inventory.write_text(json.dumps(request.inventory.to_dict()))

    def once(cache):
        env = os.environ | {"ORTPOLICY_CACHE": str(policy.with_name(cache))}
        return json.loads(
            subprocess.check_output([sys.executable, "-c", LOAD, policy, model, inventory], env=env)
        )

    passes = [[once(cache) for cache in "abc"] for _ in ("first", "cached")]
    return [[statistics.median(figures) for figures in zip(*runs, strict=True)] for runs in passes]


def measure(path, requests):
    policy = ortpolicy.load_policy(path)

    def route(request):
        return policy.decide(request.inventory, request.model, context={"framework": "genai"}).plan.backend

    route(requests.pop())
    return lambda number: seconds(list, map(route, requests[number * BATCH :][:BATCH])) / BATCH


def main(folder):
    loads, contenders = {}, {}
    for size in SIZES:
        path, _ = routing.write_policies(folder / str(size), size)
        requests = routing.requests(folder, size, 1 + ROUNDS * BATCH)
        loads[size] = load(path, requests[0])
        contenders[size] = measure(path, requests)
    times = interleaved(contenders, ROUNDS)
    print_table(
        ["Rows", "`decide`", "Against 4,333", "First load", "Cached load", "Peak memory, first and cached"],
        [
            [
                f"{size:,}",
                f"{times[size] * 1e6:.0f} µs",
                f"{times[size] / times[SIZES[0]]:.2f}",
                *(f"{time:.2f} s" for time, _ in loads[size]),
                " and ".join(f"{memory / 1e6:.0f}" for _, memory in loads[size]) + " MB",
            ]
            for size in SIZES
        ],
    )


if __name__ == "__main__":
    with scratch() as folder:
        main(folder)
