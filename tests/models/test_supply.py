"""The variants that a `models` rule finds on disk, and whether each fits."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import ortpolicy
from bundle_support import bundle
from model_support import LFS_POINTER, as_hub_cache, matmul
from ortpolicy.api.models import load_opened_model
from ortpolicy.cli import main
from ortpolicy.engine.policy import evaluation_of
from ortpolicy.engine.warnings import alarms
from ortpolicy.models.supply import decide_as_run
from session_support import graph
from support import CPU, inventory_data, machine, model_data, policy, write

OTHER = "variants: [{id: other, when: {model.as_asked: false}, prefer: any will do}]\n"
SIBLINGS = "models: [{id: ours, variants_from: siblings}]\n" + OTHER
MANIFEST = """
    version: 1
    name: listed
    variants:
      - {name: full, files: [{path: model.onnx}]}
      - {name: half, files: [{path: half.onnx}]}
"""


def decide(path, rules=SIBLINGS, **caller):
    loaded = policy(rules, default=True) if isinstance(rules, str) else rules
    return decide_as_run(loaded, machine(CPU), load_opened_model(path), caller=caller)


def files(decision):
    return {each.name: Path(each.files[0].path).name for each in decision.model.variants}


def misfit(decision):
    (removed,) = (each for each in decision.candidates if each.rule == "@fit")
    assert decision.plan.files == decide(decision.model.variants[0].files[0].path, "").plan.files
    return removed.reason


@pytest.mark.parametrize(
    ("opened", "expected"),
    [
        ("model", {"default": "model", "fp16": "model_fp16", "quantized": "model_quantized"}),
        ("model_quantized", {"quantized": "model_quantized", "default": "model", "fp16": "model_fp16"}),
        ("decoder_model", {"default": "decoder_model", "int8": "decoder_model_int8"}),
        ("yolo.int8", {"int8": "yolo.int8", "default": "yolo"}),
    ],
)
def test_siblings_are_the_files_of_the_same_role_with_the_programs_first(opened, expected):
    stems = "model model_fp16 model_quantized decoder_model decoder_model_int8 yolo yolo.int8 ._model_q4"
    for scale, stem in enumerate(stems.split()):
        matmul(f"tiny/{stem}.onnx", scale=scale)
    found = files(decide(f"tiny/{opened}.onnx"))
    assert list(found.items()) == [(name, f"{stem}.onnx") for name, stem in expected.items()]


@pytest.mark.unix
def test_siblings_are_found_through_the_links_of_the_hubs_cache():
    matmul("tiny/onnx/model.onnx"), matmul("tiny/onnx/model_int8.onnx", scale=2, weights="w.bin")
    assert decide(as_hub_cache("tiny") / "onnx/model.onnx").plan.variant == "int8"


@pytest.mark.parametrize(
    ("signature", "reason"),
    [
        ("(float[n,4] a) => (float[n,4] y, float[n,4] z)", "its inputs are `a`, not `x`"),
        (
            "(float16[n,4] x) => (float[n,4] y, float[n,4] z)",
            "its input `x` is float16[?, 4], not float32[?, 4]",
        ),
        (
            "(float[1,4] x) => (float[n,4] y, float[n,4] z)",
            "its input `x` is float32[1, 4], not float32[?, 4]",
        ),
        ("(float[n,4] x) => (float[n,4] z, float[n,4] y)", "its outputs are `z`, `y`, not `y`, `z`"),
        (
            "(float[n,4] x) => (float[n,8] y, float[n,4] z)",
            "its output `y` is float32[?, 8], not float32[?, 4]",
        ),
        ("(float[batch,4] x, float w) => (float[a,b] y, float[1,4] z) <float w = {1}>", None),
    ],
)
def test_a_variant_fits_only_with_the_same_inputs_and_outputs(signature, reason):
    own = graph("g (float[n,4] x) => (float[n,4] y, float[n,4] z) {y = Relu(x) z = Neg(x)}")
    graph(f"g {signature} {{y = Relu(x) z = Neg(x)}}", "model_int8.onnx")
    decision = decide(own)
    if reason is None:
        assert decision.plan.variant == "int8"
    else:
        assert misfit(decision) == reason
        assert f"rule `other` cannot have variant `int8`: {reason}" in decision.warnings


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda path: write(path, LFS_POINTER), "a Git LFS pointer"),
        (lambda path: write(path, matmul("other.onnx").read_bytes()[:-40]), "truncated"),
        (lambda path: matmul(path, weights="../outside.bin"), "outside its folder"),
        pytest.param(lambda path: os.mkfifo(path), "model_int8.onnx", marks=pytest.mark.unix),
    ],
)
def test_a_sibling_is_as_untrusted_as_any_model(make, reason):
    own = matmul("tiny/model.onnx")
    make("tiny/model_int8.onnx")
    assert reason in misfit(decide(own))


def test_a_sibling_whose_precision_cannot_be_read_is_warned_of():
    own, _ = matmul("model.onnx"), write("model_int8.onnx", LFS_POINTER)
    write("model_fp16.onnx", b"")
    decision = decide(own, SIBLINGS.replace("model.as_asked: false", "model.precision: int8"))
    empty, pointer = alarms(evaluation_of(decision))
    assert ("`fp16`" in empty, "`int8`" in pointer, "a Git LFS pointer" in pointer) == (True, True, True)


def test_a_path_that_no_file_can_have_is_a_misfit():
    write("listed.json", model_data({"name": "odd", "files": [{"path": "a\0b", "sha256": "ab" * 32}]}))
    decision = decide(matmul("model.onnx"), SIBLINGS.replace("siblings", "listed.json"))
    assert misfit(decision) == "its file is not on this machine"


@pytest.mark.parametrize("source", ["store", "store/listed.yaml", "store/package.json"])
def test_a_damaged_variant_does_not_cost_the_others(source):
    own, _ = matmul("own.onnx"), matmul("store/model_int8.onnx", scale=2)
    write("store/model_fp16.onnx", LFS_POINTER)
    paths = {name: f"model_{name}.onnx" for name in ("fp16", "int8")}
    write("store/listed.yaml", model_data(*({"name": n, "files": [{"path": p}]} for n, p in paths.items())))
    packaged = {
        n: {"variant_directory": ".", "executor_info": {"ort": {"model_file": p}}} for n, p in paths.items()
    }
    write("store/package.json", {"schema_version": "1.0", "components": {"all": {"variants": packaged}}})
    for _ in ("cold", "cached"):
        decision = decide(own, SIBLINGS.replace("siblings", source))
        assert decision.plan.variant == "int8"
        assert "a Git LFS pointer" in decision.candidates[-1].reason
    checked = CliRunner().invoke(main, ["check", "--strict", "site.yaml"])
    assert (checked.exit_code, "a Git LFS pointer" in checked.output) == (1, True)


def test_a_mistake_in_the_manifest_keeps_its_place():
    write("listed.yaml", MANIFEST.replace("name: half", "nmae: half"))
    decision = decide(matmul("model.onnx"), SIBLINGS.replace("siblings", "listed.yaml"))
    assert "listed.yaml:5:6: unknown key `nmae`" in decision.warnings[0]
    assert "listed.yaml:5:6" in CliRunner().invoke(main, ["check", "site.yaml"]).output


def test_one_file_is_a_variant_of_its_own_name():
    own, _ = matmul("model.onnx"), matmul("store/small.onnx", scale=2)
    assert decide(own, SIBLINGS.replace("siblings", "store/small.onnx")).plan.variant == "small"


def test_a_sibling_is_not_used_once_its_source_is_replaced_until_it_is_made_again():
    own, sibling = matmul("model.onnx"), matmul("model_int8.onnx", scale=2)
    os.utime(sibling, (1e9, 1e9))  # Its age alone says nothing.
    assert decide(own).plan.variant == "int8"
    assert "the program's file has changed" in misfit(decide(matmul(own, scale=5)))
    matmul(sibling, scale=6)
    assert decide(own).plan.variant == "int8"


def test_a_program_that_saves_its_graph_keeps_its_own_file():
    own, _ = matmul("model.onnx"), matmul("model_int8.onnx", scale=2)
    assert "saves the graph" in misfit(decide(own, session={"optimized_model_filepath": "saved.onnx"}))


def test_a_manifest_that_lists_the_programs_file_names_it_once():
    own = shutil.copy(matmul("store/model.onnx"), "copy.onnx")
    matmul("store/half.onnx", scale=2), write("store/model.yaml", MANIFEST)
    decision = decide(own, "models: [{id: ours, variants_from: store}]\n" + OTHER)
    assert (decision.model.name, files(decision)) == ("copy", {"full": "copy.onnx", "half": "half.onnx"})


def test_bytes_get_a_manifests_variants_and_no_siblings():
    own, _ = matmul("store/model.onnx").read_bytes(), matmul("store/half.onnx", scale=2)
    write("store/model.yaml", MANIFEST)
    assert decide(own, "models: [{id: ours, variants_from: store}]\n" + OTHER).plan.variant == "half"
    assert decide(own).plan.variant == "default"


def test_a_component_stands_in_for_one_file_of_several():
    for scale, stem in enumerate(["encoder_model", "decoder_model", "encoder_model_int8"]):
        matmul(f"store/{stem}.onnx", scale=scale)
    own, rule = matmul("own.onnx", scale=9), "models: [{id: ours, variants_from: store%s}]\n" + OTHER
    assert {each.reason for each in decide(own, rule % "").candidates if not each.rank} == {
        "it has several sub-models, and the rule names no `component`"
    }
    recorded = decide(own, rule % ", component: encoder_model")
    assert files(recorded)["int8"] == "encoder_model_int8.onnx"
    edited = decide_as_run(
        policy(rule % ", component: decoder_model"), machine(CPU), recorded.model, caller={}
    )
    assert Path(edited.plan.files[0].path).name == "decoder_model.onnx"


@pytest.mark.parametrize("included", [False, True])
def test_a_bundle_holds_the_manifest_and_the_hashes_of_its_files(included):
    own, _ = matmul("release/store/model.onnx"), matmul("release/store/half.onnx", scale=2)
    write("release/store/model.yaml", MANIFEST)
    write("release/site.yaml", "version: 1\nmodels: [{id: ours, variants_from: store/model.yaml}]\n" + OTHER)
    bundle("release/site.yaml", output="release/site.bundle")
    Path("release/store/model.yaml").unlink()
    Path("release").rename("host")
    loaded = ortpolicy.load_policy("host/site.bundle", *["builtin:default"] * included)
    own = Path("host/store/model.onnx")
    assert Path(decide(own, loaded).plan.files[0].path).resolve() == Path("host/store/half.onnx").resolve()
    assert CliRunner().invoke(main, ["check", "host/site.bundle"]).exit_code == 0
    matmul("host/store/half.onnx", scale=3)
    assert "the sha256 of" in misfit(decide(own, loaded))
    Path("host/store/half.onnx").unlink()
    assert misfit(decide(own, loaded)) == "its file is not on this machine"


def test_a_bundles_variants_are_not_used_once_the_source_beside_them_has_changed():
    own, _ = matmul("model.onnx"), matmul("half.onnx", scale=2)
    write("listed.yaml", MANIFEST), policy("models: [{id: ours, variants_from: listed.yaml}]\n" + OTHER)
    loaded = ortpolicy.load_policy(bundle("site.yaml"))
    assert decide(own, loaded).plan.variant == "half"
    decision = decide(matmul(own, scale=5), loaded)
    assert decision.plan.files[0].path == str(own.absolute())
    assert "the program's file has changed" in decision.warnings[-1]


def test_a_bundle_that_was_made_without_the_files_reads_their_facts_on_the_host():
    content = matmul("half.onnx", scale=2).read_bytes()
    Path("half.onnx").unlink()
    file = {"path": "half.onnx", "sha256": hashlib.sha256(content).hexdigest()}
    write("listed.json", model_data({"name": "half", "files": [file]}))
    policy(SIBLINGS.replace("siblings", "listed.json"))
    loaded, _ = ortpolicy.load_policy(bundle("site.yaml")), write("half.onnx", content)
    half = decide(matmul("model.onnx"), loaded).model.variants[1]
    assert (half.misfit, half.precision, half.size) == (None, "fp32", len(content))


def test_a_bundle_is_not_made_without_the_manifest():
    policy("models: [{id: ours, variants_from: gone.yaml}]")
    with pytest.raises(ortpolicy.InputError, match=r"gone\.yaml"):
        bundle("site.yaml")


def test_decide_with_a_caller_names_the_model_and_applies_the_rules_as_run_would():
    matmul("tiny/onnx/model.onnx"), matmul("tiny/onnx/model_int8.onnx", scale=2)
    policy(SIBLINGS.replace("ours,", "ours, when: {model.name: tiny, caller.package: app},"), default=True)
    write("host.json", inventory_data(CPU))

    def winner(*flags):
        command = [
            "decide",
            "tiny/onnx/model.onnx",
            "--policy",
            "site.yaml",
            "--inventory",
            "host.json",
            "--json",
        ]
        return json.loads(CliRunner().invoke(main, [*command, *flags]).stdout)["plan"]["variant"]

    assert [winner("--caller", "app"), winner("--caller", "other"), winner()] == [
        "int8",
        "default",
        "default",
    ]


def test_the_commands_say_what_a_models_rule_needs():
    matmul("tiny/onnx/model.onnx"), policy(SIBLINGS), write("host.json", inventory_data(CPU))
    assert "its `model.name` is tiny" in CliRunner().invoke(main, ["model", "tiny/onnx/model.onnx"]).output
    case = {
        "name": "a",
        "inventory": "host.json",
        "model": "tiny/onnx/model.onnx",
        "expect": {"variant": "int8"},
    }
    write("a.test.yaml", {"version": 1, "policy": "site.yaml", "cases": [case]})
    assert "a case that has a `caller`" in CliRunner().invoke(main, ["test"]).output
    policy(SIBLINGS.replace("siblings", "sibling"))
    assert "did you mean `siblings`" in CliRunner().invoke(main, ["check", "site.yaml"]).output
