"""The status as metrics."""

import time

from audit_support import LOG, append_many, audit

PLAN = {"event": "applied", "ep": "CUDAExecutionProvider", "device": "gpu:0", "variant": "fp16"}


def test_each_row_has_a_sample_of_each_gauge():
    append_many(1, **PLAN, revision="r7")
    append_many(1, **PLAN, revision="r7", time="2026-12-22T09:00:01.500Z")
    printed = audit("status", LOG, "--format", "prometheus").stdout.splitlines()
    row = 'host="edge-7",model="m"'
    name, seconds = printed.pop().split()
    assert (name, 0 <= time.time() - float(seconds) < 60) == ("ortpolicy_audit_read_timestamp_seconds", True)
    assert [line for line in printed if not line.startswith("#")] == [
        f'ortpolicy_model_degraded{{{row},state="ok"}} 0',
        f'ortpolicy_model_info{{{row},ep="CUDA",device="gpu:0",variant="fp16",revision="r7"}} 1',
        f"ortpolicy_model_processes{{{row}}} 0",
        f"ortpolicy_model_since_timestamp_seconds{{{row}}} 1797930000.0",
        f"ortpolicy_model_last_record_timestamp_seconds{{{row}}} 1797930001.5",
        "ortpolicy_audit_unread 0",
    ]


def test_names_stay_text():
    append_many(1, **PLAN, model='a"} 1\n\\\x1b')
    assert r'model="a\"} 1\n\\' in audit("status", LOG, "--format", "prometheus").stdout
    assert "\x1b" not in audit("status", LOG).stdout


def test_two_formats_are_refused():
    assert audit("status", LOG, "--json", "--format", "prometheus").exit_code == 2
