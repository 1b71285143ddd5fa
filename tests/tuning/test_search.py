"""The search and its judge, on scripted results. Nothing here runs a model or starts a process."""

import random
from collections import Counter
from itertools import groupby

import pytest

from ortpolicy.trials.compare import Agreement
from ortpolicy.tuning.configurations import Leeway
from ortpolicy.tuning.judging import choose
from ortpolicy.tuning.search import Phase
from support import CPU, gpu, machine, npu, policy
from tuning_support import ARENA, THREADS, measured, searched, variants

NHWC, PAD = "provider_options.prefer_nhwc", "provider_options.cudnn_conv1d_pad_to_nc1d"
NO_OPTIONS = "options: [{id: o, session: {intra_op_num_threads: 1, enable_cpu_mem_arena: true}}]"
PLAIN = Leeway(ep_options=False)


def decision(*devices, rules="", model=None, **request):
    return policy(rules, default=True).decide(machine(CPU, *devices), model or variants(), **request)


def by_ep(**scripted):
    return lambda each: scripted[each.candidate.target.ep]


def by_variant(**scripted):
    return lambda each: scripted[each.variant.name]


def found(search):
    return {report.variant: report.status for report in search.reports()}


def winner(search):
    running = [each for each in search.reports() if each.status in ("ok", "unjudged", "inexact")]
    return choose(running[0], running, "latency").report


def test_the_phases_come_in_order_and_the_options_that_gain_are_combined():
    def script(each):
        return 100 * 0.7 ** (each.options.get(NHWC) == "1") * 0.8 ** (each.options.get(PAD) == "1")

    search, steps = searched(decision(gpu(), ep="cuda"), script)

    phases = [phase for phase, _ in groupby(step.phase for step in steps)]
    assert phases == [Phase.CANDIDATES, Phase.OPTIONS, Phase.COMBINATIONS, Phase.CONFIRMATION]
    assert winner(search).options == {NHWC: "1", PAD: "1"}
    assert not search.cut_short


def test_an_option_that_adds_nothing_to_another_is_not_kept():
    search, _ = searched(
        decision(gpu(), ep="cuda"), lambda c: 50 if NHWC in c.options else 100 - 20 * (PAD in c.options)
    )
    assert [len(each.options) for each in winner(search).tried] == [0, 1, 1, 1, 2]
    assert winner(search).options == {NHWC: "1"}


@pytest.mark.parametrize("fault", ["crashed", measured(1, verdict="wrong")])
def test_an_option_that_fails_rules_out_only_itself(fault):
    search, _ = searched(decision(gpu(), ep="cuda"), lambda each: fault if NHWC in each.options else 100)
    assert (winner(search).status, winner(search).options) == ("ok", {})


@pytest.mark.parametrize("lossy", [True, False])
def test_an_option_that_lowers_the_precision_needs_leeway(lossy):
    half = "provider_options.trt_fp16_enable"
    asked = decision(gpu(eps=["Tensorrt"]), ep="tensorrt")
    search, _ = searched(asked, lambda each: 10 if half in each.options else 100, leeway=Leeway(lossy=lossy))
    assert (half in winner(search).options) is lossy


def test_a_clear_loser_is_measured_once_and_the_policys_choice_three_times():
    asked = decision(gpu(), npu(), rules=NO_OPTIONS)
    search, _ = searched(asked, by_ep(cuda=40, openvino=40, cpu=1), rounds=9)
    assert [len(report.figures.rounds) for report in search.reports()] == [3, 1, 3]


def test_close_rivals_get_all_rounds_and_take_turns_at_being_first():
    search, steps = searched(
        decision(gpu(), rules=NO_OPTIONS), by_ep(cuda=100, cpu=99), leeway=PLAIN, rounds=6
    )
    assert Counter(step.configurations[0].id.ep for step in steps).most_common()[0][1] == 3 == len(steps) / 2
    assert winner(search).ep == "CUDAExecutionProvider"


def test_a_candidate_that_dropped_out_comes_back_when_the_leader_fails():
    gpus = iter([1, "crashed"])
    asked = decision(gpu(), npu(), rules=NO_OPTIONS)
    search, _ = searched(
        asked, lambda each: by_ep(openvino=50, cpu=10)(each) if "CUDA" not in each.id.ep else next(gpus)
    )
    assert winner(search).ep == "CPUExecutionProvider"


@pytest.mark.parametrize(
    ("usual", "without_arena"),
    [
        pytest.param([130, 100], [135, 80, 80], id="a bad first round"),
        pytest.param([100, 100, 100], [80, 80, 140, 80, 80], id="a bad later round"),
        pytest.param([150, 110, 160, 120, 100], [140, 102, 149, 112, 93], id="drift"),
    ],
)
def test_an_option_that_gains_is_found_on_a_noisy_machine(usual, without_arena):
    """These are the costs from the first round of options on, and from then on the least of them."""
    scripts = {None: iter([100, *usual]), "false": iter(without_arena)}

    def script(each):
        arena = each.options.get(ARENA)
        return next(scripts[arena], min(without_arena if arena else usual))

    search, _ = searched(decision(rules="options: [{id: o, session: {intra_op_num_threads: 1}}]"), script)
    assert winner(search).options == {ARENA: "false"}


@pytest.mark.parametrize("budget", [6, 7, 10, 20, 40, 80])
def test_a_small_budget_goes_to_the_largest_gain_first(budget):
    def script(each):
        return {"cuda": 100, "cpu": 20 if each.options.get(THREADS) == "1" else 40}[each.candidate.target.ep]

    search, steps = searched(decision(gpu()), script, budget=budget)

    assert sum(len(step.configurations) for step in steps) <= budget
    assert winner(search).ep == "CPUExecutionProvider"
    assert winner(search).options == ({THREADS: "1"} if budget >= 20 else {})
    assert search.cut_short is (budget < 80)


