"""Deciding like hosts once gives the answers of deciding every pair."""

import copy
import random
import re

import pytest

from ortpolicy.engine.model import choice_key
from ortpolicy.engine.policy import ruleset_of
from ortpolicy.fleet.cohorts import assignment
from ortpolicy.fleet.diff.changes import summarise
from ortpolicy.fleet.diff.comparison import FleetComparison
from ortpolicy.fleet.diff.sides import Assumptions, Sides
from ortpolicy.fleet.report import FleetUnderPolicy
from ortpolicy.fleet.scenarios import Workload
from support import CPU, gpu, machine, model, npu, variant, write

TESTS = [
    {"host.bucket": {"lt": 50}},
    {"host.name": {"glob": "*1"}},
    {"host.labels.ring": {"not": "canary"}},
    {"host.labels.ring": "${context.ring}"},
    {"host.cpus": {"gt": 4}},
    {"host.eps": "dml"},
    {"device.type": ["gpu", "npu"]},
    {"device.id": {"prefix": "gpu:1"}},
    {"device.driver": {"lt": "2.0"}},
    {"device.memory": {"lt": "${model.memory}"}},
    {"model.size": {"lt": "${device.memory}"}},
    {"ep.name": ["cuda", "amdgpu"]},
    {"ep.primary": False},
    {"model.name": "a"},
    {"model.precision": "int8"},
    {"model.compatibility": "optimal"},
    {"context.ring": "stable"},
    {"caller.package": "ocr"},
    {"device.ordinal": 1},
    {"device.free_memory": {"lt": "${model.room}"}},
    {"model.ep_choice": True},
]
ORDERS = [
    {"device.memory": "highest"},
    {"device.driver": "lowest"},
    {"device.id": "highest"},
    {"device.name": "newest"},
    {"device.name": "lowest"},
    {"device.ordinal": "highest"},
    {"model.size": "lowest"},
    {"device.type": ["npu", "cpu"]},
    [{"device.driver": {"gte": "2.0"}}, {"backend": "hip"}],
]
OPTIONS = [
    {"session": {"intra_op_num_threads": 8}},
    {"session": {"intra_op_num_threads": "${host.cpus}"}},
    {"session": {"inter_op_num_threads": "${host.labels.ring}"}},
    {"session": {"logid": "${host.name}"}},
    {"config": {"ring": "${host.labels.ring}"}},
    {"env": {"RING": "${host.labels.ring}"}},
    {"env": {"RING": "canary"}},
    {"env": None},
    {"hints": {"driver": ["${device.driver}"]}},
    {"provider_options": {"cache": "${cache_dir}/${model.name}"}},
    {"provider_options": {"steer": "1", "load_config": {"GPU": {"A": True}}}},
    {"with_providers": ["dml", "cpu"]},
    {"with_devices": {"device.memory": {"gt": "1GiB"}}},
    {"compile": True},
    {"guard": {"compare": 2}},
    {"run_options": {"ring": "${host.labels.ring}"}},
    {"provider_options": {"load_config": {"CPU": {"INFERENCE_NUM_THREADS": "${host.cpus}"}}}},
    {"table": "options.csv"},
]
TABLES = {
    "options": "device.driver:lt,host.cpus,session.intra_op_num_threads,env.RING\n"
    "2.0,*,2,\n*,8,3,${host.labels.ring}\n*,16,3,canary\n",
    "devices": "device.arch:prefix,model.name,device.memory:lt,deny,prefer,avoid\n"
    "gfx11,a,*,bad,,\ngfx12,*,*,,good,\n*,b,${model.memory},,,tight\n",
    "backends": "device.arch,host.labels.ring,model.name,backend\n"
    "gfx1150,canary,*,hip\ngfx1201,*,b,directx\n",
}
ASSUMED = [
    ({}, []),
    ({}, []),
    ({"device.driver": "2.0"}, ["device.type=gpu"]),
    ({"host.ort_version": "1.32"}, ["host.bucket<70"]),
    ({"host.cpus": "8", "host.labels.ring": "canary"}, []),
    ({"ep.plugin": "false"}, []),
]


def some_when(rng):
    one, other = rng.sample(TESTS, 2)
    return rng.choice([{}, one, one, {"all": [one, other]}, {"any": [one, other]}, {"not": one}])


def some_rule(rng, section, name):
    rule = {"id": name, "when": some_when(rng), **rng.choice([{}, {}, {"if_unknown": "match"}])}
    if section == "options":
        return rule | rng.choice(OPTIONS)
    if section == "backends":
        backends = rng.sample(["hip", "migraphx", "directx"], rng.choice([1, 2]))
        return rule | rng.choice([{"backend": backends}, {"table": "backends.csv"}])
    if rng.random() < 0.3:
        return {"id": name, "when": rng.choice([{}, *TESTS[:3]]), "order": rng.choice(ORDERS)}
    return rule | rng.choice([{"deny": "r"}, {"prefer": "r"}, {"avoid": "r"}, {"table": "devices.csv"}])


