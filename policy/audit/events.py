"""Events go to the program's own logging, which nothing here configures.

A warning that its logging would not show is printed on stderr, once. Only a setting of the logger
`ortpolicy` itself silences one, since any other was made with the program's own messages in mind.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from ..engine.errors import Error
from ..engine.text import printable

if TYPE_CHECKING:
    import logging

LOGGER = "ortpolicy"
INFO, WARNING, ERROR = 20, 30, 40  # These are the levels of `logging`, which is slow to import.

_METHODS = {INFO: "info", WARNING: "warning", ERROR: "error"}

Listener = Callable[[Mapping[str, Any]], None]
Sender = Callable[[int, Mapping[str, Any]], None]

_settings = SimpleNamespace(lowest=INFO, redirect=None)


class AuditError(Error):
    """A record could not be written, so `apply` hands out no session."""

    def __init__(self, folder: str, reason: str, help: str | None = None) -> None:
        super().__init__(folder, reason, help)
        self.folder, self.reason, self.help = folder, reason, help

    def __str__(self) -> str:
        message = printable(f"cannot write to the audit folder `{self.folder}`: {self.reason}")
        return f"{message}\nhelp: {self.help}" if self.help else message


def only_warnings() -> None:
    """Keep healthy events from a program that never asked for them, unless it gives our logger a level."""
    _settings.lowest = WARNING


@contextmanager
def redirected(send: Sender, lowest: int) -> Iterator[None]:
    """Send the events from this level up to a command of ours, and nowhere else."""
    before = dict(vars(_settings))
    _settings.redirect, _settings.lowest = send, lowest
    try:
        yield
    finally:
        vars(_settings).update(before)


def listener(level: int, line: str | None = None) -> Listener | None:
    """Return what takes an event of this level, or None if nothing wants it.

    That is the program's structlog if it is configured, and else its `logging`. If that would drop the
    event, or fails, `line` is printed in its place.
    """
    if _settings.redirect:
        return partial(_settings.redirect, level) if level >= _settings.lowest else None
    # Another thread may be half way through importing either module, which has then not been set up.
    logger = _logger() if hasattr(sys.modules.get("logging"), "NullHandler") else None
    if level < ((logger and logger.level) or _settings.lowest):
        return None
    if getattr(sys.modules.get("structlog"), "is_configured", bool)():
        return partial(_deliver, _to_structlog, level, line)
    if logger and _is_heard(logger, level):
        return partial(_deliver, _to_logging, level, line)
    muted = logger and logger.handlers and not any(_wants(each, level) for each in logger.handlers)
    return None if muted or line is None else lambda _: _print_warning(line)


def report(event: str, level: int, **fields: Any) -> None:
    """Tell the program of what has no place in the audit log. A warning has a `message` or an `error`."""
    line = None
    if level == WARNING:
        line = fields.get("message") or f"{event.replace('_', ' ')}: {fields.get('error')}"
    if listen := listener(level, line):
        listen({"event": event, **fields})


def render(fields: Mapping[str, Any]) -> str:
    """Return one line of JSON, in ASCII."""
    # A file name that is not UTF-8 holds lone surrogates, for which JSON readers refuse the whole line.
    whole = json.loads(json.dumps(fields, ensure_ascii=False).encode(errors="replace"))
    return json.dumps(whole, separators=(",", ":"))


def print_json(level: int, fields: Mapping[str, Any]) -> None:
    """Print an event on stderr, as a line of JSON with its level."""
    from structlog.processors import JSONRenderer, add_log_level

    _print([add_log_level, JSONRenderer()], level, fields)


@lru_cache(maxsize=256)  # Some programs build a session for every query.
def _print_warning(line: str) -> None:
    text = printable(" ".join(line.split()))
    with suppress(AttributeError, OSError, ValueError):  # It may be absent, broken or closed.
        try:
            from structlog.dev import Column, ConsoleRenderer, KeyValueColumnFormatter
        except ImportError:  # Python is shutting down.
            sys.stderr.write(f"{LOGGER}: warning: {text}\n")
            return
        yellow, reset = (
            ("\x1b[33m", "\x1b[0m") if sys.stderr.isatty() and sys.platform != "win32" else ("", "")
        )
        columns = [
            Column(
                "level", KeyValueColumnFormatter(None, yellow, reset, str, prefix=f"{LOGGER}: ", postfix=":")
            ),
            Column("", KeyValueColumnFormatter(None, "", "", str)),
        ]
        _print([ConsoleRenderer(columns=columns)], WARNING, {"event": text, "level": "warning"})


def _print(processors: list[Any], level: int, fields: Mapping[str, Any]) -> None:
    """Render with a logger of our own, which neither reads nor changes the program's set-up of structlog."""
    import structlog

    logger = structlog.BoundLogger(structlog.WriteLogger(sys.stderr), processors, {})
    getattr(logger, _METHODS[level])(**fields)


def _deliver(send: Sender, level: int, line: str | None, fields: Mapping[str, Any]) -> None:
    try:
        send(level, fields)
    except Exception:  # noqa: BLE001 (a program's broken handler, filter or processor must cost it no session)
        if line is not None:
            _print_warning(line)


class _DroppedError(Exception):
    """The program's structlog would not show the event."""


def _to_structlog(level: int, fields: Mapping[str, Any]) -> None:
    logger = sys.modules["structlog"].get_logger(LOGGER).bind()
    if hasattr(type(logger), "is_enabled_for") and not logger.is_enabled_for(level):
        raise _DroppedError
    # structlog is often set up to hand its lines on to `logging`.
    target = getattr(logger, "_logger", None)
    if isinstance(target, sys.modules["logging"].Logger) and not _is_heard(target, level):
        raise _DroppedError
    getattr(logger, _METHODS[level])(**fields)


def _to_logging(level: int, fields: Mapping[str, Any]) -> None:
    _logger().log(level, render(fields), extra={LOGGER: fields})


def _logger() -> logging.Logger:
    logger: logging.Logger = sys.modules["logging"].getLogger(LOGGER)
    return logger


def _is_heard(logger: logging.Logger, level: int) -> bool:
    return logger.isEnabledFor(level) and any(_wants(each, level) for each in _handlers(logger))


def _wants(handler: logging.Handler, level: int) -> bool:
    """Ask only the filters that go by name, since any other may count what it sees."""
    module = sys.modules["logging"]
    names = (each.name for each in handler.filters if type(each) is module.Filter)  # type: ignore[union-attr]
    passes = all(name in ("", LOGGER) for name in names)
    return passes and level >= handler.level and not isinstance(handler, module.NullHandler)


def _handlers(logger: logging.Logger | None) -> Iterator[logging.Handler]:
    while logger is not None:
        yield from logger.handlers
        logger = logger.parent if logger.propagate else None
