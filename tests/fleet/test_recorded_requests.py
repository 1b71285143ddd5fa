"""`diff` and `report` on audit folders, which decide the requests that programs really made."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

import support
from audit_support import LOG, audit, calls, record_run
from fleet_support import host
from ortpolicy import load_policy
from ortpolicy.api.models import load_opened_model
from ortpolicy.audit import writer
from ortpolicy.cli import main
from ortpolicy.models.supply import with_variants
from support import CPU, gpu, schema_errors, write

ON_CPU = {"package": "magika", "providers": ["CPUExecutionProvider"]}
ON_CUDA = {
    "package": "rembg",
    "providers": [{"name": "CUDAExecutionProvider", "options": {"device_id": "1"}}],
}
BASE = "version: 1\ninclude: [builtin:default]\n"
EDITS = {
    "nothing": "",
    "to the GPU": "devices: [{id: gpu, when: {device.type: gpu}, prefer: faster}]",
    "one library": "devices: [{id: gpu, when: {caller.package: magika, device.type: gpu}, prefer: faster}]",
    "a deny": 'devices: [{id: hot, when: {device.id: "gpu:1"}, deny: too hot}]',
    "nothing left": "devices: [{id: all, when: {model.name: u2net}, deny: withdrawn}]",
    "threads": "options: [{id: t, when: {model.name: tagger}, session: {intra_op_num_threads: 1}}]",
    "a context": "devices: [{id: e, when: {context.goal: efficiency, device.type: gpu}, deny: hungry}]",
}


def command(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def printed(*arguments):
    data = json.loads(command(*arguments, "--json").stdout)
    assert schema_errors(data["kind"], data) == []
    return data


@pytest.fixture(autouse=True)
def logs():
    """Three hosts, each with requests of its own."""
    policy = load_policy(write("old.yaml", BASE))
    tagger, u2net, chat = (support.model(name=name) for name in ("tagger", "u2net", "chat"))
    cards = [gpu(number, [{"ep": "CUDA", "options": {"device_id": str(number)}}]) for number in range(2)]
    for name, devices in (("big", cards), ("twin", cards), ("small", [])):
        machine = support.machine(CPU, *devices, name=name)
        record_run(policy, machine, tagger, f"logs/{name}", caller=ON_CPU)
        record_run(policy, machine, tagger, f"logs/{name}", caller=ON_CPU)
        if name == "big":
            record_run(policy, machine, u2net, f"logs/{name}", caller=ON_CUDA)
            record_run(policy, machine, chat, f"logs/{name}", context={"goal": "efficiency"})
        if name == "twin":
            for worker in range(2):
                record_run(policy, machine, chat, f"logs/{name}", worker=worker, workers=2)


@pytest.mark.parametrize("edit", EDITS)
def test_diff_agrees_with_replay(edit):
    write("new.yaml", BASE + EDITS[edit])
    replayed = json.loads(audit("replay", *Path("logs").iterdir(), "--policy", "new.yaml", "--json").stdout)
    found = printed("diff", "old.yaml", "new.yaml", "--models", "logs")
    changed = [
        (name, model.split()[0], change["new"] and change["new"]["ep"])
        for change in found["changes"]
        for name in change["hosts"]
        for model in change["models"]
    ]
    expected = [(each["host"], each["model"], each["now"]["ep"]) for each in replayed["differences"]]
    assert sorted(changed) == sorted(expected)
    assert (found["pairs"], found["changed"]) == (replayed["decisions"], len(expected))
    assert bool(changed) == (edit != "nothing")


def test_programs_with_different_wheels_on_one_host_are_each_decided_on_what_they_saw():
    write("new.yaml", BASE + "options: [{id: t, session: {intra_op_num_threads: 1}}]\n" + EDITS["a deny"])
    record_run(
        load_policy("old.yaml"), support.machine(CPU, name="big"), support.model(name="ocr"), "logs/big"
    )
    found = printed("diff", "old.yaml", "new.yaml", "--models", "logs/big", "--html", "page.html")
    moved = [change["models"] for change in found["changes"] if change["impact"] != "options"]
    assert (moved, found["hosts"], found["changed_hosts"], found["pairs"]) == ([["u2net"]], 1, 1, 4)


def test_an_edit_that_moves_only_governed_programs_shows_only_in_their_requests():
    write("new.yaml", BASE + EDITS["to the GPU"])
    write("models/m.json", support.model_data(name="tagger"))
    arguments = "diff", "old.yaml", "new.yaml", "--inventories", "logs", "--models"
    assert command(*arguments, "models").exit_code == 0
    result = command(*arguments, "logs", "--html", "page.html")
    assert result.exit_code == 1
    assert "model tagger: CPU to CUDA, by rule gpu" in result.stdout


def test_a_report_has_each_request_on_the_hosts_that_made_it():
    rows = printed("report", "--policy", "old.yaml", "--models", "logs", "--html", "page.html")["rows"]
    assert [(row["model"], row["device_type"], row["hosts"]) for row in rows] == [
        ("chat (goal=efficiency)", "gpu", ["big"]),
        ("chat (worker 0)", "gpu", ["twin"]),
        ("chat (worker 1)", "gpu", ["twin"]),
        ("tagger", "cpu", ["big", "small", "twin"]),
        ("u2net", "gpu", ["big"]),
    ]


def test_a_host_with_no_log_gets_every_request_and_a_log_with_no_host_is_named():
    host("new", gpu())
    report = printed("report", "--policy", "old.yaml", "--models", "logs/big", "--inventories", "hosts")
    assert [(row["model"], row["hosts"]) for row in report["rows"]] == [
        (name, ["new"]) for name in ("chat", "tagger", "u2net")
    ]
    assert report["warnings"] == ["no inventory is given for `big`, whose requests the audit logs hold"]


def test_model_files_need_inventories():
    write("models/m.json", support.model_data())
    result = command("report", "--models", "models")
    assert (result.exit_code, "`--inventories` is missing" in result.stderr) == (2, True)


def test_a_damaged_record_is_warned_of_and_a_lost_model_is_an_error():
    (log,) = Path("logs/big").glob("*.jsonl")
    log.write_bytes(log.read_bytes().replace(b"u2net", b"u3net", 1))
    assert "or a request may be missing" in command("report", "--models", "logs").stderr
    (
        Path("logs/big/inputs") / f"{json.loads(log.read_text().splitlines()[0])['inputs']['model']}.json"
    ).unlink()
    result = command("report", "--models", "logs")
    assert (result.exit_code, "is missing" in result.stderr) == (2, True)


SIBLINGS = "models: [{id: beside, when: {host.name: big}, variants_from: siblings}]\n"
OTHER = "variants: [{id: other, when: {model.as_asked: false}, prefer: smaller}]\n"


@pytest.mark.parametrize(
    ("old", "new", "cause", "variant"),
    [
        ("", SIBLINGS + OTHER, ("other", "new"), "quantized"),
        (OTHER, SIBLINGS + OTHER, ("beside", "new"), "quantized"),
        (SIBLINGS, SIBLINGS + OTHER, ("other", "new"), "quantized"),
        (SIBLINGS + OTHER, OTHER, ("beside", "old"), "default"),
    ],
)
def test_models_rules_show_as_in_replay_and_for_model_files_too(old, new, cause, variant):
    path = support.onnx_file("minilm/model.onnx")
    support.onnx_file("minilm/model_quantized.onnx", ops=("Relu", "Relu"))
    policy, _ = load_policy(write("old.yaml", BASE + old)), write("new.yaml", BASE + new)
    for name in ("big", "small"):
        machine = support.machine(CPU, name=name)
        model = with_variants(policy, machine, load_opened_model(path), caller=ON_CPU)
        record_run(policy, machine, model, "own", caller=ON_CPU)
    (replayed,) = json.loads(audit("replay", "own", "--policy", "new.yaml", "--json").stdout)["differences"]
    assert (replayed["host"], replayed["now"]["variant"]) == ("big", variant)
    for models in ("own", "minilm"):
        (change,) = printed("diff", "old.yaml", "new.yaml", "--inventories", "own", "--models", models)[
            "changes"
        ]
        assert (change["hosts"], change["new"]["variant"]) == (["big"], variant)
        assert (change["cause"]["rule"], change["cause"]["side"]) == cause
    rows = printed("report", "--policy", "new.yaml", "--models", "own", "--by", "model.variant")["rows"]
    assert {row["variant"] for row in rows if "big" in row["hosts"]} == {variant}


def test_one_onnx_file_is_named_as_run_would_name_it():
    path = support.onnx_file("minilm/onnx/model.onnx")
    support.onnx_file("minilm/onnx/model_int8.onnx", ops=("Relu", "Relu"))
    write(
        "new.yaml", BASE + "models: [{id: b, when: {model.name: minilm}, variants_from: siblings}]\n" + OTHER
    )
    found = printed("diff", "old.yaml", "new.yaml", "--inventories", "logs/small", "--models", str(path))
    assert [change["new"]["variant"] for change in found["changes"]] == ["int8"]


def test_a_swap_of_variants_reads_the_same_in_diff_show_and_status():
    rules = """
