"""ONNX Runtime's model packages."""

import copy
import itertools
import json
import random
import shutil
from pathlib import Path

import onnxruntime
import pytest

import ortpolicy
from model_support import WEIGHTS_FOLDER, as_hub_cache, matmul, only, refusal, scale_of
from support import CPU, machine, onnx_file, policy, with_plugins, write

CPU_EP, OPENVINO = "CPUExecutionProvider", "OpenVINOExecutionProvider"
ASSET = "sha256:" + "ab" * 32
needs_package_api = pytest.mark.skipif(not hasattr(onnxruntime, "ModelPackage"), reason="needs ORT 1.32")


def body(ep=CPU_EP, model_file="model.onnx", session_options=None, provider_options=None, **fields):
    info = {
        "model_file": model_file,
        "session_options": session_options,
        "provider_options": provider_options,
    }
    return {"ep": ep, "executor_info": {"ort": {key: each for key, each in info.items() if each}}, **fields}


def package(components=None, *, variant=None, **fields):
    matmul("pkg/cpu/model.onnx")
    components = components or {"main": {"variants": {"cpu": variant or body()}}}
    return write("pkg/manifest.json", {"schema_version": "1.0", "components": components, **fields}).parent


def cpu_only(rules=""):
    return policy(with_plugins() + rules)


def test_external_components_and_metadata_load():
    matmul("pkg/decoder/gpu-files/m.onnx")
    write("pkg/decoder/gpu-files/ort.json", {"model_file": "m.onnx", "provider_options": {"use_tf32": "0"}})
    variants = {
        "cuda": {
            "variant_directory": "gpu-files",
            "ep": "CUDAExecutionProvider",
            "device": "gpu",
            "compatibility_string": "sm_89",
            "executor_info": {"ort": "ort.json"},
            "additional_metadata": {"goal": "speed", "kv": {"bits": 8}},
        },
        "not-installed": body(),
        "another-runtime": {"executor_info": {"other": {}}},
    }
    write("pkg/decoder/component.json", {"variants": variants, "additional_metadata": {"goal": "any"}})
    folder = package({"decoder": "decoder"}, package_name="phi", package_version="4.0", schema_version="1.7")
    model = ortpolicy.load_model(folder)
    cuda, absent = model.variants
    assert (model.name, model.model_version) == ("phi", "4.0")
    assert (cuda.ep, cuda.device_type, cuda.precision) == ("CUDAExecutionProvider", "gpu", "fp32")
    assert (cuda.files[0].compatibility_info, cuda.provider_options) == ("sm_89", {"use_tf32": "0"})
    assert cuda.metadata == {"goal": "speed", "kv.bits": "8"}
    assert (absent.name, absent.present, absent.metadata) == ("not-installed", False, {"goal": "any"})
    assert ortpolicy.load_model(write("saved.json", model.to_dict())) == model


def test_a_variants_options_reach_the_session_and_rules_outrank_them():
    options = {
        "session.intra_op_num_threads": "1",
        "session.graph_optimization_level": "disable_all",
        "session.disable_prepacking": "1",
    }
    folder = package(variant=body(session_options=options))
    rules = cpu_only("options: [{id: threads, session: {intra_op_num_threads: 2}}]")
    used = ortpolicy.create_session(folder, policy=rules).get_session_options()
    assert used.intra_op_num_threads == 2
    assert used.graph_optimization_level == onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    assert used.get_session_config_entry("session.disable_prepacking") == "1"


def test_weights_in_a_shared_asset_count_and_run():
    folder = package(variant=body(session_options={WEIGHTS_FOLDER: ASSET}))
    asset = Path("pkg/shared_assets", ASSET.replace(":", "-"))
    path = matmul("pkg/cpu/model.onnx", weights="w.bin", folder=asset, scale=5)
    model = ortpolicy.load_model(folder)
    assert model.variants[0].size == path.stat().st_size + (asset / "w.bin").stat().st_size
    saved = write("elsewhere/saved.json", model.to_dict())
    assert ortpolicy.load_model(saved) == model
    assert scale_of(ortpolicy.create_session(folder, policy=cpu_only())) == 5
    shutil.rmtree(folder)
    assert ortpolicy.load_model(saved) == model


