"""A recipe says whether a model may be prepared, and names all that the result depends on."""

from __future__ import annotations

import os
import platform
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from ..engine.errors import Error
from ..engine.lazy import lazy
from ..engine.model import InMemory
from ..engine.plain import digest
from ..engine.plan import Plan, PlanFile
from ..engine.settings import CUSTOM_OPS_LIBRARIES
from ..models.onnx_files import read_onnx
from ..models.variant_options import WEIGHTS_FOLDER
from ..ort.prepared import may_repeat_its_draws, optimiser_identity
from ..ort.recorder import Setup
from ..storage.hashing import file_sha256
from ..storage.privacy import is_temporary
from .subfolders import named_files

_FORMAT = 2  # Raise this when entries of an earlier release must no longer be used.

_CONFIG, _LIBRARY = "add_session_config_entry", "register_custom_ops_library"
_DIMENSIONS = ("add_free_dimension_override_by_name", "add_free_dimension_override_by_denotation")
_OF_THE_BUILD = (
    *("enable_profiling", "optimized_model", "session.enable_profiling", "session.optimized_model"),
    *("session.save_", "session.record_", "session.collect_", "session.debug_", "session.compile_only"),
    *("session.load_model_format", "session.moe", "ep.context_enable"),
)
"""A setting that starts so has ONNX Runtime report on the source's graph, or read or write files by it."""
_OF_THE_RUN = ("thread", "spin", "arena", "enable_mem_", "log_severity", "log_verbosity", "logid", "profile_")
"""A setting whose name holds one of these has no bearing on the graph."""


class UnpreparedError(Exception):
    """The model is to be built from its source. The message completes "loaded from source, since"."""


class Recipe:
    """This is one file of a plan on the CPU EP, with the settings under which it may be prepared.

    Attributes:
        files: The ONNX file, and then its external weights.
        size: The bytes in those files.
        key: It is equal for two recipes that claim the same content, and would give the same graph here.

    Raises:
        UnpreparedError: A prepared model could differ from what the program asked for, or give a secret away.
    """

    def __init__(self, plan: Plan, file: PlanFile, setup: Setup) -> None:
        if isinstance(file.path, InMemory):
            raise UnpreparedError("preparing would write the weights of a model that was given as bytes")
        if len(plan.providers) > 1:
            raise UnpreparedError("the plan has other EPs too")
        if not plan.compile and is_temporary(file.path):
            raise UnpreparedError("a file in a temporary folder may be a decrypted one")
        self.plan, self.source, self.setup = plan, file.path, setup
        settings, libraries = _settings(plan, setup)
        folder = settings.get(WEIGHTS_FOLDER)
        try:
            self._read = read_onnx(file.path, Path(folder) if folder else None)
            named = named_files(plan, [*libraries, *plan.config.values()])
        except Error as error:
            raise UnpreparedError(f"its files cannot be read: {error}") from None
        self.files = [Path(file.path), *self._read.companions.values()]
        self.size = sum(state.size for state in self._read.states.values())
        if self._read.graph.ops is None:
            raise UnpreparedError("it is in ONNX Runtime's own format")
        if not plan.compile and any(map(is_temporary, self.files[1:])):
            raise UnpreparedError("weights in a temporary folder may be decrypted ones")
        if may_repeat_its_draws(self._read.graph.ops, if_unknown=not plan.compile):
            raise UnpreparedError("it would draw other random numbers from the program's seed")
        # A checksum may be a declared one, which spares a first start the hashing. `content` is the truth.
        claimed = [file.sha256 or self.files[0].absolute().as_posix(), plan.model_digest, file.role]
        bearing = [_bearing(settings), _bearing(plan.providers[0].options)]
        self.key = digest([_FORMAT, claimed, bearing, named, optimiser_identity(), _cpu()])

    @lazy
    def content(self) -> list[str]:
        """Return the hashes of `files`, as they are on disk. Raises InputError."""
        return list(map(file_sha256, self.files))

    def check_unchanged(self) -> None:
        """Raise InputError if one of the files has changed since the recipe was made."""
        self._read.check_unchanged()


def _settings(plan: Plan, setup: Setup) -> tuple[dict[str, Any], list[str]]:
    """Return the session's fields and config entries, whoever set them, and its libraries of operators."""
    configured = setup.recorded()
    if other := configured.without(_CONFIG, _LIBRARY, *_DIMENSIONS).calls:
        raise UnpreparedError(f"the program calls `{other[0].method}`")
    settings = {name: getattr(value, "name", value) for name, value in configured.fields.items()}
    settings |= dict(configured.arguments(_CONFIG)) | dict(plan.session) | dict(plan.config)
    for name, value in settings.items():
        if name.startswith(_OF_THE_BUILD) and value not in (False, "", "0"):
            raise UnpreparedError(f"`{name}` is set")
    settings |= {method: repr(calls) for method in _DIMENSIONS if (calls := configured.arguments(method))}
    libraries = [os.fspath(path) for (path,) in configured.arguments(_LIBRARY)]
    settings[CUSTOM_OPS_LIBRARIES] = libraries = [*libraries, *plan.session.get(CUSTOM_OPS_LIBRARIES, ())]
    return settings, libraries


def _bearing(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if not any(word in name for word in _OF_THE_RUN)}


@cache
def _cpu() -> list[Any]:
    """Describe the instruction sets that this process can use, whatever a saved inventory says."""
    import numpy

    # An emulator or valgrind shows a process less than the kernel lists. NumPy has asked the CPU itself.
    seen = getattr(numpy.__config__, "CONFIG", {}).get("SIMD Extensions")
    return [sys.platform, platform.machine(), seen, _listed_flags()]


def _listed_flags() -> list[str]:
    with suppress(OSError), Path("/proc/cpuinfo").open(errors="replace") as lines:
        for line in lines:
            if line.startswith(("flags", "Features")):
                return sorted(line.partition(":")[2].split())
    from archspec.cpu import detect

    return [detect.host().name, *sorted(detect.detected_info().features)]
