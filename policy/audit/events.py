"""Handing events to the host program's logging. Nothing here configures it, or prints."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import logging

LOGGER = "ortpolicy"
INFO, WARNING, ERROR = 20, 30, 40  # those of `logging`, which a host that has not imported it does not use

_METHODS = {INFO: "info", WARNING: "warning", ERROR: "error"}

Listener = Callable[[Mapping[str, Any]], None]


def listener(level: int) -> Listener | None:
    """The host's structlog if it is configured, else its `logging` if that wants this level, else None."""
    # Another thread may be half way through importing either module, which has then not been set up.
    if getattr(sys.modules.get("structlog"), "is_configured", bool)():
        logger = sys.modules["structlog"].get_logger(LOGGER)
        return lambda fields: getattr(logger, _METHODS[level])(**fields)
    if hasattr(sys.modules.get("logging"), "NullHandler"):
        logger = sys.modules["logging"].getLogger(LOGGER)
        if logger.isEnabledFor(level) and _handled(logger, level):
            return lambda fields: logger.log(level, render(fields), extra={LOGGER: fields})
    return None


def report(event: str, level: int, **fields: Any) -> None:
    """Tell the host of something that has no place in the audit log."""
    if listen := listener(level):
        listen({"event": event, **fields})


def render(fields: Mapping[str, Any]) -> str:
    """One line of JSON, in ASCII."""
    from structlog.processors import JSONRenderer

    # A file name that is not UTF-8 holds lone surrogates, for which JSON readers refuse the whole line.
    whole = json.loads(json.dumps(fields, ensure_ascii=False).encode(errors="replace"))
    return str(JSONRenderer(separators=(",", ":"))(None, "info", whole))


def _handled(logger: logging.Logger | None, level: int) -> bool:
    """With no handler, `logging` would print a warning on stderr by itself."""
    from logging import NullHandler

    if logger is None:
        return False
    wanted = any(level >= each.level and not isinstance(each, NullHandler) for each in logger.handlers)
    return wanted or (logger.propagate and _handled(logger.parent, level))
