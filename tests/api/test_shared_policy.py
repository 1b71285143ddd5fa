"""A process that finds the policy broken goes on with the last version that any process loaded."""

import os
import tempfile
from pathlib import Path

import pytest

from bundle_support import bundle, key_pair
from ortpolicy import InputError
from ortpolicy.api.shared_policy import SharedPolicy
from support import write

FIRST = "version: 1\ncontext: {tier: {values: [gold]}}\n"
SECOND = FIRST + "devices: [{id: none, deny: not today}]\n"


def start(name="site.yaml", service="shop", **options):
    return SharedPolicy([str(Path(name).absolute())], service, {"tier": "gold"}, **options)


def worker(name="site.yaml", service="shop"):
    return start(name, service, inherited=True)


@pytest.mark.parametrize("cache", ["cache", "file/unwritable"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.write_text(SECOND + "devcies: []"),
        lambda file: file.write_text("version: 1"),
        Path.unlink,
    ],
    ids=["a typo", "a context key is gone", "the file is gone"],
)
def test_a_worker_keeps_the_last_version_that_loaded(damage, cache, monkeypatch):
    monkeypatch.setenv("ORTPOLICY_CACHE", cache)
    monkeypatch.setattr(tempfile, "tempdir", str(Path.cwd()))
    write("file", "")
    file = write("site.yaml", FIRST)
    first = start().current
    write(file, SECOND)
    second = worker().current
    damage(file)
    late = worker()
    assert (late.current.digest, late.error is not None) == (second.digest, True)
    assert first.digest != second.digest
    for refused in (start, lambda: worker(service="another")):
        with pytest.raises(InputError):
            refused()


def test_under_trust_the_last_version_must_be_a_bundle_that_is_still_trusted(monkeypatch):
    private, public = key_pair()
    bundle(write("site.yaml", FIRST), revision="r1", keys=[private])
    start("site.bundle"), start("site.yaml")
    monkeypatch.setenv("ORTPOLICY_TRUST", str(public))
    with pytest.raises(InputError, match="is not a bundle"):
        worker("site.yaml")
    write("site.bundle", "cut short")
    assert worker("site.bundle").current.revision == "r1"
    monkeypatch.setenv("ORTPOLICY_TRUST", str(key_pair("other")[1]))
    with pytest.raises(InputError, match="damaged"):
        worker("site.bundle")


@pytest.mark.unix
def test_a_copy_that_another_user_owns_is_ignored():
    if os.geteuid():
        pytest.skip("only root can give a file away")
    write("site.yaml", FIRST)
    start()
    (copy,) = Path(os.environ["ORTPOLICY_CACHE"]).rglob("ortpolicy-*.json")
    os.chown(copy, 12345, -1)
    write("site.yaml", "devcies: []")
    with pytest.raises(InputError):
        worker()
