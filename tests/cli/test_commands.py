"""What all commands share, and `devices`, `model`, `decide` and `apply`."""

import json
import os
import signal
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

import ortpolicy
from ortpolicy.cli import main
from support import CPU, cli, inventory_data, model_data, onnx_file, policy, write


def commands(group, path=()):
    for name in group.list_commands(click.Context(group)):
        command = group.get_command(None, name)
        yield " ".join([*path, name]), command
        if isinstance(command, click.Group):
            yield from commands(command, (*path, name))


@pytest.mark.parametrize(
    ("name", "command"), list(commands(main)), ids=lambda each: each if isinstance(each, str) else ""
)
def test_each_command_has_an_example_and_help_for_each_flag(name, command):
    assert f"  ortpolicy {name}" in command.help.partition("Example")[2]
    assert [flag.name for flag in command.params if isinstance(flag, click.Option) and not flag.help] == []


@pytest.mark.parametrize("group", [[], ["audit"], ["cache"], ["table"]])
def test_help_lists_each_command_with_its_whole_first_sentence(group):
    shown = " ".join(CliRunner().invoke(main, [*group, "--help"], terminal_width=60).stdout.split())
    listed = [each for name, each in commands(main) if name.split()[:-1] == group]
    for command in listed:
        assert " ".join([command.name, *command.help.partition("\n\n")[0].split()]) in shown
    assert listed
    assert group or "exit. Run a program, and see what it does: run " in shown


def test_the_version():
    assert cli("--version").stdout == f"ortpolicy {ortpolicy.__version__}\n"


def test_the_shell_completes_commands_and_flags():
    def complete(words):
        asked = {
            "_ORTPOLICY_COMPLETE": "bash_complete",
            "COMP_WORDS": f"ortpolicy {words}",
            "COMP_CWORD": str(len(words.split())),
        }
        return cli(env=os.environ | asked).stdout.split()

    assert complete("de") == ["plain,devices", "plain,decide"]
    assert complete("decide --why") == ["plain,--why-not"]


@pytest.mark.unix
@pytest.mark.parametrize(("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_a_terminal_gets_colour_unless_told_otherwise(variables, coloured):
    reader, terminal = os.openpty()
    env = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | variables
    subprocess.run([sys.executable, "-m", "ortpolicy", "model", "absent.onnx"], stderr=terminal, env=env)
    assert (b"\x1b[" in os.read(reader, 1000)) is coloured


def test_a_console_that_lacks_a_letter_still_gets_the_answer():
    result = cli(
        "model", write("m.json", model_data(name="模型")), env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    assert result.stdout.startswith("\\u6a21\\u578b: 1 variant")


def test_the_demo_shows_the_decision_and_runs():
    result = cli("apply", "--demo", "--ep", "cpu")
    assert result.stdout.startswith("demo  ->  CPU\n")
    assert result.stdout.endswith("x = [1.0, 2.0, 3.0, 4.0]  ->  y = [10.5, 0.0]\n")
    assert result.returncode == 0


def test_saved_inputs_give_the_same_decision_as_the_machine():
    write("host.json", cli("devices", "--json").stdout)
    write("saved/model.json", cli("model", onnx_file(), "--json").stdout)
    here = cli("decide", "model.onnx", "--json", "--set", "goal=efficiency").stdout
    assert (
        cli(
            "decide", "saved/model.json", "--inventory", "host.json", "--json", "--set", "goal=efficiency"
        ).stdout
        == here
    )
    assert json.loads(here)["plan"]["device"] == "cpu"


def test_devices_and_model_read_well():
    assert "CPU 1." in cli("devices").stdout
    lines = [
        line.split()
        for line in cli("model", onnx_file(ops=["Relu", "Abs"]), "--arch", "llama").stdout.splitlines()
    ]
    assert ["model.ops", "Abs,", "Relu"] in lines
    assert ["model.arch", "llama"] in lines


def test_results_go_to_stdout_and_warnings_to_stderr():
    host = write("host.json", inventory_data(CPU) | {"problems": ["no driver"]})
    result = cli("decide", write("m.json", model_data()), "--inventory", host, "--explain")
    assert "rules with no bearing" in result.stdout
    assert (result.stderr, "no driver" in result.stdout) == ("warning: no driver\n", False)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["decide", "model.onnx", "--device", "npu"], 1, "nothing is eligible"),
        (["apply", "model.onnx", "--device", "npu"], 1, "nothing is eligible"),
        (["apply", "broken.onnx"], 1, "no plan for broken gave a session"),
        (["apply"], 2, "give a MODEL or --demo"),
        (["decide", "modle.onnx"], 2, "did you mean `model.onnx`?"),
        (["decide", "model.onnx", "--set", "goal"], 2, "takes KEY=VALUE"),
        (["decide", "model.onnx", "--policy", "model.onnx"], 2, "error: "),
        (["decide", "model.onnx", "--inventory", "site.yaml"], 2, "site.yaml:"),
        (["decide", "model.onnx", "--policy", ""], 2, "name is empty"),
        (["apply", "model.onnx", "--audit", ""], 2, "path is empty"),
        (["export", "model.onnx", "--json"], 0, '"kind": "plan"'),
        (["cache", "prune", "--max-size", "20"], 2, "with a unit"),
        (["decide", "model.onnx", "--why-not", "cdua"], 2, "did you mean `cuda`?"),
    ],
)
def test_the_exit_status(arguments, status, words):
    onnx_file(), onnx_file("broken.onnx", ["NoSuchOperator"]), policy(default=True)
    result = cli(*arguments)
    assert result.returncode == status
    assert words in result.stdout + result.stderr
    assert "Traceback" not in result.stderr


def test_a_failed_apply_still_prints_json():
    report = json.loads(cli("apply", onnx_file(ops=["NoSuchOperator"]), "--json", "--ep", "cpu").stdout)
    assert (report["plan"], [each["outcome"] for each in report["attempts"]]) == (None, ["failed"])


def test_a_decision_without_a_session_is_recorded_as_such(monkeypatch):
    monkeypatch.setenv("ORTPOLICY_AUDIT", "audit")
    cli("decide", onnx_file())
    cli("decide", "model.onnx", "--audit", "audit")
    cli("exec", "--", "true")
    assert cli("audit", "show", "audit").stdout.count(" decided ") == 2
    assert cli("audit", "show", "audit", "--degraded", "--json").stdout == ""
    assert cli("audit", "replay", "audit").returncode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_behind_stdout_is_one_line():
    command = f"{sys.executable} -m ortpolicy model {onnx_file()} --json > /dev/full"
    result = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (
        2,
        "error: cannot write the result: no space left on device\n",
    )


@pytest.mark.unix
def test_ctrl_c_during_the_imports_is_quiet():
    write("early/click.py", "import os, signal\nos.kill(os.getpid(), signal.SIGINT)\nwhile True: pass")
    done = cli(
        "devices",
        env=os.environ | {"PYTHONPATH": "early"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert (done.returncode, done.stderr) == (-signal.SIGINT, "")
