"""No false alarms: what `check` calls dead, the real engine never uses."""

import random
import re
from collections import Counter
from dataclasses import replace
from datetime import date
from itertools import product, starmap
from pathlib import Path

import pytest

from ortpolicy.authoring.lint.checker import check
from ortpolicy.engine.inventory import Device, EpDevice, Host, Inventory
from ortpolicy.engine.model import Model, ModelFile, Variant
from ortpolicy.engine.policy import Policy, evaluation_of
from ortpolicy.language.loader import parse_policy
from support import write

SEEDS = 60
ORDERED = ["is", "lt", "lte", "gt", "gte"]
FACTS = {  # operators, and operands
    "device.arch": (["is", "prefix", "prefix", "glob", "not"], ["g", "g1", "g11", "g2"]),
    "host.ort_version": ([*ORDERED, "prefix"], ["1", "1.2", "1.2.0.1", "1.20"]),
    "host.cpus": (ORDERED, ["1", "2", "4", "${model.opset}"]),
    "host.cpu_flags": (["is", "not", "has_all", "prefix"], ["a", "ab", "c"]),
    "model.arch": (["is", "not", "prefix"], ["l", "ll", "q"]),
    "device.type": (["is", "not"], ["gpu", "npu"]),
}


def random_test(rng, fact):
    operators, operands = FACTS[fact]
    if rng.random() < 0.1:
        return {"known": rng.random() < 0.5}
    operator = rng.choice(operators)
    value = (
        rng.sample(operands, 2)
        if operator not in ORDERED[1:] and rng.random() < 0.3
        else rng.choice(operands)
    )
    return value if operator == "is" else {operator: value}


def condition(rng, facts, depth=0):
    when = {fact: random_test(rng, fact) for fact in rng.sample(facts, rng.choice([1, 1, 2]))}
    if depth < 2 and rng.random() < 0.3:
        parts = [condition(rng, facts, depth + 1) for _ in range(2)]
        return rng.choice([{"any": parts}, {"all": parts}, {"not": parts[0], **when}])
    return when


def table(rng, name, facts, effects):
    columns = [(fact, rng.choice(FACTS[fact][0])) for fact in facts]
    lines = [[fact if op == "is" else f"{fact}:{op}" for fact, op in columns] + list(effects)]
    for _ in range(4):
        chosen = rng.choice(list(effects))
        cells = [rng.choice(["*", *FACTS[fact][1]]) for fact, _ in columns]
        lines.append(cells + [rng.choice(effects[each]) if each == chosen else "" for each in effects])
    return str(write(f"{name}.csv", "\n".join(map(",".join, lines))))


def random_policy(rng, facts):
    backends, ranks = {"backend": ["hip", "migraphx", "x"]}, {"deny": ["r"], "prefer": ["r"], "avoid": ["r"]}
    other = {"backends": {"option": "b", "default": "y", "choices": {"x": {}, "y": {}, "hip": {}}}}
    policy = {"version": 1, "catalog": {"XExecutionProvider": other}, "disable": []}
    for section, effects in (("backends", backends), ("devices", ranks), ("options", {"hints": None})):
        for number in range(4):
            rule = {"id": f"{section}{number}", "when": condition(rng, facts)}
            if rng.random() < 0.3:
                rule["if_unknown"] = "match"
            if rng.random() < 0.15:
                policy["disable"].append({"id": rule["id"], "when": condition(rng, facts)})
            if section == "options" and rng.random() < 0.4:
                columns = {"hints.key": [f"{rule['id']}a", f"{rule['id']}b"], "hints.other": [rule["id"]]}
                rule["table"] = table(rng, rule["id"], facts, dict([*columns.items()][: rng.choice([1, 2])]))
            elif section == "options":
                rule["hints"] = {"key": rule["id"]}
            elif rng.random() < 0.3:
                rule["table"] = table(rng, rule["id"], facts, effects)
            else:
                effect = rng.choice(list(effects))
                rule[effect] = rng.choice(effects[effect])
            policy.setdefault(section, []).append(rule)
    return policy


