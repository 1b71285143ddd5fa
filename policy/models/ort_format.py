"""Read the operators of a file in ONNX Runtime's own `.ort` format, which is a FlatBuffer."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import BinaryIO

from ..engine import limits
from .graph import DEFAULT_DOMAIN, Graph

# These are the positions of fields in ort.fbs.
_MODEL, _GRAPH, _NODES, _DOMAIN, _OP_TYPE, _ATTRIBUTES, _SUBGRAPH = 1, 7, 2, 2, 5, 10, 7


def scan_ort(file: BinaryIO) -> Graph:
    """Read the operators and their domains. If the file is damaged they are unknown, and ORT will say so."""
    buffer, ops, domains = _FlatBuffer(file), set(), set()
    try:
        graphs = [buffer.field(buffer.field(buffer.follow(0), _MODEL), _GRAPH)]
        for graph in graphs:
            for node in buffer.tables(graph, _NODES):
                ops.add(buffer.text(node, _OP_TYPE))
                domains.add(buffer.text(node, _DOMAIN) or DEFAULT_DOMAIN)
                attributes = buffer.tables(node, _ATTRIBUTES)
                graphs += filter(None, (buffer.field(each, _SUBGRAPH) for each in attributes))
                if len(ops) + len(domains) > limits.GRAPH_NAMES:
                    return Graph()
    except (struct.error, ValueError, OSError):
        return Graph()
    return Graph(ops=tuple(sorted(ops)), domains=tuple(sorted(domains))) if ops else Graph()


class _FlatBuffer:
    """Find values by their offsets. The offset 0 stands for a field that is absent."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        # Offsets may lead to one table many times, so the work is bounded by the file's size.
        self._reads_left = min(limits.GRAPH_FIELDS, 4 * file.seek(0, 2))

    def follow(self, at: int) -> int:
        return at + self._number("<I", at)

    def field(self, table: int, position: int) -> int:
        """Return where a field's table, text or vector is."""
        if not table:
            return 0
        layout, slot = table - self._number("<i", table), 4 + 2 * position
        offset = self._number("<H", layout + slot) if slot < self._number("<H", layout) else 0
        return offset and self.follow(table + offset)

    def tables(self, table: int, position: int) -> Iterator[int]:
        vector = self.field(table, position)
        return (self.follow(vector + 4 + 4 * index) for index in range(vector and self._number("<I", vector)))

    def text(self, table: int, position: int) -> str:
        if not (at := self.field(table, position)):
            return ""
        return self._file.read(min(self._number("<I", at), limits.GRAPH_TEXT)).decode(errors="replace")

    def _number(self, format: str, at: int) -> int:
        self._reads_left -= 1
        if self._reads_left < 0:
            raise ValueError(at)
        self._file.seek(at)
        number: int = struct.unpack(format, self._file.read(struct.calcsize(format)))[0]
        return number
