"""Folders with no manifest."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import ortpolicy
from model_support import as_hub_cache, matmul, only, refusal, scale_of
from support import CPU, machine, onnx_file, policy, with_plugins, write


def layout(*names, **options):
    """The variants that these files make, with the file of each role."""
    for name in names:
        onnx_file(f"m/{name}.onnx")
    variants = ortpolicy.load_model("m", **options).variants
    return {each.name: {file.role: Path(file.path).stem for file in each.files} for each in variants}


def test_minilm_loads_as_variants_with_the_plain_one_first(minilm):
    model = ortpolicy.load_model(minilm)
    precisions = {variant.name: variant.precision for variant in model.variants}
    assert (model.name, model.variants[0].name) == ("all-MiniLM-L6-v2", "default")
    assert (precisions["default"], precisions["quantized"]) == ("fp32", "int8")
    assert ortpolicy.load_model(minilm.parent) == model


def test_precision_comes_from_the_graphs_and_orders_the_rest():
    matmul("tiny/onnx/model.onnx", dtype=np.float16)
    matmul("tiny/onnx/model_fp16.onnx", dtype=np.float16)
    matmul("tiny/onnx/model_int8.onnx", dtype=np.float32)
    write("tiny/config.json", {"model_type": "bert"})
    write("tiny/manifest.json", {"name": "a web page", "version": 1})
    write("tiny/onnx/._model.onnx", b"\x00\x05\x16\x07")
    model = ortpolicy.load_model("tiny")
    assert (model.name, model.arch) == ("tiny", "bert")
    assert [(each.name, each.precision) for each in model.variants] == [
        ("default", "fp16"),
        ("int8", "fp32"),
        ("fp16", "fp16"),
    ]


@pytest.mark.parametrize(
    ("name", "variant"),
    [
        ("net_O3", "o3"),
        ("net_qint8_avx512_vnni", "qint8_avx512_vnni"),
        ("net.q4f16", "q4f16"),
        ("net-int8", "int8"),
    ],
)
def test_the_usual_suffixes_name_variants(name, variant):
    assert layout("net", name) == {"default": {None: "net"}, variant: {None: name}}


def test_beside_a_plain_model_any_suffix_but_a_role_names_a_variant():
    assert layout("model", "model_pruned", "model_head") == {
        "default": {"model": "model", "model_head": "model_head"},
        "pruned": {"model": "model_pruned", "model_head": "model_head"},
    }


def test_roles_with_no_suffix_in_common_still_stay_together():
    assert layout("encoder_fp16", "decoder_int8") == {
        "fp16": {"encoder": "encoder_fp16", "decoder": "decoder_int8"}
    }


@pytest.mark.unix
def test_the_hub_caches_links_work_and_stay_links():
    matmul("repository/onnx/model.onnx", weights="model.onnx_data", scale=3)
    snapshot = as_hub_cache("repository")
    model = ortpolicy.load_model(snapshot)
    assert (model.name, model.variants[0].files[0].path) == (
        "tiny",
        str(snapshot.absolute() / "onnx/model.onnx"),
    )
    if onnxruntime.__version__ == "1.24.1":
        pytest.skip("this release of ORT refuses weights behind a link")
    assert scale_of(ortpolicy.create_session(snapshot, policy=policy(with_plugins(), default=True))) == 3


def test_a_genai_folder_gives_its_family_and_only_the_files_that_it_names():
    onnx_file("phi/phi.onnx")
    onnx_file("phi/leftover.onnx")
    config = write("phi/genai_config.json", {"model": {"type": "phi3", "decoder": {"filename": "phi.onnx"}}})
    model = ortpolicy.load_model("phi")
    assert (model.name, model.arch) == ("phi", "phi3")
    assert [(file.role, Path(file.path).name) for file in only("phi").files] == [(None, "phi.onnx")]
    assert ortpolicy.load_model(config) == model
    assert only("phi").metadata == {"framework": "genai"}


def test_genai_parts_and_pipeline_stages_are_roles():
    stages = [{"context": {"filename": "c.onnx"}, "iterator": {"filename": "i.onnx"}}]
    parts = {"eos_token_id": [1], "vision": {"filename": "v.onnx"}, "decoder": {"pipeline": stages}}
    write("m/genai_config.json", {"model": parts})
    assert layout("c", "i", "v") == {"default": {"vision": "v", "context": "c", "iterator": "i"}}


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("genai_config.json", {"model": {"decoder": {"filename": "../m.onnx"}}}, "leaves the model's folder"),
        ("genai_config.json", [], "has a `filename`"),
        ("model.safetensors", b"", "export the model to ONNX"),
        ("cuda/int4/model.onnx", b"", f"such as `{Path('cuda/int4')}`"),
    ],
)
def test_a_folder_that_cannot_load_says_why(name, content, words):
    write(f"m/{name}", content)
    assert words in refusal("m")


def test_sub_models_are_roles_and_not_variants_of_each_other():
    roles = ("decoder_model", "decoder_with_past_model", "encoder_model")
    assert layout(*roles, "decoder_model_fp16", "decoder_with_past_model_fp16") == {
        "default": {role: role for role in roles},
        "fp16": dict(zip(roles, (f"{roles[0]}_fp16", f"{roles[1]}_fp16", roles[2]), strict=True)),
    }
    assert layout(component="Encoder_Model") == {"default": {None: "encoder_model"}}
    assert "did you mean `encoder_model`?" in refusal("m", component="encoder")


@pytest.mark.parametrize(
    ("needed", "spare"),
    [
        (["decoder_model_merged", "encoder_model"], ["decoder_model", "decoder_with_past_model"]),
        (["model"], ["text_model", "vision_model"]),
        (["model"], ["decoder_model", "decoder_model_merged"]),
    ],
)
def test_a_file_whose_work_another_does_is_loaded_only_by_name(needed, spare):
    assert list(layout(*needed, *spare)["default"].values()) == needed
    assert layout(component=spare[0]) == {"default": {None: spare[0]}}


@pytest.mark.parametrize(
    ("names", "arch", "flags", "chosen"),
    [
        (["arm64", "avx512"], "x86_64", ["avx2", "avx512f"], "avx512"),
        (["arm64", "avx512"], "x86_64", ["avx2"], "avx512"),
        (["arm64", "avx512"], "arm64", ["asimd"], "arm64"),
        (["arm64", "avx2", "avx512", "avx512_vnni"], "x86_64", ["avx2"], "avx2"),
        (["arm64", "avx2", "avx512", "avx512_vnni"], "x86_64", ["avx2", "avx512f"], "avx512"),
        (["avx2", "avx512", "avx512_vnni"], "x86_64", ["avx2", "avx512f", "avx512_vnni"], "avx512_vnni"),
    ],
)
def test_of_files_quantised_for_several_cpus_one_that_suits_the_host_wins(names, arch, flags, chosen):
    layout(*(f"model_qint8_{name}" for name in names))
    plan = (
        policy(default=True).decide(machine(CPU, arch=arch, cpu_flags=flags), ortpolicy.load_model("m")).plan
    )
    assert plan.variant == f"qint8_{chosen}"
