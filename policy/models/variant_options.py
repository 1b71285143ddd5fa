"""A variant may bring options for itself.

Models are not trusted, so these may tune a session but not reach outside it. EPs name their options
freely and add new ones with each release, so the words in a name decide, not a list of names.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..engine.errors import bad_input, prefixing, suggest
from ..engine.kinds import fold
from ..engine.settings import SESSION_FIELDS
from ..storage.files import open_regular
from .paths import climbs, exists, inside, is_absolute

WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
CONTEXT_FILE = "ep.context_file_path"  # It is written under `ep.context_enable`, and need not exist.
_PARTITION_FILE = "session.node_partition_config_file"  # ORT writes it if it cannot read it.
_READ_PATHS = (
    WEIGHTS_FOLDER,
    CONTEXT_FILE,
    _PARTITION_FILE,
    "ep.context_source_model_path",
    "trt_int8_calibration_table_name",
    "migraphx_int8_calibration_table_name",
    "xclbin",
)
_DANGERS = {
    "loads a library": "libs?|library|libraries|dll|plugins?|extensions?|op_packages|backend_path",
    "writes files": (
        "dump|save|saver|export|debug|profiling|tracing|optimized_model|context_enable|to_file|enable_cache"
        "|cache_(enable|dir|directory|folder|path|file|prefix|key)"
    ),
    "names a file that could be written or loaded": (
        "(file)?paths?|files?|filename|dirs?|directory|folder|root|partitioning_settings"
    ),
}
# Their values are pointers, which the EP follows or calls.
_ADDRESSES = (
    "(compute_stream|aux_stream(s|_array)|external_(alloc|free|empty_cache)|bytestream(_size)?|proc_table"
    "|threadpool_args|params_nv_data|webgpu_(instance|device)|(^|provider_)context)$"
)
_OFF = ("", "0", "false", "off", "no")
_SWITCH = "enable|level|debug|dump|save|export|profiling|tracing"
_NOT_A_SWITCH = "path|dir|file|session_enable_profiling"  # The last takes the start of a file's name.
_HELP = "a model may not do that; remove the option, and set it in a rule if you want it"


class OptionChecker:
    """Check the provider options and config entries of one variant.

    `locate` makes a path absolute, or raises if it is outside. `home` is the folder of the manifest.
    """

    def __init__(self, locate: Callable[[str], str], home: Path, onnx_files: Sequence[Path]) -> None:
        self._locate, self._home, self._onnx_files = locate, home, onnx_files

    def value(self, name: str, value: str) -> str:
        """Return a value as ORT should get it, or raise InputError."""
        if name in _READ_PATHS:
            with prefixing(f"in the option `{name}`, "):
                return value and self._path(name, value)
        try:
            danger = next(filter(None, (_danger(*pair) for pair in _pairs(name, value))), None)
        except (ValueError, RecursionError):
            danger = "is not valid JSON, so what it does cannot be checked"
        if danger:
            raise bad_input(f"the option `{name}` {danger}", _HELP)
        return value

    def _path(self, name: str, text: str) -> str:
        path = Path(located := self._locate(text))
        if name == WEIGHTS_FOLDER:
            return located
        if exists(path):
            with open_regular(path):  # ORT would wait on a pipe, and write over a file that it cannot open.
                return located
        # With no model here, nothing runs; a saved manifest then has another machine's paths.
        if any(map(exists, self._onnx_files)):
            own = inside(path, self._home, *(file.parent for file in self._onnx_files))
            if name == _PARTITION_FILE or (name == CONTEXT_FILE and not own):
                raise bad_input(f"there is no file `{text}`, and ONNX Runtime could create it", _HELP)
        return located


def session_value(name: str, value: str) -> Any:
    """Return the value of a field of `SessionOptions`."""
    if (kind := SESSION_FIELDS.get(name)) is None:
        raise bad_input(f"unknown session option `{name}`", suggest(name, SESSION_FIELDS))
    if danger := _danger(name, value):
        raise bad_input(f"the option `{name}` {danger}", _HELP)
    try:
        return kind.parse(value)
    except ValueError:
        raise bad_input(f"expected {kind.noun} for `{name}`, found `{value[:80]}`") from None


def _pairs(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """Yield the option and those inside it: OpenVINO takes its properties, even `CACHE_DIR`, as JSON."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        value = json.loads(value, object_pairs_hook=tuple)  # A tuple keeps both values of a repeated key.
    if isinstance(value, tuple):
        yield name, "{}"
        for pair in value:
            yield from _pairs(*pair)
    elif isinstance(value, list):
        for item in value:
            yield from _pairs(name, item)
    else:
        yield name, str(value)


def _danger(name: str, value: str) -> str | None:
    words = "_".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)).lower()
    # `0` turns a switch off, but it is also a good name for a file.
    if not value or (fold(value) in _OFF and _has(words, _SWITCH) and not _has(words, _NOT_A_SWITCH)):
        return None
    for danger, pattern in _DANGERS.items():
        if _has(words, pattern):
            return danger
    if re.search(_ADDRESSES, words) and fold(value) not in _OFF:
        return "is an address in memory"
    if words.endswith("backend_type") and fold(value) in ("saver", "ir"):  # These backends of QNN record.
        return "writes files"
    if words.endswith("load_config") and value != "{}":
        return "names a file of further options, which cannot be checked"
    return "names a path outside the model" if is_absolute(value) or climbs(value) else None


def _has(words: str, pattern: str) -> bool:
    return re.search(f"(^|_)({pattern})(_|$)", words) is not None
