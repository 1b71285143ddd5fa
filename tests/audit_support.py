"""Making and reading audit logs in tests."""

import json
from pathlib import Path

from click.testing import CliRunner

from ortpolicy import Applied, Attempt
from ortpolicy.audit import writer
from ortpolicy.audit.journal import Journal
from ortpolicy.cli import main

LOG = Path("audit")
EVENT = {
    "version": 1,
    "kind": "audit",
    "event": "attempt",
    "time": "2026-12-22T09:00:00.000Z",
    "host": "edge-7",
    "pid": 1,
    "run": "0" * 16,
    "ortpolicy_version": "0.1.0",
    "decision_id": "d" * 16,
    "policy_digest": "e" * 64,
    "model": "m",
}


def append_many(count, folder=LOG, key=None, **fields):
    for _ in range(count):
        writer.append(folder, EVENT | fields, key)


def record_run(policy, inventory, model, folder=LOG, *, failures=0, crash=False, **request):
    """The records of an `apply` on a saved machine, where the first `failures` plans give no session."""
    decision = policy.decide(inventory, model, **request)
    journal, attempts = Journal(decision, Path(folder)), []
    journal.decided()
    for plan in [decision.plan, *decision.fallbacks][: failures + 1]:
        journal.attempting(plan, attempts)
        failed = len(attempts) < failures
        attempts.append(Attempt(plan, "failed", "out of memory") if failed else Attempt(plan, "applied"))
    if not crash:
        journal.applied(Applied(decision, plan, {}, tuple(attempts), failures > 0))
    return decision


def lines(folder=LOG):
    return [line for path in sorted(folder.glob("*.jsonl")) for line in path.read_bytes().splitlines(True)]


def records(folder=LOG):
    return list(map(json.loads, lines(folder)))


def audit(*arguments):
    """Run an `audit` command in this process."""
    return CliRunner().invoke(main, ["audit", *map(str, arguments)], catch_exceptions=False)
