"""Declare the format of a rule file. Conditions and templates have parsers of their own."""

from __future__ import annotations

from datetime import date
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainValidator, WithJsonSchema

from ..engine.kinds import parse_boolean, parse_integer
from .catalog_spec import EpSpec
from .documents import Node
from .specs import (
    SCALAR,
    AnchoredSpec,
    Boolean,
    FormatVersion,
    Name,
    OneOf,
    Sample,
    Several,
    Spec,
    Text,
    as_text,
    defined,
    found,
    mistake,
    parsed,
    short_for,
)


def _reason(value: Any) -> str:
    # `deny: false` must not deny.
    if not isinstance(value, str) or not value.strip():
        help = "write why, in words; `ortpolicy decide --explain` shows them"
        raise mistake(f"expected a reason, found {found(value)}", help)
    return value


def _number(low: float, high: float, noun: str) -> PlainValidator:
    def parse(text: str) -> float:
        if not low <= (number := float(text)) <= high:
            raise ValueError(text)
        return number

    return parsed(parse, noun)


def _count(text: str) -> int:
    if (count := parse_integer(text)) < 0:
        raise ValueError(text)
    return count


When = Annotated[Any, defined("When")]
_Reason = Annotated[str, PlainValidator(_reason), WithJsonSchema({"type": ["string", "number"]})]
_NUMBER = WithJsonSchema({"type": ["number", "string"]})
_Share = Annotated[float, _number(0, 1, "a share from 0 to 1"), _NUMBER]
_Tolerance = Annotated[float, _number(0, 1000, "a relative error, such as 0.01"), _NUMBER]
_Seconds = Annotated[float, _number(0.001, 86_400, "seconds, up to a day"), _NUMBER]
_Count = Annotated[
    int, parsed(_count, "a whole number from 0 up"), WithJsonSchema({"type": ["integer", "string"]})
]
_Date = Annotated[date, parsed(date.fromisoformat, "a date such as 2027-06-01"), WithJsonSchema(SCALAR)]


class RuleSpec(Spec):
    id: Name
    """Unique in the policy. Traces, audit records and `disable` name the rule by it."""
    when: When = None
    """All its entries must hold. Without it, the rule matches every candidate."""
    if_unknown: Annotated[str, OneOf("match", "skip")] = "skip"
    """What the rule does when a fact that `when` needs is unknown."""
    description: Text | None = None
    link: Text | None = None
    """A ticket or page, shown with the rule's reason."""
    review_by: _Date | None = None
    """`ortpolicy check` warns after this date. Decisions never depend on it."""
    locked: Boolean = False
    """No file may `disable` the rule or exempt anything from it, and no other file may change its meaning."""


class ModelsRuleSpec(RuleSpec):
    variants_from: Name | None = None
    """`siblings`, or the path of an ONNX file, a manifest, a model package or a folder."""
    component: Name | None = None
    """The component of that package, or the role in that folder, that stands in for the program's file."""
    samples: Several[Sample] = Field(default=[])
    """`.npz` files with inputs and, optionally, expected outputs, for a probe to run."""


class BackendRuleSpec(RuleSpec):
    backend: Several[Name] = Field(default=[])
    """A list makes one candidate for each backend."""
    table: Name | None = None
    """A CSV file with a `backend` column."""


class RankRuleSpec(RuleSpec):
    deny: _Reason | None = None
    """Remove matching candidates, for this reason."""
    prefer: _Reason | None = None
    """Put matching candidates first, for this reason."""
    avoid: _Reason | None = None
    """Put matching candidates last, for this reason."""
    order: Annotated[Any, defined("Order")] = None
    """Sort by `{fact: [value, ...]}`, `[when, ...]`, or `{fact: highest}`, `lowest`, `newest` or `oldest`."""
    table: Name | None = None
    """A CSV file with `deny`, `prefer` or `avoid` columns."""


class ProbeSpec(Spec):
    timeout: _Seconds | None = None


class GuardSpec(Spec):
    compare: _Count | None = None
    """How many calls of `run` the CPU EP answers too."""
    tolerance: _Tolerance | None = None
    """The largest relative error; by default it depends on the variant's precision."""


