"""Every kind of input and output is guarded, through `create_session` and after `install()`."""

import numpy as np
import onnxruntime
import pytest
from onnxruntime import OrtValue

import ortpolicy
from audit_support import records
from ortpolicy.sessions.background import background
from ortpolicy.sessions.moving import Mover
from session_support import CPU_EP, NEVER_WAITS, X, answer, graph, relu, until
from standin import Fault
from support import onnx_file, policy, with_plugins

pytestmark = pytest.mark.isolated

WIDE = 5000000123
BFLOAT16 = 16  # This is ONNX's number for a type that NumPy lacks.


def beside_relu(inputs="", outputs="", nodes="", initializers=""):
    signature = f"g (float[n] x{inputs and ', '}{inputs}) => (float[n] y{outputs and ', '}{outputs})"
    return f"{signature} {initializers} {{y = Relu(x) {nodes}}}"


def bfloat16():
    return OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint16([0x3F80]), BFLOAT16)


KINDS = {
    "strided": (beside_relu(), {"x": np.repeat(X, 2)[::2]}),
    "list": (beside_relu(), {"x": X.tolist()}),
    "OrtValue": (beside_relu(), {"x": OrtValue.ortvalue_from_numpy(X)}),
    "scalar": (beside_relu("float a", "float b", "b = Sin(a)"), {"a": np.array(1, "f")}),
    "empty": (beside_relu("int64[m] a", "int64[m] b", "b = Identity(a)"), {"a": np.int64([])}),
    "text": (beside_relu("string[m] a", "string[m] b", "b = Identity(a)"), {"a": np.array(["é", "ab"])}),
    "list of text": (beside_relu("string[m] a", "string[m] b", "b = Identity(a)"), {"a": ["é", "ab"]}),
    "sequence": (
        beside_relu("seq(int64[m]) a", "seq(int64[m]) b", "b = Identity(a)"),
        {"a": [np.int64([1]), np.int64([2, WIDE])]},
    ),
    "map": (
        beside_relu(
            "map(string, float) a",
            "float[1, 1] b",
            'b = ai.onnx.ml.DictVectorizer<string_vocabulary = ["k"]>(a)',
        ),
        {"a": {"k": 2.0}},
    ),
    "maps": (
        beside_relu(
            "float[1, 2] a",
            "seq(map(int64, float)) b",
            "b = ai.onnx.ml.ZipMap<classlabels_int64s = [1, 2]>(a)",
        ),
        {"a": np.float32([[0.25, 0.75]])},
    ),
    "absent": (beside_relu("optional(int64[1]) a", "optional(int64[1]) b", "b = Identity(a)"), {"a": None}),
    "left out": (beside_relu("optional(int64[1]) a", "bool b", "b = OptionalHasElement(a)"), {}),
    "initializer": (
        beside_relu("float[1] a", "float[1] b", "b = Sin(a)", "<float[1] a = {1}>"),
        {"a": np.float32([2])},
    ),
    "bfloat16": (beside_relu("bfloat16[1] a", "float[1] b", "b = Cast<to = 1>(a)"), {"a": bfloat16()}),
}


def settled(session):
    """Wait until no call of a session is left to check."""
    until(lambda: not background._working.locked())
    return Mover.of(session).placement.plan.ep


def test_each_kind_of_call_leaves_a_wrong_ep_and_no_right_one(stand_in, way_to, monkeypatch):
    monkeypatch.setattr("ortpolicy.sessions.background._SHARE", 1)
    ep = stand_in(fault=Fault("wrong", after=9))
    build = way_to(ep, "options: [{id: g, when: {device.type: gpu}, guard: {compare: 1}}]")
    for kind, (text, inputs) in KINDS.items():
        session = build(graph(text, f"{kind}.onnx", ', "ai.onnx.ml": 3'))
        plain = repr(session.run(None, {"x": X, **inputs}))
        for _ in range(8):
            assert repr(session.run(None, {"x": X, **inputs})) == plain, kind
        assert settled(session) == ep.name, kind
        for _ in range(4):
            session.run(None, {"x": X, **inputs})
            settled(session)
        # A value that NumPy cannot hold cannot be copied for a later check.
        assert settled(session) == (ep.name if kind == "bfloat16" else CPU_EP), kind
    assert [record["model"] for record in records() if record["event"] == "unchecked"] == ["bfloat16"]


def test_each_kind_of_first_call_is_answered_rightly_though_the_ep_is_wrong(stand_in, way_to):
    build = way_to(stand_in(fault="wrong"))
    for kind, (text, inputs) in KINDS.items():
        session = build(graph(text, f"{kind}.onnx", ', "ai.onnx.ml": 3').read_bytes())
        assert session.run(None, {"x": X, **inputs}, onnxruntime.RunOptions())[0].tolist() == relu()
    session = build(graph(KINDS["bfloat16"][0]))
    values = {"x": OrtValue.ortvalue_from_numpy(X), "a": bfloat16()}
    assert session.run_with_ort_values(None, values)[0].numpy().tolist() == relu()


def test_outputs_that_cannot_be_read_are_said_to_be_unchecked(stand_in, way_to):
    session = way_to(stand_in())(graph("g (float[4] x) => (bfloat16[4] y) {r = Relu(x) y = Cast<to=16>(r)}"))
    (output,) = session.run_with_ort_values(None, {"x": OrtValue.ortvalue_from_numpy(X)})
    assert output.data_type() == "tensor(bfloat16)"
    assert "cannot read" in records()[-1]["unchecked"]


