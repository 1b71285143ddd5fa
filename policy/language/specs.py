"""The file formats are built from these types, which put pydantic's errors in the user's words.

A document's scalars are text, while an editor sees numbers where YAML reads them. Each type here
therefore parses text, and publishes a schema that accepts both.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated, Any, TypeVar, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainValidator,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError

from ..engine import kinds
from ..engine.errors import suggest
from .documents import Node

S = TypeVar("S", bound=BaseModel)
T = TypeVar("T")

SCALAR = {"type": ["string", "number", "boolean"]}
_EFFECTS = ("deny", "prefer", "avoid", "order", "table")
_KINDS = {
    "policy": ("a rule file", ("include", "models", "backends", "options", *_EFFECTS)),
    "inventory": ("an inventory", ("ep_devices",)),
    "model": ("a model manifest", ("files",)),
    "test": ("a policy's tests", ("cases",)),
}


class Spec(BaseModel):
    """A spec is a map with fixed keys. Do not defer its build: before pydantic 2.14, threads race on that."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class AnchoredSpec(Spec):
    """In such a file, keys that start with `x-` may define YAML anchors."""

    model_config = ConfigDict(json_schema_extra={"patternProperties": {"^x-": {}}})

    @model_validator(mode="before")
    @classmethod
    def _without_anchor_holders(cls, data: Any) -> Any:
        return {key: value for key, value in data.items() if not key.startswith("x-")}


def mistake(message: str, help: str | None = None) -> PydanticCustomError:
    """Make the error that a validator raises."""
    return PydanticCustomError("mistake", "mistake", {"message": message, "help": help})


def found(value: Any) -> str:
    """Return a value, as words that follow `found`."""
    if isinstance(value, dict | list):
        return "a map" if isinstance(value, dict) else "a list"
    return "nothing" if value is None else f"`{as_text(value)[:80]}`"


def as_text(value: object) -> str:
    return kinds.show_boolean(value) if isinstance(value, bool) else str(value)


def parsed(parse: Callable[[str], Any], noun: str, help: str | None = None) -> PlainValidator:
    """Validate a scalar by its text. `parse` raises ValueError."""

    def validator(value: Any) -> Any:
        with suppress(ValueError):
            if value is not None and not isinstance(value, dict | list):
                return parse(as_text(value))
        raise mistake(f"expected {noun}, found {found(value)}", help)

    return PlainValidator(validator)


def of_kind(kind: kinds.Kind) -> PlainValidator:
    return parsed(kind.parse, kind.noun, f"for example `{kind.example}`")


class OneOf:
    """Annotate text that is one of some words, in any case."""

    def __init__(self, *words: str) -> None:
        self._words = words

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return PlainValidator(self._read).__get_pydantic_core_schema__(source, handler)

    def __get_pydantic_json_schema__(self, _schema: Any, _handler: Any) -> dict[str, Any]:
        return words_schema(self._words)

    def _read(self, value: Any) -> str:
        if isinstance(value, str) and (word := kinds.fold(value)) in self._words:
            return word
        raise mistake(f"unknown value {found(value)}", suggest(as_text(value), self._words))


def words_schema(words: Sequence[str]) -> dict[str, Any]:
    """Editors complete from the `enum`; the pattern lets the other spellings pass."""
    any_case = ("".join(f"[{c}{c.upper()}]" if c.isalpha() else c for c in word) for word in words)
    pattern = rf"^\s*({'|'.join(any_case)})\s*$"
    return {"anyOf": [{"enum": list(words)}, {"type": "string", "pattern": pattern}]}


def _filled(text: str) -> str:
    if not text.strip():
        raise ValueError(text)
    return text.strip()


def _sample(text: str) -> str:
    if not text.strip().lower().endswith(".npz"):
        raise ValueError(text)
    return text.strip()


def _format_version(value: Any) -> int:
    if as_text(value).strip() not in ("1", "1.0"):
        help = "this release reads `version: 1`; a later format needs a later ortpolicy"
        raise mistake(f"unknown format version {found(value)}", help)
    return 1


def _listed(value: Any) -> Any:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


