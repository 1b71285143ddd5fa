"""`install`, in this process and on the CPU EP: a governed program behaves as it does alone."""

import gc
import logging
import os
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime import InferenceSession

import ortpolicy
import standin
from audit_support import audit, records
from ortpolicy.programs import decisions
from ortpolicy.storage import changes
from program_support import CPU_EP, adder, app, applied, caller, external, site
from support import ROOT, onnx_file, write

X = {"x": np.float32([-1, 2, -3, 4])}
RELU, NEG = [0, 2, 0, 4], [1, -2, 3, -4]


@pytest.fixture
def installed():
    with ortpolicy.install(site(), audit="audit"):
        yield


def answer(session):
    return session.run(None, X)[0].tolist()


def vendors_session(path):
    """A session that the package `vendor` builds."""
    return eval("ort.InferenceSession(path)", {"__name__": "vendor.engine", "ort": ort, "path": path})


class Picklable(InferenceSession):
    """Keeps its path, and is rebuilt from it."""

    def __init__(self, path, **keywords):
        super().__init__(path, **keywords)
        self.path = path

    def __getstate__(self):
        return {"path": self.path}

    def __setstate__(self, state):
        self.__init__(state["path"])


def test_subclasses_pickles_and_set_providers_are_each_a_request(installed):
    session = Picklable(str(onnx_file()), providers=[CPU_EP])
    copy = pickle.loads(pickle.dumps(session))
    copy.set_providers([(CPU_EP, {"use_arena": 1})])
    assert (type(copy), copy._model_path, answer(session), answer(copy)) == (
        Picklable,
        "model.onnx",
        RELU,
        RELU,
    )
    assert [caller(record).get("providers") for record in applied()] == [
        [{"name": CPU_EP}],
        [{"name": CPU_EP}],
        [{"name": CPU_EP, "options": {"use_arena": "1"}}],
    ]
    assert audit("verify", "audit").exit_code == audit("replay", "audit").exit_code == 0


def test_undoing_it_leaves_onnx_runtime_and_the_environment_as_they_were():
    def state():
        return (
            dict(vars(InferenceSession)),
            dict(vars(ort.SessionOptions)),
            ort.get_ep_devices,
            list(sys.meta_path),
        )

    policy = site()
    before, variables = state(), dict(os.environ)
    with ortpolicy.install(policy, audit="outer"):
        with ortpolicy.install(policy, audit="inner"):
            InferenceSession(onnx_file())
        session = InferenceSession(onnx_file())
    session.set_providers([CPU_EP])
    assert (answer(session), len(applied("inner")), len(applied("outer"))) == (RELU, 1, 1)
    assert (state(), dict(os.environ)) == (before, variables)


def test_a_child_process_is_governed_even_in_another_folder_and_environment(installed):
    script = app(f"ort.InferenceSession({str(onnx_file().absolute())!r})").absolute()
    others = {name: value for name, value in os.environ.items() if not name.startswith("ORTPOLICY_")}
    subprocess.run([sys.executable, script], cwd="/", env=others, check=True)
    assert [caller(record)["package"] for record in applied()] == ["__main__"]


def test_the_programs_options_stand_between_the_users_rules_and_the_built_in_ones():
    rules = "options: [{id: mine, session: {inter_op_num_threads: 3}, config: {a.b: rule}}]"
    with ortpolicy.install(site(rules=rules), audit="audit", workers=1024):
        options = ort.SessionOptions()
        options.inter_op_num_threads, options.enable_cpu_mem_arena = 1, False
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.add_session_config_entry("a.b", "program")
        options.add_session_config_entry("c.d", "${kept}")
        options.add_free_dimension_override_by_name("n", 4)
        session = InferenceSession(adder(), options, disabled_optimizers=["ConstantFolding"])
        seen = session.get_session_options()
    real = session._sess.session_options
    for each in (real, seen):
        assert (each.inter_op_num_threads, each.enable_cpu_mem_arena) == (3, False)
        assert each.graph_optimization_level == ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        assert [each.get_session_config_entry(key) for key in ("a.b", "c.d")] == ["rule", "${kept}"]
    assert (real.intra_op_num_threads, seen.intra_op_num_threads) == (1, 0)  # the built-in limit is unseen
    assert (session.get_inputs()[0].shape, options.inter_op_num_threads) == ([4], 1)
    assert caller(applied()[0])["session"] == {
        "inter_op_num_threads": 1,
        "enable_cpu_mem_arena": False,
        "graph_optimization_level": "ORT_ENABLE_BASIC",
        "free_dimensions": {"n": 4},
        "disabled_optimizers": ["ConstantFolding"],
    }


