"""The benchmarks share a scratch folder, MiniLM, interleaved timing and a Markdown table."""

import os
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.


@contextmanager
def scratch():
    """Give a folder to work in, with a cache of its own, and the OpenVINO plugin on any x86-64 CPU."""
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
    from standin import intel_cpu

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["ORTPOLICY_CACHE"] = str(folder / "cache")
        intel_cpu.install(folder / "plugin")
        yield folder


def minilm(name="model"):
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx"))


def seconds(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def in_turns(contenders, rounds):
    """Return each contender's figure in each round. They take turns, so that drift hits all alike."""
    figures = {name: [] for name in contenders}
    for number in range(rounds):
        for name, measure in contenders.items():
            figures[name].append(measure(number))
    return figures


def interleaved(contenders, rounds):
    """Return the median of each contender's figure."""
    return {name: statistics.median(each) for name, each in in_turns(contenders, rounds).items()}


def median_ratio(one, other):
    """Divide two contenders' figures round by round, which takes out what the machine did to both."""
    return statistics.median(mine / theirs for mine, theirs in zip(one, other, strict=True))


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print()
