"""The default policy that a wheel carries ready to use."""

import shutil
from pathlib import Path

import pytest

from ortpolicy.language import cached, includes, sources
from support import ROOT

DEFAULT = ["builtin:default"]


def test_the_prebuilt_default_serves_wherever_it_is_installed_until_its_files_change(monkeypatch):
    def install_at(folder):
        for module in (cached, includes, sources):
            monkeypatch.setattr(module, "packaged", lambda _: Path(folder).absolute())

    parsed = cached.load_ruleset(DEFAULT).ruleset
    install_at(shutil.copytree(ROOT / "rules", "build"))
    cached.prebuild_default()
    install_at(Path("build").rename("installed"))
    monkeypatch.setenv("ORTPOLICY_CACHE", "empty")
    with monkeypatch.context() as patch:
        patch.setattr(cached, "_read", lambda *_: pytest.fail("the rules were parsed"))
        assert cached.load_ruleset(DEFAULT).ruleset == parsed

    Path("installed/default.yaml").write_text("version: 1")
    assert cached.load_ruleset(DEFAULT).ruleset.rules != parsed.rules
