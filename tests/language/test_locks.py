"""No other file lifts a `locked` rule."""

import pytest

import ortpolicy
from bundle_support import bundle
from ortpolicy.engine.policy import ruleset_of
from support import CPU, gpu, machine, model, policy, write

CENTRAL = """
    version: 1
    include: [builtin:default]
    context: {ring: {default: all}}
    devices:
      - {id: block, locked: true, deny: why, when: {%s}}
"""


@pytest.mark.parametrize(
    ("when", "other", "words"),
    [
        ("context.ring: all", "context: {ring: {default: none}}", "declares `context.ring` anew"),
        ("context.ring: all", "context: {Ring: {}}", "declares `context.ring` anew"),
        (
            "context.goal: performance",
            "context: {goal: {default: efficiency}}",
            "declares `context.goal` anew",
        ),
        ("ep.name: trt", "catalog: {AardvarkExecutionProvider: {aliases: trt}}", "takes the name `trt`"),
        ("ep.name: trt", "catalog: {cpu: {aliases: cuda}}", "takes the name `cuda`"),
        ("ep.vendor: nvidia", "catalog: {cuda: {vendor: ours}}", "changes the `vendor` of `cuda`"),
        (
            "backend: directx",
            "catalog: {amdgpu: {backends: {choices: {hip: {value: 4}}}}}",
            "changes the `backends`",
        ),
        ("device.type: npu", "catalog: {qnn: {builtin: {address: {option: x}}}}", "changes the `address`"),
        ("ep.name: cuda", "catalog: {OursExecutionProvider: {plugin: {path: lib}}}", "load any plugin"),
        ("ep.name: cuda, host.os: linux", "catalog: {qnn: {plugin: {module: cuda}}}", "load any plugin"),
        ("ep.name: {not: [cpu, qnn]}", "catalog: {qnn: {plugin: {variable: A}}}", "load any plugin"),
        ("ep.vendor: nvidia", "catalog: {webgpu: {plugin: {library: cuda}}}", "load any plugin"),
        ("not: {ep.name: qnn, device.type: npu}", "catalog: {qnn: {plugin: {path: a}}}", "load any plugin"),
        ("device.type: npu", "catalog: {qnn: {default_device: []}}", "changes the `default_device`"),
        ("caller.rank: 0", "catalog: {qnn: {default_device: []}}", "changes the `default_device`"),
        (
            "model.precision: int8",
            "models: [{id: a, variants_from: m.yaml}]",
            "declare any `model.precision`",
        ),
        ("host.labels.a: b", "options: [{id: a, env: {ORTPOLICY_LABELS: a=c}}]", "sets `ORTPOLICY_LABELS`"),
    ],
)
def test_no_other_file_can_change_what_a_locked_rule_reads(when, other, words):
    write("central.yaml", CENTRAL % when)
    with pytest.raises(ortpolicy.InputError) as caught:
        policy(f"include: [central.yaml]\n{other}")
    (found,) = caught.value.diagnostics
    assert (words in found.message, "`block`" in found.message, found.file) == (True, True, "site.yaml")
    write("central.yaml", (CENTRAL % when).replace("locked: true", "locked: false"))
    policy(f"include: [central.yaml]\n{other}")


@pytest.mark.parametrize(
    "other",
    [
        "context: {ring: {default: all, description: the same}, goal: {default: efficiency}}",
        "catalog: {OursExecutionProvider: {aliases: mine, vendor: us}, cuda: {plugin: {path: lib}}}",
        "options: [{id: a, env: {OMP_NUM_THREADS: 1}}]",
    ],
)
def test_another_file_may_change_what_a_locked_rule_does_not_read(other):
    write("central.yaml", CENTRAL % "context.ring: all, ep.vendor: nvidia")
    assert "block" in [rule.id for rule in ruleset_of(policy(f"include: [central.yaml]\n{other}")).devices]


def test_only_its_own_file_can_outrank_a_locked_rule():
    central = """
        version: 1
        devices: [{id: cpus, locked: true, when: {device.type: cpu}, prefer: ours}]
        options:
          - {id: exception, config: {a: central}}
          - {id: fixed, locked: true, guard: true, config: {a: locked, b: locked}}
          - {id: usual, config: {c: central}}
    """
    write("central.yaml", central)
    rules = policy("""
        include: [central.yaml]
        devices: [{id: gpus, when: {device.type: gpu}, prefer: mine}]
        options: [{id: mine, guard: false, config: {b: mine, c: mine}}]
    """)
    plan = rules.decide(machine(CPU, gpu()), model()).plan
    assert (plan.device, plan.guard is not None, plan.config) == (
        "cpu",
        True,
        {"a": "central", "b": "locked", "c": "mine"},
    )


