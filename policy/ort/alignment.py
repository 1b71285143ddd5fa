"""This module puts each weight of a saved model where ONNX Runtime's allocator would: at a multiple of 64.

ONNX Runtime writes small weights back to back, and later uses them where they lie. A kernel then adds them
up in another order, and on 1.24 it crashes on a packed one. Field numbers are onnx.proto's.
"""

from __future__ import annotations

import io
import os
import re
from pathlib import Path
from typing import BinaryIO

from ..models.wire import Span, Wire, key

_ALIGNMENT = 64
_LEADS_TO = {
    "model": {key(7): "graph"},
    "graph": {key(1): "node", key(5): "tensor"},
    "node": {key(5): "attribute"},
    "attribute": {key(6): "graph", key(11): "graph"},
}
_LISTS = {7, 8, 9}  # An attribute with one of these has no graph, and a tree ensemble has millions.
_EXTERNAL_DATA, _KEY, _VALUE = key(13), key(1), key(2)
_PACKED_PART = re.compile(r"(?<=\|)(\d+);(\d+)")  # A `prepacked_N` entry lists `|offset;length;checksum`.


def align_weights(model: Path, weights: Path) -> int:
    """Copy each misplaced part of `weights` to its end, point `model` there, and count all of the parts.

    Raises OSError, MalformedError or OverLimitError.
    """
    with weights.open("a+b") as file:
        aligner = _Aligner(model.read_bytes(), file)
        model.write_bytes(aligner.message("model", aligner.wire.whole))
    return aligner.parts


class _Aligner:
    def __init__(self, model: bytes, weights: BinaryIO) -> None:
        self._model, self._weights = model, weights
        self.wire, self.parts = Wire(io.BytesIO(model)), 0

    def message(self, kind: str, span: Span) -> bytes:
        """Return a message, with the new offsets of the tensors in it."""
        if kind == "tensor":
            return self._tensor(span)
        pieces, done = [], span[0]
        for field, start, end in self.wire.fields(span):
            if kind == "attribute" and field >> 3 in _LISTS:
                break
            inner = _LEADS_TO[kind].get(field)
            pieces.append(
                _field(field, self.message(inner, (start, end))) if inner else self._model[done:end]
            )
            done = end
        return b"".join([*pieces, self._model[done : span[1]]])

    def _tensor(self, span: Span) -> bytes:
        pieces, entries, done = [], {}, span[0]
        for field, start, end in self.wire.fields(span):
            if field == _EXTERNAL_DATA:
                name, value = map(self.wire.text, self.wire.repeated((start, end), _KEY, _VALUE))
                entries[name] = value
            else:
                pieces.append(self._model[done:end])
            done = end
        for name, value in entries.items():
            if name == "offset":
                value = self._placed(value, entries["length"])
            elif name.startswith("prepacked"):
                value = _PACKED_PART.sub(lambda part: f"{self._placed(*part.groups())};{part[2]}", value)
            pieces.append(
                _field(_EXTERNAL_DATA, _field(_KEY, name.encode()) + _field(_VALUE, value.encode()))
            )
        return b"".join(pieces)

    def _placed(self, offset: str, length: str) -> str:
        """Return an aligned offset that has the same bytes as this one."""
        self.parts += 1
        if int(offset) % _ALIGNMENT == 0:
            return offset
        self._weights.seek(int(offset))
        part, end = self._weights.read(int(length)), self._weights.seek(0, os.SEEK_END)
        padding = -end % _ALIGNMENT
        self._weights.write(bytes(padding) + part)
        return str(end + padding)


def _field(field: int, content: bytes) -> bytes:
    head, length = bytearray([field]), len(content)
    while length >= 0x80:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length]) + content
