"""Making and reading audit logs in tests."""

import json
import os
import re
import subprocess
import sys
import textwrap
from dataclasses import fields
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import patch

from click.testing import CliRunner

import support
from bundle_support import key_pair
from ortpolicy import ApplyError, Attempt
from ortpolicy.audit import writer
from ortpolicy.audit.disk import make_folder
from ortpolicy.audit.journal import Journal
from ortpolicy.audit.live import LIVE, LiveModel, Process, live_file, write_process
from ortpolicy.audit.reader import read_log
from ortpolicy.audit.records import Event, process_mark, timestamp
from ortpolicy.audit.signing import KeyFile, Keyring
from ortpolicy.cli import main
from ortpolicy.sessions.outcomes import RunFailure
from ortpolicy.sessions.usage import Usage
from ortpolicy.storage.locks import FileLock

LOG = Path("audit")
FIXTURE = support.ROOT / "tests" / "fixtures" / "audit-v1"
FIXTURE_KEY = "the key of the format-1 fixture"
_RULES = """
context: {team: {}}
devices:
  - id: old-driver
    when: {device.driver: {lt: "550"}}
    deny: wrong results before this driver
  - {id: slow-models, table: slow.csv}
"""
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
    """`key` is the text of a key file."""
    make_folder(folder)
    for _ in range(count):
        with writer.taking_turns(folder):
            writer.LogEnd(folder, key and KeyFile(Path("key"), key)).add(EVENT | fields)


def record_run(policy, inventory, model, folder=LOG, *, failures=0, crash=False, wrong=False, **request):
    """The records of an `apply` on a saved machine, where the first `failures` plans give no session.

    With `wrong`, a guard then moves the session to the next plan, or finds none.
    """
    decision = policy.decide(inventory, model, **request)
    journal, attempts = Journal(decision, Path(folder)), []
    with patch("ortpolicy.audit.publisher.announce"):  # as if another process did it, and has ended
        journal.decided()
    plans = [decision.plan, *decision.fallbacks] if decision.plan else []
    for plan in plans[: failures + 1]:
        journal.attempting(plan, attempts)
        failed = len(attempts) < failures
        attempts.append(Attempt(plan, "failed", "out of memory") if failed else Attempt(plan, "applied"))
    if failures >= len(plans):
        journal.failed(attempts, ApplyError(decision, attempts))
    elif not crash:
        journal.applied(attempts)
    if wrong:
        failure = RunFailure("a wrong answer", True, 2, "y", 0.5, 0.03, {"x": (1, 4)}, 7)
        left = attempts[-1] = Attempt(plan, "failed", failure.message)
        if others := plans[failures + 1 :]:
            journal.attempting(others[0], attempts)
            journal.moved([*attempts, Attempt(others[0], "applied")], left, failure)
        else:
            journal.stuck(attempts, left, failure)
    return decision


def calls(count=1, seconds="0.001", *, errors=0, like=None):
    """A `usage` event of the last session in the log, or one `like` another. `seconds` names a bucket."""
    like = like or next(each.record for each in reversed(list(read_log(LOG))) if each.record.plan_id)
    now = timestamp(datetime.now(UTC))
    usage = Usage(now, None, count, errors, count * float(seconds), {seconds: count})
    names = {field.name: getattr(like, field.name) for field in fields(Event)}
    named = {key: value for key, value in names.items() if key not in ("setbacks", "degraded", "warnings")}
    return Event(**named | {"event": "usage", "time": now, "run": os.urandom(8).hex(), "usage": usage})


def live(*events, policy_error=None, revision=None, mark=None, minutes_ago=1, **state):
    """Make this process seem to serve those calls, until the lock that is returned is released."""
    last = records()[-1]
    process = Process(
        **{key: last[key] for key in ("host", "service", "pid", "policy_digest")},
        id=(mark or process_mark()) + os.urandom(4).hex(),
        started="2000-01-01T00:00:00.000Z",
        time=timestamp(datetime.now(UTC) - timedelta(minutes=minutes_ago)),  # so only the lock shows it alive
        revision=revision,
        policy_error=policy_error,
        models=tuple(LiveModel(event, sessions=1, **state) for event in events),
    )
    (LOG / LIVE).mkdir(exist_ok=True)
    write_process(LOG, process)
    lock = FileLock(live_file(LOG, process.id).with_suffix(".lock"))
    lock.acquire()
    return lock


def keyring(*texts):
    return Keyring(KeyFile(Path("key"), text) for text in texts)


def key_texts(name="host"):
    """Makes `NAME.pem` and `NAME.pub`, and returns what they hold."""
    return [path.read_text() for path in key_pair(name)]


def python(code):
    """A child that can import the tests' modules."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", textwrap.dedent(code)]
    return subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


def as_a_user(*arguments):
    """Run an `audit` command without root's right to read everything."""
    if os.geteuid() != 0:
        return audit(*arguments)
    audit(*arguments)  # what it imports may be root's alone
    Path().chmod(0o755)
    os.seteuid(65534)
    try:
        return audit(*arguments)
    finally:
        os.seteuid(0)


def lines(folder=LOG):
    return [line for path in sorted(folder.glob("*.jsonl")) for line in path.read_bytes().splitlines(True)]


def records(folder=LOG):
    return list(map(json.loads, lines(folder)))


def audit(*arguments):
    """Run an `audit` command in this process."""
    return CliRunner().invoke(main, ["audit", *map(str, arguments)], catch_exceptions=False)


def outcomes(*arguments):
    """The model and outcome of each start and move that `audit show` lists."""
    rows = re.findall(r"(?m)^\d.* (\S+) +[0-9a-f]{16}  (?!usage)(\w+)", audit("show", *arguments).stdout)
    return [" ".join(row) for row in rows]


def timeless(text):
    return re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", "YYYY-MM-DD hh:mm:ss", text)


def two_hosts():
    """The folders `a` and `b`, whose rule files are gone. Returns the decisions."""
    support.write("slow.csv", "model.name,device.type,avoid\nbert,gpu,slower there\n")
    policy, whisper, bert = support.policy(_RULES), support.model(name="whisper"), support.model(name="bert")
    old = support.machine(support.CPU, support.gpu(driver="535"), name="edge-7")
    new = support.machine(support.CPU, support.gpu(eps=["Dml"], driver="560"), name="edge-8")
    made = [
        record_run(policy, old, whisper, "a", context={"team": "search"}),
        record_run(policy, new, whisper, "b", failures=1),
        record_run(policy, new, bert, "b", workers=2),
        record_run(policy, new, whisper, "b", crash=True),
    ]
    for path in [path for path in Path().iterdir() if path.is_file()]:
        path.unlink()
    return made