def worlds(facts):
    """Every mix of values for these facts, with values between the operands, and with none."""

    def values(fact, *choices):
        return [None, *choices] if fact in facts else [None]

    arches = values("device.arch", "g", "g1", "g11", "g110", "g12", "g2", "g3", "h")
    kinds = product(["gpu", "npu", "cpu"] if "device.type" in facts else ["gpu"], arches)
    devices = tuple(Device(f"d{number}", type, arch=arch) for number, (type, arch) in enumerate(kinds))
    entries = tuple(EpDevice(f"{ep}ExecutionProvider", d.id) for ep in ("AMDGPU", "X") for d in devices)
    for version, cpus, opset, flags, arch in product(
        values(
            "host.ort_version", "0.9", "1", "1.1", "1.2", "1.2.0.0.5", "1.2.0.1", "1.3", "1.20", "1.20.1", "2"
        ),
        values("host.cpus", 0, 1, 2, 3, 4, 5),
        values("host.cpus", 2),
        values("host.cpu_flags", (), ("a",), ("ab",), ("abc",), ("c",), ("a", "c"), ("a", "ab", "c")),
        values("model.arch", "l", "ll", "lll", "q", "z"),
    ):
        host = Host(cpus=cpus, ort_version=version, cpu_flags=flags)
        yield (
            Inventory(host, devices, entries),
            Model("m", (Variant("v", (ModelFile("m"),), opset=opset),), arch),
        )


def outcomes(ruleset, world):
    """The ranking, the rule that denied each of the rest, and what the options rules gave each plan."""
    decisions = starmap(Policy(ruleset).decide, world)
    return [
        (
            [(plan.ep, plan.device, plan.backend, plan.hints) for plan in (d.plan, *d.fallbacks) if plan],
            [each.denied_by and each.denied_by.rule.id for each in evaluation_of(d).candidates],
        )
        for d in decisions
    ]


def without(ruleset, dead):
    """Less the rules and rows that these findings are about."""
    places = {(each.diagnostic.file, each.diagnostic.line) for each in dead}
    keys = {
        (each.rule, key[1])
        for each in dead
        if (key := re.match(r"`hints\.(\w+)` of", each.diagnostic.message))
    }
    ids = {each.rule for each in dead if each.diagnostic.message.startswith("rule ")}

    def trimmed(table):
        kept = [row for row, line in enumerate(table.lines) if (table.file, line) not in places]
        columns = tuple(replace(c, cells=tuple(c.cells[row] for row in kept)) for c in table.columns)
        rest = {
            name: tuple(getattr(table, name)[row] for row in kept) for name in ("effects", "values", "lines")
        }
        return replace(table, columns=columns, **rest)

    def thinned(rule):
        def kept(settings):
            return tuple(each for each in settings if (rule.id, each.key[1]) not in keys)

        lines = zip(rule.table.lines if rule.row_settings else (), rule.row_settings, strict=True)
        rows = tuple(kept(own) for line, own in lines if (rule.table.file, line) not in places)
        return replace(
            rule, table=rule.table and trimmed(rule.table), settings=kept(rule.settings), row_settings=rows
        )

    def left(rules):
        return tuple(thinned(rule) for rule in rules if rule.id not in ids)

    return replace(
        ruleset, **{name: left(getattr(ruleset, name)) for name in ("backends", "devices", "options")}
    )


@pytest.mark.slow
def test_removing_what_check_calls_dead_changes_no_decision():
    seen = Counter()
    for seed in range(SEEDS):
        rng = random.Random(seed)
        facts = rng.sample(sorted(FACTS), 2)
        sources = [str(write("site.yaml", random_policy(rng, facts)))]
        found = check(sources, date.min)
        assert not [each for each in found if each.level == "error"], seed
        dead = [each for each in found if each.rule and each.code != "odd-value"]  # That one only suspects.
        seen.update((each.code, Path(each.diagnostic.file).suffix) for each in dead)
        ruleset, world = parse_policy(sources).ruleset, list(worlds(facts))
        assert outcomes(without(ruleset, dead), world) == outcomes(ruleset, world), seed
    assert all(seen[kind] >= 10 for kind in product(["shadowed", "never-matches"], [".yaml", ".csv"])), seen