def test_options_can_be_changed_used_again_and_taken_from_another_session(installed):
    options = ort.SessionOptions()
    options.add_session_config_entry("a.b", "c")
    first = InferenceSession(onnx_file(), options)
    options.intra_op_num_threads = 1
    InferenceSession(onnx_file(), options)
    InferenceSession(onnx_file(), first.get_session_options())
    assert [(caller(each).get("session"), caller(each)["config"]) for each in applied()] == [
        (None, {"a.b": "c"}),
        ({"intra_op_num_threads": 1}, {"a.b": "c"}),
        (None, {"a.b": "c"}),
    ]
    assert not options.has_providers()


def test_weights_that_the_program_hands_over_are_used(installed):
    def with_weights(path, add):
        options, tens = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(np.full(4, 10, np.float32))
        add(options, tens)
        return answer(InferenceSession(path, options))

    assert with_weights(adder(), lambda options, tens: options.add_initializer("w", tens)) == [9, 12, 7, 14]
    path = external("gone/model.onnx")
    Path("gone/weights.bin").unlink()
    given = with_weights(path, lambda options, tens: options.add_external_initializers(["w"], [tens]))
    assert (given, len(applied())) == ([9, 12, 7, 14], 2)


def test_bytes_with_a_folder_of_weights(installed):
    options = ort.SessionOptions()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", "parts")
    session = InferenceSession(external("parts/model.onnx").read_bytes(), options)
    assert (answer(session), session._model_path, len(applied())) == ([0, 3, -2, 5], None, 1)


def missing_weights():
    path = external("gone/model.onnx")
    Path("gone/weights.bin").unlink(missing_ok=True)
    return path


@pytest.mark.parametrize(
    "source",
    [
        lambda: "absent.onnx",
        lambda: "",
        lambda: b"",
        lambda: ".",
        lambda: 7,
        lambda: b"not a model",
        lambda: write("page.onnx", "<html>"),
        lambda: write("model.json", {"version": 1, "variants": []}),
        lambda: onnx_file(ops=["NoSuchOperator"]),
        missing_weights,
    ],
)
def test_a_bad_model_raises_what_onnx_runtime_does(source):
    def error():
        with pytest.raises(Exception, match=r".") as caught:
            InferenceSession(source(), providers=[CPU_EP])
        return caught.type, str(caught.value).replace(f"{Path.cwd()}/", "").partition("\n")[0]

    alone = error()
    with ortpolicy.install(site(), audit="audit"):
        assert error() == alone


@pytest.mark.filterwarnings("ignore:Specified provider", "ignore:Duplicate provider")
@pytest.mark.parametrize(
    "providers",
    [None, [], ["NoSuchExecutionProvider"], ["CUDAExecutionProvider", CPU_EP], CPU_EP, [7], "available"],
)
def test_the_program_sees_the_providers_that_it_would_alone(providers, capsys):
    def seen():
        names = [name for name in ort.get_available_providers() if name.startswith(("Azure", "CPU"))]
        session = InferenceSession(onnx_file(), providers=names if providers == "available" else providers)
        return session.get_providers(), session.get_provider_options(), capsys.readouterr().out

    alone = seen()
    with ortpolicy.install(site(), audit="audit"):
        assert (seen(), len(applied())) == (alone, 1)


def test_a_denial_names_its_rule_and_is_recorded():
    rules = "devices: [{id: not-here, when: {caller.package: vendor}, deny: not approved}]"
    with ortpolicy.install(site(rules=rules), audit="audit"):
        with pytest.raises(ortpolicy.ApplyError, match="not approved"):
            vendors_session(onnx_file())
        assert answer(InferenceSession(onnx_file())) == RELU
    assert [record["event"] for record in records()][:3] == ["run", "decision", "failed"]


def test_a_session_stays_with_the_package_that_built_it(installed):
    vendors_session(onnx_file()).set_providers([CPU_EP])
    assert [caller(record)["package"] for record in applied()] == ["vendor"] * 2


