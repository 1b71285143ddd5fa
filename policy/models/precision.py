"""A graph's precision comes from the types of its weights."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping

# By TensorProto.DataType. Signed and unsigned integers are one precision.
_FLOATS = {1: "fp32", 10: "fp16", 11: "fp64", 16: "bf16"}
_QUANTISED = {
    **dict.fromkeys((2, 3), "int8"),
    **dict.fromkeys((4, 5), "int16"),
    **dict.fromkeys((17, 18, 19, 20), "fp8"),
    **dict.fromkeys((21, 22), "int4"),
    23: "fp4",
    **dict.fromkeys((25, 26), "int2"),
}
_QUANTISED_OPS = ("Dequantize", "DynamicQuantize", "MatMulInteger", "ConvInteger", "GatherBlockQuantized")
_QUANTISED_OPS_TOO = ("QLinear", "QAttention", "QGemm", "QOrdered", "QEmbed", "GemmFloat8")

PACKED_OPS = {"MatMulNBits": "bits", "QMoE": "expert_weight_bits", "MatMulBnb4": None}
"""Operators that pack their weights into bytes, with the attribute that gives the width, if it is not 4."""


def precision(
    ops: Collection[str], weights: Mapping[int, int], packed: Counter[int], inputs: Collection[int]
) -> str | None:
    """`weights` counts elements by type, `packed` counts nodes by width, and `inputs` holds types.

    Quantisers leave embeddings and norms in floats, often most of the file, so any quantised weight
    outranks them. Bytes count as quantised only beside an operator for them: masks are bytes too.
    """
    if packed:
        return f"int{packed.most_common(1)[0][0]}"
    quantised = any(op.startswith(_QUANTISED_OPS + _QUANTISED_OPS_TOO) for op in ops)
    if quantised and (found := _commonest(weights, _QUANTISED)):
        return found
    if "EPContext" in ops:  # the weights are inside the EP's binary, and what is left says nothing of them
        return None
    return _commonest(weights, _FLOATS) or _commonest(Counter(inputs), _FLOATS)


def widest_first(name: str | None) -> int:
    """Sort by width, since the wider a precision, the nearer its results are to the original's."""
    return -int("".join(filter(str.isdigit, name or "")) or 0)


def _commonest(counts: Mapping[int, int], names: Mapping[int, str]) -> str | None:
    totals: Counter[str] = Counter()
    for data_type in counts.keys() & names.keys():
        totals[names[data_type]] += counts[data_type]
    return max(sorted(totals), key=totals.__getitem__, default=None)
