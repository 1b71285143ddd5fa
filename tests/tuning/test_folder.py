"""Merging the tables of several machines."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from ortpolicy import InputError
from ortpolicy.tuning.folder import TunedFolder, merge
from support import CPU, gpu, machine, schema_errors, write
from tuning_support import RTX, THREADS, XEON, chosen, record, rows


@pytest.mark.parametrize("order", [1, -1])
def test_a_merge_keeps_the_latest_run_whatever_old_copies_there_are(order):
    old, new = (machine(CPU, gpu(**RTX | {"driver": driver})) for driver in ("550.1", "560.1"))
    record("a", machine(XEON), cpu=10, openvino=20)
    record("a", old, cpu=10, cuda="crashed")
    record("a", new, 2027, cpu=10, cuda=50)
    record("b", old, cpu=10, cuda="crashed")
    record("b", new, 2028, cpu=10, cuda=2)

    merge([Path("a"), Path("b")][::order], Path("tuned"))

    assert [chosen(each) for each in (machine(XEON), old, new)] == ["CPU", "CPU", "CUDA"]
    assert len(TunedFolder(Path("tuned")).read()["devices"].rows) == 3
    again = merge([Path("a"), Path("b")], Path("tuned"))
    assert not any(change.added or change.removed for change in again.tables)


def test_a_merge_keeps_a_persons_row_and_says_so():
    head = "device.arch:prefix,model.arch,backend,note\n"
    mine = write("tuned/backends.csv", f"{head}gfx1100,llama,hip,ours\n").read_bytes()
    stamp = "ortpolicy tune 2026-01-01T00:00:00Z 00000000/00000000/00000000"
    write("a/backends.csv", f"{head}GFX1100,llama,directx,{stamp}\n")
    (warning,) = merge([Path("a")], Path("tuned")).warnings
    assert warning.endswith("say `hip` and `directx`; `hip` is kept")
    assert Path("tuned/backends.csv").read_bytes() == mine


def test_merging_needs_neither_onnxruntime_nor_numpy():
    record("a", machine(XEON), cpu=10, openvino=20)
    code = "import sys; sys.modules.update(onnxruntime=None, numpy=None)"
    run = f"{code}; from ortpolicy.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", run, "tune", "--merge", "a", "--json"], capture_output=True)
    assert done.returncode == 0, done.stderr
    assert schema_errors("merged", json.loads(done.stdout)) == []
    assert chosen(machine(XEON)) == "CPU"


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("devices", "host.os,deny\n,old\n", "the `host.os` cell is blank"),
        ("devices", "host.os,deny\nlinux,old,stray\n", "under no column"),
        ("devices", 'host.os,deny\nlinux,"open\n', "invalid CSV"),
        ("devices", "host.os,deny\nlinux,\n", "the row fills 0 effects"),
        ("devices", "host.os,deny,Host.OS\nlinux,old,macos\n", "given twice"),
        ("devices", "host.os,deny,remarks\nlinux,old,x\n", "unknown column `remarks`"),
        ("backends", "host.os,note\nlinux,old\n", "no effect column"),
        ("other", "host.os,deny\n", "is not a folder with"),
    ],
)
def test_a_bad_source_stops_the_merge_before_anything_is_written(name, text, expected):
    write(f"a/{name}.csv", text)
    with pytest.raises(InputError, match=expected):
        merge([Path("a")], Path("tuned"))
    assert not Path("tuned").exists()


def test_a_folder_with_no_options_table_merges_with_one_that_has_other_columns():
    nested = "provider_options.load_config.CPU.NUM_STREAMS"
    record("a", machine(XEON), options={THREADS: "1"}, cpu=10, openvino=20)
    record("b", machine(XEON, cpus=4), options={nested: "2"}, cpu=20, openvino=10)
    record("old", machine(XEON, cpus=2), cpu=10, openvino=20)
    Path("old/options.csv").unlink()
    merge([Path("a"), Path("b"), Path("old")], Path("tuned"))
    assert [(row[THREADS], row[nested]) for row in rows("options")] == [("1", ""), ("", "2"), ("", "")]
    assert len(rows()) == 3


@pytest.mark.unix
def test_a_source_that_cannot_be_searched_is_named_and_not_taken_for_empty():
    Path("loop").symlink_to("loop")
    with pytest.raises(InputError, match=r"cannot read `loop.backends\.csv`"):
        merge([Path("loop")], Path("tuned"))
