"""Which variant runs in place of a program's file, decided with no file at all."""

import hashlib

import pytest

import ortpolicy
from engine_support import warned
from ortpolicy.engine.policy import evaluation_of
from ortpolicy.engine.warnings import alarms
from ortpolicy.models.supply import decide_as_run, with_variants
from support import CPU, gpu, machine, model, model_data, npu, policy, variant, write

SUPPLY = "models: [{id: ours, when: {model.name: m}, variants_from: all.json}]\n"
SMALL = "variants: [{id: small, when: {model.precision: int8}, prefer: good enough}]\n"
INT8, FP16 = variant("int8", precision="int8", size="10MiB"), variant("fp16", precision="fp16")


def decide(rules, *devices, listed=(FP16, INT8), providers=(), host=None, **request):
    write("all.json", model_data(*listed))
    opened, caller = model(variant(precision="fp32")), {"package": "app", "providers": providers}
    inventory = machine(*devices or [CPU], **host or {})
    return decide_as_run(policy(rules, default=True), inventory, opened, caller=caller, **request)


def tried(decision):
    return [str(plan) for plan in (decision.plan, *decision.fallbacks)]


def test_the_programs_file_wins_and_no_variant_is_its_fallback_unless_a_rule_says_so():
    decision = decide(SUPPLY, CPU, gpu(), providers=["CUDA"])
    assert tried(decision) == ["CUDA on gpu:0", "CPU"]
    assert {each.rule for each in decision.candidates if each.variant != "default"} == {"@asked"}


def test_a_preferred_variant_wins_and_the_programs_file_is_the_last_fallback():
    decision = decide(SUPPLY + SMALL, CPU, gpu(), providers=["CUDA"])
    assert tried(decision) == ["CUDA on gpu:0, variant int8", "CUDA on gpu:0", "CPU, variant int8", "CPU"]
    assert (decision.plan.guard is not None, decision.fallbacks[0].guard) == (True, None)
    assert "variants from all.json, by `ours` (site.yaml:3)" in decision.explain()


def test_no_built_in_rule_swaps_the_model_to_keep_it_on_a_gpu():
    assert tried(decide(SUPPLY, CPU, gpu(memory="50MiB"), providers=["CUDA"])) == ["CPU"]


def test_a_rule_can_deny_the_programs_file():
    rules = SUPPLY + "variants: [{id: no, when: {model.as_asked: true}, deny: too slow}]"
    assert tried(decide(rules)) == ["CPU, variant fp16", "CPU, variant int8"]


@pytest.mark.parametrize(("verdict", "winner"), [("optimal", "compiled"), ("unsupported", "default")])
def test_the_eps_verdict_picks_a_compiled_variant(verdict, winner):
    file = {"path": "ctx.onnx", "sha256": hashlib.sha256(b"ctx").hexdigest(), "compatibility_info": "v1"}
    compiled = variant("compiled", ep="OpenVINOExecutionProvider", files=[file])
    device = npu(eps=[{"ep": "OpenVINO", "verdicts": {"v1": verdict}}])
    decision = decide(SUPPLY, CPU, device, listed=[INT8, compiled], providers=["OpenVINO"])
    assert (decision.plan.device, decision.plan.variant) == ("npu:0", winner)


def test_the_first_matching_rule_applies_and_reads_the_host_the_context_and_the_package():
    rules = """
        context: {tier: {default: gold}}
        models:
          - {id: other, when: {caller.package: other}, variants_from: none.json}
          - {id: ours, when: {host.os: linux, context.tier: free}, variants_from: all.json}
          - {id: rest, samples: hello.npz}
    """
    assert len(decide(rules, context={"tier": "free"}).model.variants) == 3
    (alone,) = decide(rules).model.variants
    assert alone.samples[0].endswith("hello.npz")


def test_without_a_program_no_rule_applies():
    write("all.json", model_data(INT8))
    opened = model()
    assert with_variants(policy(SUPPLY), machine(CPU), opened) is opened


