"""Parse the keys of an `options` rule into settings."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

from ..engine import templates
from ..engine.errors import InputError, bad_input, suggest
from ..engine.kinds import INTEGER, SIZE, parse_boolean, parse_integer
from ..engine.plan import PROBE_TIMEOUT
from ..engine.rules import Setting
from ..engine.settings import (
    CUSTOM_OPS_LIBRARIES,
    DISABLED_OPTIMIZERS,
    FREE_DIMENSIONS,
    SESSION_FIELDS,
    Key,
    session_kind,
)
from .documents import Node, blaming
from .policy_spec import PlanOptionsSpec, is_off
from .specs import found
from .vocabulary import Vocabulary
from .when import WhenParser

OPTION_KEYS = (*PlanOptionsSpec.model_fields, "with_devices")
SESSION_KEYS = (*SESSION_FIELDS, FREE_DIMENSIONS, DISABLED_OPTIMIZERS, CUSTOM_OPS_LIBRARIES)

_GUARD_FIELDS = {"compare": parse_integer, "tolerance": float}
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# Numbers, with units or in functions, and at least one operator. In `0-3`, the dash marks a range.
_FORMULA = re.compile(
    r"(?=.*([*/+%^(]|\s-|-\s))(?:[-+*/%^(),.$=\s\d]|[kmgt]i?b|min|max|int|round|floor|ceil)+", re.IGNORECASE
)
_NO_ARITHMETIC = "write the result; to vary it by a fact, use several rules or a table with ranges"


class OptionsParser:
    """Read options. The paths that a rule names start from `folder`."""

    def __init__(self, vocabulary: Vocabulary, folder: str) -> None:
        self._vocabulary, self._folder = vocabulary, folder

    def settings(self, rule: Node) -> tuple[Setting, ...]:
        sections = (self._section(name, node) for name, node in rule.items() if name in OPTION_KEYS)
        return tuple(sorted(chain.from_iterable(sections), key=lambda setting: setting.key))

    def _section(self, name: str, node: Node) -> Iterator[Setting]:
        if node.value is None:
            yield Setting((name,), line=node.line)
        elif name == "with_devices":
            yield Setting((name,), True, WhenParser(self._vocabulary).condition(node), node.line)
        elif name == "provider_options":
            yield from self._leaves((name,), node)
        elif name == "session":
            for field, child in node.items():
                yield from self._session(field, child)
        elif name in ("config", "run_options", "env", "hints"):
            for key, child in node.items():
                if name == "env" and not _VARIABLE.fullmatch(key):
                    help = "use letters, digits and `_`"
                    child.fail(f"`{key}` is not the name of a variable", help, key=True)
                yield self._setting((name, key), child)
        elif node.flawless:
            yield Setting((name,), self._single(name, node), line=node.line)

    def _single(self, name: str, node: Node) -> Any:
        if name == "min_node_share":
            return float(node.text)
        if name == "probe":
            return None if is_off(node) else float(node.text_of("timeout") or PROBE_TIMEOUT)
        if name == "guard":
            given = {key: read(text) for key, read in _GUARD_FIELDS.items() if (text := node.text_of(key))}
            return None if is_off(node) else given
        return list(node.words(self._vocabulary.ep)) if name == "with_providers" else parse_boolean(node.text)

    def _leaves(self, key: Key, node: Node) -> Iterator[Setting]:
        for name, child in node.items():
            if isinstance(child.value, dict):
                yield from self._leaves((*key, name), child)
            else:
                yield self._setting((*key, name), child)

    def _session(self, field: str, node: Node) -> Iterator[Setting]:
        key = "session", field
        if field not in SESSION_KEYS:
            node.fail(f"unknown session field `{field}`", suggest(field, SESSION_KEYS), key=True)
        elif node.value is None or field in SESSION_FIELDS:
            yield self._typed(key, node)
        elif field == DISABLED_OPTIMIZERS:
            for item in node.each():
                if not item.scalar:
                    item.fail(f"expected an optimizer's name, found {found(item.value)}")
                yield Setting((*key, item.text), True, line=item.line)
        elif field == CUSTOM_OPS_LIBRARIES:
            paths = [self._library(key, item) for item in node.each()]
            yield Setting(key, list(dict.fromkeys(paths)), line=node.line, folder=self._folder)
        elif isinstance(node.value, dict):
            yield from (self._typed((*key, name), child) for name, child in node.items())
        else:
            node.fail(f"expected a map of dimensions, found {found(node.value)}", "for example `{batch: 1}`")

    def _library(self, key: Key, node: Node) -> str:
        if not isinstance(node.value, str) or not node.value.strip():
            node.fail(f"expected the path of a library, found {found(node.value)}")
        self._setting(key, node)
        return node.text.strip().replace("\\", "/")

    def _typed(self, key: Key, node: Node) -> Setting:
        """Read a session value. Unless it is a template, it must be of the field's type now."""
        kind, setting = session_kind(key), self._setting(key, node)
        if node.value is None or kind is None or not node.sound:
            return setting
        with suppress(ValueError):
            if node.scalar and any(templates.names(node.text)):
                if kind.operators:  # What stands around the facts must still make a number.
                    kind.parse(templates.template(node.text)(lambda _: "1"))
                return setting
            if node.scalar:
                return Setting(key, kind.parse(node.text), line=node.line)
        node.fail(f"`{key[-1]}` takes {kind.noun}, not {found(node.value)}")
        return setting

    def _setting(self, key: Key, node: Node) -> Setting:
        with blaming(node):
            if key[0] != "hints" and node.scalar and "\0" in "".join((*key, node.text)):
                raise bad_input("the text holds a NUL character, at which it would be cut off")
            try:
                names = list(templates.names(node.value))
            except ValueError:
                raise bad_input("a `${` is not closed", "for a dollar sign, write `$$`") from None
            for name in names:
                if name != templates.CACHE_DIR:
                    self._check_template(name)
            self._check_arithmetic(key, node)
        return Setting(key, node.value, line=node.line)

    def _check_arithmetic(self, key: Key, node: Node) -> None:
        """Refuse a formula. It would reach the EP as text, of which that reads only the first number."""
        for child in node.each() if isinstance(node.value, list) else dict(node.items()).values():
            self._check_arithmetic(key, child)
        if not isinstance(node.value, str) or key[0] == "hints":
            return
        names = set(templates.names(node.value)) - {templates.CACHE_DIR}
        numeric = names and all(self._vocabulary.fact(name)[1].kind in (INTEGER, SIZE) for name in names)
        if numeric and _FORMULA.fullmatch(templates.template(node.value)(lambda _: "1")):
            message = f"a template cannot compute, so `{node.text}` would be passed on as text"
            raise bad_input(message, _NO_ARITHMETIC)

    def _check_template(self, name: str) -> None:
        try:
            _, fact = self._vocabulary.fact(name)
        except InputError as error:
            if re.search(r"[*/+%]| -", name):
                raise bad_input(f"a template cannot compute `{name}`", _NO_ARITHMETIC) from None
            help = "a template holds a fact or `cache_dir`; for a dollar sign, write `$$`"
            near = suggest(name, [templates.CACHE_DIR], or_all=False)
            (unknown,) = error.diagnostics
            raise bad_input(unknown.message, near or (unknown.help if "." in name else help)) from None
        if fact.many:
            raise bad_input(f"`{name}` is a set, and cannot stand in a template")
