"""A pytest plugin that runs each test marked `isolated` in a process of its own.

ONNX Runtime never forgets a plugin, so a test that registers one would change every test after it. Where
the system can fork, a server is forked once the tests are collected and before any has run. It has imported
everything and used nothing, and it forks again for each test, which takes milliseconds.

Windows must start another pytest, which takes seconds. So there, a test that leaves nothing behind but
stand-in plugins stays in this process, and `forget_stand_ins` unregisters them afterwards.
"""

import gc
import inspect
import json
import os
import signal
import subprocess
import sys
import traceback
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol

from ortpolicy.ort.listing import LIBRARIES

SECONDS = 600
_BUILT_IN = {"CPUExecutionProvider", "DmlExecutionProvider"}
_VERDICT = "ISOLATED_TEST_VERDICT"


class Isolation:
    def __init__(self, warm_up):
        self._warm_up = warm_up
        # Only a pytest that was started for one test is told where to leave its verdict.
        self._verdict = os.environ.pop(_VERDICT, None)
        self._server = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session):
        tests = {item.nodeid: item for item in session.items if item.get_closest_marker("isolated")}
        if not (tests and hasattr(os, "fork")):
            return (yield)
        # Otherwise each child would make a folder of its own, and delete the older ones.
        session.config._tmp_path_factory.getbasetemp()
        self._server, requests = Pipe()
        server = _fork(self._serve, requests, tests)
        requests.close()
        try:
            return (yield)
        finally:
            self._server.close()
            os.waitpid(server, 0)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item):
        return self._verdict and self._run_here(item, self._verdict)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item):
        if self._server or not item.get_closest_marker("isolated"):
            return (yield)
        gc.freeze()  # A test that counts the live sessions must not see those of earlier tests.
        try:
            return (yield)
        finally:
            gc.unfreeze()
            gc.enable()

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem):
        if self._verdict or not pyfuncitem.get_closest_marker("isolated"):
            return None
        if not self._server and _leaves_only_stand_ins(pyfuncitem):
            return None
        verdict = pyfuncitem.funcargs["tmp_path"] / "verdict.json"
        if self._server:
            self._server.send((pyfuncitem.nodeid, verdict))
            status = self._server.recv()
        else:
            status = _start_pytest(pyfuncitem, verdict)
        if status or not verdict.exists():
            pytest.fail(f"the test's process ended with status {status}", pytrace=False)
        outcome, text = json.loads(verdict.read_bytes())
        if outcome == "failed":
            pytest.fail(text, pytrace=False)
        if outcome == "skipped":
            pytest.skip(text)
        return True

    def _serve(self, requests, tests):
        self._server.close()
        self._warm_up()
        try:
            while True:
                name, verdict = requests.recv()
                child = _fork(self._run_in_time, tests[name], verdict)
                requests.send(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        except (EOFError, KeyboardInterrupt):
            return

    def _run_in_time(self, item, verdict):
        signal.alarm(SECONDS)
        self._run_here(item, verdict)

    def _run_here(self, item, verdict):
        self._verdict = verdict
        reports = runtestprotocol(item, log=False)
        worst = max(reports, key=lambda report: (report.failed, report.skipped))
        if worst.skipped and isinstance(worst.longrepr, tuple):
            text = worst.longrepr[-1].removeprefix("Skipped: ")
        else:
            text = "\n".join([worst.longreprtext, *(f"{title}:\n{body}" for title, body in worst.sections)])
        Path(verdict).write_text(json.dumps([worst.outcome, text]))
        return True


def _leaves_only_stand_ins(item):
    governs = item.path.parent.name == "programs" or "install(" in inspect.getsource(item.function)
    return "stand_in" in item.fixturenames and not governs


def forget_stand_ins(names):
    """Unregister these plugins and any other that has a device, unless the test had a process of its own.

    Sessions may outlive that. It is safe only because the stand-in stays loaded and frees nothing.
    """
    if hasattr(os, "fork") or not (ort := sys.modules.get("onnxruntime")):
        return
    for name in {*names, *(each.ep_name for each in ort.get_ep_devices())} - _BUILT_IN:
        with suppress(Exception):  # It may never have been registered.
            ort.unregister_execution_provider_library(name)
        LIBRARIES.pop(name, None)
    assert {each.ep_name for each in ort.get_ep_devices()} <= _BUILT_IN


def _fork(function, *arguments):
    """Call a function in a child that never returns to pytest, and give the child's process id."""
    if child := os.fork():
        return child
    try:
        function(*arguments)
        os._exit(0)
    finally:
        traceback.print_exc()
        os._exit(1)


def _start_pytest(item, verdict):
    command = [sys.executable, "-m", "pytest", "-qq", "-p", "no:cacheprovider", "-m", "", item.nodeid]
    return subprocess.call(
        [*command, f"--basetemp={verdict.with_name('child')}"],
        cwd=item.config.rootpath,
        env={**os.environ, _VERDICT: str(verdict), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        timeout=SECONDS,
    )
