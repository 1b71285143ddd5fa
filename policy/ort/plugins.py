"""This module registers each plugin library once.

Nothing is ever unregistered: doing so under a live session can crash the process.
"""

from __future__ import annotations

import os
from pathlib import Path

from ..storage.locks import Lock
from .library import brief, native
from .listing import ALSO_BUILT_IN, LIBRARIES, available_providers, listed


class PluginError(Exception):
    """ONNX Runtime could not load a library."""


_lock = Lock()


def register(name: str, library: str) -> None:
    """Register a library, unless the process has it already, under this name or any other."""
    # ORT resolves a relative path against its own folder, and refuses a Path.
    path = os.path.abspath(library)  # noqa: PTH100 (a str is needed)
    with _lock:
        before, available = listed(), available_providers()
        if any(same_file(path, entry.metadata.get("library_path")) for entry in before):
            return
        try:
            native().register_execution_provider_library(name, path)
        except Exception as error:
            # A plugin with no device leaves no other trace, and ORT has one type for all of its errors.
            if "already registered" not in str(error):
                raise PluginError(brief(error)) from error
        added = {entry.ep for entry in listed()} - {entry.ep for entry in before}
        LIBRARIES.update(dict.fromkeys(added, path))
        ALSO_BUILT_IN.update(added.intersection(available))


def same_file(one: str, other: str | None) -> bool:
    return other is not None and Path(os.path.realpath(one)) == Path(os.path.realpath(other))
