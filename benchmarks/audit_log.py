"""Does the audit log slow down, or need more memory, as it grows?

    python benchmarks/audit_log.py [RECORDS]

The logs repeat the three records of a real `apply` of the demo model, each time with a new `run`, and
one `apply` in a thousand is left unfinished. A million records take about 1 GB of temporary space.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import count, islice
from pathlib import Path

import ortpolicy
from ortpolicy.api.demo import DEMO_MODEL
from ortpolicy.audit import writer
from ortpolicy.audit.chain import START, seal_of, sealed

SMALL, APPENDS = 1_000, 500
COMMANDS = (["verify"], ["show"], ["show", "--json"], ["replay"], ["status"])

# A child's peak counts that of the process that started it, so a small one does the starting.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_maxrss * (1 if sys.platform == "darwin" else 1024), used.ru_utime + used.ru_stime)
"""


def unsealed(folder):
    records = map(json.loads, next(folder.glob("*.jsonl")).read_bytes().splitlines())
    return [{key: each[key] for key in each if key not in ("seq", "prev", "hash")} for each in records]


def grow(folder, seed, events, size):
    """Write the files directly: a million synced appends would take too long."""
    shutil.copytree(seed / "inputs", folder / "inputs")
    runs = ((run, events[:-1] if run % 1000 == 0 else events) for run in count())
    stream = islice((event | {"run": f"{run:016x}"} for run, own in runs for event in own), size)
    last = START
    for number in count(1):
        with (folder / f"audit-{number:08}.jsonl").open("wb") as file:
            for event in stream:
                file.write(line := sealed(event, last, None))
                last = seal_of(line).link
                if file.tell() >= writer.FILE_BYTES:
                    break
            else:
                return
            file.flush()
            os.fsync(file.fileno())


def append_times(folders, event):
    """Return the median for each folder. They take turns, so that all meet the same disk."""
    times = {folder: [] for folder in folders}
    for folder in folders * APPENDS:
        started = time.perf_counter()
        with writer.taking_turns(folder):
            writer.LogEnd(folder, None).add(event)
        times[folder].append(time.perf_counter() - started)
    return [statistics.median(each) for each in times.values()]


def cost(command, *folders):
    """Return peak resident bytes and CPU seconds."""
    arguments = [sys.executable, "-m", "ortpolicy", "audit", *command, *folders]
    printed = subprocess.check_output([sys.executable, "-c", MEASURE, *arguments])
    return tuple(map(float, printed.split()))


def main(size):
    with tempfile.TemporaryDirectory() as scratch:
        seed, small, large = (Path(scratch, name) for name in ("seed", "small", "large"))
        os.environ.update(ORT_DISABLE_TELEMETRY="1", ORTPOLICY_CACHE=str(Path(scratch, "cache")))
        ortpolicy.create_session(DEMO_MODEL, audit=seed)
        events = unsealed(seed)
        grow(small, seed, events, SMALL)
        grow(large, seed, events, size)
        print(f"| | {SMALL:,} records | {size:,} records | Ratio |\n|---|---|---|---|")
        for command in COMMANDS:
            (few, _), (many, seconds) = cost(command, small), cost(command, large)
            cells = f"{few / 1e6:.0f} MB | {many / 1e6:.0f} MB ({seconds:.0f} s of CPU) | {many / few:.2f}"
            print(f"| Peak memory of `audit {' '.join(command)}` | {cells} |", flush=True)
        few, many = append_times([small, large], events[-1])
        print(f"| One synced append, median | {few * 1e3:.2f} ms | {many * 1e3:.2f} ms | {many / few:.2f} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
