"""The command from its flags to its tables, on made-up machines, with scripted measurements."""

from pathlib import Path

import numpy as np
import pytest

import ortpolicy
from ortpolicy.engine.plan import candidate_id
from ortpolicy.tuning.measuring import run_reference
from support import CPU, gpu, machine, npu, onnx_file, write
from tuning_support import (
    QUICK,
    RTX,
    TABLES,
    XEON,
    as_result,
    invoke,
    measured,
    rows,
    site,
    statuses,
    tune,
    variants,
)

RADEON = gpu(eps=["AMDGPU"], vendor="amd", arch="gfx1100")


@pytest.fixture
def bench(monkeypatch):
    """Sets the machine, and each candidate's result by its backend, device, variant or EP."""

    def set_up(*devices, rules="", host=None, **results):
        class Scripted:
            estimate = 0.0

            def __init__(self, first, workload, job):
                self.job, self.reference = job, run_reference(first.plan, workload.inputs)

            def measure(self, configurations):
                return {each: as_result(self.script(each)) for each in configurations}

            def script(self, each):
                names = (
                    each.id.backend,
                    each.id.device.replace(":", "_").replace("cpu", ""),
                    each.id.variant,
                    each.candidate.target.ep,
                )
                return next(results[name] for name in names if name in results)

        site(rules=rules)
        inventory = machine(*devices, cache_root=str(Path("cache").absolute()), **host or {})
        monkeypatch.setattr("ortpolicy.tuning.model.Bench", Scripted)
        monkeypatch.setattr("ortpolicy.api.inventories.discover", lambda *_, **__: inventory)
        return inventory

    return set_up


def planned(inventory, model="model.onnx", behind=("site.yaml",), **request):
    loaded = ortpolicy.load_policy("tuned/rules.yaml", *behind)
    return loaded.decide(inventory, ortpolicy.load_model(model), **request).plan


def named(plan):
    return vars(candidate_id(plan))


def test_a_rerun_under_its_own_table_lifts_a_deny_and_keeps_other_rows(bench):
    write("tuned/devices.csv", "device.type;avoid;note\r\nnpu;too hot;ask ops\r\n".encode("utf-8-sig"))
    bench(CPU, gpu(), cuda="crashed", cpu=1)
    assert statuses(tune()) == ["crashed", "ok"]

    bench(CPU, gpu(), cuda=30, cpu=1, rules=TABLES)
    report = tune()

    change = report["tables"][1]
    assert (
        ["deny" in row for row in change["removed"]] == ["prefer" in row for row in change["added"]] == [True]
    )
    assert (report["outcome"], report["rule"], report["after"]["device"]) == ("changed", None, "cpu")
    saved = Path("tuned/devices.csv").read_bytes().decode()
    assert saved.startswith("\ufeffdevice.type;")
    assert saved.split("\r\n")[1].replace("*;", "").rstrip(";") == "npu;too hot;ask ops"


def test_a_row_names_its_model_but_follows_the_content_and_the_rivals_that_it_raced(bench):
    here = bench(CPU, gpu(**RTX), cuda=30, cpu=1)
    tune()
    assert [row["note"].split()[-1] for row in rows()] == ["model"]
    Path("model.onnx").rename("renamed.onnx")
    onnx_file("model.onnx", ["Abs"])
    assert (planned(here, "renamed.onnx").device, planned(here).device) == ("cpu", "gpu:0")
    assert planned(machine(CPU, gpu(product_id=7)), "renamed.onnx").device == "gpu:0"


@pytest.mark.parametrize("behind", [(), ("builtin:default",), ("builtin:guarded",)])
@pytest.mark.parametrize(("given", "tolerance"), [((), 0.001), (("--tolerance", 0.02), 0.02)])
def test_a_row_that_changes_the_ep_is_guarded_by_the_tolerance_that_judged_it(
    bench, behind, given, tolerance
):
    here = bench(XEON, cpu=10, openvino=5)
    tune(*given)
    # The guard holds for another share of the CPUs too, and for a program that asks for that EP itself.
    for request in ({}, {"workers": 4}, {"caller": {"providers": ["OpenVINOExecutionProvider"]}}):
        plan = planned(here, behind=behind, **request)
        assert (plan.ep, plan.guard.tolerance) == ("OpenVINOExecutionProvider", tolerance)
    assert plan.config  # which the default rules set
    assert (plan.probe is not None) is (behind == ("builtin:guarded",))


