"""Models as bytes, under a given name, and as programs open them."""

import os
import pickle
from dataclasses import replace
from pathlib import Path

import onnxruntime
import pytest

import ortpolicy
from model_support import LFS_POINTER, matmul, only, refusal
from ortpolicy.api.models import load_opened_model
from ortpolicy.models.integrity import verify
from ortpolicy.models.onnx_files import sha256_of
from support import onnx_file, write


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_bytes_have_the_facts_of_their_file(kind):
    on_disk = only(path := matmul("m.onnx"))
    model = ortpolicy.load_model(kind(path.read_bytes()))
    (in_memory,) = model.variants
    assert replace(in_memory, files=on_disk.files) == on_disk
    assert model.name == f"model-{on_disk.files[0].sha256[:8]}"
    assert verify(pickle.loads(pickle.dumps(in_memory))) == on_disk.digest


def test_bytes_leave_nothing_on_the_disk():
    path = onnx_file(metadata={"padding": "x" * 2**19})
    verify(only(path.read_bytes()))
    assert [*Path().iterdir(), *Path(os.environ["ORTPOLICY_CACHE"]).iterdir()] == [path]


def test_bytes_are_hashed_once():
    variant = only(onnx_file().read_bytes())
    variant.files[0].path.content = None
    assert sha256_of(variant.files[0].path) == variant.files[0].sha256


def test_bytes_are_held_against_a_declared_checksum():
    with pytest.raises(ortpolicy.InputError, match="the sha256 of `<bytes>` is"):
        verify(only(onnx_file().read_bytes(), sha256="0" * 64))


@pytest.mark.parametrize(
    ("content", "words"), [(b"", "is empty"), (LFS_POINTER, "LFS pointer"), (b"m.onnx", "not an ONNX model")]
)
def test_bytes_that_are_no_model_are_named(content, words):
    assert words in refusal(content)


def test_a_name_outranks_the_files():
    assert ortpolicy.load_model(onnx_file(), name="encoder").name == "encoder"
    assert "`name` is empty" in refusal("model.onnx", name=" ")
    assert "`name` takes text, not a `int`" in refusal("model.onnx", name=5)


def test_what_a_program_opens_is_one_file_whatever_its_suffix():
    model = load_opened_model(onnx_file("minilm/onnx/model_int8.json"))
    assert (model.name, model.variants[0].name, model.variants[0].ops) == ("minilm", "int8", ("Relu",))


def test_orts_own_format_loads_from_bytes_with_its_operators():
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "m.ort", 3
    onnxruntime.InferenceSession(str(onnx_file()), options, providers=["CPUExecutionProvider"])
    (variant,) = load_opened_model(Path("m.ort").read_bytes()).variants
    assert (variant.ops, variant.domains, variant.dynamic) == (("Relu",), ("ai.onnx",), None)
    assert verify(variant) == only("m.ort").digest


def test_weights_that_a_program_brings_leave_size_and_digest_unknown():
    content = matmul("m/m.onnx", weights="w.bin").read_bytes()
    (alone,) = load_opened_model(content).variants
    assert (alone.ops, alone.size, alone.digest) == (("MatMul",), None, None)
    assert verify(alone)
    assert load_opened_model(content, weights_folder="m").variants[0].digest == only("m/m.onnx").digest


def test_only_a_file_that_cannot_be_opened_is_an_error_for_a_program():
    assert load_opened_model(write("odd.onnx", b"for ONNX Runtime to judge")).variants[0].ops is None
    with pytest.raises(ortpolicy.InputError, match="there is no file"):
        load_opened_model("gone.onnx")


@pytest.mark.unix
def test_bytes_need_no_working_directory(tmp_path, monkeypatch):
    content = onnx_file().read_bytes()
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    assert ortpolicy.load_model(content).variants[0].size == len(content)
