"""Programs ask for a model in several ways. An audit log records some, and others are worth trying."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod
from operator import attrgetter
from pathlib import Path

from ..engine.conditions import reference
from ..engine.errors import InputError
from ..engine.facts import CONTEXT, ContextKey, Facts, context_facts
from ..engine.inventory import Inventory, targets_of
from ..engine.kinds import Written, fold
from ..engine.model import Model
from ..engine.plain import to_plain
from ..engine.plan import DEFAULT_VARIANT
from ..engine.policy import Decision, Policy, context_of, evaluator_of, ruleset_of
from ..engine.request import Request, read_context
from ..engine.rules import Rule
from ..models.file_names import identify
from ..models.supply import decide_as_run

PACKAGE, PROVIDERS = "caller.package", "caller.providers"
MOST_COMBINATIONS = 64

_SCRIPT = "__main__"  # This is the package of a program's own code.


@dataclass(frozen=True)
class Scenario:
    """A scenario gives values to `context.*` and `caller.package`. An empty one passes neither."""

    given: Mapping[str, str] = field(default_factory=dict)

    def decide(self, policy: Policy, inventory: Inventory, model: Model) -> Decision:
        """A governed program opens the model's first file, and `models` rules give it any others."""
        context = self._context(policy)
        if PACKAGE not in self.given:
            return policy.decide(inventory, model, context=context)
        # Unless the scenario names one, the program asks for every EP that is there, as many do.
        every = dict.fromkeys(
            each.ep for each in sorted(targets_of(inventory), key=attrgetter("type_rank", "ep"))
        )
        providers = [self.given[PROVIDERS]] if PROVIDERS in self.given else list(every)
        caller = {"package": self.given[PACKAGE], "providers": providers}
        if opened := first_file(model):
            return decide_as_run(policy, inventory, opened, context=context, caller=caller)
        return policy.decide(inventory, model, context=context, caller=caller)

    def facts(self, policy: Policy) -> Facts:
        """Return the facts that `decide` would add to those of the target and the model."""
        context = read_context({**context_of(policy), **self._context(policy)}, ruleset_of(policy).context)
        caller = {PACKAGE: Written(self.given[PACKAGE])} if PACKAGE in self.given else {}
        return evaluator_of(policy).defaults | context_facts(context) | caller

    def includes(self, other: Scenario) -> bool:
        return other.given.items() <= self.given.items()

    def _context(self, policy: Policy) -> dict[str, str]:
        pairs = {
            name.removeprefix(CONTEXT): value
            for name, value in self.given.items()
            if name.startswith(CONTEXT)
        }
        return _known_context(policy, pairs)


PLAIN = Scenario()


@dataclass(frozen=True, eq=False)
class Workload:
    """A workload is a model to decide. One from an audit log has a request, and the hosts that made it.

    Each of those goes by its folded name. It reads the inventory that the request was made on, unless
    the user gave the inventories.
    """

    model: Model
    request: Request | None = None
    hosts: Mapping[str, Callable[[], Inventory] | None] = field(default_factory=dict)

    def decide(self, policy: Policy, inventory: Inventory, scenario: Scenario = PLAIN) -> Decision:
        if self.request is None:
            return scenario.decide(policy, inventory, self.model)
        context = _known_context(policy, self.request.context)
        return decide_as_run(policy, inventory, self.model, **to_plain(self.request) | {"context": context})


def first_file(model: Model) -> Model | None:
    """Return a model as `run` would see it when a program opens it, unless it is made of several files."""
    variant, name = model.variants[0], model.name
    if len(variant.files) > 1:
        return None
    if (path := Path(variant.files[0].path)).stem == name:  # No manifest or folder has named it.
        name, own = identify(path)
        variant = replace(variant, name=own) if variant.name == DEFAULT_VARIANT else variant
    return replace(model, name=name, variants=(variant,))


def _known_context(policy: Policy, context: Mapping[str, object]) -> dict[str, str]:
    """Leave out the keys and values that a policy does not know, so that it can still be asked."""
    declared, texts = ruleset_of(policy).context, {key: str(value) for key, value in context.items()}
    return {key: text for key, text in texts.items() if key in declared and accepts(declared[key], text)}


def accepts(key: ContextKey, value: str) -> bool:
    try:
        read_context({"key": value}, {"key": key})
    except InputError:
        return False
    return True


def scenarios(policies: Sequence[Policy], fixed: Collection[str]) -> tuple[list[Scenario], bool]:
    """Return the combinations of the values worth trying, plainest first, and whether those are all.

    `fixed` holds the context keys that the user set. Past a limit, each value is tried alone.
    """
    rules = [rule for policy in policies for rule in ruleset_of(policy).rules]
    read = {name for rule in rules for name in rule.facts()}
    keys = sorted({key for policy in policies for key in ruleset_of(policy).context} - set(fixed))
    axes = {CONTEXT + key: _other_values(key, policies) for key in keys if CONTEXT + key in read}
    axes[PACKAGE] = sorted({package for rule in rules for package in _packages(rule)})
    # `models` rules act only for a governed program.
    if any(ruleset_of(policy).models for policy in policies) and _SCRIPT not in axes[PACKAGE]:
        axes[PACKAGE].insert(0, _SCRIPT)
    choices = [[{}, *({name: value} for value in values)] for name, values in axes.items() if values]
    if axes[PACKAGE]:
        choices[-1] += [{PACKAGE: package, PROVIDERS: "cpu"} for package in axes[PACKAGE]]
    if every := len(choices) == 1 or prod(map(len, choices)) <= MOST_COMBINATIONS:
        combined = (
            {name: value for part in parts for name, value in part.items()} for parts in product(*choices)
        )
        tried = sorted(combined, key=len)
    else:
        tried = [{}, *(given for axis in choices for given in axis[1:])]
    return list(map(Scenario, tried)), every


def _other_values(name: str, policies: Sequence[Policy]) -> list[str]:
    """Return the declared values that the last policy takes, but not one that is every policy's default."""
    keys = [key for policy in policies if (key := ruleset_of(policy).context.get(name))]
    declared = {
        fold(v): v for key in keys for v in (("true", "false") if key.type == "boolean" else key.values)
    }
    defaults = {key.default and fold(key.kind.show(key.read(key.default))) for key in keys}
    return [value for same, value in declared.items() if {same} != defaults and accepts(keys[-1], value)]


def _packages(rule: Rule) -> Iterator[str]:
    for test in rule.tests():
        if test.fact == PACKAGE and test.operator in ("is", "not", "prefix"):
            yield from (operand for operand in test.operands if reference(operand) is None)
