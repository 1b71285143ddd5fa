"""A policy is read as one version of its files, at whichever moment they are replaced."""

import os
import shutil
from itertools import count, cycle
from pathlib import Path

import pytest

import ortpolicy
from ortpolicy.engine.policy import ruleset_of
from ortpolicy.language import loader
from ortpolicy.language.loader import parse_policy
from ortpolicy.storage import snapshots
from support import write

pytestmark = pytest.mark.unix

LOADERS = {
    "load_policy": lambda source: ruleset_of(ortpolicy.load_policy(source)),
    "parse_policy": lambda source: parse_policy([source]).ruleset,
}


def files(version):
    """Each rule's reason is the version. The versions differ in their files too."""
    rule = f"version: 1\ndevices: [{{id: %s, deny: {version}}}%s]\n"
    return {
        "site.yaml": rule % ("a", "") + f"include: [team.yaml, only-{version}.yaml]",
        "team.yaml": rule % ("b", ", {id: c, table: rows.csv}"),
        f"only-{version}.yaml": rule % ("d", ""),
        "rows.csv": f"device.type,deny\ngpu,{version}\n",
    }


def reasons(ruleset):
    return [rule.reason or rule.table.values[0] for rule in ruleset.devices]


def relink(link, target):
    Path("link.new").symlink_to(target)
    Path("link.new").replace(link)


def config_map(version, *, finish=True):
    """As the kubelet updates a volume: the files, `..data`, the names beside it, then the old files."""
    for name, text in files(version).items():
        write(f"policy/..{version}/{name}", text)
    relink("policy/..data", f"..{version}")
    if finish:
        for name in files(version):
            relink(f"policy/{name}", f"..data/{name}")
        for path in Path("policy").iterdir():
            if not path.exists():
                path.unlink()
            elif path.name in {"..old", "..new"} - {f"..{version}"}:
                shutil.rmtree(path)


def release_link(version):
    for name, text in files(version).items():
        write(f"releases/{version}/{name}", text)
    relink("policy", f"releases/{version}")


def in_place(version):
    shutil.rmtree("policy", ignore_errors=True)
    for name, text in files(version).items():
        write(f"policy/{name}", text)


UPDATES = {
    "ConfigMap": (config_map, config_map),
    "ConfigMap, half way": (config_map, lambda version: config_map(version, finish=False)),
    "link": (release_link, release_link),
    "in place": (in_place, in_place),
}


@pytest.fixture
def before_read(monkeypatch):
    """Calls a function with the number of each read of a policy's own files, just before it."""

    def install(function):
        numbers = count()

        def read(path, *limit, **options):
            if "policy" in Path(os.path.relpath(path)).parts[:1]:
                function(next(numbers))
            return real(path, *limit, **options)

        monkeypatch.setattr(snapshots, "read_text", read)

    real = snapshots.read_text
    return install


@pytest.mark.parametrize("update", UPDATES)
@pytest.mark.parametrize("source", ["policy/site.yaml", "policy"])
@pytest.mark.parametrize("load", LOADERS)
def test_an_update_at_any_moment_gives_one_version(update, source, load, before_read):
    start, change = UPDATES[update]
    for moment in range(4):
        before_read(lambda _: None)
        start("old")
        if moment % 2:
            LOADERS[load](source)  # fills the cache
        before_read(lambda number, moment=moment: number == moment and change("new"))
        assert reasons(LOADERS[load](source)) in (["old"] * 4, ["new"] * 4)
        assert reasons(LOADERS[load](source)) == ["new"] * 4


def test_a_link_that_swings_to_and_fro_cannot_mix_versions(before_read):
    release_link("old")
    before_read(lambda number: release_link("old" if number % 2 else "new"))
    assert len(set(reasons(ruleset_of(ortpolicy.LivePolicy("policy/site.yaml").current)))) == 1


def test_updates_that_come_faster_than_a_policy_is_parsed_do_not_starve_it(monkeypatch):
    versions = cycle(["new", "old"])
    config_map("old")
    real = loader.read_context
    monkeypatch.setattr(loader, "read_context", lambda files: config_map(next(versions)) or real(files))
    assert len(set(reasons(parse_policy(["policy/team.yaml"]).ruleset))) == 1


def test_files_that_never_rest_are_an_error(before_read):
    in_place("old")
    before_read(lambda number: write("policy/team.yaml", f"version: 1 # {number}"))
    with pytest.raises(ortpolicy.InputError, match="kept changing"):
        ortpolicy.load_policy("policy/site.yaml")


def test_links_in_a_circle_are_an_error():
    Path("a.yaml").symlink_to("b.yaml")
    Path("b.yaml").symlink_to("a.yaml")
    with pytest.raises(ortpolicy.InputError, match=r"cannot read `a\.yaml`"):
        ortpolicy.load_policy("a.yaml")


def test_a_path_leaves_a_linked_folder_as_the_system_does():
    write("deep/shared.yaml", "version: 1\ndevices: [{id: a, deny: found}]")
    write("deep/er/site.yaml", "version: 1\ninclude: [../shared.yaml]")
    Path("policy").symlink_to("deep/er/")
    assert reasons(ruleset_of(ortpolicy.load_policy("policy/site.yaml"))) == ["found"]
