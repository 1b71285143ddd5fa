"""`tune` on real ONNX Runtime: the stand-in's faults, an umbrella EP, and MiniLM with OpenVINO."""

from pathlib import Path

import numpy as np
import pytest

from standin import AMD, Fault, gpu, npu
from support import cli, onnx_file, write
from tuning_support import QUICK, SETTLED, TABLES, applied, rows, site, slow, statuses, tune

pytestmark = pytest.mark.slow


def test_each_fault_becomes_a_deny_row_and_a_refusal_to_start_does_not(stand_in):
    faults = ["crash_create", "crash_run", "hang_run", "fail_run", "wrong", "fail_create", "no_nodes"]
    site(stand_in(devices=[gpu(AMD, 0x100 + number, fault=fault) for number, fault in enumerate(faults)]))

    report = tune("--timeout", 15)

    assert statuses(report) == ["broken", "crashed", "crashed", "failed", "failed", "hung", "ok", "wrong"]
    denied = {row["device.product_id"]: row["deny"].split()[0] for row in rows()}
    assert denied == {
        "0x0100": "crashed",
        "0x0101": "crashed",
        "0x0102": "hung:",
        "0x0103": "failed",
        "0x0104": "wrong:",
    }
    assert {row["ep.version"] for row in rows()} == {"v1.0.0"}
    assert report["winner"]["ep"] == "CPUExecutionProvider"
    assert applied(report) == report["winner"] == report["after"]


def test_a_rerun_under_its_own_table_lifts_a_deny_and_keeps_other_rows(stand_in):
    mine = "device.type;avoid;note\r\nnpu;too hot;ask ops\r\n"
    write("tuned/devices.csv", mine.encode("utf-8-sig"))
    site(stand_in(devices=[gpu(fault="crash_run")]))
    assert statuses(tune()) == ["crashed", "ok"]

    site(stand_in(devices=[gpu(fault=slow(30))], file_name="mended.so"), rules=TABLES)
    report = tune()

    change = report["tables"][1]
    assert statuses(report) == ["ok", "ok"]
    assert ["deny" in row for row in change["removed"]] == [True]
    assert ["prefer" in row for row in change["added"]] == [True]
    assert (report["outcome"], report["rule"]) == ("changed", None)
    assert applied(report)["ep"] == "CPUExecutionProvider"
    saved = Path("tuned/devices.csv").read_bytes().decode()
    assert saved.startswith("\ufeffdevice.type;")
    assert saved.split("\r\n")[1].replace("*;", "").rstrip(";") == "npu;too hot;ask ops"


def test_a_deny_ends_with_the_release_that_earned_it(stand_in):
    site(stand_in(devices=[gpu(fault="crash_run")]))
    report = tune()
    site(stand_in(version="1.0.1", file_name="newer.so"))
    assert applied(report)["ep"] == "StandInExecutionProvider"


def test_a_row_follows_the_content_of_a_model_and_not_its_name(stand_in):
    site(stand_in(devices=[gpu(fault=slow(30))]))
    report = tune()
    Path("model.onnx").rename("renamed.onnx")
    onnx_file("model.onnx", ["Abs"])
    assert applied(report, model="renamed.onnx")["ep"] == "CPUExecutionProvider"
    assert applied(report)["ep"] == "StandInExecutionProvider"


def test_a_row_for_the_cpu_does_not_hold_beside_a_gpu_that_it_never_raced(stand_in):
    site(stand_in(devices=[gpu(AMD, 0x100, fault=slow(30))]))
    report = tune()
    assert applied(report)["ep"] == "CPUExecutionProvider"
    site(stand_in(devices=[gpu(AMD, 0x200)], file_name="another.so"))
    assert applied(report)["ep"] == "StandInExecutionProvider"


def test_the_fastest_backend_of_an_umbrella_ep_gets_a_row_that_exports(stand_in):
    faults = [Fault("crash_run", when=("profile", "5")), slow(1, ("profile", "4")), slow(80)]
    site(stand_in(name="AMDGPUExecutionProvider", devices=[gpu(fault=faults)]))

    report = tune("--ep", "amdgpu")

    assert len({result["backend"] for result in report["candidates"]}) == 6
    assert (report["before"]["backend"], report["winner"]["backend"]) == ("auto", "directx")
    assert applied(report) == report["winner"]
    assert [(row["device.arch:prefix"], row["backend"]) for row in rows("backends")] == [
        ("gfx1100", "directx")
    ]
    assert [row["backend"] for row in rows() if row["deny"]] == ["hip"]
    assert "Profile::DirectX" in cli("table", "export", "tuned/backends.csv").stdout


def test_a_backend_that_an_earlier_rule_overrules_is_reported(stand_in):
    write("tuned/backends.csv", "ep.name,backend\namdgpu,migraphx\n")
    ep = stand_in(name="AMDGPUExecutionProvider", devices=[gpu(fault=[slow(1, ("profile", "4")), slow(80)])])
    site(ep, rules="devices: [{id: few, when: {backend: [auto, eager, optimize, hip]}, deny: untried}]")
    report = tune("--ep", "amdgpu", status=1)
    assert (report["outcome"], report["after"]["backend"]) == ("overruled", "migraphx")
    assert "an earlier `backends` rule or row" in report["summary"]


def test_one_faulty_card_of_a_pair_is_denied_alone(stand_in):
    cards = [
        gpu(metadata={"pci_bus_id": f"0000:0{bus}:00.0"}, fault=fault)
        for bus, fault in [(1, "crash_run"), (2, None)]
    ]
    site(stand_in(devices=cards))
    report = tune("--device", "gpu")
    assert [row["device.id"] for row in rows()] == ["gpu:0000:01:00.0"]
    assert applied(report)["device"] == "gpu:0000:02:00.0"


