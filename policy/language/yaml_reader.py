"""Turn YAML text into plain data and the place of each value."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from ruamel.yaml import YAML, MappingNode, ScalarNode, SequenceNode
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import Reader, ReaderError

from ..engine import limits
from ..engine.errors import Diagnostic, InputError
from ..engine.lazy import lazy
from .places import ExpandedSize, Route, Source, Span

_STANDARD = "tag:yaml.org,2002:"
_TOO_DEEP = f"the file nests deeper than the limit of {limits.NESTING} levels"
_TOO_MANY = f"the file passes the limit of {limits.YAML_VALUES:,} values"
_USE_A_TABLE = "long lists belong in a table"
_BEFORE_A_VALUE = re.compile(r"[,\[{]|[-?:]\s")
_QUOTE = "put the value in quotes if it is text"
_MISREAD = re.compile("[\t\xa0\x85\u2028\u2029]")
_LINE = re.compile(r"[^\r\n]+")
_AS_TEXT = str.maketrans("\t\xa0\x85\u2028\u2029", "  ___")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Yaml(NamedTuple):
    data: Any
    spans: dict[Route, tuple[Span, Span]]  # They are those of each key and its value.
    faulty: set[Route]
    size: ExpandedSize


def read_yaml(source: Source, report: Callable[[Diagnostic], None]) -> Yaml:
    """Parse YAML. If it cannot be parsed at all, raise InputError; report lesser mistakes."""
    # Parsing is slow, so a file with far too many values is refused on a rough count of them.
    if len(_BEFORE_A_VALUE.findall(source.text)) > limits.YAML_VALUES:
        raise InputError(source.diagnostic(None, _TOO_MANY, _USE_A_TABLE))
    root, walk = _compose(source), _Walk(source, report)
    data = None if root is None else walk.value(root, root, ())
    return Yaml(data, walk.spans, walk.faulty, walk.size)


def _compose(source: Source) -> Any:
    yaml = YAML(typ="safe", pure=True)
    if _MISREAD.search(source.text):
        yaml.Reader = _Yaml12Reader
    yaml.max_depth = limits.NESTING
    yaml.composer.warn_double_anchors = False
    span, help = None, None
    try:
        return yaml.compose(source.text)
    except MaxDepthExceededError as error:
        message, span = _TOO_DEEP, _point(error.problem_mark)
    except MarkedYAMLError as error:
        message = "invalid YAML: " + ", ".join(filter(None, (error.context, error.problem)))
        span = _point(error.problem_mark or error.context_mark)
        help = _syntax_help(source.diagnostic(span, message).source or "")
    except ReaderError as error:
        before = re.sub(r"\r\n?", "\n", source.text[: error.position])
        message = "the file holds a control character, so it is not YAML or JSON"
        span = before.count("\n") + 1, len(before) - before.rfind("\n"), 1
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:  # An escape or directive is bad.
        message = f"invalid YAML: {error}"
    raise InputError(source.diagnostic(span, message, help))


class _Yaml12Reader(Reader):
    """In YAML 1.2 a tab parts words as a space does, and U+0085, U+2028 and U+2029 do not end a line.

    ruamel's scanner knows neither. It decides by `peek` and copies by `prefix`, so it can be shown a text
    without them while the values keep theirs. The no-break spaces of a web page are shown as spaces too.
    """

    @lazy
    def _shown(self) -> str:
        def shown(line: re.Match[str]) -> str:
            words = line[0].strip()
            start = len(line[0]) - len(line[0].lstrip(" \t")) if words and words[0] != "#" else 0
            return (line[0][:start] + line[0][start:].rstrip().translate(_AS_TEXT)).ljust(len(line[0]))

        return _LINE.sub(shown, self.buffer[:-1]) + self.buffer[-1]

    def peek(self, index: int = 0) -> str:
        return self._shown[self.pointer + index]


def _syntax_help(source: str) -> str | None:
    if "\t" in source.removesuffix(source.lstrip()):
        return "indent with spaces, not tabs"
    if "${" in source:
        return 'inside braces, a template needs quotes: "${fact}"'
    if "\\" in source:
        return "in double quotes a backslash starts an escape; put Windows paths in single quotes"
    return _QUOTE if "*" in source or source.count(": ") > 1 else None


def _point(mark: Any) -> Span | None:
    return None if mark is None else (mark.line + 1, mark.column + 1, 1)


def _span(node: Any) -> Span:
    start, end = node.start_mark, node.end_mark
    return start.line + 1, start.column + 1, end.column - start.column if end.line == start.line else 1


class _Walk:
    def __init__(self, source: Source, report: Callable[[Diagnostic], None]) -> None:
        self.spans: dict[Route, tuple[Span, Span]] = {}
        self.faulty: set[Route] = set()
        self.size = ExpandedSize()
        self._source, self._report = source, report

    def value(self, key: Any, node: Any, route: Route) -> Any:
        self._spend(node, len(route))
        self.spans[route] = _span(key), _span(node)
        tag = str(node.tag)
        if not tag.startswith(_STANDARD):
            self._fail(node, f"the YAML tag `{tag}` has no meaning here", _QUOTE)
            self.faulty.add(route)
        if isinstance(node, SequenceNode):
            return [self.value(item, item, (*route, index)) for index, item in enumerate(node.value)]
        if isinstance(node, MappingNode):
            pairs = self._pairs(node, len(route))
            return {name: self.value(key, item, (*route, name)) for name, (key, item) in pairs.items()}
        if tag == _STANDARD + "null":
            return None
        if tag == _STANDARD + "bool" and node.value.lower() in ("true", "false"):
            return node.value.lower() == "true"
        return self._text(node)

    def _text(self, node: Any) -> str:
        """JSON writes an emoji as two escapes, which ruamel leaves apart."""
        text: str = node.value
        if not _SURROGATE.search(text):
            return text
        halves = text.encode("utf-16-le", "surrogatepass")
        try:
            return halves.decode("utf-16-le")
        except UnicodeDecodeError:
            self._fail(node, "an escape here is half of a character", "write the character itself")
            return halves.decode("utf-16-le", "replace")

    def _pairs(self, node: Any, depth: int) -> dict[str, tuple[Any, Any]]:
        """Return a map's own entries, and then those that it merges in with `<<`."""
        own: dict[str, tuple[Any, Any]] = {}
        merged: list[Any] = []
        for key, item in node.value:
            self._spend(key, depth)
            if not isinstance(key, ScalarNode):
                self._fail(key, "a key must be text", _QUOTE)
            elif str(key.tag) == _STANDARD + "merge":
                merged += item.value if isinstance(item, SequenceNode) else [item]
            elif (name := self._text(key)) in own:
                first = own[name][0].start_mark.line + 1
                self._fail(key, f"`{name}` is given twice", f"it is also on line {first}; keep one")
            else:
                own[name] = key, item
        for other in merged:
            self._spend(other, depth)
            if isinstance(other, MappingNode):
                own |= {name: pair for name, pair in self._pairs(other, depth + 1).items() if name not in own}
            else:
                self._fail(other, "`<<` merges maps, and this is not one")
        return own

    def _spend(self, node: Any, depth: int) -> None:
        """Aliases can make a short file endless or enormous."""
        self.size.add(1, len(node.value) if isinstance(node, ScalarNode) else 0)
        if depth > limits.NESTING:
            raise InputError(self._source.diagnostic(_span(node), _TOO_DEEP, "does an alias contain itself?"))
        if excess := self.size.excess():
            message = f"with its aliases expanded, the file passes the limit of {excess}"
            raise InputError(self._source.diagnostic(_span(node), message, _USE_A_TABLE))

    def _fail(self, node: Any, message: str, help: str | None = None) -> None:
        self._report(self._source.diagnostic(_span(node), message, help))
