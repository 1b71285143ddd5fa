"""Input past a limit is refused at little cost, and any input gives a result or an `ortpolicy.Error`."""

import json
import os
import random
import re
import sys

import pytest

import ortpolicy
from ortpolicy.engine import limits
from ortpolicy.export.amd_header import import_header
from support import CPU, cli, gpu, inventory_data, machine, model, model_data, npu, variant, write

TABLE_RULE = "version: 1\ndevices: [{id: t, table: rows.csv}]"
WHEN = "version: 1\ndevices: [{id: a, deny: why, when: %s}]"


def sparse(name, size):
    os.truncate(write(name, ""), size)


def aliases(item):
    lines = [f"x-{n}: &a{n} {item.replace('*', f'*a{n - 1}')}" for n in range(1, 30)]
    write("site.yaml", "\n".join(["version: 1", "x-0: &a0 {a: b}", *lines]))


def chain(length):
    for number in range(length):
        write("site.yaml" if not number else f"{number}.yaml", f"version: 1\ninclude: [{number + 1}.yaml]")


def crowd():
    write("site.yaml", "version: 1\ninclude: [many]")
    for number in range(limits.RULE_FILES + 1):
        write(f"many/{number}.yaml", "version: 1")


def aliased_text(name="site.yaml", times=10_000):
    write(name, f"version: 1\nx-a: &a {'a' * 15_000}\nx-b: [{'*a,' * times}]")


def aliases_in_every_file():
    write("site.yaml", "version: 1\ninclude: [many]")
    for number in range(50):
        aliased_text(f"many/{number}.yaml", 1000)


def one_table_many_times():
    write("rows.csv", b"host.name,deny\n" + b"a,b\n" * 100_000)
    rules = [{"id": f"t{number}", "table": "rows.csv"} for number in range(200)]
    write("site.yaml", {"version": 1, "devices": rules})


def short_rows():
    write("site.yaml", "version: 1\noptions: [{id: t, table: rows.csv}]")
    write("rows.csv", "host.name" + "".join(f",env.A{n}" for n in range(5000)) + "\na" * 50_000)


def too_many_candidates():
    write("host.json", inventory_data(*(gpu(number) for number in range(201))))
    write("model.json", model_data(*(variant(f"v{number}") for number in range(100))))


EXCESSES = {
    "file size": (lambda: sparse("site.yaml", 2**34), "limit of 4 MiB"),
    "endless file": (lambda: write("site.yaml", "version: 1\ninclude: [/dev/zero]"), "limit of 4 MiB"),
    "table size": (lambda: (write("site.yaml", TABLE_RULE), sparse("rows.csv", 2**34)), "limit of 256 MiB"),
    "table rows": (
        lambda: (
            write("site.yaml", TABLE_RULE),
            write("rows.csv", b"host.name,deny\n" + b"a,b\n" * 2_000_100),
        ),
        "limit of 2,000,000 rows",
    ),
    "nesting": (lambda: write("site.yaml", WHEN % ("{not: " * 5000 + "{}" + "}" * 5000)), "limit of 64"),
    "nesting in JSON": (lambda: write("host.json", '{"host": ' + "[" * 10**5), "limit of 64"),
    "values": (lambda: write("site.yaml", "version: 1\nx-a: [" + "a," * 2_000_000 + "]"), "limit of 200,000"),
    "aliases": (lambda: aliases("[*, *, *]"), "limit of 200,000"),
    "merges": (lambda: aliases("{<<: [*, *, *]}"), "limit of 200,000"),
    "aliased text": (aliased_text, "limit of 16 MiB of text"),
    "aliases in every file": (aliases_in_every_file, "limit of 80 MiB of text"),
    "one table many times": (one_table_many_times, "limit of 8,000,000 rows"),
    "short rows": (short_rows, "limit of 20,000,000 cells"),
    "an alias in itself": (lambda: write("site.yaml", "version: 1\nx-a: &a [*a]"), "limit of 64"),
    "include depth": (lambda: chain(50), "limit of 32"),
    "files": (crowd, "limit of 1,000 files"),
    "candidates": (too_many_candidates, "limit of 20,000 candidates"),
    "mistakes": (
        lambda: write("site.yaml", "version: 1\ndevices: [" + "{}," * 5000 + "]"),
        "stopped after 100",
    ),
}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs resource limits that are enforced")
@pytest.mark.parametrize("excess", EXCESSES)
def test_input_past_a_limit_is_refused_under_a_cap_on_memory_and_time(excess):
    import resource

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (400 * 2**20,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (15, 15))

    write("site.yaml", "version: 1")
    write("host.json", inventory_data(CPU))
    write("model.json", model_data())
    make, words = EXCESSES[excess]
    make()
    result = cli("decide", "model.json", "--policy", "site.yaml", "--inventory", "host.json", preexec_fn=cap)
    assert result.returncode == 2, result.stderr[-500:]
    assert words in result.stderr


