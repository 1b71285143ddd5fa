"""Read Protocol Buffers' wire format in place, and never touch a field that nobody asks for.

The file is read through a small window, and not mapped: a mapped file that shrinks kills the process.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import BinaryIO

from ..engine import limits

Span = tuple[int, int]  # It says where a message or a string starts and ends.
VARINT, BYTES = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
_WINDOW = 2**13
_LONGEST_VARINT = 10


class MalformedError(Exception):
    """The bytes are not a message."""


class TruncatedError(MalformedError):
    """A field of the outermost message goes on after the end of the file."""


class OverLimitError(Exception):
    """The argument says what there is too much of."""


def key(number: int, wire_type: int = BYTES) -> int:
    """Return a field's key, which holds its number and its type."""
    return number << 3 | wire_type


class Wire:
    """Read the fields of one file."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._fields_left = limits.GRAPH_FIELDS
        self._window = b"", 0
        self.whole: Span = (0, file.seek(0, os.SEEK_END))

    def fields(self, message: Span) -> Iterator[tuple[int, int, int]]:
        """Yield each field's key, then its span; or, for a varint, its key, its value and where it ends."""
        (at, end), (data, base) = message, self._window
        try:
            while at < end:
                self._fields_left -= 1
                if self._fields_left < 0:
                    raise OverLimitError(f"more than {limits.GRAPH_FIELDS:,} fields")
                if not 0 <= at - base < _WINDOW or not data:
                    data, base = self._around(at)
                # Nearly all keys and lengths are one byte, and a call costs more than the rest of the loop.
                field, at = (byte, at + 1) if (byte := data[at - base]) < 0x80 else _varint(data, base, at)
                if field < 8:
                    raise MalformedError
                if field & 5:
                    value, at = at, at + _FIXED_WIDTHS[field & 7]
                else:
                    byte = data[at - base]
                    value, at = (byte, at + 1) if byte < 0x80 else _varint(data, base, at)
                    if field & BYTES:
                        value, at = at, at + value
                if at > end:
                    raise IndexError
                yield field, value, at
        except IndexError:
            raise (TruncatedError if message == self.whole else MalformedError) from None
        except KeyError:
            raise MalformedError from None

    def text(self, span: Span) -> str:
        (start, end), (data, base) = span, self._window
        if end - start > limits.GRAPH_TEXT:
            raise OverLimitError(f"a name of more than {limits.GRAPH_TEXT:,} bytes")
        if start < base or end > base + len(data):
            data, base = self._read(start, end - start), start
        return data[start - base : end - base].decode(errors="replace")

    def repeated(self, message: Span, *wanted: int) -> Iterator[Span]:
        """Yield each field that has one of these keys."""
        return ((start, end) for field, start, end in self.fields(message) if field in wanted)

    def find(self, message: Span, *route: int) -> tuple[int, int] | None:
        """Return the first field that these keys lead to, one for each level."""
        for wanted in route:
            if (found := next(self.repeated(message, wanted), None)) is None:
                return None
            message = found
        return message

    def packed(self, span: Span) -> Iterator[int]:
        at, end = span
        try:
            while at < end:
                value, at = _varint(*self._around(at), at)
                yield value
        except IndexError:
            raise MalformedError from None

    def _around(self, at: int) -> tuple[bytes, int]:
        """Return bytes that hold a key and a length from this offset on, and the offset of the first."""
        data, base = self._window
        if not 0 <= at - base < _WINDOW or not data:
            self._window = self._read(at, _WINDOW + 2 * _LONGEST_VARINT), at
        return self._window

    def _read(self, at: int, size: int) -> bytes:
        self._file.seek(at)
        return self._file.read(size)


def _varint(data: bytes, base: int, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 7 * _LONGEST_VARINT, 7):
        byte = data[at - base]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise MalformedError
