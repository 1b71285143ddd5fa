"""Hosts that some policies cannot tell apart are equivalent, so one can be decided for all.

A rule sees a candidate, which is a target (an EP on a device) in a situation (a variant, a backend, a
verdict, a context). A fleet has many targets but few situations. So each rule is run, by the engine's own
closures, on a target in every situation; two targets that give the same answers are the same to it.

Equivalent hosts have equal results for every model. A result names a device by its position among the
host's, and a templated option by its template, so ids and paths need not agree.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from ..engine import templates
from ..engine.conditions import ALWAYS, Condition, compile_condition, reference
from ..engine.evaluator import Evaluator, Matcher, SortKey
from ..engine.facts import VERDICTS, Facts
from ..engine.inventory import Inventory, Target, targets_of
from ..engine.model import Model, choice_key, variant_facts_of
from ..engine.policy import Policy, evaluator_of, ruleset_of
from ..engine.rules import EDITION, Order, Rule, Ruleset, Setting
from ..engine.settings import session_kind
from ..engine.table import Column
from ..models.supply import with_variants
from .scenarios import PACKAGE, Scenario, first_file

_Reading = Callable[[Facts], Hashable]

_NEVER = 0  # This stands for the answers of a rule that is false in every situation.
_COMPARISONS = ("lt", "lte", "gt", "gte")
_MEMO_SIZE = 4096  # Where each host has its own value, remembering them all would grow with the fleet.


class Equivalence:
    """Hosts get equal keys only if they have equal results under each policy, in each scenario."""

    def __init__(
        self,
        policies: Sequence[Policy],
        models: Sequence[Model],
        scenarios: Sequence[Scenario],
        assumed: Collection[str] = (),
    ) -> None:
        """`assumed` names the facts in which a host may differ from one policy to the next."""
        if any(PACKAGE in each.given for each in scenarios):
            models = [*models, *(form for each in models for form in _as_supplied(each, policies))]
        value_matters = _ValueMatters(policies, models, assumed)
        self._views = [
            _PolicyView(each, _Situations(each, models, scenarios), value_matters) for each in policies
        ]
        self._assumed = sorted(assumed)
        variants = (variant for model in models for variant in variant_facts_of(model))
        self._compatibility_strings = {text for each in variants for text in each.compatibility_strings}
        self._choice_keys = set(map(choice_key, models))

    def key(self, *inventories: Inventory) -> Hashable:
        """Return a host's key, given the host as each policy is to see it."""
        ids, targets = device_ids(inventories[0]), list(map(targets_of, inventories))
        return (
            tuple([inventory.host.cache_root is None for inventory in inventories]),
            tuple([self._shape(each, ids) for each in zip(*targets, strict=True)]),
            *[view(each) for view, each in zip(self._views, targets, strict=True)],
        )

    def _shape(self, versions: Sequence[Target], ids: list[str]) -> Hashable:
        """Return what the engine reads of a target, whatever the rules are."""
        first, last = versions[0], versions[-1]
        entry = first.entry
        return (
            entry.ep,
            ids.index(entry.device),
            first.type_rank,
            (entry.plugin, last.entry.plugin, entry.hardware is None),
            frozenset(entry.options.items()),
            frozenset([pair for pair in entry.verdicts.items() if pair[0] in self._compatibility_strings]),
            frozenset([pair for pair in entry.choices.items() if pair[0] in self._choice_keys]),
            # `${cache_dir}` differs between two sides if one of its inputs does, whatever they are.
            tuple([first.stated.get(name) == last.stated.get(name) for name in self._assumed]),
        )


def _as_supplied(model: Model, policies: Sequence[Policy]) -> Iterator[Model]:
    """Yield a model's first file, alone and with the variants of each `models` rule that might match it."""
    if (opened := first_file(model)) is None:
        return
    yield opened
    for matcher in (matcher for policy in policies for matcher in evaluator_of(policy).models):
        if matcher.when.given(variant_facts_of(opened)[0].facts, of_variant) is not False:
            always = Ruleset(models=(replace(matcher.rule, when=ALWAYS, exempt=()),), edition=EDITION)
            yield with_variants(Policy(always), Inventory(), opened, caller={})


def device_ids(inventory: Inventory) -> list[str]:
    """Return the ids of the devices that have an EP, in the order that breaks ties."""
    return sorted({entry.device for entry in inventory.ep_devices})


def of_target(fact: str) -> bool:
    return fact.startswith(("host.", "device.", "ep.")) and fact != "ep.primary"


def of_variant(fact: str) -> bool:
    return fact.startswith("model.") and fact not in ("model.compatibility", "model.ep_choice")