@pytest.mark.isolated
def test_weights_in_a_shared_asset_run_with_compile_on(openvino):
    folder = package(variant=body(OPENVINO, session_options={WEIGHTS_FOLDER: ASSET}))
    matmul(
        "pkg/cpu/model.onnx", weights="w.bin", folder=f"pkg/shared_assets/{ASSET.replace(':', '-')}", scale=4
    )
    rules = policy("options: [{id: once, compile: true}]")
    assert [scale_of(ortpolicy.create_session(folder, policy=rules)) for _ in range(2)] == [4, 4]


def test_components_that_ask_for_the_same_are_roles():
    matmul("pkg/cpu/decoder.onnx", scale=2)
    decoder = body(model_file="decoder.onnx", additional_metadata={"kv": "int8"})
    folder = package({"encoder": {"variants": {"cpu": body()}}, "decoder": {"variants": {"cpu": decoder}}})
    model, rules = ortpolicy.load_model(folder), cpu_only()
    assert model.variants[0].stated["model.metadata.decoder.kv"] == "int8"
    sessions = ortpolicy.apply(rules.decide(ortpolicy.discover(rules), model)).sessions
    assert {role: scale_of(session) for role, session in sessions.items()} == {"encoder": 1, "decoder": 2}


def test_components_that_differ_are_chosen_by_name():
    folder = package(
        {"encoder": {"variants": {"cpu": body()}}, "decoder": {"variants": {"cpu": body(OPENVINO)}}}
    )
    assert "choose one as the `component`: `encoder`, `decoder`" in refusal(folder)
    assert only(folder, component="decoder").ep == OPENVINO
    assert "did you mean `decoder`?" in refusal(folder, component="decode")


def test_variants_are_ranked_across_all_eps():
    variants = {name: body(ep, variant_directory="cpu") for name, ep in (("plain", CPU_EP), ("ov", OPENVINO))}
    model = ortpolicy.load_model(package({"main": {"variants": variants}}))
    rules = policy("devices: [{id: ov, when: {ep.name: openvino}, prefer: faster}]")
    assert rules.decide(machine(CPU | {"eps": ["CPU", "OpenVINO"]}), model).plan.variant == "ov"
    assert rules.decide(machine(CPU), model).plan.variant == "plain"


@pytest.mark.parametrize(
    "fields",
    [
        {"variant": body(model_file="../../out/model.onnx")},
        pytest.param({"variant": body(model_file="link.onnx")}, marks=pytest.mark.unix),
        {"variant": body(model_file="C:/out/model.onnx")},
        {"variant": body(model_file=f"{ASSET}/../../../out/model.onnx")},
        {"variant": body(variant_directory="../out")},
        {"variant": body(session_options={WEIGHTS_FOLDER: "../../out"})},
        {"variant": {"executor_info": {"ort": "../../out/info.json"}}},
        {"components": {"main": "../out"}},
        {"components": {"main": {"variants": {"../out": body()}}}},
        {"shared_assets": {ASSET: "../out"}},
    ],
)
def test_a_path_that_leaves_a_portable_package_is_refused(fields):
    folder = package(**fields)
    outside = matmul("out/model.onnx").absolute()
    if "link.onnx" in str(fields):
        Path("pkg/cpu/link.onnx").symlink_to(outside)
    assert "` leaves " in refusal(folder)


