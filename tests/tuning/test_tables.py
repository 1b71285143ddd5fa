"""Editing tables as their owners saved them."""

import re
from pathlib import Path

import pytest

from ortpolicy import InputError, load_policy
from ortpolicy.engine.policy import ruleset_of
from ortpolicy.tuning import folder
from ortpolicy.tuning.folder import TunedFolder, merge, sibling_note
from ortpolicy.tuning.tables import EditableTable
from support import machine, model, variant, write
from tuning_support import XEON, record


def test_rows_stay_byte_for_byte_while_no_column_is_added():
    text = 'Our table\r\n\r\nDevice.Type; Deny ;note\r\n"gpu"; "two\r\nlines";\r\n\r\nnpu;old'
    table = EditableTable("t.csv", text, "devices")
    table.add({"device.type": "cpu", "deny": "a;b"})
    assert table.text == f'{text}\r\ncpu;"a;b";\r\n'


def test_a_new_column_reaches_short_rows_and_repeated_headers():
    table = EditableTable("t.csv", "host.os,deny,note\nlinux,a\nhost.os,deny,note\nmacos,b,c,,\n", "devices")
    table.add({"ep.name": "cpu", "prefer": "fast"})
    head = "host.os,ep.name,deny,note,prefer\n"
    assert table.text == f"{head}linux,*,a,,\n{head}macos,*,b,c,\n*,cpu,,,fast\n"


@pytest.mark.unix
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_table_keeps_its_encoding_its_mode_and_its_link(encoding):
    real = write("real.csv", "host.os,deny\nmacos,déjà\n".encode(encoding))
    real.chmod(0o660)
    Path("tuned").mkdir()
    Path("tuned/devices.csv").symlink_to(real.absolute())
    record("tuned", machine(XEON), cpu=10, openvino=20)
    assert real.read_bytes().startswith("host.os,".encode(encoding))
    assert "déjà" in real.read_text(encoding)
    assert "median 10 ms" in real.read_text(encoding)
    assert real.stat().st_mode & 0o777 == 0o660


def test_if_one_table_cannot_be_written_none_changes(monkeypatch):
    write("a/backends.csv", "host.os,backend\nlinux,hip\n")
    write("a/devices.csv", "host.os,deny\nlinux,old\n")
    before, real = write("tuned/backends.csv", "host.os,backend\nmacos,hip\n").read_bytes(), folder.save

    def full_disk(path, data):
        if path.name == "options.csv":
            raise OSError(28, "No space left on device")
        real(path, data)

    monkeypatch.setattr(folder, "save", full_disk)
    with pytest.raises(InputError, match="no space left"):
        merge([Path("a")], Path("tuned"))
    assert Path("tuned/backends.csv").read_bytes() == before
    assert not Path("tuned/devices.csv").exists()


def test_a_row_sorted_above_the_header_is_not_taken_for_a_title():
    record("tuned", machine(XEON), cpu=10, openvino=20)
    header, row = Path("tuned/devices.csv").read_text().splitlines()
    write("tuned/devices.csv", f"{row}\n{header}\n")
    with pytest.raises(InputError, match=r"devices\.csv:1"):
        record("tuned", machine(XEON), cpu=20, openvino=10)


def test_an_options_table_that_a_spreadsheet_saved_again_gets_no_second_column():
    text = "EP.Name;Session.Enable_CPU_Mem_Arena;Note\r\ndml;FALSE;ours\r\n"
    write("tuned/options.csv", text)
    record("tuned", machine(XEON), options={"session.enable_cpu_mem_arena": "false"}, cpu=10, openvino=20)
    mine, new = TunedFolder(Path("tuned")).read()["options"].rows
    assert (mine["session.enable_cpu_mem_arena"], new["session.enable_cpu_mem_arena"]) == ("FALSE", "false")


def test_the_rule_file_moves_with_its_folder_and_is_never_overwritten():
    record("tuned", machine(XEON), cpu=20, openvino=10)
    Path("tuned").rename("moved")
    loaded = load_policy("moved/rules.yaml")
    assert loaded.decide(machine(XEON), model(variant())).plan.ep == "OpenVINOExecutionProvider"
    edited = write("moved/rules.yaml", "version: 1  # ours\n").read_bytes()
    record("moved", machine(XEON), cpu=10, openvino=20)
    assert Path("moved/rules.yaml").read_bytes() == edited


@pytest.mark.parametrize(
    ("old", "new", "stays"),
    [
        ("; error 0", "; error 0. Keep this for the demo", True),
        (",false,", ",true,", True),
        (",xeon,", ",*,", True),
        (",false,", ",FALSE,", False),
        (",0.001,", ",1.00E-03,", False),
    ],
)
def test_a_row_that_a_person_edited_survives_tuning_and_merging(old, new, stays):
    record("tuned", machine(XEON), options={"session.enable_cpu_mem_arena": "false"}, cpu=20, openvino=10)
    header, row, _guard = Path("tuned/options.csv").read_text().splitlines()
    assert old in row
    write("tuned/options.csv", f"{header}\n{row.replace(old, new)}\n")
    record("tuned", machine(XEON), 2027, cpu=10, openvino=20)
    record("later", machine(XEON), 2028, cpu=10, openvino=20)
    merge([Path("later")], Path("tuned"))
    assert len(TunedFolder(Path("tuned")).read()["options"].rows) == stays


def test_a_row_from_a_release_whose_stamp_had_no_hash_of_the_row_is_replaced():
    record("tuned", machine(XEON), cpu=10, openvino=20)
    write("tuned/devices.csv", re.sub(r"/\w{8} m", "", Path("tuned/devices.csv").read_text()))
    record("tuned", machine(XEON), 2027, cpu=10, openvino=30)
    (row,) = TunedFolder(Path("tuned")).read()["devices"].rows
    assert "2027" in row["note"]


def merge_a_row_for_a_sibling():
    write(
        "a/devices.csv", f"model.variant,prefer,note\nquantized,fast,quantized is {sibling_note('ab' * 32)}\n"
    )
    return merge([Path("a")], Path("tuned"))


@pytest.mark.parametrize(
    "text",
    [
        "version: 1  # ours",
        "version: 1\r\n# ours\r\n",
        "models:  # ours\n\n  # first\n- {id: mine, variants_from: siblings}\nversion: 1\n",
        "version: 1\nmodels:\n    -   id: mine\n        variants_from: siblings\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_rule_file_gains_the_models_rule_that_a_row_needs_once_and_loses_nothing(text, encoding):
    path = write("tuned/rules.yaml", text.encode(encoding))
    for _ in range(2):
        assert "variants_from: siblings" in merge_a_row_for_a_sibling().rule
    saved = path.read_bytes().decode(encoding)
    assert saved.count("ab" * 32) == 1
    assert [line for line in saved.splitlines() if line in text.splitlines()] == text.splitlines()
    assert ruleset_of(load_policy(path)).models[0].id == "tuned-siblings-abababab"


@pytest.mark.parametrize("text", ['{"version": 1}', "version: 1\nmodels: []\n"])
def test_a_rule_file_that_cannot_take_the_rule_is_left_as_it_is(text):
    path = write("tuned/rules.yaml", text)
    with pytest.raises(InputError, match=r"add `\{id: tuned-siblings-abababab"):
        merge_a_row_for_a_sibling()
    assert (path.read_text(), Path("tuned/devices.csv").exists()) == (text, False)
