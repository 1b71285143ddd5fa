"""Manifests: what they declare, what is read for them, and what they may not do."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import ortpolicy
from model_support import matmul, only, refusal
from support import model_data, onnx_file, variant, write

MANIFEST = """
    version: 1
    name: phi
    arch: phi3
    model_version: 3.50
    variants:
      - name: half
        files: [{path: fp16/model.onnx}]
      - name: split
        ep: qnn
        device_type: NPU
        memory: 3GiB
        precision: int4
        metadata: {goal: speed}
        session: {intra_op_num_threads: 2, graph_optimization_level: basic}
        config: {session.intra_op.allow_spinning: 0}
        files:
          - {role: prefill, path: npu/prefill.onnx, compatibility_info: declared}
          - {role: decode, path: npu\\decode.onnx, metadata: {kv: int8}}
"""


@pytest.fixture
def manifest():
    matmul("phi/fp16/model.onnx", dtype=np.float16, weights="w.bin")
    for role, op in (("prefill", "Relu"), ("decode", "Neg")):
        onnx_file(f"phi/npu/{role}.onnx", (op,), {"ep_compatibility_info.QNNExecutionProvider": "read"})
    return write("phi/model.yaml", MANIFEST)


def test_what_is_declared_stands_and_the_rest_is_read(manifest):
    model = ortpolicy.load_model(manifest)
    half, split = model.variants
    assert (model.name, model.arch, model.model_version) == ("phi", "phi3", "3.50")
    assert (half.precision, half.files[0].path) == ("fp16", str(Path("phi/fp16/model.onnx").absolute()))
    assert (split.precision, split.ep, split.device_type, split.memory) == ("int4", "qnn", "npu", 3 * 2**30)
    assert (split.ops, split.compiled) == (("Neg", "Relu"), True)
    assert [file.compatibility_info for file in split.files] == ["declared", "read"]
    assert split.session == {"intra_op_num_threads": 2, "graph_optimization_level": "ORT_ENABLE_BASIC"}


def test_a_folder_loads_as_its_manifest(manifest):
    assert ortpolicy.load_model("phi") == ortpolicy.load_model(manifest)
    write("phi/manifest.json", model_data())
    assert "holds `manifest.json` and `model.yaml`" in refusal("phi")


def test_the_callers_arch_outranks_the_manifests(manifest):
    assert ortpolicy.load_model(manifest, arch="llama").arch == "llama"


def test_a_saved_model_loads_again_with_or_without_its_files(manifest):
    model = ortpolicy.load_model(manifest)
    saved = write("saved/model.json", model.to_dict())
    assert ortpolicy.load_model(saved) == model
    write("phi/fp16/model.onnx", b"another file")
    assert ortpolicy.load_model(saved) == model
    shutil.rmtree("phi")
    assert ortpolicy.load_model(saved) == model


def test_a_path_saved_on_another_system_stays_as_it_is():
    file = {"path": "C:\\models\\m.onnx", "sha256": "a" * 64}
    assert only(write("m.json", model_data(variant(files=[file])))).files[0].path == file["path"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_saved_on_windows_is_the_same(manifest, encoding):
    clean = ortpolicy.load_model(manifest)
    manifest.write_bytes(manifest.read_text().replace("\n", "\r\n").encode(encoding))
    assert ortpolicy.load_model("phi") == clean


def test_a_file_with_a_checksum_need_not_exist_until_it_does():
    path = write("m.json", model_data(variant("far")))
    absent = only(path)
    assert (absent.present, absent.ops, absent.compiled, absent.digest) == (False, None, None, None)
    onnx_file("far.onnx")
    assert (only(path).present, only(path).ops) == (True, ("Relu",))


def test_a_compiled_file_belongs_to_its_ep_though_the_manifest_is_silent():
    path = write("m/m.json", model_data({"name": "v", "files": [{"path": "model.onnx"}]}))
    onnx_file("m/model.onnx", metadata={"ep_compatibility_info.OpenVINOExecutionProvider": "2025.4"})
    assert only(path).ep == "OpenVINOExecutionProvider"


def test_all_mistakes_are_reported_at_their_places():
    text = """
        version: 1
        name: m
        variants:
          - {name: a, files: [{path: gone.onnx}]}
          - {name: A, files: [{path: a.onnx, role: x}, {path: b.onnx, role: X}]}
          - {name: b, files: [{path: a.onnx}, {path: b.onnx, role: x}]}
          - {name: c, files: [{path: a.onnx}], session: {intra_op_threads: 1}}
    """
    with pytest.raises(ortpolicy.InputError) as caught:
        ortpolicy.load_model(write("m.yaml", text))
    assert [(each.line, each.message) for each in caught.value.diagnostics] == [
        (4, f"there is no file `{Path('gone.onnx').absolute()}`"),
        (5, "two variants are named `A`"),
        (5, "two files have the role `X`"),
        (6, "`role` is missing"),
        (7, "unknown session option `intra_op_threads`"),
    ]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("", "the file is empty"),
        ({"version": 1, "kind": "inventory"}, "this file's kind is `inventory`"),
        (model_data(variants=[]), "`variants` is empty"),
        (model_data(variant(precison="fp16")), "did you mean `precision`?"),
        (model_data(variant(digest="abc")), "expected a SHA-256"),
        (model_data(variant(files=[{"path": "a\0b"}])), "cannot read"),
        (model_data(*(variant(str(number)) for number in range(1001))), "the limit of 1,000"),
    ],
)
def test_a_bad_manifest_is_refused(data, words):
    assert words in refusal(write("m.json", data))


def test_a_manifest_that_is_replaced_under_the_same_size_and_time_is_read_again():
    for name in ("old", "new", "old"):
        os.utime(path := write("m.json", model_data(name=name)), (0, 0))
        assert ortpolicy.load_model(path).name == name


def test_graph_facts_may_be_declared():
    declared = only(write("m.json", model_data(variant(domains=["com.microsoft"], dynamic=False))))
    assert (declared.domains, declared.dynamic) == (("com.microsoft",), False)


def with_samples(common, own):
    onnx_file("m/fp32/model.onnx")
    files = [{"path": "fp32/model.onnx"}]
    variants = {"name": "a", "files": files, "samples": own}, {"name": "b", "files": files}
    return write("m/model.json", model_data(*variants, samples=common))


def test_samples_are_for_all_variants_or_for_one_and_survive_saving():
    both, own = (str(write(f"m/samples/{name}.npz", b"").absolute()) for name in ("both", "own"))
    model = ortpolicy.load_model(with_samples(["samples/both.npz"], ["samples\\own.npz", "samples/both.npz"]))
    assert [each.samples for each in model.variants] == [(both, own), (both,)]
    saved = write("saved/model.json", model.to_dict())
    assert ortpolicy.load_model(saved) == model
    shutil.rmtree("m")
    assert ortpolicy.load_model(saved) == model


@pytest.mark.parametrize(
    ("sample", "words"),
    [
        ("../outside.npz", "is outside the model's folder"),
        pytest.param("link.npz", "is outside the model's folder", marks=pytest.mark.unix),
        ("gone.npz", "there is no file"),
        ("input.npy", "expected an `.npz` file"),
    ],
)
def test_a_bad_sample_is_reported_once_at_its_place(sample, words):
    manifest = with_samples([sample], [])
    outside = write("outside.npz", b"").absolute()
    if sample == "link.npz":
        Path("m/link.npz").symlink_to(outside)
    with pytest.raises(ortpolicy.InputError) as caught:
        ortpolicy.load_model(manifest)
    (found,) = caught.value.diagnostics
    assert words in found.message
    assert found.source[found.column :].startswith(sample)