def test_an_installed_package_may_keep_its_assets_elsewhere():
    matmul("out/model.onnx", weights="w.bin", folder="weights")
    variant = body(model_file="../../out/model.onnx", session_options={WEIGHTS_FOLDER: ASSET})
    folder = package(
        variant=variant, layout="installed", shared_assets={ASSET: str(Path("weights").absolute())}
    )
    model = ortpolicy.load_model(folder)
    assert model.variants[0].config == {WEIGHTS_FOLDER: str(Path("weights").absolute())}
    assert ortpolicy.load_model(write("elsewhere/saved.json", model.to_dict())) == model


@pytest.mark.unix
def test_a_package_in_the_hub_cache_loads():
    model = ortpolicy.load_model(as_hub_cache(package()))
    assert (model.name, model.variants[0].ops) == ("tiny", ("MatMul",))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"schema_version": "2.0"}, "unknown package version `2.0`"),
        ({"layout": "instaled"}, "did you mean `installed`?"),
        ({"components": {"main": {"variants": {}}}}, "has no variant for ONNX Runtime"),
        ({"components": {"main": "cpu"}}, "there is no file"),
        ({"variant": body(device="tpu")}, "unknown device `tpu`"),
        ({"variant": body(model_file="gone.onnx")}, "there is no file"),
        ({"variant": body(session_options={"session.enable_profiling": "p"})}, "profiling` writes files"),
        ({"variant": body(session_options={"session.inter_op_num_threads": "many"})}, "found `many`"),
        ({"variant": body(provider_options={"backend_path": "x.so"})}, "`backend_path` loads a library"),
    ],
)
def test_a_bad_package_is_refused(fields, words):
    assert words in refusal(package(**fields))


def test_any_json_in_a_package_gives_a_model_that_saves_or_an_error():
    def places(data):
        for key in data:
            yield data, key
            yield from places(data[key]) if isinstance(data[key], dict) else ()

    variant = body(
        session_options={WEIGHTS_FOLDER: "w", "a": "b"}, device="cpu", additional_metadata={"a": 1}
    )
    components = {name: {"variants": {"cpu": variant}} for name in "ab"}
    manifest = package(components, shared_assets={ASSET: "cpu"}, package_name="p") / "manifest.json"
    seed, chance, loaded = json.loads(manifest.read_text()), random.Random(4), 0
    junk = [None, True, 7, "", " ", "\0", "\ud800", "x" * 5000, "sha256:", "cpu", ".", [], [1], {}, {"a": {}}]
    for _ in range(200):
        data = copy.deepcopy(seed)
        parent, key = chance.choice(list(places(data)))
        parent[key] = chance.choice(junk)
        try:
            model = ortpolicy.load_model(write(manifest, data), component=chance.choice(["a", None]))
        except ortpolicy.Error:
            continue
        loaded += 1
        assert ortpolicy.load_model(write("saved.json", model.to_dict())) == model
    assert 20 < loaded < 180


def authored(name, variants, assets):
    """A package that ORT writes. Each variant's `model_file` is in the folder `assets`."""
    writer = onnxruntime.ModelPackage()
    writer.set_metadata("tiny", "1.2")
    asset = writer.add_shared_asset(assets)
    writer.set_component_inline("main", json.dumps({"variants": {}}))
    for key, fields in variants.items():
        fields = dict(fields)
        info = {"model_file": f"{asset}/{fields.pop('model_file')}"}
        writer.set_variant("main", key, json.dumps(fields))
        writer.set_variant_executor_info_inline("main", key, "ort", json.dumps(info))
    writer.commit(name)
    return name


@needs_package_api
def test_a_package_that_ort_wrote_runs():
    matmul("assets/m.onnx", weights="w.bin", scale=7)
    folder = authored("pkg", {"cpu": {"ep": CPU_EP, "model_file": "m.onnx"}}, "assets")
    assert ortpolicy.load_model(folder).model_version == "1.2"
    assert scale_of(ortpolicy.create_session(folder, policy=cpu_only())) == 7


