"""Complete a variant: what was not declared is read from its files."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from os.path import realpath
from typing import Any

from ..engine.errors import InputError
from ..engine.kinds import ep_key
from ..engine.model import InMemory, ModelFile, Variant
from .budget import Budget
from .graph import Graph
from .integrity import open_files, variant_digest
from .onnx_files import OnnxFile, read_graph, sha256_of
from .paths import exists

_RESERVED = ("num_models", "role")  # They would change the meaning of a key-value candidate.


def complete(variant: Variant, budget: Budget, lenient: bool = False) -> Variant:
    """Read what a variant does not declare. All the variants of a model share one `budget`.

    If its files cannot be read, raise InputError or, if `lenient`, give the reason as its `misfit`.
    """
    if variant.present is not False and not is_saved(variant):
        try:
            variant = _read(variant, budget)
        except InputError as error:
            if budget.spent or not lenient:
                raise
            return replace(variant, misfit=error.summary)
    # The role is part of the name of each of a sub-model's facts.
    budget.spend(sum(len(file.role or "") * len(file.metadata) for file in variant.files))
    return variant


def complete_opened(variant: Variant) -> Variant:
    """Complete one file that ORT is to judge. Only one that cannot be opened is an error.

    A program may hand ORT the external weights itself. The `size` and `digest` are then unknown.
    """
    try:
        return complete(variant, Budget())
    except InputError:
        (file,) = variant.files
        checksum = _checksum(file)
    try:
        graph = read_graph(file.path)
    except InputError:
        graph = Graph()
    variant = _fill(variant, **_graph_facts([graph]), precision=graph.precision, present=True)
    return replace(variant, files=(_describe(file, graph, checksum, variant.ep),))


def is_saved(variant: Variant) -> bool:
    """Return whether it says all that `ortpolicy model --json` would, so that no fact is left to read."""
    facts = (variant.present, variant.digest, variant.size, variant.compiled)
    return None not in facts and all(file.sha256 for file in variant.files)


def _read(variant: Variant, budget: Budget) -> Variant:
    absent = [file for file in variant.files if not (isinstance(file.path, InMemory) or exists(file.path))]
    if absent and all(file.sha256 for file in absent):
        files = tuple(replace(file, sha256=_checksum(file)) for file in variant.files)
        return _fill(replace(variant, files=files), present=False)

    opened, graphs = [], []
    for file in open_files(variant):
        opened.append(file)
        graphs.append(budget.count(file.graph))
    checksums = [_checksum(file) for file in variant.files]
    variant = _fill(
        variant,
        **_graph_facts(graphs),
        precision=_precision(opened),
        size=_size(opened),
        present=True,
        digest=variant.digest or variant_digest(opened, checksums),
    )
    for file in opened:
        file.check_unchanged()
    described = zip(variant.files, graphs, checksums, strict=True)
    return replace(variant, files=tuple(_describe(*each, variant.ep) for each in described))


def _fill(variant: Variant, **facts: Any) -> Variant:
    return replace(variant, **{name: fact for name, fact in facts.items() if getattr(variant, name) is None})


def _checksum(file: ModelFile) -> str:
    return file.sha256 or sha256_of(file.path)


def _graph_facts(graphs: Sequence[Graph]) -> dict[str, Any]:
    ops = {op for graph in graphs for op in graph.ops or ()}
    domains = {domain for graph in graphs for domain in graph.domains or ()}
    eps = [*(ep for g in graphs for ep in g.compatibility), *(ep for g in graphs for ep in g.sources)]
    all_read = all(graph.ops is not None for graph in graphs)
    return {
        "ops": tuple(sorted(ops)) if all_read else None,
        "domains": tuple(sorted(domains)) if all_read else None,
        "dynamic": max((graph.dynamic for graph in graphs), key=[False, None, True].index),
        "opset": max((graph.opset for graph in graphs if graph.opset is not None), default=None),
        "compiled": bool(eps) or "EPContext" in ops,
        "ep": next(filter(None, map(_plain_ep, eps)), None),
        "no_zero_point": any(graph.no_zero_point for graph in graphs) or None,
    }


def _plain_ep(name: str) -> str:
    """Drop the end of a name such as `OpenVINOExecutionProvider.AUTO`, which is no other EP."""
    start, suffix, _ = name.strip().partition("ExecutionProvider")
    return start + suffix


def _precision(files: Sequence[OnnxFile]) -> str | None:
    """Return the precision of the largest sub-model that has one."""
    known = [file for file in files if file.graph.precision]
    return max(known, key=lambda file: _size([file])).graph.precision if known else None


def _size(files: Iterable[OnnxFile]) -> int:
    """Add up the files' sizes. Weights that sub-models share count once."""
    states = (each for file in files for each in file.states.items())
    sizes = {path if isinstance(path, InMemory) else realpath(path): state.size for path, state in states}
    return sum(sizes.values())


def _describe(file: ModelFile, graph: Graph, checksum: str, ep: str | None) -> ModelFile:
    # The variant may call its EP by an alias, which only the catalog knows.
    strings = sorted(graph.compatibility.items(), key=lambda item: ep_key(item[0]) != ep_key(ep or ""))
    info = file.compatibility_info
    if info is None and strings:
        info = strings[0][1] or None
    metadata = {key: value for key, value in graph.metadata.items() if key not in _RESERVED}
    return replace(file, sha256=checksum, compatibility_info=info, metadata={**metadata, **file.metadata})
