"""`ortpolicy test`."""

import json
import os
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from ortpolicy.authoring.testing.spec import ExpectSpec
from ortpolicy.cli import main
from ortpolicy.language.option_rules import OPTION_KEYS
from support import CPU, gpu, inventory_data, model_data, npu, onnx_file, schema_errors, variant, write

POLICY = """
version: 1
include: [builtin:default]
context: {workload: {values: [batch, live], default: live}}
devices:
  - {id: no-npu, when: {device.type: npu}, deny: broken}
  - {id: batch, when: {ep.name: tensorrt, context.workload: batch}, prefer: faster}
variants:
  - {id: no-int8-cpu, when: {device.type: cpu, model.variant: int8}, deny: saturates}
options:
  - id: tuned
    provider_options: {gpu_mem_limit: 1GiB, use_tf32: false, nested: {a: {b: 1}, list: [x]}}
    session: {graph_optimization_level: basic, disabled_optimizers: [B, A], free_dimensions: {n: 1},
      custom_ops_libraries: lib/ops.so}
    config: {some.flag: true}
    hints: {batch: 8}
    cpu_nodes: false
    run_options: {gpu_graph_id: 1}
    guard: {compare: 2}
    min_node_share: 0.5
  - {id: behind, when: {ep.name: tensorrt}, with_providers: cuda, env: {TRT: "1"}}
"""


@pytest.fixture(autouse=True)
def _site():
    write("site/site.yaml", POLICY)
    write("site/host.json", inventory_data(CPU, gpu(eps=["CUDA", "Tensorrt"]), npu()))
    write("site/model.json", model_data(variant("fp32"), variant("int8")))


def run(*arguments):
    return CliRunner().invoke(main, ["test", *map(str, arguments)], catch_exceptions=False)


def suite(*cases, name="site/site.test.yaml", policy="site.yaml"):
    """Each case is the text of its keys. It has the site's host and model unless it names others."""
    usual = "<<: {name: the case, inventory: host.json, model: model.json}"
    lines = "".join(f"- {{{usual}, {case}}}\n" for case in cases)
    return write(name, f"version: 1\npolicy: {policy}\ncases:\n{lines}")


@pytest.mark.parametrize(
    "case",
    [
        "expect: {ep: CUDAExecutionProvider, device: 'GPU:0', variant: fp32, eligible: true}",
        "expect: {ep: trt, device: gpu, with_providers: [cuda], env: {TRT: 1}}, context: {workload: batch}",
        "expect: {provider_options: {trt_engine_cache_path: '${cache_dir}'}}, ep: tensorrt",
        "expect: {provider_options: {gpu_mem_limit: 1024MiB, use_tf32: false, prefer_nhwc: null}}",
        "expect: {provider_options: {use_tf32: 0, nested: {a: {b: 1}, list: [x]}}, with_providers: []}",
        "expect: {session: {graph_optimization_level: ORT_ENABLE_BASIC, disabled_optimizers: [B, A]}}",
        "expect: {session: {intra_op_num_threads: 2, free_dimensions: {n: 1}, logid: null}}, workers: 4",
        "expect: {config: {some.flag: true}, hints: {batch: 8}, env: {TRT: null}, cpu_nodes: false}",
        "expect: {denied: [no-int8-cpu, {rule: no-npu, device: npu}]}",
        "expect: {eligible: false}, device: npu",
        "expect: {guard: true, probe: false, min_node_share: 0.50, run_options: {gpu_graph_id: 1}}",
        "expect: {guard: {compare: 2, tolerance: 0.03}, session: {custom_ops_libraries: [./lib/ops.so]}}",
        "expect: {ep: cpu}, caller: {package: magika, providers: CPUExecutionProvider}",
        "expect: {ep: trt, provider_options: {trt_fp16_enable: true}, with_providers: cuda},"
        " caller: {providers: [{name: trt, options: {trt_fp16_enable: true}}, cuda]}",
        "expect: {session: {intra_op_num_threads: 1, enable_mem_pattern: false}, config: {a: 1}}, workers: 2,"
        " caller: {session: {intra_op_num_threads: 1, enable_mem_pattern: no}, config: {a: true}}",
    ],
)
def test_an_expectation_that_holds_passes(case):
    result = run(suite(case))
    assert (result.output, result.exit_code) == ("1 passed\n", 0)


