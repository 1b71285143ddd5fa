"""Read a model's inputs and outputs, and say whether one file can stand in for another."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from ..engine.model import InMemory
from ..storage.cache import about_file
from ..storage.files import open_regular
from .wire import VARINT, MalformedError, OverLimitError, Span, Wire, key

# These are onnx.proto's field numbers, and the names of its TensorProto.DataType.
_GRAPH, _INITIALIZER, _INPUT, _OUTPUT, _TENSOR_NAME = key(7), key(5), key(11), key(12), key(8)
_FIRST, _SECOND, _NUMBER = key(1), key(2), key(1, VARINT)
_CONTAINERS = {key(4): "a sequence", key(5): "a map", key(8): "a sparse tensor", key(9): "an optional value"}
_TYPES = "float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "text", "bool", "float16", "float64"


class Port(NamedTuple):
    """A port is an input or an output. In its shape, None is a free dimension."""

    name: str
    type: str
    shape: list[int | None] | None

    def __str__(self) -> str:
        sizes = ("?" if size is None else str(size) for size in self.shape or ())
        return self.type + ("" if self.shape is None else f"[{', '.join(sizes)}]")


class Interface(NamedTuple):
    inputs: list[Port]
    outputs: list[Port]


def read_interface(source: str) -> Interface | None:
    """Read a file's ports, or return None if its graph cannot be read, as in a `.ort` file."""

    def read() -> Any:
        with open_regular(Path(source)) as file:
            return _read(file)

    if isinstance(source, InMemory):
        found = _read(io.BytesIO(source.content))
    else:
        found = about_file(Path(source), "interface", read)
    return Interface(*([Port(*each) for each in ports] for ports in found)) if found else None


def difference(own: Interface, other: Interface) -> str | None:
    """Say how the other file would surprise a program that was written for its own, if it would.

    Order counts, since programs take `get_inputs()[0]` and `run(None, ...)[0]`. Programs also size their
    data by an input's shape, so that must be the same. Tools infer more or less of an output's.
    """
    for noun, mine, theirs in (("input", own.inputs, other.inputs), ("output", own.outputs, other.outputs)):
        if (names := _names(theirs)) != _names(mine):
            return f"its {noun}s are {names}, not {_names(mine)}"
        for wanted, port in zip(mine, theirs, strict=True):
            alike = port.shape == wanted.shape if noun == "input" else _may_agree(port.shape, wanted.shape)
            if port.type != wanted.type or not alike:
                return f"its {noun} `{port.name}` is {port}, not {wanted}"
    return None


def _names(ports: list[Port]) -> str:
    return ", ".join(f"`{port.name}`" for port in ports) or "none"


def _may_agree(one: list[int | None] | None, other: list[int | None] | None) -> bool:
    if one is None or other is None:
        return True
    return len(one) == len(other) and all(a == b or None in (a, b) for a, b in zip(one, other, strict=True))


def _read(file: BinaryIO) -> list[list[Port]]:
    wire = Wire(file)
    ports: dict[int, list[Port]] = {_INPUT: [], _OUTPUT: []}
    weights = set()
    try:
        if (graph := wire.find(wire.whole, _GRAPH)) is None:
            return []
        for found, start, end in wire.fields(graph):
            if found in ports:
                ports[found].append(_port(wire, (start, end)))
            elif found == _INITIALIZER and (name := wire.find((start, end), _TENSOR_NAME)):
                weights.add(wire.text(name))
    except (MalformedError, OverLimitError):
        return []
    # Old exporters list the weights as inputs too.
    return [[port for port in ports[_INPUT] if port.name not in weights], ports[_OUTPUT]]


def _port(wire: Wire, span: Span) -> Port:
    name = wire.text(wire.find(span, _FIRST) or (0, 0))
    if (tensor := wire.find(span, _SECOND, _FIRST)) is None:
        kinds = (noun for field, noun in _CONTAINERS.items() if wire.find(span, _SECOND, field))
        return Port(name, next(kinds, "untyped"), None)
    number, _ = wire.find(tensor, _NUMBER) or (0, 0)
    type = _TYPES[number - 1] if 0 < number <= len(_TYPES) else f"ONNX type {number}"
    if (shape := wire.find(tensor, _SECOND)) is None:
        return Port(name, type, None)
    sizes = (wire.find(dimension, _NUMBER) for dimension in wire.repeated(shape, _FIRST))
    return Port(name, type, [size[0] if size and size[0] < 2**63 else None for size in sizes])
