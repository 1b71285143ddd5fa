"""The vocabulary holds the words that a policy may use: facts, operators, EPs, backends and values."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ..engine.catalog import Catalog
from ..engine.conditions import Context, reference
from ..engine.errors import bad_input, suggest
from ..engine.facts import CONTEXT, FACTS, FAMILIES, Fact, find_fact
from ..engine.kinds import BOOLEAN, COMPARISONS, EP_NAME, OPERATORS, VERSION, Kind, ep_key, fold, show_boolean

_SPREADSHEET_NUMBER = re.compile(r"\d([.,]\d+)?e\+\d+|\d{11,15}", re.IGNORECASE)
# What follows a version's numbers is ignored, so `1.24+`, `1.24 - 1.40` and a date would pass as versions.
_NO_VERSION = re.compile(
    r"\+$|\d\s+(-|to)\s|\.\.|/|^\d+-\d+-\d+|^\d+[-. ]+(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)",
    re.IGNORECASE,
)
_MEANT = {"<": "lt", "<=": "lte", "le": "lte", ">": "gt", ">=": "gte", "ge": "gte", "!=": "not", "ne": "not"}


@dataclass(frozen=True)
class Vocabulary:
    context: Context
    catalog: Catalog
    complete: bool = True  # A file that could not be read may declare more context.

    def fact(self, name: str) -> tuple[str, Fact]:
        """Return a fact and its canonical name. The key of a label, library or context may be in any case."""
        start = next((start for start in (*FAMILIES, CONTEXT) if name.startswith(start)), None)
        canonical = name if start is None else start + fold(name.removeprefix(start))
        if (fact := find_fact(canonical, self.context)) is not None:
            return canonical, fact
        declared = [CONTEXT + key for key in self.context]
        if start == CONTEXT:
            if not self.complete:
                raise bad_input(f"`{name}` is not declared in any file that could be read")
            near = suggest(name.removeprefix(CONTEXT), self.context, or_all=False)
            raise bad_input(f"`{name}` is not declared", near or "declare it under `context:`")
        key = name.rpartition(".")[2] or "KEY"
        in_families = [start + key for start in FAMILIES]
        near = suggest(name, [*FACTS, *declared]) or suggest(name, in_families, or_all=False)
        if near is None and (members := [known for known in FACTS if known.startswith(f"{name}.")]):
            near = suggest(name, members)
        raise bad_input(f"unknown fact `{name}`", near or "docs/rules.md lists the facts")

    def operator(self, name: str, fact: Fact, operator: str) -> str:
        if operator in fact.operators:
            return operator
        if operator in OPERATORS:
            holds = f"a set of {fact.kind.noun}" if fact.many else fact.kind.noun
            message = f"`{operator}` does not apply to `{name}`, which is {holds}"
            raise bad_input(message, suggest("", fact.operators))
        help = suggest(_MEANT.get(operator, operator), fact.operators)
        if operator in ("eq", "is", "in", "==", "equals", "contains"):
            help = "to test for a value, write it, or a list, by itself"
        raise bad_input(f"unknown operator `{operator}`", help)

    def operand(self, name: str, fact: Fact, operator: str, text: str) -> str:
        """Return what a test compares with, as canonical text."""
        if (other := reference(text.strip())) is not None and operator != "known":
            return self._reference(name, fact, other.strip())
        kind = BOOLEAN if operator == "known" else fact.kind
        try:
            value = kind.operand(operator, text)
            if kind is VERSION and _NO_VERSION.search(text.strip()):
                raise ValueError(text)
        except ValueError:
            help = _how_to_write(kind, operator, text.strip())
            raise bad_input(f"`{name}` takes {kind.noun} here, not `{text[:80]}`", help) from None
        canonical = show_boolean(value) if isinstance(value, bool) else str(value)
        return self._member(name, fact, canonical) if operator in ("is", "not", "has_all") else canonical

    def ep(self, name: str) -> str:
        if self.catalog.find(name) is None:
            help = suggest(ep_key(name), self.catalog.by_key, or_all=False)
            raise bad_input(f"unknown EP `{name}`", help or "add it under `catalog:` to use it in rules")
        return self.catalog.key(name)

    def backend(self, name: str) -> str:
        if (backend := self.catalog.backend(name)) is None:
            raise bad_input(f"unknown backend `{name}`", suggest(name, self.catalog.backend_names))
        return backend

    def _member(self, name: str, fact: Fact, value: str) -> str:
        if fact.kind is EP_NAME:
            return self.ep(value)
        if name == "backend":
            return self.backend(value)
        if fact.values and value not in fact.values:
            raise bad_input(f"`{name}` is never `{value}`", suggest(value, fact.values))
        return value

    def _reference(self, name: str, fact: Fact, other_name: str) -> str:
        other_name, other = self.fact(other_name)
        if other.kind is not fact.kind or other.many:
            holds = "a set" if other.many else other.kind.noun
            message = f"`{name}` is {fact.kind.noun} and cannot be compared with `{other_name}`, {holds}"
            raise bad_input(message)
        return f"${{{other_name}}}"


def _how_to_write(kind: Kind, operator: str, text: str) -> str:
    """Guess what was meant by a value that is not of its kind."""
    if (comparison := re.fullmatch(r"([<>]=?|!=)\s*(.{1,80})", text)) and "lt" in kind.operators:
        meant = _MEANT[comparison[1]]
        return f"write `{{{meant}: {comparison[2]}}}`; in a table, end the column's name with `:{meant}`"
    if kind.digits and _SPREADSHEET_NUMBER.fullmatch(text):
        return "a spreadsheet took the hash for a number; restore it, and write it with `0x` in front"
    if kind is VERSION and operator not in COMPARISONS and text.endswith(("*", "x")):
        return "to match the start of a version, use `prefix`"
    if kind is VERSION and _NO_VERSION.search(text):
        return "for a range, use `gte` and `lt`; if a spreadsheet made it a date, restore it as `v1.24`"
    return f"for example `{kind.example}`"