@pytest.mark.parametrize(
    ("case", "failure"),
    [
        ("expect: {ep: cpu}", "expected ep `cpu`, found `cuda`"),
        ("expect: {device: npu}", "expected device `npu`, found `gpu:0`"),
        ("expect: {variant: int8}", "expected variant `int8`, found `fp32`"),
        ("expect: {backend: directml}", "expected backend `directx`, found nothing"),
        ("expect: {with_providers: cpu}", "expected [cpu] behind CUDA, found []"),
        ("expect: {compile: true}", "expected `compile` to be `true`, found it `false`"),
        ("expect: {guard: false}", "expected no `guard`, but the plan has one"),
        ("expect: {guard: {compare: 3}}", "expected `guard.compare` to be `3`, found it `2`"),
        ("expect: {probe: {timeout: 5}}", "expected a `probe`, but the plan has none"),
        ("expect: {min_node_share: 1}", "expected `min_node_share` to be `1.0`, found it `0.5`"),
        ("expect: {run_options: {gpu_graph_id: null}}", "`run_options.gpu_graph_id` to be unset"),
        ("expect: {session: {custom_ops_libraries: null}}", "expected `session.custom_ops_libraries` to be"),
        ("expect: {ep: cuda}, caller: {providers: cpu}", "expected ep `cuda`, found `cpu`"),
        ("expect: {hints: {batch: 4}}", "expected `hints.batch` to be `4`, found it `8`"),
        ("expect: {hints: {batch: null}}", "expected `hints.batch` to be unset, found it `8`"),
        ("expect: {env: {TRT: 1}}", "expected `env.TRT` to be `1`, found it unset"),
        ("expect: {provider_options: {use_tf32: true}}", "to be `true`, found it `0`"),
        ("expect: {provider_options: {nested: {a: {b: 2}}}}", "nested.a.b` to be `2`, found it `1`"),
        ("expect: {eligible: false}", "expected nothing to be eligible, found CUDA on gpu:0"),
        ("expect: {session: {logid: null}}, device: npu", "expected a winner, but nothing is eligible"),
        ("expect: {denied: batch}", "expected `batch` to deny a candidate, but it denies none"),
        ("expect: {denied: {rule: no-int8-cpu, variant: int8}}", "variant int8, but it is eligible"),
        ("expect: {denied: {rule: no-int8-cpu, device: npu}}", "but `no-npu` denies it first"),
        ("expect: {denied: {rule: no-npu, ep: qnn}}", "to deny qnn, but that is no candidate"),
    ],
)
def test_an_expectation_that_does_not_hold_fails(case, failure):
    result = run(suite(case), "--json")
    ((said,),) = [each["failures"] for each in json.loads(result.stdout)["cases"]]
    assert failure in said
    assert result.exit_code == 1