models: [{id: offer, when: {model.name: mini}, variants_from: siblings}]
variants: [{id: small, when: {model.as_asked: false}, prefer: faster}]
options: [{id: typo, when: {caller.package: magica}, session: {intra_op_num_threads: 1}}]
"""
    opened, machine = load_opened_model(support.onnx_file("mini/model.onnx")), support.machine(CPU)
    support.onnx_file("mini/model_int8.onnx", ops=("Relu", "Relu"))
    for path, seconds in (("old.yaml", "0.004"), (write("new.yaml", BASE + rules), "0.002")):
        policy = load_policy(path)
        record_run(policy, machine, with_variants(policy, machine, opened, caller=ON_CPU), caller=ON_CPU)
        writer.record(LOG, calls(10, seconds))
    data = printed("diff", "old.yaml", "new.yaml", "--models", str(LOG))
    assert (data["models"], data["changes"][0]["cause"]["rule"]) == (1, "small")
    assert data["warnings"] == ["these new or edited rules match none of these hosts and models: `typo`"]
    shown, status = (audit(name, LOG).stdout for name in ("show", "status"))
    assert ("model_int8.onnx" in shown, "changed variant: default -> int8" in shown) == (False, True)
    assert "10 calls, 0 errors, p50 1.89 ms, p95 1.89 ms since the change; 20 calls" in status
    assert "(p50 3.78 -> 1.89 ms" in status
