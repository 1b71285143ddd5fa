"""This shows a diff as the text of a pull request comment."""

from __future__ import annotations

import re

from ...engine.text import counted, printable
from .changes import Change, Diff
from .wording import CATALOG_HEADING, HEADINGS, Wording, sections

SIZE_LIMIT = 60_000  # bytes; GitHub refuses a comment of more than 65,536 characters

_LONGEST_NAME = 200
_MOST_OF_A_SECTION = 25
_MOST_DETAILS = 12
_ROOM_FOR_HEADINGS = 1_000


def as_markdown(diff: Diff) -> str:
    words = Wording(_code)
    blocks = [f"### ortpolicy diff: {words.verdict(diff)}", words.compared(diff)]
    if diff.changed:
        rows = (f"| {HEADINGS[impact]} | {pairs:,} |" for impact, pairs in diff.worst.items())
        blocks.append("\n".join(["| Change | Host-model pairs |", "|---|--:|", *rows]))
    blocks += [f"Warning: {_code(warning.replace('`', ''))}" for warning in diff.warnings[:_MOST_DETAILS]]
    if diff.catalog:
        items = [f"- {words.catalog(change)}" for change in diff.catalog[:_MOST_DETAILS]]
        if more := len(diff.catalog) - len(items):
            items.append(f"- and {more:,} more; `--json` lists them all")
        blocks += [f"#### {CATALOG_HEADING}", "\n".join(items)]
    room = SIZE_LIMIT - _ROOM_FOR_HEADINGS - len("".join(blocks).encode())
    for heading, changes in sections(diff):
        items = []
        for item in (_item(change, words) for change in changes[:_MOST_OF_A_SECTION]):
            if (room := room - len(item.encode()) - 1) < 0:
                break
            items.append(item)
        if left := changes[len(items) :]:
            pairs = counted(sum(change.pairs for change in left), "pair")
            items.append(f"- and {counted(len(left), 'more change')} ({pairs}); `--json` lists them all")
        blocks += [f"#### {heading}", "\n".join(items)]
    return "\n\n".join(blocks) + "\n"


def _item(change: Change, words: Wording) -> str:
    details = words.details(change)
    if len(details) > _MOST_DETAILS:
        details[_MOST_DETAILS - 3 : -2] = [f"and {len(details) - _MOST_DETAILS + 1} more options"]
    return "\n".join([f"- {words.headline(change)}", *(f"  - {line}" for line in details)])


def _code(text: str) -> str:
    """Make a code span, in which HTML, links and @mentions are text. Do not put one in a table."""
    text = printable(text)
    if len(text) > _LONGEST_NAME:
        text = text[: _LONGEST_NAME - 1] + "…"
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text or not text else ""
    return f"{fence}{padding}{text}{padding}{fence}"
