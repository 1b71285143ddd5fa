"""Finding records in several folders."""

import hashlib
import json

import pytest

from audit_support import (
    LOG,
    append_many,
    audit,
    outcomes,
    two_hosts,
)
from ortpolicy.audit import starts


@pytest.fixture
def fleet():
    return two_hosts()


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--host EDGE-7", ["whisper ok"]),
        ("--host edge-* --model bert.onnx", ["bert ok"]),
        (f"--host edge-7 --model {hashlib.sha256(b'default').hexdigest()[:16]}", ["whisper ok"]),
        ("--ep directml", ["whisper fallback", "whisper crashed"]),
        ("--ep CPUExecutionProvider --model whisper", ["whisper ok", "whisper fallback"]),
        ("--rule old-driver --rule slow-models", ["whisper ok", "bert ok"]),
        ("--degraded", ["whisper fallback", "whisper crashed"]),
        ("--since 1h --model bert", ["bert ok"]),
        ("--until 1h", []),
    ],
)
def test_show_filters(fleet, flags, expected):
    assert outcomes("a", "b", *flags.split()) == expected


@pytest.mark.parametrize(
    ("flags", "days"),
    [
        (["--since", "2026-12-22", "--until", "2026-12-22"], ["22"]),
        (["--since", "2026-12-22 23:30"], ["22", "23"]),
        (["--until", "2026-12-23T00:00+01:00"], ["21"]),
    ],
)
def test_times_are_utc_and_a_date_is_a_whole_day(flags, days):
    for day in ("21", "22", "23"):
        append_many(1, time=f"2026-12-{day}T23:30:00.000Z")
    printed = audit("show", LOG, "--json", *flags).stdout.splitlines()
    assert [json.loads(line)["time"][8:10] for line in printed] == days


def test_an_old_crash_does_not_hold_back_the_table(monkeypatch):
    monkeypatch.setattr(starts, "WINDOW", 2)
    append_many(1, run="crashed")
    for run in "abcd":
        append_many(1, run=run, event="applied")
    assert outcomes(LOG) == ["m crashed"] + ["m ok"] * 4
