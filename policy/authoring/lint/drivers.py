"""This finds driver versions that are compared across vendors or systems, which number them differently."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from ...engine.catalog import Catalog
from ...engine.conditions import Condition, all_of
from ...engine.kinds import COMPARISONS
from ...engine.rules import Rule
from .checked import CheckedPolicy, first_rows, tests_of
from .findings import Finding

_DRIVER = "device.driver"
_VENDOR, _OS = "device.vendor", "host.os"
_TELL_THE_VENDOR = re.compile(r"device\.(vendor|vendor_id|product_id|name|arch|capability|uuid)")
_HELP = "each vendor numbers its drivers differently, and differently on each OS"


def unscoped_drivers(policy: CheckedPolicy) -> Iterator[Finding]:
    catalog = policy.ruleset.catalog
    for rule in policy.own(policy.ruleset.rules):
        entries = rule.order.entries if rule.order else ()
        for condition in (rule.when, *(all_of([rule.when, entry]) for entry in entries)):
            if message := _complaint(condition, catalog):
                test = next(tests_of(_DRIVER, policy.node(rule)), policy.node(rule))
                yield Finding("unscoped-driver", test.diagnostic(message, _HELP, key=True), rule.id)
                break
        else:
            yield from _in_rows(policy, rule)


def _in_rows(policy: CheckedPolicy, rule: Rule) -> Iterator[Finding]:
    table = rule.table
    if table is None or not any(c.fact == _DRIVER and c.operator in COMPARISONS for c in table.columns):
        return
    # Rows that name the same EP and fill the same columns get the same answer.
    columns = (each.cells if each.fact == "ep.name" else map(bool, each.cells) for each in table.columns)
    for row in first_rows(zip(*columns, strict=True)):
        if message := _complaint(all_of([rule.when, table.condition(row)]), policy.ruleset.catalog):
            yield policy.at_row("unscoped-driver", rule, row, message, _HELP)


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