@pytest.mark.parametrize(
    ("case", "error"),
    [
        ("context: {}", "`expect` is missing"),
        ("expect: {}", "`expect` is empty, so the case cannot fail"),
        ("expect: null", "expected a map, found nothing"),
        ("expect: {ep: null}", "`ep` is empty"),
        ("expect: {ep: cuda, denied: []}", "`denied` is empty"),
        ("expect: {denied: {rule: no-npu, device: null}}", "`device` is empty"),
        ("expect: {provider_options: {}}", "`provider_options` is empty"),
        ("expect: {provider_options: {nested: {}}}", "`nested` is empty"),
        ("expect: {guard: {compare: null}}", "`compare` is empty"),
        ("expect: {guard: {tolerance: low}}", "found `low`"),
        ("expect: {ep: cuda}, caller: {providers: [cdua]}", "unknown EP `cdua`"),
        ("expect: {ep: cuda}, caller: {providers: {name: cuda, devices: 'gpu:7'}}", "has no device `gpu:7`"),
        ("expect: {ep: cuda}, caller: {session: {threads: 1}}", "unknown session field `threads`"),
        ("expect: {ep: cuda}, caller: {pakage: a}", "unknown key `pakage`"),
        ("expect: {varaint: fp32}", "unknown key `varaint`"),
        ("expect: {ep: cdua}", "unknown EP `cdua`"),
        ("expect: {backend: hpi}", "unknown backend `hpi`"),
        ("expect: {device: 'gpu:7'}", "the inventory has no device `gpu:7`"),
        ("expect: {denied: no-gpu}", "the policy has no rule `no-gpu`"),
        ("expect: {denied: {device: npu}}", "`rule` is missing"),
        ("expect: {session: {threads: 1}}", "unknown session field `threads`"),
        ("expect: {provider_options: {use_tf23: null}}", "nothing can set `use_tf23`"),
        ("expect: {eligible: false, ep: cpu}", "expects a winner, and that nothing is eligible"),
        ("expect: {eligible: false}, variant: int9", "the model has no variant `int9`"),
        ("expect: {ep: cuda}, context: {workload: bulk}", "context `workload` cannot be `bulk`"),
        ("expect: {ep: cuda}, workers: 0", "`workers` takes a whole number from 1 up"),
        ("expect: {ep: cuda}, inventory: hots.json", "there is no file"),
        ("expect: {ep: cuda}, model: [a]", "expected a path or a map, found a list"),
        ("expect: {ep: cuda}, inventory: {devices: [{id: a}]}", "`type` is missing"),
    ],
)
def test_a_case_that_could_not_fail_or_run_is_refused_at_its_line(case, error):
    result = run(suite("expect: {ep: cuda}", case))
    message, place = result.stderr.splitlines()[:2]
    assert error in message
    assert "site.test.yaml:5:" in place
    assert (result.exit_code, result.stdout) == (2, "")


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "the file is empty"),
        ("version: 1\npolicy: site.yaml\ncases: []", "`cases` is empty"),
        ("version: 1\npolicy: site.yaml", "`cases` is missing"),
        ("version: 1\nkind: model", "expected a test file"),
    ],
)
def test_a_file_with_no_cases_is_refused(text, error):
    result = run(write("site/a.test.yaml", text))
    assert (result.exit_code, error in result.stderr) == (2, True)


@pytest.mark.parametrize(("policy", "error"), [("[]", "`policy` is empty"), ("no.yaml", "there is no file")])
def test_a_policy_that_is_not_there_is_reported_where_it_is_named(policy, error):
    result = run(suite("expect: {ep: cuda}", policy=policy))
    assert (result.exit_code, error in result.stderr, "site.test.yaml:2:9" in result.stderr) == (
        2,
        True,
        True,
    )


def test_a_failure_shows_the_ranking_and_several_are_listed_again_at_the_end():
    path = suite("expect: {ep: cuda}", "expect: {ep: cpu}", "name: wrong, expect: {ep: tensorrt}")
    shown = run(path).stdout
    assert "behind on `builtin.cuda-before-tensorrt`" in shown
    assert shown.endswith("site.test.yaml:6)\n  expected ep `tensorrt`, found `cuda`\n\n1 passed, 2 failed\n")
    assert "context.workload is live, not batch" in run(path, "--json").stdout


def test_inputs_may_be_inline_or_a_real_model():
    onnx_file("site/real.onnx")
    inventory = "{devices: [{id: c, type: cpu}], ep_devices: [{ep: CPUExecutionProvider, device: c}]}"
    model = f"{{name: m, variants: [{{name: v, files: [{{path: m.onnx, sha256: {'0' * 64}}}]}}]}}"
    cases = (
        f"inventory: {inventory}, model: {model}, expect: {{variant: v}}",
        "model: real.onnx, expect: {ep: cuda}",
    )
    assert run(suite(*cases)).output == "2 passed\n"


