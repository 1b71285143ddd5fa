"""Protocol Buffers' wire format, read in place: a field that nobody asks for is never touched."""

from __future__ import annotations

from collections.abc import Iterator
from mmap import mmap

from ..engine import limits

Span = tuple[int, int]  # where a message or a string starts and ends
VARINT, BYTES = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}


class MalformedError(Exception):
    """The bytes are not a message."""


class TruncatedError(MalformedError):
    """A field of the outermost message goes on after the end of the file."""


class OverLimitError(Exception):
    """The argument says what there is too much of."""


def key(number: int, wire_type: int = BYTES) -> int:
    """A field's number and type, as they stand in the file. A field of another type is another field."""
    return number << 3 | wire_type


class Wire:
    """One file."""

    def __init__(self, data: bytes | mmap) -> None:
        self._data = data
        self._budget = limits.GRAPH_FIELDS
        self.whole: Span = (0, len(data))

    def fields(self, message: Span) -> Iterator[tuple[int, int, int]]:
        """Each field's key, then its span; or, for a varint, its key, its value and where it ends."""
        data, (at, end) = self._data, message
        try:
            while at < end:
                self._budget -= 1
                if self._budget < 0:
                    raise OverLimitError(f"more than {limits.GRAPH_FIELDS:,} fields")
                # Nearly all keys and lengths are one byte, and a call costs more than the rest of the loop.
                field, at = (byte, at + 1) if (byte := data[at]) < 0x80 else self._varint(at)
                if field < 8:
                    raise MalformedError
                if field & 5:
                    value, at = at, at + _FIXED_WIDTHS[field & 7]
                else:
                    value, at = (byte, at + 1) if (byte := data[at]) < 0x80 else self._varint(at)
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
        start, end = span
        if end - start > limits.GRAPH_TEXT:
            raise OverLimitError(f"a name of more than {limits.GRAPH_TEXT:,} bytes")
        return self._data[start:end].decode(errors="replace")

    def find(self, message: Span, *route: int) -> tuple[int, int] | None:
        """The first field that these keys lead to, one for each level."""
        for wanted in route:
            found = next(((a, b) for field, a, b in self.fields(message) if field == wanted), None)
            if found is None:
                return None
            message = found
        return message

    def packed(self, span: Span) -> Iterator[int]:
        at, end = span
        try:
            while at < end:
                value, at = self._varint(at)
                yield value
        except IndexError:
            raise MalformedError from None

    def _varint(self, at: int) -> tuple[int, int]:
        data, value = self._data, 0
        for shift in range(0, 70, 7):
            byte = data[at]
            at += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value, at
        raise MalformedError
