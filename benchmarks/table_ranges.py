"""Time `decide` on tables of driver ranges and of globs: 10,000 rows against 10."""

import json

from common import interleaved, print_table, scratch, seconds

import ortpolicy

SIZES, ROUNDS, BATCH = (10, 10_000), 15, 200
TABLES = {
    "Driver ranges": ("device.driver:gte,device.driver:lt", lambda row: f"500.{row}.0,500.{row}.5"),
    "Overlapping ranges": ("device.driver:gte,device.driver:lt", lambda row: f"500.{row}.0,500.{row + 999}"),
    "Version prefixes": ("device.driver:prefix", lambda row: f"500.{row}.3"),
    "Globs with a literal start": ("device.name:glob", lambda row: f"card {row} *hot"),
}


def saved(path, **document):
    path.write_text(json.dumps({"version": 1, **document}))
    return path


def host(folder, row, hit):
    gpu = {
        "id": "gpu:0",
        "type": "gpu",
        "driver": f"500.{row}.{3 if hit else 7}",
        "name": f"card {row} is {'hot' if hit else 'cool'}",
    }
    entry = {"ep": "CUDAExecutionProvider", "device": "gpu:0"}
    return ortpolicy.load_inventory(saved(folder / "host.json", devices=[gpu], ep_devices=[entry]))


def measure(folder, header, cells, size):
    """Half of the hosts hit a row, anywhere in the table."""
    (folder / "rows.csv").write_text(
        "\n".join([f"{header},deny", *(f"{cells(row)},why" for row in range(size))])
    )
    policy = ortpolicy.load_policy(saved(folder / "site.yaml", devices=[{"id": "t", "table": "rows.csv"}]))
    variant = {"name": "v", "files": [{"path": "m.onnx", "sha256": "a" * 64}]}
    model = ortpolicy.load_model(saved(folder / "model.json", name="m", variants=[variant]))
    hosts = [host(folder, number * size // BATCH, hit=number % 2) for number in range(BATCH)]

    def decide_all():
        return [policy.decide(each, model).plan for each in hosts]

    assert not any(decide_all()[1::2])
    return lambda _: seconds(decide_all) / BATCH


def main(folder):
    contenders = {(name, size): measure(folder, *TABLES[name], size) for name in TABLES for size in SIZES}
    times = interleaved(contenders, ROUNDS)
    few, many = SIZES
    print_table(
        ["Table", f"{few} rows", f"{many:,} rows", "Ratio"],
        [
            [
                name,
                *(f"{times[name, size] * 1e6:.0f} µs" for size in SIZES),
                f"{times[name, many] / times[name, few]:.2f}",
            ]
            for name in TABLES
        ],
    )


if __name__ == "__main__":
    with scratch() as folder:
        main(folder)
