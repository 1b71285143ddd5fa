"""Giving a mistake the place in a document that caused it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ..engine.errors import InputError
from ..language.documents import Node


@contextmanager
def blaming(node: Node, *, key: bool = False) -> Iterator[None]:
    """Report an error of the block at this node, unless it has a place of its own, and go on."""
    try:
        yield
    except InputError as error:
        node.document.faulty.add(node.route)
        for found in error.diagnostics:
            placed = found if found.file else node.diagnostic(found.message, found.help, key=key)
            node.document.report.add(placed)
