"""CSV files as spreadsheets and people save them."""

from __future__ import annotations

import csv
import io
from collections.abc import Callable, Iterator
from itertools import islice

from ..engine import limits
from ..engine.errors import Diagnostic, InputError

_SEPARATORS = ",;\t|"
_TITLE_LINES = 30  # how far down the header may be


class Sheet:
    """The header and the rows. Titles above the header, empty rows and repeats of the header are dropped.

    `is_heading` tells a cell of the header from any other; the line with most of them is the header.
    """

    def __init__(self, name: str, text: str, is_heading: Callable[[str], bool]) -> None:
        self.name = name
        if max(text.count("\n"), text.count("\r")) > limits.TABLE_ROWS + _TITLE_LINES:
            raise InputError(
                Diagnostic(f"the table passes the limit of {limits.TABLE_ROWS:,} rows", file=name)
            )
        self._lines = io.StringIO(text, newline="").readlines()
        self.header_line, self.separator = self._find_header(is_heading)
        records = self._records()
        self.header = [cell.strip() for cell in next(records)[1]]
        self.lines: list[int] = []
        self.rows: list[list[str]] = []
        for line, cells in records:
            if "".join(cells).strip() and cells != self.header:
                self.lines.append(line)
                self.rows.append(cells)

    def column(self, index: int) -> list[str]:
        return [row[index].strip() if index < len(row) else "" for row in self.rows]

    def diagnostic(self, line: int, index: int | None, message: str, help: str | None = None) -> Diagnostic:
        """A mistake in a line, or in one cell of it."""
        source = self._lines[line - 1].rstrip("\r\n")
        if index is None:
            return Diagnostic(message, help, self.name, line, 1, source, len(source))
        cuts, quoted = [-1], False
        for position, character in enumerate(source):
            quoted ^= character == '"'
            if character == self.separator and not quoted:
                cuts.append(position)
        start, end = ([*cuts, len(source)][index:] + [len(source)] * 2)[:2]
        return Diagnostic(message, help, self.name, line, start + 2, source, end - start - 1)

    def _find_header(self, is_heading: Callable[[str], bool]) -> tuple[int, str]:
        def headings(line: int, separator: str) -> int:
            return sum(
                is_heading(cell.strip('"\r\n\t ').strip()) for cell in self._lines[line - 1].split(separator)
            )

        lines = [
            line
            for line, text in enumerate(self._lines[:_TITLE_LINES], 1)
            if text.strip(_SEPARATORS + ' "\r\n')
        ]
        if not lines:
            raise InputError(
                Diagnostic("the table is empty", "its first row names facts and an effect", self.name)
            )
        options = [(line, separator) for line in lines for separator in _SEPARATORS]
        # The first line that reads as a header, so that no row can pass for a title.
        line = next((line for line, separator in options if headings(line, separator) > 1), None)
        return max((each for each in options if line in (None, each[0])), key=lambda each: headings(*each))

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        lines = islice(self._lines, self.header_line - 1, None)
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        line = self.header_line
        try:
            for cells in reader:
                yield line, cells
                line = self.header_line + reader.line_num
        except csv.Error as error:
            help = "check the quotes in this row; a quote inside a quoted cell is doubled"
            raise InputError(self.diagnostic(line, None, f"invalid CSV: {error}", help)) from None
