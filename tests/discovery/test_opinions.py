"""The EPs' verdicts and picks, through real ONNX Runtime."""

import sys

import pytest

import ortpolicy
from ortpolicy.discovery import opinions
from standin import Fault, gpu, npu
from support import model, policy, variant, with_plugins, write


def discover(*stand_ins, models=()):
    return ortpolicy.discover(policy(with_plugins(*stand_ins)), models=models)


def compiled(name, text, **facts):
    made = variant(name, **facts)
    made["files"][0]["compatibility_info"] = text
    return made


@pytest.mark.isolated
def test_each_ep_is_asked_for_each_device_about_its_own_models(stand_in):
    ep = stand_in(
        devices=[gpu(), gpu(verdicts={"v1": "unsupported"})], verdicts={"v1": "optimal", "any": "optimal"}
    )
    variants = compiled("a", "v1", ep="standin"), compiled("b", "any"), compiled("c", "v2", ep="qnn")
    inventory = discover(ep, models=[model(*variants)])
    assert [entry.verdicts for entry in inventory.ep_devices if entry.hardware and entry.ep != ep.name] == [
        {"any": "not_applicable"}
    ]
    assert [entry.verdicts for entry in inventory.ep_devices if entry.ep == ep.name] == [
        {"any": "optimal", "v1": "optimal"},
        {"any": "optimal", "v1": "unsupported"},
    ]


@pytest.mark.isolated
def test_an_ep_is_asked_about_all_the_devices_that_a_plan_binds(stand_in):
    devices = [gpu(), npu(verdicts={"v1": "prefer_recompilation", "v2": "unsupported"})]
    ep = stand_in(devices=devices, verdicts={"v1": "optimal", "v2": "optimal"})
    rule = "options: [{id: a, when: {device.type: gpu}, with_devices: {device.type: npu}}]"
    rules, facts = policy(with_plugins(ep) + rule), model(compiled("a", "v1"), compiled("b", "v2"))
    inventory = ortpolicy.discover(rules, [facts])
    (lead,) = (each for each in inventory.ep_devices if each.ep == ep.name and each.device.startswith("gpu"))
    # The NPU cannot run `b`, so it leaves that group.
    plans = [rules.decide(inventory, facts, ep=ep.name, variant=name).plan for name in "ab"]
    assert [len(plan.providers[0].devices) for plan in plans] == [2, 1]
    assert lead.verdicts == {"v1": "prefer_recompilation", "v2": "optimal"}


@pytest.mark.isolated
def test_an_ep_that_does_not_answer_is_a_problem(stand_in):
    ep = stand_in(verdicts={"bad": "error", "good": "optimal"})
    inventory = discover(ep, models=[model(compiled("a", "bad"), compiled("b", "good"))])
    assert [entry.verdicts for entry in inventory.ep_devices if entry.ep == ep.name] == [{"good": "optimal"}]
    (problem,) = (problem for problem in inventory.problems if "verdict" in problem)
    assert problem.startswith("StandIn on gpu:1002-744c gave no verdict")


def goals(*names):
    return model(*(variant(name, metadata={"goal": name}) for name in names))


def picked(ep, choices, rules="", **request):
    """The variant that wins on each of the stand-in's devices, and the inventory."""
    loaded = policy(with_plugins(ep) + rules, default=True)
    inventory = ortpolicy.discover(loaded, [choices], **request)
    devices = [entry.device for entry in inventory.ep_devices if entry.ep == ep.name]
    plans = [loaded.decide(inventory, choices, device=device, **request).plan for device in devices]
    return [plan.variant for plan in plans], inventory


