"""ONNX Runtime tells only the native stderr why it left an EP out.

Redirecting that stream would take it from the program's other threads, so a child attaches the EP again.
"""

from __future__ import annotations

import re
from dataclasses import replace

from ..building.plans import build
from ..engine.model import InMemory
from ..engine.plan import Plan, PlanFile, without_pointers
from ..ort.session import PlanError
from .child import printed_by

_TIMEOUT = 30
# This is y = Relu(x), of one float. The model plays no part in attaching an EP, and the real one may be huge.
_SMALLEST_MODEL = bytes.fromhex(
    "08083a350a0e0a0178120179220452656c753a001201675a0f0a0178120a0a"
    "08080112040a020801620f0a0179120a0a08080112040a02080142040a001011"
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_ENTRY = re.compile(r"\[([EW]):onnxruntime:[^\]]*\] (.+)")
# An exception's text starts with a place in ORT's source and a C++ signature.
_PREAMBLE = re.compile(r".*(\[ONNXRuntimeError\] : \d+ : \w+ : |\[ERROR\] )")

_known: dict[str, str | None] = {}  # Some programs build a session for every query.


def why_left_out(plan: Plan) -> str | None:
    """Return the first error in ONNX Runtime's log, or else its first warning."""
    if plan.id not in _known:
        files = (PlanFile(InMemory(_SMALLEST_MODEL), None, None),)
        trial = replace(without_pointers(plan), files=files, session={}, compile=False, cpu_nodes=True)
        try:
            _known[plan.id] = cause_in(printed_by(build, trial, timeout=_TIMEOUT))
        except PlanError:
            _known[plan.id] = None
    return _known[plan.id]


def cause_in(log: str) -> str | None:
    entries = sorted(_ENTRY.findall(_COLOUR.sub("", log)), key=lambda entry: entry[0] != "E")
    return _PREAMBLE.sub("", entries[0][1]).strip()[-400:] if entries else None
