"""`ortpolicy check` as a command: its statuses and its three formats."""

import json
import re
import shutil
import subprocess
import sys

import jsonschema
import pytest
from click.testing import CliRunner
from ruamel.yaml import YAML

from ortpolicy.authoring.lint import files
from ortpolicy.authoring.lint.findings import LINTS
from ortpolicy.cli import bundle, main
from ortpolicy.language.option_rules import OPTION_KEYS
from support import CPU, ROOT, gpu, inventory_data, model_data, schema_errors, write

CLEAN = "version: 1\ninclude: [builtin:default]\n"
SHADOWED = f"""\
{CLEAN}backends:
  - id: wide
    when: {{device.arch: {{prefix: gfx11}}}}
    backend: migraphx
  - id: narrow
    when: {{device.arch: {{prefix: gfx117}}}}
    backend: directx
"""
INVALID = CLEAN + "devices: [{id: a, when: {device.memroy: 1}, deny: why}]\n"


def check(*arguments):
    return CliRunner().invoke(main, ["check", *map(str, arguments)], catch_exceptions=False)


def test_a_lint_is_shown_at_its_place():
    assert check(write("site.yaml", SHADOWED)).stdout == (
        "warning[shadowed]: rule `narrow` is shadowed by `wide` (site.yaml:4)\n"
        "  --> site.yaml:7:9\n"
        "   |\n"
        " 7 |   - id: narrow\n"
        "   |         ^^^^^^\n"
        "help: put the narrower one first, or remove this one\n"
        "\n"
        "site.yaml: 1 warning\n"
    )


@pytest.mark.parametrize("form", ["text", "json", "sarif"])
@pytest.mark.parametrize(("text", "lax", "strict"), [(CLEAN, 0, 0), (SHADOWED, 0, 1), (INVALID, 2, 2)])
def test_errors_exit_2_and_warnings_1_only_when_strict(text, lax, strict, form):
    path = write("site.yaml", text)
    assert check(path, "--format", form).exit_code == lax
    assert check(path, "--format", form, "--strict").exit_code == strict


@pytest.mark.parametrize("path", sorted((ROOT / "rules").glob("*.yaml")), ids=lambda path: path.stem)
def test_the_built_in_policies_are_clean(path):
    result = check("--strict", f"builtin:{path.stem}")
    assert (result.exit_code, "warning" in result.output) == (0, False)


def test_a_policy_without_the_defaults_gets_a_note_and_still_passes():
    part = write("part.yaml", "version: 1\ndevices: [{id: a, when: {device.type: gpu}, deny: why}]")
    assert CliRunner().invoke(main, ["bundle", "part.yaml", "-o", "part.bundle"]).exit_code == 0
    for source in (part, "part.bundle"):
        result = check("--strict", source)
        assert result.stderr.startswith("note[no-defaults]: the policy lacks `include: [builtin:default]`")
        assert (result.exit_code, result.stdout) == (0, f"{source}: ok\n")
        assert json.loads(check("--json", source).stdout)["findings"] == []
    whole = write("site.yaml", "version: 1\ninclude: [part.yaml, builtin:default]")
    for sources in ([whole], ["--policy", part, "--policy", "builtin:default"]):
        assert not check(*sources).stderr


def test_a_load_error_reads_as_in_any_command():
    result = check(write("site.yaml", INVALID))
    assert result.stderr.startswith("error: unknown fact `device.memroy`\n  --> site.yaml:3:26\n")
    assert result.stdout == ""


def test_each_argument_is_a_policy_of_its_own_and_test_files_are_passed_over():
    paths = [write(name, SHADOWED) for name in ("a.yaml", "b.yaml")]
    result = check("--json", *paths, write("a.test.yaml", "cases: []"), "missing.yaml")
    found = [(each["code"], each["file"]) for each in json.loads(result.stdout)["findings"]]
    assert found == [("shadowed", "a.yaml"), ("shadowed", "b.yaml"), ("invalid", None)]


def test_a_file_that_two_policies_include_is_reported_once():
    write("base.yaml", SHADOWED)
    paths = [write(name, "version: 1\ninclude: base.yaml") for name in ("a.yaml", "b.yaml")]
    assert check(*paths).stdout.endswith("2 policies: 1 warning\n")


def test_policy_flags_are_checked_together(monkeypatch):
    top = write("top.yaml", "version: 1\ndisable: builtin.threads")
    assert check("--strict", top).exit_code == 1
    assert check("--strict", "--policy", top, "--policy", "builtin:default").exit_code == 0
    monkeypatch.setenv("ORTPOLICY_POLICY", "top.yaml")
    assert check("--strict").exit_code == 1


@pytest.mark.parametrize("arguments", [[], ["site.test.yaml"]])
def test_checking_nothing_is_no_success(arguments):
    result = check(*arguments)
    assert (result.exit_code, result.stderr.splitlines()[0]) == (2, "error: name a policy to check")


def test_json_fits_its_schema():
    printed = json.loads(check("--json", write("a.yaml", SHADOWED), write("b.yaml", INVALID)).stdout)
    assert not schema_errors("check", printed)
    assert printed["findings"][0] == {
        "level": "warning",
        "code": "shadowed",
        "message": "rule `narrow` is shadowed by `wide` (a.yaml:4)",
        "help": "put the narrower one first, or remove this one",
        "file": "a.yaml",
        "line": 7,
        "column": 9,
        "rule": "narrow",
    }


