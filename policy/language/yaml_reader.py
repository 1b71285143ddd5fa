"""From YAML text to plain data and the place of each value."""

from __future__ import annotations

import re
from typing import Any

from ruamel.yaml import YAML, MappingNode, ScalarNode, SequenceNode
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from ..engine import limits
from ..engine.errors import InputError
from .documents import Document, Route, Span

_STANDARD = "tag:yaml.org,2002:"
_TOO_DEEP = f"the file nests deeper than the limit of {limits.NESTING} levels"
_TOO_MANY = f"the file passes the limit of {limits.YAML_VALUES:,} values"
_USE_A_TABLE = "long lists belong in a table"
_BEFORE_A_VALUE = re.compile(r"[,\[{]|[-?:]\s")
_QUOTE = "put the value in quotes if it is text"


def read_yaml(document: Document) -> tuple[Any, dict[Route, tuple[Span, Span]]]:
    # Parsing is slow, so a file with far too many values is refused on a rough count of them.
    if len(_BEFORE_A_VALUE.findall(document.text)) > limits.YAML_VALUES:
        raise InputError(document.diagnostic(None, _TOO_MANY, _USE_A_TABLE))
    root = _compose(document)
    if root is None:
        return None, {}
    reader = _Reader(document)
    return reader.value(root, root, ()), reader.spans


def _compose(document: Document) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = limits.NESTING
    yaml.composer.warn_double_anchors = False
    span, help = None, None
    try:
        return yaml.compose(document.text)
    except MaxDepthExceededError as error:
        message, span = _TOO_DEEP, _point(error.problem_mark)
    except MarkedYAMLError as error:
        message = "invalid YAML: " + ", ".join(filter(None, (error.context, error.problem)))
        span = _point(error.problem_mark or error.context_mark)
        help = _syntax_help(document.diagnostic(span, message).source or "")
    except ReaderError as error:
        before = document.text[: error.position]
        message = "the file holds a control character, so it is not YAML or JSON"
        span = before.count("\n") + 1, error.position - before.rfind("\n"), 1
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:  # bad escapes and directives
        message = f"invalid YAML: {error}"
    raise InputError(document.diagnostic(span, message, help))


def _syntax_help(source: str) -> str | None:
    if "\t" in source:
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


class _Reader:
    def __init__(self, document: Document) -> None:
        self.spans: dict[Route, tuple[Span, Span]] = {}
        self._document = document
        self._budget = limits.YAML_VALUES

    def value(self, key: Any, node: Any, route: Route) -> Any:
        self._spend(node, len(route))
        self.spans[route] = _span(key), _span(node)
        tag = str(node.tag)
        if not tag.startswith(_STANDARD):
            self._fail(node, f"the YAML tag `{tag}` has no meaning here", _QUOTE)
            self._document.faulty.add(route)
        if isinstance(node, SequenceNode):
            return [self.value(item, item, (*route, index)) for index, item in enumerate(node.value)]
        if isinstance(node, MappingNode):
            pairs = self._pairs(node, len(route))
            return {name: self.value(key, item, (*route, name)) for name, (key, item) in pairs.items()}
        if tag == _STANDARD + "null":
            return None
        if tag == _STANDARD + "bool" and node.value.lower() in ("true", "false"):
            return node.value.lower() == "true"
        return node.value

    def _pairs(self, node: Any, depth: int) -> dict[str, tuple[Any, Any]]:
        """A map's own entries, and then those that it merges in with `<<`."""
        own: dict[str, tuple[Any, Any]] = {}
        merged: list[Any] = []
        for key, item in node.value:
            self._spend(key, depth)
            if not isinstance(key, ScalarNode):
                self._fail(key, "a key must be text", _QUOTE)
            elif str(key.tag) == _STANDARD + "merge":
                merged += item.value if isinstance(item, SequenceNode) else [item]
            elif key.value in own:
                first = own[key.value][0].start_mark.line + 1
                self._fail(key, f"`{key.value}` is given twice", f"it is also on line {first}; keep one")
            else:
                own[key.value] = key, item
        for other in merged:
            self._spend(other, depth)
            if isinstance(other, MappingNode):
                own |= {name: pair for name, pair in self._pairs(other, depth + 1).items() if name not in own}
            else:
                self._fail(other, "`<<` merges maps, and this is not one")
        return own

    def _spend(self, node: Any, depth: int) -> None:
        """Aliases can make a short file endless or enormous."""
        self._budget -= 1
        if depth > limits.NESTING:
            raise InputError(
                self._document.diagnostic(_span(node), _TOO_DEEP, "does an alias contain itself?")
            )
        if self._budget < 0:
            message = f"with its aliases expanded, {_TOO_MANY}"
            raise InputError(self._document.diagnostic(_span(node), message, _USE_A_TABLE))

    def _fail(self, node: Any, message: str, help: str | None = None) -> None:
        self._document.report.add(self._document.diagnostic(_span(node), message, help))
