"""`ortpolicy model` shows a model's facts."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from pathlib import Path

import click

from ..api.models import load_as_opened, load_model
from ..engine.facts import FACTS
from ..engine.model import VariantFacts, variant_facts_of
from ..engine.text import columns, counted, printable
from .flags import PATH, json_flag, model_flags
from .output import show, show_json

_IN_THE_TITLES = ("model.name", "model.variant")


@click.command("model")
@click.argument("path", type=PATH)
@model_flags
@json_flag
def command(path: Path, arch: str | None, component: str | None, as_json: bool) -> None:
    """Show a model's facts, as rules see them.

    PATH is an ONNX file, a manifest, a model package or a folder. --json prints a manifest.

    \b
    Example:
      ortpolicy model model.onnx --json > models/encoder.json
    """
    model = load_model(path, arch=arch, component=component)
    if as_json:
        show_json(model.to_dict())
        return
    variants = ([printable(f"variant {v.variant.name}"), *columns(_rows(v))] for v in variant_facts_of(model))
    title = f"{model.name}: {counted(len(model.variants), 'variant')}"
    if (governed := load_as_opened(path, component=component).name) != model.name:
        title += f"; under `run`, its `model.name` is {governed}"
    show(printable(title), *variants)


def _rows(described: VariantFacts) -> Iterator[list[str]]:
    variant = described.variant
    yield from ([file.role or "file", file.path] for file in variant.files)
    if only := " on ".join(filter(None, (variant.ep, variant.device_type))):
        yield ["only for", only]
    for name, stated in described.stated.items():
        if name in described.facts and name not in _IN_THE_TITLES:
            text = ", ".join(sorted(stated)) if isinstance(stated, list | tuple) else stated
            lines = textwrap.wrap(text if isinstance(text, str) else FACTS[name].show(text), 80)
            yield from ([name if number == 0 else "", line] for number, line in enumerate(lines))
