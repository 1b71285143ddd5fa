"""Events reach the host's own logging, which ortpolicy never configures."""

import json
import logging
import re
import subprocess
import sys
from pathlib import Path

import pytest
import structlog

import ortpolicy
import support
from audit_support import LOG, record_run, records
from ortpolicy.audit import events
from ortpolicy.programs.run_settings import read_settings
from session_support import program

pytestmark = pytest.mark.each_ort


def last_outcome():
    return next(each for each in reversed(records()) if each["event"] != "usage")


@pytest.fixture
def heard():
    capture = structlog.testing.LogCapture()
    structlog.configure(processors=[capture])
    yield capture.entries
    structlog.reset_defaults()


def session(**options):
    return ortpolicy.create_session(
        support.onnx_file(), policy=support.policy(support.with_plugins()), **options
    )


def test_the_host_s_structlog_gets_what_the_log_gets(heard, caplog):
    caplog.set_level(logging.INFO)
    session(audit=LOG)
    chain = ("seq", "prev", "hash")
    assert heard[0]["event"] == "policy_loaded"
    assert heard[1:] == [
        {k: v for k, v in each.items() if k not in chain} | {"log_level": "info"} for each in records()
    ]
    assert caplog.records == []


def test_logging_gets_a_line_of_json_and_the_fields(caplog):
    caplog.set_level(logging.INFO, "ortpolicy")
    session()
    assert [each.ortpolicy["event"] for each in caplog.records[1:]] == ["decision", "attempt", "applied"]
    assert all(json.loads(each.getMessage()) == each.ortpolicy for each in caplog.records)
    assert not structlog.is_configured()


def test_only_trouble_is_a_warning(caplog):
    machine = support.machine(support.CPU, support.gpu())
    record_run(support.policy(), machine, support.model())
    record_run(support.policy(), machine, support.model(), failures=1)
    with pytest.raises(ortpolicy.ApplyError):
        session(device="npu")
    session(audit=support.write("taken", ""), audit_best_effort=True)
    assert [(each.ortpolicy["event"], each.levelname) for each in caplog.records] == [
        ("applied", "WARNING"),
        ("failed", "ERROR"),
        ("audit_failed", "WARNING"),
    ]


def test_a_handler_that_wants_nothing_is_no_listener(monkeypatch):
    logger = logging.getLogger("ortpolicy")
    monkeypatch.setattr(logger, "propagate", False)
    monkeypatch.setattr(logger, "handlers", [logging.NullHandler(), logging.Handler(logging.ERROR)])
    assert events.listener(events.WARNING) is None
    assert events.listener(events.ERROR) is not None


def test_with_nothing_set_up_apply_is_silent_and_works_nothing_out():
    support.onnx_file()
    code = """if True:
        import contextlib, logging, sys, ortpolicy
        inventory, model = ortpolicy.discover(), ortpolicy.load_model("model.onnx")
        decision = ortpolicy.load_policy().decide(inventory, model, ep="cpu")
        ortpolicy.apply(decision)
        with contextlib.suppress(ortpolicy.ApplyError):
            ortpolicy.apply(decision.policy.decide(inventory, model, variant="none"))
        assert "structlog" not in sys.modules and "trace" not in vars(decision)
        assert not logging.root.handlers
    """
    child = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert (child.returncode, child.stdout, child.stderr) == (0, "", "")


def test_the_log_flag_prints_events_on_stderr():
    result = support.cli("apply", "--demo", "--ep", "cpu", "--json", "--log")
    logged = [json.loads(line) for line in result.stderr.splitlines()]
    assert [each["event"] for each in logged[-3:]] == ["decision", "attempt", "applied"]
    assert logged[-1]["decision_id"] == json.loads(result.stdout)["decision_id"]


def test_a_failed_reload_is_reported_once_for_each_mistake(heard):
    live = ortpolicy.LivePolicy(support.write("site.yaml", "version: 1"))
    for mistake in ("devcies", "devcies", "optoins"):
        support.write("site.yaml", f"version: 1\n{mistake}: []")
        live.reload()
    assert [(each["event"], each["log_level"]) for each in heard[1:]] == [("reload_failed", "warning")] * 2
    assert (heard[-1]["error"], heard[-1]["policy_digest"]) == (live.error.summary, live.current.digest)


def test_a_mistake_beside_a_secret_brings_it_into_no_record_or_event(heard):
    rule = "version: 1\noptions: [{id: a, config: {model.key: hunter2hunter2}, %s: true}]"
    settings = read_settings(support.write("site.yaml", rule % "probe"), audit=LOG)
    support.write("site.yaml", rule % "porbe")
    settings.live.reload()
    settings.record_policy()
    assert "hunter2" in str(settings.live.error)
    for written in (heard[-1], records()[-1]):
        assert ("site.yaml:2" in written["error"], "hunter2" in str(written)) == (True, False)


