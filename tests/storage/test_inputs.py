"""No command writes over a file that it has read."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from bundle_support import key_pair
from ortpolicy.cli import main
from support import CPU, inventory_data, onnx_file, write

FLEET = "--inventories hosts --models m.onnx"
POLICY, MODEL = ["site.yaml", "more.yaml", "rows.csv"], ["m.onnx", "m.data"]
INPUTS = {
    "export m.onnx --policy site.yaml --inventory hosts/a.json -o": [*POLICY, *MODEL, "hosts/a.json"],
    "export m.onnx --policy site.yaml --inventory hosts/a.json --format triton -o": ["rows.csv", "m.onnx"],
    f"report --policy site.yaml {FLEET} --csv": [*POLICY, *MODEL, "hosts/a.json"],
    f"report --policy site.yaml {FLEET} --html": ["rows.csv"],
    f"diff builtin:default site.yaml {FLEET} --markdown": [*POLICY, *MODEL, "hosts/a.json"],
    f"diff site.yaml builtin:default {FLEET} --html": ["rows.csv"],
    "test site.test.yaml --junit": ["rows.csv", *MODEL, "hosts/a.json"],
    "bundle site.yaml --key release.pem -o": [*POLICY, "release.pem"],
}


@pytest.fixture(autouse=True)
def _files():
    write("site.yaml", "version: 1\ninclude: [more.yaml, builtin:default]")
    write("more.yaml", "version: 1\ndevices: [{id: rows, table: rows.csv}]")
    write("rows.csv", "ep.name,deny\ncuda,broken\n")
    write("hosts/a.json", inventory_data(CPU))
    case = "{name: a, inventory: hosts/a.json, model: m.onnx, expect: {ep: cpu}}"
    write("site.test.yaml", f"version: 1\nkind: test\npolicy: site.yaml\ncases: [{case}]")
    model = onnx.load(onnx_file("m.onnx"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(1000, "float32"), "w"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data")
    key_pair()


def run(command, output):
    return CliRunner().invoke(main, [*command.split(), output], catch_exceptions=False)


@pytest.mark.parametrize("command", INPUTS)
def test_a_command_spares_its_inputs_even_when_it_has_them_cached(command):
    for _ in range(2):  # an earlier result may be replaced
        assert (result := run(command, "result")).exit_code in (0, 1), result.output
    assert Path("result").stat().st_size
    for name in INPUTS[command]:
        before = Path(name).read_bytes()
        assert (name, run(command, name).exit_code, Path(name).read_bytes()) == (name, 2, before)


@pytest.mark.unix
@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_a_link_to_an_input_is_that_input(link):
    link(Path("link.onnx"), "m.onnx")
    before = Path("m.onnx").read_bytes()
    for model, output in ("m.onnx", "link.onnx"), ("link.onnx", "m.onnx"):
        result = run(f"export {model} --inventory hosts/a.json -o", output)
        assert f"`{output}` is one of this command's own inputs" in result.stderr
    assert Path("m.onnx").read_bytes() == before


def test_a_copy_of_an_input_may_be_replaced_and_a_bundle_signed_in_place():
    shutil.copy("rows.csv", "copy")
    assert run("bundle site.yaml -o", "copy").exit_code == 0
    assert run("bundle copy --key release.pem -o", "copy").exit_code == 0