def test_a_comparison_that_fails_costs_no_answer(stand_in, way_to, monkeypatch):
    def fail(*_):
        raise MemoryError

    monkeypatch.setattr("ortpolicy.trials.verdict.compare", fail)
    session = way_to(stand_in())(onnx_file())
    assert session.run(None, {"x": X})[0].tolist() == relu()
    assert records()[-1]["unchecked"] == "a comparison failed: MemoryError"


def test_a_program_that_has_numpy_raise_on_underflow_is_guarded(stand_in, way_to):
    session = way_to(stand_in())(graph(beside_relu("double[2] a", "double[2] b", "b = Identity(a)")))
    with np.errstate(all="raise"):
        session.run(None, {"x": X, "a": np.array([1, 1e-200])})
    assert records()[-1]["event"] == "applied"


@pytest.mark.parametrize(
    ("declared", "default", "small", "wide"),
    [
        ("int64[1]", "<int64[1] a = {1}>", np.int64([2**31 - 1]), np.int64([2**31])),
        ("int64", "", np.array(-(2**31)), np.array(-(2**31) - 1)),
        ("uint64[1, 2]", "", [[0, 1]], [[0, 2**63]]),
        ("uint32[2]", "", np.uint32([1, 2**31, 2])[::2], np.uint32([1, 2, 2**31])[::2]),
        ("optional(int64[1])", "", None, np.int64([WIDE])),
        ("seq(int64[m])", "", [np.int64([])], [np.int64([1]), np.int64([2, WIDE])]),
    ],
    ids=["initializer", "scalar", "list", "strided", "optional", "sequence"],
)
def test_only_a_wide_integer_makes_a_later_call_wait(stand_in, monkeypatch, declared, default, small, wide):
    monkeypatch.setattr(background, "submit", lambda check: None)
    ep = stand_in(fault="wrong")
    catalog = with_plugins(ep).replace('["path"]}', '["path"]}, "integer_bits": 31')
    path = graph(beside_relu(f"{declared} a", f"{declared} b", "b = Identity(a)", default))
    session = ortpolicy.create_session(path, policy=policy(catalog + NEVER_WAITS, default=True))
    assert session.run(None, {"x": X, "a": small})[0].tolist() != relu()
    assert session.run(None, {"x": X, "a": wide})[0].tolist() == relu()


def test_a_wide_integer_is_right_in_a_model_that_draws_random_numbers(openvino, way_to):
    path = graph("""g (float[4] x, int64[1] user) => (int64[1] y) <int64[1] n = {1000}> {
        r = RandomUniformLike(x) s = ReduceMin(r) zero = Cast<to = 7>(s)
        m = Mod(user, n) y = Add(m, zero)}""")
    session = way_to()(path)
    for user in (42, WIDE, 43, WIDE + 1):
        assert session.run(None, {"x": X, "user": np.int64([user])})[0].item() == user % 1000
    assert Mover.of(session).placement.plan.ep == "OpenVINOExecutionProvider"


def test_one_wide_integer_among_thousands_is_right(openvino, way_to):
    session = way_to()(graph("g (int64[m] user) => (int64[m] y) <int64[1] n = {1000}> {y = Mod(user, n)}"))
    users = np.int64([*range(5000), WIDE])
    assert session.run(None, {"user": users})[0][-1] == 123
    (output,) = session.run_with_ort_values(None, {"user": OrtValue.ortvalue_from_numpy(users)})
    assert output.numpy()[-1] == 123


def test_a_wide_index_is_refused_and_not_wrapped_around(openvino, way_to):
    session = way_to()(graph("g (float[4] x, int64[1] at) => (float[1] y) {r = Relu(x) y = Gather(r, at)}"))
    with pytest.raises(Exception, match="out of data bounds"):
        session.run(None, {"x": X, "at": np.int64([2**32 + 1])})
    assert Mover.of(session).placement.plan.ep == "OpenVINOExecutionProvider"


def test_a_longer_index_that_is_out_of_bounds_is_refused_and_not_read_as_zero(openvino, way_to):
    session = way_to()(graph("g (float[4] x, int64[1] at) => (float[1] y) {r = Relu(x) y = Gather(r, at)}"))
    assert session.run(None, {"x": X, "at": np.int64([3])})[0].item() == 4
    with pytest.raises(Exception, match="out of data bounds"):
        session.run(None, {"x": X, "at": np.int64([4])})
    assert Mover.of(session).placement.plan.ep == "OpenVINOExecutionProvider"


def test_a_position_that_keeps_growing_costs_one_reference(openvino, way_to, references):
    session = way_to()(graph("g (int64[1] at) => (float[1] y) {f = Cast<to = 1>(at) y = Sqrt(f)}"))
    for position in range(1, 70):
        session.run(None, {"at": np.int64([position])})
    assert references.count("the caller's") == 1


def test_a_model_in_ort_format_is_guarded(stand_in, way_to):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "model.ort"
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    onnxruntime.InferenceSession(onnx_file(), options)
    ep = stand_in(fault="wrong")
    session = way_to(ep)("model.ort")
    assert (settled(session), answer(session), settled(session)) == (ep.name, relu(), CPU_EP)
