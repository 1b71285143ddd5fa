"""examples/kubernetes: the manifests fit Kubernetes' schemas, and their commands run under their limits.

bubblewrap stands in for the container runtime: an empty read-only root with no /etc/passwd, the pod's user,
variables and mounts, and no network. The image's Python is the one that runs the tests.
"""

import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from bundle_support import bundle, key_pair
from support import ROOT, cli, write

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "examples/kubernetes"
NODE = "node-7"


def documents(name):
    return list(YAML(typ="safe", pure=True).load_all(EXAMPLE / name))


(KUSTOMIZATION,) = documents("kustomization.yaml")
MANIFESTS = {
    (each["kind"], each["metadata"]["name"]): each
    for name in (*KUSTOMIZATION["resources"], "survey.yaml")
    for each in documents(name)
}
SERVICE, SETUP, SURVEY = (
    MANIFESTS[name]["spec"]["template"]["spec"]
    for name in [("Deployment", "encoder"), ("Job", "audit-setup"), ("Job", "survey-general")]
)
FIELDS = {"spec.nodeName": NODE, "status.podIP": "127.0.0.1"}


@pytest.mark.parametrize("version", ["1.30", "1.34"])
def test_the_manifests_fit_the_schemas(version):
    validator = pytest.importorskip("kubernetes_validate")
    for manifest in MANIFESTS.values():
        validator.validate(manifest, version, strict=True)
    with pytest.raises(validator.ValidationError):
        validator.validate(MANIFESTS["Job", "audit-setup"] | {"spec": {"tempalte": {}}}, version, strict=True)


def publish(name):
    """Fill or update the volume of a generated ConfigMap or Secret, as the kubelet does."""
    generators = KUSTOMIZATION["configMapGenerator"] + KUSTOMIZATION["secretGenerator"]
    (files,) = (each["files"] for each in generators if each["name"] == name)
    volume, version = Path("volumes", name), f"..{time.time_ns()}"
    for file in files:
        write(volume / version / file, Path(file).read_bytes())
        with suppress(FileExistsError):
            (volume / file).symlink_to(f"..data/{file}")
    (volume / "..data_tmp").symlink_to(version)
    (volume / "..data_tmp").replace(volume / "..data")


def release(revision, rules="", key="release.pem"):
    bundle(
        write("site.yaml", f"version: 1\ninclude: [builtin:default]\n{rules}"), revision=revision, keys=[key]
    )
    publish("policy")


@pytest.fixture
def cluster():
    if (
        not shutil.which("bwrap")
        or subprocess.run(["bwrap", "--unshare-all", "--bind", "/", "/", "true"]).returncode
    ):
        pytest.skip("needs bubblewrap, and user namespaces")
    key_pair("release"), key_pair("audit")
    publish("policy-trust"), publish("audit-key"), release("v1")
    for source, target in re.findall(
        r"^COPY (\S+) (\S+)", (EXAMPLE / "Dockerfile").read_text(), re.MULTILINE
    ):
        Path("app").mkdir(exist_ok=True)
        shutil.copy(ROOT / source, Path("app", target))


def volume_folder(volume):
    (kind,) = volume.keys() - {"name"}
    names = [volume[kind][key] for key in ("name", "secretName", "claimName") if key in volume[kind]]
    folder = Path("volumes", *names or ["empty"])
    if not names:
        shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(exist_ok=True)
    return folder


def in_container(pod, number=0, **more):
    """The command line that runs one of a pod's containers."""
    container = pod["containers"][number]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    user = pod["securityContext"]
    line = ["bwrap", "--unshare-all", "--die-with-parent", "--hostname", f"pod-{os.urandom(3).hex()}"]
    line += ["--uid", user["runAsUser"], "--gid", user["runAsGroup"], "--cap-drop", "ALL", "--clearenv"]
    line += [
        "--dev",
        "/dev",
        "--bind",
        write("termination-log", ""),
        "/dev/termination-log",
        "--proc",
        "/proc",
    ]
    volumes = {each["name"]: each for each in pod.get("volumes", ())}
    for mount in container.get("volumeMounts", ()):
        line += [
            "--ro-bind" if mount.get("readOnly") else "--bind",
            volume_folder(volumes[mount["name"]]),
            mount["mountPath"],
        ]
    for path in ("/usr", "/bin", "/lib", "/lib64", "/sys", sys.base_prefix, sys.prefix, ROOT):
        line += ["--ro-bind-try", path, path]
    line += ["--ro-bind", "app", "/app", "--remount-ro", "/dev", "--remount-ro", "/"]
    env = {"PATH": f"{Path(sys.executable).parent}:/usr/bin", "ORT_DISABLE_TELEMETRY": "1", **more}
    for entry in container.get("env", ()):
        value = entry.get("value") or FIELDS[entry["valueFrom"]["fieldRef"]["fieldPath"]]
        env[entry["name"]] = expanded(value, env)
    line += [part for pair in env.items() for part in ("--setenv", *pair)]
    command = [expanded(word, env) for word in container["command"]]
    return list(map(str, [*line, "--chdir", container.get("workingDir", "/app"), *command]))


