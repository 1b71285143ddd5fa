"""A bundle is its sources' policy, wherever a policy is taken."""

import base64
import gzip
import json
import shutil
from pathlib import Path

import pytest

import ortpolicy
from bundle_support import bundle, key_pair
from ortpolicy.engine.policy import ruleset_of
from ortpolicy.language import bundles
from ortpolicy.language.loader import parse_policy
from support import CPU, ROOT, gpu, machine, model, write

SITE = """
    version: 1
    include: [teams, builtin:default]
    disable: [spare]
    options: [{id: threads, table: tables/options.csv}]
    catalog: {NewExecutionProvider: {plugin: {path: lib/new.so}}}
"""
TEAM = """
    version: 1
    devices: [{id: rows, table: ../tables/rows.csv, locked: true}, {id: spare, deny: why}]
    options: [{id: ops, session: {custom_ops_libraries: [ops.so]}}]
"""


def sources(root="src"):
    write(f"{root}/teams/a.yaml", TEAM)
    write(f"{root}/tables/rows.csv", "device.type,deny\ngpu,hangs\n")
    write(f"{root}/tables/options.csv", "model.name,session.intra_op_num_threads\nm,3\n")
    return write(f"{root}/site.yaml", SITE)


def decide(policy):
    return policy.decide(machine(CPU, gpu()), model())


def edit_payload(path, edit):
    envelope = json.loads(path.read_text())
    payload = json.loads(gzip.decompress(base64.b64decode(envelope["payload"])))
    edit(payload)
    write(
        path, envelope | {"payload": base64.b64encode(gzip.compress(json.dumps(payload).encode())).decode()}
    )


@pytest.mark.parametrize("name", ["site.bundle", "policy.json"])
def test_a_bundle_decides_and_explains_as_its_sources_did(name):
    source = ortpolicy.load_policy(sources())
    bundle("src/site.yaml", output=f"src/{name}", revision="r1")
    for folder in ("teams", "tables"):
        shutil.rmtree(f"src/{folder}")
    loaded = ortpolicy.load_policy(f"src/{name}")
    assert (loaded.digest, loaded.revision) == (source.digest, "r1")
    assert decide(loaded).plan == decide(source).plan
    assert decide(loaded).plan.session["intra_op_num_threads"] == 3
    assert decide(loaded).trace == decide(source).trace
    assert "rows.csv:2" in decide(loaded).explain()
    assert parse_policy([f"src/{name}"]).nodes["rows"].line == 2


def test_paths_start_from_where_the_bundle_lies():
    loaded = ortpolicy.load_policy(bundle(sources(), output="host/site.bundle"))
    assert list(decide(loaded).plan.session["custom_ops_libraries"]) == [
        f"{Path('host/teams').absolute()}/ops.so"
    ]
    assert Path(ruleset_of(loaded).catalog.find("new").plugin.folder) == Path("host").absolute()


def test_the_same_sources_give_the_same_bytes_in_any_checkout(monkeypatch, tmp_path):
    key, made = key_pair()[0].absolute(), []
    for checkout in ("one", "other"):
        sources(tmp_path / checkout)
        monkeypatch.chdir(tmp_path / checkout)
        made.append(bundle("site.yaml", keys=[key]).read_bytes())
    assert made[0] == made[1]


def test_a_bundle_keeps_the_built_in_rules_and_catalog_that_it_was_made_with(monkeypatch):
    made = bundle(sources())
    digest = ortpolicy.load_policy(made).digest
    for module in ("sources", "includes"):
        monkeypatch.setattr(f"ortpolicy.language.{module}.packaged", lambda _: Path("nowhere"))
    assert ortpolicy.load_policy(made).digest == digest
    assert ortpolicy.load_policy(write("host.yaml", "version: 1\ninclude: [site.bundle]")).digest == digest


def test_a_bundle_layers_with_other_files_as_its_sources_do():
    made = bundle(sources(), revision="r1")
    local = write("local.yaml", "version: 1\ninclude: [builtin:default]\ndisable: [threads]")
    layered = ortpolicy.load_policy(local, made)
    assert layered.digest == ortpolicy.load_policy(local, "src/site.yaml").digest
    assert layered.revision is None  # it is no longer that release
    with pytest.raises(ortpolicy.InputError, match="is locked"):
        ortpolicy.load_policy(write("local.yaml", "version: 1\ndisable: [rows]"), made)


def test_a_bundle_can_be_signed_later_in_place(monkeypatch):
    private, public = key_pair()
    digest = ortpolicy.load_policy(bundle(sources(), revision="r1")).digest
    monkeypatch.setenv("ORTPOLICY_TRUST", str(public))
    loaded = ortpolicy.load_policy(bundle("site.bundle", keys=[private]))
    assert (loaded.digest, loaded.revision) == (digest, "r1")


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 2],
        lambda text: text[:-200] + text[-160:],
        lambda text: text[:-200] + text[-200:-100].swapcase() + text[-100:],
        lambda _: "",
        lambda _: "[]",
        lambda _: "version: 1",
        lambda _: '{"payloadType": "\\ud800", "payload": ""}',
        lambda _: '{"payloadType": "x", "payload": 1, "signatures": [1]}',
    ],
)
def test_a_damaged_bundle_is_refused(damage):
    made = bundle("builtin:ort")
    with pytest.raises(ortpolicy.InputError, match="the bundle is damaged"):
        ortpolicy.load_policy(write(made, damage(made.read_text())))


def test_a_bundle_that_expands_past_the_limit_is_refused(monkeypatch):
    made = bundle("builtin:ort")
    monkeypatch.setattr(bundles, "BUNDLE_BYTES", made.stat().st_size)
    with pytest.raises(ortpolicy.InputError, match="expands past the limit"):
        ortpolicy.load_policy(made)


@pytest.mark.parametrize(
    "novelty",
    [{"new_field": 1}, {"when": {"operator": "is", "fact": "device.colour", "operands": ["red"]}}],
)
def test_a_later_releases_bundle_loads_unless_it_holds_something_unknown(novelty):
    made = bundle(sources())
    edit_payload(made, lambda payload: payload.update(release="99.0"))
    assert decide(ortpolicy.load_policy(made)).plan.device == "cpu"
    edit_payload(made, lambda payload: payload["ruleset"]["devices"][0].update(novelty))
    with pytest.raises(ortpolicy.InputError, match=r"made by ortpolicy 99\.0"):
        ortpolicy.load_policy(made)


def test_tools_never_show_sources_that_are_not_what_would_run():
    made = bundle(sources())
    edit_payload(made, lambda payload: payload["ruleset"]["devices"].pop(0))
    with pytest.raises(ortpolicy.InputError, match="not those of the sources"):
        parse_policy([str(made)])


def test_a_folder_points_to_the_bundle_in_it():
    bundle("builtin:ort", output="mounted/site.bundle")
    with pytest.raises(ortpolicy.InputError, match="name the bundle itself"):
        ortpolicy.load_policy("mounted")


def test_a_bundle_of_the_first_format_loads_for_ever(monkeypatch):
    monkeypatch.setenv("ORTPOLICY_TRUST", str(ROOT / "tests/fixtures/bundle-v1/release.pub"))
    loaded = ortpolicy.load_policy(ROOT / "tests/fixtures/bundle-v1/site.bundle")
    assert (loaded.digest[:16], loaded.revision) == ("940f6aac1db44320", "v1")
    assert (decide(loaded).plan.device, decide(loaded).plan.session) == ("cpu", {"intra_op_num_threads": 3})