def test_folders_are_searched_and_one_with_no_tests_is_refused():
    assert (run().exit_code, "holds no test files" in run().stderr) == (2, True)
    suite("expect: {ep: cuda}")
    write(".venv/other.test.yaml", "not ours")
    assert run().output == run("site", "site/site.test.yaml").output == "1 passed\n"


@pytest.mark.unix
def test_a_linked_folder_is_searched_once():
    suite("expect: {ep: cuda}")
    write("elsewhere/host.json", Path("site/host.json").read_text())
    write("elsewhere/model.json", Path("site/model.json").read_text())
    suite("expect: {ep: cpu}", name="elsewhere/a.test.yaml", policy="../site/site.yaml")
    for link, target in (("site/one", "../elsewhere"), ("site/two", "../elsewhere"), ("site/loop", ".")):
        Path(link).symlink_to(target)
    result = run("site")
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (1, "1 passed, 1 failed")


def test_a_folder_that_cannot_be_read_is_an_error(monkeypatch):
    def scandir(path, real=os.scandir):  # to root, every folder is readable
        if Path(path).name == "private":
            raise PermissionError(13, "Permission denied")
        return real(path)

    suite("expect: {ep: cuda}")
    suite("expect: {ep: cpu}", name="site/private/a.test.yaml")
    monkeypatch.setattr(os, "scandir", scandir)
    result = run("site")
    assert (result.exit_code, result.stdout) == (2, "")
    assert f"cannot read `{Path('site/private')}`: permission denied" in result.stderr


def test_a_case_can_expect_every_option_key_but_the_one_that_is_a_condition():
    assert set(OPTION_KEYS) - set(ExpectSpec.model_fields) == {"with_devices"}


def test_a_key_that_only_a_table_sets_can_be_expected_unset():
    write("site/t.csv", "model.name,config.a.b\nother,1\n")
    write("site/t.yaml", "version: 1\noptions: [{id: t, table: t.csv}]")
    assert run(suite("expect: {config: {a.b: null}}", policy="t.yaml")).output == "1 passed\n"


def test_a_policy_on_the_command_line_replaces_the_files_own():
    path = suite("expect: {ep: tensorrt}", policy="gone.yaml")
    top = write("top.yaml", "version: 1\ndevices: [{id: a, when: {ep.name: cuda}, deny: why}]")
    assert run(path, "--policy", top, "--policy", "builtin:default").output == "1 passed\n"
    assert [run(path, "--policy", name).exit_code for name in ("builtin:default", "missing.yaml")] == [1, 2]


def test_coverage_lists_the_users_rules_that_no_case_matched():
    first = suite("expect: {ep: cuda}")
    assert [line.split()[0] for line in run(first, "--coverage").stdout.splitlines()[:3]] == [
        "3",
        "batch",
        "behind",
    ]
    second = suite(
        "expect: {ep: trt}, context: {workload: batch}", name="site/b.test.yaml", policy="../site/site.yaml"
    )
    assert run(first, second, "--coverage").stdout == "5 of 5 rules matched\n\n2 passed\n"


def test_json_fits_its_schema():
    printed = json.loads(run(suite("expect: {ep: cuda}", "expect: {ep: cpu}"), "--json", "--coverage").stdout)
    assert not schema_errors("test-results", printed)
    assert (printed["passed"], printed["failed"]) == (1, 1)
    assert {each["rule"]: each["cases"] for each in printed["coverage"]}["no-npu"] == 2


