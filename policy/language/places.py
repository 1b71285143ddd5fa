"""Keep the place of each value in a YAML or JSON file, and the size that the file expands to."""

from __future__ import annotations

import re

from ..engine import limits
from ..engine.errors import Diagnostic
from ..engine.kinds import show_size
from ..engine.lazy import lazy

Route = tuple[str | int, ...]  # These keys and positions lead to a value.
Span = tuple[int, int, int]  # It holds a line, a column and a width.

_CHARACTERS = 4 * limits.DOCUMENT_BYTES


class Source:
    """A source is a file's name and text, from which a diagnostic quotes."""

    def __init__(self, name: str, text: str) -> None:
        self.name, self.text = name, text

    @lazy
    def _lines(self) -> list[str]:
        return re.split(r"\r\n|\r|\n", self.text)  # `splitlines` knows more line ends than YAML does.

    def diagnostic(self, span: Span | None, message: str, help: str | None = None) -> Diagnostic:
        if span is None:
            return Diagnostic(message, help, self.name)
        line, column, width = span
        source = self._lines[line - 1] if line <= len(self._lines) else ""
        return Diagnostic(message, help, self.name, line, column, source, width)


class ExpandedSize:
    """An expanded size counts the values and characters of YAML, with each alias written out."""

    def __init__(self) -> None:
        self.values = self.characters = 0

    def add(self, values: int, characters: int) -> None:
        self.values += values
        self.characters += characters

    def excess(self, files: int = 1) -> str | None:
        """Return the limit that it passes, if it is more than that many files may hold."""
        if self.values > files * limits.YAML_VALUES:
            return f"{files * limits.YAML_VALUES:,} values"
        return f"{show_size(files * _CHARACTERS)} of text" if self.characters > files * _CHARACTERS else None
