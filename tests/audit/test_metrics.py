"""`audit status --listen`: what a scrape gets, and what it costs."""

import shutil
import socket
import sys
import urllib.request
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

import support
from audit_support import LOG, append_many, audit, calls, lines, live, record_run, records
from ortpolicy.audit import metrics, reader, writer
from ortpolicy.audit.reader import Query, moment
from ortpolicy.audit.tracking import Tracker

FILE = LOG / "audit-00000001.jsonl"


def start(name="m"):
    record_run(support.policy(), support.machine(support.CPU), support.model(name=name))


@pytest.fixture
def complaints():
    return []


@pytest.fixture
def scrape(complaints):
    """Gives a function that returns a metric's values, by a label."""

    def values(name, by="model"):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
            families = text_string_to_metric_families(response.read().decode())
        samples = (sample for family in families for sample in family.samples)
        return {each.labels.get(by): each.value for each in samples if each.name == f"ortpolicy_{name}"}

    tracker = Tracker([LOG], Query(), complaints.append, complaints.append)
    with metrics.serving(tracker, "127.0.0.1", 0) as port:
        url = f"http://127.0.0.1:{port}/metrics"
        yield values


def test_counters_follow_calls_from_a_live_file_into_the_log_and_through_a_prune(scrape, complaints):
    assert (scrape("audit_unread"), len(complaints)) == ({None: 1}, 1)  # the folder is not there yet
    start()
    period = calls(5, "0.0025", errors=1)
    worker = live(period)
    assert (scrape("calls_total"), scrape("model_processes")) == ({"m": 5}, {"m": 1})
    writer.record(LOG, period)
    assert [scrape("calls_total") for _ in range(3)] == [{"m": 5}] * 3
    worker.release()
    live(calls(2, "0.0028"))
    assert (scrape("calls_total"), scrape("call_errors_total")) == ({"m": 7}, {"m": 1})
    buckets = scrape("call_duration_seconds_bucket", "le")
    assert [buckets[bound] for bound in ("0.001", "0.0025", "0.005", "+Inf")] == [0, 5, 7, 7]
    assert scrape("call_duration_seconds_sum") == {"m": pytest.approx(5 * 0.0025 + 2 * 0.0028)}

    append_many(1, time="2999-01-01T00:00:00.000Z", event="run", decision_id="", model="")
    writer.record(LOG, calls(10))
    assert scrape("calls_total") == {"m": 17}
    assert "removed 4 records" in audit("prune", LOG, "--before", moment("0m")).stdout
    writer.record(LOG, calls(100, like=period))
    assert (scrape("calls_total"), scrape("audit_unread")) == ({"m": 117}, {None: 0})


def test_a_scrape_reads_only_what_is_new(scrape, monkeypatch):
    start()
    scrape("calls_total")
    writer.record(LOG, calls(3))
    read, seal_of = [], reader.seal_of
    monkeypatch.setattr(reader, "seal_of", lambda line: read.append(line) or seal_of(line))
    assert ([scrape("calls_total") for _ in "12"], read) == ([{"m": 3}] * 2, [lines()[-1].strip()])


@pytest.mark.parametrize("missing", [1, 50])
def test_a_line_that_is_still_being_written_counts_once(scrape, missing):
    start()
    writer.record(LOG, calls(3))
    whole = FILE.read_bytes()
    FILE.write_bytes(whole[:-missing])
    assert [scrape("calls_total") for _ in "12"] == [{"m": 3 if missing == 1 else 0}] * 2
    FILE.write_bytes(whole)
    assert (scrape("calls_total"), scrape("audit_unread")) == ({"m": 3}, {None: 0})


def test_a_folder_that_is_begun_anew_is_followed(scrape):
    for expected in (3, 6):
        shutil.rmtree(LOG, ignore_errors=True)
        start()
        writer.record(LOG, calls(3))
        assert scrape("calls_total") == {"m": expected}


def test_a_damaged_line_is_named_once_and_counts_until_its_file_is_set_aside(scrape, complaints):
    start()
    (damaged := LOG / "audit-00000000.jsonl").write_text("junk\n")
    assert ([scrape("audit_unread") for _ in "12"], complaints[1:]) == ([{None: 1}] * 2, [f"{damaged}:1"])
    damaged.unlink()
    assert scrape("audit_unread") == {None: 0}


def test_a_slow_build_holds_back_no_later_record_and_ends_well(scrape):
    record_run(support.policy(), support.machine(support.CPU), support.model(name="slow"), crash=True)
    attempt, lock = records()[-1], live()
    start()
    writer.record(LOG, calls(3))
    assert (scrape("model_degraded", "state"), scrape("calls_total")) == ({"starting": 0, "ok": 0}, {"m": 3})
    step = {key: value for key, value in attempt.items() if key not in ("seq", "prev", "hash")}
    append_many(1, **step | {"event": "applied"})
    lock.release()
    assert scrape("model_degraded") == {"m": 0, "slow": 0}


def test_labels_are_bounded_and_stay_text(scrape, monkeypatch):
    monkeypatch.setattr(metrics, "MODELS", 2)
    for name in ('z"} 1\\', "y", "b", "a"):
        start(name)
        writer.record(LOG, calls(1))
    assert scrape("calls_total") == {'z"} 1\\': 1, "y": 1, "(other)": 2}
    assert len(scrape("model_degraded")) == 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("9464", "takes HOST:PORT"),
        (":9464", "takes HOST:PORT"),
        ("127.0.0.1:70000", "takes HOST:PORT"),
        ("127.0.0.1:0 --at 1h", "goes only with"),
        ("127.0.0.1:TAKEN", "cannot listen on `127.0.0.1:"),
    ],
)
def test_a_bad_address_is_refused(flags, message):
    Path(LOG).mkdir()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = audit(
            "status", LOG, "--listen", *flags.replace("TAKEN", str(taken.getsockname()[1])).split()
        )
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_without_the_extra_it_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    assert 'pip install "ortpolicy[metrics]"' in audit("status", LOG, "--listen", "127.0.0.1:0").stderr