def _switch(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    try:
        parse_boolean(as_text(value))
    except ValueError:
        raise mistake(f"expected true, false or a map, found {found(value)}") from None
    return {}


def is_off(switch: Node) -> bool:
    return switch.scalar and not parse_boolean(switch.text)


# A switch is true, false, or a map of what differs from the defaults.
ProbeSwitch = Annotated[ProbeSpec, BeforeValidator(_switch, json_schema_input_type=ProbeSpec | Boolean)]
GuardSwitch = Annotated[GuardSpec, BeforeValidator(_switch, json_schema_input_type=GuardSpec | Boolean)]


class PlanOptionsSpec(Spec):
    """A rule sets these keys of a plan, and a test may expect them."""

    provider_options: dict[str, Any] | None = None
    """The EP's options. Maps merge key by key and become JSON."""
    session: Annotated[dict[str, Any] | None, defined("Session")] = None
    """Fields of `SessionOptions`, `free_dimensions`, `disabled_optimizers` and `custom_ops_libraries`."""
    config: dict[str, Text | None] | None = None
    """Session config entries."""
    env: dict[str, Text | None] | None = None
    """Variables that must be set before the process starts; `ortpolicy exec` sets them."""
    hints: dict[str, Any] | None = None
    """Free-form values for the embedding program."""
    with_providers: Several[Name] = Field(default=[])
    """EPs to put behind the chosen one, on the same device."""
    cpu_nodes: Boolean | None = None
    """False: no node may fall to ONNX Runtime's CPU EP."""
    min_node_share: _Share | None = None
    """The plan fails if its EPs take a smaller share of the nodes. Without it, they must take one,
    unless the program asked for that EP."""
    probe: ProbeSwitch | None = None
    """Build and run the session in a child process first."""
    guard: GuardSwitch | None = None
    """Compare answers with the CPU EP's, and move the session if it is wrong or fails."""
    run_options: dict[str, Text | None] | None = None
    """Run config entries, for calls of `run` that pass none."""
    compile: Boolean | None = None
    """Compile the model once, and load the result afterwards. The CPU EP prepares it at once, or never."""


class OptionsRuleSpec(PlanOptionsSpec, RuleSpec):
    with_devices: When | None = None
    """Also bind this EP's other devices for which this holds."""
    yields_to: Several[Name] = Field(default=[])
    """Globs of option keys. The rule sets nothing if the program or another rule of yours sets one."""
    table: Name | None = None
    """A CSV file whose effect columns are option keys, such as `session.intra_op_num_threads`."""


class ContextSpec(Spec):
    type: Annotated[str, OneOf("text", "integer", "boolean")] = "text"
    values: Several[Text] = Field(default=[])
    default: Text | None = None
    description: Text | None = None


class DisableSpec(Spec):
    id: Name
    when: When = None
    """Exempt only the candidates for which this is true."""


class PolicySpec(AnchoredSpec):
    """A rule file holds an ortpolicy policy, or a part of one. Within a section, the earlier rule wins."""

    version: FormatVersion
    kind: Annotated[str, OneOf("policy")] = "policy"
    description: Text | None = None
    include: Several[Name] = Field(default=[])
    """Files, folders or `builtin:` policies, whose rules come after this file's own."""
    disable: Several[Annotated[DisableSpec, short_for(DisableSpec, "id")]] = Field(default=[])
    """Rules to remove, by id."""
    context: dict[str, ContextSpec | None] | None = None
    """What callers may pass."""
    models: list[ModelsRuleSpec] | None = None
    """Where to find variants of the one file that a governed program opens. The first match wins."""
    backends: list[BackendRuleSpec] | None = None
    """Which backend an umbrella EP uses. The first match wins."""
    devices: list[RankRuleSpec] | None = None
    """Deny and rank EPs and devices."""
    variants: list[RankRuleSpec] | None = None
    """Deny and rank variants, after the EP and device are chosen."""
    options: list[OptionsRuleSpec] | None = None
    """Every match contributes; for each key the earlier rule wins."""
    catalog: dict[str, EpSpec | None] | None = None
    """Add EPs by their exact name, or override fields of known ones."""
