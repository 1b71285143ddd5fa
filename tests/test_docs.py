"""The manual's examples run, its links lead somewhere, and its reference tables are complete.

A page's blocks run in order, in one folder that holds `examples/` and a small `model.onnx`. A block
whose first line is a comment with a file's name is saved as that file.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ortpolicy
from ortpolicy.cli import main
from ortpolicy.engine.facts import FACTS, FAMILIES
from ortpolicy.language.option_rules import OPTION_KEYS
from support import ROOT, cli, onnx_file, write

PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNERS = {"sh": ["bash", "-e", "-o", "pipefail", "-c"], "python": [sys.executable, "-c"]}
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def run_page(page):
    """The outputs of its commands."""
    shutil.copytree(ROOT / "examples", "examples")
    onnx_file()
    env = os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    for language, code in BLOCK.findall(text_of(page)):
        if named := re.match(r"(?:#|//) ([\w./-]+\.\w+)\n", code):
            write(named[1], code)
        elif language in RUNNERS:
            result = subprocess.run([*RUNNERS[language], code], env=env, capture_output=True, text=True)
            assert result.returncode == 0, f"{code}\n{result.stdout}{result.stderr}"
            yield result.stdout


RUNNABLE = [
    page for page in PAGES if {language for language, _ in BLOCK.findall(text_of(page))} & set(RUNNERS)
]


@pytest.mark.slow
@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_examples_run(page):
    printed = list(run_page(page))
    assert printed
    if page.name == "getting-started.md":
        (shown,) = (code for language, code in BLOCK.findall(text_of(page)) if language == "text")
        assert shown in "".join(printed)


@pytest.mark.slow
def test_the_readme_shows_the_real_summary():
    def without_figures(text):
        return {" ".join(re.sub(r"\b\d[\d.,]*(%| m?s\b)", "N", line).split()) for line in text.splitlines()}

    command, *shown, _ellipsis = BLOCK.findall(text_of("README.md"))[0][1].splitlines()
    arguments = [sys.executable if word == "python" else word for word in command.split()[2:]]
    summary = cli(*arguments, cwd=ROOT).stderr
    assert without_figures("\n".join(shown)) <= without_figures(summary)


def test_the_manual_is_short():
    assert sum(len(text_of(page).split()) for page in (ROOT / "docs").glob("*.md")) <= 20_000


def test_every_link_leads_somewhere():
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", BLOCK.sub("", text_of(path)), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    links = [
        (page, *link)
        for page in PAGES
        for link in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page))
    ]
    targets = [(page.name, page.parent / path if path else page, anchor) for page, path, anchor in links]
    assert len(targets) > 50
    assert [
        each for each in targets if not each[1].exists() or (each[2] and each[2] not in anchors(each[1]))
    ] == []


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("docs/rules.md", [*FACTS, *FAMILIES, *OPTION_KEYS]),
        ("docs/commands.md", main.list_commands(None)),
        ("docs/embedding.md", ortpolicy.__all__),
    ],
)
def test_a_reference_is_complete(page, names):
    assert [name for name in names if not is_named(name, text_of(page))] == []


def is_named(name, text):
    """Whether a piece of code starts with the whole name. A family of facts is written with a key."""
    key = r"\.?[A-Z]+" if name in FAMILIES else ""
    return re.search(rf"`{re.escape(name)}{key}[`( :]", BLOCK.sub("", text)) is not None


def test_a_longer_name_does_not_stand_for_a_shorter_one():
    text = "| `device.vendor_id` | `Policy.decide` | `run -- PROGRAM` | `apply(decision)` |"
    names = ["device.vendor", "device.vendor_id", "Policy", "run", "apply", "app"]
    assert [name for name in names if is_named(name, text)] == ["device.vendor_id", "run", "apply"]