@pytest.mark.isolated
def test_the_pick_follows_the_metadata_the_device_and_the_policys_options(stand_in):
    devices = [
        gpu(ep_metadata={"goal": "speed"}),
        gpu(ep_metadata={"goal": "other"}),
        npu(ep_metadata={"goal": "power"}),
    ]
    ep, choices = stand_in(picks=True, devices=devices), goals("plain", "power", "speed")
    winners, inventory = picked(ep, choices)
    assert (winners, inventory.problems) == (["speed", "plain", "power"], ())
    assert picked(ep, goals("plain", "speed", "power"))[0] == winners

    battery = "options: [{id: mine, when: {context.goal: efficiency}, config: {standin.goal: power}}]"
    assert picked(ep, choices, battery)[0] == winners
    assert picked(ep, choices, battery, context={"goal": "efficiency"})[0] == ["power"] * 3
    assert picked(ep, choices, "options: [{id: mine, provider_options: {goal: speed}}]")[0] == ["speed"] * 3

    saved = ortpolicy.load_inventory(write("saved.json", inventory.to_dict()))
    assert ortpolicy.load_policy().decide(saved, choices, device="npu").plan.variant == "power"


@pytest.mark.isolated
def test_the_pick_outranks_a_verdict_and_a_rule_outranks_the_pick(stand_in):
    ep = stand_in(picks=True, devices=[gpu(ep_metadata={"goal": "speed"})], verdicts={"v1": "optimal"})
    fast = {"metadata": {"goal": "speed"}}
    choices = model(
        variant("foreign", ep="qnn", **fast),
        compiled("best", "v1"),
        variant("a", **fast),
        variant("b", **fast),
    )
    assert picked(ep, choices)[0] == ["a"]
    assert picked(ep, choices, "variants: [{id: mine, when: {model.variant: best}, prefer: x}]")[0] == [
        "best"
    ]
    assert picked(ep, choices, "variants: [{id: mine, when: {model.variant: a}, deny: x}]")[0] == ["b"]


@pytest.mark.isolated
def test_a_plugin_is_asked_once_and_only_if_there_is_a_choice(stand_in):
    ep = stand_in(picks=True, devices=[gpu(ep_metadata={"goal": "b"})])
    picked(ep, goals("b"))
    picked(ep, model(variant("a"), variant("b", ep="qnn")))
    assert ep.times_asked() == 0
    assert [picked(ep, goals("a", "b"))[0] for _ in range(2)] == [["b"], ["b"]]
    assert ep.times_asked() == 1


@pytest.mark.isolated
def test_a_plugin_without_the_call_or_an_opinion_costs_one_process_and_no_warning(
    stand_in, openvino, monkeypatch
):
    eps = stand_in(name="Old"), stand_in(picks=True)
    rules = policy(with_plugins(*eps).replace('"OpenVINOExecutionProvider"', '"QNNExecutionProvider"'))
    first = ortpolicy.discover(rules, [goals("a", "b")])
    assert sum(bool(entry.library) for entry in first.ep_devices) >= 3
    assert (first.problems, [entry for entry in first.ep_devices if entry.choices]) == ((), [])
    monkeypatch.setattr(sys, "executable", "/no/python")
    assert ortpolicy.discover(rules, [goals("a", "b")]) == first
    (problem,) = ortpolicy.discover(rules, [goals("c", "d")]).problems
    assert problem.startswith("StandIn on ")


@pytest.mark.isolated
def test_a_pick_that_goes_wrong_is_a_warning_and_verdicts_decide(stand_in, monkeypatch):
    faults = {
        "fail_pick": "told not to pick",
        "bad_pick": "it gave index 2 of 2",
        "crash_pick": "crashed with ",
        "hang_pick": "no answer within",
    }
    device = gpu(ep_metadata={"goal": "speed"}, fault=[Fault(kind, when=("fault", kind)) for kind in faults])
    ep = stand_in(picks=True, devices=[device], verdicts={"v1": "optimal"})
    choices = model(variant("a", metadata={"goal": "speed"}), compiled("best", "v1"))
    for kind, words in faults.items():
        monkeypatch.setattr(opinions, "TIMEOUT", 2 if kind == "hang_pick" else 120)
        rules = f"options: [{{id: mine, provider_options: {{fault: {kind}}}}}]"
        winners, inventory = picked(ep, choices, rules)
        (problem,) = inventory.problems
        assert (winners, words in problem) == (["best"], True)
        asked = ep.times_asked()
        assert (picked(ep, choices, rules)[1], ep.times_asked()) == (inventory, asked)
