"""How each type reads the text that was typed."""

import pickle

import pytest

from ortpolicy.engine import kinds
from ortpolicy.engine.settings import SESSION_FIELDS

LEVEL, MODE, SEVERITY, THREADS = (
    SESSION_FIELDS[name]
    for name in ("graph_optimization_level", "execution_mode", "log_severity_level", "intra_op_num_threads")
)


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (kinds.TEXT, " Ab ", "ab"),
        (kinds.TEXT, "O\u0308\u00a0b", "\u00f6 b"),
        (kinds.EP_NAME, " CUDAExecutionProvider", "cuda"),
        (kinds.INTEGER, " 0X1F", 31),
        (kinds.INTEGER, "-012", -12),
        (kinds.SIZE, "512", 512),
        (kinds.SIZE, "1.5 kB", 1500),
        (kinds.SIZE, "1.25KiB", 1280),
        (kinds.SIZE, "2M", 2 * 10**6),
        (kinds.SIZE, "3 GiB", 3 * 2**30),
        (kinds.SIZE, "4tb", 4 * 10**12),
        (kinds.SIZE, "9007199254740993", 2**53 + 1),
        (kinds.VERSION, " V1.20.0+abc", (1, 20)),
        (kinds.VERSION, "0.0", ()),
        (kinds.BOOLEAN, " Yes", True),
        (kinds.BOOLEAN, "0", False),
        (kinds.HEX16, "0X0123456789ABCDEF", "0123456789abcdef"),
        (LEVEL, "extended", "ORT_ENABLE_EXTENDED"),
        (LEVEL, "disable", "ORT_DISABLE_ALL"),
        (LEVEL, "ort_enable_all", "ORT_ENABLE_ALL"),
        (MODE, "Parallel", "ORT_PARALLEL"),
        (SEVERITY, "0", 0),
        (SEVERITY, "4", 4),
    ],
)
def test_a_value_is_read(kind, text, value):
    assert kind.parse(text) == value


@pytest.mark.parametrize(
    ("kind", "texts"),
    [
        (kinds.INTEGER, ["1.000", "1.5", "1_000", "", "0x"]),
        (kinds.SIZE, ["1.024", "1,5GB", "-1", "1 PB"]),
        (kinds.VERSION, ["1,20", "1.X", "1.*", "1*", "latest"]),
        (kinds.BOOLEAN, ["on", ""]),
        (kinds.HEX16, ["abc", "g" * 16]),
        (LEVEL, ["on", "full"]),
        (SEVERITY, ["-1", "5"]),
        (THREADS, [str(2**31)]),
    ],
)
def test_what_may_mean_something_else_is_refused(kind, texts):
    for text in texts:
        with pytest.raises(ValueError):  # noqa: PT011 (the loader words the message)
            kind.parse(text)


def test_only_a_prefix_of_a_hash_may_be_short():
    assert kinds.HEX64.operand("prefix", "0xAB") == "ab"
    with pytest.raises(ValueError, match="ab"):
        kinds.HEX64.operand("is", "ab")


@pytest.mark.parametrize(
    ("size", "text"),
    [(1023, "1023 B"), (1024, "1 KiB"), (1234567, "1.18 MiB"), (2**30, "1 GiB"), (2**40, "1 TiB")],
)
def test_a_size_is_shown(size, text):
    assert kinds.show_size(size) == text


def test_a_version_keeps_its_text_and_its_zeros():
    version = pickle.loads(pickle.dumps(kinds.Version(" 1.0 ")))
    assert (str(version), version.start(3)) == ("1.0", (1, 0, 0))
    assert not kinds.Version("1.1").startswith(version)
