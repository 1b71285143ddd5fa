"""Read folders with no manifest, as Hugging Face lays them out or as ONNX Runtime GenAI does."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ..engine import limits
from ..engine.errors import InputError, bad_input, suggest
from ..engine.kinds import ep_key, fold
from ..engine.model import Model, ModelFile, Variant, precision_bits
from ..engine.plan import DEFAULT_VARIANT
from ..language.documents import Node, Report, read_document
from ..storage.files import reading
from .budget import Budget
from .file_names import cpu_metadata, folder_name, group_files, needed_roles
from .paths import climbs, is_absolute, is_file, is_folder
from .variants import complete

GENAI_CONFIG = "genai_config.json"
GENAI_METADATA = {"framework": "genai"}  # `builtin:default` reads this.
# The graphs that are built for these providers of GenAI hold operators that no other EP has.
_OWN_GRAPHS = {
    "qnn": "QNNExecutionProvider",
    "ryzenai": "RyzenAILightExecutionProvider",
    "vitisai": "VitisAIExecutionProvider",
}


class GenaiConfig(NamedTuple):
    """A `genai_config.json` gives its model's family, and a file and perhaps an EP for each role."""

    arch: str | None
    files: dict[str, Node]
    eps: dict[str, str]

    def only_ep(self, roles: Iterable[str]) -> str | None:
        """Return the EP that these roles were built for, if no other can run them."""
        return next((self.eps[role] for role in roles if role in self.eps), None)


def read_folder(folder: Path, component: str | None, lenient: bool) -> Model:
    home = folder.parent if folder.name == "onnx" else folder  # It has the model's name and config.
    genai = read_genai(folder / GENAI_CONFIG) if is_file(folder / GENAI_CONFIG) else None
    if genai:
        arch, roles = genai.arch, list(genai.files)
        groups = {DEFAULT_VARIANT: {role: _inside(folder, node) for role, node in genai.files.items()}}
    else:
        configs = filter(is_file, (folder / "config.json", home / "config.json"))
        arch = next((_config(path).text_of("model_type") for path in configs), None)
        groups = group_files(_hub_files(folder))
        roles = needed_roles(next(iter(groups.values())))
    if component is not None:
        roles = [choose_component(component, next(iter(groups.values())), folder)]
    # A variant that only repeats an earlier one's files is none.
    distinct: dict[tuple[Path, ...], Variant] = {}
    for name, files in groups.items():
        parts = tuple(ModelFile(str(files[role]), role if len(roles) > 1 else None) for role in roles)
        metadata = GENAI_METADATA if genai else cpu_metadata(name)
        variant = Variant(name, parts, ep=genai.only_ep(roles) if genai else None, metadata={**metadata})
        distinct.setdefault(tuple(files[role] for role in roles), variant)
    budget = Budget()
    variants = sorted((complete(each, budget, lenient) for each in distinct.values()), key=_preference)
    return Model(folder_name(home), tuple(variants), arch)


def onnx_files(folder: Path) -> list[Path]:
    """List a folder's ONNX files, but for hidden ones: macOS writes a `._model.onnx` beside each copy."""
    return [path for path in _entries(folder) if path.suffix.lower() == ".onnx" and not is_folder(path)]


def choose_component(wanted: str, names: Collection[str], folder: Path) -> str:
    for name in sorted(names, key=wanted.__ne__):
        if fold(name) == fold(wanted):
            return name
    raise bad_input(f"`{folder}` has no component `{wanted}`", suggest(wanted, names))


def _entries(folder: Path) -> list[Path]:
    with reading(folder):
        entries = folder.iterdir() if is_folder(folder) else ()
        return sorted(path for path in entries if not path.name.startswith("."))


def _config(path: Path) -> Node:
    return read_document(path, Report()).root  # The file is another tool's, so only its syntax is checked.


def _hub_files(folder: Path) -> Sequence[Path]:
    files = {path.name: path for each in (folder, folder / "onnx") for path in onnx_files(each)}
    if not files:
        raise _no_model(folder)
    if len(files) > limits.VARIANTS:
        raise bad_input(f"`{folder}` has more ONNX files than the limit of {limits.VARIANTS:,}")
    return list(files.values())


def _no_model(folder: Path) -> InputError:
    entries = _entries(folder)
    with reading(folder):
        nested = [next(each.glob(glob), None) for each in entries[:200] for glob in ("*.onnx", "*/*.onnx")]
    help = None
    if holders := [f"`{path.parent.relative_to(folder)}`" for path in nested if path]:
        help = f"name one of the folders in it, such as {', '.join(holders[:5])}; or write a manifest"
    elif any(path.suffix in (".safetensors", ".bin", ".pt", ".gguf") for path in entries):
        help = "export the model to ONNX"
    return bad_input(f"`{folder}` holds no ONNX file, manifest or model package", help)


def read_genai(path: Path) -> GenaiConfig:
    """Read each part's `filename` and provider. A part that is a pipeline has them for each stage."""
    model = _config(path).at("model")
    config = GenaiConfig(model.text_of("type"), {}, {})
    for name, part in model.items():
        stages = [stage for step in part.at("pipeline").each() for stage in step.items()]
        for key, node in stages or [(name, part)]:
            if (filename := node.get("filename")) and filename.text:
                config.files[role := fold(key) or "model"] = filename
                options = node.get("session_options") or part.at("session_options")
                providers = options.at("provider_options").each()
                named = (ep_key(ep) for each in providers for ep, _ in each.items())
                config.eps.update((role, _OWN_GRAPHS[ep]) for ep in named if ep in _OWN_GRAPHS)
    if not config.files:
        raise InputError(model.diagnostic("no part of `model` has a `filename`", key=True))
    return config


def _inside(folder: Path, filename: Node) -> Path:
    if is_absolute(filename.text) or climbs(filename.text):
        raise InputError(filename.diagnostic(f"the path `{filename.text}` leaves the model's folder"))
    return folder / filename.text


def _preference(variant: Variant) -> tuple[bool, int]:
    """Sort the plain variant first, and then the others from the widest precision down."""
    return variant.name != DEFAULT_VARIANT, -precision_bits(variant.precision)