@needs_package_api
@pytest.mark.isolated
def test_we_agree_with_orts_selector(openvino):
    def options_for(ep):
        options = onnxruntime.SessionOptions()
        devices = [each for each in onnxruntime.get_ep_devices() if each.ep_name == ep]
        options.add_provider_for_devices(devices[:1], {})
        return options

    rules = policy(default=True)
    ortpolicy.discover(rules)
    source = str(matmul("assets/m.onnx").absolute())
    compiler = onnxruntime.ModelCompiler(options_for(OPENVINO), source, embed_compiled_data_into_model=False)
    compiler.compile_to_file(str(Path("assets/ctx.onnx").absolute()))
    compiled = only("assets/ctx.onnx")
    current = compiled.files[0].compatibility_info
    assert (compiled.ep, compiled.size > Path("assets/ctx.onnx").stat().st_size) == (OPENVINO, True)
    offered = {
        "plain": {"ep": CPU_EP, "model_file": "m.onnx"},
        "source": {"ep": OPENVINO, "model_file": "m.onnx"},
        "npu": {"ep": OPENVINO, "device": "npu", "model_file": "m.onnx"},
        "compiled": {"ep": OPENVINO, "compatibility_string": current, "model_file": "ctx.onnx"},
        "stale": {
            "ep": OPENVINO,
            "compatibility_string": current.replace("202", "199"),
            "model_file": "ctx.onnx",
        },
    }
    folders = [
        authored("-".join(names), {n: offered[n] for n in names}, "assets")
        for names in itertools.permutations(offered, 3)
    ]
    models = [ortpolicy.load_model(folder) for folder in folders]
    inventory, answers = ortpolicy.discover(rules, models=models), set()
    for (folder, model), ep in itertools.product(zip(folders, models, strict=True), (OPENVINO, CPU_EP)):
        plan = rules.decide(inventory, model, ep=ep, device="cpu").plan
        try:
            wanted = onnxruntime.ModelPackageOptions(options_for(ep))
            theirs = (
                onnxruntime.ModelPackageContext(folder)
                .select_component("main", wanted)
                .get_selected_variant_name()
            )
        except Exception as error:  # noqa: BLE001 (ORT's errors share no other base)
            theirs = None if "No suitable model variant" in str(error) else error
        assert (plan and plan.variant) == theirs, (folder, ep)
        answers.add(theirs)
    assert answers == {"plain", "source", "compiled", None}


def from_olive(released, **parts):
    """A package as Olive's `generate-model-package` lays it out, in release 0.13 or after it."""
    for role, part in parts.items():
        variants = {"variants": {"npu": {"ep": "QNNExecutionProvider"}}}
        write(f"p/models/{role}/{'metadata' if released else 'component'}.json", variants)
        name = "genai_config_overlay.json" if released else "genai_config.json"
        write(f"p/models/{role}/npu/{name}", {"model": {"type": "phi3v", role: part}})
        for stage in part.get("pipeline", [{role: part}])[0].values():
            onnx_file(f"p/models/{role}/npu/{stage['filename']}")
    components = list(parts) if released else {role: f"models/{role}" for role in parts}
    return write("p/manifest.json", {"schema_version": 1 if released else "1.0", "components": components})


@pytest.mark.parametrize("released", [True, False])
def test_olives_packages_name_their_files_and_family_in_genais_configuration(released):
    stages = {"pipeline": [{"context": {"filename": "a.onnx"}, "head": {"filename": "b.onnx"}}]}
    path = from_olive(released, decoder=stages, vision={"filename": "vision/model.onnx"})
    whole, vision = ortpolicy.load_model(path.parent), ortpolicy.load_model(path, component="vision")
    (variant,) = whole.variants
    assert (whole.arch, variant.ep, variant.metadata["framework"]) == (
        "phi3v",
        "QNNExecutionProvider",
        "genai",
    )
    assert [file.role for file in variant.files] == ["decoder.context", "decoder.head", "vision"]
    assert [(file.role, file.path) for file in vision.variants[0].files] == [(None, variant.files[2].path)]
