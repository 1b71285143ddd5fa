"""Errors are data: they say what is wrong, where, and what to do about it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from .immutable import immutable
from .text import printable

_EXCERPT = 160  # A minified file is one long line; show only the part around the mistake.


@immutable
class Diagnostic:
    """A diagnostic describes one mistake. Lines and columns count from 1, and `source` is the line."""

    message: str
    help: str | None = None
    file: str | None = None
    line: int | None = None
    column: int | None = None
    source: str | None = None
    width: int = 1

    @property
    def place(self) -> str:
        return ":".join(str(part) for part in (self.file, self.line, self.column) if part is not None)

    def render(self, severity: str = "error") -> str:
        lines = [f"{severity}: {self.message}"]
        margin = " " * max(2, len(str(self.line or "")))
        if self.file is not None:
            lines.append(f"{margin}--> {self.place}")
        if self.source is not None and self.line is not None:
            column = (self.column or 1) - 1
            start = column - _EXCERPT // 2 if column > _EXCERPT - 20 else 0
            excerpt = self.source[start : start + _EXCERPT].replace("\t", " ")
            lines += [f"{margin} |", f"{self.line:>{len(margin)}} | {excerpt}"]
            if self.column is not None:
                carets = "^" * max(1, min(self.width, len(excerpt) - (column - start)))
                lines.append(f"{margin} | {' ' * (column - start)}{carets}")
        if self.help is not None:
            lines.append(f"help: {self.help}")
        return "\n".join(map(printable, lines))


class Error(Exception):
    """Every error that ortpolicy raises derives from this one."""


class InputError(Error):
    """A file or an argument is wrong. `diagnostics` holds every mistake that was found."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n\n".join(diagnostic.render() for diagnostic in self.diagnostics)

    @property
    def summary(self) -> str:
        """Say it on one line for a log, without the file's own lines, which may hold secrets."""
        return "; ".join(": ".join(filter(None, [each.place, each.message])) for each in self.diagnostics)


def bad_input(message: str, help: str | None = None, *, file: object = None) -> InputError:
    """Make an error for one mistake that has no line."""
    return InputError(Diagnostic(message, help, None if file is None else str(file)))


@contextmanager
def prefixing(start: str) -> Iterator[None]:
    """Put some words, such as a flag's name, before the message of each mistake that the block raises."""
    try:
        yield
    except InputError as error:
        raise InputError(
            *(replace(each, message=start + each.message) for each in error.diagnostics)
        ) from None


def wrong_type(name: str, noun: str, value: object) -> InputError:
    return bad_input(f"`{name}` takes {noun}, not a `{type(value).__name__}`")


def suggest(word: str, choices: Iterable[str], *, or_all: bool = True) -> str | None:
    """Suggest the choice nearest to a misspelt word or, with `or_all`, all of them if they are few."""
    import difflib

    by_lower = {choice.lower(): choice for choice in choices}
    if near := difflib.get_close_matches(word.lower()[:200], by_lower, n=1):
        return f"did you mean `{by_lower[near[0]]}`?"
    if or_all and 0 < len(by_lower) <= 20:
        return "use one of " + ", ".join(f"`{choice}`" for choice in by_lower.values())
    return None
