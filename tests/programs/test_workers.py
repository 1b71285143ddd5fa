"""Each worker takes the lowest free number, and gives it back however it ends."""

import multiprocessing
import tempfile
from pathlib import Path

import pytest

from ortpolicy.programs.workers import worker_number


def hold(pipe, service):
    pipe.send([worker_number(service), worker_number(service)])
    pipe.recv()


@pytest.mark.unix
@pytest.mark.isolated
def test_the_lowest_free_number_of_the_service_is_taken(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(Path.cwd()))
    children = []

    def start(service="shop"):
        ours, theirs = multiprocessing.Pipe()
        children.append(multiprocessing.get_context("fork").Process(target=hold, args=(theirs, service)))
        children[-1].start()
        (number,) = set(ours.recv())
        return number

    try:
        assert [worker_number("shop"), start(), start(), start("another")] == [0, 1, 2, 0]
        children[0].kill()
        children[0].join()
        assert [start(), start()] == [1, 3]
    finally:
        for child in children:
            child.kill()


def test_with_no_folder_for_the_locks_there_is_a_warning(monkeypatch, caplog):
    monkeypatch.setattr(tempfile, "tempdir", "absent")
    assert (worker_number("nowhere"), "cannot be numbered" in caplog.text) == (None, True)
