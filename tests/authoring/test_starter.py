"""`ortpolicy init`."""

import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from click.testing import CliRunner
from ruamel.yaml import YAML

from ortpolicy.authoring.starter import CPU_ONLY, create, starter_files, starter_policy
from ortpolicy.cli import main
from ortpolicy.engine.errors import InputError
from support import CPU, cli, gpu, machine, write

pytestmark = pytest.mark.each_ort


def run(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def start(inventory=CPU_ONLY):
    create(Path("site"), starter_files(starter_policy(), inventory))


def assert_checks_and_passes(folder):
    assert run("check", "--strict", folder).exit_code == 0
    assert run("test", "--coverage", folder).output == "1 of 1 rule matched\n\n2 passed\n"


def everything():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_it_starts_from_this_machine(monkeypatch):
    monkeypatch.setenv("ORTPOLICY_HOST_NAME", "../edge 7")
    monkeypatch.setenv("ORTPOLICY_CONTEXT", "goal=efficiency")
    done = cli("init")
    assert done.returncode == 0, done.stderr
    (saved,) = Path("inventories").iterdir()
    assert (saved.name, json.loads(saved.read_bytes())["host"]["name"]) == ("edge-7.json", "../edge 7")
    assert_checks_and_passes(".")


def test_without_onnx_runtime_it_makes_a_machine_up_and_names_the_extra():
    program = "import sys; sys.modules['onnxruntime'] = None; from ortpolicy.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", program, "init", "a/b"], capture_output=True, text=True)
    assert (done.returncode, "made-up machine" in done.stderr, "ortpolicy[cpu]" in done.stderr) == (
        0,
        True,
        True,
    )
    assert_checks_and_passes("a/b")


@pytest.mark.parametrize("devices", [[CPU, gpu(eps=["CUDA", "Unlisted"]), gpu(1)], []])
def test_the_first_test_passes_on_any_machine(devices):
    start(machine(*devices))
    assert_checks_and_passes("site")


@pytest.mark.parametrize("name", ["site.yaml", "site.test.yaml"])
def test_the_schema_line_names_a_file_that_accepts_what_an_editor_sees(name):
    start()
    text = Path("site", name).read_text(encoding="utf-8")
    schema = Path("site", re.match(r"# yaml-language-server: \$schema=(.+)", text)[1])
    jsonschema.validate(YAML(typ="safe").load(text), json.loads(schema.read_bytes()))


def test_the_commented_examples_are_clean_too():
    start()
    text = Path("site/site.yaml").read_text(encoding="utf-8")
    opened, count = re.subn(r"^  # (?!A switch)", "  ", text, flags=re.MULTILINE)
    assert count > 10
    assert run("check", "--strict", str(write("opened.yaml", opened))).output == "opened.yaml: ok\n"


@pytest.mark.parametrize(
    ("obstacle", "message"),
    [
        ("site/models/example.yaml", "exists already"),
        ("site/schemas", "cannot write"),
        ("site", "cannot write"),
    ],
)
def test_it_overwrites_nothing_and_leaves_nothing_half_done(obstacle, message):
    write(obstacle, "mine")
    before = everything()
    with pytest.raises(InputError, match=message):
        start()
    assert everything() == before


def test_where_only_bundles_may_load_it_loads_no_plugin_and_makes_a_machine_up(monkeypatch):
    monkeypatch.setenv("ORTPOLICY_TRUST", "release.pub")
    result = run("init", "site")
    assert (result.exit_code, "made-up machine" in result.stderr) == (0, True)
    monkeypatch.delenv("ORTPOLICY_TRUST")
    assert_checks_and_passes("site")
