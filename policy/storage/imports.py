"""This orders the import path of ortpolicy's own processes, and needs nothing that a program can hide."""

import os


def standard_first(path: list[str]) -> list[str]:
    """Put the standard library ahead of a program's folders, which may hold a `json.py` or the like."""
    library, extensions = os.path.dirname(os.__file__), ("lib-dynload", "DLLs")  # noqa: PTH120
    return sorted(path, key=lambda entry: entry != library and not entry.endswith(extensions))
