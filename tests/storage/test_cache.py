"""The cache may be missing, unreadable or another release's, and never changes an answer."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ortpolicy
from ortpolicy.storage import cache
from ortpolicy.storage.cache import about_file, cache_root, recall, remember
from ortpolicy.storage.cache_dirs import list_cache
from ortpolicy.storage.changes import FileState
from support import ROOT, write

pytestmark = pytest.mark.unix

NOBODY = 54321


def test_a_user_with_no_home_has_no_cache(monkeypatch):
    for name in ("ORTPOLICY_CACHE", "HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(os, "getuid", lambda: NOBODY)
    remember("value", "key")
    assert (cache_root(), recall("key")) == (None, None)
    assert ortpolicy.load_policy("builtin:ort").digest
    assert list(Path().iterdir()) == []


def test_the_home_of_an_unknown_user_is_an_error(monkeypatch):
    monkeypatch.setenv("ORTPOLICY_CACHE", "~nosuchuser/c")
    with pytest.raises(ortpolicy.InputError, match=r"ORTPOLICY_CACHE.*no home folder `~nosuchuser`"):
        ortpolicy.load_policy()


def test_two_releases_with_the_same_file_times_keep_their_own_notes():
    package = Path(shutil.copytree(ROOT / "policy", "image/ortpolicy", ignore=lambda *_: ["__pycache__"]))
    write(package / "__init__.py", "")
    release = package / "engine" / "release.py"

    def start(version):
        write(release, f"VERSION = '{version}'")
        for path in package.rglob("*.py"):
            os.utime(path, (1, 1))
        program = f"from ortpolicy.storage.cache import *; print(recall('k')); remember('{version}', 'k')"
        return subprocess.check_output([sys.executable, "-B", "-c", program], cwd="image", text=True).strip()

    assert [start(version) for version in "1212"] == ["None", "None", "1", "2"]


@pytest.mark.parametrize(("fixed", "expected"), [(False, "first"), (True, "second")])
def test_what_is_known_of_a_file_is_kept_only_if_a_change_would_show(monkeypatch, fixed, expected):
    os.utime(path := write("model.onnx", "weights"), (1, 1))
    if fixed:  # as on SquashFS
        monkeypatch.setattr(cache, "file_state", lambda _: FileState(7, 2, 10**9, 10**9))
    about_file(path, "question", lambda: "first")
    cache._answers.clear()  # as in the next process
    assert about_file(path, "question", lambda: "second") == expected


@pytest.mark.parametrize("name", ["cache", "cache/notes", f"cache/{'a' * 32}"])
def test_an_unreadable_folder_is_named(name):
    Path(name).mkdir(parents=True)
    Path().chmod(0o755)
    Path(name).chmod(0)
    user = os.geteuid()
    os.seteuid(user or NOBODY)  # root can read anything
    try:
        with pytest.raises(ortpolicy.InputError, match=f"cannot read `{name}`: permission denied"):
            list_cache(Path("cache"))
    finally:
        os.seteuid(user)
        Path(name).chmod(0o755)
