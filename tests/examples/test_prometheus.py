"""Prometheus' own tool accepts the metrics and the alerts, and the alerts fire on real metrics."""

import shutil
import subprocess

import pytest

import support
from audit_support import LOG, audit, record_run

EXAMPLE = support.ROOT / "examples" / "prometheus"

pytestmark = pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus' promtool")


def promtool(*arguments, **options):
    done = subprocess.run(["promtool", *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_alerts_pass_their_own_tests():
    promtool("check", "rules", "--lint-fatal", EXAMPLE / "alerts.yml")
    promtool("test", "rules", EXAMPLE / "alerts-tests.yml")


def test_the_alerts_fire_on_what_status_prints():
    hosts = {"well": {}, "slow": {"failures": 1}, 'dé"ad\\': {"crash": True}}
    for name, incident in hosts.items():
        machine = support.machine(support.CPU, support.gpu(), name=name)
        record_run(support.policy(), machine, support.model(), **incident)
    metrics = audit("status", LOG, "--format", "prometheus").stdout
    promtool("check", "metrics", input=metrics)

    samples = [line.rpartition(" ") for line in metrics.splitlines() if not line.startswith("#")]
    firing = [
        '{alertname="ModelIsDegraded",host="slow"}',
        r'{alertname="ModelDoesNotAnswer",host="dé\"ad\\"}',
    ]
    case = {
        "interval": "5m",
        "input_series": [{"series": series, "values": f"{value}x14"} for series, _, value in samples],
        "promql_expr_test": [
            {
                "expr": 'count by (alertname, host) (ALERTS{alertstate="firing"})',
                "eval_time": "70m",
                "exp_samples": [{"labels": labels, "value": 1} for labels in firing],
            }
        ],
    }
    shutil.copy(EXAMPLE / "alerts.yml", ".")
    promtool("test", "rules", support.write("real.yml", {"rule_files": ["alerts.yml"], "tests": [case]}))
