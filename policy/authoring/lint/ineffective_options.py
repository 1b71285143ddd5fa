"""Find options that will not work: nothing reads them, or another rule sets them first."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from ...engine.catalog import CPU_EP, Catalog, Ep, Form, Option
from ...engine.errors import suggest
from ...engine.kinds import ep_key, fold, parse_size, short_ep, show_boolean
from ...engine.rules import Rule
from ...engine.settings import DISABLED_OPTIMIZERS, Key
from ...engine.templates import names, template
from ...language.option_rules import SESSION_KEYS
from ...language.specs import found
from .checked import LISTED_ROWS, CheckedPolicy, keys_of, settings_of
from .findings import Finding
from .prover import Claim, fact_is, matches, negated
from .shadows import PriorRule, PriorRules

# From ONNX Runtime's headers: the keys of a run's config, and the starts of a session's.
_RUN_KEYS = (
    "memory.enable_memory_arena_shrinkage",
    "disable_synchronize_execution_providers",
    "gpu_graph_id",
    "qnn.",
)
_SESSION_CONFIG_KEYS = ("session.", "optimization.", "mlas.")
_CHOOSE = "choose the device with a `devices` rule, and the backend with a `backends` rule"
_TYPES: Mapping[str, tuple[str, Callable[[str], object]]] = {
    "integer": ("a whole number", int),
    "number": ("a number", float),
    "size": ("a size, such as 2GiB", parse_size),
    "json": ("a map, or JSON text", json.loads),
}


class _EpForm(NamedTuple):
    """An EP comes as part of a wheel, or as a plugin."""

    ep: Ep
    plugin: bool

    @property
    def form(self) -> Form:
        return self.ep.form(self.plugin)

    @property
    def reserved(self) -> list[str]:
        return [each.option for each in (self.form.address, self.ep.backends) if each]

    @property
    def has_twin(self) -> bool:
        return self.ep.builtin is not None and self.ep.plugin is not None

    @property
    def claims(self) -> list[Claim]:
        """Return what holds of its candidates."""
        form = [fact_is("ep.plugin", show_boolean(self.plugin))] if self.has_twin else []
        return [fact_is("ep.name", ep_key(self.ep.name)), *form]

    def knows(self, name: str) -> bool:
        return name in self.form.options or name in self.form.ignores or name in self.reserved

    def __str__(self) -> str:
        name = short_ep(self.ep.name)
        if not self.has_twin:
            return name
        return f"the {name} plugin" if self.plugin else f"the built-in {name}"


class _Misuse(NamedTuple):
    code: str
    message: str
    help: str | None


def wrong_provider_options(policy: CheckedPolicy) -> Iterator[Finding]:
    for rule in policy.own(policy.ruleset.options):
        yield from islice(_wrong_in_rule(policy, rule), LISTED_ROWS if rule.table else None)


def _wrong_in_rule(policy: CheckedPolicy, rule: Rule) -> Iterator[Finding]:
    catalog = policy.ruleset.catalog
    unlisted = negated(fact_is("ep.name", *(ep_key(ep.name) for ep in catalog.eps)))
    columns = tuple(each for each in rule.table.columns if each.fact.startswith("ep.")) if rule.table else ()
    outline = replace(rule, table=rule.table and replace(rule.table, columns=columns))
    reached: dict[Claim, tuple[list[_EpForm], bool]] = {}
    given: dict[tuple[int, str], Any] = {
        (row, setting.key[1]): setting.value if len(setting.key) == 2 else {}
        for row, setting in settings_of(rule)
        if setting.key[0] == "provider_options" and len(setting.key) > 1
    }
    for (row, name), value in given.items():
        if (claim := matches(outline, row)) not in reached:
            forms = [form for form in _forms(catalog) if policy.prover.possible(claim, *form.claims)]
            reached[claim] = forms, policy.prover.possible(claim, unlisted)
        forms, any_ep = reached[claim]
        if misuse := _unknown(name, forms, any_ep) or _misused(name, value, forms):
            code, message, help = misuse
            at = ("provider_options", name)
            yield policy.at_setting(code, rule, row, message, help, at, key=code != "mistyped-option")


def _forms(catalog: Catalog) -> Iterator[_EpForm]:
    for ep in catalog.eps:
        if ep.builtin is not None:
            yield _EpForm(ep, plugin=False)
        if ep.plugin is not None or ep.builtin is None:
            yield _EpForm(ep, plugin=True)


def _unknown(name: str, forms: Sequence[_EpForm], any_ep: bool) -> _Misuse | None:
    """Find an option that an EP lacks. A rule that names no EP may be meant for only one."""
    # An entry that lists no options leaves them open. Only the CPU EP is known to have none.
    lacking = [f for f in forms if not f.knows(name) and (f.form.options or f.ep.name == CPU_EP)]
    somewhere = any(each.knows(name) for each in forms)
    if not lacking or (any_ep and somewhere):
        return None
    near = suggest(name, [known for each in lacking for known in each.form.options], or_all=False)
    if any_ep and len(lacking) < len(forms) and not near:  # An open one may have it, and it is no typo.
        return None
    first = lacking[0]
    if any_ep:
        message = f"no EP that the rule can match has the option `{name}`"
    else:
        both = sum(each.ep is first.ep for each in lacking) > 1
        message = f"{short_ep(first.ep.name) if both else first} has no option `{name}`"
    if somewhere:
        help = "narrow the rule's `when`, with `ep.name` or `ep.plugin`, to where the option exists"
    else:
        help = near or "if your release has it, add it to the EP's `options` under `catalog:`"
    return _Misuse("unknown-option", message, help)


def _misused(name: str, value: Any, forms: Sequence[_EpForm]) -> _Misuse | None:
    """Find an option that is ignored, reserved or mistyped, in that order."""
    if value is None:
        return None
    for each in (each for each in forms if name in each.form.ignores):
        other, help = _EpForm(each.ep, not each.plugin), "remove it"
        if each.has_twin and name in other.reserved:
            help = _CHOOSE
        elif each.has_twin and name in other.form.options:
            help = f"if it is meant for {other}, add `ep.plugin: {show_boolean(other.plugin)}` to `when`"
        return _Misuse("ignored-option", f"{each} ignores `{name}`", help)
    if reserving := [each for each in forms if name in each.reserved]:
        some = f" for {reserving[0]}" if len(reserving) < len(forms) else ""
        message = f"`{name}` will be left out{some}: the chosen device and backend set it"
        return _Misuse("reserved-option", message, _CHOOSE)
    for each in forms:
        if (option := each.form.options.get(name)) and (wanted := _wanted(option, value, each.ep)):
            near = suggest(value if isinstance(value, str) else "", option.values)
            return _Misuse("mistyped-option", f"`{name}` takes {wanted}, not {found(value)}", near)
    return None


def _wanted(option: Option, value: Any, ep: Ep) -> str | None:
    """Return what the option takes, if this value is not that."""
    noun, parse = _TYPES.get(option.type, ("text", str))
    if isinstance(value, dict | list):
        return None if option.type == "json" else "one value"
    if any(names(value)):
        if option.values or option.type not in ("integer", "number", "size"):
            return None  # A template has no value yet.
        value = template(value)(lambda _: "1")  # What stands around it must still make a number.
    text = ep.booleans[not value] if isinstance(value, bool) else value
    if option.values:
        return None if text in option.values else "one of a few values"
    if option.type == "boolean":
        return None if fold(text) in map(fold, ep.booleans) else "`true` or `false` without quotes"
    try:
        parse(text)
    except (ValueError, RecursionError):
        return noun
    return noun if isinstance(value, bool) and option.type != "text" else None


def misplaced_options(policy: CheckedPolicy) -> Iterator[Finding]:
    """Find keys in the wrong section. ONNX Runtime takes any config entry, and reads only its own."""
    for rule in policy.own(policy.ruleset.options):
        firsts = {each.key: row for row, each in reversed(list(settings_of(rule))) if each.value is not None}
        for key, row in firsts.items():
            if len(key) == 2 and (home := _home(*key)):
                noun, section, name = home
                message = f"`{key[1]}` is {noun}, and does nothing under `{key[0]}`"
                help = f"write `{section}: {{{name}: ...}}`"
                yield policy.at_setting("misplaced-option", rule, row, message, help, key, key=True)


def _home(section: str, name: str) -> tuple[str, str, str] | None:
    """Return what a key is, and its right section and name, if they are not these."""
    if section not in ("config", "run_options"):
        return None
    if (field := name.removeprefix("session.")) in SESSION_KEYS:
        return "a field of the session", "session", field
    if section == "config" and name.startswith(_RUN_KEYS):
        return "a run option", "run_options", name
    if section == "run_options" and name.startswith(_SESSION_CONFIG_KEYS):
        return "a config entry of the session", "config", name
    return None


def overridden_options(policy: CheckedPolicy) -> Iterator[Finding]:
    """Find the keys that an earlier rule always sets first."""
    setters: dict[Key, list[Rule]] = {}
    for rule in policy.ruleset.options:
        for key in keys_of(rule):
            setters.setdefault(key, []).append(rule)
    # A `null` above other keys still shuts later ones out, and disabled optimizers add up.
    branches = {key[:length] for key in setters for length in range(1, len(key))}
    for key, rules in setters.items():
        if len(rules) > 1 and key not in branches and DISABLED_OPTIMIZERS not in key:
            yield from _overridden(policy, key, rules)


def _overridden(policy: CheckedPolicy, key: Key, rules: Sequence[Rule]) -> Iterator[Finding]:
    priors = PriorRules(policy.prover, [PriorRule(rule, _rows_that_set(rule, key)) for rule in rules])
    for position, rule in enumerate(rules):
        claim = matches(rule)
        if not policy.owns(rule.file) or not policy.prover.possible(claim):
            continue
        if shadows := priors.shadowing(claim, rule.when, position):
            message = f"`{'.'.join(key)}` of `{rule.id}` is shadowed by {' and '.join(map(str, shadows))}"
            help = "for each key the earlier rule wins; put the narrower rule first"
            yield policy.at_rule("shadowed", rule, message, help, ("table",) if rule.table else key, key=True)


def _rows_that_set(rule: Rule, key: Key) -> range:
    """Return the rows up to the first that lacks the key, which might be the one that applies."""
    lacking = (row for row, own in enumerate(rule.row_settings) if all(each.key != key for each in own))
    return range(next(lacking, len(rule.row_settings)))
