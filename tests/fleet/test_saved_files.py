"""Finding a fleet's inventories and models."""

import json
import os
from pathlib import Path

import pytest

import audit_support
from fleet_support import (
    NO_GPU,
    RTX,
    diff,
    host,
    refusal,
)
from model_support import as_hub_cache
from support import (
    CPU,
    inventory_data,
    machine,
    model,
    model_data,
    onnx_file,
    policy,
    variant,
    write,
)


def test_inventories_are_found_as_users_keep_them():
    host("a", RTX, file="eu/rack 1/a")
    host("A", RTX, file="us/copy")
    host(None, RTX, file="nameless")
    write("hosts/b.YML", "version: 1\nhost: {name: b}\ndevices: [{id: cpu, type: cpu}]\n")
    write("hosts/utf16.json", json.dumps(inventory_data(CPU, RTX, name="c")).encode("utf-16"))
    for stray in ("README.md", ".DS_Store", "._a.json", ".git/x.json", "a.json.bak"):
        write(f"hosts/{stray}", b"\0\5")
    data = diff("", NO_GPU, "--inventories", str(Path("hosts/eu").absolute()))
    assert data["hosts"] == 5
    assert data["changes"][0]["hosts"] == [
        f"A ({Path('hosts/us/copy.json')})",
        "a",
        "c",
        str(Path("hosts/nameless.json")),
    ]
    assert data["warnings"] == [
        "more than one inventory has the host name `a`; each counts as a host",
        f"`host.name` and `host.bucket` are unknown for 1 host: `{Path('hosts/nameless.json')}`",
    ]


def test_every_broken_inventory_is_reported_with_its_place():
    host("fine")
    write("hosts/bad.yaml", "version: 1\nhost: {cpus: many}\n")
    write("hosts/empty.json", "")
    said = refusal("", "")
    assert f"found `many`\n  --> {Path('hosts/bad.yaml')}:2:14" in said
    assert f"the file is empty\n  --> {Path('hosts/empty.json')}" in said


def test_our_other_kinds_of_file_are_passed_over_with_a_warning():
    host("rtx", RTX)
    write("hosts/site.yaml", "version: 1\ninclude: [builtin:default]")
    write("models/m.json", model_data())
    write("models/h.json", inventory_data(CPU, name="h") | {"kind": "inventory"})
    data = diff("", NO_GPU)
    assert (data["hosts"], data["models"]) == (1, 1)
    assert ["site.yaml" in data["warnings"][0], "h.json" in data["warnings"][1]] == [True, True]
    Path("hosts/rtx.json").unlink()
    assert "no file is an inventory" in refusal("", "")


def test_a_missing_or_empty_folder_is_never_no_changes():
    assert "there is no file `hosts`" in refusal("", "")
    write("hosts/README.md", "text")
    assert "`hosts` holds no inventory" in refusal("", "")
    host("plain")
    Path("models/m.json").unlink()
    assert "`models` holds no ONNX file, manifest, model folder or audit log" in refusal("", "")


def test_models_are_found_as_users_keep_them():
    host("rtx", RTX)
    for name in ("vision/yolo", "vision/resnet", "phi/fp16/model", "bert/onnx/model", "bert/onnx/model_int8"):
        onnx_file(f"models/{name}.onnx")
    onnx_file("models/old/yolo.onnx")
    write(
        "models/phi.yaml",
        "version: 1\nname: phi\nvariants: [{name: a, files: [{path: phi/fp16/model.onnx}]}]",
    )
    write("models/bert/config.json", {"model_type": "bert"})
    write("models/bert/tokenizer.json", {"version": "1.0", "variants": 5})
    write("models/vision/labels.json", ["cat"])
    write("models/README.md", "text")
    write("models/vision/mobile.ort", b"\0\0\0\0ORTM")
    yolos = [f"yolo ({Path('models', folder, 'yolo.onnx')})" for folder in ("old", "vision")]
    assert diff("", NO_GPU)["changes"][0]["models"] == ["bert", "mobile", "phi", "resnet", *yolos]


def test_a_broken_manifest_is_not_passed_over():
    host("plain")
    write("models/typo.json", {"version": 1, "name": "t", "varients": [variant()]})
    onnx_file("models/other.onnx")
    assert "did you mean `variants`?" in refusal("", "")


@pytest.mark.unix
def test_linked_folders_are_read_once():
    host("a", RTX)
    write("elsewhere/b.json", inventory_data(CPU, RTX, name="b"))
    write("store/n.json", model_data(name="n"))
    write("models/m.json", model_data())
    for link, to in {"hosts/eu": "../elsewhere", "hosts/loop": ".", "models/more": "../store"}.items():
        Path(link).symlink_to(to)
    (change,) = diff("", NO_GPU)["changes"]
    assert (change["hosts"], change["models"]) == (["a", "b"], ["m", "n"])


@pytest.mark.parametrize("folder", ["hosts", "models"])
class TestAPartOfTheFleetIsNoAnswer:
    @pytest.fixture(autouse=True)
    def _sound_part(self):
        host("plain")
        write("models/m.json", model_data())

    @pytest.mark.unix
    def test_a_link_to_a_folder_that_is_not_mounted(self, folder):
        Path(folder, "eu").symlink_to("../gone")
        assert f"`{Path(folder, 'eu')}` is a link that leads nowhere" in refusal("", "")

    def test_a_folder_that_cannot_be_listed(self, folder, monkeypatch):
        def scandir(path, real=os.scandir):  # permissions do not stop root
            if Path(path) == Path(folder, "eu"):
                raise PermissionError(13, "Permission denied", path)
            return real(path)

        Path(folder, "eu").mkdir()
        monkeypatch.setattr(os, "scandir", scandir)
        assert f"cannot read `{Path(folder, 'eu')}`: permission denied" in refusal("", "")

    @pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="there are no named pipes")
    def test_a_pipe(self, folder):
        os.mkfifo(f"{folder}/manifest.json")
        assert "manifest.json` is not a regular file" in refusal("", "")


def record(name, *devices):
    inventory = machine(CPU, *devices, name=name)
    audit_support.record_run(policy(default=True), inventory, model(), f"hosts/audit/{name}")


def test_an_audit_folder_gives_the_latest_inventory_of_its_host():
    record("upgraded")
    record("upgraded", RTX)
    record("downgraded", RTX)
    record("downgraded")
    host("saved", RTX)
    data = diff("", NO_GPU)
    assert (data["hosts"], data["changes"][0]["hosts"], data["warnings"]) == (3, ["saved", "upgraded"], [])


def test_a_damaged_audit_record_is_a_warning():
    record("a", RTX)
    with next(Path("hosts/audit/a").glob("*.jsonl")).open("a") as log:
        log.write("not a record\n")
    assert "damaged audit records were passed over" in diff("", NO_GPU)["warnings"][0]


@pytest.mark.unix
def test_the_hugging_face_cache_is_a_folder_of_models():
    host("rtx", RTX)
    for part in ("encoder", "decoder"):
        onnx_file(f"tiny/onnx/{part}_model.onnx")
    write("torch-only/config.json", {"model_type": "bert"})
    for name in ("tiny", "torch-only"):
        as_hub_cache(name, f"models/models--org--{name}")
    write("models/models--org--tiny/trees/751bff37.json", {"format_version": 1, "files": {}})
    assert diff("", NO_GPU)["changes"][0]["models"] == ["tiny"]
