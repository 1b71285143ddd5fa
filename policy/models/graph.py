"""Find the facts of an ONNX graph without reading its weights. Field numbers are onnx.proto's."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sized
from dataclasses import field
from itertools import islice
from math import prod

from ..engine import limits
from ..engine.immutable import immutable
from .wire import VARINT, MalformedError, OverLimitError, Span, TruncatedError, Wire, key

_GRAPH, _OPSET, _METADATA, _FUNCTION = key(7), key(8), key(14), key(25)
_NODE, _INITIALIZER, _INPUT, _SPARSE_INITIALIZER = key(1), key(5), key(11), key(15)
_FUNCTION_NODE, _FUNCTION_DEFAULT = key(7), key(11)
_OP_TYPE, _ATTRIBUTE, _DOMAIN = key(4), key(5), key(7)
_OPTIONAL = key(9)
_NAME, _INTEGER, _STRING = key(1), key(3, VARINT), key(4)
_TENSORS, _GRAPHS, _SPARSE_TENSORS = {key(5), key(10)}, {key(6), key(11)}, {key(22), key(23)}
_LISTS = {key(7, 5), key(8, VARINT), key(9)}
_DIM, _DIMS, _DATA_TYPE, _STRINGS, _TENSOR_NAME = key(1, VARINT), key(1), key(2, VARINT), key(6), key(8)
_EXTERNAL_DATA, _DATA_LOCATION = key(13), key(14, VARINT)
_FIRST, _SECOND = key(1), key(2)

DEFAULT_DOMAIN = "ai.onnx"  # A file usually writes it as no name at all.
COMPATIBILITY = "ep_compatibility_info."
_METADATA_BYTES = 1024  # Longer values are vocabularies and label lists, which no rule tests.
_MAX_RANK = 64

# These name the precisions of TensorProto.DataType. Signed and unsigned integers are one precision.
_INT8 = 3
_FLOATS = {1: "fp32", 10: "fp16", 11: "fp64", 16: "bf16"}
_QUANTISED = {2: "int8", 3: "int8", 4: "int16", 5: "int16", 21: "int4", 22: "int4", 25: "int2", 26: "int2"}
_QUANTISED |= {17: "fp8", 18: "fp8", 19: "fp8", 20: "fp8", 23: "fp4"}
_QUANTISED_OPS = re.compile(
    "Dequantize|DynamicQuantize|MatMulInteger|ConvInteger|GatherBlockQuantized|GemmFloat8"
    "|QLinear|QAttention|QGemm|QOrdered|QEmbed"
)
# These operators pack their weights into bytes. Each has the attribute that gives the width, if it is not 4.
_PACKED_OPS = {"MatMulNBits": "bits", "QMoE": "expert_weight_bits", "MatMulBnb4": ""}
# These operators may leave out their weights' zero point. Each has the positions of those two inputs.
_ZERO_POINTS = {
    "DequantizeLinear": (0, 2),
    "DynamicQuantizeMatMul": (1, 3),
    "MatMulInteger": (1, 3),
    "MatMulIntegerToFloat": (1, 5),
    "QAttention": (1, 7),
}


@immutable
class Graph:
    ops: tuple[str, ...] | None = None
    opset: int | None = None
    domains: tuple[str, ...] | None = None
    dynamic: bool | None = None
    precision: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    compatibility: Mapping[str, str] = field(default_factory=dict)  # Each EP has its string.
    sources: tuple[str, ...] = ()  # Its EPContext nodes name these EPs.
    weights: Mapping[str, int] = field(default_factory=dict)  # Each external file has its least size.
    binaries: tuple[str, ...] = ()  # These are the external files of its EPContext nodes.
    no_zero_point: bool = False


def scan(wire: Wire) -> Graph:
    """Read a graph's facts, or raise MalformedError or OverLimitError."""
    return _Scan(wire).model()


def wires_of(wire: Wire, op: str, graph: Span | None = None) -> Iterator[list[str]]:
    """Yield the inputs and outputs of each node of one operator, in a model that ONNX Runtime has loaded."""
    for node in wire.repeated(graph or next(wire.repeated(wire.whole, _GRAPH)), _NODE):
        if [wire.text(span) for span in wire.repeated(node, _OP_TYPE)] == [op]:
            yield [wire.text(span) for span in wire.repeated(node, _FIRST, _SECOND)]
        for attribute in wire.repeated(node, _ATTRIBUTE):
            for found, start, end in wire.fields(attribute):
                if found in _LISTS:
                    break
                if found in _GRAPHS:
                    yield from wires_of(wire, op, (start, end))