def some_policies(rng):
    old = {"version": 1, "context": {"ring": {"default": "canary", "values": ["canary", "stable"]}}}
    old["include"] = rng.choice([[], ["builtin:default"]])
    for section, most in (("backends", 1), ("devices", 2), ("variants", 1), ("options", 3)):
        old[section] = [some_rule(rng, section, f"{section}-{n}") for n in range(rng.randint(0, most))]
    new = copy.deepcopy(old)
    for number in range(rng.randint(1, 3)):
        rules = new[section := rng.choice(["backends", "devices", "variants", "options", "options"])]
        if rules and rng.random() < 0.4:
            rules.pop(rng.randrange(len(rules)))
        else:
            rules.insert(rng.randint(0, len(rules)), some_rule(rng, section, f"added-{number}"))
    if rng.random() < 0.1:
        new["devices"].reverse()
    if rng.random() < 0.2:
        new["context"] = {"ring": {"default": "stable"}}
    if new["devices"] and "order" not in new["devices"][0] and rng.random() < 0.3:
        new["disable"] = [{"id": new["devices"][0]["id"], "when": rng.choice(TESTS)}]
    return old, new


HOST_VALUES = {
    "name": ["h1", "h2", "h3", "h4", None],
    "cpus": [4, 8, 16],
    "labels": [{}, {"ring": "canary"}, {"ring": " canary"}, {"ring": "Canary"}, {"ring": "2"}],
    "ort_version": ["1.27", "1.32"],
    "cache_root": ["/a", "/b", None],
}
DEVICE_VALUES = {
    "memory": [2**33, 2**31, 2**29, None],
    "free_memory": [None, 2**33, 2**30],
    "driver": ["1.5", "2.0", "2.1", None],
    "name": ["9", "10", "8"],
}
ENTRY_VALUES = {
    "verdicts": [{}, {"c": "optimal"}, {"c": "unsupported"}],
    "plugin": [True, False],
    "options": [{}, {"steer": "0"}, {"steer": "1"}],
    "choices": [None, 0, 1],
}
AXES = {
    **{("host", key): values for key, values in HOST_VALUES.items()},
    **{(n, key): values for n in range(3) for key, values in (DEVICE_VALUES | ENTRY_VALUES).items()},
    "arch": ["gfx1150", "gfx1201", None],
    "numbers": [(1, 2), (2, 1), (3, 10)],
    "dml": [0, 1],
}


def host_of(chosen, key):
    facts = [{name: chosen[n, name] for name in DEVICE_VALUES} for n in range(3)]
    eps = [
        [{"ep": ep, **{name: chosen[n, name] for name in ENTRY_VALUES}}]
        for n, ep in enumerate(["AMDGPU", "OpenVINO", "OpenVINO"])
    ]
    for (entry,) in eps:
        entry["choices"] = {} if entry["choices"] is None else {key: entry["choices"]}
    eps[chosen["dml"]].append("Dml")
    gpus = [gpu(chosen["numbers"][n], eps[n], arch=chosen["arch"], **facts[n]) for n in range(2)]
    return machine(
        CPU, *gpus, npu(0, eps[2], **facts[2]), **{name: chosen["host", name] for name in HOST_VALUES}
    )


def near_twins(first):
    """A host, and each that differs from it in one thing: where a grouping that overlooks it goes wrong."""
    others = ({axis: value} for axis, values in AXES.items() for value in values if value != first[axis])
    key = choice_key(some_models()["a"])
    return [host_of(first | other, key) for other in ({}, *others)]


def some_models():
    compiled = variant(
        "ctx", size="300MiB", files=[{"path": "c", "sha256": "c" * 64, "compatibility_info": "c"}]
    )
    return {
        "a": model(
            variant("fp16", size="4GiB", config={"ring": "canary"}),
            variant("int8", precision="int8", size="1GiB"),
            name="a",
        ),
        "b": model(compiled, variant("plain", size="1GiB"), name="b"),
    }


def fleet_of(inventories, models, facts=None, where=()):
    sides = Sides("old.yaml", "new.yaml", {})
    workloads = {name: Workload(each) for name, each in models.items()}
    fleet = FleetComparison(
        sides, workloads, Assumptions(facts or {}, where, ruleset_of(sides.new.policy).catalog)
    )
    for number, inventory in enumerate(inventories):
        fleet.add(inventory, str(number))
    return fleet


