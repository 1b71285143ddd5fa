"""One verdict, whoever asks."""

import numpy as np
import pytest

import ortpolicy
from ortpolicy.api.device_check import check_devices
from ortpolicy.trials.verdict import could_show_fault, judge
from session_support import answer
from standin import gpu, host_cpu
from support import decide_here

ONES = {"y": np.ones(2)}


def test_an_answer_is_wrong_only_if_the_reference_agrees_with_itself():
    twos = {"y": np.full(2, 2.0)}
    assert judge(ONES, ONES, 0.001, again=pytest.fail).outcome == "right"
    assert judge(twos, ONES, 0.001, again=lambda: ONES).outcome == "wrong"
    assert judge(twos, ONES, 0.001, again=lambda: twos).outcome == "unknown"


@pytest.mark.parametrize(
    ("values", "counts"),
    [([0.3], True), ([0], True), ([2.68e-7], False), ([0.0], False), ([np.nan], False), ([], False)],
)
def test_a_call_counts_only_if_it_could_have_shown_a_fault(values, counts):
    assert could_show_fault({"y": np.array(values)}, 0.001) is counts


@pytest.mark.isolated
@pytest.mark.parametrize(("device", "right"), [(host_cpu, False), (gpu, True)])
def test_an_ep_that_is_half_a_percent_off_gets_one_verdict(stand_in, device, right):
    ep = stand_in(devices=[device(fault="inexact")])

    def decided(check):
        return decide_here(ep, rules=f"options: [{{id: a, {check}: true}}]", ep=[ep.name])

    def stays(check):
        try:
            answer(ortpolicy.apply(decided(check)).session)
        except ortpolicy.ApplyError as error:
            return "`y` is off by 0.005" not in str(error)
        return True

    decision = decided("guard")
    checked = check_devices(decision.policy, decision.inventory).results
    assert [each.outcome for each in checked if each.ep == ep.name] == ["passed" if right else "wrong"]
    assert (stays("probe"), stays("guard")) == (right, right)