def test_junit_stays_xml_and_the_terminal_safe_whatever_the_names_hold():
    odd = r'"<a b=\"&\">]]> \e[2J \0 \uffff é"'
    write("site/odd.yaml", f"version: 1\ndevices: [{{id: {odd}, when: {{device.type: gpu}}, deny: {odd}}}]")
    path = suite("expect: {ep: openvino}", f"name: {odd}, expect: {{ep: cuda}}", policy="odd.yaml")
    result = run(path, "--junit", "out/results.xml", "--coverage")
    root = ElementTree.parse("out/results.xml").getroot()
    passed, failed = root.iter("testcase")
    assert (root.get("tests"), root.get("failures"), len(passed)) == ("2", "1", 0)
    assert failed.get("name") == r'<a b="&">]]> \x1b[2J \x00 \uffff é'
    assert failed.find("failure").get("message") == "expected ep `cuda`, found `openvino`"
    assert "\x1b" not in result.stdout


def test_junit_never_replaces_a_test_file():
    path = suite("expect: {ep: cuda}")
    assert run("--junit", path).exit_code == 2
    assert path.read_text().startswith("version: 1")


@pytest.mark.parametrize(
    ("expect", "failure"),
    [
        ("{not: {ep: cpu}}", None),
        ("{not: {ep: cuda, variant: int8}}", None),
        (
            "{not: [{ep: cpu}, {ep: cuda, variant: fp32}]}",
            "expected not {ep: cuda, variant: fp32}, found CUDA",
        ),
        ("{not: {denied: no-npu}}", "expected not {denied: no-npu}"),
    ],
)
def test_a_case_can_expect_that_something_does_not_hold(expect, failure):
    result = run(suite(f"expect: {expect}"))
    assert (result.exit_code, (failure or "1 passed") in result.stdout) == (int(bool(failure)), True)


@pytest.mark.parametrize(
    "expect", ["{not: {}}", "{not: [{}]}", "{not: {ep: cudda}}", "{not: {epp: cuda}}", "{not: cuda}"]
)
def test_a_negation_that_could_not_fail_is_refused(expect):
    assert run(suite(f"expect: {expect}")).exit_code == 2


def test_a_case_holds_on_every_machine_of_a_folder():
    write("site/fleet/vm.json", inventory_data(CPU))
    for number in range(5):
        write(f"site/fleet/gpus/{number}.json", inventory_data(CPU, gpu(), npu()))
    assert run(suite("inventory: fleet, expect: {not: {device: 'npu:0'}}")).stdout == "1 passed\n"
    failed = run(suite("inventory: fleet, expect: {ep: cpu}")).stdout
    assert "on gpus/0.json, gpus/1.json, gpus/2.json and 2 more: expected ep `cpu`, found `cuda`" in failed
    write("site/empty/notes.txt", "")
    assert "holds no inventories" in run(suite("inventory: empty, expect: {ep: cpu}")).stderr


def test_a_case_with_a_caller_names_its_model_and_applies_models_rules_as_run_would():
    onnx_file("site/tiny/model.onnx"), onnx_file("site/tiny/model_opt.onnx", ops=["Abs"])
    rules = """
        version: 1
        models: [{id: ours, when: {model.name: tiny}, variants_from: siblings}]
        variants: [{id: other, when: {model.variant: opt}, prefer: faster}]
    """
    write("site/models.yaml", rules)
    case = "model: tiny/model.onnx, caller: {package: app}, expect: {variant: opt}"
    assert run(suite(case, policy="models.yaml"), "--coverage").stdout == "2 of 2 rules matched\n\n1 passed\n"


def test_one_failing_case_fits_a_screen():
    write(
        "site/host.json", inventory_data(CPU, *(gpu(number, eps=["CUDA", "Tensorrt"]) for number in range(8)))
    )
    wrong = "{" + ", ".join(f"key{number}: 1" for number in range(20)) + "}"
    lines = run(suite(f"expect: {{ep: cpu, config: {wrong}}}")).stdout.splitlines()
    assert (len(lines) <= 24, lines[1]) == (True, "  expected ep `cpu`, found `cuda`")
