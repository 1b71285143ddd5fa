"""How long does `audit status` take for a fleet, and in how much memory?

    python benchmarks/audit_status.py [HOSTS...]

Each host has a folder and an inventory of its own, and has started each of the example fleet's three models
ten times. It has then served with each for a day, which makes 24 `usage` records. On one host in ten, a new
driver made the last starts fall back; on another, the GPUs' EPs vanished. The starts' records are those that
ortpolicy writes, with the host's name put in. 10,000 hosts take about 3 GB of temporary space.
"""

import hashlib
import json
import logging
import os
import random
import sys
import tempfile
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from audit_log import cost, unsealed

import ortpolicy
from ortpolicy.audit.chain import START, seal_of, sealed
from ortpolicy.audit.records import timestamp
from ortpolicy.sessions.usage import BUCKETS

ROOT = Path(__file__).resolve().parent.parent
FLEET, STARTS = ROOT / "examples" / "fleet", 10
FORMS = (["--json"], ["--degraded"], ["--format", "prometheus"])


def write_patterns(scratch):
    """Make the real logs of a healthy host, and of one with each incident."""
    sys.path.insert(0, str(ROOT / "tests"))
    from audit_support import record_run

    logging.basicConfig(filename=os.devnull)  # The fallbacks would warn.
    policy = ortpolicy.load_policy(FLEET / "site.yaml")
    models = [ortpolicy.load_model(path) for path in sorted(FLEET.glob("models/*.yaml"))]
    well = ortpolicy.load_inventory(FLEET / "inventories" / "server-01.yaml")
    upgraded = replace(well, devices=tuple(replace(each, driver="999.1") for each in well.devices))
    bare = replace(well, ep_devices=tuple(each for each in well.ep_devices if each.device == "cpu"))
    for name, last, failures in (("well", well, 0), ("failed", upgraded, 1), ("vanished", bare, 0)):
        for machine, failed in [(well, 0)] * (STARTS - 1) + [(last, failures)]:
            for model in models:
                record_run(policy, machine, model, scratch / name, failures=failed)
        inputs = {path.stem: path for path in scratch.glob(f"{name}/inputs/*")}
        starts = unsealed(scratch / name)
        yield [*starts, *a_day_of_usage(starts)], inputs, well.host.name


def a_day_of_usage(starts):
    """Each hour's calls spread over 30 buckets, which is a factor of 30 in latency."""
    latest = {each["model"]: each for each in starts if each["event"] == "applied"}
    now, rng = datetime.now(UTC), random.Random(0)
    for hour in range(24):
        since, until = (timestamp(now + timedelta(hours=each)) for each in (hour, hour + 1))
        for start in latest.values():
            latency = {bound: rng.randrange(1, 2000) for bound in BUCKETS[70:100]}
            shapes = [{"inputs": {"x": [1, length]}, "calls": 100} for length in range(5)]
            figures = {"calls": sum(latency.values()), "seconds": 300.0, "latency": latency, "shapes": shapes}
            named = {key: start[key] for key in start if key not in ("setbacks", "degraded", "warnings")}
            own = {"event": "usage", "time": until, "run": f"{rng.getrandbits(64):016x}"}
            yield named | own | {"usage": {"since": since, **figures}}


def write_host(folder, events, inputs, pattern_host):
    """Write the files directly: a million synced appends would take too long."""
    (folder / "inputs").mkdir(parents=True)
    names = {}
    for name, path in inputs.items():
        content = path.read_bytes()
        own = content.replace(json.dumps(pattern_host).encode(), json.dumps(folder.name).encode())
        names[name] = name if own == content else hashlib.sha256(own).hexdigest()
        target = folder / "inputs" / f"{names[name]}.json"
        target.hardlink_to(path) if own == content else target.write_bytes(own)
    last = START
    with (folder / "audit-00000001.jsonl").open("wb") as file:
        for event in events:
            own = {"host": folder.name}
            if "inputs" in event:
                own["inputs"] = {role: names[name] for role, name in event["inputs"].items()}
            file.write(line := sealed(event | own, last, None))
            last = seal_of(line).link


def main(sizes):
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ["ORTPOLICY_CACHE"] = str(scratch / "cache")
        well, failed, vanished = write_patterns(scratch)
        folders = [scratch / "fleet" / f"host-{number:05}" for number in range(max(sizes))]
        for number, folder in enumerate(folders):
            write_host(folder, *{0: failed, 5: vanished}.get(number % 10, well))
        print("| Hosts | Records | Command | CPU time | For each record | Peak memory |")
        print("|---|---|---|---|---|---|")
        for hosts in sizes:
            records = hosts * len(well[0])
            for form in FORMS if hosts == min(sizes) else FORMS[:1]:
                memory, cpu = cost(["status", *form], *folders[:hosts])
                cells = f"{cpu:.0f} s | {cpu / records * 1e6:.0f} us | {memory / 1e6:.0f} MB"
                print(f"| {hosts:,} | {records:,} | `{' '.join(form)}` | {cells} |", flush=True)


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])) or [1_000, 10_000])
