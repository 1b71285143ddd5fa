"""What all `audit` commands share."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import ortpolicy
import support
from audit_support import FIXTURE, LOG, append_many, as_a_user, audit, lines, outcomes, records, two_hosts
from ortpolicy.cli import main

pytestmark = pytest.mark.each_ort


@pytest.fixture
def fleet():
    return two_hosts()


def test_json_is_the_records_as_they_were_written(fleet, monkeypatch):
    monkeypatch.setenv("ORTPOLICY_AUDIT", "b")
    assert audit("show", "--json").stdout_bytes == b"".join(lines(Path("b")))
    assert json.loads(audit("show", "--json", "--degraded").stdout)["event"] == "applied"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("show a --since tuesday", "`tuesday` is not a time"),
        ("show a --since 999999w", "is not a time"),
        ("show a 0000000000", "there is no decision `0000000000`"),
        ("replay a 0000000000", "no record of decision `0000000000`"),
        ("show a/audit-00000001.jsonl", "give the folder that holds it, `a`"),
        ("replay .", "for the folders in it, give `*`"),
        ("show", "give the audit folder"),
    ],
)
def test_bad_usage_says_what_to_do(fleet, arguments, message):
    result = audit(*arguments.split())
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_damaged_lines_are_named_and_the_rest_is_read(fleet):
    path = Path("b/audit-00000001.jsonl")
    path.write_bytes(b"\xff\x00\n" + path.read_bytes())
    for command in ("show", "replay"):
        result = audit(command, "b")
        assert (result.exit_code, f"left out {path}:1" in result.stderr) == (1, True)
    assert len(outcomes("b")) == 3


def test_the_commands_need_no_onnx_runtime_and_write_nothing():
    def state():
        return {path: path.stat().st_mtime_ns for path in [LOG, *LOG.rglob("*")]}

    shutil.copytree(FIXTURE, LOG)
    before, decision_id = state(), records()[0]["decision_id"]
    code = f"""if True:
        import sys
        sys.modules["onnxruntime"] = None
        from ortpolicy.cli import main
        for words in ("verify", "status", "show --ep cpu", "show {decision_id}", "replay"):
            main(["audit", words.split()[0], "audit", *words.split()[1:]], standalone_mode=False)
    """
    child = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert child.stdout.endswith("0 differences\n"), child.stderr
    assert state() == before


def test_the_documented_duckdb_query_reads_many_hosts(fleet):
    duckdb = pytest.importorskip("duckdb")
    page = (support.ROOT / "docs" / "audit.md").read_text(encoding="utf-8")
    (query,) = re.findall(r"```sql\n(.*?)```", page, re.DOTALL)
    for host in "ab":
        shutil.copytree(host, f"fleet/{host}")
    with Path("fleet/b/audit-00000001.jsonl").open("ab") as file:
        file.write(b'{"version":1,"kind":"au')
    offline = duckdb.connect(config={"autoinstall_known_extensions": False})
    assert offline.sql(query).fetchall() == [
        ("edge-7", "whisper", "CPUExecutionProvider", 1, 0),
        ("edge-8", "bert", "CPUExecutionProvider", 1, 0),
        ("edge-8", "whisper", "CPUExecutionProvider", 1, 1),
    ]


@pytest.mark.unix
@pytest.mark.parametrize(
    ("command", "closed", "named"),
    [
        *((command, "outer/a", "`outer/a") for command in ("verify", "show", "replay", "status")),
        ("verify", "outer", "`outer/a"),
        ("verify", "outer/a/inputs", "`outer/a/inputs/"),
        ("verify", "outer/a/audit-00000001.jsonl", "`outer/a/audit-00000001.jsonl`"),
    ],
)
def test_what_cannot_be_read_is_named_and_not_called_broken(fleet, command, closed, named):
    shutil.copytree("a", "outer/a")
    Path(closed).chmod(0)
    result = as_a_user(command, "outer/a")
    Path(closed).chmod(0o700)
    assert (result.exit_code, f"cannot read {named}" in result.stderr) == (2, True)


@pytest.mark.unix
@pytest.mark.parametrize("name", ["ORTPOLICY_AUDIT", "ORTPOLICY_AUDIT_KEY_FILE"])
def test_a_home_that_is_not_there_is_named(fleet, monkeypatch, name):
    monkeypatch.setenv("ORTPOLICY_AUDIT", "a")
    monkeypatch.setenv(name, "~nosuchuser/c")
    result = audit("verify")
    assert (result.exit_code, f"`{name}` is `~nosuchuser/c`" in result.stderr) == (2, True)
    with pytest.raises(ortpolicy.Error, match="no home folder `~nosuchuser`"):
        ortpolicy.create_session(support.onnx_file(), ep="cpu")


def test_a_wrong_name_or_a_missing_command_gets_a_hint():
    append_many(1, model="all-MiniLM")
    for name in ("show", "status"):
        assert "the models in the log are `all-MiniLM`" in audit(name, LOG, "--model", "minilm").stderr
    assert "`ortpolicy audit status audit`" in audit(LOG).stderr
    assert "`ortpolicy audit status`" in CliRunner().invoke(main, ["status", "audit"]).stderr
