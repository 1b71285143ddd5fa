"""A diff as a comment for a pull request."""

import json
import re
from pathlib import Path

from click.testing import CliRunner
from markdown_it import MarkdownIt

from fleet_support import (
    ODD_AS_SHOWN,
    RTX,
    diff,
    documents,
    host,
    odd_fleet,
    small_fleet,
)
from ortpolicy.cli import main
from support import (
    CPU,
    ROOT,
    gpu,
    inventory_data,
    model_data,
    write,
)


def test_markdown_says_what_changes_and_why():
    _, markdown = small_fleet()
    assert markdown.startswith("### ortpolicy diff: 1 of 4 host-model pairs changes, on 1 of 2 hosts.")
    assert markdown.endswith(
        "#### Drops to the CPU: 1 pair\n\n"
        "- 1 host with `gfx1150` GPU, model `chat`: `AMDGPU` to `CPU`, denied by rule `hang`\n"
        "  - `new.yaml:1`: `it hangs`\n"
        "  - hosts: `amd`\n"
    )


def test_names_stay_text_in_the_terminal_and_in_markdown():
    text, markdown = odd_fleet()
    assert f"model {ODD_AS_SHOWN}: CUDA to CPU" in text
    assert "\x1b" not in text
    blocks = MarkdownIt("commonmark").enable("table").parse(markdown)
    spans = [span for block in blocks for span in block.children or ()]
    assert {span.type for span in spans} == {"text", "code_inline"}
    codes = [span.content for span in spans if span.type == "code_inline"]
    assert codes.count(ODD_AS_SHOWN) == len(["device", "model", "host"])
    assert not any("@" in span.content for span in spans if span.type == "text")


def test_markdown_fits_a_comment_and_counts_what_it_leaves_out():
    for number in range(160):
        name = f"{number % 40}{'界' * 300}"
        write(f"hosts/{number}.json", inventory_data(CPU, gpu(name=name), name=f"{number}{name}"))
    write("models/m.json", model_data())
    _, markdown = documents({"id": "r", "when": {"device.type": "gpu"}, "deny": "no"})
    left = 40 - markdown.count("denied by rule")
    assert 50_000 < len(markdown.encode()) < 60_000
    assert f"- and {left} more changes ({left * 4} pairs)" in markdown


def test_one_change_of_options_is_told_once_for_all_hardware():
    fleet = ROOT / "examples" / "fleet"
    folders = ["--inventories", str(fleet / "inventories"), "--models", str(fleet / "models")]
    text = CliRunner().invoke(main, ["diff", "builtin:default", "builtin:guarded", *folders]).stdout
    assert "  7 hosts, 3 models: other options\n" in text
    assert len(text.splitlines()) < 24


def test_the_tiles_add_up_to_the_pairs_though_one_pair_has_two_impacts():
    host("a", RTX)
    host("b")
    rules = """
devices: [{id: d, when: {device.type: gpu, context.goal: efficiency}, deny: hungry}]
options: [{id: o, when: {device.type: gpu}, session: {intra_op_num_threads: 1}}]"""
    found = diff("", rules, "--html", "page.html")
    assert sum(found["impacts"].values()) == 2
    tiles = json.loads(re.search(r'"tiles":(\[\[.*?\]\])', Path("page.html").read_text(encoding="utf-8"))[1])
    assert {heading: pairs for _, heading, pairs in tiles if pairs} == {"Drops to the CPU": 1, "Unchanged": 1}
