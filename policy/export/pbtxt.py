"""This module updates a file in protobuf's text format, and keeps what its author wrote.

Protobuf's own parser would need Triton's schema, and would drop the comments. Each field that an update
writes ends in `MARK`, so that the next update can tell it from the author's fields.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..engine import limits
from ..engine.errors import InputError
from .plans import error_at

MARK = "# ortpolicy"

_TOKEN = re.compile(r"""#[^\r\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|[\w.+-]+|\S""")
_SCALAR = re.compile(r"""["'].|[\w.+-]""")
_LINE_END = re.compile(r"[ \t\r]*\n")
_NEW = (0, 0)  # A field that the old text lacks has this span.
_CLOSERS = {"{": "}", "<": ">"}
_ESCAPES = {code: f"\\{code:03o}" for code in (*range(32), 127)} | {ord('"'): '\\"', ord("\\"): "\\\\"}


def quoted(text: str) -> str:
    return f'"{text.translate(_ESCAPES)}"'


@dataclass(eq=False)
class Field:
    """A field holds a scalar as it is written, or other fields. One with no name is a line of comment.

    A list is read as one field for each of its items, which means the same.
    """

    name: str
    scalar: str | None = None
    fields: list[Field] = field(default_factory=list)
    comment: str = ""
    fresh: bool = False  # This update wrote it.
    span: tuple[int, int] = _NEW  # This is its place in the old text. The items of a list share one.

    def all(self, name: str, /, **where: str) -> list[Field]:
        """Return the fields of a name, whose own fields have these texts."""
        named = (each for each in self.fields if each.name == name)
        wanted = {key: quoted(text)[1:-1] for key, text in where.items()}
        return [each for each in named if all(each.text(key) == text for key, text in wanted.items())]

    def text(self, name: str) -> str | None:
        """Return the value of a scalar field, as it is written between its quotes."""
        scalar = next((each.scalar for each in self.all(name)), None)
        return scalar[1:-1] if scalar and scalar[0] in "\"'" else scalar

    def inner(self, name: str) -> Field:
        """Return the message of a name, and add it if there is none."""
        if not self.all(name):
            self.fields.append(Field(name))
        return self.all(name)[0]

    def lines(self) -> Iterator[str]:
        comment = f"  {self.comment}" if self.comment else ""
        if not self.name:
            yield self.comment
        elif self.scalar is not None or (self._is_entry() and not any(self._comments())):
            yield self.one_line() + comment
        else:
            yield f"{self.name} {{"
            yield from (f"  {line}" for each in self.fields for line in each.lines())
            yield "}" + comment

    def one_line(self) -> str:
        if self.scalar is not None:
            return f"{self.name}: {self.scalar}"
        return " ".join([self.name, "{", *(each.one_line() for each in self.fields if each.name), "}"])

    def is_marked(self) -> bool:
        """Return whether updates wrote all of it."""
        inner = [each.is_marked() for each in self.fields]
        return self.comment == MARK or (not self.comment and bool(inner) and all(inner))

    def _is_entry(self) -> bool:
        return bool(self.all("key"))

    def _comments(self) -> Iterator[str]:
        for each in self.fields:
            yield each.comment
            yield from each._comments()


class Update:
    """An update changes the fields under `root`, and `text` then gives the new file."""

    def __init__(self, old: str, file: str) -> None:
        self.root = Field("", fields=_Parser(old, file).message("", 0))
        self.replaced: list[str] = []  # These fields of the author's had to give way.
        self._old = old
        self._before = self._lines()

    def put(self, parent: Field, new: Field, **where: str) -> None:
        """Make `new` the only field of its name that `where` selects."""
        for old in parent.all(new.name, **where):
            if _meaning(old) != _meaning(new):
                self.remove(parent, old)
        self.include(parent, new)

    def include(self, parent: Field, new: Field) -> None:
        """Add a field, unless an equal one is there."""
        if same := [old for old in parent.all(new.name) if _meaning(old) == _meaning(new)]:
            same[0].fresh = True
        else:
            new.comment, new.fresh = MARK, True
            parent.fields.append(new)

    def remove(self, parent: Field, old: Field) -> None:
        """Turn a field of the author's into a comment. A marked one goes anyway, as it is not fresh."""
        if not old.is_marked():
            self.replaced.append(old.one_line())
            position = parent.fields.index(old)
            comments = [Field("", comment=f"# {line}", span=old.span) for line in old.lines()]
            parent.fields[position : position + 1] = comments

    def text(self) -> str:
        """Return the old text with the changes. What an earlier update wrote, and this one did not, goes."""
        _sweep(self.root)
        now, pieces, done = self._lines(), [], 0
        newline = "\r\n" if "\r\n" in self._old else "\n"
        for (start, end), before in self._before.items():
            if (lines := now.get((start, end), [])) != before:
                pieces += [self._old[done:start], *(line + newline for line in lines)]
                done = blank.end() if (blank := _LINE_END.match(self._old, end)) else end
        text = "".join(pieces) + self._old[done:]
        if text and not text.endswith("\n"):
            text += newline
        return text + "".join(line + newline for line in now.get(_NEW, []))

    def _lines(self) -> dict[tuple[int, int], list[str]]:
        """Return the lines of the top fields by their place. Those that stay equal keep their old layout."""
        lines: dict[tuple[int, int], list[str]] = {}
        for each in self.root.fields:
            lines.setdefault(each.span, []).extend(each.lines())
        return lines