class _Situations:
    """The situations cover every value of the facts that do not belong to a target."""

    def __init__(self, policy: Policy, models: Iterable[Model], scenarios: Iterable[Scenario]) -> None:
        eps = ruleset_of(policy).catalog.eps
        backends = {name for ep in eps if ep.backends for name in ep.backends.choices}
        self._axes: list[list[Facts]] = [
            [variant.facts for model in models for variant in variant_facts_of(model)],
            [scenario.facts(policy) for scenario in scenarios],
            [{}, *({"backend": name} for name in backends)],
            [{}, *({"model.compatibility": verdict} for verdict in VERDICTS)],
            [{}, {"model.ep_choice": True}, {"model.ep_choice": False}],
            [{"ep.primary": True}, {"ep.primary": False}],
            [{}, *({"caller.rank": rank} for rank in range(len(eps)))],
            [{}, {"caller.first_choice": True}, {"caller.first_choice": False}],
        ]

    def over(self, names: Iterable[str]) -> list[Facts]:
        """Return the situations that differ in these facts."""
        names = list(names)
        axes = ({tuple((n, each[n]) for n in names if n in each) for each in axis} for axis in self._axes)
        return [dict(sum(parts, ())) for parts in product(*axes)]


class _PolicyView:
    """A view is what one policy sees of a host: its rules' answers, its orders and its templates."""

    def __init__(self, policy: Policy, situations: _Situations, value_matters: _ValueMatters) -> None:
        ruleset = ruleset_of(policy)
        self._answers = _Answers(evaluator_of(policy), situations)
        orders = dict.fromkeys(rule.order for rule in ruleset.rules if rule.order)
        self._orders = [_sort_value(order) for order in orders if order.fact and of_target(order.fact)]
        self._templates = {
            (position, name, value_matters(setting))
            for position, rule in enumerate(ruleset.options)
            for setting in rule.all_settings()
            for name in filter(of_target, templates.names(setting.value))
        }
        self._numbers: dict[Hashable, int] = {}

    def __call__(self, targets: Sequence[Target]) -> Hashable:
        ranks = [_ranks([value(target.facts) for target in targets]) for value in self._orders]
        return tuple([self._number(target) for target in targets]), tuple(ranks)

    def _number(self, target: Target) -> int:
        answers = self._answers(target.facts)
        return self._numbers.setdefault(
            (answers, tuple(self._template_values(target, answers))), len(self._numbers)
        )

    def _template_values(self, target: Target, answers: tuple[int, ...]) -> Iterator[Hashable]:
        for position, name, value_matters in self._templates:
            if answers[position] != _NEVER:
                yield name in target.facts and (not value_matters or str(target.stated[name]))


class _Answers:
    """A target's answers are one number for each rule of a policy, with the `options` rules first."""

    def __init__(self, evaluator: Evaluator, situations: _Situations) -> None:
        self._context, self._situations = evaluator.context, situations
        self._readings: list[_Reading] = []  # Each test and table column of the rules is here once.
        self._positions: dict[Condition | str, int] = {}
        self._rules: list[tuple[_AnswerNumbers, list[int]]] = []
        self._memo: dict[Hashable, tuple[int, ...]] = {}
        for each in evaluator.options:
            self._add_rule(each.matcher, _matching_row(each.matcher))
        for matcher in evaluator.models:
            self._add_rule(matcher, _truth(matcher.match))
        for matcher in evaluator.denies:  # Unknown is not false here, since those hosts are named.
            self._add_rule(matcher, matcher.match)
        for matcher in evaluator.backends:
            self._add_rule(matcher, matcher.backends)
        for key in evaluator.keys:
            self._add_key(key)
        settings = (setting for each in evaluator.options for setting in each.matcher.rule.all_settings())
        for condition in dict.fromkeys(setting.condition for setting in settings):
            if condition is not None:
                self._add(_truth(compile_condition(condition, self._context).holds), [condition], ())

    def __call__(self, facts: Facts) -> tuple[int, ...]:
        read = tuple([reading(facts) for reading in self._readings])
        if (answers := self._memo.get(read)) is None:
            at = read.__getitem__
            answers = tuple([sweep(facts, tuple(map(at, positions))) for sweep, positions in self._rules])
            _remember(self._memo, read, answers)
        return answers

    def _add_key(self, key: SortKey) -> None:
        order = key.matcher.rule.order
        if order is not None and order.fact is not None:
            # The value itself matters only beside those of the host's other targets.
            self._add_rule(key.matcher, _truth(key.matcher.match))
        else:
            self._add_rule(key.matcher, key.value, order.entries if order else ())

    def _add_rule(self, matcher: Matcher, function: _Reading, more: Sequence[Condition] = ()) -> None:
        rule = matcher.rule
        self._add(function, [rule.when, *rule.exempt, *more], rule.table.columns if rule.table else ())

    def _add(self, function: _Reading, conditions: Sequence[Condition], columns: Sequence[Column]) -> None:
        tests = [test for condition in conditions for test in condition.tests()]
        cells = set(_column_facts(columns))
        sources: list[Condition | str] = [test for test in tests if any(map(of_target, test.facts()))]
        sources += [name for name in cells if of_target(name)]
        names = cells.union(*(test.facts() for test in tests))
        self._rules.append(
            (_AnswerNumbers(function, names, self._situations), list(map(self._position, sources)))
        )

    def _position(self, source: Condition | str) -> int:
        if source not in self._positions:
            self._positions[source] = len(self._readings)
            self._readings.append(self._reading(source))
        return self._positions[source]

    def _reading(self, source: Condition | str) -> _Reading:
        if isinstance(source, str):
            return lambda facts: facts.get(source)
        holds, names = compile_condition(source, self._context).holds, source.facts()
        if all(map(of_target, names)):
            return holds
        own, others = list(filter(of_target, names)), [name for name in names if not of_target(name)]
        if source.operator in _COMPARISONS and len(source.operands) == 1:
            # Such as a device's memory against each model's. It differs on every host; its rank does not.
            values = sorted(each[others[0]] for each in self._situations.over(others) if each)
            return lambda facts: _rank_among(values, facts.get(own[0]))
        return _AnswerNumbers(holds, names, self._situations)


