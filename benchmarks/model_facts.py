"""Time reading the facts of a 1.5 GB model whose hash is cached, against `onnx.load`."""

import tracemalloc
from pathlib import Path

import numpy as np
import onnx
from common import interleaved, print_table, scratch, seconds
from onnx import helper, numpy_helper

import ortpolicy
from ortpolicy.storage import cache
from ortpolicy.storage.cache import NOTES, cache_root
from ortpolicy.storage.hashing import file_sha256

LAYERS, NODES_A_LAYER, WIDTH, ROUNDS = 200, 10, 1370, 5


def write_model(path):
    nodes, weights = [], []
    for layer in range(LAYERS):
        weights.append(numpy_helper.from_array(np.ones((WIDTH, WIDTH), "f"), f"layers.{layer}.weight"))
        for step in range(NODES_A_LAYER):
            inputs = [f"/layers/{len(nodes)}", weights[-1].name]
            nodes.append(helper.make_node("Add" if step else "MatMul", inputs, [f"/layers/{len(nodes) + 1}"]))
    onnx.save(helper.make_model(helper.make_graph(nodes, "large", [], [], weights)), path)


def main(folder):
    write_model(path := folder / "large.onnx")
    while not (hash_notes := set((cache_root() / NOTES).glob("*"))):  # A new file is not cached.
        file_sha256(path)

    def as_a_new_process(_):
        cache._answers.clear()
        return seconds(ortpolicy.load_model, path)

    def with_only_the_hash_cached(_):
        for note in set((cache_root() / NOTES).iterdir()) - hash_notes:
            Path(note).unlink()
        return as_a_new_process(_)

    contenders = {
        "`onnx.load`": lambda _: seconds(lambda: onnx.load(path, load_external_data=False)),
        "`load_model`, hash cached": with_only_the_hash_cached,
        "`load_model`, graph facts cached too": as_a_new_process,
    }
    times = interleaved(contenders, ROUNDS)
    rows = []
    for name, measure in contenders.items():
        tracemalloc.start()
        measure(0)
        heap = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        rows.append(
            [
                name,
                f"{times[name] * 1e3:,.1f} ms",
                f"{times['`onnx.load`'] / times[name]:,.0f}",
                f"{heap / 1e6:,.2f} MB",
            ]
        )
    print_table(
        [f"Reading {path.stat().st_size / 1e9:.1f} GB", "Time", "Times faster", "Peak Python heap"], rows
    )


if __name__ == "__main__":
    with scratch() as folder:
        main(folder)
