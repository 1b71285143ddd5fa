"""How does `ortpolicy check` grow with a policy's rules, in the shapes that teams write most?"""

import time
from datetime import date

from common import interleaved, print_table, scratch

from ortpolicy.authoring.lint.checker import check

SIZES, ROUNDS = (1_000, 5_000), 3

SCOPE = "host.os: linux, device.vendor: nvidia"
SHAPES = {
    "`deny`, one model each": ("devices", "when: {{device.type: gpu, model.name: m{n}}}, deny: why"),
    "`deny`, one range of drivers each": (
        "devices",
        "when: {{" + SCOPE + ", device.driver: {{gte: {n}.10, lt: {n}.50}}}}, deny: why",
    ),
    "`deny`, one pattern each": ("devices", "when: {{device.name: {{glob: 'card-{n}-*'}}}}, deny: why"),
    "`options`, one model each": (
        "options",
        "when: {{model.name: m{n}}}, session: {{intra_op_num_threads: 2}}",
    ),
}


def measure(path, section, body, size):
    """The last rule repeats the first, so that each run must find something."""
    rules = (f"- {{id: r{number}, {body.format(n=number % (size - 1))}}}\n" for number in range(size))
    path.write_text(f"version: 1\ninclude: [builtin:default]\n{section}:\n{''.join(rules)}")

    def once(_number):
        started = time.process_time()
        findings = check([str(path)], date.min)
        assert [(each.code, each.rule) for each in findings] == [("shadowed", f"r{size - 1}")]
        return time.process_time() - started

    return once


def main(folder):
    measure(folder / "warm-up.yaml", *next(iter(SHAPES.values())), 10)(0)
    rows = []
    for name, shape in SHAPES.items():
        times = interleaved({size: measure(folder / f"{size}.yaml", *shape, size) for size in SIZES}, ROUNDS)
        rows.append(
            [name, *(f"{times[size]:.1f} s" for size in SIZES), f"{times[SIZES[1]] / times[SIZES[0]]:.1f}"]
        )
    print_table(["Rules", *(f"{size:,}" for size in SIZES), "Ratio (linear is 5)"], rows)


if __name__ == "__main__":
    with scratch() as folder:
        main(folder)
