"""A file's state tells each change of its content."""

import os
import time
from pathlib import Path

import pytest

from ortpolicy.storage.changes import FileState, file_state
from ortpolicy.storage.hashing import file_sha256

SECOND = 10**9


@pytest.mark.parametrize("renamed", [False, True])
def test_other_content_of_the_same_size_and_modification_time_gets_its_own_hash(renamed):
    def deploy(path, byte):
        path.write_bytes(byte * 2**19)
        os.utime(path, ns=(SECOND + 500, SECOND + 500))
        return path

    model = deploy(Path("model.onnx"), b"a")
    state, sha256 = file_state(model), file_sha256(model)
    assert file_state(model) == state
    time.sleep(0.03)
    deploy(Path("new.onnx"), b"b").replace(model) if renamed else deploy(model, b"b")
    assert file_state(model) != state
    assert file_sha256(model) != sha256


def test_a_state_settles_once_the_clock_of_its_file_system_has_ticked():
    now = time.time_ns()
    whole = now - now % SECOND
    assert not FileState(1, 1, whole, whole).settled
    assert FileState(1, 1, whole - 3 * SECOND, whole - 3 * SECOND).settled
    assert FileState(1, 1, whole - SECOND + 1, whole - SECOND + 1).settled
