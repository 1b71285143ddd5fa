"""Secrets and pointers reach the session, and nothing that is stored or shown."""

import json
import pickle
from pathlib import Path

import pytest
from click.testing import CliRunner

from engine_support import default
from ortpolicy.audit.journal import Journal
from ortpolicy.cli import main
from ortpolicy.engine.masking import is_secret
from ortpolicy.engine.plan import without_pointers
from ortpolicy.sessions.outcomes import Attempt
from support import CPU, gpu, inventory_data, machine, model, model_data, npu, policy, variant, write

SECRET = "hunter2-0123"


@pytest.mark.parametrize(
    "name",
    [
        "encryptionKey",
        "model.key",
        "azure.auth_key",
        "HF_TOKEN",
        "db_password",
        "db_pwd",
        "clientSecret",
        "token",
        "sessionToken",
    ],
)
def test_a_secret_is_known_by_its_name(name):
    assert is_secret(name)


@pytest.mark.parametrize("name", ["cache_key", "cacheKey", "max_tokens", "eos_token", "keyword", "device_id"])
def test_a_look_alike_is_no_secret(name):
    assert not is_secret(name)


def given_by(source):
    rules, own, request = "", {}, {}
    options = {"encryptionKey": SECRET}
    if source == "program":
        request = {"caller": {"providers": [{"name": "VitisAI", "options": options}]}}
    elif source == "program's config":
        request = {"caller": {"providers": ["VitisAI"], "config": {"model.key": SECRET}}}
    elif source == "program's JSON":
        nested = {"load_config": json.dumps({"NPU": {"KEY": SECRET}})}
        request = {"caller": {"providers": [{"name": "OpenVINO", "options": nested}]}}
    elif source == "rule":
        keys = {"provider_options": options, "env": {"API_TOKEN": SECRET}, "hints": {"a": {"key": SECRET}}}
        rules = f"options: [{ {'id': 'a', **keys} }]"
    elif source == "table":
        write("rows.csv", f"model.name,config.model.key\nm,{SECRET}")
        rules = "options: [{id: a, table: rows.csv}]"
    elif source == "context":
        rules, request = (
            "context: {k: {}}\noptions: [{id: a, config: {model.key: '${context.k}'}}]",
            {"context": {"k": SECRET}},
        )
    else:
        own = {"provider_options": options}
    host = machine(npu(eps=["VitisAI", "OpenVINO"]))
    return policy(rules, default=True).decide(host, model(variant(**own)), **request)


@pytest.mark.parametrize(
    "source", ["program", "program's config", "program's JSON", "rule", "table", "context", "variant"]
)
def test_a_secret_reaches_the_plan_but_no_record_or_explanation_and_the_log_replays(source):
    decision = given_by(source)
    assert SECRET in json.dumps(decision.plan.to_dict())
    Journal(decision, Path("audit")).decided(only=True)
    stored = "".join(path.read_text() for path in Path("audit").rglob("*.json*"))
    assert "<hidden>" in stored
    assert SECRET not in stored + decision.explain(full=True) + json.dumps(decision.to_dict()["trace"])
    replayed = CliRunner().invoke(main, ["audit", "replay", "audit", "--json"])
    assert (json.loads(replayed.stdout)["decisions"], json.loads(replayed.stdout)["differences"]) == (1, [])


def test_an_error_that_quotes_a_secret_is_masked():
    assert Attempt(given_by("program").plan, "failed", f"bad key {SECRET}").error == "bad key <hidden>"


def test_a_diff_says_that_a_secret_changes_and_not_to_what():
    for name in ("old", "new"):
        write(f"{name}.yaml", f"{{version: 1, options: [{{id: a, config: {{model.key: {SECRET}{name}}}}}]}}")
    write("host.json", inventory_data(CPU)), write("m.json", model_data())
    arguments = ["diff", "old.yaml", "new.yaml", "--inventories", "host.json", "--models", "m.json"]
    shown = CliRunner().invoke(main, arguments).stdout
    assert "config.model.key" in shown
    assert SECRET not in shown


def test_a_pointer_is_no_part_of_the_cache_folder_and_stays_in_its_process():
    def plan(**options):
        caller = {"providers": [{"name": "Tensorrt", "options": options}]}
        return default(gpu(eps=["Tensorrt"]), caller=caller).plan

    first, second = (plan(user_compute_stream=each, has_user_compute_stream="1") for each in ("1234", "5678"))
    assert first.providers[0].options["user_compute_stream"] == "1234"
    assert (first.id, first.cache_dir) == (second.id, plan().cache_dir)
    assert without_pointers(pickle.loads(pickle.dumps(first))) == plan()
