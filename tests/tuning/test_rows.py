"""Rows from given figures. Nothing here runs a model."""

from pathlib import Path

from ortpolicy.tuning.folder import TunedFolder
from support import CPU, gpu, machine, model, variant
from tuning_support import RTX, THREADS, XEON, chosen, record, rows, tuned_policy


def test_a_cpu_row_tells_generations_apart_behind_one_name():
    vnni = ["avx2", "avx512f", "avx512_vnni"]
    record("tuned", machine(XEON, cpu_flags=vnni), cpu=10, openvino=20)
    assert chosen(machine(XEON, cpu_flags=vnni, name="other", ort_version="1.30")) == "CPU"
    assert chosen(machine(XEON, cpu_flags=vnni[:2])) == "OpenVINO"
    assert chosen(machine(XEON, cpu_flags=[*vnni, "avx512_bf16"])) == "OpenVINO"
    assert chosen(machine(XEON, cpu_flags=vnni, cpus=64)) == "OpenVINO"


def test_a_deny_holds_for_its_driver_and_libraries_alone():
    record("tuned", machine(CPU, gpu(**RTX), libraries={"cuda": "12.4"}), cpu=10, cuda="crashed")
    assert chosen(machine(CPU, gpu(7, **RTX), libraries={"cuda": "12.4"}, cpus=2)) == "CPU"
    assert chosen(machine(CPU, gpu(**RTX), libraries={"cuda": "12.6"})) == "CUDA"
    assert chosen(machine(CPU, gpu(**RTX | {"driver": "550.1"}), libraries={"cuda": "12.4"})) == "CUDA"


def test_no_cell_is_a_formula_or_a_number_to_a_spreadsheet():
    card = gpu(name="=HYPERLINK(1)", arch="@sm", driver="550.10")
    record("tuned", machine(CPU, card), cpu=10, cuda="crashed: x;=1+1,\t@y,-2\r\n+3")
    text = Path("tuned/devices.csv").read_text()
    assert ",v550.10," in text
    assert ",0x" in text
    for separator in ",;\t\n":
        assert not any(cell.strip(' "').startswith(tuple("=+-@")) for cell in text.split(separator))


def test_equal_cards_share_a_row():
    record("tuned", machine(CPU, gpu(0, **RTX), gpu(1, **RTX)), cpu=50, cuda=10)
    tuned = tuned_policy()
    pair = machine(CPU, gpu(0, **RTX), gpu(1, **RTX))
    assert "prefer" in TunedFolder(Path("tuned")).read()["devices"].rows[0]
    assert tuned.decide(pair, model(variant()), worker=1).plan.device == "gpu:1"


def test_a_rerun_leaves_the_rows_of_other_kinds_of_machine():
    bare, with_gpu = machine(XEON), machine(XEON, gpu(**RTX))
    record("tuned", bare, cpu=10, openvino=20)
    record("tuned", with_gpu, cpu=10, openvino=20, cuda=2)
    assert (chosen(bare), chosen(with_gpu)) == ("CPU", "CUDA")
    record("tuned", bare, cpu=20, openvino=10)
    assert (chosen(bare), chosen(with_gpu)) == ("OpenVINO", "CUDA")


def test_the_winners_options_hold_for_its_share_of_the_cpus_and_go_when_it_loses():
    def threads(**request):
        plan = tuned_policy().decide(machine(XEON), model(variant()), ep="cpu", **request).plan
        return plan.session.get("intra_op_num_threads")

    record("tuned", machine(XEON), options={THREADS: "3"}, cpu=10, openvino=20)
    assert (threads(), threads(workers=4)) == (3, 2)
    record("tuned", machine(XEON), cpu=20, openvino=10)
    assert (threads(), [row[THREADS] for row in rows("options")]) == (None, [""])
