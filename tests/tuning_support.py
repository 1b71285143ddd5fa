"""Running `tune` on a small site, with real children or with scripted results, and reading what it wrote."""

import csv
import json
import math
from pathlib import Path

from click.testing import CliRunner

import ortpolicy
from ortpolicy.cli import main
from ortpolicy.trials.compare import Agreement
from ortpolicy.trials.verdict import Verdict
from ortpolicy.tuning.configurations import Leeway, find_reference, list_candidates
from ortpolicy.tuning.folder import TunedFolder
from ortpolicy.tuning.judging import Finding, Judge, Measurement, Method
from ortpolicy.tuning.measuring import Timing
from ortpolicy.tuning.report import CandidateReport, Figures, OptionsReport
from ortpolicy.tuning.rows import RowWriter
from ortpolicy.tuning.search import Phase, Search
from standin import Fault
from support import CPU, model, onnx_file, policy, schema_errors, variant, with_plugins, write

QUICK = ("--rounds", 3, "--seconds", 0)
TABLES = """
backends: [{id: tuned-backends, table: tuned/backends.csv}]
devices: [{id: tuned-devices, table: tuned/devices.csv}]
options: [{id: tuned-options, table: tuned/options.csv}]
"""
# Options that a rule sets are not searched, which spares most tests those measurements, and their noise.
SETTLED = """
version: 1
include: [builtin:default]
options: [{id: settled, session: {intra_op_num_threads: 1, enable_cpu_mem_arena: true}}]
"""
THREADS, ARENA = "session.intra_op_num_threads", "session.enable_cpu_mem_arena"
XEON = {**CPU, "name": "Xeon", "arch": "x86_64_v4", "eps": ["CPU", "OpenVINO"]}
RTX = {"product_id": 0x2684, "driver": "550.10"}


def slow(ms, when=None):
    return Fault("slow", ms=ms, when=when)


def site(*stand_ins, rules=""):
    write("settled.yaml", SETTLED)
    write("site.yaml", "version: 1\ninclude: [settled.yaml]\n" + with_plugins(*stand_ins) + rules)
    if not Path("model.onnx").exists():
        onnx_file()


def invoke(*arguments):
    return CliRunner().invoke(main, ["tune", *map(str, arguments)], catch_exceptions=False)


def tune(*flags, model="model.onnx", status=0):
    done = invoke(model, "--policy", "site.yaml", *QUICK, "--json", *flags)
    assert done.exit_code == status, done.output
    report = json.loads(done.stdout)
    assert schema_errors("tuning", report) == []
    return report


def rows(section="devices"):
    return list(csv.DictReader(Path(f"tuned/{section}.csv").read_text().splitlines()))


def statuses(report):
    return sorted(result["status"] for result in report["candidates"])


def variants(**precisions):
    """A model with a real file for each variant, and each with content of its own."""
    listed = [
        {
            "name": name,
            "precision": each,
            "files": [{"path": str(onnx_file(f"{name}.onnx", metadata={"v": name}))}],
        }
        for name, each in (precisions or {"default": "fp32"}).items()
    ]
    return ortpolicy.load_model(write("m.json", {"version": 1, "name": "m", "variants": listed}))


def measured(ms, error=0.0, verdict="right", seconds=1.0, **details):
    """A measurement whose `error` is against the reference, and whose `verdict` is on the EP."""
    timing = Timing(0.01, ms / 1000, ms / 1000, (ms / 1000,), 2**20, 1.0)
    agreement = details.pop("agreement", Agreement(error, output="y"))
    return Measurement(timing, seconds, [Verdict(verdict, f"it is {verdict}")], agreement, **details)


def as_result(scripted):
    """A script gives milliseconds, a status of failure, or a whole measurement."""
    if isinstance(scripted, str):
        return Finding(scripted, scripted)
    return scripted if isinstance(scripted, Measurement) else measured(scripted)


def searched(
    decision,
    script,
    *,
    budget=math.inf,
    check=None,
    leeway=None,
    random=False,
    search=None,
    with_options=True,
    **method,
):
    """Play a search to its end. Returns it, and its steps. `check` says whether a configuration passes."""
    judge = Judge(find_reference(decision), method.get("tolerance"), random)
    method = Method(**method, check=check and "true")
    search, steps = search or Search(list_candidates(decision), judge, leeway or Leeway(), method, 1.0), []
    while step := search.propose(budget, with_options=with_options):
        steps.append(step)
        for each in step.configurations:
            if step.phase is Phase.CHECK:
                search.tell_check(each, Finding("ok" if check(each) else "inexact", "checked"))
                continue
            result = as_result(script(each))
            budget -= getattr(result, "seconds", 1)
            if budget >= 0:
                search.tell(each, result)
    return search, steps


def record(out, inventory, time=None, options=None, **outcomes):
    """Write the rows for each EP's median in ms, or for its last words. The winner has the `options`."""
    decision = policy(default=True).decide(inventory, model(variant()))
    reports = []
    for each in list_candidates(decision):
        ms = outcomes[each.candidate.target.ep]
        found = ("crashed", ms) if isinstance(ms, str) else ("ok", None, steady(ms), options or {})
        tried = (OptionsReport({}, "ok", None, steady(2 * ms)),) if options else ()
        report = CandidateReport(*vars(each.id).values(), *found, tried=tried, tolerance=each.tolerance(None))
        reports.append(report)
    writer = RowWriter(decision, list_candidates(decision), [], "latency")
    writer.stamp = writer.stamp._replace(time=f"{time or 2026}-01-01T00:00:00Z")
    with TunedFolder(Path(out)).editing(write=True) as tables:
        writer.write(tables, reports)


def steady(ms):
    return Figures(ms, ms, (ms,) * 3, ms, (ms,) * 3, 3, 1, 1, 1, 1, 0, 1, (0, 1, 2))


def tuned_policy():
    """Under it, a CPU goes to OpenVINO unless a row says otherwise."""
    return policy(TABLES + "disable: [builtin.cpu-ep]", default=True)


def chosen(inventory):
    return tuned_policy().decide(inventory, model(variant())).plan.ep.removesuffix("ExecutionProvider")