def test_sarif_places_a_result_by_a_relative_uri():
    path = write("my rules/site#1.yaml", SHADOWED.replace("narrow", '"[a](b)"')).absolute()
    (run,) = json.loads(check("--format", "sarif", path).stdout)["runs"]
    (result,) = run["results"]
    assert result["ruleId"] in [rule["id"] for rule in run["tool"]["driver"]["rules"]]
    assert result["message"]["text"].startswith(r"rule `\[a\](b)`")
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "my%20rules/site%231.yaml"},
        "region": {"startLine": 7, "startColumn": 9, "endColumn": 17},
    }


def test_a_file_is_held_against_the_published_schema(monkeypatch):
    stricter = {"properties": {"backends": {"items": {"properties": {"id": {"maxLength": 4}}}}}}
    monkeypatch.setattr(files, "_validator", lambda: jsonschema.Draft202012Validator(stricter))
    result = check(write("site.yaml", SHADOWED))
    assert result.exit_code == 2
    assert "error[schema]: this does not fit `policy.schema.json`\n  --> site.yaml:7:9\n" in result.stderr


def test_the_schema_takes_null_wherever_a_rule_may_unset_a_key():
    rule = {"id": "off", **dict.fromkeys(OPTION_KEYS)}
    assert check(write("site.yaml", f"{CLEAN}options: [{json.dumps(rule)}]")).stdout == "site.yaml: ok\n"


def test_check_and_test_need_no_onnx_runtime_and_ignore_the_callers_context(monkeypatch):
    monkeypatch.setenv("ORTPOLICY_CONTEXT", "workload=batch,undeclared=1")
    fleet = str(ROOT / "examples/fleet")
    program = "import sys; sys.modules['onnxruntime'] = None; from ortpolicy.cli import main; main()"
    for command, output in (("check", ": ok\n"), ("test", " passed\n")):
        done = subprocess.run([sys.executable, "-c", program, command, fleet], capture_output=True, text=True)
        assert (done.returncode, done.stderr, done.stdout.endswith(output)) == (0, "", True)


def test_the_hook_passes_whole_policies_only():
    pattern = YAML(typ="safe").load(ROOT / ".pre-commit-hooks.yaml")[0]["files"]
    policies = ["site.yaml", "deploy/policy.yml", "edge.policy.yaml"]
    others = ["site.test.yaml", "amd.csv", "inventories/vm.yaml", "website.yaml"]
    assert [name for name in policies + others if re.search(pattern, name)] == policies


def test_the_docs_list_every_lint_with_its_level():
    page = (ROOT / "docs/testing.md").read_text(encoding="utf-8")
    table = page.partition("| Code |")[2].partition("\n\n")[0]
    listed = {
        code: "error" if "errors" in text else "note" if "a note" in text else "warning"
        for codes, text in re.findall(r"^\| (`.*?) \| (.*)", table, re.MULTILINE)
        for code in re.findall(r"[a-z-]+", codes)
    }
    assert listed == {code: lint.level for code, lint in LINTS.items()}


@pytest.mark.parametrize("form", ["sarif", "text"])
def test_two_formats_at_once_are_refused(form):
    result = check(write("site.yaml", CLEAN), "--format", form, "--json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert f"--json and --format {form} ask for different formats" in result.stderr


@pytest.mark.parametrize(
    ("source", "uri"),
    [
        ("missing.yaml", "missing.yaml"),
        ("builtin:amdgpu-routing", "rules/amdgpu-routing.yaml"),
        ("builtin:nothing", "rules/nothing.yaml"),
        ("empty", "empty"),
    ],
)
def test_sarif_gives_every_result_the_physical_location_that_github_demands(source, uri):
    write("empty/notes.txt", "")
    (run,) = json.loads(check("--format", "sarif", source).stdout)["runs"]
    ((location,),) = (result["locations"] for result in run["results"])
    assert location["physicalLocation"] == {"artifactLocation": {"uri": uri}, "region": {"startLine": 1}}


def test_a_bundle_is_checked_and_tested_as_its_sources_were():
    write("src/t.csv", "device.vendor_id,deny\n8086,why\n")
    source = write("src/site.yaml", SHADOWED + "devices: [{id: t, table: t.csv, locked: true}]")
    before = check(source).stdout
    assert CliRunner().invoke(bundle.command, [str(source), "-o", "site.bundle"]).exit_code == 0
    shutil.rmtree("src")
    assert ("8086,why" in before, "2 warnings" in before) == (True, True)
    assert check("site.bundle").stdout == before.replace(f"{source}: 2", "site.bundle: 2")

    host = inventory_data(CPU, gpu(vendor_id=8086))
    case = {"name": "a", "inventory": host, "model": model_data(), "expect": {"denied": "t"}}
    write("a.test.yaml", {"version": 1, "policy": "site.bundle", "cases": [case]})
    assert CliRunner().invoke(main, ["test"]).output == "1 passed\n"
