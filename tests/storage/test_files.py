"""Reading what users name, and saving without losing what the old file had."""

import os
import stat
import sys
from pathlib import Path

import pytest

import ortpolicy
from ortpolicy.storage import files
from ortpolicy.storage.files import read_text, require_regular, save
from support import write

pytestmark = pytest.mark.unix


def test_saving_keeps_the_mode_whatever_the_umask():
    path, umask = write("out", "old"), os.umask(0o077)
    path.chmod(0o664)
    try:
        save(path, b"new")
    finally:
        os.umask(umask)
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (b"new", 0o664)
    assert list(Path().iterdir()) == [path]


@pytest.mark.skipif(sys.platform == "win32" or os.geteuid() != 0, reason="only root can give a file away")
def test_saving_keeps_the_owner():
    os.chown(path := write("out", "old"), 1234, 5678)
    save(path, b"new")
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_saving_onto_a_link_writes_its_file(link):
    link(Path("link"), write("real/out", "old"))
    save(Path("link"), b"new")
    assert Path("real/out").read_bytes() == b"new"
    assert Path("link").samefile("real/out")


def test_saving_onto_a_dangling_link_creates_its_file():
    Path("link").symlink_to("real/out")
    save(Path("link"), b"new")
    assert (Path("link").is_symlink(), Path("real/out").read_bytes()) == (True, b"new")


def test_a_reader_of_the_old_file_is_not_disturbed():
    with write("out", "old").open() as reader:
        save(Path("out"), b"new")
        assert reader.read() == "old"


def test_a_pipe_can_be_written_and_read():
    reading, writing = os.pipe()
    save(Path(f"/dev/fd/{writing}"), b"version: 1\ninclude: [builtin:ort]")
    os.close(writing)
    assert ortpolicy.load_policy(f"/dev/fd/{reading}").digest == ortpolicy.load_policy("builtin:ort").digest
    os.close(reading)


def test_a_pipe_that_nothing_writes_to_is_refused(monkeypatch):
    monkeypatch.setattr(files, "_WRITER_SECONDS", 0.01)
    os.mkfifo("pipe")
    with pytest.raises(ortpolicy.InputError, match="nothing was written"):
        read_text(Path("pipe"), 100)
    with pytest.raises(ortpolicy.InputError, match="not a regular file"):
        require_regular(Path("pipe"))


def test_a_file_may_be_as_large_as_the_limit():
    assert read_text(write("text", "abc"), 3) == "abc"
    with pytest.raises(ortpolicy.InputError, match="limit of 2 B"):
        read_text(Path("text"), 2)


def test_a_dangling_link_says_where_it_leads():
    Path("site.yaml").symlink_to("gone.yaml")
    with pytest.raises(ortpolicy.InputError, match=r"a link to `gone\.yaml`"):
        ortpolicy.load_policy("site.yaml")
