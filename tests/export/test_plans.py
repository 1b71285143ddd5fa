"""`export`: the formats `json` and `env`, and what holds for every format."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import standin
from support import ROOT, cli, onnx_file, policy, schema_errors, with_plugins

pytestmark = pytest.mark.each_ort

RUN_PLAN = ROOT / "examples/plain-json/run_plan.py"
NASTY = "a b'c\"d`touch pwned`$$(touch pwned)\n;é"
ENV = "options: " + json.dumps([{"id": "a", "env": {"ODD": NASTY, "NAME": "${model.name}"}}])
SITE = "--policy", "site.yaml"


def two_cards(stand_in, **details):
    return stand_in(
        devices=[standin.gpu(metadata={"pci_bus_id": f"0000:4{n}:00.0"}) for n in "12"], **details
    )


@pytest.mark.unix
def test_env_is_safely_quoted_and_says_what_it_leaves_out():
    policy(ENV)
    result = cli("export", onnx_file(), *SITE, "--format", "env")
    echoed = subprocess.check_output(["sh", "-c", result.stdout + "printenv ODD"], text=True)
    assert (echoed, Path("pwned").exists()) == (NASTY.replace("$$", "$") + "\n", False)
    assert "variables cannot select" in result.stderr


def test_json_is_enough_to_build_the_session_without_ortpolicy(stand_in):
    ep = two_cards(stand_in)
    rules = "options: [{id: a, provider_options: {k: v}, config: {a.b: c}, session: {logid: x}}]"
    policy(with_plugins(ep) + rules, default=True)
    assert cli("export", onnx_file(), *SITE, "--worker", 1, "--workers", 2, "-o", "plan.json").stdout == ""
    assert schema_errors("plan", json.loads(Path("plan.json").read_bytes())) == []
    barred = "import sys; sys.modules['ortpolicy'] = None; exec(open(sys.argv.pop(1)).read())"
    output = subprocess.check_output([sys.executable, "-c", barred, RUN_PLAN, "plan.json"], text=True)
    assert output.endswith(f"{ep.name} took 1 nodes\n")
    (session,) = ep.sessions()
    assert (session.devices[0].index, session.options, session.config["a.b"]) == (1, {"k": "v"}, "c")


def test_json_is_the_default_format_and_its_flag_never_overrides_another():
    path = onnx_file()
    plans = [json.loads(cli("export", path, *flags).stdout) for flags in ([], ["--json"], ["--format=JSON"])]
    assert plans[0] == plans[1] == plans[2]
    result = cli("export", path, "--format", "env", "--json")
    assert (result.returncode, result.stdout) == (2, "")
    assert "--json and --format env ask for different formats" in result.stderr
