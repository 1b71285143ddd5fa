"""Which options are tried on a candidate. Nothing here runs a model."""

import json

from ortpolicy.tuning.configurations import Leeway, list_candidates, options_to_try
from support import gpu, machine, model, policy
from tuning_support import THREADS, XEON


def base(ep, rules="", host=None, **request):
    decision = policy(rules, default=True).decide(
        machine(XEON, gpu(), **host or {}), model(), ep=ep, **request
    )
    return list_candidates(decision)[0]


def tried(configuration, column, uses_cpu_ep=True, **leeway):
    settings = options_to_try(configuration, Leeway(**leeway), uses_cpu_ep=uses_cpu_ep)
    return [options[column] for setting in settings for options in setting if column in options]


def test_nothing_is_tried_that_the_machine_cannot_use():
    smt, precision = (
        f"provider_options.load_config.CPU.{name}"
        for name in ("ENABLE_HYPER_THREADING", "INFERENCE_PRECISION_HINT")
    )
    older, newer = (base("openvino", host={"cpu_flags": ["ht", flag]}) for flag in ("avx2", "amx_bf16"))
    assert (tried(older, smt), tried(older, smt, smt=True)) == ([], ["YES"])
    assert (tried(older, precision, lossy=True), tried(newer, precision, lossy=True)) == ([], ["bf16"])
    spinning = "config.session.intra_op.allow_spinning"
    assert (tried(base("cpu", workers=8), spinning), tried(base("cpu"), spinning)) == ([], ["0", "1"])


def test_threads_stay_within_a_workers_share_and_skip_the_plans_own_count():
    assert tried(base("cpu"), THREADS) == ["1", "2", "4"]
    assert tried(base("cpu", workers=2), THREADS) == ["1", "2"]


def test_a_programs_own_options_are_searched_but_overlapping_runs_get_no_more_threads():
    own = base("cpu", caller={"session": {"intra_op_num_threads": 2, "enable_cpu_mem_arena": False}})
    assert tried(own, THREADS) == ["1", "4", "8"]
    assert tried(own, THREADS, more_threads=False) == ["1"]
    assert tried(own, "session.enable_cpu_mem_arena") == ["true"]
    assert own.varied({THREADS: "8"}).plan.session["intra_op_num_threads"] == 8


def test_an_option_that_a_rule_of_the_users_sets_is_left_alone():
    settled = base("cpu", "options: [{id: mine, session: {intra_op_num_threads: 3}}]")
    assert settled.varied({THREADS: "1"}) is None
    assert settled.varied({"session.enable_cpu_mem_arena": "false"}).plan.session == {
        "intra_op_num_threads": 3,
        "enable_cpu_mem_arena": False,
    }


def test_an_ep_that_takes_every_node_gets_only_its_own_options_and_threads():
    assert tried(base("cuda"), "provider_options.prefer_nhwc", uses_cpu_ep=False) == ["1"]
    assert tried(base("cuda"), THREADS, uses_cpu_ep=False) == []
    assert tried(base("openvino"), THREADS, uses_cpu_ep=False) == ["1", "2", "4"]


def test_a_nested_option_joins_those_that_the_plan_has():
    varied = base("openvino").varied({THREADS: "2", "provider_options.load_config.CPU.NUM_STREAMS": "1"})
    config = json.loads(varied.plan.providers[0].options["load_config"])["CPU"]
    assert (config["NUM_STREAMS"], int(config["INFERENCE_NUM_THREADS"])) == ("1", 2)
