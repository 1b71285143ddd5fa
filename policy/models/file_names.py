"""The names of files and folders say which model they hold, which part of it, and which variant."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from itertools import dropwhile
from pathlib import Path

from ..engine.kinds import fold
from ..engine.plan import DEFAULT_VARIANT

PLAIN = "model"  # This names a model or role that has no other name.

# The first word that exporters and quantisers add to a name. All that follows belongs to the variant.
_VARIANT = re.compile(
    r"(?:^|[_.-])((?:(?:fp|bf|f|float|q?u?int|bnb|nf)\d+|q\d(?:f16)?|w\d+a\d+|o[1-4]|half"
    r"|quant|quanti[sz]ed|qdq|opt|optimi[sz]ed|ctx|compiled)(?:[_.-].*)?)$"
)
_ROLE = re.compile(r"code|embed|head|merged|past|prefill|text|vision|audio|tokeni|process")
# Names that say which part of a model a file or folder holds, but not which model.
_PART = re.compile(
    r"(?:(?:text|vision|visual|textual|audio|image|vae|unet|encoder|decoder|joiner|transformer|embeddings?"
    r"|embed|tokens|prefill|decode|head|merged|with|past|model|\d)(?:[_-]|$))+"
)
# Names that say nothing of the model: a format, a store, a device, a version or a hash.
_GENERIC = re.compile(
    r"(?:models?|onnx|ort|inference|net|network|graph|weights|checkpoints?|export(?:ed)?|outputs?|assets"
    r"|resources|data|files|(?:onnx[_-])?(?:models?|snapshots)|blobs|main|latest|cpu|gpu|npu|cuda|best|last"
    r"|end2end|v?\d+(?:[._-]\d+)*|[0-9a-f]{32,}|(?=[a-f]*\d)[0-9a-f]{7,})"
)
HUB_REPOSITORY = "models--"  # The folders of the Hugging Face cache start with this.
# Exporters write several ways to run one model side by side. Each of these does the work of those after it.
_DECODERS = ("decoder_model", "decoder_with_past_model")
_WHOLES = {
    "decoder_model_merged": _DECODERS,
    PLAIN: ("decoder_model_merged", *_DECODERS, "text_model", "vision_model", "audio_model"),
}
# The CPUs that Optimum quantises for, as `host.cpu_flags` or `host.arch` names them; fastest first.
_CPUS = {"avx512_vnni": "avx512_vnni", "avx512": "avx512f", "avx2": "avx2", "arm64": "arm64"}


def group_files(paths: Sequence[Path]) -> dict[str, dict[str, Path]]:
    """Return each variant's file for each role. A role with no file of that variant lends its plainest."""
    stems = {fold(path.stem) for path in paths}
    roles: dict[str, dict[str, Path]] = {}
    for path in sorted(paths, key=lambda path: fold(path.stem)):
        role, variant = _split(fold(path.stem), PLAIN in stems)
        files = roles.setdefault(role, {})
        while variant in files:  # `model_fp16` may stand beside `model.fp16`.
            variant += "+"
        files[variant] = path
    names = {name for files in roles.values() for name in files}
    return {
        name: {role: files.get(name) or files[min(files, key=_plain_first)] for role, files in roles.items()}
        for name in sorted(names, key=_plain_first)
    }


def siblings(own: Path, beside: Sequence[Path]) -> dict[Path, str]:
    """Return each file that has the same role as `own`, that one included, with the name of its variant."""
    paths = {*beside, own}
    beside_plain = any(fold(path.stem) == PLAIN for path in paths)
    names = {path: _split(fold(path.stem), beside_plain) for path in sorted(paths)}
    found = {path: variant for path, (role, variant) in names.items() if role == names[own][0]}
    return dict(sorted(found.items(), key=lambda each: _plain_first(each[1])))


def needed_roles(roles: Collection[str]) -> list[str]:
    """Drop the roles whose work another does."""
    spare = {part for role in roles for part in _WHOLES.get(role, ())}
    return [role for role in roles if role not in spare]


def cpu_metadata(variant: str) -> dict[str, str]:
    """Return the metadata by which `builtin:default` knows a variant that was made for one kind of CPU."""
    return {"made_for_cpu": cpu} if (cpu := _cpu_of(variant)) else {}


def _cpu_of(variant: str) -> str | None:
    words = f"_{re.sub('[.-]', '_', variant)}_"
    return next((fact for word, fact in _CPUS.items() if f"_{word}_" in words), None)


def folder_name(folder: Path) -> str:
    """In the Hugging Face cache, a folder is named for its commit, and one above it for the model."""
    if folder.name == "..":
        folder = folder.resolve()
    if folder.parent.name == "snapshots" and (above := folder.parent.parent.name).startswith(HUB_REPOSITORY):
        return _repository(above)
    return folder.name.strip() or PLAIN


def identify(path: Path) -> tuple[str, str]:
    """Return the names of the model and of the variant that a program means by opening this file.

    A file with a name of its own keeps it. Under a generic one, such as `model_quantized.onnx`, the model
    is named after its Hugging Face repository or its folder, and a part of it is added after a dot.
    """
    role, variant = _split(fold(path.stem))
    if not (_GENERIC.fullmatch(role) or _PART.fullmatch(role)):
        return path.stem.strip(), DEFAULT_VARIANT
    parts = [] if _GENERIC.fullmatch(role) else [role]
    folders = path.parent.parts[1:]
    # Within a repository, every folder below the revision is a part.
    in_hub = list(dropwhile(lambda name: not name.startswith(HUB_REPOSITORY), folders))
    for name in reversed(in_hub[3:] if in_hub else folders):
        inner, suffix = _split(fold(name))
        if _GENERIC.fullmatch(inner):
            variant = suffix if variant == DEFAULT_VARIANT else variant
        elif in_hub or _PART.fullmatch(inner):
            parts.insert(0, name)
        else:
            return ".".join([name.strip(), *parts]), variant
    return ".".join([*map(_repository, in_hub[:1]), *parts]) or PLAIN, variant


def _repository(folder: str) -> str:
    return folder.rpartition("--")[2] or folder


def _split(stem: str, beside_plain: bool = False) -> tuple[str, str]:
    """Return the role and the variant that a lower-case name stands for."""
    start, _, rest = stem.partition("_")
    if beside_plain and start == PLAIN and rest.strip() and not _ROLE.search(rest):
        return PLAIN, rest.strip()
    if match := _VARIANT.search(stem):
        return stem[: match.start()].strip() or PLAIN, match[1]
    return stem or PLAIN, DEFAULT_VARIANT


def _plain_first(name: str) -> tuple[bool, int, str]:
    return name != DEFAULT_VARIANT, [None, *_CPUS.values()].index(_cpu_of(name)), name
