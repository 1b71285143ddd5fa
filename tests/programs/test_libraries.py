"""Real libraries, unmodified, under `run`. They need the `programs` extra, and fail without it."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

from audit_support import audit
from program_support import CPU_EP, SITE, applied, caller
from support import cli, policy

pytestmark = pytest.mark.slow

SESSIONS = {"rapidocr": 3, "piper": 1, "magika": 1, "faster_whisper": 1, "__main__": 3, "fastembed": 3}
MOVE = "devices: [{id: ocr, when: {caller.package: rapidocr, ep.name: openvino}, prefer: measured}]"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("minilm")
    for name in [
        "onnx/model.onnx",
        "config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
    ]:
        (folder / Path(name).name).symlink_to(hf_hub_download("Xenova/all-MiniLM-L6-v2", name))
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    *_, voice = (hf_hub_download("rhasspy/piper-voices", voice + end) for end in (".json", ""))
    return [sys.executable, Path(__file__).with_name("libraries.py"), folder, voice]


@pytest.fixture(scope="module")
def alone(program, tmp_path_factory):
    answers = tmp_path_factory.mktemp("alone") / "answers.npz"
    subprocess.run([*program, answers], check=True)
    return dict(np.load(answers))


def run_governed(program, alone, *flags):
    """The `applied` records, once the answers are those that the program gives alone."""
    result = cli("run", *flags, "--audit", "audit", "--", *program, "answers.npz")
    assert (result.returncode, "ortpolicy" in result.stderr) == (0, False), result.stderr
    for name, answer in np.load("answers.npz").items():
        np.testing.assert_array_equal(answer, alone[name], name)
    assert audit("verify", "audit").exit_code == audit("replay", "audit").exit_code == 0
    assert Counter(caller(record)["package"] for record in applied()) == SESSIONS
    assert not any(record.get("degraded") for record in applied())
    return applied()


def test_with_no_rules_they_run_where_and_how_they_asked(program, alone):
    assert (list(alone["rapidocr"]), alone["magika"][0]) == (["Invoice 2048 is paid"], "python")
    records = run_governed(program, alone)
    assert {record["ep"] for record in records} == {CPU_EP}
    assert len({record["pid"] for record in records}) == 3  # fastembed's two workers

    policy(MOVE, default=True)
    rehearsal = audit("replay", "audit", *SITE)
    assert (rehearsal.exit_code, rehearsal.output.count("now  OpenVINO")) == (1, 3)


def test_one_rule_moves_one_library_and_thread_settings_survive(program, alone):
    policy(MOVE, default=True)
    records = run_governed(program, alone, *SITE)
    moved = [record for record in records if record["ep"] != CPU_EP]
    assert [caller(record)["package"] for record in moved] == ["rapidocr"] * 3
    assert all(record["nodes"]["OpenVINOExecutionProvider"] for record in moved)
    threads = {
        (caller(record)["package"], caller(record).get("session", {}).get("intra_op_num_threads"))
        for record in records
    }
    assert {("faster_whisper", 1), ("fastembed", 2), ("fastembed", 1)} <= threads


def test_the_built_in_limit_never_raises_a_librarys_threads():
    code = """from faster_whisper.vad import get_vad_model
options = get_vad_model().session._sess.session_options  # those in force, not those that a program is shown
print(options.intra_op_num_threads, options.inter_op_num_threads, options.enable_cpu_mem_arena)"""
    assert cli("run", "--workers", 1, "--", sys.executable, "-c", code).stdout == "1 1 False\n"


def test_a_library_that_ships_its_model_and_one_that_brings_its_own_operators():
    command = [sys.executable, Path(__file__).with_name("more_libraries.py")]
    result = cli("run", "--audit", "audit", "--", *command)
    assert result.stdout == subprocess.check_output(command, text=True) == "k7m2\n['operator']\n"
    assert [caller(record)["package"] for record in applied()] == ["ddddocr", "onnxruntime_extensions"]
