"""What is stored stays readable. A log leaves out defaults, so a changed default would rewrite history."""

import dataclasses
import json
from collections.abc import Mapping

import support
from audit_support import FIXTURE, FIXTURE_KEY, audit, outcomes, records
from ortpolicy.audit.inputs import Archive, StoredInput
from ortpolicy.audit.reader import read_log
from ortpolicy.engine.plain import from_plain, to_plain
from stored_support import REQUIRED, declared, pinned

FULL = FIXTURE.with_name("audit-v1-full")


def test_no_stored_field_goes_or_changes_its_default():
    now = declared()
    changed = {
        path: f"{default} -> {now.get(path, 'gone')}"
        for release in pinned()
        for path, default in release.items()
        if now.get(path) != default
    }
    assert changed == {}


def test_a_new_field_is_in_the_snapshot():
    new = set(declared()).difference(*pinned())
    assert not new, "run `python tests/stored_support.py`"


def test_a_field_that_joins_a_released_value_has_a_default():
    released = {}
    for release in [*pinned()[:-1], declared()]:
        added = {path: default for path, default in release.items() if path not in released}
        older = {path.rpartition(".")[0] for path in released}
        required = [path for path, default in added.items() if default == REQUIRED]
        assert [path for path in required if path.rpartition(".")[0] in older] == []
        released |= added


def test_the_format_1_log_verifies_shows_and_replays():
    support.write("key", FIXTURE_KEY)
    verified = audit("verify", FIXTURE, "--key-file", "key")
    assert "14 records, intact and signed" in verified.stdout
    assert [support.schema_errors("audit", each) for each in records(FIXTURE)] == [[]] * 14
    assert outcomes(FIXTURE) == ["phi ok", "phi fallback", "phi ok", "phi failed", "phi crashed"]
    assert audit("replay", FIXTURE).stdout == "replayed 4 decisions from 5 records: 0 differences\n"
    story = audit("show", FIXTURE, records(FIXTURE)[0]["decision_id"]).stdout
    assert "denied by `old-npu-driver` (site.yaml:14): wrong results before this driver" in story
    assert "backends.csv:2" in story


def test_the_full_format_1_log_verifies_and_replays():
    verified = audit("verify", FULL, "--key-file", support.write("key", FIXTURE_KEY))
    assert "15 records, intact and signed" in verified.stdout
    assert audit("replay", FULL).stdout == "replayed 6 decisions from 6 records: 0 differences\n"
    assert [error for each in records(FULL) for error in support.schema_errors("audit", each)] == []


def test_the_full_log_fills_every_field_of_format_1():
    """Plans are not stored, but their ids are: replay compares a hash of each."""
    first, paths, used = pinned()[0], {}, set()

    def visit(path, value):
        if dataclasses.is_dataclass(value):
            filled = to_plain(value, sparse=True)
            for name in (field.name for field in dataclasses.fields(value)):
                if f"{path}.{name}" in first:
                    paths.setdefault((type(value), name), set()).add(f"{path}.{name}")
                    used.update([(type(value), name)] * (name in filled))
                    visit(f"{path}.{name}", getattr(value, name))
        elif isinstance(value, tuple | Mapping):
            for item in value.values() if isinstance(value, Mapping) else value:
                visit(path, item)

    for path in FULL.glob("inputs/*"):
        plain = json.loads(path.read_bytes())
        stored = from_plain(StoredInput, plain)
        assert to_plain(stored, sparse=True) == plain
        visit("input", stored)
    for line in read_log(FULL):
        visit("record", line.record)
        if line.record.inputs:
            visit("plan", Archive().decision(FULL, line.record.inputs, line.record.request).plan)
    assert [min(each) for field, each in paths.items() if field not in used] == []
    assert len(used) == 260  # the fields of that release, each once