def test_a_lead_of_one_percent_writes_no_row(stand_in):
    site(stand_in(devices=[gpu(fault=slow(300)), npu(fault=slow(298))]))
    report = tune("--ep", "standin")
    assert report["outcome"] in ("within_noise", "confirmed")
    assert report["winner"] == report["before"]
    assert rows() == []


def test_an_accelerator_that_is_already_the_fastest_is_said_to_be(stand_in):
    site(stand_in(devices=[gpu(), npu(fault=slow(30))]))
    report = tune("--ep", "standin")
    assert report["outcome"] == "confirmed"
    assert [row["device.type"] for row in rows() if row["prefer"]] == ["gpu"]


def test_an_earlier_rule_that_outranks_the_row_is_named(stand_in):
    write("tuned/devices.csv", "device.type,prefer\n")
    rules = "devices: [{id: gpus, order: {device.type: [gpu]}}, {id: tuned, table: tuned/devices.csv}]"
    site(stand_in(devices=[gpu(fault=slow(30))]), rules=rules)
    report = tune(status=1)
    assert report["outcome"] == "overruled"
    assert "behind on `gpus`" in report["summary"]


def test_a_row_that_outranks_what_was_pinned_out_is_warned_of(stand_in):
    site(stand_in(devices=[gpu(), npu(fault=slow(30))]))
    report = tune("--device", "npu", "--device", "cpu", "--dry-run")
    assert any("which was not measured" in warning for warning in report["warnings"])
    assert not Path("tuned").exists()


def test_a_lower_precision_wins_only_under_a_given_tolerance(stand_in):
    onnx_file("half.onnx", ["Abs"])  # the same answers, for inputs that are positive
    variants = [
        {"name": "fp32", "files": [{"path": "model.onnx"}]},
        {"name": "int8", "precision": "int8", "ep": "cpu", "files": [{"path": "half.onnx"}]},
    ]
    write("m.json", {"version": 1, "name": "m", "variants": variants})
    deny = "devices: [{id: no-fp32, when: {ep.name: cpu, model.variant: fp32}, deny: too slow}]"
    site(stand_in(devices=[gpu(fault=slow(30))]), rules=deny)

    strict = tune(model="m.json")
    assert (statuses(strict), strict["winner"]["variant"], rows()) == (["ok", "unjudged"], "fp32", [])

    report = tune("--tolerance", 0.001, model="m.json")
    assert report["winner"]["variant"] == "int8"
    assert applied(report, model="m.json") == report["winner"]


def test_rows_for_two_contexts_stand_side_by_side(stand_in):
    ep = stand_in(devices=[gpu(fault=slow(30))])
    site(ep, rules="context: {workload: {values: [batch, live, other]}}")
    tune("--key", "context.workload", "--set", "workload=batch")
    report = tune("--key", "context.workload", "--set", "workload=live")
    assert [row["context.workload"] for row in rows()] == ["batch", "live"]
    assert applied(report, "--set", "workload=other")["ep"] == ep.name


def test_each_candidate_runs_under_its_own_options_and_in_turns(stand_in):
    ep = stand_in(devices=[gpu(fault=slow(100)), npu(fault=slow(100))])
    site(ep, rules="options: [{id: o, when: {device.type: npu}, provider_options: {mode: fast}}]")
    tune("--ep", "standin")
    sessions = ep.sessions()
    assert [session.devices[0].type for session in sessions] == ["gpu", "npu", "npu", "gpu", "gpu", "npu"]
    assert [session.options.get("mode") for session in sessions[:2]] == [None, "fast"]
    assert len({session.pid for session in sessions}) == 6


def test_sub_models_are_run_together_and_other_roles_are_skipped(stand_in):
    onnx_file("b.onnx", ["Neg"])
    files = [{"role": "encode", "path": "model.onnx"}, {"role": "decode", "path": "b.onnx"}]
    variants = [{"name": "split", "files": files}, {"name": "whole", "files": [{"path": "b.onnx"}]}]
    write("m.json", {"version": 1, "name": "m", "variants": variants})
    np.savez("in.npz", **{"x": np.ones(4, "float32"), "decode/x": np.arange(4, dtype="float32")})
    site(stand_in(devices=[gpu(fault=slow(30))]))

    report = tune("--inputs", "in.npz", model="m.json")

    assert statuses(report) == ["ok", "ok", "skipped", "skipped"]
    assert report["inputs"]["file"] == "in.npz"
    assert report["inputs"]["shapes"] == {"encode/x": [4], "decode/x": [4]}
    assert report["candidates"][0]["figures"]["median_ms"] >= 60
    assert not any("made up" in warning for warning in report["warnings"])


def test_the_text_has_bars_reasons_and_the_rule(stand_in):
    site(stand_in(devices=[gpu(fault=slow(30)), npu(fault="wrong")]))
    done = cli("tune", "model.onnx", "--policy", "site.yaml", *QUICK)
    for text in (
        "inputs made up: x [4]",
        "#" * 20,
        "wrong, denied",
        "2 rows added",
        "table: tuned/devices.csv",
    ):
        assert text in done.stdout
    assert "the inputs were made up" in done.stderr


@pytest.mark.usefixtures("openvino")
def test_apply_takes_what_won_on_minilm(minilm):
    write("site.yaml", SETTLED)

    report = tune("--dim", "batch_size=2", "--dim", "sequence_length=64", "--tolerance", 0.4, model=minilm)

    assert statuses(report) == ["ok"] * 4
    for result in report["candidates"]:
        lowest, highest = (0, 1e-3) if result["variant"] == "default" else (0.01, 0.4)
        assert lowest <= result["figures"]["error"] <= highest
        assert result["figures"]["peak_memory"] > 50 * 2**20
    assert applied(report, model=minilm) == report["winner"]
