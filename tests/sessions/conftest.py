"""Fixtures for the tests of guarded sessions."""

import threading
from contextlib import ExitStack

import onnxruntime
import pytest

import ortpolicy
from audit_support import LOG
from ortpolicy.trials import reference
from support import policy, with_plugins

PREFER_GPU = "devices: [{id: gpu, when: {device.type: gpu}, prefer: it is quicker}]\n"
PREFER_OPENVINO = "devices: [{id: ov, when: {ep.name: openvino}, prefer: it is quicker}]\n"


@pytest.fixture(params=["create_session", "governed"])
def way_to(request):
    """Gives a function that builds sessions on a stand-in, or else on OpenVINO, in each of a user's ways."""
    with ExitStack() as stack:

        def way(ep=None, rules=""):
            loaded = policy((with_plugins(ep) + PREFER_GPU if ep else PREFER_OPENVINO) + rules, default=True)
            if request.param == "create_session":
                return lambda model: ortpolicy.create_session(model, policy=loaded, audit=LOG)
            stack.enter_context(ortpolicy.install(loaded, audit=LOG))
            return onnxruntime.InferenceSession

        yield way


@pytest.fixture
def references(monkeypatch):
    """Lists the threads on which references are built."""
    threads, build, caller = [], reference.open_session, threading.get_ident()

    def noted(*arguments, **keywords):
        threads.append("the caller's" if threading.get_ident() == caller else "another")
        return build(*arguments, **keywords)

    monkeypatch.setattr(reference, "open_session", noted)
    return threads
