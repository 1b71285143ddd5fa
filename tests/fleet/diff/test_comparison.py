"""`ortpolicy diff`: what it reports, and its exit status."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from fleet_support import (
    BOOST,
    FOLDERS,
    NO_GPU,
    RADEON,
    RTX,
    diff,
    host,
    run,
)
from support import (
    cli,
    gpu,
    model_data,
    variant,
    write,
)


def test_changes_are_grouped_with_the_worst_first():
    for number in range(6):
        host(f"amd-{number}", RADEON)
    host("rtx", RTX)
    host("plain")
    write("models/m.json", model_data())
    write("models/big.json", model_data(name="big"))
    new = """\
devices:
  - {id: hang, when: {device.arch: gfx1150, model.name: m}, deny: hangs}
  - {id: slow, when: {device.type: cpu, model.name: big}, deny: too slow}
  - {id: trt, when: {ep.name: tensorrt}, prefer: faster}"""
    result = run("", new)
    assert result.exit_code == 1
    assert result.stdout.splitlines() == [
        "old.yaml to new.yaml",
        "",
        "Nothing is eligible any more: 1 pair",
        "  1 host, model big: CPU to nothing, denied by rule slow",
        "      new.yaml:5: too slow",
        "      hosts: plain",
        "",
        "Drops to the CPU: 6 pairs",
        "  6 hosts with gfx1150 GPU, model m: AMDGPU to CPU, denied by rule hang",
        "      new.yaml:4: hangs",
        "      hosts: amd-0, amd-1, amd-2, amd-3 and 2 more",
        "",
        "Moves: 2 pairs",
        "  1 host with sm_89 GPU, 2 models: CUDA to Tensorrt, by rule trt",
        "      new.yaml:6: faster",
        "      models: big, m",
        "      hosts: rtx",
        "",
        "9 of 16 host-model pairs change, on 8 of 8 hosts.",
    ]
    data = diff("", new)
    assert (data["changed"], data["changes"][1]["hosts"]) == (9, [f"amd-{number}" for number in range(6)])


def test_an_edit_that_moves_nothing_exits_0():
    host("plain")
    result = run("", NO_GPU)
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (
        0,
        "No plan changes, for 1 host and 1 model.",
    )


def test_a_move_between_like_devices_is_a_change():
    host("server", gpu(0, arch="sm_80"), gpu(1, arch="sm_80"))
    result = run("", "devices: [{id: r, when: {device.id: 'gpu:0'}, avoid: hot}]")
    assert "CUDA to CUDA on another device, by rule r" in result.stdout


def test_a_report_that_cannot_be_written_is_an_error():
    host("plain")
    result = run("", "", "--html", "hosts")
    assert (result.exit_code, "cannot write `hosts`" in result.stderr) == (2, True)


def test_it_needs_no_onnxruntime():
    host("rtx", RTX)
    run("", NO_GPU)
    program = "import sys; sys.modules['onnxruntime'] = None; from ortpolicy.cli import main; main()"
    command = [sys.executable, "-c", program, "diff", "old.yaml", "new.yaml", *FOLDERS, "--html", "d.html"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr, "CUDA to CPU" in result.stdout) == (1, "", True)


@pytest.mark.unix
def test_a_policy_may_come_through_a_pipe_each_time():
    host("rtx", RTX)
    write("models/m.json", model_data())
    for rules, status in (("", 0), (NO_GPU, 1)):
        text = f"version: 1\ninclude: [builtin:default]\n{rules}"
        result = cli("diff", "/dev/stdin", "builtin:default", *FOLDERS, input=text)
        assert (result.returncode, result.stderr) == (status, "")


def test_a_terminal_gets_a_progress_bar():
    termios = pytest.importorskip("termios")
    host("rtx", RTX)
    run("", "")
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    command = [sys.executable, "-m", "ortpolicy", "diff", "old.yaml", "new.yaml", *FOLDERS]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    os.write(theirs, b"end")
    drawn = os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert b"0/1" in drawn


def test_hardware_is_named_as_operators_do_and_slices_stay_apart():
    for name, product, mib in (
        ("t4", "Tesla T4", 15360),
        ("1g", "A100", 4864),
        ("3g", "A100", 19968),
        ("3h", "A100", 20096),
    ):
        host(name, gpu(name=product, arch="sm_75", memory=mib * 2**20))
    said = [
        line.strip().partition(",")[0] for line in run("", NO_GPU).stdout.splitlines() if " with " in line
    ]
    assert sorted(said) == [
        "1 host with A100 5 GiB GPU",
        "1 host with Tesla T4 15 GiB GPU",
        "2 hosts with A100 20 GiB GPU",
    ]


def test_a_move_within_one_ep_shows_the_device_type_and_the_variant():
    host("laptop", gpu(0, ["OpenVINO"], name="Intel(R) Arc(TM) 140V"), BOOST)
    write("models/m.json", model_data(variant("fp16", device_type="gpu"), variant("int8")))
    moved = "OpenVINO on Intel Arc 140V GPU (variant fp16) to OpenVINO on AI Boost NPU (variant int8)"
    assert moved in run("", NO_GPU).stdout


PLUGIN = "catalog: {{OpenVINOExecutionProvider: {{plugin: {{path: {}}}}}}}"


def test_a_catalog_change_is_reported_though_no_plan_changes():
    host("plain")
    result = run(PLUGIN.format("/opt/a.so"), PLUGIN.format("/tmp/b.so"), "--markdown", "d.md")
    assert result.exit_code == 1
    assert result.stdout.splitlines()[3:] == [
        "  OpenVINO plugin.path: was /opt/a.so, now /tmp/b.so",
        "",
        "No plan changes, for 1 host and 1 model. The catalog has 1 change.",
    ]
    assert "- `OpenVINO` `plugin.path`: was `/opt/a.so`, now `/tmp/b.so`" in Path("d.md").read_text()


def test_an_ep_that_comes_shows_its_library_and_one_that_goes_is_one_line():
    host("plain")
    own = "catalog: {MyExecutionProvider: {plugin: {path: /opt/my.so}}}"
    assert "  My is added\n  My plugin.path: was not set, now /opt/my.so\n" in run("", own).stdout
    assert diff(own, "")["catalog"] == [
        {"ep": "MyExecutionProvider", "key": None, "old": "MyExecutionProvider", "new": None}
    ]


@pytest.mark.parametrize(
    ("new", "flags", "status"),
    [
        (NO_GPU, ["to_nothing,to_cpu"], 1),
        (NO_GPU, ["moved", "To-CPU"], 1),
        (NO_GPU, ["to_nothing, options,catalog"], 0),
        (NO_GPU, ["none"], 0),
        (NO_GPU, ["to_gpu"], 2),
        (NO_GPU, [""], 2),
        (PLUGIN.format("a.so"), ["catalog"], 1),
        (PLUGIN.format("a.so"), ["to_cpu"], 0),
    ],
)
def test_fail_on_chooses_what_exits_1(new, flags, status):
    host("rtx", RTX)
    assert run("", new, *(f"--fail-on={flag}" for flag in flags)).exit_code == status
