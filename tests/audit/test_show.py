"""`audit show`, from the folder alone."""

import re
from pathlib import Path

import pytest

import support
from audit_support import LOG, append_many, audit, lines, outcomes, record_run, records, timeless, two_hosts


@pytest.fixture(autouse=True)
def service(monkeypatch):
    monkeypatch.setenv("ORTPOLICY_SERVICE", "api")


@pytest.fixture
def fleet():
    return two_hosts()


def test_show_has_a_row_for_each_apply_and_says_why(fleet):
    denied, fell, avoided, _ = (decision.id for decision in fleet)
    assert timeless(audit("show", "b", "a", "./a").stdout).splitlines() == [
        "TIME (UTC)           HOST    SERVICE  MODEL    DECISION          OUTCOME   PLAN",
        f"YYYY-MM-DD hh:mm:ss  edge-7  api      whisper  {denied}  ok        CPU",
        "    denied by `old-driver`: CUDA on gpu:0",
        f"YYYY-MM-DD hh:mm:ss  edge-8  api      whisper  {fell}  fallback  CPU",
        "    failed Dml on gpu:0: out of memory",
        f"YYYY-MM-DD hh:mm:ss  edge-8  api      bert     {avoided}  ok        CPU",
        "    behind on `slow-models`: Dml on gpu:0",
        f"YYYY-MM-DD hh:mm:ss  edge-8  api      whisper  {fell}  crashed   Dml on gpu:0",
        f"    process {records(Path('b'))[0]['pid']} began to build this plan, wrote no more, "
        "and is not seen running",
        "    lost a tie: CPU",
    ]


def test_a_decision_id_gives_the_full_explanation(fleet):
    shown = audit("show", "a", "b", fleet[0].id[:8]).stdout
    assert fleet[0].explain(full=True) in shown
    assert "denied by `old-driver` (site.yaml:4): wrong results before this driver" in shown
    assert re.search(r"context +team=search", shown)
    assert re.search(r"pins +workers=2\n", audit("show", "b", fleet[2].id).stdout)
    assert "slow.csv:2" in audit("show", "b", fleet[2].id).stdout


def test_the_explanation_has_the_lines_of_the_time():
    machine, rules = (
        support.machine(support.CPU, support.gpu()),
        "devices: [{id: x, when: {ep.name: cuda}, deny: bad}]",
    )
    first = record_run(support.policy(rules), machine, support.model())
    assert record_run(support.policy(f"# moved\n{rules}"), machine, support.model()).id == first.id
    assert "site.yaml:2" in audit("show", LOG, first.id).stdout
    assert "site.yaml:3" in audit("show", LOG, first.id, "--since", records()[3]["time"]).stdout


def test_names_stay_text():
    append_many(1, model="m\x1b[2J\n\u2028\udcff", problems=["\x1b]0;x\x07"])
    assert lines()[0].isascii()
    shown = audit("show", LOG).stdout
    assert ("\x1b" in shown, r"m\x1b[2J\n\u2028?" in shown) == (False, True)


def test_a_guard_s_move_is_a_degraded_row_of_its_own_with_its_evidence():
    made = record_run(
        support.policy(), support.machine(support.CPU, support.gpu()), support.model(), wrong=True
    )
    assert outcomes(LOG) == ["m ok", "m moved"]
    assert timeless(audit("show", LOG, "--degraded").stdout).splitlines()[1:] == [
        f"YYYY-MM-DD hh:mm:ss  edge-7  api      m      {made.id}  moved    CPU",
        "    failed CUDA on gpu:0: a wrong answer",
        "    the guard saw: call 2, output `y`, error 0.5, tolerance 0.03, 7 answers since the last check, "
        "input `x` of shape 1x4",
    ]


def test_a_guard_with_nowhere_to_go_names_its_plan():
    record_run(support.policy(), support.machine(support.gpu()), support.model(), wrong=True)
    assert "failed   CUDA on gpu:0\n" in audit("show", LOG, "--degraded").stdout


def test_a_start_with_a_warning_counts_as_degraded():
    append_many(1, event="applied", degraded=False, warnings=["the plugin does not load"])
    assert "    the plugin does not load" in audit("show", LOG, "--degraded").stdout


def test_a_governed_program_s_wishes_are_shown():
    providers = [{"name": "CUDAExecutionProvider", "options": {"use_tf32": "0"}}, "CPUExecutionProvider"]
    caller = {"package": "rapidocr", "providers": providers, "session": {"intra_op_num_threads": 2}}
    machine = support.machine(support.CPU, support.gpu())
    made = record_run(support.policy(default=True), machine, support.model(), caller=caller)
    file = Path("default.onnx").absolute()
    assert f"    rapidocr asked for CUDA (use_tf32=0), CPU, for {file}\n" in audit("show", LOG).stdout
    story = audit("show", LOG, made.id).stdout
    assert re.search(r"\ncaller +rapidocr asked for CUDA.*\nits options +intra_op_num_threads=2\n", story)
    assert made.explain(full=True) in story


def test_a_file_and_a_change_of_policy_are_named_once():
    machine, caller = support.machine(support.CPU), {"package": "rapidocr"}
    for rules in ("", "options: [{id: one, session: {intra_op_num_threads: 1}}]"):
        for name in ("det", "rec", "det"):
            record_run(support.policy(rules), machine, support.model(name=name), caller=caller)
    shown = audit("show", LOG).stdout
    counts = [
        shown.count(text) for text in ("rapidocr asked", "default.onnx", "changed intra", "changed policy")
    ]
    assert counts == [6, 2, 2, 1]