class _AnswerNumbers:
    """One number stands for a function's answers for a target in every situation."""

    def __init__(self, function: _Reading, names: set[str], situations: _Situations) -> None:
        self._function = function
        self._own = list(filter(of_target, names))
        self._situations = situations.over(name for name in names if not of_target(name))
        self._numbers: dict[Hashable, int] = {(False,) * len(self._situations): _NEVER}
        self._memo: dict[Hashable, int] = {}

    def __call__(self, facts: Facts, key: Hashable = None) -> int:
        """Targets with one `key` must give the same answers; by default, it is the values read."""
        if key is None:
            key = tuple(map(facts.get, self._own))
        if (number := self._memo.get(key)) is None:
            own = {name: facts[name] for name in self._own if name in facts}
            answers = tuple([self._function({**own, **each}) for each in self._situations])
            number = self._numbers.setdefault(answers, len(self._numbers))
            _remember(self._memo, key, number)
        return number


class _ValueMatters:
    """The value of a fact in a template may matter, and not only whether it has one.

    It does not where every policy fills that key from the same template and the same fact, or not at all.
    """

    def __init__(self, policies: Sequence[Policy], models: Sequence[Model], assumed: Collection[str]) -> None:
        rulesets = list(map(ruleset_of, policies))
        self._values: dict[tuple[str, ...], set[str]] = {}
        for setting in (
            each for ruleset in rulesets for rule in ruleset.options for each in rule.all_settings()
        ):
            if setting.value is not None:
                self._values.setdefault(setting.key, set()).add(repr(setting.value))
        variants = [variant for model in models for variant in model.variants]
        self._variants_own = {key for v in variants for key in (*v.provider_options, *v.config, *v.session)}
        # Each assumed fact may bring others with it, as `host.cpus` does `host.cpus_per_worker`.
        self._assumed = tuple(assumed)
        self._catalogs_differ = rulesets[0].catalog != rulesets[-1].catalog
        # The planner reads these options, or writes them itself.
        forms = [ep.form(plugin) for each in rulesets for ep in each.catalog.eps for plugin in (False, True)]
        self._planners_own = {form.threads.partition(".")[0] for form in forms if form.threads} | {
            key
            for form in forms
            for name, each in form.options.items()
            if each.config
            for key in (name, each.config)
        }

    def __call__(self, setting: Setting) -> bool:
        key = setting.key
        kind = session_kind(key) if key[0] == "session" else None
        overlapping = [other for other in self._values if other[: len(key)] == key[: len(other)]]
        return (
            (kind is not None and kind.parse is not str)  # A value of the wrong type is left out.
            or len(overlapping) + len(self._values[key]) > 2
            or any(name.startswith(self._assumed) for name in templates.names(setting.value))
            or not self._variants_own.isdisjoint(key)
            or not self._planners_own.isdisjoint(key)
            or (self._catalogs_differ and key[0] == "provider_options")
        )


def _truth(predicate: _Reading) -> _Reading:
    """A rule that is skipped for an unknown fact decides like one that is false."""
    return lambda facts: predicate(facts) is True


def _matching_row(matcher: Matcher) -> _Reading:
    """Give the row in a tuple, since row 0 would equal False."""
    return lambda facts: (found[1],) if (found := matcher.row(facts))[0] else False


def _sort_value(order: Order) -> Callable[[Facts], Any]:
    """Return what the engine sorts by, whether or not the order's rule applies."""
    return Evaluator(Ruleset(devices=(Rule("", "", 0, "order", order=order),))).keys[0].value


def _ranks(values: Sequence[Any]) -> tuple[int | None, ...]:
    ordered = sorted({value for value in values if value is not None})
    return tuple([None if value is None else ordered.index(value) for value in values])


def _rank_among(values: Sequence[Any], value: Any) -> tuple[int, int] | None:
    return None if value is None else (bisect_left(values, value), bisect_right(values, value))


def _column_facts(columns: Iterable[Column]) -> Iterator[str]:
    for column in columns:
        yield column.fact
        yield from filter(None, (reference(cell) for cell in column.cells if cell is not None))


def _remember(memo: dict[Hashable, Any], key: Hashable, value: Any) -> None:
    if len(memo) >= _MEMO_SIZE:
        memo.clear()
    memo[key] = value
