"""Find values that are valid, but not what their author meant. The rule then does nothing, or too much."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice

from ...discovery.vendors import VENDORS, vendor_name
from ...engine.catalog import Catalog
from ...engine.conditions import Condition, all_of, fact_of, reference
from ...engine.errors import suggest
from ...engine.kinds import COMPARISONS, SIZE, TEXT, fold
from ...engine.rules import Rule
from ...language.documents import Node
from .checked import LISTED_ROWS, CheckedPolicy, first_rows, settings_of, tests_of
from .findings import Finding

_IDS = ("device.vendor_id", "device.product_id")
_SWITCHES = ("yes", "no", "on", "off")
_ODD_CHARACTER = re.compile("[\u200b\u2018\u2019\u201c\u201d\u201e]")
_MAY_HOLD_COMMAS = re.compile(r"device\.name|\w+\.metadata\..*|context\..*")
# These versions have more numbers. On Windows, NVIDIA's drivers have two, but the second has two digits.
_CUT_SHORT = {"device.driver": re.compile(r"\d+(\.\d{3})?"), "host.ort_version": re.compile(r"\d+(\.\d+)?")}
_USUAL = {
    "device.vendor": VENDORS,
    "ep.vendor": VENDORS,
    "host.arch": ("x86_64", "arm64"),
    "model.precision": ("fp32", "fp16", "bf16", "fp64", "fp8", "fp4", "int16", "int8", "int4", "int2"),
}
_PRECISIONS = {"float32": "fp32", "f32": "fp32", "float16": "fp16", "f16": "fp16", "bfloat16": "bf16"}
_PRECISIONS |= dict.fromkeys(("quantized", "quantised", "quant", "q8"), "int8")  # These name files.
_OTHER_NAMES = {
    "host.arch": {"amd64": "x86_64", "x64": "x86_64", "x86-64": "x86_64", "aarch64": "arm64"},
    "model.precision": _PRECISIONS,
}
_DRIVER = "device.driver"
_VENDOR, _OS = "device.vendor", "host.os"
_TELL_THE_VENDOR = re.compile(r"device\.(vendor|vendor_id|product_id|name|arch|capability|uuid)")
_UNSCOPED = "each vendor numbers its drivers differently, and differently on each OS"


def odd_values(policy: CheckedPolicy) -> Iterator[Finding]:
    exemptions: dict[str, list[Node]] = {}
    for id, node in policy.parsed.disables:
        if not node.scalar and "when" in node.value:
            exemptions.setdefault(id, []).append(node)
    for rule in policy.ruleset.rules:
        for condition, node in zip(rule.exempt, exemptions.get(rule.id, ()), strict=False):
            if policy.owns(node.document.name):
                yield from _in_condition(policy, rule, condition, node)
    for rule in policy.own(policy.ruleset.rules):
        entries = rule.order.entries if rule.order else ()
        for condition in (rule.when, *entries, *filter(None, (each.condition for each in rule.settings))):
            yield from _in_condition(policy, rule, condition, policy.node(rule))
        yield from islice(_in_rows(policy, rule), LISTED_ROWS)
        yield from islice(_switches(policy, rule), LISTED_ROWS)


def _in_condition(policy: CheckedPolicy, rule: Rule, condition: Condition, within: Node) -> Iterator[Finding]:
    for test in condition.tests():
        fact = test.fact or ""
        typed = str([node.value for node in tests_of(fact, within)]) if fact in _IDS else ""
        for operand in test.operands:
            if help := _doubt(policy, fact, test.operator, operand, typed):
                node = next(tests_of(fact, within), within)
                yield Finding("odd-value", node.diagnostic(_message(fact, operand), help), rule.id)


def _in_rows(policy: CheckedPolicy, rule: Rule) -> Iterator[Finding]:
    for column in rule.table.columns if rule.table else ():
        fact, cells, kind = column.fact, column.cells, fact_of(column.fact, policy.ruleset.context).kind
        if fact not in (*_IDS, *_CUT_SHORT) and kind not in (TEXT, SIZE):
            continue
        for row in first_rows(cells):
            typed = str(policy.as_typed(rule, row, fact)) if fact in _IDS else ""
            if (cell := cells[row]) and (help := _doubt(policy, fact, column.operator, cell, typed)):
                yield policy.at_row("odd-value", rule, row, _message(fact, cell), help)


def _switches(policy: CheckedPolicy, rule: Rule) -> Iterator[Finding]:
    """Find words such as `off`, which are text. Only `true` and `false` are booleans."""
    if fold(rule.reason or "") in ("no", "off"):
        message = f"`{rule.effect}: {rule.reason}` still applies, with `{rule.reason}` as its reason"
        help = "to switch a rule off, name it under `disable`"
        yield policy.at_rule("odd-value", rule, message, help, (rule.effect,))
    for row, setting in settings_of(rule):
        if setting.key[0] in ("config", "run_options") and fold(str(setting.value)) in _SWITCHES:
            message = f"`{setting.value}` reaches ONNX Runtime as text, which takes only `1` to mean on"
            yield policy.at_setting("odd-value", rule, row, message, "write `true` or `false`", setting.key)


def _message(fact: str, operand: str) -> str:
    return f"`{fact}` is compared with `{operand}`, which looks like a slip"


def _doubt(policy: CheckedPolicy, name: str, operator: str, operand: str, typed: str) -> str | None:
    """Say what was probably meant. The operand is canonical; `typed` is text that holds an id as typed."""
    kind = fact_of(name, policy.ruleset.context).kind
    if operator == "known" or reference(operand):
        return None
    if name in _IDS:
        return _doubt_of_id(name, int(operand), typed)
    if kind is SIZE and 0 < int(operand) < (1000 if name.startswith("model.") else 2**20):
        return f"that is {operand} bytes; add a unit, as in `{operand}MiB`"
    if name in _CUT_SHORT and operator in ("is", "not") and _CUT_SHORT[name].fullmatch(operand):
        return f"that is one exact version; for all that start so, write `{{prefix: {operand}}}`"
    if kind is not TEXT:
        return None
    if odd := _ODD_CHARACTER.search(operand):
        return f"it holds U+{ord(odd[0]):04X}, as text from a word processor does; type it again"
    return _doubt_of_text(name, operand) if operator in ("is", "not", "has_all") else None


def _doubt_of_id(name: str, number: int, typed: str) -> str | None:
    """Notice an id that lacks its `0x`, as tools print it, and so was read as decimal."""
    in_decimal = 10 <= number <= 9999 and re.search(rf"(?<![\w.])0*{number}\b", typed)
    if not in_decimal or (name == "device.vendor_id" and vendor_name(vendor_id=number) in VENDORS):
        return None
    return f"that is decimal; write `0x{number:04}`, or `{number:#06x}` if you do mean {number}"


def _doubt_of_text(name: str, text: str) -> str | None:
    if "*" in text:
        return f"`*` is a pattern only for `glob`: write `{{glob: ...}}`, or the column `{name}:glob`"
    if "," in text and not _MAY_HOLD_COMMAS.fullmatch(name):
        return "that is one value; for several, write a list in brackets, or a row for each"
    if name == "model.name" and text.endswith(".onnx"):
        return "a file's model is named without `.onnx`"
    if name == "model.name" and "/" in text:
        return f"a model is named without its owner or folder: `{text.rpartition('/')[2]}`"
    meant = _OTHER_NAMES.get(name, {}).get(text)
    if name == "host.cpu_flags":
        meant = _flags().get(re.sub(r"[-_.]", "", text))
    elif name.endswith(".vendor") and name in _USUAL:
        meant = vendor_name(text)
    if meant not in (None, text):
        return f"did you mean `{meant}`?"
    # Digits tell real values apart, as `int3` from `int2`; only a misspelt word is a slip.
    misspelt = name in _USUAL and text not in _USUAL[name] and text.isalpha() and len(text) > 4
    return suggest(text, _USUAL[name], or_all=False) if misspelt else None


@cache
def _flags() -> dict[str, str]:
    """Return every CPU flag that discovery can report, by its letters and digits."""
    from archspec.cpu import TARGETS

    return {re.sub(r"[-_.]", "", flag): flag for target in TARGETS.values() for flag in target.features}


def unscoped_drivers(policy: CheckedPolicy) -> Iterator[Finding]:
    """Find driver versions that are compared across vendors or systems, which number them differently."""
    catalog = policy.ruleset.catalog
    for rule in policy.own(policy.ruleset.rules):
        entries = rule.order.entries if rule.order else ()
        for condition in (rule.when, *(all_of([rule.when, entry]) for entry in entries)):
            if message := _complaint(condition, catalog):
                test = next(tests_of(_DRIVER, policy.node(rule)), policy.node(rule))
                yield Finding("unscoped-driver", test.diagnostic(message, _UNSCOPED, key=True), rule.id)
                break
        else:
            yield from _unscoped_rows(policy, rule)


def _unscoped_rows(policy: CheckedPolicy, rule: Rule) -> Iterator[Finding]:
    table = rule.table
    if table is None or not any(c.fact == _DRIVER and c.operator in COMPARISONS for c in table.columns):
        return
    # Rows that name the same EP and fill the same columns get the same answer.
    columns = (each.cells if each.fact == "ep.name" else map(bool, each.cells) for each in table.columns)
    for row in first_rows(zip(*columns, strict=True)):
        if message := _complaint(all_of([rule.when, table.condition(row)]), policy.ruleset.catalog):
            yield policy.at_row("unscoped-driver", rule, row, message, _UNSCOPED)


def _complaint(condition: Condition, catalog: Catalog) -> str | None:
    for scope in _scopes(condition, ()):
        if lacking := [name for name in (_VENDOR, _OS) if name not in set(_told(scope, catalog))]:
            return f"`{_DRIVER}` is compared with no test of {' or '.join(f'`{name}`' for name in lacking)}"
    return None


def _scopes(condition: Condition, beside: tuple[Condition, ...]) -> Iterator[tuple[Condition, ...]]:
    """Yield, for each comparison of a driver, the tests that must hold with it."""
    if condition.fact == _DRIVER and condition.operator in COMPARISONS:
        yield beside
    for part in (part for part in condition.parts if _DRIVER in part.facts()):
        others = (other for other in condition.parts if other is not part and condition.operator == "all")
        yield from _scopes(part, (*beside, *(test for other in others for test in other.tests())))


def _told(tests: Iterable[Condition], catalog: Catalog) -> Iterator[str | None]:
    """Yield the facts that these tests settle. CUDA tells the vendor, and DirectML the OS."""
    for test in tests:
        yield _VENDOR if _TELL_THE_VENDOR.fullmatch(test.fact or "") else test.fact
        if test.fact == "ep.name" and test.operator == "is":
            eps = filter(None, map(catalog.find, test.operands))
            drives = [each for ep in eps for each in ep.hardware if each.type != "cpu"]
            for name, values in ((_VENDOR, {d.vendor for d in drives}), (_OS, {d.os for d in drives})):
                if len(values) == 1 and None not in values:
                    yield name
