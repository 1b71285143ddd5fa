"""Policies and decisions as users hold them: arguments, ids, pickles, and that nothing changes."""

import os
import pickle
from dataclasses import fields, is_dataclass

import pytest

import ortpolicy
from engine_support import LAPTOP, default
from support import CPU, gpu, machine, model, policy, variant, write


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({"ep": "cdua"}, "did you mean `cuda`"),
        ({"backend": "directz"}, "did you mean `directx`"),
        ({"context": {"gaol": "x"}}, "did you mean `goal`"),
        ({"context": {"goal": "speed"}}, "cannot be `speed`"),
        ({"workers": 0}, "from 1 up"),
        ({"device": 0}, "takes a name"),
    ],
)
def test_a_wrong_request_is_an_error(request_, words):
    with pytest.raises(ortpolicy.InputError, match=words):
        default(CPU, **request_)


def test_the_variables_give_defaults(monkeypatch):
    write("site.yaml", "version: 1\ndevices: [{id: a, when: {device.type: npu}, deny: off}]")
    monkeypatch.setenv("ORTPOLICY_POLICY", f"site.yaml{os.pathsep}builtin:default")
    monkeypatch.setenv("ORTPOLICY_CONTEXT", "goal=efficiency")
    assert default(*LAPTOP).plan.device == "gpu:0"
    assert default(*LAPTOP, context={"goal": "performance"}).plan.device == "gpu:1"
    monkeypatch.setenv("ORTPOLICY_CONTEXT", "gaol=efficiency")
    with pytest.raises(ortpolicy.InputError, match="ORTPOLICY_CONTEXT"):
        ortpolicy.load_policy()


def test_ids_ignore_layout_and_places_but_not_meaning():
    def ids(text, path="m.onnx", **request):
        facts = model(variant(files=[{"path": path, "sha256": "a" * 64}]))
        decision = policy(text).decide(machine(CPU), facts, **request)
        return decision.id, decision.policy.digest, decision.plan.id

    plain = ids("options: [{id: a, when: {host.os: linux, ep.name: cpu}, config: {k: v}}]")
    spread = "# why\noptions:\n  - config: {k: v}\n    id: a\n    when: {ep.name: CPU, host.os: Linux}"
    assert ids(spread, "elsewhere/m.onnx") == plain
    assert [a == b for a, b in zip(ids(spread, ep="cpu"), plain, strict=True)] == [False, True, True]
    assert [a == b for a, b in zip(ids(spread.replace("id: a", "id: b")), plain, strict=True)] == [
        False,
        False,
        True,
    ]
    assert ids(spread.replace("k: v", "k: w"))[2] != plain[2]


def test_a_decision_can_be_sent_to_another_process():
    decision = default(*LAPTOP, worker=1)
    assert pickle.loads(pickle.dumps(decision)).to_dict() == decision.to_dict()


def test_ids_do_not_depend_on_where_a_policy_its_plugin_or_the_cache_is():
    def decision(folder):
        rules = write(f"{folder}/site.yaml", "version: 1\ncatalog: {cuda: {plugin: {path: lib/cuda.so}}}")
        host = machine(
            gpu(eps=[{"ep": "CUDA", "library": f"/{folder}/lib/cuda.so"}]), cache_root=f"/{folder}"
        )
        return ortpolicy.load_policy(rules).decide(host, model())

    assert decision("a").id == decision("b").id


def test_an_inventory_cannot_hide_an_ep_behind_an_alias():
    with pytest.raises(ortpolicy.InputError, match="`DmlExecutionProvider`"):
        default(gpu(eps=["directml"]))


def test_inputs_cannot_be_edited_behind_their_facts():
    host = machine(CPU, labels={"ring": "canary"})
    for values in (host.host.labels, host.devices[0].metadata, model().variants[0].files[0].metadata):
        with pytest.raises(TypeError, match="cannot change"):
            values["ring"] = "stable"
    assert pickle.loads(pickle.dumps(host)) == host