class _Scan:
    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self.ops: set[str] = set()
        self.domains: set[str] = set()
        self.dynamic = False
        self.elements: Counter[int] = Counter()
        self.packed: Counter[int] = Counter()
        self.inputs: list[int] = []
        self.opset: int | None = None
        self.metadata: dict[str, str] = {}
        self.compatibility: dict[str, str] = {}
        self.sources: dict[str, None] = {}
        self.weights: dict[str, int] = {}
        self.binaries: set[str] = set()
        self.int8_tensors: set[str] = set()
        self.without_zero_point: set[str] = set()

    def model(self) -> Graph:
        readers = {_GRAPH: self.graph, _FUNCTION: self.function, _OPSET: self.imports, _METADATA: self.entry}
        seen = set()
        for found, start, end in self.wire.fields(self.wire.whole):
            if found in readers:
                seen.add(found)
                readers[found]((start, end))
        if not seen >= {_GRAPH, _OPSET}:  # ORT needs both; a file cut between two fields lacks the later.
            raise TruncatedError
        return Graph(
            tuple(sorted(self.ops)),
            self.opset,
            tuple(sorted(self.domains)),
            self.dynamic,
            self.precision(),
            self.metadata,
            self.compatibility,
            tuple(self.sources),
            self.weights,
            tuple(sorted(self.binaries)),
            not self.int8_tensors.isdisjoint(self.without_zero_point),
        )

    def precision(self) -> str | None:
        """Tell the precision from the weights' types.

        Quantisers leave embeddings and norms in floats, often most of the file, so any quantised weight
        outranks them. Bytes count as quantised only beside an operator for them: masks are bytes too.
        """
        if self.packed:
            return f"int{self.packed.most_common(1)[0][0]}"
        if any(map(_QUANTISED_OPS.match, self.ops)) and (found := _commonest(self.elements, _QUANTISED)):
            return found
        if "EPContext" in self.ops:  # The weights are in the EP's binary, and the rest says nothing of them.
            return None
        return _commonest(self.elements, _FLOATS) or _commonest(Counter(self.inputs), _FLOATS)

    def imports(self, span: Span) -> None:
        version = self.wire.find(span, key(2, VARINT))
        if version and self.text(span, _FIRST) in ("", DEFAULT_DOMAIN):
            self.opset = version[0]

    def entry(self, span: Span) -> None:
        name, value = self.text(span, _FIRST), self.wire.find(span, _SECOND) or (0, 0)
        if name.startswith(COMPATIBILITY):
            self.compatibility[name.removeprefix(COMPATIBILITY)] = self.wire.text(value)
        elif max(len(name), value[1] - value[0]) <= _METADATA_BYTES:
            self.metadata[name] = self.wire.text(value)
        _at_most(limits.GRAPH_NAMES, "metadata entries", self.metadata, self.compatibility)

    def function(self, span: Span) -> None:
        for found, start, end in self.wire.fields(span):
            if found == _FUNCTION_NODE:
                self.node((start, end), 1)
            elif found == _FUNCTION_DEFAULT:
                self.attribute((start, end), 1)

    def graph(self, span: Span, depth: int = 0) -> None:
        if depth > limits.NESTING:
            raise OverLimitError(f"subgraphs more than {limits.NESTING} deep")
        for found, start, end in self.wire.fields(span):
            if found == _NODE:
                self.node((start, end), depth)
            elif found == _INITIALIZER:
                self.tensor((start, end))
            elif found == _SPARSE_INITIALIZER:
                self.sparse_tensor((start, end))
            elif found == _INPUT and not depth:
                self.input((start, end))

    def input(self, span: Span) -> None:
        # This is ValueInfoProto.type.tensor_type, which may be wrapped in optional_type.elem_type.
        find = self.wire.find
        tensor = find(span, _SECOND, _FIRST) or find(span, _SECOND, _OPTIONAL, _FIRST, _FIRST)
        if data_type := tensor and find(tensor, key(1, VARINT)):
            self.inputs.append(data_type[0])
        # A sequence, a map and a tensor with no shape can each have any size.
        shape = tensor and find(tensor, _SECOND)
        self.dynamic = self.dynamic or shape is None or not self.fixed(shape)

    def fixed(self, shape: Span) -> bool:
        """Return whether no dimension is free. A free one has a name, no size, or -1, as Paddle writes it."""
        sizes = (self.wire.find(dimension, _DIM) for dimension in self.wire.repeated(shape, _FIRST))
        return all(size is not None and size[0] < 2**63 for size in sizes)

    def node(self, span: Span, depth: int) -> None:
        op, domain, attributes = "", "", []
        for found, start, end in self.wire.fields(span):
            if found == _OP_TYPE:
                op = self.wire.text((start, end))
            elif found == _ATTRIBUTE:
                attributes.append((start, end))
            elif found == _DOMAIN:
                domain = self.wire.text((start, end))
        domain = domain or DEFAULT_DOMAIN
        if op not in self.ops or domain not in self.domains:
            self.ops.add(op)
            self.domains.add(domain)
            _at_most(limits.GRAPH_NAMES, "different operators", self.ops)
            _at_most(limits.GRAPH_NAMES, "different operator domains", self.domains)
        if op in _ZERO_POINTS:
            self.quantised(span, *_ZERO_POINTS[op])
        elif op == "EPContext":
            self.context(self.by_name(attributes))
        elif op in _PACKED_OPS:
            self.packed[self.integer(self.by_name(attributes).get(_PACKED_OPS[op]), 4)] += 1
        else:
            for attribute in attributes:
                self.attribute(attribute, depth)

    def quantised(self, node: Span, weights: int, zero_point: int) -> None:
        inputs = [self.wire.text(each) for each in self.wire.repeated(node, _FIRST)]
        if len(inputs) > weights and not any(inputs[zero_point : zero_point + 1]):
            self.without_zero_point.add(inputs[weights])

    def attribute(self, span: Span, depth: int) -> None:
        for found, start, end in self.wire.fields(span):
            if found in _LISTS:  # A tree ensemble has millions of these, and an attribute has one type.
                return
            if found in _TENSORS:
                self.tensor((start, end))
            elif found in _GRAPHS:
                self.graph((start, end), depth + 1)
            elif found in _SPARSE_TENSORS:
                self.sparse_tensor((start, end))

    def context(self, attributes: Mapping[str, Span]) -> None:
        if source := self.text(attributes.get("source"), _STRING):
            self.sources[source] = None
        # Of the nodes that share one binary, only the main one has to name it.
        main, embedded = (self.integer(attributes.get(name), 1) for name in ("main_context", "embed_mode"))
        if main and not embedded and (binary := self.text(attributes.get("ep_cache_context"), _STRING)):
            self.binaries.add(binary)
        _at_most(limits.MODEL_FILES, "compiled parts", self.binaries, self.sources)

    def sparse_tensor(self, span: Span) -> None:
        for part in self.wire.repeated(span, _FIRST, _SECOND):
            self.tensor(part)

    def tensor(self, span: Span) -> None:
        elements, data_type, external, entries = 1, 0, False, []
        for found, value, end in self.wire.fields(span):
            if found == _DIM:
                elements = min(elements * value, 2**63)
            elif found == _DATA_TYPE:
                data_type = value & 0xFF
            elif found == _DIMS:
                elements = prod(islice(self.wire.packed((value, end)), _MAX_RANK))
            elif found == _EXTERNAL_DATA:
                entries.append((value, end))
            elif found == _DATA_LOCATION:
                external = value == 1
            elif found == _STRINGS:
                return
        self.elements[data_type] += elements
        if data_type == _INT8:
            self.int8_tensors.add(self.text(span, _TENSOR_NAME))
        if external:
            self.external({self.text(entry, _FIRST): self.text(entry, _SECOND) for entry in entries})

    def external(self, entries: Mapping[str, str]) -> None:
        try:
            name, end = entries["location"], sum(int(entries.get(part, 0)) for part in ("offset", "length"))
        except (KeyError, ValueError):
            raise MalformedError from None
        self.weights[name] = max(self.weights.get(name, 0), min(end, 2**63))
        _at_most(limits.MODEL_FILES, "external files", self.weights)

    def by_name(self, attributes: list[Span]) -> dict[str, Span]:
        return {self.text(attribute, _NAME): attribute for attribute in attributes}

    def text(self, message: Span | None, wanted: int) -> str:
        span = message and self.wire.find(message, wanted)
        return self.wire.text(span) if span else ""

    def integer(self, attribute: Span | None, default: int) -> int:
        if attribute is None:
            return default
        return (self.wire.find(attribute, _INTEGER) or (0, 0))[0]


def _commonest(counts: Mapping[int, int], names: Mapping[int, str]) -> str | None:
    totals: Counter[str] = Counter()
    for data_type in counts.keys() & names.keys():
        totals[names[data_type]] += counts[data_type]
    return max(sorted(totals), key=totals.__getitem__, default=None)


def _at_most(limit: int, what: str, *collections: Sized) -> None:
    if sum(map(len, collections)) > limit:
        raise OverLimitError(f"more than {limit:,} {what}")
