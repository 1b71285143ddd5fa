"""Reading `.npz` samples, and matching their arrays to a model."""

import io
import pickle
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from ortpolicy import InputError
from ortpolicy.trials.inputs import BadFeedError, made_up_inputs
from ortpolicy.trials.samples import read_arrays, split
from session_support import X, graph
from support import onnx_file, write


def truncated():
    np.savez_compressed("in.npz", x=np.arange(9999))
    data = Path("in.npz").read_bytes()
    write("in.npz", data[:200] + bytes(50) + data[250:])


def boastful():
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (2**40,)})
    with zipfile.ZipFile("in.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())


@pytest.mark.parametrize(
    ("save", "expected"),
    [
        (lambda: np.savez("in.npz", x=np.array([{}])), "`x` holds pickled objects"),
        (lambda: write("in.npz", pickle.dumps({"x": 1})), "not an `.npz` archive"),
        (lambda: write("in.npz", b""), "not an `.npz` archive"),
        (truncated, "`x.npy` is damaged"),
        (boastful, "`x.npy` is damaged"),
        (lambda: None, "there is no file `in.npz`"),
    ],
)
def test_a_file_that_is_not_plain_arrays_is_refused(save, expected):
    save()
    with pytest.raises(InputError) as caught:
        read_arrays(Path("in.npz"))
    assert expected in str(caught.value)


def test_arrays_go_to_the_roles_that_they_name():
    session = onnxruntime.InferenceSession(onnx_file())
    sessions = {"a": session, "b": session}
    assert list(split(sessions, {"b/x": X})) == ["b"]
    samples = split(sessions, {"x": X, "b/x": -X.astype(">f8"), "a/y": X})
    assert (samples["a"].inputs["x"].tolist(), list(samples["a"].outputs)) == (X.tolist(), ["y"])
    assert (samples["b"].inputs["x"].tolist(), samples["b"].outputs) == ((-X).tolist(), {})
    assert samples["b"].inputs["x"].dtype == np.float32


@pytest.mark.parametrize(
    ("given", "words", "help"),
    [
        ({"arr_0": X}, "no input or output `arr_0`", "numpy.savez(file, x=...)"),
        ({"x": X, "yy": X}, "no input or output `yy`", "did you mean `y`"),
        ({"y": X}, "no array for the input `x`", None),
        ({"x": X[:2]}, "the model takes [4]", None),
    ],
)
def test_arrays_that_do_not_fit_are_refused(given, words, help):
    with pytest.raises(BadFeedError) as caught:
        split({"default": onnxruntime.InferenceSession(onnx_file())}, given)
    assert words in str(caught.value)
    assert help is None or help in caught.value.help


def test_made_up_tokens_vary_only_within_a_vocabulary():
    path = graph("g (int64[batch, 8] input_ids) => (int64[batch, 8] y) {y = Neg(input_ids)}")
    session = onnxruntime.InferenceSession(path)
    assert set(made_up_inputs(session, {"batch": 4})["input_ids"].flat) == {1}
    assert 5 < len(set(made_up_inputs(session, {"batch": 4}, 16)["input_ids"].flat)) < 16
    assert made_up_inputs(session, {"batch": 4}, shapes={"input_ids": (2, 8)})["input_ids"].shape == (2, 8)
