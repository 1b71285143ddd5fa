"""`devices --check`, on real EPs and on a stand-in that goes wrong in every way."""

import json
import sys

import pytest

import ortpolicy
from ortpolicy.api.device_check import check_devices
from standin import gpu
from support import cli, policy, schema_errors, with_plugins, write

SYSTEM, PRESENT = ("windows", "python3.dll") if sys.platform == "win32" else ("linux", "libm.so.6")


def test_the_real_eps_pass(openvino):
    done = cli("devices", "--check", "--json")
    checked = json.loads(done.stdout)
    on_cpu = {each["ep"]: each for each in checked["results"] if each["device"] == "cpu"}
    assert [each["outcome"] for each in on_cpu.values()] == ["passed", "passed"]
    assert list(on_cpu["OpenVINOExecutionProvider"]["nodes"]) == ["OpenVINOExecutionProvider"]
    assert schema_errors("device-check", checked) == []
    assert (done.returncode, checked["ok"]) == (0, True)
    assert ortpolicy.load_inventory(write("saved.json", checked["inventory"])).ep_devices


def test_each_device_is_tried_alone_and_a_fault_exits_1(stand_in):
    faults = [None, "wrong", "fail_create", "no_nodes", "crash_run", "crash_run"]
    ep = stand_in(devices=[gpu(device_id=id, fault=fault) for id, fault in enumerate(faults, 1)])
    policy(with_plugins(ep) + "devices: [{id: known-bad, when: {device.product_id: 6}, deny: it crashes}]")
    done = cli("devices", "--check", "--policy", "site.yaml")
    rows = [line.split(None, 3) for line in done.stdout.partition("\ncheck\n")[2].splitlines()]
    assert [row[2] for row in rows] == ["passed", "passed", "wrong", "failed", "failed", "crashed", "skipped"]
    assert "told to fail at creation" in rows[3][3]
    assert rows[6][3] == "denied by `known-bad`: it crashes"
    assert done.returncode == 1


@pytest.mark.parametrize(
    ("library", "outcome", "status"), [("libgone.so", "unavailable", 0), (PRESENT, "failed", 1)]
)
def test_an_ep_without_the_library_that_is_installed_apart_is_no_fault(stand_in, library, outcome, status):
    ep = stand_in(fault="fail_create")
    policy(
        with_plugins(ep).replace(f'"{ep.name}": {{', f'"{ep.name}": {{"needs": {{"{SYSTEM}": "{library}"}}, ')
    )
    done = cli("devices", "--check", "--json", "--policy", "site.yaml")
    assert (json.loads(done.stdout)["results"][-1]["outcome"], done.returncode) == (outcome, status)


def test_the_context_bears_on_what_is_checked():
    rules = "context: {ring: {}}\ndevices: [{id: closed, when: {context.ring: canary}, deny: not yet}]"
    policy(with_plugins() + rules)
    done = cli("devices", "--check", "--json", "--policy", "site.yaml", "--set", "ring=canary")
    assert {each["outcome"] for each in json.loads(done.stdout)["results"]} == {"skipped"}


def test_discovery_refuses_a_context_that_the_policy_does_not_declare():
    with pytest.raises(ortpolicy.InputError, match="did you mean `goal`"):
        ortpolicy.discover(context={"gaol": "efficiency"})


@pytest.mark.each_ort
@pytest.mark.slow
@pytest.mark.isolated
def test_a_hang_ends(stand_in):
    rules = policy(with_plugins(stand_in(fault="hang_create")))
    assert check_devices(rules, ortpolicy.discover(rules), timeout=2).results[-1].outcome == "hung"


def test_a_plugin_that_does_not_load_fails_the_check_though_all_that_runs_is_right():
    write("broken.so", "not a library")
    policy(with_plugins().replace("{", '{"AcmeExecutionProvider": {"plugin": {"path": "broken.so"}}, ', 1))
    done = cli("devices", "--check", "--policy", "site.yaml")
    assert (done.returncode, done.stderr.count("warning: the Acme plugin: cannot load")) == (1, 1)
    assert " passed " in done.stdout