Text = Annotated[str, parsed(str, "text"), WithJsonSchema(SCALAR)]
Name = Annotated[str, parsed(_filled, "a name"), WithJsonSchema(SCALAR)]
Sample = Annotated[str, parsed(_sample, "an `.npz` file", "use `numpy.savez`"), WithJsonSchema(SCALAR)]
Integer = Annotated[int, of_kind(kinds.INTEGER), WithJsonSchema({"type": ["integer", "string"]})]
Size = Annotated[
    int, of_kind(kinds.SIZE), WithJsonSchema({"type": ["integer", "string"], "examples": ["8GiB"]})
]
Boolean = Annotated[bool, of_kind(kinds.BOOLEAN), WithJsonSchema({"type": ["boolean", "string", "integer"]})]
FormatVersion = Annotated[int, PlainValidator(_format_version), WithJsonSchema({"enum": [1, "1", "1.0"]})]
TextMap = dict[str, Text]


class _OneOrMany:
    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return BeforeValidator(_listed).__get_pydantic_core_schema__(source, handler)

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        many = handler(schema)
        return {"anyOf": [many, many["items"], {"type": "null"}]}


Several = Annotated[list[T], _OneOrMany()]
"""Such a list may be written as its one item."""


def short_for(spec: type[Spec], key: str) -> BeforeValidator:
    """Annotate a map that may be written as the name under one of its keys."""
    return BeforeValidator(
        lambda value: value if isinstance(value, dict) else {key: value}, json_schema_input_type=spec | Name
    )


def defined(name: str) -> WithJsonSchema:
    """Annotate a value that ortpolicy's own parser reads. Its schema is under `$defs`, by that name."""
    return WithJsonSchema({"x-defined": name})


def validate(spec: type[S], node: Node) -> S | None:
    """Return the node as that type, or report every mistake at its place and return None."""
    try:
        return spec.model_validate(node.value)
    except ValidationError as error:
        for details in error.errors(include_url=False):
            _report(spec, node, details)
    return None


def likely_kinds(root: Node) -> list[str]:
    """Return what a file that does not state its kind is, by the keys that only that kind has."""
    lists = (root.at(name).each() for name in ("devices", "variants"))
    keys = {key for node in (root, *(item for each in lists for item in each)) for key, _ in node.items()}
    return [kind for kind, (_, telling) in _KINDS.items() if not keys.isdisjoint(telling)]


def is_kind(root: Node, kind: str, noun: str) -> bool:
    """Refuse another sort of file in one line, instead of one for each of its keys."""
    if root.value is None:
        root.fail("the file is empty", f"{noun} starts with `version: 1`")
    elif not isinstance(root.value, dict):
        help = f"{noun} is a map that starts with `version: 1`"
        root.fail(f"expected {noun}, found {found(root.value)}", help)
    elif (stated := root.text_of("kind")) is not None and kinds.fold(stated) != kind:
        root.at("kind").fail(f"expected {noun}, but this file's kind is `{stated[:80]}`")
    elif stated is None and len(likely := likely_kinds(root)) == 1 and kind not in likely:
        root.fail(f"expected {noun}, but this looks like {_KINDS[likely[0]][0]}")
    else:
        return True
    return False


def _report(spec: type[BaseModel], node: Node, details: ErrorDetails) -> None:
    for step in details["loc"]:
        # One value that stands for a list, or for a map, has no place inside it.
        if isinstance(node.value, list if isinstance(step, int) else dict):
            node = node.at(step)
    if not node.sound:
        return
    kind, name = details["type"], str(details["loc"][-1]) if details["loc"] else ""
    if kind == "mistake":
        node.fail(details["ctx"]["message"], details["ctx"]["help"])
    elif kind == "extra_forbidden":
        node.fail(f"unknown key `{name}`", suggest(name, _keys(spec, details["loc"][:-1])), key=True)
    elif kind == "missing":
        help = "start the file with `version: 1`" if node.route == ("version",) else None
        node.fail(f"`{name}` is missing", help)
    elif kind in ("model_type", "dict_type", "list_type"):
        node.fail(f"expected {'a list' if kind == 'list_type' else 'a map'}, found {found(node.value)}")
    elif kind == "too_short":
        node.fail(f"`{name}` is empty")
    else:
        node.fail(details["msg"].lower())


def _keys(spec: type[BaseModel], route: Sequence[str | int]) -> list[str]:
    """Return the keys that the map at a route may have."""
    for step in route:
        if (field := spec.model_fields.get(str(step))) is not None:
            spec = _inner_spec(field.annotation) or spec
    return [field.alias or name for name, field in spec.model_fields.items()]


def _inner_spec(hint: Any) -> type[BaseModel] | None:
    if isinstance(hint, type) and issubclass(hint, BaseModel):
        return hint
    return next(filter(None, map(_inner_spec, get_args(hint))), None)
