"""This module lists the formats of `ortpolicy export` by name."""

from __future__ import annotations

from collections.abc import Mapping

from .env import as_env
from .genai import genai_exporter
from .plans import Exporter, as_json
from .triton import as_triton

EXPORTERS: Mapping[str, Exporter] = {
    "json": Exporter("the whole plan", as_json),
    "genai": genai_exporter(),
    "triton": Exporter("a config.pbtxt for Triton's ONNX Runtime backend", as_triton),
    "env": Exporter("variables for a shell", as_env),
}