RULES = """version: 1
disable: [{id: d, when: {host.os: macos}}]
context: {mode: {values: [a, b], default: a}, n: {type: integer, default: 3}}
x-gpu: &gpu {device.type: gpu}
backends:
  - {id: b, when: {ep.name: amdgpu}, backend: [hip, migraphx]}
devices:
  - {id: d, when: {<<: *gpu, device.memory: {lt: "${model.memory}"}}, deny: small, review_by: 2027-06-01}
  - {id: e, when: {any: [{host.cpu_flags: {has_all: [avx2]}}, {not: {context.n: {gte: 2}}}]}, avoid: why}
  - {id: f, when: {context.mode: a}, order: {device.driver: highest}}
  - {id: t, table: rows.csv, if_unknown: match}
variants:
  - {id: v, order: [{model.precision: {glob: "fp*"}}, {model.signature: {prefix: ab}}]}
options:
  - id: o
    provider_options: {a: true, b: {c: [1, "${host.name}"]}, d: "${cache_dir}/x"}
    session: {intra_op_num_threads: "${host.cpus}", free_dimensions: {n: 1}, disabled_optimizers: [A]}
    config: {k: v}
    env: {A: b}
    hints: {h: {i: j}}
    with_devices: {device.type: npu}
    with_providers: [cuda]
    min_node_share: 0.5
    probe: {timeout: 5}
    compile: true
catalog:
  NewExecutionProvider:
    aliases: [fresh]
    hardware: {type: gpu, vendor: nvidia}
    booleans: ["y", "n"]
    options: {a: boolean, m: [x, z]}
    address: {option: device_id, ordinal: cuda}
    plugin: {module: new, path: lib, when: {host.os: linux}}
    backends: {option: p, default: one, mirror: ep.new., choices: {one: {value: 1, aliases: [uno]}}}
"""
ROWS = 'device.arch:prefix,device.driver:lt,deny,prefer,note\ngfx11,*,why,,\n*,1.2,,"a, b",c\n'
HEADER = (
    'x kArchModelBackend{{ {"gfx11", 0x1fULL, Profile::Hip}, /* a */ {"gfx12", fnv1a("b"), Profile::Auto} }};'
)
SPLINTERS = [
    *("null", "true", "[]", "{}", "[[a]]", "{a: b}", "[null]", "''", "-1", "1e999", "nan", "0x", "9" * 5000),
    *(
        "*gpu",
        "&x",
        "!!binary",
        "<<",
        "?",
        "${",
        "${}",
        "$",
        "\\",
        '"\\ud800"',
        '"\\0"',
        "\x00",
        "\u2028",
        "é",
        "\n",
    ),
    *(
        "any",
        "not",
        "when",
        "table",
        "order",
        "gpu",
        "device.type",
        "builtin:default",
        ".",
        '"',
        ",",
        "/*",
        "{",
        "}",
    ),
]


def mutated(text, rng):
    """Replace, drop or repeat a few of its words and brackets."""
    pieces = re.findall(
        r"\{[^{}]*\}|\[[^\[\]]*\]|[\w.$]+|.|\n" if rng.random() < 0.4 else r"[\w.$]+|.|\n", text
    )
    solid = [index for index, piece in enumerate(pieces) if len(piece) > 1 or rng.random() < 0.1]
    for index in rng.sample(solid, rng.randint(1, 2)):
        pieces[index] = rng.choice([*SPLINTERS, "", pieces[rng.choice(solid)]])
    return "".join(pieces).encode()


def outcomes(run, rounds):
    """How many inputs gave a result. An exception that is not ortpolicy's fails the test."""
    rng, results = random.Random(int(os.environ.get("FUZZ_SEED", 0))), 0
    rounds *= int(os.environ.get("FUZZ_SCALE", 1))
    for _ in range(rounds):
        try:
            run(rng)
            results += 1
        except ortpolicy.Error as error:
            str(error).encode()
    return results / rounds


@pytest.mark.slow
@pytest.mark.parametrize("name", ["site.yaml", "rows.csv", "host.json"])
def test_fuzzed_rules_tables_and_inventories(name):
    devices = CPU, gpu(eps=["CUDA", "AMDGPU", "New"], driver="1.1", memory="1GiB"), npu(eps=["New"])
    clean = {"site.yaml": RULES, "rows.csv": ROWS, "host.json": json.dumps(inventory_data(*devices))}
    for each in clean.items():
        write(*each)
    policy, host, facts = ortpolicy.load_policy("site.yaml"), machine(*devices), model()

    def run(rng):
        write(name, mutated(clean[name], rng))
        if name == "host.json":
            decision = policy.decide(ortpolicy.load_inventory(name), facts)
        else:
            decision = ortpolicy.load_policy("site.yaml").decide(host, facts)
        json.dumps(decision.to_dict(), allow_nan=False)
        decision.explain(full=True).encode()

    assert 0.02 < outcomes(run, 120) < 0.9


def test_fuzzed_headers():
    assert 0.02 < outcomes(lambda rng: import_header(write("t.h", mutated(HEADER, rng))), 400) < 0.9
