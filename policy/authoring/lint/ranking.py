"""Find ranking rules that cannot change a ranking, or that sort otherwise than they seem to.

A narrow `prefer` behind a wide one is not among them: it still orders what the wide one left tied.
"""

from __future__ import annotations

from collections.abc import Iterator

from ...engine.conditions import fact_of
from ...engine.kinds import TEXT
from ...engine.rules import Order, Rule
from ...language.places import Route
from ...language.when import WHOLE_DECISION
from .checked import CheckedPolicy
from .findings import Finding
from .prover import holds
from .shadows import PriorRule, PriorRules

_IDENTIFIERS = ("device.id", "device.pci", "device.uuid")  # The alphabet is the only order that these have.


def ranks(rule: Rule) -> bool:
    return bool(rule.effects - {"deny"})


def idle_sort_keys(policy: CheckedPolicy) -> Iterator[Finding]:
    keys = list(filter(ranks, policy.ruleset.devices + policy.ruleset.variants))
    if not keys and not _is_layer(policy):
        help = "ties go to a GPU, then an NPU, then the CPU; `include: [builtin:default]`, or add an `order`"
        version = policy.parsed.files[0].root.at("version")
        yield Finding("ranks-nothing", version.diagnostic("the policy ranks nothing", help, key=True))
    firsts: dict[object, Rule] = {}
    for rule in (rule for rule in keys if rule.table is None):
        sorted_by = rule.order and (rule.order.fact or rule.order.entries, rule.order.as_version)
        first = firsts.setdefault((rule.when, rule.if_unknown, rule.exempt, sorted_by), rule)
        if policy.owns(rule.file):
            yield from _idle_key(policy, rule, first)


def _is_layer(policy: CheckedPolicy) -> bool:
    """Return whether it may be meant to go on top of others: it is one source, and says something."""
    own = (file.root for file in policy.parsed.files if policy.owns(file.root.document.name))
    declares = any(root.get(key) for root in own for key in ("catalog", "context", "disable"))
    return len(policy.sources) == 1 and (declares or bool(policy.ruleset.rules))


def _idle_key(policy: CheckedPolicy, rule: Rule, first: Rule) -> Iterator[Finding]:
    read = {name for condition in (rule.when, *rule.exempt) for name in condition.facts()}
    if first is not rule:
        message = f"rule `{rule.id}` is shadowed by `{first.id}` ({first.file}:{first.line})"
        help = "both tell the same candidates apart, and the earlier one decides; keep one"
        yield policy.at_rule("shadowed", rule, message, help)
    elif rule.order is not None:
        yield from _idle_entries(policy, rule, rule.order)
    elif all(map(WHOLE_DECISION.allows, read)):
        message = f"rule `{rule.id}` matches all candidates or none, so it ranks nothing"
        help = f"say which to {rule.effect}: test a fact of the device, the EP or the variant"
        yield policy.at_rule("ranks-nothing", rule, message, help)


def _idle_entries(policy: CheckedPolicy, rule: Rule, order: Order) -> Iterator[Finding]:
    """Check each entry as if it were a rule, since a candidate sorts by the first that is true."""
    numbered = enumerate(order.entries, 1)
    entries = [Rule(f"entry {number}", rule.file, rule.line, "order", entry) for number, entry in numbered]
    priors = PriorRules(policy.prover, [PriorRule(entry) for entry in entries])
    for position, entry in enumerate(entries):
        name, at = f"{entry.id} of `{rule.id}`", (*_order_route(policy, rule), position)
        if not policy.prover.possible(holds(entry.when)):
            help = "no candidate passes all its tests"
            yield policy.at_rule("never-matches", rule, f"{name} can never match", help, at)
        elif shadows := priors.shadowing(holds(entry.when), entry.when, position):
            message = f"{name} is shadowed by {' and '.join(shadow.prior.rule.id for shadow in shadows)}"
            help = "put the narrower one first, or remove this one"
            yield policy.at_rule("shadowed", rule, message, help, at)


def text_orders(policy: CheckedPolicy) -> Iterator[Finding]:
    ruleset = policy.ruleset
    for rule in policy.own(ruleset.devices + ruleset.variants):
        order = rule.order
        if order is None or order.fact is None or order.as_version or order.fact in _IDENTIFIERS:
            continue
        if fact_of(order.fact, ruleset.context).kind is TEXT:
            typed, meant = ("highest", "newest") if order.highest else ("lowest", "oldest")
            message = f"`{order.fact}` is text, so `{typed}` goes by the alphabet, where `9` is above `10`"
            help = f"to sort numbers or versions, write `{meant}`; else list the values in the order you want"
            yield policy.at_rule("text-order", rule, message, help, _order_route(policy, rule))


def _order_route(policy: CheckedPolicy, rule: Rule) -> Route:
    """Return the route from a rule to its list or direction, which may stand under a fact."""
    order = policy.node(rule).at("order").value
    return ("order", *order) if isinstance(order, dict) else ("order",)
