"""What holds for every format of `export`."""

import json
import stat
from pathlib import Path

import pytest

from export_support import exported
from ortpolicy.engine.settings import SESSION_FIELDS
from ortpolicy.export.exporters import EXPORTERS
from ortpolicy.language.option_rules import OPTION_KEYS, SESSION_KEYS
from support import gpu, model_data, write

# A new key needs a value here that changes the plan.
VALUES = {
    "provider_options": {"trt_dla_core": "1"},
    "config": {"some.key": "1"},
    "run_options": {"some.key": "1"},
    "env": {"A": "b"},
    "hints": {"a": "b"},
    "with_devices": {"device.type": "gpu"},
    "with_providers": ["cuda"],
    "cpu_nodes": False,
    "min_node_share": 0.5,
    "probe": True,
    "guard": True,
    "compile": True,
}
SESSION_VALUES = {name: kind.example for name, kind in SESSION_FIELDS.items()} | {
    "free_dimensions": {"batch": 1},
    "disabled_optimizers": ["A"],
    "custom_ops_libraries": ["ops.so"],
}
SETTINGS = {key: {key: value} for key, value in VALUES.items()} | {
    f"session.{name}": {"session": {name: value}} for name, value in SESSION_VALUES.items()
}

every_format = pytest.mark.parametrize("format", EXPORTERS)


def export(format, settings=None, flags=(), genai=None):
    """On an EP that all formats know, and that may take several devices."""
    write("genai_config.json", genai or {"model": {"decoder": {}}})
    catalog = {"trt": {"several_devices": True, "genai": {"name": "trt"}}}
    options = [{"id": "a", **settings}] if settings else []
    rules = f"catalog: {json.dumps(catalog)}\noptions: {json.dumps(options)}"
    cards = [
        gpu(n, eps=[{"ep": ep, "plugin": True, "options": {"device_id": n}} for ep in ("Tensorrt", "CUDA")])
        for n in (0, 1)
    ]
    return exported(format, write("m.json", model_data()), *cards, rules=rules, flags=["--ep", "trt", *flags])


def test_no_key_is_forgotten_here():
    assert ({*VALUES, "session"}, set(SESSION_VALUES)) == (set(OPTION_KEYS), set(SESSION_KEYS))


def said(result):
    """Less the ids, which change with any rule."""
    assert result.exit_code == 0, result.output
    return [
        line for line in result.output.splitlines() if not line.lstrip().startswith(('"id"', '"decision_id"'))
    ]


@every_format
def test_every_option_key_reaches_it_as_a_setting_or_a_warning(format):
    plain = said(export(format))
    assert [name for name, setting in SETTINGS.items() if said(export(format, setting)) == plain] == []


@every_format
def test_half_a_surrogate_pair_is_text_or_an_error(format):
    model = {"model": {"decoder": {}, "note": "\ud83d"}}
    settings = {
        "env": {"A": "${model.variant}\ud83d"},
        "provider_options": {"trt_engine_cache_path": "\ud83d"},
    }
    for result in (
        export(format, settings, ["-o", write("out", "old")]),
        export(format, None, ["-o", "new"], model),
    ):
        assert result.exit_code == 0 or (result.stderr.startswith("error: "), Path("out").read_text()) == (
            True,
            "old",
        )


@pytest.mark.unix
@every_format
def test_writing_keeps_a_link_and_a_mode(format):
    real = write("real", "")
    real.chmod(0o664)
    Path("link").symlink_to(real)
    printed = export(format, {"env": {"A": "é"}}).stdout
    assert export(format, {"env": {"A": "é"}}, ["-o", "link"]).stdout == ""
    assert (Path("link").is_symlink(), stat.S_IMODE(real.stat().st_mode)) == (True, 0o664)
    assert printed in real.read_text(encoding="utf-8")


def test_env_keeps_the_users_lines_and_takes_back_its_own():
    path = write("service.env", "export MINE=1")
    export("env", {"env": {"A": "x\n# End of ortpolicy's lines.\n", "B": "b"}}, ["-o", path])
    path.write_bytes(path.read_bytes() + b"export LATER=2\n")
    export("env", {"env": {"B": "c"}}, ["-o", path])
    lines = [line for line in path.read_text().splitlines() if not line.startswith("#")]
    assert lines == ["export MINE=1", "export B=c", "export LATER=2"]


def test_genai_keeps_the_settings_of_a_file_that_is_not_the_models_own():
    path = write("out/mine.json", {"model": {"decoder": {}}, "search": {"top_k": 7}})
    export("genai", None, ["-o", path])
    merged = json.loads(path.read_bytes())
    assert (merged["search"], "session_options" in merged["model"]["decoder"]) == ({"top_k": 7}, True)


@pytest.mark.parametrize("flags", [("json",), ("genai", "--genai-config", "genai_config.json")])
@pytest.mark.parametrize("text", ["max_batch_size: 8\n", '{"search": {"top_k": 7}}', '["plan"]'])
def test_a_file_of_another_kind_is_not_replaced(flags, text):
    path = write("mine.txt", text)
    result = export(flags[0], flags=[*flags[1:], "-o", "mine.txt"])
    assert (result.exit_code, path.read_text(), "mine.txt" in result.stderr) == (2, text, True)


def test_a_plan_is_written_over_an_older_one_and_keeps_the_keys_that_were_added():
    export("json", SETTINGS["env"], flags=["-o", "plan.json"])
    write("plan.json", json.loads(Path("plan.json").read_bytes()) | {"owner": "ops"})
    export("json", flags=["-o", "plan.json"])
    assert json.loads(Path("plan.json").read_bytes()) == json.loads(export("json").stdout) | {"owner": "ops"}


def test_a_merge_from_an_original_can_be_repeated_onto_the_models_own_file():
    write("original.json", {"model": {"decoder": {}}, "search": {"top_k": 7}})
    export("genai", flags=["--genai-config", "original.json", "-o", "genai_config.json"])
    assert json.loads(Path("genai_config.json").read_bytes())["search"] == {"top_k": 7}


@every_format
@pytest.mark.parametrize("name", ["m.json", "site.yaml"])
def test_no_format_updates_a_file_that_the_decision_read(format, name):
    result = export(format, flags=["-o", name])
    assert (result.exit_code, "is one of this command's own inputs" in result.stderr) == (2, True)
