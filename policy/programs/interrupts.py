"""This module lets a signal handler build a session while another build is half way through an import.

ONNX Runtime builds in one native call, so a handler only ever sees it before or after. ortpolicy imports much
of itself during its first build, and Python would give the handler's build a module that is half made.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_PACKAGES = frozenset({__name__.partition(".")[0], *sys.stdlib_module_names})


@contextmanager
def whole_imports() -> Iterator[None]:
    """Have the block import afresh what this thread is in the middle of importing.

    The interrupted import then ends by returning the fresh module, so only that one is ever used.
    """
    half_made = {name: sys.modules.pop(name) for name in _under_way() if name in sys.modules}
    try:
        yield
    finally:
        for name, module in half_made.items():
            sys.modules.setdefault(name, module)


def _under_way() -> Iterator[str]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_name == "_load_unlocked":  # This is where `importlib` runs a module.
            name = getattr(frame.f_locals.get("spec"), "name", "")
            if name.partition(".")[0] in _PACKAGES:
                yield name
        frame = frame.f_back
