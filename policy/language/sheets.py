"""Read CSV files as spreadsheets and people save them."""

from __future__ import annotations

import csv
import io
from collections.abc import Callable, Iterator
from itertools import islice, pairwise

from ..engine import limits
from ..engine.errors import Diagnostic, InputError, bad_input
from ..engine.kinds import fold

_SEPARATORS = ",;\t|"
_TITLE_LINES = 30  # The header may be this far down.
_LEFT_OUT = 10 * limits.TABLE_ROWS  # Short rows may leave out this many cells in all.
_SORTED = "if the rows were sorted, move the header back to the top"


def count_lines(text: str) -> int:
    return max(text.count("\n"), text.count("\r"))


class Sheet:
    """A sheet has a header, rows, and titles above them. Empty rows and repeats of the header are dropped.

    `is_heading` tells a cell of the header from any other; the first line with two of them is the header.
    """

    def __init__(self, name: str, text: str, is_heading: Callable[[str], bool]) -> None:
        self.name, self._is_heading = name, is_heading
        if count_lines(text) > limits.TABLE_ROWS + _TITLE_LINES:
            raise bad_input(f"the table passes the limit of {limits.TABLE_ROWS:,} rows", file=name)
        self._lines = io.StringIO(text, newline="").readlines()
        self.header_line, self.separator = self._find_header()
        records = self._records()
        self.header = [cell.strip() for cell in next(records)[1]]
        self.lines: list[int] = []
        self.rows: list[list[str]] = []
        first = next((index for index, cell in enumerate(self.header) if cell), 0)
        for line, cells in records:
            suspect = any(map(is_heading, cells[first : first + 2]))
            if "".join(cells).strip() and not (suspect and self._repeats_header(line, cells)):
                self.lines.append(line)
                self.rows.append(cells)
        if len(self.rows) * len(_trimmed(self.header)) > len(text) + _LEFT_OUT:
            message = f"the table's rows are shorter than its header, past the limit of {_LEFT_OUT:,} cells"
            raise bad_input(message, file=name)

    def column(self, index: int) -> list[str]:
        return [row[index].strip() if index < len(row) else "" for row in self.rows]

    def titles(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the lines above the header, each with its cells. One that starts with `#` is a remark."""
        above = self._lines[: self.header_line - 1]
        reader, line = csv.reader(above, delimiter=self.separator, skipinitialspace=True), 1
        try:
            for cells in reader:
                if not "".join(cells).lstrip().startswith("#"):
                    yield line, _trimmed([cell.strip() for cell in cells])
                line = reader.line_num + 1
        except csv.Error:  # A cell is too long to be a row's.
            return

    def diagnostic(self, line: int, index: int | None, message: str, help: str | None = None) -> Diagnostic:
        """Describe a mistake in a line, or in one cell of it."""
        source = self._lines[line - 1].rstrip("\r\n")
        if index is None:
            return Diagnostic(message, help, self.name, line, 1, source, len(source))
        separators, quoted = [], False
        for position, character in enumerate(source):
            quoted ^= character == '"'
            if character == self.separator and not quoted:
                separators.append(position)
        cells = list(pairwise([-1, *separators, len(source)]))
        before, after = cells[index] if index < len(cells) else (len(source), len(source))
        return Diagnostic(message, help, self.name, line, before + 2, source, after - before - 1)

    def _repeats_header(self, line: int, cells: list[str]) -> bool:
        """Return whether a row repeats the header. One that differs raises, as its rows would be misread."""
        names, header = (_trimmed([fold(cell) for cell in row]) for row in (cells, self.header))
        if names == header:
            return True
        known = {name.partition(":")[0] for name in header if name}
        shared = sum(name.partition(":")[0] in known for name in names)
        if shared > 1 or (shared and len(names) > 1 and all(map(self._is_heading, filter(None, names)))):
            message = f"this is a second header, with other columns than the one on line {self.header_line}"
            help = "put all rows under one header, or give these a table of their own"
            raise InputError(self.diagnostic(line, None, message, help))
        return False

    def _find_header(self) -> tuple[int, str]:
        def headings(line: int, separator: str) -> int:
            cells = self._lines[line - 1].split(separator)
            return sum(self._is_heading(cell.strip('"\r\n\t ').strip()) for cell in cells)

        top = enumerate(self._lines[:_TITLE_LINES], 1)
        if not (lines := [line for line, text in top if text.strip(_SEPARATORS + ' "\r\n')]):
            raise bad_input("the table is empty", "its first row names facts and an effect", file=self.name)
        options = [(line, separator) for line in lines for separator in _SEPARATORS]
        line = next((line for line, separator in options if headings(line, separator) > 1), None)
        best = max((each for each in options if line in (None, each[0])), key=lambda each: headings(*each))
        if not headings(*best) and len(self._lines) > _TITLE_LINES:
            message = f"the table has no header in its first {_TITLE_LINES} lines"
            raise InputError(self.diagnostic(lines[0], None, message, _SORTED))
        return best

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


def _trimmed(cells: list[str]) -> list[str]:
    """Drop the blank cells with which a spreadsheet pads a row."""
    return cells[: max((index + 1 for index, cell in enumerate(cells) if cell), default=0)]