def refusal(rules):
    with pytest.raises(ortpolicy.InputError) as caught:
        policy(rules)
    (found,) = caught.value.diagnostics
    return found.message


@pytest.mark.parametrize(
    ("locked", "other", "words"),
    [
        ("options: [{%s, guard: true}]", "options: [{id: a, locked: true, guard: false}]", "same thing"),
        (
            "options: [{%s, config: {x: 1}}]",
            "options: [{id: a, config: null}, {id: b, locked: true, probe: true}]",
            "same thing",
        ),
        (
            "backends: [{%s, backend: hip}]",
            "backends: [{id: a, locked: true, backend: directx}]",
            "same thing",
        ),
        ("models: [{%s, samples: a.npz}]", "models: [{id: a, locked: true, samples: b.npz}]", "same thing"),
        ("options: [{%s, guard: true}]", "catalog: {openvino: {integer_bits: 64}}", "`integer_bits`"),
        (
            "options: [{%s, provider_options: {a: false}}]",
            "catalog: {cuda: {booleans: [0, 1]}}",
            "`booleans`",
        ),
        (
            "options: [{%s, provider_options: {use_tf32: false}}]",
            "catalog: {cuda: {options: {use_tf32: {config: elsewhere}}}}",
            "the option `use_tf32`",
        ),
        ("backends: [{%s, table: t.csv}]", "catalog: {amdgpu: {backends: {option: x}}}", "`backends`"),
    ],
)
def test_no_other_file_can_change_what_a_locked_rule_chooses(locked, other, words):
    write("t.csv", "device.arch,backend\ngfx1151,hip")
    write("central.yaml", "version: 1\n" + locked % "id: fixed, locked: true")
    assert words in refusal(f"include: [central.yaml]\n{other}")


def test_files_may_lock_rules_that_do_not_meet():
    central = """
        version: 1
        variants: [{id: exact, locked: true, when: {model.name: fraud, model.precision: int8}, deny: why}]
        options: [{id: fixed, locked: true, when: {ep.name: cuda}, guard: true}]
    """
    write("central.yaml", central)
    rules = policy("""
        include: [central.yaml]
        models:
          - {id: listed, when: {model.name: speech}, variants_from: speech.yaml}
          - {id: beside, variants_from: siblings}
        options:
          - {id: other-key, locked: true, probe: true}
          - {id: other-ep, locked: true, when: {ep.name: openvino}, guard: false}
    """)
    assert rules.decide(machine(gpu()), model()).plan.guard is not None


def test_the_order_of_includes_does_not_give_a_locked_rule_a_built_in_context():
    central = (
        CENTRAL.replace("include: [builtin:default]", "").replace("ring", "goal").replace("all", "efficiency")
    )
    write("central.yaml", central % "context.goal: efficiency")
    assert "comes behind `builtin:default`" in refusal("include: [builtin:default, central.yaml]")
    assert policy("include: [central.yaml, builtin:default]").decide(machine(CPU), model()).plan is None


def test_a_file_does_not_pass_for_the_one_of_its_name_in_a_bundle():
    locked = (
        CENTRAL % "context.ring: all, device.type: gpu" + "    options: [{id: a, locked: true, guard: true}]"
    )
    write("site.yaml", locked)
    include = f"include: [{bundle('site.yaml')}]\n"
    assert "anew" in refusal(include + "context: {ring: {default: none}}")
    assert policy(include + "options: [{id: b, guard: false}]").decide(machine(CPU), model()).plan.guard


@pytest.mark.unix
def test_a_file_does_not_pass_for_a_built_in_one():
    write("central.yaml", CENTRAL % "ep.vendor: nvidia")
    write("builtin:mine.yaml", "version: 1\ncatalog: {cuda: {vendor: ours}}")
    assert "changes the `vendor`" in refusal("include: ['./builtin:mine.yaml', central.yaml]")


@pytest.mark.parametrize(
    ("value", "words"), [("${context.nothing}", "is not declared"), ("${", "is not closed")]
)
def test_a_mistake_in_a_locked_rule_is_reported_as_any_other(value, words):
    assert words in refusal(f"options: [{{id: a, locked: true, config: {{key: '{value}'}}}}]")
