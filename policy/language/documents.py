"""Read YAML and JSON files as plain data in which every value knows its place.

Scalars keep the text that was typed; only unquoted `null`, `true` and `false` are typed. Otherwise
version `1.20` would become 1.2, and the signature `202716931071e873` infinity.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from itertools import chain
from pathlib import Path
from typing import Any

from ..engine import limits
from ..engine.errors import Diagnostic, InputError
from ..engine.kinds import show_boolean
from ..engine.lazy import lazy
from ..storage.files import read_text
from .places import ExpandedSize, Route, Source, Span

# Half a character cannot be written to a file. Python saves a file name that is not UTF-8 with these halves.
_HALF = re.compile("[\ud800-\udc7f\udd00-\udfff]")
_ESCAPED_HALF = re.compile(r"\\u[dD][89a-fA-F]")


class Report:
    """A report collects mistakes, so that one pass finds them all."""

    def __init__(self) -> None:
        self._found: dict[Diagnostic, None] = {}  # A mistake inside an anchor counts once.

    def add(self, *diagnostics: Diagnostic) -> None:
        self._found |= dict.fromkeys(diagnostics)
        if len(self._found) >= limits.DIAGNOSTICS:
            first = self._ordered()[: limits.DIAGNOSTICS]
            raise InputError(*first, Diagnostic(f"stopped after {limits.DIAGNOSTICS} mistakes"))

    def raise_any(self) -> None:
        if self._found:
            raise InputError(*self._ordered())

    def _ordered(self) -> list[Diagnostic]:
        files = list(dict.fromkeys(found.file for found in self._found))
        return sorted(self._found, key=lambda d: (files.index(d.file), d.line or 0, d.column or 0))


class Document(Source):
    """A document is one file. If it cannot be parsed at all it raises InputError, and otherwise reports."""

    def __init__(self, name: str, text: str, report: Report, *, json_first: bool = True) -> None:
        super().__init__(name, text)
        self.report = report
        self.faulty: set[Route] = set()
        self.size = ExpandedSize()
        if json_first:  # That is a hundred times as fast, and places are needed only after a mistake.
            with suppress(ValueError, RecursionError):
                self.data = json.loads(
                    text, parse_int=str, parse_float=str, parse_constant=str, object_pairs_hook=_unique
                )
                if _is_plain(self.data, text):
                    return
        from .yaml_reader import read_yaml

        self.data, self.spans, self.faulty, self.size = read_yaml(self, report.add)

    @lazy
    def spans(self) -> dict[Route, tuple[Span, Span]]:
        """Return where each key and its value stand."""
        from .yaml_reader import read_yaml

        try:
            return read_yaml(self, self.report.add).spans
        except InputError:  # Some JSON is no YAML, such as a key of over 1,024 characters.
            return {}

    @property
    def root(self) -> Node:
        return Node(self, (), self.data)

    def reporting_to(self, report: Report) -> Document:
        """Return the same file, for another pass."""
        other = copy(self)
        other.report, other.faulty = report, set()
        return other


def read_document(path: Path, report: Report) -> Document:
    return Document(str(path), read_text(path, limits.DOCUMENT_BYTES), report)


class Node:
    """A node is a value in a document. Its accessors pass over what has already been reported as wrong."""

    __slots__ = ("document", "route", "value")

    def __init__(self, document: Document, route: Route, value: Any) -> None:
        self.document, self.route, self.value = document, route, value

    def at(self, step: str | int) -> Node:
        """Return a child, whether or not it is there."""
        try:
            value = None if isinstance(self.value, str) else self.value[step]
        except (LookupError, TypeError):
            value = None
        return Node(self.document, (*self.route, step), value)

    def get(self, key: str) -> Node | None:
        child = self.at(key)
        return child if child.value is not None and child.sound else None

    def text_of(self, key: str) -> str | None:
        return child.text if (child := self.get(key)) else None

    def items(self) -> Iterator[tuple[str, Node]]:
        children = ((key, self.at(key)) for key in self.value) if isinstance(self.value, dict) else ()
        return ((key, child) for key, child in children if child.sound)

    def each(self) -> Iterator[Node]:
        """Return the items of a list. A single value counts as a list of one."""
        if isinstance(self.value, list):
            return (item for item in map(self.at, range(len(self.value))) if item.sound)
        return iter([self] if self.value is not None and self.sound else [])

    def words(self, read: Callable[[str], str]) -> tuple[str, ...]:
        """Read each item of a list, and report those that are wrong. One that is repeated counts once."""
        words = []
        for item in self.each():
            with blaming(item):
                words.append(read(item.text))
        return tuple(dict.fromkeys(words))

    @property
    def sound(self) -> bool:
        return self.route not in self.document.faulty

    @property
    def flawless(self) -> bool:
        """Return whether it is sound, and so is all that it holds."""
        return not any(route[: len(self.route)] == self.route for route in self.document.faulty)

    @property
    def scalar(self) -> bool:
        return isinstance(self.value, str | bool)

    @property
    def text(self) -> str:
        return show_boolean(self.value) if isinstance(self.value, bool) else str(self.value)

    @property
    def line(self) -> int:
        span = self._span(key=True)
        return span[0] if span else 1

    def diagnostic(self, message: str, help: str | None = None, *, key: bool = False) -> Diagnostic:
        return self.document.diagnostic(self._span(key=key), message, help)

    def fail(self, message: str, help: str | None = None, *, key: bool = False) -> None:
        """Report a mistake in this value, or in its key."""
        self.document.faulty.add(self.route)
        self.document.report.add(self.diagnostic(message, help, key=key))

    def _span(self, *, key: bool) -> Span | None:
        """What is not in the file is reported at the nearest key that is."""
        spans = self.document.spans
        for length in range(len(self.route), -1, -1):
            if (pair := spans.get(self.route[:length])) is not None:
                return pair[0] if key or length < len(self.route) or self.value is None else pair[1]
        return None


@contextmanager
def blaming(node: Node, *, key: bool = False) -> Iterator[None]:
    """Report an error of the block at this node, unless it has a place of its own, and go on."""
    try:
        yield
    except InputError as error:
        node.document.faulty.add(node.route)
        for each in error.diagnostics:
            node.document.report.add(each if each.file else node.diagnostic(each.message, each.help, key=key))


def _is_plain(data: Any, text: str) -> bool:
    """Return whether JSON is within the limits. If not, the YAML reader says where."""
    level = [data]
    for _ in range(limits.NESTING):
        maps = [each for each in level if isinstance(each, dict)]
        lists = [each for each in level if isinstance(each, list)]
        if not (level := [*chain(*(each.values() for each in maps), *lists)]):
            break
    return not (level or (_ESCAPED_HALF.search(text) and _HALF.search(json.dumps(data, ensure_ascii=False))))


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(unique := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")  # The YAML reader then says where.
    return unique
