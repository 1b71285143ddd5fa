"""`diff` and `report` name the hosts that may escape a deny rule, since a fact is unknown."""

import json
from pathlib import Path

import pytest

from fleet_support import diff, host, report, run
from support import gpu, model_data, schema_errors, write

WARNING = (
    "deny rule `bad` could not be judged on 2 hosts, since a fact is unknown; "
    "add `if_unknown: match` to deny there too, or narrow it by `device.type`; hosts: vague-1, vague-2"
)
ESCAPED = {"bad": ["vague-1", "vague-2"]}


def deny(test="device.driver: '570.1'", more=""):
    return f"devices: [{{id: bad, when: {{device.type: gpu, {test}}}, deny: hangs{more}}}]"


@pytest.fixture(autouse=True)
def fleet():
    host("cpu-only")
    host("good", gpu(driver="550.1"))
    host("vague-1", gpu())
    host("vague-2", gpu())
    write("models/m.json", model_data())


def test_every_form_names_the_hosts_and_the_cure_and_nothing_fails():
    changes = run("", deny(), "--html", "diff.html", "--markdown", "diff.md")
    for result in changes, report("--html", "report.html", rules=deny()):
        assert (result.exit_code, result.stderr) == (0, f"warning: {WARNING}\n")
    assert all(WARNING in Path(page).read_text(encoding="utf-8") for page in ("diff.html", "report.html"))
    assert WARNING.replace("`", "") in Path("diff.md").read_text(encoding="utf-8")
    printed = json.loads(report("--json", rules=deny()).stdout)
    assert (printed["unjudged"], schema_errors("report", printed)) == (ESCAPED, [])


@pytest.mark.parametrize(
    ("old", "new", "flags", "unjudged"),
    [
        ("", deny(), [], ESCAPED),
        (deny(), deny("device.driver: ['570.1', '570.2']"), [], ESCAPED),
        ("", deny("caller.package: ocr, device.driver: '570.1'"), [], ESCAPED),
        ("", deny("caller.package: ocr, caller.rank: 0, device.driver: '570.1'"), [], ESCAPED),
        ("", deny("caller.package: ocr, caller.first_choice: true, device.driver: '570.1'"), [], ESCAPED),
        (deny(), deny(), ["--assume", "device.driver="], {"bad": ["good"]}),
        (deny(), deny() + "\noptions: [{id: o, env: {A: b}}]", [], {}),
        (deny(), deny(more=", if_unknown: match"), [], {}),
        ("", deny("device.driver: {known: true, lt: '500'}"), [], {}),
    ],
)
def test_diff_names_only_what_is_new(old, new, flags, unjudged):
    assert diff(old, new, *flags)["unjudged"] == unjudged