def test_the_ep_that_a_deny_leaves_first_is_guarded_too(bench):
    here = bench(CPU, gpu(), npu(), cuda="crashed", openvino=10, cpu=10)
    tune("--tolerance", 0.2)
    assert [row["prefer"] for row in rows()] == [""]
    assert (planned(here).device, planned(here).guard.tolerance) == ("npu:0", 0.2)


def test_the_policys_own_guard_gives_the_tolerance_and_keeps_its_count(bench):
    here = bench(XEON, cpu=10, openvino=5, rules="options: [{id: g, guard: {compare: 9, tolerance: 0.2}}]")
    assert {each["tolerance"] for each in tune()["candidates"]} == {0.2}
    assert vars(planned(here, behind=()).guard) == {"compare": 9, "tolerance": 0.2}


def test_the_default_rules_are_not_put_before_a_policy_that_does_without_them(bench):
    bench(CPU, gpu(), cuda=30, cpu=1)
    write("site.yaml", "version: 1\n")
    tune()
    assert "builtin:default" not in Path("tuned/rules.yaml").read_text()


@pytest.mark.parametrize(("system", "best", "count"), [("windows", "directx", 6), ("linux", "hip", 4)])
def test_the_fastest_backend_that_the_system_has_gets_a_row(bench, system, best, count):
    here = bench(CPU, RADEON, host={"os": system}, optimize="crashed", directx=1, hip=10, amdgpu=80)
    report = tune("--ep", "amdgpu")
    assert len({each["backend"] for each in report["candidates"]}) == count
    assert (report["before"]["backend"], report["winner"]["backend"]) == ("auto", best)
    assert named(planned(here)) == report["winner"]
    assert [(row["device.arch:prefix"], row["backend"]) for row in rows("backends")] == [("gfx1100", best)]
    assert [row["backend"] for row in rows() if row["deny"]] == ["optimize"]


def test_a_backend_that_an_earlier_row_overrules_is_reported(bench):
    write("tuned/backends.csv", "ep.name,backend\namdgpu,migraphx\n")
    bench(CPU, RADEON, hip=1, amdgpu=80)
    report = tune("--ep", "amdgpu", status=1)
    assert (report["outcome"], report["after"]["backend"]) == ("overruled", "migraphx")
    assert "an earlier `backends` rule or row" in report["summary"]


def test_one_faulty_card_of_a_pair_is_denied_alone(bench):
    here = bench(CPU, gpu(0, **RTX), gpu(1, **RTX), gpu_0="crashed", gpu_1=1)
    tune("--device", "gpu")
    assert [row["device.id"] for row in rows()] == ["gpu:0"]
    assert planned(here).device == "gpu:1"


@pytest.mark.parametrize(
    ("ms", "outcome", "preferred"), [(99, "within_noise", []), (300, "confirmed", ["gpu"])]
)
def test_the_policys_choice_stays_unless_it_is_beaten_and_gets_a_row_if_it_leads(
    bench, ms, outcome, preferred
):
    bench(CPU, gpu(), npu(), cuda=100, openvino=ms, cpu=500)
    report = tune()
    assert (report["outcome"], report["winner"]) == (outcome, report["before"])
    assert [row["device.type"] for row in rows()] == preferred


def test_a_lead_that_there_was_no_time_to_prove_writes_no_row_and_blames_the_budget(bench):
    bench(CPU, gpu(), cuda=measured(100, seconds=999), cpu=measured(50, seconds=999))
    assert tune()["summary"].endswith("the lead of CPU (50.0%) was not proved in the time; raise `--budget`")
    assert rows() == []


def test_an_earlier_rule_that_outranks_the_row_is_named(bench):
    write("tuned/devices.csv", "device.type,prefer\n")
    rules = "devices: [{id: gpus, order: {device.type: [gpu]}}, {id: tuned, table: tuned/devices.csv}]"
    bench(CPU, gpu(), cuda=30, cpu=1, rules=rules)
    report = tune(status=1)
    assert (report["outcome"], "behind on `gpus`" in report["summary"]) == ("overruled", True)


