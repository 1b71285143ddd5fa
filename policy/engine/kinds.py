"""Kinds are the types of facts and settings. Each knows how to read the text that was typed."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from typing import Any

from .immutable import immutable

COMPARISONS = ("lt", "lte", "gt", "gte")
OPERATORS = ("not", "has_all", "prefix", "glob", *COMPARISONS, "known")

_EP_SUFFIX = "executionprovider"
_INTEGER = re.compile(r"-?\d{1,30}|0x[0-9a-f]{1,30}", re.ASCII)
_SIZE = re.compile(r"(\d{1,20})(?:\.(\d{1,20}))?\s*(?:([kmgt])(i?))?b?", re.ASCII)
_VERSION = re.compile(r"v?(\d{1,30}(?:\.\d{1,30})*)(.*)", re.ASCII | re.DOTALL)
_HEX = re.compile(r"[0-9a-f]+")
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Version(tuple[int, ...]):
    """A version is dotted integers without their trailing zeros, so that tuple order is version order."""

    text: str
    numbers: tuple[int, ...]

    def __new__(cls, text: str) -> Version:
        match = _VERSION.fullmatch(text.strip().lower())
        # `1,20` is a spreadsheet's 1.20, and `1.x` a pattern: neither means version 1.
        if match is None or match[2].startswith((",", "*", ".*", ".x")):
            raise ValueError(text)
        numbers = tuple(map(int, match[1].split(".")))
        length = len(numbers)
        while length and not numbers[length - 1]:
            length -= 1
        self = super().__new__(cls, numbers[:length])
        self.text, self.numbers = text.strip(), numbers
        return self

    def __reduce__(self) -> tuple[type[Version], tuple[str]]:
        return Version, (self.text,)

    def __str__(self) -> str:
        return self.text

    def start(self, length: int) -> tuple[int, ...]:
        """Return its first numbers, padded with zeros."""
        return (self.numbers + (0,) * length)[:length]

    def startswith(self, prefix: Version) -> bool:
        return self.start(len(prefix.numbers)) == prefix.numbers


class Written(str):
    """Such text compares as tests need it to, and `str` gives it back as it was written."""

    _written: str

    def __new__(cls, text: str) -> Written:
        self = super().__new__(cls, fold(text))
        self._written = text
        return self

    def __str__(self) -> str:
        return self._written


def fold(text: str) -> str:
    """Return text in the form that tests compare."""
    if not text.isascii():  # macOS takes accents apart, and web pages have no-break spaces.
        text = unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")
    return text.strip().lower()


def ep_key(name: str) -> str:
    """Return the key of an EP's name, which is the same for `CUDAExecutionProvider` and `cuda`."""
    return name.strip().lower().removesuffix(_EP_SUFFIX)


def short_ep(name: str) -> str:
    return name.removesuffix("ExecutionProvider") or name


def parse_integer(text: str) -> int:
    text = fold(text).removesuffix(".0")  # pandas and Helm write whole numbers so.
    if not _INTEGER.fullmatch(text):
        raise ValueError(text)
    return int(text, 16 if text.startswith("0x") else 10)


def parse_size(text: str) -> int:
    match = _SIZE.fullmatch(fold(text).removesuffix(".0"))
    # Without a unit, `1.024` is a thousands separator more often than a fraction of a byte.
    if match is None or (match[2] and not match[3]):
        raise ValueError(text)
    whole, fraction, unit, binary = match.groups("")
    scale: int = (1024 if binary else 1000) ** ("kmgt".index(unit) + 1 if unit else 0)
    return int(int(whole + fraction) * scale // 10 ** len(fraction))


def show_size(size: int) -> str:
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size >= 2**power:
            return f"{round(size / 2**power, 2):g} {unit}"
    return f"{size} B"


def parse_boolean(text: str) -> bool:
    try:
        return _BOOLEANS[fold(text)]
    except KeyError:
        raise ValueError(text) from None


def show_boolean(value: bool) -> str:
    return "true" if value else "false"


def parse_hex(text: str, length: int | None = None) -> str:
    digits = fold(text).removeprefix("0x")
    if not _HEX.fullmatch(digits) or length not in (None, len(digits)):
        raise ValueError(text)
    return digits


@immutable
class Kind:
    """A kind is a type. `parse` gives the value that tests compare, or raises ValueError."""

    noun: str
    example: str
    parse: Callable[[str], Any]
    operators: tuple[str, ...] = ()
    show: Callable[[Any], str] = str
    textual: bool = False  # The value is its own canonical text.
    digits: int | None = None  # A hash has this length.

    def operand(self, operator: str, text: str) -> Any:
        """Read what a test compares with. It is read as a value is, but the start of a hash may be short."""
        return parse_hex(text) if self.digits and operator == "prefix" else self.parse(text)


def _hex(length: int) -> Kind:
    example = ("0123456789abcdef" * 4)[:length]
    noun = f"a hash of {length} hex digits"
    return Kind(noun, example, lambda text: parse_hex(text, length), ("prefix",), textual=True, digits=length)


TEXT = Kind("text", "abc", fold, ("prefix", "glob"), textual=True)
EP_NAME = Kind("an EP's name", "cuda", ep_key, ("prefix", "glob"), textual=True)
INTEGER = Kind("a whole number", "16", parse_integer, COMPARISONS)
SIZE = Kind("a size", "512MiB", parse_size, COMPARISONS, show_size)
VERSION = Kind("a version", "1.24.4", Version, ("prefix", *COMPARISONS))
BOOLEAN = Kind("true or false", "true", parse_boolean, show=show_boolean)
HEX16 = _hex(16)
HEX64 = _hex(64)