def checked(inventories, models, policies, assumed):
    """The fleet, once each host's results have proved to be those of deciding it alone."""
    for name, rules in zip(("old.yaml", "new.yaml"), policies, strict=True):
        write(name, rules)
    fleet = fleet_of([], models, *assumed)
    sides, workloads = fleet.sides, fleet.workloads
    reported = FleetUnderPolicy("new.yaml", sides.new.policy, {}, workloads)
    for inventory in inventories:
        after = fleet.assumptions.apply(inventory)
        unjudged = set()
        alone = {name: fleet.transitions(inventory, after, one, unjudged) for name, one in workloads.items()}
        (cohort,) = fleet.add(inventory, "file")
        assert (cohort.results, cohort.unjudged) == (alone, unjudged)
        decisions = [one.decide(reported.policy, inventory) for one in workloads.values()]
        warnings = " ".join(warning for each in decisions for warning in each.warnings)
        (cohort,) = reported.add(inventory, "file")
        assert list(cohort.results.values()) == list(map(assignment, decisions))
        assert cohort.unjudged == set(re.findall(r"deny rule `(?!builtin)(.+?)`", warnings))
    for cohort in fleet.cohorts[:2]:
        inventory = cohort.example
        for one, result in zip(workloads.values(), cohort.results.values(), strict=True):
            pairs = (
                sides.decide(one, s, inventory, fleet.assumptions.apply(inventory)) for s in sides.scenarios
            )
            differs = any((old.plan and old.plan.id) != (new.plan and new.plan.id) for old, new in pairs)
            assert differs == any(transition.impact for _, transition in result)
    return fleet


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_grouping_never_changes_an_answer(seed):
    rng = random.Random(seed)
    inventories = near_twins({axis: rng.choice(values) for axis, values in AXES.items()})
    models = some_models()
    for section, table in TABLES.items():
        write(f"{section}.csv", table)
    fleets = [checked(inventories, models, some_policies(rng), rng.choice(ASSUMED)) for _ in range(5)]
    assert any(summarise(fleet).changed for fleet in fleets)
    assert all(len(fleet._classes) < len(inventories) for fleet in fleets)


def setting(**options):
    return {"options": [{"id": "o", **options}]}


RING = setting(env={"RING": "${host.labels.ring}"})
OPENVINO = {"devices": [{"id": "d", "when": {"ep.name": "openvino"}, "prefer": "r"}]}
SMALL, LARGE = ({"id": way, "order": {"device.memory": way}} for way in ("lowest", "highest"))
SMALL_BEHIND = {"ep.primary": False, "device.memory": {"lt": "1GiB"}}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "facts"),
    [
        (setting(env={"RING": "canary"}), RING, {}),
        (RING, RING, {"host.labels.ring": "canary"}),
        (OPENVINO, OPENVINO | {"disable": [{"id": "d", "when": {"host.cpus": 8}}]}, {}),
        ({}, setting(config={"ring": "${host.labels.ring}"}), {}),
        ({}, setting(session={"inter_op_num_threads": "${host.labels.ring}"}), {}),
        ({}, setting(provider_options={"steer": "1"}), {}),
        ({}, setting(with_providers=["dml"]), {}),
        ({}, {"devices": [{"id": "d", "order": {"device.name": "newest"}}]}, {}),
        ({}, {"variants": [{"id": "v", "when": {"model.ep_choice": True}, "prefer": "r"}]}, {}),
        ({}, {"devices": [{"id": "d", "when": {"caller.package": "a", "host.cpus": 8}, "deny": "r"}]}, {}),
        (OPENVINO, OPENVINO | setting(session={"intra_op_num_threads": "${host.cpus}"}), {}),
        ({}, setting(table="options.csv"), {}),
        ({"devices": [SMALL, LARGE]}, {"devices": [LARGE, SMALL]}, {}),
        (
            {},
            {"devices": [{"id": "d", "when": {"device.memory": {"lte": "${model.size}"}}, "deny": "r"}]},
            {},
        ),
        (
            {},
            setting(with_providers=["dml"]) | {"devices": [{"id": "d", "when": SMALL_BEHIND, "deny": "r"}]},
            {},
        ),
        (OPENVINO, OPENVINO | setting(with_devices={"device.memory": {"gt": "1GiB"}}), {}),
    ],
)
def test_grouping_sees_what_random_policies_seldom_show(old, new, facts):
    inventories = near_twins({axis: values[0] for axis, values in AXES.items()})
    write("options.csv", "host.cpus,session.intra_op_num_threads\n4,1\n8,2\n16,2\n")
    fleet = checked(
        inventories, some_models(), [{"version": 1, **rules} for rules in (old, new)], (facts, [])
    )
    assert len({tuple(cohort.results.values()) for cohort in fleet.cohorts}) > 1


def test_names_addresses_and_paths_make_no_classes():
    common = (
        "version: 1\ninclude: [builtin:default]\noptions: [{id: log, session: {logid: '${host.name}'}}]\n"
    )
    write("old.yaml", common)
    rules = """devices:
      - {id: canary, when: {host.bucket: {lt: 30}, ep.name: amdgpu}, deny: trial}
      - {id: named, when: {host.name: [h1, h2], ep.name: amdgpu, model.name: other}, deny: broken}
    """
    write("new.yaml", common + rules)
    inventories = [
        machine(
            CPU,
            gpu(number, ["AMDGPU"], uuid=str(number), memory=2**33 + number, driver=f"1.{number}"),
            name=f"h{number}",
            cache_root=f"/home/{number}",
        )
        for number in range(100)
    ]
    fleet = fleet_of(inventories, {"m": model()})
    assert len(fleet._classes) == 2
    assert summarise(fleet).changed == sum(each.host.bucket < 30 for each in inventories) > 0