def test_a_row_that_outranks_what_was_pinned_out_is_warned_of(bench):
    bench(CPU, gpu(), npu(), openvino=30, cpu=1)
    report = tune("--device", "npu", "--device", "cpu", "--dry-run")
    assert any("which was not measured" in warning for warning in report["warnings"])
    assert not Path("tuned").exists()


def test_a_lower_precision_wins_under_a_tolerance_and_the_summary_says_by_how_much(bench):
    variants(fp32="fp32", int8="int8")
    here = bench(XEON, int8=measured(5, 0.25), fp32=10)
    assert tune("--ep", "cpu", model="m.json")["winner"]["variant"] == "fp32"
    report = tune("--ep", "cpu", "--tolerance", 0.3, model="m.json")
    assert named(planned(here, "m.json")) == report["winner"]
    assert report["summary"] == (
        "CPU, variant int8 wins: median 5 ms in 3 rounds, 2 times as fast as CPU, variant fp32 (10 ms); "
        "error 0.25"
    )


def test_rows_for_two_contexts_stand_side_by_side(bench):
    here = bench(CPU, gpu(), cuda=30, cpu=1, rules="context: {workload: {values: [batch, live, other]}}")
    tune("--key", "context.workload", "--set", "workload=batch")
    tune("--key", "context.workload", "--set", "workload=live")
    assert [row["context.workload"] for row in rows()] == ["batch", "live"]
    assert planned(here, context={"workload": "other"}).device == "gpu:0"


def test_no_row_comes_of_a_shape_that_nobody_asked_for(bench):
    from onnx import load, save

    proto = load(onnx_file())
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    save(proto, "model.onnx")
    bench(CPU, gpu(), cuda=measured(1, verdict="wrong"), cpu=10)

    guessed = tune()
    assert (guessed["outcome"], statuses(guessed), rows()) == ("shapes_guessed", ["ok", "unjudged"], [])
    assert "--shape x=1" in guessed["summary"]
    asked = tune("--shape", "x=4", "--value", "x=0.5")
    assert (asked["inputs"]["shapes"], statuses(asked), len(rows())) == ({"x": [4]}, ["ok", "wrong"], 1)


def test_a_manifests_samples_are_used_and_their_outputs_checked(bench):
    np.savez("sample.npz", x=np.ones(4, "float32"), y=np.full(4, 2, "float32"))
    listed = [{"name": "only", "files": [{"path": str(onnx_file())}]}]
    write("m.json", {"version": 1, "name": "m", "variants": listed, "samples": ["sample.npz"]})
    bench(CPU, cpu=1)
    report = tune(model="m.json")
    assert Path(report["inputs"]["file"]).name == "sample.npz"
    assert any("samples hold: `y` is off by 0.5" in warning for warning in report["warnings"])


def test_the_text_has_bars_reasons_and_what_to_pass(bench):
    bench(CPU, gpu(), npu(), cuda=30, openvino=measured(1, verdict="wrong"), cpu=1)
    done = invoke("model.onnx", *QUICK)
    for text in (
        "inputs made up: x [4]",
        "#" * 20,
        "wrong, denied",
        "2 rows added",
        "`--policy tuned/rules.yaml`",
    ):
        assert text in done.stdout.replace("\\", "/").replace("'", "")
    assert "the inputs were made up" in done.stderr


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["--dim", "batch"], "as in `batch=16`"),
        (["--dim", "batch=2", "--inputs", "in.npz"], "--dim is for made-up inputs"),
        (["--shape", "x=2*8"], "as in `x=1x3x48x320`"),
        (["--tolerance", "nan"], "not a finite number"),
        (["--budget", "0"], "--budget"),
        (["--check", " "], "the command is empty"),
        (["--key", "host.labels.rack"], "has no value here"),
        (["--out", "model.onnx"], "cannot write to `model.onnx`"),
        (["--", "python"], "give one MODEL, or a program"),
    ],
)
def test_bad_flags_are_refused(bench, given, expected):
    bench(CPU, cpu=1)
    done = invoke("model.onnx", *given)
    assert (done.exit_code, expected in done.stderr) == (2, True), done.stderr
    assert not list(Path().glob("tuned/*.csv"))
