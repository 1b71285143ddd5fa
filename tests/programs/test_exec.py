"""`exec`: handing a plan to a program in any language."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT, cli, onnx_file, policy, schema_errors, write

RUN_PLAN = ROOT / "examples/plain-json/run_plan.py"
NASTY = "a b'c\"d`touch pwned`$$(touch pwned)\n;é"
ENV = "options: " + json.dumps([{"id": "a", "env": {"ODD": NASTY, "NAME": "${model.name}"}}])
SHOW_PLAN = sys.executable, "-c", "import os; print(open(os.environ['ORTPOLICY_PLAN']).read())"
SITE = "--policy", "site.yaml"


def test_exec_sets_the_plans_variables_and_passes_on_the_exit_status():
    policy(ENV)
    program = "import json, os, sys; print(json.dumps([dict(os.environ), sys.argv[1]])); sys.exit(7)"
    result = cli("exec", onnx_file(), *SITE, "--", sys.executable, "-c", program, "--help")
    seen, argument = json.loads(result.stdout)
    assert (seen["ODD"], seen["NAME"]) == (NASTY.replace("$$", "$"), "model")
    assert (argument, result.returncode) == ("--help", 7)


def test_exec_without_a_model_names_a_plan_without_files():
    plan = json.loads(cli("exec", "--ep", "cpu", "--", *SHOW_PLAN).stdout)
    assert (plan["ep"], plan["files"]) == ("CPUExecutionProvider", [])
    assert schema_errors("plan", plan) == []


@pytest.mark.unix
def test_exec_leaves_signals_to_the_program():
    script = 'trap "exit 42" TERM; yes | head -1; while :; do sleep 0.05; done'
    command = [sys.executable, "-m", "ortpolicy", "exec", "--", "sh", "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as program:
        assert program.stdout.readline() == b"y\n"
        program.send_signal(signal.SIGTERM)
        assert (program.wait(60), program.stderr.read()) == (42, b"")  # `yes` complains if SIGPIPE is ignored


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--", "no-such-program"], 127, "cannot run `no-such-program`"),
        (["model.onnx"], 2, "after `--`"),
        (["--device", "npu", "--", "touch", "ran"], 1, "nothing is eligible"),
    ],
)
def test_exec_says_why_it_ran_nothing(arguments, status, words):
    result = cli("exec", *arguments)
    assert (result.returncode, words in result.stderr, Path("ran").exists()) == (status, True, False)


def test_exec_decides_as_the_program_will_see_the_machine():
    policy("options: [{id: a, env: {ORTPOLICY_HOST_NAME: inside}, hints: {seen: '${host.name}'}}]")
    plan = json.loads(cli("exec", *SITE, "--", *SHOW_PLAN).stdout)
    assert plan["hints"] == {"seen": "inside"}


def test_exec_hands_a_program_the_real_plugin_and_points_python_to_run(openvino):
    result = cli("exec", onnx_file(), "--ep", "openvino", "--", sys.executable, RUN_PLAN)
    assert "OpenVINOExecutionProvider took 1" in result.stdout
    assert "use `ortpolicy run`" in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has files in no folder")
def test_exec_needs_no_writable_folder(monkeypatch):
    policy("options: [{id: a, env: {A: b}}]")
    monkeypatch.setenv("ORTPOLICY_CACHE", str(write("file", "") / "cache"))
    nowhere = "import tempfile; tempfile.tempdir = 'file/tmp'; from ortpolicy.cli import main; main()"
    # A child that inherits no descriptor reads it, and then the program itself does.
    program = """import os, subprocess
subprocess.run(["cat", path := os.environ["ORTPOLICY_PLAN"]])
print(open(path).read())"""
    command = [sys.executable, "-c", nowhere, "exec", *SITE, "--", sys.executable, "-c", program]
    text = subprocess.check_output(command, text=True).strip()
    first, second = text[: len(text) // 2], text[len(text) // 2 :]
    assert json.loads(first)["env"] == json.loads(second)["env"] == {"A": "b"}
