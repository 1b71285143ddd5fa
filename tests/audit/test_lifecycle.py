"""A fleet's life from release to audit, on thirty hosts that start real ONNX Runtime with the stand-in."""

import json
import shutil
import time
from collections import Counter
from pathlib import Path

import pytest

import standin
import support
from audit_support import audit, lines, python
from bundle_support import key_pair
from ortpolicy.audit.reader import moment

pytestmark = [
    pytest.mark.slow,
    pytest.mark.unix,
]

HOSTS = [f"host-{number:02}" for number in range(30)]
CANARIES, LAB = HOSTS[:3], HOSTS[3:5]
FAILING, UNLOADABLE, VANISHED, WRONG, CRASHING = (HOSTS[first : first + 2] for first in range(10, 20, 2))
FOLDERS = [Path("logs", host) for host in HOSTS]

SITE = """
version: 1
include: [builtin:default]
options: [{id: guard, when: {ep.name: {not: cpu}}, guard: true}]
catalog:
  StandInExecutionProvider: {plugin: {variable: STANDIN_EP, search: [variable]}}
  OpenVINOExecutionProvider: {plugin: {search: []}}
  WebGpuExecutionProvider: {plugin: {search: []}}
"""
CANARY = {"id": "canary", "when": {"host.labels.ring": "canary", "device.type": "npu"}, "prefer": "on trial"}
CLOSED = {"id": "lab", "when": {"host.labels.ring": "lab", "ep.name": "standin"}, "deny": "being rewired"}

# ONNX Runtime never forgets a plugin, so each start is a process. Forking spares each the imports.
STARTER = """
    import json, os, sys
    import numpy, onnxruntime, ortpolicy, ortpolicy.api.sessions, ortpolicy.audit.writer

    for line in sys.stdin:
        if os.fork() == 0:
            os.environ.update(json.loads(line))
            try:
                session = ortpolicy.create_session("model.onnx")
                (answer,) = session.run(None, {"x": numpy.float32([-1, 2, -3, 4])})
                print("right" if answer.tolist() == [0, 2, 0, 4] else "wrong", flush=True)
            except ortpolicy.Error:
                print("refused", flush=True)
            os._exit(0)
        if os.wait()[1]:
            print("died", flush=True)
"""


class Fleet:
    def __init__(self, starter, library):
        self._starter, self._library = starter, library
        self.plugins = dict.fromkeys(HOSTS, self.plugin("1.0.0"))
        self.keys = {host: key_pair(f"keys/{host}")[0] for host in HOSTS}

    def plugin(self, version, **details):
        details = {"devices": [standin.gpu(), standin.npu()], **details}
        return standin.StandIn(self._library, Path("plugins", version), version=version, **details).path

    def start(self, policy, hosts=HOSTS):
        """How many starts came to each end."""
        ends = Counter()
        for host in hosts:
            ring = "canary" if host in CANARIES else "lab" if host in LAB else "main"
            settings = {
                "ORTPOLICY_HOST_NAME": host,
                "ORTPOLICY_LABELS": f"ring={ring}",
                "ORTPOLICY_POLICY": policy,
                "ORTPOLICY_TRUST": "release.pub",
                "ORTPOLICY_AUDIT": f"logs/{host}",
                "ORTPOLICY_AUDIT_KEY_FILE": str(self.keys[host]),
                "STANDIN_EP": str(self.plugins[host]),
            }
            print(json.dumps(settings), file=self._starter.stdin, flush=True)
            ends[self._starter.stdout.readline().strip()] += 1
        return ends


@pytest.fixture
def fleet(standin_library):
    support.onnx_file()
    key_pair("release")
    with python(STARTER) as starter:
        yield Fleet(starter, standin_library)


def release(revision, *rules, key="release.pem"):
    support.write("site.yaml", f"{SITE}devices: {json.dumps(rules)}\n")
    made = support.cli(
        "bundle", "site.yaml", "--revision", revision, "--key", key, "-o", f"{revision}.bundle"
    )
    assert made.returncode == 0, made.stderr
    return f"{revision}.bundle"


def status(*flags):
    result = audit("status", *FOLDERS, "--json", *flags)
    assert result.exit_code == 0
    return {row["host"]: row for row in json.loads(result.stdout)["rows"]}


def states(*flags):
    return {host: row["state"] for host, row in status("--degraded", *flags).items()}


def hosts_in(**groups):
    return {host: state for state, hosts in groups.items() for host in hosts}


def devices():
    return Counter(row["now"]["device"].partition(":")[0] for row in status().values())


def now():
    time.sleep(0.002)
    return moment("0m")