def expanded(text, env):
    return re.sub(r"\$\((\w+)\)", lambda name: env[name[1]], text)


def finished(pod):
    result = subprocess.run(in_container(pod), capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr + Path("termination-log").read_text()
    return result.stdout


def request(path, body=None):
    """The service's status and answer, or None while it is not listening."""
    connection = http.client.HTTPConnection("pod")
    with socket.socket(socket.AF_UNIX) as connection.sock, suppress(FileNotFoundError, ConnectionError):
        connection.sock.connect("volumes/empty/http")
        connection.request(
            "POST" if body else "GET", path, body and json.dumps(body), {"Content-Type": "application/json"}
        )
        response = connection.getresponse()
        return response.status, json.load(response)
    return None


@contextmanager
def service():
    """Gives a function that waits for the readiness probe to see something. The pod ends by being killed."""
    pod = SERVICE
    probe = pod["containers"][0]["readinessProbe"]["httpGet"]["path"]

    def wait_for(status, **fields):
        deadline = time.monotonic() + 120
        while not (
            (answer := request(probe)) and answer[0] == status and fields.items() <= answer[1].items()
        ):
            assert process.poll() is None
            assert time.monotonic() < deadline, answer
            time.sleep(0.1)

    with subprocess.Popen(in_container(pod, UVICORN_UDS="/tmp/http", RELOAD_SECONDS="0.2")) as process:
        try:
            yield wait_for
        finally:
            process.send_signal(signal.SIGKILL)


def test_pods_follow_signed_releases_and_leave_one_log_for_their_node(cluster):
    with service() as wait_for:
        wait_for(200, ep="CPUExecutionProvider", policy_broken=False)
        block = "devices: [{id: block, deny: recalled}]"
        release("forged", block, key_pair("other")[0])
        wait_for(200, policy_broken=True)
        release("v2", block)
        wait_for(503, policy_broken=False)
    release("v3")
    with service() as wait_for:
        wait_for(200)

    finished(MANIFESTS["CronJob", "audit-prune"]["spec"]["jobTemplate"]["spec"]["template"]["spec"])
    (folder,) = Path("volumes/audit/nodes").iterdir()
    records = [
        json.loads(line) for path in sorted(folder.glob("*.jsonl")) for line in path.read_text().splitlines()
    ]
    assert {record["host"] for record in records} == {folder.name} == {NODE}
    assert [record["revision"] for record in records if record["event"] == "applied"] == ["v1", "v3"]
    assert cli("audit", "verify", folder, "--key-file", "audit.pub").returncode == 0


def test_the_sidecar_serves_what_the_service_does(cluster):
    # It listens on this machine's loopback address, and on any free port.
    sidecar = [word.replace(":9464", ":0") for word in in_container(SERVICE, 1)]
    sidecar.insert(sidecar.index("--unshare-all") + 1, "--share-net")
    with service() as wait_for:
        wait_for(200)
        with subprocess.Popen(sidecar, stderr=subprocess.PIPE, text=True) as process:
            try:
                connection = http.client.HTTPConnection(re.search(r"//(\S+)/", process.stderr.readline())[1])
                connection.request("GET", "/metrics")
                metrics = connection.getresponse().read().decode()
            finally:
                process.kill()
    assert re.search(rf'(?m)^ortpolicy_model_processes{{host="{NODE}",.*}} 1.0$', metrics), metrics


@pytest.mark.unix
def test_the_setup_job_lets_the_pods_write_to_a_volume_that_root_owns():
    if os.geteuid():
        pytest.skip("needs root, as the Job has")
    Path("volume").mkdir(0o755)
    user = SERVICE["securityContext"]

    def pod_can_write():
        ids = {"user": user["runAsUser"], "group": user["runAsGroup"], "extra_groups": []}
        return not subprocess.run(["mkdir", "-p", f"nodes/{NODE}"], cwd="volume", **ids).returncode

    assert not pod_can_write()
    subprocess.run(
        [word.replace("/audit", "volume") for word in SETUP["containers"][0]["command"]], check=True
    )
    assert pod_can_write()


def test_a_survey_of_a_pool_feeds_the_report(cluster):
    write("pools/general.json", finished(SURVEY))
    flags = "--policy site.bundle --inventories pools --models app/model.onnx --by host.labels.pool"
    result = cli("report", *flags.split())
    assert (result.returncode, result.stderr) == (0, "")
    assert re.search(r"(?s)general.*CPU", result.stdout)


@pytest.mark.parametrize(
    "command", ["apply --demo", "exec model.onnx -- true", "cache", "run -- python -c $PROGRAM"]
)
def test_commands_need_no_home_and_nothing_writable(cluster, command):
    release("v1", "options: [{id: careful, probe: true}]")
    pod = SURVEY
    (container,) = pod["containers"]
    program = (
        "import os, onnxruntime; onnxruntime.InferenceSession('model.onnx'); assert os.getuid() == 65532"
    )
    env = [each for each in container["env"] if each["name"] != "ORTPOLICY_CACHE"]
    words = [program if word == "$PROGRAM" else word for word in command.split()]
    assert "Traceback" not in finished(
        pod | {"containers": [container | {"env": env, "command": ["ortpolicy", *words]}]}
    )
