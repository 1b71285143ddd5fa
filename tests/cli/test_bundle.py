"""`ortpolicy bundle`, and the other commands on what it writes."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

import ortpolicy
from bundle_support import key_pair
from ortpolicy.cli import main
from support import CPU, gpu, inventory_data, model_data, write

SITE = "version: 1\ninclude: [builtin:default]\ndevices: [{id: rows, table: rows.csv}]"


def run(line, *more):
    return CliRunner().invoke(main, [*line.split(), *more])


@pytest.fixture(autouse=True)
def _sources():
    key_pair()
    write("site.yaml", SITE)
    write("rows.csv", "device.type,deny\ngpu,hangs\ngpu,again\n")


def test_it_says_what_it_made():
    digest = ortpolicy.load_policy("site.yaml").digest
    made = json.loads(
        run("bundle site.yaml --revision v1 --key release.pem -o out/site.bundle --json").stdout
    )
    (signature,) = json.loads(Path(made["path"]).read_text())["signatures"]
    assert (made["policy_digest"], made["revision"], made["signed_by"]) == (
        digest,
        "v1",
        [signature["keyid"]],
    )
    assert run("bundle site.yaml -o site.bundle").stdout.endswith(f"digest {digest[:16]}, not signed\n")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--revision", ""], "is a variable not set?"),
        (["--revision", "a\nb"], "one line"),
        (["--key", ""], "is a variable not set?"),
        (["--key", "release.pub"], "this is a public key"),
        (["--key", "release.pem", "-o", "release.pem"], "own inputs"),
        (["absent.yaml"], "there is no file"),
    ],
)
def test_after_a_mistake_nothing_is_written(arguments, words):
    write("site.bundle", "the last release")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run("bundle site.yaml -o site.bundle", *arguments)
    assert (result.exit_code, words in result.stderr) == (2, True)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("check %s", "gpu,again"),
        ("decide model.json --inventory hosts/a.json --policy %s", "rows.csv:2"),
        ("diff default.bundle %s --inventories hosts --models model.json", "site.yaml:3"),
        ("report --inventories hosts --models model.json --policy %s", "CPU"),
        ("test %s.test.yaml", "1 passed"),
    ],
)
def test_a_command_takes_a_signed_bundle_and_nothing_else(monkeypatch, command, words):
    write("hosts/a.json", inventory_data(CPU, gpu()))
    write("model.json", model_data())
    case = {"name": "a", "inventory": "hosts/a.json", "model": "model.json", "expect": {"ep": "cpu"}}
    for name in ("site.bundle", "site.yaml"):
        write(f"{name}.test.yaml", {"version": 1, "policy": name, "cases": [case]})
    monkeypatch.setenv("ORTPOLICY_TRUST", "release.pub")
    run("bundle builtin:default --key release.pem -o default.bundle")
    run("bundle site.yaml --key release.pem -o site.bundle")
    Path("rows.csv").unlink()
    assert words in run(command % "site.bundle").output
    refused = run(command % "site.yaml")
    assert (refused.exit_code, "allows only a signed bundle" in refused.output) == (2, True)
    assert "unset ORTPOLICY_TRUST" in refused.output


@pytest.mark.parametrize("include", ["", "builtin:default"])
def test_bundling_warns_of_a_policy_without_the_built_in_rules(include):
    write("alone.yaml", f"version: 1\ninclude: [{include}]")
    result = CliRunner().invoke(main, ["bundle", "alone.yaml", "-o", "alone.bundle"])
    assert (result.exit_code, "include: [builtin:default]" in result.stderr) == (0, not include)
