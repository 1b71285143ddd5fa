"""With no rules, a program prints and exits under `run` as it does alone."""

import json
import re
import runpy
import subprocess
import sys
from collections import Counter
from pathlib import Path

import onnxruntime
import pytest

from audit_support import audit, records
from program_support import SITE, adder, applied, external, site
from standin import Fault, gpu
from support import cli, onnx_file, write

pytestmark = [pytest.mark.each_ort, pytest.mark.slow]


def both_ways(script, *arguments):
    """Return what each part of a script printed alone and under `run`, and the latter's stderr."""
    command = [sys.executable, Path(__file__).with_name(script), *arguments]
    alone = subprocess.run(command, capture_output=True, text=True, timeout=600)
    governed = cli("run", *SITE, "--audit", "audit", "--", *command)
    assert (alone.returncode, governed.returncode) == (0, 0), alone.stderr + governed.stderr
    assert governed.stderr.count("[W:onnxruntime") <= alone.stderr.count("[W:onnxruntime"), governed.stderr
    return parts(alone.stdout), parts(governed.stdout), governed.stderr


def parts(output):
    """ONNX Runtime's messages hold addresses, and the hash that it gives each graph that an EP compiles."""
    _, *pieces = re.split(r"===== (\w+)\n", re.sub(r"0x[0-9a-f]+|\d{12,}", "N", output))
    return dict(zip(pieces[::2], pieces[1::2], strict=True))


def differences(alone, governed):
    assert list(alone) == list(governed)
    return "\n".join(
        f"{name} alone:\n{text}and under `run`:\n{governed[name]}"
        for name, text in alone.items()
        if text != governed[name]
    )


@pytest.mark.unix
def test_small_programs(stand_in):
    faults = {"fail_run": Fault("fail_run", after=1)} | {
        kind: kind for kind in ("fail_create", "no_nodes", "wrong")
    }
    eps = {
        name: stand_in(name=f"Gpu{number}ExecutionProvider", fault=fault, devices=[gpu(device_id=number + 1)])
        for number, (name, fault) in enumerate(faults.items())
    }
    site(eps["wrong"])
    write("cut.onnx", onnx_file().read_bytes()[:30])
    write("pointer.onnx", "version https://git-lfs.github.com/spec/v1\n")
    settings = {"session_options": {"intra_op_num_threads": 1, "graph_optimization_level": 1}}
    onnx_file("configured.onnx", metadata={"ort_config": json.dumps(settings)})
    plugins = json.dumps({name: [ep.name, str(ep.path)] for name, ep in eps.items()})

    alone, governed, stderr = both_ways("small_programs.py", plugins)
    assert not (found := differences(alone, governed)), found + stderr
    assert [name for name, text in alone.items() if not text.endswith("exit 0\n")] == [
        "fails_after_a_session"
    ]
    names = {int(pid): name for name, pid in re.findall(r"===== (\w+) (\d+)", stderr)}
    built = Counter(names[record["pid"]] for record in applied())
    programs = runpy.run_path(Path(__file__).with_name("small_programs.py"))["PROGRAMS"]
    assert built == Counter({name: sessions for name, (_, sessions) in programs.items()})
    moved = [names[record["pid"]] for record in records() if record["event"] == "moved"]
    assert moved == ["loses_its_gpu_on_the_second_run"]


def test_seeded_mixes_of_models_options_and_providers():
    site()
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "adder.ort"
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    onnxruntime.InferenceSession(model := adder(), options)
    external("parts/model.onnx")
    for name in ("no suffix é", "adder.json"):
        write(name, model.read_bytes())
    Path("link.onnx").hardlink_to(model)

    alone, governed, _ = both_ways("mixed_calls.py", "1", "400")
    assert not (found := differences(alone, governed)), found
    answered = sum("dtype=float32" in text for text in alone.values())
    assert 150 < answered <= len(applied())
    assert audit("replay", "audit").exit_code == 0