def _meaning(field: Field) -> object:
    inner = sorted((each.name, str(_meaning(each))) for each in field.fields if each.name)
    return inner if field.scalar is None else field.scalar


def _sweep(message: Field) -> None:
    """Remove the marked fields that are not fresh, and the messages that this leaves empty."""

    def stays(each: Field) -> bool:
        if each.fresh or each.comment == MARK:
            return each.fresh
        only_a_holder = bool(each.fields) or (each.span == _NEW and each.scalar is None)
        _sweep(each)
        return bool(each.fields or each.comment) or not only_a_holder

    message.fields = list(filter(stays, message.fields))


class _Parser:
    def __init__(self, text: str, file: str) -> None:
        self._text, self._file = text, file
        self._tokens = _TOKEN.finditer(text)
        self._next = next(self._tokens, None)
        self._end = 0  # The last token that was taken ends here.

    def message(self, closer: str, depth: int) -> list[Field]:
        if depth > limits.NESTING:
            raise self._error("the file nests too deep")
        fields: list[Field] = []
        while (token := self._peek()) != closer:
            start = self._next.start() if self._next else 0
            if token.startswith("#"):
                found = [Field("", comment=self._take().rstrip())]
            elif token.isidentifier():
                found = self._field(self._take(), depth)
            else:
                raise self._error(f"expected a field's name{f' or `{closer}`' if closer else ''}")
            for each in found:
                each.span = start, self._end
            fields += found
        self._take()
        return fields

    def _field(self, name: str, depth: int) -> list[Field]:
        fields = self._comments()
        self._accept(":")
        fields += self._comments()
        if self._accept("["):
            fields += self._comments()
            while not self._accept("]"):
                fields += [self._value(name, depth), *self._comments()]
                if self._peek() != "]" and not self._accept(","):
                    raise self._error("expected `,` or `]`")
                fields += self._comments()
        else:
            fields.append(self._value(name, depth))
        self._accept(",", ";")
        on_this_line = self._next and "\n" not in self._text[self._end : self._next.start()]
        if on_this_line and fields and fields[-1].name and self._peek().startswith("#"):
            fields[-1].comment = self._take().rstrip()
        return fields

    def _value(self, name: str, depth: int) -> Field:
        if self._peek() in _CLOSERS:
            return Field(name, fields=self.message(_CLOSERS[self._take()], depth + 1))
        if not _SCALAR.match(self._peek()):
            raise self._error(f"expected a value for `{name}`")
        parts = [self._take()]
        while parts[0][0] in "\"'" and self._peek()[:1] in ('"', "'") and len(self._peek()) > 1:
            parts.append(self._take())
        return Field(name, " ".join(parts))

    def _comments(self) -> list[Field]:
        comments = []
        while self._peek().startswith("#"):
            comments.append(Field("", comment=self._take().rstrip()))
        return comments

    def _peek(self) -> str:
        return self._next[0] if self._next else ""

    def _take(self) -> str:
        token = self._peek()
        self._end = self._next.end() if self._next else self._end
        self._next = next(self._tokens, None)
        return token

    def _accept(self, *tokens: str) -> bool:
        return self._peek() in tokens and bool(self._take())

    def _error(self, message: str) -> InputError:
        offset = self._next.start() if self._next else self._end
        help = "an export updates this file, so it must be in protobuf's text format"
        return error_at(self._text, offset, self._file, message, help)