def test_a_policy_that_loses_the_rule_takes_its_variants_away():
    before = decide(SUPPLY + SMALL)
    after = policy(SMALL, default=True).decide(before.inventory, before.model, caller={"package": "app"})
    assert (before.plan.variant, tried(after)) == ("int8", ["CPU"])


def test_the_explanation_says_when_only_a_models_rule_could_supply_what_a_rule_prefers():
    hint = "`small` (site.yaml:3) prefers a variant that only a `models` rule could supply"
    assert hint in decide(SMALL).explain()
    assert "prefers a variant that is not among them" in decide(SUPPLY + SMALL, listed=[FP16]).explain()
    assert "prefers" not in decide(SMALL.replace("int8}", "int8, model.name: other}")).explain()


def test_a_models_rule_that_does_nothing_says_why():
    alone = decide(SUPPLY + SMALL, listed=[variant(precision="fp32")])
    assert "m gets no variants from all.json: there is none but" in next(alarms(evaluation_of(alone)))
    assert "none matches `m`" in decide(SUPPLY.replace("name: m", "name: other") + SMALL).explain()
    assert "pass `--caller __main__`" in policy(SUPPLY + SMALL).decide(machine(CPU), model()).explain()


def test_a_source_that_cannot_be_read_costs_a_warning_and_not_the_session():
    decision = decide(SUPPLY.replace("all.json", "gone.json") + SMALL)
    assert tried(decision) == ["CPU"]
    assert warned(decision)[0].startswith("m gets no variants from gone.json: ")


@pytest.mark.parametrize(
    ("flags", "exact"),
    [(["avx2"], True), (None, True), (["avx2", "avx_vnni"], False), (["avx512_vnni"], False)],
)
def test_an_int8_variant_that_ortpolicy_picks_is_kept_from_overflowing(flags, exact):
    host = {"arch": "x86_64", "cpu_flags": flags}
    assert ("session.x64quantprecision" in decide(SUPPLY + SMALL, host=host).plan.config) is exact
    named = policy(default=True).decide(machine(CPU, **host), model(INT8))
    assert "session.x64quantprecision" not in named.plan.config


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("{id: a}", "the rule has no effect"),
        ("{id: a, variants_from: null}", "the rule has no effect"),
        (
            "{id: a, variants_from: siblings, when: {device.type: gpu}}",
            "a `models` rule cannot read `device.type`",
        ),
        ("{id: a, variants_from: siblings, component: decoder}", "`component` needs a package or a folder"),
        ("{id: a, samples: [hello.npy]}", "expected an `.npz` file"),
        ("{id: a, variant_from: siblings}", "did you mean `variants_from`?"),
    ],
)
def test_a_mistake_in_a_models_rule_has_its_place(rule, words):
    with pytest.raises(ortpolicy.InputError) as caught:
        policy(f"models: [{rule}]")
    assert words in str(caught.value)
    assert [each.line for each in caught.value.diagnostics] == [2]


@pytest.mark.parametrize(
    ("release", "flags", "no_zero_point", "level", "runs"),
    [
        ("1.29.0", ["avx2"], True, None, "default"),
        ("1.30.0", ["avx2"], True, None, "int8"),
        ("1.29.0", ["avx2"], None, None, "int8"),
        ("1.30.0", ["avx2"], None, "ORT_ENABLE_BASIC", "default"),
        ("1.30.0", ["avx2"], None, "ORT_ENABLE_EXTENDED", "int8"),
        ("1.29.0", ["avx_vnni"], True, "ORT_DISABLE_ALL", "int8"),
    ],
)
def test_int8_is_not_picked_where_nothing_can_keep_it_from_overflowing(
    release, flags, no_zero_point, level, runs
):
    write("all.json", model_data(INT8 | {"no_zero_point": no_zero_point}))
    host = machine(CPU, arch="x86_64", cpu_flags=flags, ort_version=release)
    caller = {"session": {"graph_optimization_level": level} if level else {}}
    decision = decide_as_run(policy(SUPPLY + SMALL, default=True), host, model(), caller=caller)
    assert decision.plan.variant == runs