@pytest.mark.parametrize(
    "call",
    [
        lambda: ortpolicy.load_policy(""),
        lambda: ortpolicy.load_policy(["site.yaml"]),
        lambda: ortpolicy.load_model(""),
        lambda: ortpolicy.load_inventory(None),
        lambda: ortpolicy.create_session(7),
        lambda: ortpolicy.discover(models=["model.onnx"]),
        lambda: ortpolicy.load_policy().decide(machine(CPU), "model.onnx"),
        lambda: ortpolicy.load_policy().decide(model(), machine(CPU)),
        lambda: default(CPU, context="goal=efficiency"),
        lambda: ortpolicy.apply(default(CPU).plan),
    ],
)
def test_an_empty_path_or_the_wrong_type_is_an_error(call):
    write("site.yaml", "version: 1")
    with pytest.raises(ortpolicy.InputError, match=r"is empty|, not a `"):
        call()


def containers(value):
    """Every map and list in a value, at any depth."""
    if isinstance(value, dict | list):
        yield value
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    for item in [getattr(value, each.name) for each in fields(value)] if is_dataclass(value) else items:
        yield from containers(item)


def test_nothing_that_a_decision_hands_out_can_change():
    rules = policy(
        """options: [{id: a, hints: {a: [{b: [1]}]}, env: {A: b}, config: {k: v}, run_options: {k: v},
            provider_options: {k: v}, session: {disabled_optimizers: [A], free_dimensions: {n: 1}}}]""",
        default=True,
    )
    decision = rules.decide(machine(*LAPTOP), model())
    found = list(
        containers((decision.plan, decision.fallbacks, decision.trace, decision.model, decision.inventory))
    )
    assert len(found) > 40
    for each in found:
        with pytest.raises(TypeError, match="cannot change"):
            each.clear()
    for owner, name in ((decision, "plan"), (rules, "digest"), (decision.trace[0], "rule")):
        with pytest.raises(AttributeError):
            setattr(owner, name, None)
        with pytest.raises(AttributeError):
            delattr(owner, name)
    assert decision.plan.hints == {"a": [{"b": ["1"]}]}
    assert pickle.loads(pickle.dumps(decision.plan)) == decision.plan
    decision.plan.to_dict()["hints"]["a"].clear()


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"ep": "cdua"}, "unknown EP `cdua`"),
        ({"ep": [7]}, "`ep` takes a name or a list of names, not `[7]`"),
        ({"variant": 7}, "`variant` takes a name or a list of names, not `7`"),
        ({"backend": "x"}, "unknown backend `x`"),
        ({"worker": -1}, "`worker` takes a whole number from 0 up, not `-1`"),
        ({"workers": True}, "`workers` takes a whole number from 1 up, not `True`"),
        ({"context": "a=b"}, "`context` takes a dict, not a `str`"),
        ({"context": {"x": 1}}, "the policy declares no context key `x`"),
        ({"context": {"n": "many"}}, "context `n` takes a whole number, not `many`"),
    ],
)
def test_a_wrong_request_is_named(request_, message):
    with pytest.raises(ortpolicy.InputError) as caught:
        policy("context: {n: {type: integer}}").decide(machine(CPU), model(), **request_)
    assert caught.value.diagnostics[0].message == message


def test_a_pin_of_something_absent_lists_what_is_there():
    decision = policy().decide(
        machine(CPU, gpu()), model(variant("a"), variant("b")), ep=["qnn", "dml"], variant="c"
    )
    assert decision.warnings == (
        "EP `dml or qnn` has no device here; those that have are cpu, cuda",
        "there is no variant `c`, only a, b",
    )


def test_saved_values_load_again_as_they_were():
    host, facts = machine(*LAPTOP), model(variant("a"), variant("b"), arch="llama")
    assert ortpolicy.load_inventory(write("host.json", host.to_dict())) == host
    assert ortpolicy.load_model(write("again.json", facts.to_dict())) == facts
    assert (facts.to_dict()["kind"], host.to_dict()["kind"], host.to_dict()["problems"]) == (
        "model",
        "inventory",
        [],
    )


def test_a_decision_and_a_policy_say_what_they_are():
    decision = policy("devices: [{id: a, prefer: all}]").decide(machine(CPU), model())
    assert repr(decision) == "<Decision for m: CPU>"
    assert repr(decision.policy) == f"<Policy {decision.policy.digest[:16]}, 1 rules>"