def test_thirty_hosts_from_release_to_audit(fleet):
    # A signed release runs, and nothing else does.
    first = release("r1")
    assert fleet.start(first) == {"right": 30}
    stray = release("stray", key=key_pair("stranger")[0])
    assert fleet.start(stray, HOSTS[:1]) + fleet.start("site.yaml", HOSTS[:1]) == {"refused": 2}
    assert (devices(), states()) == ({"gpu": 30}, {})
    after_the_release = now()

    # A canary moves three hosts, which is no incident.
    assert fleet.start(release("r2", CANARY)) == {"right": 30}
    assert (devices(), states()) == ({"gpu": 27, "npu": 3}, {})
    assert all("behind on `canary`" in status()[host]["why"][0] for host in CANARIES)

    # An incident of each kind.
    good = fleet.plugins[HOSTS[0]]
    for hosts, plugin in [
        (FAILING, fleet.plugin("1.1.0", fault="fail_create")),
        (WRONG, fleet.plugin("1.2.0", fault="wrong")),
        (CRASHING, fleet.plugin("1.3.0", fault="crash_create")),
        (VANISHED, fleet.plugin("1.4.0", devices=[])),
        (UNLOADABLE, support.write("plugins/broken/libStandIn.so", "half a download").absolute()),
    ]:
        fleet.plugins |= dict.fromkeys(hosts, plugin)
    assert fleet.start(release("r3", CANARY, CLOSED)) == {"right": 28, "died": 2}
    lost = UNLOADABLE + VANISHED
    incidents = hosts_in(fallback=FAILING, moved=WRONG, crashed=CRASHING, lost=lost, denied=LAB)
    assert states() == incidents
    rows, during_the_incidents = status("--degraded"), now()
    assert "libStandIn.so" in " ".join(rows[UNLOADABLE[0]]["why"])
    assert "denied by `lab` (site.yaml:" in rows[LAB[0]]["why"][0]
    assert {(row["revision"], row["policy_before"]) for row in rows.values()} == {("r3", "r2")}

    # The status says all that a rule needs.
    changes = [change for row in rows.values() for change in row["changed"] if change["fact"] == "ep.version"]
    bad = sorted({change["now"] for change in changes})
    assert ({change["before"] for change in changes}, bad) == ({"1.0.0"}, ["1.1.0", "1.2.0", "1.3.0"])
    when = {"ep.name": rows[FAILING[0]]["wanted"]["ep"], "ep.version": bad}
    fourth = release("r4", {"id": "bad-plugins", "when": when, "deny": "see the status"}, CANARY, CLOSED)
    foreseen = json.loads(
        audit("replay", *FOLDERS, "--policy", fourth, "--since", after_the_release, "--json").stdout
    )
    blocked = {each["host"] for each in foreseen["differences"] if "bad-plugins" in " ".join(each["details"])}
    assert blocked == {*FAILING, *WRONG, *CRASHING}
    assert fleet.start(fourth) == {"right": 30}
    assert states() == hosts_in(denied=[*blocked, *LAB], lost=lost)

    # The plugin and the policy are rolled back, and some hosts get new keys.
    before_the_rollback = now()
    fleet.plugins |= dict.fromkeys(set(HOSTS) - {VANISHED[0]}, good)
    fleet.keys |= {host: key_pair(f"keys/{host}-next")[0] for host in HOSTS[::3]}
    assert fleet.start(first) == {"right": 30}
    assert (devices(), states()) == ({"gpu": 29, "cpu": 1}, {VANISHED[0]: "lost"})
    assert {row["revision"] for row in status().values()} == {"r1"}
    assert states("--at", during_the_incidents) == incidents

    # Each host prunes its own log.
    public = support.write("hosts.pub", "".join(path.read_text() for path in Path("keys").glob("*.pub")))
    for host, folder in zip(HOSTS, FOLDERS, strict=True):
        keys = "--key-file", fleet.keys[host], "--key-file", public
        assert "removed 3 records" in audit("prune", folder, "--before", after_the_release, *keys).stdout
    assert (states(), states("--at", during_the_incidents)) == ({VANISHED[0]: "lost"}, incidents)

    # The auditor has the logs and the public keys, and no more.
    for folder in ("keys", "plugins"):
        shutil.rmtree(folder)
    for path in [*Path().glob("*.bundle"), *Path().glob("*.pem"), Path("site.yaml"), Path("model.onnx")]:
        path.unlink()
    verified = audit("verify", *FOLDERS, "--key-file", public)
    assert (verified.exit_code, verified.stdout.count("intact and signed"), verified.stderr) == (0, 30, "")
    assert audit("replay", *FOLDERS).stdout.endswith("from 120 records: 0 differences\n")
    assert "the guard saw: call 1, output `y`" in audit("show", *FOLDERS, "--degraded").stdout

    # Nobody can take an incident out of a log, at either end.
    one, other = (Path("logs", host) for host in WRONG)
    for folder, keep in (one, str.__lt__), (other, str.__gt__):
        kept = [line for line in lines(folder) if keep(json.loads(line)["time"], before_the_rollback)]
        next(folder.glob("*.jsonl")).write_bytes(b"".join(kept))
    verified = audit("verify", *FOLDERS, "--key-file", public)
    assert (verified.exit_code, verified.stdout.splitlines()[-1]) == (1, "30 folders: 2 broken")