def test_the_programs_own_operators_are_loaded(installed):
    library = standin.build(Path.cwd(), ROOT / "tests/ort/custom_op.c")
    text = '<ir_version: 9, opset_import: ["test": 1]> g (float[4] x) => (float[4] y) {y = test.Twice(x)}'
    options = ort.SessionOptions()
    options.register_custom_ops_library(f"./{library.name}")
    assert answer(InferenceSession(onnx.parser.parse_model(text).SerializeToString(), options)) == [
        -2,
        4,
        -6,
        8,
    ]
    assert caller(applied()[0])["session"] == {"custom_ops_libraries": [str(library)]}


def test_ortpolicys_own_sessions_are_decided_once_and_by_the_same_policy():
    with ortpolicy.install(policy := site(), audit="audit"):
        ortpolicy.create_session(onnx_file())
    (record,) = applied()
    assert (record["policy_digest"], "caller" in record.get("request", {})) == (policy.digest, False)


def test_threads_share_one_discovery_and_equal_requests_one_decision(installed, monkeypatch):
    calls = []
    for owner, name in [(decisions, "discover"), (ortpolicy.Policy, "decide")]:
        real = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *a, real=real, name=name, **k: calls.append(name) or real(*a, **k)
        )
    content = onnx_file().read_bytes()
    with ThreadPoolExecutor(4) as pool:
        sessions = list(pool.map(InferenceSession, [bytes(bytearray(content)) for _ in range(8)]))
    assert (list(map(answer, sessions)), calls, len(applied())) == ([RELU] * 8, ["discover", "decide"], 8)


@pytest.mark.parametrize("settled", [True, False])
def test_a_model_that_is_replaced_is_read_again(installed, monkeypatch, settled):
    monkeypatch.setattr(changes.FileState, "settled", settled)
    for op, expected in [("Neg", NEG), ("Abs", [1, 2, 3, 4])]:
        onnx_file("next.onnx", ops=[op]).replace("model.onnx")
        assert answer(InferenceSession("model.onnx")) == expected
        assert answer(InferenceSession(Path("model.onnx").read_bytes())) == expected
    assert len({record["model_sha256"] for record in applied()}) == 2


def test_a_session_is_freed_as_soon_as_the_program_drops_it(installed):
    gc.disable()
    try:
        session = weakref.ref(InferenceSession(onnx_file()))
        assert session() is None
    finally:
        gc.enable()


def test_what_escapes_the_policy_is_said_once(caplog):
    early = ort.SessionOptions()
    early.add_session_config_entry("a.b", "c")
    with ortpolicy.install(site()), caplog.at_level(logging.WARNING, "ortpolicy"):
        early.add_session_config_entry("d.e", "f")
        for _ in range(2):
            InferenceSession(onnx_file(), early)
    assert caplog.text.count("made before `install`") == 1


@pytest.mark.skipif(not hasattr(ort, "ModelPackageContext"), reason="this ONNX Runtime has no model packages")
def test_a_session_that_onnx_runtime_makes_from_a_package_is_said_to_escape(installed, caplog):
    onnx_file("package/plain/model.onnx")
    variant = {"ep": CPU_EP, "executor_info": {"ort": {"model_file": "model.onnx"}}}
    write(
        "package/manifest.json",
        {"schema_version": "1.0", "components": {"main": {"variants": {"plain": variant}}}},
    )
    wanted = ort.ModelPackageOptions(ort.SessionOptions())
    session = ort.ModelPackageContext("package").select_component("main", wanted).create_session()
    assert (answer(session), "are not governed" in caplog.text) == (RELU, True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"policy": "absent.yaml"}, "absent.yaml"),
        ({"context": {"gaol": "x"}}, "no context key"),
        ({"workers": 0}, "`workers`"),
        ({"audit": 7}, "`audit`"),
        (
            {"policy": pickle.loads(pickle.dumps(ortpolicy.load_policy("builtin:default")))},
            "files are not known",
        ),
    ],
)
def test_a_mistake_is_raised_at_once_and_installs_nothing(arguments, words):
    with pytest.raises(ortpolicy.InputError, match=words):
        ortpolicy.install(**arguments)
    assert "ORTPOLICY_RUN" not in os.environ
    assert not hasattr(InferenceSession._create_inference_session, "__wrapped__")