@pytest.mark.parametrize("budget", [2, 5, 9, 14, 20, 30])
def test_a_search_that_was_cut_short_used_its_time_and_goes_on_when_it_gets_more(budget):
    asked = decision(gpu(), npu(), model=variants(fp32="fp32", int8="int8"))

    def script(each):
        cost = {"cuda": 100, "openvino": 90, "cpu": 40}[each.candidate.target.ep]
        return cost * 0.5 ** (each.variant.name == "int8") * 0.5 ** (each.options.get(THREADS) == "1")

    search, steps = searched(asked, script, budget=budget, check=lambda _: True)
    assert search.cut_short
    assert budget - sum(len(step.configurations) for step in steps) < 8
    searched(asked, script, search=search, check=lambda _: True)
    best = winner(search)
    assert (best.ep, best.variant, best.options) == ("CPUExecutionProvider", "int8", {THREADS: "1"})
    assert not search.cut_short


def test_options_can_wait_until_other_models_have_compared_their_candidates():
    def script(each):
        return 20 if each.options.get(THREADS) == "1" else 40

    search, steps = searched(asked := decision(), script, with_options=False)
    assert [step.phase for step in steps] == [Phase.CANDIDATES]
    searched(asked, script, search=search)
    assert (winner(search).options, search.cut_short) == ({THREADS: "1"}, False)


def test_a_choice_with_no_rival_spends_a_small_budget_on_its_options():
    search, _ = searched(decision(), lambda each: 20 if each.options.get(THREADS) == "1" else 40, budget=7)
    assert winner(search).options == {THREADS: "1"}


def test_what_the_budget_cuts_off_is_skipped_and_not_blamed():
    search, _ = searched(
        decision(gpu(), npu()), by_ep(cuda=10, openvino=measured(1, seconds=99), cpu=9), budget=9
    )
    assert [report.status for report in search.reports()] == ["ok", "skipped", "skipped"]
    assert search.cut_short


def test_any_search_ends_within_its_budget_and_never_picks_what_is_wrong():
    asked, rng = decision(gpu(), npu(), model=variants(fp32="fp32", int8="int8")), random.Random(0)
    for _ in range(15):
        wrong, budget = rng.choice(["cuda", "openvino"]), rng.choice([8, 30, 100, 1000])

        def script(each, wrong=wrong):
            if rng.random() < 0.03:
                return "crashed"
            return measured(
                rng.lognormvariate(3, 0.3), verdict="wrong" if each.candidate.target.ep == wrong else "right"
            )

        search, steps = searched(asked, script, budget=budget, check=lambda _: rng.random() < 0.5)
        assert sum(len(step.configurations) for step in steps if step.phase is not Phase.CHECK) <= budget
        searched(asked, script, budget=rng.choice([0, 10, 50]), check=lambda _: True, search=search)
        assert all(each.status != "ok" for each in search.reports() if each.ep.lower().startswith(wrong))


@pytest.mark.parametrize(
    ("precision", "result", "method", "status"),
    [
        ("int8", measured(1, 0.0001), {}, "unjudged"),
        ("int8", measured(1, 0.3), {"tolerance": 0.4}, "ok"),
        ("int8", measured(1, 0.5), {"tolerance": 0.4}, "inexact"),
        ("fp32", measured(1, 0.0005), {}, "ok"),
        ("fp32", measured(1, 0.005), {}, "inexact"),
        ("fp32", measured(1), {"random": True}, "unjudged"),
        ("int8", measured(1, 9), {"check": lambda _: True}, "ok"),
        ("int8", measured(1, 0), {"check": lambda _: False}, "inexact"),
        ("int8", measured(1, agreement=Agreement(flaw="NaN")), {"check": lambda _: True}, "wrong"),
        (
            "int8",
            measured(1, agreement=Agreement(flaw="shape"), same_shapes=False),
            {"tolerance": 1},
            "unjudged",
        ),
        ("int8", measured(1, agreement=Agreement(flaw="shape"), same_shapes=False), {"check": bool}, "ok"),
    ],
)
def test_another_variant_wins_only_on_the_users_terms(precision, result, method, status):
    asked = decision(rules=NO_OPTIONS, model=variants(first="fp32", other=precision))
    search, _ = searched(asked, by_variant(first=10, other=result), **method)
    assert found(search) == {"first": "ok", "other": status}
    assert winner(search).variant == ("other" if status == "ok" else "first")


def test_the_fastest_variants_are_checked_until_one_passes_and_slower_ones_never():
    asked = decision(rules=NO_OPTIONS, model=variants(a="fp32", b="fp16", c="int8", d="int8", e="int4"))
    script = by_variant(a=10, b=20, c=8, d=5, e=1)

    search, steps = searched(asked, script, check=lambda each: each.variant.name != "e")

    assert [step.configurations[0].variant.name for step in steps if step.phase is Phase.CHECK] == ["e", "d"]
    assert found(search) == {"a": "ok", "b": "unjudged", "c": "unjudged", "d": "ok", "e": "inexact"}
    assert winner(search).variant == "d"


def test_a_check_does_not_excuse_an_ep_that_gets_its_variant_wrong():
    def script(each):
        return measured(1, verdict="wrong") if each.id.ep != "CPUExecutionProvider" else 10

    asked = decision(gpu(), rules=NO_OPTIONS, model=variants(a="fp32", b="int8"))
    search, steps = searched(asked, script, check=lambda _: True)
    assert [each.status for each in search.reports() if each.device != "cpu"] == ["wrong", "wrong"]
    assert Phase.CHECK not in [step.phase for step in steps]
