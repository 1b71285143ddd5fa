"""What `ortpolicy devices` tells a person to do."""

import pytest
from click.testing import CliRunner

from hardware import FIRST, SECOND, assembled, nvidia
from ortpolicy.cli import devices
from ortpolicy.discovery.survey import Barrier

pytestmark = pytest.mark.each_ort


def shown(monkeypatch, inventory):
    monkeypatch.setattr(devices, "discover", lambda *_, **__: inventory)
    return CliRunner().invoke(devices.command)


def test_idle_hardware_comes_with_the_commands_that_put_it_to_use(monkeypatch):
    done = shown(monkeypatch, assembled(sightings=[nvidia(FIRST)], libraries={"cuda": "12.4"}))
    assert 'run pip uninstall -y onnxruntime && pip install "onnxruntime-gpu[cuda,cudnn]<1.27"' in done.stdout
    assert "or  pip install onnxruntime-ep-nv-tensorrt-rtx" in done.stdout
    assert (done.exit_code, done.stderr) == (0, "")


def test_an_obstacle_is_one_warning_with_its_fix(monkeypatch):
    unseen = {"cuda": {None: Barrier("driver", "it is off", "turn it on")}}
    cards = [nvidia(FIRST, name="L4"), nvidia(SECOND)]
    done = shown(
        monkeypatch, assembled(sightings=cards, providers=["CUDA"], orders={"cuda": []}, unseen=unseen)
    )
    assert (
        done.stderr
        == f"warning: CUDA cannot drive L4 (gpu:{FIRST}) and 1 more: it is off\nhelp: turn it on\n"
    )
    assert done.exit_code == 0