def start_on(*stand_ins, rules="", before="", ops=("Relu",)):
    """The stderr of a program that builds a session twice, and runs it."""
    support.write(
        "site.yaml", f"version: 1\ninclude: [builtin:default]\n{support.with_plugins(*stand_ins)}{rules}"
    )
    support.onnx_file(ops=ops)
    result = program(f"""
        {before}
        for _ in "12":
            session = ortpolicy.create_session("model.onnx", policy="site.yaml", audit="audit")
            session.run(None, {{"x": [1, 2, 3, 4]}})
    """)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    # On Windows, ONNX Runtime's own warnings leave the end of a colour at the start of the next line.
    return re.findall(r"ortpolicy: .*", result.stderr)


def test_a_healthy_start_prints_nothing(stand_in):
    assert start_on(stand_in(), rules="options: [{id: a, guard: true}]") == []
    assert not any("warnings" in record for record in records())


@pytest.mark.parametrize(
    ("fault", "ops", "start", "cause"),
    [
        ("fail_create", ["Relu"], "fell back to CPU", "the stand-in was told to fail at creation"),
        (None, ["Relu", *["Sin"] * 9], "runs on StandIn", "StandIn took only 1 of the 10 nodes"),
        ("wrong", ["Relu"], "moved to CPU", "a wrong answer on call 1"),
    ],
)
def test_with_no_logging_set_up_trouble_is_one_line_on_stderr(stand_in, fault, ops, start, cause):
    rules = "options: [{id: a, guard: true}]"
    (line,) = start_on(stand_in(fault=fault), rules=rules, ops=ops, before="import logging")
    assert line.startswith(f"ortpolicy: warning: model {start}")
    assert cause in line.partition(". Cause: " if fault else ". Note: ")[2]
    assert cause in last_outcome()["warnings"][0]


def test_a_plugin_that_does_not_load_is_a_warning(stand_in):
    ep = stand_in()
    ep.path.write_bytes(b"not a library")
    (line,) = start_on(ep)
    assert ep.path.name in line
    assert (last_outcome()["degraded"], len(last_outcome()["warnings"])) == (False, 1)


FILE = "logging.basicConfig(filename='log')"
OURS = "logging.getLogger('ortpolicy')"
THROUGH_LOGGING = "structlog.configure(logger_factory=structlog.stdlib.LoggerFactory())"
SET_UPS = {  # with where a warning then goes
    "pass": "stderr",
    FILE: "log",
    f"{OURS}.addHandler(logging.NullHandler())": "nowhere",
    f"{OURS}.addHandler(logging.NullHandler()); logging.config.dictConfig({{'version': 1}})": "nowhere",
    f"{FILE}; {OURS}.setLevel('ERROR')": "nowhere",
    f"structlog.configure(); {OURS}.setLevel('ERROR')": "nowhere",
    "sys.stderr = None": "nowhere",
    f"{OURS}; logging.config.dictConfig({{'version': 1}}); {FILE}": "stderr",
    f"{FILE}; logging.disable()": "stderr",
    f"{OURS}.addHandler(logging.FileHandler('log')); logging.disable()": "stderr",
    "logging.basicConfig(filename='log', level='ERROR')": "stderr",
    f"{FILE}; logging.root.handlers[0].setLevel('ERROR')": "stderr",
    f"{FILE}; logging.root.handlers[0].addFilter(logging.Filter('app'))": "stderr",
    f"{FILE}; logging.root.handlers[0].emit = lambda _: 1 / 0": "stderr",
    "logging.root.addHandler(logging.NullHandler())": "stderr",
    "structlog.configure(logger_factory=structlog.WriteLoggerFactory(open('log', 'a')))": "log",
    "structlog.configure(processors=[lambda *_: 1 / 0])": "stderr",
    "structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(40))": "stderr",
    f"{THROUGH_LOGGING}; {FILE}": "log",
    f"{THROUGH_LOGGING}; {FILE}; logging.disable()": "stderr",
}


@pytest.mark.unix
def test_only_a_setting_of_our_own_logger_silences_a_warning():
    result = program(f"""
        import logging, logging.config, os, sys, structlog
        from ortpolicy.audit import events
        for number, set_up in enumerate({list(SET_UPS)}):
            if not os.fork():
                exec(set_up)
                events.only_warnings()
                events.report("healthy", events.INFO)
                events.report("trouble", events.WARNING, message=f"case {{number}}.")
                os._exit(0)
            os.wait()
    """)
    places = {"stderr": result.stderr, "log": Path("log").read_text()}
    went = {
        set_up: ",".join(name for name, text in places.items() if f"case {number}." in text) or "nowhere"
        for number, set_up in enumerate(SET_UPS)
    }
    assert went == SET_UPS
    assert (result.stdout, "healthy" in places["log"]) == ("", False)
    assert result.stderr.startswith("ortpolicy: warning: case 0.\n")


def test_logging_and_an_audit_folder_need_no_structlog():
    before = "import atexit, logging, sys; logging.basicConfig(level='INFO', filename='log'); "
    assert (
        start_on(before=before + "atexit.register(lambda: 'structlog' in sys.modules and print('it is'))")
        == []
    )
    assert len(Path("log").read_text().splitlines()) >= 6
